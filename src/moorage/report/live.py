"""Progress on a terminal, redrawn in place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from textwrap import TextWrapper

from rich.console import Group
from rich.live import Live
from rich.text import Text

from moorage.health.state import State
from moorage.report.lines import BLANK, Line, Screen, styled
from moorage.report.progress import Awaited, Progress, ProjectProgress, ending_line
from moorage.report.words import STATES, Look, duration, some

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 20
MOST_ROWS = 18
INDENT = 11
MOST_OF_A_KIND = 3  # while other kinds are awaited: sixty CRDs would hide every workload
MOST_CAUSE_ROWS = 3
MOST_OPENED = 3  # rows under one release
BRIEF = 1.0  # seconds; a shorter wait gets no row, or the rows would jump about
DONE = Look("✓", "green", "done")
QUEUED = Look("·", "dim", "queued")
UNDER_WAY, SKIPPED, FAILED = STATES[State.PROGRESSING], STATES[State.SKIPPED], STATES[State.FAILED]


class Board:
    def __init__(self, progress: Progress | ProjectProgress, screen: Screen) -> None:
        self.progress = progress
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

    def say(self, line: Line) -> None:
        self.screen.print([line])

    def stop(self) -> None:
        self._live.stop()
        if self.progress.total:
            self.screen.print([BLANK])

    def _draw(self) -> Group:
        width = self.screen.console.width - 2  # the terminal's echo of ^C must fit
        progress, height = self.progress, self.screen.console.height - 2
        lines = frame(progress, width, height) if isinstance(progress, Progress) else project_frame(progress, height)
        rows: list[Text] = [styled(line) for line in lines]
        for row in rows:
            row.truncate(width, overflow="ellipsis")
        return Group(*rows)


def frame(progress: Progress, width: int, height: int) -> Iterator[Line]:
    """The counts, then what is awaited and why, in at most `height` lines."""
    now, awaited = progress.seconds, progress.awaited
    yield _bar([progress], now)
    room = max(min(height, MOST_ROWS) - 2, 0)
    shown = _by_interest(awaited)[: room // 2]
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


def project_frame(progress: ProjectProgress, height: int) -> list[Line]:
    """The counts, then a line for each release above what it waits or failed for, in at most `height` lines."""
    now, releases = progress.seconds, progress.releases
    busy = {each.plan.context for each in releases if not each.is_over or each is releases[-1]}
    releases = [each for each in releases if each.plan.context in busy]  # an earlier stage gives up its room
    names = {each: each.owner if len(busy) > 1 else each.plan.release for each in releases}
    looks = {each: _look(each) for each in releases}
    opened = {each: list(islice(_detail_rows(each, now), MOST_OPENED)) for each in releases}
    shown, folded = list(releases), []

    def fold(members: list[Progress], look: Look, words: str) -> None:
        shown[:] = [each for each in shown if each not in members]
        folded.append((look.span, f" {len(members):,} {words}", (f": {some([names[m] for m in members])}", "dim")))

    def spare() -> int:
        return height - 1 - len(folded) - sum(1 + len(opened[each]) for each in shown)

    for look in DONE, SKIPPED, QUEUED:
        if spare() < 0 and (members := [each for each in shown if looks[each] is look]):
            fold(members, look, look.words)
    # If there are still too many, each keeps one cause, and those in trouble or waiting longest keep their place.
    ranked = sorted(shown, key=lambda each: (not _in_trouble(each), min((a.since for a in each.awaited), default=now)))
    for each in reversed(ranked):
        if spare() < 0:
            del opened[each][1:]
    if spare() < 0:
        room = height - 2 - len(folded)
        fitting = sum(rows <= room for rows in accumulate(1 + len(opened[each]) for each in ranked))
        fold(ranked[fitting:], UNDER_WAY, "more")
    width = max((len(names[each]) for each in shown), default=0)
    lines = [_bar(releases, now)]
    for each in shown:
        counts = _counts([each]) if each.total else (("unchanged", "dim"),)
        lines += (looks[each].span, f" {names[each]:<{width}}  ", *counts), *opened[each]
    return [*lines, *folded][: max(height, 1)]


def _bar(runs: Sequence[Progress], now: float) -> Line:
    filled = BAR * sum(each.done for each in runs) // max(sum(each.total for each in runs), 1)
    spinner = SPINNER[int(now * 6) % len(SPINNER)]
    bar = (f"{spinner} {'━' * filled}", "cyan"), ("─" * (BAR - filled), "dim")
    return *bar, " ", *_counts(runs), (f"  {duration(now)}", "dim")


def _counts(runs: Sequence[Progress]) -> Line:
    failed, skipped = sum(len(each.failed) for each in runs), sum(each.skipped for each in runs)
    return (
        f"{sum(each.done for each in runs):,} of {sum(each.total for each in runs):,} done",
        (f", {failed:,} failed" if failed else "", "red"),
        f", {skipped:,} skipped" if skipped else "",
    )


def _look(release: Progress) -> Look:
    if release.failed:
        return FAILED
    if not release.is_over:
        return UNDER_WAY if release.awaited else QUEUED
    return SKIPPED if release.is_held_up else DONE


def _in_trouble(release: Progress) -> bool:
    return bool(release.failed) or any(each.outcome.details for each in release.awaited)


def _detail_rows(release: Progress, now: float) -> Iterator[Line]:
    for outcome in release.failed:
        yield "    ", *ending_line(outcome)
    for each in _by_interest(release.awaited):
        if each.outcome.details or now - each.since >= BRIEF:
            why = (each.why or "sending", "yellow" if each.outcome.details else "dim")
            yield (f"    {duration(now - each.since)}", "dim"), f"  {each.outcome.ref}: ", why


def _by_interest(awaited: list[Awaited]) -> list[Awaited]:
    """Objects in trouble first, then the oldest few of each kind, then the rest."""
    seen: Counter[str] = Counter()

    def rank(each: Awaited) -> tuple[bool, bool]:
        seen[each.outcome.ref.kind] += 1
        return not each.outcome.details, seen[each.outcome.ref.kind] > MOST_OF_A_KIND

    return sorted(awaited, key=rank)
