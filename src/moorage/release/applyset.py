"""A release's name, and the ApplySet labels that tell other tools what belongs to it."""

import base64
import hashlib
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from moorage.errors import InputError
from moorage.manifest.definition import Ref
from moorage.version import __version__

PART_OF = "applyset.kubernetes.io/part-of"
ID = "applyset.kubernetes.io/id"
RELEASE = "moorage.dev/release"
PROJECT = "moorage.dev/project"
LAST_RUN = "moorage.dev/last-run"  # an annotation, so that numbering a run needs only the records' metadata

_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class Release(NamedTuple):
    server: str
    namespace: str
    name: str

    @property
    def id(self) -> str:
        return applyset_id(self.name, self.namespace)


def check_names(release: str, namespace: str) -> None:
    for what, name, pattern in ("release", release, rf"{_WORD}(\.{_WORD})*"), ("namespace", namespace, _WORD):
        if len(name) > 63 or not re.fullmatch(pattern, name):
            raise InputError(f"{name!r} cannot name a {what}: use at most 63 lower-case letters, digits and inner '-'")


def parent_name(release: str) -> str:
    """The name of the release's parent Secret, and of its Lease."""
    return f"moorage.{release}"


@lru_cache(maxsize=1024)
def applyset_id(release: str, namespace: str) -> str:
    digest = hashlib.sha256(f"{parent_name(release)}.{namespace}.Secret.".encode()).digest()
    return f"applyset-{base64.urlsafe_b64encode(digest).decode().rstrip('=')}-v1"


def parent_annotations(namespace: str, members: Collection[Ref]) -> dict[str, str]:
    kinds = {f"{ref.kind}.{ref.group}".removesuffix(".") for ref in members}
    namespaces = {ref.namespace for ref in members} - {"", namespace}
    return {
        "applyset.kubernetes.io/tooling": f"moorage/{__version__}",
        "applyset.kubernetes.io/contains-group-kinds": ",".join(sorted(kinds)),
        "applyset.kubernetes.io/additional-namespaces": ",".join(sorted(namespaces)),
    }
