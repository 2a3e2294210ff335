"""`status`: each object's state against its definition, now or as it changes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from moorage.engine.commands.plan import Planned, Proposal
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
from moorage.messages import Message
from moorage.release.applyset import parent_name
from moorage.tasks import all_of, until_set

CALM = 0.3  # changes come in bursts
LOOK_ANYWAY = 5.0  # while something is unsettled: a pod's trouble shows on no member
LOOK_RARELY = 60.0


async def statuses(planned: Planned, diagnosis: Diagnosis | None = None) -> list[Result]:
    """The status of each release on one cluster."""
    diagnosis = diagnosis or Diagnosis(planned.destination.context, _informers(planned))
    return await all_of(_report(proposal, diagnosis) for proposal in planned.proposals)


class Watch:
    """Follows the members and the records of releases, so that their status is taken again when one changes."""

    def __init__(self) -> None:
        self._news = asyncio.Event()
        self._clusters: dict[str, tuple[Informers, Diagnosis]] = {}

    async def follow(self, plans: Sequence[Planned]) -> None:
        """Watch the objects that these plans name. The status that is taken next covers all changes up to now."""
        topics = []
        for planned in plans:
            if planned.proposals and planned.destination.place not in self._clusters:
                diagnosis = Diagnosis(planned.destination.context, _informers(planned))  # not every pod is news
                self._clusters[planned.destination.place] = _informers(planned, self._news), diagnosis
            for proposal in planned.proposals:
                proposal.context.events.warnings.clear()
                informers, _ = self._clusters[planned.destination.place]
                topics += [(informers, *each) for each in _topics(proposal.plan, informers)]
        await all_of(_follow(*each) for each in topics)
        self._news.clear()

    async def statuses(self, plans: Sequence[Planned]) -> list[list[Result]]:
        diagnoses = {place: diagnosis for place, (_, diagnosis) in self._clusters.items()}
        return await all_of(statuses(each, diagnoses.get(each.destination.place)) for each in plans)

    async def until_news(self, *, is_settled: bool) -> None:
        await until_set(self._news, LOOK_RARELY if is_settled else LOOK_ANYWAY)
        await asyncio.sleep(CALM)


def _informers(planned: Planned, news: asyncio.Event | None = None) -> Informers:
    namespaces = {step.ref.namespace for proposal in planned.proposals for step in proposal.plan.steps}
    return Informers(planned.destination.context, namespaces, news)


def _topics(plan: Plan, informers: Informers) -> set[tuple[Topic, str]]:
    record = Topic(SECRETS, fields=f"metadata.name={parent_name(plan.release.name)}", metadata_only=True)
    served = (step.desired for step in plan.steps if step.desired.resource.plural)
    members = ((informers.members(each.resource, metadata_only=True), each.ref.namespace) for each in served)
    return {(record, plan.release.namespace), *members}


async def _follow(informers: Informers, topic: Topic, namespace: str) -> None:
    with suppress(ClusterError):  # the status itself says why a kind cannot be read
        await informers.of(topic, namespace)


async def _report(proposal: Proposal, diagnosis: Diagnosis) -> Result:
    context, latest, summary = proposal.context, proposal.record.latest, proposal.summary
    steps = {step.ref: step for step in proposal.plan.steps}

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
            return replace(outcome, details=tuple(map(context.redactor.text, cause.details)))
        return outcome

    async with context.in_time():
        outcomes = [await described(outcome) for outcome in summary.objects if outcome.ref in steps]
    if latest and latest.result != "deployed":  # its hooks, which may be what failed, are not among the objects
        text = f"revision {latest.number} ({latest.operation}) is {latest.result}; see `moorage history`"
        context.events.warn(Message(text, "not-deployed", revision=latest.number, result=latest.result))
    fields = {name: getattr(summary, name) for name in ("revision", "digest", "graph", "error", "incomplete")}
    return context.result("status", outcomes, **fields)


def _age(step: Step) -> float:
    written = applied_by(step.live or {}).get("time")
    return (datetime.now(UTC) - datetime.fromisoformat(written)).total_seconds() if written else GRACE
