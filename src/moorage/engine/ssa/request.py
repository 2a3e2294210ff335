"""The request that brings one live object to its definition."""

from typing import NamedTuple

import msgspec

from moorage.engine.ssa.additions import extended_lists
from moorage.engine.ssa.dropped import defined, to_seize
from moorage.engine.ssa.fieldsets import Field, path_of
from moorage.engine.ssa.ignored import yielded
from moorage.engine.ssa.managers import entries_without
from moorage.engine.ssa.ownership import Ownership, manager_for
from moorage.engine.ssa.takeover import Takeover, taken_over
from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.manifest.paths import expand, parse_path, value_at, with_value
from moorage.manifest.policy import Policy
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

_LABEL = ("metadata", "labels", PART_OF)


class Desired(msgspec.Struct, frozen=True):
    """One object exactly as the cluster is to have it."""

    definition: Definition
    resource: Resource  # the plural is empty until the cluster serves the kind
    policy: Policy
    ignored: tuple[str, ...]  # paths to the fields whose live value stands
    digest: str
    needs_status: bool  # the object's health cannot be judged from metadata alone
    declares_status: bool
    node: Ref  # the object's ref, except for a hook that has the name of another object
    earlier: tuple[Json, ...] = ()  # earlier definitions, when managedFields no longer show what they set

    @property
    def ref(self) -> Ref:
        return self.definition.ref

    @property
    def body(self) -> Json:
        return self.definition.body

    @property
    def expires(self) -> bool:
        """Whether the object is a Job that Kubernetes removes once it has finished."""
        return self.ref.group_kind == kinds.JOB and "ttlSecondsAfterFinished" in mapping_at(self.body, "spec")

    @property
    def member(self) -> Member:
        """The object's inventory entry, before anything is known of the live object."""
        # A CRD is large to read whole, and discovery already shows whether it is served.
        has_status = self.needs_status and self.ref.group_kind != kinds.CRD
        return Member(*self.ref, self.resource.version, has_status=has_status)


class ApplyRequest(NamedTuple):
    body: Json
    manager: str
    pinned: bool = False  # the body holds live values, so it is valid only for their resourceVersion
    takeover: list[Json] | None = None  # managedFields to set first, so that the apply can remove what is not ours
    extended: tuple[Field, ...] = ()  # the atomic lists that hold a controller's items


def new_object(desired: Desired, release_id: str) -> Json:
    return apply_request(desired, None, Ownership.OWNED, release_id).body


def apply_request(
    desired: Desired, live: Json | None, ownership: Ownership, release_id: str, takeover: Takeover | None = None
) -> ApplyRequest:
    body, pinned, managed, extended = desired.body, False, None, {}
    if live and ownership is not Ownership.BORROWED:
        seized, spared, assumed, stale = takeover or Takeover()
        if desired.ref.group_kind in kinds.VOLUMES:  # a volume's spec says where the data is and whether it is kept
            spared += (("f:spec",),)
        live = _managed_as(live, entries_without(live, stale) or list(assumed))
        adopt = ownership is Ownership.FOREIGN
        adopted = _managed_as(live, taken_over(live, Takeover(spared=spared), adopt=adopt))
        seized += tuple(to_seize(adopted, to_keep(desired, live), defined(adopted, desired.earlier)))
        managed = taken_over(live, Takeover(seized, spared, stale=stale), adopt=adopt)
    if live:  # a yielded field that the takeover makes ours has to be sent, or the apply would remove it
        live = _managed_as(live, managed)
        extended = extended_lists(live, body, desired.earlier)
        lists = {path_of(field): items for field, items in extended.items()}
        body, pinned = yielded(desired.definition, live, tuple(map(parse_path, desired.ignored)), lists)
    if ownership is not Ownership.BORROWED:
        body = with_value(body, _LABEL, release_id)
    return ApplyRequest(body, manager_for(ownership, release_id), pinned, managed, tuple(extended))


def to_keep(desired: Desired, live: Json) -> Json:
    """The body, plus the live values that are to stay: our label, ignored paths and lists with additions."""
    body = desired.body
    extended = map(path_of, extended_lists(live, body, desired.earlier))
    patterns = _LABEL, *map(parse_path, desired.ignored), *extended
    for path in (path for pattern in patterns for path in expand(pattern, live)):
        body = with_value(body, path, value_at(live, path))
    return body


def _managed_as(live: Json, managed: list[Json] | None) -> Json:
    return live if managed is None else with_value(live, ("metadata", "managedFields"), managed)
