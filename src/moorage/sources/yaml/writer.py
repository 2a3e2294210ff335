"""Objects to YAML that moorage, kubectl and other YAML readers all read back as the same values."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from moorage.manifest.definition import Json
from moorage.manifest.shape import INVISIBLE
from moorage.sources.yaml.scalars import resolve

_NO_FOLDING = 2**31 - 1
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")  # line breaks to YAML 1.1 alone
_BEYOND_GO = re.compile("[\U00010000-\U0010ffff]")  # Go escapes these
_PYYAML = yaml.resolver.Resolver()


def to_yaml(objects: Iterable[Json]) -> str:
    """The objects as YAML documents, in the order given. Keys are sorted, so equal objects give equal text.

    Control characters and direction marks are escaped.
    """
    return _visible("---\n".join(document(body, quoted=INVISIBLE) for body in objects))


def one_line(value: Any) -> str:
    """The value as JSON that YAML reads alike."""
    return _visible(json.dumps(value, ensure_ascii=False))


def _visible(text: str) -> str:
    return text if text.isascii() and "\x7f" not in text else INVISIBLE.sub(lambda found: _escaped(ord(found[0])), text)


def _escaped(code: int) -> str:
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"


def as_kustomize_prints(body: Json) -> str:
    """One document, with each string that holds a `$` quoted and folded as Go's YAML library does it."""
    return document(body, quoted=_BEYOND_GO, width=80)


def document(body: Json, *, quoted: re.Pattern[str] = _OTHER_BREAKS, width: int = _NO_FOLDING) -> str:
    """One document. Text that holds a match of `quoted` goes in double quotes, the one style that has escapes."""
    start = yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=False)
    end = yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()
    events = (*start, *_events(body, quoted), *end)
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=width))


def _events(value: Any, quoted: re.Pattern[str]) -> Iterator[yaml.Event]:
    match value:
        case str():
            style = '"' if quoted.search(value) else _style(value)
            yield yaml.ScalarEvent(None, None, (True, True), value, style=style)
        case dict():
            yield yaml.MappingStartEvent(None, None, True)
            for key in sorted(value):
                yield from _events(key, quoted)
                yield from _events(value[key], quoted)
            yield yaml.MappingEndEvent()
        case list() | tuple():
            yield yaml.SequenceStartEvent(None, None, True)
            for item in value:
                yield from _events(item, quoted)
            yield yaml.SequenceEndEvent()
        case None | bool() | int() | float():
            yield yaml.ScalarEvent(None, None, (True, False), _spelling(value))
        case _:
            raise TypeError(f"a {type(value).__name__} has no place in a Kubernetes object")


def _spelling(value: float | None) -> str:
    text = json.dumps(value)
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text  # YAML 1.1 wants a dot


def _style(text: str) -> str | None:
    """The style to ask for. The emitter falls back on quotes where that one cannot hold the text."""
    if "\n" in text:
        return "|"
    tag = _PYYAML.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return None if resolve(text) == text and tag == _PYYAML.DEFAULT_SCALAR_TAG else '"'
