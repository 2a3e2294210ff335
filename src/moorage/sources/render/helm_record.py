"""The record that Helm would have stored, had it deployed a release itself."""

import base64
import gzip
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, labels_of
from moorage.manifest.ordering import HELM_HOOK, items
from moorage.sources.fetch.snapshot import HelmChart, Snapshot
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.process import Runner
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import GivenValues, hiding
from moorage.sources.render.helm.release import release_json
from moorage.sources.render.helm.renderer import Renderer
from moorage.sources.render.manifest import archive_of
from moorage.sources.yaml.writer import to_yaml

MAX_RECORD_BYTES = 1 << 20  # what a Secret holds
_TEMPLATE = re.compile(r"(?:^|/)((?:charts/[^/]+/)*templates/.*)")


def chart_and_values(part: HelmChart, snapshot: Snapshot, facts: Facts) -> Json:
    """The release's name and namespace, its chart as the author wrote it, and the user's values, in Helm's form."""
    sources = snapshot.sources
    given = GivenValues(sources, snapshot.decrypted)
    runner = Runner(Tree.of(sources.root), sources.time_limit, Budget(snapshot.size), given.hidden_in)
    with hiding(snapshot.decrypted):
        release = Renderer(part, archive_of(part, snapshot, runner), runner, given).loaded(facts)
    return {key: release[key] for key in ("name", "namespace", "chart", "config") if key in release}


def deployed_release(loaded: Json, objects: Sequence[Definition], version: int, description: str, notes: str) -> Json:
    """A revision of that chart which holds these objects and hooks."""
    chart, now = loaded["chart"]["metadata"]["name"], f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    documents, hooks = [], []
    for each in objects:
        template = _TEMPLATE.search(each.origin.file)
        path, text = f"{chart}/{template[1] if template else 'templates'}", to_yaml([each.body]).removeprefix("---\n")
        if HELM_HOOK in each.annotations:
            hooks.append(_hook(each) | {"path": path, "manifest": text})
        else:
            documents.append(f"---\n# Source: {path}\n{text}")
    info = {"first_deployed": now, "last_deployed": now, "status": "deployed", "description": description}
    revision = {"version": version, "info": info | {"notes": notes}, "manifest": "".join(documents), "hooks": hooks}
    return loaded | revision | {"apply_method": "ssa"}  # Helm 4 then goes on with server-side apply


def stored(release: Json, kind: str, namespace: str) -> Json:
    """The Secret or ConfigMap that holds a revision."""
    name, version = release["name"], release["version"]
    data = base64.b64encode(gzip.compress(msgspec.json.encode(release), mtime=0))
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(f"Helm's record of {name} would be larger than the limit of {MAX_RECORD_BYTES:,} bytes")
    labels = {"owner": "helm", "name": name, "status": release["info"]["status"], "version": str(version)}
    metadata = {"name": f"sh.helm.release.v1.{name}.v{version}", "namespace": namespace, "labels": labels}
    body: Json = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": {"release": data.decode()}}
    if kind == "Secret":
        body |= {"type": "helm.sh/release.v1", "data": {"release": base64.b64encode(data).decode()}}
    return body


def superseded(records: Sequence[Json]) -> list[Json]:
    """Each of these Secrets or ConfigMaps that holds a deployed revision, as it is after a later one."""
    found = []
    for each in records:
        if labels_of(each).get("status") == "deployed":
            release = msgspec.json.decode(release_json(each))
            release["info"]["status"] = "superseded"
            found.append(stored(release, each["kind"], each["metadata"]["namespace"]))
    return found


def _hook(definition: Definition) -> Json:
    marks = definition.annotations
    weight = str(marks.get(f"{HELM_HOOK}-weight", "")).strip()
    return {
        "name": definition.ref.name,
        "kind": definition.ref.kind,
        "events": [each.replace("test-success", "test") for each in items(marks[HELM_HOOK].lower())],
        "weight": int(weight) if re.fullmatch(r"[-+]?\d+", weight) else 0,
        "delete_policies": list(items(marks.get(f"{HELM_HOOK}-delete-policy", "").lower())),
        "output_log_policies": list(items(marks.get("helm.sh/hook-output-log-policy", "").lower())),
    }
