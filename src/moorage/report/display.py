"""The listener that shows a run's events, and says each note and warning once."""

from moorage import report
from moorage.engine.events import Event, Finished, Notice, Planned, Progressed
from moorage.engine.results import Result
from moorage.report.lines import Screen, paragraph
from moorage.report.log import Log
from moorage.report.words import note, plan_line, warning


class Display:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.result: Result | None = None  # known even when the run ends in an interruption
        self._progress: Log | report.live.Board | None = None
        self._said: set[str] = set()
        self._plan_shown = False

    def __call__(self, event: Event) -> None:
        match event:
            case Progressed(outcome) if self._progress:
                self._progress.update(outcome)
            case Planned(plan):
                self._start(plan)
            case Notice(message, warning=True):
                self.warn(message)
            case Notice(message):
                self.screen.print(paragraph(message))
            case Finished(result):
                self.result = result
                self.warn(*result.warnings)

    def warn(self, *messages: str) -> None:
        self.screen.print(line for message in self._fresh(messages) for line in warning(message))

    def preview(self, plan: Result) -> None:
        """Show the whole plan, for the user to agree to."""
        lines = list(report.plan.plan_lines(plan))
        self.screen.print(lines)
        if len(lines) > self.screen.console.height // 2:  # what was said before has left the window, or nearly
            self._said.clear()
        self.warn(*plan.warnings)
        self._plan_shown = True

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None

    def _start(self, plan: Result) -> None:
        self.stop()
        if not self._plan_shown:
            self.screen.print(line for text in self._fresh(plan.notes) for line in note(text))
            self.warn(*plan.warnings)
            if plan.changed:
                self.screen.print([plan_line(plan)])
        self._plan_shown = False
        if self.screen.is_terminal and self.screen.console.is_interactive:
            self._progress = report.live.Board(plan, self.screen)
        else:
            self._progress = Log(plan, self.screen)

    def _fresh(self, messages: tuple[str, ...]) -> list[str]:
        fresh = [message for message in dict.fromkeys(messages) if message not in self._said]
        self._said.update(fresh)
        return fresh
