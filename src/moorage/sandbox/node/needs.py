"""What a pod cannot start without, and how a kubelet words its absence."""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from moorage.kube.discovery import Resource
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.sandbox.node.mirror import View, place

# Each source's field in a volume, in `envFrom` and in `valueFrom`.
_SOURCES = {
    CONFIG_MAPS: ("configMap", "configMapRef", "configMapKeyRef"),
    SECRETS: ("secret", "secretRef", "secretKeyRef"),
}

# Whether a pod may start without the object of this name or, if one is given, without this key of it.
Excuse = Callable[[View, Json, Resource, str, str], Awaitable[bool]]


class Need(NamedTuple):
    resource: Resource
    source: Json  # the reference, as the pod wrote it
    volume: str = ""


class Lack(NamedTuple):
    message: str
    volume: str


async def first_lack(view: View, pod: Json, excuse: Excuse | None) -> Lack | None:
    namespace = pod["metadata"]["namespace"]
    for resource, source, volume in (*_mounts(pod), *_variables(pod)):
        if not source or source.get("optional"):
            continue
        name = source.get("name") or source["secretName"]
        if not (found := view.get(resource, namespace, name)):
            if excuse and await excuse(view, pod, resource, name, ""):
                continue
            return Lack(f'{resource.kind.lower()} "{name}" not found', volume)
        for item in (source, *mappings_at(source, "items")):
            if "key" in item and item["key"] not in await _keys(view, resource, found):
                if excuse and await excuse(view, pod, resource, name, item["key"]):
                    continue
                return Lack(f"couldn't find key {item['key']} in {resource.kind} {namespace}/{name}", volume)
    return None


async def _keys(view: View, resource: Resource, mirrored: Json) -> set[str]:
    """The mirror holds only metadata. The keys are noted on its copy, which any change replaces."""
    if "keys" not in mirrored:
        whole = await view.client.get(resource, *place(mirrored))
        mirrored["keys"] = {*mapping_at(whole, "data"), *mapping_at(whole, "binaryData")}
    keys: set[str] = mirrored["keys"]
    return keys


def _mounts(pod: Json) -> Iterator[Need]:
    for volume in mappings_at(pod, "spec", "volumes"):
        for holder in (volume, *mappings_at(volume, "projected", "sources")):
            for resource, (field, _, _) in _SOURCES.items():
                yield Need(resource, mapping_at(holder, field), volume["name"])


def _variables(pod: Json) -> Iterator[Need]:
    for container in mappings_at(pod, "spec", "initContainers") + mappings_at(pod, "spec", "containers"):
        for resource, (_, whole, single) in _SOURCES.items():
            yield from (Need(resource, mapping_at(entry, whole)) for entry in mappings_at(container, "envFrom"))
            yield from (Need(resource, mapping_at(v, "valueFrom", single)) for v in mappings_at(container, "env"))
