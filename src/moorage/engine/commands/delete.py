"""`delete`: remove a release's objects in reverse order and then its record, or only the record."""

from dataclasses import replace
from functools import partial

from moorage.engine.commands.inputs import no_such_release
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.desired import Inputs
from moorage.errors import MoorageError
from moorage.kube.resources import LEASES
from moorage.messages import Message
from moorage.release.applyset import parent_name
from moorage.release.record import Record


def delete_request(*, orphan: bool = False, hooks: bool = True, dry_run: bool = False) -> Request:
    recall = partial(to_delete, orphan=orphan, hooks=hooks, dry_run=dry_run)
    return Request("plan" if dry_run else "delete", "orphan" if orphan else "delete", recall)


def pruning_request(apply: Request) -> Request:
    """The delete that follows an apply with --prune-releases. It is for the same caller, and the same saved plan."""

    async def recall(context: Context, record: Record) -> Inputs:
        inputs = await to_delete(context, record, orphan=False, hooks=True, dry_run=apply.is_preview)
        note = Message("it has left the project's file, so it is deleted once the rest has succeeded", "release-pruned")
        return replace(inputs, notes=(note,), is_previewed=True)

    return replace(
        apply, command="plan" if apply.is_preview else "delete", verb="delete", recall=recall, hand_over=False
    )


async def to_orphan(context: Context, record: Record) -> Inputs:
    return await to_delete(context, record, orphan=True, hooks=False, dry_run=False)


async def to_delete(context: Context, record: Record, *, orphan: bool, hooks: bool, dry_run: bool) -> Inputs:
    inputs, (_, namespace, name) = Inputs(), context.release
    # A run that was killed at its very start or end leaves a lock, and perhaps chunks, with no record.
    if not record.version and not await context.client.get(LEASES, namespace, parent_name(name)):
        raise no_such_release(context)
    if record.latest and not orphan:
        try:
            stored = await read_revision(context, record, record.latest)
            stored.expand(context.mapper.discovery, namespace)
            inputs = stored
        except MoorageError as error:
            text = f"deleting in the order that the live objects imply, and with no hooks, since {error}"
            context.events.warn(Message(text, "unreadable-revision"))
    return replace(
        inputs, only=context.options.only, hooks=hooks, is_previewed=dry_run or bool(context.options.confirm)
    )
