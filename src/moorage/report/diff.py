"""A changed field as rows of a diff, for the terminal, Markdown and HTML alike."""

import json
from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any, NamedTuple

import yaml

from moorage.engine.results import Change
from moorage.report.lines import Line

COLOURS = {"+": "green", "-": "red", "~": "yellow", " ": "dim"}
ONE_ROW = 72  # what fits 80 columns beside the indent and the sign


class Row(NamedTuple):
    sign: str  # a key of COLOURS
    text: str
    nested: bool = False  # part of the value of the field above


def rows(change: Change) -> Iterator[Row]:
    before, after = change.before, change.after
    if not change.path:
        yield from (Row("+", line) for line in _lines(after))
        return
    sign = "+" if before is None else "-" if after is None else "~"
    by = f"  (set by {change.manager})" if change.manager else ""
    old, new = _lines(before), _lines(after)
    short = f"{change.path}: {' → '.join(old + new)}"
    if not _is_block(before) and not _is_block(after) and (sign != "~" or len(short) <= ONE_ROW):
        yield Row(sign, short + by)
        return
    yield Row(sign, f"{change.path}:{by}")
    hunks = islice(unified_diff(old, new, n=2, lineterm=""), 3, None)  # past the file names and the first range
    for line in hunks:
        yield Row(" ", "⋯", True) if line[0] == "@" else Row(line[0], line[1:], True)


def diff_lines(changes: tuple[Change, ...]) -> Iterator[Line]:
    for change in changes:
        for row in rows(change):
            yield (" " * (8 if row.nested else 4), (f"{row.sign} {row.text}", COLOURS[row.sign]))


def _is_block(value: Any) -> bool:
    return "\n" in value if isinstance(value, str) else isinstance(value, dict | list) and bool(value)


def _lines(value: Any) -> list[str]:
    if value is None:
        return []
    if not _is_block(value):
        return [json.dumps(value, ensure_ascii=False)]
    if isinstance(value, str):
        return value.split("\n")
    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True).splitlines()
