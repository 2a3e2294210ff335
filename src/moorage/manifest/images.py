"""Containers' images, and replacing them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at, mappings_at

_IMAGE = re.compile(r"(?P<repository>[^@]*?)(?P<version>(:[^:/@]+)?(@.+)?)")


def new_images(body: Json, images: Mapping[str, str]) -> Iterator[tuple[Json, str]]:
    """Each container whose image is a key, with or without its tag, and the image that it is to have."""
    for container in () if Ref.of(body).group_kind == kinds.CRD else containers_in(body):
        repository, version = _split(container["image"])
        if new := images.get(container["image"]) or images.get(repository):
            new_repository, new_version = _split(new)
            yield container, (new_repository or repository) + (new_version or version)


def set_images(images: Mapping[str, str], body: Json) -> None:
    """Changes the body in place."""
    for container, image in new_images(body, images):
        container["image"] = image


def revealing_images(before: Iterable[Definition], after: Iterable[Definition], decrypted: Collection[str]) -> set[str]:
    """The new images that keep a part of a decrypted value, where a search for the whole value would miss it."""
    values = [value for value in decrypted if ":" in value or "@" in value]
    if not values:
        return set()
    old, new = ({each["image"] for one in side for each in containers_in(one.body)} for side in (before, after))
    cut = (_split(image) for image in old - new)
    parts = {
        part
        for repository, version in cut
        if any(value in repository + version and value not in repository and value not in version for value in values)
        for part in (repository, version)
    }
    return {image for image in new - old if parts.intersection(_split(image))}


def _split(image: str) -> tuple[str, str]:
    found = _IMAGE.fullmatch(image)
    return (found["repository"], found["version"]) if found else (image, "")


def containers_in(value: Any) -> Iterator[Json]:
    for key in "containers", "initContainers":
        yield from (each for each in mappings_at(value, key) if isinstance(each.get("image"), str))
    for inner in value if isinstance(value, list) else mapping_at(value).values():
        if isinstance(inner, dict | list):
            yield from containers_in(inner)
