"""A refusal may quote the object that was sent: the server's type errors do, and so may any admission policy."""

import re
from typing import Any

import msgspec

from moorage.manifest.definition import dig, mapping_at, mappings_at
from moorage.manifest.secrets import MASK, hide, values_of, words

_SHORTEST = 4  # masking "1" or "on" wherever it occurs would garble the message, and give the value away


def without_secrets(refusal: bytes, sent: Any) -> bytes:
    """The `Status` with the sent Secret's values masked in its messages."""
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
