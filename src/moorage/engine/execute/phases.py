"""Executing plans, one or several: phase by phase, with the graphs of all under one scheduler."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack

from moorage.engine.events import Planned
from moorage.engine.execute.applier import Applier
from moorage.engine.execute.pruner import Pruner
from moorage.engine.execute.run import Run, refuse_problems
from moorage.engine.execute.scheduler import Scheduler, Skip, Verdict
from moorage.engine.plan.model import Phase, PhaseName
from moorage.engine.results import Action
from moorage.errors import ClusterError
from moorage.graph.build import merged
from moorage.graph.model import Node
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, classify
from moorage.manifest import kinds

WITHOUT_HOOKS = "use --no-hooks to delete the release without its hooks"


async def execute(runs: Sequence[Run]) -> None:
    """A run that fails stops only itself, and what waits for its objects. One that writes needs its lock."""
    timeout, now = max(run.context.options.timeout for run in runs), asyncio.get_running_loop().time
    async with AsyncExitStack() as stack:
        for run in runs:
            run.context.events.emit(Planned(run.summary))
            if not run.plan.is_read_only:
                await stack.enter_async_context(run.recording())
        going, deadline = list(runs), now() + timeout
        for name in list(PhaseName)[:-1]:
            failed = await _run_phase(going, name, deadline)
            going = [run for run in going if run not in failed]
            for run in failed:
                _account_for_the_rest(run, name)
        await _run_phase([run for run in runs if run not in going], PhaseName.FAIL, now() + timeout)


async def _run_phase(runs: Sequence[Run], name: PhaseName, deadline: float) -> list[Run]:
    """Says which runs failed in it."""
    phases = {run: phase for run in runs if (phase := run.plan.phase(name))}
    ready = {}
    for run, phase in phases.items():
        async with run.attempting(deadline):
            await _prepare(run, phase)
            ready[run] = phase
    try:
        async with asyncio.timeout_at(deadline):
            workers = await _schedule(ready) if ready else {}
    except TimeoutError:
        for run in ready:
            if not _has_succeeded(run, ready[run]):
                run.time_out()
    else:
        for run, worker in workers.items():
            async with run.attempting(deadline):
                await worker.finish()
    return [run for run, phase in phases.items() if run.error or not _has_succeeded(run, phase)]


async def _prepare(run: Run, phase: Phase) -> None:
    refuse_problems(run.context, phase)
    run.progress.next_phase()
    for outcome in phase.outcomes if phase.name.is_hooks else ():
        run.progress.add(outcome)
    run.inventory.intend(phase.steps)
    run.inventory.note_markers(run.plan.marked)
    if run.plan.is_read_only:
        return
    # What a delete's first hooks do is not yet the delete, and a dropped webhook may bar the record until it is gone.
    if phase.name is (PhaseName.APPLY if run.plan.phase(PhaseName.APPLY) else PhaseName.PRUNE):
        await _begin(run)
    elif phase.steps:
        await run.recorder.cover()
    if phase.deletions:
        await run.context.mapper.refresh(complete=True)  # an absent kind counts as gone


async def _begin(run: Run) -> None:
    try:
        await run.recorder.begin()
    except ApiError as error:
        # The release's own dead webhook may bar the record. The stored inventory covers all that a delete touches.
        has_webhooks = any(ref.group_kind in kinds.WEBHOOKS for ref in run.dropped)
        if run.plan.steps or classify(error).cause is not Cause.UNANSWERED or not has_webhooks:
            where = f"in Secrets of {run.plan.release.namespace}"
            raise ClusterError(f"cannot store the release's record, {where}: {error}") from None
        run.context.events.warn(f"going on, although the start of this delete could not be recorded: {error}")


async def _schedule(phases: dict[Run, Phase]) -> dict[Run, Applier | Pruner]:
    graph = merged({run.plan.release.id: phase.graph for run, phase in phases.items()})

    def concerned(node: Node) -> list[Applier | Pruner]:
        """Those that write it come before those that only wait for it."""
        return sorted((w for w in workers.values() if w.subject(node.id)), key=lambda w: not w.writes(node.id))

    async def work(node: Node) -> Verdict:
        for worker in concerned(node):
            if (verdict := await worker.work(node)) is not Verdict.DONE:
                return verdict
        return Verdict.DONE

    def skip(node: Node, why: Skip) -> None:
        for worker in concerned(node):
            worker.skip(node, why)

    scheduler = Scheduler(graph, work, skip)
    workers = {run: (Pruner if phase.deletions else Applier)(run, phase, scheduler) for run, phase in phases.items()}
    abort = any(phase.steps and run.context.options.on_failure != "continue" for run, phase in phases.items())
    with ExitStack() as stack:
        for worker in workers.values():
            stack.enter_context(worker.attending())
        await scheduler.run(abort=abort)
    return workers


def _has_succeeded(run: Run, phase: Phase) -> bool:
    refs = (*(outcome.ref for outcome in phase.outcomes), *(deletion.ref for deletion in phase.deletions))
    return all(outcome.settled for ref in refs if (outcome := run.progress.outcomes.get(ref)))


def _account_for_the_rest(run: Run, failed: PhaseName) -> None:
    if failed.is_hooks:
        run.error = f"{run.error or f'a {failed} hook failed'}; {WITHOUT_HOOKS}"
    reason = f"not {'deleted' if run.command == 'delete' else 'pruned'}, because the run did not succeed"
    for outcome in list(run.progress.outcomes.values()):
        if outcome.action is Action.DELETE and outcome.started is None and outcome.finished is None:
            run.progress.finish(outcome.ref, State.SKIPPED, reason, finished=None)
