"""What a controller has to say about an Install, and how that goes into a status which others write too."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec

from moorage.engine.results import Action, Outcome, Result
from moorage.errors import first_few
from moorage.health.codec import ControllerState, ControllerStatus, cut, encode_status
from moorage.health.state import State
from moorage.manifest import kinds
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.messages import Message
from moorage.operator.install import Key, ReleaseStatus, Status, StoredWarning, read_fields
from moorage.operator.reasons import Reason

EXPLAINED, BRIEF = 10, 200  # how many of a project's releases and objects are given a message, and its length
_few = partial(first_few, separator="; ")
_TRUTH = {"Accepted": "True", "Warning": "True", "Pending": "Unknown", "Rejected": "False"}


class Condition(NamedTuple):
    state: ControllerState
    reason: Reason
    message: str


@dataclass(frozen=True)
class Objects:
    """The states of a release's objects, in bounded space."""

    entries: Mapping[str, ControllerStatus] = field(default_factory=dict)
    unready: str = ""
    has_failed: bool = False
    deployments: Condition | None = None


@dataclass(frozen=True)
class Report:
    condition: Condition  # of the latest attempt to apply the source
    objects: Objects = field(default_factory=Objects)
    warnings: tuple[Message, ...] = ()
    status: Status | None = None  # None leaves those fields as they are

    @property
    def overall(self) -> Condition:
        if self.condition.state != "Accepted":
            return self.condition
        if self.objects.unready:
            return Condition(
                "Rejected" if self.objects.has_failed else "Pending", Reason.NOT_READY, self.objects.unready
            )
        if self.warnings:
            return Condition("Warning", self.condition.reason, f"{self.condition.message}, but {_few(self.warnings)}")
        return self.condition


def objects_of(outcomes: Iterable[Outcome]) -> Objects:
    outcomes = [o for o in outcomes if not (o.action is Action.DELETE and o.settled)]
    unready = sorted((o for o in outcomes if not _is_ready(o)), key=lambda o: o.state is not State.FAILED)
    entries = {
        _key(o): ControllerStatus("Rejected" if o.state is State.FAILED else "Pending", _why(o)) for o in unready
    }
    accepted = ControllerStatus("Accepted")
    lagging = [f"{o.ref}: {_why(o)}" for o in unready if o.ref.group_kind == kinds.DEPLOYMENT]
    return Objects(
        {_key(o): accepted for o in outcomes} | entries,
        _few([f"{o.ref}: {_why(o)}" for o in unready if not o.blocked_by]),
        any(o.state is State.FAILED for o in unready),
        Condition("Rejected", Reason.NOT_AVAILABLE, _few(lagging))
        if lagging
        else Condition("Accepted", Reason.AVAILABLE, ""),
    )


def failure_of(result: Result) -> str:
    return "; ".join(filter(None, [result.error, objects_of(result.objects).unready]))


def combined(parts: Mapping[str, Objects]) -> Objects:
    """The objects of all of a project's releases. The entries are only the first few that are not ready."""
    gravest = sorted(parts.items(), key=lambda part: not part[1].has_failed)
    unready = [(key, entry) for _, each in gravest for key, entry in each.entries.items() if entry.state != "Accepted"]
    deployments = [each.deployments for each in parts.values() if each.deployments]
    return Objects(
        dict(sorted(unready, key=lambda entry: entry[1].state != "Rejected")[:EXPLAINED]),
        _few([f"release {name}: {each.unready}" for name, each in gravest if each.unready]),
        any(each.has_failed for each in parts.values()),
        min(deployments, key=lambda condition: condition.state == "Accepted", default=None),
    )


def listed(held: Mapping[Key, ReleaseStatus], parts: Mapping[Key, Objects]) -> tuple[ReleaseStatus, ...]:
    """The entries of `status.releases`. A release that is set aside, or was not looked at, keeps its state."""
    entries = dict(held)
    for key in (key for key in held.keys() & parts.keys() if not held[key].reason):
        state = "Rejected" if parts[key].has_failed else "Pending" if parts[key].unready else "Accepted"
        entries[key] = msgspec.structs.replace(held[key], state=state, message=parts[key].unready[:BRIEF])
    # The message of a release that is held back or suspended is short, and is all that tells whom it waits for.
    brief = Reason.DEPENDENCY_NOT_READY, Reason.SUSPENDED
    explained = [key for key, each in entries.items() if each.message and each.reason not in brief]
    for key in sorted(explained, key=lambda key: entries[key].state != "Rejected")[EXPLAINED:]:
        entries[key] = msgspec.structs.replace(entries[key], message="")
    return tuple(entries.values())


def preview_of(plans: Sequence[Result]) -> Report:
    """The report of an observer, which says what it would do."""
    outcomes = [outcome for plan in plans for outcome in plan.objects]
    writes = {o.ref: o for o in outcomes if o.action and o.action.writes}
    entries = dict(objects_of(outcomes).entries)
    for outcome in writes.values():
        paths = _few([change.path for change in outcome.changes if change.path])
        if outcome.state is not State.FAILED:
            entries[_key(outcome)] = ControllerStatus("Pending", f"would {outcome.action} {paths}".strip())
    if errors := [plan.error for plan in plans if not plan.ok]:
        condition = Condition("Rejected", Reason.WOULD_FAIL, _few(errors))
    elif writes:
        changes = [f"{o.action} {o.ref}" for o in writes.values()]
        condition = Condition("Pending", Reason.WOULD_CHANGE, f"would {_few(changes)}")
    else:
        condition = Condition("Accepted", Reason.UNCHANGED, "would change nothing")
    return Report(condition, Objects(entries))


def with_entry(status: Json, report: Report, *, key: str, reporter: str, generation: int) -> Json:
    """The status with this controller's entry replaced, and all else as it was."""
    state, _, message = report.overall
    entry = ControllerStatus(state, message, reporter, report.objects.entries, {"observedGeneration": generation})
    return status | {"statuses": mapping_at(status, "statuses") | {key: encode_status(entry)}}


def with_conditions(status: Json, report: Report, *, generation: int, now: str) -> Json:
    """The status with the acting controller's top-level fields. Others' conditions stay."""
    wanted = {
        "Ready": report.overall,
        "InstallSucceeded": report.condition,
        "DeploymentsAvailable": report.objects.deployments or Condition("Pending", Reason.NOT_CHECKED, ""),
    }
    old = mappings_at(status, "conditions")
    ours = {name: _condition(name, condition, old, generation, now) for name, condition in wanted.items()}
    if report.condition.reason is Reason.SUSPENDED:  # nothing was looked at, so what was last seen stands
        ours |= {name: each for each in old if (name := str(each.get("type"))) in ours}
    conditions = [*ours.values(), *(each for each in old if str(each.get("type")) not in ours)]
    stored = read_fields(status, Status)
    warnings = tuple(StoredWarning(each.code, cut(str(each))) for each in report.warnings[:EXPLAINED])
    fields = msgspec.structs.replace(report.status or stored, observed_generation=generation, warnings=warnings)
    # Only a field that this version can read is removed. One that it cannot may be a newer version's.
    readable = msgspec.to_builtins(stored).keys()
    others = {name: value for name, value in status.items() if name not in readable}
    return others | msgspec.json.decode(msgspec.json.encode(fields), type=Json) | {"conditions": conditions}


def with_condition(status: Json, name: str, condition: Condition | None, *, generation: int, now: str) -> Json:
    old = mappings_at(status, "conditions")
    new = {name: _condition(name, condition, old, generation, now)} if condition else {}
    kept = [new.pop(name, None) if each.get("type") == name else each for each in old]
    conditions = [each for each in kept if each is not None] + list(new.values())
    return status if conditions == old else status | {"conditions": conditions}


def _condition(name: str, condition: Condition, old: list[Json], generation: int, now: str) -> Json:
    truth = _TRUTH[condition.state]
    same = (each.get("lastTransitionTime") for each in old if (each.get("type"), each.get("status")) == (name, truth))
    return {
        "type": name,
        "status": truth,
        "reason": condition.reason,
        "message": cut(condition.message),
        "observedGeneration": generation,
        "lastTransitionTime": next((time for time in same if isinstance(time, str)), now),
    }


def _is_ready(outcome: Outcome) -> bool:
    """Whether the object is ready. A run that doesn't wait calls an object settled as soon as it is written."""
    return outcome.settled and outcome.state not in (State.PROGRESSING, State.TERMINATING)


def _key(outcome: Outcome) -> str:
    return ".".join(outcome.ref[1:])


def _why(outcome: Outcome) -> str:
    """The reason and the first detail. The others are a container's log, which an Install's reader may not see."""
    return "; ".join([outcome.reason or outcome.state, *outcome.details[:1]])
