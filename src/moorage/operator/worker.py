"""The task that reconciles one Install whenever its schedule says so. An Install is never reconciled twice at once."""

import asyncio
import math

from moorage.health.codec import decode_statuses
from moorage.manifest.definition import annotations_of
from moorage.operator import metrics
from moorage.operator.context import Context
from moorage.operator.drift import DriftDetector
from moorage.operator.install import Install, Key
from moorage.operator.logs import explained, log
from moorage.operator.reconciler import reconcile
from moorage.operator.schedule import Job, Schedule
from moorage.operator.state import InstallState
from moorage.tasks import until_set


class Worker:
    def __init__(self, context: Context, install: Install) -> None:
        self._context, self._schedule = context, Schedule()
        self._drift = DriftDetector(
            context.informers, self._schedule, self._on_watch_event, observing=context.settings.observe
        )
        self.state = InstallState(install.key, self._schedule, self._drift)
        self._spec_version, self._triggers = install.spec_version, self._triggers_in(install)
        self._dependencies = install.dependencies
        self._is_queued = False
        self.task = asyncio.create_task(self._run())

    def on_change(self, install: Install) -> None:
        """Takes in a change to the Install. The echo of the operator's own write prompts nothing."""
        schedule, settings = self._schedule, self._context.settings
        if install.spec_version not in (self._spec_version, schedule.synced):
            schedule.start_over()
        if (triggers := self._triggers_in(install)) != self._triggers:
            schedule.ask_for_sync()
        self._spec_version, self._triggers, self._dependencies = install.spec_version, triggers, install.dependencies
        has_entry = settings.namespace in decode_statuses(install.status_json)
        if self.state.report and not (has_entry and (settings.observe or install.condition("Ready").status)):
            schedule.needs_check = True
        schedule.wake.set()

    def on_other_ready(self, key: Key) -> None:
        report = self.state.report
        if key in self._dependencies and (not report or report.condition.reason.awaits_dependency):
            self._schedule.ask_for_sync()

    def _triggers_in(self, install: Install) -> object:
        """Returns what prompts a sync besides the spec: annotations and, for an observer, another operator's status."""
        acted = (install.status.version, install.is_ready) if self._context.settings.observe else None
        return annotations_of(install.body), acted

    def _on_watch_event(self) -> None:
        if self._is_queued and self._drift.sees_drift:
            self._schedule.interrupt()  # the job comes back as a repair, which has its own pool
        self._schedule.wake.set()

    async def _run(self) -> None:
        schedule = self._schedule
        try:
            while True:
                schedule.wake.clear()
                job, pause = schedule.next_job(has_drift=self._drift.sees_drift)
                if pause > 0:
                    await until_set(schedule.wake, min(pause, 3600))
                else:
                    schedule.running = asyncio.create_task(self._perform(job))
                    await asyncio.wait([schedule.running])
        finally:
            schedule.interrupt()
            if schedule.running:
                await asyncio.wait([schedule.running])
            self._drift.close()
            self._context.notifier.forget(self.state.key)

    async def _perform(self, job: Job) -> None:
        context, state = self._context, self.state
        self._is_queued = job is not Job.REPAIR and not self._drift.sees_drift
        try:
            pool = context.repair_pool if job is Job.REPAIR else context.sync_pool
            async with pool.slot() as on_progress:
                self._is_queued = False
                with metrics.SECONDS.labels(job).time():
                    await reconcile(context, state, job, on_progress)
            result: str = state.report.overall.state if state.report else "Gone"
        except Exception as error:  # whatever goes wrong with one Install, the others go on
            log(f"cannot reconcile: {explained(error, state.key)}", level="error", install=state.key)
            self._schedule.sync_at = math.inf
            self._schedule.retry()
            result = "Error"
        finally:
            self._is_queued = False
        self._schedule.note_end(job)
        metrics.RECONCILES.labels(job, result).inc()
