"""Items that a controller adds to an atomic list, as OpenShift does to a ServiceAccount's `imagePullSecrets`.

An atomic list has managers only as a whole, and an apply replaces all of it. So the apply has to carry the controller's
items, and only the release's earlier definitions tell those apart from the items that the release has dropped.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from moorage.engine.ssa.diff import differences
from moorage.engine.ssa.fieldsets import Field, holds, leaves, path_of, union, within, without
from moorage.engine.ssa.managers import entries, fields_of, is_controller, others
from moorage.manifest import kinds, products
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.manifest.paths import value_at

# People also edit through dashboards and scripts, under any name. So the name has to say that it is a controller.
_CONTROLLER = re.compile("controller|operator|manager|injector|patcher")


def extended_lists(live: Json, body: Json, earlier: Sequence[Json]) -> dict[Field, list[Json]]:
    """Each atomic list that controllers have added to, as the body's items with those additions among them."""
    ref, controlled = Ref.of(live), _controlled(live)
    if not controlled or _decides_access(ref.group_kind):
        return {}
    by_hand = fields_of(*(entry for entry in others(live) if not _is_named_controller(entry)))
    lists = {}
    for field in leaves(fields_of(*entries(live))):
        if holds(controlled, field) and not holds(by_hand, field):
            path = path_of(field)
            present, *versions = (_items(value_at(each, path)) for each in (live, body, *earlier))
            if value_at(body, path) and not versions[0]:  # the field is no longer a list of mappings
                continue
            bases = [items for items in versions if items]
            # A first item joins a controller's only in a built-in kind. In a custom resource, those may be defaults.
            joins = versions[0] and [] in versions and ref.group in kinds.BUILT_IN_GROUPS
            if joins or value_at(body, path) == []:
                bases.append([])
            is_intact = any(len(_places(items, present)) == len(items) for items in bases)
            if is_intact and (merged := _with_additions(present, versions)):
                lists[field] = merged
    return lists


def may_have_additions(live: Json) -> bool:
    """Whether a controller manages a field that could be such a list. The object's metadata is enough to tell."""
    return bool(_controlled(live))


def with_controllers_restored(before: Json, after: Json, fields: Iterable[Field]) -> list[Json] | None:
    """The managedFields of `after`, with the controllers managing these lists again. None if they still do.

    An apply that changes a list becomes its only manager, and the next run would then not know of the additions.
    """
    lost = [field for field in fields if not holds(_controlled(after), field)]
    managed = {_identity(entry): entry for entry in entries(after)}
    for entry in others(before):
        if regained := union(*(within(fields_of(entry), field) for field in lost)):
            now = fields_of(managed.get(_identity(entry), {}))
            managed[_identity(entry)] = entry | {"fieldsV1": union(now, regained)}
    return list(managed.values()) if lost else None


def _decides_access(group_kind: GroupKind) -> bool:
    """Whether a further item could allow something that the definition does not. That is drift, whoever added it."""
    group, kind = group_kind
    return group == kinds.RBAC or products.admits(group_kind) or kind.endswith(("Policy", "Grant"))


def _is_named_controller(entry: Json) -> bool:
    name = entry.get("manager", "")
    return is_controller(name) and bool(_CONTROLLER.search(name))


def _controlled(live: Json) -> Json:
    managed = (entry for entry in others(live) if _is_named_controller(entry) and not entry.get("subresource"))
    return without(fields_of(*managed), ("f:metadata",), ("f:status",))


def _identity(entry: Json) -> tuple[Any, ...]:
    return tuple(map(entry.get, ("manager", "operation", "apiVersion", "subresource")))


def _items(value: Any) -> list[Json]:
    """The items of a list of mappings. A list of plain values, such as `args`, is one setting and has no additions."""
    return value if isinstance(value, list) and all(isinstance(item, dict) for item in value) else []


def _with_additions(present: list[Json], versions: list[list[Json]]) -> list[Json] | None:
    """The first version's items, in the places of all versions' items. None if the live list has no other item."""
    ours = {place for items in versions for place in _places(items, present)}
    if len(ours) == len(present):
        return None
    wanted, merged = list(versions[0]), []
    for place, item in enumerate(present):
        if place not in ours:
            merged.append(item)
        elif place == max(ours):
            merged, wanted = merged + wanted, []
        elif wanted:
            merged.append(wanted.pop(0))
    return merged + wanted


def _places(items: list[Json], present: list[Json]) -> set[int]:
    """Where the live list has these items. The server may have added defaults to them, and left out empty values."""

    def is_same(live: Json, item: Json) -> bool:
        return not any(each.before or each.after for each in differences(live, item, subset=True))

    places = set[int]()
    for item in sorted(items, key=len, reverse=True):
        matches = [place for place, live in enumerate(present) if place not in places and is_same(live, item)]
        if matches:
            places.add(min(matches, key=lambda place: len(present[place])))
    return places
