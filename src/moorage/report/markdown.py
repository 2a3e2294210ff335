"""A plan as Markdown, for a pull request comment. What comes from manifests is only ever inside code."""

import re
from collections.abc import Iterable, Iterator

from moorage.engine.results import Action, Outcome, Result
from moorage.report.diff import rows
from moorage.report.lines import plain, printable
from moorage.report.plan import ORDER, VERBS, remarks, shared_notes, shown_changes
from moorage.report.words import ACTIONS, count_actions, counted, named, tally

MOST_CHARACTERS = 60_000  # GitHub refuses a comment above 65,536 characters
MOST_REMARKS = 20
FOLD_ABOVE = 40  # rows
# The first column of a diff block decides a row's colour.
GUTTER = {"~": "!", "=": "#"}


def plan_markdown(plan: Result, *, full: bool = False) -> str:
    shared = shared_notes(plan)
    counts = count_actions(plan.objects, planned=True)
    headline = plain(("" if plan.changed else "No changes: ", *tally(counts)))
    parts = [f"### Plan for {_code(plan.release)} in {_code(plan.namespace)}", headline]
    said = [("**Warning**", text) for text in plan.warnings] + [("Note", t) for t in (*shared.values(), *plan.notes)]
    if said:
        parts.append("\n".join(f"- {label}: {_code(text)}" for label, text in said[:MOST_REMARKS]))
    if len(said) > MOST_REMARKS:
        parts.append(f"And {len(said) - MOST_REMARKS:,} more warnings and notes.")
    room, cut = MOST_CHARACTERS - sum(map(len, parts)), 0
    for action in reversed(ORDER):  # a comment is read from the top
        objects = [outcome for outcome in plan.objects if outcome.action is action]
        kept = []
        for row in (row for outcome in objects for row in _rows(outcome, action, shared, full)):
            room -= len(row) + 1
            if room < 0:
                cut += 1
            else:
                kept.append(row)
        if kept:
            parts.append(_section(f"{len(objects):,} to {action}", kept))
    if cut:
        parts.append(f"Left out to fit a comment: {counted(cut, 'line')}. `moorage plan` prints them all.")
    return "\n\n".join(parts) + "\n"


def _rows(outcome: Outcome, action: Action, shared: dict[str, str], full: bool) -> Iterator[str]:
    mark = ACTIONS[action].mark
    yield f"{GUTTER.get(mark, mark)} {plain(named(outcome))}{VERBS.get(action, '')}"
    for remark in remarks(outcome, but=shared):
        yield f"#   {printable(remark)}"
    for change in shown_changes(outcome, full=full):
        for row in rows(change):
            yield f"{GUTTER.get(row.sign, row.sign)}{' ' * (7 if row.nested else 3)}{printable(row.text)}"


def _section(title: str, lines: list[str]) -> str:
    fence = _fence(lines, 3)
    block = "\n".join([f"{fence}diff", *lines, fence])
    return f"<details{' open' * (len(lines) <= FOLD_ABOVE)}><summary>{title}</summary>\n\n{block}\n\n</details>"


def _code(text: str) -> str:
    fence = _fence([text], 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _fence(texts: Iterable[str], least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for text in texts for run in re.findall("`+", text))])
