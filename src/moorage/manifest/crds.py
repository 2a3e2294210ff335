"""Reading a CustomResourceDefinition."""

from moorage.manifest.definition import GroupKind, Json, dig, mapping_at, mappings_at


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
