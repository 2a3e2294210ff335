"""What all of an operator's Installs share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from moorage.engine.events import Listener
from moorage.engine.options import ClusterOptions
from moorage.engine.ssa.ownership import is_terminating
from moorage.kube.client import Client, connect
from moorage.kube.resources import NAMESPACES
from moorage.operator import metrics
from moorage.operator.config import Settings
from moorage.operator.fetches import Fetches
from moorage.operator.informers import Informers
from moorage.operator.install import Install, Key
from moorage.operator.notifier import Notifier
from moorage.operator.recorder import Recorder
from moorage.operator.status import Report

REQUESTS_AT_ONCE = 8  # for one run, as each request takes a connection
IDLE_AFTER = 1.0  # seconds without progress, after which a run is waiting for a download, a lock or a pod
LONGEST_HOLD = 10.0
# On a slow server every run looks idle, and each one more makes it slower. So those that wait are bounded too, until
# they have waited so long that they must be stuck.
UNDER_WAY = 8  # for each worker
STUCK_AFTER = 60.0


class Context:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client  # has the operator's own rights, so it never touches what an Install deploys
        self.settings = settings
        self.predecessor = ""  # who last held the Lease while this process stood by
        self.recorder = Recorder(client, settings)
        self.notifier = Notifier(settings, self.recorder)
        self.informers = Informers(settings.cluster_as)
        self.fetches = Fetches(settings)
        self.running: dict[tuple[str, Key], Key] = {}  # by an Install's namespace and a release, the Install at work
        self.sync_pool = Pool(settings.workers)
        self.repair_pool = Pool(settings.workers)  # separate, so that drift never queues behind a flood of Installs

    async def report(self, install: Install, report: Report) -> None:
        """Writes the report into the status, and notifies the Install's webhooks of a change."""
        current, is_change = await self.recorder.write_status(install, report)
        if current and not self.settings.observe:
            await self.notifier.offer(current, report.overall, is_change=is_change)

    async def is_namespace_gone(self, namespace: str) -> bool:
        """Whether the namespace is gone or being deleted, and with it its records and an account's rights."""
        found = await self.client.get(NAMESPACES, "", namespace, metadata_only=True)
        return not found or is_terminating(found)

    def as_tenant(self, install: Install) -> AbstractAsyncContextManager[Client]:
        return connect(self.settings.cluster_as(install.account), concurrency=REQUESTS_AT_ONCE)

    def options(self, install: Install, on_event: Listener | None = None) -> ClusterOptions:
        """The options that every run of the engine for this Install is given."""
        return {
            "cluster": self.settings.cluster_as(install.account),
            "namespace": install.target,
            "timeout": self.settings.timeout,
            "concurrency": REQUESTS_AT_ONCE,
            "on_event": on_event,
        }


class Pool:
    """A bound on how many reconciles are at work, and a wider one on how many are under way, at work or waiting."""

    def __init__(self, count: int) -> None:
        self._free, self._room = asyncio.Semaphore(count), asyncio.Semaphore(count * UNDER_WAY)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Callable[[], None]]:
        """Waits for a slot. The block keeps it by calling the yielded function, and otherwise goes on without it."""
        with metrics.QUEUED.track_inprogress():
            await self._room.acquire()
            try:
                await self._free.acquire()
            except asyncio.CancelledError:
                self._room.release()
                raise
        loop = asyncio.get_running_loop()
        began = active = loop.time()

        def on_progress() -> None:
            nonlocal active
            active = loop.time()

        async def keep() -> None:
            while (left := min(active + IDLE_AFTER, began + LONGEST_HOLD) - loop.time()) > 0:
                await asyncio.sleep(left)

        keeping, counting = asyncio.create_task(keep()), asyncio.create_task(asyncio.sleep(STUCK_AFTER))
        counting.add_done_callback(lambda _: self._room.release())
        keeping.add_done_callback(lambda _: self._free.release())
        try:
            yield on_progress
        finally:
            keeping.cancel()
            counting.cancel()
