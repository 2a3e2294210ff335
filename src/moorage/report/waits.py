"""When each release of a project worked, and which release it waited for in between."""

from collections import defaultdict
from typing import NamedTuple

from moorage.engine.results import Action, Outcome, Result
from moorage.manifest.definition import Ref
from moorage.report.clusters import ClusterResult
from moorage.report.timeline import NO_TIME, Span, end_of


class Wait(NamedTuple):
    release: str  # the release that was waited for
    when: Span
    waiter: Ref  # the object that started when the wait ended
    why: str


class Activity(NamedTuple):
    """A release works while any of its objects is being written, watched or deleted."""

    work: list[Span]
    waits: list[Wait]
    end: float

    @property
    def worked(self) -> float:
        return sum(span.seconds for span in self.work)

    @property
    def waited(self) -> list[tuple[float, Wait]]:
        """For each release waited for, the seconds in all and the longest single wait."""
        by_release = defaultdict[str, list[Wait]](list)
        for wait in sorted(self.waits, key=lambda wait: -wait.when.seconds):
            by_release[wait.release].append(wait)
        return [(sum(wait.when.seconds for wait in waits), waits[0]) for waits in by_release.values()]


def activities(cluster: ClusterResult, length: float) -> dict[str, Activity]:
    """The activity of each release that started anything, on an axis of `length` seconds."""
    runs = defaultdict[str, list[Outcome]](list)
    for run in sorted((run for o in cluster.whole.objects for run in o.runs), key=lambda run: run.started or 0):
        runs[cluster.owners[run.ref]].append(run)
    origin = min(own[0].started or 0 for own in runs.values())
    ends = {name: max(end_of(run, cluster.whole) for run in own) for name, own in runs.items()}

    def wait_before(run: Outcome, release: Result, since: float) -> Wait | None:
        """Why a release that had nothing to do `since` then did not start this run sooner, if another is the cause."""
        start, edge = run.started or 0, run.released_by
        when = Span.between(since, start, length)
        if edge and (other := cluster.owners.get(edge.parent, release.release)) != release.release:
            return Wait(other, when, run.ref, f"{run.ref} waited for {edge.parent}: {edge.reason}")
        # A release that is planned in a later round has no edges to those that it needs. A delete goes the other way.
        needed = [name for name in release.needs if since < ends.get(name, since) <= start]
        if needed and run.action is not Action.DELETE:
            other = max(needed, key=ends.__getitem__)
            return Wait(other, when, run.ref, f"{release.release} needs {other}")
        return None

    def activity(release: Result) -> Activity:
        periods, waits, end = list[tuple[float, float]](), list[Wait](), origin
        for run in runs[release.release]:
            start = run.started or 0
            if start - end < NO_TIME:
                start = periods.pop()[0] if periods else start
            elif wait := wait_before(run, release, end):
                waits.append(wait)
            end = max(end, end_of(run, cluster.whole))
            periods.append((start, end))
        return Activity([Span.between(*period, length) for period in periods], waits, end)

    return {each.release: activity(each) for each in cluster.releases if each.release in runs}
