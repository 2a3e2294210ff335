"""What deleting a Namespace or a CRD would reach: the objects that it holds, and the other releases that use it."""

from collections.abc import Collection

from moorage.engine.refusals import is_forbidden, persist
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.survey import list_if_served
from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.resources import CRDS, SECRETS
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Json, Ref, annotations_of, dig, labels_of
from moorage.release.applyset import ID, RELEASE
from moorage.release.store import PARENT_TYPE, Store

CONTAINERS = (kinds.NAMESPACE, kinds.CRD)

# Nobody's data: Kubernetes and controllers derive these from other objects.
_DERIVED_KINDS = {
    *(("", "Event"), ("events.k8s.io", "Event"), ("", "Endpoints"), ("discovery.k8s.io", "EndpointSlice")),
    *(("coordination.k8s.io", "Lease"),),
}
_DERIVED_GROUPS = {"metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"}


async def instances_of(session: Session, crd: str) -> list[Json]:
    for resource in session.discovery.resources:
        if f"{resource.plural}.{resource.group}" == crd:
            return await list_if_served(session, resource, "")
    # Discovery lags behind a CRD that is new, or going, or on a server that has just restarted.
    live = await session.client.get(CRDS, "", crd)
    if live is None or is_terminating(live):
        return []
    if not (version := next(iter(served_versions(live)), None)):
        raise ClusterError("it serves no version")
    group, kind = defined_kind(live)
    resource = Resource(group, version, kind, dig(live, "spec", "names", "plural"), namespaced=True)
    return await persist(lambda: session.client.list(resource, metadata_only=True), lambda _: None)


async def objects_in(session: Session, namespace: str, members: Collection[Ref], doomed: Collection[Ref]) -> list[Json]:
    """The metadata of all that is stored there. Of the derived kinds, only members count."""
    # Discovery goes on naming a group for a while after its APIService is deleted.
    withdrawn = {ref.name.partition(".")[2] for ref in doomed if ref.group_kind == kinds.API_SERVICE}
    if down := sorted(session.discovery.unavailable.keys() - _DERIVED_GROUPS - withdrawn):
        raise ClusterError(f"the API group {down[0]} is unavailable")
    skipped = _DERIVED_KINDS - {ref.group_kind for ref in members if ref.namespace == namespace}

    async def listed(resource: Resource) -> list[Json]:
        try:
            items = await list_if_served(session, resource, namespace)
        except ClusterError:
            if resource.group in withdrawn:
                return []
            raise
        return [item for item in items if resource.group_kind not in _DERIVED_KINDS or Ref.of(item) in members]

    resources = (r for r in session.discovery.resources if _is_stored(r) and r.group_kind not in skipped)
    return [item for items in await session.together(map(listed, resources)) for item in items]


async def borrowers(session: Session) -> dict[Ref, str]:
    """For what other releases borrow, one that does. Only their records tell, as a borrower may never write to it."""

    async def parents_in(namespace: str) -> list[Json]:
        return await session.client.list(SECRETS, namespace, fields=f"type={PARENT_TYPE}", metadata_only=True)

    async def borrowed(parent: Json) -> dict[Ref, str]:
        name, namespace = labels_of(parent)[RELEASE], Ref.of(parent).namespace
        record = await Store(session.client, name, namespace).read()
        return {ref: f"{namespace}/{name}" for ref, member in record.inventory.items() if member.borrowed}

    try:
        parents = await parents_in("")
    except ClusterError as error:
        if not is_forbidden(error):
            raise
        parents = await parents_in(session.namespace)
    others = (p for p in parents if labels_of(p).get(ID) != session.store.id and _has_containers(p))
    return {ref: name for found in await session.together(map(borrowed, others)) for ref, name in found.items()}


def _is_stored(resource: Resource) -> bool:
    return resource.namespaced and "list" in resource.verbs and "delete" in resource.verbs


def _has_containers(parent: Json) -> bool:
    listed = annotations_of(parent).get("applyset.kubernetes.io/contains-group-kinds", "").split(",")
    return RELEASE in labels_of(parent) and any(f"{k}.{g}".removesuffix(".") in listed for g, k in CONTAINERS)
