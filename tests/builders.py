"""Small objects for tests. Keyword arguments go into the object's top level or its spec, as each builder says."""

from pathlib import Path

from moorage.kube.discovery import Resource

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True, has_status=True)
JOBS = Resource("batch", "v1", "Job", "jobs", namespaced=True, has_status=True)


def thing(api_version, kind, name, /, *, namespace=None, labels=None, annotations=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def annotated(body, annotations):
    metadata = body["metadata"]
    return body | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | annotations}}


def inside(namespace, body):
    return body | {"metadata": body["metadata"] | {"namespace": namespace}}


def config_map(name, /, **data):
    return thing("v1", "ConfigMap", name, data=data)


def secret(name, /, **data):
    return thing("v1", "Secret", name, stringData=data)


def template(name, *, image="app:1", node=None, container=None, **spec):
    """A pod template. `node` holds instructions to the simulated node, such as {"fail": "Error"}."""
    metadata = {"labels": {"app": name}}
    if node:
        metadata["annotations"] = {f"sandbox.moorage.dev/{key}": str(value) for key, value in node.items()}
    return {
        "metadata": metadata,
        "spec": {"containers": [{"name": "main", "image": image, **(container or {})}], **spec},
    }


def pod(name, **options):
    made = template(name, **options)
    return thing("v1", "Pod", name, **made["metadata"], spec=made["spec"])


def workload(name, kind="Deployment", *, pods=None, **spec):
    """`pods` holds the arguments of `template`."""
    selector = {"matchLabels": {"app": name}}
    return thing("apps/v1", kind, name, spec={"selector": selector, "template": template(name, **pods or {}), **spec})


def job(name, *, pods=None, **spec):
    made = template(name, restartPolicy="Never", **pods or {})
    return thing("batch/v1", "Job", name, spec={"backoffLimit": 0, "template": made, **spec})


def service(name, **spec):
    return thing("v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 443}], **spec})


def claim(name, **spec):
    size = {"requests": {"storage": "1Gi"}}
    return thing(
        "v1", "PersistentVolumeClaim", name, spec={"accessModes": ["ReadWriteOnce"], "resources": size, **spec}
    )


def autoscaler(target):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    return thing(
        "autoscaling/v2", "HorizontalPodAutoscaler", target, spec={"scaleTargetRef": reference, "maxReplicas": 9}
    )


def crd(group, *, kind="Widget", reports=False, versions=("v1",), scope="Namespaced", spec=None):
    """The last of `versions` is stored; `reports` declares a status; `spec` is the schema of the instances' spec."""
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": spec or free, **({"status": free} if reports else {})}}
    served = [
        {"name": version, "served": True, "storage": version == versions[-1], "schema": {"openAPIV3Schema": schema}}
        | ({"subresources": {"status": {}}} if reports else {})
        for version in versions
    ]
    plural = f"{kind.lower()}s"
    spec = {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": served}
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)


def widget(group, name="w", /, **spec):
    return thing(f"{group}/v1", "Widget", name, spec=spec)


def webhook(namespace, group, resource, *, kind="Validating", backend="hook", path="/allow", **client):
    """A fail-closed webhook over one resource in one namespace, served by the Service `backend` there."""
    hook = {
        "name": f"{namespace}.example.com",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "clientConfig": {"service": {"namespace": namespace, "name": backend, "path": path}, **client},
        "rules": [
            {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
        ],
    }
    return thing("admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", namespace, webhooks=[hook])
