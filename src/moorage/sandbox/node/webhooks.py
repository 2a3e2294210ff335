"""Stand-ins for admission and conversion webhooks: their answers, and the caBundle that makes them trusted."""

import json
from contextlib import suppress

from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.manifest.definition import Json, annotations_of, labels_of, mapping_at, mappings_at
from moorage.manifest.kinds import ADMISSION
from moorage.sandbox.credentials import encoded
from moorage.sandbox.node.addons import CERTIFICATES
from moorage.sandbox.node.backends import backends
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import Mirror, View, place
from moorage.sandbox.node.stages import is_ready

MUTATING = Resource(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False)
VALIDATING = Resource(
    ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False
)

SIDECAR = {"name": "sidecar", "image": "sidecar:simulated"}
INJECTED = {"sandbox.moorage.dev/injected": "true"}
OVERWRITTEN = {"sandbox.moorage.dev/inject-ca": "true"}  # as injectors say it, so that the new bundle is no drift
RELOADED = "sandbox.moorage.dev/reloaded"


def answer(path: str, review: Json) -> Json:
    """The reply to an AdmissionReview or a ConversionReview. Any path but /deny and /inject allows."""
    request = review["request"]
    response: Json
    if review["kind"] == "ConversionReview":
        converted = [obj | {"apiVersion": request["desiredAPIVersion"]} for obj in request["objects"]]
        response = {"result": {"status": "Success"}, "convertedObjects": converted}
    elif path == "/deny":
        response = {"allowed": False, "status": {"code": 403, "message": "denied by the simulated webhook"}}
    elif path == "/inject" and request.get("object"):
        patch = encoded(json.dumps(_injection(request)).encode())
        response = {"allowed": True, "patchType": "JSONPatch", "patch": patch}
    else:
        response = {"allowed": True}
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": {"uid": request["uid"]} | response}


def _injection(request: Json) -> list[Json]:
    obj = request["object"]
    patch = [{"op": "add", "path": "/metadata/labels", "value": labels_of(obj) | INJECTED}]
    names = {container["name"] for container in mappings_at(obj, "spec", "containers")}
    if (obj["kind"], request["operation"]) == ("Pod", "CREATE") and SIDECAR["name"] not in names:
        patch.append({"op": "add", "path": "/spec/containers/-", "value": SIDECAR})
    return patch


async def inject_bundle(resource: Resource, bundle: str, view: View, obj: Json) -> None:
    """Makes an object that calls a Service trust the stand-ins, once its backend is up and its Certificate issued."""
    source = annotations_of(obj).get("cert-manager.io/inject-ca-from")
    if source and not is_ready(view.get(CERTIFICATES, *source.partition("/")[::2])):
        return
    hooks = enumerate(mappings_at(obj, "webhooks"))
    configs = {f"/webhooks/{i}/clientConfig": hook["clientConfig"] for i, hook in hooks}
    configs["/spec/conversion/webhook/clientConfig"] = mapping_at(obj, "spec", "conversion", "webhook", "clientConfig")
    configs["/spec"] = mapping_at(obj, "spec")  # of an APIService
    patch: list[Json] = [
        {"op": "add", "path": f"{path}/caBundle", "value": bundle}
        for path, config in configs.items()
        if (service := config.get("service"))
        and config.get("caBundle") != bundle
        and not config.get("insecureSkipTLSVerify")
        and any(backends(view, service["namespace"], service["name"]))
    ]
    if patch:
        if any(config.get("caBundle") not in (None, bundle) for config in configs.values()):
            patch.append({"op": "add", "path": "/metadata/annotations", "value": annotations_of(obj) | OVERWRITTEN})
        version = {"op": "replace", "path": "/metadata/resourceVersion", "value": obj["metadata"]["resourceVersion"]}
        await view.client.patch(resource, *place(obj), [version, *patch], manager=NAME)


async def reload_trusting(mirror: Mirror, host: str, bundle: str) -> None:
    """Touches the configurations that trust this host, for an API server that does not.

    It caches each by name. If a request races an update, it can keep the old copy until the next update.
    """
    for resource in MUTATING, VALIDATING:
        for obj in mirror.everywhere(resource):
            configs = (hook["clientConfig"] for hook in mappings_at(obj, "webhooks"))
            services = (mapping_at(config, "service") for config in configs if config.get("caBundle") == bundle)
            if any(f"{each.get('name')}.{each.get('namespace')}.svc" == host for each in services):
                touch = {"metadata": {"annotations": {RELOADED: obj["metadata"]["resourceVersion"]}}}
                with suppress(ClusterError):  # the next call that fails tries again
                    await mirror.client.patch(resource, *place(obj), touch, manager=NAME)
