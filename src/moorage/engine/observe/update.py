"""The dry-run of an update, with the fields that it takes over.

A takeover and the apply after it are two requests, which the server cannot dry-run together. So their result is
worked out here, and the server defaults and validates that.
"""

from contextlib import suppress
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.ssa.ownership import Ownership
from moorage.engine.ssa.request import ApplyRequest, Desired, apply_request
from moorage.engine.ssa.takeover import Takeover, added_by_hand, foreseen
from moorage.errors import ClusterError
from moorage.kube.refusals import Cause, classify
from moorage.manifest.definition import Json

_NOT_PATCHED = {"apiVersion", "kind", "metadata", "status"}
_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


class Updated(NamedTuple):
    after: Json
    takeover: Takeover


class UpdateDryRun:
    def __init__(self, context: Context, desired: Desired, live: Json, ownership: Ownership) -> None:
        self._context, self._desired, self._live, self._ownership = context, desired, live, ownership

    async def run(self) -> Updated:
        """Raises the server's refusal if no takeover gets round it."""
        request = self._request(Takeover())
        try:
            merged = await self._context.client.apply(
                self._desired.resource, request.body, manager=request.manager, dry_run=True
            )
        except ClusterError as error:
            if not _is_invalid(error) or self._ownership is Ownership.BORROWED:
                raise
            return await self._clearing_the_way(request, error)
        try:
            return await self._try(Takeover(), merged)
        except ClusterError as error:
            if (refusal := classify(error)).cause is not Cause.IMMUTABLE:
                raise
            # The object conforms with these fields in it, so they are no reason to replace it.
            spared = tuple(tuple(f"f:{key}" for key in path) for path in refusal.fields)
        with suppress(ClusterError):
            return await self._try(Takeover(spared=spared), merged)
        return await self._try(Takeover(spared=((),)), merged)

    async def _clearing_the_way(self, request: ApplyRequest, refusal: ClusterError) -> Updated:
        """Seize as few as will do of the fields that were added by hand, such as a port whose number was edited."""
        if request.takeover:
            try:
                return await self._try(Takeover())
            except ClusterError as error:
                refusal = error
        if not _is_invalid(refusal) or not (suspects := added_by_hand(self._live, request.body)):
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
                    if not _is_invalid(error):
                        raise
        return best

    async def _try(self, takeover: Takeover, merged: Json | None = None) -> Updated:
        """`merged` is the server's own result without any takeover, if it has one."""
        request, desired = self._request(takeover), self._desired
        if not request.takeover:
            assert merged
            return Updated(merged, takeover)
        after = foreseen(merged or self._live, request.body, request.takeover, is_merged=bool(merged))
        values = {key: after.get(key) for key in (self._live | after).keys() - _NOT_PATCHED}
        patch = [
            {"op": "add", "path": f"/{key.replace('~', '~0').replace('/', '~1')}", "value": values[key]}
            for key in values
        ]
        patch += [{"op": "add", "path": f"/metadata/{key}", "value": after["metadata"].get(key)} for key in _METADATA]
        return Updated(
            await self._context.client.patch(desired.resource, *desired.ref[2:], patch, dry_run=True), takeover
        )

    def _request(self, takeover: Takeover) -> ApplyRequest:
        return apply_request(self._desired, self._live, self._ownership, self._context.release.id, takeover)


def _is_invalid(error: ClusterError) -> bool:
    return classify(error).cause in (Cause.INVALID, Cause.IMMUTABLE, Cause.TAKEN)
