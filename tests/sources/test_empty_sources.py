import io

import moorage
from moorage.transforms import in_namespace
from tests.builders import config_map
from tests.sources.inputs import chart, config, manifest


def test_each_form_of_source_says_that_it_yielded_nothing(tree, web, tools, monkeypatch):
    empty = {
        "blank.yaml": "# nothing\n---\n",
        "list.json": '{"apiVersion": "v1", "kind": "List", "items": []}',
        "folder/README.md": "words",
        "overlay/kustomization.yaml": "resources: []",
        "tanka/main.jsonnet": "{}",
    }
    tree({"a.yaml": config("a")} | empty | chart("chart") | {"chart/templates/map.yaml": "{{ if false }}a{{ end }}"})
    web.pages["/a.yaml"] = b""
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    names = [*(name.partition("/")[0] for name in empty), "chart"]
    read = manifest("a.yaml", *names, "-", f"{web.url}/a.yaml?token=hunter2")
    assert len(read) == 1
    assert read.empty_sources == (*names, "<stdin>", f"{web.url}/a.yaml")


def test_an_empty_file_among_others_or_a_repeated_one_is_no_empty_source(tree):
    tree({"deploy/a.yaml": config("a"), "deploy/b.yaml": ""})
    assert manifest("deploy", "deploy/a.yaml").empty_sources == ()


def test_what_is_made_of_a_manifest_remembers_its_empty_sources(tree):
    tree({"a.yaml": config("a"), "b.yaml": ""})
    loaded = moorage.load(moorage.Sources("a.yaml"), "b.yaml")
    for made in (
        moorage.Manifest(loaded),
        moorage.Manifest([config_map("c")]) + loaded,
        loaded.append(config_map("c")),
        loaded.filter(lambda _: False),
        loaded.transform(in_namespace("shop")),
        moorage.render(loaded, platform="minikube", config={"a": {"key": "value"}}),
    ):
        assert made.empty_sources == ("b.yaml",)
