"""What went wrong in a run, the most informative first."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.report.words import duration, took

FEWEST_ALIKE = 4  # to be shown as one; a timeout can cut sixty CRDs short for the same reason
UNSENT = "was still being sent"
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
    skipped: list[Ref]  # the objects skipped because of this failure, or of those alike
    waited: float
    alike: tuple[Ref, ...] = ()  # other objects that failed in just the same way

    @property
    def verdict(self) -> str:
        verdict = UNSENT if _is_unsent(self.outcome) else VERDICTS.get(self.outcome.state, "is not ready")
        return f"{verdict} after {duration(self.waited)}" if self.waited >= 1 else verdict

    @property
    def causes(self) -> list[str]:
        return [text for text in dict.fromkeys((self.outcome.reason, *self.outcome.details)) if text]


def failures(result: Result) -> tuple[list[Failure], list[Ref]]:
    """The objects that failed by themselves, and those that the run never got to although nothing blocked them."""
    unsettled = {outcome.ref: outcome for outcome in result.objects if not outcome.settled}
    skipped: dict[Ref, list[Ref]] = defaultdict(list)
    own, untried = [], []
    for outcome in unsettled.values():
        if outcome.blocked_by and outcome.blocked_by in unsettled:
            skipped[outcome.blocked_by].append(outcome.ref)
        elif outcome.state is State.SKIPPED or (_is_unwritten(outcome) and outcome.started is None):
            untried.append(outcome.ref)
        else:
            own.append(outcome)
    found = sorted((Failure(o, skipped[o.ref], took(o, result.seconds)) for o in own), key=_rank)
    return sorted(_merged(found), key=_rank), untried


def _rank(failure: Failure) -> tuple[bool, bool, bool, int, bool]:
    state = failure.outcome.state
    return (
        state is not State.FAILED,
        not failure.outcome.details,
        _is_unsent(failure.outcome),
        -len(failure.skipped),
        state is State.WAITING_FOR_UPGRADE,
    )


def _merged(found: list[Failure]) -> Iterator[Failure]:
    groups: dict[Hashable, list[Failure]] = defaultdict(list)
    for failure in found:
        o = failure.outcome
        if o.details:
            groups[o.ref].append(failure)
        elif _is_unsent(o):  # the end of the run cut these short, whatever their kinds
            groups[UNSENT].append(failure)
        else:
            has_own_story = o.state in (State.FAILED, State.WAITING_FOR_UPGRADE)
            groups[o.ref if has_own_story else (o.ref.group_kind, o.state, o.reason)].append(failure)
    for group in groups.values():
        if len(group) < FEWEST_ALIKE:
            yield from group
        else:
            skipped = [ref for failure in group for ref in failure.skipped]
            yield group[0]._replace(skipped=skipped, alike=tuple(failure.outcome.ref for failure in group[1:]))


def _is_unsent(outcome: Outcome) -> bool:
    return _is_unwritten(outcome) and outcome.action is not Action.UNCHANGED


def _is_unwritten(outcome: Outcome) -> bool:
    as_found = outcome.state in (State.MISSING, State.WAITING_FOR_UPGRADE)
    return as_found and outcome.action is not None and outcome.written is None and outcome.finished is None
