"""The reasons not to delete something."""

from collections.abc import Mapping
from typing import NamedTuple

from moorage.engine.catalog import readable
from moorage.engine.managers import applied_by
from moorage.engine.ownership import BUILT_INTO_NAMESPACES, is_terminating, may_delete, uid_of
from moorage.engine.session import Session
from moorage.engine.survey import list_if_served
from moorage.errors import ClusterError, InputError
from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, annotations_of, labels_of, mappings_at
from moorage.manifest.markers import policy_of
from moorage.manifest.policy import DEFAULT_POLICY, Policy
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

OWNER_DEPTH = 5
_VOLUMES = (kinds.CLAIM, kinds.VOLUME)

# Nobody's data: Kubernetes and controllers derive these from other objects.
_DERIVED_KINDS = {
    *(("", "Event"), ("events.k8s.io", "Event"), ("", "Endpoints"), ("discovery.k8s.io", "EndpointSlice")),
    *(("coordination.k8s.io", "Lease"),),
}
_DERIVED_GROUPS = {"metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"}
_IN_EVERY_NAMESPACE = {*BUILT_INTO_NAMESPACES, *((kinds.CONFIG_MAP, n) for n in ("istio-ca-root-cert", "istio-ca-crl"))}


class Keep(NamedTuple):
    reason: str
    let_go: bool = False  # it is no longer the release's business, so it leaves the inventory


class Guards:
    """`going` is what a prune, or with `deleting` a delete, would remove; `members` is the whole inventory."""

    def __init__(
        self, session: Session, members: Mapping[Ref, Member], going: Mapping[Ref, Json | None], *, deleting: bool
    ) -> None:
        self._session, self._members, self._deleting = session, dict(members), deleting
        self._staying = {member.uid for ref, member in members.items() if ref not in going}
        self._ours = {member.uid for member in members.values()} | {uid_of(live) for live in going.values() if live}
        self._doomed = {ref for ref, live in going.items() if not (live and self.for_itself(live))}
        self._owners: dict[str, bool] = {}

    def for_itself(self, live: Json) -> Keep | None:
        """What the object alone decides."""
        ref, policy = Ref.of(live), _policy(live)
        member = self._members[ref]
        if member.borrowed:
            return Keep("it was there before the release", let_go=True)
        if not may_delete(live, member, self._session.store.id):
            return Keep("it no longer belongs to this release", let_go=True)
        if uid_of(live) in self._staying:
            return Keep("the release now defines it under another API group", let_go=True)
        if self._is_marked(policy):
            return Keep("it has a keep marker")
        volumes_may_go = self._deleting or self._session.options.prune_volumes or policy.prune_volume
        if ref.group_kind in _VOLUMES and not volumes_may_go:
            return Keep("it holds data; use --prune-volumes to delete it")
        if ref.group_kind == kinds.NAMESPACE and ref.name == self._session.namespace:
            return Keep("it holds the release's record")
        return None

    async def for_its_contents(self, ref: Ref) -> Keep | None:
        """Deleting a Namespace or a CRD deletes all that it holds. What cannot be looked at is kept."""
        try:
            for item in await self._contents(ref):
                if await self._matters(item):
                    return Keep(f"it holds {Ref.of(item)}")
        except ClusterError as error:
            return Keep(f"what it holds could not be read: {error}")
        return None

    async def _contents(self, ref: Ref) -> list[Json]:
        if ref.group_kind not in (kinds.NAMESPACE, kinds.CRD):
            return []
        discovery = self._session.discovery
        if ref.group_kind == kinds.CRD:
            resources, namespace = [r for r in discovery.resources if f"{r.plural}.{r.group}" == ref.name], ""
            if not resources:
                raise ClusterError("its kind is not served")
        else:
            resources, namespace = [r for r in discovery.resources if _may_matter(r)], ref.name
            if down := sorted(discovery.unavailable.keys() - _DERIVED_GROUPS):
                raise ClusterError(f"the API group {down[0]} is unavailable")
        lists = await self._session.together(list_if_served(self._session, r, namespace) for r in resources)
        return sorted((item for items in lists for item in items), key=lambda item: _has_owner(item))

    async def _matters(self, item: Json) -> bool:
        ref = Ref.of(item)
        if ref in self._members:
            return ref not in self._doomed and (ref.group_kind, ref.name) not in _IN_EVERY_NAMESPACE
        if is_terminating(item) or (ref.group_kind, ref.name) in _IN_EVERY_NAMESPACE:
            return False
        return ref.group_kind == kinds.CLAIM or self._is_marked(_policy(item)) or not await self._stems_from_ours(item)

    async def _stems_from_ours(self, item: Json, depth: int = 0) -> bool:
        """Whether a member's controller made it."""
        if labels_of(item).get(PART_OF) == self._session.store.id and not applied_by(item):
            return True
        namespace, certificate = Ref.of(item).namespace, annotations_of(item).get("cert-manager.io/certificate-name")
        if certificate and Ref("cert-manager.io", "Certificate", namespace, certificate) in self._members:
            return True
        for owner in mappings_at(item, "metadata", "ownerReferences") if depth < OWNER_DEPTH else ():
            if owner["uid"] not in self._owners:
                self._owners[owner["uid"]] = await self._is_ours_or_gone(owner, namespace, depth)
            if not self._owners[owner["uid"]]:
                return False
        return _has_owner(item) and depth < OWNER_DEPTH

    async def _is_ours_or_gone(self, owner: Json, namespace: str, depth: int) -> bool:
        if owner["uid"] in self._ours:
            return True
        resource = readable(self._session.discovery, (owner["apiVersion"].rpartition("/")[0], owner["kind"]), None)
        if not resource:
            return False
        scope = namespace if resource.namespaced else ""
        live = await self._session.client.get(resource, scope, owner["name"], metadata_only=True)
        return not live or uid_of(live) != owner["uid"] or await self._stems_from_ours(live, depth + 1)

    def _is_marked(self, policy: Policy) -> bool:
        return policy.keep_on_delete if self._deleting else policy.keep_on_prune


def _may_matter(resource: Resource) -> bool:
    stored = "list" in resource.verbs and "delete" in resource.verbs
    return resource.namespaced and stored and resource.group_kind not in _DERIVED_KINDS


def _has_owner(item: Json) -> bool:
    return bool(mappings_at(item, "metadata", "ownerReferences"))


def _policy(live: Json) -> Policy:
    try:
        return policy_of(live) if live["metadata"].keys() & {"labels", "annotations"} else DEFAULT_POLICY
    except InputError:  # perhaps a keep marker, misspelt
        return Policy(keep_on_prune=True, keep_on_delete=True)
