"""An Argo CD or Flux repository whose objects all live in one test's namespace."""

import moorage
from tests.builders import inside, thing
from tests.project.conftest import all_succeeded
from tests.project.gitops import ARGO, HELM, KUSTOMIZE

URL = "https://git.example.com/fleet.git"  # mirrored to the working tree
FLEET = {"kind": "GitRepository", "name": "fleet"}


class Repository:
    def __init__(self, release, folder):
        self.cluster, self.namespace, self.folder, self.entry = release, release.namespace, folder, {}

    def write(self, files):
        for name, objects in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(moorage.to_yaml(inside(self.namespace, each) for each in objects))

    def kustomization(self, name, path=None, **spec):
        usual = {"interval": "1m", "prune": True, "path": path or name, "sourceRef": FLEET}
        return thing(f"{KUSTOMIZE}/v1", "Kustomization", name, spec=usual | spec)

    def helm_release(self, name, **spec):
        chart = {"chart": {"spec": {"chart": "chart", "sourceRef": FLEET}}}
        return thing(f"{HELM}/v2", "HelmRelease", name, spec=chart | spec)

    def application(self, name, path, **source):
        destination = {"name": "in-cluster", "namespace": self.namespace}
        spec = {"project": "default", "source": {"repoURL": URL, "path": path, **source}, "destination": destination}
        return thing(f"{ARGO}/v1alpha1", "Application", name, spec=spec)

    def write_flux(self, specs=None, **folders):
        """Each folder gets a Kustomization of its name, with more of its spec in `specs`."""
        source = thing("source.toolkit.fluxcd.io/v1", "GitRepository", "fleet", spec={"url": URL})
        children = [self.kustomization(name, **(specs or {}).get(name, {})) for name in folders]
        self.write(
            {"cluster/root.yaml": [self.kustomization("root", "cluster")], "cluster/all.yaml": [source, *children]}
        )
        self.write({f"{name}/all.yaml": objects for name, objects in folders.items()})
        self.entry = {"flux": "cluster"}

    def write_argocd(self, *children, beside=()):
        self.write({"root.yaml": [self.application("root", "apps"), *beside], "apps/all.yaml": children})
        self.entry = {"argocd": "root.yaml"}

    async def run(self, command, name=None, **options):
        cluster = moorage.Cluster(self.cluster.kubeconfig)
        project = moorage.read_project(
            **self.entry, release=name, mirrors={URL: self.folder}, cluster=cluster, live=True
        )
        options = {"cluster": cluster, "timeout": 60, "on_event": self.cluster.events.append} | options
        return await getattr(moorage.aio, f"{command}_project")(project, **options)

    async def apply(self, name=None, **options):
        return all_succeeded(await self.run("apply", name, **options))
