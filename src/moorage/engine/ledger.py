"""The inventory while a run changes it. What is stored always covers everything that may exist."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from moorage.engine.goals import Goal
from moorage.engine.session import Session
from moorage.engine.steps import Step
from moorage.manifest.definition import Ref
from moorage.release.record import Member


class Ledger:
    def __init__(self, session: Session) -> None:
        self.members: dict[Ref, Member] = dict(session.record.inventory)
        self.unborn: set[Ref] = set()  # recorded ahead of a create that has not been sent, or was refused for good
        self._session = session

    def intend(self, steps: Iterable[Step]) -> None:
        """Cover what these steps may create, and withdraw the evidence about what they will change."""
        for step in steps:
            ref = step.goal.ref
            if step.member:
                self.members[ref] = step.member
            elif step.action.writes and (old := self.members.get(ref)):
                self.members[ref] = msgspec.structs.replace(step.goal.member, uid=old.uid, borrowed=old.borrowed)
                if old.borrowed and not step.live:
                    self.members[ref] = step.goal.member
            elif step.action.writes:
                self.members[ref] = step.goal.member
                self.unborn.add(ref)

    def note_markers(self, goals: Mapping[Ref, Goal]) -> None:
        """A keep marker counts once it is defined, even on an object that this run does not write."""
        for ref in goals.keys() & self.members.keys():
            self.members[ref] = goals[ref].with_markers(self.members[ref])

    @property
    def is_covered(self) -> bool:
        """Whether the stored inventory already names every member, and rightly says whose it is."""
        stored = self._session.record.inventory
        return all(ref in stored and stored[ref].borrowed == member.borrowed for ref, member in self.members.items())

    def drop_unborn(self) -> None:
        while self.unborn:
            self.members.pop(self.unborn.pop(), None)

    async def save(self, **fields: Any) -> None:
        """Store the inventory, and these other fields of the record."""
        session = self._session
        record = replace(session.record, inventory=dict(self.members), **fields).trimmed(session.options.keep_revisions)
        await session.store.save(record)
        session.record = record
