"""From a release's sources to a snapshot. This is where outside bytes enter."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import blaming, dig
from moorage.manifest.patches import Patch
from moorage.manifest.shape import is_list
from moorage.messages import Message
from moorage.sources.fetch.chart_folder import read_folder
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.file_reader import STDIN, FileReader
from moorage.sources.fetch.kustomize_charts import NamedChart, named_charts, remote_bases
from moorage.sources.fetch.locate import (
    CHARTS,
    VALUES,
    Form,
    Source,
    fetch,
    fetcher_for,
    locate,
    settings_of,
)
from moorage.sources.fetch.remote import Remote, RemoteChart, RemoteFile, Repository
from moorage.sources.fetch.snapshot import (
    ChartFolder,
    File,
    HelmChart,
    Kustomization,
    Part,
    Resolved,
    Snapshot,
    TankaEnvironment,
)
from moorage.sources.fetch.subcharts import LocalCharts
from moorage.sources.files import Tree
from moorage.sources.project.sources import (
    Built,
    ChartSource,
    EditedKustomization,
    GitSource,
    Given,
    OciSource,
    OriginOf,
    RemoteFolder,
    Sources,
    assigned_files,
    is_remote,
)
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import read_documents

AT_ONCE = 16

# The options that only one form of source reads. A values file that no chart reads is a mistake worth a warning.
_OPTIONS = {
    "Helm chart": (CHARTS, (*VALUES, "values_from", "skip_crds", "chart_version", "plain_http", "ca_file")),
    "chart's name": ({Form.REMOTE_CHART}, ("repo",)),
    "Tanka environment": ({Form.TANKA}, ("ext_str", "ext_code", "tla_str", "tla_code", "environment")),
}


def resolve(sources: Sources, fetcher: Fetcher) -> Snapshot:
    """Reads all that the sources name, and blocks meanwhile. Releases that share a fetcher see the same bytes."""
    fetcher = fetcher_for(sources, fetcher)
    prefetch([sources], fetcher)
    reader = _Reader(sources, fetcher)
    located = [(given, locate(given, sources, fetcher)) for given in sources.paths]
    paths = tuple(Resolved(_shown(given, sources), tuple(map(reader.part, found))) for given, found in located)
    patches = tuple((patch, reader.patch_file(patch)) for patch in sources.patches)
    commits = sources.commit, *(source.commit for _, found in located for source in found)
    warnings: tuple[str, ...] = (*_unused_options(sources, located), *dict.fromkeys(reader.files.warnings))
    if sources.translated:
        warnings += sources.translated.warnings
    return Snapshot(
        sources,
        fetcher.shared.once,
        paths,
        patches,
        commits=tuple(dict.fromkeys(filter(None, commits))),
        decrypted=frozenset(reader.files.decrypted),
        warnings=warnings,
        secrets=reader.files.secrets,
        encrypted=reader.files.encrypted,
        stand_ins=() if fetcher.policy.is_comparison else None,
        may_cache=fetcher.policy.cache != "nothing" and not sources.is_in_operator,
        origins=reader.origins,
        unread=tuple(reader.files.unread),
        size=reader.files.budget.size,
    )


def resolve_manifests(sources: Sources, fetcher: Fetcher) -> Snapshot:
    """Reads only the plain manifests among the sources, each as a path of its own, and no other YAML file."""
    reader = _Reader(sources, fetcher)
    located = dict.fromkeys(source for given in sources.paths for source in locate(given, sources, fetcher))
    paths = tuple(Resolved(each.where, (reader.part(each),)) for each in located if _is_plain_manifest(each))
    return Snapshot(
        Sources(()), fetcher.once, paths, decrypted=frozenset(reader.files.decrypted), encrypted=reader.files.encrypted
    )


def prefetch(releases: Iterable[Sources], fetcher: Fetcher) -> None:
    """Fetches every remote source in parallel, and raises the first failure. Nothing is decrypted."""
    paths = [(given, sources) for sources in releases for given in sources.paths]
    _in_parallel([partial(locate, *each, fetcher) for each in paths if isinstance(each[0], RemoteFolder)], fetcher)
    downloads = [
        partial(fetch, remote, sources, fetcher)
        for given, sources in paths
        for source in locate(given, sources, fetcher)
        for remote in _remotes(source, sources, fetcher)
    ]
    _in_parallel(downloads, fetcher)


def _in_parallel(works: Sequence[Callable[[], object]], fetcher: Fetcher) -> None:
    if not works:
        return
    if len(works) == 1 and current_thread() is not main_thread():  # the main thread must stay free for an interrupt
        works[0]()
        return
    threads = ThreadPoolExecutor(AT_ONCE)
    try:
        for started in [threads.submit(work) for work in works]:
            started.result()
    except (KeyboardInterrupt, SystemExit):
        fetcher.stop()
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def _remotes(source: Source, sources: Sources, fetcher: Fetcher) -> Iterator[Remote]:
    if source.form is Form.URL:
        yield RemoteFile(source.where)
    if source.form is Form.KUSTOMIZE:
        yield from (each.remote for each in _named_charts(source, sources, fetcher) if each.remote)
        yield from _remote_bases(source, sources, fetcher)
    if source.form not in CHARTS:
        return
    settings = settings_of(source, sources)
    files = [*settings.values, *(file for each in settings.set_file for _, file in assigned_files(each))]
    if sources.may_fetch:
        yield from (RemoteFile(file) for file in files if isinstance(file, str) and is_remote(file))
    if source.form is Form.REMOTE_CHART:
        yield _remote_chart(settings)
    else:
        yield from _dependencies(LocalCharts(source.tree, settings, sources, fetcher), Path(source.where))


def _dependencies(charts: LocalCharts, path: Path) -> tuple[RemoteChart, ...]:
    key = "dependencies", path, charts.tree, charts.settings.plain_http, charts.settings.ca_file
    return charts.fetcher.once(key, lambda: tuple(charts.remotes(path)))


def _remote_bases(source: Source, sources: Sources, fetcher: Fetcher) -> dict[RemoteFile | Repository, bytes | Tree]:
    """Fetches the remote bases of a kustomization with charts, since that is built from a copy, with no network."""
    found: dict[RemoteFile | Repository, bytes | Tree] = {}
    if isinstance(source.given, EditedKustomization) or not _named_charts(source, sources, fetcher):
        return found
    waiting, seen = list(remote_bases(Path(source.where), source.tree)), set()
    while waiting:
        if (base := waiting.pop()) in seen:
            continue
        seen.add(base)
        if not sources.may_fetch:
            raise InputError(f"{source.tree.name(Path(source.where))}: a confined source may fetch no remote base")
        remote, inner = base
        fetched = fetch(remote, sources, fetcher)
        if isinstance(remote, RemoteFile):
            found[remote] = fetched.data
        else:
            found[remote] = tree = Tree(fetched.folder, True, remote.asked.source, fetched.gaps)
            waiting += remote_bases(tree.path(inner), tree)
    return found


def _named_charts(source: Source, sources: Sources, fetcher: Fetcher) -> list[NamedChart]:
    content = msgspec.json.decode(source.given.content) if isinstance(source.given, EditedKustomization) else None
    key = "helmCharts", source.where, source.tree, source.given if content else None
    charts = fetcher.once(key, lambda: named_charts(Path(source.where), content, source.tree))
    if not sources.may_fetch and (remote := next((each for each in charts if each.remote), None)):
        raise InputError(
            f"{source.tree.name(remote.named_in)}: repo holds a URL, and a confined source may fetch nothing"
        )
    return charts


class _Reader:
    """Reads each of a release's sources into a part of its snapshot."""

    def __init__(self, sources: Sources, fetcher: Fetcher) -> None:
        self._sources, self._fetcher, self._tree = sources, fetcher, fetcher.tree_of(sources.root)
        self.files = FileReader(sources, fetcher)
        self.origins: dict[HelmChart, tuple[OriginOf, ...]] = {}

    def part(self, source: Source) -> Part:
        match source.form:
            case Form.FILE:
                return self.files.filled(self.files.local(Path(source.where), source.tree))
            case Form.STDIN:
                return self.files.filled(self.files.stdin())
            case Form.URL:
                return self.files.filled(self.files.download(source.where))
            case Form.KUSTOMIZE:
                return self._kustomization(source)
            case Form.TANKA:
                return TankaEnvironment(Path(source.where), source.tree)
            case Form.CHART | Form.REMOTE_CHART:
                return self._chart(source)
            case Form.BUILT:
                assert isinstance(source.given, Built)
                return source.given

    def patch_file(self, patch: Patch) -> File | None:
        if not isinstance(patch.patch, Path):
            return None
        with blaming(patch.origin or "a patch"):
            return self.files.filled(self.files.local(self._tree.path(patch.patch), self._tree))

    def _kustomization(self, source: Source) -> Kustomization:
        def content(chart: NamedChart) -> ChartFolder | bytes:
            if chart.remote:
                return fetch(chart.remote, self._sources, self._fetcher).data
            return ChartFolder(read_folder(chart.folder, source.tree))

        charts = tuple((each.folder, content(each)) for each in _named_charts(source, self._sources, self._fetcher))
        edits = source.given if isinstance(source.given, EditedKustomization) else None
        bases = tuple(_remote_bases(source, self._sources, self._fetcher).items())
        return Kustomization(Path(source.where), source.tree, charts, edits, bases)

    def _chart(self, source: Source) -> HelmChart:
        sources, fetcher, path = self._sources, self._fetcher, Path(source.where)
        settings = settings_of(source, sources)
        layers = self.files.layers(settings.values)
        files = tuple(
            (key, self.files.named(file).data) for each in settings.set_file for key, file in assigned_files(each)
        )
        assignments = {"--set-json": settings.set_json, "--set": settings.set, "--set-string": settings.set_string}
        flags = [f"{flag}={expression}" for flag, expressions in assignments.items() for expression in expressions]
        if not settings.skip_crds:
            flags.append("--include-crds")
        if settings.told.skips_tests:
            flags.append("--skip-tests")
        inputs = tuple(each.file for each in layers), tuple(flags), files, settings.told, settings.laid_over
        if source.form is Form.REMOTE_CHART:
            archive = fetch(_remote_chart(settings), sources, fetcher).data
            chart = HelmChart(public_name(source.where), archive, *inputs)
        else:
            charts = LocalCharts(source.tree, settings, sources, fetcher)
            # Releases may have different pins for one chart's dependencies.
            pins = tuple(fetch(each, sources, fetcher).pin for each in _dependencies(charts, path))
            content = fetcher.once(("chart", path, source.tree, pins), lambda: charts.read(path))
            chart = HelmChart(source.tree.name(path), content, *inputs)
        self.origins[chart] = tuple(each.origin_of for each in layers)
        return chart


def _remote_chart(settings: ChartSource) -> RemoteChart:
    chart, repo, doubt = str(settings.chart), settings.repo, ""
    if repo and Path(chart).exists():
        doubt = f"{chart}: write ./{chart} for the folder; taken as a chart, "
    elif not (repo or is_remote(chart)):
        doubt = f"{public_name(chart)}: no such file or folder; taken as a chart, "
    return RemoteChart(chart, repo, settings.version, settings.plain_http, settings.ca_file, doubt)


def _is_plain_manifest(source: Source) -> bool:
    path = Path(source.where)
    if source.form is not Form.FILE:
        return source.form in (Form.STDIN, Form.URL)
    if any(up.name == "templates" and up.with_name("Chart.yaml").exists() for up in path.absolute().parents):
        return False
    if "apiVersion" not in (text := source.tree.text(path)):
        return False
    values = (document.value for document in read_documents(text, source.tree.name(path)))
    return any(is_list(value) or (dig(value, "kind") and dig(value, "metadata")) for value in values)


def _unused_options(sources: Sources, located: list[tuple[Given, list[Source]]]) -> Iterator[Message]:
    present = {source.form for _, found in located for source in found}
    excused = sources.written.defaults
    if any(isinstance(given, OciSource) for given in sources.paths):
        excused |= {"plain_http", "ca_file"}
    for what, (forms, options) in _OPTIONS.items():
        for option in options:
            if present.isdisjoint(forms) and getattr(sources, option) and option not in excused:
                name = "valuesFrom" if option == "values_from" else f"--{option.replace('_', '-')}"
                text = f"{name} has no effect: no source is a {what}"
                yield Message(text, "unused-option", option=option)
    for given, found in located:
        if isinstance(given, RemoteFolder) and given.values and not any(each.form in CHARTS for each in found):
            text = f"the values of {_shown(given, sources)} have no effect: it holds no Helm chart"
            yield Message(text, "unused-option", option="values")


def _shown(given: Given, sources: Sources) -> str:
    if isinstance(given, Built):
        return given.name
    if isinstance(given, EditedKustomization):
        return given.tree.name(given.folder)
    if isinstance(given, RemoteFolder):
        url = given.git if isinstance(given, GitSource) else given.oci
        return f"{public_name(url)}//{given.path}".removesuffix("//.")
    given = given.chart if isinstance(given, ChartSource) else given
    if sources.root and Path(given) == Path():
        return "the source"
    if sources.root and isinstance(given, Path):
        given = Tree.of(sources.root).name(given)
    return STDIN if given == "-" else public_name(given)
