import io

import pytest

from moorage import Action, Notice, Planned, Progressed, State
from moorage.report.display import Display
from moorage.report.lines import Screen
from moorage.report.live import frame
from moorage.report.log import Log
from moorage.report.progress import Progress
from tests.report.results import outcome, result, text


@pytest.fixture
def log():
    log = Log(result(outcome("web", State.MISSING), outcome("same", action=Action.UNCHANGED)), Screen(io.StringIO()))
    log.stop()  # the tests tell it the time
    return log


def said(log):
    return [line.partition("] ")[2] for line in log.screen.stream.getvalue().splitlines()]


def test_a_log_has_a_line_for_a_change_and_none_for_an_unchanged_object(log):
    log.update(outcome("same", action=Action.UNCHANGED, started=0, finished=0))
    log.update(outcome("web", started=1, finished=3))
    assert said(log) == ["✓ Deployment shop/web  created, 2.0 s"]


def test_a_log_says_each_flapping_reason_once(log):
    for round_ in range(10):
        for cause in ("ErrImagePull", f"back-off {round_ * 10}s"):
            log.update(outcome("web", State.PROGRESSING, details=(cause,)))
            log.report_waits(now=10)
    assert said(log) == ["… Deployment shop/web: ErrImagePull", "… Deployment shop/web: back-off 0s"]


def test_a_log_ignores_a_short_wait_and_never_stays_silent_for_long(log):
    log.update(outcome("web", State.PROGRESSING, reason="starting"))
    log.report_waits(now=0)
    assert said(log) == []
    log.report_waits(now=10)
    log.report_waits(now=1000)
    assert said(log) == ["… Deployment shop/web: starting", "… still waiting for 1 object: Deployment shop/web"]


@pytest.mark.parametrize("height", [1, 2, 5, 22, 100])
def test_the_live_display_fits_the_window_and_shows_trouble_first(height):
    waiting = [outcome(f"w{n}", State.PROGRESSING, reason="starting") for n in range(50)]
    progress = Progress(result(*waiting))
    for each in (
        *waiting,
        outcome("w0", finished=1),
        outcome("w49", State.PROGRESSING, details=("ErrImagePull\nlog",)),
    ):
        progress.update(each)
    lines = text(frame(progress, height)).splitlines()
    assert len(lines) <= height
    assert "1 of 50 done" in lines[0]
    assert ("ErrImagePull" in map(str.strip, lines)) == (height >= 5)


def test_warnings_come_before_the_work_and_only_once():
    screen = Screen(io.StringIO())
    display = Display(screen)
    plan = result(outcome("web", action=Action.DELETE), command="delete", warnings=("volume data goes",))
    for event in Planned(plan), Notice("volume data goes", warning=True), Progressed(outcome("web", finished=0)):
        display(event)
    display.stop()
    display.warn(*plan.warnings)
    lines = screen.stream.getvalue().splitlines()
    assert lines[:2] == ["warning: volume data goes", "Plan for shop in shop: 1 to delete"]
    assert len(lines) == 3
