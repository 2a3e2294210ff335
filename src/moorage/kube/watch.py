"""Reading a collection: a list, page by page, and then every change, resuming by itself."""

import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TypedDict

import msgspec

from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.limiter import URGENT
from moorage.kube.request import Request, accepting, collection_path
from moorage.kube.transport import Attempts, Transport
from moorage.manifest.definition import Json, dig

PAGE = 5000  # far above kubectl's 500, because each page costs a round trip
# The server is asked to end each stream after 20 to 30 s, so a longer silence means a dead connection.
STREAM_SECONDS = (20, 30)
SILENCE_MARGIN = 5.0
HEALTHY_AFTER = 1.0  # a stream that ends sooner, with nothing said, counts as a failure


@dataclass(frozen=True, slots=True)
class Listed:
    """All the objects that exist now. An object that was known and is not among them is gone."""

    items: list[Json] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Changed:
    """One object as it is now, or as it last was."""

    object: Json = field(repr=False)
    deleted: bool = False


class Filters(TypedDict, total=False):
    labels: str
    fields: str
    metadata_only: bool


class _Page(msgspec.Struct):
    items: list[Json] | None
    metadata: Json = {}


class _Event(msgspec.Struct):
    type: str
    object: Json


@dataclass(frozen=True, slots=True)
class Selection:
    """Some objects of one resource. An empty namespace means all of them."""

    transport: Transport
    resource: Resource
    namespace: str
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    async def snapshot(self, *, priority: int = 0) -> tuple[list[Json], str]:
        """One consistent list, and the resourceVersion to watch from."""
        try:
            return await self._pages(PAGE, priority)
        except ApiError as error:
            if error.status != 410:
                raise
        return await self._pages(0, priority)  # a list in one piece cannot expire

    async def follow(self) -> AsyncGenerator[Listed | Changed]:
        """List the objects, and then yield every change. This ends only by raising."""
        attempts, version = Attempts(), None
        while True:
            if version is None:
                items, version = await self.snapshot(priority=URGENT)
                yield Listed(items)
            await self.transport.server_is_back()
            try:
                async with aclosing(self._stream(version)) as events:
                    async for event in events:
                        attempts, version = Attempts(), dig(event.object, "metadata", "resourceVersion") or version
                        if event.type != "BOOKMARK":
                            yield Changed(self.resource.identify(event.object), event.type == "DELETED")
                attempts = Attempts()
            except (ApiError, Unreachable) as error:
                if not attempts.failures:
                    attempts = Attempts()  # patience counts from the first failure, not from the last event
                if isinstance(error, ApiError) and _needs_list(error):
                    version, error = None, ApiError(500, error.reason, error.message)  # paced and bounded like a fault
                await self.transport.pause_or_raise(error, attempts)

    async def _pages(self, size: int, priority: int) -> tuple[list[Json], str]:
        items: list[Json] = []
        token = ""
        while True:
            request = self._request("PartialObjectMetadataList", {"limit": size, "continue": token})
            reply = await self.transport.send(request, priority=priority)
            try:
                page = msgspec.json.decode(reply, type=_Page)
            except ValueError as error:
                raise ClusterError(f"the reply to {request} is not a Kubernetes list: {error}") from None
            items += map(self.resource.identify, page.items or ())
            if not (token := str(page.metadata.get("continue") or "")):
                return items, str(page.metadata.get("resourceVersion") or "")

    async def _stream(self, version: str) -> AsyncGenerator[_Event]:
        wire, seconds = self.transport.wire, random.randint(*STREAM_SECONDS)
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        request = self._request("PartialObjectMetadata", query)
        broken = f"the watch on {wire.access.server}{request.path} keeps breaking off"
        healthy_from = time.monotonic() + HEALTHY_AFTER
        async with aclosing(wire.lines(request, silence=seconds + SILENCE_MARGIN)) as lines:
            async for line in lines:
                try:
                    event = msgspec.json.decode(line, type=_Event)
                except ValueError:
                    raise Unreachable(broken) from None
                if event.type == "ERROR":
                    raise ApiError.of_status(event.object)
                healthy_from = 0
                yield event
        if time.monotonic() < healthy_from:
            raise Unreachable(broken)

    def _request(self, shape: str, query: Json) -> Request:
        query = {"labelSelector": self.labels, "fieldSelector": self.fields, **query}
        accept = accepting(shape, metadata_only=self.metadata_only)
        return Request("GET", collection_path(self.resource, self.namespace), query, accept=accept)


def _needs_list(error: ApiError) -> bool:
    """Whether the version to resume from is too old, or is ahead of a server that was restored from a backup."""
    return error.status == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in error.causes)
