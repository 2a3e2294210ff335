"""Sources to objects. Renderers are imported only when a source needs them."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Definition, Json, Origin, blaming
from moorage.manifest.images import revealing_images
from moorage.manifest.manifest import Manifest
from moorage.manifest.patches import Patch, patched
from moorage.manifest.shape import as_json
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import CHARTS, Form, Source, locate_one
from moorage.sources.fetch.remote import RemoteFile, digest_of
from moorage.sources.known_crds import KnownCrds
from moorage.sources.limits import Budget
from moorage.sources.project.sources import ChartSource, GitSource, Given, Sources, Target
from moorage.sources.render.ciphertext import refuse_ciphertext
from moorage.sources.render.reading import Reading
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

_ReadOne = Callable[[Source, Reading], Iterable[Definition]]

# A values file that no chart reads is a mistake worth a word.
_OPTIONS = {
    "Helm chart": (
        CHARTS,
        ("values", "set", "set_string", "set_file", "set_json", "skip_crds", "chart_version", "plain_http", "ca_file"),
    ),
    "chart's name": ({Form.REMOTE_CHART}, ("repo",)),
    "Tanka environment": ({Form.TANKA}, ("ext_str", "ext_code", "tla_str", "tla_code", "environment")),
}


def read(sources: Sources, target: Callable[[], Target], fetcher: Fetcher | None = None) -> Manifest:
    """The objects of all sources. Blocks; calls `target` only if a chart or a patch needs it, and at most once."""
    return Reader(sources, fetcher).read(target)


class Reader:
    """Reads and fetches each source once, and renders the charts anew each time that it is asked."""

    def __init__(self, sources: Sources, fetcher: Fetcher | None = None) -> None:
        self._reading = Reading(sources, fetcher=fetcher or Fetcher())
        self._prepared: dict[Source, Callable[[], Iterable[Definition]]] = {}
        self._fingerprint: str | None = None

    def read(self, target: Callable[[], Target], leaps: int = 0) -> Manifest:
        reading = self._reading
        reading.target, reading.budget, reading.charts, reading.leaps = cache(target), Budget(), [], leaps
        reading.started = time.monotonic()
        if not self._prepared:
            with suppress(InputError):  # each failure comes again, in its turn
                reading.fetcher.prefetch([reading.sources])
        with _collector_paused(), reading.hiding():
            found = _read_all(reading, self._read_source)
            paths = reading.sources.paths
            empty = [_shown(given, reading) for given, each in zip(paths, found, strict=True) if not each]
            definitions = finished(list(chain(*found)), reading)
            is_edited = reading.sources.patches or reading.sources.images
            revealing = revealing_images(chain(*found), definitions, reading.decrypted) if is_edited else set()
            return Manifest(
                definitions,
                warnings=reading.warnings,
                empty_sources=empty,
                charts=reading.charts,
                decrypted=reading.decrypted | revealing,
            )

    def fingerprint(self) -> str:
        """A digest of what the sources were made from before they were first read, or nothing."""
        if self._fingerprint is None:
            self._fingerprint = self._take_fingerprint(afresh=False)
        return self._fingerprint

    def know_crds(self, texts: Mapping[str, tuple[str, int, int]], objects: Iterable[Json]) -> KnownCrds | None:
        """From a revision. They are in normal form there, so a patch might miss a field that it removes."""
        from moorage.sources.render.fingerprint import own_version

        if not self._reading.sources.patches:
            self._reading.crds = self._reading.crds or KnownCrds(own_version(), texts, objects)
        return self._reading.crds

    def is_unchanged(self) -> bool:
        """Otherwise a file was saved meanwhile, and what was read may not be what the fingerprint stands for."""
        return self._take_fingerprint(afresh=True) == self._fingerprint

    def _take_fingerprint(self, *, afresh: bool) -> str:
        from moorage.sources.render.fingerprint import fingerprint

        sources, fetcher = self._reading.sources, self._reading.fetcher
        with suppress(InputError):
            fetcher.prefetch([sources])
        options = [_given(sources, names) for _, names in _OPTIONS.values()]
        return fingerprint(Reading(sources, fetcher=fetcher), options, afresh=afresh)

    def _read_source(self, source: Source, reading: Reading) -> Iterator[Definition]:
        if source not in self._prepared and source.form in CHARTS:
            self._prepared[source] = _chart(source, reading)
        if source in self._prepared:
            yield from self._prepared[source]()
            return
        charts, found = len(reading.charts), []
        for definition in read_source(source, reading):
            found.append(definition)
            yield definition
        if len(reading.charts) == charts:  # a Tanka environment has to be evaluated around its charts
            self._prepared[source] = lambda: found


def documents(sources: Sources, target: Callable[[], Target]) -> list[Definition]:
    """The same objects as they were written: in input order, not normalised, duplicates kept."""
    with _collector_paused():
        return list(chain(*_read_all(Reading(sources, cache(target)), read_source)))


def aim(sources: Sources, cluster: Cluster | None) -> tuple[Cluster | None, str | None]:
    """The cluster to use and the default namespace, where a Tanka environment names them.

    A confined source, or one in git, has no say in the choice of cluster.
    """
    if sources.root is not None:
        return cluster, None
    reading = Reading(sources)
    located = (locate_one(given, reading) for given in sources.paths if not isinstance(given, GitSource))
    environments = [Path(source.where) for source in chain(*located) if source.form is Form.TANKA]
    if not environments:
        return cluster, None
    from moorage.sources.render.tanka.guard import guard

    return guard(environments, reading, cluster)


def _read_all(reading: Reading, read_one: _ReadOne) -> list[list[Definition]]:
    """The objects of each of the user's paths."""
    located = [locate_one(given, reading) for given in reading.sources.paths]
    for what, (forms, options) in _OPTIONS.items():
        if not any(source.form in forms for source in chain(*located)):
            unused = (option.replace("_", "-") for option in _given(reading.sources, options))
            reading.warnings += [f"--{option} has no effect: no source is a {what}" for option in unused]
    for given, found in zip(reading.sources.paths, located, strict=True):
        if isinstance(given, GitSource) and given.values and not any(each.form in CHARTS for each in found):
            reading.warnings.append(f"the values of {_shown(given, reading)} have no effect: it holds no Helm chart")
    return [list(_counted(sources, reading, read_one)) for sources in located]


def _given(sources: Sources, options: Iterable[str]) -> list[str]:
    return [option for option in options if getattr(sources, option) and option not in sources.written.defaults]


def _shown(given: Given, reading: Reading) -> str:
    if isinstance(given, GitSource):
        return f"{public_name(given.git)}//{given.path}".removesuffix("//.")
    given = given.chart if isinstance(given, ChartSource) else given
    if reading.root and Path(given) == Path():
        return "the source"
    return "<stdin>" if given == "-" else public_name(given)


def _counted(sources: list[Source], reading: Reading, read_one: _ReadOne) -> Iterator[Definition]:
    for source in sources:
        for definition in read_one(source, reading):
            reading.budget.count_object(definition.origin)
            yield definition


def finished(definitions: list[Definition], reading: Reading) -> list[Definition]:
    """All that was read, with the sources' patches and images. Ciphertext is refused."""
    sources = reading.sources
    with reading.hiding():
        if sources.patches or sources.images:
            patches = [each for patch in sources.patches for each in _inline(patch, reading)]
            namespace = reading.target().namespace if patches else ""
            definitions = patched(definitions, patches, sources.images, namespace=namespace)
            edits = {"patches": _digest([[p.target, p.patch] for p in patches]), "images": _digest(sources.images)}
            reading.charts = [msgspec.structs.replace(chart, **edits) for chart in reading.charts]
        for definition in definitions:
            refuse_ciphertext(definition)
    return definitions


def _digest(setting: object) -> str:
    return digest_of(msgspec.json.encode(as_json(setting), order="sorted")) if setting else ""


def _inline(patch: Patch, reading: Reading) -> list[Patch]:
    """A file may hold several."""
    if not isinstance(patch.patch, Path):
        return [patch]
    name = reading.name(path := (reading.root or Path()) / patch.patch)
    with blaming(patch.origin or "a patch"):
        text = decode(reading.plain(reading.data(path), name), name)
        if not (found := read_documents(text, name, reading.budget)):
            raise InputError(f"{name} holds no patch")
    return [replace(patch, patch=each.value, origin=str(Origin(name, each.line))) for each in found]


def read_source(source: Source, reading: Reading) -> Iterator[Definition]:
    with reading.hiding(), reading.inside(source.checkout):
        yield from _objects(source, reading)


def _objects(source: Source, reading: Reading) -> Iterable[Definition]:
    path = Path(source.where)
    match source.form:
        case Form.FILE:
            return reading.written(reading.data(path), reading.name(path), is_own=not source.checkout)
        case Form.STDIN:
            return reading.written(reading.stdin, source.where, is_own=True)
        case Form.URL:
            return reading.written(
                reading.fetch(RemoteFile(source.where)).data, public_name(source.where), is_own=False
            )
        case Form.KUSTOMIZE:
            from moorage.sources.render.kustomize import build

            return build(path, reading)
        case Form.CHART | Form.REMOTE_CHART:
            return _chart(source, reading)()
        case Form.TANKA:
            from moorage.sources.render.tanka.environment import render_environment

            return render_environment(path, reading)


def _chart(source: Source, reading: Reading) -> Callable[[], list[Definition]]:
    from moorage.sources.render.helm.values import open_chart

    with reading.inside(source.checkout):
        renderer = open_chart(source, reading)
    return lambda: renderer.render(reading.target())


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes no cycles, and searching its growing result for them again and again is costly."""
    if was_enabled := gc.isenabled():  # otherwise another thread may have enabled it again by now
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
