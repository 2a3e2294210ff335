"""Built-in resources whose address is the same on every cluster, so that they need no discovery."""

from moorage.kube.discovery import Resource

CLAIMS = Resource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True, has_status=True)
CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)
EVENTS = Resource("", "v1", "Event", "events", namespaced=True)
NAMESPACES = Resource("", "v1", "Namespace", "namespaces", namespaced=False, has_status=True)
NODES = Resource("", "v1", "Node", "nodes", namespaced=False, has_status=True)
PODS = Resource("", "v1", "Pod", "pods", namespaced=True, has_status=True)
QUOTAS = Resource("", "v1", "ResourceQuota", "resourcequotas", namespaced=True, has_status=True)
SECRETS = Resource("", "v1", "Secret", "secrets", namespaced=True)
SERVICE_ACCOUNTS = Resource("", "v1", "ServiceAccount", "serviceaccounts", namespaced=True)
SERVICES = Resource("", "v1", "Service", "services", namespaced=True, has_status=True)
VOLUMES = Resource("", "v1", "PersistentVolume", "persistentvolumes", namespaced=False, has_status=True)

AUTOSCALERS = Resource(
    "autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", namespaced=True, has_status=True
)
CRDS = Resource(
    "apiextensions.k8s.io",
    "v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
    has_status=True,
)
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
SELF_REVIEWS = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "StorageClass", "storageclasses", namespaced=False)
