"""A stand-in for every load balancer and ingress controller."""

from ipaddress import ip_network
from uuid import UUID

from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.definition import Json, dig
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import View, place
from moorage.sandbox.node.permissive.pretences import is_going, pretend

INGRESSES = Resource(kinds.INGRESS[0], "v1", "Ingress", "ingresses", namespaced=True)

_ADDRESSES = list(ip_network("203.0.113.0/24").hosts())  # reserved for documentation, and never dialled


async def give_address(resource: Resource, view: View, obj: Json) -> None:
    wants_one = resource == INGRESSES or obj["spec"].get("type") == "LoadBalancer"
    if not wants_one or is_going(obj) or dig(obj, "status", "loadBalancer", "ingress"):
        return
    address = str(_ADDRESSES[UUID(obj["metadata"]["uid"]).int % len(_ADDRESSES)])  # the same on every attempt
    await pretend(view, obj, f"got the address {address}, where nothing answers")
    status = {"loadBalancer": {"ingress": [{"ip": address}]}}
    await view.client.patch(resource, *place(obj), {"status": status}, manager=NAME, subresource="status")
