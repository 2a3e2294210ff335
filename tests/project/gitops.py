"""The live state that Argo CD and Flux leave, made as their source code makes it. No controller runs here."""

import asyncio
import json
import subprocess
from pathlib import Path

import moorage
from moorage.kube.client import connect
from moorage.kube.resources import CRDS
from moorage.manifest.definition import Ref
from moorage.manifest.gitops import CONTROLLERS
from moorage.sources.project.model import Project, ProjectRelease
from tests.builders import annotated, crd, inside, thing

KUSTOMIZE, HELM, ARGO = "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io", "argoproj.io"
CLUSTER_SCOPED = ("Namespace", "CustomResourceDefinition", "ClusterRole", "ValidatingWebhookConfiguration")
READER = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}


async def serve_controllers(cluster, *, is_served):
    """Add or remove stand-ins for the controllers' CRDs, which take any spec and status."""
    async with connect(cluster) as client:
        for group, kind in CONTROLLERS:
            body = crd(group, kind=kind, reports=True)
            del body["spec"]["versions"][0]["subresources"]
            if is_served:
                await client.apply(CRDS, body, manager="installer")
            else:
                await client.delete(CRDS, "", body["metadata"]["name"])
        for kind in CONTROLLERS:
            while bool((await client.discover()).find(*kind)) != is_served:
                await asyncio.sleep(0.05)


def project_of(*releases, **fields):
    return Project(releases_on=lambda _: releases, **fields)


def changed(result):
    return {
        (each.release, o.action.value, o.ref.kind, o.ref.name)
        for each in result.releases
        for o in each.objects
        if o.action and o.action is not moorage.Action.UNCHANGED
    }


def changes(result):
    return {(o.ref.name, c.path): c.after for each in result.releases for o in each.objects for c in o.changes}


class GitOps:
    def __init__(self, release):
        self.cluster, self.namespace = release, release.namespace

    def controller(self, kind, name, **spec):
        group = next(group for group, each in CONTROLLERS if each == kind)
        if kind == "Application":
            spec = {"destination": {"name": "in-cluster"}, "syncPolicy": {"automated": {}}} | spec
        return thing(f"{group}/v1", kind, name, namespace=self.namespace, spec={"prune": True} | spec)

    def marked(self, controller, body):
        """The object as the controller renders it."""
        body = body if body["kind"] in CLUSTER_SCOPED else inside(self.namespace, body)
        owner, ref = Ref.of(controller), Ref.of(body)
        if owner.group == ARGO:
            tracking_id = f"{owner.name}:{ref.group}/{ref.kind}:{self.namespace}/{ref.name}"
            is_crd = ref.kind == "CustomResourceDefinition"
            return body if is_crd else annotated(body, {"argocd.argoproj.io/tracking-id": tracking_id})
        labels = {f"{owner.group}/name": owner.name, f"{owner.group}/namespace": owner.namespace}
        return body | {"metadata": body["metadata"] | {"labels": body["metadata"].get("labels", {}) | labels}}

    def release(self, controller, *objects, **fields):
        if "sources" not in fields and "error" not in fields:
            fields["manifest"] = moorage.Manifest(self.marked(controller, each) for each in objects)
        ref = Ref.of(controller)
        return ProjectRelease(**{"name": ref.name, "namespace": self.namespace, "controller": ref} | fields)

    async def reconcile(self, controller, *objects):
        """Flux applies on the server's side, and Argo CD on the client's. Each lists its objects in its status."""
        bodies = [self.marked(controller, each) for each in objects]
        refs = [(Ref.of(each), each["apiVersion"].rpartition("/")[2]) for each in bodies]
        if controller["kind"] == "Application":
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies})
            self.run("kubectl", "apply", "--field-manager=argocd-controller", "--validate=false", "-f-", input=text)
            status = {"resources": [ref._asdict() | {"version": version} for ref, version in refs]}
        else:
            for body in bodies:
                await self.cluster.outsider_applies(
                    moorage.Manifest([body]).definitions[0].body, "kustomize-controller"
                )
            ids = ((f"{r.namespace}_{r.name.replace(':', '__')}_{r.group}_{r.kind}", v) for r, v in refs)
            status = {"inventory": {"entries": [{"id": each, "v": version} for each, version in ids]}}
        await self.report(controller, status)

    async def report(self, controller, status):
        await self.cluster.outsider_applies(controller | {"status": status}, "reconciler")

    def run(self, program, *words, **options):
        command = [program, *map(str, words), f"--kubeconfig={self.cluster.sandbox.kubeconfig}"]
        done = subprocess.run(command, text=True, capture_output=True, **options)
        assert done.returncode == 0, done.stderr

    async def command(self, name, *releases, selected=None, destinations=None, path=None, **options):
        selection = moorage.Selection.of(selected)
        project = project_of(*releases, selection=selection, destinations=destinations or {}, path=path)
        options = {"cluster": moorage.Cluster(self.cluster.kubeconfig), "timeout": 60} | options
        return await getattr(moorage.aio, f"{name}_project")(project, **options)

    def mapping(self, destination, folder):
        """The options that map a destination to a second context, which leads to the same sandbox."""
        config = json.loads(Path(self.cluster.kubeconfig).read_text())
        config["contexts"].append(config["contexts"][0] | {"name": "edge-context"})
        (file := folder / "kubeconfig").write_text(json.dumps(config))
        return {"destinations": {destination: "edge-context"}, "cluster": moorage.Cluster(file)}

    async def plan(self, *releases, **options):
        return await self.command("plan", *releases, **options)
