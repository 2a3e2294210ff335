"""Running an agenda: each object is written when its prerequisites hold, then watched until it is ready."""

import asyncio
from collections import defaultdict
from contextlib import suppress

import msgspec

from moorage.engine.agenda import Agenda
from moorage.engine.board import Board
from moorage.engine.goals import Goal
from moorage.engine.grace import Grace
from moorage.engine.ledger import Ledger
from moorage.engine.outcomes import standing
from moorage.engine.readiness import TICK, Ending, Readiness
from moorage.engine.refusals import persist, plainly
from moorage.engine.results import Action
from moorage.engine.scheduler import Scheduler, Skip, Verdict
from moorage.engine.session import Session
from moorage.engine.steps import Step
from moorage.engine.tracker import Topic, Tracker
from moorage.engine.writer import Writer
from moorage.errors import ClusterError
from moorage.graph import traverse
from moorage.graph.model import Edge, Node, Wait
from moorage.health.state import State
from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind
from moorage.manifest.definition import GroupKind, Json, Ref

SHORTEST_STALL, LONGEST_STALL = 5.0, 45.0  # between these, a quarter of the timeout
_ON_ERROR = {"fail": Verdict.FAILED, "ignore": Verdict.IGNORED, "ignore-all": Verdict.CUT_OFF}


class Convergence:
    def __init__(self, session: Session, agenda: Agenda, ledger: Ledger, board: Board, tracker: Tracker) -> None:
        self._session, self._agenda, self._ledger, self._board, self._tracker = session, agenda, ledger, board, tracker
        self._scheduler = Scheduler(agenda.graph, self._work, self._skip)
        self._writer = Writer(session, ledger, board, tracker)
        unsettled = {ref for ref, outcome in board.outcomes.items() if not outcome.settled}
        grace = Grace(session, agenda.graph, unsettled=unsettled, running=self._scheduler.running)
        self._readiness = Readiness(session, agenda, board, tracker, grace)
        self._ranks = traverse.ranks(agenda.graph)
        self._last_seen: dict[Ref, Json] = {}
        self._webhooks: defaultdict[Ref, set[Ref]] = defaultdict(set)
        for edge in agenda.graph.edges:
            if edge.wait is Wait.ANSWERS:
                self._webhooks[edge.child].add(edge.parent)
        self._to_watch: defaultdict[GroupKind, set[tuple[Resource, str]]] = defaultdict(set)
        for goal in (step.goal for step in agenda.steps.values() if step.action.writes and step.goal.needs_status):
            self._to_watch[goal.ref.group_kind].add((goal.resource, goal.ref.namespace))

    async def run(self) -> None:
        stalls = self._session.spawn(self._break_stalls())
        try:
            await self._scheduler.run(
                abort=self._session.options.on_failure != "continue", rank=self._ranks.__getitem__
            )
        finally:
            stalls.cancel()
            self._account_for_the_rest()

    async def _work(self, node: Node) -> Verdict:
        step, ref = self._agenda.steps.get(node.id), self._subject(node.id)
        if ref is None:
            return Verdict.DONE
        self._board.note(ref, started=self._session.now(), released_by=self._scheduler.released_by.get(node.id))
        for attempt in range(node.policy.attempts):
            ending = await self._attempt(node, ref, step, afresh=attempt > 0)
            if ending.state is not State.FAILED:
                break
        self._last_seen.pop(ref, None)
        verdict = _ON_ERROR[node.policy.on_error] if ending.state is State.FAILED else Verdict.DONE
        self._board.finish(ref, *ending, settled=verdict is not Verdict.FAILED)
        if ending.state is State.UNREPORTED and step and step.action.writes:
            self._session.warn(f"no controller has reported on any {ref.kind} ({ref.group}), so none is known to work")
        return verdict

    async def _attempt(self, node: Node, ref: Ref, step: Step | None, *, afresh: bool) -> Ending:
        try:
            async with asyncio.timeout(node.policy.timeout):
                return await (self._bring(node, step, afresh) if step else self._await_existing(node))
        except TimeoutError:
            last = self._board.outcomes[ref]
            details = last.details or (
                await self._readiness.explain_now(live) if (live := self._last_seen.get(ref)) else ()
            )
            return Ending(State.FAILED, f"not ready after {node.policy.timeout:g} s: {last.reason}", details)
        except ClusterError as error:
            return Ending(State.FAILED, plainly(error))

    async def _bring(self, node: Node, step: Step, afresh: bool) -> Ending:
        step = await self._writer.checked(step)
        goal, live, writes = step.goal, step.live, step.action.writes or afresh
        if writes:
            live = await self._writer.write(
                step, webhooks=self._webhooks.get(node.id, ()), priority=self._ranks[node.id], afresh=afresh
            )
            self._board.note(goal.ref, written=self._session.now())
        if live is None or step.action is Action.KEEP:
            return Ending(*standing(self._agenda, step))
        ending = await self._await_ready(node, goal, self._tracker.members(goal.resource), live, written=writes)
        if ending.state is State.READY:
            self._on_ready(goal)
        return ending

    async def _await_existing(self, node: Node) -> Ending:
        ref, resource = self._agenda.existing[node.id]

        async def look() -> Json | None:
            feed = await self._tracker.feed(Topic(resource), ref.namespace)
            if (seen := feed.seen.get(ref)) and not seen.deleted:
                return seen.object
            self._board.report(ref, State.MISSING, "is not in the release, and does not exist yet")
            await feed.news_of(ref, TICK)
            return None

        while not (live := await persist(look, lambda error: self._board.retrying(ref, error))):
            pass
        return await self._await_ready(node, None, Topic(resource), live, written=False)

    async def _await_ready(self, node: Node, goal: Goal | None, topic: Topic, live: Json, *, written: bool) -> Ending:
        self._scheduler.release(node.id, lambda edge: edge.wait in (Wait.EXISTS, Wait.ANSWERS))
        awaited = self._scheduler.open_edges(node.id)
        if not node.policy.wait or not (awaited or (goal and (self._session.options.wait or goal.policy.hook))):
            return Ending(*self._agenda.health(goal, live))
        shares = {edge.percent for edge in awaited if edge.wait is Wait.READY} - {100}

        def on_news(now: Json) -> None:
            self._last_seen[Ref.of(now)] = now
            if met := {p for p in shares if self._agenda.health(goal, now, p).state.settled and not node.awaits_pods}:
                self._scheduler.release(node.id, lambda edge: edge.wait is Wait.READY and edge.percent in met)

        return await self._readiness.wait(node.id, goal, topic, live, written=written, on_news=on_news)

    def _on_ready(self, goal: Goal) -> None:
        if goal.expires and (member := self._ledger.members.get(goal.ref)):
            self._ledger.members[goal.ref] = msgspec.structs.replace(member, finished=True)
        if goal.ref.group_kind == kinds.CRD:  # the server takes a second to serve the first watch on a new kind
            for resource, namespace in self._to_watch.get(defined_kind(goal.definition.body), ()):
                self._session.spawn(self._warm_up(resource, namespace))

    async def _warm_up(self, resource: Resource, namespace: str) -> None:
        with suppress(ClusterError):
            await self._tracker.feed(self._tracker.members(resource), namespace)

    def _skip(self, node: Node, why: Skip) -> None:
        cause = self._subject(why.cause) or why.cause
        on_purpose = why.verdict is not Verdict.FAILED
        reason = f"runs only if {cause} fails" if why.verdict is Verdict.DONE else f"{cause} failed"
        self._pass_over(node.id, reason, settled=on_purpose, blocked_by=cause)

    def _pass_over(self, node: Ref, reason: str, *, settled: bool, blocked_by: Ref | None) -> None:
        """An object that needed no write keeps its own state: nothing was skipped."""
        if ref := self._subject(node):
            known = self._board.outcomes[ref]
            if known.action and not known.action.writes and known.settled:
                self._board.finish(ref, known.state, known.reason, settled=True, finished=None)
            else:
                self._board.finish(ref, State.SKIPPED, reason, settled=settled, blocked_by=blocked_by)

    def _account_for_the_rest(self) -> None:
        """Say what each object that never started was waiting for, when a run ends early."""
        for node, blocker in self._scheduler.blockers().items():
            cause = self._subject(blocker) or blocker
            self._pass_over(node, f"was still waiting for {cause}", settled=False, blocked_by=cause)

    async def _break_stalls(self) -> None:
        """Controllers have needs that no manifest shows, so a run that stands still drops its inferred waits."""
        patience = min(max(self._session.options.timeout / 4, SHORTEST_STALL), LONGEST_STALL)
        moves, since = -1, 0.0
        while True:
            await asyncio.sleep(TICK)
            if moves != self._scheduler.moves:
                moves, since = self._scheduler.moves, self._session.now()
            elif self._session.now() - since >= patience:
                stuck = self._scheduler.running - self._readiness.on_their_own
                for edge in traverse.to_give_up(self._agenda.graph, self._scheduler.holding(), stuck):
                    self._give_up(edge)
                since = self._session.now()

    def _give_up(self, edge: Edge) -> None:
        if (step := self._agenda.steps.get(edge.child)) and step.action.writes:
            self._session.warn(f"the run stalled, so {edge.child} no longer waits for {edge.parent} ({edge.reason})")
        self._webhooks[edge.child].discard(edge.parent)
        self._scheduler.release(edge.parent, edge.__eq__)

    def _subject(self, node: Ref) -> Ref | None:
        """The object that a node is about, if this run has anything to do with it."""
        if step := self._agenda.steps.get(node):
            return step.goal.ref
        return self._agenda.existing[node][0] if node in self._agenda.existing else None
