"""kustomize's `helmCharts`, through the fetcher and the lock."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

import moorage
from tests.sources.inputs import chart, config, data, files_in, manifest, refusal

VALUES = "values: {{ toJson .Values | quote }}"


def kustomization(*charts, **fields):
    return json.dumps({"helmCharts": list(charts), **fields})


def test_the_objects_are_those_of_kustomize_and_the_folder_stays_as_it_is(tree, publish, web):
    tree({"work/db/values.yaml": "{}"})  # kustomize insists on this file
    publish("1.0.0")
    local = {"name": "own", "releaseName": "own", "valuesFile": "a.yaml", "additionalValuesFiles": ["b.yaml"]}
    tree(chart("app/base/charts/own", VALUES, "namespace: {{ .Release.Namespace }}"))
    tree({"app/base/a.yaml": "a: {x: file, z: file}", "app/base/b.yaml": "b: more"})
    tree({"app/base/kustomization.yaml": kustomization(local | {"valuesInline": {"a": {"x": "inline"}}})})
    remote = {"name": "db", "repo": web.url, "version": "1.0.0", "releaseName": "db"}
    tree(
        {"app/top/kustomization.yaml": kustomization(remote, resources=["../base"], namespace="shop", namePrefix="eu-")}
    )
    before = files_in("app")
    ours = list(manifest("app/top"))
    assert files_in("app") == before
    theirs = yaml.safe_load_all(subprocess.check_output(["kustomize", "build", "--enable-helm", "app/top"]))
    assert len(ours) == 2 and sorted(ours, key=lambda each: each["metadata"]["name"]) == list(theirs)


def test_the_lock_pins_the_charts(tree, publish, web, cache):
    tree({"work/db/values.yaml": "{}"})  # kustomize insists on this file
    publish("1.0.0")
    tree({"moorage.yaml": "sources: [app]", "app/kustomization.yaml": kustomization({"name": "db", "repo": web.url})})
    assert [each.version for each in moorage.lock().pins] == ["1.0.0"]
    publish("1.1.0")
    assert [each.version for each in manifest("app", lock=Path("moorage.lock")).charts] == ["1.0.0"]
    assert [each.version for each in manifest("app").charts] == ["1.1.0"]


def test_a_generated_password_is_kept(tree, tools, sandbox, namespace):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: {{ randAlpha 20 }} }"
    tree(chart("app/charts/own", "a: b") | {"app/charts/own/templates/secret.yaml": secret})
    tree({"app/charts/own/values.yaml": "{}", "app/kustomization.yaml": kustomization({"name": "own"})})
    place = {"cluster": sandbox.cluster, "namespace": namespace}
    assert moorage.apply("app", moorage.Sources("app"), **place).ok
    tree(chart("app/charts/own", "a: changed"))
    actions = {each.ref.kind: each.action for each in moorage.apply("app", moorage.Sources("app"), **place).objects}
    assert actions == {"ConfigMap": moorage.Action.UPDATE, "Secret": moorage.Action.UNCHANGED}


INFLATOR = "apiVersion: builtin\nkind: HelmChartInflationGenerator\nmetadata: {name: a}\nname: own\n"


@pytest.mark.parametrize(
    ("entry", "fields", "cause"),
    [
        ({"releaseName": "--post-renderer=x"}, {}, "releaseName"),
        ({"nameTemplate": "{{ now }}"}, {}, "nameTemplate"),
        ({"ValuesFile": "a.yaml"}, {}, "unknown field `ValuesFile`"),
        ({"valuesFile": "../../a.yaml"}, {}, "not inside the source"),
        ({"name": "absent"}, {}, "there is no folder charts/absent"),
        ({"name": "db", "repo": "http://127.0.0.1:1"}, {}, "a confined source may fetch nothing"),
        ({}, {"helmGlobals": {"chartHome": "../.."}}, "not inside the source"),
        ({}, {"HelmGlobals": {"chartHome": "../.."}}, "write helmGlobals"),
        ({}, {"generators": [INFLATOR]}, "under helmCharts"),
    ],
)
def test_a_confined_kustomization_cannot_steer_helm(tree, tools, entry, fields, cause):
    top = tree(chart("source/app/charts/own", VALUES) | {"source/app/charts/own/values.yaml": "a: 1", "a.yaml": "a: 2"})
    tree({"source/app/kustomization.yaml": kustomization({"name": "own"} | entry, **fields)})
    assert cause in refusal("app", root=top / "source")


def test_a_confined_kustomization_has_its_own_charts(tree, tools):
    top = tree(chart("charts/own", VALUES) | {"charts/own/values.yaml": "a: 1"})
    tree({"kustomization.yaml": kustomization({"name": "own"})})
    assert data(".", root=top) == {"values": '{"a":1}'}


def test_a_failing_chart_is_named_without_its_values(tree, tools):
    tree(
        chart("charts/own", '{{ fail (cat "refused" .Values.password .Values.token) }}')
        | {"charts/own/values.yaml": "{}"}
    )
    entry = {"name": "own", "valuesInline": {"password": "open-sesame"}, "valuesFile": "a.yaml"}
    tree({"kustomization.yaml": kustomization(entry), "a.yaml": "token: more-sesame"})
    message = refusal(".")
    assert "refused" in message and "map.yaml" in message and "sesame" not in message


def test_remote_bases_beside_the_charts_are_fetched_and_pinned(tree, tools, web, git, cache):
    web.pages["/a.yaml"] = config("a").encode()
    git.commit(
        "base", {"app/kustomization.yaml": f"resources: [b.yaml, '{web.url}/a.yaml']", "app/b.yaml": config("b")}
    )
    own = kustomization({"name": "own"}, resources=[f"{git.url}/base//app"])
    tree(chart("app/charts/own") | {"app/charts/own/values.yaml": "{}", "app/kustomization.yaml": own})
    tree({"moorage.yaml": "sources: [app]"})
    assert sorted(each.kind for each in moorage.lock().pins) == ["git", "url"]
    git.commit("base", {"app/b.yaml": config("newer")})
    assert sorted(each["metadata"]["name"] for each in moorage.render(moorage.read_project())) == ["a", "b", "settings"]


@pytest.mark.parametrize("charts", [(), ({"name": "own"},)])
def test_a_remote_base_with_charts_is_refused_with_a_way_out(tree, tools, web, git, charts):
    git.commit("base", {"app/kustomization.yaml": kustomization({"name": "db", "repo": web.url})})
    tree(chart("app/charts/own") | {"app/charts/own/values.yaml": "{}"})
    tree({"app/kustomization.yaml": kustomization(*charts, resources=[f"{git.url}/base//app"])})
    assert "give the base as a git source" in refusal("app")
