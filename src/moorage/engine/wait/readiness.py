"""Waiting until an object is ready, or until waiting is pointless."""

import asyncio
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.plan.model import HealthCheck
from moorage.engine.progress import Progress
from moorage.engine.ssa.managers import applied_by
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.ssa.request import Desired
from moorage.engine.wait.diagnosis import ALL_PODS, Cause, Diagnosis
from moorage.engine.wait.grace import Grace
from moorage.engine.wait.informers import Informers, Seen, Topic
from moorage.engine.wait.uptime import Uptime, discounted
from moorage.graph.model import Graph
from moorage.health.fields import count_at
from moorage.health.judge import judge
from moorage.health.state import Health, State
from moorage.health.vocabulary import runs_once
from moorage.health.workloads import LONG_RUNNING
from moorage.kube.retry import retry
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, labels_of, mapping_at, mappings_at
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
        diagnosis: Diagnosis,
    ) -> None:
        self.on_their_own: set[Ref] = set()  # nodes whose wait no other object could end
        self._context, self._graph, self._judge = context, graph, health
        self._progress, self._informers = progress, informers
        self._grace, self._diagnosis = grace, diagnosis

    async def wait(
        self,
        node: Ref,
        desired: Desired | None,
        topic: Topic,
        live: Json,
        *,
        written: bool,
        since: str,
        on_news: Callable[[Json], object],
    ) -> Ending:
        """`since` is the server's time of the run's first write, if the run wrote this object or one that it needs."""
        ref, began = Ref.of(live), self._context.clock.now()
        is_as_it_was = not written and not self._graph.nodes[node].awaits_pods
        if is_as_it_was and (health := self._judge(desired, live)).state is State.READY:
            on_news(live)
            return Ending(*health)  # so an unchanged release watches no pods
        seen, fatal_since, written_at = Seen(live), None, began if written else None
        uptime = Uptime(self._context.clock, applied_by(live).get("time", "") if written else "")
        fail_after = self._context.options.fail_after or inf
        judged_anew = began + max(fail_after, count_at(live, "spec", "progressDeadlineSeconds"))
        while True:
            health, counted, doubtful = await self._health(node, desired, seen, uptime)
            now = self._context.clock.now()
            if health.state is State.FAILED and since and now < judged_anew and _is_stale_failure(seen, live):
                health = Health(State.PROGRESSING, f"not judged again yet; before this run: {health.reason}")
            if health.state is State.FAILED:
                return Ending(*health, (await self._diagnosis.explain(seen.object, since=since)).details)
            on_news(counted)
            in_grace = health.state is State.UNREPORTED and self._grace.lasts(node, topic.resource, written_at)
            if health.state.settled and not in_grace:
                return Ending(*health)
            cause = Cause()
            if now - began > EXPLAIN_AFTER and not in_grace:
                cause = await self._diagnosis.explain(seen.object, doubtful=doubtful, since=since)
                (self.on_their_own.add if cause.own_fault else self.on_their_own.discard)(node)
            if cause.fatal:
                fatal_since = fatal_since or now
                if now - fatal_since >= fail_after:
                    return Ending(State.FAILED, health.reason, cause.details)
            elif not (doubtful and uptime.has_restarted):  # a crash loop stays fatal between two crashes
                fatal_since = None
            waiting = Health(State.PROGRESSING, "no controller has reported on it yet") if in_grace else health
            self._progress.report(ref, *waiting, cause.details)
            short = in_grace or self._graph.nodes[node].awaits_pods or counted != seen.object
            seen = await self._next(topic, seen.object, SHORT_TICK if short else TICK)

    async def stay_ready(self, node: Ref, desired: Desired, topic: Topic, live: Json) -> Ending:
        """Watch a ready workload for `stable_for`. While it is being scaled, only a restart counts against it."""
        clock, seconds = self._context.clock, self._context.options.stable_for
        seen, uptime, end = Seen(live), Uptime(clock), clock.now() + seconds
        self._grace.idle.add(node)
        while True:
            health, _, doubtful = await self._health(node, desired, seen, uptime)
            is_scaled = _wanted_pods(seen.object) != _wanted_pods(live) and health.state is State.PROGRESSING
            if uptime.has_restarted or not (health.state.settled or is_scaled):
                cause = await self._diagnosis.explain(seen.object, doubtful=doubtful)
                why = "a container restarted" if uptime.has_restarted else health.reason
                return Ending(State.FAILED, f"did not stay ready for {seconds:g} s: {why}", cause.details)
            if clock.now() >= end:
                return Ending(State.READY)
            self._progress.report(desired.ref, State.PROGRESSING, f"ready, and has to stay so for {seconds:g} s")
            seen = await self._next(topic, seen.object, min(TICK, end - clock.now()))

    async def explain_now(self, live: Json) -> tuple[str, ...]:
        """Look up the cause of a wait that timed out before its cause was looked for."""
        try:
            async with asyncio.timeout(TICK):
                return (await self._diagnosis.explain(live)).details
        except TimeoutError:
            return ()

    async def _next(self, topic: Topic, live: Json, patience: float) -> Seen:
        return await retry(
            lambda: self._informers.after(topic, live, patience), lambda e: self._progress.retrying(Ref.of(live), e)
        )

    async def _health(
        self, node: Ref, desired: Desired | None, seen: Seen, uptime: Uptime
    ) -> tuple[Health, Json, list[Json]]:
        """The object's health, the object as it was judged, and the pods that did not count as ready."""
        live = seen.object
        if seen.deleted or is_terminating(live):
            # A TTL can remove a Job the moment it ends, so its last state is its result.
            last = self._judge(desired, with_value(live, ("metadata", "deletionTimestamp"), None))
            if node.group_kind == kinds.JOB and last.state in (State.READY, State.FAILED):
                return last, live, []
            if seen.deleted:
                return Health(State.FAILED, "was deleted before it became ready"), live, []
        if self._graph.nodes[node].awaits_pods and self._judge(desired, live).state is State.READY:
            return await self._selected_pods(node, desired.body if desired else live, uptime), live, []
        doubtful = []
        if Ref.of(live).group_kind in LONG_RUNNING:
            pods = await self._diagnosis.pods_of(live)
            live = discounted(live, pods, doubtful := uptime.look(pods))
        return self._judge(desired, live), live, doubtful

    async def _selected_pods(self, node: Ref, service: Json, uptime: Uptime) -> Health:
        selector = mapping_at(service, "spec", "selector").items()
        informer = await self._informers.of(ALL_PODS, node.namespace)
        pods = [p for p in informer.present() if p["metadata"]["namespace"] == node.namespace and not is_terminating(p)]
        pods = [pod for pod in pods if selector and selector <= labels_of(pod).items()]
        doubtful = uptime.look(pods)
        ready = sum(judge(pod).state is State.READY and pod not in doubtful for pod in pods)
        percent = max((e.percent for e in self._graph.edges if e.parent == node), default=100)
        state = State.READY if ready * 100 >= len(pods) * percent else State.PROGRESSING
        return Health(state, f"{ready} of {len(pods)} selected pods ready")


def _wanted_pods(workload: Json) -> object:
    return dig(workload, "spec", "replicas"), dig(workload, "status", "desiredNumberScheduled")


def _is_stale_failure(seen: Seen, first: Json) -> bool:
    """Whether the failure is one from before the run, of a kind that can recover."""
    ref = Ref.of(first)
    if seen.deleted or is_terminating(seen.object):
        return False
    if ref.group_kind == kinds.DEPLOYMENT:  # the condition stays until the Deployment makes progress
        before, now = (mappings_at(each, "status", "conditions") for each in (first, seen.object))
        return any(condition in now for condition in before if condition.get("reason") == "ProgressDeadlineExceeded")
    can_recover = ref.group not in kinds.BUILT_IN_GROUPS and not runs_once(ref.kind)
    return can_recover and seen.object.get("status") == first.get("status")
