"""`valuesFrom` without a cluster, and the command that explains a chart's values."""

import json

import pytest

import moorage
from moorage.engine.redact import Redactor
from moorage.report.values import value_lines, values_document
from tests.builders import config_map, secret
from tests.sources.inputs import chart, refusal

pytestmark = pytest.mark.usefixtures("tools")
PASSWORD = "first,second={third}"
VALUES = "all: {{ toJson .Values | quote }}"
BASE = config_map("base", **{"values.yaml": "brokers: [{host: one}]\nlevel: info"})
LOGIN = secret("login", password=PASSWORD, **{"values.yaml": "pin: 7", "broken": "a: [hunter2"})


def target(path, key="password", **more):
    return {"secretRef": {"name": "login", "key": key}, "targetPath": path, **more}


@pytest.fixture
def own(tree):
    """A chart that prints its values, beside the objects that they come from."""
    tree(chart("chart", VALUES) | {"own.yaml": moorage.to_yaml([BASE, LOGIN])})
    return "chart", "own.yaml"


def got(found):
    return next(json.loads(each["data"]["all"]) for each in found if each["metadata"]["name"] == "settings")


def rows(found):
    [only] = found.charts
    return {each.path: ("removed" if each.is_removed else each.value, each.origin) for each in only.values}


def test_a_target_path_is_dropped_only_for_a_value_in_that_very_field(own):
    entries = [{"configMapRef": {"name": "base"}}, target("brokers[0].password"), target(r"a\.b.c"), target("own")]
    entries += [target("late[1].password"), target("blank"), target("x", "absent", optional=True)]
    later = {"level": "debug", "own": "mine", "late": [{}, {"host": "two"}], "blank": ""}
    found = moorage.load(moorage.Sources(own, values_from=entries, values=[later]))
    assert got(found) == later | {
        "brokers": [{"host": "one", "password": PASSWORD}],
        "late": [{}, {"host": "two", "password": PASSWORD}],
        "a.b": {"c": PASSWORD},
        "blank": PASSWORD,
    }
    assert found.warnings == ("password of Secret default/login has no effect: values sets own too, and wins",)


def test_a_releases_own_secret_gives_its_values_as_patched(own):
    patches = [
        moorage.Patch({"stringData": {"password": "patched"}}, {"kind": "Secret"}),
        moorage.Patch({"data": {"more": "x"}}, {"name": "settings"}),
    ]
    found = moorage.load(moorage.Sources(own, values_from=[target("password")], patches=patches))
    assert got(found) == {"password": "patched"}


def test_what_a_chart_makes_of_a_secret_is_hidden(own, tree):
    tree(chart("chart", "v: {{ (first .Values.brokers).password | sha256sum }}", "level: {{ .Values.level }}"))
    entries = [{"configMapRef": {"name": "base"}}, target("brokers[0].password")]
    found, redactor = moorage.load(moorage.Sources(own, values_from=entries)), Redactor()
    redactor.learn_manifest(found)
    [shown] = [redactor.definition(each).body["data"] for each in found.definitions if each.ref.name == "settings"]
    assert shown == {"v": "(hidden)", "level": "info"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (target("a[x]"), "targetPath: cannot read the path 'a[x]'"),
        (target("a..b"), "cannot read the path"),
        (target("a[70000]"), "past Helm's limits"),
        (target("a", "pasword"), "Secret default/login has no key pasword; did you mean password?"),
        (target("", "password"), "must hold a mapping; for a single value, give targetPath"),
        (target("", "broken"), "broken of Secret default/login is not YAML"),
        ({"secretRef": {"name": "other"}}, "needs Secret other, which no release defines"),
        ({"secretRef": {"name": ""}}, "a name or a key is empty"),
        ({"secretref": {"name": "login"}}, "did you mean secretRef?"),
        ({"optional": True}, "exactly one of"),
    ],
)
def test_a_wrong_entry_is_refused(own, entry, cause):
    with pytest.raises(moorage.InputError) as raised:
        moorage.load(moorage.Sources(own, values_from=[entry]))
    assert cause in str(raised.value)


def test_without_a_cluster_a_sibling_or_a_given_file_has_the_secret(own, tree):
    web = {"name": "web", "sources": ["chart"], "valuesFrom": [target("password")]}
    tree({"moorage.yaml": json.dumps({"releases": [web, {"name": "keys", "sources": ["own.yaml"]}]})})
    assert got(moorage.render(moorage.read_project(release="web"))) == {"password": PASSWORD}
    tree({"moorage.yaml": json.dumps({"releases": [web]})})
    assert got(moorage.render(moorage.read_project(given=["own.yaml"]))) == {"password": PASSWORD}
    assert moorage.lint(moorage.read_project()) == () and moorage.dependencies(moorage.read_project()).nodes
    with pytest.raises(moorage.InputError, match=r"release web: valuesFrom needs Secret login.*--given"):
        moorage.render(moorage.read_project())


PROJECT = """\
vars: {domain: example.com}
releases:
  - name: web
    substitute: true
    sources: [chart, own.yaml]
    values:
      - values.yaml
      - secret.yaml
      - list: [a]
        replicas: 3
    set: [image.tag=2,image.pull=null]
    setJson: ['a={"b":[1]},c=2']
    valuesFrom:
      - secretRef: {name: login}
      - {secretRef: {name: login, key: password}, targetPath: "brokers[0].word"}
"""


def test_each_value_has_the_place_that_set_it_and_secrets_are_hidden(own, tree, encrypt):
    about = {"apiVersion": "v2", "name": "web", "version": "1.0.0"}
    about["dependencies"] = [{"name": "sample", "version": "1.0.0", "alias": "db"}]
    files = chart("chart/charts/sample") | {
        "moorage.yaml": PROJECT,
        "chart/Chart.yaml": json.dumps(about),
        "chart/values.yaml": "replicas: 1\nimage:\n  pull: Always\nprobe: {path: /}\ndb:\n  size: 2Gi\n",
        "chart/charts/sample/values.yaml": "size: 1Gi\nport: 5432\nuser: app",
        "chart/templates/login.yaml": moorage.to_yaml([secret("made", dsn="x://{{ .Values.phrase }}")]),
        "values.yaml": "host: ${domain}\nprobe: null\nphrase: open sesame\nglobal: {zone: eu}\nbrokers:\n- host: one",
        "secret.yaml": encrypt("plain: text\ncount: 3\nname: swordfish\n", "--encrypted-regex=count|name"),
    }
    tree(files)
    found = moorage.values(moorage.read_project().select("web", set=["db.port=1", "apiToken=abc"]))
    assert rows(found) == {
        "a.b[0]": (1, "moorage.yaml:12"),
        "apiToken": ("(hidden)", "--set"),
        "brokers[0].host": ("one", "values.yaml:6"),
        "brokers[0].word": ("(hidden)", "password of Secret default/login"),
        "c": (2, "moorage.yaml:12"),
        "count": ("(hidden)", "secret.yaml:2"),
        "db.global.zone": ("eu", "values.yaml:4"),
        "db.port": (1, "--set"),
        "db.size": ("2Gi", "chart/values.yaml:6"),
        "db.user": ("app", "chart/charts/sample/values.yaml:3"),
        "global.zone": ("eu", "values.yaml:4"),
        "host": ("example.com", "values.yaml:1"),
        "image.pull": ("removed", "moorage.yaml:11"),
        "image.tag": (2, "moorage.yaml:11"),
        "list[0]": ("a", "moorage.yaml:9"),
        "name": ("(hidden)", "secret.yaml:3"),
        "phrase": ("(hidden)", "values.yaml:3"),
        "pin": ("(hidden)", "values.yaml of Secret default/login"),
        "plain": ("text", "secret.yaml:1"),
        "probe": ("removed", "values.yaml:2"),
        "replicas": (3, "moorage.yaml:10"),
    }
    assert [each.path for each in found.charts[0].values if each.is_default] == ["db.size", "db.user"]
    assert not found.warnings
    shown = f"{list(value_lines(found))} {values_document(found)}"
    assert not any(word in shown for word in ("swordfish", "sesame", "third"))


def test_a_release_may_have_no_chart_or_several_and_they_may_fail(own, tree):
    assert moorage.values(moorage.Sources("own.yaml")).charts == ()
    entry = "helmCharts:\n- name: own\n  valuesFile: a.yaml\n  valuesInline:\n    b: inline\n"
    tree(chart("k/charts/own") | {"k/kustomization.yaml": entry, "k/a.yaml": "a: file\nb: file"})
    tree(chart("chart", "{{ fail `no` }}") | {"chart/values.schema.json": '{"required": ["absent"]}'})
    assert "absent" in refusal("chart")
    found = moorage.values(moorage.Sources(["chart", "k"], values=[{"a": 1}]))
    assert {c.chart: [(each.path, each.value, each.origin) for each in c.values] for c in found.charts} == {
        "chart": [("a", 1, "values")],
        "k/charts/own": [("a", "file", "k/a.yaml:1"), ("b", "inline", "k/kustomization.yaml:5")],
    }
