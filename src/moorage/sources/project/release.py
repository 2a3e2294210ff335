"""From what a file says of one release, in several places, to its Sources and the keywords of `apply`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError
from moorage.health.rules import HealthRule, check_rules
from moorage.manifest.definition import Json
from moorage.manifest.durations import parse_duration
from moorage.manifest.names import LABEL_VALUE, SUBDOMAIN, is_label_key
from moorage.manifest.patches import Patch
from moorage.manifest.paths import Field
from moorage.sources.project import options
from moorage.sources.project.file import SettingsFile
from moorage.sources.project.model import ProjectRelease
from moorage.sources.project.schema import APPLYING, RENDERING
from moorage.sources.project.sources import (
    ChartSource,
    GitSource,
    Given,
    InlineValues,
    OciSource,
    OptionalFile,
    Setter,
    Sources,
    Values,
    Written,
    as_values,
    as_values_from,
    assigned_files,
    is_chart_name,
    is_remote,
    is_repository_chart,
)
from moorage.sources.project.variables import Variables
from moorage.sources.yaml.reader import read_documents

LOCK_FILE = "moorage.lock"
RELEASE_NAME = SUBDOMAIN._replace(longest=63)  # it becomes a label's value
_TAG = re.compile(r"latest|v?[0-9]+(\.[\w.-]+)?")


class Layer(NamedTuple):
    """Keys of a release, and where the file has them: in the defaults, the release or an environment."""

    at: Field
    settings: Json

    @property
    def is_default(self) -> bool:
        return self.at in (("defaults",), ("environments", *self.at[1:2], "defaults"))


def written(layers: Sequence[Layer], key: str) -> list[tuple[Any, Field]]:
    """Returns each layer's value for the key, with its place in the file."""
    return [(settings[key], (*at, key)) for at, settings in layers if key in settings]


def items(layers: Sequence[Layer], key: str) -> Iterator[tuple[Any, Field]]:
    """Yields the items of a list from all layers, each with its place in the file."""
    return ((item, (*at, index)) for value, at in written(layers, key) for index, item in enumerate(value))


def release_of(
    file: SettingsFile, layers: Sequence[Layer], at: Field, variables: Variables | None = None, env: str = ""
) -> ProjectRelease:
    """Returns the release that these layers describe. They are checked and filled in, and the weakest comes first."""
    merged = options.merged(*(_converted(file, layer) for layer in layers))
    paths = [_source(file, each, place, merged.get("repo")) for each, place in items(layers, "sources")]
    origins = {named: file.origin(place) for named, place in _places(file.path.parent, layers, paths)}
    own = {key for layer in layers if not layer.is_default for key in _keywords(layer.settings, RENDERING)}
    settings, lock = _keywords(merged, RENDERING), file.path.parent / LOCK_FILE
    notes = Written(origins, frozenset(settings) - own)
    if merged.get("substitute"):
        if not variables:
            raise file.error(("substitute",), "only a project has variables; list the release under the key releases")
        settings["substitute"], unavailable = variables.for_files
        notes = notes._replace(unavailable=unavailable)
    return ProjectRelease(
        name=merged.get("name", ""),
        sources=Sources(paths, lock=lock, lock_env=env, lock_release=merged.get("name", ""), written=notes, **settings),
        namespace=merged.get("namespace"),
        stored_name=merged.get("releaseName", ""),
        labels=merged.get("labels", {}),
        needs=tuple(dict.fromkeys(merged.get("needs", ()))),
        enabled=merged.get("enabled", True),
        options=_keywords(merged, APPLYING),
        origin=file.origin(at),
    )


def options_of(file: SettingsFile, layers: Sequence[Layer]) -> Json:
    """The keywords of `apply` that these layers set."""
    return _keywords(options.merged({}, *(_converted(file, layer) for layer in layers)), APPLYING)


def _places(base: Path, layers: Sequence[Layer], paths: Sequence[Given]) -> Iterator[tuple[Given, Field]]:
    """Yields each source, values file and --set expression, with the place in the file that names it."""
    sources = list(items(layers, "sources"))
    for path, (_, at) in zip(paths, sources, strict=True):
        yield path.chart if isinstance(path, ChartSource) else path, at
    layers = [*layers, *(Layer(at, each) for each, at in sources if isinstance(each, dict))]
    values = ((as_values(each), at) for each, at in items(layers, "values"))
    named = ((each.path if isinstance(each, OptionalFile) else each, at) for each, at in values)
    files = [(each, at) for each, at in named if isinstance(each, str)]
    assigned = [(*pair, at) for each, at in items(layers, "setFile") for pair in assigned_files(each)]
    files += ((path, at) for _, path, at in assigned)
    yield from ((f"{key}=", at) for key, _, at in assigned)
    yield from (each for key in ("set", "setString", "setJson") for each in items(layers, key))
    yield from ((path if is_remote(path) else base / path, at) for path, at in files)


def _keywords(settings: Json, keys: Json) -> Json:
    return {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in settings.items() if key in keys}


def _converted(file: SettingsFile, layer: Layer) -> Json:
    """The settings as the library takes them, with tuples for lists."""
    converted: Json = {}
    for key, value in layer.settings.items():
        if isinstance(value, list):
            converted[key] = tuple(each for item, at in items([layer], key) for each in _item(file, key, item, at))
        else:
            with file.blaming((*layer.at, key)):
                converted[key] = _value(file.path.parent, key, value)
    return converted


def _value(base: Path, key: str, value: Any) -> Any:
    match key:
        case "caFile":
            return base / value if value else None
        case "repo":
            return Sources((), repo=value).repo  # `Sources` validates the URL
        case "releaseName" if not RELEASE_NAME.allows(value):
            raise InputError(f"{value!r} cannot name a release: {RELEASE_NAME}")
        case "labels":
            for name, text in value.items():
                if not (is_label_key(name) and LABEL_VALUE.allows(text)):
                    raise InputError(f"{f'{name}={text}'!r} cannot be a label: on each side, {LABEL_VALUE}")
        case "images":
            if tag := next(filter(_TAG.fullmatch, value.values()), None):
                raise InputError(f"{tag!r} would be an image's name; for a tag, write ':{tag}'")
        case "failAfter":  # YAML reads a bare `off` as false
            return None if value in ("off", False) else parse_duration(str(value)) or None
        case "timeout" | "stableFor":
            if not (seconds := parse_duration(str(value))) and key == "timeout":
                raise InputError("expected more than 0")
            return seconds
    return value


def _item(file: SettingsFile, key: str, item: Any, at: Field) -> list[Any]:
    base = file.path.parent
    match key:
        case "values":
            return [_values(file, item, at)]
        case "valuesFrom":
            with file.blaming(at):
                return [as_values_from(item)]
        case "setFile":
            with file.blaming(at):
                return [_assignment(name, path, base) for name, path in assigned_files(item)]
        case "healthRules":
            return [health_rule(file, item, at)]
        case "patches":
            return _patches(file, {"path": item} if isinstance(item, str) else item, at)
    return [item]


def _values(file: SettingsFile, item: str | Json, at: Field) -> Values:
    with file.blaming(at):
        given = as_values(item)
    if isinstance(given, OptionalFile):
        return OptionalFile(file.path.parent / given.path)
    if isinstance(given, Mapping):
        return InlineValues(given, lambda field: Setter(file.origin((*at, *field))))
    assert isinstance(given, str)
    return given if is_remote(given) else file.path.parent / given


def _assignment(key: str, file: str, base: Path) -> str:
    return f"{key}=" + re.sub(r"[,\\]", r"\\\g<0>", file if is_remote(file) else str(base / file))


def health_rule(file: SettingsFile, given: Json, at: Field) -> HealthRule:
    rule = msgspec.convert(given, HealthRule)
    try:
        check_rules([rule])
    except InputError as invalid:
        raise file.error(at, str(invalid)) from None
    return rule


def _patches(file: SettingsFile, given: Json, at: Field) -> list[Patch]:
    change, origin = given["patch" if "patch" in given else "path"], file.origin(at)
    changes = [change]
    if isinstance(change, str) and re.search(r"\n|: ", change):  # YAML in a string, as a kustomization has it
        changes = [document.value for document in read_documents(change, f"{origin}: the patch's line")]
    elif isinstance(change, str):
        changes = [file.path.parent / change]
    if not changes or not all(isinstance(each, dict | list | Path) for each in changes):
        raise file.wrong(at, "a patch is a mapping, a list of JSON patch operations, or a file")
    return [Patch(each, given.get("target", {}), origin) for each in changes]


def _source(file: SettingsFile, given: str | Json, at: Field, repo: str | None) -> Given:
    base = file.path.parent
    if isinstance(given, str):
        return given if given == "-" else _located(given, base, repo)
    if "url" in given:
        if not re.match("https?://", given["url"], re.IGNORECASE):
            raise file.wrong((*at, "url"), "expected an http or https URL")
        return str(given["url"])
    own = _keywords(_converted(file, Layer(at, given)), given)
    with file.blaming(at):
        if "git" in own:
            url = own.pop("git")
            return GitSource(str((base / url).absolute()) if url.startswith(".") else url, **own)
        if "oci" in own:
            return OciSource(**own)
        return ChartSource(_located(own.pop("chart"), base, own.get("repo", repo)), **own)


def _located(source: str, base: Path, repo: str | None) -> str | Path:
    """Returns a URL or a chart reference as it is, and resolves a path from the file's folder."""
    is_chart = is_repository_chart(source, base) or bool(repo and is_chart_name(source))
    return source if is_chart or is_remote(source) else base / source
