"""A project's `rollback`: finding the releases and revisions that undo a run, for the one planner to plan together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.delete import to_delete
from moorage.engine.commands.inputs import earlier, recorded
from moorage.engine.commands.project_records import (
    Found,
    check_names,
    histories_of,
    read_clusters,
    require_environment,
    selected,
)
from moorage.engine.commands.request import Request, Undo
from moorage.engine.context import Context
from moorage.engine.plan.desired import Inputs
from moorage.errors import ClusterError, InputError, first_few
from moorage.manifest.definition import Ref
from moorage.messages import Message
from moorage.release.record import Record
from moorage.release.revision import Rollback
from moorage.release.runs import History, Target, Undoing, undoing
from moorage.sources.project.selection import Selection


def rollback_request(run: int | None, *, dry_run: bool) -> Request:
    if run is not None and (not isinstance(run, int) or run < 1):
        raise InputError("a run's number is a whole number from 1, as `moorage history` shows")
    request = Request("plan", "plan") if dry_run else Request("rollback", "apply")
    return replace(request, recall=recorded, undo=Undo(run))


async def undo(destinations: Sequence[Destination], request: Request) -> tuple[list[Destination], Request]:
    """Return the clusters on which a release differs, each with just those selected, and the request for them."""
    assert request.undo
    require_environment((first := destinations[0]).project)
    found = await read_clusters(destinations)
    everywhere = [histories_of(*each) for each in zip(destinations, found, strict=True)]
    chosen = [each for pair in zip(destinations, everywhere, strict=True) for each in selected(*pair)]
    _refuse_unreadable(destinations, found)
    check_names(first.project, chosen)
    decided = undoing([each for histories in everywhere for each in histories], chosen, request.undo.run)
    narrowed, targets = [], dict[tuple[str, str], Target]()
    for destination, releases, histories in zip(destinations, found, everywhere, strict=True):
        own = [each for each in decided.targets if each.history.context == destination.place]
        own = _without_unpruned(destination, own)
        if own := [*own, *_givers(own, releases, histories)]:
            narrowed.append(_narrowed(destination, releases, [each.history.name for each in own]))
            targets |= {(destination.name, each.history.name): each for each in own}
    if not narrowed:
        first.context.events.warn(Message(_why_nothing(decided), "nothing-to-roll-back"))
    recall = partial(_inputs, targets, decided.rollback, is_preview=request.is_preview)
    return narrowed, replace(request, recall=recall, undoes=_to_record(decided, [*targets.values()], first))


def _refuse_unreadable(destinations: Sequence[Destination], found: Sequence[Sequence[Found]]) -> None:
    """A record that cannot be read may hold the last run, so no other may be taken for it."""
    errors = [
        each.error
        for destination, releases in zip(destinations, found, strict=True)
        for each in releases
        if each.error and (not destination.project.selection or each.release.name in destination.selected)
    ]
    if errors:
        raise ClusterError(first_few(errors, 10, "\n"))


def _without_unpruned(destination: Destination, targets: Sequence[Target]) -> list[Target]:
    """Leave out the releases that are to be deleted although they are set not to prune."""
    kept = []
    for target in targets:
        listed = destination.contexts.get(target.history.name)
        if target.revision or (listed.options.prune if listed else destination.options.get("prune", True)):
            kept.append(target)
        else:
            text = f"{target.history} was not deployed before, and stays because pruning is off"
            destination.context.events.warn(Message(text, "not-rolled-back"))
    return kept


def _givers(targets: Sequence[Target], found: Sequence[Found], histories: Sequence[History]) -> Iterator[Target]:
    """Yield the releases that have lost an object to an undone revision, without a revision of their own.

    That happens if only the taker was applied, or if the giver had left the file, as after a rename.
    """
    records = {each.release.name: each.record for each in found}
    moved = set[Ref]()
    for history, revision in targets:
        moved |= records[history.name].moved_since(revision.number if revision else 0)
    others = records.keys() - {each.history.name for each in targets}
    for history in (each for each in histories if each.name in others and not each.is_deleted):
        record = records[history.name]
        has_lost = any(not record.inventory[ref].borrowed for ref in moved & record.inventory.keys())
        if has_lost and record.latest is record.last_good():
            yield Target(history, record.latest)


def _narrowed(destination: Destination, found: Sequence[Found], names: Sequence[str]) -> Destination:
    """Select just these releases, even if they are disabled or have left the file."""
    wanted = {each.release.name: each.release for each in found if each.release.name in names}
    contexts = {name: destination.context_of(each) for name, each in wanted.items()}
    project = replace(destination.project, selection=Selection(names, strict=False))
    releases = {**destination.releases, **wanted}
    return replace(destination, project=project, releases=releases, contexts=destination.contexts | contexts)


async def _inputs(
    targets: Mapping[tuple[str, str], Target], rollback: Rollback, context: Context, record: Record, *, is_preview: bool
) -> Inputs:
    history, revision = targets[context.events.context, context.name]
    if record.revisions != history.revisions:
        raise ClusterError("another run has changed it since the history was read; run the command again")
    why = f"to undo run {rollback.number}" if rollback.started else f"as after run {rollback.number - 1}"
    if not revision:
        inputs = await to_delete(context, record, orphan=False, hooks=True, dry_run=is_preview)
        note = f"it is deleted with its history, {why}"
        return replace(inputs, deletes=True, rollback_to=0, notes=(note,))
    inputs = await earlier(context, record, number=revision.number)
    note = f"it goes back to revision {revision.number}"
    return replace(inputs, notes=(f"{note}, {why}" if rollback.number else note, *inputs.notes))


def _to_record(decided: Undoing, targets: Sequence[Target], destination: Destination) -> Rollback | None:
    """Return what the next rollback needs to finish this one, and to do no more than that."""
    if decided.is_repeated:
        return decided.rollback if decided.rollback.number else None
    contexts = tuple(sorted({each.history.context for each in targets}))
    releases = tuple(sorted({each.history.key for each in targets})) if destination.project.selection else ()
    return structs.replace(decided.rollback, contexts=contexts, releases=releases)


def _why_nothing(decided: Undoing) -> str:
    number = decided.rollback.number
    if decided.is_repeated:
        some = first_few(decided.rollback.releases)
        why = f"the last run was a rollback{some and f' of {some}'}, and it is complete"
    elif decided.rollback.started:
        why = f"the releases are already as they were before run {number}"
    else:
        why = f"the releases are already as they were after run {number - 1}"
    return f"there is nothing to roll back: {why}; `moorage history` shows the runs, and --run goes to any of them"
