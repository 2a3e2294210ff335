"""The project's charts in an Argo CD or Flux repository: reviewing it, bootstrapping from it, and pushing to it."""

import asyncio
import shutil
import statistics
import subprocess
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import moorage
from benchmarks import project
from benchmarks.measure import BINDINGS, MOORAGE, Command, Cost, admin_binding, fresh_rig, timed
from benchmarks.operator_load import CALM_SECONDS, peak_megabytes, processor_seconds
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.client import connect
from moorage.kube.discovery import Resource
from moorage.kube.watch import Listed
from moorage.manifest.definition import Json
from moorage.operator.install import Install
from moorage.sandbox import Sandbox
from tests.operator.running import Operator, Tenant
from tests.operator.server import Server

REVIEW_STEPS = ("render", "render again", "diff")
PUSHES = 5
PATIENCE = 1200

_REPOSITORY = "platform.git"
_DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True)
_CLUSTER = "clusters/main"
_REVIEW: dict[str, tuple[Command, Command]] = {
    "moorage": ([MOORAGE, "render", "--flux", _CLUSTER], [MOORAGE, "diff", "--flux", _CLUSTER, "--base", "main"]),
    "flux-local": (
        ["flux-local", "build", "all", "--enable-helm", _CLUSTER],
        ["flux-local", "diff", "hr", "--all-namespaces", "--path", _CLUSTER, "--branch-orig", "main"],
    ),
}


class Reconciling(NamedTuple):
    install: float  # seconds until the Install is Ready
    push: float  # the median seconds from word of a commit until a Deployment has changed
    processor: float  # seconds for all of that
    megabytes: float


def reviewers() -> list[str]:
    return ["moorage", *filter(shutil.which, ["flux-local"])]


def review(tool: str, count: int) -> dict[str, Cost]:
    """By step. Each tool starts with an empty home, and so with no cache."""
    with _served() as server, TemporaryDirectory() as home:
        checkout, (render, diff) = server.folder / _REPOSITORY, _REVIEW[tool]
        env = {"PATH": project.search_path(), "HOME": home, "KUBECONFIG": f"{home}/absent"}
        _serve_chart(server, env)
        server.commit(_REPOSITORY, _flux_files(server.url, count))
        server.git(_REPOSITORY, "remote", "add", "origin", f"{server.url}/{_REPOSITORY}")
        server.git(_REPOSITORY, "switch", "--create", "change")

        def run(command: Command) -> Cost:
            return timed(["env", f"--chdir={checkout}", *command], env)

        costs = [run(render), run(render)]
        (checkout / "apps/app-0/release.yaml").write_text(moorage.to_yaml([_helm_release("app-0", "app:2")]))
        return dict(zip(REVIEW_STEPS, [*costs, run(diff)], strict=True))


def bootstrap(count: int, round_trip: float) -> Cost:
    """Applies an app of apps that declares no order, until every workload is ready."""
    with _served() as server, fresh_rig(round_trip) as rig:
        checkout, url = server.folder / _REPOSITORY, f"{server.url}/{_REPOSITORY}"
        children = [
            _application(name, name, {"repoURL": url, "path": chart, "helm": {"valuesObject": values}})
            for name, chart, values in project.write(checkout, count, "app:1")
        ]
        root = _application("root", "argocd", {"repoURL": url, "path": "apps"})
        server.commit(_REPOSITORY, {"root.yaml": moorage.to_yaml([root]), "apps/all.yaml": moorage.to_yaml(children)})
        server.git(_REPOSITORY, "remote", "add", "origin", url)
        command = MOORAGE, "apply", "--argocd", "root.yaml", "--timeout", "1h"
        return rig.run(["env", f"--chdir={checkout}", f"PATH={project.search_path()}", *command], until_ready=True)


def reconcile(count: int) -> Reconciling:
    """A running operator installs the project from git, and then follows commits that each change one value."""
    with (
        Sandbox() as sandbox,
        _served() as server,
        Operator(sandbox, server.folder, "moorage-system", "reconcile", allow_git=(server.url,)) as operator,
    ):
        return asyncio.run(asyncio.wait_for(_reconcile(operator, server, count), PATIENCE))


async def _reconcile(operator: Operator, server: Server, count: int) -> Reconciling:
    def commit(image: str) -> str:
        changed = project.write(server.folder / _REPOSITORY, count, image)[-1]
        server.commit(_REPOSITORY, {})
        return changed.name

    await operator.prepare()
    async with connect(operator.sandbox.cluster) as client:
        tenant, namespace = await Tenant.create(client, "platform", operator.shard), commit("app:1")
        await client.create(BINDINGS, admin_binding(kind="ServiceAccount", name="default", namespace="platform"))
        source = {"git": {"url": f"{server.url}/{_REPOSITORY}"}}
        process = operator.start()
        await asyncio.sleep(CALM_SECONDS)
        began = time.perf_counter()
        await tenant.install(name="all", source=source, project={"path": "moorage.yaml"})
        await _until(client.watch(INSTALLS), lambda body: Install(body).is_ready)
        install, seconds = time.perf_counter() - began, []
        for number in range(PUSHES):
            await asyncio.sleep(CALM_SECONDS)
            commit(image := f"app:{number + 2}")
            began = time.perf_counter()
            await client.patch(INSTALLS, "platform", "all", {"metadata": {"annotations": {"example.com/push": image}}})
            await _until(client.watch(_DEPLOYMENTS, namespace), lambda body, image=image: _image_of(body) == image)
            seconds.append(time.perf_counter() - began)
            await _until(client.watch(INSTALLS), lambda body: Install(body).is_ready)
        return Reconciling(install, statistics.median(seconds), processor_seconds(process), peak_megabytes(process))


async def _until(watch: AsyncGenerator, holds: Callable[[Json], bool]) -> None:
    async with aclosing(watch) as changes:
        async for change in changes:
            if any(map(holds, change.items if isinstance(change, Listed) else [change.object])):
                return


def _image_of(deployment: Json) -> str:
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"]


@contextmanager
def _served() -> Iterator[Server]:
    with TemporaryDirectory() as folder, Server(Path(folder)) as server:
        yield server


def _serve_chart(server: Server, env: dict[str, str]) -> None:
    """Serves the project's application chart without its Secret, which would keep it out of the cache."""
    objects = [each for each in project.CHARTS["app"] if "kind: Secret" not in each]
    project.write_chart(chart := server.folder / "app", objects)
    for command in ["package", chart], ["repo", "index", ".", "--url", server.url]:
        subprocess.run(["helm", *command], cwd=server.folder, env=env, check=True, stdout=subprocess.DEVNULL)
    server.pages |= {f"/{name}": (server.folder / name).read_bytes() for name in ("index.yaml", "app-1.0.0.tgz")}


def _flux_files(url: str, count: int) -> dict[str, str]:
    names = [f"app-{number}" for number in range(count)]
    sources = [
        _flux("source", "v1", "GitRepository", "flux-system", url=f"{url}/{_REPOSITORY}", ref={"branch": "main"}),
        _flux("source", "v1", "HelmRepository", "charts", url=url),
    ]
    files = {f"apps/{name}/release.yaml": [_helm_release(name, "app:1")] for name in names}
    files[f"{_CLUSTER}/flux.yaml"] = [*sources, _kustomization("flux-system", _CLUSTER)]
    files[f"{_CLUSTER}/apps.yaml"] = [_kustomization(name, f"apps/{name}") for name in names]
    return {path: moorage.to_yaml(objects) for path, objects in files.items()}


def _kustomization(name: str, path: str) -> Json:
    source = {"kind": "GitRepository", "name": "flux-system"}
    return _flux("kustomize", "v1", "Kustomization", name, path=f"./{path}", prune=True, sourceRef=source)


def _helm_release(name: str, image: str) -> Json:
    chart = {"chart": "app", "version": "1.0.0", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
    values = {"image": image, "operator": "queues"}
    return _flux("helm", "v2", "HelmRelease", name, chart={"spec": chart}, targetNamespace=name, values=values)


def _flux(controller: str, version: str, kind: str, name: str, **spec: object) -> Json:
    return {
        "apiVersion": f"{controller}.toolkit.fluxcd.io/{version}",
        "kind": kind,
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": {"interval": "10m", **spec},
    }


def _application(name: str, namespace: str, source: Json) -> Json:
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {
            "project": "default",
            "source": {"targetRevision": "main", **source},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
            "syncPolicy": {"automated": {}, "syncOptions": ["CreateNamespace=true"]},
        },
    }
