"""A project's runs, as its releases' revisions show them, and what undoing them takes. This module does no I/O."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from moorage.errors import InputError, first_few
from moorage.release.revision import Revision, RevisionResult, Rollback, RunDetails, with_charts

_GRAVEST_FIRST: tuple[RevisionResult, ...] = ("failed", "interrupted", "pending", "partial", "deployed")
_SAME_RUN = timedelta(seconds=2)  # a run begins the revisions of all its releases at once


class History(NamedTuple):
    """The revisions of one release on one cluster."""

    context: str
    name: str  # in the project
    revisions: Sequence[Revision]
    is_deleted: bool = False  # its record has gone, and another one remembers these revisions

    @property
    def key(self) -> str:
        return f"{self.revisions[-1].namespace}/{self.revisions[-1].release}"

    def __str__(self) -> str:
        return f"release {self.name} on {self.context}" if self.context else f"release {self.name}"


class ChangedRelease(msgspec.Struct, frozen=True):
    release: str  # its name in the project
    namespace: str
    context: str  # empty if the environment names none
    revision: int
    operation: str
    result: RevisionResult


class ProjectRun(msgspec.Struct, frozen=True, rename="camel"):
    """One command that changed releases of a project."""

    number: int | None  # None if it ran outside the project, or under a version of moorage that numbered no runs
    at: str  # RFC 3339, UTC
    by: str
    command: str
    result: RevisionResult  # the worst of its revisions'
    releases: tuple[ChangedRelease, ...]
    message: str = ""
    commit: str = ""
    author: str = ""
    dirty: bool | None = None
    undoes_from: int | None = None  # for a rollback of runs, the first that it undoes


class _Entry(NamedTuple):
    history: History
    revision: Revision


class _Run(NamedTuple):
    details: RunDetails
    entries: Sequence[_Entry]


def without_repeats(histories: Sequence[History]) -> list[History]:
    """Leave out each deleted release's history that another goes on with, since that delete did not finish."""
    seen, kept = set[tuple[str, str, int, str]](), []
    newest_first = sorted(histories, key=lambda each: (each.revisions[-1].at, each.revisions[-1].number), reverse=True)
    for history in sorted(newest_first, key=lambda each: each.is_deleted):
        own = {(history.context, history.key, each.number, _started(each)) for each in history.revisions}
        if seen.isdisjoint(own):
            seen |= own
            kept.append(history)
    ids = set(map(id, kept))
    return [each for each in histories if id(each) in ids]


def _started(revision: Revision) -> str:
    return revision.run.started if revision.run else revision.at.replace("Z", ".000000Z")


def runs_of(histories: Sequence[History]) -> list[ProjectRun]:
    """Return the runs, oldest first."""
    return list(map(_described, _in_order(histories)))


def _in_order(histories: Sequence[History]) -> list[_Run]:
    """Numbers order the runs on one cluster, since clocks may be wrong. Only the time can order the others."""
    entries = [_Entry(history, revision) for history in histories for revision in history.revisions]
    by_start = defaultdict[str, list[_Entry]](list)
    for entry in entries:
        if entry.revision.run:
            by_start[entry.revision.run.started].append(entry)
    unnumbered, by_cluster = list(_guessed(each for each in entries if not each.revision.run)), defaultdict(list)
    for group in by_start.values():
        details = max((each.revision.run for each in group if each.revision.run), key=lambda each: each.number)
        if not details.number:
            unnumbered.append(_Run(details, group))
            continue
        for context in {each.history.context for each in group}:
            by_cluster[context].append(_Run(details, group))
    sequences = (sorted(runs, key=lambda run: _position(run.details)) for runs in (unnumbered, *by_cluster.values()))
    merged = list(heapq.merge(*sequences, key=lambda run: run.details.started))
    return list({id(run.entries): run for run in reversed(merged)}.values())[::-1]


def _guessed(entries: Iterable[_Entry]) -> Iterator[_Run]:
    """Group the revisions that name no run: those that one user began at the same moment, in different releases."""
    groups: list[list[_Entry]] = []
    for entry in sorted(entries, key=lambda each: (each.revision.at, each.revision.number)):
        if groups and _may_join(entry, groups[-1]):
            groups[-1].append(entry)
        else:
            groups.append([entry])
    for group in groups:
        first = group[0].revision
        command = first.operation.partition(" ")[0]
        yield _Run(RunDetails(_started(first), "apply" if command in ("install", "upgrade") else command), group)


def _may_join(entry: _Entry, group: Sequence[_Entry]) -> bool:
    first, revision = group[0].revision, entry.revision
    if first.by != revision.by or any(each.history is entry.history for each in group):
        return False
    return datetime.fromisoformat(revision.at) - datetime.fromisoformat(first.at) <= _SAME_RUN


def _position(run: RunDetails | Rollback) -> tuple[int, str]:
    return run.number, run.started


def _described(run: _Run) -> ProjectRun:
    details, revisions = run.details, [each.revision for each in run.entries]
    changed = (ChangedRelease(h.name, r.namespace, h.context, r.number, r.operation, r.result) for h, r in run.entries)
    return ProjectRun(
        number=details.number or None,
        at=min(each.at for each in revisions),
        by=revisions[0].by,
        command=details.command,
        result=min((each.result for each in revisions), key=_GRAVEST_FIRST.index),
        releases=tuple(changed),
        message=details.message,
        commit=details.commit,
        author=details.author,
        dirty=details.dirty,
        undoes_from=details.undoes.number if details.undoes else None,
    )


class Target(NamedTuple):
    """Where a rollback takes one release."""

    history: History
    revision: Revision | None  # None if the release is to be deleted, since it had never been deployed


class Undoing(NamedTuple):
    rollback: Rollback
    targets: list[Target]  # of the releases that differ
    is_repeated: bool = False  # the last run was this same rollback


def undoing(histories: Sequence[History], chosen: Sequence[History], number: int | None) -> Undoing:
    """Decide how the `chosen` releases go back to their state after run `number`, or before their last run.

    A rollback is never undone by default. It is repeated, which finishes one that was cut short and otherwise does
    nothing, so that the command is safe to run again whenever it was killed.
    """
    if number is not None:
        known = sorted({run.details.number for run in _in_order(histories)} - {0})
        if number not in known:
            kept = first_few([str(each) for each in reversed(known)], 10) or "none"
            raise InputError(f"the project has no run {number}; the runs that its releases keep are: {kept}")
        return _going_back(Rollback(number + 1), chosen)
    if not (runs := _in_order(chosen)):
        raise InputError("there is no run to undo, since no release is deployed")
    details, entries = runs[-1]
    if not details.number:
        raise InputError(
            f"the last change, to {entries[0].history}, belongs to no numbered run; "
            "`moorage rollback NAME` takes one release back, and --run goes back to a run"
        )
    if details.undoes:
        return _going_back(details.undoes, chosen)._replace(is_repeated=True)
    if details.command == "rollback":
        return Undoing(Rollback(0), _unfinished(*entries[0]), is_repeated=True)
    contexts = tuple(sorted({each.history.context for each in entries}))
    return _going_back(Rollback(details.number, details.started, contexts=contexts), chosen)


def _unfinished(history: History, revision: Revision) -> list[Target]:
    """Return what is left of a rollback that named one release."""
    target = next((each for each in history.revisions if each.number == revision.restores), revision)
    return [] if _is_at(history, target) else [Target(history, target)]


def _going_back(rollback: Rollback, histories: Sequence[History]) -> Undoing:
    targets, refusals = [], []
    for history in (each for each in histories if _is_about(rollback, each)):
        try:
            if target := _target(history, rollback):
                targets.append(target)
        except InputError as error:
            refusals.append(str(error))
    if refusals:
        text = f"cannot undo run {rollback.number}: " + first_few(refusals, 10, "\n")
        if rollback.number > 1:
            text += f"\nTo roll back only the other releases, select them and give --run {rollback.number - 1}."
        raise InputError(text)
    return Undoing(rollback, targets)


def _target(history: History, rollback: Rollback) -> Target | None:
    """Return None if the release is as it was before the undone runs."""
    revisions = history.revisions
    first = next((index for index, each in enumerate(revisions) if _is_undone(each, rollback)), None)
    if first is None:
        return None
    # Once the rollback has begun, its own revisions may have pushed out those that it went by.
    begun = _attempt_at(rollback, revisions)
    good = next((each for each in reversed(revisions[:first]) if each.result == "deployed"), None)
    if (begun and begun.operation == "delete") or (not good and revisions[first].operation == "install"):
        return None if history.is_deleted else Target(history, None)
    if history.is_deleted:
        raise InputError(f"{history} has been deleted with its revisions, and only an apply can bring it back")
    if begun and begun.result == "deployed":
        return None
    if not good or not (begun or _none_is_missing(revisions, good, revisions[first])):
        raise InputError(f"{history} no longer keeps the last good revision before revision {revisions[first].number}")
    return None if _is_at(history, good) else Target(history, good)


def _attempt_at(rollback: Rollback, revisions: Sequence[Revision]) -> Revision | None:
    """Return the revision with which the release's last run began, if that run was this same rollback."""
    run = revisions[-1].run
    if not (run and run.undoes and _position(run.undoes) == _position(rollback)):
        return None
    return next(each for each in revisions if each.run == run)


def _none_is_missing(revisions: Sequence[Revision], good: Revision, later: Revision) -> bool:
    """Whether no good revision between these two can have been dropped. A record always keeps its last good one."""
    is_last_good = not any(each.result == "deployed" for each in revisions if each.number > good.number)
    return is_last_good or revisions.index(later) - revisions.index(good) == later.number - good.number


def _is_about(rollback: Rollback, history: History) -> bool:
    is_there = not rollback.contexts or history.context in rollback.contexts
    return is_there and (not rollback.releases or history.key in rollback.releases)


def _is_undone(revision: Revision, rollback: Rollback) -> bool:
    """An import changes no object, so it is never undone. A run's number may be higher on one of its clusters."""
    run = revision.run
    if not run or revision.operation == "import":
        return False
    return run.started == rollback.started or _position(run) >= _position(rollback)


def _is_at(history: History, target: Revision) -> bool:
    latest = history.revisions[-1]
    is_deployed = latest.result == "deployed" and latest.operation != "delete"
    return is_deployed and latest.digest == target.digest and _charts(latest) == _charts(target)


def _charts(revision: Revision) -> list[tuple[str, str]]:
    return [(each.name, each.version) for each in with_charts(revision).charts]
