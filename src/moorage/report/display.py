"""The listeners that show a run's events, and print each note and warning once."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from moorage import report
from moorage.engine.events import Event, Finished, Notice, Planned, Progressed
from moorage.engine.results import Outcome, ProjectResult, Result
from moorage.report.clusters import attributed, place, verdict
from moorage.report.lines import Line, Screen, paragraph
from moorage.report.log import Log
from moorage.report.progress import Progress, ProjectProgress, ending_line
from moorage.report.words import done_counts, error, note, plan_line, state_counts, warning

if TYPE_CHECKING:
    from moorage.sources.project.model import Project

SHORT_RUN = 40  # on a terminal, up to this many objects each leave a line behind; in a longer run only failures do


class _Listener:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._view: Log | report.live.Board | None = None
        self._shown: set[str] = set()

    def warn(self, *messages: str) -> None:
        self.screen.print(line for message in self._fresh(messages) for line in warning(message))

    def stop(self) -> None:
        if self._view:
            self._view.stop()
            self._view = None

    def _open(self, progress: Progress | ProjectProgress) -> None:
        is_live = self.screen.is_terminal and self.screen.console.is_interactive
        self._view = (report.live.Board if is_live else Log)(progress, self.screen)

    def _show_plan(self, lines: list[Line]) -> None:
        self.stop()
        self.screen.print(lines)
        if len(lines) > self.screen.console.height // 2:  # earlier messages have scrolled out of the window, or nearly
            self._shown.clear()

    def _fresh(self, messages: Iterable[str]) -> list[str]:
        fresh = [message for message in dict.fromkeys(messages) if message not in self._shown]
        self._shown.update(fresh)
        return fresh


class Display(_Listener):
    """Shows the run of one release."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.result: Result | None = None  # known even when the run ends in an interruption
        self._progress: Progress | None = None
        self._plan_shown = False

    def __call__(self, event: Event) -> None:
        match event:
            case Progressed(outcome) if self._progress and self._view:
                is_roomy = isinstance(self._view, Log) or self._progress.total <= SHORT_RUN
                if self._progress.update(outcome) and (is_roomy or not outcome.settled):
                    self._view.say(ending_line(outcome))
            case Planned(plan):
                self._start(plan)
            case Notice(message, warning=True):
                self.warn(message)
            case Notice(message):
                self.screen.print(paragraph(message))
            case Finished(result):
                self.result = result
                self.warn(*result.warnings)

    def preview(self, plan: Result) -> None:
        """Shows the whole plan, for the user to agree to."""
        self._show_plan(list(report.plan.plan_lines(plan)))
        self.warn(*plan.warnings)
        self.screen.print([(f"The cluster is {plan.server}",)])
        self._plan_shown = True

    def conclude(self, result: Result) -> None:
        """Prints the warnings that are left, and what ended the run."""
        self.warn(*result.warnings)
        if result.error:
            self.screen.print(error(result.error))

    def _start(self, plan: Result) -> None:
        self.stop()
        if not self._plan_shown:
            self.screen.print(line for text in self._fresh(plan.notes) for line in note(text))
            self.warn(*plan.warnings)
            if plan.changed:
                self.screen.print([plan_line(plan)])
        self._plan_shown = False
        self._progress = Progress(plan)
        self._open(self._progress)


class ProjectDisplay(_Listener):
    """Shows the run of a project. An object gets a line only if it waits or fails.

    Fifty releases may all have one warning. It is said at once for the first, and at the end for the rest together.
    """

    def __init__(self, screen: Screen, project: "Project") -> None:
        super().__init__(screen)
        self._env, self._is_many = project.env, sum(map(len, project.stages)) > 1
        self._progress = ProjectProgress()
        self._finished: list[Result] = []
        self._warned: set[tuple[str, str, str]] = set()  # a context, a release, and a warning
        self._previewed = False
        self._clusters: set[str] = set()

    @property
    def result(self) -> ProjectResult | None:
        """The result as far as the events give it, which is all there is after an interruption."""
        if not (releases := tuple(self._finished)):
            return None
        from moorage.graph.releases import merged

        graphs = {
            context: merged({each.release: each.graph for each in releases if each.context == context and each.graph})
            for context in {each.context for each in releases if each.graph}
        }
        seconds = max(each.seconds for each in releases)
        return ProjectResult(releases[0].command, releases, self._env, seconds=seconds, graphs=graphs)

    def __call__(self, event: Event) -> None:
        match event:
            case Progressed(outcome, release, context) if progress := self._progress.by_name.get((context, release)):
                self._update(progress, outcome)
            case Planned(plan):
                self._start(plan)
            case Notice(message, True, release, context):
                self._warn_of(context, release, [message])
            case Notice(message, False, release, context):
                self.screen.print(paragraph(self._about(context, release, message)))
            case Finished(result):
                self._finished.append(result)

    def preview(self, plan: ProjectResult) -> None:
        self._show_plan(list(report.project.plan_lines(plan)))
        if not self._shown:
            self._warned.clear()
        self.conclude(plan)
        self._previewed = True

    def conclude(self, result: ProjectResult) -> None:
        def unshown(each: Result) -> list[str]:
            return [text for text in each.warnings if (each.context, each.release, text) not in self._warned]

        self.warn(*attributed(result.releases, unshown, many=self._is_many), *result.warnings)
        self._warned |= {(each.context, each.release, text) for each in result.releases for text in each.warnings}
        errors = attributed(result.releases, lambda each: [each.error], many=self._is_many)
        self.screen.print(line for text in self._fresh(errors) for line in error(text))

    def _start(self, plan: Result) -> None:
        if plan.changed and plan.context not in self._clusters:
            self._clusters.add(plan.context)
            self.screen.print(
                [("The cluster is ", (place(plan), "bold"), f", in environment {self._env}" if self._env else "")]
            )
        if not self._previewed:
            notes = (self._about(plan.context, plan.release, text) for text in self._fresh(plan.notes))
            self.screen.print(line for text in notes for line in note(text))
        self._warn_of(plan.context, plan.release, plan.warnings)
        owner = self._owner(plan.context, plan.release)
        self._progress.by_name[plan.context, plan.release] = Progress(plan, owner)
        if not self._view:
            self._open(self._progress)

    def _update(self, progress: Progress, outcome: Outcome) -> None:
        was_over = progress.is_over
        if progress.update(outcome) and not outcome.settled and self._view:
            self._view.say(ending_line(outcome, progress.owner))
        if isinstance(self._view, Log) and progress.is_over and not was_over and progress.total:
            result = progress.so_far
            counts = done_counts(result) if result.ok else state_counts(result)
            self._view.say((verdict(result).span, f" {progress.owner}  ", *counts))

    def _warn_of(self, context: str, release: str, messages: Iterable[str]) -> None:
        for message in self._fresh(messages):
            self._warned.add((context, release, message))
            self.screen.print(warning(self._about(context, release, message)))

    def _owner(self, context: str, release: str) -> str:
        return f"{release} on {context}" if self._is_many else release

    def _about(self, context: str, release: str, message: str) -> str:
        return f"{self._owner(context, release)}: {message}" if release else message
