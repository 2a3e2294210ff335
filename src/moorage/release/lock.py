"""A Lease as a lock: one holder at a time, and a holder that cannot renew it is stopped before another can start."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from moorage.errors import ClusterError
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.limiter import URGENT
from moorage.kube.resources import LEASES
from moorage.manifest.definition import Json, dig

DURATION = 15
RENEW_EVERY = 3.0
HOLD_FOR = DURATION - 2  # so that writes in flight land before the next holder starts
POLL_EVERY = 0.5
CLOCK_SKEW = timedelta(minutes=2)  # a Lease older than this by our own clock is not worth watching expire


class LockError(ClusterError):
    """The lock could not be had in time, or was lost."""


@dataclass(frozen=True)
class Lock:
    waited: bool  # another run held it, so what was observed before is out of date
    _expiry: asyncio.Timeout

    @property
    def lost(self) -> bool:
        return self._expiry.expired()


@asynccontextmanager
async def hold(
    client: Client, namespace: str, name: str, *, deadline: float | None, on_wait: Callable[[str], object]
) -> AsyncIterator[Lock]:
    """Wait for the lock until `deadline`, on the loop's clock. Losing it cancels the block and raises LockError."""
    lease = _Lease(client, namespace, name)
    try:
        async with asyncio.timeout_at(deadline):
            waited = await lease.acquire(on_wait)
    except TimeoutError:
        raise LockError(f"timed out waiting for Lease {namespace}/{name}, held by {lease.holder}") from None
    expiry = asyncio.timeout_at(lease.renewed + HOLD_FOR)
    renewing = asyncio.create_task(lease.keep(expiry))
    try:
        async with expiry:
            yield Lock(waited, expiry)
    except TimeoutError:
        if not expiry.expired():
            raise
        raise LockError(f"lost Lease {namespace}/{name}, so stopped writing; run the command again") from None
    finally:
        renewing.cancel()
        if not expiry.expired():
            await lease.release()


class _Lease:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._me = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._now = asyncio.get_running_loop().time
        self._stored: Json | None = None
        self.renewed = 0.0

    @property
    def holder(self) -> str:
        return dig(self._stored, "spec", "holderIdentity") or ""

    @property
    def _version(self) -> str:
        return dig(self._stored, "metadata", "resourceVersion") or ""

    async def acquire(self, on_wait: Callable[[str], object]) -> bool:
        """Take the Lease, and say whether another run had it. Expiry goes by our clock alone, as clocks differ."""
        contested, seen, since, announced = False, "", 0.0, ""
        while True:
            await self._refresh()
            if self._version != seen:
                seen, since = self._version, self._now()
            theirs = self.holder not in ("", self._me)
            contested |= theirs
            if not theirs or self._now() - since > DURATION or self._long_expired():
                if await self._write():
                    return contested
                continue
            if announced != self.holder:
                on_wait(announced := self.holder)
            await asyncio.sleep(POLL_EVERY)

    async def keep(self, expiry: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(RENEW_EVERY)
            with suppress(ClusterError):  # the expiry decides when failures have gone on for too long
                ours = await self._write() or (await self._refresh() and await self._write())
                if expiry.expired():
                    return
                expiry.reschedule(self.renewed + HOLD_FOR if ours else self._now())

    async def release(self) -> None:
        with suppress(ClusterError, TimeoutError):  # it expires by itself
            async with asyncio.timeout(5):
                while self.holder == self._me and not await self._delete():
                    await self._refresh()

    async def _refresh(self) -> bool:
        self._stored = await self._client.get(LEASES, self._namespace, self._name, priority=URGENT)
        return self.holder == self._me

    async def _write(self) -> bool:
        """Write the Lease as ours, unless it changed since it was read."""
        metadata = {"namespace": self._namespace, "name": self._name, "resourceVersion": self._version}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._me, "leaseDurationSeconds": DURATION, "renewTime": now}
        body = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
        if self._stored:  # an update would otherwise create a Lease that was deleted meanwhile
            metadata["uid"] = self._stored["metadata"]["uid"]
        started = self._now()
        try:
            write = self._client.update if self._stored else self._client.create
            self._stored = await write(LEASES, body, priority=URGENT)
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and self._stored):
                return False
            raise
        self.renewed = started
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
