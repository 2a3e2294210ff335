"""The planner: a pure function from the desired state and the observed state to a plan for each release."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from moorage.engine.plan.deletions import deletions_of, going, made_to_go
from moorage.engine.plan.desired import DesiredState, Inputs
from moorage.engine.plan.guard import Guard, Purpose, holds_data, leaves_claims
from moorage.engine.plan.importing import in_place
from moorage.engine.plan.model import Deletion, HealthCheck, Phase, PhaseName, Plan
from moorage.engine.plan.objects import unmatched_paths
from moorage.engine.plan.observed import Observed
from moorage.engine.plan.obstacles import clear_the_way
from moorage.engine.plan.phases import Phases
from moorage.engine.plan.steps import against_new_schemas, crds_left_behind, final_steps
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.ssa.request import Desired, new_object
from moorage.errors import InputError, attributed_to, did_you_mean
from moorage.graph import traverse
from moorage.graph.deletion import deletion_together
from moorage.graph.releases import merged, split
from moorage.health.state import State
from moorage.manifest import kinds
from moorage.manifest.chart import generated_places
from moorage.manifest.definition import Json, Ref, mapping_at
from moorage.messages import Message
from moorage.release.record import Content, Member
from moorage.release.revision import ChartVersion

MOST_CHECKED_FOR_TYPOS = 20  # each is compared with every name of its kind


def build_plans(releases: Sequence[tuple[DesiredState, Observed]], others: Sequence[Guard] = ()) -> list[Plan]:
    """Plan the releases of one run together. `others` guards the project's releases that the run leaves alone."""
    planners = [_Planner(state, observed) for state, observed in releases]
    decided = deletions_of([(each.state, each.observed, each.pruning) for each in planners], others)
    for planner, deletions in zip(planners, decided, strict=True):
        planner.deletions = deletions
    first = planners[0].state
    if all(each.is_left_out for each in planners) and (first.record.version or not first.is_delete):
        raise InputError(
            "the selection matches no object of the release; -t takes a whole kind/name, such as deployment/web"
        )
    for planner in planners:
        if planner.state.is_delete:
            planner.lay_out_delete()
    if applying := [each for each in planners if each.state.verb in ("apply", "plan", "status")]:
        _lay_out_apply(applying)
    for name in PhaseName.CLEAR, PhaseName.PRUNE, PhaseName.CLEAN_UP:
        _order_deletions(planners, name)
    if first.verb != "status" and not first.project.control:
        _refuse_kinds_that_nothing_brings(applying)
    namespaces = _namespaces([each.state for each in planners])
    return [planner.plan(namespaces) for planner in planners]


class _Planner:
    """Puts one release's plan together."""

    def __init__(self, state: DesiredState, observed: Observed) -> None:
        self.state, self.observed, self.name = state, observed, state.project.name
        rules = state.inputs.settings.health_rules
        self.health = HealthCheck(rules, observed.lazy_classes, state.resources.served_crds())
        self.builder = Phases(state, observed, self.health)
        options = replace(state.options, keep_on_delete=True) if state.inputs.settings.keep_on_delete else state.options
        guard = Guard(state.release, options, state.record.inventory, state.proven)
        # A rollback knows no sources, so it cannot tell that no release defines an object that has moved.
        in_project = bool(self.name) and state.inputs.rollback_to is None
        guard = replace(guard, in_project=in_project, is_undo=state.inputs.deletes)
        guard = replace(guard, name=self.name, flags=state.project.flags)
        self.steps = {name: final_steps(state, objects, observed, guard) for name, objects in state.chosen.items()}
        rolling = {ref for ref, step in self.steps.get(PhaseName.APPLY, {}).items() if step.action.writes}
        self.pruning = replace(guard, purpose=Purpose.DELETE if state.is_delete else Purpose.PRUNE, rolling=rolling)
        self.deletions: Mapping[Ref, Deletion] = {}
        self.removals: dict[PhaseName, Sequence[Deletion]] = {}
        self.phases: dict[PhaseName, Phase] = {}

    @property
    def is_left_out(self) -> bool:
        return bool(self.state.inputs.only and not any(self.state.chosen.values()) and not self.deletions)

    def lay_out_delete(self) -> None:
        deletions, hooks = self.deletions, list(made_to_go(self.state))
        kept = {ref for ref, each in deletions.items() if each.keep}
        # The last hooks, a sibling's too, run when all else is gone but the Namespaces, which they may need.
        last = {ref: d for ref, d in deletions.items() if (hooks or self.name) and ref.group_kind == kinds.NAMESPACE}
        lost = {ref.name for ref, each in last.items() if not each.live or is_terminating(each.live)}
        if any(hook.ref.namespace in lost for hook in hooks):
            self.steps.pop(PhaseName.POST_DELETE, None)
        self.removals[PhaseName.PRUNE] = [each for ref, each in deletions.items() if ref not in last]
        self.removals[PhaseName.CLEAN_UP] = [*last.values(), *(each for each in hooks if each.ref not in kept)]

    def plan(self, namespaces: Mapping[str, Json]) -> Plan:
        state, record, inputs = self.state, self.state.record, self.state.inputs
        namespace, warnings = _new_namespace(state, self.observed, namespaces)
        if inputs.helm:
            self.steps[PhaseName.APPLY], warnings = in_place(state, self.steps[PhaseName.APPLY], self.health)
        for name in self.steps.keys() - self.phases.keys():
            self.phases[name] = self.builder.writing(name, state.graphs[name], self.steps[name])
        is_apply = state.verb in ("apply", "plan")
        needs_content = not self.observed.has_content if is_apply else bool(inputs.helm and state.operation)
        main, label = self.phases.get(PhaseName.APPLY), (is_apply and state.project.label) or record.project
        removes = any(each.is_due for each in self.deletions.values()) or (inputs.helm and inputs.helm.to_forget)
        deployer = state.project.deployer
        is_new_deployer = is_apply and deployer and (deployer != record.deployer or deployer.tentative)
        is_joining = state.project.share.inherited or label != record.project or is_new_deployer
        is_due = state.operation or needs_content or inputs.leaving or removes or is_joining
        unchosen = (d for ref, d in state.objects.items() if ref not in state.main and not d.policy.hook)
        leaves_out = inputs.only and any(each.ref not in state.project.share.borrowed for each in unchosen)
        plan = Plan(
            release=state.release,
            based_on=record.version,
            phases=tuple(self.phases[name] for name in PhaseName if name in self.phases),
            health=self.health,
            is_read_only=bool(main and not is_due and record.inventory_blob and _cannot_write(main)),
            new_namespace=namespace,
            operation=_operation_label(state),
            revision=state.revision,
            digest=state.digest,
            source=_source(state),
            charts=tuple(ChartVersion(each.name, each.version, each.app_version) for each in inputs.manifest.charts),
            content=_content(inputs) if needs_content else None,
            replicas=record.replicas if state.is_delete else inputs.replicas,
            leaving=record.leaving if state.is_delete else inputs.leaving,
            is_whole=not inputs.only and main is not None,
            is_partial=bool(leaves_out and not (record.latest and record.latest.result == "deployed")),
            erases_record=state.is_delete and not inputs.only,
            keeps_passwords=_keeps_passwords(state, self.deletions.values()),
            marked=tuple(d for ref, d in state.objects.items() if _has_markers(d, record.inventory.get(ref))),
            proven=state.proven,
            helm=inputs.helm,
            successor=inputs.successor,
            project=label,
            deployer=deployer,
            flags=state.project.flags,
            needs=state.project.needs,
            inherited=tuple(state.project.share.inherited),
            notes=inputs.notes,
            chart_notes=_chart_notes(state),
            warnings=(*warnings, *_warnings(state, main, self.deletions.values())),
        )
        if not (self.is_left_out and self.name):
            return plan
        revision = record.latest.number if record.latest else 0
        return msgspec.structs.replace(plan, is_read_only=True, new_namespace=None, operation="", revision=revision)


def _lay_out_apply(planners: Sequence[_Planner]) -> None:
    owned = [
        (
            each,
            {ref: s for ref, s in each.steps[PhaseName.APPLY].items() if ref not in each.state.project.share.borrowed},
        )
        for each in planners
    ]
    graph, steps, first, blocked = clear_the_way(
        merged({each.name: each.state.graphs[PhaseName.APPLY] for each in planners}),
        {ref: step for _, own in owned for ref, step in own.items()},
        {ref: deletion for each in planners for ref, deletion in each.deletions.items() if not deletion.keep},
        replaceable={ref for each, own in owned if each.state.options.allow_replace for ref in own},
        is_rollback=planners[0].state.inputs.rollback_to is not None,
    )
    steps |= {step.ref: step for step in against_new_schemas(steps)}
    graphs, defined = (
        split(graph, [each.name for each in planners]),
        {r for r, n in graph.nodes.items() if n.definition},
    )
    for each, own in owned:
        main = each.steps[PhaseName.APPLY] | {ref: steps[ref] for ref in own}
        with attributed_to(each.name):
            phase = each.builder.writing(PhaseName.APPLY, graphs[each.name], main, blocked, defined)
        each.phases[PhaseName.APPLY] = phase
        early = {ref: d for ref, d in each.deletions.items() if ref in first and not d.keep}
        each.removals[PhaseName.CLEAR] = list(early.values())
        late = (deletion for ref, deletion in each.deletions.items() if ref not in early)
        each.removals[PhaseName.PRUNE] = [*late, *made_to_go(each.state)]


def _refuse_kinds_that_nothing_brings(planners: Sequence[_Planner]) -> None:
    """Refuse an object whose kind is not served, unless something before it changes or is not ready yet."""
    hoping = [(each, step) for each in planners for step in each.phases[PhaseName.APPLY].steps]
    if not (hoping := [(each, step) for each, step in hoping if step.ref in each.state.resources.hoped_for]):
        return
    phases = [each.phases[PhaseName.APPLY] for each in planners]
    outcomes = (o for phase in phases for o in phase.outcomes if o.ref.group_kind != kinds.NAMESPACE)
    unsettled = {o.ref for o in outcomes if not o.settled} | {each.node for phase in phases for each in phase.awaited}
    unsettled |= {step.desired.node for phase in phases for step in phase.steps if step.ref in unsettled}
    edges = [edge for phase in phases for edge in phase.edges]
    following = traverse.Paths(edges).onward(edge.child for edge in edges if edge.parent in unsettled)
    # With only `needs` to go by, an inferred edge, as from a webhook that guards the object, promises no kind.
    declared = {edge.child for edge in edges if edge.hard and (edge.parent in unsettled or edge.parent in following)}
    for planner, step in hoping:
        is_marked = planner.state.resources.follows_others(step.desired.definition)
        if step.desired.node not in (following if is_marked else declared):
            error = planner.state.resources.not_served(step.desired.definition)
            with attributed_to(planner.name):
                raise type(error)(f"release {planner.name}: {error}") if planner.name else error


def _order_deletions(planners: Sequence[_Planner], name: PhaseName) -> None:
    deletions = {each.name: {d.ref: d for d in each.removals.get(name, ())} for each in planners}
    if any(deletions.values()):
        order = deletion_together({p.name: going(p.state, p.observed, deletions[p.name]) for p in planners})
        graphs = split(order, list(deletions))
        for each in planners:
            if deletions[each.name] or graphs[each.name].nodes:
                each.phases[name] = each.builder.deleting(name, graphs[each.name], deletions[each.name])


def _namespaces(states: Sequence[DesiredState]) -> dict[str, Json]:
    """Return the Namespaces that the run may create, each as its owner defines it."""
    homes = (state.release.namespace for state in states if state.options.create_namespace)
    found = {name: {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in homes}
    for state in states:
        for ref, desired in state.objects.items():
            if ref.group_kind == kinds.NAMESPACE and ref not in state.project.share.borrowed:
                found[ref.name] = new_object(desired, state.release.id)
    return found


def _cannot_write(phase: Phase) -> bool:
    conditional = traverse.conditional(phase.graph)
    if any(step.lacks_label or (step.action.writes and step.ref not in conditional) for step in phase.steps):
        return False
    if any(step.desired.expires and step.live and step.member and not step.member.finished for step in phase.steps):
        return False  # its end has to be recorded
    may_write = any(step.action.writes or step.desired.policy.attempts > 1 for step in phase.steps)
    return not may_write or all(outcome.settled and outcome.state is not State.FAILED for outcome in phase.outcomes)


def _new_namespace(
    state: DesiredState, observed: Observed, namespaces: Mapping[str, Json]
) -> tuple[Json | None, Sequence[Message]]:
    """Return the release's Namespace if it has to be created. An obstacle is an error, or for `plan` a warning."""
    name = state.release.namespace
    if observed.namespace == "present":
        return None, ()
    if observed.namespace == "terminating":
        problem = f"namespace {name} is being deleted; wait until it is gone"
    elif name in namespaces:
        return namespaces[name], ()
    else:
        problem = f"namespace {name} does not exist; add it to the manifests, or use --create-namespace"
    if state.verb == "plan":
        return None, [Message(problem, "missing-namespace", namespace=name)]
    with attributed_to(state.project.name):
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
    manifest = inputs.manifest
    objects = [definition.body for definition in manifest.definitions]
    decrypted, derived = tuple(sorted(manifest.decrypted)), tuple(sorted(manifest.derived))
    return Content(objects, inputs.settings, manifest.charts, decrypted, inputs.fingerprint, derived)


def _keeps_passwords(state: DesiredState, deletions: Iterable[Deletion]) -> bool:
    record, deleted = state.record, [each.live for each in deletions if each.live and not each.keep]
    home = Ref(*kinds.NAMESPACE, "", state.release.namespace)
    if state.verb != "delete" or state.options.prune_volumes or home in map(Ref.of, deleted):
        return False
    if not record.latest:  # a delete that is repeated leaves what the first one left
        return bool(record.deleted and not record.inventory)
    charts, defined = state.inputs.manifest.charts, state.bundle.objects
    may_have = any(not chart.generated or chart.generated.looks_up for chart in charts)
    has_any = generated_places(charts) or (may_have and any(each.ref.group_kind == kinds.SECRET for each in defined))
    return bool(has_any) and any(leaves_claims(each.body) for each in defined)


def _has_markers(desired: Desired, member: Member | None) -> bool:
    return any(each.keep_on_prune or each.keep_on_delete for each in (desired.policy, member) if each)


def _warnings(state: DesiredState, main: Phase | None, deletions: Iterable[Deletion]) -> Iterator[Message]:
    if main:
        yield from crds_left_behind(state, main.steps)
        declared = {edge.parent for edge in main.edges if edge.hard} if main.awaited else set()
        for ref in [each.ref for each in main.awaited if each.node in declared][:MOST_CHECKED_FOR_TYPOS]:
            if hint := did_you_mean(ref.name, (each.name for each in state.objects if each[:3] == ref[:3])):
                text = f"{ref} is not in the release, so what depends on it waits until it exists{hint}"
                yield Message(text, "unknown-dependency", object=ref)
    if state.verb == "test" and not state.graphs:
        yield Message(f"release {state.release.name} has no test hooks", "no-tests")
    elif not state.is_delete:
        yield from unmatched_paths(state.inputs.settings.ignore_paths, list(state.objects))
    else:
        yield from _about_volumes([each.live for each in deletions if each.live and not each.keep])


def _about_volumes(deleted: Sequence[Json]) -> Iterator[Message]:
    if volumes := [Ref.of(live) for live in deleted if holds_data(live)]:
        names = (f"the claims of {ref}" if ref.group_kind == kinds.STATEFUL_SET else str(ref) for ref in volumes)
        yield Message(f"this deletes the release's volumes, with their data: {', '.join(names)}", "deletes-volumes")
    for live in filter(leaves_claims, deleted):
        labels = ",".join(
            f"{key}={value}" for key, value in mapping_at(live, "spec", "selector", "matchLabels").items()
        )
        way = f"; to list them:\nkubectl get pvc -n {Ref.of(live).namespace} -l {labels}" if labels else ""
        text = f"Kubernetes keeps the claims of {Ref.of(live)}, and moorage never deletes those{way}"
        yield Message(text, "claims-stay", object=Ref.of(live))
