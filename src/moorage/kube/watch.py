"""Following a collection: a list, then every change, resuming by itself."""

import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec

from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.limiter import URGENT
from moorage.kube.listing import Selection, identified, list_all
from moorage.kube.transport import Attempts, Transport
from moorage.manifest.definition import Json, dig

# The server is asked to end each stream after 20 to 30 s, so a longer silence means a dead connection.
STREAM_SECONDS = (20, 30)
SILENCE_MARGIN = 5.0
HEALTHY_AFTER = 1.0  # a stream that ends sooner, with nothing said, counts as a failure


@dataclass(frozen=True, slots=True)
class Listed:
    """Everything that exists now. It replaces all that was known: what is not in it is gone."""

    items: list[Json] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Changed:
    """One object as it is now, or as it last was."""

    object: Json = field(repr=False)
    deleted: bool = False


class _Event(msgspec.Struct):
    type: str
    object: Json


async def follow(transport: Transport, selection: Selection) -> AsyncGenerator[Listed | Changed]:
    """Never ends, except by raising."""
    attempts, version = Attempts(), None
    while True:
        if version is None:
            items, version = await list_all(transport, selection, priority=URGENT)
            yield Listed(items)
        await transport.server_is_back()
        try:
            async with aclosing(_stream(transport, selection, version)) as events:
                async for event in events:
                    attempts, version = Attempts(), dig(event.object, "metadata", "resourceVersion") or version
                    if event.type != "BOOKMARK":
                        yield Changed(identified(event.object, selection.resource), event.type == "DELETED")
            attempts = Attempts()
        except (ApiError, Unreachable) as error:
            if not attempts.failures:
                attempts = Attempts()  # patience counts from the first failure, not from the last event
            if isinstance(error, ApiError) and _needs_list(error):
                version, error = None, ApiError(500, error.reason, error.message)  # paced and bounded like a fault
            await transport.pause_or_raise(error, attempts)


def _needs_list(error: ApiError) -> bool:
    """Whether the version to resume from is too old, or is ahead of a server that was restored from a backup."""
    return error.status == 410 or any(cause.get("reason") == "ResourceVersionTooLarge" for cause in error.causes)


async def _stream(transport: Transport, selection: Selection, version: str) -> AsyncGenerator[_Event]:
    seconds = random.randint(*STREAM_SECONDS)
    request = selection.request(
        "PartialObjectMetadata",
        {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds},
    )
    broken = f"the watch on {transport.wire.access.server}{request.path} keeps breaking off"
    healthy_from = time.monotonic() + HEALTHY_AFTER
    async with aclosing(transport.wire.lines(request, silence=seconds + SILENCE_MARGIN)) as lines:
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
