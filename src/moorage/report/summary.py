"""How a run ended: failures first, then the critical path, then one line."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.report.lines import BLANK, Line, paragraph
from moorage.report.words import KEPT, count_actions, count_states, counted, duration, named, some, tally, took

MOST_FAILURES = 20
MOST_STEPS = 12
DONE = {"apply": "Applied", "delete": "Deleted", "rollback": "Rolled back", "run": "Ran the flow of"}
VERDICTS = {
    State.FAILED: "failed",
    State.UNKNOWN: "could not be read",
    State.MISSING: "is missing",
    State.WAITING_FOR_UPGRADE: "differs from its definition",
    State.TERMINATING: "is still being deleted",
    State.SKIPPED: "was skipped",
}


class Failure(NamedTuple):
    outcome: Outcome
    skipped: list[Ref]  # because of it
    waited: float

    @property
    def verdict(self) -> str:
        verdict = VERDICTS.get(self.outcome.state, "is not ready")
        return f"{verdict} after {duration(self.waited)}" if self.waited >= 1 else verdict

    @property
    def causes(self) -> list[str]:
        return [text for text in dict.fromkeys((self.outcome.reason, *self.outcome.details)) if text]


def failures(result: Result) -> tuple[list[Failure], list[Ref]]:
    """What went wrong in its own right, outright failures first; and what the run never got to for no such reason."""
    unsettled = {outcome.ref: outcome for outcome in result.objects if not outcome.settled}
    skipped: dict[Ref, list[Ref]] = defaultdict(list)
    own, untried = [], []
    for outcome in unsettled.values():
        if outcome.blocked_by and outcome.blocked_by in unsettled:
            skipped[outcome.blocked_by].append(outcome.ref)
        elif outcome.state is State.SKIPPED or _was_never_started(outcome):
            untried.append(outcome.ref)
        else:
            own.append(outcome)
    own.sort(key=lambda outcome: outcome.state is not State.FAILED)
    return [Failure(o, skipped[o.ref], took(o, result.seconds)) for o in own], untried


def _was_never_started(outcome: Outcome) -> bool:
    unwritten = outcome.state in (State.MISSING, State.WAITING_FOR_UPGRADE)
    return unwritten and outcome.action is not None and outcome.started is None


def summary_lines(result: Result) -> Iterator[Line]:
    for section in (_failure_lines, _kept_lines, _path_lines):
        if lines := list(section(result)):
            yield from (*lines, BLANK)
    yield last_line(result)


def last_line(result: Result) -> Line:
    release = (result.release, "bold")
    revision = f" (revision {result.revision})" if result.revision else ""
    length = duration(result.seconds)
    if result.ok:
        acted = (o for o in result.objects if o.state is not State.SKIPPED or o.action is Action.KEEP)
        counts = tally(count_actions(acted, planned=False))
        if not result.changed and result.command != "delete":
            return ("✓", "green"), " ", release, f" is up to date{revision}: ", *counts
        return ("✓", "green"), f" {DONE[result.command]} ", release, f" in {length}{revision}: ", *counts
    ending = "was interrupted" if result.interrupted else "failed"
    if result.rolled_back_to:
        revision += f", and is back at revision {result.rolled_back_to}"
    return ("✗", "red"), " ", release, f" {ending} after {length}{revision}: ", *tally(count_states(result.objects))


def _failure_lines(result: Result) -> Iterator[Line]:
    found, untried = failures(result)
    for failure in found[:MOST_FAILURES]:
        yield ("✗", "red"), " ", *named(failure.outcome), f" {failure.verdict}"
        for cause in failure.causes:
            yield from paragraph(cause, indent=4)
        if failure.skipped:
            yield "    ", (f"skipped because of it: {some(failure.skipped)}", "dim")
    if rest := found[MOST_FAILURES:]:
        yield ("✗", "red"), f" and {counted(len(rest), 'more object')}: -o json and --report list them all"
    if untried:
        yield ((f"- not attempted: {some(untried)}", "dim"),)


def _kept_lines(result: Result) -> Iterator[Line]:
    by_reason: dict[str, list[Ref]] = defaultdict(list)
    for outcome in result.objects:
        if outcome.action is Action.KEEP:
            by_reason[outcome.reason].append(outcome.ref)
    for reason, refs in by_reason.items():
        yield KEPT.span, f" Kept {some(refs)}"
        yield from paragraph(reason, indent=4, style="dim")


def _path_lines(result: Result) -> Iterator[Line]:
    """Each step with the time that it added. Of a long path, only the steps that added most."""
    path = result.critical_path if result.changed and result.ok else ()
    ends = [step.finished or 0 for step in path]
    added = [end - start for start, end in zip([path[0].started or 0, *ends], ends, strict=False)] if path else []
    shown = sorted(sorted(range(len(path)), key=lambda index: -added[index])[:MOST_STEPS])
    if shown:
        part = f" (the slowest {len(shown)} of {len(path)} steps)" if len(shown) < len(path) else ""
        yield ("Critical path", "bold"), part
    width = 3 + max((len(duration(seconds)) for seconds in added), default=0)
    for index in shown:
        step = path[index]
        name, why = f"  {step.ref}", f"  {step.released_by.reason}" if step.released_by else ""
        fits = width + len(name + why) <= 80
        yield (duration(added[index]).rjust(width), "cyan"), name, (why * fits, "dim")
        if why and not fits:
            yield " " * (width + 2), (why, "dim")
