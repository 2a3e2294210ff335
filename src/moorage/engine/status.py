"""`status`: each object's state against its definition, now or as it changes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from moorage.engine.diagnosis import Diagnosis
from moorage.engine.grace import GRACE
from moorage.engine.intents import Intent
from moorage.engine.planner import Plan, make_plan
from moorage.engine.results import Outcome, Result
from moorage.engine.session import Session
from moorage.engine.ssa.managers import applied_by
from moorage.engine.steps import Step
from moorage.engine.tracker import Topic, Tracker
from moorage.errors import ClusterError
from moorage.health.state import State
from moorage.kube.resources import SECRETS
from moorage.release.applyset import parent_name

CALM = 0.3  # changes come in bursts
LOOK_ANYWAY = 5.0  # while something is unsettled: a pod's trouble shows on no member
LOOK_RARELY = 60.0


async def status(session: Session, intent: Intent) -> Result:
    plan = await make_plan(session, intent, status_only=True)
    return await _report(session, plan, Diagnosis(session, _tracker(session, plan)))


async def watch(session: Session, intend: Callable[[], Awaitable[Intent]]) -> AsyncIterator[Result]:
    plan = await make_plan(session, await intend(), status_only=True)
    tracker = _tracker(session, plan)
    diagnosis, shown = Diagnosis(session, tracker), None
    while True:
        await session.together(_follow(tracker, *each) for each in _topics(session, plan, tracker))
        tracker.news.clear()
        session.warnings.clear()
        plan = await make_plan(session, await intend(), status_only=True)
        result = await _report(session, plan, diagnosis)
        if shown != (shown := (result.revision, result.objects)):
            yield result
        await tracker.wait_for_news(LOOK_RARELY if result.ok else LOOK_ANYWAY)
        await asyncio.sleep(CALM)


def _tracker(session: Session, plan: Plan) -> Tracker:
    return Tracker(session, {outcome.ref.namespace for outcome in plan.outcomes})


def _topics(session: Session, plan: Plan, tracker: Tracker) -> set[tuple[Topic, str]]:
    record = Topic(SECRETS, fields=f"metadata.name={parent_name(session.name)}", metadata_only=True)
    goals = (step.goal for step in plan.agenda.steps.values() if step.goal.resource.plural)
    return {
        (record, session.namespace),
        *((tracker.members(g.resource, metadata_only=True), g.ref.namespace) for g in goals),
    }


async def _follow(tracker: Tracker, topic: Topic, namespace: str) -> None:
    with suppress(ClusterError):  # the status itself says why a kind cannot be read
        await tracker.feed(topic, namespace)


async def _report(session: Session, plan: Plan, diagnosis: Diagnosis) -> Result:
    steps = {step.goal.ref: step for step in plan.agenda.steps.values()}

    async def described(outcome: Outcome) -> Outcome:
        step = steps[outcome.ref]
        if outcome.state is State.UNREPORTED and _age(step) < GRACE:
            return replace(outcome, state=State.PROGRESSING, settled=False)
        if outcome.state in (State.PROGRESSING, State.FAILED) and step.live:
            cause = await diagnosis.explain(step.live)
            return replace(outcome, details=tuple(map(session.scrub, cause.details)))
        return outcome

    own = (o for o in plan.outcomes if o.ref in steps)
    outcomes = [await described(replace(o, action=None, changes=o.changes if steps[o.ref].live else ())) for o in own]
    latest = session.record.latest
    if latest and latest.result != "deployed":  # its hooks, which may be what failed, are not among the objects
        session.warn(f"revision {latest.number} ({latest.operation}) is {latest.result}; see `moorage history`")
    fields = {"revision": latest and latest.number, "digest": plan.digest, "graph": plan.agenda.graph}
    return session.result("status", outcomes, **fields)


def _age(step: Step) -> float:
    written = applied_by(step.live or {}).get("time")
    return (datetime.now(UTC) - datetime.fromisoformat(written)).total_seconds() if written else GRACE
