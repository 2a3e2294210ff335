"""The status that controllers write under their own keys, in every shape that it has had."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from moorage.health.fields import number_at, text_at
from moorage.manifest.definition import Json, mapping_at, strings_at

ControllerState = Literal["Pending", "Accepted", "Rejected", "Warning"]

STATES: tuple[ControllerState, ...] = ("Pending", "Accepted", "Rejected", "Warning")  # by their stored numbers
MAX_REASON_BYTES = 1024
MAX_SUBRESOURCES = 100
MAX_DEPTH = 16  # of subresources within subresources; real ones have one or two levels

_REPORTER = ("reportedBy", "reported_by")
_SUBRESOURCES = ("subresourceStatuses", "subresource_statuses")
_GRAVITY = {"Rejected": 0, "Warning": 1, "Pending": 2, "Accepted": 3}


@dataclass(frozen=True, slots=True)
class ControllerStatus:
    """One controller's verdict on a resource. Subresources are keyed `Kind.namespace.name`."""

    state: ControllerState = "Pending"
    reason: str = ""
    reported_by: str = ""
    subresource_statuses: Mapping[str, "ControllerStatus"] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    messages: tuple[str, ...] = ()


def decode_statuses(status: object) -> Mapping[str, ControllerStatus]:
    """Each controller's entry in a resource's `status`, keyed by the controller's namespace.

    A flat status, from before there were keys, comes back under the key "". Anything else gives no entries.
    This never raises: an entry that is no mapping is left out, a field of the wrong type is absent, and a state
    that this version doesn't know is Pending.
    """
    if keyed := _entries(mapping_at(status, "statuses"), depth=0):
        return keyed
    if isinstance(status, dict) and (_state(status) or has_reporter(status)):
        return {"": _decode(status, depth=0)}
    return {}


def encode_status(status: ControllerStatus) -> Json:
    """The entry to store under `status.statuses.<the controller's namespace>`.

    Each reason is cut at 1,024 bytes. Of each entry's subresources 100 are kept, the gravest first.
    """
    return _encode(status, depth=0)


def has_reporter(entry: object) -> bool:
    """Whether a stored entry has a field that only this format has, as `state` is a word of many operators."""
    return isinstance(entry, dict) and any(name in entry for name in (*_REPORTER, *_SUBRESOURCES))


def cut(reason: str) -> str:
    return reason.encode(errors="replace")[:MAX_REASON_BYTES].decode(errors="ignore")


def _entries(stored: Json, depth: int) -> dict[str, ControllerStatus]:
    if depth > MAX_DEPTH:
        return {}
    return {key: _decode(entry, depth) for key, entry in stored.items() if isinstance(entry, dict)}


def _decode(entry: Json, depth: int) -> ControllerStatus:
    subresources = next(filter(None, (mapping_at(entry, name) for name in _SUBRESOURCES)), {})
    return ControllerStatus(
        state=_state(entry) or "Pending",
        reason=text_at(entry, "reason"),
        reported_by=next(filter(None, (text_at(entry, name) for name in _REPORTER)), ""),
        subresource_statuses=_entries(subresources, depth + 1),
        details=mapping_at(entry, "details"),
        messages=tuple(strings_at(entry, "messages" if entry.get("messages") else "Messages")),
    )


def _state(entry: Json) -> ControllerState | None:
    name, number = entry.get("state"), number_at(entry, "state")
    return next((state for index, state in enumerate(STATES) if name == state or number == index), None)


def _encode(status: ControllerStatus, depth: int) -> Json:
    gravest = sorted(status.subresource_statuses.items(), key=lambda item: (_GRAVITY[item[1].state], item[0]))
    kept = gravest[:MAX_SUBRESOURCES] if depth < MAX_DEPTH else []
    entry = {
        "state": status.state,
        "reason": cut(status.reason),
        "reportedBy": status.reported_by,
        "subresourceStatuses": {key: _encode(subresource, depth + 1) for key, subresource in kept},
        "details": dict(status.details),
        "messages": list(status.messages),
    }
    return {name: value for name, value in entry.items() if value}
