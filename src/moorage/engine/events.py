"""What a run says as it goes."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.engine.results import Outcome, Result
from moorage.messages import Message


@dataclass(frozen=True, slots=True)
class Planned:
    """Execution is about to start on this plan. A rollback after a failure brings a second one."""

    plan: Result


@dataclass(frozen=True, slots=True)
class Progressed:
    """One object's state or reason changed. Its last event has `finished` set."""

    outcome: Outcome
    release: str = ""  # these two are set in a project's run
    context: str = ""


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to tell the user now, such as a wait for the lock. Warnings are also in the result."""

    message: Message
    warning: bool = False
    release: str = ""
    context: str = ""


@dataclass(frozen=True, slots=True)
class Finished:
    """The last event of a run that got as far as a plan, also when it is cancelled."""

    result: Result


Event = Planned | Progressed | Notice | Finished
Listener = Callable[[Event], object]
