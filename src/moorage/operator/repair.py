"""Keeping an Install's releases at their recorded revisions, which needs no source."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from moorage.engine.results import Result
from moorage.errors import MoorageError
from moorage.kube.client import Client
from moorage.operator import metrics, runs
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Install, Key
from moorage.operator.progress import Progress
from moorage.operator.reasons import Reason
from moorage.operator.releases import Releases
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, Report, failure_of, objects_of

FEW_RELEASES = 3  # more are first checked together, which costs about as much as restoring this many


class Repairer:
    """Watches and restores the releases as the Install's service account, during one reconcile."""

    def __init__(
        self, context: Context, state: InstallState, install: Install, tenant: Client, on_progress: Callable[[], None]
    ) -> None:
        self.releases = Releases(context, install, tenant)
        self._context, self._state, self._install, self._tenant = context, state, install, tenant
        self._on_progress = on_progress
        self._has_new_watch = False  # what happened to the members before this reconcile is then unknown

    async def repair(self, last: Report) -> Report | None:
        """Restores the recorded revisions, which needs no source. Gives None if another run has made a revision."""
        state, releases, suspects = self._state, self.releases, self._state.drift.take_suspects()
        is_accepted = last.condition.state == "Accepted"
        keys = [key for key in state.repaired if key in suspects or not suspects]
        await releases.read(keys, if_readable=True)
        if is_accepted and any(
            key not in releases.records or releases.latest(key) != state.releases[key].revision for key in keys
        ):
            return None
        await self.restore(keys)
        report = state.reporting(last.condition, last.warnings)
        if is_accepted and report.objects.has_failed:
            state.schedule.retry()
        return report

    async def restore(self, keys: Iterable[Key]) -> None:
        """Applies the latest revision of each release again. One that is refused holds up no other."""
        install, releases, results, errors = self._install, self.releases, [], []
        if FINALIZER not in install.finalizers:
            return
        due = {key: releases.records[key] for key in keys if releases.deployed(key) and await releases.is_ours(key)}
        if len(due) > FEW_RELEASES:
            with suppress(MoorageError):  # each release's own run then says what is wrong
                for plan in await runs.conforming(self._context, install, due):
                    self._state.objects[Key.of(plan)] = objects_of(plan.objects)
                    del due[Key.of(plan)]
        for key, record in due.items():
            progress = Progress(install, self._on_progress, {key: releases.deployed(key) - 1})
            try:
                results.append(result := await runs.restore(self._context, install, key, record, progress))
                self._state.objects[key] = replace(objects_of(result.objects), unready=failure_of(result))
            except MoorageError as error:
                errors.append(error)
        if changed := [each for each in results if each.changed]:
            await self.record_repairs(changed)
            await self.after_run(map(Key.of, changed))
        if errors:
            raise errors[0]

    async def read_listed(self) -> None:
        """Reads the records of the releases that the status lists, and watches their members."""
        releases = self.releases
        await releases.read(filter(None, [self._install.own_release]))
        await releases.read(self._state.releases.keys() - releases.records.keys(), if_readable=True)
        self._has_new_watch = await self.watch_members()

    def check_later(self, keys: Iterable[Key]) -> None:
        """Asks for a check if one of these releases, which a sync does not apply, may have drifted."""
        state, passed_over = self._state, set(self._state.repaired).intersection(keys)
        if self._has_new_watch:
            state.drift.suspects |= passed_over
        state.schedule.needs_check |= not passed_over.isdisjoint(state.drift.suspects)

    async def watch_members(self) -> bool:
        """Watches what the records hold, and says whether that takes a new watch."""
        return await self._state.drift.follow_members(self._state.repaired, self.releases.records, self._tenant)

    async def after_run(self, keys: Iterable[Key]) -> None:
        """Reads the records again, and watches what they hold now."""
        await self.releases.read(keys)
        if await self.watch_members():
            self._state.drift.suspect_all()  # for what happened before the watch began

    async def record_repairs(self, results: Iterable[Result]) -> None:
        if repaired := [str(o.ref) for each in results for o in each.objects if o.written is not None]:
            metrics.REPAIRS.inc(len(repaired))
            condition = Condition("Accepted", Reason.DRIFT_REPAIRED, f"restored {', '.join(repaired)}")
            await self._context.recorder.record_event(self._install, condition)
