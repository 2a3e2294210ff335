"""Showing the plan and asking, on a terminal only."""

from __future__ import annotations

import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import moorage
from moorage import report

Confirm = Callable[["moorage.Result"], bool]


@contextmanager
def asking(display: report.display.Display, *, yes: bool, piped: bool) -> Iterator[Confirm | None]:
    """The library's `confirm` option, or None where nobody can answer. `piped` says that stdin holds the sources."""
    with ExitStack() as stack:
        keyboard = None
        if not yes and display.screen.is_terminal:
            if sys.stdin and sys.stdin.isatty():
                keyboard = sys.stdin.fileno()
            elif piped:
                with suppress(OSError):
                    keyboard = stack.enter_context(Path("/dev/tty").open("rb")).fileno()
        if keyboard is None:
            yield None
            return
        signalled = stack.enter_context(_signals())

        def confirm(plan: moorage.Result) -> bool:
            display.preview(plan)
            display.screen.print([(f"The cluster is {plan.server}",)])
            display.screen.write("Go ahead? [y/N] ")
            readable, _, _ = select.select([keyboard, signalled], [], [])
            answer = b"" if signalled in readable else os.read(keyboard, 1024)
            if not answer.endswith(b"\n"):
                display.screen.write("\n")
            return answer.strip().lower() in (b"y", b"yes")

        yield confirm


@contextmanager
def _signals() -> Iterator[int]:
    """A descriptor that turns readable at a signal. The question is asked in a thread, which Ctrl-C doesn't wake."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)
