"""Reading the fields of a controller's object, so that none that moorage does not know is passed over."""

import re
from typing import Any, TypeVar

import msgspec

from moorage.errors import InputError

T = TypeVar("T")

_VALUES = frozenset({"values", "valuesObject"})


class Strict(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Fields among which an unknown one might change the objects."""


class Lenient(msgspec.Struct, frozen=True, rename="camel"):
    """Fields among which an unknown one cannot change the objects."""


def parsed(value: Any, type_: type[T], field: str) -> T:
    """Reads the value, which messages call `field`."""
    try:
        return msgspec.convert(without_nulls(value), type_)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).replace("`", "").partition(" - at $")
        if unknown := re.fullmatch("Object contains unknown field (.*)", problem):
            raise InputError(f"moorage does not implement the field {field}{place}.{unknown[1]}") from None
        if re.fullmatch("Expected str, got (int|float|bool)", problem):
            problem += "; put it in quotes"
        raise InputError(f"{field}{place}: {problem}") from None


def without_nulls(value: Any) -> Any:
    """The API server drops a null field, except among a chart's values, where it removes a default."""
    if isinstance(value, list | tuple):
        return list(map(without_nulls, value))
    if not isinstance(value, dict):
        return value
    present = {key: item for key, item in value.items() if item is not None}
    return {key: item if key in _VALUES else without_nulls(item) for key, item in present.items()}
