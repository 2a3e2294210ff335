"""Carrying out one step: the writes that bring an object to its goal."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from moorage.engine.board import Board
from moorage.engine.catalog import resolve
from moorage.engine.contents import CONTAINERS
from moorage.engine.drafts import Draft, draft
from moorage.engine.gates import Gates
from moorage.engine.goals import Goal
from moorage.engine.guards import holds_data
from moorage.engine.ledger import Ledger
from moorage.engine.refusals import is_forbidden, is_transient, persist
from moorage.engine.removal import erase
from moorage.engine.replacing import try_successor
from moorage.engine.results import Action
from moorage.engine.session import Session
from moorage.engine.ssa.managers import entries
from moorage.engine.ssa.ownership import BUILT_INTO_NAMESPACES, Tenure, is_terminating, not_ours, tenure_of, uid_of
from moorage.engine.steps import Step, conforming
from moorage.engine.tracker import Tracker
from moorage.engine.trial import Trials
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.manifest.paths import value_at, with_value

T = TypeVar("T")

# An apply ignores the resourceVersion if it creates the object. No object has this one, so it means "only if absent".
ONLY_IF_ABSENT = "1"
_VERSION = ("metadata", "resourceVersion")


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
        # Deleting one of these takes data or other objects with it, so a retry never does.
        irreplaceable = goal.ref.group_kind in CONTAINERS or holds_data(goal.definition.body)
        remake = bool(goal.policy.hook) or (afresh and not irreplaceable)
        if remake or step.action is Action.REPLACE or is_terminating(live):
            await self._make_room(goal, delete=remake or step.action is Action.REPLACE)
            live = None
        was_unborn = goal.ref in self._ledger.unborn
        self._ledger.unborn.discard(goal.ref)
        try:
            live = await self._apply(step, live, priority)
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
                await self._persist(goal, lambda: try_successor(self._session, goal, live))
            await erase(self._session, self._board, self._tracker, goal.resource, live)

    async def _apply(self, step: Step, known: Json | None, priority: int) -> Json:
        """The first attempt trusts what the plan saw, and says so to the server. Later ones look again."""
        goal, attempts = step.goal, 0

        async def attempt() -> Json:
            nonlocal attempts
            attempts += 1
            live = known if attempts == 1 else await self._read(goal)
            if live and not known and goal.policy.write == "if-absent":  # it has come since the plan
                tenure = tenure_of(live, self._ledger.members.get(goal.ref), self._id)
                self._ledger.members[goal.ref] = conforming(goal, live, tenure, self._id)
                return live
            tenure = self._tenure(goal, live) if live else Tenure.OURS
            request = draft(goal, live, tenure, self._id, step.takeover)
            if guarded := attempts == 1 and not live and not self._is_expected(goal.ref):
                request = request._replace(body=with_value(request.body, _VERSION, ONLY_IF_ABSENT))
            try:
                reply = await (
                    self._update(goal, request, live, priority) if live else self._send(goal, request, priority)
                )
            except ApiError as error:
                appeared = guarded and (error.status == 409 or "resourceVersion" in error.message)
                if appeared or (live and "metadata.uid" in error.message):  # someone made it since it was read
                    return await attempt()
                raise
            tenure = Tenure.OURS if tenure is Tenure.FOREIGN else tenure
            self._ledger.members[goal.ref] = conforming(goal, reply, tenure, self._id)
            return reply

        return await self._persist(goal, attempt)

    async def _update(self, goal: Goal, request: Draft, live: Json, priority: int) -> Json:
        taken = await self._set_managers(goal, live, request.takeover, priority) if request.takeover else live
        body = with_value(request.body, ("metadata", "uid"), uid_of(live))
        if request.pinned:
            body = with_value(body, _VERSION, value_at(taken, _VERSION))
        try:
            return await self._send(goal, request._replace(body=body), priority)
        except ClusterError as error:
            if request.takeover and not is_transient(error):  # or every later apply would try to remove those fields
                with suppress(ClusterError):
                    await self._set_managers(goal, taken, entries(live), priority)
            raise

    async def _set_managers(self, goal: Goal, live: Json, managed: list[Json], priority: int) -> Json:
        metadata = {"resourceVersion": value_at(live, _VERSION), "managedFields": managed}
        return await self._client.patch(goal.resource, *goal.ref[2:], {"metadata": metadata}, priority=priority)

    async def _send(self, goal: Goal, request: Draft, priority: int) -> Json:
        return await self._client.apply(
            goal.resource, request.body, manager=request.manager, metadata_only=not goal.needs_status, priority=priority
        )

    def _is_expected(self, ref: Ref) -> bool:
        """Whether this very run brings it about before its turn: the release's Namespace, and what a new one gets."""
        is_home = ref.group_kind == kinds.NAMESPACE and ref.name == self._session.namespace
        return is_home or (ref.group_kind, ref.name) in BUILT_INTO_NAMESPACES

    def _tenure(self, goal: Goal, live: Json) -> Tenure:
        tenure = tenure_of(live, self._ledger.members.get(goal.ref), self._id)
        if tenure is Tenure.FOREIGN and not self._session.options.adopt:
            raise ClusterError(not_ours(live))
        return tenure

    async def _was_never_made(self, goal: Goal) -> bool:
        """A refusal may follow an attempt that went through unheard, so look."""
        try:
            live = await self._read(goal)
        except ClusterError as error:
            return is_forbidden(error)
        return live is None or tenure_of(live, self._ledger.members.get(goal.ref), self._id) is Tenure.FOREIGN

    async def _read(self, goal: Goal) -> Json | None:
        live = await self._client.get(goal.resource, goal.ref.namespace, goal.ref.name)
        if live and goal.ref.group_kind == kinds.SECRET:
            self._session.scrub.learn(live)
        return live

    async def _persist(self, goal: Goal, attempt: Callable[[], Awaitable[T]]) -> T:
        return await persist(attempt, lambda error: self._board.retrying(goal.ref, error))
