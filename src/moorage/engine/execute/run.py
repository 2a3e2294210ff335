"""The state of one plan while it is executed, and how that run ends."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from moorage.engine.context import Context
from moorage.engine.execute.deleter import Deleter, Reach
from moorage.engine.execute.inventory import Inventory
from moorage.engine.execute.recorder import Recorder
from moorage.engine.plan.guard import Guard, Purpose
from moorage.engine.plan.model import Phase, Plan
from moorage.engine.progress import Progress
from moorage.engine.results import Command, Result
from moorage.engine.ssa.request import Desired
from moorage.engine.wait.informers import Informers
from moorage.errors import ClusterError, InputError, MoorageError, first_few
from moorage.health.state import State
from moorage.release.helm import forget
from moorage.release.record import Record
from moorage.release.revision import RunDetails

MOST_PROBLEMS = 20
SHORTEST_CLOSING, LONGEST_CLOSING = 10.0, 60.0  # for the last write to the record, which comes after the timeout
CLOSING_INTERRUPTED = 5.0


class Run:
    """One plan's execution. `summary` is the plan as people see it. The runs of a project share their `informers`."""

    def __init__(
        self,
        context: Context,
        command: Command,
        plan: Plan,
        record: Record,
        summary: Result,
        informers: Informers | None = None,
        details: RunDetails | None = None,
    ) -> None:
        self.context, self.command, self.plan, self.summary = context, command, plan, summary
        self.name = context.name
        self.progress = Progress(context, summary.objects)
        revision = 0 if plan.helm else plan.revision  # what Helm made is not adopted
        self.inventory = Inventory(record.inventory, revision, plan.inherited)
        self.recorder = Recorder(context, plan, record, self.inventory, details)
        self.informers = informers or Informers(context, {outcome.ref.namespace for outcome in summary.objects})
        in_project = context.in_project and command != "rollback"
        guard = Guard(context.release, context.options, self.inventory.members, plan.proven)
        is_undo = command == "rollback" and plan.erases_record
        self.guard = replace(guard, in_project=in_project, is_undo=is_undo, name=self.name, flags=plan.flags)
        self.keeps_record = plan.keeps_passwords  # a delete has kept something that a later run is to take or remove
        self.dropped = frozenset(deletion.ref for deletion in plan.deletions if not deletion.keep)
        self.follows_failure = bool(record.latest and record.latest.result not in ("deployed", "partial"))
        self.error = ""  # why the run ended, if no single object is to blame
        self.has_failed = False
        self._time_left, self._deadline, self._attempts = context.options.timeout, 0.0, 0

    @property
    def result(self) -> Result:
        latest = self.recorder.record.latest
        fields = {field: getattr(self.summary, field) for field in ("notes", "digest", "graph", "pruned")}
        outcomes = self.progress.outcomes.values()
        result = self.context.result(
            self.command, outcomes, error=self.error, revision=latest and latest.number, **fields
        )
        return replace(result, chart_notes=self.context.redactor.text(self.plan.chart_notes)) if result.ok else result

    def deleter_for(self, desired: Desired, purpose: Purpose, *, orphans: bool = False) -> Deleter:
        """Return a deleter for an object that is still defined, and is to be created again."""
        guard = self.guard.remaking(desired.ref, desired.policy, purpose, orphans=orphans)
        return Deleter(self.context, self.progress, self.informers, guard, Reach(self.context, [guard]))

    @asynccontextmanager
    async def attempting(self) -> AsyncIterator[None]:
        """Run the block under the timeout. A timeout or an error ends the block, and becomes the run's error.

        The timeout counts only while some such block is open, and so not while the release waits for others.
        """
        now = asyncio.get_running_loop().time
        if not self._attempts:
            self._deadline = now() + self._time_left
        self._attempts += 1
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except TimeoutError:
            self.error = self.error or f"timed out after {self.context.options.timeout:g} s"
        except MoorageError as error:
            self.error = self.error or str(error)
        finally:
            self._attempts -= 1
            self._time_left = self._deadline - now()

    def call_off(self, why: str) -> None:
        """End the run without executing its plan, and report its writes as skipped."""
        self.error = why
        for outcome in list(self.progress.outcomes.values()):
            if outcome.action and outcome.action.writes:
                self.progress.stamp(outcome.ref, state=State.SKIPPED, reason=why, settled=False)

    def allow(self, seconds: float) -> None:
        """Give the run a new time limit, for the steps that follow its timeout."""
        self._time_left = seconds

    async def close(self) -> None:
        """Store the run's result in the release's record."""
        store, earlier, refusals = self.context.store, self.error, list[ClusterError]()
        self.allow(min(max(self.context.options.timeout, SHORTEST_CLOSING), LONGEST_CLOSING))
        async with self.attempting():
            is_ok = self.result.ok
            is_over = is_ok and self.plan.erases_record
            listing = None if is_over and not self.keeps_record else self.context.tasks.spawn(store.list_chunks())
            result = "failed" if not is_ok else "partial" if self.plan.is_partial else "deployed"
            await self.recorder.end(result, refusals.append)
            if is_over and self.keeps_record:
                await self.recorder.forget_history()
            refusals.clear()
            record = self.recorder.record
            await (store.sweep(record, await listing) if listing else store.erase(record))
            if is_ok and (helm := self.plan.helm):
                await forget(self.context.client, self.plan.release, helm.to_forget, helm.values)
        if refusals:  # a timeout alone would not say why the record could not be written
            self.error = "; ".join(filter(None, [earlier, self.unrecorded(refusals[-1])]))

    def unrecorded(self, error: ClusterError) -> str:
        return f"cannot store the release's record, in Secrets of {self.plan.release.namespace}: {error}"

    async def interrupt(self) -> None:
        with suppress(ClusterError, TimeoutError):  # the stored inventory covers everything as it is
            async with asyncio.timeout(CLOSING_INTERRUPTED):
                await self.recorder.end("interrupted")


def refuse_problems(context: Context, phase: Phase | None) -> None:
    """Raise, before any write, for every object that is known not to go through."""
    if phase and phase.problems:
        lines = [context.redactor.text(problem.message, problem.ref) for problem in phase.problems]
        is_forbidden = any(problem.is_forbidden for problem in phase.problems)
        raise (ClusterError if is_forbidden else InputError)(first_few(lines, MOST_PROBLEMS, "\n"))
