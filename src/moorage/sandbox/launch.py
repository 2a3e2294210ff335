"""Starts a supervisor, from the side of whoever wants a sandbox."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path
from subprocess import PIPE, Popen

from moorage.errors import ClusterError
from moorage.sandbox import components
from moorage.sandbox.supervisor import NODE, READY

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
        arguments = components.configure(folder, port)
        commands = {name: (path, *arguments[name]) for name, path in programs.items()}
        if "kube-scheduler" in commands:
            commands[NODE] = (*_PYTHON, "moorage.sandbox.node")
        if permissive:
            commands[NODE] += ("--permissive",)
            (folder / components.PRETENDED).touch()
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
    log = folder / components.PRETENDED
    return log.read_text().splitlines() if log.exists() else None


def _environment() -> dict[str, str]:
    """Ours, less whatever would point a component at another cluster or through a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ETCD_", "KUBE")) and not name.upper().endswith("_PROXY")
    }
