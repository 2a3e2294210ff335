"""The canonical order of objects, for output and for breaking ties. It is Tanka's."""

from collections.abc import Iterable

import msgspec

from moorage.manifest.definition import Definition, DefinitionError, Ref
from moorage.manifest.ordering import hook_marker

_KINDS = (
    *("Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodSecurityPolicy", "PodDisruptionBudget"),
    *("ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume", "PersistentVolumeClaim"),
    *("CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service", "DaemonSet"),
    *("Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler", "StatefulSet", "Job"),
    *("CronJob", "Ingress", "APIService"),
)
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS)}

Key = tuple[int, str, str, str, str, str, bytes]


def ref_key(ref: Ref) -> Key:
    return _RANKS.get(ref.kind, len(_RANKS)), ref.kind, ref.namespace, ref.name, "", ref.group, b""


def canonical_key(definition: Definition) -> Key:
    ref = definition.ref
    # Only their content tells nameless objects apart, and only their moments the hooks that share a name.
    content = (
        hook_marker(definition.annotations).encode()
        if ref.name
        else msgspec.json.encode(definition.body, order="sorted")
    )
    prefix = "" if ref.name else definition.body["metadata"].get("generateName") or ""
    return _RANKS.get(ref.kind, len(_RANKS)), ref.kind, ref.namespace, ref.name, prefix, ref.group, content


def distinct(definitions: Iterable[Definition]) -> list[Definition]:
    """Sort the definitions canonically, and collapse equal copies. Copies that differ are an InputError."""
    seen: dict[Key, Definition] = {}
    for definition in definitions:
        first = seen.setdefault(canonical_key(definition), definition)
        if first is not definition and first.body != definition.body:
            places = [str(copy.origin) or "code" for copy in (first, definition)]
            where = f": in {places[0]} and in {places[1]}" if places != ["code", "code"] else ""
            raise DefinitionError(f"{definition.ref} is defined twice, differently{where}; keep one of them", first)
    return [seen[key] for key in sorted(seen)]
