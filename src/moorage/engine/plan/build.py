"""The planner: a pure function from the desired state and the observed state to a plan."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from moorage.engine.plan import outcomes
from moorage.engine.plan.deletions import deletion_order, deletions_of, made_to_go
from moorage.engine.plan.desired import DesiredState, Inputs
from moorage.engine.plan.guard import Guard, Purpose, holds_data
from moorage.engine.plan.importing import in_place
from moorage.engine.plan.model import Awaited, Deletion, HealthCheck, Phase, PhaseName, Plan, Problem, Step
from moorage.engine.plan.objects import unmatched_paths
from moorage.engine.plan.observed import Observed
from moorage.engine.plan.obstacles import clear_the_way
from moorage.engine.plan.steps import against_new_schemas, final_steps
from moorage.engine.results import Action, Outcome
from moorage.engine.ssa.ownership import Ownership, is_left_by_helm, is_terminating, not_ours
from moorage.engine.ssa.request import Desired, new_object
from moorage.errors import InputError
from moorage.graph import traverse
from moorage.graph.model import Graph, Wait
from moorage.health.state import State
from moorage.kube.refusals import Cause
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.release.record import Content, Member

# What a new object is refused for, that no wait and no other object will change.
_LASTING = (Cause.MALFORMED, Cause.INVALID, Cause.TAKEN)


def build_plan(state: DesiredState, observed: Observed) -> Plan:
    record, inputs = state.record, state.inputs
    health = HealthCheck(inputs.settings.health_rules, observed.lazy_classes, state.resources.served_crds())
    guard = Guard(state.release, state.options, record.inventory, state.proven)
    steps = {name: final_steps(state, objects, observed, guard) for name, objects in state.chosen.items()}
    rolling = {ref for ref, step in steps.get(PhaseName.APPLY, {}).items() if step.action.writes}
    deletions = deletions_of(
        state, observed, replace(guard, purpose=Purpose.DELETE if state.is_delete else Purpose.PRUNE, rolling=rolling)
    )
    if inputs.only and not any(state.chosen.values()) and not deletions and (record.version or not state.is_delete):
        raise InputError("the selection matches no object of the release")
    builder, (namespace, warnings) = _Phases(state, observed, health), _new_namespace(state, observed)
    if inputs.helm:
        steps[PhaseName.APPLY], warnings = in_place(state, steps[PhaseName.APPLY], health)
        phases = list(builder.of_one(PhaseName.APPLY, steps))
    elif state.verb == "test":
        phases = list(builder.of_one(PhaseName.TEST, steps))
    else:
        phases = list(builder.of_delete(steps, deletions) if state.is_delete else builder.of_apply(steps, deletions))
    is_apply = state.verb in ("apply", "plan")
    needs_content = not observed.has_content if is_apply else bool(inputs.helm and state.operation)
    main = next((phase for phase in phases if phase.name is PhaseName.APPLY), None)
    removes = any(each.is_due for each in deletions.values()) or (inputs.helm and inputs.helm.to_forget)
    is_due = state.operation or needs_content or inputs.leaving or removes
    leaves_out = inputs.only and any(r not in state.main and not d.policy.hook for r, d in state.objects.items())
    return Plan(
        release=state.release,
        based_on=record.version,
        phases=tuple(phases),
        health=health,
        is_read_only=bool(main and not is_due and record.inventory_blob and _cannot_write(main)),
        new_namespace=namespace,
        operation=_operation_label(state),
        revision=state.revision,
        digest=state.digest,
        source=_source(state),
        content=_content(inputs) if needs_content else None,
        replicas=record.replicas if state.is_delete else inputs.replicas,
        leaving=record.leaving if state.is_delete else inputs.leaving,
        is_whole=not inputs.only and main is not None,
        is_partial=bool(leaves_out and not (record.latest and record.latest.result == "deployed")),
        erases_record=state.is_delete and not inputs.only,
        marked=tuple(d for ref, d in state.objects.items() if _has_markers(d, record.inventory.get(ref))),
        proven=state.proven,
        helm=inputs.helm,
        notes=inputs.notes,
        chart_notes=_chart_notes(state),
        warnings=(*warnings, *_warnings(state, deletions.values())),
    )


class _Phases:
    def __init__(self, state: DesiredState, observed: Observed, health: HealthCheck) -> None:
        self._state, self._observed, self._health = state, observed, health

    def of_apply(
        self, steps: Mapping[PhaseName, dict[Ref, Step]], deletions: Mapping[Ref, Deletion]
    ) -> Iterator[Phase]:
        graph, main, first, blocked = clear_the_way(self._state, steps[PhaseName.APPLY], deletions)
        main |= {step.ref: step for step in against_new_schemas(main)}
        yield from self._deleting(PhaseName.CLEAR, (d for ref, d in deletions.items() if ref in first))
        yield self._writing(PhaseName.APPLY, graph, main, blocked)
        last = [*(d for ref, d in deletions.items() if ref not in first), *made_to_go(self._state)]
        yield from self._deleting(PhaseName.PRUNE, last)
        yield from self.of_one(PhaseName.FAIL, steps)

    def of_delete(
        self, steps: Mapping[PhaseName, dict[Ref, Step]], deletions: Mapping[Ref, Deletion]
    ) -> Iterator[Phase]:
        kept = {ref for ref, each in deletions.items() if each.keep}
        hooks = list(made_to_go(self._state))
        # The last hooks run when all else is gone but the Namespaces, which they may need.
        namespaces = {ref: each for ref, each in deletions.items() if hooks and ref.group_kind == kinds.NAMESPACE}
        lost = {ref.name for ref, each in namespaces.items() if not each.live or is_terminating(each.live)}
        yield from self.of_one(PhaseName.PRE_DELETE, steps)
        yield from self._deleting(PhaseName.PRUNE, (each for ref, each in deletions.items() if ref not in namespaces))
        if not any(hook.ref.namespace in lost for hook in hooks):
            yield from self.of_one(PhaseName.POST_DELETE, steps)
        yield from self._deleting(
            PhaseName.CLEAN_UP, [*namespaces.values(), *(each for each in hooks if each.ref not in kept)]
        )

    def of_one(self, name: PhaseName, steps: Mapping[PhaseName, dict[Ref, Step]]) -> Iterator[Phase]:
        if name in steps:
            yield self._writing(name, self._state.graphs[name], steps[name])

    def _deleting(self, name: PhaseName, deletions: Iterable[Deletion]) -> Iterator[Phase]:
        if by_ref := {each.ref: each for each in deletions}:
            graph = deletion_order(self._state, self._observed, by_ref)
            reason = "" if self._state.is_delete else "no longer defined"
            shown = tuple(outcomes.of_deletion(each, reason) for each in by_ref.values() if each.live or each.refusal)
            yield Phase(
                name, tuple(graph.nodes.values()), graph.edges, deletions=tuple(by_ref.values()), outcomes=shown
            )

    def _writing(
        self, name: PhaseName, graph: Graph, steps: Mapping[Ref, Step], blocked: Collection[Ref] = ()
    ) -> Phase:
        state, conditional = self._state, traverse.conditional(graph)
        outside = [node.id for node in graph.nodes.values() if node.external]
        needed = traverse.with_ancestors(graph, _writing_nodes(graph, steps)) if outside else ()
        awaited = [
            Awaited(n, *state.resources.outside(n, state.release.namespace))
            for n in outside
            if n in needed or graph.nodes[n].policy.external
        ]
        own = ((node, step) for node, step in steps.items() if node == step.ref or step.ref not in steps)
        shown = [self._outcome(step, node in conditional) for node, step in own]
        # A failure that some branch is there to handle is left to happen.
        handled = traverse.with_ancestors(graph, [edge.parent for edge in graph.edges if edge.wait is Wait.FAILED])
        problems = (
            self._problem(step, ref in blocked, ref in conditional or ref in handled) for ref, step in steps.items()
        )
        return Phase(
            name,
            tuple(graph.nodes.values()),
            graph.edges,
            graph.dropped,
            steps=tuple(steps.values()),
            awaited=tuple(awaited),
            outcomes=(*shown, *map(outcomes.of_awaited, awaited)),
            problems=tuple(filter(None, problems)),
        )

    def _outcome(self, step: Step, is_conditional: bool) -> Outcome:
        outcome, state = outcomes.of_step(step, self._health, is_conditional=is_conditional), self._state
        if state.verb != "plan" or not step.action.writes:
            return outcome
        if step.is_new and step.refusal and not step.deferred:
            reason = "; ".join((step.refusal.message, *step.notes))
            return msgspec.structs.replace(outcome, state=State.FAILED, reason=reason, notes=(), settled=False)
        if step.action is Action.CREATE and not step.refusal and (why := self._unchecked(step)):
            return msgspec.structs.replace(outcome, notes=(*outcome.notes, outcomes.UNCHECKED + why))
        return outcome

    def _unchecked(self, step: Step) -> str:
        if step.ref.namespace in self._observed.missing_namespaces:
            return f"namespace {step.ref.namespace} does not exist yet"
        is_served = self._state.resources.discovery.find(*step.ref.group_kind, step.desired.resource.version)
        return "" if is_served else "its kind is not served yet"

    def _problem(self, step: Step, is_blocked: bool, may_fail: bool) -> Problem | None:
        """Why it is known not to go through."""
        may_take = self._state.options.adopt or (step.live and is_left_by_helm(step.live, step.desired.policy))
        if step.live and step.ownership is Ownership.FOREIGN and not may_take:
            return Problem(step.ref, f"{step.desired.definition!r} {not_ours(step.live)}")
        if not step.refusal or step.deferred:
            return None
        may_fail |= step.desired.policy.on_error != "fail"
        # `plan` shows a new object's refusal in its place. `apply` tries it at its turn if anything may change by then.
        if step.is_new and (
            self._state.verb == "plan" or may_fail or not (is_blocked or step.refusal.cause in _LASTING)
        ):
            return None
        message = f"{step.desired.definition!r}: {'; '.join((step.refusal.message, *step.notes))}"
        return Problem(step.ref, message, step.refusal.cause is Cause.FORBIDDEN)


def _writing_nodes(graph: Graph, steps: Mapping[Ref, Step]) -> list[Ref]:
    defined = ((node.id, steps.get(node.definition.ref)) for node in graph.nodes.values() if node.definition)
    return [node for node, step in defined if step and step.action.writes]


def _cannot_write(phase: Phase) -> bool:
    conditional = traverse.conditional(phase.graph)
    if any(step.action.writes and step.ref not in conditional for step in phase.steps):
        return False
    if any(step.desired.expires and step.live and step.member and not step.member.finished for step in phase.steps):
        return False  # its end has to be recorded
    may_write = any(step.action.writes or step.desired.policy.attempts > 1 for step in phase.steps)
    return not may_write or all(outcome.settled and outcome.state is not State.FAILED for outcome in phase.outcomes)


def _new_namespace(state: DesiredState, observed: Observed) -> tuple[Json | None, Sequence[str]]:
    """The release's Namespace if it has to be created. What stops `apply` from doing so is only a warning to `plan`."""
    name = state.release.namespace
    if observed.namespace == "present":
        return None, ()
    if observed.namespace == "terminating":
        problem = f"namespace {name} is being deleted; wait until it is gone"
    elif desired := state.objects.get(Ref(*kinds.NAMESPACE, "", name)):
        return new_object(desired, state.release.id), ()
    elif state.options.create_namespace:
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}, ()
    else:
        problem = f"namespace {name} does not exist; define it, or use --create-namespace"
    if state.verb == "plan":
        return None, [problem]
    raise InputError(problem)


def _operation_label(state: DesiredState) -> str:
    if state.operation and state.inputs.helm:
        return "import"
    if state.operation == "rollback":
        return f"rollback to {state.inputs.rollback_to}"
    return f"run {state.inputs.flow}" if state.operation and state.inputs.flow else state.operation or ""


def _source(state: DesiredState) -> str:
    sources = {revision.number: revision.source for revision in state.record.revisions}
    if state.is_delete or state.inputs.rollback_to:
        return sources.get(state.inputs.rollback_to or max(sources, default=0), "")
    return state.source


def _chart_notes(state: DesiredState) -> str:
    charts = state.inputs.manifest.charts if state.operation in ("install", "upgrade") else ()
    return "\n\n".join(chart.notes for chart in charts if chart.notes)


def _content(inputs: Inputs) -> Content:
    return Content([d.body for d in inputs.manifest.definitions], inputs.settings, inputs.manifest.charts)


def _has_markers(desired: Desired, member: Member | None) -> bool:
    return any(each.keep_on_prune or each.keep_on_delete for each in (desired.policy, member) if each)


def _warnings(state: DesiredState, deletions: Iterable[Deletion]) -> Iterator[str]:
    if state.verb == "test" and not state.graphs:
        yield f"release {state.release.name} has no test hooks"
    elif not state.is_delete:
        yield from unmatched_paths(state.inputs.settings.ignore_paths, list(state.objects))
    elif volumes := [d.ref for d in deletions if d.live and not d.keep and holds_data(d.live)]:
        names = (f"the claims of {ref}" if ref.group_kind == kinds.STATEFUL_SET else str(ref) for ref in volumes)
        yield f"this deletes the release's volumes, with their data: {', '.join(names)}"
