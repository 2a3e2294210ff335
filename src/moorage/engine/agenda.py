"""Observing the cluster, to give every node of a graph its step."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace

from moorage.engine.catalog import Catalog
from moorage.engine.goals import Goal
from moorage.engine.refusals import is_forbidden, is_transient, plainly
from moorage.engine.results import Action
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import Tenure, is_terminating, not_ours
from moorage.engine.steps import Step, at_a_glance
from moorage.engine.survey import Sighting
from moorage.engine.trial import Trials
from moorage.errors import ClusterError, InputError
from moorage.graph import traverse
from moorage.graph.model import Edge, Graph, Wait
from moorage.health.judge import judge
from moorage.health.state import Health, State
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import STORAGE_CLASSES
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Json, Ref
from moorage.release.record import Settings

MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Agenda:
    """A graph, and what to do at its nodes. A node with neither a step nor an entry in `existing` is passed over."""

    graph: Graph
    steps: Mapping[Ref, Step]
    existing: Mapping[Ref, tuple[Ref, Resource]]  # the outside objects that some write waits for
    settings: Settings
    is_lazy: Container[str]  # the StorageClasses that bind a claim only once a pod uses it
    is_served: Callable[[Json], bool]  # of a CRD

    def health(self, goal: Goal | None, live: Json, percent: int = 100) -> Health:
        if goal and goal.ref.group_kind == kinds.CRD and "status" not in live and not is_terminating(live):
            served = self.is_served(goal.definition.body)
            return Health(State.READY) if served else Health(State.PROGRESSING, "not served yet")
        return judge(
            live,
            declares_status=goal.declares_status if goal else True,
            rules=self.settings.health_rules,
            ready_when=goal.policy.ready_when if goal else None,
            percent=percent,
            lazy_classes=self.is_lazy,
            until_exit=bool(goal and goal.policy.hook),
        )


async def agenda_for(
    session: Session,
    catalog: Catalog,
    graph: Graph,
    goals: Mapping[Ref, Goal],
    sighting: Sighting,
    settings: Settings,
    trials: Trials,
) -> Agenda:
    """`goals` is by node, and holds only the nodes to act on."""
    lazy = session.spawn(_lazy_classes(session, goals.values()))
    steps = await _steps(session, goals, sighting, trials)
    writing = [node for node, step in steps.items() if step.action.writes]
    if any(step.error for step in steps.values()):
        steps = _put_off(graph, steps)
    outside = [node.id for node in graph.nodes.values() if node.external]
    awaited = traverse.with_ancestors(graph, writing) if outside else set()
    existing = {ref: catalog.existing(ref) for ref in outside if ref in awaited}

    def is_served(crd: Json) -> bool:
        return all(session.discovery.find(*defined_kind(crd), version) for version in served_versions(crd))

    return Agenda(graph, steps, existing, settings, await lazy, is_served)


def refuse_problems(session: Session, agenda: Agenda) -> None:
    """Raise, before any write, for every object that is known not to go through."""
    problems, only_input = [], True
    for step in agenda.steps.values():
        if step.live and step.tenure is Tenure.FOREIGN and not session.options.adopt:
            problems.append(f"{step.goal.definition!r} {not_ours(step.live)}")
        elif step.error and not step.put_off:
            only_input &= not is_forbidden(step.error)
            cause = "; ".join((session.scrub(plainly(step.error), step.goal.ref), *step.notes))
            problems.append(f"{step.goal.definition!r}: {cause}")
    if len(problems) > MOST_PROBLEMS:
        problems[MOST_PROBLEMS:] = [f"and {len(problems) - MOST_PROBLEMS} more"]
    if problems:
        raise (InputError if only_input else ClusterError)("\n".join(problems))


async def _steps(session: Session, goals: Mapping[Ref, Goal], sighting: Sighting, trials: Trials) -> dict[Ref, Step]:
    doomed = _doomed_scopes(goals.values(), sighting)
    steps, doubtful = {}, []
    for node, goal in goals.items():
        live, member = sighting.found.get(goal.ref), session.record.inventory.get(goal.ref)
        if error := sighting.unread.get(goal.ref):
            steps[node] = Step(goal, Action.UPDATE if member else Action.CREATE, error=error)
        elif goal.ref.namespace in doomed or goal.ref.group_kind in doomed:
            steps[node] = Step(goal, Action.CREATE)
        elif step := at_a_glance(goal, live, member, session.store.id):
            steps[node] = step
        else:
            doubtful.append(node)
    steps.update(zip(doubtful, await session.together(trials.assess(goals[node]) for node in doubtful), strict=True))
    return {node: steps[node] for node in goals}


def _doomed_scopes(goals: Collection[Goal], sighting: Sighting) -> set[object]:
    """The namespaces and kinds that are being deleted, and will take their objects with them."""
    going = [goal for goal in goals if is_terminating(sighting.found.get(goal.ref))]
    namespaces: set[object] = {goal.ref.name for goal in going if goal.ref.group_kind == kinds.NAMESPACE}
    return namespaces | {defined_kind(goal.definition.body) for goal in going if goal.ref.group_kind == kinds.CRD}


def _put_off(graph: Graph, steps: dict[Ref, Step]) -> dict[Ref, Step]:
    """Set aside the refusals that this very run may mend."""
    parents = traverse.parents_of(graph)
    writing = {node for node, step in steps.items() if step.action.writes}
    shaken = traverse.with_descendants(graph, writing)

    def may_mend(edge: Edge, error: ClusterError) -> bool:
        if edge.wait is Wait.ANSWERS:
            return edge.parent in shaken and "admission webhook" in str(error)
        if edge.parent.group_kind == kinds.CRD:
            return (
                edge.parent in writing and isinstance(error, ApiError) and edge.parent.name.endswith(edge.child.group)
            )
        return edge.parent in shaken and isinstance(error, ApiError) and error.status == 403 and not is_forbidden(error)

    return {
        node: replace(step, put_off=True)
        if step.error and (is_transient(step.error) or any(may_mend(e, step.error) for e in parents.get(node, ())))
        else step
        for node, step in steps.items()
    }


class _AnyClass:
    def __contains__(self, _: object) -> bool:
        return True


async def _lazy_classes(session: Session, goals: Collection[Goal]) -> Container[str]:
    if not any(goal.ref.group_kind == kinds.CLAIM for goal in goals):
        return ()
    classes = [goal.definition.body for goal in goals if goal.ref.group_kind == STORAGE_CLASSES.group_kind]
    try:
        classes += await session.client.list(STORAGE_CLASSES)
    except ClusterError as error:
        if is_forbidden(error):  # waiting for a claim that nothing will bind is the worse mistake
            return _AnyClass()
        raise
    return {c["metadata"]["name"] for c in classes if c.get("volumeBindingMode") == "WaitForFirstConsumer"}
