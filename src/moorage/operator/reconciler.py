"""Bringing one Install's release to its source, and keeping it there."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Unpack

from moorage import aio
from moorage.engine.options import ApplyOptions, PlanOptions
from moorage.engine.results import Result
from moorage.errors import MoorageError
from moorage.kube.client import Client
from moorage.kube.resources import LEASES
from moorage.manifest.definition import Definition, Origin, dig
from moorage.manifest.durations import parse_duration
from moorage.manifest.manifest import Manifest
from moorage.operator import metrics, preconditions
from moorage.operator.context import Context
from moorage.operator.drift import DriftDetector
from moorage.operator.install import FINALIZER, Install
from moorage.operator.progress import Progress
from moorage.operator.source import Fetched, fetched
from moorage.operator.status import Condition, Objects, Report, failure_of, objects_of, preview_of
from moorage.release.applyset import parent_name
from moorage.release.record import Record
from moorage.release.store import Store
from moorage.sources.spec import Sources

SUSPENDED = Condition("Pending", "Suspended", "suspended: the release is left as it is")
INSTALLING = Condition("Pending", "Installing", "applying the source")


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
        self._store = Store(self.tenant, self.install.key.name, self.install.target)

    async def sync(self) -> Report:
        """Apply the source as it is now."""
        install, context = self.install, self.context
        if install.spec.suspend:
            self.detector.close()
            return Report(SUSPENDED, fields=self.last.fields)
        await self.detector.follow_source(install)
        record = await self._store.read()
        if other := await preconditions.other_owner(context.client, install, record):
            self.detector.close()
            message = f"release {install.target}/{install.key.name} belongs to Install {other}; use another name"
            return Report(Condition("Rejected", "ReleaseTaken", message))
        is_unseen = await self.detector.follow_members(install, record.inventory, self.tenant)
        if unmet := await preconditions.unmet_dependency(context.client, install):
            return self._held_up(unmet, look=is_unseen)
        stage = "SourceFailed"
        try:
            async with fetched(install, self.tenant, context.settings) as source:
                stage = "InstallFailed"
                self.detector.has_read_source(source.version)
                return await self._act_on(source, record)
        except MoorageError as error:
            return self._held_up(Condition("Rejected", stage, str(error)), look=is_unseen)

    async def repair(self) -> Report | None:
        """Restore the recorded revision and see how it fares, with no need of the source. None calls for a sync."""
        record = await self._store.read()
        is_ours = str(record.latest and record.latest.number) == self.last.fields.get("version")
        if self.last.condition.state == "Accepted" and not is_ours:
            return None
        return await self._restore(self.last, record)

    def _held_up(self, condition: Condition, *, look: bool) -> Report:
        self.detector.needs_check |= look  # what was deployed before is still kept, and reported on
        return replace(self.last, condition=condition)

    async def _act_on(self, source: Fetched, record: Record) -> Report:
        install, spec = self.install, self.install.spec
        shape = PlanOptions(config=spec.config, platform=spec.platform, prune=spec.prune, create_namespace=True)
        options: PlanOptions = {**self.context.options(install), **shape}
        memory = install.status | dict(self.last.fields)  # ours stands in for a status that was wiped
        is_known = memory.get("sourceDigest") == source.digest
        if is_known and record.latest and record.latest.result == "deployed" and (why := memory.get("rolledBack")):
            held = Report(_rolled_back(str(why)), fields={"sourceDigest": source.digest, "rolledBack": why})
            return held if self.context.settings.observe else await self._restore(held, record)
        if self.context.settings.observe:
            report = preview_of(await aio.plan(install.key.name, source.sources, **options))
            unseen = [f"the flow {spec.flow} is not previewed"] if spec.flow else []
            return replace(report, warnings=(*unseen, *report.warnings))
        return await self._apply(source, record, options, is_new=not is_known)

    async def _apply(self, source: Fetched, record: Record, options: PlanOptions, *, is_new: bool) -> Report:
        install, recorder = self.install, self.context.recorder
        fields: dict[str, object] = {"sourceDigest": source.digest, "rolledBack": None}
        if FINALIZER not in install.finalizers and not await recorder.set_finalizer(install, present=True):
            return self.last
        if is_new:
            await recorder.write_status(install, Report(INSTALLING, fields=fields))
        self.last = replace(self.last, fields={**self.last.fields, **fields})
        is_retry = not is_new and install.condition("InstallSucceeded").get("status") == "False"

        async def show(objects: Objects) -> None:
            if objects.unready and not is_retry:  # the last failure says more than the next attempt's wait
                waiting = INSTALLING._replace(message=f"waiting for {objects.unready}")
                await recorder.write_status(install, Report(waiting, objects, fields=fields))

        if record.latest and record.latest.result == "pending":
            await self._break_stale_lock()
        progress = Progress(install, self.on_progress, latest=record.latest.number if record.latest else 0)
        options["on_event"] = progress
        stable_for = parse_duration(install.spec.stable_for)
        run = self._deploy(source.sources, **options, on_failure=install.spec.on_failure, stable_for=stable_for)
        result = await progress.follow(run, show)
        if record.latest and result.revision == record.latest.number:
            await self._record_repairs(result)
        fields["version"] = await self._after_run()
        if result.rolled_back_to:
            fields["rolledBack"] = why = failure_of(result)[:512]
            self.detector.needs_check = True  # the result is about the revision that failed
            return Report(_rolled_back(why), fields=fields)
        condition = (
            Condition("Accepted", "Installed", f"revision {result.revision} is deployed")
            if result.ok
            else Condition("Rejected", "InstallFailed", failure_of(result))
        )
        return Report(condition, objects_of(result.objects), result.warnings, fields)

    async def _restore(self, report: Report, record: Record) -> Report:
        install, latest = self.install, record.latest
        is_kept = latest and latest.result == "deployed" and FINALIZER in install.finalizers
        if not latest or not is_kept or await preconditions.other_owner(self.context.client, install, record):
            return report
        content = await self._store.content(record, latest)
        origin = Origin(f"revision {latest.number}")
        manifest = Manifest((Definition.of(body, origin) for body in content.objects), charts=content.charts)
        result = await self._deploy(
            manifest,
            **self.context.options(install, Progress(install, self.on_progress, latest=latest.number - 1)),
            platform="none",  # what it changed is in the record, and so is the config
            prune=False,
            wait=False,
            ignore_paths=content.settings.ignore_paths,
            roll_on_config=content.settings.roll_on_config,
            health_rules=content.settings.health_rules,
        )
        if result.changed:
            await self._record_repairs(result)
            await self._after_run()
        objects = objects_of(result.objects)
        return replace(report, objects=replace(objects, unready=failure_of(result)))

    async def _break_stale_lock(self) -> None:
        """The last leader has stopped, or this one would not lead, so its lock on the release need not run out too."""
        place = self.install.target, parent_name(self.install.key.name)
        lease = await self.tenant.get(LEASES, *place)
        holder, stopped = (
            name.rpartition("-")[0]  # a holder is its process and a random suffix
            for name in (dig(lease, "spec", "holderIdentity") or "", self.context.predecessor)
        )
        if lease and stopped and holder == stopped:
            await self.tenant.delete(LEASES, *place, resource_version=lease["metadata"]["resourceVersion"])

    def _deploy(self, source: Manifest | Sources, **options: Unpack[ApplyOptions]) -> Coroutine[Any, Any, Result]:
        name, flow = self.install.key.name, self.install.spec.flow
        return aio.run_flow(name, flow, source, **options) if flow else aio.apply(name, source, **options)

    async def _after_run(self) -> str | None:
        """Follow what the release holds now, and give its last good revision."""
        record = await self._store.read()
        if await self.detector.follow_members(self.install, record.inventory, self.tenant):
            self.detector.needs_check = True  # for what happened before the watch began
        return str(good.number) if (good := record.last_good()) else None

    async def _record_repairs(self, result: Result) -> None:
        if repaired := [str(outcome.ref) for outcome in result.objects if outcome.written is not None]:
            metrics.REPAIRS.inc(len(repaired))
            condition = Condition("Accepted", "DriftRepaired", f"restored {', '.join(repaired)}")
            await self.context.recorder.record_event(self.install, condition)


def _rolled_back(why: str) -> Condition:
    return Condition("Rejected", "RolledBack", f"rolled back, and not tried again until the source changes: {why}")
