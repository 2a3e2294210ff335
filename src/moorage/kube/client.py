"""Kubernetes' verbs over plain dictionaries."""

import asyncio
import builtins
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Unpack

import msgspec

from moorage.errors import ClusterError, InputError
from moorage.kube.cluster import Cluster
from moorage.kube.config import resolve
from moorage.kube.discovery import ACCEPT, PATHS, Discovery, Resource, parse_discovery
from moorage.kube.errors import ApiError
from moorage.kube.fence import Fenced
from moorage.kube.limiter import URGENT
from moorage.kube.refusals import Cause, classify
from moorage.kube.request import APPLY, Request, accepting, collection_path, object_path
from moorage.kube.resources import PODS, SELF_REVIEWS
from moorage.kube.transport import Transport
from moorage.kube.watch import Changed, Filters, Listed, Selection
from moorage.kube.wire import Wire
from moorage.manifest.definition import Json, dig
from moorage.messages import Message

LOG_SECONDS = 3.0  # logs only decorate a message, so a node that doesn't answer must not hold it up
LOG_BYTES = 64 * 1024


@asynccontextmanager
async def connect(cluster: Cluster, concurrency: int = 64) -> AsyncIterator["Client"]:
    """A client with at most `concurrency` requests in flight. Nothing is sent until the first call."""
    if concurrency < 1:
        raise InputError(f"concurrency must be at least 1, not {concurrency}")
    transport = Transport(Wire(resolve(cluster)), concurrency=concurrency)
    try:
        yield Client(cluster, transport)
    finally:
        await transport.close()


def _dry_run(dry_run: bool) -> Json:
    return {"dryRun": "All"} if dry_run else {}


@lru_cache
def _apply_query(manager: str, dry_run: bool) -> Json:
    """All of a large release's writes wait for their turn at once, so they share their query."""
    return {"fieldManager": manager, "force": "true", "fieldValidation": "Strict", **_dry_run(dry_run)}


class Client:
    """Sends requests, a higher `priority` first when all slots are busy. Returned objects have apiVersion and kind.

    A request whose reply was lost is sent again, so a create or an update that succeeded may still raise a 409.
    """

    def __init__(self, cluster: Cluster, transport: Transport, fence: Callable[[], None] | None = None) -> None:
        self.cluster = cluster
        self.server = transport.wire.access.server
        self.namespace = transport.wire.access.namespace
        self._transport = transport
        self._fence = fence

    def fenced(self, check: Callable[[], None]) -> "Client":
        """A client on the same connections that calls `check` just before each attempt at a write goes to the socket.

        What `check` raises stops the write, and comes out of the call.
        """
        return Client(self.cluster, self._transport, check)

    @property
    def warnings(self) -> builtins.list[Message]:
        """The server's warnings, each once, in order of arrival."""
        return [
            Message(f"the server says of {subject}: {text}", "server-warning", subject=subject)
            for text, subject in self._transport.wire.warnings.items()
        ]

    async def discover(self, *, complete: bool = False) -> Discovery:
        """Read the served kinds. `complete` first waits until the server is ready, as a starting one omits CRDs."""
        if complete:
            self._transport.doubt_server()
        requests = [Request("GET", path, accept=f"{ACCEPT},application/json") for path in PATHS]
        sending = [asyncio.create_task(self._transport.send(each, priority=URGENT)) for each in requests]
        try:
            return parse_discovery(await asyncio.gather(*sending))
        except ValueError:
            raise ClusterError(f"{self.server} is not the API server of Kubernetes 1.27 or later") from None
        finally:
            for task in sending:
                task.cancel()

    async def get(
        self, resource: Resource, namespace: str, name: str, *, metadata_only: bool = False, priority: int = 0
    ) -> Json | None:
        accept = accepting("PartialObjectMetadata", metadata_only=metadata_only)
        request = Request("GET", self._path(resource, namespace, name), accept=accept)
        return await self._if_found(request, resource, priority)

    async def list(self, resource: Resource, namespace: str = "", **only: Unpack[Filters]) -> builtins.list[Json]:
        items, _ = await Selection(self._transport, resource, namespace, **only).snapshot()
        return items

    def watch(
        self, resource: Resource, namespace: str = "", **only: Unpack[Filters]
    ) -> AsyncGenerator[Listed | Changed]:
        """Yield `Listed`, then each `Changed`, and `Listed` again after a gap. Raises when the watch cannot go on."""
        return Selection(self._transport, resource, namespace, **only).follow()

    def apply(
        self,
        resource: Resource,
        body: Json,
        *,
        manager: str,
        dry_run: bool = False,
        metadata_only: bool = False,
        priority: int = 0,
    ) -> Coroutine[None, None, Json]:
        """Server-side apply, taking fields from other managers and refusing unknown ones."""
        accept = accepting("PartialObjectMetadata", metadata_only=metadata_only)
        request = Request("PATCH", self._path_of(resource, body), _apply_query(manager, dry_run), body, APPLY, accept)
        return self._object(request, resource, priority)

    async def create(
        self, resource: Resource, body: Json, *, manager: str = "moorage", dry_run: bool = False, priority: int = 0
    ) -> Json:
        path = collection_path(resource, dig(body, "metadata", "namespace") or self.namespace)
        query = {"fieldManager": manager, "fieldValidation": "Strict" if dry_run else "", **_dry_run(dry_run)}
        return await self._object(Request("POST", path, query, body), resource, priority)

    async def update(
        self, resource: Resource, body: Json, *, manager: str = "moorage", subresource: str = "", priority: int = 0
    ) -> Json:
        request = Request("PUT", self._path_of(resource, body, subresource), {"fieldManager": manager}, body)
        return await self._object(request, resource, priority)

    async def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Json | builtins.list[Json],
        *,
        manager: str = "moorage",
        subresource: str = "",
        dry_run: bool = False,
        priority: int = 0,
    ) -> Json:
        """Patch an object. A mapping is sent as a merge patch, and a list as a JSON patch."""
        content_type = f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        path = self._path(resource, namespace, name, subresource)
        request = Request("PATCH", path, {"fieldManager": manager, **_dry_run(dry_run)}, patch, content_type)
        return await self._object(request, resource, priority)

    async def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        *,
        uid: str = "",
        resource_version: str = "",
        propagation: str = "Background",
        dry_run: bool = False,
        grace_seconds: int | None = None,
        priority: int = 0,
    ) -> Json | None:
        """Delete an object. Returns its last state, or only its identity, or None if it was already gone."""
        options = {
            "preconditions": {"uid": uid or None, "resourceVersion": resource_version or None},
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_seconds,
            "dryRun": ["All"] if dry_run else [],
        }
        query = _dry_run(dry_run)  # the server goes by the body, but an audit log shows only the query
        request = Request("DELETE", self._path(resource, namespace, name), query, options)
        reply = await self._if_found(request, resource, priority)
        if reply is None or dig(reply, "metadata", "name"):
            return reply
        metadata = {"name": name, "uid": dig(reply, "details", "uid") or uid}
        if resource.namespaced:
            metadata["namespace"] = namespace or self.namespace
        return resource.identify({"metadata": metadata})

    async def logs(self, namespace: str, pod: str, container: str, *, previous: bool = False, lines: int = 10) -> str:
        """A container's last log lines. The request is not retried."""
        query: Json = {"container": container, "previous": "true" if previous else "", "tailLines": lines}
        request = Request("GET", self._path(PODS, namespace, pod, "log"), query | {"limitBytes": LOG_BYTES})
        reply = await self._transport.wire.send(request, silence=LOG_SECONDS)
        return reply.decode(errors="replace")

    async def version(self) -> Json:
        return await self.read("/version")

    async def read(self, path: str) -> Json:
        """The JSON that the server has at this path."""
        return await self._json(Request("GET", path), URGENT)

    async def whoami(self) -> str:
        """The user name as the server sees it, or else as the kubeconfig has it."""
        try:
            review = await self.create(SELF_REVIEWS, SELF_REVIEWS.identify({}), priority=URGENT)
        except ApiError as error:
            if error.status == 401:
                raise
            review = {}
        access = self._transport.wire.access
        return str(dig(review, "status", "userInfo", "username") or access.user.as_user or access.user_name)

    def _path(self, resource: Resource, namespace: str, name: str, subresource: str = "") -> str:
        return object_path(resource, namespace or self.namespace, name, subresource)

    def _path_of(self, resource: Resource, body: Json, subresource: str = "") -> str:
        metadata = body["metadata"]
        return self._path(resource, metadata.get("namespace", ""), metadata.get("name", ""), subresource)

    async def _json(self, request: Request, priority: int) -> Json:
        if self._fence and request.is_write:
            request = request._replace(fence=self._fence)
        try:
            reply = await self._transport.send(request, priority=priority)
        except Fenced as stopped:
            raise stopped.error from None
        try:
            return msgspec.json.decode(reply, type=Json)
        except ValueError:
            raise ClusterError(f"{self.server} answered {request} with something that is not a JSON object") from None

    async def _object(self, request: Request, resource: Resource, priority: int) -> Json:
        return resource.identify(await self._json(request, priority))

    async def _if_found(self, request: Request, resource: Resource, priority: int) -> Json | None:
        try:
            return await self._object(request, resource, priority)
        except ApiError as error:
            if error.status == 404 and classify(error).cause is not Cause.DENIED:
                return None
            raise
