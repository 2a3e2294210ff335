"""What is said of many releases and clusters."""

import io
import json
from dataclasses import replace

import pytest
from msgspec import structs

from moorage import Action, Change, Finished, Notice, Planned, Progressed, State, read_project
from moorage.messages import Message
from moorage.report.display import ProjectDisplay
from moorage.report.document import result_document, to_json
from moorage.report.drawings import FORMATS
from moorage.report.html import page
from moorage.report.lines import Screen
from moorage.report.live import project_frame
from moorage.report.markdown import plan_markdown
from moorage.report.progress import Progress, ProjectProgress
from moorage.report.project import change_lines, result_lines
from moorage.report.tree import tree_lines
from tests.report.results import edge, graph, joint, outcome, project, ref, release, text

EU = "eu (https://eu.example.com)"
SAME = release("dns", outcome("dns", action=Action.UNCHANGED))
BROKEN = release(
    "db", outcome("db", State.FAILED, reason="ImagePullBackOff", origin="db.yaml:2", started=1, finished=7)
)
HELD = release("web", outcome("web", State.SKIPPED, blocked_by=ref("db")), revision=None)
SPARED = release("db", outcome("db", State.SKIPPED), on="us", error="the stage before failed")
SCALED = release("web", outcome("web", action=Action.UPDATE, changes=(Change("spec.replicas", 1, 2),)))
SHRUNK = release("db", outcome("old", action=Action.DELETE), outcome("db", action=Action.UNCHANGED))


def said(*releases, **fields):
    return text(result_lines(project(*releases, **fields)))


def test_a_failure_is_traced_across_releases_and_each_cluster_has_the_last_word():
    assert said(SAME, BROKEN, HELD, SPARED).splitlines() == [
        f"── {EU}",
        "",
        "  1 release up to date: dns",
        "- web  1 skipped; held up by db",
        "✗ db   1 failed (revision 4)",
        "",
        "✗ Deployment shop/db (release db, db.yaml:2) failed after 6.0 s",
        "    ImagePullBackOff",
        "    skipped because of it: Deployment shop/web",
        "",
        f"✗ 2 of 3 releases of prod on {EU} did not succeed: 1 failed, 1 skipped, 1 ready",
        "- Not started: db of prod on us (https://us.example.com)",
    ]


def test_the_critical_path_crosses_releases():
    first = release("db", outcome("db", started=0, finished=3))
    second = release("web", outcome("web", started=3, finished=5, released_by=edge("db", "web")))
    lines = said(first, second).splitlines()
    assert lines[-4:-2] == ["   3.0 s  Deployment shop/db", "   2.0 s  Deployment shop/web  it needs it"]
    assert lines[-1] == f"✓ Applied 2 releases of prod on {EU} in 41 s: 2 created"


def test_a_run_that_changes_nothing_takes_one_line_and_counts_a_shared_object_once():
    assert said(SAME, replace(SAME, release="b"), env="") == f"✓ 2 releases on {EU} are up to date: 1 unchanged\n"


def test_a_plan_gives_the_fields_by_release_and_ends_with_what_deletes():
    lines = said(SHRUNK, SAME, SCALED, command="plan").splitlines()
    assert lines[3:6] == ["Release web in shop", "~ Deployment shop/web", "    ~ spec.replicas: 1 → 2"]
    assert lines[-5:] == [
        "  1 release unchanged: dns",
        "~ web  1 to update",
        "~ db   1 to delete, 1 unchanged",
        "",
        f"Plan for 3 releases of prod on {EU}: 1 to update, 1 to delete, 2 unchanged",
    ]


def test_a_plan_that_another_cluster_has_too_is_not_repeated():
    shown = said(SCALED, replace(SCALED, context="us"), replace(SHRUNK, context="asia"), command="plan")
    assert (shown.count("spec.replicas"), shown.count("The same changes as on eu.")) == (1, 1)


@pytest.mark.parametrize("ending", [{"error": "not started"}, {"interrupted": True}], ids=str)
def test_a_cluster_that_was_never_reached_takes_one_line(ending):
    spared = (replace(each, context="us", **{"error": ""} | ending) for each in (SAME, SPARED))
    assert [line for line in said(BROKEN, *spared).splitlines() if "us (" in line or "dns" in line] == [
        "- Not started: 2 releases of prod on us (https://eu.example.com)"
    ]


def test_a_status_opens_only_what_needs_attention_unless_the_release_is_alone():
    shown = said(BROKEN, SAME, command="status")
    assert shown.splitlines()[:3] == [
        "✓ dns  1 ready (revision 4)",
        "✗ db   1 failed (revision 4)",
        "    ✗ Failed  Deployment shop/db",
    ]
    assert "shop/dns" not in shown
    assert "shop/dns" in said(SAME, command="status")


def test_a_status_counts_the_releases_that_are_not_installed():
    shown = said(SAME, release("new", revision=None, error="it is not installed"), command="status")
    assert "✗ new  it is not installed\n" in shown
    assert shown.endswith(f"✗ 2 releases of prod on {EU}: 1 ready; 1 release not installed\n")


def test_a_watch_tells_only_of_the_release_that_changed():
    before, after = (project(SAME, db, command="status") for db in (BROKEN, release("db", outcome("db"))))
    assert text(change_lines(before, before, "noon")) == ""
    assert text(change_lines(before, after, "noon")).splitlines()[2:] == [
        "✓ Ready  Deployment shop/db",
        "✓ db in shop (revision 4): 1 ready",
        f"✓ 2 releases of prod on {EU}: 2 ready",
    ]


def test_json_has_each_release_s_own_document_with_its_cluster():
    left = Message("old has left the file", "release-left", release="old")
    document = result_document(project(SAME, SPARED, warnings=(left,)))
    first, second = document.pop("releases")
    details = [{"code": "release-left", "message": left, "release": "old"}]
    assert json.loads(to_json(document)) == {"ok": False, "env": "prod", "warnings": [left], "warningDetails": details}
    assert first == result_document(SAME) | {"context": "eu", "server": "https://eu.example.com", "ok": True}
    assert (second["context"], second["ok"], second["error"]) == ("us", False, "the stage before failed")


def test_markdown_puts_any_release_s_deletions_first_and_fits_a_comment():
    objects = [outcome(f"an-object-with-a-long-name-{n}") for n in range(2000)]
    big = [release("big", *objects, on=context) for context in ("eu", "us")]
    comment = plan_markdown(project(*big, SHRUNK, command="plan"))
    assert comment.startswith("### Plan for `prod`\n\n#### 2 releases on `eu` at `https://eu.example.com`")
    assert comment.index("**Deletes**\n- `Deployment shop/old` in `db`") < comment.index("`us`") < comment.index("@@")
    assert len(comment) < 65_536
    assert "of “2,000 to create on `eu`”, “2,000 to create on `us`”" in comment.splitlines()[-1]


def test_a_project_with_nothing_enabled_says_so_in_every_form():
    nothing = project(command="plan")
    assert "no release" in text(result_lines(nothing))
    assert plan_markdown(nothing) == "### Plan for `prod`\n"
    assert "0 releases" in page(nothing)


def test_every_form_of_a_graph_shows_the_releases():
    shape = joint(graph("ab", edge("a", "b")), a="one", b="two")
    assert "└─ Deployment shop/b (release two)" in text(tree_lines(shape))
    assert [node["release"] for node in json.loads(FORMATS["json"](shape))["nodes"]] == ["one", "two"]
    assert 'subgraph cluster_1 { label="two";\n    n1 [' in FORMATS["dot"](shape)
    assert 'subgraph r1["two"]\n    n1["Deployment shop/b"]\n  end\n' in FORMATS["mermaid"](shape)
    assert "A row is a release" in page(shape)


def running(done, waiting, queued):
    """With one more release, `bad`, that cannot pull its image."""
    progress = ProjectProgress()
    events = [outcome("o", finished=1)] * done + [outcome("o", State.PROGRESSING)] * waiting + [None] * queued
    stuck = outcome("o", State.PROGRESSING, details=("ErrImagePull",))
    for name, event in [*((f"r{n}", each) for n, each in enumerate(events)), ("bad", stuck)]:
        progress.by_name["eu", name] = Progress(release(name, outcome("o", State.MISSING)), name)
        if event:
            progress.by_name["eu", name].update(event)
    return progress


@pytest.mark.parametrize("height", [1, 2, 7, 22, 100])
@pytest.mark.parametrize("shape", [(49, 0, 0), (0, 49, 0), (15, 20, 14)], ids=str)
def test_fifty_releases_fit_the_window_and_trouble_stays_in_view(shape, height):
    lines = text(project_frame(running(*shape), height)).splitlines()
    assert len(lines) <= height
    assert f"{shape[0]} of 50 done" in lines[0]
    assert any("ErrImagePull" in line for line in lines) == (height >= 7)
    assert (len(lines) >= 52) == (height == 100)


def test_a_finished_stage_leaves_the_live_display():
    progress = running(1, 0, 0)
    progress.by_name = {("canary", "dns"): Progress(replace(SAME, context="canary"), "dns"), **progress.by_name}
    assert "dns" not in text(project_frame(progress, 22))


def test_finished_releases_are_the_first_to_fold():
    lines = text(project_frame(running(46, 2, 1), 22)).splitlines()
    assert [line.split()[:2] for line in lines if not line.startswith(" ")][1:] == [
        ["…", "r46"],
        ["…", "r47"],
        ["·", "r48"],
        ["…", "bad"],
        ["✓", "46"],
    ]


@pytest.fixture
def display(tmp_path):
    file = tmp_path / "moorage.yaml"
    file.write_text("releases: [{name: db, sources: [a]}]\nenvironments: {prod: {contexts: [eu, us]}}")
    display = ProjectDisplay(Screen(io.StringIO()), read_project(file, env="prod"))
    yield display
    display.stop()


def lines_of(display):
    return [line.split("s] ")[-1] for line in display.screen.stream.getvalue().splitlines()]


def test_a_log_has_a_line_for_each_release_that_did_something_and_for_each_failure(display):
    for each in SAME, SCALED, BROKEN:
        display(Planned(each))
    for each in SAME, SCALED, BROKEN:
        display(Progressed(structs.replace(each.objects[0], finished=1), each.release, "eu"))
    assert lines_of(display) == [
        f"The cluster is {EU}, in environment prod",
        "✓ web on eu  1 updated",
        "✗ db on eu: Deployment shop/db: ImagePullBackOff",
        "✗ db on eu  1 failed",
    ]


def test_a_warning_that_many_releases_share_is_said_twice_at_most(display):
    releases = [release(f"r{n}", warnings=("old API",), error="timed out") for n in range(50)]
    for each in releases:
        display(Notice("old API", True, each.release, "eu"))
    display.conclude(project(*releases))
    assert lines_of(display) == [
        "warning: r0 on eu: old API",
        "warning: r1, r2, r3 and 46 more on eu: old API",
        "error: r0, r1, r2 and 47 more on eu: timed out",
    ]


def test_after_an_interruption_the_events_make_the_result(display):
    assert display.result is None
    for event in Planned(SAME), Planned(BROKEN), Finished(SAME), Finished(replace(BROKEN, interrupted=True)):
        display(event)
    assert [each.release for each in display.result.releases] == ["dns", "db"]
    assert f"2 releases of prod on {EU} were interrupted" in text(result_lines(display.result))
