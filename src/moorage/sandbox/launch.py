"""Writes a sandbox's files, most of them from components.yaml, and starts its supervisor."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path
from string import Template
from subprocess import PIPE, Popen

import yaml

from moorage.errors import ClusterError
from moorage.sandbox import credentials
from moorage.sandbox.supervisor import NODE, READY

KUBECONFIG = "kubeconfig"
NODE_KUBECONFIG = "node.kubeconfig"
AUDIT_LOG = "audit.log"
TUNNEL = "tunnel.sock"
PRETENDED = "pretended.log"  # only a permissive sandbox has one

# The sandbox's own users, by kubeconfig. They may do anything, and are not audited.
_USERS = {
    KUBECONFIG: "admin",
    NODE_KUBECONFIG: "simulated-node",
    "controllers.kubeconfig": "system:kube-controller-manager",
    "scheduler.kubeconfig": "system:kube-scheduler",
}
# -P keeps the working folder off the module path.
_PYTHON = (sys.executable, "-P", "-m")


def launch(
    folder: Path, programs: dict[str, str], *, orders: int = PIPE, permissive: bool = False
) -> tuple[Popen[str], str]:
    """The supervisor of a sandbox that is ready in this empty, private folder, and its API server's URL."""
    with socket.socket() as reserved:  # the supervisor holds it without listening, so nothing else takes the port
        reserved.bind(("127.0.0.1", 0))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = reserved.getsockname()[1]
        arguments = _configure(folder, port)
        commands = {name: (path, *arguments[name]) for name, path in programs.items()}
        if "kube-scheduler" in commands:
            commands[NODE] = (*_PYTHON, "moorage.sandbox.node")
        if permissive:
            commands[NODE] += ("--permissive",)
            (folder / PRETENDED).touch()
        with (folder / "supervisor.log").open("w") as log:
            supervisor = Popen(
                [*_PYTHON, "moorage.sandbox.supervisor", json.dumps({"port": port, "commands": commands})],
                stdin=orders,
                stdout=PIPE,
                stderr=log,
                text=True,
                cwd=folder,
                env=_environment(),
                pass_fds=[reserved.fileno()],
                start_new_session=True,  # Ctrl-C is for the owner, who may still need the cluster to wind down
            )
    try:
        await_ready(supervisor)
    except BaseException:
        supervisor.terminate()
        supervisor.communicate()
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return supervisor, f"https://127.0.0.1:{port}"


def await_ready(supervisor: Popen[str]) -> None:
    assert supervisor.stdout
    if (answer := supervisor.stdout.readline()) != READY:
        raise ClusterError(f"the sandbox did not start: {answer.strip() or 'its supervisor ended'}")


def pretended(folder: Path) -> list[str] | None:
    """What the sandbox in this folder has pretended, oldest first. None if it is strict."""
    log = folder / PRETENDED
    return log.read_text().splitlines() if log.exists() else None


def _configure(folder: Path, port: int) -> dict[str, list[str]]:
    """Writes the files that the components read, and returns each one's arguments."""
    credentials.create_authority(folder)
    server = f"https://127.0.0.1:{port}"
    for file, user in _USERS.items():
        credentials.write_kubeconfig(folder / file, server=server, user=user, groups=["system:masters"])
    template = Template(Path(__file__).with_name("components.yaml").read_text())
    unaudited = json.dumps([*_USERS.values(), "system:apiserver"])
    config = yaml.safe_load(template.substitute(port=port, unaudited=unaudited, tunnel=TUNNEL, audit_log=AUDIT_LOG))
    for file, content in config["files"].items():
        (folder / file).write_text(json.dumps(content))
    return dict(config["arguments"])


def _environment() -> dict[str, str]:
    """Ours, less whatever would point a component at another cluster or through a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ETCD_", "KUBE")) and not name.upper().endswith("_PROXY")
    }
