"""Objects to YAML that moorage, kubectl and other YAML readers all read back as the same values."""

import json
import re
from collections.abc import Iterable
from typing import Any

import yaml

from moorage.manifest.definition import Json
from moorage.manifest.shape import INVISIBLE
from moorage.sources.yaml.scalars import resolve

_NO_FOLDING = 2**31 - 1
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")  # line breaks to YAML 1.1 alone
_BEYOND_GO = re.compile("[\U00010000-\U0010ffff]")  # Go escapes these
_PYYAML = yaml.resolver.Resolver()
_MAPPING_START, _MAPPING_END = yaml.MappingStartEvent(None, None, True), yaml.MappingEndEvent()
_SEQUENCE_START, _SEQUENCE_END = yaml.SequenceStartEvent(None, None, True), yaml.SequenceEndEvent()


def to_yaml(objects: Iterable[Json]) -> str:
    """The objects as YAML documents, in the order given. Keys are sorted, so equal objects give equal text.

    Control characters and direction marks are escaped.
    """
    writer = _Writer(INVISIBLE)
    return "---\n".join(_visible(writer.document(body, _NO_FOLDING)) for body in objects)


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
    return _Writer(quoted).document(body, width)


class _Writer:
    """Hands libyaml its events. Keys and short values repeat endlessly, so each text's event is made once."""

    def __init__(self, quoted: re.Pattern[str]) -> None:
        self._quoted = quoted
        self._texts: dict[str, yaml.Event] = {}

    def document(self, body: Json, width: int) -> str:
        events: list[yaml.Event] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=False)]
        self._add(body, events)
        events += yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()
        return str(yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True, width=width))

    def _add(self, value: Any, events: list[yaml.Event]) -> None:
        if isinstance(value, str):
            if value not in self._texts:
                style = '"' if self._quoted.search(value) else _style(value)
                self._texts[value] = yaml.ScalarEvent(None, None, (True, True), value, style=style)
            events.append(self._texts[value])
        elif isinstance(value, dict):
            events.append(_MAPPING_START)
            for key in sorted(value):
                self._add(key, events)
                self._add(value[key], events)
            events.append(_MAPPING_END)
        elif isinstance(value, list | tuple):
            events.append(_SEQUENCE_START)
            for item in value:
                self._add(item, events)
            events.append(_SEQUENCE_END)
        elif value is None or isinstance(value, int | float):
            events.append(yaml.ScalarEvent(None, None, (True, False), _spelling(value)))
        else:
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
