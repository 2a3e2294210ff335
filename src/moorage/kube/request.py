"""A request as plain data: its address, its body on the wire, and what a refusal may quote of that."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from moorage.errors import InputError
from moorage.kube.discovery import Resource
from moorage.kube.resources import SELF_REVIEWS
from moorage.manifest.definition import Ref, dig, mapping_at, mappings_at
from moorage.manifest.secrets import MASK, hide, values_of, words

JSON = "application/json"
APPLY = "application/apply-patch+yaml"

# The server reads an apply as YAML, which refuses these characters or takes them for line breaks unless escaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_SHORTEST = 4  # masking "1" or "on" wherever it occurs would garble the message, and give the value away


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str | int] = {}
    body: Any = None
    content_type: str = JSON
    accept: str = JSON
    fence: Callable[[], None] | None = None  # called as the request is sent, and may raise to stop it

    @property
    def is_write(self) -> bool:
        return self.method != "GET" and not self.query.get("dryRun") and self.path != collection_path(SELF_REVIEWS, "")

    def target(self) -> str:
        """The path and the query, leaving out empty parameters."""
        return self.path + _query_string(tuple(self.query.items()))

    def payload(self) -> bytes | None:
        if self.body is None:
            return None
        data = msgspec.json.encode(self.body)
        if data.isascii() and b"\x7f" not in data:
            return data
        return _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()

    def subject(self) -> str:
        """The object or path that the request is about, for messages."""
        return str(Ref.of(self.body)) if dig(self.body, "kind") and dig(self.body, "metadata") else self.path

    def __repr__(self) -> str:
        return f"{self.method} {self.path}"  # the body may be a Secret


def without_secrets(refusal: bytes, sent: Any) -> bytes:
    """The `Status` with the sent Secret's values masked: a type error quotes them, and so may an admission policy."""
    if dig(sent, "kind") != "Secret":
        return refusal
    try:
        status = msgspec.json.decode(refusal)
    except ValueError:
        return refusal  # only a Status is ever shown
    values = words(value for value in map(bytes.strip, values_of(sent)) if len(value) >= _SHORTEST)
    for part in (mapping_at(status), *mappings_at(status, "details", "causes")):
        part["message"] = hide(re.sub(r"(?<=expected string, got ).*", MASK, str(part.get("message") or "")), values)
    return msgspec.json.encode(status)


def accepting(shape: str, *, metadata_only: bool) -> str:
    """An Accept header. Aggregated APIs that cannot cut an object down to its metadata send all of it."""
    return f"{JSON};as={shape};g=meta.k8s.io;v=v1,{JSON}" if metadata_only else JSON


def collection_path(resource: Resource, namespace: str) -> str:
    root = f"/apis/{_segment(resource.group)}" if resource.group else "/api"
    scope = f"/namespaces/{_segment(namespace)}" if namespace and resource.namespaced else ""
    return f"{root}/{_segment(resource.version)}{scope}/{_segment(resource.plural)}"


def object_path(resource: Resource, namespace: str, name: str, subresource: str = "") -> str:
    path = f"{collection_path(resource, namespace)}/{_segment(name)}"
    return f"{path}/{subresource}" if subresource else path


@lru_cache(maxsize=64)  # every apply has the same query, and quoting it is a tenth of a request's work
def _query_string(parameters: tuple[tuple[str, str | int], ...]) -> str:
    query = urlencode([(key, value) for key, value in parameters if value])
    return query and f"?{query}"


def _segment(name: str) -> str:
    # Quoting is not enough: the server routes by the decoded path, and an empty name means the whole collection.
    if name in ("", ".", "..") or "/" in name:
        raise InputError(f"{name!r} cannot be a name in Kubernetes")
    return quote(name, safe=":")
