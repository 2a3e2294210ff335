"""How a run ended: failures first, then the critical path, then one line."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby

from moorage.engine.results import Action, Result
from moorage.manifest.definition import Ref
from moorage.report.failures import failures
from moorage.report.lines import BLANK, Line, Span, paragraph
from moorage.report.timeline import NO_TIME, PLANNING, Step, critical_steps
from moorage.report.words import KEPT, counted, done_counts, duration, named, some, state_counts

MOST_FAILURES = 20
MOST_STEPS = 12
STEP_INDENT = 8
DONE = {
    "apply": "Applied",
    "delete": "Deleted",
    "rollback": "Rolled back",
    "run": "Ran the flow of",
    "test": "Tested",
    "import": "Imported",
    "export": "Exported",
}


def summary_lines(result: Result) -> Iterator[Line]:
    yield from account_lines(result, {})
    if result.chart_notes:
        yield from (*chart_note_lines(result, "the chart"), BLANK)
    yield last_line(result)


def account_lines(result: Result, owners: Mapping[Ref, str], at_first: str = PLANNING) -> Iterator[Line]:
    """The failures, kept objects and critical path. `at_first` describes the time before any object started."""
    for section in _failure_lines(result, owners), _kept_lines(result), _path_lines(result, at_first):
        if lines := list(section):
            yield from (*lines, BLANK)


def last_line(result: Result, *, plural: bool = False) -> Line:
    release = (result.release, "bold")
    revision = (
        f" (revision {result.revision})" if result.revision and result.command not in ("delete", "export") else ""
    )
    length = duration(result.seconds)
    if result.ok:
        counts = done_counts(result)
        if result.command == "import" and not result.objects:
            return ("✓", "green"), " ", release, f" {'are' if plural else 'is'} managed by moorage{revision}"
        if not result.changed and result.command not in ("delete", "test", "import", "export"):
            return ("✓", "green"), " ", release, f" {'are' if plural else 'is'} up to date{revision}: ", *counts
        only_kept = (
            result.command == "delete" and not result.changed and any(o.action is Action.KEEP for o in result.objects)
        )
        done = "Stopped managing" if only_kept else DONE[result.command]
        return ("✓", "green"), f" {done} ", release, f" in {length}{revision}: ", *counts
    ending = f"{'were' if plural else 'was'} interrupted" if result.interrupted else "failed"
    if result.rolled_back_to:
        revision += f", and is back at revision {result.rolled_back_to}"
    return ("✗", "red"), " ", release, f" {ending} after {length}{revision}: ", *state_counts(result)


def _failure_lines(result: Result, owners: Mapping[Ref, str]) -> Iterator[Line]:
    found, untried = failures(result)
    for failure in found[:MOST_FAILURES]:
        yield ("✗", "red"), " ", *named(failure.outcome, owners.get(failure.outcome.ref, "")), f" {failure.verdict}"
        for cause in failure.causes:
            yield from paragraph(cause, indent=4)
        if failure.alike:
            yield "    ", f"likewise: {some(failure.alike, 2)}"
        if failure.skipped:
            yield "    ", (f"skipped because of {'them' if failure.alike else 'it'}: {some(failure.skipped)}", "dim")
    if rest := found[MOST_FAILURES:]:
        count = sum(1 + len(failure.alike) for failure in rest)
        yield ("✗", "red"), f" and {counted(count, 'more object')}: -o json and --report list them all"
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


def chart_note_lines(result: Result, chart: str) -> Iterator[Line]:
    """The chart's notes. They are not wrapped, since they often hold commands to copy."""
    yield ((f"Notes from {chart}", "bold"),)
    yield from ((line.expandtabs(),) for line in result.chart_notes.splitlines())


def _path_lines(result: Result, at_first: str) -> Iterator[Line]:
    """The critical path, with the time that each step added. A long one shows only the steps that added most."""
    steps = critical_steps(result)
    # When time runs out, the object that was cut short may not be the one that used it up.
    cut_short = bool(steps) and steps[-1].outcome.finished is None and steps[-1].start - steps[0].start >= 1
    if not steps or not (cut_short or (result.ok and result.changed)):
        return
    yield (("Critical path", "bold"),)
    if steps[0].start >= NO_TIME:
        yield _time(steps[0].start), (f"  {at_first}", "dim")
    slowest = sorted(steps[:-1], key=lambda step: -step.seconds)[: MOST_STEPS - 1]
    for is_shown, group in groupby(steps, key=lambda step: step in (*slowest, steps[-1])):
        run = list(group)
        if is_shown or len(run) == 1:
            yield from (line for step in run for line in _step_lines(step))
        else:
            yield _time(sum(step.seconds for step in run)), (f"  {len(run):,} quicker steps", "dim")


def _step_lines(step: Step) -> Iterator[Line]:
    name, why = f"  {step.outcome.ref}", f"  {step.why}" if step.why else ""
    state = " (not finished)" if step.outcome.finished is None else ""
    fits = STEP_INDENT + len(name + state + why) <= 80
    yield _time(step.seconds), name, (state, "yellow"), (why if fits else "", "dim")
    if why and not fits:
        yield " " * (STEP_INDENT + 2), (why, "dim")


def _time(seconds: float) -> Span:
    """Seconds only, so that the column is narrow and adds up."""
    return f"{seconds:.1f} s".rjust(STEP_INDENT), "cyan"
