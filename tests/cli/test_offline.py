import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import moorage
from moorage.cli.app import COMMANDS
from tests.builders import config_map, secret, thing, workload

WEB = workload("web", pods={"container": {"envFrom": [{"secretRef": {"name": "login"}}]}})
APP = WEB, secret("login", password="hunter2"), config_map("settings", a="1", b="1")
BIN = Path(sys.executable).parent


def names(ran):
    return [item["metadata"]["name"] for item in ran.json["items"]]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    ran = cli(f"{command} --help")
    assert ran.code == 0
    assert "Example" in ran.out


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "moorage", "--help"], capture_output=True, text=True
    )
    imported = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"rich", "jinja2", "aiohttp", "asyncio", "yaml", "pydantic"}


def test_it_is_a_kubectl_plugin(tools):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(["kubectl", "moorage", "--version"], env=env, text=True)
    assert printed == f"moorage {moorage.__version__}\n"


def test_the_shell_completes_flags():
    env = os.environ | {"_MOORAGE_COMPLETE": "complete_bash", "COMP_WORDS": "moorage apply --allow", "COMP_CWORD": "2"}
    assert subprocess.check_output([BIN / "moorage"], env=env, text=True).split() == [
        "--allow-empty",
        "--allow-replace",
    ]


def test_render_prints_canonical_order_as_yaml_or_a_list(cli):
    listed = cli("render -f app.yaml -o json", *APP)
    assert (listed.json["apiVersion"], listed.json["kind"], names(listed)) == (
        "v1",
        "List",
        ["login", "settings", "web"],
    )
    assert list(yaml.safe_load_all(cli("render -f app.yaml").out)) == listed.json["items"]


def test_render_writes_a_folder(cli):
    ran = cli("render -f app.yaml --out-dir out", *APP)
    assert (ran.code, ran.out) == (0, "")
    assert len(list(Path("out").glob("*.yaml"))) == 3


def test_a_target_and_a_selector_must_both_match(cli):
    objects = [thing("v1", "ConfigMap", name, labels={"tier": tier}) for name, tier in ("ax", "by", "cx")]
    assert names(cli("render -f app.yaml -o json -t configmap/a -t configmap/b -l tier=x", *objects)) == ["a"]


def test_the_project_file_gives_the_defaults_and_flags_win(cli):
    Path("moorage.yaml").write_text("sources: [app.yaml]\nnamespace: shop\nconfig: {settings: {a: file, b: file}}")
    [written] = cli("render -o json -t configmap/.*", *APP).json["items"]
    assert (written["metadata"]["namespace"], written["data"]) == ("shop", {"a": "file", "b": "file"})
    [given] = cli("render -o json -t configmap/.* -n other --config settings/b=x=/y").json["items"]
    assert (given["metadata"]["namespace"], given["data"]) == ("other", {"a": "file", "b": "x=/y"})


def test_a_project_file_elsewhere_is_read_from_its_own_folder(cli):
    Path("prod").mkdir()
    Path("prod/moorage.yaml").write_text("sources: [../app.yaml]")
    assert len(names(cli("render --project prod/moorage.yaml -o json", *APP))) == 3


def test_jsonnet_gets_its_variables(cli):
    Path("jsonnetfile.json").write_text("{}")
    Path("spec.json").write_text(json.dumps(thing("tanka.dev/v1alpha1", "Environment", "e", spec={"namespace": "n"})))
    Path("main.jsonnet").write_text(
        "function(n) {a: {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: std.extVar('v') + (n + 1)}}}"
    )
    assert names(cli("render -f . -o json --ext-str v=c --tla-code n=1")) == ["c2"]


def test_health_keeps_the_order_given_and_takes_rules(cli):
    odd = thing("example.com/v1", "Widget", "w", status={"mood": "sour"})
    Path("rules.yaml").write_text(
        "- {apiVersion: example.com/v1, kind: Widget, current: 'false', failed: \"status.mood == 'sour'\"}"
    )
    ran = cli("health -f app.yaml -o json --health-rules rules.yaml", odd, config_map("a"), odd)
    assert (ran.code, [each["state"] for each in ran.json["objects"]]) == (1, ["Failed", "Ready", "Failed"])
    assert list(ran.json) == ["objects"]


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("render shpo", "moorage.yaml calls the release shop, and shpo is another release"),
        ("render -t web", "the selection matches no object; -t takes a whole kind/name"),
        ("render shop", ""),
        ("render preview", ""),
    ],
)
def test_a_likely_slip_gets_a_warning(cli, words, warning):
    Path("moorage.yaml").write_text("name: shop\nsources: [app.yaml]\n")
    ran = cli(words, *APP)
    assert ran.code == 0 and warning in ran.err and bool(ran.err) == bool(warning)


def test_a_values_file_given_as_a_source_points_to_the_flag(cli):
    Path("values.yaml").write_text("replicas: 2\n")
    assert "give it as --values" in cli("render -f values.yaml").err


def test_health_rules_of_the_flag_are_added_to_the_files(cli):
    rule = "{apiVersion: example.com/v1, kind: KIND, current: 'false'}"
    Path("moorage.yaml").write_text(f"name: shop\nsources: [.]\nhealthRules: [{rule.replace('KIND', 'Widget')}]")
    Path("rules.yaml").write_text(f"[{rule.replace('KIND', 'Gadget')}]")
    Path("live.yaml").write_text(moorage.to_yaml(thing("example.com/v1", kind, "a") for kind in ("Widget", "Gadget")))
    ran = cli("health -f live.yaml --health-rules rules.yaml -o json")
    assert [each["state"] for each in ran.json["objects"]] == ["Progressing", "Progressing"]


@pytest.mark.parametrize("output", ["text", "json", "dot", "mermaid", "html"])
def test_why_narrows_every_format_and_none_shows_a_secret(cli, output):
    ran = cli(f"graph -f app.yaml --why deployment/web -o {output}", *APP)
    assert ran.code == 0
    assert "login" in ran.out
    assert not any(word in ran.out for word in ("settings", "hunter2", "aHVudGVyMg"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("apply -f app.yaml", "name the release"),
        ("apply", "a folder that has a moorage.yaml"),
        ("apply shop", "no sources"),
        ("apply shop app.yaml", "app.yaml; put -f before"),
        ("apply shop -f app.yaml --atomic", "use --on-failure rollback"),
        ("apply shop -f app.yaml --dry-run=server", "use `moorage plan`"),
        ("apply shop -f app.yaml --timeout soon", "--timeout"),
        ("apply shop -f app.yaml --fail-after never", "--fail-after"),
        ("apply shop -f app.yaml --config hunter2", "CONFIGMAP/KEY=VALUE"),
        ("apply shop -f app.yaml --ext-str hunter2", "KEY=VALUE"),
        ("apply shop -f app.yaml --on-failure shrug", "continue"),
        ("apply shop -f app.yaml --report nowhere/run.html", "there is no folder nowhere"),
        ("apply shop -f app.yaml --report .", "it is a folder"),
        ("apply shop -f app.yaml --health-rules absent.yaml", "absent.yaml"),
        ("apply shop -f app.yaml --kubeconfig absent", "absent"),
        ("apply --project absent.yaml", "absent.yaml"),
        ("render -f absent.yaml -o json", "absent.yaml"),
        ("render -f app.yaml -t (", "("),
        ("render -f app.yaml --out-dir app.yaml", "app.yaml"),
        ("graph -f app.yaml --why deploy/web", "did you mean deployment/web"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(cli, words, cause):
    ran = cli(words, *APP)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err
    assert "hunter2" not in ran.err


def test_a_flag_for_charts_is_no_less_a_mistake_for_having_a_default(cli):
    Path("moorage.yaml").write_text("defaults: {set: [a=1]}\nreleases: [{name: a, sources: [app.yaml]}]")
    assert "no effect" not in cli("render a", config_map("a")).err
    assert "--set has no effect" in cli("render a --set a=2").err
