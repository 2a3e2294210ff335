import io
import re

import pytest

from moorage import Action, Change, Revision, State
from moorage.release.revision import ChartVersion, Deployed, RunDetails
from moorage.release.runs import History, runs_of
from moorage.report.history import deployed_lines, history_lines, release_lines, run_lines
from moorage.report.lines import Screen
from moorage.report.plan import plan_lines
from moorage.report.project import result_lines
from moorage.report.summary import summary_lines
from moorage.report.tables import status_lines
from moorage.report.tree import tree_lines
from moorage.report.words import error, warning
from tests.report.results import HOSTILE, edge, graph, outcome, project, release, result

X = HOSTILE
BAD = outcome(
    X, State.FAILED, Action.UPDATE, reason=X, origin=X, details=(X,), notes=(X,), changes=(Change(X, f"{X}\n", X, X),)
)
RUN = RunDetails(X, X, 1, X, X, X)
REVISION = Revision(X, X, 1, X, "deployed", X, X, 1, {"create": 1}, (X,), "", X, (ChartVersion(X, X, X),), (X,), RUN)
DISPLAYS = {
    "summary": lambda: summary_lines(result(BAD)),
    "plan": lambda: plan_lines(result(BAD, command="plan", notes=(X,))),
    "status": lambda: status_lines(result(BAD, command="status")),
    "project": lambda: result_lines(project(release(X, BAD, on=X), release("b", on=X), release("b"), env=X)),
    "history": lambda: history_lines([REVISION]),
    "runs": lambda: run_lines(runs_of([History(X, X, [REVISION])])),
    "everywhere": lambda: deployed_lines([Deployed(X, X, X, X, "deployed", "", REVISION)]),
    "list": lambda: release_lines([REVISION]),
    "graph": lambda: tree_lines(graph([X, "b"], edge(X, "b", X), dropped=[edge("b", X, X)])),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colour_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.delenv("NO_COLOR", raising=False)


def printed(stream, lines):
    Screen(stream).print(lines)
    return stream.getvalue()


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
@pytest.mark.parametrize("display", DISPLAYS)
def test_text_from_outside_is_never_obeyed(display, stream):
    shown = re.sub(r"\x1b\[[\d;]*m", "", printed(stream(), DISPLAYS[display]()))
    assert shown.replace("\n", "").isprintable()
    assert "[red]x[/red]" in re.sub(r"\s", "", shown)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\x85", "\u2028"])
def test_a_line_break_in_a_name_cannot_forge_a_line_of_output(end):
    text = f"no folder a{end}Plan: no changes{end}✓ all is well"
    plan = result(outcome("a", action=Action.UPDATE, notes=(text,)), command="plan", notes=(text,))
    shown = printed(io.StringIO(), [*error(text), *warning(text), *plan_lines(plan)])
    assert shown.count("all is well") == 4
    assert not re.search("^(Plan: no|✓ all)", shown, re.MULTILINE)


def test_no_color_is_honoured(monkeypatch):
    assert printed(Terminal(), [(("bad", "red"),)]) == "\x1b[31mbad\x1b[0m\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed(Terminal(), [(("bad", "red"),)]) == "bad\n"


def test_a_terminal_wraps_between_words_with_an_indent_and_a_pipe_does_not():
    line = ("    ", "the quick brown fox jumps over the lazy dog and runs far away into the woods")
    assert [row.rstrip() for row in printed(Terminal(), [line]).splitlines()] == [
        "    the quick brown fox jumps over the",
        "      lazy dog and runs far away into",
        "      the woods",
    ]
    assert printed(io.StringIO(), [line]) == "".join(line) + "\n"
