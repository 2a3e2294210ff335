"""A sandbox that lives as long as a `with` block."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.sandbox import credentials, launch, programs
from moorage.sandbox.supervisor import RESTART, STOP


class Sandbox:
    """A real control plane on loopback, with a simulated node. It ends with the block, or with this process.

    Without `controllers` there are only etcd and the API server. `version` is Kubernetes', and defaults to
    $MOORAGE_SANDBOX_VERSION, else 1.34. A `permissive` one also pretends what load balancers, Jobs and controllers
    would have done.
    """

    server: str
    kubeconfig: Path  # an administrator's

    def __init__(self, *, controllers: bool = True, version: str | None = None, permissive: bool = False) -> None:
        if permissive and not controllers:
            raise InputError("a permissive sandbox needs its simulated node; leave out controllers=False")
        self._permissive = permissive
        self._controllers = controllers
        self._version = version

    def __enter__(self) -> Self:
        found = programs.find(self._version, controllers=self._controllers)
        self._folder = Path(tempfile.mkdtemp(prefix="moorage-sandbox-"))
        self._supervisor, self.server = launch.launch(self._folder, found, permissive=self._permissive)
        self.kubeconfig = self._folder / launch.KUBECONFIG
        return self

    def __exit__(self, *_: object) -> None:
        self._supervisor.communicate(STOP)
        shutil.rmtree(self._folder, ignore_errors=True)  # left only if the supervisor was killed

    @property
    def cluster(self) -> Cluster:
        """What to pass as `cluster=` to moorage's functions."""
        return Cluster(self.kubeconfig)

    @property
    def env(self) -> dict[str, str]:
        """This process's environment, pointed at the sandbox and at no other cluster."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_SERVICE_")}
        return kept | {"KUBECONFIG": str(self.kubeconfig)}

    @property
    def pretended(self) -> list[str]:
        """What a permissive sandbox has pretended so far: a line for each thing, oldest first."""
        return launch.pretended(self._folder) or []

    def kubeconfig_for(self, user: str, groups: Iterable[str] = ()) -> Path:
        """A kubeconfig for a user who has only the rights that are bound to that name or those groups."""
        path = self._folder / f"{uuid4()}.kubeconfig"
        return credentials.write_kubeconfig(path, server=self.server, user=user, groups=groups)

    def requests(self, user: str) -> list[dict[str, Any]]:
        """That user's audit events so far, one a request, oldest first. The administrator's are not recorded."""
        log = self._folder / launch.AUDIT_LOG
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []  # the last may be half written
        events = (event for event in map(json.loads, lines) if event["user"].get("username") == user)
        return list({event["auditID"]: event for event in events}.values())  # a watch is logged at both its ends

    def restart_api_server(self) -> None:
        """Kills the API server, and returns once a new one is ready at the same address."""
        assert self._supervisor.stdin
        self._supervisor.stdin.write(RESTART)
        self._supervisor.stdin.flush()
        launch.await_ready(self._supervisor)
