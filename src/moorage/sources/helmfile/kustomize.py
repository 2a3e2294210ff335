"""Rewriting a helmfile's patches, which kustomize applied, where moorage would deliberately apply them otherwise."""

import json
import re
from collections.abc import Callable
from typing import Any

from moorage.manifest.definition import Json, dig, mapping_at
from moorage.manifest.merge import CUSTOM, DIRECTIVE, OTHER_DIRECTIVES, Keys, Schema, is_list_directive, is_same_item
from moorage.manifest.shape import copied

Note = Callable[[str], object]

# kustomize carries the schema of Kubernetes 1.21, so it replaces the lists of any kind or field that came later.
_OLD_VERSIONS = re.compile(
    r"((apps|batch|policy|(admissionregistration|apiextensions|apiregistration|authentication|authorization"
    r"|certificates|coordination|discovery|events|networking|node|rbac\.authorization|scheduling|storage)\.k8s\.io)/)?"
    r"v1(beta1)?|autoscaling/(v1|v2beta\d)"
)
_NEW_KINDS = re.compile(
    r"\w+AdmissionPolicy(Binding)?|ClusterTrustBundle|CSIStorageCapacity|Eviction|IPAddress|LeaseCandidate"
    r"|PodCertificateRequest|PodGroup|SelfSubjectReview|ServiceCIDR|VolumeAttributesClass|Workload"
)
_OLD_LISTS = """conditions containers drivers env ephemeralContainers finalizers hostAliases imagePullSecrets
    initContainers ownerReferences podCIDRs ports secrets topologySpreadConstraints volumeDevices volumeMounts volumes
    webhooks"""
_TEXT_MAPPINGS = ("annotations", "labels", "matchLabels", "nodeSelector", "data", "stringData")
_COMPARE = "compare `moorage render` with `helmfile template`"


def merge_patch(patch: Json, note: Note) -> Json:
    """A strategic merge patch with which moorage gives what kustomize gave with this one."""
    is_old = _OLD_VERSIONS.fullmatch(str(patch.get("apiVersion"))) and not _NEW_KINDS.fullmatch(str(patch.get("kind")))
    schema = Schema.of(patch)
    result = _mapping(copied(patch), schema, note, has_schema=bool(is_old) and schema != CUSTOM)
    metadata = mapping_at(result, "metadata")
    if metadata.get("namespace") == "default":  # kustomize took an object with no namespace to be there
        del metadata["namespace"]
    if "annotations" in metadata:
        metadata["annotations"] = _as_text(metadata["annotations"])
    return result


def json_patch(operations: list[Any]) -> list[Any]:
    """Returns a JSON patch with which moorage gives what kustomize gave with this one."""
    return [
        each | {"value": _as_text(each["value"])}
        if str(dig(each, "path")).startswith("/metadata/annotations") and "value" in each
        else each
        for each in operations
    ]


def target(given: Json, namespace: str, note: Note) -> Json:
    """The target of a JSON patch in a release of that namespace."""
    note("helmfile passed over a JSON patch that matched nothing; remove any that `moorage render` refuses for that")
    if not (wanted := given.get("namespace")) or namespace in ("", "default"):
        return given
    note(f"a JSON patch's target saw an object with no namespace in default, and now in the release's; {_COMPARE}")
    return given | {"namespace": f"default|{namespace}"} if wanted == "default" else given


def _as_text(value: Any) -> Any:
    """kustomize makes strings of an object's own annotations, and of whatever takes the place of a quoted string."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _mapping(patch: Json, schema: Schema, note: Note, *, has_schema: bool) -> Json:
    result: Json = {}
    for field, change in patch.items():
        if field.startswith(OTHER_DIRECTIVES):
            note(f"a patch's {field} is left out; kustomize did not obey it")
        elif has_schema and field in _TEXT_MAPPINGS:
            result[field] = _as_text(change)
        elif isinstance(change, dict):
            result[field] = _mapping(change, schema.child(field), note, has_schema=has_schema)
        elif not isinstance(change, list):
            result[field] = change
        elif not (has_schema and _was_merged(schema, field)):
            result[field] = _replacement(change, schema, field, note)
        elif change:  # in kustomize, an empty list changes nothing
            result[field] = _items(change, schema.possible_keys(field)[0], schema.child(field), field, note)
    return result


def _replacement(items: list[Any], owner: Schema, field: str, note: Note) -> list[Any]:
    if f'"{DIRECTIVE}":' in json.dumps(items):
        note(f"kustomize copied a patch's {DIRECTIVE} into {field}, and moorage does not; {_COMPARE}")
    if items and owner.possible_keys(field):
        return [{DIRECTIVE: "replace"}, *items]
    return items


def _was_merged(owner: Schema, field: str) -> bool:
    is_old = field in _OLD_LISTS.split() and (owner.type, field) != ("EphemeralContainer", "ports")
    return is_old and bool(owner.possible_keys(field))


def _items(changes: list[Any], keys: Keys, schema: Schema, field: str, note: Note) -> list[Any]:
    if not keys:
        return changes
    if keys[1:]:
        note(f"kustomize lost a patch's {field} if only the patch or only the object gave a {keys[1]}; {_COMPARE}")
    items: list[Json] = []
    for change in changes:
        if is_list_directive(change):
            continue
        if dig(change, keys[0]) is None:
            note(f"a patch has an item of {field} with no {keys[0]}, which is left out; {_COMPARE}")
        elif not any(is_same_item(item, change, keys) for item in items):  # kustomize reads only the first
            if change.get(DIRECTIVE) == "replace":
                note(
                    f"kustomize ignored `{DIRECTIVE}: replace` on an item of {field}, and moorage does not; {_COMPARE}"
                )
            item = _mapping(change, schema, note, has_schema=True)
            if field == "env" and "value" in item:
                item["value"] = _as_text(item["value"])
            items.append(item)
    return [*filter(is_list_directive, changes), *items] or [{DIRECTIVE: "merge"}]
