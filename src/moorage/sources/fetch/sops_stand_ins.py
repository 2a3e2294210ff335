"""SOPS-encrypted files without their key: each encrypted value gets a stand-in, made from a digest of its ciphertext.

sops keeps the ciphertext of a value that an edit leaves alone, so stand-ins tell which values changed.
"""

import base64
import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from moorage.manifest.definition import dig
from moorage.manifest.paths import Field, show_field
from moorage.sources.ciphertext import is_decrypted_in_cluster
from moorage.sources.fetch.sops import FLAT_FORMS, SETTING, is_hidden
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.writer import to_yaml

STAND_IN = re.compile("encrypted-[0-9a-f]{12}", re.IGNORECASE)
WHOLE = "(the whole file)"
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_PORTS = 60_000  # a number in this range suits most fields


class Encrypted(NamedTuple):
    """What can be told of a file without its key."""

    digests: dict[str, str]  # of each encrypted value, by its path
    cause: str = ""  # why it could not be decrypted, if that was tried
    hides_objects: bool = False  # even the kinds or names of its objects are encrypted, so they are left out


class StandIn(NamedTuple):
    data: bytes
    lines: tuple[int, ...]  # where each document starts in the encrypted file
    encrypted: Encrypted


def missing_key(error: str) -> str:
    """Says why there is no key, or nothing if the file failed for another reason. sops tells that in words alone."""
    if "needs sops" in error:
        return "sops is not on PATH"
    return "no key for it is at hand" if re.search("get the data key|has no key|No keys found", error) else ""


def stand_in_file(data: bytes, name: str) -> StandIn:
    text = decode(data, name)
    if any(sign.search(text) for sign in FLAT_FORMS.values()):
        settings = SETTING.findall(text.partition("\n[sops]")[0])
        digests = {key: _digest(value) for key, value in settings if is_hidden(value) and key != "sops_mac"}
        return _whole(repr([each for each in settings if not each[0].startswith("sops_")]), digests)
    documents = read_documents(text, name)
    if is_hidden(whole := dig(documents[0].value, "data")) and documents[0].value.keys() == {"data", "sops"}:
        return _whole(whole, {WHOLE: _digest(whole)})
    digests, bodies, hides_objects = {}, [], False
    for index, (body, *_) in enumerate(documents):
        if is_hidden(dig(body, "sops", "mac")) and not is_decrypted_in_cluster(body):
            body = {key: value for key, value in body.items() if key != "sops"}
            is_opaque = "apiVersion" in body and any(is_hidden(dig(body, *field)) for field in _IDENTITY)
            prefix = f"document {index + 1}: " if documents[1:] else ""
            shown = ((field, value) for field, value in _leaves(body, ()) if is_opaque or is_hidden(value))
            digests |= {prefix + show_field(field): _digest(str(value)) for field, value in shown}
            body, hides_objects = {} if is_opaque else with_stand_ins(body), hides_objects or is_opaque
        bodies.append(body)
    lines = tuple(each.line for each in documents)
    return StandIn(to_yaml(bodies).encode(), lines, Encrypted(digests, hides_objects=hides_objects))


def _whole(content: str, digests: dict[str, str]) -> StandIn:
    return StandIn(f"encrypted: {_digest(content)}\n".encode(), (), Encrypted(digests))


def _leaves(value: Any, field: Field) -> Iterator[tuple[Field, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*field, key))
    elif isinstance(value, list):
        for index, item in enumerate(_without_comments(value)):
            yield from _leaves(item, (*field, index))
    else:
        yield field, value


def with_stand_ins(body: dict[str, Any]) -> Any:
    encoded = {"Secret": "data", "ConfigMap": "binaryData"}.get(str(body.get("kind")))
    return {key: _stand_in(value, is_base64=key == encoded) for key, value in body.items()}


def _stand_in(value: Any, *, is_base64: bool) -> Any:
    if isinstance(value, dict):
        return {key: _stand_in(item, is_base64=is_base64) for key, item in value.items()}
    if isinstance(value, list):
        return [_stand_in(item, is_base64=is_base64) for item in _without_comments(value)]
    if not is_hidden(value):
        return value
    if value.endswith("type:bool]"):
        return True
    if re.search(r"type:(int|float)\]$", value):
        return int(_digest(value), 16) % _PORTS + 1
    text = stand_in_text(value)
    return base64.b64encode(text.encode()).decode() if is_base64 else text


def stand_in_text(ciphertext: str) -> str:
    return f"encrypted-{_digest(ciphertext)}"


def _without_comments(items: list[Any]) -> list[Any]:
    return [each for each in items if not (is_hidden(each) and each.endswith("type:comment]"))]


def _digest(ciphertext: str) -> str:
    return hashlib.sha256(ciphertext.encode()).hexdigest()[:12]
