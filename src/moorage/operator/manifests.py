"""What it takes to run the operator in a cluster."""

from pathlib import Path

from moorage.manifest.definition import Json
from moorage.manifest.manifest import Manifest
from moorage.offline import load
from moorage.operator.config import Settings

PORT = 8080
_RBAC = "rbac.authorization.k8s.io"


def manifests(settings: Settings, *, image: str) -> Manifest:
    name, namespace = settings.name, settings.namespace
    own = {"name": name, "namespace": namespace}
    return load(Path(__file__).with_name("crd.yaml")) + Manifest(
        [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own},
            *_granted("ClusterRole", {"name": f"{name}:{namespace}"}, _cluster_rules(settings), account=own),
            *_granted("Role", own, _lease_rules(name), account=own),
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": own, "spec": _deployment(settings, image)},
        ]
    )


def _rule(group: str, resource: str, *verbs: str) -> Json:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


def _cluster_rules(settings: Settings) -> list[Json]:
    """Nothing on ConfigMaps, Secrets or workloads: all that is done as a tenant's account."""
    reporting = [
        _rule("moorage.dev", "installs", "get", "list", "watch"),
        _rule("moorage.dev", "installs/status", "update"),
        _rule("", "serviceaccounts", "impersonate"),
    ]
    acting = [
        _rule("moorage.dev", "installs", "patch"),  # the finalizer
        _rule("", "events", "create"),
        _rule("", "namespaces", "get"),  # a namespace that is going takes the account's rights with it
    ]
    return reporting if settings.observe else reporting + acting


def _lease_rules(name: str) -> list[Json]:
    return [
        _rule("coordination.k8s.io", "leases", "create"),  # RBAC cannot limit a create by name
        _rule("coordination.k8s.io", "leases", "get", "update", "delete") | {"resourceNames": [name]},
    ]


def _granted(kind: str, metadata: Json, rules: list[Json], *, account: Json) -> list[Json]:
    common = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
    role = {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]}
    return [
        common | {"kind": kind, "rules": rules},
        common | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [{"kind": "ServiceAccount", **account}]},
    ]


def _deployment(settings: Settings, image: str) -> Json:
    labels = {"app.kubernetes.io/name": "moorage", "app.kubernetes.io/instance": settings.name}
    container = {
        "name": "operator",
        "image": image,
        "args": _arguments(settings),
        "ports": [{"name": "http", "containerPort": PORT}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "timeoutSeconds": 5, "failureThreshold": 6},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "serviceAccountName": settings.name,
        "terminationGracePeriodSeconds": 45,  # a renderer cannot be interrupted, and may take 30
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    return {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }


def _arguments(settings: Settings) -> list[str]:
    return [
        "operator",
        "run",
        f"--namespace={settings.namespace}",
        f"--listen=:{PORT}",
        f"--workers={settings.workers}",
        f"--timeout={settings.timeout:g}s",
        *([f"--selector={settings.selector}"] if settings.selector else []),
        *(["--observe"] if settings.observe else []),
        *(f"--allow-url={prefix}" for prefix in settings.allow_urls),
        *(f"--allow-git={prefix}" for prefix in settings.allow_git),
    ]
