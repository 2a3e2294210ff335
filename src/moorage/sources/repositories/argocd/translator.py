"""From Argo CD's objects to releases."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, Ref, dig, mappings_at
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.fetch.resolve import resolve
from moorage.sources.project.sources import Sources, Told
from moorage.sources.render.facts import Facts
from moorage.sources.render.kustomization_files import kustomization_in
from moorage.sources.render.manifest import render_as_written
from moorage.sources.repositories.argocd.application import APPLICATION, APPLICATION_SET, Spec, SyncPolicy
from moorage.sources.repositories.argocd.application_set import applications_of, uses_clusters
from moorage.sources.repositories.argocd.files import GitFiles
from moorage.sources.repositories.argocd.ignored import ignored_paths, not_followed
from moorage.sources.repositories.argocd.order import needs_of
from moorage.sources.repositories.argocd.settings import DEFAULT_NAMESPACE, IN_CLUSTER, Settings
from moorage.sources.repositories.argocd.sources import SourceReader, kustomized
from moorage.sources.repositories.argocd.tracking import Tracking
from moorage.sources.repositories.fields import parsed
from moorage.sources.repositories.translator import Child, Reading, Translation
from moorage.sources.repositories.worktree import WorkTree
from moorage.sources.urls import public_name

_ROOT_NAMESPACE = "the namespace of Argo CD's root"
_BRANCH = re.compile(r"[\w./-]*")  # unlike a template, or a range of versions


class ArgoCD:
    child_kinds = frozenset({APPLICATION, APPLICATION_SET})

    def roots(self, path: str | Path, reading: Reading) -> tuple[Sequence[Definition], WorkTree]:
        work_tree, snapshot = reading.work_tree, resolve(_root_sources(path, reading), Fetcher())
        rendered = render_as_written(snapshot, Facts(namespace=DEFAULT_NAMESPACE))
        reading.hide(rendered.decrypted)
        if not (children := [each for each in rendered.definitions if each.ref.group_kind in self.child_kinds]):
            raise InputError(f"{public_name(path)} holds no Application or ApplicationSet")
        namespace = next(filter(None, (each.ref.namespace for each in children)), DEFAULT_NAMESPACE)
        reading.fetcher.once(_ROOT_NAMESPACE, lambda: namespace)
        own = {(url, ref) for each in children for url, ref in _git_sources(each.body) if work_tree.has_remote(url)}
        if len({ref for _, ref in own} - {"HEAD"}) <= 1:  # the working tree can stand for only one branch
            for url, ref in own:
                work_tree = work_tree.with_root(url, ref)
        is_namespaced = is_namespaced_offline(rendered.definitions)
        return [placed(each, namespace, is_namespaced) for each in rendered.definitions], work_tree

    def translate(self, child: Child, reading: Reading) -> Translation | Sequence[Definition]:
        settings = Settings.read(reading.fetcher.once(_ROOT_NAMESPACE, lambda: DEFAULT_NAMESPACE), reading.inputs)
        if child.definition.ref.group_kind == APPLICATION:
            return _release(child, settings, reading)
        return applications_of(child.definition, partial(GitFiles.of, reading=reading), settings.clusters)


def _root_sources(path: str | Path, reading: Reading) -> Sources:
    """A path in the checkout may be a pull request's, so it is confined like any other source."""
    tree, local = reading.work_tree.tree, Path(path).absolute()
    if not (local.exists() and (tree.allows(local.parent) or tree.allows(local))):
        return Sources([path])
    local = tree.allowed(local).resolve()
    folder = local.parent if local.name in KUSTOMIZATIONS else local
    if folder.is_dir() and (found := kustomization_in(folder, tree)):
        return reading.sources([kustomized(*found, tree, reading, Told())])
    return reading.sources([local])


def _release(child: Child, settings: Settings, reading: Reading) -> Translation:
    application, ref = child.definition, child.definition.ref
    spec = parsed(application.body.get("spec"), Spec, "spec")
    instance = ref.name if ref.namespace in ("", settings.namespace) else f"{ref.namespace}_{ref.name}"
    cluster, namespace = settings.cluster_of(spec.destination), spec.destination.namespace
    reader = SourceReader(ref.name, instance, spec, settings, reading)
    paths = reader.paths()
    tracking = Tracking.of(instance, namespace, cluster.server, settings, _managed_namespace(spec, application))
    rules = [*spec.ignore_differences, *settings.ignored_differences()]
    reading.warnings += (f"{application!r}: {warning}" for warning in not_followed(spec.ignore_differences))
    _note_verification(Ref(APPLICATION[0], "AppProject", settings.namespace, spec.project), reading)
    owner = _set_of(application, reading)
    if owner and uses_clusters(owner) and settings.clusters() is None:
        warning = "no cluster Secret is known, so only Argo CD's own cluster is shown; give the others with --given"
        reading.warnings.append(f"{owner!r}: {warning}")
    return Translation(
        reading.sources(paths, [tracking], reader.commit),
        namespace or "default",
        needs=needs_of(child, owner, reading),
        options=_options(spec.sync_policy),
        destination="" if cluster.server == IN_CLUSTER.server else cluster.name or public_name(cluster.server),
        suspended=str(application.annotations.get("argocd.argoproj.io/skip-reconcile")).lower() == "true",
        ignored_in=partial(ignored_paths, rules),
    )


def _set_of(application: Definition, reading: Reading) -> Definition | None:
    """Returns the ApplicationSet that made the Application, if one did."""
    for owner in mappings_at(application.body, "metadata", "ownerReferences"):
        if owner.get("kind") == APPLICATION_SET[1]:
            return reading.inputs.find(Ref(*APPLICATION_SET, application.ref.namespace, str(owner.get("name"))))
    return None


def _note_verification(ref: Ref, reading: Reading) -> None:
    """A plan can do without an AppProject that the account may not read."""
    try:
        project = reading.inputs.find(ref)
    except InputError as error:
        reading.unverified = f"cannot tell whether a signature has to be verified: {error}"
        return
    if project and any(dig(project.body, "spec", key) for key in ("signatureKeys", "sourceIntegrity")):
        reading.skip_verification(project)


def _options(policy: SyncPolicy) -> Json:
    """Argo CD prunes without being asked only under an automated sync that says so."""
    chosen, automated = set(policy.sync_options), policy.automated
    prunes = bool(automated and automated.enabled and automated.prune)
    prunes = prunes and chosen.isdisjoint({"Prune=false", "Prune=confirm"})
    switches = {
        "keep_on_delete": chosen & {"Delete=false", "Delete=confirm"},
        "allow_empty": automated and automated.allow_empty,
        "create_namespace": "CreateNamespace=true" in chosen,
        "allow_replace": "Force=true" in chosen,
    }
    return {"prune": prunes, **{name: True for name, is_on in switches.items() if is_on}}


def _managed_namespace(spec: Spec, application: Definition) -> list[Definition]:
    """Returns the destination's Namespace, if Argo CD sets its labels and annotations."""
    managed, name = spec.sync_policy.managed_namespace_metadata, spec.destination.namespace
    if not (managed and name and "CreateNamespace=true" in spec.sync_policy.sync_options):
        return []
    annotations = managed.annotations | {"argocd.argoproj.io/sync-options": "ServerSideApply=true"}
    namespace = Definition.of({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}, application.origin)
    return [namespace.with_metadata(labels=managed.labels or None, annotations=annotations)]


def _git_sources(value: Any) -> Iterator[tuple[str, str]]:
    """Yields the URL and the branch of each source and git generator in an object."""
    if isinstance(value, dict) and isinstance(url := value.get("repoURL"), str):
        if _BRANCH.fullmatch(ref := str(value.get("targetRevision") or value.get("revision") or "HEAD")):
            yield url, ref
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _git_sources(item)
