"""One reconcile of an Install: a repair, which restores the recorded revisions, or a sync, which applies the source."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from moorage.errors import MoorageError
from moorage.manifest.definition import labels_of
from moorage.manifest.durations import parse_duration
from moorage.manifest.selectors import matches
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY
from moorage.operator.context import Context
from moorage.operator.hooks import hook_warnings
from moorage.operator.install import Install
from moorage.operator.logs import explained
from moorage.operator.reasons import Reason
from moorage.operator.repair import Repairer
from moorage.operator.schedule import Job
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, Report
from moorage.operator.sync import Sync
from moorage.operator.uninstall import uninstall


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
            return await Repairer(context, state, install, tenant, on_progress).repair(last)
    return None


async def _sync(context: Context, state: InstallState, install: Install, on_progress: Callable[[], None]) -> Report:
    """Syncs the Install, and schedules its next sync."""
    interval = LONGEST_RETRY
    try:
        interval = parse_duration(install.spec.interval)
        async with context.as_tenant(install) as tenant:
            report = await Sync(context, state, install, tenant, on_progress).run()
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
