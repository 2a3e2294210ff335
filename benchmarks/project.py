"""A platform of charts: a tenth of its releases are operators with a CRD each, and the rest use those."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.measure import MOORAGE, Command, Cost, fresh_rig
from moorage.sandbox import programs

STEPS = ("install", "unchanged", "one change")
_COMMANDS: dict[str, Command] = {
    "moorage": [MOORAGE, "apply", "--timeout", "1h"],
    "helmfile": ["env", "HELMFILE_UPGRADE_NOTICE_DISABLED=1", "helmfile", "sync", "--skip-deps"],
}

_DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      containers:
        - {name: main, image: "{{ .Values.image }}", envFrom: [{configMapRef: {name: settings-0}}]}
"""
_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: "queues.{{ .Release.Name }}.example.com"}
spec:
  group: "{{ .Release.Name }}.example.com"
  scope: Namespaced
  names: {kind: Queue, plural: queues}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
_SETTINGS = [f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings-{n}}}, data: {{a: b}}}}" for n in range(4)]
CHARTS = {
    "operator": [_CRD, _SETTINGS[0], _DEPLOYMENT.replace("NAME", "controller")],
    "app": [
        *_SETTINGS,
        *(_DEPLOYMENT.replace("NAME", name) for name in ("web", "worker")),
        "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: not-a-real-one}}",
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None, selector: {app: web}}}",
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web}}",
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all}, spec: {podSelector: {}}}",
        '{apiVersion: "{{ .Values.operator }}.example.com/v1", kind: Queue, metadata: {name: jobs}}',
    ],
}


class Release(NamedTuple):
    name: str
    chart: str
    values: dict[str, str]


def measure(tool: str, releases: int, folder: Path, round_trip: float) -> dict[str, Cost]:
    """By step. helmfile is told the order that moorage infers."""
    costs, path = {}, f"PATH={search_path()}"
    with fresh_rig(round_trip) as rig:
        for step in STEPS:
            write(folder, releases, "app:2" if step == "one change" else "app:1")
            costs[step] = rig.run(["env", f"--chdir={folder}", path, *_COMMANDS[tool]], until_ready=True)
    return costs


def search_path() -> str:
    """A value for PATH that has Helm and helmfile."""
    return f"{programs.fetch('helmfile', 'helmfile', 'kubernetes-helm')}{os.pathsep}{os.environ['PATH']}"


def write_chart(folder: Path, objects: list[str]) -> None:
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text(f"apiVersion: v2\nname: {folder.name}\nversion: 1.0.0\n")
    (folder / "templates/objects.yaml").write_text("\n---\n".join(objects))


def write(folder: Path, count: int, last_image: str) -> list[Release]:
    """Writes the charts, and a file for moorage and for helmfile."""
    for chart, objects in CHARTS.items():
        write_chart(folder / chart, objects)
    operators = [f"operator-{number}" for number in range(max(count // 10, 1))]
    values = {name: {"image": "app:1"} for name in operators}
    for number in range(count - len(operators)):
        values[f"app-{number}"] = {"image": "app:1", "operator": operators[number % len(operators)]}
    values[next(reversed(values))]["image"] = last_image
    releases = [Release(name, "app" if "operator" in own else "operator", own) for name, own in values.items()]
    ours, theirs = [], []
    for name, chart, own in releases:
        needs = [f"{own['operator']}/{own['operator']}"] if "operator" in own else []
        ours.append({"name": name, "namespace": name, "sources": [{"chart": f"./{chart}", "values": [own]}]})
        theirs.append({"name": name, "namespace": name, "chart": f"./{chart}", "values": [own], "needs": needs})
    (folder / "moorage.yaml").write_text(json.dumps({"defaults": {"createNamespace": True}, "releases": ours}))
    helmfile = {"helmDefaults": {"wait": True}, "releases": theirs}
    (folder / "helmfile.yaml").write_text(yaml.safe_dump(helmfile))
    return releases
