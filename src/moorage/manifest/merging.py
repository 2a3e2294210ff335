"""Merging a partial object into a whole one."""

from typing import Any

# Kubernetes' own lists merge by these. A list takes the first key that every item has, in the object and the patch.
_KEYS = {"volumeMounts": ("mountPath",), "ports": ("containerPort", "port", "name"), "hostAliases": ("ip",)}
# These lists' items may have names, but the names don't identify them.
_REPLACED = ("subjects",)


def merged(value: Any, patch: Any, field: str = "") -> Any:
    """As a JSON merge patch, where null removes a key, except that lists of named items merge item by item."""
    if isinstance(patch, dict):
        result = dict(value) if isinstance(value, dict) else {}
        for key, change in patch.items():
            if change is None:
                result.pop(key, None)
            else:
                result[key] = merged(result.get(key), change, key)
        return result
    if isinstance(patch, list) and patch and field not in _REPLACED:
        items = value if isinstance(value, list) else []
        for key in _KEYS.get(field, ("name",)):
            if all(isinstance(item, dict) and key in item for item in (*items, *patch)):
                return _merged_items(items, patch, key)
    return patch


def _merged_items(items: list[Any], patch: list[Any], key: str) -> list[Any]:
    def is_same(item: Any, change: Any) -> bool:
        protocol = item.get("protocol", "TCP")
        return bool(item[key] == change[key] and protocol == change.get("protocol", protocol))

    for change in patch:
        if change.get("$patch") == "delete":
            items = [item for item in items if not is_same(item, change)]
        elif any(is_same(item, change) for item in items):
            items = [merged(item, change) if is_same(item, change) else item for item in items]
        else:
            items = [*items, merged(None, change)]
    return items
