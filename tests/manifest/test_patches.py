from copy import deepcopy

import pytest
import yaml

from moorage import InputError
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.patches import Patch, patched

OBJECTS = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {tier: front}}
spec:
  replicas: 1
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
  template:
    spec:
      initContainers: [{name: wait, image: "acme/web@sha256:0a"}]
      containers:
      - name: web
        image: acme/web:1
        args: [a, b]
        env: [{name: A, value: a}, {name: B, value: b}]
        ports: [{containerPort: 80, name: http}]
      - {name: proxy, image: "localhost:5000/proxy:1"}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: edge, annotations: {example.com/public: "yes"}}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: web-2}
spec: {parts: [{name: a}, {name: b}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web}
"""
DEFINITIONS = [Definition.of(body, Origin("app.yaml", 1)) for body in yaml.safe_load_all(OBJECTS)]
WEB = {"kind": "Deployment", "name": "web"}


def after(change, target=WEB, images=None):
    before = deepcopy(DEFINITIONS)
    patches = [Patch(yaml.safe_load(change), target, "moorage.yaml:7")] if change else []
    result = patched(DEFINITIONS, patches, images or {}, namespace="shop")
    assert before == DEFINITIONS
    assert {each.origin for each in result} == {Origin("app.yaml", 1)}
    return {each.ref.kind: each.body for each in result}


def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def in_containers(items):
    return f"spec: {{template: {{spec: {{containers: [{items}]}}}}}}"


@pytest.mark.parametrize(
    ("target", "kinds"),
    [
        ({"name": "web"}, "Deployment Service ClusterRole"),
        ({"name": "web-.*"}, "Widget"),
        ({"kind": "Service|Widget", "group": ""}, "Service Widget"),
        ({"group": "apps", "version": "v1"}, "Deployment"),
        ({"namespace": "shop"}, "Deployment Widget"),
        ({"labelSelector": "tier in (front)"}, "Deployment"),
        ({"annotationSelector": "example.com/public=yes"}, "Service"),
    ],
)
def test_a_target_selects_as_in_kustomize(target, kinds):
    assert [kind for kind, body in after("seen: true", target).items() if "seen" in body] == kinds.split()


def test_a_patch_without_a_target_names_its_own_object():
    objects = after("{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, seen: true}", {})
    assert [kind for kind, body in objects.items() if "seen" in body] == ["Deployment"]
    assert objects["Deployment"]["metadata"] == DEFINITIONS[0].body["metadata"]


def test_beside_a_target_a_patch_s_own_name_is_a_placeholder():
    service = after("{apiVersion: v2, kind: Any, metadata: {name: any, labels: {a: b}}}", {"kind": "Service"})[
        "Service"
    ]
    assert (service["apiVersion"], service["metadata"]["name"], service["metadata"]["labels"]) == (
        "v1",
        "web",
        {"a": "b"},
    )


def test_lists_merge_by_kubernetes_own_keys():
    change = """{name: web, args: [c], ports: [{containerPort: 80, hostPort: 8}],
        env: [{name: A, $patch: delete}, {name: B, value: null}, {name: C}]}, {name: new}"""
    web, new, proxy = pod(after(in_containers(change)))["containers"]
    assert web == {
        "name": "web",
        "image": "acme/web:1",
        "args": ["c"],
        "env": [{"name": "B"}, {"name": "C"}],
        "ports": [{"containerPort": 80, "name": "http", "hostPort": 8}],
    }
    assert (proxy["name"], new) == ("proxy", {"name": "new"})


def merged_spec(api_version, kind, spec, change):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": yaml.safe_load(spec)}
    patch = Patch({"spec": yaml.safe_load(change)}, {"name": "a"})
    return patched([Definition.of(body, Origin("a.yaml", 1))], [patch], {}, namespace="")[0].body["spec"]


@pytest.mark.parametrize(
    ("ports", "change", "expected"),
    [
        ("[]", "[{port: 1, protocol: UDP}, {port: 1}]", "[{port: 1, protocol: UDP}, {port: 1}]"),
        ("[]", "[{port: 1}, {port: 1, protocol: UDP}]", "[{port: 1}, {port: 1, protocol: UDP}]"),
        ("[{port: 1, protocol: UDP}]", "[{port: 1, name: a}]", "[{port: 1, name: a}, {port: 1, protocol: UDP}]"),
        ("[{port: 1, protocol: TCP}]", "[{port: 1, name: a}]", "[{port: 1, protocol: TCP, name: a}]"),
        ("[{port: 1}]", "[{port: 1, protocol: TCP, name: a}]", "[{port: 1, protocol: TCP, name: a}]"),
        ("[{port: 1}, {port: 1, protocol: UDP}]", "[{port: 1, $patch: delete}]", "[{port: 1, protocol: UDP}]"),
        ("[{port: 1}]", "[]", "[]"),
    ],
)
def test_a_port_without_a_protocol_is_tcp(ports, change, expected):
    assert merged_spec("v1", "Service", f"ports: {ports}", f"ports: {change}")["ports"] == yaml.safe_load(expected)


def test_a_second_key_may_be_left_out_where_the_first_is_enough():
    def constraints(*policies):
        items = ", ".join(f"{{topologyKey: zone, whenUnsatisfiable: {each}}}" for each in policies)
        return f"topologySpreadConstraints: [{items}]"

    change = "topologySpreadConstraints: [{topologyKey: zone, maxSkew: 2}]"
    (only,) = merged_spec("v1", "Pod", constraints("DoNotSchedule"), change)["topologySpreadConstraints"]
    assert only == {"topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "maxSkew": 2}
    with pytest.raises(InputError, match="have that topologyKey; give the whenUnsatisfiable too"):
        merged_spec("v1", "Pod", constraints("DoNotSchedule", "ScheduleAnyway"), change)


def test_a_custom_resource_s_list_merges_if_it_has_the_name_of_one_of_kubernetes():
    spec = "{containers: [{name: a, image: a}], ports: [{name: a, number: 1}], conditions: [{type: a}]}"
    change = "{containers: [{name: a, tty: true}], ports: [{name: b}], conditions: [{type: b}]}"
    assert merged_spec("example.com/v1", "Service", spec, change) == {
        "containers": [{"name": "a", "image": "a", "tty": True}],
        "ports": [{"name": "b"}, {"name": "a", "number": 1}],
        "conditions": [{"type": "b"}],
    }


def test_any_other_list_is_replaced():
    assert after("spec: {parts: [{name: c}]}", {"kind": "Widget"})["Widget"]["spec"] == {"parts": [{"name": "c"}]}


def test_directives_replace_and_delete():
    assert pod(after(in_containers("{$patch: replace}, {name: only}")))["containers"] == [{"name": "only"}]
    spec = after("spec: {strategy: {$patch: replace, type: Recreate}, template: {$patch: delete}}")["Deployment"][
        "spec"
    ]
    assert spec == {"replicas": 1, "strategy": {"type": "Recreate"}}
    assert list(after("$patch: delete", {"name": "web"})) == ["Widget"]


def test_a_list_is_a_json_patch():
    change = """
    - {op: test, path: /spec/parts/0, value: {name: a}}
    - {op: add, path: /spec/parts/-, value: {name: c}}
    - {op: add, path: /spec/parts/0, value: null}
    - {op: remove, path: /spec/parts/1}
    - {op: copy, from: /spec/parts/1, path: /spec/a~1b~0}
    - {op: replace, path: /spec/parts/1/name, value: d}
    - {op: move, from: /spec/parts/2, path: /spec/parts/0}"""
    spec = after(change, {"kind": "Widget"})["Widget"]["spec"]
    assert spec == {"parts": [{"name": "c"}, None, {"name": "d"}], "a/b~": {"name": "b"}}


def test_images_are_set_after_the_patches():
    images = {"acme/web": ":2", "localhost:5000/proxy": "mirror/proxy", "side": "@sha256:1b", "absent": ":3"}
    spec = pod(after(in_containers("{name: side, image: 'side:1'}"), images=images))
    found = [each["image"] for each in (*spec["initContainers"], *spec["containers"])]
    assert found == ["acme/web:2", "side@sha256:1b", "acme/web:2", "mirror/proxy:1"]


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        ("a: b", WEB | {"name": "wbe"}, "kind 'Deployment', name 'wbe'; the nearest is Deployment shop/web (apps/v1)"),
        ("a: b", {"kind": "service", "name": "web"}, "the nearest is Service edge/web"),
        ("{kind: Widget, metadata: {name: web.2}}", {}, "matches no object"),
        ("a: b", {}, "the patch needs a target"),
        ("a: b", {"name": "("}, "the target's name '(' is not a regular expression"),
        ("a: b", {"knid": "a"}, "did you mean kind?"),
        ("a: b", {"labelSelector": "=="}, "invalid label selector"),
        ("hunter2", WEB, "a patch is a mapping, or a list"),
        ("spec: {$patch: hunter2}", WEB, "cannot patch Deployment web: $patch takes delete, replace or merge"),
        ("spec: {parts: [{name: a, $patch: delete}]}", {"kind": "Widget"}, "parts is not merged item by item"),
        (in_containers("{image: hunter2}"), WEB, "each item of containers needs its name"),
        ("spec: {$retainKeys: [replicas]}", WEB, "$retainKeys is not supported"),
        ("[{op: remove, path: /spec/parts/-3}]", {"kind": "Widget"}, "there is no /spec/parts/-3"),
        ("[{op: replase, path: /a}]", WEB, "operation 1: op must be one of add"),
        ("[{op: add, path: /a}]", WEB, "add needs the key value"),
        ("[{op: add, path: spec.a, value: hunter2}]", WEB, "a path begins with /"),
        ("[{op: add, path: /spce/a, value: hunter2}]", WEB, "there is no /spce; did you mean spec?"),
        ("[{op: remove, path: /spec/parts/2}]", {"kind": "Widget"}, "there is no /spec/parts/2"),
        ("[{op: test, path: /spec/replicas, value: true}]", WEB, "the test of /spec/replicas fails"),
        ("[{op: remove, path: /metadata/name}]", WEB, "has no metadata.name"),
    ],
)
def test_a_mistake_is_named_with_its_line(change, target, message):
    with pytest.raises(InputError, match=r"^moorage\.yaml:7: ") as raised:
        after(change, target)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)
