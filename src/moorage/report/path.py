"""The critical path as steps whose times add up to the run's, for the terminal and the report alike."""

from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result

NO_TIME = 0.05  # seconds; less is shown as 0.0


class Step(NamedTuple):
    outcome: Outcome
    start: float
    seconds: float  # until the next step could start, which may be before this one is ready
    why: str  # it had to wait for the step before


def critical_steps(result: Result) -> list[Step]:
    path = [(o, o.released_by.reason if o.released_by else "") for o in result.critical_path]
    if not path:
        return []
    times = [*(outcome.started or 0 for outcome, _ in path), end_of(path[-1][0], result)]
    steps = [Step(o, times[n], max(times[n + 1] - times[n], 0), why) for n, (o, why) in enumerate(path)]
    while len(steps) > 1 and _is_idle(steps[-1]):
        steps.pop()
    while len(steps) > 1 and _is_idle(steps[0]):
        del steps[0]
    return [steps[0]._replace(why=""), *steps[1:]]


def end_of(outcome: Outcome, result: Result) -> float:
    return result.seconds if outcome.finished is None else outcome.finished


def _is_idle(step: Step) -> bool:
    return step.outcome.action is Action.UNCHANGED and step.outcome.settled and step.seconds < NO_TIME
