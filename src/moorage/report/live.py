"""Progress on a terminal, redrawn in place."""

from collections.abc import Iterator

from rich.console import Group
from rich.live import Live
from rich.text import Text

from moorage.engine.results import Outcome, Result
from moorage.report.lines import BLANK, Line, Screen, styled
from moorage.report.progress import Progress, ending_line
from moorage.report.words import duration

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 20
MOST_ROWS = 18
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
        rows: list[Text] = [styled(line) for line in frame(self.progress, self.screen.console.height - 2)]
        for row in rows:
            row.truncate(self.screen.console.width - 2, overflow="ellipsis")  # the terminal's echo of ^C must fit
        return Group(*rows)


def frame(progress: Progress, height: int) -> Iterator[Line]:
    """The counts, then what is awaited and why, in at most `height` lines. Objects in trouble come first."""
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
    room = max(min(height, MOST_ROWS) - 2, 0) // 2
    for each in sorted(awaited, key=lambda each: not each.outcome.details)[:room]:
        yield (f"{duration(now - each.since):>7}", "dim"), f"  {each.outcome.ref}"
        yield " " * 11, (each.why or "sending", "yellow" if each.outcome.details else "dim")
    if len(awaited) > room and height > 1:
        yield ((f"  and {len(awaited) - room:,} more under way", "dim"),)
