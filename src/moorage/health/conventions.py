"""Readiness of a custom resource by the conventions that operators share.

Every meaningful field of a status gives a finding. The object is ready if some finding says so and none objects.
"""

import re
from collections.abc import Iterator
from typing import Any

from moorage.health.conditions import condition_findings, summary_of
from moorage.health.fields import READY, conditions_of, joined, number_at, progressing, short_of, text_at
from moorage.health.state import Health, State
from moorage.health.vocabulary import FAILURES, FINISHES, Sense, runs_once, says, sense_of, word_set, words
from moorage.manifest.definition import Json, dig, mapping_at, mappings_at

# The gravest finding decides. UNREPORTED stands for a phase whose meaning is unknown.
_GRAVITY = (State.FAILED, State.SUSPENDED, State.PROGRESSING, State.UNREPORTED, State.READY)

_PHASES = word_set("compliant health phase stage state status")  # the last word of a field that holds a phase
# With only these before that word, it is still the phase of the whole object.
_OVERALL = word_set("current last operation overall printable reconcile reconciliation")
_NOT_NOW = word_set("desired expected history last next prev previous recent spec target")
_THIS_ROUND = word_set("operation reconcile reconciliation")  # the last of these is the present one
_STILL_TRYING = word_set("retry retrying waiting")
_NEGATIVE_BY_CHOICE = word_set("configured enabled started")  # as in NotConfigured
_FLAGS = word_set("available healthy pass passed ready succeeded success synced valid")
_ERRORS = word_set("err error errors failure")
_ERROR_DETAILS = _ERRORS | word_set("message msg reason")

_COUNTED = word_set("available pods ready replicas")
_WANTED = (
    *("desiredReplicas", "desiredNumberScheduled", "expectedReplicas", "replicas"),
    *("size", "members", "instances", "expectedNodes", "desired", "total"),
)
_HAVE = (
    *("updatedAvailableReplicas", "updatedReadyReplicas", "availableReplicas", "readyReplicas"),
    *("numberAvailable", "numberReady", "readyMembers", "readyInstances", "availableNodes", "ready"),
)
_UPDATED = ("updatedReplicas", "updatedNumberScheduled")

_NOT_PARTS = word_set("backups conditions events histories jobs provider revisions runs transition transitions")
_BOOKKEEPING = word_set("at generation hash kind observed selector time timestamp type")
# Lists whose entries are each some controller's report on this very object, with its generation.
_PER_PARENT = frozenset({"parents", "ancestors", "listeners"})


def conventional_health(obj: Json, percent: int = 100) -> Health | None:
    """What the status says, or None if it says nothing about readiness."""
    status = mapping_at(obj, "status")
    once = runs_once(text_at(obj, "kind"))
    conditions = conditions_of(status)
    summarised = summary_of(conditions) is not None
    findings = [
        *condition_findings(obj, conditions, once=once),
        *_phases(status, once=once, summarised=summarised),
        *_flags(status, summarised=summarised),
    ]
    if not once:
        findings += _counts(status, mapping_at(obj, "spec"), percent)
    if not (once and findings):  # a run that succeeded may have had steps that failed
        parts = _parts(obj, status, percent, summarised=summarised, vouched=READY in findings)
        findings += (part for part in parts if part != READY or not conditions)  # else the conditions must say so
    return min(findings, key=lambda finding: _GRAVITY.index(finding.state), default=None) or _last_resort(status, once)


def phase_health(phase: str, message: str = "", *, once: bool = False) -> Health:
    """The state that a phase names; UNREPORTED if the word is unknown."""
    sense, reason = sense_of(phase), joined(phase, message)
    if sense is Sense.PAUSED:
        return Health(State.SUSPENDED, reason)
    if once and sense is Sense.BAD and says(phase, FAILURES) and not says(phase, _STILL_TRYING):
        return Health(State.FAILED, reason)
    if sense in (Sense.GOOD, Sense.STEP) and (not once or says(phase, FINISHES)) and phase != "Scheduled":
        return READY
    if sense is Sense.UNCLEAR and not once and phase != "New":
        return Health(State.UNREPORTED, f"cannot tell whether {phase} means ready")
    return progressing(reason)


def _is_present(name: str) -> bool:
    """Whether a field tells of the present, rather than of the past or of a wish."""
    return not says(name, _NOT_NOW) or (words(name)[0] == "last" and says(name, _THIS_ROUND))


def _phases(status: Json, *, once: bool, summarised: bool) -> Iterator[Health]:
    """`phase`, `state` and the like. One aspect's field, such as `backupStatus`, counts for less beside them."""
    fields = {
        name: phase
        for name, phase in status.items()
        if isinstance(phase, str) and phase and _PHASES.intersection(words(name)[-1:]) and _is_present(name)
    }
    overall = {name for name in fields if _OVERALL.issuperset(words(name)[:-1])}
    message = text_at(status, "message") or text_at(status, "reason")
    found = {name: phase_health(phase, message, once=once) for name, phase in fields.items()}
    understood = summarised or any(found[name] == READY for name in overall)
    for name, finding in found.items():
        if name in overall or not (overall or summarised):
            if not (understood and finding.state is State.UNREPORTED):
                yield finding
        elif sense_of(fields[name]) is Sense.BAD and not says(fields[name], _NEGATIVE_BY_CHOICE):
            yield progressing(f"{name} is {fields[name]}")


def _flags(status: Json, *, summarised: bool) -> Iterator[Health]:
    """Fields whose name says it all: `ready: false`, `failed: true`, `errorMessage: ...`."""
    for name, written in status.items():
        value = written.lower() == "true" if written in ("True", "true", "False", "false") else written
        if not _is_present(name) and (summarised or not says(name, _ERRORS)):
            continue
        if isinstance(value, bool) and sense_of(name) is Sense.BAD:
            if value:
                yield progressing(f"{name} is true")
        elif isinstance(value, bool) and _is_flag(name):
            yield READY if value else progressing(joined(f"{name} is false", text_at(status, "message")))
        elif says(name, _ERRORS) and _ERROR_DETAILS.intersection(words(name)[-1:]) and (error := _message(value)):
            yield progressing(error)


def _is_flag(name: str) -> bool:
    said = [word for word in words(name) if word not in ("is", "to", "use")]  # isReady, readyToUse
    return len(said) == 1 and said[0] in _FLAGS


def _message(value: Any) -> str:
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, str) else text_at(first, "message")


def _counts(status: Json, spec: Json, percent: int) -> Iterator[Health]:
    """Replicas that are ready against those wanted, as numbers or as "2/3"."""
    for name, value in status.items():
        ratio = re.fullmatch(r"(\d{1,9})/(\d{1,9})", value) if isinstance(value, str) else None
        if ratio and says(name, _COUNTED):
            yield short_of(int(ratio[1]), int(ratio[2]), percent, "ready") or READY
    wanted = _first_number(spec, ("replicas",))
    wanted = _first_number(status, _WANTED) if wanted is None else wanted
    have, updated = _first_number(status, _HAVE), _first_number(status, _UPDATED)
    if wanted is None or have is None:
        return
    # An autoscaler, or shards, may leave more replicas than the spec asks for. None of them may be old.
    existing = max(wanted, number_at(status, "replicas") or 0)
    if updated is not None and (rollout := short_of(updated, existing, percent, "replicas updated")):
        yield Health(State.SUSPENDED, f"{rollout.reason}, the rest held back") if _holds_back(spec) else rollout
    elif shortfall := short_of(have, wanted, percent, "replicas ready"):
        yield shortfall
    elif wanted or "replicas" in spec:  # zero of zero is also what a status looks like before it is filled in
        yield READY


def _first_number(fields: Json, names: tuple[str, ...]) -> int | None:
    return next((number for name in names if (number := number_at(fields, name)) is not None), None)


def _holds_back(spec: Json) -> bool:
    strategy = mapping_at(spec, "updateStrategy")
    partition = strategy.get("partition") or dig(strategy, "rollingUpdate", "partition")
    return bool(partition) or strategy.get("type") == "OnDelete"


def _parts(obj: Json, status: Json, percent: int, *, summarised: bool, vouched: bool) -> Iterator[Health]:
    """Reports nested in the status: on each parent, member or component. Where the top level has `vouched` for the
    object, only a part's plain complaint counts against it."""
    for name, part in _nested(status):
        findings = [*_phases(part, once=False, summarised=False)]
        if vouched:
            findings = [finding for finding in findings if finding.reason != "Unknown"]
        if not summarised or name in _PER_PARENT:
            findings += condition_findings(obj if name in _PER_PARENT else {}, conditions_of(part))
        if not vouched:
            findings += [*_flags(part, summarised=False), *_counts(part, {}, percent)]
        for finding in findings:
            if finding.state is State.PROGRESSING:
                yield progressing(f"{name}: {finding.reason}")
            elif finding.state is State.READY:
                yield finding


def _nested(status: Json) -> Iterator[tuple[str, Json]]:
    for name, value in status.items():
        if name == "conditions" or says(name, _NOT_PARTS) or not _is_present(name):
            continue
        yield from ((name, part) for part in mappings_at(status, name))
        if isinstance(value, dict):
            yield name, value
            yield from ((f"{name}.{key}", part) for key, part in value.items() if isinstance(part, dict))


def _last_resort(status: Json, once: bool) -> Health | None:
    """Judge a status that has no verdict by its complaint, or by results such as an address or an ID."""
    message = text_at(status, "message") or text_at(status, "reason")
    if message:  # prose may object, but is too loose to vouch
        return progressing(message) if sense_of(message) in (Sense.BAD, Sense.BUSY) else None
    conditions = conditions_of(status).values()
    if conditions and all(c.false and sense_of(c.type) is Sense.BAD for c in conditions) and not once:
        return READY
    if once or any(name == "conditions" or says(name, _PHASES | _COUNTED) for name in status):
        return None  # it has a place for a verdict, and none yet
    results = [value for name, value in status.items() if isinstance(value, str) and not says(name, _BOOKKEEPING)]
    return READY if any(results) else None
