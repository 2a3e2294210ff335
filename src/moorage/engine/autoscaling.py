"""Leaving `replicas` to a HorizontalPodAutoscaler that the definitions lack."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from moorage.engine.goals import Goal
from moorage.engine.refusals import is_forbidden
from moorage.engine.session import Session
from moorage.engine.ssa.ignored import REPLICAS, scale_target
from moorage.errors import ClusterError, InputError
from moorage.kube.resources import AUTOSCALERS
from moorage.manifest.definition import Json, Ref, mappings_at
from moorage.manifest.markers import policy_of
from moorage.manifest.paths import value_at

AUTOSCALED = "+autoscaled"  # ends a digest, so that the count is looked at again once the autoscaler is gone


class Autoscalers:
    """`spare` holds the members that the run is to prune."""

    def __init__(self, session: Session, spare: Collection[Ref], rolling_back: bool) -> None:
        self._session, self._spare, self._rolling_back = session, set(spare), rolling_back
        self._lists: dict[str, asyncio.Task[list[Json]]] = {}

    async def allow_for(self, goal: Goal, live: Json) -> Goal:
        """The goal, with `replicas` yielded if an autoscaler has the last word on it."""
        defined, namespace = value_at(goal.definition.body, REPLICAS), goal.ref.namespace
        if value_at(live, REPLICAS) in (None, defined) or REPLICAS in goal.ignored:
            return goal
        if namespace not in self._lists:
            self._lists[namespace] = self._session.spawn(self._list(namespace))
        at_work = [each for each in await self._lists[namespace] if scale_target(each) == goal.ref]
        yielding = replace(goal, ignored=(*goal.ignored, REPLICAS))
        if not all(map(self._is_leaving, at_work)):
            return replace(yielding, digest=goal.digest + AUTOSCALED)
        # Only a count that is asked for now replaces a departing autoscaler's: an old revision's is out of date.
        return yielding if at_work and (self._rolling_back or defined is None) else goal

    def _is_leaving(self, autoscaler: Json) -> bool:
        ref = Ref.of(autoscaler)
        owners = {  # KEDA makes one for each ScaledObject
            Ref(owner["apiVersion"].rpartition("/")[0], owner["kind"], ref.namespace, owner["name"])
            for owner in mappings_at(autoscaler, "metadata", "ownerReferences")
        }
        with suppress(InputError):
            return bool({ref, *owners} & self._spare) and not policy_of(autoscaler).keep_on_prune
        return False

    async def _list(self, namespace: str) -> list[Json]:
        try:
            return await self._session.client.list(AUTOSCALERS, namespace)
        except ClusterError as error:
            if is_forbidden(error):
                return []
            raise
