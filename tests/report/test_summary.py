from msgspec.structs import replace

from moorage import Action, State
from moorage.report.summary import summary_lines
from moorage.report.words import duration
from tests.report.results import edge, outcome, ref, result, text


def test_a_failure_comes_with_its_cause_and_what_was_skipped():
    web = outcome(
        "web",
        State.PROGRESSING,
        reason="0 of 1 replicas are ready",
        details=("pod web-6d9f: ImagePullBackOff",),
        origin="deploy/web.yaml:12",
        started=1,
        finished=41,
    )
    run = result(outcome("db"), outcome("smoke", State.SKIPPED, blocked_by=ref("web")), web)
    assert text(summary_lines(run)) == (
        "✗ Deployment shop/web (deploy/web.yaml:12) is not ready after 40 s\n"
        "    0 of 1 replicas are ready\n"
        "    pod web-6d9f: ImagePullBackOff\n"
        "    skipped because of it: Deployment shop/smoke\n"
        "\n"
        "✗ shop failed after 41 s (revision 4): 1 progressing, 1 skipped, 1 ready\n"
    )


def test_the_critical_path_shows_the_time_that_each_step_added():
    run = result(
        outcome("db", started=0, finished=3),
        outcome("cache", started=0, finished=1),
        outcome("web", action=Action.UPDATE, started=3, finished=3.5, released_by=edge("db", "web", "declared")),
    )
    assert text(summary_lines(run)) == (
        "Critical path\n"
        "   3.0 s  Deployment shop/db\n"
        "   0.5 s  Deployment shop/web  declared\n"
        "\n"
        "✓ Applied shop in 41 s (revision 4): 2 created, 1 updated\n"
    )


def test_a_long_path_still_adds_up_to_the_run():
    steps = [outcome(f"w{n}", started=2 + n, finished=3 + n, released_by=edge(f"w{n - 1}", f"w{n}")) for n in range(39)]
    _, *rows, _, _ = text(summary_lines(result(*steps))).splitlines()
    assert (rows[0], rows[-2]) == ("   2.0 s  reading and planning", "  27.0 s  27 quicker steps")
    assert sum(float(row.split()[0]) for row in rows) == 41


def test_a_timeout_shows_what_used_up_the_time():
    web = outcome("web", State.PROGRESSING, started=39, released_by=edge("db", "web", "declared"))
    run = result(outcome("db", started=0, finished=39), web, error="timed out after 41 s")
    assert text(summary_lines(run)).splitlines()[:5] == [
        "✗ Deployment shop/web is not ready after 2.0 s",
        "",
        "Critical path",
        "  39.0 s  Deployment shop/db",
        "   2.0 s  Deployment shop/web (not finished)  declared",
    ]


def test_a_success_counts_what_is_not_known_to_work():
    run = result(outcome("web", State.PROGRESSING, settled=True), outcome("w", State.UNREPORTED), outcome("db"))
    assert text(summary_lines(run)).endswith(": 3 created; 1 progressing, 1 unreported\n")


def test_orphaning_does_not_claim_to_have_deleted():
    run = result(outcome("db", action=Action.KEEP), command="delete")
    assert text(summary_lines(run)).endswith("✓ Stopped managing shop in 41 s: 1 kept\n")


def test_an_unchanged_release_takes_one_line():
    run = result(*(outcome(f"w{n}", action=Action.UNCHANGED, started=0, finished=0) for n in range(1200)))
    assert text(summary_lines(run)) == "✓ shop is up to date (revision 4): 1,200 unchanged\n"


def test_many_failures_stay_short_and_outright_ones_come_first():
    slow = [outcome(f"w{n}", State.PROGRESSING, reason=f"{n} replicas") for n in range(500)]
    lines = text(summary_lines(result(*slow, outcome("bad", State.FAILED)))).splitlines()
    assert lines[0] == "✗ Deployment shop/bad failed"
    assert "and 481 more objects" in lines[-3]
    assert len(lines) == 42


def test_objects_cut_short_for_one_reason_are_told_once_after_those_with_a_cause():
    slow = [outcome(f"w{n}", State.PROGRESSING, reason="starting") for n in range(60)]
    skipped = outcome("smoke", State.SKIPPED, blocked_by=ref("w7"))
    bad = outcome("bad", State.PROGRESSING, details=("ErrImagePull",))
    unsent = outcome("new", State.MISSING, started=1)
    assert text(summary_lines(result(unsent, *slow, skipped, bad))).splitlines()[:-2] == [
        "✗ Deployment shop/bad is not ready",
        "    ErrImagePull",
        "✗ Deployment shop/w7 is not ready",
        "    starting",
        "    likewise: Deployment shop/w0, Deployment shop/w1 and 57 more",
        "    skipped because of them: Deployment shop/smoke",
        "✗ Deployment shop/new was still being sent after 40 s",
    ]


def test_the_writes_that_the_end_of_a_run_cut_short_are_told_once_whatever_their_kinds():
    unsent = [replace(outcome("a", State.MISSING, started=1), ref=ref("a", kind)) for kind in ("A", "B", "C")]
    old = outcome("old", State.WAITING_FOR_UPGRADE, Action.UPDATE, started=1)
    skipped, slow = outcome("smoke", State.SKIPPED, blocked_by=ref("old")), outcome("slow", State.PROGRESSING)
    assert text(summary_lines(result(*unsent, old, skipped, slow))).splitlines()[:4] == [
        "✗ Deployment shop/slow is not ready",
        "✗ Deployment shop/old was still being sent after 40 s",
        "    likewise: A shop/a, B shop/a and 1 more",
        "    skipped because of them: Deployment shop/smoke",
    ]


def test_an_interrupted_run_tells_what_it_waited_for_from_what_it_never_began():
    old = outcome("old", State.WAITING_FOR_UPGRADE, Action.DELETE)
    run = result(outcome("web", State.PROGRESSING, started=1), old, interrupted=True)
    assert text(summary_lines(run)).splitlines()[:2] == [
        "✗ Deployment shop/web is not ready after 40 s",
        "- not attempted: Deployment shop/old",
    ]


def test_a_delete_names_what_it_kept_and_why():
    run = result(
        outcome("web", State.MISSING, Action.DELETE, settled=True),
        outcome("db", action=Action.KEEP, reason="it is marked to be kept"),
        command="delete",
    )
    assert text(summary_lines(run)) == (
        "= Kept Deployment shop/db\n    it is marked to be kept\n\n✓ Deleted shop in 41 s: 1 deleted, 1 kept\n"
    )


def test_durations_round_across_their_units():
    assert [duration(s) for s in (0.04, 9.96, 59.6, 605)] == ["0.0 s", "10 s", "1 min 0 s", "10 min 5 s"]
