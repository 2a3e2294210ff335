"""Making plans, for every command; and `plan`, which stops there."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import msgspec

from moorage.engine.commands.inputs import ReadInputs
from moorage.engine.context import Context, prefixed
from moorage.engine.execute.phases import WITHOUT_HOOKS
from moorage.engine.execute.run import refuse_problems
from moorage.engine.observe.cluster import Subject, observe, read_crds
from moorage.engine.observe.history import learn_earlier_secrets, learn_owners_secrets, read_record, read_revision
from moorage.engine.observe.live import LiveReader
from moorage.engine.plan.build import build_plans
from moorage.engine.plan.desired import DesiredState, InProject, Inputs, Verb, to_write
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import PhaseName, Plan
from moorage.engine.plan.objects import desired_objects
from moorage.engine.plan.observed import Observed
from moorage.engine.plan.outcomes import UNCHECKED
from moorage.engine.plan.resources import Resources
from moorage.engine.plan.unchecked import unchecked, with_predictions
from moorage.engine.results import Outcome, Result
from moorage.engine.ssa.ownership import Ownership
from moorage.errors import InputError, MoorageError
from moorage.graph.build import build_together
from moorage.graph.bundle import Bundle
from moorage.graph.model import Graph
from moorage.graph.releases import split
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, classify
from moorage.kube.resources import SECRETS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.lint import refuse_errors
from moorage.release.applyset import parent_name
from moorage.release.record import DamagedRecordError, Record

_BRING_KINDS = (kinds.CRD, kinds.API_SERVICE)


class Proposal(NamedTuple):
    plan: Plan
    record: Record  # that it is based on
    summary: Result  # the plan as people see it


Proposals = Sequence[tuple[Context, Proposal]]


class Loaded(NamedTuple):
    """A release, with what the command asks for."""

    context: Context
    record: Record
    inputs: Inputs
    bundle: Bundle
    project: InProject = InProject()


async def make_plan(context: Context, verb: Verb, read_inputs: ReadInputs, others: Sequence[Guard] = ()) -> Proposal:
    reader = LiveReader(context)

    async def read_release() -> Record:
        record = await read_record(context, context.tasks.spawn(context.mapper.refresh()))
        reader.prefetch(record.inventory.values() if verb not in ("delete", "orphan") else ())
        return record

    async with context.in_time():
        reading = context.tasks.spawn(read_release())
        inputs, record = await read_inputs(reading), await reading
        bundle = inputs.expand(context.mapper.discovery, context.release.namespace, with_tests=verb == "test")
        return (await plan_together(verb, [Loaded(context, record, inputs, bundle)], reader, others))[0]


async def plan_together(
    verb: Verb, releases: Sequence[Loaded], reader: LiveReader, others: Sequence[Guard] = ()
) -> list[Proposal]:
    """`others` stands for the releases of the project that the command leaves alone."""
    tasks = releases[0].context.tasks
    kinds_from = [d for each in releases for d in each.bundle.definitions if d.ref.group_kind in _BRING_KINDS]

    @cache
    def graphs() -> Mapping[str, Graph]:
        parts = {state.project.name: state.part for state in states}
        return split(build_together(parts), list(parts))

    states = await tasks.gather(
        _desired(verb, each, kinds_from if len(releases) > 1 else (), graphs) for each in releases
    )
    subjects = [Subject(each.context, state) for each, state in zip(releases, states, strict=True)]
    observed = await observe(subjects, reader, {ref: m for guard in others for ref, m in guard.members.items()})
    guessed = await tasks.gather(map(_to_guess, subjects, observed))
    observed = await tasks.gather(map(_predicting, subjects, observed, guessed))
    plans = build_plans(list(zip(states, observed, strict=True)), others)
    return await tasks.gather(_proposal(verb, *each) for each in zip(releases, plans, guessed, strict=True))


async def _to_guess(subject: Subject, observed: Observed) -> Set[Ref]:
    """An account that may write the record is one that deploys, and it needs to hear what it would be refused."""
    context, state = subject
    if state.verb == "plan" and (refs := unchecked(observed)):
        metadata = {"namespace": state.release.namespace, "name": parent_name(state.release.name)}
        try:
            await context.client.create(
                SECRETS, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}, dry_run=True
            )
        except ApiError as error:
            return refs if classify(error).cause is Cause.FORBIDDEN else set()
    return set()


async def _predicting(subject: Subject, observed: Observed, refs: Set[Ref]) -> Observed:
    """For these objects, the account may not dry-run."""
    (context, state), written = subject, dict[Ref, Json]()
    if not refs:
        return observed
    record, known = state.record, [state.objects]
    for revision in {r.digest: r for r in (record.last_good(), record.latest) if r}.values():
        with suppress(DamagedRecordError, InputError):
            inputs = await read_revision(context, record, revision)
            bundle = inputs.expand(context.mapper.discovery, state.release.namespace)
            known.append(desired_objects(bundle, state.resources, state.live_crds, inputs.settings, state.release.id))
    for ref in refs & record.inventory.keys():
        for objects in known:
            if ref in objects and record.inventory[ref].digest.startswith(objects[ref].digest):
                written[ref] = objects[ref].body
    return with_predictions(state, observed, written)


async def _desired(
    verb: Verb, release: Loaded, siblings: Sequence[Definition], graphs: Callable[[], Mapping[str, Graph]]
) -> DesiredState:
    context, record, inputs, bundle, project = release
    context.redactor.learn(definition.body for definition in bundle.definitions)
    definitions = to_write(verb, inputs, bundle)
    with naming(context):
        try:
            refuse_errors(definition.with_body(definition.body) for definition in definitions)
            resources = Resources(
                context.mapper.discovery,
                definitions,
                to_read=verb in ("status", "test", "import"),
                siblings=() if verb == "delete" else siblings,
                has_needs=bool(project.needs),
            )
        except InputError as error:
            raise InputError(f"{error}; {WITHOUT_HOOKS}") if verb == "delete" else error from None
        crds = await read_crds(context, resources.schemas_needed(definitions))
    record = replace(record, inventory={**record.inventory, **{line.ref: line for line in project.share.inherited}})
    project = replace(project, graphs=graphs)
    return DesiredState(verb, context.release, context.options, record, inputs, bundle, resources, crds, project)


async def _proposal(verb: Verb, release: Loaded, plan: Plan, guessed: Container[Ref]) -> Proposal:
    context, record = release.context, release.record
    if not plan.is_read_only or not all(outcome.settled for outcome in plan.outcomes):
        await learn_earlier_secrets(context, record)
        foreign = (step for step in plan.steps if step.ownership is Ownership.FOREIGN)
        await learn_owners_secrets(context, [step.live for step in foreign if step.live and step.changes])
    context.events.warn(*plan.warnings)
    main = plan.phase(PhaseName.APPLY) or plan.phase(PhaseName.TEST)
    if verb != "status":
        with naming(context):
            refuse_problems(context, main)
    fields = {
        "revision": plan.revision or None,
        "notes": plan.notes,
        "digest": plan.digest,
        "graph": main and main.graph,
    }
    outcomes = (_as_guess(each) if each.ref in guessed else each for each in plan.outcomes)
    return Proposal(plan, record, context.result("plan", map(context.redacted, outcomes), **fields))


def _as_guess(outcome: Outcome) -> Outcome:
    return msgspec.structs.replace(outcome, notes=(*outcome.notes, f"{UNCHECKED}this account may not write it"))


@contextmanager
def naming(context: Context) -> Iterator[None]:
    """In a project, an error says which release it is about."""
    try:
        yield
    except MoorageError as error:
        if not context.in_project:
            raise
        raise prefixed(f"release {context.release.name}", error) from None


async def preview(context: Context, read_inputs: ReadInputs) -> Result:
    return judged((await make_plan(context, "plan", read_inputs)).summary)


def judged(summary: Result) -> Result:
    """A plan is not ok if the server would refuse a part of it."""
    refused = sorted(o.ref for o in summary.objects if o.state is State.FAILED and o.action and o.action.writes)
    return replace(summary, error=f"the server would refuse {', '.join(map(str, refused))}" if refused else "")
