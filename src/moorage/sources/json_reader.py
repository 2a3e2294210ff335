"""JSON as kubectl reads it: one value after another."""

import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from moorage.sources.limits import Budget, too_many_values
from moorage.sources.scalars import as_value

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_VALUE = re.compile(rf"(?:{_STRING}\s*+:\s*+)?(?:{_STRING}|[\[{{]|[^\s,\]}}]+)")  # with its key
_SPACE = re.compile(r"\s*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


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


def item_lines(text: str) -> Iterator[int]:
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
