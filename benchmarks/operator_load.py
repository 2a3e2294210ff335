"""The operator under load: how soon Installs settle, in how much memory, and how soon drift is repaired."""

import asyncio
import os
import random
import statistics
import time
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.engine.observe.installs import INSTALLS
from moorage.kube.client import connect
from moorage.kube.resources import CONFIG_MAPS
from moorage.kube.watch import Listed
from moorage.manifest.definition import Json
from moorage.operator.install import Install
from moorage.sandbox import Sandbox
from tests.builders import config_map, secret, service, workload
from tests.operator.running import Operator, Process, Tenant

DRIFTS = 20
CALM_SECONDS = 10
PATIENCE = 600


def objects(name: str) -> list[Json]:
    maps = [config_map(f"{name}-{number}", colour="red") for number in range(6)]
    return [*maps, secret(f"{name}-a", key="a"), secret(f"{name}-b", key="b"), service(name), workload(name)]


def measure(count: int, *, per_namespace: int) -> None:
    with (
        Sandbox() as sandbox,
        TemporaryDirectory() as folder,
        Operator(sandbox, folder, "moorage-system", "load") as operator,
    ):
        asyncio.run(asyncio.wait_for(_load(operator, count, per_namespace), PATIENCE))
    print(f"load average {os.getloadavg()[0]:.1f}")


async def _load(operator: Operator, count: int, per_namespace: int) -> None:
    await operator.prepare()
    async with connect(operator.sandbox.cluster) as client:
        names = [f"tenant-{number}" for number in range(-(-count // per_namespace))]
        tenants = await asyncio.gather(*(Tenant.create(client, name, operator.shard) for name in names))
        installs = [(tenants[number // per_namespace], f"app-{number}") for number in range(count)]
        await asyncio.gather(*(tenant.install(*objects(name), name=name) for tenant, name in installs))

        began, process, ready = time.perf_counter(), operator.start(), set()
        async with aclosing(client.watch(INSTALLS)) as changes:
            async for change in changes:
                bodies = change.items if isinstance(change, Listed) else [change.object]
                ready |= {install.key for install in map(Install, bodies) if install.is_ready}
                if len(ready) == count:
                    break
        seconds, busy = time.perf_counter() - began, await process.metric("process_cpu_seconds_total")
        print(f"{count} Installs in {len(tenants)} namespaces are ready {seconds:.1f} s after the operator's start")
        print(f"it used {busy:.1f} s of CPU, and keeps {await process.metric('moorage_watches'):.0f} watches")

        repairs = [await _repair(*each) for each in random.Random(0).sample(installs, min(DRIFTS, count))]
        print(f"drift is repaired in {statistics.median(repairs):.2f} s; the slowest took {max(repairs):.2f} s")

        await asyncio.sleep(CALM_SECONDS)
        before = len(operator.writes())
        await asyncio.sleep(CALM_SECONDS)
        print(f"{len(operator.writes()) - before} writes in {CALM_SECONDS} s once settled, besides the Lease")
        print(f"at most {peak_megabytes(process):.0f} MB resident")


async def _repair(tenant: Tenant, name: str) -> float:
    began = time.perf_counter()
    edit = {"data": {"colour": "green"}}
    await tenant.client.patch(CONFIG_MAPS, tenant.namespace, f"{name}-0", edit, manager="kubectl-edit")
    await tenant.has(f"{name}-0", colour="red")
    return time.perf_counter() - began


def peak_megabytes(process: Process) -> float:
    """From /proc, since the figure that `wait4` gives includes the benchmark's own size at the fork."""
    return int(Path(f"/proc/{process.popen.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def processor_seconds(process: Process) -> float:
    """With those of its children."""
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
