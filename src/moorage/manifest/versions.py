"""API versions that Kubernetes no longer serves."""

from typing import NamedTuple

from moorage.manifest.kinds import ADMISSION


class Removal(NamedTuple):
    release: str
    replacement: str


_ANY_KIND = "*"
_WORKLOADS = "DaemonSet Deployment ReplicaSet"
_WEBHOOKS = "MutatingWebhookConfiguration ValidatingWebhookConfiguration"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io"
_TABLE = (
    ("apps/v1beta1", _ANY_KIND, "1.16", "apps/v1"),
    ("apps/v1beta2", _ANY_KIND, "1.16", "apps/v1"),
    ("extensions/v1beta1", _WORKLOADS, "1.16", "apps/v1"),
    ("extensions/v1beta1", "NetworkPolicy", "1.16", "networking.k8s.io/v1"),
    ("extensions/v1beta1", "PodSecurityPolicy", "1.16", "Pod Security Admission"),
    ("extensions/v1beta1", "Ingress", "1.22", "networking.k8s.io/v1"),
    ("extensions/v1beta1", "HorizontalPodAutoscaler", "1.6", "autoscaling/v2"),
    ("extensions/v1beta1", "Job", "1.6", "batch/v1"),
    ("batch/v2alpha1", _ANY_KIND, "1.21", "batch/v1"),
    (f"{ADMISSION}/v1beta1", _WEBHOOKS, "1.22", f"{ADMISSION}/v1"),
    ("apiextensions.k8s.io/v1beta1", _ANY_KIND, "1.22", "apiextensions.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", _ANY_KIND, "1.22", "apiregistration.k8s.io/v1"),
    ("authentication.k8s.io/v1beta1", "TokenReview", "1.22", "authentication.k8s.io/v1"),
    ("authorization.k8s.io/v1beta1", _ANY_KIND, "1.22", "authorization.k8s.io/v1"),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", "1.22", "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", "Lease", "1.22", "coordination.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", "Ingress IngressClass", "1.22", "networking.k8s.io/v1"),
    ("rbac.authorization.k8s.io/v1beta1", _ANY_KIND, "1.22", "rbac.authorization.k8s.io/v1"),
    ("rbac.authorization.k8s.io/v1alpha1", _ANY_KIND, "1.23", "rbac.authorization.k8s.io/v1"),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", "1.22", "scheduling.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", "1.22", "storage.k8s.io/v1"),
    ("autoscaling/v2beta1", _ANY_KIND, "1.25", "autoscaling/v2"),
    ("batch/v1beta1", _ANY_KIND, "1.25", "batch/v1"),
    ("discovery.k8s.io/v1beta1", _ANY_KIND, "1.25", "discovery.k8s.io/v1"),
    ("events.k8s.io/v1beta1", _ANY_KIND, "1.25", "events.k8s.io/v1"),
    ("node.k8s.io/v1beta1", _ANY_KIND, "1.25", "node.k8s.io/v1"),
    ("policy/v1beta1", "PodDisruptionBudget", "1.25", "policy/v1"),
    ("policy/v1beta1", "PodSecurityPolicy", "1.25", "Pod Security Admission"),
    ("autoscaling/v2beta2", _ANY_KIND, "1.26", "autoscaling/v2"),
    (f"{_FLOW_CONTROL}/v1beta1", _ANY_KIND, "1.26", f"{_FLOW_CONTROL}/v1"),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", "1.27", "storage.k8s.io/v1"),
    (f"{_FLOW_CONTROL}/v1beta2", _ANY_KIND, "1.29", f"{_FLOW_CONTROL}/v1"),
    (f"{_FLOW_CONTROL}/v1beta3", _ANY_KIND, "1.32", f"{_FLOW_CONTROL}/v1"),
)
_REMOVALS = {
    (api_version, kind): Removal(release, successor)
    for api_version, names, release, successor in _TABLE
    for kind in names.split()
}


def removal(api_version: str, kind: str) -> Removal | None:
    return _REMOVALS.get((api_version, kind)) or _REMOVALS.get((api_version, _ANY_KIND))
