"""The reasons not to delete something."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from moorage.engine.catalog import readable
from moorage.engine.contents import CONTAINERS, borrowers, instances_of, objects_in
from moorage.engine.session import Session
from moorage.engine.ssa.managers import MANAGER, is_controller
from moorage.engine.ssa.ownership import BUILT_INTO_NAMESPACES, is_terminating, may_delete, uid_of
from moorage.errors import InputError, MoorageError
from moorage.manifest import kinds, products
from moorage.manifest.definition import Json, Ref, annotations_of, dig, labels_of, mappings_at
from moorage.manifest.markers import policy_of
from moorage.manifest.policy import DEFAULT_POLICY, Policy
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

OWNER_DEPTH = 5
_IN_EVERY_NAMESPACE = {*BUILT_INTO_NAMESPACES, *((kinds.CONFIG_MAP, n) for n in products.CONFIG_MAPS_EVERYWHERE)}


class Keep(NamedTuple):
    reason: str
    let_go: bool = False  # it is no longer the release's business, so it leaves the inventory


def holds_data(live: Json) -> bool:
    """Whether deleting it deletes a volume. For a StatefulSet, that takes its spec."""
    kind = Ref.of(live).group_kind
    if kind == kinds.STATEFUL_SET and dig(live, "spec", "volumeClaimTemplates"):
        return bool(dig(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete")
    return kind in (kinds.CLAIM, kinds.VOLUME)


class Guards:
    """`going` is what a prune, or with `deleting` a delete, would remove; `members` is the whole inventory."""

    def __init__(
        self, session: Session, members: Mapping[Ref, Member], going: Mapping[Ref, Json | None], *, deleting: bool
    ) -> None:
        self._session, self._members, self._deleting = session, dict(members), deleting
        self._staying = {member.uid for ref, member in members.items() if ref not in going}
        self._doomed = {ref for ref, live in going.items() if not (live and self.for_itself(live))}
        self._borrowers: asyncio.Task[dict[Ref, str]] | None = None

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
        if self._is_marked(member):
            return Keep("its last definition has a keep marker")
        if ref.group_kind == kinds.NAMESPACE and ref.name == self._session.namespace:
            return Keep("it is the release's own namespace")
        if self._deleting:
            return None
        if holds_data(live) and not (self._session.options.prune_volumes or policy.prune_volume):
            why = "its claims would go with it" if ref.group_kind == kinds.STATEFUL_SET else "it holds data"
            return Keep(f"{why}; use --prune-volumes to delete it")
        # Charts render such hooks as a generated password only on install, and Helm never prunes one.
        if policy.hook and ref.group_kind not in (kinds.JOB, kinds.POD):
            return Keep("it was made by a hook, so it stays until the release is deleted")
        return None

    def spare(self, ref: Ref) -> None:
        """It turned out to stay, and so does what stems from it."""
        self._doomed.discard(ref)

    async def for_its_contents(self, ref: Ref) -> Keep | None:
        """Deleting a Namespace or a CRD deletes all that it holds. What cannot be looked at is kept."""
        if ref.group_kind not in CONTAINERS:
            return None
        session, owners = self._session, dict[str, bool]()
        try:
            if ref.group_kind == kinds.CRD:
                items = await instances_of(session, ref.name)
            else:
                items = await objects_in(session, ref.name, self._members, self._doomed)
            for item in sorted(items, key=_has_owner):
                if await self._matters(item, owners):
                    return Keep(f"it holds {Ref.of(item)}")
        except MoorageError as error:
            return Keep(f"what it holds could not be read: {error}")
        return await self._for_other_releases(ref)

    async def _for_other_releases(self, ref: Ref) -> Keep | None:
        self._borrowers = self._borrowers or self._session.spawn(borrowers(self._session))
        try:
            other = (await self._borrowers).get(ref)
        except MoorageError as error:
            return Keep(f"another release may define it: {error}")
        return Keep(f"release {other} defines it too", let_go=True) if other else None

    def _goes(self, live: Json) -> bool:
        """Asked of the object as it is now, since a marker may be newer than the plan."""
        return Ref.of(live) in self._doomed and not self.for_itself(live)

    async def _matters(self, item: Json, owners: dict[str, bool]) -> bool:
        ref = Ref.of(item)
        if (ref.group_kind, ref.name) in _IN_EVERY_NAMESPACE:
            return False
        # A namesake that a controller made in a deleted member's place is judged like any stranger.
        member = self._members.get(ref)
        if member and (ref not in self._doomed or may_delete(item, member, self._session.store.id)):
            return not self._goes(item)
        if is_terminating(item):
            return False
        if ref.group_kind == kinds.CLAIM or self._is_marked(_policy(item)):
            return True
        return not await self._stems_from_doomed(item, owners)

    async def _stems_from_doomed(self, item: Json, owners: dict[str, bool], depth: int = 0) -> bool:
        """Whether a controller made it for members that go. `owners` remembers the answers, by UID."""
        if not _has_owner(item):
            return _is_by_controllers(item) and self._names_doomed(item)
        if depth == OWNER_DEPTH:
            return False
        for owner in mappings_at(item, "metadata", "ownerReferences"):
            if owner["uid"] not in owners:
                owners[owner["uid"]] = await self._goes_or_is_gone(owner, Ref.of(item).namespace, owners, depth)
            if not owners[owner["uid"]]:
                return False
        return True

    async def _goes_or_is_gone(self, owner: Json, namespace: str, owners: dict[str, bool], depth: int) -> bool:
        group_kind = (owner["apiVersion"].rpartition("/")[0], owner["kind"])
        if not (resource := readable(self._session.discovery, group_kind, None)):
            return any(self._members[ref].uid == owner["uid"] for ref in self._doomed)
        scope = namespace if resource.namespaced else ""
        live = await self._session.client.get(resource, scope, owner["name"], metadata_only=True)
        if not live or uid_of(live) != owner["uid"]:
            return True
        if Ref.of(live) in self._members:
            return self._goes(live)
        return await self._stems_from_doomed(live, owners, depth + 1)

    def _names_doomed(self, item: Json) -> bool:
        """In place of an owner, cert-manager names the Certificate, and some operators copy a resource's labels."""
        for key, kind in products.MADE_FOR.items():
            if name := annotations_of(item).get(key):
                return Ref(*kind, Ref.of(item).namespace, name) in self._doomed
        # The label does not say which resource it was copied from.
        custom = (ref for ref in self._members if ref.group not in kinds.BUILT_IN_GROUPS)
        return labels_of(item).get(PART_OF) == self._session.store.id and self._doomed.issuperset(custom)

    def _is_marked(self, markers: Policy | Member) -> bool:
        return markers.keep_on_delete if self._deleting else markers.keep_on_prune


def _has_owner(item: Json) -> bool:
    return bool(mappings_at(item, "metadata", "ownerReferences"))


def _is_by_controllers(item: Json) -> bool:
    """A person's copy of an object has its labels and annotations too."""
    managers = [entry.get("manager", "") for entry in mappings_at(item, "metadata", "managedFields")]
    return bool(managers) and all(is_controller(name) and not name.startswith(MANAGER) for name in managers)


def _policy(live: Json) -> Policy:
    try:
        return policy_of(live) if live["metadata"].keys() & {"labels", "annotations"} else DEFAULT_POLICY
    except InputError:  # perhaps a keep marker, misspelt
        return Policy(keep_on_prune=True, keep_on_delete=True)
