"""Asking the server, by dry-run, what a write would do. Its defaulting and its webhooks are never guessed at."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.engine.autoscaling import AUTOSCALED, Autoscalers
from moorage.engine.catalog import readable
from moorage.engine.drafts import draft
from moorage.engine.goals import Goal
from moorage.engine.refusals import is_immutable, refused_fields
from moorage.engine.rehearsal import Rehearsal
from moorage.engine.replacing import obstacle, takes_claims, try_successor
from moorage.engine.results import Action
from moorage.engine.session import Session
from moorage.engine.ssa.diff import changes, replacement_changes
from moorage.engine.ssa.managers import applied_by, predecessors
from moorage.engine.ssa.ownership import Tenure, tenure_of
from moorage.engine.steps import Step, at_a_glance, conforming, left_alone
from moorage.errors import ClusterError, InputError
from moorage.kube.errors import ApiError
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig
from moorage.manifest.markers import policy_of

TRIES = 4  # against an object that changes between reading it and the dry-run
FIELDS_NAMED = 3


class Trials:
    """`spare` holds the members that the run is to prune."""

    def __init__(self, session: Session, *, spare: Collection[Ref] = (), rolling_back: bool = False) -> None:
        self._session, self._client, self._id = session, session.client, session.store.id
        self._autoscalers = Autoscalers(session, spare, rolling_back)

    async def assess(self, goal: Goal) -> Step:
        """The step for an object whose conformance is in doubt. A refusal is part of the step, not raised."""
        member, live = self._session.record.inventory.get(goal.ref), None
        try:
            for last in (*[False] * (TRIES - 1), True):
                live = await self._read(goal)
                if (step := at_a_glance(goal, live, member, self._id)) or live is None:
                    return step or Step(goal, Action.CREATE)
                if _is_switched_off(live):
                    return left_alone(goal, live, member)
                if step := await self._try_update(await self._autoscalers.allow_for(goal, live), live, last):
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

    async def _read(self, goal: Goal) -> Json | None:
        resource = readable(self._session.discovery, goal.ref.group_kind, goal.resource.version) or goal.resource
        live = await self._client.get(resource, *goal.ref[2:])
        if live is None and resource.version != goal.resource.version:  # this run may have changed what its CRD serves
            live = await self._client.get(goal.resource, *goal.ref[2:])
        if live and goal.ref.group_kind == kinds.SECRET:  # a pod may yet log the values that are being replaced
            self._session.scrub.learn(live)
        return live

    async def _try_update(self, goal: Goal, live: Json, last: bool) -> Step | None:
        member = self._session.record.inventory.get(goal.ref)
        tenure = tenure_of(live, member, self._id)
        request = draft(goal, live, tenure, self._id)
        step = Step(goal, Action.UPDATE, live, tenure, notes=_adoption(live, tenure))
        unchanged = replace(step, action=Action.UNCHANGED, member=conforming(goal, live, tenure, self._id))
        same_definition = member is not None and member.digest.removesuffix(AUTOSCALED) == goal.digest.removesuffix(
            AUTOSCALED
        )
        try:
            after, takeover = await Rehearsal(self._session, goal, live, tenure).run()
        except ClusterError as error:
            visible = changes(live, request.body, subset=True)
            if not visible and (same_definition or tenure is Tenure.BORROWED):
                return _without_evidence(unchanged)
            if is_immutable(error):
                return await self._try_replace(
                    replace(step, changes=replacement_changes(live, request.body), error=error), live
                )
            return replace(step, changes=visible, error=error)
        if dig(after, "metadata", "resourceVersion") != dig(live, "metadata", "resourceVersion") and not last:
            return None
        step = replace(step, takeover=takeover)
        if found := changes(live, after):
            return replace(step, changes=found)
        if applied_by(after, request.manager).get("fieldsV1") == applied_by(live, request.manager).get("fieldsV1"):
            return unchanged
        if same_definition or tenure is Tenure.BORROWED:
            return _without_evidence(unchanged)
        return replace(step, notes=("no value changes, only which fields the release manages",))

    async def _try_replace(self, step: Step, live: Json) -> Step:
        try:
            await try_successor(self._session, step.goal, live)
        except ClusterError as invalid:
            return replace(step, error=invalid)
        if why_not := await obstacle(self._session, step.goal, live):
            return replace(step, notes=(*_culprits(step), why_not))
        loss = ("its claims and their data go with it",) if takes_claims(live) else ()
        return replace(
            step, action=Action.REPLACE, error=None, notes=(*step.notes, "an immutable field changed", *loss)
        )


def _culprits(step: Step) -> tuple[str, ...]:
    """The server may name only a whole template, and a refused plan shows no diff."""
    refused = tuple(f"{'.'.join(path)}." for path in refused_fields(step.error)) if step.error else ()
    paths = [change.path for change in step.changes if change.path.startswith(refused)]
    if len(paths) > FIELDS_NAMED:
        paths[FIELDS_NAMED:] = [f"{len(paths) - FIELDS_NAMED} more"]
    return (f"it differs in {', '.join(paths)}",) if paths else ()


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
    return (f"adopted from {tools}" if tools else "adopted",)
