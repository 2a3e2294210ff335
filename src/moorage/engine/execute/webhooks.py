"""Making sure that a webhook answers, with one dry-run, before the objects that it matches are written."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection

from moorage.engine.context import Clock, Context
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.ssa.request import Desired, new_object
from moorage.errors import ClusterError
from moorage.kube.refusals import classify
from moorage.kube.resources import PODS
from moorage.kube.retry import retry
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, mapping_at

SETTLE = 0.15  # a dry-run that the server handles before it has loaded a new configuration proves nothing


class WebhookProbe:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._written: dict[Ref, float] = {}
        self._answering: set[Ref] = set()
        self._locks: defaultdict[Ref, asyncio.Lock] = defaultdict(asyncio.Lock)

    def written(self, ref: Ref) -> None:
        if ref.group_kind in kinds.WEBHOOKS:
            self._written[ref] = self._clock.now()

    async def until_answering(
        self,
        context: Context,
        desired: Desired,
        webhooks: Collection[Ref],
        on_refusal: Callable[[ClusterError], object],
    ) -> None:
        """Return once these configurations answer. The first object's probe counts for all the others."""
        for webhook in sorted(webhooks):
            async with self._locks[webhook]:
                if webhook in self._answering:
                    continue
                newest = max(self._written.get(each, -SETTLE) for each in webhooks)
                await asyncio.sleep(newest + SETTLE - self._clock.now())
                if await retry(lambda: _probe(context, desired), on_refusal):
                    self._answering.update(webhooks)


async def _probe(context: Context, desired: Desired) -> bool:
    """Whether the dry-runs succeeded. A refusal for another reason is left for the real write to report."""
    client, body = context.client, new_object(desired, context.release.id)
    calls = [client.apply(desired.resource, body, manager=MANAGER, dry_run=True, metadata_only=True)]
    if pod := _sample_pod(desired):
        calls.append(client.create(PODS, pod, dry_run=True))
    refusals = [r for r in await asyncio.gather(*calls, return_exceptions=True) if isinstance(r, BaseException)]
    for refusal in refusals:
        if not isinstance(refusal, ClusterError) or classify(refusal).is_transient:
            raise refusal
    return not refusals


def _sample_pod(desired: Desired) -> Json | None:
    template = kinds.pod_template(desired.ref.group_kind, desired.body)
    if not template or desired.ref.group_kind == kinds.POD:
        return None
    marks = {key: mapping_at(template, "metadata", key) for key in ("labels", "annotations")}
    metadata = {"generateName": "moorage-probe-", "namespace": desired.ref.namespace, **marks}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")}
