"""What the API server makes of a CRD's schema: the JSON Schema that it stands for."""

from functools import partial
from typing import Any

import msgspec

from moorage.manifest.definition import Json, mapping_at, mappings_at, strings_at

# Marks a mapping somewhere inside one that preserves unknown fields. There, an apply drops them without a word.
PRUNES = "x-prunes"
_TYPES = ("array", "boolean", "integer", "number", "object", "string")
# A CRD is unchecked input, so only these are passed on, and only with these types. A `$ref` would be fetched.
_KEYWORDS: dict[str, tuple[type, ...]] = {
    "enum": (list,),
    "multipleOf": (int,),  # the server allows for rounding in a fraction
    **dict.fromkeys(("format", "pattern", "x-kubernetes-list-type"), (str,)),
    **dict.fromkeys(("minimum", "maximum"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (bool,)),
    **dict.fromkeys((end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")), (int,)),
}


def resource_schema(written: Json, metadata: Json) -> Json:
    """`metadata` is the schema of every object's metadata."""
    return _translated(written | {"x-kubernetes-embedded-resource": True}, metadata)


def _translated(written: Json, metadata: Json, *, is_in_open: bool = False, is_branch: bool = False) -> Json:
    """A branch of `oneOf` or the like only adds conditions, so no field is unknown to it."""
    is_open = is_branch or bool(written.get("x-kubernetes-preserve-unknown-fields"))
    inner = partial(_translated, metadata=metadata, is_in_open=is_in_open or is_open, is_branch=is_branch)
    schema = _plain(written) | _branches(written, metadata)
    if items := mapping_at(written, "items"):
        schema["items"] = inner(items)
    properties = schema["properties"] = {k: inner(mapping_at(v)) for k, v in mapping_at(written, "properties").items()}
    if others := mapping_at(written, "additionalProperties"):
        schema["additionalProperties"] = inner(others)
    elif written.get("type") == "object" and not is_open and written.get("additionalProperties") in (None, False):
        schema |= {"additionalProperties": False, PRUNES: is_in_open}
    if written.get("x-kubernetes-embedded-resource"):
        limits = {"properties": mapping_at(properties, "metadata", "properties")}
        properties["metadata"] = {"allOf": [metadata, limits]}
        for key in "apiVersion", "kind":
            properties.setdefault(key, {"type": "string"})
            schema["required"].append(key)
    return schema


def _plain(written: Json) -> Json:
    schema: Json = {"type": written["type"]} if written.get("type") in _TYPES else {}
    if written.get("x-kubernetes-int-or-string"):
        schema["type"] = ["integer", "string"]
    schema |= {key: value for key, value in written.items() if type(value) in _KEYWORDS.get(key, ())}
    for key, idle in ("enum", [[]]), ("multipleOf", [0]), ("format", ["int32", "quantity"]):
        if schema.get(key) in idle:  # the server passes over these, and has those formats only for built-in kinds
            del schema[key]
    return schema | {key: strings_at(written, key) for key in ("required", "x-kubernetes-list-map-keys")}


def _branches(written: Json, metadata: Json) -> Json:
    """Formats are judged more leniently than the server does, so they must not count against a value by matching."""
    schema: Json = {}
    for key in "allOf", "anyOf", "oneOf":
        if branches := mappings_at(written, key):
            name = "anyOf" if key == "oneOf" and _has_format(branches) else key
            schema.setdefault(name, [_translated(each, metadata, is_branch=True) for each in branches])
    if (opposite := mapping_at(written, "not")) and not _has_format(opposite):
        schema["not"] = _translated(opposite, metadata, is_branch=True)
    return schema


def _has_format(written: Any) -> bool:
    return b'"format":"' in msgspec.json.encode(written)
