"""One chart under Helm and under moorage leaves the same objects, and runs the same hooks in the same order.

MOORAGE_HELM_SEEDS sets the number of generated charts.
"""

import asyncio
import json
import os

import pytest
import yaml

import moorage
from moorage.kube import resources
from moorage.manifest.definition import Ref, annotations_of
from moorage.manifest.paths import parse_path, with_value
from tests.builders import DEPLOYMENTS, JOBS, config_map, job, secret, thing, workload
from tests.helm.charts import generated, hook, labelled_job, write_chart
from tests.releases import Release, succeeded

KINDS = [resources.CONFIG_MAPS, resources.SECRETS, resources.SERVICES, resources.SERVICE_ACCOUNTS, DEPLOYMENTS, JOBS]
TOOLS_OWN = ("meta.helm.sh/", "app.kubernetes.io/managed-by", "applyset.kubernetes.io/", "deployment.kubernetes.io/")
ALLOCATED = ["spec.clusterIP", "spec.clusterIPs", "status"]

LOOKUP = """{{- $old := lookup "v1" "ConfigMap" .Release.Namespace "first" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: first}
data:
  version: {{ $old | default dict | dig "data" "version" .Chart.Version | quote }}
  apis: "{{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}"
  kubernetes: {{ .Capabilities.KubeVersion.Version }}
"""
NULLS = """apiVersion: v1
kind: Secret
metadata:
  name: empty
  labels:
  annotations: {note: ""}
data:
  password: {{ "" | b64enc }}
"""


def written(folder):
    subchart = {
        "charts/db/Chart.yaml": {"apiVersion": "v2", "name": "db", "version": "1.0.0"},
        "charts/db/templates/a.yaml": config_map("db", size="{{ .Values.size }}", zone="{{ .Values.global.zone }}"),
    }
    before = "pre-install,pre-upgrade,pre-rollback"
    common = [
        LOOKUP,
        job("migrate-{{ .Release.Revision }}"),
        hook(thing("v1", "ServiceAccount", "hook-account"), before, weight=-1),
        hook(
            labelled_job("hook-b", pods={"serviceAccountName": "hook-account"}), "pre-install,pre-upgrade,pre-rollback"
        ),
        hook(secret("hook-a", k="v"), "pre-install,post-upgrade,pre-delete", delete_policy="hook-succeeded"),
        hook(config_map("hook-c"), "post-install,post-rollback,post-delete"),
        hook(config_map("hook-test"), "test"),
    ]
    return [
        write_chart(
            folder / str(number) / "app",
            *common,
            workload("web", pods={"image": f"app:{number}"}),
            NULLS if number == 1 else config_map("new"),  # Helm 3 drops a null's key at an upgrade, and Helm 4 does not
            version=f"{number}.0.0",
            values={"db": {"size": number}, "global": {"zone": "a"}},
            files=subchart,
        )
        for number in (1, 2)
    ]


async def live_objects(release, hooks):
    """Without what differs on purpose: each tool's own marks and record, and the hooks that are not among these."""
    found = {}
    for body in [body for kind in KINDS for body in await release.client.list(kind, release.namespace)]:
        ref, metadata = Ref.of(body), body["metadata"]
        is_dropped_hook = "helm.sh/hook" in annotations_of(body) and ref.name not in hooks
        if not (ref.name.startswith(("sh.helm.", "moorage.")) or is_dropped_hook or "deletionTimestamp" in metadata):
            marks = {key: _without_tools_own(metadata.get(key, {})) for key in ("labels", "annotations")}
            for path in ALLOCATED:
                body = with_value(body, parse_path(path), None)
            text = json.dumps(body | {"metadata": marks}).replace(metadata["uid"], "UID")
            found[ref.kind, ref.name] = json.loads(text)
    return yaml.safe_dump({" ".join(key): body for key, body in found.items()})


def _without_tools_own(marks):
    return {key: value for key, value in marks.items() if not key.startswith(TOOLS_OWN)}


def hooks_run(release):
    made = (call for call in release.writes() if call["verb"] != "delete" and call["responseStatus"]["code"] < 300)
    return [name for call in made if (name := call["objectRef"].get("name", "")).startswith("hook-")]


@pytest.mark.parametrize("seed", ["written", *range(int(os.environ.get("MOORAGE_HELM_SEEDS", 1)))])
async def test_a_chart_s_whole_life_is_as_under_helm(release, helm, seed, tmp_path):
    first, second = written(tmp_path) if seed == "written" else generated(tmp_path, seed)
    theirs = Release(release.sandbox, release.client, f"{release.namespace}-helm")
    await release.client.create(resources.NAMESPACES, thing("v1", "Namespace", theirs.namespace))

    def apply(chart):
        return moorage.aio.apply(release.name, moorage.Sources([chart]), **release.options())

    hooks = {body["metadata"]["name"] for body in moorage.load(first)}  # moorage removes those that a chart drops
    life = [
        (first, ("install", "shop", first), lambda: apply(first)),
        (second, ("upgrade", "shop", second), lambda: apply(second)),
        (first, ("rollback", "shop", 1), release.rollback),
        (None, ("uninstall", "shop"), release.delete),
    ]
    for chart, arguments, ours in life:
        _, result = await asyncio.gather(helm(theirs, *arguments), ours())
        succeeded(result)
        hooks &= {body["metadata"]["name"] for body in moorage.load(chart)} if chart else set()
        assert hooks_run(release) == hooks_run(theirs), arguments
        assert await live_objects(release, hooks) == await live_objects(theirs, hooks), arguments
    assert hooks_run(release)
