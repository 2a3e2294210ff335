"""Following live objects by watch: one watch for each kind, started when it is first needed."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.ssa.ownership import uid_of
from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.refusals import Cause, classify
from moorage.kube.watch import Listed
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref

LOOK_AGAIN = 2.0  # seconds until a GET of an object that the watch lacks, which may be unlabelled or already gone


class Seen(NamedTuple):
    object: Json
    deleted: bool = False


class Topic(NamedTuple):
    resource: Resource
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False


class Informer:
    """Keeps the latest state that one watch saw of each object, deleted ones included."""

    def __init__(self, context: Context, topic: Topic, namespace: str, news: asyncio.Event) -> None:
        self._news = news
        self.seen: dict[Ref, Seen] = {}
        self.error: ClusterError | None = None
        self.synced = asyncio.Event()
        self._waiters: dict[Ref, asyncio.Event] = {}
        context.tasks.spawn(self._follow(context, topic, namespace))

    @property
    def is_forbidden(self) -> bool:
        return self.error is not None and classify(self.error).cause is Cause.FORBIDDEN

    def present(self) -> list[Json]:
        return [seen.object for seen in self.seen.values() if not seen.deleted]

    async def news_of(self, ref: Ref, patience: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._waiters.setdefault(ref, asyncio.Event()).wait()

    async def _follow(self, context: Context, topic: Topic, namespace: str) -> None:
        events = context.client.watch(
            topic.resource, namespace, labels=topic.labels, fields=topic.fields, metadata_only=topic.metadata_only
        )
        try:
            async for event in events:
                self._news.set()
                if isinstance(event, Listed):
                    self.seen = {Ref.of(item): Seen(item) for item in event.items}
                    self._wake_all()
                else:
                    self.seen[ref := Ref.of(event.object)] = Seen(event.object, event.deleted)
                    if waiter := self._waiters.pop(ref, None):
                        waiter.set()
        except ClusterError as error:
            self.error = error
            self._wake_all()

    def _wake_all(self) -> None:
        self.synced.set()
        while self._waiters:
            self._waiters.popitem()[1].set()


class Informers:
    def __init__(self, context: Context, namespaces: Collection[str], news: asyncio.Event | None = None) -> None:
        self._news = news or asyncio.Event()  # set at each event of any watch
        self._context = context
        self._cluster_wide = len(set(namespaces) - {""}) > 1
        self._informers: dict[tuple[Topic, str], Informer] = {}
        self._looked: dict[Ref, float] = {}

    def members(self, resource: Resource, *, metadata_only: bool = False) -> Topic:
        return Topic(resource, self._context.members_selector, metadata_only=metadata_only)

    async def of(self, topic: Topic, namespace: str) -> Informer:
        """A watch that covers the namespace, once it has listed. One that has failed is started again."""
        scope = "" if self._cluster_wide else namespace
        informer = self._informers.get((topic, scope))
        if informer and informer.is_forbidden:
            informer = self._informers.get((topic, scope := namespace))
        if not informer or (informer.error and not informer.is_forbidden):
            informer = self._informers[topic, scope] = Informer(self._context, topic, scope, self._news)
        await informer.synced.wait()
        if informer.is_forbidden and scope != namespace:
            return await self.of(topic, namespace)
        if informer.error:
            raise informer.error
        return informer

    async def after(self, topic: Topic, live: Json, patience: float) -> Seen:
        """The object as soon as it is newer than `live`, or else as it was once `patience` has run out."""
        ref = Ref.of(live)
        informer = await self.of(topic, ref.namespace)
        if not _is_newer(informer.seen.get(ref), live):
            await informer.news_of(ref, patience)
        seen = informer.seen.get(ref)
        if seen is None or (seen.deleted and uid_of(seen.object) != uid_of(live)):
            now = self._context.clock.now()
            if now - self._looked.setdefault(ref, now) >= LOOK_AGAIN:
                self._looked[ref] = now
                return await self._fetch(topic, live)
        if seen is None or not _is_newer(seen, live):
            return Seen(live)
        return seen if uid_of(seen.object) == uid_of(live) else Seen(live, deleted=True)

    async def until_gone(self, resource: Resource, live: Json) -> Json | None:
        """Wait a while for the object to go. Return it if it is still there."""
        ref = Ref.of(live)
        topic = self.members(resource, metadata_only=ref.group_kind != kinds.NAMESPACE)  # its status lists its contents
        with suppress(ClusterError):  # the kind may be gone too, or not ours to watch; the GET tells
            informer = await self.of(topic, ref.namespace)
            if (seen := informer.seen.get(ref)) and not seen.deleted:
                seen = await self.after(topic, live, LOOK_AGAIN)
                if not seen.deleted:
                    return seen.object
        seen = await self._fetch(topic, live)  # losing our label also looks like a deletion to the watch
        if seen.deleted:
            return None
        await asyncio.sleep(LOOK_AGAIN / 2)
        return seen.object

    async def _fetch(self, topic: Topic, live: Json) -> Seen:
        ref = Ref.of(live)
        now = await self._context.client.get(topic.resource, ref.namespace, ref.name, metadata_only=topic.metadata_only)
        return Seen(now) if now and uid_of(now) == uid_of(live) else Seen(live, deleted=True)


def _is_newer(seen: Seen | None, live: Json) -> bool:
    """Whether the watch has a newer state than `live`. A watch may lag behind the reply to our own write."""
    if seen is None:
        return False
    if seen.deleted and uid_of(seen.object) == uid_of(live):
        return True
    theirs, ours = (str(o["metadata"].get("resourceVersion", "")) for o in (seen.object, live))
    if theirs == ours:
        return "status" in seen.object and "status" not in live  # ours was read as metadata only
    return (len(theirs), theirs) > (len(ours), ours)  # decimal numbers of any size
