"""The images of containers and image volumes, and replacing them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, mapping_at, mappings_at

_IMAGE = re.compile(r"(?P<repository>[^@]*?)(?P<version>(:[^:/@]+)?(@.+)?)")


def new_images(body: Json, images: Mapping[str, str]) -> Iterator[tuple[Json, str, str]]:
    """The mapping and key of each image that `images` names, and the image that is to take its place.

    The most specific name wins: the whole image, then the image without its digest, and then its repository.
    """
    if Ref.of(body).group_kind == kinds.CRD:
        return
    for owner, key in _image_fields(body):
        repository, version = split_image(image := owner[key])
        if new := images.get(image) or images.get(image.partition("@")[0]) or images.get(repository):
            new_repository, new_version = split_image(new)
            yield owner, key, (new_repository or repository) + (new_version or version)


def set_images(images: Mapping[str, str], body: Json) -> None:
    """Changes the body in place."""
    for owner, key, image in new_images(body, images):
        owner[key] = image


def split_image(image: str) -> tuple[str, str]:
    found = _IMAGE.fullmatch(image)
    return (found["repository"], found["version"]) if found else (image, "")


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
