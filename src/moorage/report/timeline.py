"""The geometry of a run's timeline. Positions are percentages of its length."""

from collections import Counter
from dataclasses import dataclass
from math import floor, log10

from moorage.engine.results import Outcome, Result
from moorage.report.path import Step, critical_steps, end_of

MOST_ROWS = 30
MOST_OF_A_KIND = 6  # while other kinds have no row: sixty slow CRDs would hide every workload


@dataclass(frozen=True)
class Bar:
    outcome: Outcome
    critical: bool
    seconds: float
    left: float
    width: float


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]  # in the order of starting
    rows: list[Bar]  # those that get a label: the critical path, failures, and then the slowest of each kind
    ticks: list[tuple[float, str]]
    steps: list[Step]


def timeline(result: Result) -> Timeline | None:
    spans = [(o, o.started, end_of(o, result)) for o in result.objects]
    timed = sorted(((start, end, o) for o, start, end in spans if start is not None), key=lambda span: span[:2])
    length = max((end for _, end, _ in timed), default=0)
    if not length:
        return None
    steps = critical_steps(result)
    critical = {step.outcome.ref for step in steps}
    bars = [
        Bar(o, o.ref in critical, end - start, round(100 * start / length, 2), round(100 * (end - start) / length, 2))
        for start, end, o in timed
    ]
    labelled = {bar.outcome.ref for bar in _most_telling(bars)[: max(MOST_ROWS, len(critical))]}
    magnitude = 10.0 ** floor(log10(length / 8))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if length / (magnitude * factor) <= 8)
    ticks = [(round(100 * n * step / length, 2), f"{n * step:g} s") for n in range(int(length / step) + 1)]
    return Timeline(bars, [bar for bar in bars if bar.outcome.ref in labelled], ticks, steps)


def _most_telling(bars: list[Bar]) -> list[Bar]:
    seen: Counter[str] = Counter()

    def rank(bar: Bar) -> tuple[bool, bool, bool]:
        seen[bar.outcome.ref.kind] += 1
        return not bar.critical, seen[bar.outcome.ref.kind] > MOST_OF_A_KIND, bar.outcome.settled

    return sorted(sorted(bars, key=lambda bar: (bar.outcome.settled, -bar.seconds)), key=rank)
