"""YAML and JSON text to plain values, exactly as kubectl reads them."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Origin
from moorage.sources import limits
from moorage.sources.limits import MAX_DEPTH, Budget, depth, too_deep, too_many_values
from moorage.sources.yaml.events import BrokenYamlError, Builder, Document
from moorage.sources.yaml.scalars import as_value

_FIRST_SEPARATOR = re.compile(r"(---)[ \t]*(?:#.*)?(?=\n)")
_SEPARATOR = re.compile("\n" + _FIRST_SEPARATOR.pattern)  # many times faster than ^ would be
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\[])')

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_VALUE = re.compile(rf"(?:{_STRING}\s*+:\s*+)?(?:{_STRING}|[\[{{]|[^\s,\]}}]+)")  # with its key
_SPACE = re.compile(r"\s*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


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


def stream_documents(text: str, name: str, budget: Budget, *, words: Sequence[str] = ()) -> Iterator[Document]:
    """`words` stay text even when unquoted, for the sake of tools that read YAML 1.2."""
    for _, _, documents in stream_parts(text, name, budget, words):
        yield from documents


def stream_parts(
    text: str, name: str, budget: Budget, words: Sequence[str] = ()
) -> Iterator[tuple[str, int, Iterator[Document]]]:
    """What `split` gives, each part with its documents. Those are parsed only if they are read."""
    if text.count("\n---") > limits.MAX_DOCUMENTS:
        raise InputError(f"{name}: the input has more than the limit of {limits.MAX_DOCUMENTS:,} documents")
    builder = Builder(name, budget, words)
    for part, line in split(text):
        part = part.removeprefix("\ufeff")  # left by `cat` of files that each had one
        yield (
            part,
            line,
            _json_or_yaml(part, line, builder) if _JSON_START.match(part) else builder.documents(part, line),
        )


def split(text: str) -> Iterator[tuple[str, int]]:
    """The text between `---` lines, each part with its first line's number. kubectl splits before it parses."""
    text = text.replace("\r\n", "\n") if "\r" in text else text
    text += "" if text.endswith("\n") else "\n"
    start, line = 0, 1
    first = _FIRST_SEPARATOR.match(text)
    for separator in chain([first] if first else [], _SEPARATOR.finditer(text)):
        part = text[start : separator.start(1)]
        yield part, line
        line += part.count("\n") + 1
        start = separator.end() + 1
    yield text[start:], line


def _json_or_yaml(text: str, line: int, builder: Builder) -> Iterator[Document]:
    """What looks like JSON and is not may still be YAML in flow style."""
    count_values(text, builder.budget, Origin(builder.name, line))
    first_line, counted, seen = line, 0, 0
    try:
        for value, start, end in json_values(text):
            line += text.count("\n", counted, start)
            counted = start
            if depth(value) > MAX_DEPTH:
                raise RecursionError
            lines = {}
            if isinstance(value, dict) and isinstance(items := value.get("items"), list):
                lines = {id(item): line + n for item, n in zip(items, _item_lines(text[start:end]), strict=False)}
            seen += 1
            yield Document(value, line, lines)
    except RecursionError:
        raise too_deep(Origin(builder.name, line)) from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError):
            line, error = first_line + error.lineno - 1, ValueError(error.msg.removesuffix(" at"))
        try:
            yield from list(builder.documents(text, first_line))[seen:]
        except BrokenYamlError:
            raise InputError(f"{builder.name}:{line}: broken JSON: {error}") from None


class _List(msgspec.Struct):
    items: list[msgspec.Raw]


def count_values(text: str, budget: Budget, place: object) -> None:
    """Before the parsing, which nothing could stop from filling the memory."""
    budget.values_left -= sum(1 for _ in islice(_VALUE.finditer(text), budget.values_left + 1))
    if budget.values_left < 0:
        raise too_many_values(place)


def json_values(text: str) -> Iterator[tuple[Any, int, int]]:
    """Each value, with the offsets of its start and end. Raises ValueError or RecursionError."""
    end = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = _DECODER.raw_decode(text, start)
        if _SURROGATE_ESCAPE.search(text, start, end):  # half a pair is no character, and Go replaces it
            value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        yield value, start, end


def _item_lines(text: str) -> Iterator[int]:
    """For each of a List's items, how many lines below the List's start it begins."""
    data, offset, line = text.encode(), 0, 0
    try:
        items = msgspec.json.decode(data, type=_List).items
    except msgspec.DecodeError:
        return
    for item in map(bytes, items):
        start = data.index(item, offset)
        line += data.count(b"\n", offset, start)
        yield line
        line += item.count(b"\n")
        offset = start + len(item)


def _integer(digits: str) -> object:
    return as_value(int(digits)) if len(digits) <= 20 else _float(digits)


def _float(digits: str) -> object:
    if not math.isfinite(value := float(digits)):
        raise ValueError("a number is out of range")
    return as_value(value)


_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=_float, parse_constant=_float)
