"""Paths to fields, such as `spec.containers[name=web].image`: parsing, printing, reading and writing."""

import json
import re
from collections.abc import Iterable, Iterator
from types import EllipsisType
from typing import Any, NamedTuple

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig


class Named(NamedTuple):
    """The list item whose `key` has this value."""

    key: str
    value: str


Segment = str | int | Named | EllipsisType  # `...` stands for every item or key
Path = tuple[Segment, ...]
Field = tuple[str | int, ...]  # a path of keys and positions alone

_PLAIN = r"[\w$/-]+"
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_SEGMENT = re.compile(
    rf"""(?:^|\.)(?P<key>{_PLAIN})
    | (?P<every>\[\*\]|\.\*)
    | \[(?P<index>[0-9]{{1,9}})\]
    | \.?\[(?P<quoted>"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{{4}})*")\]
    | \[(?P<by>\w+)=(?P<value>[^]]+)\]""",
    re.VERBOSE,
)


def parse_path(text: str) -> Path:
    path: list[Segment] = []
    position = 0
    while position < len(text) or not path:
        if not (found := _SEGMENT.match(text, position)):
            raise InputError(
                f"cannot read the path {text!r} at character {position + 1}; paths look like spec.replicas, "
                'spec.containers[name=web].image or metadata.annotations["example.com/key"]'
            )
        path.append(_segment(found))
        position = found.end()
    return tuple(path)


def _segment(found: re.Match[str]) -> Segment:
    if found["by"]:
        return Named(found["by"], found["value"])
    if found["every"]:
        return ...
    if found["index"]:
        return int(found["index"])
    return str(found["key"] or json.loads(found["quoted"]))


def show_path(path: Path) -> str:
    return "".join(map(_show, path)).removeprefix(".")


def _show(segment: Segment) -> str:
    match segment:
        case Named(key, value):
            return f"[{key}={value}]"
        case str():
            return f".{segment}" if re.fullmatch(_PLAIN, segment) else f"[{json.dumps(segment, ensure_ascii=False)}]"
        case int():
            return f"[{segment}]"
        case _:
            return "[*]"


def show_field(field: Field) -> str:
    """Lint's spelling, which quotes more keys than `show_path` does: `data["0"]`, `labels["a/b"]`."""
    steps = (f".{step}" if _IDENTIFIER.fullmatch(str(step)) else f"[{json.dumps(step)}]" for step in field)
    return "".join(steps).removeprefix(".")


def items_at(value: Any, *path: str) -> Iterator[tuple[Field, Json]]:
    """Each mapping in the list under these keys, with its field."""
    if isinstance(items := dig(value, *path), list):
        for index, item in enumerate(items):
            if isinstance(item, dict):
                yield (*path, index), item


def value_at(value: Any, path: Path) -> Any:
    """What a path without wildcards leads to, or None."""
    for segment in path:
        slot = _slot(value, segment)
        value = None if slot is None else value[slot]
    return value


def outermost_absent(value: Any, path: Path) -> Path:
    """The shortest beginning of the path that leads to nothing, or else the whole path."""
    return next((path[:end] for end in range(1, len(path)) if value_at(value, path[:end]) is None), path)


def children(value: Any) -> dict[Segment, Any]:
    """A mapping's values by key; a list's items by name if that tells them apart, else by position."""
    if isinstance(value, dict):
        return dict(value)
    if not isinstance(value, list):
        return {}
    named: dict[Segment, Any] = {
        Named("name", item["name"]): item
        for item in value
        if isinstance(item, dict) and isinstance(item.get("name"), str)
    }
    return named if len(named) == len(value) else dict(enumerate(value))


def expand(pattern: Path, value: Any) -> Iterator[Path]:
    """The paths without wildcards that the pattern reaches in this value."""
    if not pattern:
        if value is not None:
            yield ()
        return
    head, rest = pattern[0], pattern[1:]
    for segment in children(value) if head is ... else [head]:
        for tail in expand(rest, value_at(value, (segment,))):
            yield (segment, *tail)


def with_value(container: Any, path: Path, value: Any) -> Any:
    """A copy with the value at the path, or without the field for None. What is not on the path is shared."""
    if not path:
        return value
    head, rest = path[0], path[1:]
    slot = _slot(container, head)
    if slot is not None:
        changed = container.copy()
        changed[slot] = with_value(container[slot], rest, value)
        if changed[slot] is None:
            del changed[slot]
        return changed
    if value is None:
        return container
    if isinstance(head, str) and isinstance(container, dict | None):
        inner = with_value(None, rest, value)
        return container if inner is None else (container or {}) | {head: inner}
    if isinstance(head, Named) and not rest and isinstance(container, list | None):
        return [*(container or []), value]
    return container


def without(container: Any, paths: Iterable[Path]) -> Any:
    for path in paths:
        container = with_value(container, path, None)
    return container


def _slot(container: Any, segment: Segment) -> str | int | None:
    match container, segment:
        case dict(), str(key) if key in container:
            return key
        case list(), int(index) if index < len(container):
            return index
        case list(), Named(key, value):
            named = (i for i, item in enumerate(container) if isinstance(item, dict) and str(item.get(key)) == value)
            return next(named, None)
    return None


def pointer_path(pointer: str, body: Any) -> Path:
    """The path of a JSON pointer. Only the object can tell whether digits are a position or a key."""
    path: list[Segment] = []
    for step in pointer.split("/")[1:]:
        is_position = re.fullmatch("[0-9]{1,9}", step) and not isinstance(value_at(body, tuple(path)), dict)
        path.append(int(step) if is_position else step.replace("~1", "/").replace("~0", "~"))
    return tuple(path)
