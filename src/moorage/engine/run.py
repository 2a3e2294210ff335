"""What the commands that write have in common: the lock, the deadline, the revision, and an orderly end."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from moorage.engine.agenda import Agenda, refuse_problems
from moorage.engine.board import Board
from moorage.engine.converge import Convergence
from moorage.engine.events import Finished, Notice
from moorage.engine.ledger import Ledger
from moorage.engine.outcomes import planned
from moorage.engine.planner import Desire, hook_agenda
from moorage.engine.refusals import persist
from moorage.engine.removal import Remover
from moorage.engine.results import Command, Result
from moorage.engine.session import Session
from moorage.engine.tracker import Tracker
from moorage.errors import ClusterError, InputError, MoorageError
from moorage.health.state import State
from moorage.release.applyset import parent_name
from moorage.release.lock import Lock, LockError, hold
from moorage.release.revision import Revision

CHANGES_NAMED = 12
CLOSING_TIME = 60.0  # for the last write to the record, which the timeout does not cut short
CLOSING_TIME_INTERRUPTED = 5.0


class Run:
    """One plan being carried out."""

    def __init__(self, session: Session, command: Command, plan: Result) -> None:
        self.session, self.command, self.plan = session, command, plan
        self.board = Board(session, plan.objects)
        self.ledger = Ledger(session)
        self.tracker = Tracker(session, {outcome.ref.namespace for outcome in plan.objects})
        self.remover = Remover(session, self.ledger, self.board, self.tracker)
        self.error = ""
        self.rolled_back_to: int | None = None
        self.success = "deployed"  # what its revision is called if all goes well
        self._revision = session.record.latest.number if session.record.latest else None
        self._revising = False

    @property
    def result(self) -> Result:
        return self.session.result(
            self.command,
            self.board.outcomes.values(),
            error=self.session.scrub(self.error),
            rolled_back_to=self.rolled_back_to,
            revision=self._revision,
            **{field: getattr(self.plan, field) for field in ("notes", "digest", "graph")},
        )

    async def begin(self, operation: str, **fields: Any) -> None:
        """Store the inventory as intended and, if there is an operation, its revision as pending."""
        session = self.session
        if operation:
            revision = _revision(session, self.plan, operation, await session.client.whoami())
            fields["revisions"] = (*map(_ended, session.record.revisions), revision)
        elif self.ledger.is_covered:  # so a repair goes ahead even if what it mends is a webhook over Secrets
            return
        await self.ledger.save(**fields)
        self._revising, self._revision = bool(operation), self.plan.revision

    @asynccontextmanager
    async def recording(self, lock: Lock) -> AsyncIterator[dict[str, Any]]:
        """Store how the block ended, however it does, along with the record's fields that it puts in the dict."""
        fields: dict[str, Any] = {}
        try:
            yield fields
        except (asyncio.CancelledError, Exception):
            if not lock.lost:
                with suppress(ClusterError, TimeoutError):  # the stored inventory covers everything as it is
                    await asyncio.wait_for(self._end("interrupted", fields), CLOSING_TIME_INTERRUPTED)
            raise
        async with self.attempting(asyncio.get_running_loop().time() + CLOSING_TIME):
            await self._end(self.success if self.result.ok else "failed", fields)
            await self.session.store.sweep()

    @asynccontextmanager
    async def attempting(self, deadline: float) -> AsyncIterator[None]:
        """A timeout or an error that no one object is to blame for ends the block, and becomes the run's error."""
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            self.error = self.error or f"timed out after {self.session.options.timeout:g} s"
        except MoorageError as error:
            self.error = self.error or str(error)

    async def converge(self, agenda: Agenda) -> bool:
        """Whether every object settled."""
        await Convergence(self.session, agenda, self.ledger, self.board, self.tracker).run()
        await self._clear_hooks(agenda)
        concerned = [step.goal.ref for step in agenda.steps.values()] + [ref for ref, _ in agenda.existing.values()]
        return all(self.board.outcomes[ref].settled for ref in concerned)

    async def run_hooks(self, desire: Desire, moment: str) -> bool:
        agenda = await hook_agenda(self.session, desire, moment)
        if not agenda.steps:
            return True
        refuse_problems(self.session, agenda)
        self.board.outcomes.update((outcome.ref, outcome) for outcome in planned(self.session, agenda))
        self.ledger.intend(agenda.steps.values())
        await self.ledger.save()
        return await self.converge(agenda)

    async def _clear_hooks(self, agenda: Agenda) -> None:
        for goal in {step.goal.ref: step.goal for step in agenda.steps.values() if step.goal.policy.hook}.values():
            hook, state = goal.policy.hook, self.board.outcomes[goal.ref].state
            member = self.ledger.members.get(goal.ref)
            due = hook and {State.READY: hook.delete_on_success, State.FAILED: hook.delete_on_failure}.get(state)
            if due and member and member.uid:
                await self.session.client.delete(goal.resource, *goal.ref[2:], uid=member.uid)
                del self.ledger.members[goal.ref]

    async def _end(self, result: str, fields: dict[str, Any]) -> None:
        self.ledger.drop_unborn()
        if self._revising:
            *earlier, latest = self.session.record.revisions
            fields["revisions"] = (*earlier, msgspec.structs.replace(latest, result=result))
        elif not fields and self.ledger.members == self.session.record.inventory:
            return
        await persist(lambda: self.ledger.save(**fields), lambda _: None)


class Stage:
    """Holds the run that a command reports on, so that every way out ends in a Finished event."""

    def __init__(self, session: Session, command: Command) -> None:
        self._session, self._command = session, command
        self._confirmed: set[object] = set()
        self.run: Run | None = None

    async def propose(self, plan: Result) -> Run:
        """Ask about the plan, unless all that it writes was agreed to already."""
        confirm = self._session.options.confirm
        writes = {(o.ref, o.action, repr(o.changes)) for o in plan.objects if confirm and o.action and o.action.writes}
        if confirm and plan.changed and not writes <= self._confirmed:
            with self._session.clock_stopped():
                if not await asyncio.to_thread(confirm, plan):
                    raise InputError("cancelled; nothing was changed")
            self._confirmed = set(writes)
        self.run = Run(self._session, self._command, plan)
        return self.run

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[tuple[Lock, bool]]:
        """The lock, and whether another run has been at the release since it was observed."""
        session = self._session

        def on_wait(holder: str) -> None:
            session.emit(Notice(f"waiting for the lock on release {session.name}, held by {holder}"))

        name = parent_name(session.name)
        async with hold(session.client, session.namespace, name, deadline=session.deadline(), on_wait=on_wait) as lock:
            yield lock, lock.waited or await session.store.is_stale()

    async def perform(self, work: Callable[[], Awaitable[None]]) -> Result:
        try:
            await work()
        except LockError as error:
            if not self.run:
                raise
            self.run.error = str(error)
        except asyncio.CancelledError:
            if self.run:
                self._session.emit(Finished(replace(self.run.result, interrupted=True)))
            raise
        assert self.run
        result = self.run.result
        self._session.emit(Finished(result))
        return result


def _ended(revision: Revision) -> Revision:
    """A revision that is still pending when the next run has the lock was cut short."""
    return msgspec.structs.replace(revision, result="interrupted") if revision.result == "pending" else revision


def _revision(session: Session, plan: Result, operation: str, by: str) -> Revision:
    acting = [o for o in plan.objects if o.action]
    return Revision(
        release=session.name,
        namespace=session.namespace,
        number=session.record.latest.number + 1 if session.record.latest else 1,
        operation=operation,
        result="pending",
        by=by,
        at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        objects=sum(o.action not in ("delete", "keep") for o in acting),
        changes=dict(Counter(str(o.action) for o in acting)),
        changed=tuple([f"{o.action} {o.ref}" for o in acting if o.action and o.action.writes][:CHANGES_NAMED]),
        digest=plan.digest,
    )
