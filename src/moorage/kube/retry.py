"""What callers do about a refusal: wait for it to pass, or do without."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorage.errors import ClusterError
from moorage.kube.refusals import Cause, classify

T = TypeVar("T")
U = TypeVar("U")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
NOT_FOUND_FOR = 20.0  # a new kind or Role is known everywhere within moments, so a 404 that lasts is real


async def retry(attempt: Callable[[], Awaitable[T]], on_refusal: Callable[[ClusterError], object] | None = None) -> T:
    """Repeat the attempt through transient refusals, with backoff, until the caller's deadline."""
    pause, began = FIRST_PAUSE, time.monotonic()
    while True:
        try:
            return await attempt()
        except ClusterError as error:
            refusal = classify(error)
            lasting = refusal.cause is Cause.NOT_FOUND and time.monotonic() - began > NOT_FOUND_FOR
            if lasting or not refusal.is_transient:
                raise
            if on_refusal:
                on_refusal(error)
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, LONGEST_PAUSE)


async def unless_forbidden(read: Awaitable[T], otherwise: U) -> T | U:
    """The result of the read, or `otherwise` if the account lacks the right. Any other failure is raised."""
    try:
        return await read
    except ClusterError as error:
        if classify(error).cause is Cause.FORBIDDEN:
            return otherwise
        raise
