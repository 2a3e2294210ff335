"""An imported project renders what real `helmfile template` does. `make soak` tries more seeds."""

import json
import os
import stat
import subprocess
from pathlib import Path
from random import Random

import pytest
import yaml

import moorage
from moorage.sandbox import programs

SEEDS = range(8 if "MOORAGE_SOAK_ROUNDS" in os.environ else 2)
CHART = {
    "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "app/values.yaml": "a: chart\nb: {x: chart}\n",
    "app/templates/all.yaml": """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }} }
data: {values: {{ toJson .Values | b64enc }} }
---
apiVersion: v1
kind: Pod
metadata: {name: {{ .Release.Name }} }
spec:
  containers: [{name: app, image: app, env: [{name: A, value: a}, {name: B, value: b}]}]
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: {{ .Release.Name }} }
spec: {env: [{name: A, value: a}]}
""",
}
SCALARS = ["text", "yes", "010", "1e3", "a,b", "{c}", "${HOME}", r"a\.b", "x=y", "true", "7", "null"]


@pytest.fixture
def helmfile(tools, own_logins, tree, monkeypatch):
    """Runs helmfile in a folder with the chart."""
    tree(CHART)
    program = programs.fetch("helmfile", "helmfile") / "helmfile"
    monkeypatch.setenv("HELMFILE_UPGRADE_NOTICE_DISABLED", "1")

    def helmfile(*arguments):
        done = subprocess.run([program, "--skip-deps", "--skip-refresh", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return helmfile


def by_name(objects):
    """moorage fills in the namespaces that Helm leaves to the server."""
    found = {}
    for each in filter(None, objects):
        name = each["metadata"]["name"]
        found[each["kind"], name] = each | {"metadata": each["metadata"] | {"namespace": None}}
    return found


def import_and_compare(helmfile, *flags, build=(), folder="."):
    Path("built.txt").write_text(helmfile(*flags, "build", *build))
    imported = moorage.import_helmfile("built.txt", folder=folder)
    imported.save()
    project = moorage.read_project(imported.path)
    assert by_name(moorage.render(project)) == by_name(yaml.safe_load_all(helmfile(*flags, "template")))
    return imported, project


def random_values(random):
    choices = [*SCALARS, 1.5, 0, False, None, [], ["a", {"b": 1}]]
    return {"a": random.choice(choices), "b": {random.choice(["x", "y", "password"]): random.choice(choices)}}


def random_patches(random, name):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
    env = random.choice(
        [[], [{"name": "C", "value": "c"}, {"name": "B", "value": "d"}], [{"name": "TOKEN", "value": "e"}]]
    )
    widget = pod | {"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"env": [{"name": "C"}]}}
    operations = [
        {"op": "replace", "path": "/spec/containers/0/env/0/value", "value": "first"},
        {"op": "replace", "path": "/spec/hostname", "value": "new"},
    ]
    merges = [pod | {"spec": {"containers": [{"name": "app", "env": env}]}}, widget]
    return merges, [{"target": {"version": "v1", "kind": "Pod", "name": name}, "patch": operations}]


def random_helmfile(random, folder, name, *, is_patched):
    """A helmfile's content, and the files beside it. Each folder has a v.txt of its own, so that a wrong one shows."""
    up = "../" * len(Path(folder).parts) or "./"
    files = {f"{folder}/{file}": json.dumps({file: folder} | random_values(random)) for file in ("v.txt", "p-v.txt")}
    releases = []
    for number in range(2):
        choices = {
            "namespace": "shop",
            "valuesPathPrefix": "p-",
            "condition": random.choice(["on.enabled", "on.enabled", "off.enabled", "text.enabled"]),
            "set": [
                {"name": random.choice(["a", "b.x", "b.token", "c[0].d"]), "value": random.choice(SCALARS[:-2])},
                {"name": random.choice(["e", "apiKeys"]), "values": random.sample(SCALARS[:-2], 2)},
                {"name": "f", "file": "v.txt"},
            ],
            "setString": [{"name": random.choice(["a", "b.token"]), "value": random.choice(SCALARS[:-3])}],
        }
        release = {key: value for key, value in choices.items() if random.random() < 0.5}
        values = random.sample(["v.txt", random_values(random), random_values(random), {"env": "ENV"}], 3)
        releases.append(release | {"name": f"{name}-{number}", "chart": f"{up}app", "values": values})
    if is_patched:
        merges, operations = random_patches(random, f"{name}-0")
        files[f"{folder}/{name}.txt"] = yaml.safe_dump_all(merges)
        merges = random.choice([merges, [f"{name}.txt"]])
        releases[0] |= {"strategicMergePatches": merges, "jsonPatches": operations, "condition": "on.enabled"}
    switches = {"on": {"enabled": True}, "off": {"enabled": False}, "text": {"enabled": "true"}}
    environments = {each: {"values": [switches | {"env": f"in-{each}"}]} for each in ("default", "prod")}
    text = yaml.safe_dump({"releases": releases}).replace("ENV", "{{ .Values.env }}")
    return f"{yaml.safe_dump({'environments': environments})}---\n{text}", files


@pytest.mark.parametrize("seed", SEEDS)
def test_random_helmfiles_render_the_same_in_the_same_order(helmfile, tree, seed):
    random = Random(seed)
    # The files of a folder go by name, and `helmfiles` as they are listed, before the releases of their parent.
    paths = ["helmfile.d/00", "helmfile.d/10", "helmfile.d/20"]
    if seed % 2:
        paths = ["parts/z", "more/deep/a", "more/deep/b", "./helmfile"]
    for number, path in enumerate(paths):
        text, files = random_helmfile(random, str(Path(path).parent), f"r{number}", is_patched=number == 1)
        if path == "./helmfile":
            text += "helmfiles: [parts/z.yaml.gotmpl, more/deep/*.gotmpl]\n"
        tree({f"{path}.yaml.gotmpl": text, "deploy/.keep": "", "v.txt": "wrong: folder"} | files)
    flags, build = random.choice([(), ("-e", "prod")]), random.choice([(), ("--embed-values",)])
    _, project = import_and_compare(helmfile, *flags, build=build, folder=random.choice([".", "deploy"]))
    needs = {each.name: set(each.needs) for each in project.releases if each.enabled}
    before = set()
    for number in range(len(paths)):
        names = {name for name in needs if name.startswith(f"r{number}")}
        assert all(needs[name] == before for name in names)
        before = names or before


def test_the_builds_of_several_environments_become_one_project(helmfile, tree):
    text = """
environments:
  staging: {kubeContext: test, values: [{domain: test.example.org, size: 1, mail: {enabled: true}}]}
  prod: {kubeContext: live, values: [{domain: example.com, size: 3, mail: {enabled: false}}]}
---
commonLabels: {team: shop}
releases:
  - name: web-ENV
    namespace: shop-ENV
    chart: ./app
    labels: {tier: front}
    missingFileHandler: Warn
    values:
      - {host: "www.{{ .Values.domain }}", b: {size: {{ .Values.size }}, x: same, password: hunter-ENV}}
      - ENV.txt
      - {path: a, optional: true}
  - {name: mail, chart: ./app, condition: mail.enabled, needs: [shop-ENV/web-ENV]}
"""
    tree({"helmfile.yaml.gotmpl": text.replace("ENV", "{{ .Environment.Name }}"), "prod.txt": "a: prod"})
    for env in "staging", "prod":
        Path(f"{env}.built").write_text(helmfile("-e", env, "build"))
    imported = moorage.import_helmfile({env: f"{env}.built" for env in ("staging", "prod")})
    imported.save()
    for env in "staging", "prod":
        rendered = moorage.render(moorage.read_project(env=env))
        assert by_name(rendered) == by_name(yaml.safe_load_all(helmfile("-e", env, "template")))
    file = yaml.safe_load(imported.text)
    assert file["defaults"]["labels"] == {"team": "shop"}
    assert file["releases"][0] == {
        "name": "web",
        "releaseName": "web-${env}",
        "namespace": "shop-${env}",
        "labels": {"tier": "front"},
        "sources": [{"chart": "app"}],
        "values": [
            {"host": "www.${domain}", "b": {"x": "same"}},
            "moorage.secrets/web-${env}.${env}.yaml",
            {"path": "${env}.txt", "optional": True},
            {"optional": True},
            {"path": "a"},
        ],
    }
    assert file["environments"]["prod"] == {
        "contexts": ["live"],
        "vars": {"domain": "example.com"},
        "releases": {"web": {"values": [{"b": {"size": 3}}]}, "mail": {"enabled": False}},
    }
    with pytest.raises(moorage.InputError, match=r"no environment 'prd'; did you mean prod\?"):
        moorage.import_helmfile({"prd": "prod.built"})


def test_what_may_be_secret_is_kept_out_of_git(helmfile, tree, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "hunter-1")
    release = """
releases:
  - name: web
    chart: ./app
    values:
      - values.yaml.gotmpl
      - {replicas: 3, db: {host: db, password: hunter-2, existingSecret: mine}, hosts: [a, b]}
      - {dsn2: "host=db user={{ .Values.db.user }}"}
    set:
      - name: one
        value: {{ requiredEnv "FROM_SHELL" }}
      - {name: two, values: [plain, "redis://me:hunter-3@db"]}
    strategicMergePatches:
      - {apiVersion: v1, kind: Pod, metadata: {name: web, annotations: {token: hunter-4}}}
"""
    template = """
{{ $found := "ref+echo://hunter-5" | fetchSecretValue }}
three: {{ $found }}
four: ref+echo://hunter-6
config: |
  login = {{ exec "echo" (list "-n" "hunter-7") }}
colour: blue
"""
    environment = "environments: {default: {values: [secrets.yaml]}}\n---"
    files = {"values.yaml.gotmpl": template, "secrets.yaml": "db: {user: hunter-8}"}
    tree({"helmfile.yaml.gotmpl": environment + release, **files})
    imported, _ = import_and_compare(helmfile, build=["--embed-values"])
    assert "values.yaml.gotmpl calls fetchSecretValue, which helmfile did anew on each run" in "".join(imported.notes)
    assert "hunter" not in imported.text + repr(imported)
    public = [each for each in yaml.safe_load(imported.text)["releases"][0]["values"] if isinstance(each, dict)]
    assert public == [
        {"colour": "blue"},
        {"replicas": 3, "db": {"host": "db", "existingSecret": "mine"}, "hosts": ["a", "b"]},
    ]
    assert {stat.S_IMODE(path.stat().st_mode) for path in imported.secrets} == {0o600}
    assert Path("moorage.secrets/.gitignore").read_text() == "*\n"
