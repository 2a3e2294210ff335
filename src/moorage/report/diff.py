"""A changed field as rows of a diff, for the terminal, Markdown and HTML alike."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any, NamedTuple

import yaml

from moorage.engine.results import Change, Outcome
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.messages import as_message
from moorage.report.lines import Line
from moorage.report.words import counted

COLOURS = {"+": "green", "-": "red", "~": "yellow", " ": "dim"}
ONE_ROW = 72  # what fits 80 columns beside the indent and the sign
MOST_SCHEMA_CHANGES = 10  # of a CRD, above which they are counted

_SCHEMA = re.compile(r"spec\.versions\[[^]]+\]\.schema(?=\.)")


class Row(NamedTuple):
    sign: str  # a key of COLOURS
    text: str
    nested: bool = False  # part of the value of the field above

    @property
    def line(self) -> Line:
        return " " * (8 if self.nested else 4), (f"{self.sign} {self.text}", COLOURS[self.sign])


def rows(change: Change) -> Iterator[Row]:
    before, after = change.before, change.after
    if not change.path:
        yield from (Row("+", line) for line in _lines(after))
        return
    sign = "+" if before is None else "-" if after is None else "~"
    old, new = _lines(before), _lines(after)
    if all(side[-1] == "" for side in (old, new) if side):  # a final newline shows only where it differs
        old, new = old[:-1], new[:-1]
    by, last_by = (f" (set by {change.manager})", f"  (last set by {change.manager})") if change.manager else ("", "")
    live = [value + by for value in old]  # a manager goes beside the live value, or seems to have set the new one
    short = f"{change.path}: {' → '.join(live + new)}"
    if not is_block(before) and not is_block(after) and (sign != "~" or len(short) <= ONE_ROW):
        yield Row(sign, short if old else short + last_by)
        return
    yield Row(sign, f"{change.path}:{last_by}")
    if old == new:  # the redactor has put the same mask on both sides
        yield Row("~", "only a hidden value differs", True)
    hunks = islice(unified_diff(old, new, n=2, lineterm=""), 3, None)  # past the file names and the first range
    for line in hunks:
        yield Row(" ", "⋯", True) if line[0] == "@" else Row(line[0], line[1:], True)


def inline(change: Change) -> str:
    """The change's values on one line, without the path."""
    by = f" (set by {change.manager})" if change.manager else ""
    return " → ".join([*(value + by for value in _lines(change.before)), *_lines(change.after)])


def diff_lines(changes: tuple[Change, ...]) -> Iterator[Line]:
    return (row.line for change in changes for row in rows(change))


def without_schema(ref: Ref, changes: tuple[Change, ...]) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
    """Splits off the changes to a CRD's schemas, if there are enough of them to hide the rest."""
    in_schema = tuple(c for c in changes if _SCHEMA.match(c.path)) if ref.group_kind == kinds.CRD else ()
    if len(in_schema) <= MOST_SCHEMA_CHANGES:
        return changes, ()
    return tuple(change for change in changes if not _SCHEMA.match(change.path)), in_schema


def schema_counts(changes: Iterable[Change]) -> str:
    def sort_of(change: Change) -> str:
        if change.path.endswith(".type") and None in (change.before, change.after):
            return "new field" if change.before is None else "removed field"
        return "description" if change.path.endswith(".description") else "constraint"

    return ", ".join(counted(count, what) for what, count in sorted(Counter(map(sort_of, changes)).items()))


def beside_diff(outcome: Outcome) -> list[str]:
    """An object's reason and details, without a reason that only lists the fields of its diff."""
    repeats = as_message(outcome.reason).code == "differs" and any(change.path for change in outcome.changes)
    return [text for text in dict.fromkeys(("" if repeats else outcome.reason, *outcome.details)) if text]


def is_block(value: Any) -> bool:
    return "\n" in value if isinstance(value, str) else isinstance(value, dict | list) and bool(value)


def _lines(value: Any) -> list[str]:
    if value is None:
        return []
    if not is_block(value):
        return [json.dumps(value, ensure_ascii=False)]
    if isinstance(value, str):
        return value.split("\n")
    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True).splitlines()
