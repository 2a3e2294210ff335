"""Objects' states, releases and revisions, as tables."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.engine.results import Outcome, Result
from moorage.health.state import State
from moorage.release.revision import Revision
from moorage.report.diff import beside_diff, diff_lines
from moorage.report.lines import BLANK, Line, paragraph
from moorage.report.words import ACTIONS, STATES, state_counts, tally, word_actions

RESULTS = {"deployed": "green", "failed": "red", "partial": "yellow", "pending": "yellow", "interrupted": "yellow"}
MOST_NAMED = 4  # changed objects of one revision
WIDEST_NAME = 44  # a longer name pushes only its own reason along, not the whole column


def status_lines(result: Result) -> Iterator[Line]:
    yield from object_lines(result)
    yield status_line(result)


def object_lines(result: Result) -> Iterator[Line]:
    """A row for each object. Trouble comes last, where it stays in view, but `health` keeps the input's order."""
    objects = list(result.objects)
    if result.command != "health":
        objects.sort(key=lambda outcome: (not outcome.settled, outcome.state is not State.READY))
    yield from state_rows(objects)
    if objects:
        yield BLANK


def change_lines(before: Result, after: Result, when: str) -> Iterator[Line]:
    if lines := list(news(before, after)):
        yield from (BLANK, ((when, "dim"),), *lines)


def news(before: Result | None, after: Result) -> Iterator[Line]:
    """The lines for what has changed between two statuses."""
    known = {o.ref: (o.state, o.reason, o.details, o.changes) for o in before.objects} if before else {}
    changed = [o for o in after.objects if known.get(o.ref) != (o.state, o.reason, o.details, o.changes)]
    if changed or not before or status_line(before) != status_line(after):
        yield from (*state_rows(changed), status_line(after))


def state_rows(objects: Sequence[Outcome]) -> Iterator[Line]:
    state_width = max((len(outcome.state) for outcome in objects), default=0)
    name_width = min(max((len(str(outcome.ref)) for outcome in objects), default=0), WIDEST_NAME)
    for outcome in objects:
        look = STATES[outcome.state]
        start = (f"{look.mark} {outcome.state:<{state_width}}  ", look.colour)
        if outcome.settled and outcome.reason:
            yield start, f"{outcome.ref!s:<{name_width}}  ", (outcome.reason, "dim")
            continue
        yield start, str(outcome.ref)
        for text in dict.fromkeys((*beside_diff(outcome), *outcome.notes)):
            yield from paragraph(text, indent=4)
        yield from diff_lines(tuple(change for change in outcome.changes if change.path))


def status_line(result: Result) -> Line:
    revision = f" (revision {result.revision})" if result.revision else ""
    namespace = f" in {result.namespace}" if result.namespace else ""
    release = ((result.release, "bold"), f"{namespace}{revision}: ") if result.release else ()
    return ("✓ ", "green") if result.ok else ("✗ ", "red"), *release, *state_counts(result)


def release_lines(releases: Iterable[Revision]) -> Iterator[Line]:
    yield from table(
        ("NAMESPACE", "NAME", "REVISION", "RESULT", "OBJECTS", "UPDATED"),
        [(each.namespace, each.release, each.number, each.result, each.objects, each.at) for each in releases],
    )


def history_lines(revisions: Sequence[Revision]) -> Iterator[Line]:
    columns = 6 if any(each.source for each in revisions) else 5
    header, *rows = table(
        ("REVISION", "WHEN", "RESULT", "OPERATION", "BY", "SOURCE")[:columns],
        [(each.number, each.at, each.result, each.operation, each.by, each.source)[:columns] for each in revisions],
    )
    yield header
    for revision, row in zip(revisions, rows, strict=True):
        yield row
        planned = revision.result not in ("deployed", "partial")
        if counts := word_actions(revision.changes, planned=planned):
            yield "    ", "planned: " if planned else "", *tally(counts)
        written = sum(revision.changes.get(action, 0) for action in ACTIONS if action.writes)
        named = revision.changed[:MOST_NAMED]
        yield from (("      ", (text, "dim")) for text in named)
        if written > len(named):
            yield "      ", (f"and {written - len(named):,} more", "dim")


def table(header: tuple[str, ...], rows: Sequence[tuple[object, ...]]) -> Iterator[Line]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(header, *rows, strict=True)]
    widths[-1] = 0
    yield (("  ".join(map(str.ljust, header, widths)), "bold"),)
    for row in rows:
        yield tuple(
            (f"{'  ' if index else ''}{cell!s:<{width}}", RESULTS[str(cell)] if title == "RESULT" else "")
            for index, (title, cell, width) in enumerate(zip(header, row, widths, strict=True))
        )
