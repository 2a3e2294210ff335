import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import moorage
from moorage.report.findings import RULES, sarif_document
from tests.builders import annotated, config_map, crd, inside, job, pod, secret, service, thing, workload
from tests.graph.graphs import dependency, flow

EXPORTED = """\
# exported
apiVersion: apps/v1beta1
kind: StatefulSet
metadata:
  name: Db
  uid: "1"
  labels:
    version: 1.5
spec:
  volumeClaimTemplates:
    - metadata: {name: data}
      status: {}
status: {}
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(*objects):
    Path("app.yaml").write_text(moorage.to_yaml(objects))
    findings = moorage.lint("app.yaml")
    assert {each.rule for each in findings} <= RULES.keys()
    return [(each.rule, each.severity) for each in findings]


def command(*words, **options):
    return subprocess.run([sys.executable, "-m", "moorage", *words], capture_output=True, text=True, **options)


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_findings_point_at_the_offending_line(saved):
    Path("db.yaml").write_bytes(saved(f"---\n{EXPORTED}"))
    assert sorted((each.line, each.rule) for each in moorage.lint("db.yaml")) == [
        (3, "removed-api"),
        (6, "invalid-name"),
        (7, "server-metadata"),
        (9, "invalid-label"),
        (13, "claim-template-status"),
        (14, "status"),
    ]


@pytest.mark.parametrize("write", [yaml.safe_dump, lambda value: json.dumps(value, indent="\t")])
def test_a_lists_items_have_their_own_lines(write):
    text = write({"apiVersion": "v1", "kind": "List", "items": [config_map("a"), config_map("b") | {"status": None}]})
    Path("list.yaml").write_text(text)
    [finding] = moorage.lint("list.yaml")
    assert "status" in text.splitlines()[finding.line - 1]


def test_a_crd_may_declare_a_status_but_not_have_one():
    definition = crd("example.com", reports=True)
    assert found(definition) == []
    assert found(definition | {"status": {}}) == [("status", "error")]


def test_duplicates_are_errors_only_if_they_differ():
    assert found(config_map("a"), config_map("a")) == [("duplicate", "warning")]
    assert found(config_map("a"), config_map("a", k="v")) == [("duplicate", "error")]
    assert found(config_map("a"), inside("other", config_map("a", k="v"))) == []
    assert found(pod("p", container={"env": [{"name": "A"}] * 2})) == [("duplicate-env", "warning")]
    assert found(service("s", ports=[{"port": 53}] * 2)) == [("duplicate-port", "error")]


def test_only_a_reference_that_nothing_meets_is_a_warning():
    volumes = [
        {"name": "tls", "secret": {"secretName": "tls"}},
        {"name": "x", "configMap": {"name": "x", "optional": True}},
    ]
    user = inside("shop", pod("p", volumes=volumes, serviceAccountName="default"))
    assert found(user) == found(user, inside("other", secret("tls"))) == [("missing-reference", "warning")]
    assert found(user, secret("tls")) == []
    assert found(user, thing("cert-manager.io/v1", "Certificate", "c", spec={"secretName": "tls"})) == []


def test_a_flows_template_may_hold_parameters():
    version = "appcontroller.k8s/v1alpha1"
    flow = thing(version, "Flow", "f", construction={"flow": "f"}, exported=True)
    edge = thing(version, "Dependency", "e", labels={"flow": "f"}, parent="flow/f", child="job/job-$AC_NAME")
    assert found(flow, edge, job("job-$AC_NAME")) == []
    assert ("invalid-name", "error") in found(job("job-$AC_NAME"))


def test_a_wrapped_object_is_checked():
    wrapper = thing("appcontroller.k8s/v1alpha1", "Definition", "d", configmap=config_map("A") | {"status": {}})
    assert found(wrapper) == [("status", "error"), ("invalid-name", "error")]


def test_a_cycle_is_found_before_any_apply():
    pair = [annotated(workload(a), {"moorage.dev/depends-on": f"deployment/{b}"}) for a, b in ("ab", "ba")]
    assert found(*pair) == [("invalid-release", "error")]


@pytest.mark.parametrize(
    "faulty",
    [
        [annotated(job(a), {"moorage.dev/depends-on": f"job/{b}"}) for a, b in ("ab", "ba")],
        [job("a"), job("b"), dependency("job/a", "job/b"), dependency("job/b", "job/a")],
        [dependency("configmap/fine", "job/nowhere")],
        [flow("f"), dependency("flow/f", "flow/f/again", flow="f")],
        [flow("f", parameters={"size": None}), dependency("configmap/fine", "flow/f")],
    ],
    ids=["cycle", "cycle of Dependencies", "undefined child", "recursive flow", "missing argument"],
)
def test_an_invalid_release_is_found_at_what_is_wrong_with_it(faulty):
    Path("a.yaml").write_text(moorage.to_yaml([config_map("fine")]))
    Path("b.yaml").write_text(moorage.to_yaml(faulty))
    [finding] = moorage.lint(moorage.Sources(["a.yaml", "b.yaml"]))
    assert (finding.rule, finding.file, finding.line > 0) == ("invalid-release", "b.yaml", True)


@pytest.mark.parametrize("namespace", [None, "shop"])
def test_a_cycle_is_located_at_one_of_its_objects(tmp_path, namespace):
    pair = [annotated(workload(a), {"moorage.dev/depends-on": f"deployment/{b}"}) for a, b in ("ab", "ba")]
    (tmp_path / "1.yaml").write_text(moorage.to_yaml([config_map("a")]))
    (tmp_path / "2.yaml").write_text("# a cycle\n" + moorage.to_yaml(pair))
    [result] = sarif_document(moorage.lint(tmp_path, namespace=namespace))["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"].rpartition("/")[2], place["region"]) == ("2.yaml", {"startLine": 2})


def test_the_pre_commit_hook_checks_files_one_by_one_and_skips_other_yaml():
    files = {
        "dev.yaml": moorage.to_yaml([config_map("a", k="dev"), pod("p", serviceAccountName="elsewhere")]),
        "prod.yaml": moorage.to_yaml([config_map("a", k="prod") | {"status": {}}]),
        "ci.yaml": "on: push\n",
        "kustomization.yaml": "resources: [absent.yaml]\n",
        "chart/Chart.yaml": "apiVersion: v2\nname: chart\n",
        "chart/templates/a.yaml": "apiVersion: v1\n{{- if .Values.a }}\n",
    }
    Path("chart/templates").mkdir(parents=True)
    for name, text in files.items():
        Path(name).write_text(text)
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    ran = command(*hook["entry"].split()[1:], *files)
    assert (ran.returncode, ran.stderr) == (1, "")
    assert ran.stdout.splitlines() == [
        "prod.yaml:7: error: ConfigMap a: status is written by controllers, not by a definition [status]",
        "1 error; --fix removes 1",
    ]


def test_json_sarif_and_exit_codes():
    Path("my app.yaml").write_text(moorage.to_yaml([pod("p", serviceAccountName="elsewhere") | {"status": {}}]))
    ran = command("lint", "-f", "my app.yaml", "-o", "sarif")
    error, warning = json.loads(ran.stdout)["runs"][0]["results"]
    assert (ran.returncode, error["ruleId"], warning["level"]) == (1, "status", "warning")
    place = {"artifactLocation": {"uri": "my%20app.yaml"}, "region": {"startLine": 12}}
    assert error["locations"] == [{"physicalLocation": place}]

    ran = command("lint", "--fix", "-f", "my app.yaml", "-o", "json")
    document = json.loads(ran.stdout)
    assert (ran.returncode, document["errors"], document["warnings"], document["fixed"]) == (0, 0, 1, 1)

    ran = command("lint", "-f", "-", input="a: [")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "broken YAML" in ran.stderr
