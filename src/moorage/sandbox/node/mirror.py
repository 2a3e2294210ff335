"""A live copy of the objects that the stand-ins need, which runs a stand-in again when something it read changes."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection

from moorage.errors import ClusterError
from moorage.kube.client import Client
from moorage.kube.discovery import Resource
from moorage.kube.resources import CRDS
from moorage.kube.watch import Listed
from moorage.manifest.crds import served_versions
from moorage.manifest.definition import Json

RETRY_SECONDS = 0.25
ANY_NAME = ""

StandIn = Callable[["View", Json], Awaitable[None]]
Topic = tuple[Resource, str, str]  # with namespace and name

log = logging.getLogger(__name__)


def place(obj: Json) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


class Mirror:
    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self.client = client
        self._tasks = tasks
        self.objects: dict[Resource, dict[str, dict[str, Json]]] = defaultdict(lambda: defaultdict(dict))
        self.readers: dict[Topic, set[asyncio.Event]] = defaultdict(set)
        self._clocks: dict[str, dict[str, float]] = {}
        self._stand_ins: dict[Resource, list[StandIn]] = {}

    def everywhere(self, resource: Resource) -> list[Json]:
        return [obj for named in self.objects[resource].values() for obj in named.values()]

    def age(self, obj: Json, clock: str) -> float:
        """Seconds on one of this object's clocks. Each starts when it is first read."""
        now = time.monotonic()
        return now - self._clocks.get(obj["metadata"]["uid"], {}).setdefault(clock, now)

    def follow(
        self, resource: Resource, stand_in: StandIn | None = None, *, metadata_only: bool = False, custom: bool = False
    ) -> None:
        """Keeps this kind's objects current, and has `stand_in` tend each. A custom kind waits for its CRD."""
        if resource not in self._stand_ins:
            self._stand_ins[resource] = []
            self._tasks.create_task(self._follow(resource, metadata_only, custom))
        if stand_in and stand_in not in self._stand_ins[resource]:
            self._stand_ins[resource].append(stand_in)
            for obj in self.everywhere(resource):
                self._tasks.create_task(self._tend((resource, *place(obj)), _uid(obj), stand_in))

    async def _follow(self, resource: Resource, metadata_only: bool, custom: bool) -> None:
        view, crd = View(self), f"{resource.plural}.{resource.group}"
        while True:
            while custom and resource.version not in served_versions(view.get(CRDS, "", crd) or {}):
                await view.change()
            try:
                async for event in self.client.watch(resource, metadata_only=metadata_only):
                    if isinstance(event, Listed):
                        listed = {place(item): item for item in event.items}
                        for key in {*map(place, self.everywhere(resource)), *listed}:
                            self._store(resource, *key, listed.get(key))
                    else:
                        self._store(resource, *place(event.object), None if event.deleted else event.object)
            except ClusterError as error:
                log.warning("watching %s: %s", resource.plural, error)
                await asyncio.sleep(RETRY_SECONDS)

    def _store(self, resource: Resource, namespace: str, name: str, new: Json | None) -> None:
        named = self.objects[resource][namespace]
        old = named.pop(name, None)
        if new:
            named[name] = new
        if _uid(old) != _uid(new):
            self._clocks.pop(_uid(old), None)
            if new:
                self._clocks[_uid(new)] = {}
                for stand_in in self._stand_ins[resource]:
                    self._tasks.create_task(self._tend((resource, namespace, name), _uid(new), stand_in))
        for topic in ((resource, namespace, name), (resource, namespace, ANY_NAME)):
            for changed in self.readers.pop(topic, ()):
                changed.set()

    async def _tend(self, topic: Topic, uid: str, stand_in: StandIn) -> None:
        view = View(self)
        while (obj := view.get(*topic)) and _uid(obj) == uid:
            try:
                await stand_in(view, obj)
            except ClusterError as error:
                log.warning("%s %s: %s", obj["kind"], "/".join(place(obj)), error)
                view.again_in(RETRY_SECONDS)
            except Exception:  # one odd object must not stop the node
                log.exception("%s %s", obj["kind"], "/".join(place(obj)))
            await view.change()


class View:
    """One reader's access to the mirror. Whatever it reads, it is woken for."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.client = mirror, mirror.client
        self._changed = asyncio.Event()

    def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        self.mirror.readers[resource, namespace, name].add(self._changed)
        return self.mirror.objects[resource][namespace].get(name)

    def all(self, resource: Resource, namespace: str) -> Collection[Json]:
        self.mirror.readers[resource, namespace, ANY_NAME].add(self._changed)
        return self.mirror.objects[resource][namespace].values()

    def again_in(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._changed.set)

    async def change(self) -> None:
        await self._changed.wait()
        self._changed.clear()


def _uid(obj: Json | None) -> str:
    return obj["metadata"]["uid"] if obj else ""
