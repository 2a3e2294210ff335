"""The one way into the planner. Every command on a cluster, and the operator, goes through `run`."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from moorage.engine.commands.clusters import Destination, connect
from moorage.engine.commands.controlled import plan_controlled
from moorage.engine.commands.controllers import divide, to_set_aside, without
from moorage.engine.commands.delete import pruning_request
from moorage.engine.commands.deployers import check_deployers
from moorage.engine.commands.hand_over import announced, hand_over_request, refuse_part
from moorage.engine.commands.import_helm import without_absent
from moorage.engine.commands.inputs import earlier_for_failure, read_inputs, refuse
from moorage.engine.commands.isolation import dependants, waiting_for
from moorage.engine.commands.locks import create_namespaces, locked
from moorage.engine.commands.plan import Planned, Proposal, judged, plan_together, project_result
from moorage.engine.commands.records import chosen_names, read_records
from moorage.engine.commands.regenerating import refuse_unknown
from moorage.engine.commands.removed import for_pruning, prunable, refuse_pruning_part
from moorage.engine.commands.request import Request
from moorage.engine.commands.review import Review, StalePlanError, save
from moorage.engine.commands.rollback import undo
from moorage.engine.commands.rounds import (
    held_back,
    held_for_inputs,
    lacking_inputs,
    needed_by,
    refuse_saved_plan,
    waiting_until_ready,
    with_inputs,
)
from moorage.engine.commands.run_log import RunLog, note_deletions
from moorage.engine.commands.siblings import settle
from moorage.engine.commands.status import Watch, statuses
from moorage.engine.commands.values_from import with_inferred_needs
from moorage.engine.context import Context
from moorage.engine.events import Finished, Notice
from moorage.engine.execute.phases import execute
from moorage.engine.execute.run import Run
from moorage.engine.observe.live import LiveReader
from moorage.engine.results import ProjectResult, Result
from moorage.engine.wait.informers import Informers
from moorage.errors import InputError, MoorageError, first_few
from moorage.messages import Message
from moorage.release.lock import LockError
from moorage.release.revision import RunDetails
from moorage.sources.project.model import Project
from moorage.tasks import all_of


async def run(project: Project, request: Request, options: Mapping[str, Any]) -> ProjectResult:
    """Plan every cluster of the project and then, if the request is to write, carry the plans out stage by stage.

    Once writing may begin, every way out ends in a Finished event for each release.
    """
    review = Review(project, request.saved_plan, options.get("confirm"))
    project = review.narrowed(project)
    if request.hand_over:
        refuse_part(project, options)
    if request.prune_releases:
        refuse_pruning_part(project, options)
    async with connect(project, request, options) as destinations:
        if request.undo:
            everywhere, (destinations, request) = destinations, await undo(destinations, request)
            if not destinations:
                return project_result(request.command, [Planned(everywhere[0], [], [], [], {})], [[]])
        plans = await _plan_all(destinations, request)
        if request.verb == "status":
            return project_result("status", plans, await all_of(map(statuses, plans)))
        is_all_read = all(len(each.proposals) == len(each.chosen) for each in plans)
        if is_all_read and not request.recall and not (request.isolates and plans[0].apart):
            manifests = (each.read.whole.manifest for planned in plans for each in planned.proposals)
            refuse_unknown(options.get("regenerate", ()), manifests)
        if request.prune_releases:
            plans += await _plan_pruning(plans, request)
        if request.is_preview:
            result = project_result("plan", plans, [list(map(judged, each.summaries)) for each in plans])
            if result.ok and request.save_to is not None:
                await save(request.save_to, project, plans)
            return result
        log = RunLog(request, plans)
        await review.approve(plans, always_asks=request.gives_away)
        rollouts = [_Rollout(each, request, review, log) for each in plans]
        try:
            await _in_stages(rollouts)
            if request.hand_over and all(result.ok for each in rollouts for result in each.results):
                await _hand_over([each for each in rollouts if not each.planned.destination.is_pruning])
        except asyncio.CancelledError:
            _finish(request, rollouts)
            raise
        return _finish(request, rollouts)


async def plan(destination: Destination, request: Request, only: Sequence[str] = ()) -> Planned:
    """Plan the chosen releases on one cluster, or `only` those of a later round. Nothing is written."""
    names, lacking = only or chosen_names(destination, request), lacking_inputs(destination, request)
    waiting, rest = [name for name in names if name in lacking], [name for name in names if name not in lacking]
    if waiting and rest:
        planned = await _plan_divided(destination, request, rest)
        if held := held_for_inputs(planned, waiting, is_later_round=bool(only)):
            refuse_saved_plan(held, request)
            return held
    return await _plan_divided(destination, request, names)


async def _plan_divided(destination: Destination, request: Request, names: Sequence[str]) -> Planned:
    """Plan each of these releases for the tool that deploys it."""
    own, controlled, apart = await divide(destination, request, names)
    planned = Planned(destination, [], [], [], {})
    if own or not (apart or controlled):
        planned = await _plan_own(destination, request, own, [each.release for each in apart if each.error])
    proposals, failures = await plan_controlled(destination, request, controlled)
    if proposals and request.save_to is not None:
        controller = proposals[0].context.controller
        raise InputError(f"this plan says what {controller} will do, which `apply --plan` cannot; leave out --out")
    chosen = [*planned.chosen, *(each.context for each in proposals)]
    apart += [*planned.apart, *failures]
    return planned._replace(proposals=[*planned.proposals, *proposals], chosen=chosen, apart=apart)


async def _plan_own(
    destination: Destination, request: Request, only: Collection[str] = (), unreadable: Collection[str] = ()
) -> Planned:
    """Plan the releases that moorage deploys: those that are chosen, or `only` these.

    If the request isolates, a release that is refused is set aside, and so is all that depends on it or on an
    `unreadable` one. The others are then planned again.
    """
    reader = LiveReader(destination.context)
    records = await read_records(destination, request, reader, only)
    deployers = await check_deployers(destination, request, records)
    records = records._replace(prunable=await prunable(destination, request, records.left))
    inputs, errors = await read_inputs(destination, request, records)
    manifests = {name: each.whole.manifest for name, each in inputs.items()}
    destination = await with_inferred_needs(destination, manifests, {name: records.chosen[name] for name in errors})

    async def plan_without(left_out: Collection[str]) -> list[Proposal]:
        reads = {name: each for name, each in inputs.items() if name in records.chosen and name not in left_out}
        waiting = waiting_until_ready(destination, records, left_out)
        releases, others = await settle(destination, request, waiting, reads, deployers, reader)
        return await plan_together(request.verb, releases, others, reader)

    async def plan_rounds() -> Planned:
        failed, chosen = errors.keys() & records.chosen.keys(), records.chosen
        unknown = {name for name in chosen if not failed.isdisjoint({name, *needed_by(destination, [name])})}
        proposals = await plan_without(unknown)
        held = held_back(destination, records, proposals, unknown) if request.verb in ("apply", "plan") else {}
        refuse(error for name, error in errors.items() if name in failed and name not in held)
        due = await plan_without(held) if request.writes and held.keys() != unknown else proposals
        contexts = [each.context for each in chosen.values()]
        return Planned(destination, proposals, contexts, due, held, apart, records.prunable)

    causes: Mapping[str, str] = to_set_aside(destination, request, records, errors)
    apart: list[Result] = []
    if request.verb == "import":
        records, apart = without_absent(records, inputs)
    while True:
        destination, records, refused = without(destination, request, records, causes, inputs)
        apart += refused
        if request.isolates:
            causes = await dependants(destination, records, inputs, {*unreadable, *(each.release for each in apart)})
            destination, records, held_up = without(destination, request, records, causes, inputs)
            apart += held_up
        try:
            return await plan_rounds()
        except MoorageError as error:
            readable = {name for name, each in destination.releases.items() if not each.error}
            causes = {name: cause for name, cause in error.by_release.items() if name in readable}
            if not (request.isolates and causes):
                raise


async def watch(project: Project, request: Request, options: Mapping[str, Any]) -> AsyncIterator[ProjectResult]:
    """Yield the project's status now, and again whenever it changes."""
    async with connect(project, request, options) as destinations:
        plans, watching, shown = await _plan_all(destinations, request), Watch(), None
        while True:
            await watching.follow(plans)
            plans = await _plan_all(destinations, request)
            result = project_result("status", plans, await watching.statuses(plans))
            if shown != (shown := [(each.revision, each.objects) for each in result.releases]):
                yield result
            await watching.until_news(is_settled=result.ok)


async def _plan_all(destinations: Sequence[Destination], request: Request) -> list[Planned]:
    async def plan_one(destination: Destination) -> Planned:
        with destination.named(among=len(destinations)):
            planned = await plan(destination, request)
            return await announced(planned, is_preview=request.is_preview) if request.hand_over else planned

    plans = await all_of(map(plan_one, destinations))
    found = {each.name for planned in plans for each in planned.chosen}
    found.update(each.release for planned in plans for each in planned.apart)
    destinations[0].project.check_selection(found.intersection(destinations[0].project.selection.exact_names))
    if not any(each.proposals for each in plans):
        plans[0].refuse_absent()
    return plans


async def _plan_pruning(plans: Sequence[Planned], request: Request) -> list[Planned]:
    """Plan to delete the releases that have left the file, unless one that may define their objects is unknown."""

    async def plan_one(planned: Planned) -> Planned:
        with planned.destination.named(among=len(plans)):
            return await plan(for_pruning(planned.destination, planned.prunable), pruning_request(request))

    if not (due := [each for each in plans if each.prunable]):
        return []
    aside = [each.release for each in plans[0].apart] if request.isolates else []
    if unknown := sorted({name for each in plans for name in each.unknown}):
        why = f"the objects of release {first_few(unknown)} are not known"
    elif aside:
        why = f"release {first_few(aside)} is not applied"
    else:
        try:
            return await all_of(map(plan_one, due))
        except MoorageError as error:
            if not request.isolates:
                raise
            why = str(error)
    fields = {"release": (unknown or aside)[0]} if unknown or aside else {}
    due[0].destination.context.events.warn(Message(f"no release is pruned, since {why}", "not-pruned", **fields))
    return []


async def _in_stages(rollouts: Sequence["_Rollout"]) -> None:
    """Carry out the rollouts stage by stage. A stage starts only if all the stages before it have succeeded."""

    async def carry_out(rollout: _Rollout, stage: Sequence[_Rollout]) -> None:
        is_first = rollouts[0] in stage
        try:
            await rollout.carry_out(is_outdated=not is_first)  # its cluster may have changed while the others ran
        except MoorageError as error:
            if is_first and len(stage) == 1 and (len(rollouts) == 1 or isinstance(error, StalePlanError)):
                raise
            rollout.call_off(str(error))  # other clusters may have been written, so report a result
        rollout.has_ended = True

    failed: list[str] = []
    for number in sorted({each.planned.destination.stage for each in rollouts}):
        stage = [each for each in rollouts if each.planned.destination.stage == number]
        if failed:
            for each in stage:
                each.call_off(f"not started, because the run on {' and '.join(failed)} did not succeed")
                each.has_ended = True
        else:
            await all_of(carry_out(each, stage) for each in stage)
            failed = [each.planned.destination.name for each in stage if not all(r.ok for r in each.results)]


async def _hand_over(rollouts: Sequence["_Rollout"]) -> None:
    """A cluster is handed over only if those before it have been."""
    for rollout in rollouts:
        rollout.has_ended = False
        is_done = await rollout.hand_over()
        rollout.has_ended = True
        if not is_done:
            return


def _finish(request: Request, rollouts: Sequence["_Rollout"]) -> ProjectResult:
    plans = [each.planned for each in rollouts]
    result = project_result(request.command, plans, [each.results for each in rollouts])
    for each in result.releases:
        plans[0].destination.context.events.emit(Finished(each))
    return result


class _Rollout:
    """Carries out the plans for one cluster. `results` can be read at any moment, such as after an interrupt."""

    def __init__(self, planned: Planned, request: Request, review: Review, log: RunLog) -> None:
        self.planned, self._review, self._log = planned, review, log
        self._request = pruning_request(request) if planned.destination.is_pruning else request
        self.has_ended = False
        self._round, self._only = planned, list[str]()
        self._runs: dict[str, Run] = {}
        self._errors: dict[str, str] = {}  # why each release was called off
        self._rolled_back_to: dict[str, int | None] = {}
        self._start(planned.proposals, {})

    @property
    def results(self) -> list[Result]:
        ending, found = partial(replace, interrupted=not self.has_ended), []
        for context in self.planned.chosen:
            if (name := context.name) in self._runs:
                found.append(ending(self._runs[name].result, rolled_back_to=self._rolled_back_to.get(name)))
            elif name in self.planned.held:
                found.append(ending(context.result(self._request.command, (), error=self._errors.get(name, ""))))
        return found

    async def carry_out(self, *, is_outdated: bool) -> None:
        """Carry out the plans that are due, and then plan the releases that were held back, until none is left."""
        if is_outdated:
            await self._plan_again()
        if (operator := self._request.operator) and operator.on_set_aside:
            operator.on_set_aside(self.planned.apart)
        await self._lock_and_execute()
        while self._round.held:
            destination, held = self.planned.destination, self._round.held
            failed = {name for name, each in self._runs.items() if name not in held and not each.result.ok}
            aside = {each.release for each in self.planned.apart if each.error}
            for name in held:
                if awaited := aside & needed_by(destination, [name]):
                    self.call_off(waiting_for(awaited), [name])
                elif needed := sorted(failed & needed_by(destination, [name])):
                    self.call_off(f"it needs release {needed[0]}, which did not succeed", [name])
            self._only = [name for name in held if name not in self._errors]
            if not self._only:
                return
            try:
                await self._await_inputs()
                await self._plan_again()
                await self._lock_and_execute()
            except MoorageError as error:  # earlier rounds have written, so report a result
                self.call_off(str(error), self._only)
                return

    async def hand_over(self) -> bool:
        """Leave the applied releases to their controller, in a second run whose events reach no listener."""
        destination = self.planned.destination
        quiet = {name: destination.context_of(each, is_quiet=True) for name, each in destination.releases.items()}
        try:
            request = await hand_over_request(destination)
            planned = await plan(replace(destination, contexts=quiet), request)
            second = _Rollout(planned, request, Review(destination.project, None, None), self._log)
            await second.carry_out(is_outdated=False)
            second.has_ended = True
            error = "; ".join(dict.fromkeys(each.error for each in second.results if each.error))
        except MoorageError as refusal:
            error = str(refusal)
        if error:
            self._fail(f"it is deployed, but the hand-over did not finish, so run it again: {error}")
        elif tools := {each.plan.successor.name for each in planned.proposals if each.plan.successor}:
            text = f"handed over to {' and '.join(sorted(tools))}"
            destination.context.events.emit(Notice(Message(text, "handed-over")))
        return not error

    def _fail(self, why: str) -> None:
        why = self.planned.destination.context.redactor.text(why)
        for each in self._runs.values():
            each.error = why
        self.planned = self.planned._replace(apart=[replace(each, error=why) for each in self.planned.apart])

    def call_off(self, why: str, names: Collection[str] = ()) -> None:
        """Fail the named releases, or else all the chosen ones, before their runs start."""
        for name in names or [each.name for each in self.planned.chosen]:
            self._errors[name] = why
            if name in self._runs:
                self._runs[name].call_off(why)

    async def _lock_and_execute(self) -> None:
        """Lock the releases, plan again if another run got there first, execute, and roll back failures if asked to."""
        try:
            while True:
                await create_namespaces(self._round.writing)
                async with locked(self._round.writing) as (holding, has_changed):
                    if has_changed:
                        await self._plan_again()
                    if any(each.context.release.id not in holding for each in self._round.writing):
                        continue  # the new plans need more locks, and locks are only ever taken all together
                    details = await self._log.details(self._round)
                    runs = self._start(self._round.due, holding, details)
                    await note_deletions(self.planned.destination, self._request, runs)
                    await execute(runs)
                    for each in filter(_is_to_roll_back, runs):
                        self._rolled_back_to[each.name] = await self._roll_back(each, runs)
                    return
        except LockError as error:
            for proposal in self._round.writing:
                self._runs[proposal.context.name].error = str(error)

    async def _await_inputs(self) -> None:
        """Wait while every release that is left lacks an input. One that can then be read may bring children."""
        while lacking_inputs(before := self.planned.destination, self._request).issuperset(self._only):
            destination = await with_inputs(before, self._only)
            if (operator := self._request.operator) and operator.on_read_again:
                await operator.on_read_again(destination.project)
            children = [name for name in destination.releases if name not in before.releases]
            self._only += children
            chosen = [destination.contexts[name] for name in (*(each.name for each in self.planned.chosen), *children)]
            held = {**self.planned.held, **dict.fromkeys(children, "")}
            self.planned = self.planned._replace(destination=destination, chosen=chosen, held=held)

    async def _plan_again(self) -> None:
        planned = await plan(self.planned.destination, self._request, self._only)
        if self.planned.proposals and not planned.proposals:
            planned.refuse_absent()
        await self._review.approve_again(planned, is_later_round=bool(self._only))
        self.planned, self._round = self.planned if self._only else planned, planned
        self._start(planned.proposals, {})
        for each in planned.apart:
            if each.error and each.release in self._only:
                self.call_off(each.error, [each.release])

    def _start(
        self, proposals: Sequence[Proposal], holding: Mapping[str, Context], details: RunDetails | None = None
    ) -> list[Run]:
        namespaces = {outcome.ref.namespace for each in proposals for outcome in each.summary.objects}
        informers, command = Informers(self.planned.destination.context, namespaces), self._request.command
        runs = [
            Run(holding.get(context.release.id, context), command, each, record, summary, informers, details)
            for context, each, record, summary, _ in proposals
        ]
        self._runs |= {each.name: each for each in runs}
        return runs

    async def _roll_back(self, failed: Run, runs: Sequence[Run]) -> int | None:
        """Apply the last good revision, still under the lock. Return its number, or None if it was not restored."""
        context = failed.context
        if not failed.plan.operation:
            text = "this run changed no definition, so nothing was rolled back; `moorage rollback` goes back"
            context.events.warn(Message(text, "not-rolled-back"))
            return None
        if not (good := failed.recorder.record.last_good()):
            text = "there is no good revision to roll back to, so the objects stay as they are"
            context.events.warn(Message(text, "not-rolled-back"))
            return None
        failed.progress.end_waits()  # or the rollback would count as their wait
        context.events.emit(
            Notice(Message(f"rolling back to revision {good.number}", "rolling-back", revision=good.number))
        )
        moved = {member.ref for each in runs if each.result.ok for member in each.plan.inherited if member.moved_from}
        recall = partial(earlier_for_failure, number=good.number, moved=moved)
        request = replace(self._request, command="rollback", recall=recall, flow=None, undo=None)
        try:
            [(_, back, record, summary, _)] = (
                await _plan_own(self.planned.destination.alone(context), request)
            ).proposals
            await execute([rollback := Run(context, "rollback", back, record, summary, details=failed.recorder.run)])
        except MoorageError as error:
            why = str(error)
        else:
            if rollback.result.ok:
                return good.number
            causes = [f"{o.ref}: {o.reason}" for o in rollback.result.objects if not o.settled and not o.blocked_by]
            why = "; ".join(filter(None, [rollback.error, *causes[:3]]))
        text = f"the rollback to revision {good.number} failed: {why}"
        context.events.warn(Message(text, "rollback-failed", revision=good.number))
        return None


def _is_to_roll_back(ended: Run) -> bool:
    is_deploy = ended.command in ("apply", "run", "rollback") and not ended.plan.erases_record
    return is_deploy and ended.context.options.on_failure == "rollback" and not ended.result.ok
