"""The dry-run of an update, with the fields that it takes over.

A takeover and the apply after it are two requests, which the server cannot dry-run together. So their result is
worked out here, and the server defaults and validates that.
"""

from contextlib import suppress
from typing import NamedTuple

from moorage.engine.drafts import Draft, draft
from moorage.engine.goals import Goal
from moorage.engine.refusals import is_immutable, is_invalid, refused_fields
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import Tenure
from moorage.engine.ssa.takeover import Takeover, added_by_hand, foreseen
from moorage.errors import ClusterError
from moorage.manifest.definition import Json

_NOT_PATCHED = {"apiVersion", "kind", "metadata", "status"}
_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


class Rehearsed(NamedTuple):
    after: Json
    takeover: Takeover


class Rehearsal:
    def __init__(self, session: Session, goal: Goal, live: Json, tenure: Tenure) -> None:
        self._session, self._goal, self._live, self._tenure = session, goal, live, tenure

    async def run(self) -> Rehearsed:
        """Raises the server's refusal if no takeover gets round it."""
        request = self._draft(Takeover())
        try:
            merged = await self._session.client.apply(
                self._goal.resource, request.body, manager=request.manager, dry_run=True
            )
        except ClusterError as error:
            if not is_invalid(error) or self._tenure is Tenure.BORROWED:
                raise
            return await self._clearing_the_way(request, error)
        try:
            return await self._try(Takeover(), merged)
        except ClusterError as error:
            if not is_immutable(error):
                raise
            # The object conforms with these fields in it, so they are no reason to replace it.
            spared = tuple(tuple(f"f:{key}" for key in path) for path in refused_fields(error))
        with suppress(ClusterError):
            return await self._try(Takeover(spared=spared), merged)
        return await self._try(Takeover(spared=((),)), merged)

    async def _clearing_the_way(self, request: Draft, refusal: ClusterError) -> Rehearsed:
        """Seize as few as will do of the fields that were added by hand, such as a port whose number was edited."""
        if request.takeover:
            try:
                return await self._try(Takeover())
            except ClusterError as error:
                refusal = error
        if not is_invalid(refusal) or not (suspects := added_by_hand(self._live, request.body)):
            raise refusal
        try:
            best = await self._try(Takeover(tuple(suspects)))
        except ClusterError:
            raise refusal from None
        for suspect in suspects:
            if fewer := tuple(field for field in best.takeover.seized if field != suspect):
                try:
                    best = await self._try(Takeover(fewer))
                except ClusterError as error:
                    if not is_invalid(error):
                        raise
        return best

    async def _try(self, takeover: Takeover, merged: Json | None = None) -> Rehearsed:
        """`merged` is the server's own result without any takeover, if it has one."""
        request, goal = self._draft(takeover), self._goal
        if not request.takeover:
            assert merged
            return Rehearsed(merged, takeover)
        after = foreseen(merged or self._live, request.body, request.takeover, is_merged=bool(merged))
        values = {key: after.get(key) for key in (self._live | after).keys() - _NOT_PATCHED}
        patch = [
            {"op": "add", "path": f"/{key.replace('~', '~0').replace('/', '~1')}", "value": values[key]}
            for key in values
        ]
        patch += [{"op": "add", "path": f"/metadata/{key}", "value": after["metadata"].get(key)} for key in _METADATA]
        return Rehearsed(await self._session.client.patch(goal.resource, *goal.ref[2:], patch, dry_run=True), takeover)

    def _draft(self, takeover: Takeover) -> Draft:
        return draft(self._goal, self._live, self._tenure, self._session.store.id, takeover)
