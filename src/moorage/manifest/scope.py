"""Which kinds live in a namespace, and putting objects into theirs."""

from collections.abc import Callable, Iterable

from moorage.manifest import kinds, products
from moorage.manifest.crds import defined_kind
from moorage.manifest.definition import Definition, GroupKind, dig


def _group_kinds(table: dict[str, str]) -> frozenset[GroupKind]:
    return frozenset((group, kind) for group, names in table.items() for kind in names.split())


_BUILT_IN_CLUSTER_KINDS = _group_kinds(
    {
        "": "ComponentStatus Namespace Node PersistentVolume",
        kinds.ADMISSION: """MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration
            ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration""",
        "apiextensions.k8s.io": "CustomResourceDefinition",
        "apiregistration.k8s.io": "APIService",
        "authentication.k8s.io": "SelfSubjectReview TokenReview",
        "authorization.k8s.io": "SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
        "certificates.k8s.io": "CertificateSigningRequest ClusterTrustBundle",
        "extensions": "PodSecurityPolicy",
        "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
        "internal.apiserver.k8s.io": "StorageVersion",
        "networking.k8s.io": "IPAddress IngressClass ServiceCIDR",
        "node.k8s.io": "RuntimeClass",
        "policy": "PodSecurityPolicy",
        kinds.RBAC: "ClusterRole ClusterRoleBinding",
        "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceSlice",
        "scheduling.k8s.io": "PriorityClass",
        "storage.k8s.io": "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
        "storagemigration.k8s.io": "StorageVersionMigration",
    }
)
_WELL_KNOWN_CLUSTER_KINDS = _group_kinds(products.CLUSTER_SCOPED)


def custom_scopes(definitions: Iterable[Definition]) -> dict[GroupKind, bool]:
    """For each kind that a CRD among these defines, whether it is namespaced."""
    crds = (each.body for each in definitions if each.ref.group_kind == kinds.CRD)
    return {defined_kind(crd): dig(crd, "spec", "scope") != "Cluster" for crd in crds}


def is_namespaced_offline(definitions: Iterable[Definition]) -> Callable[[GroupKind], bool]:
    """The best answer without a cluster: a kind that is not known to be cluster-scoped counts as namespaced."""
    scopes = dict.fromkeys(_WELL_KNOWN_CLUSTER_KINDS, False) | custom_scopes(definitions)
    scopes |= dict.fromkeys(_BUILT_IN_CLUSTER_KINDS, False)
    return lambda group_kind: scopes.get(group_kind, True)


def placed(definition: Definition, namespace: str, is_namespaced: Callable[[GroupKind], bool]) -> Definition:
    """The object with a missing namespace filled in, or with none if its kind is cluster-scoped."""
    ref = definition.ref
    if ref.group == kinds.INSTRUCTIONS:
        return definition
    if is_namespaced(ref.group_kind):
        return definition if ref.namespace or not namespace else definition.with_metadata(namespace=namespace)
    return definition.with_metadata(namespace=None) if "namespace" in definition.body["metadata"] else definition
