"""Deciding, from definitions and inventories, which of a project's releases owns each object and which ones move."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.plan.model import Keep
from moorage.engine.plan.observed import LiveObjects
from moorage.engine.ssa.ownership import may_delete, uid_of
from moorage.errors import first_few
from moorage.graph.bundle import Bundle
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, DefinitionError, Json, Ref, labels_of, mapping_at
from moorage.release.applyset import PART_OF, Release
from moorage.release.record import Member, Record

MOST_CONFLICTS = 20


class Sibling(NamedTuple):
    name: str  # the release's name in the project
    release: Release
    record: Record
    defined: Mapping[Ref, Definition]  # what its sources or its latest revision define, as far as they were read
    applied: Set[Ref] = frozenset()  # the objects that this run is to put in its inventory
    tests: Collection[Ref] = ()  # its test hooks, which are neither applied nor dropped
    is_deleted: bool = False  # this run deletes the release

    @property
    def dropped(self) -> list[Ref]:
        return [ref for ref in self.record.inventory if ref not in self.defined and ref not in self.tests]

    @property
    def borrowed(self) -> set[Ref]:
        return {ref for ref, member in self.record.inventory.items() if member.borrowed}

    @property
    def unowned(self) -> set[Ref]:
        """The objects that the release defines, and either borrows or does not have yet."""
        return self.defined.keys() - (self.record.inventory.keys() - self.borrowed)


@dataclass(frozen=True)
class Share:
    """One release's part in what was settled."""

    borrowed: set[Ref] = field(default_factory=set)  # objects that their owner also defines in this run
    inherited: list[Member] = field(default_factory=list)
    overruled: dict[Ref, Definition] = field(default_factory=dict)  # Namespaces, less what others set differently
    moving: dict[Ref, Keep] = field(default_factory=dict)  # its members that a sibling now defines
    takers: set[str] = field(default_factory=set)  # the names of the siblings that take them
    as_found: set[Ref] = field(default_factory=set)  # objects that are borrowed even if they differ from the definition


def defined_by(bundle: Bundle) -> dict[Ref, Definition]:
    """Return the objects that a release writes, without those that it only waits for."""
    pairs = zip(bundle.definitions, bundle.objects, strict=True)
    return {real.ref: real for each, real in reversed(list(pairs)) if not bundle.policies[each.ref].external}


class Overlap:
    """The objects that more than one release defines or has in its inventory."""

    def __init__(self, siblings: Sequence[Sibling]) -> None:
        self._definers, self._holders = defaultdict[Ref, list[Sibling]](list), defaultdict[Ref, list[Sibling]](list)
        for sibling in siblings:
            for ref in sibling.defined:
                self._definers[ref].append(sibling)
        for sibling in siblings:
            for ref, member in sibling.record.inventory.items():
                if not member.borrowed and ref in self._definers:
                    self._holders[ref].append(sibling)
        self._contested = [
            ref
            for ref, definers in self._definers.items()
            if len(definers) > 1 or any(ref not in holder.defined for holder in self._holders[ref])
        ]

    def to_read(self) -> list[Member]:
        """Return the contested members, since only the live object tells which of two inventories is right."""
        members = (holder.record.inventory[ref] for ref in self._contested for holder in self._holders[ref][:1])
        return [replace(member, has_status=False) for member in members]

    def refuse_conflicts(self) -> None:
        definers = ((ref, self._definers[ref]) for ref in self._contested)
        conflicts = [
            (ref, first, other, message)
            for ref, (first, *others) in definers
            for other in others
            if (first.applied or other.applied) and (message := _conflict(ref, first, other))
        ]
        if not conflicts:
            return
        causes: dict[str, str] = {}
        for ref, *both, message in conflicts:  # a release that has the object already is not at fault
            causes |= {each.name: message for each in [each for each in both if ref in each.unowned] or both}
        ref, first, *_ = conflicts[0]
        error = DefinitionError(first_few([text for *_, text in conflicts], MOST_CONFLICTS, "\n"), first.defined[ref])
        error.by_release = causes
        raise error

    def settle(self, live: LiveObjects) -> Mapping[Release, Share]:
        shares = defaultdict[Release, Share](Share)
        for ref in self._contested:
            definers, holder = self._definers[ref], self._holder(ref, live)
            applying = [each for each in definers if ref in each.applied]
            owner = holder if holder and ref in holder.defined else (applying or definers)[0]
            is_taking = ref in owner.applied
            if holder and holder is not owner and is_taking:
                shares[owner.release].inherited.append(_moved_member(ref, holder, owner))
            for giver in (each for each in self._holders[ref] if ref not in each.defined):
                if not (giver.is_deleted and ref in owner.borrowed):  # the guard keeps what another release borrows
                    shares[giver.release].moving[ref] = _handing_over(ref, owner, is_taking, giver is holder)
                    shares[giver.release].takers.add(owner.name)
            idle = (each.defined[ref] for each in definers if each is not owner and ref not in each.applied)
            earlier = [owner.defined[ref], *(_as_far_as_live(each, live.found.get(ref, {})) for each in idle)]
            for borrower in (each for each in applying if each is not owner):
                share = shares[borrower.release]
                if ref.group_kind == kinds.NAMESPACE:
                    share.overruled[ref] = _giving_way(borrower.defined[ref], earlier)
                    earlier.append(share.overruled[ref])
                if is_taking:
                    share.borrowed.add(ref)
                    share.inherited.extend(_borrowed_member(ref, borrower))
        return shares

    def _holder(self, ref: Ref, live: LiveObjects) -> Sibling | None:
        """Return the release that owns the object, or had it if it is gone: the entry may say that a Job has run."""
        holders = sorted(self._holders[ref], key=lambda each: ref not in each.defined)
        if found := live.found.get(ref):
            holders = [each for each in holders if may_delete(found, each.record.inventory[ref], each.release.id)]
        return next(iter(holders), None)


def _conflict(ref: Ref, first: Sibling, second: Sibling) -> str:
    ours, theirs = first.defined[ref], second.defined[ref]
    is_crd = ref.group_kind == kinds.CRD
    if ref.group_kind == kinds.NAMESPACE or (is_crd and ours.body.get("spec") == theirs.body.get("spec")):
        return ""
    where = f"by release {first.name} ({ours.origin}) and by release {second.name} ({theirs.origin})"
    if is_crd:
        return f"{ref} is defined differently {where}; keep one of them, as with skipCrds"
    return f"{ref} is defined {where}; keep one of them"


def _giving_way(namespace: Definition, earlier: Sequence[Definition]) -> Definition:
    """Drop the labels and annotations that an earlier release sets differently, or the two would undo each other."""

    def agreed(field: str) -> Json | None:
        theirs = {key: value for each in earlier for key, value in mapping_at(each.body, "metadata", field).items()}
        own = mapping_at(namespace.body, "metadata", field)
        return {key: value for key, value in own.items() if theirs.get(key, value) == value} or None

    return namespace.with_metadata(labels=agreed("labels"), annotations=agreed("annotations"))


def _as_far_as_live(namespace: Definition, live: Json) -> Definition:
    """Keep only the labels and annotations that the live Namespace has, for a borrower outside the run."""

    def held(field: str) -> Json | None:
        theirs = mapping_at(live, "metadata", field)
        return {k: v for k, v in mapping_at(namespace.body, "metadata", field).items() if theirs.get(k) == v} or None

    return namespace.with_metadata(labels=held("labels"), annotations=held("annotations"))


def inherit(share: Share, member: Member, live: Json, record: Record) -> None:
    """Turn a borrowed object whose owner has gone into the release's own, as if it moved there."""
    owner = labels_of(live)[PART_OF]
    moved = {"uid": uid_of(live), "moved_from": owner, "adopted": record.next_number, "moved": True}
    share.inherited.append(replace(member, borrowed=False, digest="", stamp="", **moved))


def _handing_over(ref: Ref, taker: Sibling, is_taking: bool, still_has_it: bool) -> Keep:
    """Say why the giver does not delete the object. Its entry stays while the taker may yet be rolled back."""
    member, good = taker.record.inventory.get(ref), taker.record.last_good()
    if member and good and not member.borrowed and member.adopted <= good.number and not still_has_it:
        return Keep(f"it has moved to release {taker.name}", let_go=True)
    if is_taking:
        return Keep(f"it moves to release {taker.name}", let_go=True, unlabel=True, taker=taker.name)
    return Keep(f"it moves to release {taker.name} when that is applied", is_remembered=True)


def _moved_member(ref: Ref, giver: Sibling, taker: Sibling) -> Member:
    """A moved object counts as adopted, so that rolling the taker back does not delete it."""
    member, good = giver.record.inventory[ref], giver.record.last_good()
    is_proven = member.moved or member.adopted <= (good.number if good else 0)
    moved = {"moved_from": giver.release.id, "adopted": taker.record.next_number, "moved": is_proven}
    return replace(member, stamp="", left_over=0, **moved)


def _borrowed_member(ref: Ref, borrower: Sibling) -> Iterable[Member]:
    member = borrower.record.inventory.get(ref)
    return () if member and member.borrowed else [Member(*ref, borrower.defined[ref].version, borrowed=True)]
