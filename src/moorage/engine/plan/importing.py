"""The steps of `import helm`, which changes whose an object is and nothing else."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.model import HealthCheck, Step
from moorage.engine.results import Action
from moorage.engine.ssa.ownership import Ownership, is_terminating, uid_of
from moorage.errors import InputError, first_few
from moorage.health.state import State
from moorage.kube.refusals import Cause
from moorage.manifest.chart import HELM_NAMESPACE, HELM_RELEASE, helms_marks
from moorage.manifest.definition import Json, Ref, annotations_of, labels_of
from moorage.manifest.paths import show_path
from moorage.messages import Message
from moorage.release.applyset import PART_OF

_MARKS = {
    *(show_path(("metadata", "labels", key)) for key in (PART_OF, "app.kubernetes.io/managed-by")),
    *(show_path(("metadata", "annotations", key)) for key in (HELM_RELEASE, HELM_NAMESPACE)),
}


def in_place(
    state: DesiredState, steps: Mapping[Ref, Step], health: HealthCheck
) -> tuple[dict[Ref, Step], list[Message]]:
    """The steps that take objects over, and a warning for each object that is left out."""
    taken, warnings = {}, []
    for ref, step in steps.items():
        live, desired = step.live, step.desired
        if step.refusal and (not live or step.refusal.is_transient or step.refusal.cause is Cause.FORBIDDEN):
            taken[ref] = step  # which refuses the run
        elif desired.expires and not live:  # so that it does not run again
            member = replace(desired.member, digest=desired.digest, started=True)
            taken[ref] = Step(desired, Action.UNCHANGED, member=member)
        elif not live or is_terminating(live):
            warnings.append(
                Message(f"{ref} is missing; the next apply or rollback creates it", "not-imported", object=ref)
            )
        elif step.ownership is Ownership.FOREIGN and _is_anothers(live, state):
            warnings.append(
                Message(f"{ref} now belongs to another release, so it is not taken over", "not-imported", object=ref)
            )
        elif why := _not_to_write(step, live, health):
            member = replace(desired.member, uid=uid_of(live), borrowed=step.ownership is Ownership.BORROWED)
            taken[ref] = Step(desired, Action.KEEP, live, step.ownership, member, notes=(why,))
        else:
            taken[ref] = step
    if state.operation:
        return taken, warnings
    if foreign := [str(ref) for ref, step in taken.items() if step.live and step.ownership is Ownership.FOREIGN]:
        raise InputError(f"moorage has a release {state.release.name} of its own, without Helm's {first_few(foreign)}")
    if state.inputs.helm and state.inputs.helm.to_forget:
        return {}, []
    return {}, [Message(f"release {state.release.name} has been taken over already", "already-imported")]


def _is_anothers(live: Json, state: DesiredState) -> bool:
    ours = helms_marks(state.release.name, state.release.namespace)
    is_helms = any(annotations_of(live).get(key, value) != value for key, value in ours.items())
    return is_helms or labels_of(live).get(PART_OF, state.release.id) != state.release.id


def _not_to_write(step: Step, live: Json, health: HealthCheck) -> str:
    """Such an object is the release's by its UID alone, until an apply writes it."""
    if step.refusal:
        return f"the server would not take it as Helm's revision defines it: {step.refusal.message}"
    if drift := [change.path for change in step.changes if change.path not in _MARKS]:
        return f"it differs from Helm's revision in {first_few(drift)}; the next apply or rollback undoes that"
    if step.action is Action.REPLACE:
        return "the server would not take it as Helm's revision defines it"
    state, reason = health(step.desired, live)
    return f"it has failed: {reason}" if state is State.FAILED else ""
