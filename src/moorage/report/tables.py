"""Objects' states, as tables."""

from collections.abc import Iterator, Sequence

from moorage.engine.results import Outcome, Result
from moorage.health.state import State
from moorage.report.diff import beside_diff, diff_lines
from moorage.report.lines import BLANK, Line, paragraph
from moorage.report.words import STATES, state_counts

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


def table(header: tuple[str, ...], rows: Sequence[tuple[object, ...]]) -> Iterator[Line]:
    """Lay out the rows, in which a cell may come with a style. A column that is empty in every row is left out."""
    cells = [[cell if isinstance(cell, tuple) else (str(cell), "") for cell in row] for row in rows]
    table = [[(title, "bold") for title in header], *cells]
    shown = [index for index in range(len(header)) if any(row[index][0] for row in cells)]
    widths = {index: max(len(row[index][0]) for row in table) + 2 for index in shown[:-1]}
    for row in table:
        yield tuple((row[index][0].ljust(widths.get(index, 0)), row[index][1]) for index in shown)
