"""The chart that Flux hands to Helm for a HelmRelease, with the version and the default values that it gives it."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from moorage.errors import InputError
from moorage.manifest.definition import Ref, blaming, dig
from moorage.manifest.values import merge
from moorage.sources.fetch import semver
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.project.sources import ChartSource
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.artifact import Artifact, written
from moorage.sources.repositories.flux.inputs import feature_gate
from moorage.sources.repositories.flux.sources import SourceReader, digest_in
from moorage.sources.repositories.flux.specs import spec_of
from moorage.sources.repositories.flux.values import values_in
from moorage.sources.repositories.translator import Reading
from moorage.sources.yaml.writer import to_yaml

_SHORT = 12  # digits of a digest or a commit


class Chart(NamedTuple):
    source: ChartSource
    read: Callable[[str], bytes | None]  # a file by its path in the chart
    commit: str = ""

    def with_file(self, path: str, data: bytes) -> "Chart":
        return self._replace(source=replace(self.source, laid_over=(*self.source.laid_over, (path, data))))

    def with_build(self, metadata: str) -> "Chart":
        """Returns the chart with this after the `+` of its version. All else in Chart.yaml keeps its spelling."""
        try:
            document: Any = next(yaml.compose_all(self.read("Chart.yaml") or b"", yaml.CSafeLoader))
            version = next(value for key, value in document.value if key.value == "version")
            version.value = f"{version.value.removeprefix('v').partition('+')[0]}+{metadata}"
        except (yaml.YAMLError, StopIteration, AttributeError, TypeError, ValueError):
            raise InputError("the chart has no Chart.yaml with a version") from None
        version.tag = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
        return self.with_file("Chart.yaml", yaml.serialize(document, allow_unicode=True).encode())


def chart_of(spec: specs.HelmRelease, owner: Ref, sources: SourceReader) -> Chart:
    if spec.chart and not spec.chart_ref:
        home = spec.chart.spec.source_ref.seen_from(owner).namespace
        made = Ref(specs.SOURCE_GROUP, "HelmChart", home, f"{owner.namespace}-{owner.name}")
        return _built(spec.chart.spec, made, sources)
    if spec.chart or not spec.chart_ref:
        raise InputError("it needs exactly one of spec.chart and spec.chartRef")
    ref = spec.chart_ref.seen_from(owner)
    if ref.kind == "ExternalArtifact":
        artifact = sources.artifact(ref)
        return _tracked(_in_files(artifact, _only_chart(artifact), sources.reading), artifact.revision, ref, sources)
    with blaming(repr(definition := sources.definition(ref))):
        if ref.kind == "HelmChart":
            return _built(spec_of(definition, specs.HelmChart), ref, sources)
        if ref.kind == "OCIRepository":
            return _in_registry(spec_of(definition, specs.OciRepository), ref, sources)
        raise InputError("spec.chartRef takes an OCIRepository, a HelmChart or an ExternalArtifact")


def _built(spec: specs.HelmChart, own: Ref, sources: SourceReader) -> Chart:
    """The chart that a HelmChart builds."""
    ref, reading, metadata = spec.source_ref.seen_from(own), sources.reading, []
    if ref.kind == "HelmRepository":
        with blaming(repr(definition := sources.definition(ref))):
            chart = _in_repository(spec, spec_of(definition, specs.HelmRepository), reading)
        read = chart.read
    else:
        artifact = sources.artifact(ref)
        chart, read = _in_files(artifact, artifact.path(spec.chart), reading), _reader(artifact, artifact.top)
        if spec.reconcile_strategy == "Revision" and artifact.revision:
            metadata.append(artifact.revision[:_SHORT])
    if spec.values_files:
        files = {name: read(name) for name in spec.values_files}
        if not spec.ignore_missing_values_files and (absent := [name for name in files if files[name] is None]):
            raise InputError(f"valuesFiles names {absent[0]}, but there is no such file")
        if layers := [values_in(data, name) for name in spec.values_files if (data := files[name]) is not None]:
            chart = chart.with_file("values.yaml", to_yaml([reduce(merge, layers)]).encode())
        live = reading.inputs.find(own)
        if not (generation := live and dig(live.body, "metadata", "generation")):
            reading.warnings.append(f"the chart's version ends in the generation of {own}, which is taken to be 1")
        metadata.append(str(generation or 1))
    return chart.with_build(".".join(metadata)) if metadata else chart


def _in_repository(spec: specs.HelmChart, repository: specs.HelmRepository, reading: Reading) -> Chart:
    remote = RemoteChart(spec.chart, repository.url, spec.version, repository.insecure)
    source = ChartSource(spec.chart, repo=repository.url, version=spec.version, plain_http=repository.insecure)
    return Chart(source, _archive_reader(reading.fetcher.get(remote, reading.lock).data, spec.chart, reading))


def _in_registry(spec: specs.OciRepository, ref: Ref, sources: SourceReader) -> Chart:
    layer, reading = sources.layer(spec), sources.reading
    if not layer.data:
        raise InputError(f"the mirror of {layer.pin.source} holds no chart")
    name, fetcher = layer.pin.source, reading.fetcher
    tree = fetcher.once(("chart layer", name, layer.data), lambda: written([("chart.tgz", layer.data)], name, fetcher))
    chart = Chart(ChartSource(tree.path("chart.tgz"), tree=tree), _archive_reader(layer.data, name, reading))
    tag = semver.parse((layer.version or layer.pin.version).partition("@")[0].replace("_", "+"))
    if tag and tag != semver.parse(
        version := reading.fetcher.once(layer.data, lambda: read_archive(layer.data, name)).version
    ):
        raise InputError(f"its tag differs from the chart's version, {version}, which Flux refuses")
    return _tracked(chart, digest_in(layer), ref, sources)


def _tracked(chart: Chart, digest: str, ref: Ref, sources: SourceReader) -> Chart:
    """Flux puts the source's digest in the chart's version, so that any new content is an upgrade."""
    if feature_gate("DisableChartDigestTracking", "helm-controller", sources.reading):
        return chart
    if not digest:
        sources.reading.warnings.append(f"Flux adds the digest of {ref} to the chart's version, but it is not known")
    return chart.with_build(digest[:_SHORT]) if digest else chart


def _in_files(artifact: Artifact, path: Path, reading: Reading) -> Chart:
    tree, source = artifact.tree, ChartSource(path, tree=artifact.tree)
    if path.is_file() and artifact.has(path):
        return Chart(source, _archive_reader(tree.read(path), tree.name(path), reading), artifact.commit)
    artifact.folder(path.relative_to(artifact.top).as_posix())
    lost = (each for each in path.rglob("*") if each.is_file() and not artifact.has(each))
    removed = tuple((each.relative_to(path).as_posix(), None) for each in sorted(lost))
    return Chart(replace(source, laid_over=removed), _reader(artifact, path), artifact.commit)


def _only_chart(artifact: Artifact) -> Path:
    """Helm reads the artifact as a packaged chart, which has one folder at its top."""
    folders = [each for each in artifact.entries(artifact.top) if artifact.has(each / "Chart.yaml")]
    if len(folders) != 1:
        raise InputError(f"the artifact {artifact.tree.repository} must hold one folder, with the chart in it")
    return folders[0]


def _reader(artifact: Artifact, folder: Path) -> Callable[[str], bytes | None]:
    def read(given: str) -> bytes | None:
        path = artifact.path(posixpath.join(folder.relative_to(artifact.top), given))
        return artifact.tree.read(path) if artifact.has(path) and path.is_file() else None

    return read


def _archive_reader(data: bytes, name: str, reading: Reading) -> Callable[[str], bytes | None]:
    def read(given: str) -> bytes | None:
        files = reading.fetcher.once(data, lambda: read_archive(data, name)).files
        return files.get(f"{next(iter(files), '').partition('/')[0]}/{posixpath.normpath(given)}")

    return read
