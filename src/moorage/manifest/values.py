"""A chart's values as Helm treats them: how they merge, and the paths that `--set` takes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.manifest.paths import Field

MAX_INDEX = 65536  # as in Helm
MAX_STEPS = 30

# One assignment of `--set`: its path, and either a list's items or a single value.
ASSIGNMENT = re.compile(r"((?:\\.|[^\\=,])+)=(?:\{((?:\\.|[^\\}])*)\},?|(?!\{)((?:\\.|[^\\,])*)(?:,|\Z))", re.DOTALL)
_JSON_PATH = re.compile(r"\s*,?\s*((?:\\.|[^\\=])+)=\s*")
_KEY, _INDEX = r"(?:\\.|[^\\.\[])+", r"\[(\d{1,9})\]"
_STEP = re.compile(rf"({_KEY})|{_INDEX}|\.", re.DOTALL)
_PATH = re.compile(rf"{_KEY}(?:{_INDEX})*(?:\.{_KEY}(?:{_INDEX})*)*", re.DOTALL)


def merge(below: Json, above: Json) -> Json:
    """Mappings merge, and any other value replaces."""
    both = (key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict))
    return below | above | {key: merge(below[key], above[key]) for key in both}


def field_of(path: str, *, is_strict: bool = False) -> Field:
    """Reads a path such as `brokers[0].password`. Unless `is_strict`, a stray dot is passed over, as in Helm."""
    if is_strict and not _PATH.fullmatch(path):
        raise InputError(f"cannot read the path {path!r}; write it as for --set, such as brokers[0].password")
    field = tuple(int(index) if index else unescaped(key) for key, index in _STEP.findall(path) if key or index)
    if not field or len(field) > MAX_STEPS or any(isinstance(step, int) and step > MAX_INDEX for step in field):
        raise InputError(f"the path {path} is empty, or past Helm's limits")
    return field


def set_by(flag: str) -> tuple[Json, dict[Field, Any]]:
    """Returns the values that a flag such as `--set=a=1,b=2` merges, and the fields that it replaces."""
    name, _, expression = flag.partition("=")
    if name != "--set-json":
        return {}, {field_of(each[1]): each[2] or each[3] for each in ASSIGNMENT.finditer(expression)}
    fields, position = dict[Field, Any](), 0
    try:
        if expression.lstrip().startswith("{"):
            return json.loads(expression), {}
        while found := _JSON_PATH.match(expression, position):
            value, position = None, found.end()
            if expression[position : position + 1] not in ("", ","):
                value, position = json.JSONDecoder().raw_decode(expression, position)
            fields[field_of(found[1])] = value
    except ValueError:
        raise InputError("a value of --set-json is not JSON") from None
    return {}, fields


def assigned(present: Any, field: Field, value: Any) -> Any:
    """Returns the container with the value in that field. A container that exists is changed in place."""
    if not field:
        return value
    step, kind = field[0], list if isinstance(field[0], int) else dict
    if not isinstance(present, kind | None):
        raise InputError("its path leads through a value of another type")
    container: Any = kind() if present is None else present
    if isinstance(step, int):
        container += [None] * (step + 1 - len(container))
    container[step] = assigned(container[step] if isinstance(step, int) else container.get(step), field[1:], value)
    return container


def has_field(values: Any, field: Field) -> bool:
    """Whether the values give this field, even as null."""
    for step in field:
        is_item = isinstance(values, list) and isinstance(step, int) and step < len(values)
        if not (is_item or (isinstance(values, dict) and step in values)):
            return False
        values = values[step]
    return True


def leaves(value: Any, field: Field = ()) -> Iterator[tuple[Field, Any]]:
    """Yields each scalar, empty mapping and empty list inside the value, with its field."""
    if value and isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*field, step))
    elif field:
        yield field, value


def unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)
