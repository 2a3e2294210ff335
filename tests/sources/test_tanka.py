import hashlib
import json
import sys

import pytest

from moorage import Cluster, InputError, Sources
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.render import manifest as rendering
from tests.sources.inputs import chart, config, data, jsonnet_config, manifest, places, refusal

MAIN = "env/main.jsonnet"


def spec(**fields):
    return {"env/spec.json": json.dumps({"apiVersion": "tanka.dev/v1alpha1", "kind": "Environment", "spec": fields})}


def test_import_priority(tree):
    folders = ["env", "lib", "env/vendor", "vendor"]
    tree({f"{folder}/{n}.libsonnet": repr(folder) for at, folder in enumerate(folders) for n in range(at + 1)})
    tree({"vendor/pack/a.libsonnet": "importstr '0.libsonnet'", "vendor/pack/0.libsonnet": "beside"})
    imports = ", ".join(f"import '{name}.libsonnet'" for name in [0, 1, 2, 3, "pack/a"])
    tree({"tkrc.yaml": "", "env/jsonnetfile.json": "{}", MAIN: jsonnet_config(f"{{ found: [{imports}] }}")})
    assert data("env") == {"found": [*folders, "beside"]}


def test_variables_and_the_environment(tree):
    shown = "{ all: [a, b, c, std.extVar('d'), std.extVar('e'), env.metadata.name, env.spec.namespace] }"
    main = f"local env = (import 'tk').env; function(a, b, c='kept') {jsonnet_config(shown)}"
    tree(spec(namespace="shop") | {"jsonnetfile.json": "{}", MAIN: main})
    variables = {"tla_str": {"a": "'\""}, "tla_code": {"b": "1+1"}, "ext_str": {"d": "1"}, "ext_code": {"e": "[]"}}
    expected = {"all": ["'\"", 2, "kept", "1", [], "env", "shop"]}
    assert data("env", **variables) == data("env", time_limit=60, **variables) == expected
    assert refusal("env", tla_str={"a=1)": ""}) == "'a=1)' cannot be the name of a top-level argument"


def test_objects_are_found_at_any_depth(tree):
    a, b = jsonnet_config(name="'a'"), jsonnet_config(name="'b'")
    listed = f"{{ apiVersion: 'v1', kind: 'List', items: [{b}] }}"
    tree({MAIN: f"{{ __ksonnet: 1, off: null, deep: {{ er: [null, {a}] }}, list: {listed} }}"})
    assert places("env") == [("a", f"{MAIN} at .deep.er[1]"), ("b", f"{MAIN} at .list")]


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ("{ db: { password: 'hunter2' } }", f"{MAIN}: .db.password is a string, outside any Kubernetes object"),
        ("{ db: { kind: 'Secret', data: { a: 'hunter2' } } }", f"{MAIN} at .db: the Secret has no apiVersion"),
        ("{\n a: error 'no luck' }", "runtime error: no luck"),
        ("{ a: std.thisFile,\n password: 'hunter2' 1 }", "main.jsonnet:2:"),
        ("import 'absent.libsonnet'", "cannot import absent.libsonnet"),
        ("local f(x) = f(x) + 1; f(1)", "stack overflow"),
        ("(import 'tk').env", "tk.env exists only beside a spec.json"),
        ("std.native('regexMatch')('(', '')", "missing )"),
    ],
)
def test_failures_show_their_cause(tree, main, message):
    tree({MAIN: main})
    assert message in (refused := refusal("env"))
    assert "hunter2" not in refused
    assert refused.count("\n") < 15


def test_a_missing_extra_comes_with_advice(tree, monkeypatch):
    tree({MAIN: "{}"})
    monkeypatch.setitem(sys.modules, "rjsonnet", None)
    assert 'pip install ".[jsonnet]"' in refusal("env")


def test_an_environment_without_a_namespace_has_the_default_one(tree):
    tree(spec() | {MAIN: jsonnet_config(), "plain.jsonnet": jsonnet_config()})
    assert [each["metadata"]["namespace"] for each in manifest("env")] == ["default"]
    assert aim(Sources("env"), None) == (None, "default")
    assert aim(Sources("plain.jsonnet"), None) == (None, None)


def test_the_namespace_and_resource_defaults_yield_to_the_object(tree):
    own = "{ metadata+: { namespace: 'own', labels: { a: 'own' } } }"
    role = "{ apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'ClusterRole', metadata: { name: 'role' } }"
    defaults = {"labels": {"a": "default", "b": "default"}}
    tree(spec(namespace="shop", resourceDefaults=defaults))
    tree({MAIN: f"[{jsonnet_config()}, {jsonnet_config()} + {own}, {role}]"})
    assert [each["metadata"] for each in manifest("env")] == [
        {"name": "settings", "namespace": "own", "labels": {"a": "own", "b": "default"}},
        {"name": "settings", "namespace": "shop"} | defaults,
        {"name": "role"} | defaults,
    ]


def test_inline_environments_are_chosen_by_name(tree):
    main = """
    local env(name, data) = { apiVersion: 'tanka.dev/v1alpha1', kind: 'Environment',
                              metadata: { name: name }, spec: { namespace: name }, data: data };
    { all: [env('prod', OBJECT), env('prod-eu', error 'never evaluated'), env('staging', OBJECT)] }
    """
    tree({MAIN: main.replace("OBJECT", jsonnet_config())})
    for wanted, namespace in ("prod", "prod"), ("stag", "staging"):
        assert [each["metadata"]["namespace"] for each in manifest("env", environment=wanted)] == [namespace]
        assert aim(Sources("env", environment=wanted), None) == (None, namespace)
    assert refusal("env").endswith("choose one with --environment: prod, prod-eu, staging")
    assert refusal("env", environment="stagign").endswith("has no environment 'stagign'; did you mean staging?")


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("""'parseJson')('{"a": [1]}'""", {"a": [1]}),
        ("'parseYaml')('on: yes\\n---\\nmode: 0644'", [{"on": "yes"}, {"mode": 420}]),
        ("""'manifestJsonFromJson')('{"b":[1],"a":{}}', 3""", '{\n   "b": [\n      1\n   ],\n   "a": {}\n}\n'),
        ("""'manifestYamlFromJson')('{"b": "no", "a": 1}'""", 'a: 1\nb: "no"\n'),
        ("'escapeStringRegex')('a.b-c (d)'", r"a\.b-c \(d\)"),
        ("'regexMatch')('[[:digit:]]$', 'v1'", True),
        ("'regexMatch')('1$', 'v1\\n'", False),
        ("'regexSubst')('(a)(?P<b>é)?', 'aé a', '${1}x$1x$b$$'", "axé$ ax$"),
        ("'regexSubst')('a*', 'baac', '-'", "-b-c-"),
        ("'sha256')('é'", hashlib.sha256("é".encode()).hexdigest()),
    ],
)
def test_native_functions(tree, call, result):
    tree({MAIN: jsonnet_config(f"{{ result: std.native({call}) }}")})
    assert data("env") == {"result": result}


def test_newer_standard_functions(tree):
    tree({MAIN: jsonnet_config("{ all: std.flattenDeepArray([[std.trim(' a\\n')], [[std.isNull(null)]]]) }")})
    assert data("env") == {"all": ["a", True]}


def test_charts_and_kustomizations_lie_beside_their_caller(tree, tools):
    library = """{
      local here = { calledFrom: std.thisFile },
      chart: std.native('helmTemplate')('db', './chart', here { namespace: 'n', values: { a: 2 }, noHooks: true }),
      built: std.native('kustomizeBuild')('k', here),
      named: std.native('kustomizeBuild')('k', here { nameFormat: '{{ print .metadata.name "/" .kind }}' }),
    }"""
    shown = "{ keys: std.map(std.objectFields, std.objectValues(it)), a: it.chart.config_map_settings.data.a }"
    root = tree(
        chart("lib/db/chart", "a: {{ .Release.Name }}-{{ .Release.Namespace }}-{{ .Values.a }}")
        | {"lib/db/chart/templates/hook.yaml": config("hook") + "  annotations: {helm.sh/hook: test}"}
        | {"lib/db/k/kustomization.yaml": "resources: [a.yaml]", "lib/db/k/a.yaml": config("k8s-s3.a")}
        | {"lib/db/db.libsonnet": library, "jsonnetfile.json": "{}"}
        | {MAIN: f"local it = import 'db/db.libsonnet'; {jsonnet_config(shown)}"}
    )
    expected = {"keys": [["config_map_k_8s_s3.a"], ["config_map_settings"], ["k8s-s3.a/ConfigMap"]], "a": "db-n-2"}
    assert data("env") == data("env", root=root) == expected


@pytest.fixture
def kubeconfig(tree):
    servers = {"prod-1": "https://prod.invalid", "prod-2": "https://prod.invalid", "dev": "https://dev.invalid:6443"}
    written = {
        "current-context": "prod-2",
        "clusters": [{"name": name, "cluster": {"server": server}} for name, server in servers.items()],
        "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
    }
    return tree({"kubeconfig": json.dumps(written), MAIN: "error 'never evaluated'"}) / "kubeconfig"


@pytest.mark.parametrize(
    ("guard", "given", "chosen"),
    [
        ({"apiServer": "dev.invalid:6443"}, None, "dev"),
        ({"apiServer": "https://prod.invalid:443/"}, None, "prod-2"),
        ({"apiServer": "https://prod.invalid"}, "prod-1", "prod-1"),
        ({"contextNames": ["gone", "d.*", "prod-1"]}, None, "dev"),
        ({}, None, None),
    ],
)
def test_the_guard_picks_the_context(tree, kubeconfig, guard, given, chosen):
    tree(spec(namespace="shop", **guard))
    assert aim(Sources("env"), Cluster(kubeconfig, given)) == (Cluster(kubeconfig, chosen), "shop")


@pytest.mark.parametrize(
    ("guard", "given", "message"),
    [
        ({"apiServer": "https://prod.invalid"}, "dev", "meant for https://prod.invalid, and the context 'dev' is not"),
        ({"apiServer": "https://dev.invalid"}, None, "no context of the kubeconfig is"),
        ({"contextNames": ["prod"]}, None, "no context of the kubeconfig is"),
        ({"contextNames": "prod"}, None, "spec.contextNames"),
    ],
)
def test_the_guard_refuses_other_clusters(tree, kubeconfig, guard, given, message):
    tree(spec(**guard))
    with pytest.raises(InputError, match=message):
        aim(Sources("env"), Cluster(kubeconfig, given))


def aim(sources, cluster):
    return rendering.aim(sources, cluster, Fetcher())
