"""A phase of deletions: each member in its turn, until it is gone or known to be kept."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from moorage.engine.execute.deleter import Deleter, Reach
from moorage.engine.execute.run import Run
from moorage.engine.execute.scheduler import Scheduler, Skip, Verdict
from moorage.engine.observe.live import LiveReader
from moorage.engine.plan import outcomes
from moorage.engine.plan.guard import Guard, Purpose, is_resurrected
from moorage.engine.plan.model import Deletion, Keep, Phase
from moorage.engine.results import Action
from moorage.engine.ssa.managers import entries
from moorage.engine.ssa.ownership import BUILT_INTO_NAMESPACES, is_terminating, may_delete, uid_of
from moorage.errors import ClusterError
from moorage.graph.model import Node
from moorage.health.state import State
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.manifest.definition import Json, Ref
from moorage.messages import Message
from moorage.release.applyset import PART_OF
from moorage.release.record import Member


def pruners(runs: Sequence[Run], phases: Mapping[Run, Phase], scheduler: Scheduler) -> dict[Run, "Pruner"]:
    """A pruner for each release that has this phase. Each guard knows what the other releases delete and keep."""
    guards: list[Guard] = []
    reach, applied = Reach(runs[0].context, guards), {run.name for run in runs if not run.has_failed}
    found = {run: Pruner(run, phase, scheduler, guards, reach, applied) for run, phase in phases.items()}
    guards += (
        found[run].guard if run in found else _guard(run, _doomed(run) - run.inventory.members.keys(), guards)
        for run in runs
    )
    return found


def _doomed(run: Run) -> set[Ref]:
    return set(run.dropped - {ref for ref, outcome in run.progress.outcomes.items() if outcome.action is Action.KEEP})


def _guard(run: Run, doomed: Set[Ref], project: Sequence[Guard]) -> Guard:
    # The guard also needs the members that an earlier phase deleted, to recognise the objects that they made.
    gone = {each.ref: each.member for each in run.plan.deletions}
    purpose = Purpose.DELETE if run.command == "delete" or run.plan.erases_record else Purpose.PRUNE
    done_with = set() if run.has_failed else {each.ref for each in run.plan.deletions}
    members = {**gone, **run.inventory.members}
    return replace(run.guard, members=members, purpose=purpose, doomed=doomed, done_with=done_with, project=project)


class Pruner:
    def __init__(
        self, run: Run, phase: Phase, scheduler: Scheduler, project: Sequence[Guard], reach: Reach, applied: Set[str]
    ) -> None:
        """`applied` names the releases of the run that have not failed."""
        self._run, self._context, self._progress, self._scheduler = run, run.context, run.progress, scheduler
        self._deletions = {each.ref: each for each in phase.deletions if run.inventory.may_exist(each.ref)}
        self.nodes, self._applied = self._deletions.keys(), applied
        self._doomed = _doomed(run)
        self.guard = _guard(run, self._doomed, project)
        self._deleter = Deleter(run.context, run.progress, run.informers, self.guard, reach)
        self._deleted: list[Member] = []

    def writes(self, node: Ref) -> bool:
        return node in self._deletions

    @contextmanager
    def attending(self) -> Iterator[None]:
        try:
            yield
        finally:
            for ref, blocker in self._scheduler.blockers(self.nodes).items():
                self._report_skipped(ref, f"was still waiting for {blocker} to go", blocker)

    async def work(self, node: Node) -> Verdict:
        deletion = self._deletions[node.id]
        if node.id in self._progress.outcomes:
            self._progress.start(node.id, self._scheduler.released_by.get(node.id))
        try:
            await self._remove(deletion, wait=self._context.options.wait or bool(self._scheduler.open_edges(node.id)))
        except ClusterError as error:
            self._doomed.discard(node.id)
            self._show(deletion)
            self._progress.finish(node.id, State.FAILED, str(error))
            return Verdict.FAILED
        return Verdict.DONE

    def skip(self, node: Node, why: Skip) -> None:
        self._report_skipped(node.id, f"{why.cause} could not be deleted", why.cause)

    async def finish(self) -> None:
        """Confirm that the deleted objects are gone, since a controller may have created one again."""
        members = [msgspec.structs.replace(member, has_status=False) for member in self._deleted]
        found = (await LiveReader(self._context).read(members, may_be_labelled=False)).found
        for member in members:
            ref, live = member.ref, found.get(member.ref)
            if not live or is_terminating(live) or (ref.group_kind, ref.name) in BUILT_INTO_NAMESPACES:
                continue
            resource = self._context.mapper.readable(ref.group_kind, member.version)
            if not (resource and is_resurrected(live)) or await self._deleter.delete(resource, ref, wait=True):
                makers = " and ".join(sorted({entry.get("manager", "") for entry in entries(live)})) or "someone"
                text = f"{ref} was deleted, but {makers} has made it again"
                self._context.events.warn(Message(text, "recreated", object=ref))

    async def _remove(self, deletion: Deletion, *, wait: bool) -> None:
        ref, member, was_found = deletion.ref, deletion.member, False

        def on_found(live: Json) -> None:
            nonlocal was_found
            was_found = True
            self._show(Deletion(member, live))

        resource = self._context.mapper.readable(ref.group_kind, member.version)
        # What the plan promised to keep stays, even if the reason has gone.
        keep = deletion.keep or (
            await self._deleter.delete(resource, ref, wait=wait, on_found=on_found) if resource else None
        )
        if keep and keep.taker and keep.taker not in self._applied:
            keep = Keep(f"it moves to release {keep.taker} once that has succeeded", may_move=True)
        if keep:
            self._doomed.discard(ref)
            await self._keep(member, resource, keep)
            return
        self._run.inventory.remove(ref)
        if was_found:
            self._deleted.append(member)
        if ref in self._progress.outcomes:
            state = State.MISSING if wait else State.TERMINATING
            self._progress.finish(ref, state, action=Action.DELETE, settled=True)

    async def _keep(self, member: Member, resource: Resource | None, keep: Keep) -> None:
        client, ref = self._context.client, member.ref
        live = await client.get(resource, *ref[2:], metadata_only=True) if resource and keep.unlabel else None
        if resource and live and may_delete(live, member, self._context.release.id):
            self._run.inventory.letting_go(ref)
            await self._run.recorder.cover(ref)
            try:
                metadata = {"uid": uid_of(live), "labels": {PART_OF: keep.giver or None}}
                await client.patch(resource, *ref[2:], {"metadata": metadata})
            except ApiError as error:
                if error.status != 404:
                    raise
        if keep.let_go:
            self._run.inventory.remove(ref)
        elif keep.may_move:
            self._run.inventory.leave_over(ref)
        self._run.keeps_record |= keep.is_remembered
        self._progress.finish(ref, State.SKIPPED, keep.reason, action=Action.KEEP, settled=True)

    def _show(self, deletion: Deletion) -> None:
        """Add the deletion to the report, which lacks it if the plan did not find the object."""
        if deletion.ref not in self._progress.outcomes:
            self._progress.add(outcomes.of_deletion(deletion))

    def _report_skipped(self, ref: Ref, reason: str, cause: Ref) -> None:
        if ref in self._deletions and ref in self._progress.outcomes and not self._deletions[ref].keep:
            self._progress.finish(ref, State.SKIPPED, reason, blocked_by=cause)
