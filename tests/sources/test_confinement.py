"""The source is `source/`. Beside it lies what it must not get at, and `web` is a server that it must not reach."""

import base64
import json
import random

import pytest

from moorage.sources.files import Tree
from tests.sources.inputs import chart, config, data, jsonnet_config, manifest, places, refusal

pytestmark = pytest.mark.usefixtures("tools")
PLUGIN = "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: a}\n"


@pytest.fixture
def source(tree):
    tree({"outside/a.yaml": config("outside"), "outside/kustomization.yaml": "resources: [a.yaml]"})
    tree(chart("outside/chart") | {"outside/a.libsonnet": "{}", "source/.keep": ""})
    return lambda files: tree({f"source/{name}": text for name, text in files.items()}) / "source"


def test_paths_start_at_the_root_and_stay_below_it(source, web):
    root = source({"deploy/a.yaml": config("a")} | chart("chart"))
    assert places("deploy", root=root) == places(root / "deploy", root=root) == [("a", "deploy/a.yaml:1")]
    for path in "../outside", "../absent", root.parent / "outside":
        assert "leads outside the source" in refusal(path, root=root)
    assert "leads outside the source" in refusal("chart", values=["../outside/a.yaml"], root=root)
    assert "may fetch nothing" in refusal("chart", values=[f"{web.url}/a.yaml"], root=root)
    for remote in f"{web.url}/a.yaml", f"{web.url}/a.tgz", "-":
        assert "from its own files alone" in refusal(remote, root=root)
    assert "no such file or folder" in refusal("repository/chart", root=root)
    assert not web.requests


@pytest.mark.parametrize(
    ("files", "link", "target"),
    [
        ({}, "a.yaml", "outside/a.yaml"),
        ({}, "folder", "outside"),
        (chart("."), "templates/b.yaml", "outside/a.yaml"),
        ({"kustomization.yaml": "resources: [base]"}, "base", "outside"),
        ({"main.jsonnet": "{}"}, "spec.json", "outside/a.yaml"),
    ],
)
def test_links_may_not_lead_out(source, files, link, target):
    root = source(files)
    (root / link).symlink_to(root.parent / target)
    assert refusal(".", root=root) == f"{link} leads outside the source"


def test_an_ordinary_kustomization_works(source):
    overlay = """
    resources: [../base]
    commonAnnotations: {docs: "https://example.com"}
    configMapGenerator: [{name: b, literals: ["url=https://example.com"], options: {disableNameSuffixHash: true}}]
    transformers: [prefix.yaml]
    """
    prefix = PLUGIN.replace("Patch", "Prefix") + "prefix: p-\nfieldSpecs: [{path: metadata/name}]"
    root = source({"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": config("a")})
    source({"prod/kustomization.yaml": overlay, "prod/prefix.yaml": prefix})
    assert [name for name, _ in places("prod", root=root)] == ["p-a", "p-b"]


@pytest.mark.parametrize(
    "kustomization",
    [
        "resources: [../outside]",
        "Bases: [../outside]",
        "components: [../outside]",
        "resources: [nested]",
        "resources: [../outside/a.yaml]",
        "resources: ['file://OUTSIDE']",
        "configMapGenerator: [{name: a, files: [OUTSIDE/a.yaml]}]",
        "generators: [../outside]",
        "transformers: [nested]",
        "resources: ['URL']",
        "configMapGenerator: [{name: a, files: ['key=URL']}]",
        "patches: [{path: 'URL'}]",
        "openapi: {path: 'URL'}",
        "transformers: [plugin.yaml]",
        "transformers: [encoded.yaml]",
        f"transformers: [{json.dumps(PLUGIN + 'path: URL')}]",
    ],
)
def test_a_kustomization_neither_leaves_nor_fetches(source, web, tmp_path, kustomization):
    url = f"{web.url}/a.yaml"
    root = source(
        {
            "kustomization.yaml": kustomization.replace("URL", url).replace("OUTSIDE", str(tmp_path / "outside")),
            "nested/kustomization.yaml": "resources: [../../outside]",
            "plugin.yaml": f"{PLUGIN}path: {url}",
            "encoded.yaml": f"{PLUGIN}path: !!binary {base64.b64encode(url.encode()).decode()}",
        }
    )
    reasons = "inside the source", "outside the source", "may fetch nothing", "is not in or below", "cannot read nested"
    assert any(map(refusal(".", root=root).__contains__, reasons))
    assert not web.requests


def test_a_charts_schema_and_dependencies_reach_nothing(source, web):
    root = source(chart(".", "a: b") | {"values.schema.json": json.dumps({"$ref": f"{web.url}/schema.json"})})
    assert data(".", root=root) == {"a": "b"}
    assert not web.requests
    dependency = "dependencies: [{name: sample, version: 1.0.0, repository: 'file://../outside/chart'}]"
    source({"Chart.yaml": f"apiVersion: v2\nname: top\nversion: 1.0.0\n{dependency}"})
    assert "a confined source may fetch nothing" in refusal(".", root=root)


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ("import '../outside/a.libsonnet'", "no such file inside the source"),
        ("importstr 'OUTSIDE/a.yaml'", "no such file inside the source"),
        ("importbin 'link'", "no such file inside the source"),
        ("std.native('helmTemplate')('a', 'chart', { calledFrom: 'OUTSIDE/x' })", "leads outside the source"),
        ("std.native('kustomizeBuild')('../outside', { calledFrom: std.thisFile })", "leads outside the source"),
    ],
)
def test_jsonnet_stays_inside(source, tmp_path, main, message):
    root = source({"main.jsonnet": main.replace("OUTSIDE", str(tmp_path / "outside"))})
    (root / "link").symlink_to(tmp_path / "outside/a.yaml")
    assert message in refusal(".", root=root)


def test_a_renderer_gets_none_of_our_environment(source, tree, monkeypatch):
    root = source({"kustomization.yaml": "resources: []"})
    folder = tree({"kustomize": f'#!/bin/sh\necho "{config("a", "token: is-$TOKEN")}"'})
    (folder / "kustomize").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("TOKEN", "hunter2")
    assert data(root) == {"token": "is-hunter2"}
    assert data(root, root=root) == {"token": "is-"}


@pytest.mark.parametrize(
    "files",
    [
        {"main.jsonnet": "local f(n) = if n == 0 then 0 else f(n - 1) + f(n - 1); f(60)"},
        chart(".", "a: b{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}"),
    ],
    ids=["jsonnet", "helm"],
)
def test_an_endless_renderer_is_stopped(source, files):
    assert refusal(".", root=source(files), time_limit=0.5).endswith("took longer than the limit of 0.5 s")


def test_a_confined_environment_still_renders(source):
    root = source(
        {"jsonnetfile.json": "{}", "lib/a.libsonnet": jsonnet_config(), "e/main.jsonnet": "import 'a.libsonnet'"}
    )
    assert len(manifest("e", root=root, time_limit=60)) == 1


def test_a_tree_allows_exactly_the_paths_that_lead_into_it(tmp_path):
    (top := tmp_path.resolve() / "top").joinpath("a/a").mkdir(parents=True)
    (tmp_path / "top-2").mkdir()
    for folder in top, top / "a":
        (folder / "in").symlink_to(top / "a")
        (folder / "out").symlink_to(tmp_path / "top-2")
    tree, chance = Tree.of(top), random.Random(0)
    for _ in range(500):
        steps = chance.choices(["a", "in", "out", "..", "top", "top-2"], k=chance.randrange(5))
        path = chance.choice([top, top, top.parent]).joinpath(*steps)
        assert tree.allows(path) == path.resolve().is_relative_to(top), path
        assert tree.is_direct(path) == (tree.allows(path) and path.resolve() == path), path
