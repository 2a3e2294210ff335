"""One command's connection to one release: what the cluster serves, what it remembers, and whom to tell."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from moorage.engine.events import Event, Notice
from moorage.engine.options import Options
from moorage.engine.results import Command, Outcome, Result
from moorage.engine.scrubber import Scrubber
from moorage.errors import NoSuchReleaseError
from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.kube.discovery import Discovery
from moorage.release.record import Record
from moorage.release.revision import Revision
from moorage.release.store import Store

T = TypeVar("T")


class Session:
    discovery: Discovery  # both are set by refresh()
    record: Record

    def __init__(self, client: Client, name: str, namespace: str, options: Options) -> None:
        self.client, self.name, self.namespace, self.options = client, name, namespace, options
        self.store = Store(client, name, namespace)
        self.warnings: dict[str, None] = {}
        self.scrub = Scrubber()
        self._began = time.monotonic()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def refresh(self) -> None:
        self.discovery, self.record = await asyncio.gather(
            self.spawn(self.client.discover()), self.spawn(self.store.read())
        )

    def latest(self) -> Revision:
        if self.record.latest is None:
            raise self.no_such_release()
        return self.record.latest

    def no_such_release(self) -> NoSuchReleaseError:
        return NoSuchReleaseError(
            f"there is no release {self.name} in namespace {self.namespace}; `moorage list -A` shows those there are"
        )

    def result(self, command: Command, objects: Iterable[Outcome], **fields: Any) -> Result:
        fields["warnings"] = (*self.warnings, *map(self.scrub, self.client.warnings))
        return Result(
            command, tuple(objects), self.name, self.namespace, server=self.client.server, seconds=self.now(), **fields
        )

    def now(self) -> float:
        return time.monotonic() - self._began

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For time that is the user's, not the run's."""
        stopped = time.monotonic()
        try:
            yield
        finally:
            self._began += time.monotonic() - stopped

    def deadline(self) -> float:
        """When the timeout would end if it began now, on the loop's clock."""
        return asyncio.get_running_loop().time() + self.options.timeout

    def emit(self, event: Event) -> None:
        if self.options.on_event:
            self.options.on_event(event)

    def warn(self, message: str) -> None:
        if (message := self.scrub(message)) not in self.warnings:
            self.warnings[message] = None
            self.emit(Notice(message, warning=True))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that ends with the session at the latest. Its error matters only to whoever awaits it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def together(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return await asyncio.gather(*map(self.spawn, works))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()


@asynccontextmanager
async def open_session(name: str, options: Options) -> AsyncIterator[Session]:
    async with connect(options.cluster or Cluster(), concurrency=options.concurrency) as client:
        session = Session(client, name, options.namespace or client.namespace, options)
        try:
            yield session
        finally:
            await session.close()
