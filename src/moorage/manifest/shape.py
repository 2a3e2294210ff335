"""What makes a value a Kubernetes object: JSON throughout, with an API version, a kind and a name.

Also what holds objects: Lists, and AppController's `Definition` kind, which wraps one under its lower-case kind.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import NOWHERE, Definition, Json, Origin, dig
from moorage.manifest.paths import Field, show_field

# What a terminal obeys or hides: controls, direction marks and invisible text. Joiners are part of ordinary writing.
INVISIBLE = re.compile("[\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\U000e0000-\U000e007f]")
_API_VERSION = re.compile(r"([A-Za-z0-9.-]+/)?[A-Za-z0-9-]+")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_DEPTH = 200
_TYPE_NAMES = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
    type(None): "null",
}

_WRAPPER = (kinds.INSTRUCTIONS, "Definition")


def objects_in(document: Any, origin: Origin = NOWHERE, lines: Mapping[int, int] = {}) -> Iterator[Definition]:
    """The object that this document is, or a List's items, whose `lines` go by `id`. Anything else is an InputError."""
    if not is_list(document):
        yield checked(document, origin)
        return
    # The items of a typed list, as the API returns it, leave their own type out.
    kind = document["kind"].removesuffix("List")
    implied = {"apiVersion": document.get("apiVersion"), "kind": kind} if kind else {}
    for item in document["items"] or ():
        place = origin._replace(line=lines.get(id(item), origin.line))
        yield from objects_in(implied | item if isinstance(item, dict) and "kind" not in item else item, place, lines)


def is_list(document: Any) -> bool:
    kind = dig(document, "kind")
    return isinstance(kind, str) and kind.endswith("List") and isinstance(document.get("items", 0), list | None)


class Wrapped(NamedTuple):
    key: str
    definition: Definition


def wrapped_in(definition: Definition) -> Wrapped | None:
    """The object inside a wrapper. None for anything else, and for content that doesn't state its own type."""
    if definition.ref.group_kind == _WRAPPER:
        for key, value in definition.body.items():
            if isinstance(value, dict) and "apiVersion" in value and "kind" in value:
                return Wrapped(key, checked(value, definition.origin))
    return None


def unwrapped(definition: Definition) -> Definition:
    """The object inside a wrapper, or else the object itself."""
    inner = wrapped_in(definition)
    return inner.definition if inner else definition


def rewrapped(definition: Definition, change: Callable[[Definition], Definition]) -> Definition:
    """What `change` makes of the object, inside its wrapper if it has one."""
    if inner := wrapped_in(definition):
        return definition.with_body(definition.body | {inner.key: rewrapped(inner.definition, change).body})
    return change(definition)


def checked(body: Any, origin: Origin = NOWHERE) -> Definition:
    """The definition of one object, or an InputError that says what it lacks."""
    if flaw := _flaw(body):
        is_values = flaw == "has no apiVersion" and "kind" not in body and "values" in origin.file
        hint = "; if this file holds a chart's values, give it as --values or under `values`" if is_values else ""
        raise InputError(f"{_describe(body, origin)} {flaw}{hint}")
    return Definition.of(body, origin)


def _flaw(body: Any) -> str | None:
    if not isinstance(body, dict):
        return f"is {type_name(body)}, not a mapping with apiVersion, kind and metadata"
    for key, pattern, example in ("apiVersion", _API_VERSION, "v1 or apps/v1"), ("kind", _KIND, "Deployment"):
        if not body.get(key):
            return f"has no {key}"
        if not isinstance(body[key], str) or not pattern.fullmatch(body[key]):
            return f"has an invalid {key}; expected something like {example}"
    metadata = body.get("metadata")
    if not isinstance(metadata, dict):
        return "has no metadata.name"
    for key in "name", "generateName", "namespace":
        if not isinstance(metadata.get(key), str | None):
            return f"has a metadata.{key} that is {type_name(metadata[key])}, not a string; put it in quotes"
    if metadata.get("name") or metadata.get("generateName") or body["apiVersion"].startswith(f"{kinds.INSTRUCTIONS}/"):
        return None
    return "has no metadata.name"


def _describe(body: Any, origin: Origin) -> str:
    kind, name = dig(body, "kind"), dig(body, "metadata", "name")
    what = kind if isinstance(kind, str) and _KIND.fullmatch(kind) else "object"
    subject = f"{what} {name!r}" if name and isinstance(name, str) else f"the {what}"
    return f"{origin}: {subject}" if origin.file else subject


def type_name(value: object) -> str:
    """What sort of value this is, for a message that must not show the value."""
    return _TYPE_NAMES.get(type(value)) or f"of type {type(value).__name__}"


def copied(body: Json) -> Json:
    """A deep copy of a body that is known to be JSON."""
    copy: Json = msgspec.json.decode(msgspec.json.encode(body))
    return copy


def as_json(body: Any, origin: Origin = NOWHERE) -> Any:
    """A deep copy of an object made in code. A value that JSON cannot hold is an InputError."""
    # msgspec quietly converts sets, dates, bytes and NaN, so its quick copy counts only if it equals the original.
    with suppress(TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        if (copy := copied(body)) == body:
            return copy
    try:
        return _converted(body, ())
    except ValueError as error:
        raise InputError(f"{_describe(body, origin)} is not JSON: {error}") from None


def _converted(value: Any, field: Field) -> Any:
    if len(field) > _MAX_DEPTH:
        raise ValueError(f"{show_field(field[:3])} contains itself, or is over {_MAX_DEPTH} levels deep")
    match value:
        case None | bool():
            return value
        case int():
            return int(value)
        case float() if math.isfinite(value):
            return float(value)
        case str() if not _SURROGATE.search(value):
            return str.__str__(value)  # a plain string, also of an enum's member
        case list() | tuple():
            return [_converted(item, (*field, index)) for index, item in enumerate(value)]
        case Mapping() if all(isinstance(key, str) for key in value):
            return {_converted(key, field): _converted(item, (*field, key)) for key, item in value.items()}
        case Mapping():
            flaw = "has a key that is not a string"
        case float():
            flaw = "is not a finite number"
        case str():
            flaw = "is not valid Unicode"
        case _:
            flaw = f"is {type_name(value)}; use a string, number, boolean, list or dict"
    raise ValueError(f"{show_field(field) or 'it'} {flaw}")
