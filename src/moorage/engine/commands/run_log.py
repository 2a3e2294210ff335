"""What a run adds to its project's history: its number and details, and a note of the releases that it deleted."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.deployers import is_own
from moorage.engine.commands.locks import lock_of
from moorage.engine.commands.plan import Planned
from moorage.engine.commands.records import Recorded
from moorage.engine.commands.removed import unlisted
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.execute.run import Run
from moorage.engine.observe.project import last_run_number, list_labelled
from moorage.errors import MoorageError
from moorage.messages import Message
from moorage.release.applyset import PROJECT
from moorage.release.lock import hold_all
from moorage.release.record import last_run
from moorage.release.revision import Revision, RunDetails
from moorage.sources.project.checkout import Commit, commit_of
from moorage.tasks import all_of

LOCK_SECONDS = 2.0  # how long a delete waits for another release's lock
NOTING_ATTEMPTS = 3


class RunLog:
    """Gives all the revisions of one command the same details. A run that makes no revision costs it no request."""

    def __init__(self, request: Request, plans: Sequence[Planned]) -> None:
        self._request, self._plans = request, plans
        self._first = plans[0].destination
        self._on_cluster: dict[str, RunDetails] = {}
        if any(map(_makes_revisions, plans)):  # git describes the files as they were read, before any question
            self._first.context.tasks.spawn(self._commit())

    async def details(self, planned: Planned) -> RunDetails | None:
        """Call this under the locks, so that the run is numbered after every run that it has waited for."""
        place = planned.destination.place
        if place not in self._on_cluster and _makes_revisions(planned):
            async with planned.destination.context.in_time():
                last = await _last_number(planned)
                details = await self._first.context.tasks.once("run", lambda: self._begin(planned, last))
            if last is not None and last > details.number:  # other runs got to this cluster during an earlier stage
                details = msgspec.structs.replace(details, number=last + 1)
            self._on_cluster[place] = details
        return self._on_cluster.get(place)

    async def _begin(self, first: Planned, last: int | None) -> RunDetails:
        others = (each for each in self._plans if each.destination.place != first.destination.place)
        number = max(
            (each + 1 for each in (last, *await all_of(map(_last_number, others))) if each is not None), default=0
        )
        message = self._first.options.get("message", "").strip().encode(errors="replace").decode()
        started = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return RunDetails(started, self._request.command, number, message, *await self._commit(), self._request.undoes)

    async def _commit(self) -> Commit:
        request, path = self._request, self._first.project.path
        if request.recall:  # its objects come from the records, whatever is checked out
            return Commit()
        if request.operator or not path:
            return Commit(request.operator.commit if request.operator else "")
        ask = partial(asyncio.to_thread, commit_of, path, ignored=request.saved_plan)
        return await self._first.context.tasks.once("commit", ask)


def _makes_revisions(planned: Planned) -> bool:
    return any(each.plan.operation for each in planned.proposals)


async def _last_number(planned: Planned) -> int | None:
    """Return the number of the project's last run on that cluster, or None if its releases belong to no project."""
    if not (label := next((each.plan.project for each in planned.proposals if each.plan.project), "")):
        return None
    listed = await last_run_number(planned.destination.context, label, _namespaces(planned.destination))
    return max([listed, *(last_run(each.record) for each in planned.proposals if each.record.project == label)])


def _namespaces(destination: Destination) -> set[str]:
    return {each.release.namespace for each in destination.contexts.values()}


async def note_deletions(destination: Destination, request: Request, runs: Sequence[Run]) -> None:
    """Copy the history of each release that is about to be deleted to a record of the project that stays.

    Otherwise the run might leave no trace, and a rollback would take an earlier run for the last one.
    """
    going = [each for each in runs if each.plan.operation == "delete" and each.plan.project]
    if not going:
        return
    cluster, label = destination.context, going[0].plan.project
    locked = {each.context.release: each for each in runs if not each.plan.is_read_only}
    try:
        async with cluster.in_time():
            histories = [each for run in going for each in await run.recorder.histories_once_deleted()]
            if keeper := next((each for each in locked.values() if not each.plan.erases_record), None):
                await keeper.recorder.note_deleted(histories)
                return
            labelled = await list_labelled(cluster, f"{PROJECT}={label}", _namespaces(destination))
        listed = {each.release for each in destination.contexts.values()}
        others = *filter(listed.__contains__, labelled), *unlisted(destination, labelled)
        staying = [replace(cluster, release=each) for each in others if each not in locked]
        await _note_in_one_of(staying, histories, partial(is_own, destination, request))
    except MoorageError as error:
        text = f"going on, although the project's history will not show this delete: {error}"
        going[0].context.events.warn(Message(text, "delete-not-recorded"))


async def _note_in_one_of(
    releases: Sequence[Context],
    histories: Sequence[tuple[Revision, ...]],
    may_write: Callable[[Recorded], Awaitable[bool]],
) -> None:
    """Try the next release if one is locked, or is another's despite its label, as when an Install runs it."""
    failures = []
    for context in releases:
        try:
            async with context.in_time():
                if not await may_write(Recorded(context, await context.store.read())):
                    continue
                lock, deadline = lock_of(context), asyncio.get_running_loop().time() + LOCK_SECONDS
                async with hold_all([lock], deadline=deadline):
                    store = context.holding(lock).store
                    record = await store.read()
                    # Saving would make a lost inventory look like an empty one.
                    if record.inventory_blob and await may_write(Recorded(context, record)):
                        await store.save(record.with_deleted(histories))
                        return
        except MoorageError as error:
            failures.append(error)
            if len(failures) == NOTING_ATTEMPTS:
                break
    if failures:
        raise failures[-1]
