"""Fixtures for every test, and the guard that keeps tests away from any cluster but a sandbox."""

import asyncio
import os
import subprocess
from uuid import uuid4

import pytest

from moorage.kube.client import connect
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SERVICE_ACCOUNTS
from moorage.sandbox import programs
from tests.builders import thing

pytest_plugins = ["moorage.sandbox.fixture", "tests.releases"]


@pytest.hookimpl(tryfirst=True)  # ahead of -m
def pytest_collection_modifyitems(items):
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(autouse=True, scope="session")
def no_other_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path_factory.mktemp("guard") / "absent"))
        for name in [name for name in os.environ if name.startswith("KUBERNETES_SERVICE_")]:
            patch.delenv(name)
        yield os.environ["KUBECONFIG"]


@pytest.fixture(autouse=True, scope="session")
def no_render_cache():
    """No test reads or fills the user's cache of renderings. The tests of the cache turn it on, in their own folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOORAGE_NO_RENDER_CACHE", "1")
        yield


@pytest.fixture(autouse=True)
def no_default_cluster(no_other_cluster):
    """Once started, the sandbox would be the default, and a test's outcome would depend on those before it."""
    os.environ["KUBECONFIG"] = no_other_cluster


@pytest.fixture
async def client(sandbox):
    """The administrator's connection."""
    async with connect(sandbox.cluster) as connected:
        yield connected


@pytest.fixture
async def namespace(client):
    """The name of a new namespace that is ready for pods."""
    name = f"test-{uuid4().hex[:8]}"
    await client.create(NAMESPACES, thing("v1", "Namespace", name))
    for resource, needed in (SERVICE_ACCOUNTS, "default"), (CONFIG_MAPS, "kube-root-ca.crt"):
        while not await client.get(resource, name, needed):
            await asyncio.sleep(0.01)
    return name


@pytest.fixture
def tools(monkeypatch):
    """Puts kubectl, helm and kustomize first on PATH, and gives their folder."""
    folder = programs.fetch("tools", f"kubernetes-client={programs.DEFAULT_VERSION}", "kubernetes-helm", "kustomize")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.fixture
def encrypt(tmp_path_factory, monkeypatch):
    """Puts sops on PATH, with a new age key as its only one. Gives a function from text to what sops makes of it."""
    monkeypatch.setenv("PATH", str(programs.fetch("sops", "go-sops", "age")), prepend=os.pathsep)
    for name in [name for name in os.environ if name.startswith("SOPS_")]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("keys")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(key := home / "age.key"))
    subprocess.run(["age-keygen", "-o", key], capture_output=True, check=True)
    recipient = key.read_text().partition("public key: ")[2].split()[0]

    def encrypt(text, *flags, form="yaml"):
        command = ["sops", "--encrypt", f"--age={recipient}", f"--input-type={form}", f"--output-type={form}", *flags]
        return subprocess.run([*command, "/dev/stdin"], input=text, text=True, capture_output=True, check=True).stdout

    return encrypt
