"""Asking the server, by dry-run, what a write would do. Its defaulting and its webhooks are never guessed at."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.engine.catalog import readable
from moorage.engine.diff import changes
from moorage.engine.drafts import Draft, draft
from moorage.engine.goals import Goal
from moorage.engine.managers import applied_by, predecessors
from moorage.engine.ownership import Tenure, tenure_of
from moorage.engine.paths import value_at, with_value
from moorage.engine.refusals import is_forbidden, is_immutable
from moorage.engine.results import Action
from moorage.engine.session import Session
from moorage.engine.steps import Step, at_a_glance, conforming, left_alone
from moorage.engine.yielding import REPLICAS, scale_target
from moorage.errors import ClusterError, InputError
from moorage.kube.errors import ApiError
from moorage.kube.resources import AUTOSCALERS
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig
from moorage.manifest.markers import policy_of

TRIES = 4  # against an object that changes between reading it and the dry-run


class Trials:
    def __init__(self, session: Session) -> None:
        self._session, self._client, self._id = session, session.client, session.store.id
        self._autoscalers: dict[str, asyncio.Task[set[Ref | None]]] = {}

    async def assess(self, goal: Goal) -> Step:
        """The step for an object whose conformance is in doubt. A refusal is part of the step, not raised."""
        member, live = self._session.record.inventory.get(goal.ref), None
        try:
            for last in (*[False] * (TRIES - 1), True):
                resource = readable(self._session.discovery, goal.ref.group_kind, goal.resource.version)
                live = await self._client.get(resource or goal.resource, goal.ref.namespace, goal.ref.name)
                if (step := at_a_glance(goal, live, member, self._id)) or live is None:
                    return step or Step(goal, Action.CREATE)
                if _is_switched_off(live):
                    return left_alone(goal, live, member)
                if step := await self._try_update(await self._under_autoscaler(goal, live), live, last):
                    return step
        except ClusterError as error:
            tenure = tenure_of(live, member, self._id) if live else Tenure.OURS
            return Step(goal, Action.UPDATE, live, tenure, error=error)
        raise AssertionError("the last try always decides")

    async def try_create(self, goal: Goal) -> None:
        """Raise if the server would refuse it as a new object. Validation comes before the check for a namesake."""
        try:
            await self._client.create(goal.resource, draft(goal, None, Tenure.OURS, self._id).body, dry_run=True)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise

    async def _try_update(self, goal: Goal, live: Json, last: bool) -> Step | None:
        member = self._session.record.inventory.get(goal.ref)
        tenure = tenure_of(live, member, self._id)
        request = draft(goal, live, tenure, self._id)
        step = Step(goal, Action.UPDATE, live, tenure, notes=_adoption(live, tenure))
        unchanged = replace(step, action=Action.UNCHANGED, member=conforming(goal, live, tenure, self._id))
        same_definition = member is not None and member.digest == goal.digest
        try:
            after = await self._dry_run(goal, request, live)
        except ClusterError as error:
            visible = changes(live, request.body, subset=True)
            if not visible and (same_definition or tenure is Tenure.BORROWED):
                return _without_evidence(unchanged)
            step = replace(step, changes=visible, error=error)
            return await self._try_replace(step) if is_immutable(error) else step
        if dig(after, "metadata", "resourceVersion") != dig(live, "metadata", "resourceVersion") and not last:
            return None
        if found := changes(live, after):
            return replace(step, changes=found)
        if applied_by(after, request.manager).get("fieldsV1") == applied_by(live, request.manager).get("fieldsV1"):
            return unchanged
        if same_definition or tenure is Tenure.BORROWED:
            return _without_evidence(unchanged)
        return replace(step, notes=("no value changes, only which fields the release manages",))

    async def _dry_run(self, goal: Goal, request: Draft, live: Json) -> Json:
        body, strategy = request.body, request.strategy
        if strategy:  # the takeover cannot be dry-run, so all else is checked under the live strategy
            body = with_value(body, strategy, value_at(live, strategy))
        after = await self._client.apply(goal.resource, body, manager=request.manager, dry_run=True)
        return with_value(after, strategy, value_at(request.body, strategy)) if strategy else after

    async def _try_replace(self, step: Step) -> Step:
        goal, options = step.goal, self._session.options
        try:
            await self.try_create(goal)
        except ClusterError as invalid:
            return replace(step, error=invalid)
        needs = [] if options.allow_replace or goal.policy.allow_replace else ["--allow-replace"]
        if goal.ref.group_kind in (kinds.CLAIM, kinds.VOLUME) and not (
            options.prune_volumes or goal.policy.prune_volume
        ):
            needs.append("--prune-volumes")
        if goal.ref.group_kind in (kinds.NAMESPACE, kinds.CRD):
            return replace(step, notes=("replacing it would delete all that it holds, so moorage never does",))
        if needs:
            return replace(step, notes=(f"use {' and '.join(needs)} to delete it and create it again",))
        return replace(step, action=Action.REPLACE, error=None, notes=(*step.notes, "an immutable field changed"))

    async def _under_autoscaler(self, goal: Goal, live: Json) -> Goal:
        """The goal, with `replicas` yielded if an autoscaler that the definitions lack is at work on it."""
        if value_at(live, REPLICAS) in (None, value_at(goal.definition.body, REPLICAS)) or REPLICAS in goal.ignored:
            return goal
        namespace = goal.ref.namespace
        if namespace not in self._autoscalers:
            self._autoscalers[namespace] = self._session.spawn(self._scale_targets(namespace))
        if goal.ref not in await self._autoscalers[namespace]:
            return goal
        # Another digest, so that the count is looked at again once that autoscaler is gone.
        return replace(goal, ignored=(*goal.ignored, REPLICAS), digest=f"{goal.digest}+autoscaled")

    async def _scale_targets(self, namespace: str) -> set[Ref | None]:
        try:
            return set(map(scale_target, await self._client.list(AUTOSCALERS, namespace)))
        except ClusterError as error:
            if is_forbidden(error):
                return set()
            raise


def _without_evidence(step: Step) -> Step:
    """Some declared fields are right without being ours, so our stamp would not show an edit to them."""
    return replace(step, member=msgspec.structs.replace(step.member, stamp="")) if step.member else step


def _is_switched_off(live: Json) -> bool:
    with suppress(InputError):
        return policy_of(live).write == "never"
    return False


def _adoption(live: Json, tenure: Tenure) -> tuple[str, ...]:
    if tenure is not Tenure.FOREIGN:
        return ()
    tools = " and ".join(predecessors(live))
    return (f"adopted: fields that {tools} set and the definition lacks are removed" if tools else "adopted",)
