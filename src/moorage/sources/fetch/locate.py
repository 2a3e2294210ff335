"""What each of the user's paths stands for. Repositories are fetched and folders searched; no file is read."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError, did_you_mean
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.remote import Fetched, Remote, RemoteArtifact, RemoteChart, Repository
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.model import PROJECT_FILE
from moorage.sources.project.options import merged
from moorage.sources.project.sources import (
    ARCHIVES,
    MANIFESTS,
    Built,
    ChartSource,
    EditedKustomization,
    GitSource,
    Given,
    RemoteFolder,
    Sources,
    is_chart_name,
    is_remote,
    is_repository_chart,
)
from moorage.sources.urls import public_name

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
    BUILT = auto()


class Source(NamedTuple):
    form: Form
    where: str
    tree: Tree
    given: ChartSource | RemoteFolder | Built | EditedKustomization | None = None  # for its own settings
    commit: str = ""


CHARTS = frozenset({Form.CHART, Form.REMOTE_CHART})
VALUES = ("values", "set", "set_string", "set_file", "set_json")  # the settings that give a chart values
_MARKERS = dict.fromkeys(KUSTOMIZATIONS, Form.KUSTOMIZE) | {"Chart.yaml": Form.CHART, "main.jsonnet": Form.TANKA}
_NOT_MANIFESTS = frozenset({PROJECT_FILE, *TANKA_ROOTS, "jsonnetfile.lock.json", "chartfile.yaml"})
_JSONNET_LIBRARIES = frozenset({"lib", "vendor"})
_CONFINED = "a confined source is read from its own files alone, not from a URL or standard input"


def fetcher_for(sources: Sources, fetcher: Fetcher) -> Fetcher:
    """Returns the sources' own fetcher if they come from a repository or an Install, or else the given one."""
    return sources.fetcher or fetcher


def fetch(remote: Remote, sources: Sources, fetcher: Fetcher) -> Fetched:
    with sources.blaming(remote.chart if isinstance(remote, RemoteChart) else remote.url):
        return fetcher_for(sources, fetcher).get(remote, sources.lock_file)


def locate(given: Given, sources: Sources, fetcher: Fetcher) -> list[Source]:
    """Finds the sources at one path. Each path is searched once for a fetcher."""
    with sources.blaming(given):
        if isinstance(given, RemoteFolder):
            return _in_remote_folder(given, sources, fetcher)
        if isinstance(given, Built):
            return [Source(Form.BUILT, given.name, fetcher.tree_of(sources.root), given)]
        if isinstance(given, EditedKustomization):
            return [Source(Form.KUSTOMIZE, str(given.folder), given.tree, given)]
        if isinstance(given, ChartSource):
            return [_chart(given, sources, fetcher)]
        key = "sources at", given, sources.repo, sources.root
        return fetcher.once(key, lambda: _locate(given, sources, Tree.of(sources.root)))


def discover(folder: Path) -> Iterator[Source]:
    """Finds what could be a source below a folder that holds other things too. What cannot be read is passed over."""
    return _search(folder, Tree(), set(), is_strict=False)


def settings_of(source: Source, sources: Sources) -> ChartSource:
    """Returns the chart's own settings, followed by those of all the release's charts."""
    given = source.given
    own = given if isinstance(given, ChartSource) else ChartSource(source.where)
    if isinstance(given, RemoteFolder):
        own = replace(own, values=given.values)
    first, last = ({key: getattr(each, key) for key in VALUES} for each in (own, sources))
    lists = merged(first, {"values": sources.values_from}, last) if sources.values_from or any(last.values()) else first
    switches = {key: getattr(own, key) or getattr(sources, key) for key in ("skip_crds", "plain_http", "ca_file")}
    repo = own.repo or sources.repo if _is_in_repo(own, sources) else None
    switches |= {"told": own.told, "laid_over": own.laid_over}
    return ChartSource(source.where, repo=repo, version=sources.chart_version or own.version, **lists, **switches)


def _is_in_repo(chart: ChartSource, sources: Sources) -> bool:
    """Whether the chart is a name in its own repository, or in that of all the release's charts."""
    if chart.repo:
        return isinstance(chart.chart, str) and not is_remote(chart.chart)
    return bool(sources.repo) and is_chart_name(chart.chart)


def _in_remote_folder(given: RemoteFolder, sources: Sources, fetcher: Fetcher) -> list[Source]:
    if not sources.may_fetch:
        raise InputError(_CONFINED)
    remote: Remote
    if isinstance(given, GitSource):
        remote = Repository(given.git, given.ref)
    else:
        plain_http, ca_file = given.plain_http or sources.plain_http, given.ca_file or sources.ca_file
        remote = RemoteArtifact.whole(given.oci, given.ref, plain_http=plain_http, ca_file=ca_file)
    checkout = fetch(remote, sources, fetcher)
    tree = Tree(checkout.folder, sources.root is not None, remote.asked.source, checkout.gaps)
    checkout.require(path := checkout.folder / given.path.lstrip("/"))
    found = fetcher.once(("sources in", path, tree), lambda: _locate(path, sources, tree))
    return [each._replace(given=given, commit=checkout.revision) for each in found]


def _chart(given: ChartSource, sources: Sources, fetcher: Fetcher) -> Source:
    tree = given.tree or fetcher.tree_of(sources.root)
    if _is_in_repo(given, sources) or is_remote(given.chart):
        if not sources.may_fetch:
            raise InputError(_CONFINED)
        return Source(Form.REMOTE_CHART, str(given.chart), tree, given)
    key = "chart at", given.chart, tree, sources.may_fetch, bool(sources.translated)
    match fetcher.once(key, lambda: _locate(given.chart, sources, tree)):
        case [source] if source.form in CHARTS:
            return source._replace(given=given)
    raise InputError(f"{public_name(given.chart)} is not a chart: expected a folder with Chart.yaml, or an archive")


def _locate(given: str | Path, sources: Sources, tree: Tree) -> list[Source]:
    is_in_repo = sources.repo and is_chart_name(given)
    if (tree.is_confined and given == "-") or (not sources.may_fetch and (is_remote(given) or is_in_repo)):
        raise InputError(_CONFINED)
    if not str(given) or "\0" in str(given):
        raise InputError(f"{public_name(given)!r} is not a path")
    if given == "-":
        return [Source(Form.STDIN, "-", tree)]
    if is_in_repo:
        return [Source(Form.REMOTE_CHART, str(given), tree)]
    if isinstance(given, str) and is_remote(given):
        is_chart = given.startswith("oci:") or re.split("[?#]", given)[0].endswith(ARCHIVES)
        return [Source(Form.REMOTE_CHART if is_chart else Form.URL, given, tree)]
    if os.path.lexists(path := tree.allowed(tree.path(given))):
        if not tree.is_folder(path):
            return [_file(path, tree)]
        if not tree.top:
            refuse_sparse_checkout(path)
        return list(_search(path, tree, set()))
    if isinstance(given, str) and (sources.translated or not tree.top) and is_repository_chart(given, tree.path("")):
        return [Source(Form.REMOTE_CHART, given, tree)]
    nearest = next(filter(os.path.lexists, path.parents), path.parent)  # reading it may show the real cause
    names = tree.names_in(nearest) if tree.is_folder(nearest) else []
    shown = tree.name(path) if tree.top else given
    raise InputError(f"{public_name(shown)}: no such file or folder{did_you_mean(path.name, names)}")


def refuse_sparse_checkout(wanted: Path) -> None:
    """Refuses a folder or a file that a sparse checkout, as pipelines often make, holds in part or not at all."""
    folder = next(filter(Path.is_dir, (wanted, *wanted.parents)))
    real, inner = folder.resolve(), f":(literal){wanted.relative_to(folder)}"
    if any(os.path.lexists(top / ".git/info/sparse-checkout") for top in (real, *real.parents)):
        listed = Runner().run(["git", "-C", real, "ls-files", "-t", "-z", "--", inner], what=f"{folder}: git")
        for entry in map(os.fsdecode, listed.split(b"\0")):
            if entry.startswith("S ") and not os.path.lexists(path := folder / entry[2:]):
                raise InputError(f"{path} is left out by git's sparse checkout; check out all of {folder}")


def _file(path: Path, tree: Tree) -> Source:
    if path.suffix == ".jsonnet":
        return Source(Form.TANKA, str(path), tree)
    if path.name in _MARKERS:
        return Source(_MARKERS[path.name], str(path.parent), tree)
    return Source(Form.CHART if path.name.endswith(ARCHIVES) else Form.FILE, str(path), tree)


def _search(folder: Path, tree: Tree, seen: set[Path], *, is_strict: bool = True) -> Iterator[Source]:
    """Yields everything below the folder, by name. A folder that is reached again through a link is passed over."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    names = [name for name in tree.names_in(folder) if not name.startswith(".")]
    if marker := next((name for name in _MARKERS if name in names and not tree.is_folder(folder / name)), None):
        yield _file(folder / marker, tree)
        return
    is_tanka_root = any(name in TANKA_ROOTS for name in names)
    skipped = _NOT_MANIFESTS | _JSONNET_LIBRARIES if is_tanka_root else _NOT_MANIFESTS
    found: list[Source] = []
    for path in (folder / name for name in names if name not in skipped):
        try:
            if tree.is_folder(path):
                found += _search(path, tree, seen, is_strict=is_strict)
            elif path.name.lower().endswith(MANIFESTS):
                found.append(Source(Form.FILE, str(path), tree))
        except InputError:
            if is_strict:
                raise
    if is_strict and not found and (programs := [name for name in names if name.endswith(".jsonnet")]):
        raise InputError(
            f"{tree.name(folder)} holds Jsonnet but no main.jsonnet, so nothing in it would be deployed; "
            f"name its files as sources, such as {tree.name(folder / programs[0])}"
        )
    yield from found
