"""`status`: each object's state against its definition, now or as it changes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from moorage.engine.commands.inputs import ReadInputs
from moorage.engine.commands.plan import Proposal, make_plan
from moorage.engine.context import Context
from moorage.engine.plan.model import Plan, Step
from moorage.engine.results import Outcome, Result
from moorage.engine.ssa.managers import applied_by
from moorage.engine.wait.diagnosis import Diagnosis
from moorage.engine.wait.grace import GRACE
from moorage.engine.wait.informers import Informers, Topic
from moorage.engine.wait.uptime import discounted, reported_age, unsteady
from moorage.errors import ClusterError
from moorage.health.state import State
from moorage.health.workloads import LONG_RUNNING
from moorage.kube.resources import SECRETS
from moorage.manifest.definition import Json
from moorage.release.applyset import parent_name

CALM = 0.3  # changes come in bursts
LOOK_ANYWAY = 5.0  # while something is unsettled: a pod's trouble shows on no member
LOOK_RARELY = 60.0


async def status(context: Context, read_inputs: ReadInputs) -> Result:
    proposal = await make_plan(context, "status", read_inputs)
    return await _report(context, proposal, Diagnosis(context, _informers(context, proposal.plan)))


async def watch(context: Context, read_inputs: ReadInputs) -> AsyncIterator[Result]:
    proposal = await make_plan(context, "status", read_inputs)
    informers = _informers(context, proposal.plan)
    diagnosis, shown = Diagnosis(context, _informers(context, proposal.plan)), None  # not every pod is news
    while True:
        await context.tasks.gather(_follow(informers, *each) for each in _topics(proposal.plan, informers))
        informers.news.clear()
        context.events.warnings.clear()
        proposal = await make_plan(context, "status", read_inputs)
        result = await _report(context, proposal, diagnosis)
        if shown != (shown := (result.revision, result.objects)):
            yield result
        await informers.wait_for_news(LOOK_RARELY if result.ok else LOOK_ANYWAY)
        await asyncio.sleep(CALM)


def _informers(context: Context, plan: Plan) -> Informers:
    return Informers(context, {step.ref.namespace for step in plan.steps})


def _topics(plan: Plan, informers: Informers) -> set[tuple[Topic, str]]:
    record = Topic(SECRETS, fields=f"metadata.name={parent_name(plan.release.name)}", metadata_only=True)
    served = (step.desired for step in plan.steps if step.desired.resource.plural)
    members = ((informers.members(each.resource, metadata_only=True), each.ref.namespace) for each in served)
    return {(record, plan.release.namespace), *members}


async def _follow(informers: Informers, topic: Topic, namespace: str) -> None:
    with suppress(ClusterError):  # the status itself says why a kind cannot be read
        await informers.of(topic, namespace)


async def _report(context: Context, proposal: Proposal, diagnosis: Diagnosis) -> Result:
    steps, latest, summary = {step.ref: step for step in proposal.plan.steps}, proposal.record.latest, proposal.summary

    async def described(outcome: Outcome) -> Outcome:
        step = steps[outcome.ref]
        outcome = replace(outcome, action=None, changes=outcome.changes if step.live else ())
        if outcome.state is State.UNREPORTED and _age(step) < GRACE:
            return replace(outcome, state=State.PROGRESSING, settled=False)
        doubtful: list[Json] = []
        if outcome.state is State.READY and step.live and step.ref.group_kind in LONG_RUNNING:
            pods = await diagnosis.pods_of(step.live)
            doubtful = unsteady(pods, reported_age)
            state, reason = proposal.plan.health(step.desired, discounted(step.live, pods, doubtful))
            outcome = replace(outcome, state=state, reason=context.redactor.text(reason), settled=state.settled)
        if outcome.state in (State.PROGRESSING, State.FAILED) and step.live:
            cause = await diagnosis.explain(step.live, doubtful=doubtful)
            return replace(outcome, details=context.redactor.value(cause.details))
        return outcome

    async with context.in_time():
        outcomes = [await described(outcome) for outcome in summary.objects if outcome.ref in steps]
    if latest and latest.result != "deployed":  # its hooks, which may be what failed, are not among the objects
        context.events.warn(f"revision {latest.number} ({latest.operation}) is {latest.result}; see `moorage history`")
    return context.result("status", outcomes, revision=summary.revision, digest=summary.digest, graph=summary.graph)


def _age(step: Step) -> float:
    written = applied_by(step.live or {}).get("time")
    return (datetime.now(UTC) - datetime.fromisoformat(written)).total_seconds() if written else GRACE
