"""Merging a partial object into a whole one, as a strategic merge patch does."""

from typing import Any, NamedTuple

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig
from moorage.manifest.merge_keys import FIELD_TYPES, KINDS, LIST_KEYS

DIRECTIVE = "$patch"
# kubectl writes these into the patches that it computes. kustomize does not obey them either.
OTHER_DIRECTIVES = ("$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/")
_DEFAULT_KEYS = {"protocol": "TCP"}
# Custom resources embed Kubernetes' types, such as a pod's spec, but not these.
_NEVER_EMBEDDED = ("ObjectMeta", "CSINodeSpec", "/ComponentStatus")
# The items of these lists have names, but the names don't identify them.
_NOT_BY_NAME = ("subjects",)

Keys = tuple[str, ...]


class Schema(NamedTuple):
    """What is known about the lists in one part of an object."""

    type: str

    @staticmethod
    def of(body: Json) -> "Schema":
        group, kind = str(body.get("apiVersion", "")).rpartition("/")[0], body.get("kind")
        return Schema(f"{group}/{kind}") if kind in KINDS.get(group, ()) else CUSTOM

    def child(self, field: str) -> "Schema":
        """The schema of a field, or of its items."""
        if self in (CUSTOM, _UNTYPED):
            return self
        if field == "metadata" and "/" in self.type:
            return Schema("ObjectMeta")
        return Schema(FIELD_TYPES.get(self.type, {}).get(field, ""))

    def possible_keys(self, field: str) -> list[Keys]:
        """What may identify the items of a list, likeliest first. With no such keys, a patch replaces the list."""
        if self not in (CUSTOM, _UNTYPED):
            keys = LIST_KEYS.get(self.type, {}).get(field)
            return [] if keys is None else [keys]
        found = [lists[field] for name, lists in LIST_KEYS.items() if lists.get(field) and name not in _NEVER_EMBEDDED]
        if found or (self == _UNTYPED and field not in _NOT_BY_NAME):
            found.append(("name",))
        return found


CUSTOM = Schema("a custom resource, whose list merges if Kubernetes has a keyed list of that name")
_UNTYPED = Schema("any value, whose lists of named items all merge")


def strategically_merged(body: Json, patch: Json) -> Any:
    """The object after a strategic merge patch, with its lists in kustomize's order. Neither argument is changed."""
    return _merged(body, patch, Schema.of(body))


def merged(value: Any, patch: Json) -> Any:
    """Merge a patch into a value of no known type. Every list of named items merges, and new items go last."""
    return _merged(value, patch, _UNTYPED)


def is_deletion(patch: Any) -> bool:
    if isinstance(patch, list):
        return {DIRECTIVE: "delete"} in patch
    return bool(dig(patch, DIRECTIVE) == "delete")


def is_list_directive(item: Any) -> bool:
    """Whether the item says what to do with its whole list."""
    return isinstance(item, dict) and item.keys() == {DIRECTIVE}


def _replaces(patch: Json) -> bool:
    if (directive := patch.get(DIRECTIVE, "merge")) not in ("merge", "replace"):
        raise InputError(f"{DIRECTIVE} takes delete, replace or merge")
    return bool(directive == "replace")


def _merged(value: Any, patch: Json, schema: Schema) -> Json:
    result = dict(value) if not _replaces(patch) and isinstance(value, dict) else {}
    for field, change in patch.items():
        if field.startswith(OTHER_DIRECTIVES):
            raise InputError(f"{field} is not supported; use {DIRECTIVE} or a JSON patch")
        if change is None or is_deletion(change):
            result.pop(field, None)
        elif isinstance(change, dict):
            result[field] = _merged(result.get(field), change, schema.child(field))
        elif isinstance(change, list) and change:
            result[field] = _merged_list(result.get(field), change, schema, field)
        elif field != DIRECTIVE:
            result[field] = change
    return result


def _merged_list(value: Any, patch: list[Any], owner: Schema, field: str) -> list[Any]:
    changes = [change for change in patch if not is_list_directive(change)]
    if any(map(_replaces, filter(is_list_directive, patch))):
        kept = [change for change in changes if not is_deletion(change)]
        return [_merged(None, each, owner.child(field)) if isinstance(each, dict) else each for each in kept]
    items = value if isinstance(value, list) else []
    possible = [keys for keys in owner.possible_keys(field) if _all_have(items, keys)]
    if possible == [()]:
        return changes + [item for item in items if item not in changes]
    if keys := next((keys for keys in possible if _all_have(changes, keys)), None):
        return _merged_items(items, changes, keys, owner, field)
    if items and possible and owner != _UNTYPED:  # the item would take the place of them all
        raise InputError(f"each item of {field} needs its {possible[0][0]}, which says what it is merged into")
    if any(dig(change, DIRECTIVE) for change in changes):
        raise InputError(f"{field} is not merged item by item, so an item cannot have {DIRECTIVE}; use a JSON patch")
    return changes


def _all_have(items: list[Any], keys: Keys) -> bool:
    """Whether every item has the first key. The others may be left out."""
    return all(isinstance(item, dict) and key in item for item in items for key in keys[:1])


def is_same_item(item: Json, change: Json, keys: Keys) -> bool:
    """Whether the change names the item. A key that one of them lacks has its default, or else matches anything."""
    pairs = ([each.get(key) or _DEFAULT_KEYS.get(key) for each in (item, change)] for key in keys[1:])
    return str(item[keys[0]]) == str(change[keys[0]]) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _merged_items(items: list[Json], changes: list[Json], keys: Keys, owner: Schema, field: str) -> list[Json]:
    result = dict(enumerate(items))
    named: list[int] = []  # the positions that the patch names, in its order; those of new items follow the others
    for new_position, change in enumerate(changes, len(items)):
        positions = [position for position, item in result.items() if is_same_item(item, change, keys)]
        if is_deletion(change):
            result = {position: item for position, item in result.items() if position not in positions}
            continue
        if any(not is_same_item(result[positions[0]], result[other], keys) for other in positions[1:]):
            raise InputError(f"several items of {field} have that {keys[0]}; give the {keys[1]} too")
        for position in positions or [new_position]:
            result[position] = _merged(result.get(position), change, owner.child(field))
            named.append(position)
    if owner == _UNTYPED:
        return list(result.values())
    # kustomize puts the patch's items first. Where a second key is in use, it does so only with the new ones.
    if any(key in item for item in (*items, *changes) for key in keys[1:]):
        named = [position for position in named if position >= len(items)]
    return [result[position] for position in dict.fromkeys([*named, *result]) if position in result]
