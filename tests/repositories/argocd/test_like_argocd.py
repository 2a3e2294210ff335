"""moorage makes the Applications and the objects that real Argo CD does. `make soak` tries more seeds."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from subprocess import run

import pytest

import moorage
from moorage.manifest.definition import Definition
from moorage.sandbox import programs
from moorage.sources.files import Tree
from moorage.sources.repositories.argocd.application_set import applications_of
from moorage.sources.repositories.argocd.files import GitFiles
from moorage.sources.repositories.argocd.settings import Cluster
from tests.builders import config_map
from tests.repositories.argocd import repositories
from tests.repositories.argocd.oracle import RefusedError, running, settings_map
from tests.repositories.argocd.repositories import CHART, CLUSTERS, commit, under, write

pytestmark = pytest.mark.cluster

SEEDS = range(40 if "MOORAGE_SOAK_ROUNDS" in os.environ else 1)
SETTINGS = settings_map(
    {
        "application.resourceTrackingMethod": "annotation+label",
        "application.instanceLabelKey": "example.com/application",
        "installationID": "test",
        "kustomize.buildOptions": "--enable-helm",
    }
)
CLUSTER_SCOPED = {"ClusterRole", "CustomResourceDefinition"}


@pytest.fixture(scope="module")
def argo(tmp_path_factory):
    """Argo CD, with the URL of a chart repository as `charts`."""
    tools = programs.fetch("tools", f"kubernetes-client={programs.DEFAULT_VERSION}", "kubernetes-helm", "kustomize")
    home = tmp_path_factory.mktemp("argocd")
    write(home, under("web", CHART) | {"charts/remote.yaml": config_map("remote")})
    run(f"{tools}/helm package web -d charts && {tools}/helm repo index charts", shell=True, cwd=home, check=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=home / "charts"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with pytest.MonkeyPatch.context() as patch, server:
        patch.setenv("PATH", str(tools), prepend=os.pathsep)
        try:
            with running(home, [SETTINGS, *CLUSTERS]) as started:
                started.charts = f"http://127.0.0.1:{server.server_port}"
                yield started
        finally:
            server.shutdown()


def deployed(argo, body):
    """Yields each Application's name from this one down, with its objects, or with None if Argo CD refuses it."""
    try:
        if body["kind"] == "ApplicationSet":
            children = argo.generate(body)
        else:
            children = [
                placed(each, body["spec"]["destination"].get("namespace", "default")) for each in argo.manifests(body)
            ]
            yield body["metadata"]["name"], by_identity(children)
    except RefusedError:
        yield body["metadata"]["name"], None
        return
    for child in children:
        if child["kind"] in ("Application", "ApplicationSet"):
            yield from deployed(argo, child)


def placed(body, namespace):
    """Does the application controller's part: it sets each namespace, and corrects the tracking to match."""
    metadata = body["metadata"]
    if body["kind"] not in CLUSTER_SCOPED:
        metadata.setdefault("namespace", namespace)
    elif (stray := metadata.pop("namespace", None)) and (key := "argocd.argoproj.io/tracking-id") in metadata.get(
        "annotations", ()
    ):
        metadata["annotations"][key] = metadata["annotations"][key].replace(f":{stray}/", f":{namespace}/")
    return body


def by_identity(objects):
    """A chart's tests are left out, since neither tool deploys them."""
    kept = (each for each in objects if "test" not in each["metadata"].get("annotations", {}).get("helm.sh/hook", ""))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"].get("name")): each for each in kept}


def compare(argo, folder, files):
    """Returns the names of the Applications that both refuse."""
    commit(folder, f"file://{folder}", files | {"given.yaml": [SETTINGS, *CLUSTERS]})
    theirs = dict(deployed(argo, files["root.yaml"]))
    project = moorage.read_project(argocd=folder / "root.yaml", given=[folder / "given.yaml"])
    assert {each.name for each in project.releases} == theirs.keys()
    for each in project.releases:
        ours = None if each.error else by_identity(moorage.render(project.select(each.name)))
        assert ours == theirs[each.name], f"{each.name}: {each.error}"
    return {name for name, objects in theirs.items() if objects is None}


def test_a_written_repository(argo, tmp_path):
    assert compare(argo, tmp_path, repositories.written(f"file://{tmp_path}", argo.charts)) == {"mistyped", "escaping"}


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_applications(argo, tmp_path, seed):
    assert "root" not in compare(argo, tmp_path, repositories.generated(f"file://{tmp_path}", argo.charts, seed))


def essentials(applications):
    """Argo CD's API leaves out what is empty, and adds some empty fields of its own."""

    def filled(value):
        if not isinstance(value, dict):
            return value
        return {key: kept for key, item in value.items() if (kept := filled(item)) not in (None, {}, [])}

    found = (
        filled({"metadata": each["metadata"] | {"ownerReferences": None}, "spec": each["spec"]})
        for each in applications
    )
    return sorted(found, key=lambda each: each["metadata"]["name"])


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_application_sets(argo, tmp_path, seed):
    commit(tmp_path, url := f"file://{tmp_path}", repositories.contents(argo.charts))
    files = GitFiles(tmp_path, Tree.of(tmp_path), "", frozenset())
    clusters = [
        Cluster(**each["stringData"], labels=each["metadata"]["labels"], annotations=each["metadata"]["annotations"])
        for each in CLUSTERS
    ]
    made = 0
    for each in repositories.generated_sets(url, seed):
        try:
            theirs = essentials(argo.generate(each))
        except RefusedError:
            theirs = None
        if theirs and len({app["metadata"]["name"] for app in theirs}) < len(theirs):
            theirs = None  # the controller refuses these, though the API does not
        try:
            ours = essentials(a.body for a in applications_of(Definition.of(each), lambda *_: files, lambda: clusters))
        except moorage.InputError as error:
            assert theirs is None, (error, each)
        else:
            assert ours == theirs, each
            made += len(ours)
    assert made
