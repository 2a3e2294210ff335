"""When one Install is reconciled. Each has a task of its own, so it is never reconciled twice at once."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum

from moorage.errors import MoorageError
from moorage.health.codec import decode_statuses
from moorage.manifest.definition import annotations_of, labels_of
from moorage.manifest.durations import parse_duration
from moorage.manifest.selectors import matches
from moorage.operator import metrics
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY, backoff
from moorage.operator.context import Context
from moorage.operator.drift import DriftDetector
from moorage.operator.install import SYNC_REQUEST, Install, Key
from moorage.operator.logs import log
from moorage.operator.reconciler import INSTALLING, Reconciler
from moorage.operator.status import Condition, Report, listed
from moorage.operator.uninstall import uninstall
from moorage.release.record import digest_of
from moorage.tasks import until_set

FIRST_REPAIR, LONGEST_REPAIR = 0.05, 30.0  # the pause grows while something keeps undoing the repairs
QUIET = 10.0  # without a repair, after which that pause starts afresh
CHECK_PAUSE = 2.0  # a busy object's status may change many times a second
OLDEST_SHARED = 30.0  # at the interval, another Install's fetch of up to this age will do

_RETRIED = {"Refused", "SourceFailed", "InstallFailed", "WouldFail", "ReleaseTaken", "DependencyNotReady"}


class Job(StrEnum):
    REPAIR = "repair"  # a member has drifted
    SYNC = "sync"  # the source is to be read
    CHECK = "check"  # readiness may have changed, or the status was damaged


class Worker:
    def __init__(self, context: Context, install: Install) -> None:
        self.key, self.dependencies = install.key, install.dependencies
        self.report: Report | None = None
        self._context, self._uid = context, install.uid
        self._detector = DriftDetector(context.informers, self._on_change, observing=context.settings.observe)
        self._wake = asyncio.Event()
        self._spec_version, self._hints = install.spec_version, self._hints_in(install)
        self._synced: tuple[str, int] | None = None  # the spec_version that the last sync began with
        self._due = self._ended = self._repaired = 0.0
        self.failures = self._repairs = 0
        self._asked = time.monotonic()  # when something last called for a sync, so no earlier fetch will do
        self._job: asyncio.Task[None] | None = None
        self._is_queued = False
        self.task = asyncio.create_task(self._run())

    def notice(self, install: Install) -> None:
        """Take in a change to the Install. The echo of our own write prompts nothing."""
        self.dependencies = install.dependencies
        if self._spec_version != (spec_version := install.spec_version):
            self._spec_version = spec_version
            if spec_version != self._synced:
                self._start_over()
        if self._hints != (hints := self._hints_in(install)):
            self._hints, self._due, self._asked = hints, 0, time.monotonic()
            self._detector.asked.set()
        settings = self._context.settings
        is_whole = settings.namespace in decode_statuses(install.status)
        if self.report and not (is_whole and (settings.observe or install.condition("Ready"))):
            self._detector.needs_check = True
        self._wake.set()

    def notice_dependency(self, key: Key) -> None:
        if key in self.dependencies and (not self.report or self.report.condition.reason.startswith("Dependency")):
            self._due = 0
            self._wake.set()

    def _hints_in(self, install: Install) -> str:
        """What calls for a sync besides the spec: a new annotation and, for an observer, the end of another's run."""
        acted = [install.status.get("version"), install.is_ready] if self._context.settings.observe else []
        return digest_of([annotations_of(install.body), acted])

    def _on_change(self) -> None:
        if self._detector.sees_new_source:
            self._detector.forget(source=True)
            self._start_over()
        elif self._is_queued and self._detector.sees_drift:
            self._interrupt()  # it comes back as a repair, which has its own pool
        self._wake.set()

    def _start_over(self) -> None:
        """A run may wait ten minutes for a pod that the change has just mended."""
        self._due, self.failures, self._synced, self._asked = 0, 0, None, time.monotonic()
        self._interrupt()

    def _interrupt(self) -> None:
        if self._job and not self._job.cancelling():
            self._job.cancel()

    async def _run(self) -> None:
        try:
            while True:
                self._wake.clear()
                job, pause = self._next()
                if pause > 0:
                    await until_set(self._wake, min(pause, 3600))
                else:
                    self._job = asyncio.create_task(self._perform(job))
                    await asyncio.wait([self._job])
        finally:
            self._interrupt()
            if self._job:
                await asyncio.wait([self._job])
            self._detector.close()
            self._context.notifier.forget(self.key)

    def _next(self) -> tuple[Job, float]:
        """The most pressing job, and the seconds until it is due."""
        detector, now = self._detector, time.monotonic()
        repair_at = self._repaired + backoff(self._repairs, FIRST_REPAIR, LONGEST_REPAIR)
        times = {
            Job.REPAIR: repair_at if detector.sees_drift else math.inf,
            Job.SYNC: min(self._due, self._ended + CHECK_PAUSE) if detector.missed_source else self._due,
            Job.CHECK: self._ended + CHECK_PAUSE if detector.needs_check else math.inf,
        }
        job = min(times, key=lambda each: max(times[each], now))
        return job, times[job] - now

    async def _perform(self, job: Job) -> None:
        self._is_queued = job is not Job.REPAIR and not self._detector.sees_drift
        try:
            pool = self._context.repair_pool if job is Job.REPAIR else self._context.sync_pool
            async with pool.slot() as on_progress:
                self._is_queued = False
                with metrics.SECONDS.labels(job).time():
                    await self._reconcile(job, on_progress)
            result: str = self.report.overall.state if self.report else "Gone"
        except Exception as error:  # whatever goes wrong with one Install, the others go on
            log(f"cannot reconcile: {self._explain(error)}", level="error", install=self.key)
            self._due = math.inf
            self._retry_within(LONGEST_RETRY)
            result = "Error"
        finally:
            self._is_queued, self._ended = False, time.monotonic()
        metrics.RECONCILES.labels(job, result).inc()
        if job is Job.REPAIR:
            is_fight = self._ended - self._repaired < QUIET + backoff(self._repairs, FIRST_REPAIR, LONGEST_REPAIR)
            self._repairs, self._repaired = self._repairs + 1 if is_fight else 0, self._ended

    async def _reconcile(self, job: Job, on_progress: Callable[[], None]) -> None:
        context = self._context
        self._detector.forget(source=False)
        install = await Install.read(context.client, self.key)
        if not install or not matches(context.settings.shard, labels_of(install.body)):
            self._due = time.monotonic() + FIRST_RETRY  # the watch will soon say so too
            return
        if self._uid != install.uid:
            self._uid, self.report = install.uid, None  # that was about an earlier Install of this name
        if self.report and "releases" in self.report.fields:  # an interrupted run may have added to them
            releases = listed(install.releases(self.report.fields.get("releases")), {})
            self.report = replace(self.report, fields={**self.report.fields, "releases": releases})
        is_current = install.spec_version == self._synced
        repaired = await self._repair(job, install, on_progress) if is_current and job is not Job.SYNC else None
        self.report = report = repaired or await self._sync(install, on_progress)
        if report:
            await context.report(install, replace(report, warnings=(*self._detector.warnings, *report.warnings)))

    async def _repair(self, job: Job, install: Install, on_progress: Callable[[], None]) -> Report | None:
        """None calls for a sync."""
        if not self.report or install.is_deleted or self.report.condition.reason in ("Suspended", "Refused"):
            return self.report
        if self._context.settings.observe:
            return None if job is Job.REPAIR or self.report.condition.reason == "WouldChange" else self.report
        with suppress(MoorageError):  # a sync will mend it, or say why not
            async with self._context.as_tenant(install) as tenant:
                reconciler = Reconciler(self._context, install, tenant, self._detector, self.report, on_progress)
                report = await reconciler.repair()
            if report and report.condition.state == "Accepted" and report.objects.has_failed:
                self._retry_within(LONGEST_RETRY)
            return report
        return None

    async def _sync(self, install: Install, on_progress: Callable[[], None]) -> Report | None:
        self._synced, self._due = install.spec_version, math.inf
        self._detector.forget(source=True)
        interval, last = LONGEST_RETRY, self.report or Report(INSTALLING)
        if install.is_deleted:
            self._detector.close()
            report = await uninstall(self._context, install, last, on_progress)
            self._retry_within(LONGEST_RETRY)
            return report
        if (request := annotations_of(install.body).get(SYNC_REQUEST)) != install.status.get("syncRequest"):
            self._asked = time.monotonic()  # the watch may not have told of it yet

        def since() -> float:
            return max(self._asked, time.monotonic() - min(interval / 2, OLDEST_SHARED))

        try:
            interval = parse_duration(install.spec.interval)
            async with self._context.as_tenant(install) as tenant:
                report = await Reconciler(self._context, install, tenant, self._detector, last, on_progress).sync(since)
        except Exception as error:
            report = Report(Condition("Rejected", "Refused", self._explain(error)), fields=last.fields)
        self._detector.has_read_source(0)
        if report.condition.reason in _RETRIED:
            self._retry_within(min(interval, LONGEST_RETRY))
        else:
            self.failures, self._due = 0, min(self._due, time.monotonic() + interval * random.uniform(1, 1.1))
        return replace(report, fields={**report.fields, "syncRequest": request})

    def _explain(self, error: Exception) -> str:
        if isinstance(error, MoorageError):
            return str(error)
        log("a fault in moorage", level="error", install=self.key, fault=error)
        return f"a fault in moorage ({type(error).__name__}); the operator's log has its stack"

    def _retry_within(self, longest: float) -> None:
        self._due = min(self._due, time.monotonic() + backoff(self.failures, FIRST_RETRY, longest))
        self.failures += 1
