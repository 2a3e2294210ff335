"""Observing the cluster for the releases of a run, and planning them together."""

from collections.abc import Collection, Container, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.controllers import refusal
from moorage.engine.commands.inputs import Read, no_such_release
from moorage.engine.commands.removed import unread
from moorage.engine.commands.siblings import Settled
from moorage.engine.context import Context, naming
from moorage.engine.execute.phases import WITHOUT_HOOKS
from moorage.engine.execute.run import refuse_problems
from moorage.engine.observe.cluster import Subject, observe, read_crds
from moorage.engine.observe.controllers import read_managers
from moorage.engine.observe.history import learn_earlier_secrets, learn_owners_secrets, read_revision
from moorage.engine.observe.live import LiveReader
from moorage.engine.plan.build import build_plans
from moorage.engine.plan.desired import DesiredState, Verb, in_one_graph, to_write
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Keep, PhaseName, Plan
from moorage.engine.plan.objects import desired_objects
from moorage.engine.plan.observed import Observed
from moorage.engine.plan.outcomes import unchecked_note
from moorage.engine.plan.resources import Resources
from moorage.engine.plan.unchecked import unchecked, with_predictions
from moorage.engine.results import Command, Outcome, ProjectResult, Result
from moorage.engine.ssa.ownership import Ownership
from moorage.errors import InputError
from moorage.graph.releases import merged
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, classify
from moorage.kube.resources import SECRETS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.gitops import Controller
from moorage.manifest.lint import refuse_errors
from moorage.messages import Message
from moorage.release.applyset import Release, parent_name
from moorage.release.record import DamagedRecordError, Record

_BRING_KINDS = (kinds.CRD, kinds.API_SERVICE)


class Proposal(NamedTuple):
    """The plan for one release."""

    context: Context
    plan: Plan
    record: Record  # the record that the plan is based on
    summary: Result  # the plan as people see it
    read: Read


class Planned(NamedTuple):
    """The plans for one cluster."""

    destination: Destination
    proposals: Sequence[Proposal]
    chosen: Sequence[Context]  # includes the releases that are not installed, and so have no plan
    due: Sequence[Proposal]  # the plans to carry out now, which leave out the held releases
    held: Mapping[str, str]  # the releases that wait for a later round, each with a note that says why
    apart: Sequence[Result] = ()  # results for releases that are unreadable, suspended or for another cluster
    prunable: Collection[Release] = ()  # the releases that have left the file, and that --prune-releases deletes

    @property
    def summaries(self) -> list[Result]:
        """The plans as people see them. A held release that cannot be rendered yet has only its note."""
        found = {each.context.name: each.summary for each in self.proposals}
        for context in (each for each in self.chosen if each.name in self.held):
            summary = found.get(name := context.name) or context.result("plan", ())
            found[name] = replace(summary, notes=(*summary.notes, context.redactor.text(self.held[name])))
        return list(found.values())

    @property
    def unknown(self) -> set[str]:
        """The releases that cannot be read, or cannot be rendered until a later round."""
        return {*unread(self.destination), *self.held.keys() - {each.context.name for each in self.proposals}}

    @property
    def writing(self) -> list[Proposal]:
        return [each for each in self.due if not each.plan.is_read_only]

    def refuse_absent(self) -> None:
        """Raise if the user named a release, since the run has found nothing to plan."""
        if self.destination.project.selected and not (self.apart or self.destination.is_pruning):
            self.destination.project.check_selection()  # says so if the release is not enabled
            raise no_such_release(self.chosen[0])


async def plan_together(
    verb: Verb, releases: Sequence[Settled], others: Sequence[Guard], reader: LiveReader
) -> list[Proposal]:
    """Observe the cluster and plan the releases. `others` guards the project's releases that are left alone."""
    if not releases:
        return []
    tasks = releases[0].context.tasks
    kinds_from = [d for each in releases for d in each.bundle.definitions if d.ref.group_kind in _BRING_KINDS]
    async with max((each.context for each in releases), key=lambda context: context.options.timeout).in_time():
        states = await tasks.gather_releases(
            _desired(_verb_of(each, verb), each, kinds_from if releases[1:] else ()) for each in releases
        )
        subjects = [Subject(each.context, state) for each, state in zip(releases, in_one_graph(states), strict=True)]
        observed = await observe(subjects, reader, {ref: m for guard in others for ref, m in guard.members.items()})
        guessed = await tasks.gather(map(_to_guess, subjects, observed))
        observed = await tasks.gather(map(_predicting, subjects, observed, guessed))
        managers = await _leave_to_controllers(verb, releases, observed[0].live.found)
        plans = build_plans([(each.state, seen) for each, seen in zip(subjects, observed, strict=True)], others)
        written = (step.ref for plan in plans for phase in plan.phases for step in phase.steps if step.action.writes)
        if managed := {str(ref): managers[ref] for ref in written if ref in managers}:
            raise await refusal(releases[0].context, managed)
        return await tasks.gather_releases(
            _proposal(verb, *each) for each in zip(releases, plans, guessed, strict=True)
        )


def _verb_of(release: Settled, verb: Verb) -> Verb:
    return "delete" if release.read.inputs.deletes else verb


def project_result(command: Command, plans: Sequence[Planned], results: Sequence[Sequence[Result]]) -> ProjectResult:
    """Combine the results of all clusters, and add one for each chosen release that is not installed."""
    releases, warnings, graphs = list[Result](), list[Message](), {}
    for planned, found in zip(plans, results, strict=True):
        destination = planned.destination
        by_name = {each.release: replace(each, pruned=each.pruned or destination.is_pruning) for each in found}
        is_needed = command in ("status", "test")
        said = {"error": "it is not installed"} if is_needed else {"notes": ("it is not installed",)}
        own = [by_name.get(each.name) or each.result(command, (), **said) for each in planned.chosen]
        order = {name: number for number, name in enumerate(destination.releases)}
        own += (replace(each, command=command) for each in planned.apart)
        needs = {name: tuple(each.needs) for name, each in destination.releases.items()}
        own = [replace(each, needs=needs.get(each.release, ())) for each in own]
        releases += sorted(own, key=lambda each: order.get(each.release, len(order)))
        warnings += destination.context.result(command, ()).warnings
        if parts := {each.release: each.graph for each in found if each.graph}:
            graphs[destination.name] = merged(parts)
    first = plans[0].destination
    seconds = first.context.clock.now()
    return ProjectResult(command, tuple(releases), first.project.env, (*dict.fromkeys(warnings),), seconds, graphs)


async def _leave_to_controllers(
    verb: Verb, releases: Sequence[Settled], live: Mapping[Ref, Json]
) -> Mapping[Ref, Controller]:
    """Find the objects that a live Argo CD or Flux manages. A release that drops one of them lets it go."""
    if verb in ("status", "orphan") or releases[0].project.control:
        return {}
    managers = await read_managers(releases[0].context, live.values())
    for release in releases:
        for ref in managers.keys() & release.record.inventory.keys():
            if _verb_of(release, verb) == "delete" or ref not in release.bundle.policies:
                release.project.share.moving[ref] = Keep(f"{managers[ref]} manages it now", let_go=True)
    return managers


async def _to_guess(subject: Subject, observed: Observed) -> Set[Ref]:
    """Return the objects whose changes have to be predicted, since the account may not dry-run them.

    An account that may write the record is one that deploys, and it needs to hear what it would be refused.
    """
    context, state = subject
    if state.project.control:
        return unchecked(state, observed)
    if state.verb == "plan" and (refs := unchecked(state, observed)):
        metadata = {"namespace": state.release.namespace, "name": parent_name(state.release.name)}
        try:
            await context.client.create(
                SECRETS, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}, dry_run=True
            )
        except ApiError as error:
            return refs if classify(error).cause is Cause.FORBIDDEN else set()
    return set()


async def _predicting(subject: Subject, observed: Observed, refs: Set[Ref]) -> Observed:
    """Return the observed state, with a prediction in place of the dry-run of each of these objects."""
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


async def _desired(verb: Verb, release: Settled, siblings: Sequence[Definition]) -> DesiredState:
    context, record, (inputs, *_), bundle, project = release
    context.redactor.learn(definition.body for definition in bundle.definitions)
    definitions = to_write(verb, inputs, bundle)
    with naming(context):
        try:
            refuse_errors(definition.with_body(definition.body) for definition in definitions)
            resources = Resources(
                context.mapper.discovery,
                definitions,
                to_read=verb in ("status", "test", "import") or bool(project.control),
                siblings=() if verb == "delete" else siblings,
                has_needs=bool(project.needs),
            )
        except InputError as error:
            raise InputError(f"{error}; {WITHOUT_HOOKS}") if verb == "delete" else error from None
        crds = await read_crds(context, resources.schemas_needed(definitions))
    record = replace(
        record, inventory={**record.inventory, **{member.ref: member for member in project.share.inherited}}
    )
    return DesiredState(verb, context.release, context.options, record, inputs, bundle, resources, crds, project)


async def _proposal(verb: Verb, release: Settled, plan: Plan, guessed: Container[Ref]) -> Proposal:
    context, record = release.context, release.record
    if not plan.is_read_only or not all(outcome.settled for outcome in plan.outcomes):
        await learn_earlier_secrets(context, record, release.read.whole.manifest)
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
        "pruned": release.read.inputs.deletes,
        "graph": main and context.redactor.graph(main.graph),
    }
    outcomes = (_as_guess(each) if each.ref in guessed else each for each in plan.outcomes)
    summary = context.result("plan", map(context.redactor.outcome, outcomes), **fields)
    return Proposal(context, plan, record, summary, release.read)


def _as_guess(outcome: Outcome) -> Outcome:
    return msgspec.structs.replace(outcome, notes=(*outcome.notes, unchecked_note("this account may not write it")))


def judged(summary: Result) -> Result:
    """Return the plan's summary, with an error if the server would refuse a part of the plan."""
    refused = sorted(o.ref for o in summary.objects if o.state is State.FAILED and o.action and o.action.writes)
    return replace(
        summary, error=f"the server would refuse {', '.join(map(str, refused))}" if refused else summary.error
    )
