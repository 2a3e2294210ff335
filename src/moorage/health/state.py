"""The states that an object can be in."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    READY = "Ready"
    SUSPENDED = "Suspended"
    UNREPORTED = "Unreported"
    WAITING_FOR_UPGRADE = "WaitingForUpgrade"
    PROGRESSING = "Progressing"
    FAILED = "Failed"
    MISSING = "Missing"
    TERMINATING = "Terminating"
    SKIPPED = "Skipped"
    UNKNOWN = "Unknown"

    @property
    def settled(self) -> bool:
        """Whether there is nothing left to wait for or to mend."""
        return self in (State.READY, State.SUSPENDED, State.UNREPORTED)


class Health(NamedTuple):
    state: State
    reason: str = ""
