"""What a list of conditions says, for a kind that has no rule."""

from collections.abc import Iterator

from moorage.health.fields import READY, Condition, outdated, progressing
from moorage.health.state import Health, State
from moorage.health.vocabulary import EXCUSES, FAILURES, FINISHES, UNDER_WAY, Sense, says, sense_of, words
from moorage.manifest.definition import Json

# The first of these that is present speaks for the whole object.
_SUMMARIES = ("Ready", "ready", "Available", "Succeeded", "Programmed", "Healthy")
# These must hold even beside a true summary. Others may be False for good reasons, such as a feature left off.
_VITAL = frozenset({"Ready", "Available", "Healthy", "Synced", "Reconciled", "Installed", "Accepted", "ResolvedRefs"})
# These tell of the present however long ago they became true.
_LASTING = frozenset({"Progressing", "Degraded"})
# The reasons of a Progressing condition that is stuck, or done.
_STUCK = FAILURES | {"exceeded"}
_AT_REST = FINISHES | {"running", "deployed", "reconciled"}
# kstatus's word, and that of AWS's controllers, for a controller that has given up.
_GIVEN_UP = frozenset({"Stalled", "ACK.Terminal"})


def summary_of(conditions: dict[str, Condition]) -> Condition | None:
    return next((conditions[name] for name in _SUMMARIES if name in conditions), None)


def given_up(obj: Json, conditions: dict[str, Condition]) -> Health | None:
    """FAILED, if the controller says of the current generation that it will not try again."""
    for condition in conditions.values():
        if condition.type in _GIVEN_UP and condition.true and not outdated(obj, condition.generation):
            return Health(State.FAILED, condition.cause)
    return None


def condition_findings(obj: Json, conditions: dict[str, Condition], *, once: bool = False) -> Iterator[Health]:
    """What each meaningful condition says, the summary first. `once` is for a kind that runs to an end."""
    summary = summary_of(conditions)
    if summary:
        yield outdated(obj, summary.generation, summary.type) or _of_summary(summary, once)
    for condition in _in_force(conditions, summary):
        if stale := outdated(obj, condition.generation, condition.type):
            if not summary and _is_positive(condition):
                yield stale
        elif finding := _of_condition(condition, summary, once):
            yield finding


def _in_force(conditions: dict[str, Condition], summary: Condition | None) -> list[Condition]:
    """Return the conditions beside the summary. If all are true they may be a log, so older ones are left out."""
    others = [condition for condition in conditions.values() if condition is not summary]
    if summary and all(condition.true for condition in conditions.values()):
        return [
            condition for condition in others if condition.type in _LASTING or not "" < condition.since < summary.since
        ]
    return others


def _of_summary(summary: Condition, once: bool) -> Health:
    if summary.true:
        return READY
    failed = once and summary.type == "Succeeded" and summary.false and sense_of(summary.reason) is Sense.BAD
    return Health(State.FAILED, summary.cause) if failed else progressing(str(summary))


def _of_condition(condition: Condition, summary: Condition | None, once: bool) -> Health | None:
    if condition.severity in ("Info", "Warning") and summary:
        return None
    if sense_of(condition.type) is Sense.BAD:
        failed = once and condition.type == "Failed"
        return Health(State.FAILED if failed else State.PROGRESSING, str(condition)) if condition.true else None
    if says(condition.type, UNDER_WAY):
        return progressing(str(condition)) if _is_at_work(condition) else None
    if sense_of(condition.type) is Sense.PAUSED:
        return None
    if not condition.true:
        return progressing(str(condition)) if _is_wanted(condition, summary, once) else None
    return None if summary else _of_true_condition(condition, once)


def _of_true_condition(condition: Condition, once: bool) -> Health | None:
    if says(condition.reason, FAILURES) and sense_of(condition.reason) is Sense.BAD:  # Complete, as it failed
        return progressing(str(condition))
    if once:
        if says(condition.type, FINISHES):
            return READY
        return progressing(str(condition)) if condition.type == "Running" else None
    if condition.type == condition.reason == "Running":  # Ansible operators end with the reason Successful
        return progressing(str(condition)) if "reconcil" in condition.message else None
    done = _is_positive(condition) and sense_of(condition.type) is not Sense.STEP
    return READY if done or sense_of(condition.reason) is Sense.GOOD else None


def _is_at_work(condition: Condition) -> bool:
    """Deployments, and operators that copy them, leave Progressing true when done, and make it false when stuck."""
    reason = sense_of(condition.reason)
    if not condition.true:
        return condition.type == "Progressing" and reason is Sense.BAD and says(condition.reason, _STUCK)
    return not (reason is Sense.GOOD and says(condition.reason, _AT_REST))


def _is_wanted(condition: Condition, summary: Condition | None, once: bool) -> bool:
    """Whether it matters that this condition is not true."""
    if condition.type in _VITAL:
        return True
    if says(condition.reason, EXCUSES) or (summary and (once or summary.type == "Ready")):
        return False
    complains = sense_of(condition.reason) in (Sense.BAD, Sense.BUSY)
    if summary or (once and condition.type == "Running"):
        return complains and _is_positive(condition)
    return complains or sense_of(condition.type) in (Sense.GOOD, Sense.STEP)


def _is_positive(condition: Condition) -> bool:
    """Whether True is the good value. An unknown participle, such as Advertised, usually names a success."""
    sense = sense_of(condition.type)
    if sense is Sense.UNCLEAR:
        return any(word.endswith(("ed", "able")) for word in words(condition.type)[-1:])
    return sense in (Sense.GOOD, Sense.STEP)
