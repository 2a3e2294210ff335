"""What a YAML scalar means to kubectl: go-yaml's reading of YAML 1.1, after a trip through JSON.

Errors are ValueErrors that never hold the scalar, which may be a Secret's.
"""

import base64
import math
import re
from array import array
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in (
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (None, ("", "~", "null")),
        (math.inf, (".inf", "+.inf")),
        (-math.inf, ("-.inf",)),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_WORDS.update(dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan))

_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_SIGNED_BINARY = re.compile(r"0b[-+][01]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_INT64 = range(-(2**63), 2**63)
_TAG = "tag:yaml.org,2002:"
_TYPES: dict[str, tuple[type, ...]] = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def resolve(text: str) -> Scalar:
    """An unquoted scalar, before JSON has had its say. Dates and times stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _float(text, text) if _FRACTION.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    whole = _integer(digits)
    if whole is not None and (whole in _INT64 or (whole < 2**64 and text[0] not in "+-")):
        return whole
    return _float(digits, text) if _FLOAT.fullmatch(digits) else text


def resolve_tagged(tag: str, text: str) -> Scalar:
    """A scalar with an explicit tag. Unknown tags give text."""
    name = tag.removeprefix(_TAG)
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("the !!binary value is not base64") from None
    if name not in _TYPES:
        return text
    if type(value := resolve(text)) not in _TYPES[name]:
        raise ValueError(f"the value is no !!{name}")
    return value


def as_value(value: Scalar) -> Scalar:
    """The scalar as it reaches the API server: whole floats become integers, and huge integers floats."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("JSON has no infinite or undefined numbers; quote the value if it is text")
        # Go prints the shortest digits that identify the float, and reads those back.
        if value.is_integer() and (whole := int(Decimal(repr(value)))) in _INT64:
            return whole
    elif isinstance(value, int) and value not in _INT64:
        return float(value)
    return value


def as_key(value: object) -> str:
    """The scalar as a JSON key."""
    match value:
        case str():
            return value
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case float():
            return _float_key(value)
        case None:
            raise ValueError("a key is empty or null; quote it if it is text")
    raise ValueError("a key is a mapping or a list; is this a template's {{ }} that was never rendered?")


def _integer(digits: str) -> int | None:
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _SIGNED_BINARY.fullmatch(digits):
        return int(digits[2:], 2)
    return int(digits, 0) if _INTEGER.fullmatch(digits) else None


def _float(digits: str, text: str) -> float | str:
    value = float(digits)
    return value if math.isfinite(value) else text


def _float_key(value: float) -> str:
    """Go's shortest %g form of the nearest 32-bit float."""
    single = _single(value)
    if not math.isfinite(single):
        return f"{single}".replace("inf", ".inf").replace("nan", ".nan")
    digits = next(n for n in range(1, 10) if _single(float(f"{single:.{n}g}")) == single)
    scientific = f"{single:.{digits - 1}e}"
    return f"{Decimal(scientific):f}" if -4 <= int(scientific.partition("e")[2]) < 6 else scientific


def _single(value: float) -> float:
    return array("f", [value])[0]  # unlike struct, it overflows to infinity in every Python
