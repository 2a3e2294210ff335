"""Shares a comment's limited room among its sections."""

from collections.abc import Sequence
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple


class Section(NamedTuple):
    rank: int  # the lowest gets room first
    name: str  # shown if the section is cut
    lines: list[str]
    opening: str = ""
    closing: str = ""
    omitted: int = 0  # lines that were left out even before fitting
    is_repeats: bool = False  # it holds the changes that many objects share

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.opening, "\n".join(self.lines), self.closing)))


def fit(sections: Sequence[Section], room: int) -> list[Section]:
    """The sections, cut to fit. Those of one rank share the room equally, and pass on what they don't need."""
    fitted = list(sections)
    order = sorted(range(len(sections)), key=lambda n: (sections[n].rank, _size(sections[n].text)))
    for _, group in groupby(order, key=lambda n: sections[n].rank):
        peers = list(group)
        for done, number in enumerate(peers):
            whole = sections[number]
            share = room // (len(peers) - done) - _size(whole.opening) - _size(whole.closing)
            count = len(list(takewhile(share.__ge__, accumulate(map(_size, whole.lines)))))
            fitted[number] = whole._replace(lines=whole.lines[:count], omitted=whole.omitted + len(whole.lines) - count)
            room -= _size(fitted[number].text) + 1 if count else 0
    return fitted


def _size(line: str) -> int:
    """A line's size in bytes, which are never fewer than its characters, however a forge counts those."""
    return len(line.encode(errors="replace")) + 1
