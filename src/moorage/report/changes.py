"""A release's changes in the order that the HTML report shows them: the risky ones first, and the rest in groups."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from moorage.engine.results import Action, Change, Outcome, Result
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.report import diff, plan, rights
from moorage.report.diff import Row
from moorage.report.hazards import HOOKS, Item, hazards
from moorage.report.repeats import Repeat, fold, label_in
from moorage.report.words import ACTIONS, counted, is_passing

MOST_RISKY = 25  # changes outside a group
LONGEST_OPEN = 40  # rows; a longer diff starts folded
MOST_OPEN = 150  # rows of all the risky diffs that start unfolded


class Entry(NamedTuple):
    """The change to one object."""

    number: int  # unique in the page
    outcome: Outcome
    risks: list[str]  # the headings of its hazards
    remarks: list[str]
    rows: list[Row]
    folds: dict[str, list[Row]]  # the rows that would crowd out the others, by title
    is_open: bool = False


class Group(NamedTuple):
    title: str
    entries: list[Entry]


class ReleaseChanges(NamedTuple):
    result: Result
    hazards: dict[str, list[Item]]
    risky: list[Entry]
    repeats: list[Repeat]
    groups: list[Group]

    @property
    def entries(self) -> list[Entry]:
        return [*self.risky, *(entry for group in self.groups for entry in group.entries)]

    @property
    def risks(self) -> dict[str, int]:
        """The number of objects under each heading."""
        found = {heading: {ref for item in items for _, ref in item.objects} for heading, items in self.hazards.items()}
        return {heading: len(refs) for heading, refs in found.items() if heading != HOOKS}


def release_changes(result: Result, numbers: Iterator[int], said_once: Container[str]) -> ReleaseChanges:
    """Arranges a release's changes. The notes in `said_once` are left out, as the page has them at its top."""
    is_asked_for = result.command == "delete" and not result.pruned  # then no deletion is news, but what is kept is
    found, folded = {} if is_asked_for else hazards([result]), fold([result])
    risks = defaultdict[Ref, dict[str, None]](dict)  # the worst first
    for heading, items in found.items():
        if heading != HOOKS:
            for ref in (ref for item in items for _, ref in item.objects):
                risks[ref][heading] = None
    ranks = {ref: rank for rank, ref in enumerate(risks)}
    own = {id(change) for outcome in folded.plans[0].objects for change in outcome.changes}
    risky, groups = list[Entry](), defaultdict[tuple[int, str], list[Entry]](list)
    for outcome in filter(_is_change, result.objects):
        rows, folds = _rows(outcome, own)
        remarks = plan.remarks(outcome, but=said_once)
        is_short = len(rows) <= LONGEST_OPEN and outcome.action is not Action.CREATE
        entry = Entry(next(numbers), outcome, list(risks.get(outcome.ref, ())), remarks, rows, folds, is_short)
        if entry.risks:
            risky.append(entry)
        else:
            groups[_group_of(outcome, own, planned=result.command == "plan")].append(entry)
    risky.sort(key=lambda entry: ranks[entry.outcome.ref])
    titled = [Group(f"{len(entries):,} {title}", entries) for (_, title), entries in sorted(groups.items())]
    if rest := risky[MOST_RISKY:]:
        titled.insert(0, Group(counted(len(rest), "more risky change"), rest))
    return ReleaseChanges(
        result,
        found,
        _within_room(risky[:MOST_RISKY]),
        folded.repeats,
        [group._replace(entries=_within_room(group.entries)) for group in titled],
    )


def all_rows(changes: Iterable[Change]) -> list[Row]:
    return [row for change in changes for row in diff.rows(change)]


def _is_change(outcome: Outcome) -> bool:
    return outcome.action not in (None, Action.UNCHANGED)


def _rows(outcome: Outcome, own: Container[int]) -> tuple[list[Row], dict[str, list[Row]]]:
    """The rows that say most, and the others by title. `own` has the ids of the changes that few objects share."""
    rows, folds = rights.effect(outcome), {}
    changes, in_schema = diff.without_schema(outcome.ref, outcome.changes)
    if in_schema:
        folds[f"Schema: {diff.schema_counts(in_schema)}"] = in_schema
    if rows:
        folds["The rules, field by field"] = tuple(each for each in changes if rights.is_of_rules(outcome, each))
        changes = tuple(each for each in changes if not rights.is_of_rules(outcome, each))
    repeated = tuple(each for each in changes if id(each) not in own)
    if repeated and (folds or len(repeated) < len(changes)):
        folds[f"{counted(len(repeated), 'change')} that other objects have too"] = repeated
        changes = tuple(each for each in changes if id(each) in own)
    labels_last = sorted(changes, key=lambda change: bool(label_in(change.path)))
    return rows + all_rows(labels_last), {title: all_rows(each) for title, each in folds.items()}


def _group_of(outcome: Outcome, own: Container[int], *, planned: bool) -> tuple[int, str]:
    """The place and the title of the group for a change that is not risky. CRDs are long, so they come late."""
    assert outcome.action
    verb = f"to {outcome.action}" if planned else ACTIONS[outcome.action].words
    if is_passing(outcome):
        return 4, "to run as temporary hooks" if planned else "run as temporary hooks"
    if outcome.action is not Action.UPDATE:
        return (0 if outcome.action is Action.KEEP else 3), verb
    if outcome.changes and not any(id(change) in own for change in outcome.changes):
        return 5, f"{verb} with repeated changes only"
    return (2 if outcome.ref.group_kind == kinds.CRD else 1), f"{outcome.ref.kind} {verb}"


def _within_room(entries: list[Entry]) -> list[Entry]:
    """Folds the entries that come after a few windows of open diffs."""
    room, fitted = MOST_OPEN, []
    for entry in entries:
        if entry.is_open:
            room -= len(entry.rows) + len(entry.folds) + 1
        fitted.append(entry._replace(is_open=entry.is_open and room >= 0))
    return fitted
