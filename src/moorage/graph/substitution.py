"""Replaces `$name` with a flow's arguments."""

import re
from collections.abc import Mapping
from typing import Any

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json

MAX_LENGTH = 10_000  # of a value made by substitution, so that arguments passed along cannot double for ever

_PARAMETER = re.compile(r"\$(\$?)([0-9A-Za-z_]+)")
_SCRIPTS = frozenset({"command", "args", "script"})
_KEYED = frozenset({"data", "binaryData"})  # only their keys
_WHOLE = frozenset({"labels", "selector", "matchLabels", "matchExpressions", "nodeSelector", "env", "envFrom"})
_NAMES = frozenset({"name", "namespace", "hostname", "subdomain", "key", "image", "moorage.dev/depends-on"})


def filled(text: str, args: Mapping[str, str]) -> str:
    """The text with each `$name` replaced. `$$name` stands for a plain `$name`."""
    if "$" not in text:
        return text

    def value(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if not escaped and name not in args:
            hint = did_you_mean(name, args) or f"; declare it, or write $${name} for the text itself"
            raise InputError(f"${name} is not a parameter here{hint}")
        return f"${name}" if escaped else args[name]

    result = _PARAMETER.sub(value, text)
    if len(result) > len(text) + MAX_LENGTH:
        raise InputError(f"arguments add more than {MAX_LENGTH:,} characters to one value, which is the limit")
    return result


def filled_body(body: Json, args: Mapping[str, str]) -> Json:
    """An object with the arguments in its names, labels, selectors, images, environment and data keys."""
    return {key: _field(key, value, args) for key, value in body.items()}


def _field(key: str, value: Any, args: Mapping[str, str]) -> Any:
    if key in _SCRIPTS:
        return value
    if key in _WHOLE:
        return _everywhere(value, args)
    if isinstance(value, dict):
        return {filled(k, args): item for k, item in value.items()} if key in _KEYED else filled_body(value, args)
    if isinstance(value, list):
        return [_field(key, item, args) for item in value]
    return filled(value, args) if isinstance(value, str) and (key in _NAMES or key.endswith("Name")) else value


def _everywhere(value: Any, args: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {filled(key, args): _everywhere(item, args) for key, item in value.items()}
    if isinstance(value, list):
        return [_everywhere(item, args) for item in value]
    return filled(value, args) if isinstance(value, str) else value
