import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from moorage import InputError, Sources, read_health_rules, read_project
from moorage.sources.project.schema import json_schema

SCHEMA = Path(__file__).parents[2] / "docs" / "moorage.schema.json"
RULE = "- apiVersion: example.com/v1\n  kind: Widget\n  current: status.done\n"
FULL = f"""
name: shop
namespace: store
sources: [chart, deploy/web, "https://example.com/a.yaml", bitnami/redis]
values: [prod.yaml]
set: [a=1]
chartVersion: "1.2"
extStr: {{a: b}}
platform: none
config:
  settings: {{level: debug}}
ignorePaths: ["Deployment/web:spec.replicas"]
healthRules:
{RULE}"""


def test_paths_start_at_the_file(tree):
    tree({"repo/moorage.yaml": FULL, "repo/deploy/web/a.yaml": ""})
    [release] = read_project("repo").releases
    assert release.sources == Sources(
        [Path("repo/chart"), Path("repo/deploy/web"), "https://example.com/a.yaml", "bitnami/redis"],
        values=[Path("repo/prod.yaml")],
        set=["a=1"],
        chart_version="1.2",
        ext_str={"a": "b"},
        lock=Path("repo/moorage.lock"),
        lock_release="shop",
    )
    assert (release.name, release.namespace, release.options["platform"]) == ("shop", "store", "none")
    assert release.options["config"] == {"settings": {"level": "debug"}}
    assert release.options["ignore_paths"] == ("Deployment/web:spec.replicas",)
    assert [rule.current for rule in release.options["health_rules"]] == ["status.done"]


def test_one_release_takes_every_key_and_substitutes_nothing(tree):
    tree({"moorage.yaml": "sources: [{chart: c}]\ntimeout: 1m\nimages: {a: ':${tag}'}\nset: ['a=$${b}']\nvalues:"})
    project = read_project()
    (release,) = project.releases
    assert project.standalone
    assert (release.name, release.options, release.origin) == ("", {"timeout": 60}, "moorage.yaml:1")
    assert (release.sources.images, release.sources.set) == ({"a": ":${tag}"}, ("a=$${b}",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sources: [a]\nnamespce: b", "moorage.yaml:2: unknown key 'namespce'; did you mean namespace"),
        (f"sources: [a]\nhealthRules:\n{RULE}  faild: x", "moorage.yaml:6: unknown key 'faild'; did you mean failed?"),
        (f"sources: [a]\nhealthRules:\n{RULE}  failed: (", "moorage.yaml:3: '(' is not valid CEL"),
        ("name: a", "moorage.yaml: the key sources is missing"),
        ("name: a\nsources: deploy", "moorage.yaml:2: sources: expected a list, not a string"),
        ("sources: [a]\nconfig:\n  a: {b: 1}", "moorage.yaml:3: config.a.b: expected a string, not a number; put the"),
        ("sources: []", "moorage.yaml:1: sources: it is empty"),
        ("sources: [a]\nneeds: [b]", "moorage.yaml:2: the file has no other release"),
        ("sources: [a]\nenvironments: {}", "moorage.yaml:2: environments is for a project"),
        ("", "moorage.yaml: expected one mapping"),
    ],
)
def test_mistakes_are_named_with_their_line(tree, text, message):
    tree({"moorage.yaml": text})
    with pytest.raises(InputError) as raised:
        read_project()
    assert str(raised.value).startswith(message)


def test_a_file_of_health_rules(tree):
    tree({"good.yaml": RULE, "bad.yaml": RULE + RULE + "  inProgres: x"})
    assert [rule.kind for rule in read_health_rules("good.yaml")] == ["Widget"]
    with pytest.raises(InputError, match=r"bad\.yaml:7: unknown key 'inProgres'; did you mean inProgress"):
        read_health_rules("bad.yaml")


def test_the_published_schema_is_current_and_works():
    schema = json.loads(SCHEMA.read_text())
    assert schema == json_schema(), f"write json_schema() to {SCHEMA}"
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(yaml.safe_load(FULL))
    assert not validator.is_valid({"sources": ["a"], "namespce": "b"})
    release = {"name": "a", "sources": [{"chart": "a", "skipCrds": "${skip}"}], "wait": "${wait}", "needs": "${all}"}
    assert validator.is_valid({"releases": [release], "x-any": 1, "environments": {"a": {"contexts": ["b", ["c"]]}}})
    assert not validator.is_valid({"releases": [release | {"wait": "maybe"}]})
    assert not validator.is_valid({"releases": [release | {"sources": [{"chart": "a", "ref": "b"}]}]})
