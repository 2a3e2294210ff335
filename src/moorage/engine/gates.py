"""Making sure that a webhook answers, with one dry-run, before the objects that it matches are written."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection

from moorage.engine.drafts import draft
from moorage.engine.goals import Goal
from moorage.engine.refusals import is_transient, is_unanswered, persist
from moorage.engine.session import Session
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.ssa.ownership import Tenure
from moorage.errors import ClusterError
from moorage.kube.resources import PODS
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, mapping_at

SETTLE = 0.15  # a dry-run that the server handles before it has loaded a new configuration proves nothing


class Gates:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._written: dict[Ref, float] = {}
        self._open: set[Ref] = set()
        self._turns: defaultdict[Ref, asyncio.Lock] = defaultdict(asyncio.Lock)

    def written(self, ref: Ref) -> None:
        if ref.group_kind in kinds.WEBHOOKS:
            self._written[ref] = self._session.now()

    async def enter(self, goal: Goal, webhooks: Collection[Ref], on_refusal: Callable[[ClusterError], object]) -> None:
        """Return once these configurations answer. The first object to come finds out for all the others."""
        for webhook in sorted(webhooks):
            async with self._turns[webhook]:
                if webhook in self._open:
                    continue
                newest = max(self._written.get(each, -SETTLE) for each in webhooks)
                await asyncio.sleep(newest + SETTLE - self._session.now())
                if await persist(lambda: self._probe(goal), on_refusal):
                    self._open.update(webhooks)

    async def _probe(self, goal: Goal) -> bool:
        """Whether the calls went through. A refusal for another reason is left for the real write to report."""
        client, body = self._session.client, draft(goal, None, Tenure.OURS, self._session.store.id).body
        calls = [client.apply(goal.resource, body, manager=MANAGER, dry_run=True, metadata_only=True)]
        if pod := _sample_pod(goal):
            calls.append(client.create(PODS, pod, dry_run=True))
        refusals = [r for r in await asyncio.gather(*calls, return_exceptions=True) if isinstance(r, BaseException)]
        for refusal in refusals:
            if not isinstance(refusal, ClusterError) or is_unanswered(refusal) or is_transient(refusal):
                raise refusal
        return not refusals


def _sample_pod(goal: Goal) -> Json | None:
    template = kinds.pod_template(goal.ref.group_kind, goal.definition.body)
    if not template or goal.ref.group_kind == kinds.POD:
        return None
    marks = {key: mapping_at(template, "metadata", key) for key in ("labels", "annotations")}
    metadata = {"generateName": "moorage-probe-", "namespace": goal.ref.namespace, **marks}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")}
