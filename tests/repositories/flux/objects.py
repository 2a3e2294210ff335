"""Small Flux objects, and what moorage makes of the folder `cluster`."""

import hashlib
import json

import moorage
from tests.builders import config_map, inside, thing, workload

SYSTEM = "flux-system"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.2.0\nappVersion: 1.10\n",
    "values.yaml": "a: chart\n",
    "other.yaml": "b: other\n",
    "templates/settings.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  version: {{ .Chart.Version }}
  values: {{ toJson .Values | quote }}
""",
}


def as_text(content):
    if isinstance(content, str | bytes):
        return content
    return moorage.to_yaml(content if isinstance(content, list) else [content])


def below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def ref(kind, name, **more):
    return {"kind": kind, "name": name, **more}


def kustomization(name, path=None, *, namespace=SYSTEM, **spec):
    usual = {"interval": "1m", "prune": True, "path": path or name, "sourceRef": ref("GitRepository", SYSTEM)}
    return thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace=namespace, spec=usual | spec)


def helm_release(name="web", *, namespace=SYSTEM, chart=None, **spec):
    own = {"chart": "chart", "sourceRef": ref("GitRepository", SYSTEM, namespace=SYSTEM)} | (chart or {})
    spec = spec if "chartRef" in spec else spec | {"chart": {"spec": own}}
    return thing("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace=namespace, spec=spec)


def source(kind, name, **spec):
    return thing("source.toolkit.fluxcd.io/v1", kind, name, namespace=SYSTEM, spec=spec)


def settings(name, /, **data):
    return config_map(name, **data) | {"metadata": {"name": name, "namespace": SYSTEM}}


def controller(version):
    image = f"ghcr.io/fluxcd/kustomize-controller:v{version}"
    return inside(SYSTEM, workload("kustomize-controller", pods={"image": image}))


def login(name, /, **data):
    return thing("v1", "Secret", name, namespace=SYSTEM, stringData=data)


def read(**keywords):
    return moorage.read_project(flux="cluster", **keywords)


def errors(**keywords):
    return {each.name: each.error for each in read(**keywords).unreadable}


def rendered(release, project=None, **keywords):
    """The release's objects, by their names."""
    manifest = moorage.render((project or read(**keywords)).select(release))
    return {each["metadata"]["name"]: each for each in manifest}


def publish(web, name, tag, layer, media_type):
    """Serves an artifact as a registry does, and returns the digest of its manifest."""
    digest = f"sha256:{hashlib.sha256(layer).hexdigest()}"
    manifest = json.dumps({"layers": [{"mediaType": media_type, "digest": digest}]}).encode()
    tags = json.loads(web.pages.get(f"/v2/{name}/tags/list", '{"tags": []}'))["tags"]
    web.pages[f"/v2/{name}/tags/list"] = json.dumps({"tags": [*tags, tag]}).encode()
    web.pages |= {f"/v2/{name}/manifests/{tag}": manifest, f"/v2/{name}/blobs/{digest}": layer}
    return hashlib.sha256(manifest).hexdigest()
