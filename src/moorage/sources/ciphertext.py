"""Telling what SOPS has encrypted, so that it is never edited, and applied only if the cluster decrypts it."""

import re
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, dig
from moorage.manifest.secrets import values_of

MARK = b"ENC[AES256_GCM,"
_VALUE = re.escape(MARK.decode()) + r"data:[\w+/=]*,iv:[\w+/=]+,tag:[\w+/=]+,type:\w+\]"
ENCRYPTED_VALUE = re.compile(_VALUE)
_ANYWHERE, _WHOLE = re.compile(_VALUE.encode()), re.compile(f'(?<!\\\\)"{_VALUE}"'.encode())


def is_decrypted_in_cluster(body: Any) -> bool:
    """Whether the object is for an operator that holds the key, and so must reach the cluster as it is stored."""
    return dig(body, "kind") in ("SopsSecret", "GlobalSopsSecret")


def refuse_ciphertext(definition: Definition) -> None:
    """Written files may embed an encrypted one on purpose. A renderer's output, which has no lines, may not."""
    if is_decrypted_in_cluster(definition.body):
        return
    texts = [msgspec.json.encode(definition.body)]
    if definition.ref.group_kind == kinds.SECRET:
        texts += (b'"%b"' % value for value in values_of(definition.body))
    if any(MARK in text and (_WHOLE if definition.origin.line else _ANYWHERE).search(text) for text in texts):
        advice = "restore its sops block" if definition.origin.line else "give the file as a source or as values"
        raise InputError(f"{definition!r} is still encrypted by SOPS; {advice}, so that moorage can decrypt it")
