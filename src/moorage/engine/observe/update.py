"""The dry-run of an update, with the fields that it takes over.

A takeover and the apply after it are two requests, which the server cannot dry-run together. So their result is
worked out here, and the server defaults and validates that.
"""

from contextlib import suppress
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.ssa.dropped import defined, stays_headless
from moorage.engine.ssa.fieldsets import Field, field_of, leftovers
from moorage.engine.ssa.managers import entries, fields_of, is_restorer, others
from moorage.engine.ssa.ownership import Ownership
from moorage.engine.ssa.request import ApplyRequest, Desired, apply_request, to_keep
from moorage.engine.ssa.takeover import Takeover, added_by_hand, foreseen
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.kube.refusals import Cause, Refusal, classify
from moorage.manifest.definition import Json, Ref

_NOT_PATCHED = {"apiVersion", "kind", "metadata", "status"}
_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


class Updated(NamedTuple):
    after: Json
    takeover: Takeover


class UpdateDryRun:
    def __init__(self, context: Context, desired: Desired, live: Json, ownership: Ownership) -> None:
        self._context, self._desired, self._live, self._ownership = context, desired, live, ownership
        self._stale: tuple[str, ...] = ()

    async def run(self) -> Updated:
        """Dry-run the update. Raises the server's refusal if no takeover makes the update valid."""
        desired, live, request = self._desired, self._live, self._request(Takeover())
        is_ours = self._ownership is Ownership.OWNED
        if is_ours and stays_headless(live, desired.body, defined(live, desired.earlier)):
            cause = {"field": "spec.clusterIP", "message": "Forbidden: `None` was dropped, which cannot be changed"}
            raise ApiError(422, "Invalid", cause["message"], [cause])
        try:
            merged = await self._context.client.apply(
                desired.resource, request.body, manager=request.manager, dry_run=True
            )
        except ClusterError as error:
            self._stale = await stale_versions(self._context, live, error)
            if self._stale:
                return await self._find_valid_takeover(error, is_tried=False)
            if not _is_invalid(error) or self._ownership is Ownership.BORROWED:
                raise
            return await self._find_valid_takeover(error, is_tried=not request.takeover)
        takeover = Takeover(assumed=tuple(others(merged)) if is_ours and not entries(live) else ())
        try:
            return await self._try_takeover(takeover, merged)
        except ClusterError as error:
            if (refusal := classify(error)).cause is not Cause.IMMUTABLE:
                return await self._find_valid_takeover(error, is_tried=True)
        # An adopted object conforms with these fields in it, so they are no reason to replace it.
        with suppress(ClusterError):
            return await self._try_takeover(takeover._replace(spared=tuple(map(field_of, refusal.fields))), merged)
        return await self._try_takeover(takeover._replace(spared=((),)), merged)

    async def _find_valid_takeover(self, refusal: ClusterError, *, is_tried: bool) -> Updated:
        """Find the fewest fields to seize that make the update valid. Those that were added by hand are tried first."""
        if not is_tried:
            try:
                return await self._try_takeover(Takeover())
            except ClusterError as error:
                refusal = error
        if not _is_invalid(refusal):
            raise refusal
        body = to_keep(self._desired, self._live)
        by_hand, left = tuple(added_by_hand(self._live, body)), self._leftovers(body, classify(refusal))
        for suspects in dict.fromkeys((by_hand, left, left + by_hand)):
            if best := await self._try_seizing(suspects):
                for suspect in suspects:
                    best = await self._try_seizing(tuple(f for f in best.takeover.seized if f != suspect)) or best
                return best
        raise refusal

    def _leftovers(self, body: Json, refusal: Refusal) -> tuple[Field, ...]:
        """The defaults and controllers' fields near the refused fields, which may belong to a dropped alternative."""
        live, blocks = self._live, [field_of(path[:-1]) for path in refusal.fields if refusal.cause is Cause.INVALID]
        chosen = fields_of(*(entry for entry in others(live) if not is_restorer(entry)))
        found = leftovers(live, body, defined(live, self._desired.earlier), fields_of(*entries(live)), chosen)
        inner = (field for field in found if field[1:] and field[0] != "f:metadata")
        return tuple(field for field in inner if any(field[: len(block)] == block[: len(field)] for block in blocks))

    async def _try_seizing(self, seized: tuple[Field, ...]) -> Updated | None:
        try:
            return await self._try_takeover(Takeover(seized)) if seized else None
        except ClusterError as error:
            if classify(error).is_transient:
                raise
            return None

    async def _try_takeover(self, takeover: Takeover, merged: Json | None = None) -> Updated:
        """Dry-run the update with this takeover. `merged` is the server's result without one, if that was valid."""
        takeover = takeover._replace(stale=self._stale)
        request, desired = self._request(takeover), self._desired
        if not request.takeover:
            assert merged
            return Updated(merged, takeover)
        after = foreseen(merged or self._live, request.body, request.takeover, is_merged=bool(merged))
        return Updated(await dry_run_as(self._context, desired, self._live, after), takeover)

    def _request(self, takeover: Takeover) -> ApplyRequest:
        return apply_request(self._desired, self._live, self._ownership, self._context.release.id, takeover)


async def dry_run_as(context: Context, desired: Desired, live: Json, after: Json) -> Json:
    """Have the server default and validate a result that was worked out without it."""
    values = {key: after.get(key) for key in (live | after).keys() - _NOT_PATCHED}
    patch = [
        {"op": "add", "path": f"/{key.replace('~', '~0').replace('/', '~1')}", "value": values[key]} for key in values
    ]
    patch += [{"op": "add", "path": f"/metadata/{key}", "value": after["metadata"].get(key)} for key in _METADATA]
    return await context.client.patch(desired.resource, *desired.ref[2:], patch, dry_run=True)


async def stale_versions(context: Context, live: Json, error: ClusterError) -> tuple[str, ...]:
    """The API versions in the object's managedFields that its CRD has dropped, if the error is about one.

    The error names only one of them. Discovery is read afresh for the rest, because this run may have changed the CRD.
    """
    if classify(error).cause is not Cause.STALE_VERSION:
        return ()
    discovery, kind = await context.client.discover(), Ref.of(live).group_kind
    versions = sorted({entry.get("apiVersion", "") for entry in entries(live)} - {live["apiVersion"]})
    return tuple(v for v in versions if str(error).endswith(v) or not discovery.find(*kind, v.rpartition("/")[2]))


def _is_invalid(error: ClusterError) -> bool:
    return classify(error).cause in (Cause.INVALID, Cause.IMMUTABLE, Cause.TAKEN)
