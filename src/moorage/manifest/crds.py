"""Reading a CustomResourceDefinition, and holding values against its schema."""

from collections.abc import Iterator
from typing import Any

import msgspec

from moorage.manifest.definition import GroupKind, Json, dig, mapping_at, mappings_at
from moorage.manifest.paths import Path

_FREE_FORM: Json = {"x-kubernetes-preserve-unknown-fields": True}


def _crd_schema() -> Json:
    """As much of a CRD's own schema as leads to its free-form values. It is recursive, as schemas are."""
    node: Json = {}
    node["properties"] = (
        dict.fromkeys(("default", "enum", "example"), _FREE_FORM)
        | dict.fromkeys(("additionalProperties", "items", "not"), node)
        | {key: {"items": node} for key in ("allOf", "anyOf", "oneOf")}
        | {"properties": {"additionalProperties": node}}
    )
    version = {"properties": {"schema": {"properties": {"openAPIV3Schema": node}}}}
    return {"properties": {"spec": {"properties": {"versions": {"items": version}}}}}


_BUILT_IN_SCHEMAS = {
    "CustomResourceDefinition": _crd_schema(),
    "ControllerRevision": {"properties": {"data": _FREE_FORM}},
}


def defined_kind(crd: Json) -> GroupKind:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def served_versions(crd: Json) -> list[str]:
    return [version.get("name", "") for version in mappings_at(crd, "spec", "versions") if version.get("served")]


def schema_of(crd: Json | None, version: str) -> Json:
    """The version's schema; where that is not known, one that allows anything."""
    versions = (each for each in mappings_at(crd, "spec", "versions") if each.get("name") == version)
    return mapping_at(next(versions, None), "schema", "openAPIV3Schema") or _FREE_FORM


def unknown_fields(value: Any, schema: Json, path: Path = ()) -> Iterator[Path]:
    """The fields of a custom resource that its schema has no place for."""
    if isinstance(value, list) and (items := mapping_at(schema, "items")):
        for index, item in enumerate(value):
            yield from unknown_fields(item, items, (*path, index))
    if not isinstance(value, dict) or schema.get("type") != "object":
        return
    is_object = not path or schema.get("x-kubernetes-embedded-resource")
    for key, item in value.items():
        if is_object and key in ("apiVersion", "kind", "metadata"):
            continue
        if (inner := _schema_at(key, schema)) == {}:
            yield (*path, key)
        elif inner:
            yield from unknown_fields(item, inner, (*path, key))


def defaulted(value: Any, written: Json) -> Any:
    """A copy with the schema's defaults, which the server fills in before it validates."""
    if isinstance(value, list):
        return [defaulted(item, mapping_at(written, "items")) for item in value]
    if not (isinstance(value, dict) and written):
        return value
    properties, others = mapping_at(written, "properties"), mapping_at(written, "additionalProperties")
    defaults = {key: each["default"] for key, each in properties.items() if "default" in mapping_at(each)}
    return {key: defaulted(item, mapping_at(properties, key) or others) for key, item in (defaults | value).items()}


def has_nulls(body: Json) -> bool:
    encoded = msgspec.json.encode(body)  # far quicker to search than the body is to walk
    return (b":null" in encoded or b",null" in encoded or b"[null" in encoded) and _holds_null(body)


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_null, value.values()))
    return any(map(_holds_null, value)) if isinstance(value, list) else value is None


def drop_nulls(body: Json, schema: Json | None) -> Json:
    """A copy with nulls only where the schema is nullable or free-form. A built-in kind needs no schema.

    Templates leave nulls behind. Server-side apply refuses some of them, and reads others as a claim on the field.
    """
    if schema is None:
        schema = _BUILT_IN_SCHEMAS.get(body["kind"], {})
    cleaned: Json = _cleaned(body, schema | {"x-kubernetes-embedded-resource": True})
    return cleaned


def _cleaned(value: Any, schema: Json | None) -> Any:
    if schema is None:
        return value
    if isinstance(value, dict):
        fields = ((key, item, _schema_at(key, schema)) for key, item in value.items())
        return {key: _cleaned(item, inner) for key, item, inner in fields if _is_allowed(item, inner)}
    if isinstance(value, list):
        inner = mapping_at(schema, "items") or _schema_of_unknown(schema)
        return [_cleaned(item, inner) for item in value if _is_allowed(item, inner)]
    return value


def _is_allowed(value: Any, schema: Json | None) -> bool:
    return value is not None or schema is None or bool(schema.get("nullable"))


def _schema_at(key: str, parent: Json) -> Json | None:
    """Return the key's schema. It is None if anything goes, and empty if the parent has no place for the key."""
    if key == "metadata" and parent.get("x-kubernetes-embedded-resource"):
        return {}
    return (
        mapping_at(parent, "properties", key)
        or mapping_at(parent, "additionalProperties")
        or _schema_of_unknown(parent)
    )


def _schema_of_unknown(parent: Json) -> Json | None:
    free = parent.get("x-kubernetes-preserve-unknown-fields") or parent.get("additionalProperties") is True
    return None if free else {}
