"""The commands that talk to a cluster, as coroutines. `moorage` itself has them as blocking functions.

Each raises InputError or ClusterError if it stops before its first write, and otherwise returns a Result, whose
`ok` says whether the cluster reached the state. docs/library.md lists the options.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from moorage.engine import delete as deletion
from moorage.engine import intents
from moorage.engine import status as standing
from moorage.engine.deploy import deploy
from moorage.engine.events import Event, Finished, Notice
from moorage.engine.intents import Intent, SourceIntents
from moorage.engine.options import Keywords, Options
from moorage.engine.preview import preview
from moorage.engine.results import Result
from moorage.engine.session import Session, open_session
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.manifest.manifest import Manifest
from moorage.manifest.secrets import masked
from moorage.release.revision import Revision
from moorage.release.store import latest_revisions
from moorage.sources.read import aim
from moorage.sources.spec import Sources

__all__ = [
    "apply",
    "delete",
    "events",
    "history",
    "plan",
    "releases",
    "rollback",
    "run_flow",
    "show",
    "status",
    "watch",
]


async def apply(name: str, source: Manifest | Sources, **options: Unpack[Keywords]) -> Result:
    """Bring the cluster to the definitions, wait until they are ready, and prune what is no longer defined."""
    async with _session(name, source, options) as session:
        return await deploy(session, "apply", SourceIntents(session, source).apply)


async def plan(name: str, source: Manifest | Sources, **options: Unpack[Keywords]) -> Result:
    """What `apply` would do, field by field. It writes nothing."""
    async with _session(name, source, options) as session:
        return await preview(session, await SourceIntents(session, source).apply())


async def status(name: str, source: Manifest | Sources | None = None, **options: Unpack[Keywords]) -> Result:
    """Each object's state against the given definitions, or against the latest revision."""
    async with _session(name, source, options) as session:
        return await standing.status(session, await _yardstick(session, source)())


async def watch(
    name: str, source: Manifest | Sources | None = None, **options: Unpack[Keywords]
) -> AsyncIterator[Result]:
    """The status now, and again whenever it changes."""
    async with _session(name, source, options) as session:
        async for result in standing.watch(session, _yardstick(session, source)):
            yield result


async def delete(name: str, *, orphan: bool = False, hooks: bool = True, **options: Unpack[Keywords]) -> Result:
    """Remove the release's objects in reverse order or, with `orphan`, only stop managing them."""
    async with _session(name, None, options) as session:
        return await deletion.delete(session, orphan=orphan, hooks=hooks)


async def rollback(name: str, revision: int | None = None, **options: Unpack[Keywords]) -> Result:
    """Apply an earlier revision as a new one. The default is the last good one before the latest."""
    async with _session(name, None, options) as session:
        return await deploy(session, "rollback", partial(intents.rollback, session, revision))


async def run_flow(
    name: str,
    flow: str,
    source: Manifest | Sources,
    *,
    args: Mapping[str, str] | None = None,
    replicas: str | int | None = None,
    **options: Unpack[Keywords],
) -> Result:
    """Run or scale an exported flow. `replicas` is a count, or a change such as "+1" or "-2"."""
    count = None if replicas is None else str(replicas)
    async with _session(name, source, options) as session:
        return await deploy(session, "run", partial(SourceIntents(session, source).run_flow, flow, args or {}, count))


async def history(name: str, **options: Unpack[Keywords]) -> list[Revision]:
    """The revisions that the release keeps, oldest first."""
    async with _session(name, None, options) as session:
        session.record = await session.store.read()
        session.latest()
        return list(session.record.revisions)


async def show(name: str, revision: int | None = None, **options: Unpack[Keywords]) -> Manifest:
    """A revision's definitions, with Secrets' values hidden. The default is the latest."""
    async with _session(name, None, options) as session:
        session.record = await session.store.read()
        wanted = session.latest() if revision is None else intents.numbered(session, revision)
        manifest, _ = await intents.stored(session, wanted)
        return Manifest(definition.with_body(masked(definition.body)) for definition in manifest.definitions)


async def releases(*, all_namespaces: bool = False, **options: Unpack[Keywords]) -> list[Revision]:
    """The latest revision of each release. One that cannot be read is left out, with a Notice."""
    chosen = Options(**options)
    async with connect(chosen.cluster or Cluster()) as client:
        found, unreadable = await latest_revisions(
            client, "" if all_namespaces else chosen.namespace or client.namespace
        )
    if chosen.on_event:
        for problem in unreadable:
            chosen.on_event(Notice(problem, warning=True))
    return sorted(found, key=lambda revision: (revision.namespace, revision.release))


async def events(command: Callable[..., Awaitable[Result]], *args: Any, **options: Any) -> AsyncIterator[Event]:
    """Run a command, such as `apply`, as a stream of events. The last is Finished; closing the stream stops the run."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    running = asyncio.ensure_future(command(*args, **options, on_event=queue.put_nowait))
    running.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            if not isinstance(event, Finished):
                yield event
        yield Finished(await running)
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def _yardstick(session: Session, source: Manifest | Sources | None) -> Callable[[], Awaitable[Intent]]:
    return partial(intents.recorded, session) if source is None else SourceIntents(session, source).status


@asynccontextmanager
async def _session(name: str, source: Manifest | Sources | None, keywords: Keywords) -> AsyncIterator[Session]:
    options = Options(**keywords)
    if isinstance(source, Sources):
        cluster, namespace = await asyncio.to_thread(aim, source, options.cluster or Cluster())
        options = replace(options, cluster=cluster, namespace=options.namespace or namespace)
    async with open_session(name, options) as session:
        yield session
