"""The dependencies that a chart's folder lacks, fetched into a copy of it.

`helm dependency build` would not do: with a lock it needs `helm repo add`, and it leaves out what a file:// dependency
itself depends on.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.sources.fetch.logins import helm_repositories
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.project.sources import ChartSource
from moorage.sources.render.helm.renderer import packaged, run_helm, scratch_folder
from moorage.sources.render.reading import Reading
from moorage.sources.render.renderers import refuse_outward_links
from moorage.sources.yaml.reader import read_documents

_BLOCK = 4096  # what the smallest file takes on a disk


class _Dependency(msgspec.Struct, kw_only=True, rename="kebab"):
    """In the order of Helm's own struct, which a lock's digest depends on."""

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


class _File(msgspec.Struct):
    """What matters here of a Chart.yaml, a requirements.yaml or a lock."""

    name: str = ""
    dependencies: list[_Dependency] = []
    digest: str = ""


def whole_archive(chart: Path, settings: ChartSource, reading: Reading, parents: tuple[Path, ...] = ()) -> bytes:
    """The chart in this folder or file, with all its dependencies."""
    name = reading.name(chart)
    if not (missing := list(_missing(chart, settings, reading, parents))):
        return packaged(chart, reading, name)
    refuse_outward_links(chart, reading)
    with scratch_folder() as scratch:
        copy = _copied(chart, scratch / "chart", reading)
        for index, each in enumerate(missing):
            if isinstance(each, Path):
                archive = whole_archive(each, settings, reading, (*parents, chart.resolve()))
            else:
                archive = reading.fetch(each).data
            (copy / "charts" / f"dependency-{index}.tgz").write_bytes(archive)
        with reading.inside(scratch.resolve()):
            return packaged(copy, reading, name)


def remote_dependencies(
    chart: Path, settings: ChartSource, reading: Reading, parents: tuple[Path, ...] = ()
) -> Iterator[RemoteChart]:
    """What `whole_archive` fetches."""
    for each in _missing(chart, settings, reading, parents):
        if isinstance(each, Path):
            yield from remote_dependencies(each, settings, reading, (*parents, chart.resolve()))
        else:
            yield each


def _missing(
    chart: Path, settings: ChartSource, reading: Reading, parents: tuple[Path, ...]
) -> Iterator[Path | RemoteChart]:
    declared = _read(chart / "requirements.yaml", reading).dependencies
    declared = declared or _read(chart / "Chart.yaml", reading).dependencies
    present = set(_vendored(chart, reading)) if declared else set()
    if not (missing := [each.name for each in declared if each.name not in present]):
        return
    if not reading.may_fetch:
        raise InputError(
            f"{reading.name(chart)}: charts/ lacks the dependency {missing[0]}, and a confined source may fetch "
            "nothing; run `helm dependency build`, and keep charts/ with the source"
        )
    if chart.resolve() in parents:
        raise InputError(f"{reading.name(chart)}: the chart depends on itself")
    wanted = {(each.name, str(each.version), each.repository) for each in _pinned(declared, chart, reading)}
    for name, version, repository in sorted(each for each in wanted if each[0] in missing):
        if repository.startswith("file://"):
            yield reading.allowed(chart / repository.removeprefix("file://"))
        elif "://" in repository:
            yield RemoteChart(
                name, repository, version, settings.plain_http, settings.ca_file, reading.sources.time_limit
            )
        else:
            why = f"`helm repo list` has no {repository}" if repository else "it names no repository"
            raise InputError(f"{reading.name(chart)}: charts/ lacks the dependency {name}, and {why}")


def _vendored(chart: Path, reading: Reading) -> Iterator[str]:
    """The names of the charts in charts/."""
    for entry in map(reading.allowed, reading.allowed(chart / "charts").glob("[!._]*")):
        if entry.is_dir():
            yield _read(entry / "Chart.yaml", reading).name or entry.name
        elif usual := re.fullmatch(r"(.+?)-v?\d+\.\d+\.\d+.*\.tgz", entry.name):
            yield usual[1]
        elif entry.suffix == ".tgz":
            name = reading.name(entry)
            shown = run_helm(["show", "chart", str(entry.absolute())], reading, name)
            yield read_documents(shown.decode(), name, reading.budget)[0].value["name"]


def _pinned(declared: list[_Dependency], chart: Path, reading: Reading) -> list[_Dependency]:
    """With URLs for repositories' names, and at the lock's versions if there is one."""
    for each in declared:
        if named := re.fullmatch("(?:@|alias:)(.+)", each.repository):
            added = helm_repositories((reading.sources.tenant or reading.fetcher).policy)
            each.repository = added[named[1]].url if named[1] in added else each.repository
    if (lock := _read(chart / "Chart.lock", reading)).digest and lock.digest != _digest(declared, lock.dependencies):
        name = reading.name(chart / "Chart.lock")
        raise InputError(f"{name} is out of step with Chart.yaml; run `helm dependency update`")
    return lock.dependencies or _read(chart / "requirements.lock", reading).dependencies or declared


def _digest(*lists: list[_Dependency]) -> str:
    """Helm's resolver.HashReq: a hash of both lists, as Go writes them in JSON."""

    def as_in_go(dependency: _Dependency) -> dict[str, Any]:
        fields = msgspec.to_builtins(dependency, order="deterministic")
        return {key: value for key, value in fields.items() if value or key == "repository"}

    text = msgspec.json.encode([list(map(as_in_go, each)) for each in lists])
    return "sha256:" + hashlib.sha256(re.sub(b"[<>&]", lambda found: b"\\u%04x" % found[0][0], text)).hexdigest()


def _copied(chart: Path, copy: Path, reading: Reading) -> Path:
    """With a charts/ that can be written to, even if the original is read-only."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        if reading.root:  # links to folders can unfold a small source without end
            files = [path for name in names if (path := Path(folder, name)).is_file()]
            size = _BLOCK * len(names) + sum(path.stat().st_size for path in files)
            reading.budget.count_bytes(size, reading.name(chart))
        return [".git"]

    try:
        shutil.copytree(chart, copy, ignore=ignored)
    except shutil.Error as error:
        file, _, why = error.args[0][0]
        raise InputError(f"cannot read {reading.name(Path(file))}: {why}") from None
    for folder in copy, copy / "charts":
        folder.mkdir(exist_ok=True)
        folder.chmod(0o700)
    return copy


def _read(file: Path, reading: Reading) -> _File:
    """Empty if it is missing or broken, which is for Helm to judge."""
    with suppress(InputError, msgspec.ValidationError):
        for document in read_documents(reading.text(file), reading.name(file), reading.budget):
            return msgspec.convert(_without_nulls(document.value), _File)
    return _File()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
