"""Executing plans, one or several: phase by phase, with the graphs of all under one scheduler."""

import asyncio
from collections.abc import Sequence
from functools import cache

from moorage.engine.events import Planned
from moorage.engine.execute.applier import Applier
from moorage.engine.execute.dispatcher import Dispatcher
from moorage.engine.execute.pruner import Pruner
from moorage.engine.execute.run import Run, refuse_problems
from moorage.engine.execute.successor import hand_over
from moorage.engine.mapper import Mapper
from moorage.engine.plan.model import Phase, PhaseName
from moorage.engine.results import Action
from moorage.errors import ClusterError
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, classify
from moorage.manifest import kinds
from moorage.messages import Message
from moorage.tasks import all_of

WITHOUT_HOOKS = "use --no-hooks to delete the release without its hooks"


async def execute(runs: Sequence[Run]) -> None:
    """Execute the plans, under their locks. A run that fails stops only itself and what waits for its objects."""
    for run in runs:
        run.context.events.emit(Planned(run.summary))
    writing = [run for run in runs if not run.plan.is_read_only]
    try:
        await hand_over(writing)
        for name in PhaseName:
            await _run_phase(runs, name)
    except (asyncio.CancelledError, Exception):
        await all_of(run.interrupt() for run in writing)
        raise
    await all_of(run.close() for run in writing)


async def _run_phase(runs: Sequence[Run], name: PhaseName) -> None:
    due = (run for run in runs if run.has_failed == (name is PhaseName.FAIL))
    phases = {run: phase for run in due if (phase := run.plan.phase(name))}
    ready = dict[Run, Phase]()

    @cache
    def discovering(mapper: Mapper) -> asyncio.Task[None]:
        return runs[0].context.tasks.spawn(mapper.refresh(complete=True))

    async def prepare(run: Run) -> None:
        if name is PhaseName.FAIL:
            run.allow(run.context.options.timeout)
        async with run.attempting():
            await _prepare(run, phases[run])
            if phases[run].deletions and not run.plan.is_read_only:  # an absent kind counts as gone
                await asyncio.shield(discovering(run.context.mapper))
            ready[run] = phases[run]

    async def finish(run: Run, worker: Applier | Pruner) -> None:
        async with run.attempting():
            await worker.finish()

    await all_of(map(prepare, phases))
    if ready:
        workers = await Dispatcher(runs, name, {run: ready[run] for run in phases if run in ready}).run()
        await all_of(finish(run, worker) for run, worker in workers.items())
    if name is not PhaseName.FAIL:
        _fail(runs, [run for run, phase in phases.items() if run.error or not _has_succeeded(run, phase)], name)


async def _prepare(run: Run, phase: Phase) -> None:
    refuse_problems(run.context, phase)
    run.progress.next_phase()
    if phase.name.is_hooks:
        for outcome in phase.outcomes:
            run.progress.add(outcome)
    run.inventory.intend(phase.steps)
    run.inventory.note_markers(run.plan.marked)
    if run.plan.is_read_only:
        return
    # The revision begins after pre-delete hooks, and after early deletions: a dropped webhook may block the record.
    if phase.name is next(filter(run.plan.phase, (PhaseName.APPLY, PhaseName.PRUNE, PhaseName.CLEAN_UP)), None):
        await _begin(run)
    elif phase.steps:
        await run.recorder.cover()


async def _begin(run: Run) -> None:
    try:
        await run.recorder.begin()
    except ApiError as error:
        # The release's own dead webhook may block the record. The stored inventory covers all that a delete touches.
        has_webhooks = any(ref.group_kind in kinds.WEBHOOKS for ref in run.dropped)
        if run.plan.steps or classify(error).cause is not Cause.UNANSWERED or not has_webhooks:
            raise ClusterError(run.unrecorded(error)) from None
        text = f"going on, although the start of this delete could not be recorded: {error}"
        run.context.events.warn(Message(text, "delete-not-recorded"))


def _fail(runs: Sequence[Run], failed: list[Run], name: PhaseName) -> None:
    """Mark these runs as failed, and also those that need them, which must not prune even if they wrote nothing."""
    while failed:
        (run := failed.pop()).has_failed = True
        _report_skipped_deletions(run, name)
        if name not in (PhaseName.APPLY, PhaseName.CLEAR):
            continue
        for other in runs:
            is_waiting = run.name in other.plan.needs or other.plan.erases_record  # it may hold objects for that one
            if is_waiting and not (other.has_failed or other.plan.is_read_only):
                how = "is deleted only after" if other.plan.erases_record else "needs"
                other.error = other.error or f"it {how} release {run.name}, which did not succeed"
                if other not in failed:
                    failed.append(other)


def _has_succeeded(run: Run, phase: Phase) -> bool:
    refs = (*(outcome.ref for outcome in phase.outcomes), *(deletion.ref for deletion in phase.deletions))
    return all(outcome.settled for ref in refs if (outcome := run.progress.outcomes.get(ref)))


def _report_skipped_deletions(run: Run, failed: PhaseName) -> None:
    if failed.is_hooks:
        run.error = f"{run.error or f'a {failed} hook failed'}; {WITHOUT_HOOKS}"
    is_delete = run.command == "delete" or run.plan.erases_record
    reason = f"not {'deleted' if is_delete else 'pruned'}, because the run did not succeed"
    for outcome in list(run.progress.outcomes.values()):
        if outcome.action is Action.DELETE and outcome.started is None and outcome.finished is None:
            run.progress.finish(outcome.ref, State.SKIPPED, reason, finished=None)
