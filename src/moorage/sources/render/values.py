"""The values that a chart's templates see, each with the place that set it."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from moorage.manifest.definition import Json, dig, mappings_at
from moorage.manifest.paths import Field
from moorage.manifest.values import field_of, has_field, leaves, set_by
from moorage.sources.fetch.chart_archive import TEMPLATES, ChartArchive
from moorage.sources.fetch.layers import values_of
from moorage.sources.fetch.snapshot import File, HelmChart, Snapshot
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.sources import OriginOf, Setter
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import GivenValues, hiding
from moorage.sources.render.helm.renderer import Renderer
from moorage.sources.render.manifest import archive_of
from moorage.sources.yaml.spans import origin_in_file

_PRINTER = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values}\ndata: {all: {{ toJson .Values | b64enc }} }\n"
_PARAMETERS = ("spec", "source", "helm", "parameters")  # of a repository's objects, only an Application gives flags


class Explained(NamedTuple):
    field: Field
    value: Any
    setter: Setter
    is_default: bool = False
    is_removed: bool = False  # a null was given, so the chart lacks the default that it would have had


class _Given(NamedTuple):
    """A file or a flag. It sets the fields that `values` has, and all that is inside the `whole` fields."""

    origin_of: OriginOf
    values: Json
    whole: tuple[Field, ...] = ()

    def setter_of(self, field: Field) -> Setter | None:
        is_set = has_field(self.values, field) or any(field[: len(each)] == each for each in self.whole)
        return self.origin_of(field) if is_set else None


def explained(part: HelmChart, origins: Sequence[OriginOf], snapshot: Snapshot, facts: Facts) -> list[Explained]:
    """Helm itself works the values out, with its rules for subcharts, globals and nulls. This finds their places."""
    sources = snapshot.sources
    known = GivenValues(sources, snapshot.decrypted)
    runner = Runner(Tree.of(sources.root), sources.time_limit, hide=known.hidden_in)
    with hiding(snapshot.decrypted):
        archive = archive_of(part, snapshot, runner)
        [printed], _ = Renderer(part, _printing(archive), runner, known).render(facts.told(part.told), [])
        files = [_Given(origin_of, values_of(file)) for file, origin_of in zip(part.values, origins, strict=True)]
    final = msgspec.json.decode(base64.b64decode(printed.body["data"]["all"]))
    given = [*files, *_flags(part, sources.written.origins)][::-1]
    defaults = list(_defaults(archive.files, next(iter(archive.files)).partition("/")[0], part.name, ()))
    found = []
    for field, value in leaves(final):
        # A subchart's globals are copies of those of the charts around it.
        start = field.index("global") if "global" in field else 0
        fields = dict.fromkeys([*((*field[:end], *field[start:]) for end in range(start)), field])
        if setter := _first_setter(given, list(fields)):
            found.append(Explained(field, value, setter))
        elif (setter := _first_setter(defaults, list(fields))) or (field[-1], value) != ("global", {}):
            found.append(Explained(field, value, setter or Setter(part.name), is_default=True))
    nulls = (field for each in given for field, value in leaves(each.values) if value is None)
    for field in dict.fromkeys([*nulls, *(field for each in given for field in each.whole)]):
        if not has_field(final, field) and _first_setter(defaults, [field]):
            found.append(Explained(field, None, _first_setter(given, [field]) or Setter(""), is_removed=True))
    return sorted(found, key=lambda each: [(isinstance(step, int), step) for step in each.field])


def _first_setter(layers: Sequence[_Given], fields: Sequence[Field]) -> Setter | None:
    return next(filter(None, (each.setter_of(field) for field in fields for each in layers)), None)


def _printing(archive: ChartArchive) -> ChartArchive:
    """Returns the chart with one template, which prints its values, and with no schema that could refuse them."""
    kept = {path: data for path, data in archive.files.items() if not TEMPLATES.match(path)}
    kept = {path: data for path, data in kept.items() if not path.endswith("/values.schema.json")}
    return ChartArchive(kept, []).with_files({"templates/values.yaml": _PRINTER})


def _flags(part: HelmChart, origins: Mapping[Any, str]) -> Iterator[_Given]:
    """Yields what each `--set` flag sets, the weakest first."""
    for flag in (each for each in part.flags if each.startswith("--set")):
        (name, _, expression), (merged, replaced) = flag.partition("="), set_by(flag)
        yield _Given(partial(_always, Setter(origins.get(expression, name), within=_PARAMETERS)), merged, (*replaced,))
    for key, _ in part.set_files:
        yield _Given(partial(_always, Setter(origins.get(f"{key}=", "--set-file"))), {}, (field_of(key),))


def _always(setter: Setter, _: Field) -> Setter:
    return setter


def _defaults(files: Mapping[str, bytes], folder: str, name: str, under: Field) -> Iterator[_Given]:
    """Yields a chart's own values and then its subcharts', each under the key that its parent knows it by."""
    shown = f"{name}/{folder.partition('/')[2]}".rstrip("/") + "/values.yaml"
    if data := files.get(f"{folder}/values.yaml"):
        values = values_of(File(shown, data))
        for key in reversed(under):
            values = {str(key): values}
        yield _Given(lambda field: Setter(origin_in_file(data, shown, field[len(under) :])), values)
    dependencies = mappings_at(_metadata(files, folder), "dependencies")
    subchart = re.compile(rf"({re.escape(folder)}/charts/[^/]+)/Chart\.yaml")
    for inner in (found[1] for found in map(subchart.fullmatch, files) if found):
        own = str(dig(_metadata(files, inner), "name"))
        for key in [each.get("alias") or own for each in dependencies if each.get("name") == own] or [own]:
            yield from _defaults(files, inner, name, (*under, key))


def _metadata(files: Mapping[str, bytes], folder: str) -> Any:
    return ChartArchive({"chart/Chart.yaml": files[f"{folder}/Chart.yaml"]}, []).metadata
