"""`status`: each object's state against its definition, now or as it changes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from moorage.engine.commands.inputs import ReadInputs
from moorage.engine.commands.plan import Proposal, Proposals, make_plan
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
from moorage.tasks import all_of, until_set

CALM = 0.3  # changes come in bursts
LOOK_ANYWAY = 5.0  # while something is unsettled: a pod's trouble shows on no member
LOOK_RARELY = 60.0


async def status(context: Context, read_inputs: ReadInputs) -> Result:
    return (await statuses([(context, await make_plan(context, "status", read_inputs))]))[0]


async def statuses(proposals: Proposals, diagnosis: Diagnosis | None = None) -> list[Result]:
    """Of the releases on one cluster."""
    if not proposals:
        return []
    diagnosis = diagnosis or Diagnosis(proposals[0][0], _informers(proposals))
    return await all_of(_report(context, proposal, diagnosis) for context, proposal in proposals)


async def watch(context: Context, read_inputs: ReadInputs) -> AsyncIterator[Result]:
    async def plan() -> Sequence[Proposals]:
        return [[(context, await make_plan(context, "status", read_inputs))]]

    async for [[result]] in watch_clusters(plan):
        yield result


async def watch_clusters(plan: Callable[[], Awaitable[Sequence[Proposals]]]) -> AsyncIterator[list[list[Result]]]:
    """The releases' statuses, cluster by cluster, whenever one changes."""
    clusters, shown, news = await plan(), None, asyncio.Event()
    watching: dict[int, tuple[Informers, Diagnosis]] = {}
    while True:
        for index, proposals in enumerate(clusters):
            if proposals and index not in watching:  # not every pod is news
                watching[index] = _informers(proposals, news), Diagnosis(proposals[0][0], _informers(proposals))
            for context, _ in proposals:
                context.events.warnings.clear()
        following = [(watching[i][0], proposal.plan) for i, some in enumerate(clusters) for _, proposal in some]
        await all_of(_follow(informers, *each) for informers, made in following for each in _topics(made, informers))
        news.clear()
        clusters = await plan()
        results = await all_of(
            statuses(some, watching[i][1] if i in watching else None) for i, some in enumerate(clusters)
        )
        flat = [result for some in results for result in some]
        if shown != (shown := [(result.revision, result.objects) for result in flat]):
            yield results
        await until_set(news, LOOK_RARELY if flat and all(r.ok for r in flat) else LOOK_ANYWAY)
        await asyncio.sleep(CALM)


def _informers(proposals: Proposals, news: asyncio.Event | None = None) -> Informers:
    namespaces = {step.ref.namespace for _, proposal in proposals for step in proposal.plan.steps}
    return Informers(proposals[0][0], namespaces, news)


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
