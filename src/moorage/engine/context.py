"""The context that every step of one command on one release is handed."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from moorage.engine.events import Event, Listener, Notice, Progressed
from moorage.engine.mapper import Mapper
from moorage.engine.options import Options
from moorage.engine.redact import Redactor
from moorage.engine.results import Command, Outcome, Result
from moorage.errors import ClusterError, MoorageError, attributed_to, causes_of
from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.kube.errors import ApiError
from moorage.manifest.definition import Ref
from moorage.messages import Message
from moorage.release.applyset import PART_OF, Release, check_names
from moorage.release.lock import Lock, LockError
from moorage.release.store import Store
from moorage.sources.fetch.fetcher import Fetcher

T = TypeVar("T")


class Clock:
    """Counts the seconds since the command began."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stop the clock meanwhile, such as while the user answers a question."""
        stopped = time.monotonic()
        try:
            yield
        finally:
            self._began += time.monotonic() - stopped


class Events:
    """Sends events to the listener. In a project, each event names its release and kubeconfig context."""

    def __init__(self, listener: Listener | None, redactor: Redactor, release: str = "", context: str = "") -> None:
        self.warnings: dict[Message, None] = {}
        self.release, self.context = release, context
        self._listener, self._redactor = listener, redactor

    def emit(self, event: Event) -> None:
        if self._listener:
            if (self.release or self.context) and isinstance(event, Progressed | Notice):
                event = replace(event, release=self.release, context=self.context)
            self._listener(event)

    def warn(self, *messages: Message) -> None:
        for message in (each.changed(self._redactor.text) for each in messages):
            if message not in self.warnings:
                self.warnings[message] = None
                self.emit(Notice(message, warning=True))


class Tasks:
    """Background tasks, which end with the command at the latest. A task's error matters only to whoever awaits it."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._once: dict[object, asyncio.Task[Any]] = {}

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def gather(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return await asyncio.gather(*map(self.spawn, works))

    async def gather_releases(self, works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Like `gather`, but all the work is finished first, so that an error has every release's cause."""
        await asyncio.gather(*(tasks := list(map(self.spawn, works))), return_exceptions=True)
        if errors := [error for task in tasks if isinstance(error := task.exception(), MoorageError)]:
            errors[0].by_release = causes_of(errors)
        return [task.result() for task in tasks]

    async def once(self, key: object, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do the work once for each key, and share its result, such as among the releases of a project."""
        if key not in self._once:
            self._once[key] = self.spawn(work())
        found: T = await asyncio.shield(self._once[key])
        return found

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()


@dataclass(frozen=True)
class Context:
    client: Client  # refuses every write, unless the context is `holding` the lock
    unfenced: Client  # for the lock itself, and the Namespace that it needs
    release: Release
    options: Options
    mapper: Mapper
    redactor: Redactor
    events: Events
    clock: Clock
    tasks: Tasks
    fetcher: Fetcher
    in_project: bool = False  # the command may be about other releases too
    name: str = ""  # the release's name in its project, which commands and results use; `release` has the cluster's
    controller: Ref | None = None  # the Application, Kustomization or HelmRelease that the release was read from
    is_controlled: bool = False  # that controller deploys the release, so a plan says what it will do
    looked_up: set[str] = field(default_factory=set)  # the paths of the objects and lists that its charts asked for

    @property
    def store(self) -> Store:
        return Store(self.client, self.release.name, self.release.namespace)

    @property
    def members_selector(self) -> str:
        """The label selector for members. In a project it matches all releases, which share their lists and watches."""
        return PART_OF if self.in_project else f"{PART_OF}={self.release.id}"

    def for_release(self, name: str, release_name: str, options: Options) -> "Context":
        """Return a context for one release, which shares all but its options and events with this one."""
        release = Release(self.release.server, options.namespace or self.unfenced.namespace, release_name)
        check_names(release_name, release.namespace)
        events = Events(options.on_event, self.redactor, name if self.in_project else "", self.events.context)
        return replace(self, name=name, release=release, options=options, events=events, looked_up=set())

    def holding(self, lock: Lock) -> "Context":
        return replace(self, client=self.unfenced.fenced(lock.check))

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Limit a step before the execution, such as rendering or observing, to the timeout."""
        try:
            async with asyncio.timeout(self.options.timeout):
                yield
        except TimeoutError:
            raise ClusterError(
                f"timed out after {self.options.timeout:g} s while reading the sources and {self.release.server}; "
                "nothing was changed"
            ) from None

    def result(self, command: Command, objects: Iterable[Outcome], **fields: Any) -> Result:
        """Make the release's result from outcomes that are already redacted."""
        fields["warnings"] = list(self.events.warnings)
        if not self.events.release:  # a project's releases share a client, so its warnings are the project's
            fields["warnings"] += self.client.warnings
        fields |= {"context": self.events.context, "controller": self.controller if self.is_controlled else None}
        fields |= {key: tuple(map(self.redactor.text, fields[key])) for key in fields.keys() & {"warnings", "notes"}}
        fields["error"] = self.redactor.text(fields.get("error", ""))
        name, (server, namespace, fields["release_name"]) = self.name, self.release
        return Result(command, tuple(objects), name, namespace, server=server, seconds=self.clock.now(), **fields)


@asynccontextmanager
async def open_context(options: Options, kube_context: str, clock: Clock, fetcher: Fetcher) -> AsyncIterator[Context]:
    """Open a context for a cluster, which belongs to no release. `kube_context` is empty outside a project."""
    async with connect(options.cluster or Cluster(), concurrency=options.concurrency) as client:
        release = Release(client.server, options.namespace or client.namespace, "")
        redactor, tasks = Redactor(), Tasks()
        events, mapper = Events(options.on_event, redactor, context=kube_context), Mapper(client)
        fenced, in_project = client.fenced(_unlocked), bool(kube_context)
        try:
            yield Context(fenced, client, release, options, mapper, redactor, events, clock, tasks, fetcher, in_project)
        except MoorageError as error:
            if (message := redactor.text(str(error))) == str(error):
                raise
            raise (ClusterError if isinstance(error, ApiError) else type(error))(message) from None
        finally:
            fetcher.stop()
            await tasks.close()


def prefixed(place: str, error: MoorageError) -> MoorageError:
    return (ClusterError if isinstance(error, ApiError) else type(error))(f"{place}: {error}")


@contextmanager
def naming(context: Context) -> Iterator[None]:
    """Put the release's name in front of an error, if the release is part of a project."""
    try:
        yield
    except MoorageError as error:
        if not context.in_project:
            raise
        with attributed_to(context.name):
            raise prefixed(f"release {context.name}", error) from None


def _unlocked() -> None:
    raise LockError("this run does not hold the release's lock, so it cannot write; run the command again")
