"""What moorage knows about Kubernetes' own kinds."""

from collections.abc import Iterator

from moorage.manifest.definition import Definition, GroupKind, Json, mapping_at
from moorage.manifest.paths import Field, items_at

RBAC = "rbac.authorization.k8s.io"
ADMISSION = "admissionregistration.k8s.io"
INSTRUCTIONS = "appcontroller.k8s"  # objects of this group steer moorage and never reach the cluster
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

NAMESPACE = ("", "Namespace")
CONFIG_MAP = ("", "ConfigMap")
SECRET = ("", "Secret")
SERVICE = ("", "Service")
SERVICE_ACCOUNT = ("", "ServiceAccount")
POD = ("", "Pod")
CLAIM = ("", "PersistentVolumeClaim")
VOLUME = ("", "PersistentVolume")
DEPLOYMENT = ("apps", "Deployment")
STATEFUL_SET = ("apps", "StatefulSet")
DAEMON_SET = ("apps", "DaemonSet")
JOB = ("batch", "Job")
CRON_JOB = ("batch", "CronJob")
AUTOSCALER = ("autoscaling", "HorizontalPodAutoscaler")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
API_SERVICE = ("apiregistration.k8s.io", "APIService")
CLUSTER_ROLE = (RBAC, "ClusterRole")
BINDINGS = ((RBAC, "RoleBinding"), (RBAC, "ClusterRoleBinding"))
INGRESS = ("networking.k8s.io", "Ingress")
INGRESS_CLASS = ("networking.k8s.io", "IngressClass")
STORAGE_CLASS = ("storage.k8s.io", "StorageClass")
PRIORITY_CLASS = ("scheduling.k8s.io", "PriorityClass")
RUNTIME_CLASS = ("node.k8s.io", "RuntimeClass")
FLOW = (INSTRUCTIONS, "Flow")
WEBHOOKS = frozenset({(ADMISSION, "MutatingWebhookConfiguration"), (ADMISSION, "ValidatingWebhookConfiguration")})
VOLUMES = (CLAIM, VOLUME)
CONTAINERS = (NAMESPACE, CRD)  # deleting one deletes all that it holds
RUN_ONCE = (JOB, POD)
LIMITS = (("", "LimitRange"), ("", "ResourceQuota"))

# Where each kind that makes pods keeps their metadata and spec.
POD_TEMPLATES: dict[GroupKind, tuple[str, ...]] = {
    POD: (),
    ("", "ReplicationController"): ("spec", "template"),
    ("apps", "ReplicaSet"): ("spec", "template"),
    DEPLOYMENT: ("spec", "template"),
    STATEFUL_SET: ("spec", "template"),
    DAEMON_SET: ("spec", "template"),
    JOB: ("spec", "template"),
    CRON_JOB: ("spec", "jobTemplate", "spec", "template"),
}

BUILT_IN_GROUPS = frozenset(
    {"", "apps", "autoscaling", "batch", "extensions", "policy", RBAC, ADMISSION}
    | {
        f"{name}.k8s.io"
        for name in (
            *("apiextensions", "apiregistration", "authentication", "authorization", "certificates", "coordination"),
            *("discovery", "events", "flowcontrol.apiserver", "internal.apiserver", "networking", "node"),
            *("resource", "scheduling", "storage", "storagemigration"),
        )
    }
)


def pod_template(group_kind: GroupKind, body: Json) -> Json:
    """The `metadata` and `spec` of the pods that this object makes; empty if it makes none."""
    path = POD_TEMPLATES.get(group_kind)
    return {} if path is None else mapping_at(body, *path)


def containers(definition: Definition) -> Iterator[tuple[Field, Json]]:
    """Each container of the pods that this object makes, with its field."""
    if (template := POD_TEMPLATES.get(definition.ref.group_kind)) is not None:
        for key in "initContainers", "containers":
            yield from items_at(definition.body, *template, "spec", key)
