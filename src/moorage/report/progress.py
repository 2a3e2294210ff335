"""Where a run stands, kept up from its events. Both displays of progress draw on it."""

from time import monotonic
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.report.lines import Line
from moorage.report.words import ACTIONS, duration, look, took


class Awaited(NamedTuple):
    outcome: Outcome
    since: float

    @property
    def why(self) -> str:
        return cause(self.outcome)

    @property
    def evidence(self) -> list[str]:
        """The lines that follow `why`, such as a container's last log lines."""
        return [line for text in self.outcome.details for line in text.expandtabs(4).splitlines()][1:]


class Progress:
    def __init__(self, plan: Result) -> None:
        self.began = monotonic() - plan.seconds  # the run's own clock, which the summary and the report use
        self.open = {o.ref for o in plan.objects if not o.settled or (o.action and o.action.writes)}
        self.total = len(self.open)
        self.failed = 0
        self.skipped = 0
        # An object that conforms and isn't ready yet brings no event until something changes.
        unready = (o for o in plan.objects if o.action is Action.UNCHANGED and not o.settled)
        self._awaited = {o.ref: Awaited(o, plan.seconds) for o in unready}

    @property
    def seconds(self) -> float:
        return monotonic() - self.began

    @property
    def awaited(self) -> list[Awaited]:
        """What is under way, oldest first. Safe to read from another thread."""
        return list(self._awaited.values())

    def update(self, outcome: Outcome) -> bool:
        """Take in an event, and say whether it ends work that is worth a line."""
        ref = outcome.ref
        # The run's clock also counts a wait for the lock, which comes after the plan.
        self.began = min(self.began, monotonic() - (outcome.finished or outcome.started or 0))
        if outcome.finished is None:
            known = self._awaited.get(ref)
            self._awaited[ref] = Awaited(outcome, known.since if known else self.seconds)
            return False
        self._awaited.pop(ref, None)
        expected = ref in self.open
        self.open.discard(ref)
        if outcome.state is State.SKIPPED:
            self.skipped += 1
            return False
        self.failed += not outcome.settled
        return outcome.action is not Action.KEEP and (expected or not outcome.settled)


def cause(outcome: Outcome) -> str:
    """The first line of the most telling thing that is known."""
    return (outcome.details[0] if outcome.details else outcome.reason).partition("\n")[0]


def ending_line(outcome: Outcome) -> Line:
    """What became of one object."""
    state = look(outcome)
    if not outcome.settled:
        return ("✗", "red"), f" {outcome.ref}: ", cause(outcome) or state.words
    words = [ACTIONS[outcome.action].words] if outcome.action and outcome.action.writes else []
    if not words or (outcome.state is not State.READY and state.words not in words):
        words.append(state.words)
    if took(outcome) >= 0.5:
        words.append(duration(took(outcome)))
    return state.span, f" {outcome.ref}", (f"  {', '.join(words)}", "dim")
