import os
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.errors import ClusterError
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.errors import ApiError
from moorage.kube.resources import NODES, SECRETS
from moorage.sandbox import launch
from tests.sandbox.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

OWNER = """
import sys, time
from pathlib import Path
from moorage.sandbox import launch, programs
started = launch.launch(Path(sys.argv[1]), programs.find(None, controllers=False))
print("ready", flush=True)
time.sleep(600)
"""


def working_in(folder):
    """The processes of the sandbox in this folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if str(link.readlink()).removesuffix(" (deleted)") == str(folder):
                found.append(link.parent)
        except OSError:
            continue
    return found


def listening(processes):
    """Their TCP addresses, as /proc spells them."""
    sockets = {str(link.readlink()) for process in processes for link in (process / "fd").iterdir() if link.exists()}
    rows = [row.split() for table in Path("/proc/net").glob("tcp*") for row in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_only_the_api_server_listens_and_only_on_loopback(sandbox):
    port = int(sandbox.server.rpartition(":")[2])
    assert listening(working_in(sandbox.kubeconfig.parent)) == [f"0100007F:{port:04X}"]


def test_credentials_are_private(sandbox):
    assert stat.S_IMODE(sandbox.kubeconfig.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(sandbox.kubeconfig.stat().st_mode) == 0o600


def test_its_environment_leads_to_no_other_cluster(sandbox, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    assert sandbox.env["KUBECONFIG"] == str(sandbox.kubeconfig)
    assert "KUBERNETES_SERVICE_PORT" not in sandbox.env


async def test_a_new_user_has_only_its_groups_rights_and_is_audited(sandbox, client, namespace):
    async with connect(Cluster(sandbox.kubeconfig_for(namespace))) as nobody:
        with pytest.raises(ApiError, match="forbidden"):
            await nobody.list(SECRETS, namespace)
    async with connect(Cluster(sandbox.kubeconfig_for(namespace, ["crew", "system:masters"]))) as master:
        await master.list(SECRETS, namespace)
    await eventually(lambda: len(sandbox.requests(namespace)) == 2)
    refused, served = sandbox.requests(namespace)
    assert (refused["responseStatus"]["code"], served["responseStatus"]["code"]) == (403, 200)
    assert set(served["user"]["groups"]) == {"crew", "system:masters", "system:authenticated"}
    assert sandbox.requests("admin") == []


@pytest.fixture
def owner(tmp_path):
    """A process that starts a sandbox in `tmp_path`, and prints a line when it is ready."""
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], stdout=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.mark.cluster
async def test_nothing_outlives_a_killed_owner(owner, tmp_path):
    assert owner.stdout.readline()
    assert working_in(tmp_path)
    owner.kill()
    await eventually(lambda: not working_in(tmp_path))
    assert not tmp_path.exists()


@pytest.mark.cluster
async def test_no_process_outlives_a_killed_supervisor(owner, tmp_path):
    def running(word):
        return [each for each in working_in(tmp_path) if (each / "comm").read_text().startswith(word)]

    await eventually(lambda: running("kube-apiserver"))
    [supervisor] = running("python")
    os.kill(int(supervisor.name), signal.SIGKILL)
    await eventually(lambda: not working_in(tmp_path))


def test_a_component_that_cannot_start_is_quoted_and_nothing_is_left(tmp_path):
    scripts = {"etcd": "exec sleep 600", "kube-apiserver": "echo unknown flag; exit 3"}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    folder = tmp_path / "sandbox"
    folder.mkdir()
    with pytest.raises(ClusterError, match="kube-apiserver ended with status 3: unknown flag"):
        launch.launch(folder, {name: str(tmp_path / name) for name in scripts})
    assert not working_in(folder)
    assert not folder.exists()


@pytest.mark.cluster
async def test_up_env_and_down_after_a_crash(tmp_path):
    state = tmp_path / "a user's state"
    folder = state / "moorage" / "sandbox"
    folder.mkdir(parents=True)
    (folder / "kubeconfig").write_text("left by a crash")
    os.mkfifo(folder.with_suffix(".orders"))
    own = tmp_path / "own-kubeconfig"
    own.write_text("untouched")

    def run(*words):
        env = os.environ | {"XDG_STATE_HOME": str(state), "KUBECONFIG": str(own)}
        return subprocess.run(
            [sys.executable, "-m", "moorage", "sandbox", *words], env=env, capture_output=True, text=True
        )

    stale = run("env")
    assert (stale.returncode, shlex.split(stale.stdout)) == (2, ["export", f"KUBECONFIG={folder / 'kubeconfig'}"])
    assert "moorage sandbox up" in stale.stderr
    try:
        assert "simulated" in run("up").stderr
        processes = working_in(folder)
        assert "already up" in run("up").stderr
        assert "a strict sandbox is already up" in run("up", "--permissive").stderr
        assert "strict" in run("status").stderr
        assert working_in(folder) == processes
        assert shlex.split(run("env").stdout) == ["export", f"KUBECONFIG={folder / 'kubeconfig'}"]
        async with connect(Cluster(folder / "kubeconfig")) as client:
            assert len(await client.list(NODES)) == 1
    finally:
        ended = run("down")
    assert "gone" in ended.stderr
    assert not working_in(folder)
    assert not folder.exists()
    assert "No sandbox" in run("down").stderr
    assert own.read_text() == "untouched"
