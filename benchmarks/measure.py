"""Runs commands against fresh sandboxes, and counts what they cost."""

import asyncio
import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from benchmarks.relay import delayed
from moorage.kube.client import connect
from moorage.kube.discovery import Resource
from moorage.manifest.definition import Json
from moorage.sandbox import Sandbox

MOORAGE = str(Path(sys.executable).with_name("moorage"))
USER = "benchmark"
WORKLOADS = [
    Resource("apps", "v1", kind, f"{kind.lower()}s", namespaced=True)
    for kind in ("Deployment", "StatefulSet", "DaemonSet")
]
BINDINGS = Resource("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
READY_LIMIT = 600  # seconds

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    requests: Sequence[Json] = ()  # audit events

    @property
    def writes(self) -> list[Json]:
        return [
            request
            for request in self.requests
            if request["verb"] not in ("get", "list", "watch")
            and "dryRun=" not in request["requestURI"]
            and not request.get("objectRef", {}).get("resource", "").endswith("reviews")
        ]

    @property
    def refused(self) -> int:
        return sum(write["responseStatus"]["code"] >= 400 for write in self.writes)

    @property
    def watches(self) -> int:
        return sum(request["verb"] == "watch" for request in self.requests)


def timed(command: Command, env: Mapping[str, str] | None = None) -> Cost:
    """A command that fails ends the benchmark: its time would mean nothing."""
    stopwatch = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]
    done = subprocess.run([*stopwatch, *command], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not done.stdout.startswith("0 "):
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()[1:]))


@dataclass(frozen=True)
class Rig:
    sandbox: Sandbox
    env: Mapping[str, str]

    def run(self, command: Command, *, until_ready: bool = False) -> Cost:
        """With `until_ready`, the time runs on until every workload is ready, whether or not the command waits."""
        before = len(self.sandbox.requests(USER))
        cost = timed(command, self.env)
        lag = asyncio.run(self._seconds_until_ready()) if until_ready else 0
        return replace(cost, seconds=cost.seconds + lag, requests=self.sandbox.requests(USER)[before:])

    async def _seconds_until_ready(self) -> float:
        started = looked = time.perf_counter()
        async with asyncio.timeout(READY_LIMIT), connect(self.sandbox.cluster) as client:
            while [each for resource in WORKLOADS for each in await client.list(resource) if not _is_ready(each)]:
                await asyncio.sleep(0.2)
                looked = time.perf_counter()
        return looked - started


def _is_ready(workload: Json) -> bool:
    status = workload["status"]
    wanted = status.get("desiredNumberScheduled", workload["spec"].get("replicas"))
    is_seen = status.get("observedGeneration") == workload["metadata"]["generation"]
    return is_seen and status.get("numberReady", status.get("readyReplicas", 0)) >= wanted


@contextlib.contextmanager
def fresh_rig(round_trip: float, *, controllers: bool = True) -> Iterator[Rig]:
    """A new sandbox, `round_trip` seconds away, and a home with no caches in it."""
    with (
        Sandbox(controllers=controllers) as sandbox,
        delayed(urlsplit(sandbox.server).port, round_trip) as port,
        TemporaryDirectory() as home,
    ):
        asyncio.run(_grant(sandbox))
        kubeconfig = sandbox.kubeconfig_for(USER)
        if round_trip:
            kubeconfig.write_text(kubeconfig.read_text().replace(sandbox.server, f"https://127.0.0.1:{port}"))
        yield Rig(sandbox, sandbox.env | {"KUBECONFIG": str(kubeconfig), "HOME": home, "XDG_CACHE_HOME": home})


async def _grant(sandbox: Sandbox) -> None:
    # By a binding, since system:masters would be exempt from the server's flow control.
    async with connect(sandbox.cluster) as client:
        await client.create(BINDINGS, admin_binding(kind="User", name=USER))


def admin_binding(**subject: str) -> Json:
    return {
        "apiVersion": BINDINGS.api_version,
        "kind": BINDINGS.kind,
        "metadata": {"name": USER},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [subject],
    }
