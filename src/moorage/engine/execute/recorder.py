"""Storing a run in the release's record: its revision, its content and the inventory."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec

from moorage.engine.context import Context
from moorage.engine.execute.inventory import Inventory
from moorage.engine.plan.model import Plan
from moorage.engine.redact import Redactor
from moorage.errors import ClusterError
from moorage.kube.retry import retry
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.images import containers_in
from moorage.release.record import Record
from moorage.release.revision import Revision, RunDetails

CHANGES_NAMED = 12
IMAGES_NAMED, LONGEST_IMAGE = 8, 200


class Recorder:
    def __init__(
        self, context: Context, plan: Plan, record: Record, inventory: Inventory, run: RunDetails | None
    ) -> None:
        if record.version != plan.based_on:
            raise ClusterError(f"release {plan.release.name} has changed since the plan was made; plan it again")
        self.record, self.run = record if record.project == plan.project else record.without_runs(), run
        self._context, self._plan, self._inventory = context, plan, inventory
        self._is_revising = False
        self._deployer = plan.deployer
        self._saving = asyncio.Lock()

    async def begin(self) -> None:
        """Store the inventory as intended and, if the plan makes one, its revision as pending."""
        plan, tasks, fields = self._plan, self._context.tasks, dict[str, Any]()
        pending = tasks.spawn(self._pending()) if plan.operation else None
        if plan.helm and plan.operation:
            contents = {each.digest: await self._context.store.put(content) for each, content in plan.helm.earlier}
            self.record = replace(
                self.record, revisions=tuple(each for each, _ in plan.helm.earlier), contents=contents
            )
        if plan.content:
            fields["contents"] = {**self.record.contents, plan.digest: await self._context.store.put(plan.content)}
        if pending:
            revision = await pending
            earlier = list(self.record.revisions)
            if earlier and earlier[-1].number == revision.number:  # a retry, which finds the changes made already
                first = earlier.pop()
                run = first.run or revision.run
                revision = msgspec.structs.replace(revision, changes=first.changes, changed=first.changed, run=run)
            fields["revisions"] = (*map(_ended, earlier), revision)
        if fields:
            await self._save(replicas=plan.replicas, leaving=plan.leaving, **fields)
            self._is_revising = bool(plan.operation)
        else:  # a repair may need no write to the record, which the drifted webhook could block
            await self.cover()

    async def cover(self, *refs: Ref) -> None:
        """Store the inventory, unless the stored one already covers these members, or all if none is named."""
        async with self._saving:
            if not self._inventory.is_covered_by(self.record.inventory, refs):
                await self._save()

    async def end(self, result: str, on_refusal: Callable[[ClusterError], object] | None = None) -> None:
        self._inventory.close()
        record, fields = self.record, dict[str, Any]()
        if self._is_revising:
            *earlier, latest = record.revisions
            fields["revisions"] = (*earlier, msgspec.structs.replace(latest, result=result))
        if record.leaving and result == "deployed" and self._plan.is_whole:
            fields["leaving"] = ()
        if self._deployer and result == "deployed" and self._plan.is_whole:
            self._deployer = msgspec.structs.replace(self._deployer, tentative=False)
        if record.deleted and self._is_revising and result == "deployed" and not self._plan.erases_record:
            fields["deleted"] = None
        is_damaged = record.version and not record.inventory_blob
        has_joined = (record.project, record.deployer) != (self._plan.project, self._deployer)
        if fields or is_damaged or has_joined or self._inventory.members != record.inventory:
            await retry(lambda: self._save(**fields), on_refusal)

    async def forget_history(self) -> None:
        """Leave only what a delete has kept, and the last content, whose passwords the volumes may still need."""
        record = self.record
        deleted = record.contents[record.latest.digest] if record.latest else record.deleted
        self._inventory.settle_adoptions()
        await self._save(revisions=(), replicas=(), leaving=(), deleted=deleted)

    async def histories_once_deleted(self) -> list[tuple[Revision, ...]]:
        """Return what another record is to remember of this one, which the plan is to delete."""
        last = msgspec.structs.replace(await self._pending(), result="deployed")
        revisions = (*map(_ended, self.record.revisions), last)
        own = tuple(msgspec.structs.replace(each, changed=(), images=()) for each in revisions)
        return [*self.record.deleted_releases, own]

    async def note_deleted(self, histories: Sequence[tuple[Revision, ...]]) -> None:
        """Remember other releases' histories. A new record stores them with its first revision."""
        self.record = self.record.with_deleted(histories)
        if self.record.version:
            self.record = await self._context.store.save(self.record)

    async def _pending(self) -> Revision:
        by = await self._context.tasks.once("user", self._context.client.whoami)
        return _revision(self._plan, by, _images(self._plan, self._context.redactor), self.run)

    async def _save(self, **fields: Any) -> None:
        fields |= {"project": self._plan.project, "deployer": self._deployer}
        record = replace(self.record, inventory=dict(self._inventory.members), **fields)
        self.record = await self._context.store.save(record.trimmed(self._context.options.keep_revisions))


def _ended(revision: Revision) -> Revision:
    """Mark a revision that is still pending as interrupted, since its run was killed."""
    return msgspec.structs.replace(revision, result="interrupted") if revision.result == "pending" else revision


def _revision(plan: Plan, by: str, images: tuple[str, ...], run: RunDetails | None) -> Revision:
    acting = [o for o in plan.outcomes if o.action]
    return Revision(
        release=plan.release.name,
        namespace=plan.release.namespace,
        number=plan.revision,
        operation=plan.operation,
        result="pending",
        by=by,
        at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        objects=sum(o.action not in ("delete", "keep") for o in acting),
        changes=dict(Counter(str(o.action) for o in acting)),
        changed=tuple([f"{o.action} {o.ref}" for o in acting if o.action and o.action.writes][:CHANGES_NAMED]),
        digest=plan.digest,
        source=plan.source,
        charts=plan.charts,
        images=images,
        run=run,
    )


def _images(plan: Plan, redactor: Redactor) -> tuple[str, ...]:
    """Return the first images that the plan's objects name, apart from hooks. Listings show them, so none is secret."""
    lasting = (step.desired for step in plan.steps if not step.desired.policy.hook and step.ref.group_kind != kinds.CRD)
    images = {container["image"] for each in lasting for container in containers_in(each.body)}
    return tuple(redactor.value(image, "image")[:LONGEST_IMAGE] for image in sorted(images)[:IMAGES_NAMED])
