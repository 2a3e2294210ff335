"""A stand-in for the other nodes of a cluster: a pod that does not fit the only one runs there anyway."""

from moorage.kube.discovery import Resource
from moorage.kube.resources import CLAIMS
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import View, place
from moorage.sandbox.node.permissive.pretences import PATIENCE, is_going, pretend

_BINDINGS = Resource("", "v1", "Binding", "bindings", namespaced=True)
_SELECTED = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": NAME}}}  # has a claim provisioned


async def bind(view: View, pod: Json) -> None:
    refusal = next((c for c in mappings_at(pod, "status", "conditions") if c.get("reason") == "Unschedulable"), None)
    if not refusal or is_going(pod) or pod["spec"].get("nodeName"):
        return
    if "persistentvolumeclaim" in refusal["message"].lower():  # no other node would help
        return
    if (left := PATIENCE - view.mirror.age(pod, "unschedulable")) > 0:
        view.again_in(left)
        return
    if not await _has_volumes(view, pod):
        return
    await pretend(view, pod, f"runs on a node that it does not fit: {refusal['message'].split('. ')[0]}")
    metadata = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": NAME}}
    await view.client.create(_BINDINGS, binding, manager=NAME)


async def _has_volumes(view: View, pod: Json) -> bool:
    """Whether the pod's claims are bound. It does the scheduler's part for those that wait for a first consumer."""
    namespace, name = place(pod)
    names = [
        f"{name}-{volume['name']}" if "ephemeral" in volume else dig(volume, "persistentVolumeClaim", "claimName")
        for volume in mappings_at(pod, "spec", "volumes")
    ]
    claims = [view.get(CLAIMS, namespace, each) for each in names if each]
    for claim in claims:
        if claim and claim["status"]["phase"] == "Pending":
            await view.client.patch(CLAIMS, *place(claim), _SELECTED, manager=NAME)
    return all(claim and claim["status"]["phase"] == "Bound" and not is_going(claim) for claim in claims)
