"""The commands against a real API server."""

from pathlib import Path

import pytest

from tests.builders import annotated, claim, config_map, crd, job, secret, thing, widget, workload

pytestmark = pytest.mark.usefixtures("project")


def test_a_release_from_plan_to_delete(cli, project):
    first = cli("plan --create-namespace --exit-code", config_map("settings", colour="red"), secret("s", k="hunter2"))
    assert first.code == 3
    assert f"+ ConfigMap {project}/settings (app.yaml:2)" in first.out

    applied = cli("apply --create-namespace -o json")
    assert applied.code == 0
    assert applied.json == {
        "release": "shop",
        "namespace": project,
        "revision": 1,
        "objects": [
            {"apiVersion": "v1", "kind": kind, "namespace": project, "name": name, "action": "create", "state": "Ready"}
            for kind, name in (("Secret", "s"), ("ConfigMap", "settings"))
        ],
    }
    assert cli("apply") == (0, "✓ shop is up to date (revision 1): 2 unchanged\n", "")
    assert cli("plan --exit-code").code == 0

    second = cli("diff --report plan.html", config_map("settings", colour="blue"), secret("s", k="swordfish"))
    assert second.code == 0
    assert '~ data.colour: "red" → "blue"' in second.out
    assert "data.k" in second.out
    assert (cli("status").code, cli("status -f app.yaml").code) == (0, 1)
    assert "2 updated" in cli("apply --report run.html").out
    everything = [second.out, Path("plan.html").read_text(), Path("run.html").read_text(), cli("show").out]
    everything += [cli(f"plan --full -o {output}", secret("t", k="hunter2")).out for output in ("json", "markdown")]
    assert "Rolled back shop" in cli("rollback shop 1 --report back.html").out
    everything.append(back := Path("back.html").read_text())
    assert "<h1>rollback shop" in back and "data.k" in back
    assert not any(value in text for text in everything for value in ("hunter2", "aHVudGVy", "swordfish", "c3dvcmRm"))

    assert "colour: red" in cli("show").out
    assert "colour: blue" in cli("show shop 2").out
    operations = [each["operation"] for each in cli("history -o json").json["revisions"]]
    assert operations == ["install", "upgrade", "rollback to 1"]
    assert f"update ConfigMap {project}/settings" in cli("history").out
    assert cli("list").out.splitlines()[1].split()[:4] == [project, "shop", "3", "deployed"]

    assert {each["action"] for each in cli("delete -o json --report gone.html").json["objects"]} == {"delete"}
    assert "<b>2</b> deleted" in Path("gone.html").read_text()
    assert cli("list -o json").json == {"releases": []}
    assert cli("status").code == 2


def test_a_failure_exits_with_1_and_says_why(cli, project):
    migration = job("migrate", pods={"node": {"fail": "Error", "log": "no such table"}})
    web = annotated(workload("web"), {"config.kubernetes.io/depends-on": f"batch/namespaces/{project}/Job/migrate"})
    ran = cli("apply --create-namespace --report run.html", migration, web)
    assert ran.code == 1
    assert ran.out.startswith(f"✗ Job {project}/migrate (app.yaml:2) failed")
    assert f"skipped because of it: Deployment {project}/web" in ran.out
    assert "no such table" in ran.out
    assert "no such table" in Path("run.html").read_text()
    status = cli("status -o json")
    assert (status.code, {each["state"] for each in status.json["objects"]}) == (1, {"Failed", "Missing"})


def test_kinds_that_nobody_reports_on_share_one_warning(cli, project):
    groups = [f"{letter}.{project}.example.com" for letter in "ab"]
    ran = cli("apply --create-namespace", *(crd(group, reports=True) for group in groups), *map(widget, groups))
    assert ran.err.count("warning:") == 1
    assert "".join(f"         Widget ({group})\n" for group in groups) in ran.err
    assert ran.out.endswith("4 created; 2 unreported\n")


def test_delete_names_the_volumes_before_it_removes_anything(cli, project):
    cli("apply --create-namespace --no-wait", claim("data"))
    assert f"\n    moorage delete shop -n {project} --prune-volumes\n" in cli("delete").out
    ran = cli("delete --prune-volumes")
    assert ran.code == 0
    assert ran.err.startswith("warning:")
    assert f"PersistentVolumeClaim {project}/data" in ran.err.splitlines()[0]


def test_an_orphaned_object_needs_adopting(cli):
    cli("apply --create-namespace", config_map("a"))
    assert "1 kept" in cli("delete --orphan").out
    assert cli("apply").code == 2
    assert cli("apply --adopt").code == 0


def test_pruning_can_be_turned_off(cli):
    cli("apply --create-namespace", config_map("a"), config_map("b"))
    assert cli("plan --exit-code", config_map("a")).code == 3
    assert cli("plan --exit-code --no-prune").code == 0


def test_impersonation_takes_groups(cli):
    assert cli("list --as visitor").code == 2
    assert cli("list --as visitor --as-group system:masters").code == 0


def test_a_flow_is_run_with_arguments_and_scaled(cli):
    def instruction(kind, name, **fields):
        return thing("appcontroller.k8s/v1alpha1", kind, name, **fields)

    flow = instruction("Flow", "member", exported=True, construction={"flow": "member"}, parameters={"zone": {}})
    objects = (
        instruction("Definition", "member", flow=flow),
        instruction("Definition", "map", configmap=config_map("$zone-$AC_NAME")),
        instruction(
            "Dependency", "d", labels={"flow": "member"}, parent="flow/member", child="configmap/$zone-$AC_NAME"
        ),
    )
    up = cli("run shop member --create-namespace --arg zone=east --replicas=2 -o json", *objects)
    assert [(each["action"], each["name"][:5]) for each in up.json["objects"]] == [("create", "east-")] * 2
    assert "1 deleted" in cli("run shop member --arg zone=east --replicas=-1").out
