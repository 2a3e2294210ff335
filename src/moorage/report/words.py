"""The words, marks and colours that every display shares."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.report.lines import Line, Span, labelled


class Look(NamedTuple):
    mark: str
    colour: str
    words: str

    @property
    def span(self) -> Span:
        return self.mark, self.colour


# In the order of the counts in a summary.
STATES = {
    State.FAILED: Look("✗", "red", "failed"),
    State.UNKNOWN: Look("?", "red", "unknown"),
    State.MISSING: Look("✗", "red", "missing"),
    State.WAITING_FOR_UPGRADE: Look("~", "yellow", "waiting for upgrade"),
    State.PROGRESSING: Look("…", "yellow", "progressing"),
    State.TERMINATING: Look("…", "yellow", "terminating"),
    State.SKIPPED: Look("-", "dim", "skipped"),
    State.UNREPORTED: Look("!", "yellow", "unreported"),
    State.SUSPENDED: Look("=", "cyan", "suspended"),
    State.READY: Look("✓", "green", "ready"),
}
ACTIONS = {
    Action.CREATE: Look("+", "green", "created"),
    Action.UPDATE: Look("~", "yellow", "updated"),
    Action.REPLACE: Look("!", "magenta", "replaced"),
    Action.DELETE: Look("-", "red", "deleted"),
    Action.KEEP: Look("=", "cyan", "kept"),
    Action.UNCHANGED: Look(" ", "dim", "unchanged"),
}
DELETED = Look("✓", "green", "deleted")
KEPT = ACTIONS[Action.KEEP]
TEMPORARY = Look("+", "cyan", "temporary hook")
# A run can succeed with objects in these states, and then must not sound as if all were ready.
UNPROVEN = {STATES[state] for state in (State.FAILED, State.PROGRESSING, State.TERMINATING, State.UNREPORTED)}


def look(outcome: Outcome) -> Look:
    """How an object's state is shown. One that is missing because it was deleted is good news."""
    if outcome.action is Action.DELETE and outcome.state is State.MISSING and outcome.settled:
        return DELETED
    return KEPT if outcome.action is Action.KEEP else STATES[outcome.state]


def count_states(objects: Iterable[Outcome]) -> dict[Look, int]:
    counts = Counter(map(look, objects))
    return {each: counts[each] for each in (*STATES.values(), DELETED, KEPT) if counts[each]}


def count_actions(objects: Iterable[Outcome], *, planned: bool) -> dict[Look, int]:
    """The counts of actions. Temporary hooks are counted apart, since the run leaves none of them behind."""
    counts = Counter(TEMPORARY.words if is_passing(o) else o.action or "" for o in objects)
    worded = word_actions(counts, planned=planned)
    if hooks := counts[TEMPORARY.words]:
        worded[TEMPORARY if hooks == 1 else TEMPORARY._replace(words="temporary hooks")] = hooks
    return worded


def is_passing(outcome: Outcome) -> bool:
    """Whether the object is a temporary hook that the run acts on."""
    return outcome.temporary and bool(outcome.action and outcome.action.writes)


def hook_mark(outcome: Outcome) -> str:
    if outcome.temporary:
        return TEMPORARY.words
    return "hook" if outcome.hook else ""


def word_actions(counts: Mapping[str, int], *, planned: bool) -> dict[Look, int]:
    """The counts of actions, worded as "to create" for what was planned, and as "created" for what was done."""
    return {
        each._replace(words=f"to {action}") if planned and action is not Action.UNCHANGED else each: counts[action]
        for action, each in ACTIONS.items()
        if counts.get(action)
    }


def tally(counts: dict[Look, int]) -> Line:
    spans: list[Span] = []
    for each, count in counts.items():
        spans += ", ", (f"{count:,} {each.words}", each.colour)
    return tuple(spans[1:]) or ("no objects",)


def planned_counts(plan: Result) -> Line:
    counts = tally(count_actions(plan.objects, planned=True))
    if plan.incomplete:
        incomplete: Line = ("incomplete", "red"), ", since not all can be read"
        return (*incomplete, "; ", *counts) if plan.objects else incomplete
    return ("nothing differs",) if plan.base and not plan.objects else counts


def acting(result: Result) -> str:
    """Names the Application, Kustomization or HelmRelease that deploys a release, if one does."""
    return f", by {result.controller}" if result.controller else ""


def state_counts(result: Result) -> Line:
    return tally(count_states(result.objects))


def done_counts(result: Result) -> Line:
    """The counts of what a successful run did."""
    acted = (o for o in result.objects if o.state is not State.SKIPPED or o.action is Action.KEEP)
    counts = tally(count_actions(acted, planned=False))
    # An import waits for nothing, and relabelling a workload leaves it unobserved for a moment.
    told = UNPROVEN - {STATES[State.PROGRESSING]} if result.command == "import" else UNPROVEN
    unproven = {each: count for each, count in count_states(result.objects).items() if each in told}
    return (*counts, "; ", *tally(unproven)) if unproven else counts


def named(outcome: Outcome, release: str = "") -> Line:
    """An object, with the place where it is defined."""
    where = ", ".join(filter(None, (release and f"release {release}", outcome.origin)))
    return (str(outcome.ref), "bold"), (f" ({where})" if where else "", "dim")


def some(things: Sequence[object], limit: int = 5) -> str:
    rest = f" and {len(things) - limit:,} more" if len(things) > limit else ""
    return ", ".join(map(str, things[:limit])) + rest


def main_kinds(refs: Iterable[Ref], limit: int = 3) -> str:
    counts = Counter(ref.kind for ref in refs)
    listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common(limit))
    return f"{listed}, …" if len(counts) > limit else listed


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def took(outcome: Outcome, now: float = 0) -> float:
    """Seconds from an object's start to its end, or to `now` if it has none."""
    return 0 if outcome.started is None else (now if outcome.finished is None else outcome.finished) - outcome.started


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


note = partial(labelled, ("note:", "cyan"))
warning = partial(labelled, ("warning:", "bold yellow"))
error = partial(labelled, ("error:", "bold red"))


def against(plan: Result) -> str:
    return f" against {plan.base}" if plan.base else ""


def plan_line(plan: Result) -> Line:
    return (
        "Plan for ",
        (plan.release, "bold"),
        f" in namespace {plan.namespace}{acting(plan)}{against(plan)}: ",
        *planned_counts(plan),
    )
