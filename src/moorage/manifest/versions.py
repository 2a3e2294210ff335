"""Which API versions a release of Kubernetes serves. A release goes by its minor number: 34 is 1.34."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from moorage.errors import InputError
from moorage.manifest.findings import Fault
from moorage.manifest.kinds import ADMISSION

_KUBE_VERSION = re.compile(
    r"v?1\.(0|[1-9]\d{0,2})(\.(?:0|[1-9]\d{0,3}))?((?:-[\dA-Za-z.-]+)?(?:\+[\dA-Za-z.-]+)?)", re.ASCII
)
_CAPABILITY = re.compile(r"([a-z\d.-]+/[a-z][a-z\d-]*|v1)(/[A-Za-z][A-Za-z\d-]*)?", re.ASCII)


class Assumed(NamedTuple):
    """What a cluster is taken to be where none is asked, under the names that a chart's Target has."""

    kube_version: str = ""
    api_versions: frozenset[str] = frozenset()

    @classmethod
    def of(cls, kube_version: str | None, api_versions: Iterable[str] | None) -> Self:
        """Parse what a user gave. As in Helm, one of `api_versions` may hold several, with commas."""
        given = [api_versions] if isinstance(api_versions, str) else api_versions or ()
        names = frozenset(name.strip() for each in given for name in str(each).split(","))
        if bad := sorted(name for name in names if not _CAPABILITY.fullmatch(name)):
            raise InputError(
                f"{bad[0]!r} is not an API version; write it like monitoring.coreos.com/v1, "
                "or monitoring.coreos.com/v1/ServiceMonitor"
            )
        if kube_version is None:
            return cls("", names)
        if not (isinstance(kube_version, str) and (found := _KUBE_VERSION.fullmatch(kube_version))):
            raise InputError(f"{kube_version!r} is not a Kubernetes version; write it like '1.34' or 'v1.34.2'")
        return cls(f"v1.{found[1]}{found[2] or '.0'}{found[3]}", names)

    @property
    def minor(self) -> int | None:
        return int(self.kube_version.split(".")[1]) if self.kube_version else None


class Retirement(NamedTuple):
    deprecated: int
    removed: int | None
    replacement: str


_ANY_KIND = "*"
_WORKLOADS = "DaemonSet Deployment ReplicaSet"
_WEBHOOKS = "MutatingWebhookConfiguration ValidatingWebhookConfiguration"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io"
# The API, its kinds, the releases that deprecate and remove it, and its successor. The numbers follow the lifecycle
# markers in k8s.io/api. Recent APIs that are off by default are left to the published schemas.
_TABLE = (
    ("apps/v1beta1", _ANY_KIND, 8, 16, "apps/v1"),
    ("apps/v1beta2", _ANY_KIND, 9, 16, "apps/v1"),
    ("extensions/v1beta1", _WORKLOADS, 8, 16, "apps/v1"),
    ("extensions/v1beta1", "NetworkPolicy", 9, 16, "networking.k8s.io/v1"),
    ("extensions/v1beta1", "PodSecurityPolicy", 11, 16, "Pod Security Admission"),
    ("extensions/v1beta1", "Ingress", 14, 22, "networking.k8s.io/v1"),
    ("extensions/v1beta1", "HorizontalPodAutoscaler", 5, 6, "autoscaling/v2"),
    ("extensions/v1beta1", "Job", 5, 6, "batch/v1"),
    ("batch/v2alpha1", _ANY_KIND, 8, 21, "batch/v1"),
    (f"{ADMISSION}/v1beta1", _WEBHOOKS, 16, 22, f"{ADMISSION}/v1"),
    ("apiextensions.k8s.io/v1beta1", _ANY_KIND, 16, 22, "apiextensions.k8s.io/v1"),
    ("apiregistration.k8s.io/v1beta1", _ANY_KIND, 19, 22, "apiregistration.k8s.io/v1"),
    ("authentication.k8s.io/v1beta1", "TokenReview", 19, 22, "authentication.k8s.io/v1"),
    ("authorization.k8s.io/v1beta1", _ANY_KIND, 19, 22, "authorization.k8s.io/v1"),
    ("certificates.k8s.io/v1beta1", "CertificateSigningRequest", 19, 22, "certificates.k8s.io/v1"),
    ("coordination.k8s.io/v1beta1", "Lease", 19, 22, "coordination.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", "Ingress IngressClass", 19, 22, "networking.k8s.io/v1"),
    ("rbac.authorization.k8s.io/v1beta1", _ANY_KIND, 17, 22, "rbac.authorization.k8s.io/v1"),
    ("rbac.authorization.k8s.io/v1alpha1", _ANY_KIND, 17, 23, "rbac.authorization.k8s.io/v1"),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", 14, 22, "scheduling.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "CSINode", 17, 22, "storage.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "CSIDriver StorageClass VolumeAttachment", 19, 22, "storage.k8s.io/v1"),
    ("autoscaling/v2beta1", _ANY_KIND, 22, 25, "autoscaling/v2"),
    ("batch/v1beta1", _ANY_KIND, 21, 25, "batch/v1"),
    ("discovery.k8s.io/v1beta1", _ANY_KIND, 21, 25, "discovery.k8s.io/v1"),
    ("events.k8s.io/v1beta1", _ANY_KIND, 22, 25, "events.k8s.io/v1"),
    ("node.k8s.io/v1beta1", _ANY_KIND, 22, 25, "node.k8s.io/v1"),
    ("policy/v1beta1", "PodDisruptionBudget", 21, 25, "policy/v1"),
    ("policy/v1beta1", "PodSecurityPolicy", 21, 25, "Pod Security Admission"),
    ("autoscaling/v2beta2", _ANY_KIND, 23, 26, "autoscaling/v2"),
    (f"{_FLOW_CONTROL}/v1beta1", _ANY_KIND, 23, 26, f"{_FLOW_CONTROL}/v1"),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 24, 27, "storage.k8s.io/v1"),
    (f"{_FLOW_CONTROL}/v1beta2", _ANY_KIND, 26, 29, f"{_FLOW_CONTROL}/v1"),
    (f"{_FLOW_CONTROL}/v1beta3", _ANY_KIND, 29, 32, f"{_FLOW_CONTROL}/v1"),
    ("v1", "Endpoints", 33, None, "EndpointSlice, in discovery.k8s.io/v1"),
)
_RETIREMENTS = {
    (api_version, kind): Retirement(deprecated, removed, successor)
    for api_version, names, deprecated, removed, successor in _TABLE
    for kind in names.split()
}
# When those successors came. Published schemas tell the same of other kinds, but only for recent releases.
_ARRIVALS = {
    (f"{ADMISSION}/v1", "MutatingWebhookConfiguration"): 16,
    (f"{ADMISSION}/v1", "ValidatingWebhookConfiguration"): 16,
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"): 16,
    ("certificates.k8s.io/v1", "CertificateSigningRequest"): 19,
    ("networking.k8s.io/v1", "Ingress"): 19,
    ("networking.k8s.io/v1", "IngressClass"): 19,
    ("node.k8s.io/v1", "RuntimeClass"): 20,
    ("batch/v1", "CronJob"): 21,
    ("discovery.k8s.io/v1", "EndpointSlice"): 21,
    ("policy/v1", "PodDisruptionBudget"): 21,
    ("autoscaling/v2", "HorizontalPodAutoscaler"): 23,
    ("storage.k8s.io/v1", "CSIStorageCapacity"): 24,
    (f"{_FLOW_CONTROL}/v1", "FlowSchema"): 29,
    (f"{_FLOW_CONTROL}/v1", "PriorityLevelConfiguration"): 29,
}


def _retirement(api_version: str, kind: str) -> Retirement | None:
    return _RETIREMENTS.get((api_version, kind)) or _RETIREMENTS.get((api_version, _ANY_KIND))


def removal(api_version: str, kind: str) -> Retirement | None:
    """Return the API version's retirement, if any release of Kubernetes has removed it."""
    found = _retirement(api_version, kind)
    return found if found and found.removed else None


def version_faults(api_version: str, kind: str, minor: int | None) -> Iterator[Fault]:
    """Yield the API version's faults in that minor release. Without a release, report only a removal."""
    field = ("apiVersion",)
    if minor is not None and minor < (arrival := _ARRIVALS.get((api_version, kind), 0)):
        yield Fault("unknown-api", field, f"{api_version} has no {kind} before Kubernetes 1.{arrival}")
    if not (found := _retirement(api_version, kind)):
        return
    deprecated, removed, successor = found
    if removed and (minor is None or minor >= removed):
        yield Fault("removed-api", field, f"{api_version} was removed in Kubernetes 1.{removed}; use {successor}")
    elif minor is not None and minor >= deprecated:
        end = f", and removed in 1.{removed}" if removed else ""
        complaint = f"{api_version} is deprecated for this kind since Kubernetes 1.{deprecated}{end}; use {successor}"
        yield Fault("deprecated-api", field, complaint, "warning")
