"""A plan, field by field."""

from collections import defaultdict
from collections.abc import Container, Iterator

from moorage.engine.results import Action, Change, Outcome, Result
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.report.diff import diff_lines
from moorage.report.lines import BLANK, Line, paragraph
from moorage.report.repeats import Repeat, fold, notes_said_once
from moorage.report.rights import effect
from moorage.report.words import ACTIONS, hook_mark, main_kinds, named, note, plan_line

# What needs a decision comes last, where a terminal leaves it in view.
ORDER = (Action.CREATE, Action.UPDATE, Action.REPLACE, Action.KEEP, Action.DELETE)
MANY = 40  # new objects: more than a window shows
VERBS = {Action.REPLACE: " is deleted and created again", Action.KEEP: " is kept"}


def plan_lines(plan: Result, *, full: bool = False) -> Iterator[Line]:
    folded = fold([plan], full=full)
    yield from repeat_lines(folded.repeats, in_project=False)
    yield from step_lines(folded.plans[0], full=full)
    yield from (line for text in (*notes_said_once(plan.objects), *plan.notes) for line in note(text))
    yield plan_line(plan)


def repeat_lines(repeats: list[Repeat], *, in_project: bool) -> Iterator[Line]:
    for repeat in repeats:
        yield ACTIONS[Action.UPDATE].span, " ", (repeat.title(in_project=in_project), "bold")
        yield from (row.line for row in repeat.rows)
    if repeats:
        yield from ((("  --full shows these object by object", "dim"),), BLANK)


def step_lines(plan: Result, *, full: bool) -> Iterator[Line]:
    """The lines for each object that the plan acts on. A new object takes one line, unless `full`."""
    for action in ORDER:
        objects = [outcome for outcome in plan.objects if outcome.action is action]
        for outcome in objects:
            yield (ACTIONS[action].span, " ", *named(outcome), ending(outcome))
            for remark in remarks(outcome):
                yield from paragraph(remark, indent=4, style="dim")
            yield from (row.line for row in effect(outcome))
            yield from diff_lines(shown_changes(outcome, full=full))
        if action is Action.CREATE and len(objects) > MANY:
            yield from (BLANK, *_overview(objects))
        if objects:
            yield BLANK


def ending(outcome: Outcome) -> str:
    """The words after an object's name in a plan."""
    assert outcome.action
    mark = hook_mark(outcome)
    return VERBS.get(outcome.action, "") + (f" [{mark}]" if mark else "")


def _overview(objects: list[Outcome]) -> Iterator[Line]:
    by_namespace: dict[str, list[Ref]] = defaultdict(list)
    for outcome in objects:
        by_namespace[outcome.ref.namespace].append(outcome.ref)
    for namespace, refs in sorted(by_namespace.items()):
        place = f"in {namespace}" if namespace else "cluster-wide"
        yield (f"+ {len(refs):,} {place}", "green"), (f": {main_kinds(refs)}", "dim")


def shown_changes(outcome: Outcome, *, full: bool) -> tuple[Change, ...]:
    return tuple(change for change in outcome.changes if change.path or full)


def remarks(outcome: Outcome, *, but: Container[str] = ()) -> list[str]:
    """Why an object is kept, replaced or refused, and its notes."""
    why = [outcome.reason] if outcome.reason and (outcome.action in VERBS or outcome.state is State.FAILED) else []
    return why + [text for text in outcome.notes if text not in but and text not in why]
