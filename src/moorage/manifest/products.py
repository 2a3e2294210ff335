"""What moorage knows of particular products. To teach it another, add a row.

How their resources report readiness is in `health/families.py`, and how Argo CD and Flux manage objects in `gitops.py`.
"""

from typing import NamedTuple

from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind


class NameField(NamedTuple):
    """A field that holds another object's name. Lists along the path are entered."""

    path: str
    target: GroupKind
    why: str  # said of the object that refers: it "mounts it"
    optional: bool = False  # the target may be absent without harm
    any_kind: bool = False  # a kind, group or apiVersion beside the name overrides `target`
    ready: bool = False  # the target must be ready, and not merely exist


class MadeSecret(NamedTuple):
    path: str  # of its name, which defaults to the maker's own
    awaited: bool = False  # what uses the Secret waits until the maker is ready


class Controller(NamedTuple):
    kinds: tuple[GroupKind, ...]
    image: str  # a regular expression


_CERTIFICATE = ("cert-manager.io", "Certificate")
_ISSUER = ("cert-manager.io", "Issuer")

# By group: kinds without a namespace, whose CRDs usually come from another release.
CLUSTER_SCOPED = {
    "cert-manager.io": "ClusterIssuer",
    "cilium.io": "CiliumClusterwideNetworkPolicy",
    "external-secrets.io": "ClusterExternalSecret ClusterSecretStore",
    "gateway.networking.k8s.io": "GatewayClass",
    "karpenter.sh": "NodeClaim NodePool",
    "kyverno.io": "ClusterPolicy",
    "snapshot.storage.k8s.io": "VolumeSnapshotClass VolumeSnapshotContent",
    "templates.gatekeeper.sh": "ConstraintTemplate",
    "trust.cert-manager.io": "Bundle",
}

# What each kind names. It is applied after that, and lint warns if that is missing.
REFERENCES: dict[GroupKind, tuple[NameField, ...]] = {
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): (
        NameField("spec.targetRef.name", kinds.DEPLOYMENT, "scales it", any_kind=True),
    ),
    ("keda.sh", "ScaledObject"): (NameField("spec.scaleTargetRef.name", kinds.DEPLOYMENT, "scales it", any_kind=True),),
    _CERTIFICATE: (NameField("spec.issuerRef.name", _ISSUER, "is issued by it", any_kind=True, ready=True),),
    _ISSUER: (NameField("spec.ca.secretName", kinds.SECRET, "signs with it"),),
}

# Kinds whose controller makes a Secret, which is then not missing.
SECRET_MAKERS: dict[GroupKind, MadeSecret] = {
    _CERTIFICATE: MadeSecret("spec.secretName", awaited=True),
    ("bitnami.com", "SealedSecret"): MadeSecret("spec.template.metadata.name"),
    ("external-secrets.io", "ExternalSecret"): MadeSecret("spec.target.name"),
}

# These kinds wait for the Deployments whose pods have the key as `app` or `app.kubernetes.io/name`, or run the image.
CONTROLLERS = {
    "cert-manager": Controller(
        (_ISSUER, ("cert-manager.io", "ClusterIssuer"), _CERTIFICATE),
        r"cert-?manager-(controller|webhook|cainjector)\b",
    ),
}

# Annotations that say, as NAMESPACE/NAME, where a `caBundle` comes from. They follow a move to another namespace.
CA_SOURCES: dict[str, GroupKind] = {
    "cert-manager.io/inject-ca-from": _CERTIFICATE,
    "cert-manager.io/inject-ca-from-secret": kinds.SECRET,
}

# By the end of a webhook's name: the fields that its own server rewrites.
REWRITTEN_WEBHOOK_FIELDS = {
    "istio.io": ("failurePolicy", "clientConfig.caBundle"),
    "knative.dev": ("rules", "namespaceSelector", "objectSelector", "reinvocationPolicy", "clientConfig.service.path"),
}

# By field manager: the terms that a cloud adds to every webhook's `namespaceSelector`.
ADDED_NAMESPACE_TERMS = {
    "admissionsenforcer": (  # AKS
        {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
        {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
    ),
}

# Parts of the annotation keys that ask a controller to fill in an object's `caBundle`.
CA_INJECTION_MARKERS = ("inject-ca",)

# ConfigMaps that a controller puts in every namespace, so that they are no reason to keep one.
CONFIG_MAPS_EVERYWHERE = ("istio-ca-root-cert", "istio-ca-crl")

# Annotations by which a controller names, in place of an owner, the object that it made something for.
MADE_FOR: dict[str, GroupKind] = {"cert-manager.io/certificate-name": _CERTIFICATE}

# API groups whose objects are admission policies. One that the sources drop is deleted before the first write.
POLICY_GROUPS = ("constraints.gatekeeper.sh", "policies.kyverno.io", "kyverno.io")


def admits(group_kind: GroupKind) -> bool:
    """Whether objects of this kind decide what the API server accepts."""
    return group_kind[0] in (kinds.ADMISSION, *POLICY_GROUPS) or group_kind in kinds.LIMITS
