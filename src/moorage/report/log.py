"""Progress as plain lines, for CI logs."""

import re
import threading
from collections import defaultdict

from moorage.report.lines import BLANK, Line, Screen
from moorage.report.progress import Progress, ProjectProgress
from moorage.report.words import counted, some

PATIENCE = 2  # seconds before a wait is worth a line
MOST_REASONS = 5  # for one object
MOST_AT_ONCE = 10
MOST_EVIDENCE = 10  # lines under one reason
HEARTBEAT = 30  # seconds; some CI systems end a job that stays silent


class Log:
    """Prints lines with the time: those it is given, and one for each new reason why an object is not done."""

    def __init__(self, progress: Progress | ProjectProgress, screen: Screen) -> None:
        self.progress = progress
        self.screen = screen
        self._shown: dict[str, set[str]] = defaultdict(set)
        self._last_line = progress.seconds
        self._has_printed = False
        self._stopped = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._ticker.start()

    def say(self, line: Line, *beneath: str) -> None:
        self._last_line, self._has_printed = self.progress.seconds, True
        self.screen.print([(f"[{self._last_line:5.1f}s] ", *line), *((" " * 13, text) for text in beneath)])

    def stop(self) -> None:
        self._stopped.set()
        self._ticker.join()
        if self._has_printed:
            self.screen.print([BLANK])

    def report_waits(self, now: float) -> None:
        awaited = self.progress.awaited
        budget = MOST_AT_ONCE
        for each in awaited:
            shown = self._shown[each.name]
            gist = re.sub(r"\d+", "", each.why)  # counts and back-off times change all the time
            if budget and now - each.since >= PATIENCE and gist not in shown and len(shown) < MOST_REASONS:
                shown.add(gist)
                budget -= 1
                self.say((f"… {each.name}: {each.why or 'waiting'}",), *each.evidence[-MOST_EVIDENCE:])
        if awaited and now - self._last_line >= HEARTBEAT:
            names = [each.name for each in awaited]
            self.say((f"… still waiting for {counted(len(names), 'object')}: {some(names, 3)}",))

    def _tick(self) -> None:
        while not self._stopped.wait(0.5):
            self.report_waits(self.progress.seconds)
