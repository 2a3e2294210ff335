"""Fields of an object, addressed by the keys and indexes that lead to them."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, dig

Field = tuple[str | int, ...]

_WORD = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_TYPE_NAMES = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
    type(None): "null",
}


def show_field(field: Field) -> str:
    """Such as `spec.ports[0].name` or `data["tls.key"]`."""
    steps = (
        f".{step}" if isinstance(step, str) and _WORD.fullmatch(step) else f"[{json.dumps(step)}]" for step in field
    )
    return "".join(steps).removeprefix(".")


def type_name(value: object) -> str:
    """What sort of value this is, for a message that must not show the value."""
    return _TYPE_NAMES.get(type(value)) or f"of type {type(value).__name__}"


def value_at(value: Any, field: Field) -> Any:
    return reduce(getitem, field, value)


def replaced(value: Any, field: Field, new: Any) -> Any:
    """A copy with this field set. Only the containers on the way to it are copied."""
    if not field:
        return new
    copy = value.copy()
    copy[field[0]] = replaced(value[field[0]], field[1:], new) if field[1:] else new
    return copy


def without(value: Any, field: Field) -> Any:
    """A copy that lacks this field. Only the containers on the way to it are copied."""
    copy = value.copy()
    if field[1:]:
        copy[field[0]] = without(value[field[0]], field[1:])
    else:
        del copy[field[0]]
    return copy


def items_at(value: Any, *path: str) -> Iterator[tuple[Field, Json]]:
    """Each mapping in the list under these keys, with its field."""
    items = dig(value, *path)
    for index, item in enumerate(items) if isinstance(items, list) else ():
        if isinstance(item, dict):
            yield (*path, index), item


def containers(definition: Definition) -> Iterator[tuple[Field, Json]]:
    """Each container of the pods that this object makes, with its field."""
    template = kinds.POD_TEMPLATES.get(definition.ref.group_kind)
    if template is not None:
        yield from items_at(definition.body, *template, "spec", "initContainers")
        yield from items_at(definition.body, *template, "spec", "containers")
