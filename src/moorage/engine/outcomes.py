"""Where objects stand before anything is written."""

from collections.abc import Iterator

from moorage.engine.agenda import Agenda
from moorage.engine.refusals import is_forbidden, is_transient, plainly
from moorage.engine.results import Action, Change, Outcome
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import Tenure, is_terminating
from moorage.engine.steps import Step
from moorage.graph import traverse
from moorage.health.state import Health, State
from moorage.manifest.secrets import masked

FIELDS_IN_A_REASON = 3


def standing(agenda: Agenda, step: Step) -> Health:
    """An object's health counts only once it conforms."""
    if step.action is Action.KEEP:
        return Health(State.SUSPENDED, "a marker says to leave it alone")
    if step.error and _is_undecided(step):
        return Health(State.UNKNOWN, str(step.error))
    if step.live is None:
        finished = step.action is Action.UNCHANGED
        return Health(State.READY, "completed, then removed by its TTL") if finished else Health(State.MISSING)
    if step.action is Action.UNCHANGED or is_terminating(step.live):
        return agenda.health(step.goal, step.live)
    return Health(State.WAITING_FOR_UPGRADE, _drift(step))


def planned(session: Session, agenda: Agenda) -> Iterator[Outcome]:
    conditional = traverse.conditional(agenda.graph)
    for node, step in agenda.steps.items():
        definition, (state, reason) = step.goal.definition, standing(agenda, step)
        changes, notes = step.changes, step.notes
        if step.action is Action.CREATE:
            changes = (Change("", None, masked(definition.body)),)
        if step.error and step.put_off:
            notes += (f"not checked by the server: {session.scrub(plainly(step.error), definition.ref)}",)
        if node in conditional and step.action is Action.CREATE:
            state, reason = State.SKIPPED, "runs only if another object fails"
        allowed_for = state is State.SKIPPED or (state is State.FAILED and step.goal.policy.on_error != "fail")
        yield Outcome(
            definition.ref,
            step.goal.resource.api_version,
            state,
            session.scrub(reason),
            step.action,
            settled=state.settled or allowed_for,
            origin=str(definition.origin),
            changes=changes,
            notes=notes,
        )
    for ref, resource in agenda.existing.values():
        yield Outcome(ref, resource.api_version, State.UNKNOWN, "is not in the release, and will be waited for")


def _is_undecided(step: Step) -> bool:
    """Without the server's word, a difference may be just its defaulting, unless someone else set the field."""
    unanswered = step.error is not None and (is_forbidden(step.error) or is_transient(step.error))
    return step.live is None or (unanswered and not any(change.manager for change in step.changes))


def _drift(step: Step) -> str:
    if step.goal.policy.hook:
        return "a hook, which runs again"
    if step.tenure is Tenure.FOREIGN:
        return "exists, but is not part of the release"
    fields = [f"{c.path} (set by {c.manager})" if c.manager else c.path for c in step.changes]
    if len(fields) > FIELDS_IN_A_REASON:
        fields[FIELDS_IN_A_REASON:] = [f"{len(fields) - FIELDS_IN_A_REASON} more"]
    return f"differs in {', '.join(fields)}" if fields else "its definition changed"
