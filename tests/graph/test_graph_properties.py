"""What holds for any input, on seeded random releases."""

import copy
from contextlib import suppress
from itertools import pairwise
from random import Random

import pytest

from moorage.errors import InputError
from moorage.graph.acyclic import arrange
from moorage.graph.build import build, hooks
from moorage.graph.bundle import Replica
from moorage.graph.model import Edge, Node, Wait
from moorage.graph.traverse import Paths
from moorage.manifest.definition import Ref
from tests.builders import config_map, crd, job, secret, service, thing, webhook, widget, workload
from tests.graph.graphs import (
    ancestors,
    argo_hook,
    bundle_of,
    deletion,
    dependency,
    flow,
    graph_of,
    helm_hook,
    in_order,
    kapp,
    labels,
    mounting,
    ours,
    wave,
    wrapped,
)

JUNK = [None, "", "*", "$x", "a/b", 0, -1, 1.5, True, [], {}, [None], [[]], [{}], {"name": {}}, {"name": "a"}, ["*"]]


def random_release(random):
    """Objects that infer cycles freely, and declared pairs that agree with the waves and with each other."""
    names = "abcde"
    objects = [crd("a.io"), widget("a.io"), thing("v1", "LimitRange", "l")]
    for name in names:
        pods = mounting(config_map=random.choice(names), secret=random.choice(names))
        issued = {"secretName": random.choice(names), "issuerRef": {"name": "i"}}
        guard = webhook("home", "*", random.choice(["*", "pods", "configmaps"]), backend=random.choice(names))
        guard["metadata"]["name"] = name
        certificate = thing("cert-manager.io/v1", "Certificate", name, spec=issued)
        objects += random.sample([workload(name, pods=pods), service(name), config_map(name), certificate, guard], 4)
    rest = objects[1:]
    random.shuffle(rest)
    waves = sorted(random.choice([0, 0, 0, 1, 2]) for _ in rest)
    objects, declared = [objects[0], thing("v1", "Namespace", "home")], []
    for index, (number, body) in enumerate(zip(waves, rest, strict=True)):
        body = wave(number, body)
        if index and random.random() < 0.3 and (parent := random.choice(rest[:index]))["kind"] != "Service":
            pair = [f"{each['kind']}/{each['metadata']['name']}" for each in (parent, body)]
            declared.append(pair)
            if random.random() < 0.5:
                body = ours(body, depends_on=pair[0])
            else:
                objects.append(dependency(*pair))
        objects.append(body)
    objects += [helm_hook("pre-install,post-install", job("h")), argo_hook("PreSync", secret("a"))]
    return objects, declared


def assert_ordered(graph):
    position = {ref: index for index, ref in enumerate(graph.nodes)}
    assert all(position[edge.parent] < position[edge.child] for edge in graph.edges)


@pytest.mark.parametrize("seed", range(60))
def test_any_release_gives_one_acyclic_graph_with_every_declared_edge(seed):
    random = Random(seed)
    objects, declared = random_release(random)
    graph = graph_of(*objects)
    assert_ordered(graph)
    assert all(in_order(graph, *pair) for pair in declared)
    above = ancestors(graph)
    assert all(not edge.hard and edge.child in {edge.parent, *above[edge.parent]} for edge in graph.dropped)

    shuffled = graph_of(*random.sample(objects, len(objects)))
    assert (list(shuffled.nodes), shuffled.edges, shuffled.dropped) == (list(graph.nodes), graph.edges, graph.dropped)


@pytest.mark.parametrize("seed", range(30))
def test_any_part_of_a_release_can_be_deleted(seed):
    random = Random(seed)
    bundle = bundle_of(*random_release(random)[0])
    doomed = random.sample(bundle.definitions, random.randrange(len(bundle.definitions)))
    graph = deletion(bundle, doomed)
    assert_ordered(graph)
    assert labels(graph.nodes) == labels(each.ref for each in doomed)
    assert not any(edge.parent.kind == "Namespace" for edge in graph.edges)
    assert deletion(bundle, doomed[::-1]).edges == graph.edges


@pytest.mark.parametrize("seed", range(100))
def test_edges_are_dropped_exactly_as_by_trying_each_in_turn(seed):
    random = Random(seed)
    refs = [Ref("", "Thing", "", str(number)) for number in range(random.randint(2, 25))]
    required = [Edge(*sorted(random.sample(refs, 2)), Wait.READY, "", True) for _ in range(len(refs) // 2)]
    optional = [Edge(*random.choices(refs, k=2), Wait.READY, str(number)) for number in range(2 * len(refs))]
    kept = list(required)
    for edge in optional:
        if edge.parent not in Paths(kept).onward([edge.child]):
            kept.append(edge)
    graph = arrange([Node(ref) for ref in random.sample(refs, len(refs))], required, optional)
    assert list(graph.edges) == kept
    assert_ordered(graph)


def test_a_long_chain_needs_no_recursion():
    refs = [Ref("", "Thing", "", str(number)) for number in range(5000)]
    chain = [Edge(parent, child, Wait.READY, "") for parent, child in pairwise(refs)]
    back = Edge(refs[-1], refs[0], Wait.READY, "")
    assert arrange([Node(ref) for ref in refs], chain, [back]).dropped == (back,)
    with pytest.raises(InputError, match="and 4980 more"):
        arrange([Node(ref) for ref in refs], [*chain, back], [])


def spoil(value, random):
    """Put junk somewhere inside."""
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and random.random() < 0.8:
        spoil(value[key], random)
    else:
        value[key] = copy.deepcopy(random.choice(JUNK))


@pytest.mark.parametrize("seed", range(20))
def test_malformed_objects_give_a_graph_or_a_clear_error(seed):
    random, built = Random(seed), 0
    subjects, reference = [{"kind": "ServiceAccount", "name": "default"}], {"kind": "Role", "name": "r"}
    release = [
        *random.sample(random_release(random)[0], 10),
        *(flow("f", parameters={"x": {"default": "y"}}), wrapped(job("j-$x"), {"retry": 2})),
        *(dependency("flow/f", "job/j-$x", flow="f", x="$x"), dependency("flow/DEFAULT", "flow/f/$AC_NAME", x="z")),
        thing("rbac.authorization.k8s.io/v1", "RoleBinding", "b", subjects=subjects, roleRef=reference),
        thing("rbac.authorization.k8s.io/v1", "Role", "r", rules=[{"apiGroups": ["a.io"], "resources": ["*"]}]),
        kapp(job("k"), change_group="g", change_rule="delete before deleting g"),
    ]
    release = [each for each in release if each["kind"] != "Dependency" or each["parent"].startswith("flow/")]
    for _ in range(25):
        objects = copy.deepcopy(release)
        spoil(random.choice(objects), random)
        with suppress(InputError):
            bundle = bundle_of(*objects, replicas=[Replica("f", "r")], leaving=[Replica("f", "s")])
            for graph in (deletion(bundle, bundle.definitions), hooks(bundle, "fail"), build(bundle, "install")):
                assert_ordered(graph)
            built += 1
    assert built
