"""The reasons not to delete something. Every delete, whatever it is for, asks here first."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from moorage.engine.options import Options
from moorage.engine.plan.model import Keep
from moorage.engine.plan.observed import OWNER_DEPTH, Contents, Dependants, owner_references
from moorage.engine.ssa.managers import MANAGER, applied_by, entries, is_controller
from moorage.engine.ssa.ownership import (
    BUILT_INTO_NAMESPACES,
    Ownership,
    is_terminating,
    may_delete,
    ownership_of,
    uid_of,
)
from moorage.errors import InputError
from moorage.manifest import kinds, products
from moorage.manifest.definition import Json, Ref, annotations_of, dig, labels_of
from moorage.manifest.markers import policy_of
from moorage.manifest.policy import DEFAULT_POLICY, Policy
from moorage.release.applyset import PART_OF, Release
from moorage.release.record import Member

_IN_EVERY_NAMESPACE = {*BUILT_INTO_NAMESPACES, *((kinds.CONFIG_MAP, n) for n in products.CONFIG_MAPS_EVERYWHERE)}
# This controller applies an aggregated ClusterRole's rules, which makes a role anew that was just deleted.
_AGGREGATOR = "clusterrole-aggregation-controller"


class Purpose(Enum):
    PRUNE = auto()
    DELETE = auto()  # the whole release is deleted
    REPLACE = auto()  # to change an immutable field
    RETRY = auto()
    HOOK = auto()  # before it is made afresh, or once it has run


def holds_data(live: Json) -> bool:
    """Whether deleting the object deletes a volume. A StatefulSet has to be given with its spec."""
    kind = Ref.of(live).group_kind
    if kind == kinds.STATEFUL_SET and dig(live, "spec", "volumeClaimTemplates"):
        return bool(dig(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete")
    return kind in kinds.VOLUMES


def leaves_claims(live: Json) -> bool:
    """Whether the object is a StatefulSet whose claims outlive it."""
    has_claims = Ref.of(live).group_kind == kinds.STATEFUL_SET and dig(live, "spec", "volumeClaimTemplates")
    return bool(has_claims) and not holds_data(live)


def is_resurrected(live: Json) -> bool:
    return [entry.get("manager") for entry in entries(live)] == [_AGGREGATOR]


@dataclass(frozen=True)
class Guard:
    """Decides whether an object may be deleted. Whoever learns that a member stays takes it out of `doomed`."""

    release: Release
    options: Options
    members: Mapping[Ref, Member]
    proven: int  # the revision up to which adoptions stand
    purpose: Purpose = Purpose.PRUNE
    doomed: Set[Ref] = frozenset()  # the members that are to be deleted
    rolling: Set[Ref] = frozenset()  # workloads that are yet to be written, so their pods say nothing
    policy: Policy = DEFAULT_POLICY  # the policy of the definition that is to take the object's place
    orphans: bool = False  # its dependants will be left alone
    in_project: bool = False  # `project` is complete
    is_undo: bool = False  # a rollback deletes the release, so the files may still define its objects
    done_with: Set[Ref] = frozenset()  # the members that the release drops, be they deleted or not
    project: Sequence["Guard"] = ()  # every release's guard; what they delete in this run is no reason to keep
    name: str = ""  # the release's name in its project, if that is known
    flags: str = ""  # the flags that a command needs to reach the release again

    def remaking(self, ref: Ref, policy: Policy, purpose: Purpose, *, orphans: bool = False) -> "Guard":
        return replace(self, purpose=purpose, doomed={ref}, policy=policy, orphans=orphans, project=())

    @cached_property
    def everyone(self) -> Sequence["Guard"]:
        return [self, *(each for each in self.project if each.release != self.release)]

    def check(self, live: Json, dependants: Dependants, contents: Contents | None = None) -> Keep | None:
        return (
            self._for_itself(live)
            or self._for_its_dependants(live, dependants)
            or self._for_its_users(Ref.of(live), dependants)
            or (self._for_its_contents(Ref.of(live), contents) if contents else None)
        )

    def _for_itself(self, live: Json) -> Keep | None:
        if self.purpose in (Purpose.PRUNE, Purpose.DELETE):
            return self._not_ours(live) or self._not_to_remove(live)
        return self._not_to_remake(live)

    def _not_ours(self, live: Json) -> Keep | None:
        member = self.members[Ref.of(live)]
        if member.borrowed:
            return Keep("it was there before the release", let_go=True)
        if not may_delete(live, member, self.release.id) and not is_resurrected(live):
            return Keep("it no longer belongs to this release", let_go=True)
        if any(ref not in self.doomed for ref in self._by_uid.get(uid_of(live), ()) if ref != member.ref):
            return Keep("the release now defines it under another API group", let_go=True)
        if member.adopted > self.proven and not (member.moved and self._is_dropped_by_all(member.ref)):
            reason = f"it was there before revision {member.adopted} adopted it"
            return Keep(reason, let_go=True, unlabel=True, giver=self._giver_without_uid(live) if member.moved else "")
        return None

    def _not_to_remove(self, live: Json) -> Keep | None:
        ref, policy = Ref.of(live), _policy(live)
        if self._is_marked(policy):
            return Keep("it has a keep marker")
        if self._is_marked(self.members[ref]):
            return Keep("its last definition has a keep marker")
        if self.purpose is Purpose.DELETE and self.options.keep_on_delete:
            return Keep("its whole release is marked to be kept")
        homes = self.everyone if ref.group_kind == kinds.NAMESPACE else ()
        if home := next((each for each in homes if each.release.namespace == ref.name), None):
            whose = "the release's own namespace" if home is self else f"the namespace of release {home.release.name}"
            return Keep(f"it is {whose}")
        if holds_data(live) and not self._may_lose_data(live):
            why = "its claims would go with it" if ref.group_kind == kinds.STATEFUL_SET else "it holds data"
            return self._for_data(why, "it")
        # Charts render such hooks as a generated password only on install, and Helm never prunes one.
        if self.purpose is Purpose.PRUNE and policy.hook and ref.group_kind not in kinds.RUN_ONCE:
            return Keep("it was made by a hook, so it stays until the release is deleted")
        return None

    def _not_to_remake(self, live: Json) -> Keep | None:
        ref = Ref.of(live)
        member = self.members.get(ref)
        ownership = ownership_of(live, member, self.release.id)
        if ref.group_kind in kinds.CONTAINERS:
            return Keep("replacing it would delete all that it holds, so moorage never does")
        if ownership is Ownership.BORROWED:
            return Keep("it was there before the release, so moorage never deletes it")
        if self.purpose is Purpose.REPLACE:
            return self._not_to_replace(live)
        if ref.group_kind in kinds.RUN_ONCE:  # it holds nothing, and only a new one runs again
            return None
        if holds_data(live) or (self.policy.hook and self.policy.hook.in_place):
            return Keep("it holds data" if holds_data(live) else "an ordinary object has its name")
        if ownership is Ownership.FOREIGN or (member and member.adopted > self.proven):
            return Keep("it was there before the release adopted it")
        return Keep("it has a keep marker") if self._is_marked(_policy(live)) or self._is_marked(self.policy) else None

    def _not_to_replace(self, live: Json) -> Keep | None:
        if not self.policy.allow_replace and not self.orphans and self._is_marked(_policy(live)):
            return Keep('it has a keep marker; add moorage.dev/replace: "true" to delete it and create it again')
        needs = [] if self.options.allow_replace or self.policy.allow_replace else ["--allow-replace"]
        if self.orphans:
            return Keep(f"use {needs[0]} to remake it around its running pods") if needs else None
        if holds_data(live) and not self._may_lose_data(live):
            needs.append("--prune-volumes")
        if needs and holds_data(live) and Ref.of(live).group_kind == kinds.STATEFUL_SET:
            return Keep(
                f"use {' and '.join(needs)} to delete it with its claims and their data, and create it again; "
                "to keep the claims, first apply persistentVolumeClaimRetentionPolicy.whenDeleted: Retain alone"
            )
        return Keep(f"use {' and '.join(needs)} to delete it and create it again") if needs else None

    def _for_its_dependants(self, live: Json, dependants: Dependants) -> Keep | None:
        if self.orphans:
            return None
        for item in dependants.owned_by(live):
            ref = Ref.of(item)
            if is_terminating(item) or ref == Ref.of(live):
                continue
            if self._stays(item) or self._for_its_users(ref, dependants):
                return Keep(f"it owns {ref}, which stays and would be deleted with it")
            is_ephemeral = any(owner["kind"] == "Pod" for owner in owner_references(item))
            if holds_data(item) and not self._holders(ref) and not is_ephemeral and not self._may_lose_data(live):
                return self._for_data(f"it owns {ref}, whose data would go with it", "both")
        return None

    def _for_data(self, why: str, what: str) -> Keep:
        if self.purpose is Purpose.DELETE and not self.options.only:  # the command would delete all the rest too
            name = shlex.quote(self.name or self.release.name)
            command = f"moorage delete {name} -n {self.release.namespace}{self.flags} --prune-volumes"
            return Keep(f"{why}; to delete {what}:\n{command}", is_remembered=True)
        if self.purpose in (Purpose.PRUNE, Purpose.DELETE, Purpose.REPLACE):
            return Keep(f"{why}; use --prune-volumes to delete {what}")
        return Keep(why)

    def _for_its_users(self, ref: Ref, dependants: Dependants) -> Keep | None:
        for pod in dependants.users_of(ref):
            name = Ref.of(pod).name
            # The pod would hold the claim in Terminating, which cannot be undone.
            if self.purpose is Purpose.REPLACE and ref.group_kind == kinds.CLAIM and dig(pod, "spec", "nodeName"):
                way = "first scale that pod's workload to 0, or delete it"
                return Keep(f"it cannot be deleted while pod {name} uses it: {way}")
            makers = [Ref.of(pod), *(r for o in dependants.ancestors(pod) for r in self._with_uid(o["uid"]))]
            ours = [maker for maker in makers if self._holders(maker) and not self._is_doomed(maker)]
            if self.purpose is Purpose.PRUNE and ours and all(g.rolling.isdisjoint(ours) for g in self.everyone):
                return Keep(f"pod {name} still uses it, so a later run deletes it")
        return None

    def _for_its_contents(self, ref: Ref, contents: Contents) -> Keep | None:
        """Keep a Namespace or a CRD if deleting it would delete something that matters, or that cannot be read."""
        for item in sorted(contents.items, key=lambda item: bool(owner_references(item))):
            if self._matters(item, contents):
                return Keep(f"it holds {Ref.of(item)}", is_remembered=self.is_undo and ref.group_kind == kinds.CRD)
        if contents.unknown:
            return Keep(contents.unknown)
        leaving = {f"{each.release.namespace}/{each.release.name}" for each in self.everyone if ref in each.done_with}
        borrower = next((name for name in contents.borrowers if name not in leaving), None)
        return Keep(f"release {borrower} defines it too", let_go=True) if borrower else None

    def _is_dropped_by_all(self, ref: Ref) -> bool:
        """Whether no sibling may define the object again, as the giver of a move that failed may."""
        return self.in_project and all(each is self or ref in each.done_with for each in self._holders(ref))

    def _giver_without_uid(self, live: Json) -> str:
        """Return the release whose label the object gets back, if a run killed during the create recorded no UID."""
        ref = Ref.of(live)
        givers = [each for each in self._holders(ref) if each is not self and ref not in each.done_with]
        if any(each.members[ref].uid == uid_of(live) for each in givers):
            return ""
        return next((each.release.id for each in givers if not each.members[ref].borrowed), "")

    def _holders(self, ref: Ref) -> list["Guard"]:
        return [each for each in self.everyone if ref in each.members]

    def _is_doomed(self, ref: Ref) -> bool:
        return any(ref in each.doomed for each in self.everyone)

    def _with_uid(self, uid: str) -> list[Ref]:
        return [ref for each in self.everyone for ref in each._by_uid.get(uid, ())]

    def _by_label(self, item: Json) -> "Guard | None":
        return next((each for each in self.everyone if each.release.id == labels_of(item).get(PART_OF)), None)

    def _goes(self, live: Json) -> bool:
        """Whether a member is deleted. It is judged as it is now, since a marker may be newer than the plan."""
        ref = Ref.of(live)
        return any(ref in each.doomed and not each._for_itself(live) for each in self.everyone)

    def _stays(self, item: Json) -> bool:
        """Whether the object is a member that is not deleted, has a keep marker, or was ever a release's."""
        if self._holders(Ref.of(item)):
            return not self._goes(item)
        is_anothers = PART_OF in labels_of(item) and not self._by_label(item)
        return is_anothers or bool(applied_by(item)) or self._is_marked(_policy(item))

    def _matters(self, item: Json, contents: Contents) -> bool:
        ref = Ref.of(item)
        if (ref.group_kind, ref.name) in _IN_EVERY_NAMESPACE:
            return False
        # A namesake that a controller made in a deleted member's place is judged like any stranger.
        if any(ref not in g.doomed or may_delete(item, g.members[ref], g.release.id) for g in self._holders(ref)):
            return not self._goes(item)
        if is_terminating(item):
            return False
        if ref.group_kind == kinds.CLAIM or self._is_marked(_policy(item)):
            return True
        return not self._stems_from_doomed(item, contents)

    def _stems_from_doomed(self, item: Json, contents: Contents, depth: int = 0) -> bool:
        """Whether a controller made the object for members that are being deleted."""
        if not (references := owner_references(item)):
            return _is_by_controllers(item) and self._names_doomed(item)

        def goes_or_is_gone(uid: str) -> bool:
            if uid not in contents.owners:  # its kind is no longer served
                return any(map(self._is_doomed, self._with_uid(uid)))
            if not (owner := contents.owners[uid]):
                return True
            is_member = self._holders(Ref.of(owner))
            return self._goes(owner) if is_member else self._stems_from_doomed(owner, contents, depth + 1)

        return depth < OWNER_DEPTH and all(goes_or_is_gone(reference["uid"]) for reference in references)

    def _names_doomed(self, item: Json) -> bool:
        """Whether an object without an owner reference names a doomed member, or has copied the labels of one."""
        for key, kind in products.MADE_FOR.items():
            if name := annotations_of(item).get(key):
                return self._is_doomed(Ref(*kind, Ref.of(item).namespace, name))
        # The label does not say which resource it was copied from.
        if not (guard := self._by_label(item)):
            return False
        return all(ref in guard.doomed for ref in guard.members if ref.group not in kinds.BUILT_IN_GROUPS)

    def _may_lose_data(self, live: Json) -> bool:
        if self.purpose in (Purpose.RETRY, Purpose.HOOK):
            return False
        policy = self.policy if self.purpose is Purpose.REPLACE else _policy(live)
        return self.options.prune_volumes or policy.prune_volume

    def _is_marked(self, markers: Policy | Member) -> bool:
        if self.purpose in (Purpose.PRUNE, Purpose.DELETE):
            return markers.keep_on_delete if self.purpose is Purpose.DELETE else markers.keep_on_prune
        return markers.keep_on_prune or markers.keep_on_delete

    @cached_property
    def _by_uid(self) -> Mapping[str, list[Ref]]:
        """The members by UID. One object is two members while it moves to another API group."""
        index = defaultdict(list)
        for ref, member in self.members.items():
            index[member.uid].append(ref)
        return index


def _is_by_controllers(item: Json) -> bool:
    """Whether only controllers have written the object. A person's copy of it would have the same labels."""
    managers = [entry.get("manager", "") for entry in entries(item)]
    return bool(managers) and all(is_controller(name) and not name.startswith(MANAGER) for name in managers)


def _policy(live: Json) -> Policy:
    try:
        return policy_of(live) if live["metadata"].keys() & {"labels", "annotations"} else DEFAULT_POLICY
    except InputError:  # perhaps a keep marker, misspelt
        return Policy(keep_on_prune=True, keep_on_delete=True)
