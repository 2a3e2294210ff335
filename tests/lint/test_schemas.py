import json
import subprocess
import sys
from pathlib import Path

import pytest

import moorage
from moorage.report.findings import RULES
from moorage.schemas.published import releases
from tests.builders import SHARED_DATA, annotated, config_map, crd, job, secret, thing, widget, workload
from tests.lint.verdicts import read_corpus

GROUP = "example.com"
SIZED = crd(GROUP, spec={"type": "object", "properties": {"size": {"type": "integer", "maximum": 9}}})
BUDGET = thing("policy/v1beta1", "PodDisruptionBudget", "web", spec={"minAvailable": 1})
TYPOS = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {version: 1}}
spec:
  replica: 2
  selector: {matchLabels: {app: web}}
  template:
    spec:
      containers:
        - null
        - image: 7
          resources:
            limits: {memory: 512MB}
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *objects):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n---\n".join(map(json.dumps, objects)))
    return name


def lint(*objects, **options):
    findings = moorage.lint(write("app.yaml", *objects), **{"schemas": True} | options)
    assert {each.rule for each in findings} <= RULES.keys()
    return findings


def command(*words):
    return subprocess.run([sys.executable, "-m", "moorage", *words], capture_output=True, text=True)


def test_each_fault_is_named_once_with_its_line_and_field():
    Path("web.yaml").write_text(TYPOS)
    container = "spec.template.spec.containers[1]"
    assert sorted((each.line, each.rule, each.message) for each in moorage.lint("web.yaml", schemas=True)) == [
        (3, "invalid-label", "metadata.labels.version is a number, not a string; put it in quotes"),
        (5, "unknown-field", "spec.replica is not a known field; did you mean replicas?"),
        (11, "missing-field", f"{container}.name is required"),
        (11, "wrong-type", f"{container}.image is a number, not a string; put it in quotes"),
        (13, "invalid-value", f"{container}.resources.limits.memory is not a quantity, such as 500m or 2Gi"),
    ]
    assert [each.rule for each in moorage.lint("web.yaml")] == ["invalid-label"]


@pytest.mark.parametrize(
    ("schema", "value", "complaint"),
    [
        ({"type": "string", "enum": ["a", "b"]}, "c", 'must be one of "a", "b"'),
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, 0, "must be more than 0"),
        ({"type": "array", "minItems": 1}, [], "must have at least 1 item"),
        ({"type": "string", "pattern": "^a"}, "b", "does not match ^a"),
        ({"x-kubernetes-int-or-string": True}, True, "is a boolean, not an integer or a string"),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, "needs exactly one of a, b"),
    ],
)
def test_a_crds_limits_are_put_in_words(schema, value, complaint):
    [finding] = lint(crd(GROUP, spec=schema), thing(f"{GROUP}/v1", "Widget", "w", spec=value))
    assert (finding.ref.kind, finding.message) == ("Widget", f"spec {complaint}")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/nowhere", "$schema": "http://json-schema.org/draft-07/schema#", "id": "x"},
        {"type": "text", "required": True, "minimum": "1", "multipleOf": 0, "pattern": "(", "enum": []},
        {"properties": {"size": None, "name": 1}, "items": [], "oneOf": {}, "not": 3},
    ],
)
def test_a_broken_crd_is_not_held_against_its_objects(schema):
    findings = lint(crd(GROUP, spec={"properties": {"size": schema, "name": schema}}), widget(GROUP, size=1, name="a"))
    assert not [each for each in findings if each.ref.kind == "Widget"]


@pytest.mark.parametrize(
    ("body", "version", "expected"),
    [
        (BUDGET, "1.20", ["no-schema"]),
        (BUDGET, "v1.24.3-gke.1", ["deprecated-api", "no-schema"]),
        (BUDGET, "1.25", ["removed-api"]),
        (BUDGET | {"apiVersion": "policy/v1"}, "1.20", ["unknown-api"]),
        (thing("storage.k8s.io/v1beta1", "CSINode", "a"), "1.17", ["deprecated-api", "no-schema"]),
        (thing("v1", "Endpoints", "a"), "1.32", []),
        (thing("v1", "Endpoints", "a"), "1.33", ["deprecated-api"]),
        (thing("networking.k8s.io/v1", "ServiceCIDR", "a"), "1.32", ["unknown-api"]),
        (thing("networking.k8s.io/v1", "ServiceCIDR", "a"), "1.33", []),
        (thing("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy", "a"), "1.30", ["deprecated-api"]),
        (thing("admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy", "a"), "1.34", ["removed-api"]),
        (job("a", podReplacementPolicy="Failed"), "1.27", ["unknown-field"]),
        (job("a", podReplacementPolicy="Failed"), "1.28", []),
    ],
)
def test_apis_and_fields_are_those_of_the_version(body, version, expected):
    findings = lint(body, kube_version=version)
    assert [each.rule for each in findings] == expected
    assert all((each.severity == "warning") == (each.rule in ("deprecated-api", "no-schema")) for each in findings)


def test_a_version_needs_no_schemas_to_spare_an_api_that_it_still_has():
    assert [each.rule for each in lint(BUDGET, schemas=False)] == ["removed-api"]
    assert [each.rule for each in lint(BUDGET, schemas=False, kube_version="1.24")] == ["deprecated-api"]


def test_an_api_that_does_not_exist_is_told_what_does():
    old = crd(GROUP, versions=("v1beta1", "v1"))
    old["spec"]["versions"][0]["deprecated"] = True
    objects = [thing(f"{GROUP}/{version}", "Widget", version) for version in ("v1beta1", "v2")]
    objects += [thing("apps/v1", "Deploymnet", "a"), thing("app/v1", "Deployment", "b")]
    assert [each.message for each in lint(old, *objects, kube_version="1.34")] == [
        "apiVersion example.com/v1beta1 is deprecated by its CRD",
        "apiVersion example.com/v2 is not served; its CRD serves v1beta1, v1",
        "kind Deploymnet is not in apps/v1; did you mean Deployment or DaemonSet?",
        "apiVersion app/v1 has no Deployment; Kubernetes 1.34 has it in apps/v1",
    ]


def test_what_has_no_schema_is_said_once():
    [finding] = lint(config_map("a"), widget(GROUP, "a"), widget(GROUP, "b"), thing(f"{GROUP}/v1", "Gadget", "c"))
    assert (finding.rule, finding.severity, finding.line) == ("no-schema", "warning", 3)
    assert finding.message.endswith(": example.com/v1 (Gadget, Widget)")


def test_what_is_not_sent_as_written_is_not_held_to_a_schema():
    awaited = annotated(thing("apps/v1", "Deployment", "theirs", spec={}), {"kapp.k14s.io/exists": ""})
    local = annotated(config_map("local") | {"extra": 1}, {"config.kubernetes.io/local-config": "true"})
    assert lint(awaited, local) == ()


def test_a_flows_parameter_may_stand_for_any_string():
    named = crd(GROUP, spec={"type": "object", "properties": {"name": {"type": "string", "pattern": "^[a-z]+$"}}})
    flow = thing("appcontroller.k8s/v1alpha1", "Flow", "add")
    wrapped = thing("appcontroller.k8s/v1alpha1", "Definition", "w", widget=widget(GROUP, name="$who", nmae="a"))
    assert [each.path for each in lint(named, flow, wrapped)] == ["widget.spec.nmae"]
    assert [each.path for each in lint(named, wrapped)] == ["widget.spec.name", "widget.spec.nmae"]


def test_no_finding_shows_a_value(encrypt, tools):
    limited = crd(GROUP, spec={"type": "object", "properties": {"size": {"type": "string", "enum": ["a"]}}})
    write("chart/Chart.yaml", {"apiVersion": "v2", "name": "chart", "version": "1.0.0"})
    write("chart/templates/a.yaml", widget(GROUP, **{"size": "{{ .Values.token }}", "{{ .Values.token }}": 1}))
    Path("values.yaml").write_text(encrypt("token: Plain-token"))
    write("app.yaml", limited, secret("a") | {"stringdata": {"a": "Plain-one"}, "immutable": "Plain-two"})
    done = command("lint", "--schemas", "app.yaml", "chart", "--values", "values.yaml", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["errors"]) == (1, 4)
    assert "Plain-" not in done.stdout + done.stderr


def test_crds_count_from_a_sibling_release_and_from_another_file():
    files = write("crd.yaml", SIZED), write("app.yaml", widget(GROUP, size=10))
    write("moorage.yaml", {"releases": [{"name": file[:3], "sources": [file]} for file in files]})
    for words in ["app"], ["--each-file", *files]:
        done = command("lint", "--schemas", *words)
        assert (done.returncode, done.stdout.splitlines()) == (
            1,
            ["app.yaml:1: error: Widget w: spec.size must be at most 9 [invalid-value]", "1 error"],
        )


def test_fixing_still_reports_what_schemas_find():
    findings = moorage.fix(write("app.yaml", workload("web", replica=2) | {"status": {"a": 1}}), schemas=True)
    assert [(each.rule, each.fixed) for each in findings] == [("status", True), ("unknown-field", False)]


def test_a_version_newer_than_the_schemas_is_refused():
    with pytest.raises(moorage.InputError, match=f"the newest are for 1.{max(releases())}"):
        lint(config_map("a"), kube_version=f"1.{max(releases()) + 1}")


def test_only_schemas_need_the_extra():
    script = "import sys; sys.modules.update(jsonschema=None); import moorage.cli; moorage.cli.main()"
    words = [sys.executable, "-c", script, "lint", write("app.yaml", config_map("a"))]
    assert subprocess.run(words, capture_output=True).returncode == 0
    done = subprocess.run([*words, "--schemas"], capture_output=True, text=True)
    assert (done.returncode, 'pip install ".[schemas]"' in done.stderr) == (2, True)


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the public samples are not here")
@pytest.mark.parametrize("product", ["ingress-nginx", "knative-serving", "metallb"])
def test_published_manifests_pass(product):
    for bodies in read_corpus(SHARED_DATA / "corpus" / f"{product}.json.xz"):
        assert {each.rule for each in lint(*bodies, kube_version="1.34")} == {
            each.rule for each in lint(*bodies, schemas=False)
        }
