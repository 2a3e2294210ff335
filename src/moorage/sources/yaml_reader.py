"""YAML and JSON text to plain values, exactly as kubectl reads them.

Values are built straight from libyaml's events, three times faster than through PyYAML's constructor.
No error quotes the input, which may be a Secret.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import yaml
from yaml import (
    AliasEvent,
    CBaseLoader,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from moorage.errors import InputError
from moorage.manifest.definition import Json, Origin
from moorage.sources import scalars
from moorage.sources.json_reader import item_lines, json_values
from moorage.sources.limits import MAX_DEPTH, Budget, depth, too_deep

_SEPARATOR = re.compile(r"\n---[ \t]*(?:#.*)?(?=\n)")
_JSON_START = re.compile(r'\s*\{\s*"')
_MERGE = "tag:yaml.org,2002:merge"


class Document(NamedTuple):
    value: Any
    line: int
    item_lines: dict[int, int]
    """The lines of the mappings under `items`, by `id`."""


def decode(data: bytes, name: str) -> str:
    """The text of a file in UTF-8 or UTF-16."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is not UTF-8; save the file as UTF-8") from None


def read_documents(text: str, name: str, budget: Budget | None = None) -> list[Document]:
    """Every document that holds something. `name` is for messages."""
    return list(stream_documents(text, name, budget or Budget()))


def stream_documents(text: str, name: str, budget: Budget, *, words: Iterable[str] = ()) -> Iterator[Document]:
    """`words` stay text even when unquoted, for the sake of tools that read YAML 1.2."""
    builder = _Builder(name, budget, words)
    for part, line in split(text):
        part = part.removeprefix("\ufeff")  # left by `cat` of files that each had one
        if _JSON_START.match(part):
            yield from _json_or_yaml(part, line, builder)
        else:
            yield from builder.documents(part, line)


def split(text: str) -> Iterator[tuple[str, int]]:
    """The text between `---` lines, each part with its first line's number. kubectl splits before it parses."""
    text = text.replace("\r\n", "\n") if "\r" in text else text
    if not text.endswith("\n"):
        text += "\n"
    start, line = 0, 1
    for separator in _SEPARATOR.finditer(text):
        part = text[start : separator.start() + 1]
        yield part, line
        line += part.count("\n") + 1
        start = separator.end() + 1
    yield text[start:], line


def _json_or_yaml(text: str, line: int, builder: "_Builder") -> Iterator[Document]:
    """What looks like JSON and is not may still be YAML in flow style."""
    first_line, counted, seen = line, 0, 0
    try:
        for value, start, end in json_values(text):
            line += text.count("\n", counted, start)
            counted = start
            if depth(value) > MAX_DEPTH:
                raise RecursionError
            lines = {}
            if isinstance(value, dict) and isinstance(items := value.get("items"), list):
                lines = {id(item): line + n for item, n in zip(items, item_lines(text[start:end]), strict=False)}
            seen += 1
            yield Document(value, line, lines)
    except RecursionError:
        raise too_deep(Origin(builder.name, line)) from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError):
            line, error = first_line + error.lineno - 1, ValueError(error.msg.removesuffix(" at"))
        try:
            yield from list(builder.documents(text, first_line))[seen:]
        except _SyntaxError:
            raise InputError(f"{builder.name}:{line}: broken JSON: {error}") from None


class _SyntaxError(InputError):
    pass


class _Builder:
    """Builds the values of one file."""

    def __init__(self, name: str, budget: Budget, words: Iterable[str]) -> None:
        self.name = name
        self.budget = budget
        # Unquoted scalars repeat endlessly: resolve each once, and share the result.
        self.keys = {word: word for word in words}
        self.values: dict[str, scalars.Scalar] = dict(self.keys)

    def documents(self, text: str, line: int) -> Iterator[Document]:
        self.first_line = line
        parser = CBaseLoader(text)
        self.next_event: Any = parser.get_event
        try:
            self.next_event()  # the stream's start
            while isinstance(self.next_event(), yaml.DocumentStartEvent):
                self.anchors: dict[str, Any] = {}
                self.item_lines: dict[int, int] = {}
                event = self.next_event()
                value = self.node(event, 0)
                self.next_event()  # the document's end
                if value is not None:
                    yield Document(value, self.place(event.start_mark).line, self.item_lines)
        except yaml.MarkedYAMLError as error:
            start = self.place(error.context_mark or error.problem_mark)
            context = f" ({error.context} that starts on line {start.line})" if error.context else ""
            raise _SyntaxError(f"{self.place(error.problem_mark)}: broken YAML: {error.problem}{context}") from None
        except yaml.reader.ReaderError as error:
            line += text.encode().count(b"\n", 0, error.position)
            raise _SyntaxError(f"{self.name}:{line}: broken YAML: {error.reason}") from None

    def place(self, mark: Any) -> Origin:
        return Origin(self.name, self.first_line + mark.line)

    def node(self, event: Any, level: int, *, is_items: bool = False) -> Any:
        kind = type(event)
        value: Any
        if kind is ScalarEvent:
            value = self.value(event)
        elif kind is AliasEvent:
            return self.alias(event, level)
        elif level >= MAX_DEPTH:
            raise too_deep(self.place(event.start_mark))
        elif kind is SequenceStartEvent:
            value = self.sequence(level + 1, is_items)
        else:
            value = self.mapping(level + 1)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def mapping(self, level: int) -> Json:
        """The hot loop: known unquoted scalars and nested mappings take no detour."""
        next_event, keys, values = self.next_event, self.keys, self.values
        mapping: Json = {}
        while (kind := type(event := next_event())) is not MappingEndEvent:
            if kind is ScalarEvent and event.implicit[0] and not event.anchor and event.value in keys:
                key = keys[event.value]
            elif _is_merge(event):
                self.merge(mapping, next_event(), level)
                continue
            else:
                key = self.key(event, level)
            kind = type(event := next_event())
            if event.anchor:
                mapping[key] = self.node(event, level)
            elif kind is ScalarEvent and event.implicit[0] and event.tag is None and (text := event.value) in values:
                mapping[key] = values[text]
            elif kind is MappingStartEvent and level < MAX_DEPTH:
                mapping[key] = self.mapping(level + 1)
            else:
                mapping[key] = self.node(event, level, is_items=key == "items")
        return mapping

    def sequence(self, level: int, is_items: bool) -> list[Any]:
        sequence = []
        while type(event := self.next_event()) is not SequenceEndEvent:
            sequence.append(item := self.node(event, level))
            if is_items:
                self.item_lines[id(item)] = self.place(event.start_mark).line
        return sequence

    def key(self, event: Any, level: int) -> str:
        try:
            key = scalars.as_key(_resolve(event) if type(event) is ScalarEvent else self.node(event, level))
        except ValueError as error:
            raise InputError(f"{self.place(event.start_mark)}: {error}") from None
        if type(event) is ScalarEvent:
            if event.anchor:
                self.node(event, level)
            if _is_plain(event):
                self.keys[event.value] = key
        return key

    def value(self, event: Any) -> scalars.Scalar:
        plain = _is_plain(event)
        if plain and event.value in self.values:
            return self.values[event.value]
        try:
            value = scalars.as_value(_resolve(event))
        except ValueError as error:
            raise InputError(f"{self.place(event.start_mark)}: {error}") from None
        if plain:
            self.values[event.value] = value
        return value

    def alias(self, event: Any, level: int) -> Any:
        """A copy, so that changing one use leaves the others alone."""
        place = self.place(event.start_mark)
        if event.anchor not in self.anchors:
            raise InputError(f"{place}: an alias names no anchor above it; quote a value that starts with *")
        value = self.anchors[event.anchor]
        encoded = msgspec.json.encode(value)
        self.budget.count_alias(len(encoded), place)
        if level + depth(value) > MAX_DEPTH:
            raise too_deep(place)
        return msgspec.json.decode(encoded)

    def merge(self, mapping: Json, event: Any, level: int) -> None:
        """As in go-yaml, and unlike the YAML spec, merged keys overwrite those written above the `<<`."""
        value = self.node(event, level)
        for other in reversed(value) if type(event) is SequenceStartEvent else [value]:
            if not isinstance(other, dict):
                raise InputError(f"{self.place(event.start_mark)}: << takes a mapping or a list of mappings")
            mapping.update(other)


def _is_plain(event: Any) -> bool:
    return event.tag is None and not event.style


def _is_merge(event: Any) -> bool:
    return type(event) is ScalarEvent and event.value == "<<" and (event.implicit[0] or event.tag == _MERGE)


def _resolve(event: Any) -> scalars.Scalar:
    if event.tag:
        return scalars.resolve_tagged(event.tag, event.value)
    return event.value if event.style else scalars.resolve(event.value)  # type: ignore[no-any-return]
