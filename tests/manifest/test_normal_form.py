import datetime
import enum
import random

import pytest

from moorage import InputError, Manifest
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.order import distinct
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.manifest.secrets import MASK, masked
from tests.builders import config_map, crd, inside, job, pod, secret, service, thing, widget, workload

INSTRUCTIONS = "appcontroller.k8s/v1alpha1"


def test_any_input_order_gives_the_canonical_one():
    hooks = [job("x", parallelism=n) | {"metadata": {"generateName": "hook-"}} for n in (1, 2)]
    ordered = [
        thing("v1", "Namespace", "z"),
        config_map("b"),
        inside("a", config_map("a")),
        crd("example.com"),
        service("s"),
        workload("w"),
        *hooks,
        widget("a.example.com"),
        widget("b.example.com"),
    ]
    for seed in range(20):
        assert list(Manifest(random.Random(seed).sample(ordered, len(ordered)))) == ordered


def test_nothing_outside_can_change_a_manifest():
    given = config_map("a", key="old")
    manifest = Manifest([given])
    given["data"]["key"] = "new"
    next(iter(manifest))["data"]["key"] = "new"
    manifest.transform(lambda body: body["data"].update(key="new"))
    assert list(manifest) == [config_map("a", key="old")]


def test_lists_flatten_and_typed_lists_lend_their_type():
    typed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "b"}, "data": {}}]}
    nested = {"apiVersion": "v1", "kind": "List", "items": [config_map("a"), typed, {"kind": "List", "items": None}]}
    allow_list = thing("example.com/v1", "AllowList", "c", spec={})
    assert list(Manifest([nested, allow_list])) == [config_map("a"), config_map("b"), allow_list]


def test_what_the_cluster_wrote_is_dropped():
    clean = workload("db", "StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "data"}}])
    exported = workload(
        "db",
        "StatefulSet",
        volumeClaimTemplates=[{"metadata": {"name": "data", "creationTimestamp": None}, "status": {}}],
    ) | {"status": {"replicas": 1}}
    exported["metadata"] |= {
        "uid": "1",
        "resourceVersion": "2",
        "managedFields": [],
        "labels": {"unset": None},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    exported["spec"]["template"]["metadata"]["creationTimestamp"] = None
    assert list(Manifest([exported])) == [clean]


def test_a_crd_keeps_its_status_subresource_and_property():
    definition = crd("example.com", reports=True)
    definition["spec"]["versions"][0]["subresources"] = {"status": {}}
    assert list(Manifest([definition | {"status": {}}])) == [definition]


def test_string_data_wins_over_data():
    given = secret("s", a="é") | {"data": {"a": "eA==", "b": "eA=="}}
    assert list(Manifest([given])) == [thing("v1", "Secret", "s", data={"a": "w6k=", "b": "eA=="})]


def test_the_last_of_a_repeated_variable_is_kept_with_a_warning():
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}, {"name": "A", "value": "3"}]
    manifest = Manifest([pod("p", container={"env": env})])
    assert list(manifest) == [pod("p", container={"env": env[1:]})]
    assert manifest.warnings == ("Pod p: container main sets A more than once; the last is kept",)
    assert (Manifest() + manifest).filter().transform(dict).warnings == manifest.warnings


def test_equal_copies_collapse_and_different_ones_name_both_places():
    assert len(Manifest([config_map("a")]).append(config_map("a") | {"status": {}}, [config_map("b")])) == 2
    copies = [Definition.of(config_map("a", k=v), Origin(f"{v}.yaml", 3)) for v in "xy"]
    with pytest.raises(InputError, match=r"ConfigMap a is defined twice.*x\.yaml:3.*y\.yaml:3"):
        Manifest(copies)


def test_nameless_instructions_never_collide():
    edges = [{"apiVersion": INSTRUCTIONS, "kind": "Dependency", "metadata": {}, "child": name} for name in "ab"]
    assert len(Manifest(edges)) == 2


def test_placing_fills_and_strips_namespaces_and_finds_duplicates():
    objects = [crd("example.com", scope="Cluster"), inside("x", widget("example.com")), config_map("a")]
    definitions = Manifest([*objects, inside("shop", config_map("a")), widget("other.example.com")]).definitions
    homed = distinct(placed(each, "shop", is_namespaced_offline(definitions)) for each in definitions)
    assert [each.ref.namespace for each in homed] == ["shop", "", "", "shop"]
    twice = Manifest([config_map("a", k="v"), inside("shop", config_map("a"))]).definitions
    with pytest.raises(InputError, match="defined twice"):
        distinct(placed(each, "shop", lambda _: True) for each in twice)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("text", "is a string, not a mapping"),
        ({"kind": "Pod"}, "has no apiVersion"),
        ({"apiVersion": "v1", "metadata": {"name": "a"}}, "'a' has no kind"),
        (thing("a/b/c", "Pod", "a"), "invalid apiVersion"),
        (thing("v1", "Pod", ""), "has no metadata.name"),
        (thing("v1", "Pod", 7), "metadata.name that is a number"),
        (config_map("a", k={"hunter2"}), "data.k is of type set"),
        (config_map("a", k=b"hunter2"), "data.k is of type bytes"),
        (config_map("a", k=datetime.date(2024, 1, 2)), "data.k is of type date"),
        (config_map("a", k=[float("nan")]), r"data.k\[0\] is not a finite number"),
        (config_map("a", k={1: "hunter2"}), "data.k has a key that is not a string"),
        (config_map("a", k="hunter2\ud800"), "not valid Unicode"),
    ],
)
def test_what_is_no_object_is_refused_without_showing_values(given, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        Manifest([given])
    assert "hunter2" not in str(raised.value)


def test_an_object_that_contains_itself_is_refused():
    body = config_map("a")
    body["data"]["self"] = body
    with pytest.raises(InputError, match="contains itself"):
        Manifest([body])


def test_tuples_and_string_enums_are_json_enough():
    colour = enum.StrEnum("Colour", ["red"]).red
    assert list(Manifest([widget("example.com", items=(colour, 1))])) == [widget("example.com", items=["red", 1])]


def test_a_path_is_pointed_to_load():
    with pytest.raises(InputError, match=r"moorage\.load"):
        Manifest("deploy/")


def test_masking_hides_every_value_of_a_secret_bare_or_wrapped():
    copy = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    given = thing("v1", "Secret", "s", annotations=copy, data={"a": "hunter2"}, stringdata="hunter2")
    wrapper = thing(INSTRUCTIONS, "Definition", "d", secret=given)
    assert masked(given)["data"] == {"a": MASK}
    assert "hunter2" not in f"{masked(given)} {masked(wrapper)} {Manifest([given])}"
    assert given["data"] == {"a": "hunter2"}
    assert masked(config_map("c", a="b")) == config_map("c", a="b")
