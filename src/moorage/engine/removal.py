"""Deleting members, in reverse order, each until it is gone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from moorage.engine.board import Board
from moorage.engine.catalog import readable
from moorage.engine.guards import Guards, Keep, holds_data
from moorage.engine.ledger import Ledger
from moorage.engine.refusals import persist
from moorage.engine.results import Action, Outcome
from moorage.engine.scheduler import Scheduler, Skip, Verdict
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.engine.survey import Sighting
from moorage.engine.tracker import Tracker
from moorage.errors import ClusterError
from moorage.graph.bundle import Bundle
from moorage.graph.deletion import deletion
from moorage.graph.model import Graph, Node
from moorage.health.judge import judge
from moorage.health.state import State
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mappings_at
from moorage.release.record import Member


@dataclass(frozen=True, slots=True)
class Removal:
    """A member that the release is done with. With neither `live` nor `error`, it was gone already."""

    member: Member
    live: Json | None = None
    keep: Keep | None = None
    error: ClusterError | None = None

    @property
    def is_due(self) -> bool:
        """Whether the cluster or the inventory has to change."""
        return not self.keep or self.keep.let_go


async def removals_of(
    session: Session, members: Sequence[Member], sighting: Sighting, *, deleting: bool, foresee: bool
) -> list[Removal]:
    """With `foresee`, Namespaces and CRDs are looked into now. They always are at the moment of deletion."""
    going = {member.ref: sighting.found.get(member.ref) for member in members}
    guards = Guards(session, session.record.inventory, going, deleting=deleting)

    async def removal(member: Member) -> Removal:
        if not (live := going[member.ref]):
            return Removal(member, error=sighting.unread.get(member.ref))
        keep = guards.for_itself(live) or (await guards.for_its_contents(member.ref) if foresee else None)
        return Removal(member, live, keep)

    return await session.together(map(removal, members))


def planned_removals(removals: Iterable[Removal], reason: str) -> Iterator[Outcome]:
    for removal in removals:
        ref, member = removal.member.ref, removal.member
        api_version = f"{member.group}/{member.version}".removeprefix("/")
        if removal.keep:
            yield Outcome(ref, api_version, State.SKIPPED, removal.keep.reason, Action.KEEP, settled=True)
        elif removal.error:
            yield Outcome(ref, api_version, State.UNKNOWN, str(removal.error), Action.DELETE)
        elif removal.live:
            state = State.TERMINATING if is_terminating(removal.live) else State.WAITING_FOR_UPGRADE
            notes = ("its data goes with it",) if holds_data(removal.live) else ()
            yield Outcome(ref, api_version, state, reason, Action.DELETE, notes=notes)


async def removal_order(session: Session, bundle: Bundle, removals: Iterable[Removal]) -> Graph:
    """By the definitions in `bundle`; for a member that is not in it, by the live object."""
    known = {definition.ref: definition for definition in bundle.definitions}

    async def definition(removal: Removal) -> Definition:
        member, body = removal.member, removal.live
        if member.ref in known:
            return known[member.ref]
        if body and (resource := readable(session.discovery, member.ref.group_kind, member.version)):
            body = await session.client.get(resource, member.namespace, member.name)
        metadata = {"namespace": member.namespace, "name": member.name}
        stub = {"apiVersion": f"{member.group}/{member.version}".removeprefix("/"), "kind": member.kind}
        return Definition.of(body or stub | {"metadata": metadata})

    return deletion(bundle, await session.together(map(definition, removals)))


class Remover:
    def __init__(self, session: Session, ledger: Ledger, board: Board, tracker: Tracker) -> None:
        self._session, self._ledger, self._board, self._tracker = session, ledger, board, tracker
        self._gone: dict[Ref, Member] = {}  # what they left behind is still theirs in a later call

    async def remove(self, graph: Graph, removals: Mapping[Ref, Removal], *, deleting: bool) -> None:
        """Each object is read again just before it goes, and the guards have the last word then."""
        self._session.discovery = await self._session.client.discover(complete=True)  # an absent kind counts as gone
        going = dict.fromkeys(self._gone.keys() - self._ledger.members.keys())
        going |= {ref: removal.live for ref, removal in removals.items() if not removal.keep}
        guards = Guards(self._session, self._gone | self._ledger.members, going, deleting=deleting)

        async def work(node: Node) -> Verdict:
            removal = removals[node.id]
            if node.id in self._board.outcomes:  # a hook has finished once already, when it ran
                released_by = scheduler.released_by.get(node.id)
                self._board.note(node.id, started=self._session.now(), finished=None, released_by=released_by)
            try:
                wait = self._session.options.wait or bool(scheduler.open_edges(node.id))
                await self._remove(removal, guards, wait)
            except ClusterError as error:
                guards.spare(node.id)
                self._show(replace(removal, error=error, keep=None))
                self._board.finish(node.id, State.FAILED, str(error))
                return Verdict.FAILED
            return Verdict.DONE

        def skip(node: Node, why: Skip) -> None:
            if node.id in self._board.outcomes and not removals[node.id].keep:
                self._board.finish(node.id, State.SKIPPED, f"{why.cause} could not be deleted", blocked_by=why.cause)

        scheduler = Scheduler(graph, work, skip)
        try:
            await scheduler.run()
        finally:
            for ref, blocker in scheduler.blockers().items():
                if ref in self._board.outcomes and not removals[ref].keep:
                    self._board.finish(ref, State.SKIPPED, f"was still waiting for {blocker} to go", blocked_by=blocker)

    async def _remove(self, removal: Removal, guards: Guards, wait: bool) -> None:
        member, ref = removal.member, removal.member.ref
        live = None
        if resource := readable(self._session.discovery, ref.group_kind, member.version):
            needs_spec = ref.group_kind == kinds.STATEFUL_SET
            live = await self._session.client.get(resource, ref.namespace, ref.name, metadata_only=not needs_spec)
        if resource and live:
            self._show(replace(removal, live=live))
            # What the plan promised to keep stays, even if the reason has gone.
            if keep := removal.keep or guards.for_itself(live) or await guards.for_its_contents(ref):
                guards.spare(ref)
                self._board.finish(ref, State.SKIPPED, keep.reason, action=Action.KEEP, settled=True)
                if keep.let_go:
                    del self._ledger.members[ref]
                return
            self._board.note(ref, written=self._session.now())
            await erase(self._session, self._board, self._tracker, resource, live, wait=wait)
        self._gone[ref] = self._ledger.members.pop(ref)
        if ref in self._board.outcomes:
            self._board.finish(ref, State.MISSING if wait else State.TERMINATING, action=Action.DELETE, settled=True)

    def _show(self, removal: Removal) -> None:
        for outcome in planned_removals([removal], ""):
            self._board.outcomes.setdefault(outcome.ref, outcome)


async def erase(
    session: Session, board: Board, tracker: Tracker, resource: Resource, live: Json, *, wait: bool = True
) -> None:
    """Delete this very object and wait until it is gone, a workload's pods included. No finalizer is stripped."""
    ref = Ref.of(live)
    makes_pods = ref.group_kind in kinds.POD_TEMPLATES and ref.group_kind != kinds.POD
    propagation = "Foreground" if wait and makes_pods else "Background"

    async def send() -> Json | None:
        try:
            return await session.client.delete(resource, *ref[2:], uid=uid_of(live), propagation=propagation)
        except ApiError as error:
            if error.status == 409 and "UID" in error.message:  # only a namesake is left
                return None
            raise

    def retrying(error: ClusterError) -> None:
        board.retrying(ref, error)

    left = live if is_terminating(live) else await persist(send, retrying)
    while wait and left and is_terminating(left):
        held = [c.get("message", "") for c in mappings_at(left, "status", "conditions") if c.get("status") == "True"]
        board.report(ref, *judge(left), tuple(held) if ref.group_kind == kinds.NAMESPACE else ())
        left = await persist(partial(tracker.until_gone, resource, left), retrying)
