"""One reconcile of an Install: a repair, which restores the recorded revisions, or a sync, which applies the source."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from msgspec import structs

from moorage.engine.commands.isolation import HELD_BACK
from moorage.engine.results import Result
from moorage.errors import InputError, MoorageError, first_few
from moorage.kube.client import Client
from moorage.manifest.definition import labels_of
from moorage.manifest.durations import parse_duration
from moorage.manifest.selectors import matches
from moorage.messages import Message, as_message
from moorage.operator import metrics, runs
from moorage.operator.changes import fingerprints, only_change
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY
from moorage.operator.context import Context
from moorage.operator.hooks import hook_warnings
from moorage.operator.install import FINALIZER, Install, Key
from moorage.operator.logs import explained
from moorage.operator.preconditions import unmet_dependency
from moorage.operator.progress import Progress
from moorage.operator.project import ProjectError
from moorage.operator.reasons import Reason
from moorage.operator.references import project_refs
from moorage.operator.releases import Releases
from moorage.operator.schedule import Job
from moorage.operator.source import Fetched, fetched
from moorage.operator.state import RELEASE_SUSPENDED, InstallState
from moorage.operator.status import Condition, Objects, Report, blockers_of, failure_of, objects_of, preview_of
from moorage.operator.uninstall import removal_events, uninstall
from moorage.release.record import Record
from moorage.sources.project.model import Project, ProjectRelease
from moorage.tasks import until_set

SUSPENDED = Condition("Pending", Reason.SUSPENDED, "suspended: the release is left as it is")
INSTALLING = Condition("Pending", Reason.INSTALLING, "applying the source")
FEW_RELEASES = 3  # more are first checked together, which costs about as much as restoring this many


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
    if not last or install.is_deleted or last.condition.reason in (Reason.SUSPENDED, Reason.REFUSED):
        return last
    if context.settings.observe:
        return None if job is Job.REPAIR or last.condition.reason is Reason.WOULD_CHANGE else last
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
        report = Report(Condition("Rejected", Reason.REFUSED, explained(error, install.key)))
    state.schedule.note_source_read(0)  # from here on, a new source ConfigMap is news even if none could be read
    if report.condition.reason.is_retried:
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
        self._wanted: dict[Key, ProjectRelease] = {}  # the source's releases
        self._refused: dict[Key, Condition] = {}  # those of them that the Install has no right to
        self._has_new_watch = False  # what happened to the members before this sync is then unknown

    async def repair(self, last: Report) -> Report | None:
        """Restores the recorded revisions, which needs no source. Gives None if another run has made a revision."""
        state, releases, suspects = self._state, self._releases, self._state.drift.take_suspects()
        is_accepted = last.condition.state == "Accepted"
        keys = [key for key in state.repaired if key in suspects or not suspects]
        await releases.read(keys, if_allowed=True)
        if is_accepted and any(
            key not in releases.records or releases.latest(key) != state.releases[key].revision for key in keys
        ):
            return None
        await self._restore(keys)
        report = state.reporting(last.condition, last.warnings)
        if is_accepted and report.objects.has_failed:
            state.schedule.retry()
        return report

    async def sync(self) -> Report:
        """Fetches the source and acts on it, unless something holds the Install up."""
        state, install = self._state, self._install
        if install.spec.suspend:
            state.drift.close()
            return Report(SUSPENDED)
        await state.drift.follow_source(install)
        reading, is_fetched = asyncio.create_task(self._read_listed()), False

        def on_commit(commit: str) -> None:
            state.status.attempted_commit = commit

        try:
            async with self._fetched(on_commit) as source:
                is_fetched = True
                await reading
                state.schedule.note_source_read(source.version)
                await state.drift.follow_project_values(install, project_refs(source.project))
                unmet = await unmet_dependency(self._context, install, source.sources.commit)
                return self._held_up(unmet) if unmet else await self._act_on(source)
        except MoorageError as error:
            await reading
            if is_fetched:
                return self._held_up(Condition("Rejected", Reason.INSTALL_FAILED, str(error)))
            unmet = await unmet_dependency(self._context, install)  # a dependency may bring what the source lacks
            return self._held_up(unmet or Condition("Rejected", Reason.SOURCE_FAILED, str(error)))
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _read_listed(self) -> None:
        """Reads the records of the releases that the status lists, and watches their members."""
        releases = self._releases
        await releases.read(filter(None, [self._install.own_release]))
        await releases.read(self._state.releases.keys() - releases.records.keys(), if_allowed=True)
        self._has_new_watch = await self._watch_members()

    async def _act_on(self, source: Fetched) -> Report:
        """Applies the source, or previews it for an observer. A source that was rolled back is not tried again."""
        context, state, install = self._context, self._state, self._install
        project = await self._checked(runs.project_of(install, source))
        if source.project:
            source = source._replace(project=project)
        elif refusal := next(iter(self._refused.values()), None):
            await self._watch_members()
            return self._held_up(refusal)
        is_known = state.status.source_digest == source.digest
        if is_known and state.status.rolled_back and any(map(self._releases.deployed, self._wanted)):
            await self._restore([] if context.settings.observe else state.repaired)
            return state.reporting(_rolled_back(state.status.rolled_back))
        if context.settings.observe:
            plans, warnings = await runs.plan(context, install, source)
            if flow := install.spec.flow:
                warnings = [Message(f"the flow {flow} is not previewed", "not-previewed"), *warnings]
            return replace(preview_of(plans), warnings=tuple(warnings))
        try:
            self._mark_running()
            return await self._apply(source, is_new=not is_known)
        finally:
            for key in self._running:
                del context.running[install.key.namespace, key]

    async def _checked(self, project: Project) -> Project:
        """Notes the project's releases, and returns it with those that the Install has no right to as unreadable.

        The run would refuse those too, but they must not be claimed in the status or watched.
        """
        wanted = runs.releases_of(self._install, project)
        checked = {*self._running, *self._refused}
        new = [key for key, each in wanted.items() if each.may_run and key not in checked]
        self._refused |= await self._releases.refusals(new, project.id)
        self._state.disclaim(key for key, each in self._refused.items() if each.reason is Reason.RELEASE_TAKEN)
        refused = {wanted[key].name: each.message for key, each in self._refused.items() if key in wanted}
        self._wanted = runs.releases_of(self._install, project := project.with_errors(refused))
        return project

    def _mark_running(self) -> None:
        self._running.update(key for key, each in self._wanted.items() if each.may_run)
        self._context.running.update({(self._install.key.namespace, key): self._install.key for key in self._running})

    async def _claim(self) -> None:
        """Lists the releases in the status before any is written, so that an uninstall finds them all."""
        state, releases = self._state, self._releases
        if state.claim(self._wanted):
            await self._context.report(self._install, state.reporting(INSTALLING))
        for key in self._running:
            await releases.break_stale_lock(key)

    async def _forget_gone(self) -> None:
        """A release that has left the source is listed only while it exists."""
        for key in [key for key, each in self._state.releases.items() if each.left]:
            if await self._releases.is_gone(key):
                del self._state.releases[key]

    async def _claim_more(self, project: Project) -> None:
        """Checks and claims the releases that could only be read once an input had arrived during the run."""
        known = set(self._refused)
        await self._checked(project)
        if refusals := [each.message for key, each in self._refused.items() if key not in known]:
            raise InputError(first_few(refusals, 3, "; "))
        self._mark_running()
        await self._claim()

    async def _apply(self, source: Fetched, *, is_new: bool) -> Report:
        context, state, install, releases = self._context, self._state, self._install, self._releases
        if FINALIZER not in install.finalizers and not await context.recorder.set_finalizer(install, present=True):
            return Report(INSTALLING)  # the Install has just gone
        state.status.source_digest, state.status.rolled_back = source.digest, ""
        await self._claim()
        deployed = {key: releases.deployed(key) for key in self._running}
        results, warnings = await self._run_changed_first(source, is_new=is_new)
        pruned = [each for each in results if each.pruned and each.ok]
        await self._after_run([*self._running, *map(Key.of, pruned)])
        await self._forget_gone()
        condition = self._conclude([each for each in results if not (each.pruned and each.ok)], source)
        applied = (each for each in results if not each.pruned)
        await self._record_repairs(each for each in applied if each.revision == deployed.get(Key.of(each)))
        for event in removal_events(pruned):
            await context.recorder.record_event(install, event)
        return state.reporting(condition, [*state.warnings(install.suspended_releases), *warnings])

    async def _run_changed_first(self, source: Fetched, *, is_new: bool) -> runs.Ran:
        """Runs the whole source. If a commit changes one release of a project that is all ready, that runs first.

        Such a release has nothing to wait for, and the whole run then finds whatever follows from its change.
        """
        state, records, name = self._state, dict(self._releases.records), None
        if source.project and (is_new or not state.fingerprints):
            before, state.fingerprints = state.fingerprints, await asyncio.to_thread(fingerprints, source.project)
            if self._install.is_ready and not state.drift.sees_drift:
                name = only_change(before, state.fingerprints)
        if not (name and source.project):
            return await self._run(source, records, is_new=is_new)
        first = runs.Ran([], [])
        with suppress(MoorageError):  # it was refused before any write, and the whole run says why
            first = await self._run(source._replace(project=source.project.select(name)), records, is_new=is_new)
        if any(each.objects and not each.ok for each in first.results):
            return first
        await self._releases.read(map(Key.of, first.results))
        results, warnings = await self._run(source, {}, is_new=is_new)
        return runs.Ran(results, list(dict.fromkeys([*first.warnings, *warnings])))

    async def _run(self, source: Fetched, records: dict[Key, Record], *, is_new: bool) -> runs.Ran:
        """Runs the engine, which need not read `records` again. Meanwhile the status is kept up, and the source polled."""
        context, state, install = self._context, self._state, self._install
        progress = Progress(install, self._on_progress, {key: self._releases.latest(key) for key in self._running})
        has_failed = install.condition("InstallSucceeded").status == "False"

        async def show(parts: Mapping[Key, Objects]) -> None:
            if has_failed and not (is_new and progress.is_revising):
                return  # the last failure says more than the next attempt's wait
            state.objects |= parts
            report = state.reporting(INSTALLING)
            if parts and report.objects.unready:
                waiting = INSTALLING._replace(message=f"waiting for {report.objects.unready}")
                await context.report(install, replace(report, condition=waiting))
            elif progress.is_revising:
                await context.report(install, report)

        def on_set_aside(results: Sequence[Result]) -> None:
            state.set_aside(self._aside(results, source))

        polling = asyncio.create_task(self._poll_source(source, progress))
        try:
            run = runs.apply(
                context,
                install,
                source,
                progress,
                records=records,
                on_read_again=self._claim_more,
                on_set_aside=on_set_aside,
            )
            return await progress.follow(run, context.recorder, show)
        finally:
            polling.cancel()
            await asyncio.gather(polling, return_exceptions=True)

    def _aside(self, results: Iterable[Result], source: Fetched) -> dict[Key, Condition]:
        """Says why each of a project's releases did not run, if it did not."""
        aside = {}
        for result in results if source.project else []:
            if not (release := self._wanted.get(key := Key.of(result))) or result.objects:
                continue
            if release.suspended:
                aside[key] = RELEASE_SUSPENDED
            elif as_message(result.error).code == HELD_BACK:
                aside[key] = Condition("Pending", Reason.DEPENDENCY_NOT_READY, result.error)
            elif result.error:
                reason = Reason.SOURCE_FAILED if release.error else Reason.INSTALL_FAILED
                aside[key] = self._refused.get(key) or Condition("Rejected", reason, source.explained(result.error))
        return aside

    def _conclude(self, results: Sequence[Result], source: Fetched) -> Condition:
        """Notes how each release's run ended, and gives the condition for the whole."""
        state, releases, own = self._state, self._releases, self._install.own_release
        good = releases.records[own].last_good() if own else None
        state.status.version = str(good.number) if good else ""
        for key in releases.records.keys() & state.kept:
            state.releases[key] = structs.replace(state.releases[key], revision=releases.latest(key))
        state.set_aside(aside := self._aside(results, source))
        self._check_later(aside)
        ran, causes = [each for each in results if Key.of(each) not in aside], []
        for each in sorted(ran, key=lambda each: not failure_of(each)):
            objects = objects_of(each.objects)
            if not each.ok:
                why = failure_of(each) or f"it waits for {blockers_of(each, ran)}"
                objects = replace(objects, unready=why, has_failed=True)
                causes.append(why if own else f"release {each.release}: {why}")
            state.objects[Key.of(each)] = objects
        gravest = sorted(aside.items(), key=lambda item: item[1].state != "Rejected")
        unapplied = {self._wanted[key].name: each for key, each in gravest if each.reason is not Reason.SUSPENDED}
        if not (causes or unapplied):
            state.status.commit = source.sources.commit
            what = f"revision {ran[0].revision} is" if own else f"{len(ran)} of {len(results)} releases are"
            return Condition("Accepted", Reason.INSTALLED, f"{what} deployed")
        why = first_few([*causes, *(f"release {name}: {each.message}" for name, each in unapplied.items())], 3, "; ")
        if any(each.rolled_back_to for each in ran):
            state.status.rolled_back = why[:512]
            state.drift.suspect_all()  # the results are about the revisions that failed
            return _rolled_back(state.status.rolled_back)
        if causes:
            return Condition("Rejected", Reason.INSTALL_FAILED, why)
        return next(iter(unapplied.values()))._replace(message=why)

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
                expected = progress.digests
                if source.project and source.project.selection:  # the other releases are to stay as they are
                    expected = {key: self._releases.digest(key) for key in self._running} | expected
                if {Key.of(each): each.digest for each in plans if each.digest} != expected:
                    break
                schedule.missed_source = True
            except MoorageError as error:
                if is_new or isinstance(error, ProjectError):
                    break
        schedule.start_over()

    def _fetched(self, on_commit: Callable[[str], object] = str) -> AbstractAsyncContextManager[Fetched]:
        context, since = self._context, self._state.schedule.oldest_fetch(parse_duration(self._install.spec.interval))
        return fetched(self._install, self._tenant, context.settings, context.fetches, since=since, on_commit=on_commit)

    def _held_up(self, condition: Condition) -> Report:
        """Reports why the source is not applied. What was deployed before is still repaired, and reported on."""
        self._check_later(self._state.repaired)
        return self._state.reporting(condition)

    def _check_later(self, keys: Iterable[Key]) -> None:
        """Asks for a check if one of these releases, which this sync does not apply, may have drifted."""
        state, passed_over = self._state, set(self._state.repaired).intersection(keys)
        if self._has_new_watch:
            state.drift.suspects |= passed_over
        state.schedule.needs_check |= not passed_over.isdisjoint(state.drift.suspects)

    async def _restore(self, keys: Iterable[Key]) -> None:
        """Applies the latest revision of each release again. One that is refused holds up no other."""
        install, releases, results, errors = self._install, self._releases, [], []
        if FINALIZER not in install.finalizers:
            return
        due = [key for key in keys if releases.deployed(key) and await releases.is_ours(key)]
        if len(due) > FEW_RELEASES:
            with suppress(MoorageError):  # each release's own run then says what is wrong
                for plan in await runs.conforming(self._context, install, due):
                    self._state.objects[Key.of(plan)] = objects_of(plan.objects)
                    due.remove(Key.of(plan))
        for key in due:
            progress = Progress(install, self._on_progress, {key: releases.deployed(key) - 1})
            try:
                results.append(result := await runs.restore(self._context, install, key, progress))
                self._state.objects[key] = replace(objects_of(result.objects), unready=failure_of(result))
            except MoorageError as error:
                errors.append(error)
        if changed := [each for each in results if each.changed]:
            await self._record_repairs(changed)
            await self._after_run(map(Key.of, changed))
        if errors:
            raise errors[0]

    async def _watch_members(self) -> bool:
        return await self._state.drift.follow_members(self._state.repaired, self._releases.records, self._tenant)

    async def _after_run(self, keys: Iterable[Key]) -> None:
        """Reads the records again, and watches what they hold now."""
        await self._releases.read(keys)
        if await self._watch_members():
            self._state.drift.suspect_all()  # for what happened before the watch began

    async def _record_repairs(self, results: Iterable[Result]) -> None:
        if repaired := [str(o.ref) for each in results for o in each.objects if o.written is not None]:
            metrics.REPAIRS.inc(len(repaired))
            condition = Condition("Accepted", Reason.DRIFT_REPAIRED, f"restored {', '.join(repaired)}")
            await self._context.recorder.record_event(self._install, condition)


def _rolled_back(why: str) -> Condition:
    return Condition(
        "Rejected", Reason.ROLLED_BACK, f"rolled back, and not tried again until the source changes: {why}"
    )
