"""AppController's `Definition` kind, which holds one object under its lower-case kind."""

from collections.abc import Callable
from typing import NamedTuple

from moorage.manifest import kinds
from moorage.manifest.definition import Definition
from moorage.manifest.shape import checked

WRAPPER = (kinds.INSTRUCTIONS, "Definition")


class Wrapped(NamedTuple):
    key: str
    definition: Definition


def wrapped_in(definition: Definition) -> Wrapped | None:
    """The object inside a wrapper. None for anything else, and for content that doesn't state its own type."""
    if definition.ref.group_kind == WRAPPER:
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
