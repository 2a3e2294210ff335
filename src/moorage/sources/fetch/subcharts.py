"""A local chart, with the dependencies that its charts/ folder lacks or holds in another version.

`helm dependency build` would not do: with a lock it needs `helm repo add`, and it leaves out what a file:// dependency
itself depends on.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest.definition import dig
from moorage.sources.fetch import semver
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.chart_folder import read_folder
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import fetch, fetcher_for
from moorage.sources.fetch.logins import helm_repositories
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.fetch.snapshot import ChartFolder
from moorage.sources.files import Tree
from moorage.sources.project.sources import ChartSource, Sources
from moorage.sources.yaml.reader import decode, read_documents


class _Dependency(msgspec.Struct, kw_only=True, rename="kebab"):
    """The fields are in the order of Helm's own struct, which a lock's digest depends on."""

    name: str
    version: str | int | float = ""
    repository: str = ""
    condition: str = ""
    tags: list[str] = []
    enabled: bool = False
    import_values: list[Any] = []
    alias: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.version, int | float):  # it was not quoted
            self.version = f"{self.version:g}"

    def allows(self, other: "_Dependency | _Vendored") -> bool:
        wanted = str(self.version)
        return other.name == self.name and (wanted in ("", "*") or semver.satisfies(str(other.version), wanted))


class _File(msgspec.Struct):
    """The fields that matter here of a Chart.yaml, a requirements.yaml or a lock."""

    name: str = ""
    version: str | int | float = ""
    dependencies: list[_Dependency] = []
    digest: str = ""


class _Vendored(NamedTuple):
    """A chart in charts/."""

    path: Path
    name: str
    version: str


@dataclass(frozen=True)
class LocalCharts:
    """Reads local charts for a release. `settings` says how to reach the repositories of their dependencies."""

    tree: Tree
    settings: ChartSource
    sources: Sources
    fetcher: Fetcher

    def read(self, chart: Path, parents: tuple[Path, ...] = ()) -> ChartFolder | bytes:
        """Reads the chart in this folder or archive, with all its dependencies."""
        if not self.tree.is_folder(chart):
            return self.tree.read(chart)
        missing, stale = self._compare(chart, parents)
        dependencies = tuple(
            self.read(each, (*parents, chart.resolve()))
            if isinstance(each, Path)
            else fetch(each, self.sources, self.fetcher).data
            for each in missing
        )
        # Stored revisions have a digest of the chart's files, which leaves out .git if dependencies were fetched.
        return ChartFolder(read_folder(chart, self.tree, [*stale, chart / ".git"] if missing else stale), dependencies)

    def remotes(self, chart: Path, parents: tuple[Path, ...] = ()) -> Iterator[RemoteChart]:
        """Yields what `read` will fetch."""
        for each in self._compare(chart, parents)[0]:
            yield from self.remotes(each, (*parents, chart.resolve())) if isinstance(each, Path) else [each]

    def _compare(self, chart: Path, parents: tuple[Path, ...]) -> tuple[list[Path | RemoteChart], list[Path]]:
        """Returns the dependencies that charts/ lacks, and its entries that are another version of a dependency."""
        tree = self.tree
        declared = _dependencies(chart, tree, "requirements.yaml", "Chart.yaml")
        if not declared:
            return [], []
        if chart.resolve() in parents:
            raise InputError(f"{tree.name(chart)}: the chart depends on itself")
        locked = _dependencies(chart, tree, "Chart.lock", "requirements.lock")
        vendored = [each for each in _vendored(chart, tree) if any(each.name == other.name for other in declared)]
        pinned = _pinned(declared, locked, vendored)
        wanted = {(each.name, str(each.version), each.repository): each for each in pinned}
        lacking = [each for _, each in sorted(wanted.items()) if not any(map(each.allows, vendored))]
        missing = [self._origin(each, chart, vendored) for each in lacking]
        lock = _read(chart / "Chart.lock", tree)
        if missing and lock.digest and lock.digest != _digest(list(map(self._with_url, declared)), lock.dependencies):
            name = tree.name(chart / "Chart.lock")
            raise InputError(f"{name} is out of step with Chart.yaml; run `helm dependency update`")
        return missing, [old.path for old in vendored if not any(each.allows(old) for each in wanted.values())]

    def _origin(self, dependency: _Dependency, chart: Path, vendored: list[_Vendored]) -> Path | RemoteChart:
        name, repository, settings = dependency.name, self._with_url(dependency).repository, self.settings
        if not self.sources.may_fetch:
            why = "a confined source may fetch nothing; run `helm dependency build`, and keep charts/ with the source"
        elif repository.startswith("file://"):
            return self.tree.allowed(chart / repository.removeprefix("file://"))
        elif "://" in repository:
            return RemoteChart(name, repository, str(dependency.version), settings.plain_http, settings.ca_file)
        else:
            why = f"`helm repo list` has no {repository}" if repository else "it names no repository"
        if other := next((each for each in vendored if each.name == name), None):
            problem = f"charts/ has {name} {other.version} in place of {dependency.version}"
        else:
            problem = f"charts/ lacks the dependency {name}"
        raise InputError(f"{self.tree.name(chart)}: {problem}, and {why}")

    def _with_url(self, dependency: _Dependency) -> _Dependency:
        """Puts a repository's URL in place of the name that `helm repo add` gave it."""
        if self.sources.may_fetch and (named := re.fullmatch("(?:@|alias:)(.+)", dependency.repository)):
            added = helm_repositories(fetcher_for(self.sources, self.fetcher).policy)
            if named[1] in added:
                return replace(dependency, repository=added[named[1]].url)
        return dependency


def _pinned(declared: list[_Dependency], locked: list[_Dependency], vendored: list[_Vendored]) -> Iterator[_Dependency]:
    """Yields each dependency as the lock has it, unless the lock is behind Chart.yaml or behind charts/."""
    for each in declared:
        present = [old.version for old in vendored if each.allows(old)]
        pins = [pin for pin in locked if each.allows(pin) and not semver.newest(present, f">{pin.version}")]
        yield from pins or [each]


def _vendored(chart: Path, tree: Tree) -> Iterator[_Vendored]:
    for entry in map(tree.allowed, tree.allowed(chart / "charts").glob("[!._]*")):
        if tree.is_folder(entry):
            about = _read(entry / "Chart.yaml", tree)
            yield _Vendored(entry, about.name or entry.name, str(about.version))
        elif usual := re.fullmatch(r"(.+?)-(v?\d+\.\d+\.\d+.*)\.tgz", entry.name):
            yield _Vendored(entry, usual[1], usual[2])
        elif entry.suffix == ".tgz":
            archive = read_archive(tree.read(entry), tree.name(entry))
            yield _Vendored(entry, str(dig(archive.metadata, "name")), archive.version)


def _digest(*lists: list[_Dependency]) -> str:
    """Helm's resolver.HashReq: a hash of both lists, as Go writes them in JSON."""

    def as_in_go(dependency: _Dependency) -> dict[str, Any]:
        fields = msgspec.to_builtins(dependency, order="deterministic")
        return {key: value for key, value in fields.items() if value or key == "repository"}

    text = msgspec.json.encode([list(map(as_in_go, each)) for each in lists])
    return "sha256:" + hashlib.sha256(re.sub(b"[<>&]", lambda found: b"\\u%04x" % found[0][0], text)).hexdigest()


def _dependencies(chart: Path, tree: Tree, first: str, second: str) -> list[_Dependency]:
    return _read(chart / first, tree).dependencies or _read(chart / second, tree).dependencies


def _read(file: Path, tree: Tree) -> _File:
    """Returns an empty one if the file is missing or is broken YAML, which is for Helm to judge."""
    if os.path.lexists(file):
        data, name = tree.read(file), tree.name(file)
        with suppress(InputError, msgspec.ValidationError):
            for document in read_documents(decode(data, name), name):
                return msgspec.convert(_without_nulls(document.value), _File)
    return _File()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
