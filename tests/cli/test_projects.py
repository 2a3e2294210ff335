"""The commands beside a file of many releases."""

import json
from pathlib import Path
from uuid import uuid4

import pytest
import yaml

from moorage.sources.project.environment import Environment
from tests.builders import config_map, thing, workload

ENVIRONMENTS = {
    "dev": {"contexts": ["lab"], "vars": {"size": "small"}, "releases": {"shop": {"enabled": False}}},
    "prod": {"contexts": ["eu", "us"], "vars": {"size": "large"}},
}


def write(namespace="home", **top):
    for name in "database", "shop", "other":
        Path(f"{name}.yaml").write_text(json.dumps(config_map(name)))
    config = {"database": {"is": "${size} on ${context}"}} if "environments" in top else {}
    releases = [
        {"name": "database", "sources": ["database.yaml"], "config": config},
        {"name": "shop", "sources": ["shop.yaml"], "needs": ["database"]},
    ]
    defaults = {"namespace": namespace, "createNamespace": True}
    Path("moorage.yaml").write_text(yaml.safe_dump({"defaults": defaults, "releases": releases, **top}))


def rendered(ran):
    return [f"{each['metadata'].get('namespace')}/{each['metadata']['name']}" for each in ran.json["items"]]


@pytest.mark.parametrize(
    ("words", "objects"),
    [
        ("-e prod", ["home/database", "home/shop"]),
        ("-e dev", ["home/database"]),
        ("-e prod -n home", ["home/database", "home/shop"]),
        ("shop -e prod -n elsewhere", ["elsewhere/shop"]),
        ("shop -e prod -f other.yaml", ["home/other"]),
        ("stranger -f other.yaml", ["None/other"]),
    ],
)
def test_a_name_selects_a_release_and_flags_lie_over_it(cli, words, objects):
    write(environments=ENVIRONMENTS)
    assert rendered(cli(f"render -o json {words}")) == objects


def test_an_offline_command_takes_the_first_context_or_the_one_given(cli):
    write(environments=ENVIRONMENTS)
    assert "large on eu" in cli("render -e prod").out
    assert "large on us" in cli("render -e prod --context us").out
    assert "ConfigMap home/shop (release shop)" in cli("graph -e prod").out


def test_lint_checks_every_environment_and_says_which_has_a_finding(cli):
    write(environments=ENVIRONMENTS)
    Path("shop.yaml").write_text(json.dumps(config_map("Bad_Name")))
    everywhere = cli("lint")
    assert (everywhere.code, everywhere.out.count("[invalid-name]")) == (1, 1)
    assert "(in prod)" in everywhere.out
    assert [cli(f"lint {words}").code for words in ("-e dev", "database", "other.yaml", "shop")] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("apply -e prod --set a=b", "need the NAME"),
        ("render -f other.yaml -e prod", "need the NAME"),
        ("apply shpo -e prod -f other.yaml", "did you mean shop"),
        ("render shpo -e prod", "did you mean shop"),
        ("lint shpo", "did you mean shop"),
        ("history shpo -e prod", "did you mean shop"),
        ("show -e prod", "name one of the releases"),
        ("render -e pord", "did you mean prod"),
        ("render", "give -e"),
        ("delete --env=", "-e is empty"),
        ("apply -e prod -n elsewhere", "would have no effect"),
        ("render -e prod -n elsewhere", "would have no effect"),
        ("lint -n elsewhere", "would have no effect"),
        ("delete -e dev -e prod", "-e is given twice"),
        ("delete -e prod -n a --namespace=b", "-n is given twice"),
        ("delete -e prod -l a=b -l c=d", "-l is given twice"),
        ("delete -e prod --namespace=", "-n is empty"),
        ("delete -e prod --selector=", "-l is empty"),
        ("delete -e prod --context=", "--context is empty"),
        ("lint other.yaml -e prod", "leave out -e"),
        ("rollback shop", "needs -e"),
        ("test shop", "needs -e"),
        ("run shop flow", "needs -e"),
        ("import helm shop", "needs -e"),
        ("rollback shop -e dev", "not enabled"),
        ("show shop -e prod", "--context with one of eu, us"),
        ("list -e prod", "--context with one of eu, us"),
        ("history shop -e prod --context lab", "no context 'lab'"),
        ("init", "exists already"),
        ("import helmfile other.yaml", "exists already"),
        ("lock shop", "only with --update"),
        ("lock --update shpo", "did you mean shop"),
    ],
)
def test_bad_usage_is_refused_before_any_cluster_is_looked_for(cli, words, cause):
    write(environments=ENVIRONMENTS)
    ran = cli(words)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err


@pytest.mark.parametrize("file", ["", "sources: [app.yaml]", "releases: [{name: a, sources: [app.yaml]}]"])
def test_an_environment_is_refused_where_there_is_none(cli, file):
    if file:
        Path("moorage.yaml").write_text(file)
    ran = cli("apply a -f app.yaml -e prod", config_map("a"))
    assert ran.code == 2
    assert "prod" in ran.err


def test_the_file_with_one_release_may_disable_it(cli):
    Path("moorage.yaml").write_text("sources: [app.yaml]\nenabled: false")
    assert "not enabled" in cli("apply shop", config_map("a")).err


def test_init_writes_a_project_that_the_other_commands_take(cli):
    Path("web").mkdir()
    Path("web/a.yaml").write_text(json.dumps(thing("v1", "ConfigMap", "a")))
    assert cli("init").code == 0
    assert "name: a" in cli("render web").out
    assert "pins 0 remote sources" in cli("lock").out


def test_a_helmfile_is_translated_and_what_is_left_out_is_listed(cli):
    release = {"name": "web", "chart": "oci://example.com/web", "hooks": [{"command": "echo"}]}
    Path("built.yaml").write_text(yaml.safe_dump({"filepath": "helmfile.yaml", "releases": [release]}))
    ran = cli("import helmfile built.yaml")
    assert (ran.code, "hooks" in ran.err) == (0, True)
    assert [each["name"] for each in yaml.safe_load(Path("moorage.yaml").read_text())["releases"]] == ["web"]


@pytest.fixture
def home(sandbox, monkeypatch):
    """A namespace yet to be created. The sandbox is the context `lab`, and the current context leads nowhere."""
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["contexts"][0]["name"], config["current-context"] = "lab", "nowhere"
    Path("kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(Path("kubeconfig").absolute()))
    return f"cli-{uuid4().hex[:8]}"


def test_a_project_from_plan_to_delete(cli, sandbox, home):
    write(home, environments={"dev": {"contexts": ["lab"], "vars": {"size": "small"}}})
    where = f"2 releases of dev on lab ({sandbox.server})"
    assert cli("apply").code == 2
    plan = cli("plan -e dev --exit-code")
    assert (plan.code, f"Plan for {where}" in plan.out) == (3, True)

    applied = cli("apply -e dev -o json --report run.html").json["releases"]
    assert [(each["release"], each["context"], each["revision"]) for each in applied] == [
        ("database", "lab", 1),
        ("shop", "lab", 1),
    ]
    assert sandbox.server in Path("run.html").read_text()
    assert cli("apply -e dev").out == f"✓ {where} are up to date: 2 unchanged\n"

    assert "1 updated" in cli("apply shop -e dev --config shop/colour=red").out
    assert [cli(f"status -e dev {words}").code for words in ("", "--sources", "database --sources")] == [0, 1, 0]
    assert "colour: red" in cli("show shop -e dev").out
    assert cli("rollback shop -e dev").code == 0
    assert len(cli("history shop -e dev -o json").json["revisions"]) == 3

    assert cli("delete shop -e dev").code == 0
    assert [each["release"] for each in cli("list -e dev -o json").json["releases"]] == ["database"]
    assert cli("delete -e dev").code == 0
    assert cli("list -e dev -o json").json == {"releases": []}


def test_the_file_with_one_release_gives_options_to_the_commands_that_take_them(cli, project):
    with Path("moorage.yaml").open("a") as file:
        file.write("createNamespace: true\nprune: false\nfailAfter: off\n")
    assert cli("apply", config_map("a"), config_map("b")).code == 0
    assert [cli(f"plan --exit-code {flag}", config_map("a")).code for flag in ("", "--prune")] == [0, 3]
    assert cli("history").code == 0


def test_flags_are_checked_with_the_files_options_and_a_name_may_have_variables(cli, home):
    agent = {"name": "agent-${context}", "namespace": home + "-${env}", "timeout": "30m", "createNamespace": True}
    file = {"releases": [agent | {"sources": ["app.yaml"]}], "environments": {"dev": {"contexts": ["lab"]}}}
    Path("moorage.yaml").write_text(json.dumps(file))
    assert cli("plan agent-lab -e dev", config_map("a")).code == 0
    assert "takes a timeout longer" in cli("apply -e dev --stable-for 45m").err
    assert cli("apply -e dev --stable-for 15m").code == cli("rollback agent-lab 1 -e dev --stable-for 15m").code == 0
    assert f"{home}-dev" in cli("list -A --context lab").out


@pytest.mark.parametrize("command", ["render", "graph", "lint"])
def test_one_release_is_read_for_one_context_of_many(cli, monkeypatch, command):
    filled, fill = [], Environment.releases
    monkeypatch.setattr(Environment, "releases", lambda *args, **more: filled.append(args[1]) or fill(*args, **more))
    write("home-${context}", environments={"prod": {"contexts": ["eu", "us", "asia"], "vars": {"size": "large"}}})
    assert cli(f"{command} shop -e prod").code == 0
    assert "did you mean shop" in cli(f"{command} shpo -e prod").err
    assert filled == ["eu", "eu"]


def test_lint_checks_a_selected_release_on_every_context_with_the_siblings_that_it_refers_to(cli):
    def referring(to):
        return json.dumps(workload("web", pods={"volumes": [{"name": "v", "configMap": {"name": to}}]}))

    write(environments={"prod": {"contexts": ["eu", "us", "asia", "moon"]}})
    for context, to in {"eu": "database", "us": "database", "asia": "other", "moon": "nothing"}.items():
        Path(f"web-{context}.yaml").write_text(referring(to))
    file = yaml.safe_load(Path("moorage.yaml").read_text()) | {"defaults": {"namespace": "home-${context}"}}
    file["releases"] = [{"name": name, "sources": [f"{name}.yaml"]} for name in ("database", "other")]
    file["releases"].append({"name": "web", "sources": ["web-${context}.yaml"], "labels": {"tier": "front"}})
    Path("moorage.yaml").write_text(yaml.safe_dump(file))
    for words in "web", "w*", "-L tier=front", "":
        [finding] = cli(f"lint {words} -o json").json["findings"]
        assert "ConfigMap home-moon/nothing" in finding["message"]


def test_list_shows_the_selected_releases(cli, home):
    shop = {"releaseName": "store", "labels": {"tier": "front"}}
    write(home, environments={"dev": {"contexts": ["lab"], "vars": {"size": "any"}, "releases": {"shop": shop}}})
    assert cli("apply s* --with-needs -e dev").code == 0
    assert [each["release"] for each in cli("list -L tier=front -e dev -o json").json["releases"]] == ["store"]
    assert [each["release"] for each in cli("list d* --all-envs -o json").json["releases"]] == ["database"]
