"""`delete`: remove a release's objects in reverse order and then its record, or only the record."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from moorage.engine import intents
from moorage.engine.catalog import readable
from moorage.engine.events import Planned
from moorage.engine.guards import Keep
from moorage.engine.intents import Intent
from moorage.engine.ownership import is_terminating, may_delete, uid_of
from moorage.engine.planner import Desire, bundle_of, desire_of
from moorage.engine.removal import Removal, planned_removals, removal_order, removals_of
from moorage.engine.results import Action, Result
from moorage.engine.run import Run, Stage
from moorage.engine.session import Session
from moorage.engine.survey import Survey
from moorage.errors import InputError, MoorageError
from moorage.graph.bundle import Bundle
from moorage.kube.errors import ApiError
from moorage.kube.resources import LEASES
from moorage.manifest import kinds
from moorage.manifest.manifest import Manifest
from moorage.release.applyset import PART_OF, parent_name
from moorage.release.lock import Lock
from moorage.release.record import Settings

_MOMENTS = {"pre-delete", "post-delete"}


@dataclass(frozen=True)
class _Deletion:
    bundle: Bundle
    removals: list[Removal]
    hooks: Desire | None


async def delete(session: Session, *, orphan: bool) -> Result:
    stage = Stage(session, "delete")

    async def prepare() -> tuple[_Deletion, Run]:
        deletion = await _plan(session, orphan)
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


async def _plan(session: Session, orphan: bool) -> _Deletion:
    await session.refresh()
    record, only, survey = session.record, session.options.only, Survey(session)
    looking = session.spawn(
        survey.look(msgspec.structs.replace(m, has_status=False) for m in record.inventory.values())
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
    desire = await desire_of(session, intent, replace(bundle, definitions=hooks)) if hooks and not only else None
    return _Deletion(bundle, removals, desire and replace(desire, bundle=bundle))


def _describe(session: Session, deletion: _Deletion) -> Result:
    outcomes = list(planned_removals(deletion.removals, ""))
    volumes = [o.ref for o in outcomes if o.action is Action.DELETE and o.ref.group_kind in (kinds.CLAIM, kinds.VOLUME)]
    if volumes:
        session.warn(f"this deletes the release's volumes, with their data: {', '.join(map(str, volumes))}")
    latest = session.record.latest
    return session.result("plan", outcomes, revision=latest and latest.number, digest=latest.digest if latest else "")


async def _execute(run: Run, deletion: _Deletion, lock: Lock, orphan: bool) -> None:
    session, latest = run.session, run.session.record.latest
    if latest is None:
        return
    async with run.recording(lock), run.attempting(session.deadline()):
        if orphan:
            await session.together(_let_go(run, removal) for removal in deletion.removals)
            return
        resumed = latest.operation == "delete"  # its first hooks have run, and what they need may be gone
        if deletion.hooks and not resumed and not await run.run_hooks(deletion.hooks, "pre-delete"):
            return
        if not session.options.only:
            await run.begin("delete")
        removals = deletion.removals
        if deletion.hooks:
            await _remove(run, deletion, (r for r in removals if r.member.ref.group_kind != kinds.NAMESPACE))
            if not await _run_last_hooks(run, deletion.hooks, removals):
                return
            known = {
                removal.member.ref: removal for removal in removals if removal.member.ref not in deletion.hooks.goals
            }
            removals = [known.get(ref) or Removal(member) for ref, member in run.ledger.members.items()]
        await _remove(run, deletion, removals)


async def _run_last_hooks(run: Run, hooks: Desire, removals: list[Removal]) -> bool:
    """They run when all else is gone but the Namespaces, which they may need."""
    namespaces = [removal for removal in removals if removal.member.ref.group_kind == kinds.NAMESPACE]
    waiting = {removal.member.ref for removal in namespaces}
    if not all(outcome.settled for ref, outcome in run.board.outcomes.items() if ref not in waiting):
        return False
    lost = {removal.member.name for removal in namespaces if not removal.live or is_terminating(removal.live)}
    return any(ref.namespace in lost for ref in hooks.goals) or await run.run_hooks(hooks, "post-delete")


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
