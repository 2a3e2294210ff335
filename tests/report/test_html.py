import dataclasses
import shutil
from itertools import combinations

import pytest
from msgspec.structs import replace

from moorage import Action, Change, Graph, ProjectResult, Ref, State
from moorage.engine.commands.base.promote import PromotionResult
from moorage.messages import Message
from moorage.report.html import page
from tests.report.results import (
    HOSTILE,
    edge,
    graph,
    image,
    joint,
    outcome,
    project,
    ref,
    release,
    result,
    step,
    updated,
)

GRAPH = graph(
    ["db", "cache", "gate", "web", "smoke"],
    edge("db", "gate", "part of the wave"),
    edge("gate", "web", "an earlier wave"),
    edge("web", "smoke", "declared"),
    barriers=["gate"],
    data={"password": "hunter2"},
)
RUN = result(
    outcome("db", started=0, finished=3),
    outcome("cache", action=Action.UPDATE, changes=(Change("spec.replicas", 1, 2),), started=0, finished=1),
    outcome("web", State.FAILED, reason="ImagePullBackOff", started=3, finished=9, released_by=edge("db", "web")),
    outcome("smoke", State.SKIPPED, blocked_by=ref("web")),
    graph=GRAPH,
)


QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. Any script error, refused resource or request fails the test."""
    file, tab, faults = tmp_path / "report.html", browser.new_page(), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))

    def visit(subject):
        file.write_text(page(subject), encoding="utf-8")
        tab.goto(file.as_uri())
        return tab

    yield visit
    tab.close()
    assert faults == []


@pytest.mark.parametrize("subject", [RUN, GRAPH], ids=["result", "graph"])
def test_no_definition_is_in_the_page(subject):
    assert "hunter2" not in page(subject)


def test_failures_come_first_and_the_critical_path_is_marked(visit):
    tab = visit(RUN)
    assert tab.locator("h2").all_inner_texts() == ["Failures", "Stages", "Timeline", "Changes", "Graph"]
    assert "ImagePullBackOff" in tab.inner_text("#failures")
    assert "Deployment shop/smoke" in tab.inner_text("#failures")
    marked = tab.locator("#timeline .on-path .label").all_text_contents()
    assert marked == ["Deployment shop/db", "Deployment shop/web"]
    assert "spec.replicas: 1 → 2" in tab.inner_text("#changes")


def test_a_click_shows_the_neighbours_through_barriers_with_reasons(visit):
    tab = visit(GRAPH)
    tab.click("#map a:has-text('web')")
    tab.wait_for_selector("#neighbours h3")
    assert tab.locator("#neighbours li").all_inner_texts() == [
        "Deployment shop/db\nready: an earlier wave",
        "Deployment shop/smoke\nready: declared",
    ]


def test_the_keyboard_alone_finds_an_object_among_many_and_follows_an_edge(visit):
    names = [f"app-{n}" for n in range(600)]
    tab = visit(graph(names, edge("app-7", "app-577")))
    tab.keyboard.press("/")
    tab.keyboard.type("app-577")
    assert tab.inner_text("#found") == "1 of 600 match"
    for key in "ArrowDown", "ArrowDown", "Enter":
        tab.keyboard.press(key)
    tab.wait_for_selector("#neighbours h3:has-text('app-577')")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("#neighbours h3:has-text('shop/app-7')")
    assert tab.locator("#neighbours li a").all_inner_texts() == ["Deployment shop/app-577"]


def test_changes_that_were_never_made_say_so_and_no_graph_claims_no_neighbours(visit):
    tab = visit(result(outcome("old", State.SKIPPED, Action.DELETE)))
    assert "not attempted" in tab.inner_text("#changes")
    tab.click("#objects a")
    tab.wait_for_selector("#neighbours h3")
    assert "Waits for" not in tab.inner_text("#neighbours")


def test_the_theme_follows_the_system_until_it_is_switched(visit):
    tab = visit(result())
    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.evaluate(background)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(background) != light
    tab.click("#theme")
    assert tab.evaluate(background) == light


def test_text_from_manifests_stays_text(visit):
    x = HOSTILE
    bad = outcome(x, State.FAILED, Action.UPDATE, reason=x, origin=x, changes=(Change(x, x, f"{x}\n", x),))
    shape = graph([x, "b"], edge(x, "b", x), dropped=[edge("b", x, x)])
    tab = visit(result(replace(bad, started=0, finished=1), outcome("b"), graph=shape, warnings=(x,), error=x))
    tab.click("#failures h3 a")
    tab.wait_for_selector("#map .chosen")
    assert tab.locator("img").count() == 0
    for part in "#failures", "#timeline", "#changes", "#map", "#objects", "#neighbours", "#dropped":
        assert '</script><img src=x onerror="alert(1)">' in tab.text_content(part)
    assert not set(tab.text_content("main")) & set("\x1b\x07\u202e")


def test_a_step_that_was_cut_short_is_not_shown_as_ended(visit):
    web = outcome("web", State.PROGRESSING, started=30, released_by=edge("db", "web"))
    tab = visit(result(outcome("db", started=1, finished=30), web, graph=graph(["db", "web"], edge("db", "web"))))
    assert tab.locator(".path .time").all_inner_texts() == ["1.0 s", "29 s", "11 s"]
    assert tab.locator(".path .badge").all_inner_texts() == ["not finished"]
    assert "started at 30 s, not finished after 11 s" in tab.inner_text("#neighbours")
    assert tab.locator("#lit path").count() == 1


def test_a_large_install_is_grouped_and_no_one_kind_fills_its_timeline(visit):
    new = (Change("", None, {"kind": "Deployment"}),)
    slow = [outcome(f"w{n}", changes=new, started=0, finished=9) for n in range(70)]
    tab = visit(result(*slow, replace(slow[0], ref=ref("migrate", "Job"), finished=1)))
    assert tab.locator("#changes summary:visible").all_inner_texts() == ["71 created"]
    assert "Job shop/migrate" in tab.text_content("#timeline")


def test_the_map_leaves_out_a_line_that_others_imply(visit):
    tab = visit(graph("abc", edge("a", "b"), edge("b", "c"), edge("a", "c")))
    assert tab.locator("#map > path").count() == 2


def test_drift_is_shown_with_its_object_and_once(visit):
    changes = (Change("spec.replicas", 5, 2),)
    web = outcome(
        "web", State.WAITING_FOR_UPGRADE, None, reason=Message("differs in spec.replicas", "differs"), changes=changes
    )
    tab = visit(result(web, command="status"))
    assert "spec.replicas: 5 → 2" in tab.inner_text("#failures")
    assert tab.inner_text("main").count("spec.replicas") == 1


def test_a_drift_says_which_side_is_live_and_can_be_searched_for(visit):
    changes = Change("spec.replicas", 5, 2), Change("data.conf", "a\nold", "a\nnew")
    web = outcome("web", State.WAITING_FOR_UPGRADE, None, changes=changes)
    tab = visit(result(web, outcome("db"), command="status"))
    rows = [" ".join(row.split()) for row in tab.locator(".diff > span").all_inner_texts()]
    assert rows == ["~ spec.replicas: 5 → 2 live → defined", "~ data.conf:", "a", "live - old", "defined + new"]
    tab.fill("#search", "drift")
    assert tab.inner_text("#found") == "1 of 2 match"


def test_a_graph_opens_with_its_stages_and_the_pods_that_others_wait_for(visit):
    tab = visit(GRAPH)
    assert [" ".join(row.split()) for row in tab.locator(".stages li").all_inner_texts()] == [
        "Stage 1 2 2 Deployment starts 2 workloads",
        "Stage 2 1 1 Deployment starts 1 workload",
        "Stage 3 1 1 Deployment starts 1 workload",
    ]
    assert "3 rounds of pods" in tab.inner_text("#stages")
    assert tab.locator("#stages p a").all_inner_texts() == [f"Deployment shop/{n}" for n in ("db", "web", "smoke")]
    tab.press("text=Stage 2", "Enter")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("#neighbours h3:has-text('shop/web')")


def test_the_wait_that_mattered_is_marked_and_those_alike_are_folded(visit):
    names = [f"p{n}" for n in range(6)]
    web = outcome("web", started=4, finished=5, released_by=edge("p3", "web"))
    shape = graph([*names, "web"], *(edge(name, "web") for name in names))
    tab = visit(result(*(outcome(name, started=0, finished=4) for name in names), web, graph=shape))
    assert tab.locator("#neighbours li").all_inner_texts() == [
        "Deployment shop/p3\nready: it needs it\nThe last to hold, at 4.0 s",
        "5 Deployment\nready: it needs it",
    ]


def test_the_search_puts_the_exact_match_first_and_knows_the_page_s_words(visit):
    objects = outcome("auto-update"), outcome("katib-mysql"), outcome("mysql", action=Action.UPDATE)
    tab = visit(result(*objects, command="plan"))
    tab.click("nav a:has-text('Objects')")
    for query in "Deployment mysql", "deployment/mysql", "Deployment/shop/mysql", "to update":
        tab.keyboard.press("/")
        tab.keyboard.type(query)
        assert tab.input_value("#search") == query
        tab.keyboard.press("Enter")
        tab.wait_for_selector("#neighbours:focus h3:has-text('shop/mysql')")


def test_the_map_stays_put_when_clicked_and_follows_the_window_s_width(visit):
    tab = visit(graph([f"app-{n}" for n in range(600)]))
    square = tab.locator("#map a").first
    square.scroll_into_view_if_needed()
    before = square.bounding_box()
    square.click()
    assert "shop/app-0" in tab.inner_text("#picked")
    assert square.bounding_box() == before
    tab.set_viewport_size({"width": 400, "height": 700})
    tab.wait_for_selector("#map[width^='3'] .chosen")


def test_a_project_shows_each_cluster_and_follows_edges_across_releases(visit):
    def on(context):
        return release("data", *RUN.objects[:2], on=context), release("front", *RUN.objects[2:], on=context)

    shape = joint(GRAPH, db="data", cache="data", web="front", smoke="front")
    tab = visit(project(*on("eu"), *on("us"), graphs={"eu": shape, "us": shape}))
    assert tab.locator("h2").all_inner_texts() == ["Failures", "Releases", "Stages", "Timeline", "Changes", "Graph"]
    assert tab.inner_text("h1") == "apply prod failed"
    assert "eu (https://eu.example.com) · us (https://us.example.com)" in tab.inner_text("header")
    assert tab.locator("#map text").all_text_contents() == ["eu: data", "eu: front", "us: data", "us: front"]
    assert tab.locator("#lit path").count() == 2
    tab.locator("#releases a:has-text('front')").last.click()
    tab.wait_for_selector("#map .chosen")
    assert "release front · us" in tab.inner_text("#neighbours")
    assert "shop/db\nrelease data" in tab.inner_text("#neighbours")


def test_the_names_in_a_project_stay_text(visit):
    x = HOSTILE
    odd = release(x, step("a", 1, 5, state=State.FAILED), on=x, namespace=x, error=x, warnings=(x,))
    late = release("late", step("b", 5, 6, "a"), updated(x, image("web", "a:1", x)), on=x)
    tab = visit(project(odd, late, release("empty"), env=x, warnings=(x,), graphs={x: joint(graph("a"), a=x)}))
    tab.click("#release-list a:has-text('onerror')")
    tab.fill("#change-search", "(a [")
    tab.reload()
    assert tab.locator("img").count() == 0
    for part in (
        "header",
        "#releases .waited >> nth=1",
        "#failures",
        "#map",
        "#release-list",
        ".of-all",
        "#changes-found",
    ):
        assert '</script><img src=x onerror="alert(1)">' in tab.text_content(part)
    assert not set(tab.text_content("main")) & set("\x1b\x07\u202e")


def words_of(tab, selector):
    return [" ".join(text.split()) for text in tab.locator(selector).all_inner_texts()]


def has_visible_focus(tab, selector):
    return tab.locator(f"{selector}:focus").evaluate(
        "it => getComputedStyle(it).outlineStyle != 'none' && it.getBoundingClientRect().top < innerHeight"
    )


RULE = {"apiGroups": ["apps"], "resources": ["deployments", "replicasets"], "verbs": ["get", "list"]}
LABEL = Change("metadata.labels.version", "v1", "v2")
SCHEMA = [Change(f"spec.versions[name=v1].schema.properties.f{n}.type", None, "string") for n in range(20)]
UPGRADE = project(
    release("calm", outcome("idle", action=Action.UNCHANGED)),
    release("tuned", updated("cache", Change("spec.replicas", 1, 2)), updated("queue", image("q", "q:1", "q:2"))),
    release(
        "front",
        replace(updated("crd", *SCHEMA), ref=Ref("apiextensions.k8s.io", "CustomResourceDefinition", "", "widgets")),
        *(updated(f"plain{n}", LABEL) for n in range(12)),
        replace(
            updated("role", Change("rules[0].resources", ["deployments"], RULE["resources"]), rules=(RULE,)),
            ref=Ref("rbac.authorization.k8s.io", "ClusterRole", "", "reader"),
        ),
        updated("web", LABEL, image("web", "role:1", "role:2")),
        outcome("long", changes=(Change("", None, {"data": {f"key{n}": "x" for n in range(500)}}),)),
        outcome("patch", hook=("post-upgrade",), temporary=True),
        outcome("old", action=Action.DELETE),
    ),
    command="plan",
)


def test_a_reviewer_picks_a_release_by_keyboard_and_sees_its_risky_changes_first(visit):
    tab = visit(UPGRADE)
    assert words_of(tab, ".tiles li") == [
        "1 to create",
        "17 to update",
        "1 to delete",
        "1 unchanged",
        "1 temporary hook",
    ]
    assert words_of(tab, "#release-list > *") == [
        "All releases",
        "front 3 risky 18 changes",
        "tuned 1 risky 2 changes",
        "Unchanged: calm",
    ]
    assert "q:2 (was 1)" in tab.inner_text(".of-all")
    for key in "/", "ArrowDown", "ArrowDown", "Enter":
        tab.keyboard.press(key)
    tab.wait_for_selector(".of-all", state="hidden")
    assert has_visible_focus(tab, ".release > summary")
    assert words_of(tab, ".release:visible h3") == ["front"]
    assert words_of(tab, "dt:visible") == [
        "Deletes",
        "Changes images",
        "Restarts pods",
        "Widens RBAC",
        "Temporary hooks",
    ]
    assert words_of(tab, ".change b:visible") == ["Deployment shop/old", "Deployment shop/web", "ClusterRole reader"]
    assert words_of(tab, ".diff:visible") == [
        '~ spec.template.spec.containers[name=web].image: "role:1" → "role:2"',
        "+ now allows get, list on replicasets in apps",
    ]
    assert words_of(tab, ".group > summary:visible") == [
        "1 CustomResourceDefinition to update",
        "1 to create",
        "1 to run as temporary hooks",
        "12 to update with repeated changes only",
    ]
    tab.press("dd a:visible:has-text('shop/patch')", "Enter")
    tab.wait_for_selector(".change:focus:has-text('temporary hook')")


def test_the_search_finds_a_change_by_its_content_and_a_long_new_object_opens_whole(visit):
    tab = visit(UPGRADE)
    tab.fill("#change-search", "replicas: 2")
    assert words_of(tab, ".change:visible") == ["update Deployment shop/cache ~ spec.replicas: 1 → 2"]
    tab.fill("#change-search", "key499")
    assert tab.inner_text("#changes-found") == "1 of 20 changes match"
    tab.keyboard.press("Enter")
    assert tab.inner_text(".change:visible").count(": x") == 500
    assert tab.evaluate("[...CSS.highlights.get('found')][0].getBoundingClientRect().bottom < innerHeight")
    tab.fill("#change-search", "role")
    tab.keyboard.press("Enter")
    assert "ClusterRole reader" in tab.inner_text(":focus")
    tab.click("#objects a:has-text('queue')")
    tab.click("text=See its change")
    tab.wait_for_selector(".change > summary:focus:has-text('shop/queue')")


def test_the_theme_the_release_and_the_searches_survive_a_reload(visit):
    def choices():
        background = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return background, words_of(tab, "#changes-found, #found, #release-list [aria-current] b")

    tab = visit(UPGRADE)
    light, _ = choices()
    tab.click("#theme")
    tab.click("#release-list a:has-text('front')")
    tab.fill("#change-search", "rbac")
    tab.fill("#search", "queue")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("#neighbours:focus")
    assert has_visible_focus(tab, "#neighbours")
    dark, _ = choices()
    tab.reload()
    assert choices() == (dark, ["1 of 18 changes in front match", "front", "1 of 21 match"])
    assert dark != light


def test_a_comparison_is_called_a_diff_and_a_release_that_cannot_be_read_is_not_called_unchanged(visit):
    about = {"on": "", "server": "", "base": "1a2b3c4"}
    broken = release("broken", error="cannot be read", incomplete=True, **about)
    tab = visit(
        project(release("web", updated("web", LABEL), **about), broken, release("held", **about), command="plan")
    )
    assert words_of(tab, "h1, header > p") == [
        "diff prod incomplete",
        "1 object · 3 releases · against 1a2b3c4",
        "broken: cannot be read",
    ]
    assert words_of(tab, "#release-list p") == ["Not known: broken", "No objects shown: held"]
    assert "labels.version" in tab.inner_text("#changes")


def test_a_promotion_says_whether_it_wrote_the_lock(visit):
    web = release("web", updated("web", LABEL), base="its old pins", command="plan")
    tab = visit(PromotionResult("plan", (web,), "prod", lock=None, written=False))
    assert tab.inner_text("h1") == "promote to prod changes"
    assert tab.inner_text("header p").endswith("against its old pins · the lock is left as it was")


def install():
    """The release `front` waits for `data`, and has a hook that runs before and after its own object."""
    hook = step(
        "hook", 300, 301, "web", hook=("pre-install", "post-install"), earlier_runs=(step("hook", 100, 130, "db"),)
    )
    others = [f"a-rather-long-name-for-an-object-of-the-database-{n}" for n in range(25)]
    edges = edge("db", "hook"), edge("hook", "web"), edge("web", "hook (post)")
    shape = joint(graph([*others, "db", "hook", "web"], *edges), db="data", hook="front", web="front")
    again = dataclasses.replace(shape.nodes[ref("hook")], id=ref("hook (post)"))
    return project(
        release("front", hook, step("web", 130, 300, "hook"), seconds=301),
        release("data", step("db", 1, 100), *(step(name, 1, 2) for name in others), seconds=301),
        graphs={"eu": Graph({**shape.nodes, again.id: again}, edges)},
    )


def test_an_install_shows_which_release_waited_for_which_and_both_runs_of_a_hook(visit):
    tab = visit(install())
    assert words_of(tab, ".release-lane") == [
        "✓ data shop · revision 4 26 created 1 min 39 s",
        "✓ front shop · revision 4 2 created 3 min 21 s waited 1 min 39 s for data (why)",
    ]
    assert words_of(tab, "#timeline .on-path") == [
        "Deployment shop/db 1 min 39 s",
        "Deployment shop/hook run 1 of 2 30 s",
        "Deployment shop/web 2 min 50 s",
        "Deployment shop/hook run 2 of 2 1.0 s",
    ]
    assert words_of(tab, ".stages .time") == ["1 min 39 s", "30 s", "2 min 50 s", "1.0 s"]
    assert (tab.inner_text("header p")[:10], tab.locator("#objects a").count()) == ("28 objects", 28)
    tab.click(".waited a")
    tab.wait_for_selector("#neighbours:focus")
    assert "started at 1 min 40 s, took 30 s; then started at 5 min 0 s, took 1.0 s" in tab.inner_text("#neighbours")
    assert words_of(tab, "#neighbours .last")[0].endswith("The last to hold, at 1 min 40 s")


def test_nothing_overlaps_or_sticks_out_in_a_narrow_window(visit):
    parts = ".lanes :is(.label, .caption, .time, .counts, .waited, text, rect), .stages :is(rect, .time)"
    tab, sides = visit(install()), [("left", "right"), ("top", "bottom")]
    for width in 400, 500, 601, 761, 900:
        tab.set_viewport_size({"width": width, "height": 700})
        boxes = tab.locator(parts).evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
        assert len(boxes) > 80
        for a, b in combinations(boxes, 2):
            across, down = (min(a[end], b[end]) - max(a[start], b[start]) for start, end in sides)
            assert min(across, down) < 0.5, (width, a, b)
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.locator(".named .label").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")


def test_a_failed_project_says_what_was_held_up_and_which_cluster_never_started(visit):
    def unstarted(name, **fields):
        return outcome(name, State.SKIPPED, settled=False, **fields)

    tab = visit(
        project(
            release("fine", step("cache", 1, 2)),
            release("data", step("db", 1, 9, state=State.FAILED, reason="CrashLoopBackOff")),
            release("front", unstarted("web", blocked_by=ref("db"))),
            release("data", unstarted("db"), on="us", error="not started, because the run on eu did not succeed"),
        )
    )
    assert words_of(tab, "#failures article") == [
        "Deployment shop/db failed after 8.0 s release data CrashLoopBackOff "
        "Skipped because of it: 1 Deployment shop/web"
    ]
    assert words_of(tab, ".release-lane:visible :is(.label b, .counts)") == [
        *("data", "1 failed"),
        *("fine", "1 created"),
        *("front", "1 skipped; held up by data"),
    ]
    assert words_of(tab, "#releases summary")[1] == "us https://us.example.com not started"
    assert tab.locator("dt").count() == 0  # a failure in a run is no refusal in a plan
    tab.click("#release-list a:has-text('data') >> nth=1")
    tab.wait_for_selector(".part >> nth=0", state="hidden")
    assert words_of(tab, ".change:visible") == ["create Deployment shop/db not attempted"]


def test_an_interrupted_project_shows_what_was_still_running(visit):
    web = step("web", 9, None, "db", state=State.PROGRESSING, reason="0 of 2 pods are ready")
    tab = visit(project(release("data", step("db", 1, 9), interrupted=True), release("front", web, interrupted=True)))
    assert tab.inner_text("h1") == "apply prod interrupted"
    assert words_of(tab, ".release-lane") == [
        "✗ front shop · revision 4 1 progressing 32 s waited 8.0 s for data (why)",
        "✓ data shop · revision 4 1 created 8.0 s",
    ]
    assert words_of(tab, "#timeline a.lane .time") == ["8.0 s", "> 32 s"]


def test_a_delete_shows_what_is_kept_and_why_each_release_waited(visit):
    gone = {"state": State.MISSING, "action": Action.DELETE, "settled": True}
    kept = outcome("disk", State.SKIPPED, Action.KEEP, settled=True, reason="it holds data")
    releases = release("data", step("db", 5, 6, "web", **gone), kept), release("front", step("web", 1, 5, **gone))
    tab = visit(project(*releases, command="delete"))
    assert words_of(tab, "h1, .tiles li") == ["delete prod done", "2 deleted", "1 kept"]
    assert words_of(tab, ".release >> nth=0 >> .group") == [
        "1 kept keep Deployment shop/disk it holds data",
        "1 deleted delete Deployment shop/db",
    ]
    tab.click(".waited:has-text('4.0 s for front') a")
    tab.wait_for_selector("#neighbours:has-text('Waited for Deployment shop/web it needs it')")


def test_a_rollback_shows_what_went_back_in_each_release(visit):
    back = step("web", 1, 5, action=Action.UPDATE, changes=(image("web", "web:2", "web:1"),))
    pruned = step("extra", 5, 6, state=State.MISSING, action=Action.DELETE, settled=True)
    front = release("front", back, revision=7, command="rollback", notes=("back to revision 5",))
    tab = visit(ProjectResult("rollback", (front, release("data", pruned, command="delete", pruned=True)), "prod"))
    assert words_of(tab, "h1, .tiles li") == ["rollback prod done", "1 ready", "1 updated", "1 deleted"]
    assert words_of(tab, "#release-list .badge, .release > p") == ["1 risky", "1 risky", "Note back to revision 5"]
    assert words_of(tab, ".of-all dd")[:2] == [
        "Deployment shop/extra in release data",
        "Deployment shop/web in release front web:1 (was 2)",
    ]
    assert words_of(tab, ".release-lane .label") == ["✓ front shop · revision 7", "✓ data pruned shop"]


def test_a_run_that_failed_and_was_rolled_back_says_so_and_claims_no_deletion_that_it_never_made(visit):
    objects = step("db", 1, 9, state=State.FAILED), outcome("old", State.SKIPPED, Action.DELETE, settled=False)
    tab = visit(result(*objects, rolled_back_to=3))
    assert "revision 4 · rolled back to revision 3" in tab.inner_text("header")
    tab = visit(project(release("data", *objects, rolled_back_to=3), release("fine", step("web", 1, 2))))
    assert "1 release rolled back" in tab.inner_text("header")
    assert words_of(tab, ".counts")[0] == "1 failed, 1 skipped; back at revision 3"
    assert words_of(tab, ".of-all dd") == ["Deployment shop/old in release data (not attempted)"]


def test_one_release_s_rollback_and_delete_have_no_list_of_releases(visit):
    back = step("web", 1, 5, action=Action.UPDATE, changes=(LABEL, image("web", "web:2", "web:1")))
    tab = visit(result(back, command="rollback"))
    assert words_of(tab, "h1, #release-list, dd:first-of-type") == [
        "rollback shop done",
        "Deployment shop/web web:1 (was 2)",
    ]
    assert [row.split(":")[0][-7:] for row in tab.inner_text(".risky .diff").splitlines()] == ["].image", "version"]
    tab = visit(result(step("web", 1, 5, state=State.MISSING, action=Action.DELETE, settled=True), command="delete"))
    assert words_of(tab, "h1, .tiles li, #release-list, dt") == ["delete shop done", "1 deleted"]


def test_every_object_of_a_hazard_can_be_reached(visit):
    tab = visit(result(*(outcome(f"old{n}", action=Action.DELETE) for n in range(30)), command="plan"))
    assert tab.locator("dd a:visible").count() == 5
    tab.press("text=and 25 more", "Enter")
    tab.press("dd a:has-text('old29')", "Enter")
    tab.wait_for_selector(".change:focus:has-text('shop/old29')")


def test_the_map_scrolls_to_the_chosen_object(visit):
    names = [f"app-{n}" for n in range(30)]
    tab = visit(graph(names, *map(edge, names, names[1:])))
    tab.click("#objects a:has-text('app-29')")
    box = tab.wait_for_selector("#map .chosen").bounding_box()
    assert 0 < box["x"] < tab.viewport_size["width"] - box["width"]
