"""Lengths of time, as Go and therefore Kubernetes spell them."""

import re

from moorage.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")


def parse_duration(text: str) -> float:
    """The seconds in "90s", "1h30m" or "250ms". A bare number is seconds."""
    spelt = text.strip()
    if re.fullmatch(_NUMBER, spelt):
        return float(spelt)
    if not re.fullmatch(f"(?:{_PART.pattern})+", spelt):
        raise InputError(f"{text!r} is not a duration; expected something like 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelt))
