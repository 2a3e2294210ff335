"""Reading a collection, page by page."""

from dataclasses import dataclass

import msgspec

from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.request import Request, accepting, collection_path
from moorage.kube.transport import Transport
from moorage.manifest.definition import Json

PAGE = 5000  # far above kubectl's 500, because each page costs a round trip


@dataclass(frozen=True, slots=True)
class Selection:
    """Some objects of one resource. An empty namespace means all of them."""

    resource: Resource
    namespace: str
    labels: str
    fields: str
    metadata_only: bool

    def request(self, shape: str, query: dict[str, str | int]) -> Request:
        return Request(
            "GET",
            collection_path(self.resource, self.namespace),
            {"labelSelector": self.labels, "fieldSelector": self.fields, **query},
            accept=accepting(shape, metadata_only=self.metadata_only),
        )


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    items: list[Json] | None
    metadata: _Position = msgspec.field(default_factory=_Position)


def identified(body: Json, resource: Resource) -> Json:
    """Fill in the real kind: list items have none, and metadata-only objects have a stand-in."""
    body["apiVersion"], body["kind"] = resource.api_version, resource.kind
    return body


async def list_all(transport: Transport, selection: Selection, *, priority: int) -> tuple[list[Json], str]:
    """One consistent snapshot, and the resourceVersion to watch from."""
    try:
        return await _pages(transport, selection, size=PAGE, priority=priority)
    except ApiError as error:
        if error.status != 410:
            raise
    return await _pages(transport, selection, size=0, priority=priority)  # a list in one piece cannot expire


async def _pages(transport: Transport, selection: Selection, *, size: int, priority: int) -> tuple[list[Json], str]:
    items: list[Json] = []
    token = ""
    while True:
        request = selection.request("PartialObjectMetadataList", {"limit": size, "continue": token})
        reply = await transport.send(request, priority=priority)
        try:
            page = msgspec.json.decode(reply, type=_Page)
        except ValueError as error:
            raise ClusterError(f"the reply to {request} is not a Kubernetes list: {error}") from None
        items += (identified(item, selection.resource) for item in page.items or ())
        if not (token := page.metadata.next_page):
            return items, page.metadata.resource_version
