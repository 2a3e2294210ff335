"""An ApplicationSet's generators, each of which gives one set of parameters for each Application."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json, mapping_at, mappings_at, strings_at
from moorage.manifest.selectors import matches
from moorage.sources.repositories.argocd.files import Files
from moorage.sources.repositories.argocd.go_templates import StringMap
from moorage.sources.repositories.argocd.merging import overridden
from moorage.sources.repositories.argocd.settings import IN_CLUSTER, Cluster
from moorage.sources.repositories.argocd.templates import Templates, normalize
from moorage.sources.repositories.globs import fixed_folder, matches_path, matches_pathspec
from moorage.sources.yaml.reader import read_documents

MAX_PARAMETER_SETS = 4_000
MAX_STEPS = 50_000  # generators run and rows made, since a selector can hide any amount of work

_LIVE = {
    "scmProvider": "asks a git host for its repositories",
    "pullRequest": "asks a git host for its pull requests",
    "clusterDecisionResource": "reads what another controller decides",
    "plugin": "calls a plugin",
}
_KINDS = ("list", "git", "clusters", "matrix", "merge")

Rows = list[Json]


@dataclass
class Generators:
    """Runs the generators of one ApplicationSet, whose fields have the types of `SetSpec`."""

    templates: Templates
    files_of: Callable[[str, str], Files]  # takes a URL and a revision
    clusters: Callable[[], Sequence[Cluster] | None]  # gives None if nothing is known of them
    _steps: int = 0

    def run(self, generator: Json) -> Rows:
        return self._run_all([generator])[0]

    def _run_all(self, generators: Sequence[Json]) -> list[Rows]:
        """Runs several generators together, so that one run of Helm fills in the `values` of them all."""
        found = []
        for generator in generators:
            kind, settings = kind_of(generator)
            found.append((settings, rows := getattr(self, f"_{kind}")(settings)))
            check_count(len(rows))
            self._count_steps(len(rows))
        jobs = [(values, row) for settings, rows in found if (values := _values_of(settings)) for row in rows]
        filled = self.templates.fill([(list(values.values()), row) for values, row in jobs])
        for (values, row), results in zip(jobs, filled, strict=True):
            row |= self._shaped({"values": StringMap(zip(values, results, strict=True))})
        results = []
        for generator, (settings, rows) in zip(generators, found, strict=True):
            selector = mapping_at(generator, "selector")
            candidates = [{"clusters": rows}] if settings.get("flatList") else rows
            results.append([row for row in candidates if not selector or matches(selector, dict(flattened(row)))])
        return results

    def _count_steps(self, rows: int) -> None:
        self._steps += 1 + rows
        if self._steps > MAX_STEPS:
            raise InputError(f"its generators make more than the limit of {MAX_STEPS:,} rows before they select")

    def _shaped(self, parameters: Json) -> Json:
        """Go templates get nested parameters, and the default syntax flat ones."""
        return parameters if self.templates.is_go else dict(flattened(parameters))

    def _list(self, settings: Json) -> Rows:
        elements = mappings_at(settings, "elements")
        if not self.templates.is_go:
            for element in elements:
                texts = [*mapping_at(element, "values").items(), *(x for x in element.items() if x[0] != "values")]
                if key := next((key for key, value in texts if not isinstance(value, str)), None):
                    raise InputError(f"the list generator's {key} is no string; put it in quotes, or set goTemplate")
        more = _first_document(str(settings.get("elementsYaml") or ""), "elementsYaml")
        return [*map(self._shaped, elements), *_mappings(more, "the list generator's elementsYaml")]

    def _git(self, settings: Json) -> Rows:
        directories, files = mappings_at(settings, "directories"), mappings_at(settings, "files")
        if not (settings.get("repoURL") and (directories or files)):
            raise InputError("the git generator needs repoURL, and directories or files")
        repository = self.files_of(str(settings["repoURL"]), str(settings.get("revision") or ""))
        prefix = str(settings.get("pathParamPrefix") or "")
        starts = {fixed_folder(str(each.get("path", ""))) for each in directories or files if not each.get("exclude")}
        paths = sorted({path for start in starts for path in repository.below(start)})
        if directories:
            folders = _chosen(_folders(paths), directories, matches_path)
            return [self._path_parameters(prefix, folder) for folder in folders]
        rows: Rows = []
        for path in _chosen(paths, files, matches_pathspec):
            content = _first_document(repository.text(path), repository.name(path))
            folder, name = posixpath.split(path)
            place = self._path_parameters(prefix, folder or ".", filename=name, filenameNormalized=normalize(name))
            items = content if isinstance(content, list) else [{} if content is None else content]
            rows += (self._shaped(item) | place for item in _mappings(items, f"the content of {path}"))
            check_count(len(rows))
        return rows

    def _path_parameters(self, prefix: str, folder: str, **more: str) -> Json:
        name = posixpath.basename(folder)
        parts = {"basename": name, "basenameNormalized": normalize(name), **more}
        if self.templates.is_go:
            nested = {"path": {"path": folder, "segments": folder.split("/"), **parts}}
            return {prefix: nested} if prefix else nested
        key = f"{prefix}.path" if prefix else "path"
        steps = {f"{key}[{index}]": step for index, step in enumerate(folder.split("/"))}
        return {key: folder, **dict(flattened(parts, key)), **steps}

    def _clusters(self, settings: Json) -> Rows:
        selector = mapping_at(settings, "selector")
        if self._known_clusters is None and any(selector.values()):
            raise InputError(
                "the clusters generator selects among Argo CD's cluster Secrets, and the repository defines none; "
                "give them with --given, which needs no credentials in them"
            )
        chosen = {each.name: each for each in self._known_clusters or () if matches(selector, each.labels)}
        rows = []
        for each in chosen.values():
            metadata = {"labels": each.labels, "annotations": each.annotations}
            rows.append(_identity(each) | {"metadata": {key: StringMap(v) for key, v in metadata.items() if v}})
        if not any(selector.values()) and all(each.server != IN_CLUSTER.server for each in chosen.values()):
            rows.append(_identity(IN_CLUSTER))
        return list(map(self._shaped, rows))

    @cached_property
    def _known_clusters(self) -> Sequence[Cluster] | None:
        return self.clusters()

    def _matrix(self, settings: Json) -> Rows:
        if len(generators := mappings_at(settings, "generators")) != 2:
            raise InputError("the matrix generator takes exactly two generators")
        first, second = self.run(generators[0]), _with_values_kept(generators[1])
        filled = self.templates.fill([(second, row) for row in first])
        keys = [json.dumps(each) for each in filled]
        distinct = dict(zip(keys, filled, strict=True))
        results = dict(zip(distinct, self._run_all(list(distinct.values())), strict=True))
        check_count(sum(len(results[key]) for key in keys))
        return [self._combined(row, other) for row, key in zip(first, keys, strict=True) for other in results[key]]

    def _combined(self, first: Json, second: Json) -> Json:
        if self.templates.is_go:
            return overridden(second, first)
        first, second = ({key: _as_go_prints(value) for key, value in each.items()} for each in (first, second))
        if key := next((key for key, value in first.items() if second.get(key, value) != value), None):
            raise InputError(f"the matrix's generators give different values for {key}")
        return first | second

    def _merge(self, settings: Json) -> Rows:
        generators, keys = mappings_at(settings, "generators"), strings_at(settings, "mergeKeys")
        if len(generators) < 2 or not keys:
            raise InputError("the merge generator needs mergeKeys, and two generators or more")
        base, *others = (_by_merge_keys(self.run(each), keys) for each in generators)
        for rows in others:
            for key in base.keys() & rows.keys():
                base[key] = overridden(base[key], rows[key])
        return list(base.values())


def kind_of(generator: Json) -> tuple[str, Json]:
    """Returns the generator's kind and its settings, unless moorage cannot run it."""
    kinds = [key for key, value in generator.items() if key != "selector" and value is not None]
    if len(kinds) != 1:
        raise InputError(f"a generator must have one of {', '.join(_KINDS)}")
    if (kind := kinds[0]) in _LIVE:
        raise InputError(f"the {kind} generator {_LIVE[kind]}, which moorage does not do")
    if kind not in _KINDS:
        raise InputError(f"moorage does not implement the generator {kind}")
    return kind, mapping_at(generator, kind)


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields each scalar as text, under its dotted key."""
    if not isinstance(value, dict | list):
        yield key, _as_go_prints(value)
        return
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from flattened(item, f"{key}.{step}" if key else str(step))


def _as_go_prints(value: Any) -> str:
    """Returns what Go's %v makes of a value from JSON, where every number is a float."""
    match value:
        case str():
            return value
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case list():
            return f"[{' '.join(map(_as_go_prints, value))}]"
        case dict():
            return f"map[{' '.join(f'{key}:{_as_go_prints(value[key])}' for key in sorted(value))}]"
    number = Decimal(repr(float(value))).normalize()
    if -4 <= number.adjusted() < 6:
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03d}"


def _identity(cluster: Cluster) -> Json:
    name = cluster.name
    return {"name": name, "nameNormalized": normalize(name), "server": cluster.server, "project": cluster.project}


def _with_values_kept(generator: Json) -> Json:
    """A generator's `values` see only its own parameters. As a tuple, they stay out when the rest is filled in."""
    kind, settings = kind_of(generator)
    kept: Json = {"values": tuple(values.items())} if (values := _values_of(settings)) else {}
    if nested := mappings_at(settings, "generators"):
        kept["generators"] = list(map(_with_values_kept, nested))
    return generator | {kind: settings | kept}


def _values_of(settings: Json) -> dict[str, str]:
    values = dict(kept) if isinstance(kept := settings.get("values"), tuple) else mapping_at(settings, "values")
    if key := next((key for key, value in values.items() if not isinstance(value, str)), None):
        raise InputError(f"the generator's values.{key} is no string; put it in quotes")
    return values


def _folders(files: Sequence[str]) -> list[str]:
    """Returns the folders that hold these files, less the hidden ones, in the order of a walk."""
    folders = {tuple(steps[:end]) for steps in (file.split("/") for file in files) for end in range(1, len(steps))}
    return ["/".join(steps) for steps in sorted(folders) if not any(step.startswith(".") for step in steps)]


def _chosen(paths: Sequence[str], items: Sequence[Json], is_match: Callable[[str, str], bool]) -> Iterator[str]:
    """Yields the paths that an item includes and none excludes."""
    for path in paths:
        matching = [each for each in items if is_match(str(each.get("path", "")), path)]
        if matching and not any(each.get("exclude") for each in matching):
            yield path


def _by_merge_keys(rows: Rows, keys: Sequence[str]) -> dict[str, Json]:
    found = {json.dumps([row.get(key) for key in keys], sort_keys=True): row for row in rows}
    if len(found) < len(rows):
        raise InputError(f"one of the merge's generators gives the same {' and '.join(keys)} twice")
    return found


def _first_document(text: str, name: str) -> Any:
    return next((each.value for each in read_documents(text, name)), None)


def _mappings(value: Any, what: str) -> Rows:
    if not (isinstance(value, list | None) and all(isinstance(each, dict) for each in value or ())):
        raise InputError(f"{what} must be a list of mappings")
    return value or []


def check_count(count: int) -> None:
    if count > MAX_PARAMETER_SETS:
        raise InputError(f"its generators give more than the limit of {MAX_PARAMETER_SETS:,} sets of parameters")
