"""Readers for the fields of a status. Anyone may have written it, so a value of the wrong type counts as absent."""

from typing import Any, NamedTuple

from moorage.health.state import Health, State
from moorage.manifest.definition import Json, dig, mapping_at, mappings_at

READY = Health(State.READY)
MAX_REASON = 400  # characters: a controller's message may be a whole stack trace


def progressing(reason: str) -> Health:
    return Health(State.PROGRESSING, reason)


def short_of(have: int, wanted: int, percent: int, what: str) -> Health | None:
    """The wait for more, if `have` is less than `percent` of `wanted`."""
    return progressing(f"{have} of {wanted} {what}") if have * 100 < wanted * percent else None


def text_at(value: Any, *path: str) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def number_at(value: Any, *path: str) -> int | None:
    """The integer under these keys, also where it is written as a string."""
    found = dig(value, *path)
    if isinstance(found, str) and found.isdecimal() and len(found) < 20:
        return int(found)
    return found if type(found) is int and abs(found) < 2**63 else None


def count_at(value: Any, *path: str, default: int = 0) -> int:
    found = number_at(value, *path)
    return default if found is None else found


def joined(*parts: str) -> str:
    """The parts that say something, as "cause: detail"."""
    return ": ".join(dict.fromkeys(part for part in parts if part))


def one_line(reason: str) -> str:
    """A bounded line with no control characters."""
    line = " ".join("".join(c if c.isprintable() else " " for c in reason[: 2 * MAX_REASON]).split())
    return line if len(line) <= MAX_REASON else f"{line[: MAX_REASON - 1]}…"


class Condition(NamedTuple):
    type: str
    status: str  # "True", "False" or "Unknown"
    reason: str
    message: str
    generation: int | None
    severity: str
    since: str  # RFC 3339, which sorts as text

    @property
    def true(self) -> bool:
        return self.status == "True"

    @property
    def false(self) -> bool:
        return self.status == "False"

    @property
    def cause(self) -> str:
        return joined(self.reason, self.message) or self.type

    def __str__(self) -> str:
        return joined(f"{self.type} is {self.status}", self.reason, self.message)


def conditions_of(status: Any) -> dict[str, Condition]:
    """The conditions by type, from a list or a mapping. Of two with one type, the later counts."""
    keyed = mapping_at(status, "conditions").items()
    entries = mappings_at(status, "conditions") or [{"type": k} | v for k, v in keyed if isinstance(v, dict)]
    return {condition.type: condition for condition in map(_condition, entries) if condition.type}


def _condition(entry: Json) -> Condition:
    status = entry.get("status")
    word = str(status).capitalize() if isinstance(status, str | bool) else ""
    return Condition(
        type=text_at(entry, "type"),
        status=word or "Unknown",
        reason=text_at(entry, "reason"),
        message=text_at(entry, "message"),
        generation=number_at(entry, "observedGeneration") or None,  # 0 is how Go writes "not set"
        severity=text_at(entry, "severity"),
        since=text_at(entry, "lastTransitionTime"),
    )


def outdated(obj: Json, observed: int | None, what: str = "status") -> Health | None:
    """The wait for a report on the object's current generation, if `observed` is an older one."""
    generation = number_at(obj, "metadata", "generation")
    if observed is None or generation is None or observed >= generation:
        return None
    if observed <= 0:
        return progressing(f"generation {generation} is not observed yet")
    return progressing(f"{what} is from generation {observed}, waiting for generation {generation}")
