"""A kustomization with `helmCharts`, built from a copy that already holds the charts, so that kustomize pulls none."""

import os
import shlex
from collections.abc import Iterator
from copy import copy as shallow_copy
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Json, dig, mapping_at, mappings_at, strings_at
from moorage.sources.fetch.chart_archive import CRDS, ChartArchive
from moorage.sources.fetch.kustomize_charts import charts_of, kustomizations
from moorage.sources.fetch.layers import Layer, origin_in_values_file
from moorage.sources.fetch.remote import RemoteFile, Repository, digest_of
from moorage.sources.fetch.snapshot import File, HelmChart, Kustomization, Snapshot, StandIns
from moorage.sources.files import Tree
from moorage.sources.process import Runner, find, scratch_folder
from moorage.sources.project.sources import OriginOf
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.given import GivenValues
from moorage.sources.render.helm.renderer import asked_about, backdated, templating, unpacked
from moorage.sources.render.helm.stand_ins import with_stand_ins
from moorage.sources.render.kustomization_files import KustomizationFiles, kustomization_in
from moorage.sources.render.kustomize import chart_out_of_reach
from moorage.sources.yaml.reader import decode, read_documents

# kustomize runs this in place of Helm. Answering `version` here saves starting Helm twice for each chart.
_HELM = """#!/bin/sh
case "$1" in
  version) echo v3.0.0 ;;
  template) exec {helm} "$@" {flags} ;;
  *) echo "a chart is missing from the copy that kustomize builds" >&2; exit 1 ;;
esac
"""


def build_with_charts(
    part: Kustomization, snapshot: Snapshot, facts: Facts, runner: Runner, given: GivenValues
) -> tuple[list[Definition], list[Chart]]:
    """As under `kustomize build`, the charts know nothing of the cluster, unless a controller would tell them."""
    key = part, snapshot.stand_ins
    copy, tree, charts = snapshot.once(("copy", *key), lambda: _copy(part, runner, snapshot.stand_ins))
    flags = []
    if part.edits:
        facts = facts.told(part.edits.told)
        served = facts.api_versions | served_by(facts.crds)
        noticed = frozenset().union(*(chart.notices(served) for _, _, chart in charts))
        flags = templating(Facts(kube_version=facts.kube_version, api_versions=noticed))[1:]
    if tree.is_confined:
        flags.append("--skip-schema-validation")  # a schema's $ref can name any file or URL

    def build() -> list[Definition]:
        filled: KustomizationFiles = shallow_copy(copy)
        filled.files = copy.files | {
            _inside(folder, path, tree): data
            for folder, archive, _ in charts
            for path, data in backdated(archive.files, facts.clock_shifts).items()
        }
        given.add(list(_values_in(copy, tree)))
        helm = find(part.tree.name(part.folder), "helm", package="kubernetes-helm")
        plain = replace(runner, hide=lambda message: runner.hide(_without_command(message)))
        with scratch_folder() as scratch:
            (script := scratch / "helm").write_text(_HELM.format(helm=shlex.quote(helm), flags=shlex.join(flags)))
            script.chmod(0o700)
            is_restricted = not part.edits or part.edits.is_restricted
            return filled.build(plain, "--enable-helm", f"--helm-command={script}", is_restricted=is_restricted)

    return snapshot.once((*key, *flags, facts.clock_shifts), build), [chart for _, _, chart in charts]


def as_helm_charts(part: Kustomization) -> Iterator[tuple[HelmChart, tuple[OriginOf, ...]]]:
    """Yields each entry of `helmCharts` with the values that kustomize gives it, and their places."""
    tree, packed = part.tree, dict(part.charts)

    def layer(path: Path) -> Layer:
        file = File(_from_here(path, tree), tree.read(path))
        return Layer(file, partial(origin_in_values_file, file, None))

    def inline(whole: Layer, index: int, values: Json) -> Layer:
        return Layer.of(
            values, lambda field: whole.origin_of(("helmCharts", index, "valuesInline", *field)), frozenset()
        )

    for file, content in kustomizations(part.folder, _edited(part), tree):
        for index, (entry, chart) in enumerate(
            zip(mappings_at(content, "helmCharts"), charts_of(file, content, tree), strict=True)
        ):
            layers = [layer(file.parent / entry["valuesFile"])] if entry.get("valuesFile") else []
            if values := entry.get("valuesInline"):
                own = inline(layer(file), index, values)
                layers = {"merge": [own, *layers], "replace": [own]}.get(entry.get("valuesMerge", ""), [*layers, own])
            layers += (layer(file.parent / name) for name in strings_at(entry, "additionalValuesFiles"))
            name = chart.remote.chart if chart.remote else _from_here(chart.folder, tree)
            files = tuple(each.file for each in layers)
            yield HelmChart(name, packed[chart.folder], files), tuple(each.origin_of for each in layers)


def _fetched_base(part: Kustomization, base: RemoteFile | Repository) -> bytes | Tree:
    if (found := dict(part.bases).get(base)) is None:
        raise InputError(f"{base.asked.source} was not fetched; name it under resources in a plain kustomization")
    return found


def _edited(part: Kustomization) -> Json | None:
    return msgspec.json.decode(part.edits.content) if part.edits else None


def _from_here(path: Path, tree: Tree) -> str:
    return tree.name(path) if tree.top else os.path.relpath(path)


def _copy(
    part: Kustomization, runner: Runner, stand_ins: StandIns | None
) -> tuple[KustomizationFiles, Tree, list[tuple[Path, ChartArchive, Chart]]]:
    """Reads all that the build needs."""
    content = _edited(part)
    tree = part.tree if part.tree.top else Tree(_folder_around(part, content))
    if not (found := kustomization_in(part.folder.resolve(), tree)):
        raise InputError(f"{part.tree.name(part.folder)} has no kustomization.yaml")
    fetch = part.edits.fetch if part.edits else partial(_fetched_base, part)
    copy = KustomizationFiles(found[0], content or found[1], tree, fetch=fetch)
    for file, each in copy.kustomizations.items():
        # Each is checked again, since kustomize reaches bases by more spellings than the search for charts does.
        if named := {chart.folder for chart in charts_of(file, each, tree)}:
            if not named <= dict(part.charts).keys():
                raise chart_out_of_reach(tree.name(found[0]))
            settings = {"chartHome": mapping_at(each, "helmGlobals").get("chartHome") or "charts"}
            copy.kustomizations[file] = each | {"helmGlobals": settings}  # configHome could hold Helm's plugins
    own = [*map(msgspec.json.encode, copy.kustomizations.values()), *copy.files.values()]
    charts = []
    for folder, packed in part.charts:
        archive = unpacked(packed, replace(runner, tree=part.tree), part.tree.name(folder))
        chart = _described(archive, own)
        archive = with_stand_ins(archive, own, stand_ins)
        charts.append((folder, archive, chart if part.edits else msgspec.structs.replace(chart, asks=())))
    return copy, tree, charts


def _values_in(copy: KustomizationFiles, tree: Tree) -> Iterator[object]:
    """Yields the values that the charts are given, which no message may repeat."""
    for file, content in copy.kustomizations.items():
        for entry in mappings_at(content, "helmCharts"):
            yield entry.get("valuesInline")
            for name in entry.get("valuesFile", ""), *strings_at(entry, "additionalValuesFiles"):
                if data := copy.files.get(path := Path(os.path.normpath(file.parent / name))):
                    yield [each.value for each in read_documents(decode(data, tree.name(path)), tree.name(path))]


def _folder_around(part: Kustomization, content: Json | None) -> Path:
    """Returns the folder that holds all that a user's own kustomization reads, and the current folder if that does."""
    files = [file for file, _ in kustomizations(part.folder, content, part.tree)]
    top = Path(os.path.commonpath([each.parent for each in (*files, *(folder for folder, _ in part.charts))]))
    return Path.cwd() if top.is_relative_to(Path.cwd()) else top


def _inside(folder: Path, path: str, tree: Tree) -> Path:
    """Returns where a file of a chart's archive belongs in the chart's folder."""
    steps = path.split("/")[1:]
    if not steps or {"", ".", ".."} & set(steps):
        raise InputError(f"the archive of {tree.name(folder)} holds {path!r}, which is no path inside a chart")
    return folder.joinpath(*steps)


def _described(archive: ChartArchive, own: list[bytes]) -> Chart:
    """Describes a kustomization's chart, so that the engine keeps its generated values as it does any chart's."""
    inputs = digest_of(msgspec.msgpack.encode([archive.checksums, own]))
    asks = asked_about([*own, *(data for path, data in archive.files.items() if not CRDS.match(path))])
    app_version = str(dig(archive.metadata, "appVersion") or "")
    return Chart(str(dig(archive.metadata, "name")), archive.version, inputs, asks=asks, app_version=app_version)


def _without_command(message: str) -> str:
    """kustomize ends Helm's error with the whole command, which names only scratch files."""
    return message.partition(": unable to run: '")[0].strip()
