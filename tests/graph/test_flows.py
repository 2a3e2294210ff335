import pytest

from moorage.errors import InputError
from moorage.graph.bundle import Replica
from moorage.graph.model import Wait
from moorage.graph.scale import scale
from moorage.manifest.manifest import Manifest
from moorage.manifest.policy import Policy
from tests.builders import config_map, job, pod, thing, workload
from tests.graph.graphs import (
    INSTRUCTIONS,
    bundle_of,
    dependency,
    flow,
    graph_of,
    in_order,
    labels,
    mounting,
    waits,
    wrapped,
)

NODE = (
    flow("node", parameters={"size": {"default": 1}}),
    *(config_map("shared"), pod("p-$AC_NAME"), job("leave-$AC_NAME")),
    dependency("flow/node", "configmap/shared", flow="node"),
    dependency("configmap/shared", "pod/p-$AC_NAME", flow="node"),
    dependency("flow/node", "job/leave-$AC_NAME", flow="unnode"),
)
A, B = Replica("node", "a"), Replica("node", "b")


def names(bundle):
    return sorted(definition.ref.name for definition in bundle.definitions)


def test_meta_becomes_policy_and_waits():
    graph = graph_of(
        wrapped(workload("db"), {"timeout": 5, "retry": "3", "on-error": "ignore-all"}),
        *(job("half"), job("rescue")),
        dependency("deployment/db", "job/half", meta={"success_factor": "50"}),
        dependency("deployment/db", "job/rescue", meta={"on-error": "true"}),
    )
    assert {(e.child.name, e.wait, e.percent) for e in graph.edges} == {
        ("half", Wait.READY, 50),
        ("rescue", Wait.FAILED, 100),
    }
    assert next(iter(graph.nodes.values())).policy == Policy(timeout=5, attempts=3, on_error="ignore-all")


def test_a_parent_with_no_definition_is_waited_for_and_not_owned():
    objects = pod("p"), dependency("job/theirs", "pod/p")
    assert names(bundle_of(*objects)) == ["p"]
    assert labels(ref for ref, node in graph_of(*objects).nodes.items() if node.external) == {"Job/theirs"}


def test_a_flow_makes_nothing_until_it_has_replicas_and_they_merge_where_names_coincide():
    assert names(bundle_of(*NODE)) == []
    bundle = bundle_of(*NODE, replicas=[A, B])
    assert names(bundle) == ["p-a", "p-b", "shared"]
    assert labels(bundle.of_replica["b"]) == {"ConfigMap/shared", "Pod/p-b"}


def test_a_leaving_replica_runs_its_destruction_edges_and_keeps_only_what_others_use():
    bundle = bundle_of(*NODE, replicas=[A], leaving=[B])
    assert names(bundle) == ["leave-b", "p-a", "shared"]
    assert labels(bundle.transient) == {"Job/leave-b"}
    assert labels(bundle.of_replica["b"]) == {"ConfigMap/shared", "Pod/p-b", "Job/leave-b"}


def test_destruction_never_waits_for_what_is_leaving():
    graph = graph_of(*NODE, dependency("pod/p-$AC_NAME", "job/leave-$AC_NAME", flow="unnode"), leaving=[B])
    assert labels(graph.nodes) == {"Job/leave-b"}


def test_a_nested_flow_is_destroyed_with_the_replica_that_uses_it():
    objects = *NODE, flow("outer"), dependency("flow/outer", "flow/node", flow="outer")
    made, _ = names(bundle_of(*objects, replicas=[Replica("outer", "o")]))
    assert names(bundle_of(*objects, leaving=[Replica("outer", "o")])) == [made.replace("p-", "leave-")]


def test_destruction_wins_an_edge_that_both_selectors_match():
    objects = flow("f", construction={}), job("j"), dependency("flow/f", "job/j", flow="unf")
    assert names(bundle_of(*objects, replicas=[Replica("f", "r")])) == []
    assert names(bundle_of(*objects, leaving=[Replica("f", "r")])) == ["j"]


def test_arguments_go_into_names_labels_and_environment_but_never_into_scripts():
    container = {"command": ["sh", "-c", "echo $n $HOME"], "env": [{"name": "N", "value": "$n $(POD) $$n"}]}
    bundle = bundle_of(
        flow("f", parameters={"n": None}),
        workload("w-$n", pods={"container": container, **mounting(config_map="c-$n")}),
        config_map("c-$n", **{"$n.sh": "echo $n"}),
        config_map("outside", **{"$n": "$n"}),
        *(dependency("flow/f", child, flow="f") for child in ("deployment/w-$n", "configmap/c-$n")),
        replicas=[Replica("f", "r", {"n": "x"})],
    )
    container["env"][0]["value"] = "x $(POD) $n"
    expected = workload("w-x", pods={"container": container, **mounting(config_map="c-x")})
    script, outside, made = (definition.body for definition in bundle.definitions)
    assert made["spec"] == expected["spec"]
    assert (script["data"], outside["data"]) == ({"x.sh": "echo $n"}, {"$n": "$n"})


def test_different_arguments_make_two_objects_only_if_the_name_uses_them():
    graph = graph_of(
        *(flow("f"), pod("p-$n"), job("once"), job("after"), job("before")),
        *(dependency("flow/f", child, flow="f", n=n) for child in ("pod/p-$n", "job/once") for n in "ab"),
        *(dependency("flow/f", "job/before", flow="f"), dependency("job/before", "pod/p-$n", flow="f")),
        dependency("pod/p-$n", "job/after", flow="f"),
        replicas=[Replica("f", "r")],
    )
    assert labels(graph.nodes) == {"Pod/p-a", "Pod/p-b", "Job/once", "Job/before", "Job/after"}
    assert waits(graph, "Job/after") == {"Pod/p-a": "ready", "Pod/p-b": "ready"}
    assert waits(graph, "Pod/p-a") == waits(graph, "Pod/p-b") == {"Job/before": "ready"}


def test_a_flow_runs_between_its_parents_and_children_once_for_each_use():
    def objects(second):
        return (
            *(flow("f", parameters={"n": {}}), pod("$n-$AC_NAME"), config_map("shared"), job("start"), job("end")),
            *(dependency("flow/f", child, flow="f") for child in ("pod/$n-$AC_NAME", "configmap/shared")),
            dependency("job/start", "flow/f/one", n="a"),
            dependency("flow/f/one", "flow/f/two", n=second),
            dependency("flow/f/two", "job/end"),
        )

    graph = graph_of(*objects("b"))
    first, second = sorted(name for name in labels(graph.nodes) if name.startswith("Pod/"))
    assert in_order(graph, "Job/start", first, second, "Job/end")
    assert first.removeprefix("Pod/a-") != second.removeprefix("Pod/b-")
    assert second.replace("Pod/b-", "Pod/c-") in labels(graph_of(*objects("c")).nodes)


def test_a_flows_edge_may_come_from_outside_it():
    outside = job("setup"), dependency("job/setup", "pod/p-$AC_NAME", flow="node")
    existing = dependency("secret/key-$AC_NAME", "pod/p-$AC_NAME", flow="node")
    assert names(bundle_of(*NODE, *outside, existing)) == ["setup"]
    graph = graph_of(*NODE, *outside, existing, replicas=[A])
    assert waits(graph, "Pod/p-a").keys() == {"Job/setup", "ConfigMap/shared", "Secret/key-a"}


def test_a_flow_may_be_wrapped_in_a_definition():
    objects = thing(INSTRUCTIONS, "Definition", "d", flow=NODE[0]), *NODE[1:]
    assert names(bundle_of(*objects, replicas=[A])) == ["p-a", "shared"]


def nested(depth, uses, **args):
    flows = [flow(f"f{n}", parameters={"a": {"default": "x"}}) for n in range(depth + 1)]
    edges = [
        dependency(f"flow/f{n}", f"flow/f{n + 1}/{use}", flow=f"f{n}", **args)
        for n in range(depth)
        for use in range(uses)
    ]
    return *flows, *edges, dependency("flow/DEFAULT", "flow/f0")


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([pod("web"), dependency("job/j", "pod/wbe")], "child pod/wbe is not defined; did you mean pod/web"),
        ([dependency("pod", "pod/p")], "write KIND/NAME"),
        ([flow("node"), dependency("flow/DEFAULT", "flow/nod")], "no flow nod; did you mean node"),
        ([*NODE, dependency("flow/DEFAULT", "flow/node", sise="2")], "no parameter sise; did you mean size"),
        ([flow("f", parameters={"n": {}}), dependency("flow/DEFAULT", "flow/f")], "needs the argument n"),
        (
            [flow("f"), pod("$n"), dependency("flow/f", "pod/$n", flow="f"), dependency("flow/DEFAULT", "flow/f")],
            r"Pod \$n: \$n is not a parameter",
        ),
        ([wrapped(pod("p"), {"timeuot": 5})], "unknown field timeuot; did you mean timeout"),
        ([wrapped(pod("p"), {"on-error": "shrug"})], "Definition pod-p.*on-error"),
        ([thing(INSTRUCTIONS, "Definition", "d")], "must hold one object"),
        ([thing(INSTRUCTIONS, "Dependancy", "d")], "did you mean Dependency"),
        ([pod("p"), dependency("job/j", "pod/p", meta={"success_factor": 101})], "success_factor"),
        ([pod("a"), pod("b"), dependency("pod/a", "pod/b"), dependency("pod/b", "pod/a")], "cycle"),
        ([flow("f"), dependency("flow/f", "flow/f", flow="f")], "cannot use itself"),
        ([*nested(2, 1), dependency("flow/f2", "flow/f0/again", flow="f2")], "cannot use itself"),
        (nested(40, 1), "nested more than 32 deep"),
        (nested(20, 1, a="$a$a"), "more than 10,000 characters"),
        (nested(12, 10), "more than 100,000 objects and edges"),
    ],
)
def test_bad_instructions_are_refused(objects, message):
    with pytest.raises(InputError, match=message):
        bundle_of(*objects)


def test_a_flow_with_replicas_cannot_just_vanish():
    with pytest.raises(InputError, match="replica a is of the flow node, which the sources no longer define"):
        bundle_of(config_map("c"), replicas=[A])


SCALABLE = Manifest(
    [*NODE, flow("big", replicaSpace="node"), flow("other", parameters={"n": {}}), flow("inner", exported=False)]
)


@pytest.mark.parametrize(
    ("have", "count", "staying", "leaving"),
    [
        ([], None, [1], []),
        ([1, 2], None, [1, 2], []),
        ([1], "3", [1, 2, 3], []),
        ([2], "+1", [2, 1], []),
        ([1, 2, 3], "-2", [1], [3, 2]),
        ([1], "-2", [], [1]),
        ([1, 2], "0", [], [2, 1]),
    ],
)
def test_scaling(have, count, staying, leaving):
    def replicas(numbers):
        return tuple(Replica("node", f"node-{number}") for number in numbers)

    assert scale(SCALABLE, replicas(have), "node", {}, count) == (replicas(staying), replicas(leaving))


def test_flows_of_one_space_share_a_count():
    have = Replica("other", "other-1", {"n": "x"}), Replica("node", "node-1")
    assert scale(SCALABLE, have, "big", {}, "2") == ((*have, Replica("big", "node-2")), ())
    assert scale(SCALABLE, have, "big", {}, "0") == (have[:1], have[1:])


def test_arguments_go_to_new_replicas_or_else_to_the_present_ones():
    big = {"size": "9"}
    assert scale(SCALABLE, [A], "node", big, "+1")[0] == (A, Replica("node", "node-1", big))
    assert scale(SCALABLE, [A], "node", big, None)[0] == (Replica("node", "a", big),)


@pytest.mark.parametrize(
    ("name", "args", "count", "message"),
    [
        ("nod", {}, None, "did you mean node"),
        ("inner", {}, None, "exported: true"),
        ("node", {"colour": "red"}, None, "no parameter colour; it has size"),
        ("other", {}, None, "needs the argument n"),
        ("node", {}, "many", "write 3, "),
        ("node", {}, "99999999999", "limit of 10,000"),
        ("DEFAULT", {}, "2", "one replica"),
    ],
)
def test_bad_runs_are_refused(name, args, count, message):
    with pytest.raises(InputError, match=message):
        scale(SCALABLE, [], name, args, count)
