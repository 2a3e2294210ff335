"""Repositories from the command line, on a cluster that has no controller."""

import json
from pathlib import Path
from uuid import uuid4

import pytest

from tests.builders import config_map, thing
from tests.cli.conftest import cli  # noqa: F401

URL = "https://git.example.com/acme/platform.git"
FLUX, ARGOCD = "--flux cluster", f"--argocd cluster --mirror {URL}=."


def write(path, *objects):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"---\n{json.dumps(each)}\n" for each in objects))


def kustomization(name, namespace):
    spec = {"path": name, "prune": True, "targetNamespace": namespace}
    spec["sourceRef"] = {"kind": "GitRepository", "name": "flux-system"}
    return thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace="flux-system", spec=spec)


def application(name, namespace):
    spec = {"project": "default", "source": {"repoURL": URL, "path": name}}
    spec["destination"] = {"name": "in-cluster", "namespace": namespace}
    return thing("argoproj.io/v1alpha1", "Application", name, namespace="argocd", spec=spec)


def verifying(flags):
    if flags == ARGOCD:
        spec = {"signatureKeys": [{"keyID": "0123456789ABCDEF"}]}
        return thing("argoproj.io/v1alpha1", "AppProject", "default", namespace="argocd", spec=spec)
    spec = {"url": URL, "verify": {"secretRef": {"name": "keys"}}}
    return thing("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", namespace="flux-system", spec=spec)


@pytest.fixture(autouse=True)
def checkout(sandbox, tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    write("good/a.yaml", config_map("a"))


@pytest.mark.parametrize(("flags", "child"), [(FLUX, kustomization), (ARGOCD, application)])
def test_only_what_is_readable_and_needs_no_verification_is_applied(cli, flags, child):  # noqa: F811
    namespace = f"repository-{uuid4().hex[:8]}"
    children = child("good", namespace), child("absent", namespace)
    write("good/namespace.yaml", thing("v1", "Namespace", namespace))
    write("cluster/all.yaml", *children, verifying(flags))
    plan = cli(f"plan {flags} --exit-code -o json")
    assert plan.code == 1
    releases = {each["release"]: each for each in plan.json["releases"]}
    assert [each["action"] for each in releases["good"]["objects"]] == ["create", "create"]
    assert releases["absent"]["incomplete"]
    for command, cause in ("apply", "release absent cannot be read"), ("apply good", "asks for a signature"):
        refused = cli(f"{command} {flags}")
        assert refused.code == 2
        assert cause in refused.err

    write("cluster/all.yaml", *children)
    assert cli(f"apply good {flags}").code == 0
    assert cli(f"status good {flags}").code == 0
    write("cluster/all.yaml", children[0])
    assert cli(f"delete good {flags} --yes").code == 0


@pytest.mark.parametrize(
    ("flags", "child", "keeping"),
    [
        (FLUX, kustomization, {"deletionPolicy": "Orphan"}),
        (ARGOCD, application, {"syncPolicy": {"syncOptions": ["Delete=false"]}}),
    ],
)
def test_delete_keeps_what_the_repository_says_to_keep(cli, namespace, flags, child, keeping):  # noqa: F811
    good = child("good", namespace)
    good["spec"] |= keeping
    write("cluster/all.yaml", good)
    assert cli(f"apply good {flags}").code == 0
    [release] = cli(f"delete good {flags} --dry-run -o json").json["releases"]
    assert [each["action"] for each in release["objects"]] == ["keep"]
    write("other/b.yaml", config_map("b"))
    write("cluster/all.yaml", child("other", namespace))  # what it said holds when it has left the repository
    [release] = cli(f"delete good -n {release['namespace']} {flags} --yes -o json").json["releases"]
    assert [each["action"] for each in release["objects"]] == ["keep"]


def test_a_root_set_that_generates_nothing_is_an_empty_release(cli):  # noqa: F811
    template = {"metadata": {"name": "{{name}}"}, "spec": application("good", "default")["spec"]}
    spec = {"generators": [{"list": {"elements": []}}], "template": template}
    write("cluster/set.yaml", thing("argoproj.io/v1alpha1", "ApplicationSet", "fleet", namespace="argocd", spec=spec))
    assert [(each["release"], each["objects"]) for each in cli(f"plan {ARGOCD} -o json").json["releases"]] == [
        ("fleet", [])
    ]
    assert cli(f"render {ARGOCD}").code == 0
