"""The ways in which Argo CD lays one mapping over another."""

from typing import Any

from moorage.manifest.definition import Json


def merge_patched(value: Any, patch: Any) -> Any:
    """Applies a JSON merge patch: mappings merge, null removes a key, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    base = value if isinstance(value, dict) else {}
    changed = {key: merge_patched(base.get(key), item) for key, item in patch.items()}
    return {key: item for key, item in (base | changed).items() if key not in patch or item is not None}


def overridden(base: Json, overrides: Json) -> Json:
    """Merges parameters deeply. A mapping keeps its class, which stands for its Go type."""
    result = type(base)(base)
    for key, item in overrides.items():
        is_nested = isinstance(item, dict) and isinstance(base.get(key), dict)
        result[key] = overridden(base[key], item) if is_nested else item
    return result


def with_defaults(own: Json, defaults: Json) -> Json:
    """Fills the empty fields of a generator's template from the set's. To Go, a chart's values are a single field."""
    result = dict(own)
    for key, default in defaults.items():
        if isinstance(own.get(key), dict) and isinstance(default, dict) and key != "valuesObject":
            result[key] = with_defaults(own[key], default)
        elif not own.get(key):
            result[key] = default
    return result
