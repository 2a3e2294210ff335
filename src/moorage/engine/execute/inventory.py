"""The only code that changes the inventory. It does no I/O. What is stored always covers all that may exist."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from moorage.engine.plan.model import Step
from moorage.engine.ssa.ownership import Ownership
from moorage.engine.ssa.request import Desired
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.release.record import Member


class Inventory:
    def __init__(self, members: Mapping[Ref, Member], revision: int, inherited: Iterable[Member] = ()) -> None:
        self._members, self._revision = dict(members), revision
        self._members |= {each.ref: replace(each, adopted=min(each.adopted, revision)) for each in inherited}
        self._recorded = frozenset(self._members)  # as the plan saw them
        self._unsent: set[Ref] = set()  # recorded ahead of a first write that has not been sent, or was refused

    @property
    def members(self) -> Mapping[Ref, Member]:
        return self._members

    def may_exist(self, ref: Ref) -> bool:
        return ref in self._members and ref not in self._unsent

    def intend(self, steps: Iterable[Step]) -> None:
        """Add the objects that these steps may create or adopt, and clear the digests of those they will change."""
        for step in steps:
            old = self._members.get(step.ref)
            if step.member:
                self.confirm(step.member)
            elif step.action.writes and old:
                borrowed, adopted = (old.borrowed, old.adopted) if step.live else (False, 0)
                known = {"uid": old.uid, "restored": old.restored, "borrowed": borrowed, "adopted": adopted}
                known |= {"moved": old.moved, "moved_from": old.moved_from}
                known["left_over"] = old.left_over if step.live else 0
                self._members[step.ref] = replace(step.desired.member, **known)
            elif step.action.writes:
                self._members[step.ref] = step.desired.member
                self._unsent.add(step.ref)
            # An object with our label and no inventory entry is left from a lost record, or from a delete that kept it.
            is_leftover = step.ownership is Ownership.OWNED and step.ref not in self._recorded
            if step.live and (is_leftover or step.ownership is Ownership.FOREIGN) and step.ref in self._members:
                self.adopt(step.desired)

    def adopt(self, desired: Desired) -> None:
        if not (desired.policy.hook and desired.ref.group_kind in kinds.RUN_ONCE):  # such a hook is made anew
            self._members[desired.ref] = replace(self._members[desired.ref], adopted=self._revision, moved=False)

    def letting_go(self, ref: Ref) -> None:
        """Date an adoption that is being undone to this revision, so that it stays unproven if the run is killed."""
        if (member := self._members[ref]).adopted:
            self._members[ref] = replace(member, adopted=max(member.adopted, self._revision))

    def leave_over(self, ref: Ref) -> None:
        """Note that this revision keeps an object for a sibling, so that no rollback to it deletes the object."""
        if not (member := self._members[ref]).left_over:
            self._members[ref] = replace(member, left_over=self._revision)

    def settle_adoptions(self) -> None:
        """Mark every adoption as final, before the revisions are forgotten. The unproven ones have been undone."""
        self._members = {ref: replace(each, adopted=0, moved=False, left_over=0) for ref, each in self._members.items()}

    def note_markers(self, objects: Iterable[Desired]) -> None:
        """Record the keep markers that are defined and not yet written. A written one is read from the live object."""
        for desired in objects:
            if member := self._members.get(desired.ref):
                policy = desired.policy
                unwritten = policy.write != "always" or not member.digest.startswith(desired.digest)
                on_prune, on_delete = unwritten and policy.keep_on_prune, unwritten and policy.keep_on_delete
                self._members[desired.ref] = replace(member, keep_on_prune=on_prune, keep_on_delete=on_delete)

    def sending(self, ref: Ref) -> bool:
        """Note that the object is about to be written, and return whether this is its first write."""
        is_first = ref in self._unsent
        self._unsent.discard(ref)
        return is_first

    def never_made(self, ref: Ref) -> None:
        self._unsent.add(ref)

    def confirm(self, member: Member) -> None:
        """Record that the object conforms to its definition."""
        old = self._members.get(member.ref)
        if old and old.adopted:
            member = replace(member, adopted=old.adopted, moved=old.moved)
        self._members[member.ref] = replace(member, left_over=old.left_over) if old and old.left_over else member
        self._unsent.discard(member.ref)

    def note_job(self, ref: Ref, *, finished: bool, started: bool) -> None:
        if ref in self._members:
            self._members[ref] = replace(self._members[ref], finished=finished, started=started)

    def remove(self, ref: Ref) -> None:
        """Forget an object that is gone, or that no longer belongs to the release."""
        del self._members[ref]

    def close(self) -> None:
        """Forget the objects that were never written, now that the run has ended."""
        while self._unsent:
            self._members.pop(self._unsent.pop(), None)

    def is_covered_by(self, stored: Mapping[Ref, Member], refs: Collection[Ref] = ()) -> bool:
        """Whether the stored inventory already has these members, or all if none is named, with the right ownership."""
        pairs = ((stored.get(ref), self._members[ref]) for ref in refs or self._members)
        return all(old and (old.borrowed, old.adopted) == (new.borrowed, new.adopted) for old, new in pairs)
