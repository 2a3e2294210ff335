import shutil

import pytest
from msgspec.structs import replace

from moorage import Action, Change, State
from moorage.messages import Message
from moorage.report.html import page
from tests.report.results import HOSTILE, edge, graph, joint, outcome, project, ref, release, result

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
    assert tab.inner_text("#changes .card").strip() == "create 71 objects in shop"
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
    assert tab.locator("h2").all_inner_texts() == ["Failures", "Stages", "Releases", "Timeline", "Changes", "Graph"]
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
    odd = release(x, outcome("a", State.FAILED), on=x, namespace=x, error=x, warnings=(x,))
    tab = visit(project(odd, release("empty"), env=x, warnings=(x,), graphs={x: joint(graph("a"), a=x)}))
    assert tab.locator("img").count() == 0
    for part in "header", "#releases", "#failures", "#map":
        assert '</script><img src=x onerror="alert(1)">' in tab.text_content(part)
    assert not set(tab.text_content("main")) & set("\x1b\x07\u202e")
