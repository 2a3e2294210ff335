"""Where objects stand before anything is written."""

from msgspec import structs

from moorage.engine.plan.guard import holds_data
from moorage.engine.plan.model import Awaited, Deletion, HealthCheck, Step
from moorage.engine.results import Action, Change, Outcome
from moorage.engine.ssa.ownership import Ownership, is_terminating
from moorage.errors import first_few
from moorage.health.state import Health, State
from moorage.kube.refusals import Cause
from moorage.manifest import kinds
from moorage.manifest.definition import Json, dig, mapping_at, mappings_at
from moorage.manifest.policy import Hook
from moorage.manifest.secrets import masked
from moorage.messages import Message, as_message


def unchecked_note(why: str) -> Message:
    return Message(f"not checked by the server: {why}", "unchecked")


def is_unchecked(note: str) -> bool:
    return as_message(note).code == "unchecked"


def standing(step: Step, health: HealthCheck) -> Health:
    """Return where the object stands before the run. Its health counts only once it conforms to its definition."""
    if step.action is Action.KEEP:
        return Health(State.SUSPENDED, "; ".join(step.notes) or "a marker says to leave it alone")
    if step.refusal and _is_undecided(step):
        return Health(State.UNKNOWN, step.refusal.message)
    if step.live is None and step.member:
        if step.member.finished:
            return Health(State.READY, "completed, then removed by its TTL")
        return Health(State.UNREPORTED, "ran, and was removed by its TTL before any run saw the result")
    if step.live is None:
        return Health(State.MISSING)
    if step.action is Action.UNCHANGED or is_terminating(step.live):
        return health(step.desired, step.live)
    return Health(State.WAITING_FOR_UPGRADE, _drift(step))


def of_step(step: Step, health: HealthCheck, *, is_conditional: bool) -> Outcome:
    desired, (state, reason) = step.desired, standing(step, health)
    changes, notes = step.changes, () if step.action is Action.KEEP else step.notes
    if step.action is Action.CREATE:
        changes = (Change("", None, masked(desired.body)),)
    if step.refusal and step.deferred:
        notes += (unchecked_note(step.refusal.message),)
    if is_conditional and step.action is Action.CREATE:
        state, reason = State.SKIPPED, "runs only if another object fails"
    allowed_for = state is State.SKIPPED or (state is State.FAILED and desired.policy.on_error != "fail")
    outcome = Outcome(
        step.ref,
        desired.resource.api_version,
        state,
        reason,
        step.action,
        settled=state.settled or allowed_for,
        origin=str(desired.definition.origin),
        changes=changes,
        notes=notes,
    )
    return with_hook(as_changed_to(outcome, desired.body) if step.changes else outcome, desired.policy.hook)


def as_changed_to(outcome: Outcome, defined: Json) -> Outcome:
    """Adds what the unchanged parts of a definition say about the effect of its changes."""
    if outcome.ref.group == kinds.RBAC:
        return structs.replace(outcome, rules=tuple(mappings_at(defined, "rules")))
    if outcome.ref.group_kind not in kinds.POD_TEMPLATES:
        return outcome
    spec = mapping_at(defined, "spec")
    is_held = spec.get("paused") or dig(spec, "updateStrategy", "type") == "OnDelete" or spec.get("replicas") == 0
    return structs.replace(outcome, keeps_pods=bool(is_held))


def with_hook(outcome: Outcome, hook: Hook | None) -> Outcome:
    if not hook:
        return outcome
    moments = sorted(hook.moments, key=lambda moment: (not moment.startswith("pre-"), moment))
    return structs.replace(outcome, hook=tuple(moments), temporary=hook.delete_on_success)


def of_awaited(awaited: Awaited) -> Outcome:
    reason = "is not in the release, and will be waited for"
    return Outcome(awaited.ref, awaited.resource.api_version, State.UNKNOWN, reason)


def of_deletion(deletion: Deletion, reason: str = "") -> Outcome:
    ref, api_version, live, refusal = deletion.ref, deletion.member.api_version, deletion.live, deletion.refusal
    if deletion.keep:
        return Outcome(ref, api_version, State.SKIPPED, deletion.keep.reason, Action.KEEP, settled=True)
    if not live:
        return Outcome(ref, api_version, State.UNKNOWN, refusal.message if refusal else "", Action.DELETE)
    if refusal and not refusal.is_transient:
        return Outcome(ref, api_version, State.FAILED, refusal.message, Action.DELETE)
    state = State.TERMINATING if is_terminating(live) else State.WAITING_FOR_UPGRADE
    notes: tuple[str, ...] = (Message("its data goes with it", "deletes-data"),) if holds_data(live) else ()
    if refusal:
        notes += (unchecked_note(refusal.message),)
    return Outcome(ref, api_version, state, reason, Action.DELETE, notes=notes)


def _is_undecided(step: Step) -> bool:
    """Whether drift is unknown. Without a dry-run, a field that nobody else set may differ just by defaulting."""
    unanswered = step.refusal is not None and (step.refusal.cause is Cause.FORBIDDEN or step.refusal.is_transient)
    return not step.is_new and (step.live is None or (unanswered and not any(c.manager for c in step.changes)))


def _drift(step: Step) -> str:
    if step.desired.policy.hook:
        return "a hook, which runs again"
    if step.ownership is Ownership.FOREIGN:
        return "exists, but is not part of the release"
    fields = [f"{c.path} (set by {c.manager})" if c.manager else c.path for c in step.changes]
    return Message(f"differs in {first_few(fields)}", "differs") if fields else "its definition changed"
