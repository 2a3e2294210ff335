"""A sync: fetching an Install's source, claiming its releases, and running the engine on them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from moorage.engine.commands.isolation import HELD_BACK
from moorage.engine.results import Result
from moorage.errors import InputError, MoorageError, first_few
from moorage.kube.client import Client
from moorage.manifest.durations import parse_duration
from moorage.messages import Message, as_message
from moorage.operator import runs
from moorage.operator.changes import fingerprints, only_change
from moorage.operator.conclusion import conclude, rolled_back
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Install, Key
from moorage.operator.preconditions import unmet_dependency
from moorage.operator.progress import Progress
from moorage.operator.project import ProjectError
from moorage.operator.reasons import Reason
from moorage.operator.references import project_refs
from moorage.operator.repair import Repairer
from moorage.operator.source import Fetched, fetched
from moorage.operator.state import RELEASE_SUSPENDED, InstallState
from moorage.operator.status import Condition, Objects, Report, preview_of
from moorage.operator.uninstall import removal_events
from moorage.sources.project.model import Project, ProjectRelease
from moorage.tasks import until_set

SUSPENDED = Condition("Pending", Reason.SUSPENDED, "suspended: the release is left as it is")
INSTALLING = Condition("Pending", Reason.INSTALLING, "applying the source")


class Sync:
    """One sync, which acts as the Install's service account."""

    def __init__(
        self, context: Context, state: InstallState, install: Install, tenant: Client, on_progress: Callable[[], None]
    ) -> None:
        self._context, self._state, self._install, self._tenant = context, state, install, tenant
        self._repairer = Repairer(context, state, install, tenant, on_progress)
        self._releases, self._on_progress = self._repairer.releases, on_progress
        self._wanted: dict[Key, ProjectRelease] = {}  # the source's releases
        self._refused: dict[Key, Condition] = {}  # those of them that the Install has no right to
        self._running: set[Key] = set()  # those that this sync has marked in the context

    async def run(self) -> Report:
        """Fetches the source and acts on it, unless something holds the Install up."""
        state, install = self._state, self._install
        if install.spec.suspend:
            state.drift.close()
            return Report(SUSPENDED)
        await state.drift.follow_source(install)
        reading, is_fetched = asyncio.create_task(self._repairer.read_listed()), False

        def on_commit(commit: str) -> None:
            state.status.attempted_commit = commit

        try:
            async with self._fetched(on_commit) as source:
                is_fetched = True
                await reading
                state.schedule.note_source_read(source.version)
                await state.drift.follow_project_values(install, project_refs(source.project))
                unmet = await unmet_dependency(self._context, install, source)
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

    async def _act_on(self, source: Fetched) -> Report:
        """Applies the source, or previews it for an observer. A source that was rolled back is not tried again."""
        context, state, install = self._context, self._state, self._install
        project = await self._checked(runs.project_of(install, source))
        if source.project:
            source = source._replace(project=project)
        elif refusal := next(iter(self._refused.values()), None):
            await self._repairer.watch_members()
            return self._held_up(refusal)
        is_known = state.status.source_digest == source.digest
        if is_known and state.status.rolled_back and any(map(self._releases.deployed, self._wanted)):
            await self._repairer.restore([] if context.settings.observe else state.repaired)
            return state.reporting(rolled_back(state.status.rolled_back))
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
        now = before = state.fingerprints
        state.fingerprints = {}
        if source.project and (is_new or not before):
            now = await asyncio.to_thread(fingerprints, source.project, source.value_versions)
        changed = only_change(before, now) if is_new and install.is_ready else None
        results, warnings = await self._run_changed_first(source, changed, is_new=is_new)
        pruned = [each for each in results if each.pruned and each.ok]
        await self._repairer.after_run([*self._running, *map(Key.of, pruned)])
        await self._forget_gone()
        for event in removal_events(pruned):
            await context.recorder.record_event(install, event)
        applied = (each for each in results if not each.pruned)
        await self._repairer.record_repairs(each for each in applied if each.revision == deployed.get(Key.of(each)))
        aside = self._aside(results, source)
        self._repairer.check_later(aside)
        ran = [each for each in results if Key.of(each) not in aside and not (each.pruned and each.ok)]
        if (condition := conclude(state, releases, ran, aside)).state == "Accepted":
            state.status.commit, state.fingerprints = source.sources.commit, now
        return state.reporting(condition, [*state.warnings(install.suspended_releases), *warnings])

    async def _run_changed_first(self, source: Fetched, name: str | None, *, is_new: bool) -> runs.Ran:
        """Runs the whole source. If `name` is the only release that has changed, that one runs first.

        The others are ready, so it has nothing to wait for. The whole run then finds whatever follows from its change.
        """
        first = runs.Ran((), ())
        if name and source.project:
            with suppress(MoorageError):  # it was refused before any write, and the whole run says why
                first = await self._run(source._replace(project=source.project.select(name)), is_new=is_new)
                if any(each.objects and not each.ok for each in first.results):
                    return first
            await self._releases.read(key for key, each in self._wanted.items() if each.name == name)
        results, warnings = await self._run(source, is_new=is_new)
        return runs.Ran(results, list(dict.fromkeys([*first.warnings, *warnings])))

    async def _run(self, source: Fetched, *, is_new: bool) -> runs.Ran:
        """Runs the engine from the records as last read. Meanwhile it reports progress, and polls the source."""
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
                records=dict(self._releases.records),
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
            release = self._wanted.get(key := Key.of(result))
            if not release or release.name != result.release or result.objects:
                continue
            if release.suspended:
                aside[key] = RELEASE_SUSPENDED
            elif as_message(result.error).code == HELD_BACK:
                aside[key] = Condition("Pending", Reason.DEPENDENCY_NOT_READY, result.error)
            elif result.error:
                reason = Reason.SOURCE_FAILED if release.error else Reason.INSTALL_FAILED
                aside[key] = self._refused.get(key) or Condition("Rejected", reason, source.explained(result.error))
        return aside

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
        self._repairer.check_later(self._state.repaired)
        return self._state.reporting(condition)
