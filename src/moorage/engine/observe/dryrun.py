"""Asking the server by dry-run what a write would do, so that its defaults and webhooks need no guessing."""

import asyncio
from collections.abc import Mapping, Set

from moorage.engine.context import Context
from moorage.engine.observe.dependants import read_dependants
from moorage.engine.observe.update import UpdateDryRun
from moorage.engine.plan import autoscaling, replacement
from moorage.engine.plan.actions import from_inventory, is_switched_off
from moorage.engine.plan.model import Resize
from moorage.engine.plan.observed import DryRun
from moorage.engine.ssa.ownership import ownership_of
from moorage.engine.ssa.request import Desired, new_object
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, Refusal, classify
from moorage.kube.resources import AUTOSCALERS, CLAIMS, QUOTAS
from moorage.kube.retry import unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, mapping_at
from moorage.release.record import Member

TRIES = 4  # an object may change between its read and its dry-run


class DryRunner:
    """Makes the dry-runs of one release. `dropped` holds the members that the run is to prune."""

    def __init__(self, context: Context, members: Mapping[Ref, Member], dropped: Set[Ref], rolling_back: bool) -> None:
        self._context, self._client, self._id = context, context.client, context.release.id
        self._members, self._dropped, self._rolling_back = members, dropped, rolling_back
        self._autoscalers: dict[str, asyncio.Task[list[Json]]] = {}

    async def update(self, desired: Desired) -> DryRun:
        """Dry-run the update of one object. A refusal is returned in the result, and is not raised."""
        member, live, tried = self._members.get(desired.ref), None, desired
        if desired.ref.group_kind == kinds.DEPLOYMENT and dig(desired.body, "spec", "replicas") is None:
            self._autoscalers_in(desired.ref.namespace)  # start early, since the live count is sure to differ
        try:
            for _ in range(TRIES):
                live = await self._read(desired)
                if not live or from_inventory(desired, live, member, self._id) or is_switched_off(live):
                    return DryRun(desired, live)
                tried = await self._under_autoscalers(desired, live)
                after, takeover = await UpdateDryRun(
                    self._context, tried, live, ownership_of(live, member, self._id)
                ).run()
                if dig(after, "metadata", "resourceVersion") == dig(live, "metadata", "resourceVersion"):
                    break
            return DryRun(tried, live, after, takeover)
        except ClusterError as error:
            refusal = classify(error)
        if live and refusal.cause is Cause.IMMUTABLE:
            return await self._replacement(tried, live, refusal)
        return DryRun(tried, live, refusal=refusal)

    async def delete(self, member: Member) -> Refusal | None:
        try:
            if resource := self._context.mapper.readable(member.ref.group_kind, member.version):
                await self._client.delete(resource, member.namespace, member.name, dry_run=True)
        except ClusterError as error:
            return classify(error)
        return None

    async def _replacement(self, desired: Desired, live: Json, refusal: Refusal) -> DryRun:
        try:
            await try_create(self._context, desired, live)
            resizes = await self._resizes(desired)
            dependants = await read_dependants(self._context, self._members, {desired.ref})
        except ClusterError as error:
            return DryRun(desired, live, refusal=refusal, successor=classify(error))
        return DryRun(desired, live, refusal=refusal, dependants=dependants, resizes=resizes)

    async def _resizes(self, desired: Desired) -> tuple[Resize, ...]:
        if desired.ref.group_kind != kinds.STATEFUL_SET or not dig(desired.body, "spec", "volumeClaimTemplates"):
            return ()
        namespace = desired.ref.namespace
        resizes = tuple(replacement.resizes(desired.body, await self._client.list(CLAIMS, namespace)))
        for resize in resizes:
            await self._client.patch(CLAIMS, namespace, resize.claim, replacement.resize_patch(resize), dry_run=True)
        return resizes

    async def _read(self, desired: Desired) -> Json | None:
        ref, wanted = desired.ref, desired.resource
        resource = self._context.mapper.readable(ref.group_kind, wanted.version) or wanted
        live = await self._client.get(resource, ref.namespace, ref.name)
        if live is None and resource.version != wanted.version:  # this run may have changed what its CRD serves
            live = await self._client.get(wanted, ref.namespace, ref.name)
        self._context.redactor.learn(filter(None, [live]))  # a pod may yet log the values that are being replaced
        return live

    async def _under_autoscalers(self, desired: Desired, live: Json) -> Desired:
        if not autoscaling.may_be_autoscaled(desired, live):
            return desired
        autoscalers = await self._autoscalers_in(desired.ref.namespace)
        return autoscaling.under(autoscalers, desired, self._dropped, self._rolling_back)

    def _autoscalers_in(self, namespace: str) -> asyncio.Task[list[Json]]:
        if namespace not in self._autoscalers:
            listing = unless_forbidden(self._client.list(AUTOSCALERS, namespace), list[Json]())
            self._autoscalers[namespace] = self._context.tasks.spawn(listing)
        return self._autoscalers[namespace]


async def try_create(context: Context, desired: Desired, old: Json | None = None) -> None:
    """Raise if the server would refuse to create the object, even once the `old` one has been deleted."""
    body = new_object(desired, context.release.id)
    if old:
        body = replacement.without_addresses_of(old, body)
    try:
        await context.client.create(desired.resource, body, dry_run=True)
    except ClusterError as error:  # the server checks the quota and the name last, so all else has passed
        refusal = classify(error)
        if replacement.outlasts(refusal, old) if old else refusal.cause is not Cause.ALREADY_EXISTS:
            raise
        if old and refusal.cause is Cause.QUOTA:  # the server names only the first quota that is full
            quotas = await unless_forbidden(context.client.list(QUOTAS, desired.ref.namespace), list[Json]())
            if message := next(replacement.overdrawn(quotas, old, body), None):
                raise ApiError(403, "Forbidden", message, known_cause=Cause.QUOTA) from None
    await _check_cluster_ips(context, body)


async def _check_cluster_ips(context: Context, body: Json) -> None:
    """Raise if another Service has a cluster IP that this one asks for. A dry-run checks only the node ports."""
    if not (resource := context.mapper.discovery.find("networking.k8s.io", "IPAddress")):
        return
    for address in sorted({each for each in replacement.addresses(body).values() if isinstance(each, str)}):
        found = await unless_forbidden(context.client.get(resource, "", address), None)
        holder = mapping_at(found, "spec", "parentRef")
        if holder and (holder.get("namespace"), holder.get("name")) != Ref.of(body)[2:]:
            message = f"{address} is already allocated to Service {holder.get('namespace')}/{holder.get('name')}"
            raise ApiError(422, "Invalid", message, [{"field": "spec.clusterIP", "message": message}])
