"""Where each value stands in the text of a YAML or JSON file."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import yaml

from moorage.manifest.definition import Origin
from moorage.manifest.paths import Field
from moorage.manifest.values import has_field
from moorage.sources.yaml.reader import decode, json_values, read_documents, split

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_YAML_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_SURROGATE_ESCAPE = re.compile(r"(?<=\\u)[dD]")


@dataclass(slots=True)
class Span:
    """A value, from its first character to its last."""

    start: int
    end: int
    text: str | None = None  # of a scalar
    is_flow: bool = False
    entries: list[tuple["Span", "Span"]] = field(default_factory=list)  # of a mapping
    items: list["Span"] = field(default_factory=list)  # of a list

    def step(self, key: str | int) -> tuple["Span", "Span"] | None:
        """Where that entry or item begins, and its value. None also if it comes from an alias or a merge."""
        if isinstance(key, int):
            return (self.items[key], self.items[key]) if key < len(self.items) else None
        return next((entry for entry in reversed(self.entries) if entry[0].text == key), None)

    def follow(self, path: Field) -> list[tuple["Span", "Span"]]:
        """The steps towards a field, as far as the text has them."""
        step = self.step(path[0]) if path else None
        return [step, *step[1].follow(path[1:])] if step else []

    def scalars(self) -> Iterator["Span"]:
        if self.text is not None:
            yield self
        for inner in (*(span for entry in self.entries for span in entry), *self.items):
            yield from inner.scalars()


@dataclass(repr=False)
class Part:
    """The text between two `---` lines, exactly as written. Offsets count from its start."""

    text: str
    offset: int
    line: int

    @cached_property
    def roots(self) -> list[Span]:
        """A span for each document that is a mapping or a list; none at all if libyaml can't follow the text."""
        pieces, is_json = [(0, len(self.text))], False
        with suppress(ValueError):  # JSON values may follow one another, which YAML forbids
            pieces, is_json = [(start, end) for _, start, end in json_values(self.text)], True
        try:
            roots = (root for start, end in pieces for root in _documents(self.text[start:end], start, is_json))
            return [root for root in roots if root.entries or root.items]
        except yaml.YAMLError:
            return []

    @cached_property
    def _breaks(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def line_at(self, offset: int) -> int:
        return self.line + bisect_left(self._breaks, offset)

    def line_of(self, object_line: int, path: Field) -> int:
        """The line of a field of the object that begins on this line; failing that, of its nearest parent."""
        steps = self._objects[object_line].follow(path) if object_line in self._objects else []
        return self.line_at(steps[-1][0].start) if steps else object_line

    @cached_property
    def _objects(self) -> dict[int, Span]:
        spans = list(self.roots)
        for span in spans:
            if (kind := span.step("kind")) and (kind[1].text or "").endswith("List") and (items := span.step("items")):
                spans += items[1].items
        return {self.line_at(span.start): span for span in spans}


def parts(text: str) -> Iterator[Part]:
    starts = [found.start() for found in _LINE.finditer(text)]
    for normal, line in split(text):
        first, after = line - 1, line - 1 + normal.count("\n")
        start, end = (starts[index] if index < len(starts) else len(text) for index in (first, after))
        start += text.startswith("\ufeff", start, end)
        yield Part(text[start:end], start, line)


def origin_in(text: str, name: str, document_line: int, path: Field) -> str:
    """Returns `file:line` of a field of the document that begins on this line."""
    *_, part = takewhile(lambda each: each.line <= document_line, parts(text))
    return str(Origin(name, part.line_of(document_line, path)))


def origin_in_file(data: bytes, name: str, path: Field) -> str:
    """Returns `file:line` of a field, in the last of the file's documents that has it."""
    documents = read_documents(text := decode(data, name), name)
    having = [each for each in documents if has_field(each.value, path)] or documents
    return origin_in(text, name, having[-1].line, path) if having else name


def _documents(text: str, offset: int, is_json: bool) -> Iterator[Span]:
    starts = [0, *(found.end() for found in _YAML_BREAK.finditer(text)), len(text)]
    # libyaml refuses JSON's surrogate pairs. Any other escape of the same length stands in the same place.
    events: Iterator[Any] = yaml.parse(_SURROGATE_ESCAPE.sub("0", text) if is_json else text, yaml.CBaseLoader)

    def at(mark: Any) -> int:
        return int(min(starts[mark.line] + mark.column, len(text)))

    def span_of(event: Any) -> Span:
        start, end = at(event.start_mark), at(event.end_mark)
        if not isinstance(event, yaml.CollectionStartEvent):
            written = text[start:end].rstrip(" \t\r\n")  # a block of text takes the blank lines after it
            value = json.loads(written) if is_json and "\\u" in written else getattr(event, "value", "")
            return Span(offset + start, offset + start + len(written), value)
        inner = []
        while not isinstance(last := next(events), yaml.CollectionEndEvent):
            inner.append(span_of(last))
        is_flow = bool(event.flow_style)
        span = Span(offset + start, offset + at(last.end_mark) if is_flow else inner[-1].end, is_flow=is_flow)
        if isinstance(event, yaml.MappingStartEvent):
            span.entries = list(zip(inner[::2], inner[1::2], strict=True))
        else:
            span.items = inner
        return span

    return (span_of(event) for event in events if isinstance(event, yaml.NodeEvent))
