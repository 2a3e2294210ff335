"""A refusal may quote the object that was sent: the server's type errors do, and so may any admission policy."""

import binascii
import re
from contextlib import suppress
from typing import Any

import msgspec

from moorage.manifest.definition import dig, mapping_at, mappings_at
from moorage.manifest.secrets import MASK

_SHORTEST = 4  # masking "1" or "on" wherever it occurs would garble the message, and give the value away


def without_secrets(refusal: bytes, sent: Any) -> bytes:
    """The `Status` with the sent Secret's values masked in its messages, whether plain, quoted or in base64."""
    if dig(sent, "kind") != "Secret":
        return refusal
    try:
        status = msgspec.json.decode(refusal)
    except ValueError:
        return refusal  # only a Status is ever shown
    spellings = sorted((each for each in _spellings(sent) if len(each) >= _SHORTEST), key=len, reverse=True)
    for part in (mapping_at(status), *mappings_at(status, "details", "causes")):
        message = re.sub(r"(?<=expected string, got ).*", MASK, str(part.get("message") or ""))
        for spelling in spellings:
            message = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", MASK, message) if spelling in message else message
        part["message"] = message
    return msgspec.json.encode(status)


def _spellings(secret: Any) -> set[str]:
    texts = {str(value) for value in mapping_at(secret, "stringData").values()}
    for value in mapping_at(secret, "data").values():
        texts.add(str(value))
        with suppress(ValueError):
            texts.add(binascii.a2b_base64(str(value)).decode().strip())
    return texts | {msgspec.json.encode(text).decode()[1:-1] for text in texts}
