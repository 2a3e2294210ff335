"""A Lease as a lock: one holder at a time, and a holder that cannot renew it is stopped before another can start."""

import asyncio
import os
import secrets
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile

from moorage.errors import ClusterError
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.limiter import URGENT
from moorage.kube.refusals import Cause, classify
from moorage.kube.resources import LEASES
from moorage.manifest.definition import Json, dig
from moorage.tasks import all_of

DURATION = 15
RENEW_EVERY = 3.0
RENEW_WITHIN = 3.0  # a renewal that hangs is given up, which leaves time for two more tries
HOLD_FOR = DURATION - 2  # so that writes in flight land before the next holder starts
# A run with many locks stretches all these times: its renewals would load the server, and any slow one would end it.
LOCKS_PER_STRETCH = 16
MOST_STRETCH = 4  # a lock is then still renewed within DURATION, which is all that an earlier moorage waits
POLL_EVERY = 0.5
CLOCK_SKEW = timedelta(minutes=2)  # a Lease older than this by our own clock is not worth watching expire

# Unlike the loop's clock, these go on while the machine sleeps.
if sys.platform == "linux":
    _now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    _now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    _now = time.monotonic


class LockError(ClusterError):
    """The lock could not be acquired in time, or was lost."""


@asynccontextmanager
async def hold(
    client: Client, namespace: str, name: str, *, deadline: float | None, on_wait: Callable[[str], object]
) -> AsyncIterator["Lock"]:
    async with hold_all([lock := Lock(client, namespace, name, on_wait)], deadline=deadline):
        yield lock


@asynccontextmanager
async def hold_all(locks: Sequence["Lock"], *, deadline: float | None) -> AsyncIterator[None]:
    """Waits for the locks until `deadline`, on the loop's clock. Losing one cancels the block with a LockError."""
    expiry, loop, is_open = asyncio.timeout(None), asyncio.get_running_loop(), False

    def on_renewal() -> None:
        if is_open and not expiry.expired():
            expiry.reschedule(loop.time() + min(lock.time_left for lock in locks))

    for lock in locks:
        lock.stretch = min(1 + len(locks) // LOCKS_PER_STRETCH, MOST_STRETCH)
    try:
        await _acquire(sorted(locks, key=lambda lock: lock.place), deadline, on_renewal)
        async with expiry:
            is_open = bool(locks)
            on_renewal()
            yield
    except TimeoutError:
        if not expiry.expired():
            raise
        raise min(locks, key=lambda lock: lock.time_left).loss() from None
    finally:
        is_open = False
        await asyncio.gather(*(lock.release() for lock in locks))


async def _acquire(wanted: Sequence["Lock"], deadline: float | None, on_renewal: Callable[[], object]) -> None:
    """Takes all the locks at once, so that those of a killed run expire together.

    A run waits only while it holds locks that sort before those it waits for, so two runs cannot deadlock.
    """
    try:
        async with asyncio.timeout_at(deadline):
            while wanted:
                await all_of(lock.until_free() for lock in wanted)
                taken = await all_of(lock.take(on_renewal) for lock in wanted)
                wanted = wanted[len(list(takewhile(bool, taken))) :]
                await all_of(lock.release() for lock in wanted)
    except TimeoutError:
        lock = next((each for each in wanted if each.is_theirs), wanted[0])
        raise LockError(f"timed out waiting for Lease {lock.place}, held by {lock.holder}") from None


class Lock:
    def __init__(self, client: Client, namespace: str, name: str, on_wait: Callable[[str], object]) -> None:
        self.place = f"{namespace}/{name}"
        self.stretch = 1
        self.waited = False  # another run held the lock, so what was observed before is out of date
        self._client, self._namespace, self._name, self._on_wait = client, namespace, name, on_wait
        self._me = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._stored: Json | None = None
        self._deadline = 0.0
        self._seen, self._since, self._announced = "", 0.0, ""
        self._renewing: asyncio.Task[None] | None = None

    @property
    def time_left(self) -> float:
        return self._deadline - _now()

    @property
    def lost(self) -> bool:
        return self.time_left <= 0

    def check(self) -> None:
        """Raises LockError if the lock is lost. Each write checks this, as a timer fires too late after a freeze."""
        if self.lost:
            raise self.loss()

    def loss(self) -> LockError:
        return LockError(f"lost Lease {self.place}, so stopped writing; run the command again")

    @property
    def holder(self) -> str:
        return dig(self._stored, "spec", "holderIdentity") or ""

    @property
    def is_theirs(self) -> bool:
        return self.holder not in ("", self._me)

    @property
    def _version(self) -> str:
        return dig(self._stored, "metadata", "resourceVersion") or ""

    async def until_free(self) -> None:
        """Waits until the Lease is free or has expired. Expiry goes by this machine's clock, as clocks differ."""
        while True:
            await self._refresh()
            if self._version != self._seen:
                self._seen, self._since = self._version, _now()
            self.waited |= self.is_theirs
            duration = min(
                max(DURATION, dig(self._stored, "spec", "leaseDurationSeconds") or 0), DURATION * MOST_STRETCH
            )
            if not self.is_theirs or _now() - self._since > duration or self._long_expired():
                return
            if self._announced != self.holder:
                self._announced = self.holder
                self._on_wait(self.holder)
            await asyncio.sleep(POLL_EVERY * self.stretch)

    async def take(self, on_renewal: Callable[[], object]) -> bool:
        """Takes the lock and says so, unless the Lease has changed since it was seen to be free."""
        self._deadline = _now() + HOLD_FOR * self.stretch
        if not await self._write(self._client) or self.lost:
            self._deadline = 0
            return False
        self._renewing = asyncio.create_task(self._keep_renewing(on_renewal))
        return True

    async def _keep_renewing(self, on_renewal: Callable[[], object]) -> None:
        """Renews the Lease until it is lost. A renewal that ends after the deadline does not bring the lock back."""
        started = self._deadline - HOLD_FOR * self.stretch
        while not self.lost:
            await asyncio.sleep(started + RENEW_EVERY * self.stretch - _now())
            started = _now()
            with suppress(ClusterError, TimeoutError):  # the deadline decides when failures have gone on for too long
                async with asyncio.timeout(RENEW_WITHIN * self.stretch):
                    ours = await self._renew()
                self._deadline = started + HOLD_FOR * self.stretch if ours and not self.lost else 0
            on_renewal()

    async def _renew(self) -> bool:
        while not await self._write(self._client.fenced(self.check)):
            if not await self._refresh():  # a renewal that was given up may have landed since
                return False
        return True

    async def release(self) -> None:
        held, self._deadline = not self.lost, 0
        if self._renewing:
            self._renewing.cancel()
        with suppress(ClusterError, TimeoutError):  # the Lease expires by itself
            async with asyncio.timeout(5):
                while held and self.holder == self._me and not await self._delete():
                    await self._refresh()

    async def _refresh(self) -> bool:
        self._stored = await self._client.get(LEASES, self._namespace, self._name, priority=URGENT)
        return self.holder == self._me

    async def _write(self, client: Client) -> bool:
        """Writes the Lease as ours and says so, unless it has changed since it was read."""
        metadata = {"namespace": self._namespace, "name": self._name, "resourceVersion": self._version}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._me, "leaseDurationSeconds": DURATION * self.stretch, "renewTime": now}
        body = LEASES.identify({"metadata": metadata, "spec": spec})
        if self._stored:  # an update would otherwise create a Lease that was deleted meanwhile
            metadata["uid"] = self._stored["metadata"]["uid"]
        try:
            write = client.update if self._stored else client.create
            self._stored = await write(LEASES, body, priority=URGENT)
        except ApiError as error:
            changed = error.status == 409 or (error.status == 404 and self._stored)
            if changed and classify(error).cause is not Cause.DENIED:
                return False
            raise
        return True

    async def _delete(self) -> bool:
        try:
            await self._client.delete(
                LEASES, self._namespace, self._name, resource_version=self._version, priority=URGENT
            )
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True

    def _long_expired(self) -> bool:
        renewed = dig(self._stored, "spec", "renewTime")
        return bool(renewed) and datetime.now(UTC) - datetime.fromisoformat(renewed) > CLOCK_SKEW
