"""A run in time: its critical path, and the geometry of its bars. Positions are percentages of its length."""

from collections import Counter
from collections.abc import Iterable
from math import floor, log10
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result

NO_TIME = 0.05  # seconds; less is shown as 0.0
PLANNING = "reading and planning"
MOST_ROWS = 20  # besides those of the critical path
MOST_OF_A_KIND = 6  # while other kinds have no row: sixty slow CRDs would hide every workload


class Step(NamedTuple):
    outcome: Outcome
    start: float
    seconds: float  # until the next step could start, which may be before this one is ready
    why: str  # why it had to wait for the step before


class Bar(NamedTuple):
    outcome: Outcome  # one run of an object
    turn: str  # such as "run 1 of 2", if the object had several
    critical: bool
    seconds: float
    left: float
    width: float


class Span(NamedTuple):
    seconds: float
    left: float
    width: float

    @classmethod
    def between(cls, start: float, end: float, length: float) -> "Span":
        return cls(end - start, round(100 * start / length, 2), round(100 * (end - start) / length, 2))


class Timeline(NamedTuple):
    length: float  # seconds
    bars: list[Bar]  # in the order of starting
    rows: list[Bar]  # those that get a label: the critical path, failures, and then the slowest of each kind
    ticks: list[tuple[float, str]]
    steps: list[Step]


def critical_steps(result: Result) -> list[Step]:
    """The critical path as steps whose times add up to the run's."""
    path = [(o, o.released_by.reason if o.released_by else "") for o in result.critical_path]
    if not path:
        return []
    times = [*(outcome.started or 0 for outcome, _ in path), end_of(path[-1][0], result)]
    steps = [Step(o, times[n], max(times[n + 1] - times[n], 0), why) for n, (o, why) in enumerate(path)]
    while len(steps) > 1 and _is_idle(steps[-1]):
        steps.pop()
    while len(steps) > 1 and _is_idle(steps[0]):
        del steps[0]
    return [steps[0]._replace(why=""), *steps[1:]]


def end_of(outcome: Outcome, result: Result) -> float:
    return result.seconds if outcome.finished is None else outcome.finished


def _is_idle(step: Step) -> bool:
    return step.outcome.action is Action.UNCHANGED and step.outcome.settled and step.seconds < NO_TIME


def timeline(result: Result) -> Timeline | None:
    length = max((end_of(run, result) for o in result.objects for run in o.runs), default=0)
    if not length:
        return None
    steps = critical_steps(result)
    critical, bars = {(step.outcome.ref, step.start) for step in steps}, []
    for outcome in result.objects:
        for number, run in enumerate(outcome.runs, 1):
            turn = f"run {number} of {len(outcome.runs)}" if len(outcome.runs) > 1 else ""
            when = Span.between(run.started or 0, end_of(run, result), length)
            bars.append(Bar(run, turn, (run.ref, run.started) in critical, *when))
    bars.sort(key=lambda bar: (bar.outcome.started, bar.seconds))
    labelled = {bar.outcome.ref for bar in _by_interest(bars)[: len(critical) + MOST_ROWS]}
    magnitude = 10.0 ** floor(log10(length / 8))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if length / (magnitude * factor) <= 8)
    ticks = [(round(100 * n * step / length, 2), f"{n * step:g} s") for n in range(int(length / step) + 1)]
    return Timeline(length, bars, [bar for bar in bars if bar.outcome.ref in labelled], ticks, steps)


def span(objects: Iterable[Outcome], length: float) -> Span | None:
    """The span from the first start to the last end, in a run of that length. Unfinished objects last to its end."""
    times = [(o.started, length if o.finished is None else o.finished) for o in objects if o.started is not None]
    if not (times and length):
        return None
    return Span.between(min(start for start, _ in times), max(end for _, end in times), length)


def _by_interest(bars: list[Bar]) -> list[Bar]:
    seen: Counter[str] = Counter()

    def rank(bar: Bar) -> tuple[bool, bool, bool]:
        seen[bar.outcome.ref.kind] += 1
        return not bar.critical, seen[bar.outcome.ref.kind] > MOST_OF_A_KIND, bar.outcome.settled

    return sorted(sorted(bars, key=lambda bar: (bar.outcome.settled, -bar.seconds)), key=rank)
