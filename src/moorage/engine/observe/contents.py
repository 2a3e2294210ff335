"""What deleting a Namespace or a CRD would reach: the objects that it holds, and the other releases that use it."""

import asyncio
from collections.abc import Collection

from moorage.engine.context import Context
from moorage.engine.observe.dependants import read_owners
from moorage.engine.observe.live import list_if_served
from moorage.engine.plan.observed import Contents
from moorage.engine.ssa.ownership import is_terminating
from moorage.errors import ClusterError, MoorageError
from moorage.kube.discovery import Resource
from moorage.kube.resources import CRDS, SECRETS
from moorage.kube.retry import retry, unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Json, Ref, annotations_of, dig, labels_of
from moorage.release.applyset import ID, RELEASE
from moorage.release.store import PARENT_TYPE, Store

# Nobody's data: Kubernetes and controllers derive these from other objects.
_DERIVED_KINDS = {
    ("", "Event"),
    ("events.k8s.io", "Event"),
    ("", "Endpoints"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("coordination.k8s.io", "Lease"),
}
_DERIVED_GROUPS = {"metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"}


class ContentsReader:
    def __init__(self, context: Context) -> None:
        self._context, self._client = context, context.client
        self._borrowers: asyncio.Task[dict[Ref, list[str]]] | None = None

    async def read(self, ref: Ref, members: Collection[Ref], doomed: Collection[Ref]) -> Contents:
        self._borrowers = self._borrowers or self._context.tasks.spawn(self._read_borrowers())
        try:
            is_crd = ref.group_kind == kinds.CRD
            items = await (self._instances_of(ref.name) if is_crd else self._objects_in(ref.name, members, doomed))
            owners = await read_owners(self._context, items)
        except MoorageError as error:
            return Contents(unknown=f"what it holds could not be read: {error}")
        try:
            return Contents(items, owners, (await asyncio.shield(self._borrowers)).get(ref, ()))
        except MoorageError as error:
            return Contents(items, owners, unknown=f"another release may define it: {error}")

    async def _instances_of(self, crd: str) -> list[Json]:
        for resource in self._context.mapper.discovery.resources:
            if f"{resource.plural}.{resource.group}" == crd:
                return await list_if_served(self._client, resource, "")
        # Discovery lags behind a CRD that is new, or going, or on a server that has just restarted.
        live = await self._client.get(CRDS, "", crd)
        if live is None or is_terminating(live):
            return []
        if not (version := next(iter(served_versions(live)), None)):
            raise ClusterError("it serves no version")
        group, kind = defined_kind(live)
        resource = Resource(group, version, kind, dig(live, "spec", "names", "plural"), namespaced=True)
        return await retry(lambda: self._client.list(resource, metadata_only=True))

    async def _objects_in(self, namespace: str, members: Collection[Ref], doomed: Collection[Ref]) -> list[Json]:
        """List all that is stored in the namespace. Objects of the derived kinds count only if they are members."""
        discovery = self._context.mapper.discovery
        # Discovery goes on naming a group for a while after its APIService is deleted.
        withdrawn = {ref.name.partition(".")[2] for ref in doomed if ref.group_kind == kinds.API_SERVICE}
        if down := sorted(discovery.unavailable.keys() - _DERIVED_GROUPS - withdrawn):
            raise ClusterError(f"the API group {down[0]} is unavailable")
        skipped = _DERIVED_KINDS - {ref.group_kind for ref in members if ref.namespace == namespace}

        async def listed(resource: Resource) -> list[Json]:
            try:
                items = await list_if_served(self._client, resource, namespace)
            except ClusterError:
                if resource.group in withdrawn:
                    return []
                raise
            return [item for item in items if resource.group_kind not in _DERIVED_KINDS or Ref.of(item) in members]

        resources = (r for r in discovery.resources if _is_stored(r) and r.group_kind not in skipped)
        return [item for items in await self._context.tasks.gather(map(listed, resources)) for item in items]

    async def _read_borrowers(self) -> dict[Ref, list[str]]:
        """Read which releases borrow each object. Only their records tell, as a borrower may never write to it."""
        release, is_shared = self._context.release, self._context.in_project

        async def parents_in(namespace: str) -> list[Json]:
            return await self._client.list(SECRETS, namespace, fields=f"type={PARENT_TYPE}", metadata_only=True)

        async def borrowed(parent: Json) -> dict[Ref, str]:
            name, namespace = labels_of(parent)[RELEASE], Ref.of(parent).namespace
            record = await Store(self._client, name, namespace).read()
            if record.version and not record.inventory_blob:
                raise ClusterError(f"the inventory of release {namespace}/{name} is damaged")
            return {ref: f"{namespace}/{name}" for ref, member in record.inventory.items() if member.borrowed}

        parents = await unless_forbidden(parents_in(""), None) or await parents_in(release.namespace)
        others = (p for p in parents if (is_shared or labels_of(p).get(ID) != release.id) and _has_containers(p))
        borrowers: dict[Ref, list[str]] = {}
        for found in await self._context.tasks.gather(map(borrowed, others)):
            for ref, name in found.items():
                borrowers.setdefault(ref, []).append(name)
        return borrowers


def _is_stored(resource: Resource) -> bool:
    return resource.namespaced and "list" in resource.verbs and "delete" in resource.verbs


def _has_containers(parent: Json) -> bool:
    listed = annotations_of(parent).get("applyset.kubernetes.io/contains-group-kinds", "").split(",")
    return RELEASE in labels_of(parent) and any(f"{k}.{g}".removesuffix(".") in listed for g, k in kinds.CONTAINERS)
