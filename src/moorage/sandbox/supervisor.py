"""The process that runs one sandbox's components, in the sandbox's folder.

It takes orders on standard input: RESTART, or anything else to stop. The end of that input, which the death of its
owner brings, also stops it. It answers a start or a restart with one line: READY, or the cause of the failure.
"""

import contextlib
import json
import os
import shutil
import signal
import ssl
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from moorage.errors import ClusterError

READY, RESTART, STOP = "ready\n", "restart\n", "stop\n"
NODE, NODE_READY = "node", "node.ready"
START_LIMIT = 120  # seconds; a few are enough unless the machine is very busy


@dataclass
class Components:
    port: int
    commands: dict[str, list[str]]
    running: dict[str, Popen[bytes]] = field(default_factory=dict)

    def start_all(self) -> None:
        self._start("etcd")
        self._start_api_server()
        # Started any sooner, these would spend seconds backing off.
        for name in self.commands.keys() - self.running.keys():
            self._start(name)
        if NODE in self.commands:
            self._wait(Path(NODE_READY).exists, "the simulated node")

    def restart_api_server(self) -> None:
        self._kill("kube-apiserver")
        self._start_api_server()

    def kill_all(self) -> None:
        for name in reversed(list(self.running)):
            self._kill(name)

    def _start(self, name: str) -> None:
        with Path(f"{name}.log").open("a") as log:
            self.running[name] = Popen(self.commands[name], stdin=DEVNULL, stdout=log, stderr=log)

    def _kill(self, name: str) -> None:
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def _start_api_server(self) -> None:
        self._start("kube-apiserver")
        self._wait(self._api_server_is_ready, "kube-apiserver")

    def _api_server_is_ready(self) -> bool:
        tls = ssl.create_default_context(cafile="ca.crt")
        with contextlib.closing(HTTPSConnection("127.0.0.1", self.port, context=tls, timeout=5)) as connection:
            try:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False

    def _wait(self, is_ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + START_LIMIT
        while not is_ready():
            for name, process in self.running.items():
                if process.poll() is not None:
                    last = Path(f"{name}.log").read_text(errors="replace").splitlines()[-3:]
                    raise ClusterError(f"{name} ended with status {process.returncode}: {' '.join(last)}")
            if time.monotonic() > deadline:
                raise ClusterError(f"{what} was not ready after {START_LIMIT} s")
            time.sleep(0.05)


def supervise(components: Components) -> None:
    folder = Path.cwd()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Should this process be killed outright, the pipe closes and the shell kills our process group.
    guard = Popen(["/bin/sh", "-c", "trap '' TERM; read -r _; kill -s KILL 0"], stdin=PIPE, stdout=DEVNULL)
    try:
        components.start_all()
        _answer(READY)
        while sys.stdin.readline() == RESTART:
            components.restart_api_server()
            _answer(READY)
    except (ClusterError, OSError) as error:
        _answer(f"{error}\n")
    finally:
        components.kill_all()
        shutil.rmtree(folder, ignore_errors=True)
        guard.kill()
        guard.wait()


def _answer(line: str) -> None:
    os.write(sys.stdout.fileno(), line.encode())


if __name__ == "__main__":
    supervise(Components(**json.loads(sys.argv[1])))
