"""The images of containers and image volumes, and replacing them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at, mappings_at

_IMAGE = re.compile(r"(?P<repository>[^@]*?)(?P<version>(:[^:/@]+)?(@.+)?)")


def new_images(body: Json, images: Mapping[str, str]) -> Iterator[tuple[Json, str, str]]:
    """The mapping and key of each image that `images` names, and the image that is to take its place.

    The most specific name wins: the whole image, then the image without its digest, and then its repository.
    """
    if Ref.of(body).group_kind == kinds.CRD:
        return
    for owner, key in _image_fields(body):
        repository, version = _split(image := owner[key])
        if new := images.get(image) or images.get(image.partition("@")[0]) or images.get(repository):
            new_repository, new_version = _split(new)
            yield owner, key, (new_repository or repository) + (new_version or version)


def set_images(images: Mapping[str, str], body: Json) -> None:
    """Changes the body in place."""
    for owner, key, image in new_images(body, images):
        owner[key] = image


def revealing_images(before: Iterable[Definition], after: Iterable[Definition], decrypted: Collection[str]) -> set[str]:
    """The new images that keep a part of a decrypted value, where a search for the whole value would miss it."""
    values = [value for value in decrypted if ":" in value or "@" in value]
    if not values:
        return set()
    old, new = ({image for each in side for image in images_in(each.body)} for side in (before, after))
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


def images_in(body: Json) -> Iterator[str]:
    return (owner[key] for owner, key in _image_fields(body))


def containers_in(body: Json) -> Iterator[Json]:
    return (owner for owner, key in _image_fields(body) if key == "image")


def _image_fields(value: Any) -> Iterator[tuple[Json, str]]:
    """Each mapping that holds an image, at any depth, with the image's key."""
    fields = [(each, "image") for key in ("containers", "initContainers") for each in mappings_at(value, key)]
    fields += [(mapping_at(each, "image"), "reference") for each in mappings_at(value, "volumes")]
    yield from ((owner, key) for owner, key in fields if isinstance(owner.get(key), str))
    for inner in value if isinstance(value, list) else mapping_at(value).values():
        if isinstance(inner, dict | list):
            yield from _image_fields(inner)
