"""Styled lines, and the one way they reach a stream. Nothing in them is ever read as markup or an escape sequence."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Span = str | tuple[str, str]  # text, or text with a style in rich's words
Line = tuple[Span, ...]

BLANK: Line = ()
PATIENCE = 1.0  # seconds; most commands have said something by then

_has_printed = threading.Event()


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def paragraph(text: str, *, indent: int = 0, style: str = "") -> Iterator[Line]:
    """The lines of a text that may have several."""
    for line in text.expandtabs(4).splitlines():
        yield (" " * indent, (line, style))


def labelled(label: tuple[str, str], text: str) -> Iterator[Line]:
    """A message such as a warning. Its later lines are indented, so that no text in it can pass for other output."""
    first, _, rest = text.partition("\n")
    yield (label, " ", first)
    yield from paragraph(rest, indent=len(label[0]) + 1)


def plain(line: Line) -> str:
    return printable("".join(span if isinstance(span, str) else span[0] for span in line)).rstrip(" ")


def styled(line: Line) -> "Text":
    from rich.text import Text

    spans = ((span, "") if isinstance(span, str) else span for span in line)
    return Text.assemble(*((printable(text), style) for text, style in spans))


class Screen:
    """One output stream: coloured and wrapped on a terminal, else plain and without the cost of importing rich."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty()
        self.closed = False

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        _has_printed.set()
        return Console(file=self.stream, markup=False, highlight=False, emoji=False)

    def print(self, lines: Iterable[Line]) -> None:
        if not self.is_terminal:
            self.write("".join(f"{plain(line)}\n" for line in lines))
        elif rows := [row for line in lines for row in self._wrap(line)]:
            self.console.print(*rows, sep="\n", soft_wrap=True)

    def write(self, text: str) -> None:
        """Writes text as it is. If the reader has left, as `head` does, the command goes on without output."""
        _has_printed.set()
        try:
            self.stream.write(text)
            self.stream.flush()
        except BrokenPipeError:
            self.closed = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())

    def _wrap(self, line: Line) -> list["Text"]:
        """Breaks a long line between words, and indents the rest so that it still reads as one."""
        text, width = styled(line), self.console.width
        if text.cell_len <= width:
            return [text]
        indent = min(len(text.plain) - len(text.plain.lstrip(" │├└─")) + 2, width // 2)
        first, *_ = text.wrap(self.console, width)
        rest = text[len(text.plain) - len(text.plain[len(first) :].lstrip(" ")) :]
        return [first, *(styled((" " * indent,)) + row for row in rest.wrap(self.console, width - indent))]


def say_if_slow(text: str) -> None:
    """Prints the text on a terminal, unless something else is shown soon."""

    def say() -> None:
        if not _has_printed.wait(PATIENCE):
            stderr().write(f"{text}\n")

    if sys.stderr.isatty():
        threading.Thread(target=say, daemon=True).start()


def stdout() -> Screen:
    return Screen(sys.stdout)


def stderr() -> Screen:
    return Screen(sys.stderr)
