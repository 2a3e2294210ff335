"""Waiting until an object is ready, or until waiting is pointless."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from moorage.engine.agenda import Agenda
from moorage.engine.board import Board
from moorage.engine.diagnosis import ALL_PODS, Cause, Diagnosis
from moorage.engine.goals import Goal
from moorage.engine.grace import Grace
from moorage.engine.refusals import persist
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.tracker import Seen, Topic, Tracker
from moorage.health.judge import judge
from moorage.health.state import Health, State
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, labels_of, mapping_at, mappings_at
from moorage.manifest.paths import with_value

EXPLAIN_AFTER = 3.0  # most waits are over by then, and need no watch on pods and events
TICK = 1.0
SHORT_TICK = 0.1


class Ending(NamedTuple):
    state: State
    reason: str = ""
    details: tuple[str, ...] = ()


class Readiness:
    def __init__(self, session: Session, agenda: Agenda, board: Board, tracker: Tracker, grace: Grace) -> None:
        self.on_their_own: set[Ref] = set()  # waiting for something that no other object could give them
        self._session, self._agenda, self._board, self._tracker = session, agenda, board, tracker
        self._diagnosis = Diagnosis(session, tracker)
        self._grace = grace

    async def wait(
        self,
        node: Ref,
        goal: Goal | None,
        topic: Topic,
        live: Json,
        *,
        written: bool,
        on_news: Callable[[Json], object],
    ) -> Ending:
        ref, began = Ref.of(live), self._session.now()
        seen, fatal_since, written_at = Seen(live), None, began if written else None
        while True:
            health = await self._health(node, goal, seen)
            if health.state is State.FAILED and written and _is_old_verdict(seen, live):
                health = Health(State.PROGRESSING, "the new rollout has not been judged yet")
            in_grace = health.state is State.UNREPORTED and self._grace.lasts(node, topic.resource, written_at)
            if health.state.settled and not in_grace:
                return Ending(*health)
            if health.state is State.FAILED:
                return Ending(*health, (await self._diagnosis.explain(seen.object, fresh=True)).details)
            on_news(seen.object)
            now = self._session.now()
            cause = await self._explain(node, seen.object) if now - began > EXPLAIN_AFTER and not in_grace else Cause()
            fatal_since = (fatal_since or now) if cause.fatal else None
            if fatal_since and now - fatal_since >= (self._session.options.fail_after or float("inf")):
                return Ending(State.FAILED, health.reason, cause.details)
            waiting = Health(State.PROGRESSING, "no controller has reported on it yet") if in_grace else health
            self._board.report(ref, *waiting, cause.details)
            short = in_grace or self._agenda.graph.nodes[node].awaits_pods
            seen = await self._next(topic, seen.object, SHORT_TICK if short else TICK)

    async def explain_now(self, live: Json) -> tuple[str, ...]:
        """The cause, for a wait that a timeout ended before it was looked for."""
        try:
            async with asyncio.timeout(TICK):
                return (await self._diagnosis.explain(live)).details
        except TimeoutError:
            return ()

    async def _next(self, topic: Topic, live: Json, patience: float) -> Seen:
        return await persist(
            lambda: self._tracker.after(topic, live, patience), lambda e: self._board.retrying(Ref.of(live), e)
        )

    async def _explain(self, node: Ref, live: Json) -> Cause:
        cause = await self._diagnosis.explain(live)
        (self.on_their_own.add if cause.own_fault else self.on_their_own.discard)(node)
        return cause

    async def _health(self, node: Ref, goal: Goal | None, seen: Seen) -> Health:
        live = seen.object
        if seen.deleted or is_terminating(live):
            # A TTL can remove a Job the moment it ends, so its last state is its result.
            last = self._agenda.health(goal, with_value(live, ("metadata", "deletionTimestamp"), None))
            if node.group_kind == kinds.JOB and last.state in (State.READY, State.FAILED):
                return last
            if seen.deleted:
                return Health(State.FAILED, "was deleted before it became ready")
        health = self._agenda.health(goal, live)
        if health.state is State.READY and self._agenda.graph.nodes[node].awaits_pods:
            return await self._selected_pods(node, goal.definition.body if goal else live)
        return health

    async def _selected_pods(self, node: Ref, service: Json) -> Health:
        selector = mapping_at(service, "spec", "selector").items()
        feed = await self._tracker.feed(ALL_PODS, node.namespace)
        pods = [p for p in feed.present() if p["metadata"]["namespace"] == node.namespace and not is_terminating(p)]
        states = [judge(pod).state for pod in pods if selector and selector <= labels_of(pod).items()]
        ready = states.count(State.READY)
        percent = max((e.percent for e in self._agenda.graph.edges if e.parent == node), default=100)
        state = State.READY if ready * 100 >= len(states) * percent else State.PROGRESSING
        return Health(state, f"{ready} of {len(states)} selected pods ready")


def _is_old_verdict(seen: Seen, written: Json) -> bool:
    """A Deployment that goes back to an earlier ReplicaSet keeps its exceeded deadline for a while."""
    if seen.deleted or is_terminating(seen.object) or Ref.of(written).group_kind != kinds.DEPLOYMENT:
        return False
    before, now = (mappings_at(each, "status", "conditions") for each in (written, seen.object))
    return any(condition in now for condition in before if condition.get("reason") == "ProgressDeadlineExceeded")
