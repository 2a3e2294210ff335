"""A run in time: its critical path, and the geometry of its bars. Positions are percentages of its length."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from math import floor, log10
from typing import NamedTuple

from msgspec import structs

from moorage.engine.results import Action, Outcome, Result

NO_TIME = 0.05  # seconds; less is shown as 0.0
PLANNING = "reading and planning"
MOST_ROWS = 30
MOST_OF_A_KIND = 6  # while other kinds have no row: sixty slow CRDs would hide every workload


class Step(NamedTuple):
    outcome: Outcome
    start: float
    seconds: float  # until the next step could start, which may be before this one is ready
    why: str  # why it had to wait for the step before


class Bar(NamedTuple):
    outcome: Outcome
    critical: bool
    seconds: float
    left: float
    width: float


class Span(NamedTuple):
    seconds: float
    left: float
    width: float


class Timeline(NamedTuple):
    bars: list[Bar]  # in the order of starting
    rows: list[Bar]  # those that get a label: the critical path, failures, and then the slowest of each kind
    ticks: list[tuple[float, str]]
    steps: list[Step]


def critical_steps(result: Result) -> list[Step]:
    """The critical path as steps whose times add up to the run's."""
    path = [(o, o.released_by.reason if o.released_by else "") for o in _with_object_waits(result).critical_path]
    if not path:
        return []
    times = [*(outcome.started or 0 for outcome, _ in path), _end_of(path[-1][0], result)]
    steps = [Step(o, times[n], max(times[n + 1] - times[n], 0), why) for n, (o, why) in enumerate(path)]
    while len(steps) > 1 and _is_idle(steps[-1]):
        steps.pop()
    while len(steps) > 1 and _is_idle(steps[0]):
        del steps[0]
    return [steps[0]._replace(why=""), *steps[1:]]


def _with_object_waits(result: Result) -> Result:
    """Points each wait at an object. A hook's second appearance has no outcome, so the path would end there."""
    nodes = result.graph.nodes if result.graph else {}

    def resolved(outcome: Outcome) -> Outcome:
        if (edge := outcome.released_by) and (node := nodes.get(edge.parent)) and node.definition:
            return structs.replace(outcome, released_by=edge._replace(parent=node.definition.ref))
        return outcome

    return replace(result, objects=tuple(map(resolved, result.objects)))


def _end_of(outcome: Outcome, result: Result) -> float:
    return result.seconds if outcome.finished is None else outcome.finished


def _is_idle(step: Step) -> bool:
    return step.outcome.action is Action.UNCHANGED and step.outcome.settled and step.seconds < NO_TIME


def timeline(result: Result) -> Timeline | None:
    spans = [(o, o.started, _end_of(o, result)) for o in result.objects]
    timed = sorted(((start, end, o) for o, start, end in spans if start is not None), key=lambda each: each[:2])
    length = max((end for _, end, _ in timed), default=0)
    if not length:
        return None
    steps = critical_steps(result)
    critical = {step.outcome.ref for step in steps}
    bars = [Bar(o, o.ref in critical, *found) for _, _, o in timed if (found := span([o], result.seconds, length))]
    labelled = {bar.outcome.ref for bar in _by_interest(bars)[: max(MOST_ROWS, len(critical))]}
    magnitude = 10.0 ** floor(log10(length / 8))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if length / (magnitude * factor) <= 8)
    ticks = [(round(100 * n * step / length, 2), f"{n * step:g} s") for n in range(int(length / step) + 1)]
    return Timeline(bars, [bar for bar in bars if bar.outcome.ref in labelled], ticks, steps)


def span(objects: Iterable[Outcome], now: float, length: float) -> Span | None:
    """The span from the first start to the last end, in a run of that length. Unfinished objects last to `now`."""
    times = [(o.started, now if o.finished is None else o.finished) for o in objects if o.started is not None]
    if not (times and length):
        return None
    start, end = min(start for start, _ in times), max(end for _, end in times)
    return Span(end - start, round(100 * start / length, 2), round(100 * (end - start) / length, 2))


def _by_interest(bars: list[Bar]) -> list[Bar]:
    seen: Counter[str] = Counter()

    def rank(bar: Bar) -> tuple[bool, bool, bool]:
        seen[bar.outcome.ref.kind] += 1
        return not bar.critical, seen[bar.outcome.ref.kind] > MOST_OF_A_KIND, bar.outcome.settled

    return sorted(sorted(bars, key=lambda bar: (bar.outcome.settled, -bar.seconds)), key=rank)
