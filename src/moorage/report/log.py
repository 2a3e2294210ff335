"""Progress as plain lines, for CI logs."""

import re
import threading
from collections import defaultdict

from moorage.engine.results import Outcome, Result
from moorage.manifest.definition import Ref
from moorage.report.lines import BLANK, Line, Screen
from moorage.report.progress import Progress, ending_line
from moorage.report.words import counted, some

PATIENCE = 2  # seconds before a wait is worth a line
MOST_REASONS = 5  # for one object
MOST_AT_ONCE = 10
MOST_EVIDENCE = 10  # lines under one reason
HEARTBEAT = 30  # seconds; some CI systems end a job that stays silent


class Log:
    """A line when an object is done, and one for each new reason why it isn't."""

    def __init__(self, plan: Result, screen: Screen) -> None:
        self.progress = Progress(plan)
        self.screen = screen
        self._said: dict[Ref, set[str]] = defaultdict(set)
        self._last_line = plan.seconds
        self._has_spoken = False
        self._stopped = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._ticker.start()

    def update(self, outcome: Outcome) -> None:
        if self.progress.update(outcome):
            self._print(ending_line(outcome))

    def stop(self) -> None:
        self._stopped.set()
        self._ticker.join()
        if self._has_spoken:
            self.screen.print([BLANK])

    def report_waits(self, now: float) -> None:
        awaited = self.progress.awaited
        budget = MOST_AT_ONCE
        for each in awaited:
            said = self._said[each.outcome.ref]
            gist = re.sub(r"\d+", "", each.why)  # counts and back-off times change all the time
            if budget and now - each.since >= PATIENCE and gist not in said and len(said) < MOST_REASONS:
                said.add(gist)
                budget -= 1
                self._print((f"… {each.outcome.ref}: {each.why or 'waiting'}",), *each.evidence[-MOST_EVIDENCE:])
        if awaited and now - self._last_line >= HEARTBEAT:
            refs = [each.outcome.ref for each in awaited]
            self._print((f"… still waiting for {counted(len(refs), 'object')}: {some(refs, 3)}",))

    def _tick(self) -> None:
        while not self._stopped.wait(0.5):
            self.report_waits(self.progress.seconds)

    def _print(self, line: Line, *beneath: str) -> None:
        self._last_line, self._has_spoken = self.progress.seconds, True
        self.screen.print([(f"[{self._last_line:5.1f}s] ", *line), *((" " * 13, text) for text in beneath)])
