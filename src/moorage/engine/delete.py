"""`delete`: remove a release's objects in reverse order and then its record, or only the record."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from moorage.engine import intents
from moorage.engine.catalog import readable
from moorage.engine.events import Planned
from moorage.engine.guards import Keep, holds_data
from moorage.engine.intents import Intent
from moorage.engine.planner import Desire, bundle_of, desire_of
from moorage.engine.removal import Removal, planned_removals, removal_order, removals_of
from moorage.engine.results import Action, Result
from moorage.engine.run import Run, Stage
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import is_terminating, may_delete, uid_of
from moorage.engine.survey import Survey
from moorage.errors import ClusterError, InputError, MoorageError
from moorage.graph.bundle import Bundle
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.resources import LEASES
from moorage.manifest import kinds
from moorage.manifest.manifest import Manifest
from moorage.release.applyset import PART_OF, parent_name
from moorage.release.lock import Lock
from moorage.release.record import Settings

_MOMENTS = {"pre-delete", "post-delete"}
_WITHOUT_HOOKS = "use --no-hooks to delete the release without its hooks"


@dataclass(frozen=True)
class _Deletion:
    bundle: Bundle
    removals: list[Removal]
    hooks: Desire | None


async def delete(session: Session, *, orphan: bool, hooks: bool = True) -> Result:
    stage = Stage(session, "delete")

    async def prepare() -> tuple[_Deletion, Run]:
        deletion = await _plan(session, orphan, hooks)
        return deletion, await stage.propose(_describe(session, deletion))

    async def work() -> None:
        deletion, run = await prepare()
        # A run that was killed at its very start or end leaves a lock, and perhaps chunks, with no record.
        if not session.store.exists and not await session.client.get(
            LEASES, session.namespace, parent_name(session.name)
        ):
            raise session.no_such_release()
        async with stage.locked() as (lock, outdated):
            if outdated:
                deletion, run = await prepare()
            session.emit(Planned(run.plan))
            await _execute(run, deletion, lock, orphan)
            if run.result.ok and not session.options.only:
                async with run.attempting(session.deadline()):
                    await session.store.erase()

    return await stage.perform(work)


async def _plan(session: Session, orphan: bool, with_hooks: bool) -> _Deletion:
    await session.refresh()
    record, only, survey = session.record, session.options.only, Survey(session)
    looking = session.spawn(
        survey.look(  # metadata is enough, but for whether a StatefulSet takes its claims with it
            msgspec.structs.replace(member, has_status=ref.group_kind == kinds.STATEFUL_SET)
            for ref, member in record.inventory.items()
        )
    )
    intent = Intent(Manifest(), Settings(), survey, (), ())
    bundle = bundle_of(session, intent)
    if record.latest and not orphan:
        try:
            manifest, settings = await intents.stored(session, record.latest)
            intent = Intent(manifest, settings, survey, (*record.replicas, *record.leaving), ())
            bundle = bundle_of(session, intent)
        except MoorageError as error:
            session.warn(f"deleting in the order that the live objects imply, and with no hooks, since {error}")
    sighting = await looking
    members = list(record.inventory.values())
    if only:
        members = [member for member in members if (live := sighting.found.get(member.ref)) and only(live)]
        if not members and session.store.exists:
            raise InputError("the selection matches no object of the release")
    if orphan:
        keep = Keep("the release lets go of it", let_go=True)
        return _Deletion(bundle, [Removal(m, live, keep) for m in members if (live := sighting.found.get(m.ref))], None)
    removals = await removals_of(session, members, sighting, deleting=True, foresee=bool(session.options.confirm))
    hooks = tuple(d for d in bundle.definitions if (hook := bundle.policies[d.ref].hook) and hook.moments & _MOMENTS)
    if only or not (hooks and with_hooks):
        return _Deletion(bundle, removals, None)
    try:
        desire = await desire_of(session, intent, replace(bundle, definitions=hooks))
    except InputError as error:
        raise InputError(f"{error}; {_WITHOUT_HOOKS}") from None
    return _Deletion(bundle, removals, replace(desire, bundle=bundle))


def _describe(session: Session, deletion: _Deletion) -> Result:
    outcomes = list(planned_removals(deletion.removals, ""))
    volumes = [
        f"the claims of {r.member.ref}" if r.member.ref.group_kind == kinds.STATEFUL_SET else str(r.member.ref)
        for r in deletion.removals
        if r.live and not r.keep and holds_data(r.live)
    ]
    if volumes:
        session.warn(f"this deletes the release's volumes, with their data: {', '.join(volumes)}")
    latest = session.record.latest
    return session.result("plan", outcomes, revision=latest and latest.number, digest=latest.digest if latest else "")


async def _execute(run: Run, deletion: _Deletion, lock: Lock, orphan: bool) -> None:
    session = run.session
    if session.record.latest is None:
        return
    moments: list[str] = []  # of the hooks that were started and have not succeeded

    async def run_hooks(moment: str) -> bool:
        moments.append(moment)
        if deletion.hooks is None or await run.run_hooks(deletion.hooks, moment):
            moments.pop()
        return not moments

    async with run.recording(lock):
        async with run.attempting(session.deadline()):
            if orphan:
                await session.together(_let_go(run, removal) for removal in deletion.removals)
            else:
                await _dismantle(run, deletion, run_hooks)
        if moments:
            run.error = f"{run.error or f'a {moments[0]} hook failed'}; {_WITHOUT_HOOKS}"
        if not run.result.ok:
            _account_for_the_rest(run)


async def _dismantle(run: Run, deletion: _Deletion, run_hooks: Callable[[str], Awaitable[bool]]) -> None:
    resumed = run.session.latest().operation == "delete"  # its first hooks have run, and what they need may be gone
    if not resumed and not await run_hooks("pre-delete"):
        return
    if not run.session.options.only:
        await _begin(run, deletion)
    removals = deletion.removals
    if hooks := deletion.hooks:
        # The last hooks run when all else is gone but the Namespaces, which they may need.
        namespaces = {r.member.ref: r for r in removals if r.member.ref.group_kind == kinds.NAMESPACE}
        await _remove(run, deletion, (r for r in removals if r.member.ref not in namespaces))
        if not all(outcome.settled for ref, outcome in run.board.outcomes.items() if ref not in namespaces):
            return
        lost = {ref.name for ref, removal in namespaces.items() if not removal.live or is_terminating(removal.live)}
        if not any(ref.namespace in lost for ref in hooks.goals) and not await run_hooks("post-delete"):
            return
        known = {removal.member.ref: removal for removal in removals if removal.member.ref not in hooks.goals}
        removals = [known.get(ref) or Removal(member) for ref, member in run.ledger.members.items()]
    await _remove(run, deletion, removals)


async def _begin(run: Run, deletion: _Deletion) -> None:
    """The release's own dead webhook may bar the record. The stored inventory covers everything, so go on."""
    try:
        await run.begin("delete")
    except ClusterError as error:
        going = (removal.member.ref for removal in deletion.removals if removal.live and not removal.keep)
        if "failed calling webhook" not in str(error) or not any(ref.group_kind in kinds.WEBHOOKS for ref in going):
            raise
        run.session.warn(f"going on, although the start of this delete could not be recorded: {error}")


def _account_for_the_rest(run: Run) -> None:
    for ref, outcome in list(run.board.outcomes.items()):
        if outcome.action is Action.DELETE and outcome.state is State.WAITING_FOR_UPGRADE and outcome.written is None:
            run.board.finish(ref, State.SKIPPED, "not deleted, because the run did not succeed", finished=None)


async def _remove(run: Run, deletion: _Deletion, removals: Iterable[Removal]) -> None:
    by_ref = {removal.member.ref: removal for removal in removals if removal.member.ref in run.ledger.members}
    await run.remover.remove(await removal_order(run.session, deletion.bundle, by_ref.values()), by_ref, deleting=True)


async def _let_go(run: Run, removal: Removal) -> None:
    session, member, live = run.session, removal.member, removal.live
    resource = readable(session.discovery, member.ref.group_kind, member.version)
    if resource and live and may_delete(live, member, session.store.id):
        unlabel = {"metadata": {"uid": uid_of(live), "labels": {PART_OF: None}}}
        try:
            await session.client.patch(resource, member.namespace, member.name, unlabel)
        except ApiError as error:
            if error.status != 404:
                raise
    del run.ledger.members[member.ref]
