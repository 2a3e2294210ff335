"""Carrying out one step: the writes that bring an object to its definition."""

from collections.abc import Awaitable, Callable, Collection, Set
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from moorage.engine.execute.deleter import until_gone
from moorage.engine.execute.run import Run
from moorage.engine.execute.webhooks import WebhookProbe
from moorage.engine.observe.dryrun import DryRunner, try_create
from moorage.engine.observe.update import stale_versions
from moorage.engine.plan.actions import conforming, from_dry_run
from moorage.engine.plan.guard import Purpose
from moorage.engine.plan.model import Step
from moorage.engine.plan.replacement import resize_patch
from moorage.engine.results import Action
from moorage.engine.ssa.additions import with_controllers_restored
from moorage.engine.ssa.ignored import REPLICAS
from moorage.engine.ssa.managers import applied_by, entries, entries_without
from moorage.engine.ssa.ownership import (
    BUILT_INTO_NAMESPACES,
    Ownership,
    is_left_by_helm,
    is_terminating,
    not_ours,
    ownership_of,
    uid_of,
)
from moorage.engine.ssa.request import ApplyRequest, Desired, apply_request
from moorage.engine.ssa.takeover import Takeover
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.refusals import Cause, classify
from moorage.kube.resources import CLAIMS
from moorage.kube.retry import retry, unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, labels_of
from moorage.manifest.paths import value_at, with_value
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

T = TypeVar("T")

# An apply ignores the resourceVersion if it creates the object. No object has version 1, so it means "only if absent".
ONLY_IF_ABSENT = "1"
SETTLING = 5.0  # seconds for the server to load a changed policy or schema, or to see that an address or quota is free
_LAGGING = (Cause.DENIED, Cause.QUOTA, Cause.TAKEN, Cause.OTHER)
_BY_SCHEMA = (Cause.MALFORMED, Cause.INVALID, Cause.IMMUTABLE, Cause.NOT_FOUND)
_VERSION = ("metadata", "resourceVersion")
_REPLICAS = ("spec", "replicas")


class Writer:
    def __init__(self, run: Run, probe: WebhookProbe, homes: Set[str], changing_crds: Set[str]) -> None:
        """`homes` holds the namespaces of the run's releases, and `changing_crds` the CRDs that it updates."""
        self._run, self._context, self._inventory, self._progress = run, run.context, run.inventory, run.progress
        self._client, self._id = run.context.client, run.context.release.id
        self._probe, self._homes, self._changing_crds = probe, homes, changing_crds

    async def checked(self, step: Step) -> Step:
        """Check a deferred step again, now that its prerequisites hold, and return it as it turns out."""
        if step.desired.resource.plural and not (step.deferred and not step.is_new):
            return step
        run, began = self._run, self._context.clock.now()

        async def check() -> Step:
            desired = replace(step.desired, resource=await self._context.mapper.resolve(step.desired.resource))
            runner = DryRunner(self._context, self._inventory.members, run.dropped, run.command == "rollback")
            found = from_dry_run(await runner.update(desired), run.guard)
            if found.refusal:
                self._progress.add(replace(self._progress.outcomes[step.ref], notes=found.notes))
                is_passing = found.refusal.is_transient or self._is_lagging(
                    desired, found.refusal.cause, began, _LAGGING
                )
                raise (Unreachable if is_passing else ClusterError)(found.refusal.message)
            if step.live and not found.live and self._is_lagging(desired, Cause.NOT_FOUND, began, ()):
                raise Unreachable(f"{desired.resource.api_version} is not served yet")
            return found

        step = await self._retry(step.ref, check)
        if step.member:
            self._inventory.confirm(step.member)
        outcome = self._progress.outcomes[step.ref]
        self._progress.add(replace(outcome, action=step.action, changes=step.changes, notes=step.notes))
        return step

    async def write(self, step: Step, *, webhooks: Collection[Ref], priority: int, afresh: bool) -> Json:
        """Write the object and return the server's reply. `afresh` first deletes what an earlier attempt left."""
        desired, ref, live, informers = step.desired, step.ref, step.live, self._run.informers
        if webhooks:
            await self._probe.until_answering(self._context, desired, webhooks, partial(self._progress.retrying, ref))
        if ref.group_kind in kinds.RUN_ONCE:  # a Job may finish and be removed before a later watch would start
            with suppress(ClusterError):
                await informers.of(informers.members(desired.resource), ref.namespace)
        purpose = Purpose.HOOK if desired.policy.hook else Purpose.RETRY if afresh else None
        purpose = purpose or (Purpose.REPLACE if step.action is Action.REPLACE else None)
        if purpose or is_terminating(live):
            live = await self._remove_old(step, purpose)
        defines_count = value_at(desired.body, _REPLICAS) is not None
        if step.orphans and (REPLICAS in desired.ignored or not defines_count):  # or the new set would delete pods
            body = with_value(desired.body, _REPLICAS, value_at(step.live, _REPLICAS))
            step = replace(step, desired=replace(desired, definition=desired.definition.with_body(body)))
        is_first = self._inventory.sending(ref)
        try:
            live = await self._apply(step, live, priority, _LAGGING if step.deferred or purpose else ())
        except ClusterError:
            if is_first and await self._was_never_made(desired):
                self._inventory.never_made(ref)
            raise
        self._probe.written(ref)
        if step.orphans and not defines_count:
            await self._disown_replicas(desired, live)
        return live

    async def _disown_replicas(self, desired: Desired, live: Json) -> None:
        """Take `replicas` out of our managedFields. The next apply would otherwise reset it as a dropped field."""
        path = f"/metadata/managedFields/{entries(live).index(applied_by(live))}/fieldsV1/f:spec/f:replicas"
        with suppress(ClusterError):  # the plan of that apply would show the change
            reply = await self._client.patch(desired.resource, *desired.ref[2:], [{"op": "remove", "path": path}])
            self._inventory.confirm(conforming(desired, reply, Ownership.OWNED, self._id))

    async def relabel(self, member: Member) -> None:
        """Give an object this release's label. With an old one, deleting the release that it left would delete it."""

        async def attempt() -> None:
            resource = self._context.mapper.readable(member.ref.group_kind, member.version)
            live = resource and await self._client.get(resource, member.namespace, member.name, metadata_only=True)
            if resource and live and labels_of(live).get(PART_OF, member.moved_from) == member.moved_from:
                metadata = {"resourceVersion": value_at(live, _VERSION), "labels": {PART_OF: self._id}}
                await self._client.patch(resource, member.namespace, member.name, {"metadata": metadata})

        await retry(attempt)

    async def _remove_old(self, step: Step, purpose: Purpose | None) -> Json | None:
        """Delete the live object for that purpose, or wait for it to go. Returns it if it stays, to be updated."""
        desired, ref = step.desired, step.ref
        live = await self._retry(ref, lambda: self._read(desired))
        if live and is_terminating(live):
            await until_gone(self._progress, self._run.informers, desired.resource, live)
            return None
        if not (live and purpose):
            return live
        await self._check_ownership(desired, live)
        await self._retry(ref, lambda: try_create(self._context, desired, live))
        for resize in step.resizes:
            await self._retry(
                ref, partial(self._client.patch, CLAIMS, ref.namespace, resize.claim, resize_patch(resize))
            )
        keep = await self._run.deleter_for(desired, purpose, orphans=step.orphans).delete(
            desired.resource, ref, wait=True
        )
        if keep and (purpose is Purpose.REPLACE or ref.group_kind in kinds.RUN_ONCE):
            raise ClusterError(f"cannot be made afresh: {keep.reason}")
        return await self._retry(ref, lambda: self._read(desired)) if keep else None

    async def _apply(self, step: Step, known: Json | None, priority: int, lagging: Collection[Cause]) -> Json:
        """Apply the object. The first attempt sends what the plan saw as a precondition, and later ones read afresh."""
        desired, attempts, began = step.desired, 0, self._context.clock.now()
        takeover = step.takeover or Takeover()

        async def attempt() -> Json:
            nonlocal attempts, takeover
            attempts += 1
            live = known if attempts == 1 else await self._read(desired)
            if live and not known and desired.policy.write == "if-absent":  # someone has created it since the plan
                self._inventory.confirm(conforming(desired, live, self._ownership(live), self._id))
                return live
            ownership = await self._check_ownership(desired, live) if live else Ownership.OWNED
            request = apply_request(desired, live, ownership, self._id, takeover)
            if guarded := not live and not self._is_expected(step.ref):
                request = request._replace(body=with_value(request.body, _VERSION, ONLY_IF_ABSENT))
            try:
                if live:
                    reply = await self._update(desired, request, live, takeover.stale, priority)
                else:
                    reply = await self._send(desired, request, priority)
            except ApiError as error:
                refusal = classify(error)
                if live and (stale := {*await stale_versions(self._context, live, error)} - {*takeover.stale}):
                    takeover = takeover._replace(stale=(*takeover.stale, *stale))  # this run has changed the CRD
                    return await attempt()
                appeared = guarded and (
                    refusal.cause is Cause.CONFLICT or ("metadata", "resourceVersion") in refusal.fields
                )
                was_remade = live and ("metadata", "uid") in refusal.fields
                if attempts == 1 and (appeared or was_remade):  # someone made it since it was read
                    return await attempt()
                if appeared or was_remade or self._is_lagging(desired, refusal.cause, began, lagging):
                    raise Unreachable(refusal.message) from None
                raise
            ownership = Ownership.OWNED if ownership is Ownership.FOREIGN else ownership
            self._inventory.confirm(conforming(desired, reply, ownership, self._id))
            return reply

        return await self._retry(step.ref, attempt)

    async def _update(
        self, desired: Desired, request: ApplyRequest, live: Json, stale: Collection[str], priority: int
    ) -> Json:
        taken = await self._set_managers(desired, live, request.takeover, priority) if request.takeover else live
        body = with_value(request.body, ("metadata", "uid"), uid_of(live))
        if request.pinned:
            body = with_value(body, _VERSION, value_at(taken, _VERSION))
        try:
            reply = await self._send(desired, request._replace(body=body), priority)
        except ClusterError as error:
            if request.takeover and not classify(error).is_transient:  # or every later apply would remove those fields
                with suppress(ClusterError):
                    await self._set_managers(desired, taken, entries_without(live, stale), priority)
            raise

        async def restore_controllers() -> None:  # it reads afresh, since a status update may follow the apply at once
            now = await self._read(desired)
            if now and (managed := with_controllers_restored(taken, now, request.extended)):
                await self._set_managers(desired, now, managed, priority)

        if with_controllers_restored(taken, reply, request.extended):
            await retry(restore_controllers)
        return reply

    async def _set_managers(self, desired: Desired, live: Json, managed: list[Json], priority: int) -> Json:
        metadata = {"resourceVersion": value_at(live, _VERSION), "managedFields": managed}
        return await self._client.patch(desired.resource, *desired.ref[2:], {"metadata": metadata}, priority=priority)

    def _send(self, desired: Desired, request: ApplyRequest, priority: int) -> Awaitable[Json]:
        """This is no coroutine, and nor is `_retry`, since each of a large release's writes would hold its frame."""
        metadata_only = not desired.needs_status
        return self._client.apply(
            desired.resource, request.body, manager=request.manager, metadata_only=metadata_only, priority=priority
        )

    def _is_lagging(self, desired: Desired, cause: Cause, since: float, causes: Collection[Cause]) -> bool:
        """Whether the refusal may come from a change that the server has yet to load. No status shows when it has."""
        crd = f"{desired.resource.plural}.{desired.ref.group}"
        is_by_old_schema = cause in _BY_SCHEMA and crd in self._changing_crds
        return (cause in causes or is_by_old_schema) and self._context.clock.now() < since + SETTLING

    def _is_expected(self, ref: Ref) -> bool:
        """Whether the run itself may have made the object: a release's Namespace, or what Kubernetes puts in one."""
        is_home = ref.group_kind == kinds.NAMESPACE and ref.name in self._homes
        return is_home or (ref.group_kind, ref.name) in BUILT_INTO_NAMESPACES

    def _ownership(self, live: Json) -> Ownership:
        return ownership_of(live, self._inventory.members.get(Ref.of(live)), self._id)

    async def _check_ownership(self, desired: Desired, live: Json) -> Ownership:
        """Refuse an object that belongs to someone else or, with --adopt, record its adoption before it is written."""
        if (ownership := self._ownership(live)) is Ownership.FOREIGN:
            if not (self._context.options.adopt or is_left_by_helm(live, desired.policy)):
                raise ClusterError(not_ours(live))
            self._inventory.adopt(desired)  # the plan may not have seen the object
            await self._run.recorder.cover(desired.ref)
        return ownership

    async def _was_never_made(self, desired: Desired) -> bool:
        """Whether the object does not exist as ours. An attempt whose reply was lost may have created it."""
        with suppress(ClusterError):
            live = await unless_forbidden(self._read(desired), None)
            return live is None or self._ownership(live) is Ownership.FOREIGN
        return False

    async def _read(self, desired: Desired) -> Json | None:
        live = await self._client.get(desired.resource, *desired.ref[2:])
        self._context.redactor.learn(filter(None, [live]))
        return live

    def _retry(self, ref: Ref, attempt: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return retry(attempt, partial(self._progress.retrying, ref))
