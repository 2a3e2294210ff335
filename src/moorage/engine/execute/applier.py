"""A phase of steps: each object is written when its prerequisites hold, then watched until it is ready."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial

from moorage.engine.execute.run import Run
from moorage.engine.execute.scheduler import Scheduler, Skip, Verdict
from moorage.engine.execute.stalls import break_stalls
from moorage.engine.execute.webhooks import WebhookProbe
from moorage.engine.execute.writer import Writer
from moorage.engine.plan.guard import Purpose
from moorage.engine.plan.model import Phase, Step
from moorage.engine.plan.outcomes import standing
from moorage.engine.results import Action
from moorage.engine.ssa.managers import applied_by
from moorage.engine.ssa.request import Desired
from moorage.engine.wait.diagnosis import Diagnosis
from moorage.engine.wait.grace import Grace
from moorage.engine.wait.informers import Topic
from moorage.engine.wait.readiness import TICK, Ending, Readiness
from moorage.errors import ClusterError
from moorage.graph import traverse
from moorage.graph.model import Edge, Node, Wait, is_like
from moorage.graph.stages import ALL_READY
from moorage.health.state import State
from moorage.health.workloads import LONG_RUNNING
from moorage.kube.discovery import Resource
from moorage.kube.refusals import classify
from moorage.kube.retry import retry
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.messages import Message

_ON_ERROR = {"fail": Verdict.FAILED, "ignore": Verdict.IGNORED, "ignore-all": Verdict.CUT_OFF}


class Applying:
    """Holds an applier for each release, and the state that the appliers share."""

    def __init__(self, runs: Sequence[Run], phases: Mapping[Run, Phase], scheduler: Scheduler) -> None:
        graph, first = scheduler.graph, next(iter(phases))
        self.scheduler, self._context = scheduler, first.context
        steps = [step for phase in phases.values() for step in phase.steps]
        unsettled = {ref for run in phases for ref, outcome in run.progress.outcomes.items() if not outcome.settled}
        self.grace = Grace(first.context.clock, graph, unsettled=unsettled, running=scheduler.running)
        self.diagnosis = Diagnosis(first.context, first.informers)
        self.probe = WebhookProbe(first.context.clock)
        self.homes = {run.plan.release.namespace for run in runs}
        self.changing_crds = {s.ref.name for s in steps if s.ref.group_kind == kinds.CRD and s.action is Action.UPDATE}
        self.first_write = ""  # the time of the phase's first write, by the server's clock
        self.webhooks: defaultdict[Ref, set[Ref]] = defaultdict(set)
        for edge in graph.edges:
            if edge.wait is Wait.ANSWERS:
                self.webhooks[edge.child].add(edge.parent)
        self.to_watch: defaultdict[GroupKind, set[tuple[Resource, str]]] = defaultdict(set)
        for step in steps:
            if step.action.writes and step.desired.needs_status:
                self.to_watch[step.ref.group_kind].add((step.desired.resource, step.ref.namespace))
        self.appliers = {run: Applier(run, phase, self) for run, phase in phases.items()}
        writing = {step.desired.node for step in steps if step.action.writes}
        nodes = (node.id for node in graph.nodes.values() if node.definition and node.definition.ref in writing)
        self.affected = traverse.with_descendants(graph, nodes)

    @contextmanager
    def attending(self) -> Iterator[None]:
        timeout = min(run.context.options.timeout for run in self.appliers)
        work = break_stalls(self.scheduler, self._context.clock, timeout, self._stuck, self._give_up)
        stalls = self._context.tasks.spawn(work)
        try:
            yield
        finally:
            stalls.cancel()

    def _stuck(self) -> set[Ref]:
        running = {node for node in self.scheduler.running if not self.scheduler.is_stopped(node)}
        return {node for applier in self.appliers.values() for node in applier.stuck(running)}

    def _give_up(self, edge: Edge) -> None:
        if not self.scheduler.is_stopped(edge.child):
            for applier in self.appliers.values():
                applier.give_up(edge)
        self.webhooks[edge.child].discard(edge.parent)
        self.scheduler.release(edge.parent, edge.__eq__)


class Applier:
    def __init__(self, run: Run, phase: Phase, shared: Applying) -> None:
        self._run, self._context, self._progress, self._informers = run, run.context, run.progress, run.informers
        self._shared, self._scheduler, self._judge = shared, shared.scheduler, run.plan.health
        self._writer = Writer(run, shared.probe, shared.homes, shared.changing_crds)
        steps, graph = {step.desired.node: step for step in phase.steps}, shared.scheduler.graph
        repeats = {n.id: steps[n.definition.ref] for n in phase.nodes if n.definition and n.definition.ref in steps}
        self._steps = steps | repeats
        self._awaited = {awaited.node: awaited for awaited in phase.awaited}
        self.nodes = self._steps.keys() | self._awaited.keys()
        self._readiness = Readiness(
            run.context, graph, self._judge, run.progress, run.informers, shared.grace, shared.diagnosis
        )
        self._last_seen: dict[Ref, Json] = {}
        self._unreported: set[str] = set()

    def stuck(self, running: Set[Ref]) -> set[Ref]:
        return (self.nodes & running) - self._readiness.on_their_own

    def subject(self, node: Ref) -> Ref | None:
        """The object that a node stands for, if this run writes it or waits for it."""
        found = self._steps.get(node) or self._awaited.get(node)
        return found.ref if found else None

    def writes(self, node: Ref) -> bool:
        return node in self._steps

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Wraps the scheduler's run. If the run ends early, each object that never started says what it waited for."""
        try:
            yield
        finally:
            for node, blocker in self._scheduler.blockers(self.nodes).items():
                cause = self.subject(blocker) or blocker
                self._report_skipped(node, f"was still waiting for {cause}", settled=False, blocked_by=cause)
            self._warn_of_unreported_kinds()

    async def work(self, node: Node) -> Verdict:
        step = self._steps.get(node.id)
        ref = step.ref if step else self._awaited[node.id].ref
        self._progress.start(ref, self._scheduler.released_by.get(node.id))
        for attempt in range(node.policy.attempts if step else 1):
            ending = await self._attempt(node, ref, step, afresh=attempt > 0)
            if ending.state is not State.FAILED:
                break
        self._last_seen.pop(ref, None)
        verdict = _ON_ERROR[node.policy.on_error] if ending.state is State.FAILED else Verdict.DONE
        self._progress.finish(ref, *ending, settled=verdict is not Verdict.FAILED)
        if ending.state is State.UNREPORTED and step and step.action.writes:
            self._unreported.add(f"{ref.kind} ({ref.group})")
        return verdict

    def skip(self, node: Node, why: Skip) -> None:
        cause = self.subject(why.cause) or why.cause
        reason = f"runs only if {cause} fails" if why.verdict is Verdict.DONE else f"{cause} failed"
        self._report_skipped(node.id, reason, settled=why.verdict is not Verdict.FAILED, blocked_by=cause)

    async def finish(self) -> None:
        """Label the objects that needed no other write, and delete the hooks whose policy asks for that."""
        spared = {step.ref for step in self._steps.values() if step.action is not Action.UNCHANGED}
        for moved in self._run.plan.inherited:
            if moved.moved_from and moved.ref not in spared and not self._run.has_failed:
                await self._writer.relabel(moved)
        for step in self._steps.values():
            if step.lacks_label and not self._run.plan.is_read_only:
                await self._writer.relabel(step.desired.member)
        for ref, desired in {step.ref: step.desired for step in self._steps.values() if step.action.writes}.items():
            hook, member = desired.policy.hook, self._run.inventory.members.get(ref)
            state = self._progress.outcomes[ref].state
            due = hook and {State.READY: hook.delete_on_success, State.FAILED: hook.delete_on_failure}.get(state)
            if due and member and member.uid:
                if keep := await self._run.deleter_for(desired, Purpose.HOOK).delete(desired.resource, ref, wait=False):
                    text = f"{ref} stays, although it is a hook that has run: {keep.reason}"
                    self._context.events.warn(Message(text, "hook-kept", object=ref))
                else:
                    self._run.inventory.remove(ref)

    async def _attempt(self, node: Node, ref: Ref, step: Step | None, *, afresh: bool) -> Ending:
        try:
            async with asyncio.timeout(node.policy.timeout):
                ending = await (self._write_and_wait(node, step, afresh) if step else self._await_outside(node))
            if step and ending.state is State.READY and self._has_to_stay_ready(step):
                self._scheduler.release(node.id, lambda edge: edge.wait is Wait.READY)  # so the periods overlap
                topic = self._informers.members(step.desired.resource)
                return await self._readiness.stay_ready(node.id, step.desired, topic, self._last_seen[ref])
        except TimeoutError:
            last, live = self._progress.outcomes[ref], self._last_seen.get(ref)
            details = last.details or (await self._readiness.explain_now(live) if live else ())
            return Ending(State.FAILED, f"not ready after {node.policy.timeout:g} s: {last.reason}", details)
        except ClusterError as error:
            return Ending(State.FAILED, classify(error).message)
        return ending

    def _has_to_stay_ready(self, step: Step) -> bool:
        """Whether `stable_for` applies. After a failure unchanged workloads count too, or a rerun would pass."""
        is_service = step.ref.group_kind in LONG_RUNNING and not step.desired.policy.hook
        is_new = step.action.writes or self._run.follows_failure
        return bool(self._context.options.stable_for) and is_service and is_new and step.ref in self._last_seen

    async def _write_and_wait(self, node: Node, step: Step, afresh: bool) -> Ending:
        step = await self._writer.checked(step)
        desired, live, writes = step.desired, step.live, step.action.writes or afresh
        if writes:
            webhooks, priority = self._shared.webhooks.get(node.id, ()), self._scheduler.ranks[node.id]
            live = await self._writer.write(step, webhooks=webhooks, priority=priority, afresh=afresh)
            self._progress.stamp(step.ref, written=self._context.clock.now())
            self._shared.first_write = self._shared.first_write or applied_by(live or {}).get("time", "")
        if live is None or step.action is Action.KEEP:
            return Ending(*standing(step, self._judge))
        ending = await self._await_ready(node, desired, self._informers.members(desired.resource), live, written=writes)
        if desired.expires:  # so that it does not run again once its TTL has removed it
            is_running = ending.state not in (State.READY, State.FAILED)
            self._run.inventory.note_job(step.ref, finished=ending.state is State.READY, started=is_running)
        if step.ref.group_kind == kinds.CRD and ending.state is State.READY:
            # The server takes a second to serve the first watch on a new kind.
            for resource, namespace in self._shared.to_watch.get(defined_kind(desired.body), ()):
                self._context.tasks.spawn(self._start_watch(resource, namespace))
        return ending

    async def _await_outside(self, node: Node) -> Ending:
        ref, topic = self._awaited[node.id].ref, Topic(self._awaited[node.id].resource)

        async def look() -> Json | None:
            informer = await self._informers.of(topic, ref.namespace)
            if (seen := informer.seen.get(ref)) and not seen.deleted:
                return seen.object
            self._progress.report(ref, State.MISSING, "is not in the release, and does not exist yet")
            await informer.news_of(ref, TICK)
            return None

        while not (live := await retry(look, partial(self._progress.retrying, ref))):
            pass
        return await self._await_ready(node, None, topic, live, written=False)

    async def _await_ready(
        self, node: Node, desired: Desired | None, topic: Topic, live: Json, *, written: bool
    ) -> Ending:
        self._scheduler.release(node.id, lambda edge: edge.wait in (Wait.EXISTS, Wait.ANSWERS))
        awaited = self._scheduler.open_edges(node.id)
        if not node.policy.wait or not (awaited or (desired and (self._context.options.wait or desired.policy.hook))):
            return Ending(*self._judge(desired, live))
        shares = {edge.percent for edge in awaited if edge.wait is Wait.READY} - {100}

        def on_news(now: Json) -> None:
            self._last_seen[Ref.of(now)] = now
            if met := {p for p in shares if self._judge(desired, now, p).state.settled and not node.awaits_pods}:
                self._scheduler.release(node.id, lambda edge: edge.wait is Wait.READY and edge.percent in met)

        since = self._shared.first_write if written or node.id in self._shared.affected else ""
        return await self._readiness.wait(node.id, desired, topic, live, written=written, since=since, on_news=on_news)

    async def _start_watch(self, resource: Resource, namespace: str) -> None:
        with suppress(ClusterError):
            await self._informers.of(self._informers.members(resource), namespace)

    def _report_skipped(self, node: Ref, reason: str, *, settled: bool, blocked_by: Ref | None) -> None:
        """Report a node that never started as skipped. An object that needed no write keeps its own state."""
        if ref := self.subject(node):
            known = self._progress.outcomes[ref]
            has_failed = known.state is State.FAILED and known.finished is not None
            if has_failed or (known.started is not None and known.finished is None):  # a hook's first run says more
                return
            self._progress.next_turn(ref)
            if known.action and not known.action.writes and known.settled:
                self._progress.finish(ref, known.state, known.reason, settled=True, finished=None)
            else:
                self._progress.finish(ref, State.SKIPPED, reason, settled=settled, blocked_by=blocked_by)

    def _warn_of_unreported_kinds(self) -> None:
        if len(names := sorted(self._unreported)) == 1:
            text = f"no controller has reported on any {names[0]}, so none is known to work"
        else:
            text = "\n".join(["no controller has reported on these kinds, so none is known to work:", *names])
        if names:
            self._context.events.warn(Message(text, "unreported"))

    def give_up(self, edge: Edge) -> None:
        if (step := self._steps.get(edge.child)) and step.action.writes:
            parent = "the rest to be ready" if is_like(edge.parent, ALL_READY) else f"{edge.parent} ({edge.reason})"
            text = f"the run stalled, so {edge.child} no longer waits for {parent}"
            self._context.events.warn(Message(text, "stalled", object=edge.child))
