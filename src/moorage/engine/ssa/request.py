"""The request that brings one live object to its definition."""

from typing import NamedTuple

import msgspec

from moorage.engine.ssa.fieldsets import Field
from moorage.engine.ssa.ignored import yielded
from moorage.engine.ssa.managers import applied_by
from moorage.engine.ssa.ownership import Ownership, manager_for
from moorage.engine.ssa.takeover import Takeover, taken_over
from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.manifest.paths import parse_path, value_at, with_value
from moorage.manifest.policy import Policy
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

# Each holds a `type`, and a `rollingUpdate` that the server defaults and then forbids beside any other type.
_STRATEGIES = {kinds.DEPLOYMENT: ("spec", "strategy"), kinds.STATEFUL_SET: ("spec", "updateStrategy")}


class Desired(msgspec.Struct, frozen=True):
    """One object exactly as the cluster is to have it."""

    definition: Definition
    resource: Resource  # its plural is empty if that is not known until its prerequisites run
    policy: Policy
    ignored: tuple[str, ...]  # paths to the fields whose live value stands
    digest: str
    needs_status: bool  # its metadata alone does not show its health
    declares_status: bool

    @property
    def ref(self) -> Ref:
        return self.definition.ref

    @property
    def body(self) -> Json:
        return self.definition.body

    @property
    def expires(self) -> bool:
        """Whether it is a Job that Kubernetes removes once it has finished."""
        return self.ref.group_kind == kinds.JOB and "ttlSecondsAfterFinished" in mapping_at(self.body, "spec")

    @property
    def member(self) -> Member:
        """Its line in the inventory, before anything is known of the live object."""
        # A CRD's status is large, and discovery says as much.
        has_status = self.needs_status and self.ref.group_kind != kinds.CRD
        return Member(*self.ref, self.resource.version, has_status=has_status)


class ApplyRequest(NamedTuple):
    body: Json
    manager: str
    pinned: bool = False  # it holds live values, so it is only right for the resourceVersion that they came from
    takeover: list[Json] | None = None  # managedFields to set first, so that the apply can remove what is not ours


def new_object(desired: Desired, release_id: str) -> Json:
    return apply_request(desired, None, Ownership.OWNED, release_id).body


def apply_request(
    desired: Desired, live: Json | None, ownership: Ownership, release_id: str, takeover: Takeover | None = None
) -> ApplyRequest:
    body, pinned, managed = desired.body, False, None
    if live and ownership is not Ownership.BORROWED:
        seized, spared = takeover or Takeover()
        if desired.ref.group_kind in kinds.VOLUMES:  # its spec says where the data is, and what becomes of it
            spared += (("f:spec",),)
        adopt = ownership is Ownership.FOREIGN or not applied_by(live)  # ours, but restored from a backup
        managed = taken_over(live, Takeover(seized + _leftovers(desired, live), spared), adopt=adopt)
    if live:  # as it is once the takeover is done: a yielded field that becomes ours has to be sent, or it would go
        taken = with_value(live, ("metadata", "managedFields"), managed) if managed else live
        body, pinned = yielded(desired.definition, taken, tuple(map(parse_path, desired.ignored)))
    if ownership is not Ownership.BORROWED:
        body = with_value(body, ("metadata", "labels", PART_OF), release_id)
    return ApplyRequest(body, manager_for(ownership, release_id), pinned, managed)


def _leftovers(desired: Desired, live: Json) -> tuple[Field, ...]:
    body, strategy = desired.body, _STRATEGIES.get(desired.ref.group_kind)
    if not strategy or value_at(body, (*strategy, "type")) in (None, "RollingUpdate"):
        return ()
    rolling = (*strategy, "rollingUpdate")
    return (tuple(f"f:{key}" for key in rolling),) if value_at(live, rolling) and not value_at(body, rolling) else ()
