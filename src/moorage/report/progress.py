"""The state of a run, updated from its events. Both displays of progress read it."""

from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.report.lines import Line
from moorage.report.words import ACTIONS, duration, look, took


class Awaited(NamedTuple):
    outcome: Outcome
    since: float
    owner: str = ""  # in a project: the release, and its cluster if there are several

    @property
    def name(self) -> str:
        return f"{self.owner}: {self.outcome.ref}" if self.owner else str(self.outcome.ref)

    @property
    def why(self) -> str:
        return cause(self.outcome)

    @property
    def evidence(self) -> list[str]:
        """The lines that follow `why`, such as a container's last log lines."""
        return [line for text in self.outcome.details for line in text.expandtabs(4).splitlines()][1:]


class Progress:
    """The progress of one release. In a project, `owner` names it in each line."""

    def __init__(self, plan: Result, owner: str = "") -> None:
        self.plan, self.owner = plan, owner
        self.began = monotonic() - plan.seconds  # the run's own clock, which the summary and the report use
        self.open = {o.ref for o in plan.objects if not o.settled or (o.action and o.action.writes)}
        self.total = len(self.open)
        self.failed: list[Outcome] = []
        self.skipped = 0
        self.is_held_up = False  # by a failure, which may be another release's
        self._outcomes = {outcome.ref: outcome for outcome in plan.objects}
        # An object that conforms and isn't ready yet brings no event until something changes.
        unready = (o for o in plan.objects if o.action is Action.UNCHANGED and not o.settled)
        self._awaited = {o.ref: Awaited(o, plan.seconds, owner) for o in unready}

    @property
    def seconds(self) -> float:
        return monotonic() - self.began

    @property
    def done(self) -> int:
        return self.total - len(self.open)

    @property
    def awaited(self) -> list[Awaited]:
        """What is under way, oldest first. Safe to read from another thread."""
        return list(self._awaited.values())

    @property
    def is_over(self) -> bool:
        return not (self.open or self._awaited)

    @property
    def so_far(self) -> Result:
        """The release's result until now, since its Finished event waits for the whole project."""
        return replace(self.plan, command="apply", objects=tuple(self._outcomes.values()))

    def update(self, outcome: Outcome) -> bool:
        """Takes in an event, and says whether it ends work that is worth a line."""
        ref = outcome.ref
        self._outcomes[ref] = outcome
        self.is_held_up |= outcome.state is State.SKIPPED and not outcome.settled
        # The run's clock also counts a wait for the lock, which comes after the plan.
        self.began = min(self.began, monotonic() - (outcome.finished or outcome.started or 0))
        if outcome.finished is None:
            known = self._awaited.get(ref)
            self._awaited[ref] = Awaited(outcome, known.since if known else self.seconds, self.owner)
            return False
        self._awaited.pop(ref, None)
        expected = ref in self.open
        self.open.discard(ref)
        if outcome.state is State.SKIPPED:
            self.skipped += 1
            return False
        if not outcome.settled:
            self.failed.append(outcome)
        return outcome.action is not Action.KEEP and (expected or not outcome.settled)


class ProjectProgress:
    def __init__(self) -> None:
        self.by_name: dict[tuple[str, str], Progress] = {}  # by context and release

    @property
    def releases(self) -> list[Progress]:
        """The progress of each release. Another thread may read this."""
        return list(self.by_name.values())

    @property
    def seconds(self) -> float:
        return max((each.seconds for each in self.releases), default=0)

    @property
    def total(self) -> int:
        return sum(each.total for each in self.releases)

    @property
    def awaited(self) -> list[Awaited]:
        return sorted((each for release in self.releases for each in release.awaited), key=lambda each: each.since)


def cause(outcome: Outcome) -> str:
    """The first line of the object's details, or else of its reason."""
    return (outcome.details[0] if outcome.details else outcome.reason).partition("\n")[0]


def ending_line(outcome: Outcome, owner: str = "") -> Line:
    """The line that says what became of one object."""
    state, name = look(outcome), Awaited(outcome, 0, owner).name
    if not outcome.settled:
        return ("✗", "red"), f" {name}: ", cause(outcome) or state.words
    words = [ACTIONS[outcome.action].words] if outcome.action and outcome.action.writes else []
    if not words or (outcome.state is not State.READY and state.words not in words):
        words.append(state.words)
    if took(outcome) >= 0.5:
        words.append(duration(took(outcome)))
    return state.span, f" {name}", (f"  {', '.join(words)}", "dim")
