"""Making other managers' fields ours, so that an apply can remove them."""

from collections.abc import Container
from typing import NamedTuple

from moorage.engine.ssa.fieldsets import Field, applied, extras, field_of, holding, union, within, without
from moorage.engine.ssa.managers import MANAGER, applied_by, entries, fields_of, is_controller, is_predecessor, others
from moorage.manifest.definition import Json
from moorage.release.applyset import PART_OF


class Takeover(NamedTuple):
    """The changes to managedFields that a dry-run found to be needed."""

    seized: tuple[Field, ...] = ()  # taken from whoever has them, since the definition is invalid beside them
    spared: tuple[Field, ...] = ()  # left to the old tool on adoption, since they cannot be removed
    assumed: tuple[Json, ...] = ()  # the managedFields that the server would give an object that has none
    stale: tuple[str, ...] = ()  # API versions in managedFields that the CRD has dropped, which make every apply fail


def taken_over(live: Json, takeover: Takeover, *, adopt: bool) -> list[Json] | None:
    """New managedFields, in which ours has gained the seized fields and, with `adopt`, the predecessors'."""
    ours = applied_by(live)
    gained, kept = [holding(field) for field in takeover.seized], []
    for entry in (entry for entry in entries(live) if entry is not ours):
        left = fields_of(entry)
        if adopt and is_predecessor(entry):
            gained.append(without(left, *takeover.spared))
            left = union(*(within(left, field) for field in takeover.spared))
        if left := without(left, *takeover.seized):
            kept.append(entry | {"fieldsV1": left})
    if not any(gained) and not takeover.stale:
        return None
    fresh = {"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"}
    return [*kept, fresh | ours | {"fieldsV1": union(fields_of(ours), *gained)}]


def added_by_hand(live: Json, body: Json) -> list[Field]:
    """The fields that the body lacks, and that only people and deploy tools have set."""
    by_hand = fields_of(*(entry for entry in others(live) if not is_controller(entry.get("manager", ""))))
    controlled = fields_of(*(entry for entry in others(live) if is_controller(entry.get("manager", ""))))
    return [field for field in extras(live, body, by_hand) if not within(controlled, field)]


def foreseen(live: Json, body: Json, managed: list[Json], *, is_merged: bool) -> Json:
    """The object as an apply of the body would leave it if these were its managedFields, ours being the last."""
    *theirs, ours = map(fields_of, managed)
    return dict(applied(live, body, ours, union(*theirs, {"f:metadata": {"f:name": {}}}), is_merged))


def handed_over(live: Json, ours: Container[str], manager: str) -> list[Json] | None:
    """New managedFields, in which the manager has applied all that `ours` have. None if those have no entry."""
    given = [entry for entry in entries(live) if entry.get("manager") in ours and not entry.get("subresource")]
    if not given:
        return None
    theirs = applied_by(live, manager)
    kept = [entry for entry in entries(live) if entry not in given and entry is not theirs]
    fields = without(fields_of(theirs, *given), field_of(("metadata", "labels", PART_OF)))
    return [*kept, given[0] | {"manager": manager, "operation": "Apply", "fieldsV1": fields}]
