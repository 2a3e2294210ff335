"""Progress on a terminal, redrawn in place."""

from collections import Counter
from collections.abc import Iterator
from textwrap import TextWrapper

from rich.console import Group
from rich.live import Live
from rich.text import Text

from moorage.engine.results import Outcome, Result
from moorage.report.lines import BLANK, Line, Screen, styled
from moorage.report.progress import Awaited, Progress, ending_line
from moorage.report.words import duration

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 20
MOST_ROWS = 18
INDENT = 11
MOST_OF_A_KIND = 3  # while other kinds are awaited: sixty CRDs would hide every workload
MOST_CAUSE_ROWS = 3
SHORT_RUN = 40  # up to this many objects, each leaves a line behind; in a longer run only failures do


class Board:
    def __init__(self, plan: Result, screen: Screen) -> None:
        self.progress = Progress(plan)
        self.screen = screen
        self._live = Live(
            console=screen.console,
            get_renderable=self._draw,
            refresh_per_second=6,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def update(self, outcome: Outcome) -> None:
        if self.progress.update(outcome) and (self.progress.total <= SHORT_RUN or not outcome.settled):
            self.screen.print([ending_line(outcome)])

    def stop(self) -> None:
        self._live.stop()
        if self.progress.total:
            self.screen.print([BLANK])

    def _draw(self) -> Group:
        width = self.screen.console.width - 2  # the terminal's echo of ^C must fit
        rows: list[Text] = [styled(line) for line in frame(self.progress, width, self.screen.console.height - 2)]
        for row in rows:
            row.truncate(width, overflow="ellipsis")
        return Group(*rows)


def frame(progress: Progress, width: int, height: int) -> Iterator[Line]:
    """The counts, then what is awaited and why, in at most `height` lines."""
    now, awaited = progress.seconds, progress.awaited
    done = progress.total - len(progress.open)
    filled = BAR * done // max(progress.total, 1)
    yield (
        (f"{SPINNER[int(now * 6) % len(SPINNER)]} {'━' * filled}", "cyan"),
        ("─" * (BAR - filled), "dim"),
        f" {done:,} of {progress.total:,} done",
        (f", {progress.failed:,} failed" if progress.failed else "", "red"),
        f", {progress.skipped:,} skipped" if progress.skipped else "",
        (f"  {duration(now)}", "dim"),
    )
    room = max(min(height, MOST_ROWS) - 2, 0)
    shown = _most_telling(awaited)[: room // 2]
    wrapper = TextWrapper(max(width - INDENT, 20), max_lines=MOST_CAUSE_ROWS, placeholder="…", break_on_hyphens=False)
    spare = room - 2 * len(shown)
    for each in shown:
        first, *rest = wrapper.wrap(each.why) or ["sending"]
        if len(rest) > spare:
            first, rest = each.why, []
        spare -= len(rest)
        evidence = each.evidence[-spare:] if spare else []
        spare -= len(evidence)
        yield (f"{duration(now - each.since):>7}", "dim"), f"  {each.outcome.ref}"
        yield from ((" " * INDENT, (row, "yellow" if each.outcome.details else "dim")) for row in (first, *rest))
        yield from ((" " * INDENT, (row, "dim")) for row in evidence)
    if len(awaited) > len(shown) and height > 1:
        yield ((f"  and {len(awaited) - len(shown):,} more under way", "dim"),)


def _most_telling(awaited: list[Awaited]) -> list[Awaited]:
    """Objects in trouble first, then the oldest few of each kind, then the rest."""
    seen: Counter[str] = Counter()

    def rank(each: Awaited) -> tuple[bool, bool]:
        seen[each.outcome.ref.kind] += 1
        return not each.outcome.details, seen[each.outcome.ref.kind] > MOST_OF_A_KIND

    return sorted(awaited, key=rank)
