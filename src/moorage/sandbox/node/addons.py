"""Stand-ins for cert-manager and istiod. Each works only while its pods are ready, as the real one would."""

import trustme

from moorage.kube.discovery import Resource
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sandbox.credentials import encoded
from moorage.sandbox.node.backends import ready_pods
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import View, place
from moorage.sandbox.node.stages import is_ready, now

CERTIFICATES = Resource("cert-manager.io", "v1", "Certificate", "certificates", namespaced=True)
ISSUERS = Resource("cert-manager.io", "v1", "Issuer", "issuers", namespaced=True)
CLUSTER_ISSUERS = Resource("cert-manager.io", "v1", "ClusterIssuer", "clusterissuers", namespaced=False)

_CERT_MANAGER = ("cert-manager", {"app": "cert-manager"})
_ISTIOD = ("istio-system", {"app": "istiod"})
_ISTIO_ROOT = "istio-ca-root-cert"


async def tend_issuer(view: View, issuer: Json) -> None:
    if not _is_current(issuer) and any(ready_pods(view, *_CERT_MANAGER)):
        await _mark_ready(view, ISSUERS if issuer["kind"] == ISSUERS.kind else CLUSTER_ISSUERS, issuer)


async def tend_certificate(authority: trustme.CA, view: View, certificate: Json) -> None:
    (namespace, _), spec = place(certificate), certificate["spec"]
    if _is_current(certificate) and view.get(SECRETS, namespace, spec["secretName"]):
        return
    where = (CLUSTER_ISSUERS, "") if spec["issuerRef"].get("kind") == CLUSTER_ISSUERS.kind else (ISSUERS, namespace)
    if not is_ready(view.get(*where, spec["issuerRef"]["name"])) or not any(ready_pods(view, *_CERT_MANAGER)):
        return
    issued = authority.issue_cert("simulated.invalid")
    files = {"ca.crt": authority.cert_pem, "tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    data = {key: encoded(blob.bytes()) for key, blob in files.items()}
    await _publish(view, SECRETS, namespace, spec["secretName"], data)
    await _mark_ready(view, CERTIFICATES, certificate)


async def publish_istio_root(authority: trustme.CA, view: View, namespace: Json) -> None:
    name = namespace["metadata"]["name"]
    if "deletionTimestamp" in namespace["metadata"] or view.get(CONFIG_MAPS, name, _ISTIO_ROOT):
        return
    if any(ready_pods(view, *_ISTIOD)):
        await _publish(view, CONFIG_MAPS, name, _ISTIO_ROOT, {"root-cert.pem": authority.cert_pem.bytes().decode()})


async def _publish(view: View, resource: Resource, namespace: str, name: str, data: dict[str, str]) -> None:
    body = {"apiVersion": "v1", "kind": resource.kind, "metadata": {"namespace": namespace, "name": name}, "data": data}
    await view.client.apply(resource, body, manager=NAME)


def _is_current(obj: Json) -> bool:
    seen = {condition.get("observedGeneration") for condition in mappings_at(obj, "status", "conditions")}
    return is_ready(obj) and dig(obj, "metadata", "generation") in seen


async def _mark_ready(view: View, resource: Resource, obj: Json) -> None:
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Simulated",
        "observedGeneration": obj["metadata"]["generation"],
        "lastTransitionTime": now(),
    }
    patch = {"status": {"conditions": [ready]}}
    await view.client.patch(resource, *place(obj), patch, manager=NAME, subresource="status")
