"""One plan being carried out: who owns which part of its state, and how it ends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from moorage.engine.context import Context
from moorage.engine.execute.deleter import Deleter
from moorage.engine.execute.inventory import Inventory
from moorage.engine.execute.recorder import Recorder
from moorage.engine.plan.guard import Guard, Purpose
from moorage.engine.plan.model import Phase, Plan
from moorage.engine.progress import Progress
from moorage.engine.results import Command, Result
from moorage.engine.ssa.request import Desired
from moorage.engine.wait.informers import Informers
from moorage.errors import ClusterError, InputError, MoorageError, first_few
from moorage.release.helm import forget
from moorage.release.record import Record

MOST_PROBLEMS = 20
SHORTEST_CLOSING, LONGEST_CLOSING = 10.0, 60.0  # for the last write to the record, which comes after the timeout
CLOSING_INTERRUPTED = 5.0


class Run:
    """`summary` is the plan as people see it."""

    def __init__(self, context: Context, command: Command, plan: Plan, record: Record, summary: Result) -> None:
        self.context, self.command, self.plan, self.summary = context, command, plan, summary
        self.progress = Progress(context, summary.objects)
        self.inventory = Inventory(record.inventory, 0 if plan.helm else plan.revision)  # what Helm made is not adopted
        self.recorder = Recorder(context, plan, record, self.inventory)
        self.informers = Informers(context, {outcome.ref.namespace for outcome in summary.objects})
        self.guard = Guard(context.release, context.options, self.inventory.members, plan.proven)
        self.dropped = frozenset(deletion.ref for deletion in plan.deletions if not deletion.keep)
        self.follows_failure = bool(record.latest and record.latest.result not in ("deployed", "partial"))
        self.error = ""  # what ended it, if no single object is to blame

    @property
    def result(self) -> Result:
        latest = self.recorder.record.latest
        fields = {field: getattr(self.summary, field) for field in ("notes", "digest", "graph")}
        outcomes = self.progress.outcomes.values()
        result = self.context.result(
            self.command, outcomes, error=self.error, revision=latest and latest.number, **fields
        )
        return replace(result, chart_notes=self.context.redactor.text(self.plan.chart_notes)) if result.ok else result

    def deleter_for(self, desired: Desired, purpose: Purpose, *, orphans: bool = False) -> Deleter:
        """For an object that is still defined."""
        guard = self.guard.remaking(desired.ref, desired.policy, purpose, orphans=orphans)
        return Deleter(self.context, self.progress, self.informers, guard)

    @asynccontextmanager
    async def attempting(self, deadline: float) -> AsyncIterator[None]:
        """A timeout or an error that no one object is to blame for ends the block, and becomes the run's error."""
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except TimeoutError:
            self.time_out()
        except MoorageError as error:
            self.error = self.error or str(error)

    def time_out(self) -> None:
        self.error = self.error or f"timed out after {self.context.options.timeout:g} s"

    @asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """Store how the block ended, however it does."""
        try:
            yield
        except (asyncio.CancelledError, Exception):
            with suppress(ClusterError, TimeoutError):  # the stored inventory covers everything as it is
                await asyncio.wait_for(self.recorder.end("interrupted"), CLOSING_INTERRUPTED)
            raise
        store, closing = self.context.store, min(max(self.context.options.timeout, SHORTEST_CLOSING), LONGEST_CLOSING)
        async with self.attempting(asyncio.get_running_loop().time() + closing):
            is_ok = self.result.ok
            await self.recorder.end("failed" if not is_ok else "partial" if self.plan.is_partial else "deployed")
            await (store.erase if is_ok and self.plan.erases_record else store.sweep)(self.recorder.record)
            if is_ok and (helm := self.plan.helm):
                await forget(self.context.client, self.plan.release, helm.to_forget, helm.values)


def refuse_problems(context: Context, phase: Phase | None) -> None:
    """Raise, before any write, for every object that is known not to go through."""
    if phase and phase.problems:
        lines = [context.redactor.text(problem.message, problem.ref) for problem in phase.problems]
        is_forbidden = any(problem.is_forbidden for problem in phase.problems)
        raise (ClusterError if is_forbidden else InputError)(first_few(lines, MOST_PROBLEMS, "\n"))
