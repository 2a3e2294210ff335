"""`apply`, `rollback` and `run`, and the outline that `delete` shares: plan, ask, lock, execute."""

import asyncio
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from moorage.engine.commands.inputs import ReadInputs, earlier
from moorage.engine.commands.plan import make_plan
from moorage.engine.context import Context
from moorage.engine.events import Finished, Notice
from moorage.engine.execute.phases import execute
from moorage.engine.execute.run import Run
from moorage.engine.plan.desired import Verb
from moorage.engine.results import Command, Result
from moorage.engine.ssa.managers import MANAGER
from moorage.errors import InputError, MoorageError
from moorage.kube.resources import NAMESPACES
from moorage.release.applyset import parent_name
from moorage.release.lock import LockError, hold
from moorage.release.record import Record


async def change(context: Context, command: Command, verb: Verb, read_inputs: ReadInputs) -> Result:
    """Once there is a run, every way out ends in a Finished event."""
    proposal = await make_plan(context, verb, read_inputs)
    agreed = await _confirm(context, proposal.summary, frozenset())
    run, rolled_back_to = Run(context, command, *proposal), None
    try:
        if run.plan.is_read_only:
            await execute([run])
            await _roll_back_if_asked(run)
        else:
            if run.plan.new_namespace:
                async with context.in_time():
                    await context.unfenced.apply(NAMESPACES, run.plan.new_namespace, manager=MANAGER)
            async with locked(context, proposal.record) as (holding, is_outdated):
                if is_outdated:
                    proposal = await make_plan(context, verb, read_inputs)
                    await _confirm(context, proposal.summary, agreed)
                run = Run(holding, command, *proposal)
                await execute([run])
                rolled_back_to = await _roll_back_if_asked(run)
    except LockError as error:
        run.error = str(error)
    except asyncio.CancelledError:
        context.events.emit(Finished(replace(run.result, interrupted=True)))
        raise
    result = replace(run.result, rolled_back_to=rolled_back_to)
    context.events.emit(Finished(result))
    return result


@asynccontextmanager
async def locked(context: Context, record: Record) -> AsyncIterator[tuple[Context, bool]]:
    """A context that can write, and whether another run has been at the release since the record was read."""
    _, namespace, name = context.release

    def on_wait(holder: str) -> None:
        context.events.emit(Notice(f"waiting for the lock on release {name}, held by {holder}"))

    deadline = asyncio.get_running_loop().time() + context.options.timeout
    async with hold(context.unfenced, namespace, parent_name(name), deadline=deadline, on_wait=on_wait) as lock:
        async with context.in_time():
            is_outdated = lock.waited or await context.store.is_stale(record)
        yield context.holding(lock), is_outdated


async def _confirm(context: Context, summary: Result, agreed: Set[object]) -> Set[object]:
    """Ask about the plan, unless all that it writes was agreed to already. Returns what it writes."""
    confirm = context.options.confirm
    writes = {(o.ref, o.action, repr(o.changes)) for o in summary.objects if confirm and o.action and o.action.writes}
    if confirm and summary.changed and not writes <= agreed:
        with context.clock.stopped():
            if not await asyncio.to_thread(confirm, summary):
                raise InputError("cancelled; nothing was changed")
    return writes


async def _roll_back_if_asked(failed: Run) -> int | None:
    """Still under the lock. Says which revision the release is back at."""
    context, record = failed.context, failed.recorder.record
    if context.options.on_failure != "rollback" or failed.command in ("delete", "test") or failed.result.ok:
        return None
    if not failed.plan.operation:
        context.events.warn("this run changed no definition, so nothing was rolled back; `moorage rollback` goes back")
        return None
    for outcome in [o for o in failed.progress.outcomes.values() if o.started is not None and o.finished is None]:
        failed.progress.stamp(outcome.ref, finished=context.clock.now())  # or the rollback would count as its wait
    if not (good := record.last_good()):
        context.events.warn("there is no good revision to roll back to, so the objects stay as they are")
        return None
    context.events.emit(Notice(f"rolling back to revision {good.number}"))
    try:
        run = Run(context, "rollback", *await make_plan(context, "apply", partial(earlier, context, good.number)))
        await execute([run])
        if run.result.ok:
            return good.number
        causes = [f"{o.ref}: {o.reason}" for o in run.result.objects if not o.settled and not o.blocked_by]
        why = "; ".join(filter(None, [run.error, *causes[:3]]))
    except MoorageError as error:
        why = str(error)
    context.events.warn(f"the rollback to revision {good.number} failed: {why}")
    return None
