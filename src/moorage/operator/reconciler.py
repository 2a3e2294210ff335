"""One reconcile of an Install: a repair, which restores the recorded revisions, or a sync, which applies the source."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from msgspec import structs

from moorage.engine.commands.deployers import ReleaseTakenError
from moorage.engine.results import Result
from moorage.errors import MoorageError, first_few
from moorage.kube.client import Client
from moorage.manifest.definition import labels_of
from moorage.manifest.durations import parse_duration
from moorage.manifest.selectors import matches
from moorage.operator import metrics, runs
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY
from moorage.operator.context import Context
from moorage.operator.hooks import hook_warnings
from moorage.operator.install import FINALIZER, Install, Key
from moorage.operator.logs import explained
from moorage.operator.preconditions import unmet_dependency
from moorage.operator.progress import Progress
from moorage.operator.project import ProjectError
from moorage.operator.releases import Releases
from moorage.operator.schedule import Job
from moorage.operator.source import Fetched, fetched
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, Objects, Report, failure_of, objects_of, preview_of
from moorage.operator.uninstall import uninstall
from moorage.tasks import until_set

SUSPENDED = Condition("Pending", "Suspended", "suspended: the release is left as it is")
INSTALLING = Condition("Pending", "Installing", "applying the source")
_RETRIED = {"Refused", "SourceFailed", "InstallFailed", "WouldFail", "ReleaseTaken", "DependencyNotReady"}

_Wanted = Mapping[Key, tuple[str, ...]]  # the source's releases, each with its needs


async def reconcile(context: Context, state: InstallState, job: Job, on_progress: Callable[[], None]) -> None:
    """Reads the Install, repairs it if that is enough, otherwise syncs or uninstalls it, and reports the result."""
    schedule, report = state.schedule, None
    schedule.needs_check = False
    state.drift.forget()
    install = await Install.read(context.client, state.key)
    if not install or not matches(context.settings.shard, labels_of(install.body)):
        schedule.sync_at = time.monotonic() + FIRST_RETRY  # the watch will soon say so too
        return
    state.take_in(install, observing=context.settings.observe)
    if job is not Job.SYNC and install.spec_version == schedule.synced:
        report = await _repair(context, state, install, job, on_progress)
    if not report:
        # The watch may not have told of a new sync request yet.
        schedule.begin_sync(install.spec_version, is_requested=install.sync_request != install.status.sync_request)
        if install.is_deleted:
            state.drift.close()
            report = await uninstall(context, state, install, on_progress)
            schedule.retry()
        else:
            report = await _sync(context, state, install, on_progress)
    state.report = report
    if report:
        await context.report(install, replace(report, warnings=(*state.drift.warnings, *report.warnings)))


async def _repair(
    context: Context, state: InstallState, install: Install, job: Job, on_progress: Callable[[], None]
) -> Report | None:
    """Repairs the Install and returns the report, or returns None if a sync is needed."""
    last = state.report
    if not last or install.is_deleted or last.condition.reason in ("Suspended", "Refused"):
        return last
    if context.settings.observe:
        return None if job is Job.REPAIR or last.condition.reason == "WouldChange" else last
    with suppress(MoorageError):  # a sync will mend it, or say why not
        async with context.as_tenant(install) as tenant:
            return await _Reconciler(context, state, install, tenant, on_progress).repair(last)
    return None


async def _sync(context: Context, state: InstallState, install: Install, on_progress: Callable[[], None]) -> Report:
    """Syncs the Install, and schedules its next sync."""
    interval = LONGEST_RETRY
    try:
        interval = parse_duration(install.spec.interval)
        async with context.as_tenant(install) as tenant:
            report = await _Reconciler(context, state, install, tenant, on_progress).sync()
            warnings = await hook_warnings(context.settings, install, tenant)
            report = replace(report, warnings=(*report.warnings, *warnings))
    except Exception as error:
        report = Report(Condition("Rejected", "Refused", explained(error, install.key)))
    state.schedule.note_source_read(0)  # from here on, a new source ConfigMap is news even if none could be read
    if report.condition.reason in _RETRIED:
        state.schedule.retry(within=interval)
    else:
        state.schedule.sync_after(interval)
    state.status.sync_request = install.sync_request
    return replace(report, status=structs.replace(state.status))


class _Reconciler:
    """The part of a reconcile that acts as the Install's service account."""

    def __init__(
        self, context: Context, state: InstallState, install: Install, tenant: Client, on_progress: Callable[[], None]
    ) -> None:
        self._context, self._state, self._install, self._tenant = context, state, install, tenant
        self._releases, self._on_progress = Releases(context, install, tenant), on_progress
        self._running: set[Key] = set()  # the releases that this reconcile has marked in the context

    async def repair(self, last: Report) -> Report | None:
        """Restores the recorded revisions, which needs no source. Gives None if another run has made a revision."""
        state, releases, suspects = self._state, self._releases, self._state.drift.take_suspects()
        is_accepted = last.condition.state == "Accepted"
        await releases.read(state.kept, if_allowed=True)
        if is_accepted and any(
            key not in releases.records or releases.latest(key) != state.releases[key].revision for key in state.kept
        ):
            return None
        await self._restore([key for key in state.kept if key in suspects or not suspects])
        report = state.reporting(last.condition, last.warnings)
        if is_accepted and report.objects.has_failed:
            state.schedule.retry()
        return report

    async def sync(self) -> Report:
        """Fetches the source and acts on it, unless something holds the Install up."""
        state, install, releases = self._state, self._install, self._releases
        if install.spec.suspend:
            state.drift.close()
            return Report(SUSPENDED)
        await state.drift.follow_source(install)
        await releases.read(filter(None, [install.own_release]))
        await releases.read(state.releases.keys() - releases.records.keys(), if_allowed=True)
        has_new_watch = await self._watch_members()
        if unmet := await unmet_dependency(self._context.client, install):
            return self._held_up(unmet, has_new_watch)
        reason = "SourceFailed"

        def on_commit(commit: str) -> None:
            state.status.attempted_commit = commit

        try:
            async with self._fetched(on_commit) as source:
                reason = "InstallFailed"
                state.schedule.note_source_read(source.version)
                wanted = runs.releases_of(install, source)
                await releases.read(wanted.keys() - releases.records.keys())
                # The run would refuse these too, but they must not be claimed in the status or watched.
                if taken := await releases.taken(wanted, runs.project_of(install, source).id):
                    state.releases = {key: each for key, each in state.releases.items() if key not in taken}
                    await self._watch_members()
                    refusals = first_few(list(taken.values()), 3, "; ")
                    return self._held_up(Condition("Rejected", "ReleaseTaken", refusals), has_new_watch)
                return await self._act_on(source, wanted)
        except MoorageError as error:
            return self._held_up(Condition("Rejected", reason, str(error)), has_new_watch)

    async def _act_on(self, source: Fetched, wanted: _Wanted) -> Report:
        """Applies the source, or previews it for an observer. A source that was rolled back is not tried again."""
        context, state, install = self._context, self._state, self._install
        is_known = state.status.source_digest == source.digest
        if is_known and state.status.rolled_back and any(map(self._releases.deployed, wanted)):
            await self._restore([] if context.settings.observe else state.kept)
            return state.reporting(_rolled_back(state.status.rolled_back))
        if context.settings.observe:
            plans, warnings = await runs.plan(context, install, source)
            unseen = [f"the flow {install.spec.flow} is not previewed"] if install.spec.flow else []
            return replace(preview_of(plans), warnings=(*unseen, *warnings))
        self._mark_running(wanted)
        try:
            return await self._apply(source, wanted, is_new=not is_known)
        finally:
            for key in self._running:
                del context.running[install.key.namespace, key]

    def _mark_running(self, keys: Collection[Key]) -> None:
        self._running.update(keys)
        self._context.running.update({(self._install.key.namespace, key): self._install.key for key in keys})

    async def _claim(self, source: Fetched, wanted: _Wanted) -> None:
        """Lists the releases in the status before any is written, so that an uninstall finds them all."""
        state, install, releases = self._state, self._install, self._releases
        listed = dict(wanted)
        if source.project and source.project.unreadable:  # such a release's children are unknown, and have not left
            listed |= {key: state.releases[key].needs for key in state.kept if key in releases.records.keys() - wanted}
        if state.claim(listed):
            await self._context.report(install, state.reporting(INSTALLING))
        for key in state.releases.keys() - state.kept:  # a release that has left the source is listed while it exists
            if await releases.is_gone(key):
                del state.releases[key]
        for key in wanted:
            await releases.break_stale_lock(key)

    async def _claim_more(self, source: Fetched) -> None:
        """Checks and claims the releases that could only be read once an input had arrived during the run."""
        wanted = runs.releases_of(self._install, source)
        await self._releases.read(new := wanted.keys() - self._running)
        if taken := await self._releases.taken(new, runs.project_of(self._install, source).id):
            raise ReleaseTakenError(first_few(list(taken.values()), 3, "; "))
        self._mark_running(new)
        await self._claim(source, wanted)

    async def _apply(self, source: Fetched, wanted: _Wanted, *, is_new: bool) -> Report:
        context, state, install, releases = self._context, self._state, self._install, self._releases
        if FINALIZER not in install.finalizers and not await context.recorder.set_finalizer(install, present=True):
            return Report(INSTALLING)  # the Install has just gone
        state.status.source_digest, state.status.rolled_back = source.digest, ""
        await self._claim(source, wanted)
        deployed = {key: releases.deployed(key) for key in wanted}
        results, warnings = await self._run(source, wanted, is_new=is_new)
        await self._after_run(self._running)
        condition = self._conclude(results, source.sources.commit)
        await self._record_repairs(each for each in results if each.revision == deployed.get(Key.of(each)))
        return state.reporting(condition, [*state.left_warnings(), *warnings])

    async def _run(self, source: Fetched, wanted: _Wanted, *, is_new: bool) -> runs.Ran:
        """Runs the engine. Meanwhile its progress goes into the status, and the source is polled."""
        context, state, install = self._context, self._state, self._install
        progress = Progress(install, self._on_progress, {key: self._releases.latest(key) for key in wanted})
        has_failed = install.condition("InstallSucceeded").status == "False"

        async def show(parts: Mapping[Key, Objects]) -> None:
            if has_failed and not (is_new and progress.is_revising):
                return  # the last failure says more than the next attempt's wait
            state.objects = dict(parts or state.objects)
            report = state.reporting(INSTALLING)
            if parts and report.objects.unready:
                waiting = INSTALLING._replace(message=f"waiting for {report.objects.unready}")
                await context.report(install, replace(report, condition=waiting))
            elif progress.is_revising:
                await context.report(install, report)

        polling = asyncio.create_task(self._poll_source(source, progress))
        try:
            run = runs.apply(context, install, source, progress, self._claim_more)
            return await progress.follow(run, context.recorder, show)
        finally:
            polling.cancel()
            await asyncio.gather(polling, return_exceptions=True)

    def _conclude(self, results: Sequence[Result], commit: str) -> Condition:
        """Notes how each release's run ended, and gives the condition for the whole."""
        state, own = self._state, self._install.own_release
        good = self._releases.records[own].last_good() if own else None
        state.status.version = str(good.number) if good else ""
        for key in state.kept:
            state.releases[key] = structs.replace(state.releases[key], revision=self._releases.latest(key))
        causes = []
        for each in sorted(results, key=lambda each: not failure_of(each)):
            objects = objects_of(each.objects)
            if not each.ok:
                why = failure_of(each) or "it waits for a release that failed"
                objects = replace(objects, unready=why, has_failed=True)
                causes.append(why if own else f"release {each.release}: {why}")
            state.objects[Key.of(each)] = objects
        if not causes:
            state.status.commit = commit
            what = f"revision {results[0].revision} is" if own else f"{len(results)} of {len(results)} releases are"
            return Condition("Accepted", "Installed", f"{what} deployed")
        if any(each.rolled_back_to for each in results):
            state.status.rolled_back = first_few(causes, 3, "; ")[:512]
            state.drift.suspect_all()  # the results are about the revisions that failed
            return _rolled_back(state.status.rolled_back)
        return Condition("Rejected", "InstallFailed", first_few(causes, 3, "; "))

    async def _poll_source(self, source: Fetched, progress: Progress) -> None:
        """Starts the sync over once the source gives other objects than the run is applying.

        A commit that changes none of the objects lets the run go on, since its hooks would otherwise start again.
        """
        install, schedule, seen = self._install, self._state.schedule, source.digest
        while True:
            await until_set(schedule.sync_asked, parse_duration(install.spec.interval))
            schedule.sync_asked.clear()
            is_new = False
            try:
                async with self._fetched() as newer:
                    is_new, seen = newer.digest != seen, newer.digest
                    if not is_new:
                        continue
                    plans, _ = await runs.plan(self._context, install, newer)
                if {Key.of(each): each.digest for each in plans} != progress.digests:
                    break
                schedule.missed_source = True
            except MoorageError as error:
                if is_new or isinstance(error, ProjectError):
                    break
        schedule.start_over()

    def _fetched(self, on_commit: Callable[[str], object] = str) -> AbstractAsyncContextManager[Fetched]:
        context, since = self._context, self._state.schedule.oldest_fetch(parse_duration(self._install.spec.interval))
        return fetched(self._install, self._tenant, context.settings, context.fetches, since=since, on_commit=on_commit)

    def _held_up(self, condition: Condition, has_new_watch: bool) -> Report:
        """Reports why the source is not applied. What was deployed before is still repaired, and reported on."""
        state = self._state
        if has_new_watch:
            state.drift.suspect_all()
        state.schedule.needs_check |= bool(state.drift.suspects)
        return state.reporting(condition)

    async def _restore(self, keys: Iterable[Key]) -> None:
        install, releases, results = self._install, self._releases, []
        if FINALIZER not in install.finalizers:
            return
        for key in keys:
            if (revision := releases.deployed(key)) and await releases.is_ours(key):
                progress = Progress(install, self._on_progress, {key: revision - 1})
                results.append(result := await runs.restore(self._context, install, key, progress))
                self._state.objects[key] = replace(objects_of(result.objects), unready=failure_of(result))
        if changed := [each for each in results if each.changed]:
            await self._record_repairs(changed)
            await self._after_run(map(Key.of, changed))

    async def _watch_members(self) -> bool:
        records = self._releases.records
        inventories = {key: records[key].inventory for key in self._state.kept if key in records}
        return await self._state.drift.follow_members(inventories, self._tenant)

    async def _after_run(self, keys: Iterable[Key]) -> None:
        """Reads the records again, and watches what they hold now."""
        await self._releases.read(keys)
        if await self._watch_members():
            self._state.drift.suspect_all()  # for what happened before the watch began

    async def _record_repairs(self, results: Iterable[Result]) -> None:
        if repaired := [str(o.ref) for each in results for o in each.objects if o.written is not None]:
            metrics.REPAIRS.inc(len(repaired))
            condition = Condition("Accepted", "DriftRepaired", f"restored {', '.join(repaired)}")
            await self._context.recorder.record_event(self._install, condition)


def _rolled_back(why: str) -> Condition:
    return Condition("Rejected", "RolledBack", f"rolled back, and not tried again until the source changes: {why}")
