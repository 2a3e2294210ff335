"""Values built straight from libyaml's events. No error quotes the input, which may be a Secret."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import yaml
from yaml import AliasEvent, MappingEndEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from moorage.errors import InputError
from moorage.manifest.definition import Json, Origin
from moorage.sources.limits import MAX_DEPTH, Budget, depth, too_deep, too_many_values
from moorage.sources.yaml import scalars

_MERGE = "tag:yaml.org,2002:merge"
_HINTS = {  # causes that libyaml's message does not name
    re.compile(" *\t"): "indent with spaces, not tabs",
    re.compile(".*\xa0"): "this line or the one above has a no-break space",
    re.compile("```"): "remove the Markdown fence",
    re.compile(r"\s*/[/*]"): "remove the comment, or start it with #",
    re.compile(r"[^\[{]*[\[{].*[^\"']\$\{"): "inside {…} or […], put quotes around a value that holds ${…}",
}


class Document(NamedTuple):
    value: Any
    line: int
    item_lines: dict[int, int]
    """The lines of the mappings under `items`, by `id`."""
    joined_at: int = 0
    """The line of a second `kind`, if `metadata` is there twice as well, as when a `---` is missing."""


class BrokenYamlError(InputError):
    """The text is not YAML."""


@dataclass(repr=False)
class _Anchor:
    value: Any

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self.value)

    @cached_property
    def depth(self) -> int:
        return depth(self.value)


class Builder:
    """Builds the values of one file."""

    def __init__(self, name: str, budget: Budget, words: Sequence[str] = ()) -> None:
        self.name = name
        self.budget = budget
        # Unquoted scalars repeat endlessly: resolve each once, and share the result.
        self.keys = {word: word for word in words}
        self.values: dict[str, scalars.Scalar] = dict(self.keys)

    def documents(self, text: str, line: int) -> Iterator[Document]:
        self.first_line = line
        parser = yaml.CBaseLoader(text)
        self.next_event: Any = parser.get_event
        try:
            self.next_event()  # the stream's start
            while isinstance(self.next_event(), yaml.DocumentStartEvent):
                self.anchors: dict[str, _Anchor] = {}
                self.item_lines: dict[int, int] = {}
                self.top_keys: dict[str, list[int]] = {"kind": [], "metadata": []}  # with their lines
                event: Any = self.next_event()
                value = self.node(event, 0)
                self.next_event()  # the document's end
                if value is not None:
                    joined_at = self.top_keys["kind"][1] if all(each[1:] for each in self.top_keys.values()) else 0
                    yield Document(value, self.place(event.start_mark).line, self.item_lines, joined_at)
        except yaml.MarkedYAMLError as error:
            raise self.broken(error, text) from None
        except yaml.reader.ReaderError as error:
            line += text.encode().count(b"\n", 0, error.position)
            raise BrokenYamlError(f"{self.name}:{line}: broken YAML: {error.reason}") from None

    def broken(self, error: Any, text: str) -> BrokenYamlError:
        start, index = self.place(error.context_mark or error.problem_mark), error.problem_mark.line
        context = f" ({error.context} that starts on line {start.line})" if error.context else ""
        near = text.split("\n", index + 1)[max(index - 1, 0) : index + 1]
        hint = next((f"; {hint}" for pattern, hint in _HINTS.items() if any(map(pattern.match, near))), "")
        return BrokenYamlError(f"{self.place(error.problem_mark)}: broken YAML: {error.problem}{context}{hint}")

    def place(self, mark: Any) -> Origin:
        return Origin(self.name, self.first_line + mark.line)

    def node(self, event: Any, level: int, is_items: bool = False) -> Any:
        self.budget.values_left -= 1
        if self.budget.values_left < 0:
            raise too_many_values(self.place(event.start_mark))
        kind = type(event)
        value: Any
        if kind is ScalarEvent:
            if event.style or event.tag:
                value = self.scalar(event)
            elif (value := self.values.get(event.value)) is None:
                value = self.values[event.value] = self.scalar(event)
        elif kind is AliasEvent:
            return self.alias(event, level)
        elif level >= MAX_DEPTH:
            raise too_deep(self.place(event.start_mark))
        elif kind is SequenceStartEvent:
            value = self.sequence(level + 1, is_items)
        else:
            value = self.mapping(level + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(value)
        return value

    def mapping(self, level: int) -> Json:
        mapping: Json = {}
        while type(event := self.next_event()) is not MappingEndEvent:
            is_plain = type(event) is ScalarEvent and not (event.style or event.tag or event.anchor)
            if not (is_plain and (key := self.keys.get(event.value))):
                if _is_merge(event):
                    self.merge(mapping, self.next_event(), level)
                    continue
                key = self.key(event, level)
                if is_plain:
                    self.keys[event.value] = key
            if level == 1 and key in self.top_keys:
                self.top_keys[key].append(self.place(event.start_mark).line)
            mapping[key] = self.node(self.next_event(), level, key == "items")
        return mapping

    def sequence(self, level: int, is_items: bool) -> list[Any]:
        sequence = []
        while type(event := self.next_event()) is not SequenceEndEvent:
            sequence.append(item := self.node(event, level))
            if is_items:
                self.item_lines[id(item)] = self.first_line + event.start_mark.line
        return sequence

    def key(self, event: Any, level: int) -> str:
        try:
            is_unnamed_scalar = type(event) is ScalarEvent and not event.anchor
            return scalars.as_key(_resolve(event) if is_unnamed_scalar else self.node(event, level))
        except ValueError as error:
            raise InputError(f"{self.place(event.start_mark)}: {error}") from None

    def scalar(self, event: Any) -> scalars.Scalar:
        try:
            return scalars.as_value(_resolve(event))
        except ValueError as error:
            raise InputError(f"{self.place(event.start_mark)}: {error}") from None

    def alias(self, event: Any, level: int) -> Any:
        """A copy, so that changing one use leaves the others alone."""
        place = self.place(event.start_mark)
        if event.anchor not in self.anchors:
            raise InputError(f"{place}: an alias names no anchor above it; quote a value that starts with *")
        anchor = self.anchors[event.anchor]
        self.budget.count_alias(len(anchor.encoded), place)
        if level + anchor.depth > MAX_DEPTH:
            raise too_deep(place)
        return msgspec.json.decode(anchor.encoded)

    def merge(self, mapping: Json, event: Any, level: int) -> None:
        """As in go-yaml, and unlike the YAML spec, merged keys overwrite those written above the `<<`."""
        value = self.node(event, level)
        for other in reversed(value) if type(event) is SequenceStartEvent else [value]:
            if not isinstance(other, dict):
                raise InputError(f"{self.place(event.start_mark)}: << takes a mapping or a list of mappings")
            mapping.update(other)


def _is_merge(event: Any) -> bool:
    return type(event) is ScalarEvent and event.value == "<<" and (event.implicit[0] or event.tag == _MERGE)


def _resolve(event: Any) -> scalars.Scalar:
    if event.tag:
        return scalars.resolve_tagged(event.tag, event.value)
    return event.value if event.style else scalars.resolve(event.value)
