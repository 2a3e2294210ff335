"""A bound on how many reconciles are at work. One that only waits is not at work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from moorage.operator import metrics

IDLE_AFTER = 1.0  # seconds with no sign of progress: it is waiting for a download, a lock or a pod
LONGEST_HOLD = 10.0


class Pool:
    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Callable[[], None]]:
        """Wait for a slot. The block keeps it by calling what this yields; otherwise it goes on without one."""
        with metrics.QUEUED.track_inprogress():
            await self._free.acquire()
        loop = asyncio.get_running_loop()
        began = active = loop.time()

        def on_progress() -> None:
            nonlocal active
            active = loop.time()

        async def keep() -> None:
            while (left := min(active + IDLE_AFTER, began + LONGEST_HOLD) - loop.time()) > 0:
                await asyncio.sleep(left)

        keeping = asyncio.create_task(keep())
        keeping.add_done_callback(lambda _: self._free.release())
        try:
            yield on_progress
        finally:
            keeping.cancel()
