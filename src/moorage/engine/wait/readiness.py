"""Waiting until an object is ready, or until waiting is pointless."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.plan.model import HealthCheck
from moorage.engine.progress import Progress
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.ssa.request import Desired
from moorage.engine.wait.diagnosis import ALL_PODS, Cause, Diagnosis
from moorage.engine.wait.grace import Grace
from moorage.engine.wait.informers import Informers, Seen, Topic
from moorage.graph.model import Graph
from moorage.health.judge import judge
from moorage.health.state import Health, State
from moorage.kube.retry import retry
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
    def __init__(
        self,
        context: Context,
        graph: Graph,
        health: HealthCheck,
        progress: Progress,
        informers: Informers,
        grace: Grace,
    ) -> None:
        self.on_their_own: set[Ref] = set()  # waiting for something that no other object could give them
        self._context, self._graph, self._judge = context, graph, health
        self._progress, self._informers = progress, informers
        self._diagnosis = Diagnosis(context, informers)
        self._grace = grace

    async def wait(
        self,
        node: Ref,
        desired: Desired | None,
        topic: Topic,
        live: Json,
        *,
        written: bool,
        on_news: Callable[[Json], object],
    ) -> Ending:
        ref, began = Ref.of(live), self._context.clock.now()
        seen, fatal_since, written_at = Seen(live), None, began if written else None
        while True:
            health = await self._health(node, desired, seen)
            if health.state is State.FAILED and written and _is_old_verdict(seen, live):
                health = Health(State.PROGRESSING, "the new rollout has not been judged yet")
            in_grace = health.state is State.UNREPORTED and self._grace.lasts(node, topic.resource, written_at)
            if health.state.settled and not in_grace:
                return Ending(*health)
            if health.state is State.FAILED:
                return Ending(*health, (await self._diagnosis.explain(seen.object, fresh=True)).details)
            on_news(seen.object)
            now = self._context.clock.now()
            cause = await self._explain(node, seen.object) if now - began > EXPLAIN_AFTER and not in_grace else Cause()
            fatal_since = (fatal_since or now) if cause.fatal else None
            if fatal_since and now - fatal_since >= (self._context.options.fail_after or float("inf")):
                return Ending(State.FAILED, health.reason, cause.details)
            waiting = Health(State.PROGRESSING, "no controller has reported on it yet") if in_grace else health
            self._progress.report(ref, *waiting, cause.details)
            short = in_grace or self._graph.nodes[node].awaits_pods
            seen = await self._next(topic, seen.object, SHORT_TICK if short else TICK)

    async def explain_now(self, live: Json) -> tuple[str, ...]:
        """The cause, for a wait that a timeout ended before it was looked for."""
        try:
            async with asyncio.timeout(TICK):
                return (await self._diagnosis.explain(live)).details
        except TimeoutError:
            return ()

    async def _next(self, topic: Topic, live: Json, patience: float) -> Seen:
        return await retry(
            lambda: self._informers.after(topic, live, patience), lambda e: self._progress.retrying(Ref.of(live), e)
        )

    async def _explain(self, node: Ref, live: Json) -> Cause:
        cause = await self._diagnosis.explain(live)
        (self.on_their_own.add if cause.own_fault else self.on_their_own.discard)(node)
        return cause

    async def _health(self, node: Ref, desired: Desired | None, seen: Seen) -> Health:
        live = seen.object
        if seen.deleted or is_terminating(live):
            # A TTL can remove a Job the moment it ends, so its last state is its result.
            last = self._judge(desired, with_value(live, ("metadata", "deletionTimestamp"), None))
            if node.group_kind == kinds.JOB and last.state in (State.READY, State.FAILED):
                return last
            if seen.deleted:
                return Health(State.FAILED, "was deleted before it became ready")
        health = self._judge(desired, live)
        if health.state is State.READY and self._graph.nodes[node].awaits_pods:
            return await self._selected_pods(node, desired.body if desired else live)
        return health

    async def _selected_pods(self, node: Ref, service: Json) -> Health:
        selector = mapping_at(service, "spec", "selector").items()
        informer = await self._informers.of(ALL_PODS, node.namespace)
        pods = [p for p in informer.present() if p["metadata"]["namespace"] == node.namespace and not is_terminating(p)]
        states = [judge(pod).state for pod in pods if selector and selector <= labels_of(pod).items()]
        ready = states.count(State.READY)
        percent = max((e.percent for e in self._graph.edges if e.parent == node), default=100)
        state = State.READY if ready * 100 >= len(states) * percent else State.PROGRESSING
        return Health(state, f"{ready} of {len(states)} selected pods ready")


def _is_old_verdict(seen: Seen, written: Json) -> bool:
    """A Deployment that goes back to an earlier ReplicaSet keeps its exceeded deadline for a while."""
    if seen.deleted or is_terminating(seen.object) or Ref.of(written).group_kind != kinds.DEPLOYMENT:
        return False
    before, now = (mappings_at(each, "status", "conditions") for each in (written, seen.object))
    return any(condition in now for condition in before if condition.get("reason") == "ProgressDeadlineExceeded")
