"""The text of a project file, for people to go on editing."""

import re
import textwrap
from typing import Any

from moorage.manifest.definition import Json
from moorage.manifest.shape import INVISIBLE
from moorage.sources.yaml.writer import document

# Text that ends in a blank line would end the document too.
_QUOTED = re.compile(rf"{INVISIBLE.pattern}|(?<![^\n])\n\Z")


class Template(str):
    """Text in which `${name}` is meant as a variable."""


def section(key: str, value: str | Json | list[Json]) -> str:
    """A top-level key. Each release keeps the order of its keys, and only a Template has variables."""
    if isinstance(value, str):
        return _indented({key: value}, 0)
    if isinstance(value, dict):
        return f"{key}:\n{_indented(value, 2)}"
    return f"{key}:\n" + "".join(f"  - {_indented(each, 4).lstrip()}" for each in value)


def comment(text: str) -> str:
    lines = textwrap.wrap(re.sub(r"[^\S ]|[\x00-\x1f]", " ", text), 118, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def _indented(mapping: Json, width: int) -> str:
    text = "".join(document({key: value}, quoted=_QUOTED) for key, value in _escaped(mapping).items())
    return textwrap.indent(text, " " * width)


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    if isinstance(value, Template):
        return str(value)
    return value.replace("${", "$${") if isinstance(value, str) else value
