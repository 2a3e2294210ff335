"""From an Application's sources to the paths of a release."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Definition, Json, blaming
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.kustomize_charts import named_charts
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.files import Tree
from moorage.sources.project.sources import Built, ChartSource, EditedKustomization, Given, Told
from moorage.sources.render.kustomization_files import KustomizationFiles, kustomization_in
from moorage.sources.repositories.argocd.application import (
    Directory,
    Helm,
    Kustomize,
    Source,
    Spec,
)
from moorage.sources.repositories.argocd.directory import directory_objects
from moorage.sources.repositories.argocd.files import ChartFiles, Files, GitFiles, joined
from moorage.sources.repositories.argocd.helm import ValueFiles, with_options
from moorage.sources.repositories.argocd.kustomize import edited
from moorage.sources.repositories.argocd.merging import merge_patched
from moorage.sources.repositories.argocd.settings import Settings
from moorage.sources.repositories.fields import parsed, without_nulls
from moorage.sources.repositories.translator import Reading
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import read_documents


def sources_of(spec: Spec) -> Sequence[Source]:
    """Under the source hydrator, the branch that is deployed is made from the dry source, which is what people edit."""
    if spec.source_hydrator is not None:
        return [parsed(spec.source_hydrator.get("drySource"), Source, "spec.sourceHydrator.drySource")]
    if not (sources := spec.sources or ([spec.source] if spec.source else [])):
        raise InputError("an Application needs spec.source or spec.sources")
    return sources


@dataclass
class SourceReader:
    """Reads the sources of one Application."""

    name: str
    instance: str  # the name, after the namespace if that is not Argo CD's own
    spec: Spec
    settings: Settings
    reading: Reading
    commit: str = ""  # that of the first git source that was read

    def paths(self) -> list[Given]:
        sources = sources_of(self.spec)
        references = {f"${each.ref}": partial(self._git, each) for each in sources if each.ref}
        if len(references) < sum(bool(each.ref) for each in sources):
            raise InputError("two of its sources have the same ref")
        if any(each.ref and each.chart for each in sources):
            raise InputError("a source with a ref cannot be a chart")
        rendered = (each for each in sources if each.path or each.chart or not self.spec.sources)
        return [self._path(each, references) for each in rendered]

    def _path(self, source: Source, references: Mapping[str, Callable[[], Files]]) -> Given:
        _type_of(source)  # a plugin is named before its source is fetched
        if source.chart or source.repo_url.startswith("oci://"):
            return self._remote_chart(source, references)
        files = self._git(source)
        self.commit = self.commit or files.commit
        folder = _folder(source.path, files)
        source, variables = self._overridden(source, files, folder), self._variables(source, files.commit)
        match self._tool(source, files, folder):
            case "helm":
                chart = ChartSource(files.top / folder, tree=files.tree)
                return self._chart(chart, source.helm, ValueFiles(files, folder, references, variables))
            case "kustomize":
                return self._kustomization(files, folder, source.kustomize, variables)
        return self._directory(files, folder, source.directory, variables)

    def _git(self, source: Source) -> GitFiles:
        return GitFiles.of(source.repo_url, source.target_revision, self.reading)

    def _tool(self, source: Source, files: GitFiles, folder: str) -> str:
        if chosen := _type_of(source):
            return chosen if self.settings.is_enabled(chosen) else "directory"
        names = [posixpath.basename(path) for path in files.below(folder, recurse=False)]
        if self.settings.is_enabled("kustomize") and any(name in KUSTOMIZATIONS for name in names):
            return "kustomize"
        if self.settings.is_enabled("helm") and any(name.endswith("Chart.yaml") for name in names):
            return "helm"
        return "directory"

    def _remote_chart(self, source: Source, references: Mapping[str, Callable[[], Files]]) -> ChartSource:
        url, version = source.repo_url, source.target_revision or None
        if url.startswith("oci://"):  # the URL is the whole artifact's, whatever `chart` says
            if source.path not in ("", "."):
                raise InputError(f"moorage reads {public_name(url)} only as a chart, whose path is '.'")
            remote = RemoteChart(url, None, version)
        else:
            remote = RemoteChart(source.chart, url if "://" in url else f"oci://{url}", version)
        fetcher, name = self.reading.fetcher, public_name(remote.chart)
        fetched = fetcher.get(remote, self.reading.lock)
        files = fetcher.once(("files of", remote), lambda: ChartFiles(name, read_archive(fetched.data, name)))
        source = self._overridden(source, files, ".")
        if _type_of(source) not in ("", "helm"):
            raise InputError(f"moorage reads the chart {name} only with Helm, and the source has {_type_of(source)}")
        paths = ValueFiles(files, ".", references, self._variables(source, fetched.version or source.target_revision))
        return self._chart(ChartSource(remote.chart, repo=remote.repo, version=version), source.helm, paths)

    def _chart(self, chart: ChartSource, options: Helm, paths: ValueFiles) -> ChartSource:
        return with_options(chart, options, paths, self.name, self.spec.destination.namespace)

    def _kustomization(self, files: GitFiles, folder: str, options: Kustomize, variables: Mapping[str, str]) -> Given:
        if options.version:
            raise InputError(f"kustomize.version asks for {options.version}, and moorage runs the kustomize on PATH")
        if not (found := kustomization_in(files.top / folder, files.tree)):
            raise InputError(f"{files.name(folder)} has no kustomization.yaml")
        file, is_restricted = found[0], self.settings.is_kustomize_restricted()
        content = edited(found[1], options, variables, lambda path: files.has(joined(folder, path)))
        told = Told(kube_version=options.kube_version, api_versions=options.api_versions, is_templated=True)
        given = kustomized(file, content, files.tree, self.reading, told, is_restricted=is_restricted)
        allows_charts = self.settings.data is None or "--enable-helm" in self.settings.get("kustomize.buildOptions")
        if isinstance(given, EditedKustomization) and not allows_charts:
            warning = "has helmCharts, which Argo CD refuses without --enable-helm in kustomize.buildOptions"
            self.reading.warnings.append(f"{files.tree.name(file)} {warning}")
        return given

    def _directory(self, files: GitFiles, folder: str, options: Directory, variables: Mapping[str, str]) -> Built:
        runner = self.reading.runner(files.tree)
        jsonnet = self.settings.is_enabled("jsonnet")
        key = "directory", files, folder, options, jsonnet, tuple(variables.values())
        objects = directory_objects(files, folder, options, variables, runner, with_jsonnet=jsonnet)
        return Built(files.name(folder), self.reading.fetcher.once(key, lambda: list(objects)))

    def _overridden(self, source: Source, files: Files, folder: str) -> Source:
        """Applies the override files, which can neither change where the source is nor remove a field."""
        for path in (joined(folder, name) for name in (".argocd-source.yaml", f".argocd-source-{self.instance}.yaml")):
            if files.has(path) and (documents := read_documents(files.text(path), files.name(path))):
                with blaming(files.name(path)):
                    written, patch = msgspec.to_builtins(source), without_nulls(documents[0].value)
                    place = {key: written[key] for key in ("repoURL", "path", "chart", "targetRevision")}
                    source = parsed(merge_patched(merge_patched(written, patch), place), Source, "source")
        return source

    def _variables(self, source: Source, revision: str) -> dict[str, str]:
        values = {
            "NAME": self.instance,
            "NAMESPACE": self.spec.destination.namespace,
            "PROJECT_NAME": self.spec.project or "default",
            "REVISION": revision,
            "REVISION_SHORT": revision[:7],
            "REVISION_SHORT_8": revision[:8],
            "SOURCE_REPO_URL": source.repo_url,
            "SOURCE_PATH": source.path,
            "SOURCE_TARGET_REVISION": source.target_revision,
        }
        return {f"ARGOCD_APP_{key}": value for key, value in values.items()}


def kustomized(
    file: Path, content: Json, tree: Tree, reading: Reading, told: Told, *, is_restricted: bool = True
) -> Built | EditedKustomization:
    """Builds the kustomization now, unless it has charts, which depend on the cluster."""
    given = EditedKustomization(file.parent, tree, msgspec.json.encode(content), is_restricted, told, reading.remote)
    if named_charts(file.parent, content, tree):
        return given

    def build() -> list[Definition]:
        files = KustomizationFiles(file, content, tree, fetch=reading.remote)
        runner, once = reading.runner(tree), reading.fetcher.shared.once
        return files.build(runner, is_restricted=is_restricted, once=once, may_cache=reading.may_cache)

    return Built(tree.name(file.parent), reading.fetcher.once(given, build))


def _type_of(source: Source) -> str:
    """Returns the tool that the source chooses outright, if it does."""
    if source.plugin is not None:
        plugin = f"the plugin {name}" if (name := source.plugin.get("name")) else "a plugin"
        raise InputError(f"its source is rendered by {plugin}, and moorage runs no plugin")
    blocks = {"helm": Helm(), "kustomize": Kustomize(), "directory": Directory()}
    chosen = [name for name, empty in blocks.items() if getattr(source, name) != empty]
    if len(chosen) > 1:
        raise InputError(f"a source has both {chosen[0]} and {chosen[1]}; keep one")
    return chosen[0] if chosen else ""


def _folder(path: str, files: GitFiles) -> str:
    if path.startswith("/"):
        raise InputError(f"the path {path} is absolute, which Argo CD refuses")
    folder = joined(".", path)
    if not files.has(folder):
        parent = (files.top / folder).parent
        hint = did_you_mean(posixpath.basename(folder), files.tree.names_in(parent) if parent.is_dir() else ())
        raise InputError(files.tree.explained(f"{files.name(folder)}: no such folder{hint}"))
    if not files.tree.is_folder(files.top / folder):
        raise InputError(f"{files.name(folder)} is a file, and a source's path must be a folder")
    return folder
