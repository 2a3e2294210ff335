"""No write without the lock: the fence is asked at the last moment, and a lock that expired stays lost."""

import asyncio
import math
import ssl

import pytest

from moorage.kube.client import connect
from moorage.kube.errors import Unreachable
from moorage.kube.refusals import Cause, classify
from moorage.kube.resources import CONFIG_MAPS, LEASES
from moorage.release import lock
from moorage.release.lock import LockError
from tests.builders import config_map, inside
from tests.faults import Fault
from tests.sandbox.waiting import eventually


def raising(error, unless=lambda: False):
    def check():
        if not unless():
            raise error

    return check


def writes(proxy, path="configmaps"):
    return [seen for seen in proxy.requests if seen.method != "GET" and path in seen.path]


def holding(client, namespace):
    return lock.hold(client, namespace, "lock", deadline=None, on_wait=print)


@pytest.fixture
async def proxied(proxy):
    async with connect(proxy.cluster) as connected:
        yield connected


@pytest.fixture
def sleep_of_the_machine(monkeypatch):
    """Moves the lock's clock on, and not the loop's, so that no timer fires."""
    now = lock._now
    return lambda: monkeypatch.setattr(lock, "_now", lambda: now() + lock.DURATION)


@pytest.mark.parametrize("error", [LockError("lost"), Unreachable("lost"), OSError("lost"), TimeoutError()], ids=repr)
async def test_every_write_is_stopped_with_the_error_of_the_check(proxied, proxy, client, namespace, error):
    fenced, body = proxied.fenced(raising(error)), inside(namespace, config_map("a"))
    stored = await client.create(CONFIG_MAPS, body)
    for write in (
        fenced.apply(CONFIG_MAPS, body, manager="test"),
        fenced.create(CONFIG_MAPS, body),
        fenced.update(CONFIG_MAPS, stored),
        fenced.patch(CONFIG_MAPS, namespace, "a", {}),
        fenced.patch(CONFIG_MAPS, namespace, "a", []),
        fenced.delete(CONFIG_MAPS, namespace, "a"),
    ):
        with pytest.raises(type(error)) as raised:
            await write
        assert raised.value is error
    assert await proxied.patch(CONFIG_MAPS, namespace, "a", {}) == stored
    assert len(proxy.requests) == 1


async def test_what_changes_nothing_is_not_fenced(client, namespace):
    fenced = client.fenced(raising(LockError("lost")))
    await client.create(CONFIG_MAPS, body := inside(namespace, config_map("a")))
    assert await fenced.get(CONFIG_MAPS, namespace, "a")
    assert await fenced.list(CONFIG_MAPS, namespace)
    assert await fenced.apply(CONFIG_MAPS, body, manager="test", dry_run=True)
    assert await fenced.create(CONFIG_MAPS, inside(namespace, config_map("b")), dry_run=True)
    assert await fenced.patch(CONFIG_MAPS, namespace, "a", {}, dry_run=True)
    assert await fenced.delete(CONFIG_MAPS, namespace, "a", dry_run=True)
    assert await fenced.whoami() == "admin"


@pytest.mark.parametrize("fault", [Fault.DROP, Fault.THROTTLE, Fault.ERROR, Fault.UNAVAILABLE])
async def test_each_attempt_is_checked(proxied, proxy, namespace, fault):
    proxy.inject(fault, method="DELETE")
    with pytest.raises(LockError) as raised:
        await proxied.fenced(raising(LockError("lost"), lambda: not writes(proxy))).delete(CONFIG_MAPS, namespace, "a")
    assert len(writes(proxy)) == 1
    assert classify(raised.value).cause is Cause.OTHER


async def test_the_check_comes_after_the_queue(proxy, namespace):
    async with connect(proxy.cluster, concurrency=1) as narrow:
        fenced = narrow.fenced(raising(LockError("lost"), lambda: not writes(proxy)))
        calls = (fenced.create(CONFIG_MAPS, inside(namespace, config_map(name))) for name in "abc")
        assert [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)] == [dict, *[LockError] * 2]


async def test_the_check_comes_after_the_connection_is_made(proxied, namespace, monkeypatch):
    loop, connections = asyncio.get_running_loop(), []
    create_connection = loop.create_connection

    async def connecting(*args, **options):
        connections.append(await create_connection(*args, **options))
        return connections[-1]

    monkeypatch.setattr(loop, "create_connection", connecting)
    with pytest.raises(LockError):
        await proxied.fenced(raising(LockError("lost"), lambda: not connections)).delete(CONFIG_MAPS, namespace, "a")


async def test_the_check_comes_after_the_request_is_encrypted(client, namespace, monkeypatch):
    stored, sent, write = await client.create(CONFIG_MAPS, inside(namespace, config_map("a"))), [], ssl.SSLObject.write
    monkeypatch.setattr(ssl.SSLObject, "write", lambda self, data: sent.append(bytes(data)[:6]) or write(self, data))
    with pytest.raises(LockError):
        await client.fenced(raising(LockError("lost"), lambda: b"DELETE" not in sent)).delete(
            CONFIG_MAPS, namespace, "a"
        )
    assert sent.count(b"DELETE") == 1
    assert await client.get(CONFIG_MAPS, namespace, "a") == stored


async def test_nothing_is_written_on_waking(proxied, proxy, namespace, sleep_of_the_machine):
    async with holding(proxied, namespace) as held:
        fenced = proxied.fenced(held.check)
        await fenced.create(CONFIG_MAPS, inside(namespace, config_map("a")))
        assert not held.lost
        sleep_of_the_machine()
        assert held.lost
        with pytest.raises(LockError, match="lost Lease"):
            await fenced.delete(CONFIG_MAPS, namespace, "a")
    assert [seen.method for seen in writes(proxy, "")] == ["POST", "POST"]


async def test_a_lock_is_not_renewed_on_waking(proxied, proxy, namespace, monkeypatch):
    clock = [0.0]  # it stands still, or a slow server would make the first renewal due before the sleep
    monkeypatch.setattr(lock, "_now", lambda: clock[0])
    monkeypatch.setattr(lock, "RENEW_EVERY", 0.2)
    with pytest.raises(LockError, match="lost Lease"):
        async with holding(proxied, namespace):
            await asyncio.sleep(0)  # the renewal starts its wait
            clock[0] += lock.DURATION
            await asyncio.Event().wait()
    assert [seen.method for seen in writes(proxy, "leases")] == ["POST"]


async def test_a_reply_that_comes_too_late_revives_nothing(proxied, proxy, namespace, sleep_of_the_machine):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(LockError, match="lost Lease"):
        patch.setattr(lock, "RENEW_EVERY", 0.05)
        async with holding(proxied, namespace):
            proxy.delay = 0.3
            await eventually(lambda: len(writes(proxy, "leases")) > 1)
            sleep_of_the_machine()
            await asyncio.Event().wait()


@pytest.mark.parametrize("fault", [Fault.HANG, Fault.LOSE_REPLY])
async def test_a_failed_renewal_is_tried_again(proxied, proxy, client, namespace, monkeypatch, fault):
    monkeypatch.setattr(lock, "RENEW_EVERY", 0.05)
    monkeypatch.setattr(lock, "RENEW_WITHIN", 0.5)
    proxy.inject(fault, method="PUT", path="leases", times=2)
    async with holding(proxied, namespace) as held:
        await eventually(lambda: len(writes(proxy, "leases")) > 6)
        held.check()
    assert await client.get(LEASES, namespace, "lock") is None
    with pytest.raises(LockError):
        held.check()


async def test_a_lock_that_cannot_be_renewed_ends_the_block(proxied, proxy, namespace, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_EVERY", 0.05)
    monkeypatch.setattr(lock, "HOLD_FOR", 2)
    proxy.inject(Fault.HANG, method="PUT", times=math.inf)
    with pytest.raises(LockError, match="lost Lease"):
        async with holding(proxied, namespace) as held:
            await asyncio.Event().wait()
    assert held.lost
