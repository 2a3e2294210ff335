"""`apply`, `rollback` and `run`, and the outline that `delete` shares: plan, ask, lock, execute."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from moorage.engine.commands.inputs import ReadInputs, SourceInputs, earlier
from moorage.engine.commands.plan import Proposals, make_plan
from moorage.engine.commands.review import Reviewed, Subject
from moorage.engine.context import Context
from moorage.engine.events import Finished, Notice
from moorage.engine.execute.phases import execute
from moorage.engine.execute.run import Run
from moorage.engine.plan.desired import Inputs, Verb
from moorage.engine.plan.resources import scopes
from moorage.engine.results import Command, Result
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.wait.informers import Informers
from moorage.errors import InputError, MoorageError
from moorage.kube.resources import NAMESPACES
from moorage.manifest.definition import Json
from moorage.manifest.scope import placed
from moorage.release.applyset import parent_name
from moorage.release.lock import Lock, LockError, hold_all
from moorage.release.record import Record
from moorage.tasks import all_of


async def change(
    context: Context,
    command: Command,
    verb: Verb,
    read_inputs: ReadInputs | SourceInputs,
    reviewed: Reviewed | None = None,
) -> Result:
    """Once there is a run, every way out ends in a Finished event. Only sources can have been `reviewed`."""
    agreement = Agreement(context, context.options.confirm, reviewed)

    async def plan() -> Proposals:
        if isinstance(read_inputs, SourceInputs):
            proposal = await make_plan(context, verb, read_inputs.to_apply)
            await agreement.check([Subject("", context, proposal, read_inputs)])
        else:
            proposal = await make_plan(context, verb, read_inputs)
        await agreement.ask(proposal.summary, [proposal.summary])
        return [(context, proposal)]

    changing = Changing(command, await plan(), plan)
    try:
        await changing.carry_out()
    except asyncio.CancelledError:
        context.events.emit(Finished(replace(changing.results[0], interrupted=True)))
        raise
    context.events.emit(Finished(result := changing.results[0]))
    return result


class Agreement:
    """What the user has agreed to, in a saved plan or when asked. Every plan that a run makes is held to it."""

    def __init__(self, context: Context, confirm: Callable[[Any], bool] | None, reviewed: Reviewed | None) -> None:
        self._clock, self._confirm, self._reviewed = context.clock, confirm, reviewed
        self._agreed: set[object] = set()
        self._turn = asyncio.Lock()

    async def check(self, subjects: Iterable[Subject], place: str | None = None) -> None:
        if self._reviewed:
            await self._reviewed.check(list(subjects), place)

    async def ask(self, question: object, plans: Sequence[Result]) -> None:
        """A later plan is asked about only if it writes something else."""
        if not self._confirm:
            return
        objects = ((plan, o) for plan in plans if plan.changed for o in plan.objects if o.action and o.action.writes)
        writes = {(plan.context, plan.release, o.ref, o.action, repr(o.changes)) for plan, o in objects}
        async with self._turn:
            if not writes <= self._agreed:
                with self._clock.stopped():
                    if not await asyncio.to_thread(self._confirm, question):
                        raise InputError("cancelled; nothing was changed")
                self._agreed |= writes


class Changing:
    """The plans for one cluster being carried out. `plan_again` is for when another run has got there first."""

    def __init__(self, command: Command, proposals: Proposals, plan_again: Callable[[], Awaitable[Proposals]]) -> None:
        self._command, self._proposals, self._plan_again = command, proposals, plan_again
        self._rolled_back_to: dict[Run, int | None] = {}
        self.runs = self._runs({})

    @property
    def results(self) -> list[Result]:
        return [replace(run.result, rolled_back_to=self._rolled_back_to.get(run)) for run in self.runs]

    async def carry_out(self, *, is_old: bool = False) -> None:
        if is_old:
            self._proposals = await self._plan_again()
        try:
            while not await self._try():
                pass
        except LockError as error:
            for run in self.runs:
                run.error = run.error if run.plan.is_read_only else str(error)

    def call_off(self, why: str) -> None:
        for run in self.runs:
            run.call_off(why)

    async def _try(self) -> bool:
        """False if the plans that were made again need more locks, which are only ever taken all together."""
        writing = self._writing()
        await _create_namespaces(writing)
        async with locked([(context, proposal.record) for context, proposal in writing]) as (holding, is_outdated):
            if is_outdated:
                self._proposals = await self._plan_again()
                if any(context.release.id not in holding for context, _ in self._writing()):
                    return False
            self.runs = self._runs(holding)
            await execute(self.runs)
            for run in self.runs:
                self._rolled_back_to[run] = await _roll_back_if_asked(
                    run, [each for each in self.runs if each is not run]
                )
        return True

    def _writing(self) -> Proposals:
        return [(context, proposal) for context, proposal in self._proposals if not proposal.plan.is_read_only]

    def _runs(self, holding: Mapping[str, Context]) -> list[Run]:
        namespaces = {o.ref.namespace for _, proposal in self._proposals for o in proposal.summary.objects}
        informers = Informers(self._proposals[0][0], namespaces) if self._proposals else None
        return [
            Run(holding.get(c.release.id, c), self._command, *proposal, informers) for c, proposal in self._proposals
        ]


async def _create_namespaces(proposals: Proposals) -> None:
    """A release's lock and record live in its namespace."""

    async def create(context: Context, body: Json) -> None:
        async with context.in_time():
            await context.unfenced.apply(NAMESPACES, body, manager=MANAGER)

    wanted = {c.release.namespace: (c, body) for c, proposal in proposals if (body := proposal.plan.new_namespace)}
    await all_of(create(*each) for each in wanted.values())


@asynccontextmanager
async def locked(releases: Sequence[tuple[Context, Record]]) -> AsyncIterator[tuple[Mapping[str, Context], bool]]:
    """Contexts that can write, by release id; and whether another run has been at one since its record was read."""

    def lock_of(context: Context) -> Lock:
        _, namespace, name = context.release

        def on_wait(holder: str) -> None:
            context.events.emit(Notice(f"waiting for the lock on release {name}, held by {holder}"))

        return Lock(context.unfenced, namespace, parent_name(name), on_wait)

    async def is_stale(context: Context, record: Record) -> bool:
        async with context.in_time():
            return await context.store.is_stale(record)

    locks = [lock_of(context) for context, _ in releases]
    deadline = asyncio.get_running_loop().time() + max((each.options.timeout for each, _ in releases), default=0)
    async with hold_all(locks, deadline=deadline):
        is_outdated = any(lock.waited for lock in locks) or any(await all_of(is_stale(*each) for each in releases))
        yield {c.release.id: c.holding(lock) for (c, _), lock in zip(releases, locks, strict=True)}, is_outdated


async def _roll_back_if_asked(failed: Run, siblings: Sequence[Run]) -> int | None:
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
    taken = {line.ref for each in siblings if each.result.ok for line in each.plan.inherited if line.moved_from}

    async def read_inputs(reading: Awaitable[Record]) -> Inputs:
        """What has just moved to a sibling stays there."""
        inputs = await earlier(context, good.number, reading)
        is_namespaced = scopes(context.mapper.discovery, definitions := inputs.manifest.definitions)
        own = (d for d in definitions if placed(d, context.release.namespace, is_namespaced).ref not in taken)
        return replace(inputs, manifest=inputs.manifest.with_definitions(own)) if taken else inputs

    try:
        others = [each.guard for each in siblings]
        run = Run(context, "rollback", *await make_plan(context, "apply", read_inputs, others))
        await execute([run])
        if run.result.ok:
            return good.number
        causes = [f"{o.ref}: {o.reason}" for o in run.result.objects if not o.settled and not o.blocked_by]
        why = "; ".join(filter(None, [run.error, *causes[:3]]))
    except MoorageError as error:
        why = str(error)
    context.events.warn(f"the rollback to revision {good.number} failed: {why}")
    return None
