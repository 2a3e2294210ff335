"""Sending requests in turn, and retrying transient failures for a limited time."""

import asyncio
import random
import time
from dataclasses import dataclass, field

from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.limiter import Limiter
from moorage.kube.refusals import Cause, classify
from moorage.kube.request import Request
from moorage.kube.wire import Wire

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0
ATTEMPTS = 8  # about 5 s of pauses
FIRST_CONTACT = 0.7  # seconds for a cluster that has never answered: more likely a wrong address than a hiccup
OUTAGE = 60.0  # seconds for a cluster that has answered: its API server may be restarting
WARM_UP = 10.0  # seconds that a server which answers may take to call itself ready
PROBE_PAUSE = 0.25
PATIENCE = 120.0  # seconds for one request in all, whatever Retry-After says

# An outage shows as no reply at all, or as a gateway's reply in place of the server's.
_SIGNS_OF_OUTAGE = (None, 502, 503, 504)
_SIGNS_OF_WARM_UP = (403, 429, 500)


def _status(error: ApiError | Unreachable) -> int | None:
    return error.status if isinstance(error, ApiError) else None


@dataclass(slots=True)
class Attempts:
    """The failures of one request, or of one watch since it last worked."""

    failures: int = 0
    faults: int = 0  # the failures that were not a 429
    since: float = field(default_factory=time.monotonic)

    def pause_after(self, error: ApiError | Unreachable, *, has_answered: bool = True) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        self.failures += 1
        self.faults += _status(error) != 429
        pause = min(FIRST_PAUSE * 2 ** min(self.failures - 1, 10), LONGEST_PAUSE) * random.uniform(0.5, 1)
        if isinstance(error, ApiError):
            if not (error.status == 429 or error.status >= 500) or classify(error).cause is not Cause.TRANSIENT:
                return None
            pause += 0 if error.is_cold_cache else error.retry_after
        patience = PATIENCE if has_answered or _status(error) else FIRST_CONTACT
        return pause if self.faults < ATTEMPTS and time.monotonic() + pause < self.since + patience else None


class Transport:
    def __init__(self, wire: Wire, *, concurrency: int) -> None:
        self.wire = wire
        self.limiter = Limiter(concurrency)
        self._down_since: float | None = None
        self._probe: asyncio.Task[Unreachable | None] | None = None

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        await self.wire.close()

    async def send(self, request: Request, *, priority: int = 0) -> bytes:
        ticket, attempts = self.limiter.ticket(priority), None
        while True:
            cuts = await self.limiter.acquire(ticket)
            attempts = attempts or Attempts()  # time in the queue is not the server's fault
            try:
                await self.server_is_back()
                try:
                    reply = await self.wire.send(request)
                except (ApiError, Unreachable) as error:
                    if isinstance(error, ApiError) and error.status == 429 and not error.is_cold_cache:
                        self.limiter.back_off(cuts)
                    await self.pause_or_raise(error, attempts)  # keeping the slot, or the queue would rush in
                else:
                    self.limiter.recover()
                    return reply
            finally:
                self.limiter.release()

    async def pause_or_raise(self, error: ApiError | Unreachable, attempts: Attempts) -> None:
        pause = attempts.pause_after(error, has_answered=self.wire.has_answered)
        if pause is None:
            raise error
        if self.wire.has_answered and _status(error) in _SIGNS_OF_OUTAGE:
            self.doubt_server()
        await asyncio.sleep(pause)

    def doubt_server(self) -> None:
        """Send nothing more until the server says that it is ready."""
        self._down_since = self._down_since or time.monotonic()

    async def server_is_back(self) -> None:
        """After a sign of an outage, hold everything until the server is ready again, with one probe for all.

        An API server that is still starting answers wrongly: it forbids what its roles allow, and omits custom kinds.
        """
        if self._down_since is None:
            return
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._until_ready(self._down_since + OUTAGE))
        if failure := await asyncio.shield(self._probe):
            raise Unreachable(f"{failure}; gave up after {OUTAGE:g} s")

    async def _until_ready(self, deadline: float) -> Unreachable | None:
        warm_by = None
        while True:
            try:
                await self.wire.send(Request("GET", "/readyz"), silence=WARM_UP)
                break
            except (ApiError, Unreachable) as error:
                if _status(error) in _SIGNS_OF_OUTAGE:
                    if time.monotonic() > deadline:
                        return Unreachable(str(error))
                else:
                    warm_by = warm_by or time.monotonic() + WARM_UP
                    if _status(error) not in _SIGNS_OF_WARM_UP or time.monotonic() > warm_by:
                        break
            await asyncio.sleep(PROBE_PAUSE)
        self._down_since = None
        return None
