"""A plan's phases: a graph with the steps or the deletions at its nodes, and what is known to be in their way."""

from collections.abc import Collection, Container, Mapping

import msgspec

from moorage.engine.plan import outcomes
from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.model import Awaited, Deletion, HealthCheck, Phase, PhaseName, Problem, Step
from moorage.engine.plan.observed import Observed
from moorage.engine.results import Action, Outcome
from moorage.engine.ssa.ownership import Ownership, is_left_by_helm, not_ours
from moorage.graph import traverse
from moorage.graph.model import Graph, Wait
from moorage.health.state import State
from moorage.kube.refusals import Cause
from moorage.manifest.definition import Ref

# No wait and no other object will clear these refusals of a new object.
_LASTING = (Cause.MALFORMED, Cause.INVALID, Cause.TAKEN)


class Phases:
    def __init__(self, state: DesiredState, observed: Observed, health: HealthCheck) -> None:
        self._state, self._observed, self._health = state, observed, health

    def deleting(self, name: PhaseName, graph: Graph, deletions: Mapping[Ref, Deletion]) -> Phase:
        reason = "" if self._state.is_delete else "no longer defined"
        shown = tuple(outcomes.of_deletion(each, reason) for each in deletions.values() if each.live or each.refusal)
        return Phase(name, tuple(graph.nodes.values()), graph.edges, deletions=(*deletions.values(),), outcomes=shown)

    def writing(
        self,
        name: PhaseName,
        graph: Graph,
        steps: Mapping[Ref, Step],
        blocked: Collection[Ref] = (),
        defined: Container[Ref] = (),
    ) -> Phase:
        """Build a phase of steps. `defined` holds the objects of all the run's releases, which the scheduler awaits."""
        state, conditional = self._state, traverse.conditional(graph)
        outside = [node.id for node in graph.nodes.values() if node.external and node.id not in defined]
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
        if step.refusal and not step.deferred and (step.is_new or (state.project.control and step.live)):
            reason = "; ".join((step.refusal.message, *step.notes))
            return msgspec.structs.replace(outcome, state=State.FAILED, reason=reason, notes=(), settled=False)
        if step.action is Action.CREATE and not step.refusal and (why := self._unchecked(step)):
            return msgspec.structs.replace(outcome, notes=(*outcome.notes, outcomes.unchecked_note(why)))
        return outcome

    def _unchecked(self, step: Step) -> str:
        if step.ref.namespace in self._observed.missing_namespaces:
            return f"namespace {step.ref.namespace} does not exist yet"
        is_served = self._state.resources.discovery.find(*step.ref.group_kind, step.desired.resource.version)
        return "" if is_served else "its kind is not served yet"

    def _problem(self, step: Step, is_blocked: bool, may_fail: bool) -> Problem | None:
        """Return the reason why the step is known to fail, if that is to stop the phase from starting."""
        may_take = self._state.options.adopt or (step.live and is_left_by_helm(step.live, step.desired.policy))
        if step.live and step.ownership is Ownership.FOREIGN and not may_take:
            return Problem(step.ref, f"{step.desired.definition!r} {not_ours(step.live)}")
        if not step.refusal or step.deferred or self._state.project.control:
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
