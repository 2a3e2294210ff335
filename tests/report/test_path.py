import pytest

from moorage import Action, State
from moorage.report.clusters import by_cluster
from moorage.report.timeline import critical_steps
from moorage.report.waits import activities
from tests.report.results import outcome, project, release, result, step


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        pytest.param(
            [step("db", 1, 9), step("web", 2, 10, "db")], {"db": 1, "web": 8}, id="a prerequisite need only exist"
        ),
        pytest.param(
            [step("db", 1, 30), step("web", 30, None, "db", state=State.PROGRESSING)],
            {"db": 29, "web": 11},
            id="a step that never finished lasts until the end",
        ),
        pytest.param(
            [
                step("hook", 1, 5),
                step("db", 5, 6, "hook"),
                step("web", 6, 30, "db"),
                step("old", 30, 31, "web", action=Action.DELETE),
            ],
            {"hook": 4, "db": 1, "web": 24, "old": 1},
            id="hooks and pruning are phases of one path",
        ),
        pytest.param(
            [step("quick", 1, 2), step("slow", 1, 8), step("late", 3, 9)], {"late": 6}, id="a late start is no phase"
        ),
        pytest.param(
            [
                step("db", 1, 1, action=Action.UNCHANGED),
                step("web", 1, 5, "db"),
                step("job", 5, 5.01, "web", action=Action.UNCHANGED),
            ],
            {"web": 4},
            id="unchanged objects at its ends are left out",
        ),
        pytest.param([outcome("web")], {}, id="nothing was started"),
    ],
)
def test_the_time_that_each_step_added(objects, expected):
    assert {each.outcome.ref.name: each.seconds for each in critical_steps(result(*objects))} == expected


def test_a_prune_waits_for_the_release_that_was_written_last():
    pruned = step("old", 30, 31, "same", action=Action.DELETE), step("older", 31, 33, "old", action=Action.DELETE)
    quick = release("quick", step("same", 1, 1, action=Action.UNCHANGED), *pruned)
    (cluster,) = by_cluster(project(quick, release("slow", step("db", 1, 30))))
    steps = critical_steps(cluster.whole)
    assert [(each.outcome.ref.name, each.seconds) for each in steps] == [("db", 29), ("old", 1), ("older", 2)]


def test_the_path_goes_through_both_runs_of_a_hook():
    hook = step("hook", 8, 9, "web", earlier_runs=(step("hook", 1, 3),))
    steps = critical_steps(result(step("web", 3, 8, "hook"), hook, step("job", 9, 10, "hook")))
    assert [(each.outcome.ref.name, each.seconds) for each in steps] == [
        ("hook", 2),
        ("web", 5),
        ("hook", 1),
        ("job", 1),
    ]


@pytest.mark.parametrize(
    ("objects", "needs", "worked", "waited"),
    [
        pytest.param([step("a", 10, 12, "db"), step("b", 11, 13)], (), 3, {"data": 9}, id="before it starts"),
        pytest.param([step("a", 1, 2), step("b", 10, 11, "db")], (), 2, {"data": 8}, id="between its objects"),
        pytest.param([step("a", 1, 11), step("b", 10, 12, "db")], (), 11, {}, id="never while it works"),
        pytest.param([step("a", 5, 6, "queue"), step("b", 10, 11, "db")], (), 2, {"data": 4, "bus": 4}, id="for two"),
        pytest.param([step("a", 12, 13)], ("bus", "data"), 1, {"data": 11}, id="planned in a later round"),
        pytest.param([step("a", 1, 2), step("b", 12, 13, "a")], (), 2, {}, id="a pause of its own"),
        pytest.param([step("a", 3, 4, earlier_runs=(step("a", 1, 3),))], (), 3, {}, id="both runs of a hook are work"),
    ],
)
def test_a_release_s_waits_are_told_from_its_work(objects, needs, worked, waited):
    others = release("data", step("db", 1, 10)), release("bus", step("queue", 1, 5))
    (cluster,) = by_cluster(project(*others, release("front", *objects, needs=needs)))
    front = activities(cluster, 41)["front"]
    assert (front.worked, {wait.release: seconds for seconds, wait in front.waited}) == (worked, waited)
