"""Reading a CustomResourceDefinition."""

from collections.abc import Iterator
from typing import Any

from moorage.manifest.definition import GroupKind, Json, dig, mapping_at, mappings_at
from moorage.manifest.paths import Path


def defined_kind(crd: Json) -> GroupKind:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def served_versions(crd: Json) -> list[str]:
    return [version.get("name", "") for version in mappings_at(crd, "spec", "versions") if version.get("served")]


def schema_of(crd: Json | None, version: str) -> Json:
    """The version's schema; where that is not known, one that allows anything."""
    versions = (each for each in mappings_at(crd, "spec", "versions") if each.get("name") == version)
    return mapping_at(next(versions, None), "schema", "openAPIV3Schema") or {
        "x-kubernetes-preserve-unknown-fields": True
    }


def unknown_fields(value: Any, schema: Json, path: Path = ()) -> Iterator[Path]:
    """The fields of a custom resource that its schema has no place for."""
    if isinstance(value, list) and (items := mapping_at(schema, "items")):
        for index, item in enumerate(value):
            yield from unknown_fields(item, items, (*path, index))
    is_object = not path or schema.get("x-kubernetes-embedded-resource")
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or schema.get("additionalProperties") is True
    for key, item in value.items() if isinstance(value, dict) and schema.get("type") == "object" else ():
        if is_object and key in ("apiVersion", "kind", "metadata"):
            continue
        if inner := mapping_at(schema, "properties", key) or mapping_at(schema, "additionalProperties"):
            yield from unknown_fields(item, inner, (*path, key))
        elif not is_open:
            yield (*path, key)
