"""A short cut through block YAML as tools print it, for speed alone.

libyaml hands Python an object for every key, value and bracket, which costs far more than the parsing. But manifests
repeat their lines endlessly, so here each distinct line is read once, and indentation nests them. Every value that is
more than simple text on one line still goes to libyaml. At anything else, errors included, the short cut gives up,
and libyaml reads the whole document. A property test holds the two equal.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from moorage.manifest.definition import Json
from moorage.sources import scalars
from moorage.sources.limits import MAX_DEPTH, MIB, depth

_LINE = re.compile(
    r"""(?P<indent>\ *)
    (?P<dash>-\ )?
    (?: (?P<key>[\w$][\w./-]{0,500}) : (?=\ |$) )?
    \ * (?P<rest>.*)""",
    re.VERBOSE | re.ASCII,
)
_COMMENT = re.compile(r"#[\t -~\xa0-\ud7ff]*")
_WORDS = re.compile(r"(?:[\w$/.]|-[!-~])[ -~]*", re.ASCII)
_QUOTED = re.compile(r""""[ !#-\[\]-~]*"|'[ -&(-~]*'""")  # without escapes
_FAR = 1 << 29  # beyond any column
_MAX_REMEMBERED = 50_000
_FOR_LIBYAML = object()
_NOTHING = object()


# Indent, rank, key, value and reach. A plain tuple unpacks much faster than a named one.
# - The rank grows with depth: twice the indent, and one more for a dash, which may stand right under its key.
#   It is None for a comment or a blank line, and negative for any other line that is no entry.
# - Following lines continue the value while they are indented further than its reach.
_Line = tuple[int, int | None, str | None, Any, int]


class _Lines(dict[str, _Line]):
    def __missing__(self, text: str) -> _Line:
        line = self[text] = _read_line(text)
        return line


class Outline:
    """Reads the documents of one file. `parse` is libyaml, and raises ValueError."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse
        self._lines = _Lines()
        self._scalars: dict[str, Any] = {}

    def read(self, text: str) -> tuple[Json, int] | None:
        """The document's mapping and the index of its first line, or None on giving up."""
        if len(text) > 4 * MIB or any(other_break in text for other_break in "\r\x85\u2028\u2029"):
            return None
        if len(self._lines) > _MAX_REMEMBERED:
            self._lines.clear()
        lines = text.split("\n")
        lines[-1] = "#"  # ends the last value
        first = next((index for index, line in enumerate(lines) if self._lines[line][1] is not None), None)
        try:
            return None if first is None else (self._nest(lines), first)
        except ValueError:
            return None

    def _nest(self, lines: list[str]) -> Json:
        root: Json = {}
        node: Any = root  # the innermost open mapping or list
        slot: Any = None  # where in it the last value went
        outer: list[tuple[int, Any]] = []
        open_rank, open_reach, start, last, is_open = 0, _FAR, 0, None, False
        for index, (indent, rank, key, value, reach) in enumerate(map(self._lines.__getitem__, lines)):
            if indent > open_reach:
                last = _FOR_LIBYAML
                continue
            if last is _FOR_LIBYAML:
                node[slot] = self._value(lines[start:index], len(outer))
            last, open_reach = value, reach
            if rank is None:
                continue
            if rank > open_rank:
                if not is_open or len(outer) > MAX_DEPTH - 3:
                    raise ValueError
                outer.append((open_rank, node))
                node[slot] = node = [] if rank % 2 else {}
                open_rank = rank
            elif rank < open_rank:
                while rank < open_rank and outer:
                    open_rank, node = outer.pop()
                if rank != open_rank:
                    raise ValueError
            start, slot, is_open = index, key, reach is _FAR
            if type(node) is dict:
                node[key] = value
            elif key is None:
                node.append(value)
                slot = -1
            else:
                outer.append((rank, node))
                node.append(node := {key: value})
                open_rank += 3  # that of a key two columns further in
        return root

    def _value(self, lines: list[str], level: int) -> Any:
        """The value of the one entry on these lines."""
        text = "\n".join(lines) + "\n"
        if (value := self._scalars.get(text, _NOTHING)) is _NOTHING:
            value, (_, _, key, _, _) = self._parse(text), self._lines[lines[0]]
            if isinstance(value, list):
                [value] = value
            if key is not None:
                [value] = value.values()
            if not isinstance(value, dict | list):
                self._scalars[text] = value
            elif level + depth(value) >= MAX_DEPTH:
                raise ValueError
        return value


def _read_line(line: str) -> _Line:
    spaces, dash, key, rest = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
    indent, is_empty = len(spaces), not rest or _COMMENT.fullmatch(rest)
    if not dash and not key:
        return indent if rest else _FAR, None if is_empty else -1, None, None, _FAR
    rank, reach = 2 * indent + bool(dash), indent + 2 * bool(dash and key)
    try:
        key = key and sys.intern(scalars.as_key(scalars.resolve(key)))
        if key and is_empty:
            return indent, rank, key, None, _FAR
        return indent, rank, key, _simple_value(rest.rstrip(" ")), reach
    except ValueError:  # no error yet: the line may be part of a block of text
        return indent, -1, None, None, _FAR


def _simple_value(text: str) -> Any:
    if _WORDS.fullmatch(text) and ": " not in f"{text} " and " #" not in text:
        return scalars.as_value(scalars.resolve(text))
    return text[1:-1] if _QUOTED.fullmatch(text) else _FOR_LIBYAML
