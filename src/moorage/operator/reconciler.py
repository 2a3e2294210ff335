"""Bringing one Install's releases to its source, and keeping them there."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from moorage.engine.commands.deployers import ReleaseTakenError, next_deployer
from moorage.engine.observe.installs import Installs
from moorage.engine.results import Result
from moorage.errors import MoorageError, first_few
from moorage.kube.client import Client
from moorage.kube.resources import LEASES
from moorage.manifest.definition import dig
from moorage.manifest.durations import parse_duration
from moorage.operator import metrics, runs
from moorage.operator.context import Context
from moorage.operator.drift import DriftDetector
from moorage.operator.install import FINALIZER, Install, Key
from moorage.operator.preconditions import unmet_dependency
from moorage.operator.progress import Progress
from moorage.operator.project import ProjectError
from moorage.operator.releases import Releases
from moorage.operator.source import Fetched, fetched
from moorage.operator.status import Condition, Objects, Report, failure_of, objects_of, preview_of
from moorage.release.applyset import parent_name
from moorage.tasks import until_set

SUSPENDED = Condition("Pending", "Suspended", "suspended: the release is left as it is")
INSTALLING = Condition("Pending", "Installing", "applying the source")

Since = Callable[[], float]  # the earliest start of a fetch that will do


@dataclass
class Reconciler:
    """One look at an Install that was just read. `last` is the report before it."""

    context: Context
    install: Install
    tenant: Client
    detector: DriftDetector
    last: Report
    on_progress: Callable[[], None]

    def __post_init__(self) -> None:
        self._releases = Releases(self.install, self.tenant, self.last)
        self._installs = Installs(self.context.client)

    async def sync(self, since: Since) -> Report:
        """Apply the source as it is now."""
        install, releases = self.install, self._releases
        if install.spec.suspend:
            self.detector.close()
            return Report(SUSPENDED, fields=self.last.fields)
        await self.detector.follow_source(install)
        await releases.read(filter(None, [install.own_release]))
        await releases.read(releases.held.keys() - releases.records.keys(), if_allowed=True)
        is_unseen = await self._follow()
        if unmet := await unmet_dependency(self.context.client, install):
            return self._held_up(unmet, look=is_unseen)
        stage = "SourceFailed"

        def on_commit(commit: str) -> None:
            releases.fields["attemptedCommit"] = commit or None

        try:
            async with self._fetched(since, on_commit) as source:
                stage = "InstallFailed"
                self.detector.has_read_source(source.version)
                wanted = runs.releases_of(install, source)
                await releases.read(wanted.keys() - releases.records.keys())
                if taken := await self._give_up_taken(wanted, runs.project_of(install, source).id):
                    return self._held_up(taken, look=is_unseen)
                return await self._act_on(source, wanted, since)
        except MoorageError as error:
            return self._held_up(Condition("Rejected", stage, str(error)), look=is_unseen)

    async def repair(self) -> Report | None:
        """Restore the recorded revisions and see how they fare, with no need of the source. None calls for a sync."""
        releases, suspects = self._releases, set(self.detector.suspects)
        self.detector.suspects.clear()
        await releases.read(releases.kept, if_allowed=True)
        if self.last.condition.state == "Accepted" and not releases.are_as_last_run():
            return None
        await self._restore([key for key in releases.kept if key in suspects or not suspects])
        return releases.report(self.last.condition, self.last.warnings)

    def _fetched(self, since: Since, on_commit: Callable[[str], object] = str) -> AbstractAsyncContextManager[Fetched]:
        settings, fetches = self.context.settings, self.context.fetches
        return fetched(self.install, self.tenant, settings, fetches, since=since(), on_commit=on_commit)

    def _held_up(self, condition: Condition, *, look: bool) -> Report:
        """What was deployed before is still kept, and reported on."""
        if look:
            self.detector.suspect_all()
        self.detector.needs_check |= bool(self.detector.suspects)
        return self._releases.report(condition)

    async def _give_up_taken(self, wanted: Collection[Key], project: str) -> Condition | None:
        """The run would refuse these releases too, but they must not be claimed in the status or followed."""
        releases, install, taken = self._releases, self.install, dict[Key, str]()
        deployer, adopt = install.deployer(project), install.spec.adopt
        for key in wanted:
            try:
                await next_deployer(self._installs, *key, releases.records[key], deployer, adopt=adopt)
            except ReleaseTakenError as error:
                taken[key] = str(error)
        # Nothing is awaited from here until the run has marked its own, so two new Installs cannot both pass.
        for key in wanted:
            if other := self.context.running.get((install.key.namespace, key)):
                taken.setdefault(key, f"release {key} belongs to Install {other}; use another name")
        if not taken:
            return None
        releases.held = {key: each for key, each in releases.held.items() if key not in taken}
        await self._follow()
        return Condition("Rejected", "ReleaseTaken", first_few(list(taken.values()), 3, "; "))

    async def _deploys(self, key: Key) -> bool:
        deployer = await self._installs.deployer_of(*key, self._releases.records[key])
        return bool(deployer and deployer.install == str(self.install.key))

    async def _act_on(self, source: Fetched, wanted: Mapping[Key, tuple[str, ...]], since: Since) -> Report:
        install, releases, running = self.install, self._releases, self.context.running
        memory = install.status | releases.fields  # ours stands in for a status that was wiped
        is_known = memory.get("sourceDigest") == source.digest
        if is_known and any(map(releases.deployed, wanted)) and (why := memory.get("rolledBack")):
            releases.fields |= {"sourceDigest": source.digest, "rolledBack": why}
            await self._restore([] if self.context.settings.observe else releases.kept)
            return releases.report(_rolled_back(str(why)))
        if self.context.settings.observe:
            plans, warnings = await runs.plan(self.context, install, source)
            unseen = [f"the flow {install.spec.flow} is not previewed"] if install.spec.flow else []
            return replace(preview_of(plans), warnings=(*unseen, *warnings))
        running.update(marks := {(install.key.namespace, key): install.key for key in wanted})
        try:
            return await self._apply(source, wanted, since, is_new=not is_known)
        finally:
            for mark in marks:
                del running[mark]

    async def _apply(
        self, source: Fetched, wanted: Mapping[Key, tuple[str, ...]], since: Since, *, is_new: bool
    ) -> Report:
        install, context, releases = self.install, self.context, self._releases
        if FINALIZER not in install.finalizers and not await context.recorder.set_finalizer(install, present=True):
            return self.last
        releases.fields |= {"sourceDigest": source.digest, "rolledBack": None}
        if releases.claim(wanted):
            await context.report(install, releases.report(INSTALLING))
        await self._forget_removed()
        progress = Progress(install, self.on_progress, {key: releases.latest(key) for key in wanted})
        deployed = {key: revision.number for key in wanted if (revision := releases.deployed(key))}
        has_failed = install.condition("InstallSucceeded").get("status") == "False"

        async def show(parts: Mapping[Key, Objects]) -> None:
            if has_failed and not (is_new and progress.is_revising):
                return  # the last failure says more than the next attempt's wait
            releases.parts = dict(parts or releases.parts)
            waiting = releases.report(INSTALLING).objects.unready if parts else ""
            if waiting or progress.is_revising:
                message = f"waiting for {waiting}" if waiting else INSTALLING.message
                await context.report(install, releases.report(INSTALLING._replace(message=message)))

        for key in wanted:
            await self._break_stale_lock(key)
        watching = asyncio.create_task(self._watch_source(source, progress, since))
        try:
            run = runs.apply(context, install, source, progress)
            results, warnings = await progress.follow(run, context.recorder, show)
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)
        await self._after_run(wanted)
        releases.note_revisions()
        condition = self._concluded(results, source.sources.commit or None)
        await self._record_repairs(each for each in results if each.revision == deployed.get(_key(each), 0))
        return releases.report(condition, [*releases.left_warnings(), *warnings])

    def _concluded(self, results: Sequence[Result], commit: str | None) -> Condition:
        releases, own = self._releases, self.install.own_release
        good = releases.records[own].last_good() if own else None
        releases.fields["version"] = str(good.number) if good else None
        for each in results:
            objects = objects_of(each.objects)
            why = failure_of(each) or "it waits for a release that failed"
            releases.parts[_key(each)] = objects if each.ok else replace(objects, unready=why, has_failed=True)
        if all(each.ok for each in results):
            releases.fields["commit"] = commit
            what = f"revision {results[0].revision} is" if own else f"{len(results)} of {len(results)} releases are"
            return Condition("Accepted", "Installed", f"{what} deployed")
        failed = sorted((each for each in results if not each.ok), key=lambda each: not failure_of(each))
        causes = [f"release {each.release}: " * (not own) + releases.parts[_key(each)].unready for each in failed]
        if any(each.rolled_back_to for each in results):
            releases.fields["rolledBack"] = why = first_few(causes, 3, "; ")[:512]
            self.detector.suspect_all()  # the results are about the revisions that failed
            return _rolled_back(why)
        return Condition("Rejected", "InstallFailed", first_few(causes, 3, "; "))

    async def _watch_source(self, source: Fetched, progress: Progress, since: Since) -> None:
        """During a run, which may wait ten minutes for a pod that a new commit has mended.

        A commit that changes none of its objects lets it go on, since its hooks would otherwise start again.
        """
        install, asked, seen = self.install, self.detector.asked, source.digest
        while True:
            await until_set(asked, parse_duration(install.spec.interval))
            asked.clear()
            is_new = False
            try:
                async with self._fetched(since) as newer:
                    if not (is_new := seen != (seen := newer.digest)):
                        continue
                    plans, _ = await runs.plan(self.context, install, newer)
                if {_key(each): each.digest for each in plans} != progress.digests:
                    break
                self.detector.missed_source = True
            except MoorageError as error:
                if is_new or isinstance(error, ProjectError):
                    break
        self.detector.supersede()

    async def _restore(self, keys: Iterable[Key]) -> None:
        install, releases, results = self.install, self._releases, []
        for key in keys if FINALIZER in install.finalizers else ():
            if not (revision := releases.deployed(key)) or not await self._deploys(key):
                continue
            progress = Progress(install, self.on_progress, {key: revision.number - 1})
            results.append(result := await runs.restore(self.context, install, key, progress))
            releases.parts[key] = replace(objects_of(result.objects), unready=failure_of(result))
        if changed := [each for each in results if each.changed]:
            await self._record_repairs(changed)
            await self._after_run(map(_key, changed))

    async def _forget_removed(self) -> None:
        """A release that has left the source is listed until someone deletes it or takes it."""
        releases = self._releases
        for key in releases.held.keys() - releases.kept:
            if record := releases.records.get(key):
                is_over = not record.latest or not await self._deploys(key)
            else:
                is_over = await self.context.is_gone(key.namespace)
            if is_over:
                del releases.held[key]

    async def _break_stale_lock(self, key: Key) -> None:
        """The last leader has stopped, or this one would not lead, so its lock on the release need not run out too."""
        if not (latest := self._releases.records[key].latest) or latest.result != "pending":
            return
        place = key.namespace, parent_name(key.name)
        lease = await self.tenant.get(LEASES, *place)
        holder, stopped = (
            name.rpartition("-")[0]  # a holder is its process and a random suffix
            for name in (dig(lease, "spec", "holderIdentity") or "", self.context.predecessor)
        )
        if lease and stopped and holder == stopped:
            await self.tenant.delete(LEASES, *place, resource_version=lease["metadata"]["resourceVersion"])

    async def _follow(self) -> bool:
        records = self._releases.records
        inventories = {key: records[key].inventory for key in self._releases.kept if key in records}
        return await self.detector.follow_members(inventories, self.tenant)

    async def _after_run(self, keys: Iterable[Key]) -> None:
        """Follow what the releases hold now."""
        await self._releases.read(keys)
        if await self._follow():
            self.detector.suspect_all()  # for what happened before the watch began

    async def _record_repairs(self, results: Iterable[Result]) -> None:
        if repaired := [str(o.ref) for each in results for o in each.objects if o.written is not None]:
            metrics.REPAIRS.inc(len(repaired))
            condition = Condition("Accepted", "DriftRepaired", f"restored {', '.join(repaired)}")
            await self.context.recorder.record_event(self.install, condition)


def _key(result: Result) -> Key:
    return Key(result.namespace, result.release)


def _rolled_back(why: str) -> Condition:
    return Condition("Rejected", "RolledBack", f"rolled back, and not tried again until the source changes: {why}")
