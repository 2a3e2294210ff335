"""What each of the user's paths stands for. Repositories are fetched and folders searched; nothing is read."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError, did_you_mean
from moorage.sources.fetch.remote import Repository
from moorage.sources.project.sources import ChartSource, GitSource, Given, Sources
from moorage.sources.render.reading import Reading
from moorage.sources.urls import public_name

PROJECT_FILE = "moorage.yaml"
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
TANKA_ROOTS = ("tkrc.yaml", "jsonnetfile.json")


class Form(Enum):
    STDIN = auto()
    URL = auto()
    FILE = auto()
    KUSTOMIZE = auto()
    CHART = auto()
    REMOTE_CHART = auto()
    TANKA = auto()


class Source(NamedTuple):
    form: Form
    where: str
    given: ChartSource | GitSource | None = None  # its own settings
    checkout: Path | None = None


CHARTS = frozenset({Form.CHART, Form.REMOTE_CHART})
_MARKERS = dict.fromkeys(KUSTOMIZATIONS, Form.KUSTOMIZE) | {"Chart.yaml": Form.CHART, "main.jsonnet": Form.TANKA}
_MANIFESTS = (".yaml", ".yml", ".json")
ARCHIVES = (".tgz", ".tar.gz")
_FILES = (*_MANIFESTS, *ARCHIVES, ".jsonnet")
_NOT_MANIFESTS = frozenset({PROJECT_FILE, *TANKA_ROOTS, "jsonnetfile.lock.json", "chartfile.yaml"})
_JSONNET_LIBRARIES = frozenset({"lib", "vendor"})
_CONFINED = "a confined source is read from its own files alone, not from a URL or standard input"
_REMOTE = re.compile(r"(https?|oci)://", re.IGNORECASE)
_REPOSITORY_CHART = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_remote(given: str | Path) -> bool:
    return isinstance(given, str) and _REMOTE.match(given) is not None


def is_repository_chart(given: str, base: Path) -> bool:
    """Whether this is more likely Helm's `repo/name` than a path from `base`."""
    return (
        _REPOSITORY_CHART.fullmatch(given) is not None
        and not given.lower().endswith(_FILES)
        and not os.path.lexists(base / given.partition("/")[0])
    )


def is_chart_name(given: str | Path) -> bool:
    """Whether this names a chart when there is a repository. As in Helm, a folder of that name makes no difference."""
    is_word = isinstance(given, str) and re.fullmatch(r"\w[\w.-]*", given) is not None
    return is_word and not str(given).lower().endswith(_FILES)


def is_in_repo(chart: ChartSource, sources: Sources) -> bool:
    """Whether it is a name in its own repository, or in that of all the release's charts."""
    if chart.repo:
        return isinstance(chart.chart, str) and not is_remote(chart.chart)
    return bool(sources.repo) and is_chart_name(chart.chart)


def locate(reading: Reading) -> Iterator[Source]:
    for given in reading.sources.paths:
        yield from locate_one(given, reading)


def locate_one(given: Given, reading: Reading) -> list[Source]:
    with reading.blaming(given):
        try:
            if isinstance(given, GitSource):
                return _in_git(given, reading)
            return [_chart(given, reading)] if isinstance(given, ChartSource) else list(_locate(given, reading))
        except OSError as error:
            name = public_name(reading.name(Path(error.filename)))
            raise InputError(f"cannot read {name}: {error.strerror}") from None


def _in_git(given: GitSource, reading: Reading) -> list[Source]:
    if not reading.may_fetch:
        raise InputError(_CONFINED)
    fetched = reading.fetch(Repository(given.git, given.ref))
    fetched.require((checkout := fetched.folder) / given.path.lstrip("/"))
    with reading.inside(checkout):
        found = _locate(checkout / given.path.lstrip("/"), reading)
        return [each._replace(given=given, checkout=checkout) for each in found]


def _chart(given: ChartSource, reading: Reading) -> Source:
    if is_in_repo(given, reading.sources) or is_remote(given.chart):
        if not reading.may_fetch:
            raise InputError(_CONFINED)
        return Source(Form.REMOTE_CHART, str(given.chart), given)
    match list(_locate(given.chart, reading)):
        case [source] if source.form in CHARTS:
            return source._replace(given=given)
    raise InputError(f"{public_name(given.chart)} is not a chart: expected a folder with Chart.yaml, or an archive")


def _locate(given: str | Path, reading: Reading) -> Iterator[Source]:
    root = reading.root
    is_in_repo = reading.sources.repo and is_chart_name(given)
    if (root and given == "-") or (not reading.may_fetch and (is_remote(given) or is_in_repo)):
        raise InputError(_CONFINED)
    if not str(given) or "\0" in str(given):
        raise InputError(f"{public_name(given)!r} is not a path")
    if given == "-":
        yield Source(Form.STDIN, "<stdin>")
    elif is_in_repo:
        yield Source(Form.REMOTE_CHART, str(given))
    elif isinstance(given, str) and is_remote(given):
        is_chart = given.startswith("oci:") or re.split("[?#]", given)[0].endswith(ARCHIVES)
        yield Source(Form.REMOTE_CHART if is_chart else Form.URL, given)
    elif (path := reading.allowed(root / given if root else Path(given))).is_dir():
        yield from _search(path, reading, set())
    elif path.exists():
        yield _file(path)
    elif isinstance(given, str) and not root and is_repository_chart(given, Path()):
        yield Source(Form.REMOTE_CHART, given)
    else:
        near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        shown = reading.name(path) if reading.boundary else given
        raise InputError(f"{public_name(shown)}: no such file or folder{did_you_mean(path.name, near)}")


def _file(path: Path) -> Source:
    if path.suffix == ".jsonnet":
        return Source(Form.TANKA, str(path))
    if path.name in _MARKERS:
        return Source(_MARKERS[path.name], str(path.parent))
    return Source(Form.CHART if path.name.endswith(ARCHIVES) else Form.FILE, str(path))


def _search(folder: Path, reading: Reading, seen: set[Path]) -> Iterator[Source]:
    """Everything below the folder, by name. A folder reached again through a link is passed over."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    names = {entry.name for entry in folder.iterdir()}
    if marker := next((marker for marker in _MARKERS if marker in names), None):
        yield _file(folder / marker)
        return
    skipped = _NOT_MANIFESTS | _JSONNET_LIBRARIES if names.intersection(TANKA_ROOTS) else _NOT_MANIFESTS
    for name in sorted(names - skipped):
        if name.startswith("."):
            continue
        if (path := folder / name).is_dir():
            yield from _search(reading.allowed(path), reading, seen)
        elif name.lower().endswith(_MANIFESTS):
            yield Source(Form.FILE, str(path))
