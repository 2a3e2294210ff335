"""Carrying out one step: the writes that bring an object to its goal."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from moorage.engine.board import Board
from moorage.engine.catalog import resolve
from moorage.engine.drafts import draft
from moorage.engine.gates import Gates
from moorage.engine.goals import Goal
from moorage.engine.ledger import Ledger
from moorage.engine.ownership import Tenure, is_terminating, not_ours, tenure_of, uid_of
from moorage.engine.paths import with_value
from moorage.engine.refusals import is_forbidden, persist
from moorage.engine.removal import erase
from moorage.engine.results import Action
from moorage.engine.session import Session
from moorage.engine.steps import IRREPLACEABLE, Step, conforming
from moorage.engine.tracker import Tracker
from moorage.engine.trial import Trials
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref

T = TypeVar("T")


class Writer:
    def __init__(self, session: Session, ledger: Ledger, board: Board, tracker: Tracker) -> None:
        self._session, self._ledger, self._board, self._tracker = session, ledger, board, tracker
        self._client, self._id = session.client, session.store.id
        self._gates = Gates(session)

    async def checked(self, step: Step) -> Step:
        """The step as it turns out now that its prerequisites hold."""
        if step.goal.resource.plural and not step.put_off:
            return step

        async def check() -> Step:
            goal = replace(step.goal, resource=await resolve(self._session, step.goal.resource))
            found = await Trials(self._session).assess(goal)
            if found.error:
                self._board.note(goal.ref, notes=found.notes)
                raise found.error
            return found

        step = await self._persist(step.goal, check)
        if step.member:
            self._ledger.members[step.goal.ref] = step.member
            self._ledger.unborn.discard(step.goal.ref)
        self._board.note(step.goal.ref, action=step.action, changes=step.changes, notes=step.notes)
        return step

    async def write(self, step: Step, *, webhooks: Collection[Ref], priority: int, afresh: bool) -> Json:
        """Write it and return the server's reply. `afresh` first deletes what an earlier attempt left."""
        goal, live = step.goal, step.live
        if webhooks:
            await self._gates.enter(goal, webhooks, lambda error: self._board.retrying(goal.ref, error))
        if goal.ref.group_kind in (kinds.JOB, kinds.POD):  # it may come and go before a later watch would start
            with suppress(ClusterError):
                await self._tracker.feed(self._tracker.members(goal.resource), goal.ref.namespace)
        remake = bool(goal.policy.hook) or (afresh and goal.ref.group_kind not in IRREPLACEABLE)
        if remake or step.action is Action.REPLACE or is_terminating(live):
            await self._make_room(goal, delete=remake or step.action is Action.REPLACE)
            live = None
        was_unborn = goal.ref in self._ledger.unborn
        self._ledger.unborn.discard(goal.ref)
        try:
            live = await self._apply(goal, live, priority)
        except ClusterError:
            if was_unborn and await self._was_never_made(goal):
                self._ledger.unborn.add(goal.ref)
            raise
        self._gates.written(goal.ref)
        return live

    async def _make_room(self, goal: Goal, *, delete: bool) -> None:
        live = await self._persist(goal, lambda: self._read(goal))
        if live and (delete or is_terminating(live)):
            if not is_terminating(live):
                self._tenure(goal, live)
            await erase(self._session, self._board, self._tracker, goal.resource, live)

    async def _apply(self, goal: Goal, known: Json | None, priority: int) -> Json:
        """The first attempt trusts what the plan saw, and says so to the server. Later ones look again."""
        attempts = 0

        async def attempt() -> Json:
            nonlocal attempts
            attempts += 1
            live = known if attempts == 1 else await self._read(goal)
            tenure = self._tenure(goal, live) if live else Tenure.OURS
            request = draft(goal, live, tenure, self._id)
            body = request.body
            if live and request.takeover:
                metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": request.takeover}
                live = await self._client.patch(goal.resource, *goal.ref[2:], {"metadata": metadata}, priority=priority)
            if live:
                body = with_value(body, ("metadata", "uid"), uid_of(live))
                if request.pinned:
                    body = with_value(body, ("metadata", "resourceVersion"), live["metadata"]["resourceVersion"])
            try:
                reply = await self._client.apply(
                    goal.resource, body, manager=request.manager, metadata_only=not goal.needs_status, priority=priority
                )
            except ApiError as error:
                if live and "metadata.uid" in error.message:  # someone made it anew since it was read
                    return await attempt()
                raise
            tenure = Tenure.OURS if tenure is Tenure.FOREIGN else tenure
            self._ledger.members[goal.ref] = conforming(goal, reply, tenure, self._id)
            return reply

        return await self._persist(goal, attempt)

    def _tenure(self, goal: Goal, live: Json) -> Tenure:
        tenure = tenure_of(live, self._ledger.members.get(goal.ref), self._id)
        if tenure is Tenure.FOREIGN and not self._session.options.adopt:
            raise ClusterError(not_ours(live))
        return tenure

    async def _was_never_made(self, goal: Goal) -> bool:
        """A refusal may follow an attempt that went through unheard, so look."""
        try:
            return await self._read(goal) is None
        except ClusterError as error:
            return is_forbidden(error)

    async def _read(self, goal: Goal) -> Json | None:
        return await self._client.get(goal.resource, goal.ref.namespace, goal.ref.name)

    async def _persist(self, goal: Goal, attempt: Callable[[], Awaitable[T]]) -> T:
        return await persist(attempt, lambda error: self._board.retrying(goal.ref, error))
