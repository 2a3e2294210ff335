"""Readiness of a custom resource: by its kind's built-in rule, its controllers' entries, or the conventions."""

from collections.abc import Iterator, Mapping

from moorage.health.codec import STATES, ControllerStatus, decode_statuses, has_reporter
from moorage.health.conditions import given_up
from moorage.health.conventions import conventional_health, phase_health
from moorage.health.families import Known, known_kind
from moorage.health.fields import READY, Condition, conditions_of, joined, number_at, outdated, progressing, text_at
from moorage.health.state import Health, State
from moorage.health.vocabulary import Sense, runs_once, sense_of
from moorage.manifest.definition import GroupKind, Json, annotations_of, dig, mapping_at

_PAUSABLE = ("Synced", "Progressing")  # not true, with a reason such as ReconcilePaused
_NO_STATUS = progressing("no status yet")
_PAUSE_SWITCHES = (
    *(("spec", name) for name in ("suspend", "suspended", "pause", "paused")),
    ("spec", "runPolicy", "suspend"),
    ("spec", "updateStrategy", "paused"),
    ("spec", "updateStrategy", "rollingUpdate", "paused"),
    ("status", "paused"),
)


def custom_health(group_kind: GroupKind, obj: Json, *, declares_status: bool, percent: int) -> Health:
    status = mapping_at(obj, "status")
    if not status and not declares_status:
        return READY
    known = known_kind(group_kind, mapping_at(obj, "spec"))
    conditions = conditions_of(status)
    health = (
        _switched_off(group_kind[0], obj)  # before the generation, which a paused controller may never observe
        or outdated(obj, number_at(status, "observedGeneration"))
        or _paused(obj, conditions)
        or given_up(obj, conditions)
        or (known and _by_rule(known, obj, conditions))
        or _by_controllers(group_kind[0], status)
        or conventional_health(obj, percent)
        or Health(State.UNREPORTED, "its status does not say whether it is ready" if status else "no status yet")
    )
    if known and health.state is State.UNREPORTED:
        return progressing(health.reason) if known.reports else READY
    return health


def _switched_off(group: str, obj: Json) -> Health | None:
    for path in _PAUSE_SWITCHES:
        if dig(obj, *path) is True:
            return Health(State.SUSPENDED, f"{'.'.join(path)} is set")
    for name, value in annotations_of(obj).items():
        domain, _, switch = name.rpartition("/")
        pauses = value == "true" and switch.startswith("pause")
        if pauses or (value == "disabled" and switch.startswith("reconcil") and f".{group}".endswith(f".{domain}")):
            return Health(State.SUSPENDED, f"{name} is set")
    return None


def _paused(obj: Json, conditions: dict[str, Condition]) -> Health | None:
    for condition in conditions.values():
        word = condition.type if condition.true else condition.reason if condition.type in _PAUSABLE else ""
        if sense_of(word) is Sense.PAUSED and not outdated(obj, condition.generation):
            return Health(State.SUSPENDED, condition.cause)
    return None


def _by_rule(known: Known, obj: Json, conditions: dict[str, Condition]) -> Health | None:
    """What the rule says, or None where it leaves the rest to the conventions."""
    phase, message = text_at(obj, "status", *known.phase or ("phase",)), text_at(obj, "status", "message")
    if phase in known.final:
        return Health(State.FAILED, joined(phase, message))
    current = [condition for condition in conditions.values() if not outdated(obj, condition.generation)]
    for condition in current:
        if condition.false and condition.reason in known.final:
            return Health(State.FAILED, condition.cause)
    if known.phase:
        return phase_health(phase, message, once=runs_once(text_at(obj, "kind"))) if phase else _NO_STATUS
    return _by_conditions(known, obj, conditions, current) if known.needs else None


def _by_conditions(known: Known, obj: Json, conditions: dict[str, Condition], current: list[Condition]) -> Health:
    for condition in (conditions[name] for name in known.needs if name in conditions):
        if stale := outdated(obj, condition.generation, condition.type):
            return stale
        if not condition.true:
            return progressing(str(condition))
    objections = [str(condition) for condition in current if condition.true and condition.type in known.unless]
    objections += (f"no {name} condition yet" for name in known.needs if name not in conditions)
    return progressing(objections[0]) if objections else READY


def _by_controllers(group: str, status: Json) -> Health | None:
    """Ready when every controller has accepted it, if its status is of the kind that the codec reads."""
    entries = mapping_at(status, "statuses").values()
    keyed = any(has_reporter(entry) or dig(entry, "state") in STATES[1:] for entry in entries)
    if not (keyed or has_reporter(status) or group.endswith(".solo.io")) or not (statuses := decode_statuses(status)):
        return None
    # Rejected is not final: it carries no generation, and it ends when something that was missing arrives.
    return next(map(progressing, _objections(statuses)), READY)


def _objections(statuses: Mapping[str, ControllerStatus]) -> Iterator[str]:
    for key, entry in statuses.items():
        if entry.state != "Accepted":
            yield joined(key, entry.state, entry.reason)
        yield from _objections(entry.subresource_statuses)
