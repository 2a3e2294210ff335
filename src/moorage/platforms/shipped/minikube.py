"""minikube, whose Services have a fixed range of addresses."""

from moorage.manifest.manifest import Transform
from moorage.platforms.platform import Platform, Site
from moorage.predicates import kind, name
from moorage.transforms import patch


async def _detect(site: Site) -> bool:
    return bool(await site.find("v1", "Node", "minikube"))


async def _transforms(site: Site) -> list[Transform]:
    network = kind("ConfigMap") & name("config-network")
    change = {"data": {"istio.sidecar.includeOutboundIPRanges": "10.0.0.1/24"}}
    return [patch(change, where=network)] if site.manifest.filter(network) else []


platform = Platform(name="minikube", detect=_detect, transforms=_transforms)
