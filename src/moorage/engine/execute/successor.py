"""Making releases another tool's, before they are forgotten. A killed run may repeat every write in here."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

from moorage.engine.context import Context
from moorage.engine.execute.run import Run
from moorage.engine.plan.model import Created, Successor
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.ssa.ownership import Ownership, manager_for, ownership_of
from moorage.engine.ssa.takeover import handed_over
from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.resources import NAMESPACES
from moorage.kube.retry import retry, unless_forbidden
from moorage.manifest.definition import Json, Ref, annotations_of, labels_of
from moorage.manifest.ordering import HELM_HOOK
from moorage.release.applyset import PART_OF
from moorage.release.helm import STORAGE
from moorage.release.record import Member
from moorage.tasks import all_of


async def hand_over(runs: Sequence[Run]) -> None:
    """No controller's object is created until every release is ready for it, and none is forgotten before that."""
    successors = {run: run.plan.successor for run in runs if run.plan.successor}
    if not successors:
        return
    await all_of(_transfer(*each) for each in successors.items())
    first, successor = next(iter(successors.items()))
    if not any(run.error for run in successors):
        async with first.attempting():
            for _, rank in groupby(successor.objects, lambda each: each.rank):
                await all_of(_create(first.context, each) for each in rank)
    if failed := next((run for run in successors if run.error), None):
        cause = f"release {failed.name}: {failed.error}" if failed.context.in_project else failed.error
        for run in successors:
            run.error, run.has_failed = cause, True


async def _transfer(run: Run, successor: Successor) -> None:
    context, marks = run.context, dict(successor.marked)
    async with run.attempting():
        for body in successor.records:
            await _write(context, STORAGE[body["kind"]], body, successor.manager)
        members = run.inventory.members.values()
        await all_of(retry(partial(_give, context, m, successor.manager, marks.get(m.ref, {}))) for m in members)


async def _give(context: Context, member: Member, manager: str, marks: Json) -> None:
    """One write swaps the release's label for the successor's marks, and gives our fields to its manager."""
    resource, release = context.mapper.readable(member.ref.group_kind, member.version), context.release.id
    if not (resource and (live := await context.client.get(resource, *member.ref[2:], metadata_only=True))):
        return
    ownership, metadata = ownership_of(live, member, release), dict[str, object]()
    if ownership is Ownership.OWNED:
        labels = {PART_OF: None, **marks.get("labels", {})}
        annotations = {} if HELM_HOOK in annotations_of(live) else marks.get("annotations", {})
        if any(labels_of(live).get(key) != value for key, value in labels.items()):
            metadata["labels"] = labels
        if any(annotations_of(live).get(key) != value for key, value in annotations.items()):
            metadata["annotations"] = annotations
    ours = {manager_for(Ownership.BORROWED, release)} | ({MANAGER} if ownership is Ownership.OWNED else set())
    if managed := handed_over(live, ours, manager):
        metadata["managedFields"] = managed
    if metadata:
        metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
        await context.client.patch(resource, *member.ref[2:], {"metadata": metadata}, manager=manager)


async def _create(context: Context, created: Created) -> None:
    ref = Ref.of(created.body)
    resource = context.mapper.discovery.find(*ref.group_kind, created.body["apiVersion"].rpartition("/")[2])
    if not resource:
        raise ClusterError(f"cannot create {ref}: the cluster does not serve {created.body['apiVersion']}")
    if not (created.if_absent and await context.client.get(resource, *ref[2:], metadata_only=True)):
        await _write(context, resource, created.body, created.manager)


async def _write(context: Context, resource: Resource, body: Json, manager: str) -> None:
    """A controller's objects and its records of Helm may be in a namespace that no release has needed."""
    client, ref = context.client, Ref.of(body)
    try:
        if ref.namespace and not await unless_forbidden(client.get(NAMESPACES, "", ref.namespace), True):
            await client.apply(NAMESPACES, NAMESPACES.identify({"metadata": {"name": ref.namespace}}), manager=MANAGER)
        await retry(partial(client.apply, resource, body, manager=manager, metadata_only=True))
    except ClusterError as error:
        raise ClusterError(f"cannot write {ref}: {error}") from None
