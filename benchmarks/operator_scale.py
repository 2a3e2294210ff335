"""How the operator's time, memory and writes grow with the number of Installs. It reads /proc, so it needs Linux."""

import asyncio
import os
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

import moorage
from benchmarks.operator_load import CALM_SECONDS, objects, peak_megabytes, processor_seconds
from benchmarks.suites import Setup
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.client import Client, connect
from moorage.kube.watch import Listed
from moorage.operator.install import Install
from moorage.sandbox import Sandbox
from tests.operator.running import Operator, Process, Tenant
from tests.operator.server import Server

PER_NAMESPACE = 10
PATIENCE = 3600
REPOSITORY = "apps.git"


class Row(NamedTuple):
    installs: int
    seconds: float  # from the operator's start until all are Ready
    processor: float  # the operator's and its children's, until then
    fetches: int  # requests to the git server, until then
    writes: int  # from then on, through one more reading of every source
    megabytes: float


def installs(setup: Setup) -> None:
    """The operator with 200 Installs of 10 objects, then 1,000; half read one git repository, half a ConfigMap each"""
    print("".join(f"{title:>11}" for title in Row._fields))
    small = _measure(setup.sized(200))
    large = _measure(small.installs * 5)
    print(
        f"five times as many take {large.seconds / small.seconds:.1f}× as long, "
        f"and {large.processor / small.processor:.1f}× the processor time"
    )


def _measure(count: int) -> Row:
    with (
        Sandbox() as sandbox,
        TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        Operator(sandbox, folder, "moorage-system", "scale", allow_git=(server.url,)) as operator,
    ):
        row = asyncio.run(asyncio.wait_for(_run(operator, server, count), PATIENCE))
    print("".join(f"{figure:>11,.0f}" for figure in row) + f"   load average {os.getloadavg()[0]:.1f}")
    return row


async def _run(operator: Operator, server: Server, count: int) -> Row:
    await operator.prepare()
    async with connect(operator.sandbox.cluster) as client:
        await _create(client, operator.shard, server, count)
        process = operator.start()
        observing = asyncio.create_task(_observe(client, operator, process, server, count))
        while not (await asyncio.wait([observing], timeout=1))[0]:
            if process.popen.poll() is not None:  # on an overloaded machine it can lose its Lease
                raise RuntimeError(f"the operator exited:\n{process.log.read_text()[-1000:]}")
        return observing.result()


async def _observe(client: Client, operator: Operator, process: Process, server: Server, count: int) -> Row:
    began = perf_counter()
    await _all_ready(client, count)
    seconds, processor, fetches = perf_counter() - began, processor_seconds(process), len(server.asked)

    await asyncio.sleep(CALM_SECONDS)  # an Event follows its status
    before = len(operator.writes())
    await _read_sources_again(client, process)
    await asyncio.sleep(CALM_SECONDS)
    return Row(count, seconds, processor, fetches, len(operator.writes()) - before, peak_megabytes(process))


async def _create(client: Client, shard: str, server: Server, count: int) -> None:
    names = [f"app-{number}" for number in range(PER_NAMESPACE)]
    server.commit(REPOSITORY, {f"{name}/all.yaml": moorage.to_yaml(objects(name)) for name in names})

    async def fill(first: int) -> None:
        tenant = await Tenant.create(client, f"tenant-{first}", shard)
        for number, name in enumerate(names[: count - first]):
            if number % 2:
                await tenant.install(name=name, source={"git": {"url": f"{server.url}/{REPOSITORY}", "path": name}})
            else:
                await tenant.install(*objects(name), name=name)

    await asyncio.gather(*map(fill, range(0, count, PER_NAMESPACE)))


async def _all_ready(client: Client, count: int) -> None:
    ready = {}
    async with aclosing(client.watch(INSTALLS)) as changes:
        async for change in changes:
            bodies = change.items if isinstance(change, Listed) else [change.object]
            ready |= {install.key: install.is_ready for install in map(Install, bodies)}
            if sum(ready.values()) == count:
                return


async def _read_sources_again(client: Client, process: Process) -> None:
    """A new annotation does what the interval would, without the five minutes' wait."""
    keys = [Install(body).key for body in await client.list(INSTALLS)]
    wanted = await _syncs(process) + len(keys)
    nudge = {"metadata": {"annotations": {"example.com/again": "true"}}}
    await asyncio.gather(*(client.patch(INSTALLS, *key, nudge) for key in keys))
    while await _syncs(process) < wanted or await process.metric("moorage_queued"):
        await asyncio.sleep(2)


async def _syncs(process: Process) -> float:
    families = text_string_to_metric_families((await process.get("/metrics"))[1])
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == "moorage_reconciles_total" and s.labels["kind"] == "sync")
