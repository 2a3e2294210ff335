"""The only code that changes the inventory. No I/O. What is stored always covers everything that may exist."""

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
        """Cover what these steps may create or adopt, and withdraw the evidence about what they will change."""
        for step in steps:
            old = self._members.get(step.ref)
            if step.member:
                self.confirm(step.member)
            elif step.action.writes and old:
                borrowed, adopted = (old.borrowed, old.adopted) if step.live else (False, 0)
                known = {"uid": old.uid, "restored": old.restored, "borrowed": borrowed, "adopted": adopted}
                known |= {"moved": old.moved, "moved_from": old.moved_from}
                self._members[step.ref] = replace(step.desired.member, **known)
            elif step.action.writes:
                self._members[step.ref] = step.desired.member
                self._unsent.add(step.ref)
            # One that has our label and no line is a leftover, of a lost record or of a delete that kept it.
            is_leftover = step.ownership is Ownership.OWNED and step.ref not in self._recorded
            if step.live and (is_leftover or step.ownership is Ownership.FOREIGN) and step.ref in self._members:
                self.adopt(step.desired)

    def adopt(self, desired: Desired) -> None:
        if not (desired.policy.hook and desired.ref.group_kind in kinds.RUN_ONCE):  # it is ours once it is remade
            self._members[desired.ref] = replace(self._members[desired.ref], adopted=self._revision, moved=False)

    def letting_go(self, ref: Ref) -> None:
        """An adoption is about to be undone. If the run is cut short, no earlier revision may seem to prove it."""
        if (member := self._members[ref]).adopted:
            self._members[ref] = replace(member, adopted=max(member.adopted, self._revision))

    def settle_adoptions(self) -> None:
        """The revisions are about to be forgotten. Whatever they did not prove to be the release's has been let go."""
        self._members = {ref: replace(member, adopted=0, moved=False) for ref, member in self._members.items()}

    def note_markers(self, objects: Iterable[Desired]) -> None:
        """A keep marker counts once it is defined. One that has reached its object is read from there."""
        for desired in objects:
            if member := self._members.get(desired.ref):
                policy = desired.policy
                unwritten = policy.write != "always" or not member.digest.startswith(desired.digest)
                on_prune, on_delete = unwritten and policy.keep_on_prune, unwritten and policy.keep_on_delete
                self._members[desired.ref] = replace(member, keep_on_prune=on_prune, keep_on_delete=on_delete)

    def sending(self, ref: Ref) -> bool:
        """Its write is about to go out. Says whether that is its first."""
        is_first = ref in self._unsent
        self._unsent.discard(ref)
        return is_first

    def never_made(self, ref: Ref) -> None:
        self._unsent.add(ref)

    def confirm(self, member: Member) -> None:
        """The object conforms."""
        old = self._members.get(member.ref)
        self._members[member.ref] = (
            replace(member, adopted=old.adopted, moved=old.moved) if old and old.adopted else member
        )
        self._unsent.discard(member.ref)

    def note_job(self, ref: Ref, *, finished: bool, started: bool) -> None:
        if ref in self._members:
            self._members[ref] = replace(self._members[ref], finished=finished, started=started)

    def remove(self, ref: Ref) -> None:
        """It is gone, or no longer the release's."""
        del self._members[ref]

    def close(self) -> None:
        """Nothing more will be sent."""
        while self._unsent:
            self._members.pop(self._unsent.pop(), None)

    def is_covered_by(self, stored: Mapping[Ref, Member], refs: Collection[Ref] = ()) -> bool:
        """Whether that already names these members, or all, and rightly says whose they are."""
        pairs = ((stored.get(ref), self._members[ref]) for ref in refs or self._members)
        return all(old and (old.borrowed, old.adopted) == (new.borrowed, new.adopted) for old, new in pairs)
