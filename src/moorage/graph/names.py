"""From the loose names that users write, such as `job/migrate`, to identities."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Ref
from moorage.manifest.ordering import Prerequisite

UNKNOWN_GROUP = "?"  # the engine finds the kind by discovery

_KINDS_BY_GROUP = {
    "": "ConfigMap Endpoints LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod "
    "ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps": "DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "policy": "PodDisruptionBudget",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "apiregistration.k8s.io": "APIService",
    "networking.k8s.io": "Ingress IngressClass NetworkPolicy",
    "node.k8s.io": "RuntimeClass",
    "scheduling.k8s.io": "PriorityClass",
    "storage.k8s.io": "CSIDriver StorageClass",
    kinds.ADMISSION: "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    kinds.RBAC: "ClusterRole ClusterRoleBinding Role RoleBinding",
}
_BUILT_IN = {kind.lower(): (group, kind) for group, names in _KINDS_BY_GROUP.items() for kind in names.split()}


class Names:
    """Finds a named object among a release's, or else works out its identity in the cluster."""

    def __init__(self, refs: Iterable[Ref], is_namespaced: Callable[[GroupKind], bool]) -> None:
        self._is_namespaced = is_namespaced
        self._named = defaultdict[tuple[str, str], list[Ref]](list)
        for ref in refs:
            self._named[ref.kind.lower(), ref.name].append(ref)

    def resolve(self, wanted: Prerequisite, home: str) -> Ref:
        """Finds the object. With no namespace, it tries `home`, the whole release, then `home` in the cluster."""
        namespace = wanted.namespace or home
        named = [r for r in self._named.get((wanted.kind.lower(), wanted.name), ()) if wanted.group in (None, r.group)]
        found = [ref for ref in named if ref.namespace in (namespace, "")] or ([] if wanted.namespace else named)
        if len(found) > 1:  # a bare Service is Kubernetes' own, not Knative's
            found = [ref for ref in found if ref.group in kinds.BUILT_IN_GROUPS] or found
        if len(found) > 1:
            choices = ", ".join(f"{ref} of {ref.group or 'the core group'}" for ref in found)
            raise InputError(f"{wanted.kind}/{wanted.name} could be any of {choices}; name its namespace or group")
        return found[0] if found else self._outside(wanted, namespace)

    def _outside(self, wanted: Prerequisite, namespace: str) -> Ref:
        group_kind = _BUILT_IN.get(wanted.kind.lower(), (UNKNOWN_GROUP, wanted.kind))
        if wanted.group not in (None, group_kind[0]):
            group_kind = (str(wanted.group), wanted.kind)
        namespaced = group_kind[0] == UNKNOWN_GROUP or self._is_namespaced(group_kind)
        return Ref(*group_kind, namespace if namespaced else "", wanted.name)
