"""Variables in a release's files, and values files that may be absent."""

import json
import random
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import moorage
from moorage.manifest.substitution import substitute
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.render.fingerprint import fingerprint
from tests.sources.inputs import chart, config, data, manifest, places, refusal

PROJECT = """\
vars: {replicas: 3, version: 1.10, host: "shop.${domain}"}
releases:
  - {name: shop, substitute: true, sources: [a.yaml]}
environments:
  dev: {vars: {domain: dev.example.com}, contexts: [kind]}
  prod: {vars: {domain: example.com, zones: [1, b]}, contexts: [eu, us]}
"""
VARIABLES = {"host": "example.com", "n": 3, "port": "80", "list": [1, "a"], "empty": ""}


def snapshot(sources):
    return resolve(sources, Fetcher())


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("shop.${host}", "shop.example.com"),
        ("${n}", 3),
        ('"${n}"', "3"),
        ("${n}${n}", "33"),
        ("${port}", "80"),
        ("${list}", [1, "a"]),
        ("'${list}'", '[1, "a"]'),
        ("${empty}", ""),
        ("${n:=5}", 3),
        ("${other:=5}", 5),
        ("${empty:=${n}}", 3),
        ("${other:=${port}}", "80"),
        ("${other:=#fff}", "#fff"),
        ("'${other:=5}'", "5"),
        ("${host^^} # ${undefined}", "EXAMPLE.COM"),
        ("echo $HOME $(POD) $${PATH} $$", "echo $HOME $(POD) ${PATH} $"),
        ("|+\n    # ${n}\n    C:\\udata\n", "# 3\nC:\\udata\n\n"),
        ("[&a '${n}', *a, {'${host}': !!str '${port}'}]", ["3", "3", {"example.com": "80"}]),
    ],
)
def test_a_string_is_filled_in(tree, written, expected):
    tree({"a.yaml": config("a", f"v: {written}", "after: x")})
    assert data("a.yaml", substitute=VARIABLES) == {"v": expected, "after": "x"}


def test_no_value_changes_the_yaml_or_the_lines_around_it(tree):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"v": "${x}", "w": "😀${x}"}}
    text = "---\n".join([config("a", "v: ${x}", "w: |-", "  😀${x}"), json.dumps(body) + "\n", config("z")])
    tree({"a.yaml": text})
    dice = random.Random(1)
    for _ in range(200):
        value = "".join(dice.choices([*"#: \n\"'\\{[*&$1é😀\x7f\x85\u2028\t", "---", "${x}"], k=dice.randint(0, 6)))
        found = [each.get("data") for each in manifest("a.yaml", substitute={"x": value})]
        assert found == [{"v": value, "w": f"😀{value}"}] * 2 + [None]
    assert places("a.yaml", substitute={"x": "a\nb"}) == places("a.yaml")


def test_an_undefined_variable_is_refused_with_its_line_and_the_nearest_name(tree):
    tree({"a.yaml": config("a") + "---\n" + config("b", "script: |", "  $HOME ${n}", "  ${hots}")})
    assert refusal("a.yaml", substitute=VARIABLES).startswith(
        "a.yaml:13: the variable hots has no value; did you mean host?"
    )


def test_an_object_may_opt_out(tree):
    mark = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    items = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, name: mark}, "data": {"v": "$${n}"}}
        for name in ("annotations", "labels", "other")
    ]
    tree({"a.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": items})})
    assert [each["data"]["v"] for each in manifest("a.json", substitute={})] == ["$${n}", "$${n}", "${n}"]


def test_each_environment_and_context_has_its_own_values(tree):
    lines = "host: ${host}", "tag: v${version}", "at: ${env}-${context}", "zones: ${zones:=none}"
    tree({"moorage.yaml": PROJECT, "a.yaml": config("a", *lines)})
    found = [snapshot(each.sources) for each in moorage.read_project(env="prod").releases]
    assert len(set(map(fingerprint, found))) == 2
    assert [each["data"] for each in moorage.render(moorage.read_project(env="dev"))] == [
        {"host": "shop.dev.example.com", "tag": "v1.10", "at": "dev-kind", "zones": "none"}
    ]
    assert b'"prod-us"' in next(found[1].parts).data and b'zones: [1, "b"]' in next(found[1].parts).data
    with pytest.raises(moorage.InputError, match=r"a\.yaml:6: .*domain depends on the environment; give -e"):
        moorage.render(moorage.read_project())


def test_values_patches_and_kustomize_are_filled_in_but_templates_and_secrets_are_not(tree, tools, encrypt):
    lines = "own: '${host}'", *(f"{key}: {{{{ .Values.{key} | quote }}}}" for key in ("host", "password", "script"))
    secret = encrypt("password: pa$$${word}\nhost: ${host}\n", "--encrypted-regex=password")
    tree(chart("chart", *lines) | {"secret.yaml": secret, "run.sh": "${host}", "patch.yaml": "data: {p: '${n}'}"})
    tree({"k/kustomization.yaml": "resources: [a.yaml]", "k/a.yaml": config("a", "port: '${port}'", "l: ${list}")})
    patch = moorage.Patch(Path("patch.yaml"), {"name": "a"})
    found = manifest(
        "chart", "k", values=["secret.yaml"], set_file=["script=run.sh"], patches=[patch], substitute=VARIABLES
    )
    assert {each["metadata"]["name"]: each["data"] for each in found} == {
        "settings": {"own": "${host}", "host": "example.com", "password": "pa$$${word}", "script": "${host}"},
        "a": {"port": "80", "l": [1, "a"], "p": "3"},
    }
    assert "pa$$${word}" in found.hidden


def test_an_optional_file_counts_once_it_exists(tree, tools):
    text = "sources: [chart]\nvalues: [{path: /data}, {path: more.yaml, optional: true}]"
    tree(chart("app/chart", "path: {{ .Values.path }}") | {"app/moorage.yaml": text})
    [release] = moorage.read_project("app").releases
    before = fingerprint(snapshot(release.sources))
    assert [each["data"] for each in moorage.load(release.sources)] == [{"path": "/data"}]
    tree({"app/more.yaml": "path: /more"})
    assert fingerprint(snapshot(release.sources)) != before
    assert data("app/chart", values=[{"path": "app/more.yaml", "optional": True}]) == {"path": "/more"}


def test_an_optional_file_that_cannot_be_read_is_not_taken_for_absent(tree):
    root = tree(chart("chart") | {"values/prod.yaml": "a: 1"})
    (root / "link.yaml").symlink_to("nowhere")
    for command in (
        "init",
        "add chart values",
        "-c user.name=a -c user.email=a@b commit -ma",
        "sparse-checkout set chart",
    ):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    for path, is_optional, cause in (
        ("link.yaml", True, "cannot read link.yaml"),
        ("values/prod.yaml", True, "left out by git's sparse checkout"),
        ("absent.yaml", False, "cannot read absent.yaml"),
        ("https://example.com/a.yaml", True, "only a local values file"),
        ("a.yaml", "yes", "optional is true or false"),
    ):
        assert cause in refusal("chart", values=[{"path": path, "optional": is_optional}])
    assert "leads outside" in refusal("chart", values=[{"path": "../absent.yaml", "optional": True}], root=root)


def test_a_glob_trims_the_shortest_or_the_longest_start_that_it_matches():
    chance = random.Random(1)
    for _ in range(2000):
        value = "".join(chance.choices("ab.\n", k=chance.randrange(7)))
        glob = "".join(chance.choices(["a", "b", ".", "*", "*", "?", "[a-b]"], k=chance.randint(1, 5)))
        ends = [end for end in range(1, len(value) + 1) if fnmatchcase(value[:end], glob)] or [0]
        assert substitute(f"${{v#{glob}}}|${{v##{glob}}}", {"v": value}) == f"{value[ends[0] :]}|{value[ends[-1] :]}"
    assert substitute("${v##*a*a*b}", {"v": (huge := "a" * 1_000_000)}) == huge
