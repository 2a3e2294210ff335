"""Requests through a proxy that misbehaves, to a real API server."""

import asyncio
import math
import threading

import pytest

from moorage.kube import transport, watch, wire
from moorage.kube.client import connect
from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.fence import FencedSocket
from moorage.kube.resources import CONFIG_MAPS
from tests.builders import config_map, inside
from tests.faults import Fault, FaultProxy


@pytest.fixture
async def shaky(proxy):
    async with connect(proxy.cluster) as connected:
        await connected.version()
        yield connected


def writes(proxy):
    return [seen for seen in proxy.requests if seen.method != "GET"]


@pytest.mark.parametrize(
    "fault", [Fault.DROP, Fault.LOSE_REPLY, Fault.CUT_REPLY, Fault.THROTTLE, Fault.ERROR, Fault.UNAVAILABLE]
)
async def test_an_apply_outlasts_a_passing_fault(shaky, proxy, namespace, fault):
    proxy.inject(fault, method="PATCH", times=3)
    applied = await shaky.apply(CONFIG_MAPS, inside(namespace, config_map("a", k="v")), manager="test")
    assert applied["data"] == {"k": "v"}
    assert [seen.fault for seen in writes(proxy)] == [fault, fault, fault, None]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (Fault.DROP, Unreachable, r"cannot reach https://127\.0\.0\.1:\d+ \(context 'proxy'"),
        (Fault.ERROR, ApiError, "injected 500"),
        (Fault.UNAVAILABLE, ApiError, "configmaps/a was answered with 503 Service Unavailable"),
    ],
)
async def test_retries_are_bounded(shaky, proxy, fault, error, message):
    proxy.inject(fault, method="PATCH", times=math.inf)
    with pytest.raises(error, match=message):
        await shaky.apply(CONFIG_MAPS, config_map("a"), manager="test")
    assert len(writes(proxy)) == transport.ATTEMPTS


async def test_endless_throttling_ends_too(shaky, proxy, monkeypatch):
    monkeypatch.setattr(transport, "PATIENCE", 0.2)
    proxy.inject(Fault.THROTTLE, times=math.inf)
    with pytest.raises(ApiError, match="injected 429"):
        await shaky.version()


async def test_retry_after_is_honoured(shaky, proxy, monkeypatch):
    pauses, pause_after = [], transport.Attempts.pause_after

    def record(*args, **kwargs):
        pauses.append(pause_after(*args, **kwargs))
        return 0

    monkeypatch.setattr(transport.Attempts, "pause_after", record)
    proxy.retry_after = 7
    proxy.inject(Fault.THROTTLE)
    await shaky.version()
    assert pauses == [pytest.approx(7, abs=0.1)]


async def test_a_create_whose_reply_was_lost_is_a_conflict_and_a_delete_is_done(shaky, proxy, namespace):
    proxy.inject(Fault.LOSE_REPLY, method="POST")
    with pytest.raises(ApiError) as raised:
        await shaky.create(CONFIG_MAPS, inside(namespace, config_map("a")))
    assert raised.value.reason == "AlreadyExists"
    proxy.inject(Fault.LOSE_REPLY, method="DELETE")
    assert await shaky.delete(CONFIG_MAPS, namespace, "a") is None
    assert await shaky.get(CONFIG_MAPS, namespace, "a") is None


async def test_throttling_lowers_concurrency_and_answers_restore_it(proxy):
    async with connect(proxy.cluster, concurrency=8) as client:
        limiter = client._transport.limiter
        proxy.inject(Fault.THROTTLE, times=2)
        await client.version()
        assert limiter.limit < 3
        await asyncio.gather(*(client.version() for _ in range(40)))
        assert limiter.limit == 8


async def test_an_expired_page_starts_the_list_again(shaky, proxy, namespace, monkeypatch):
    monkeypatch.setattr(watch, "PAGE", 2)
    for name in "abcde":
        await shaky.create(CONFIG_MAPS, inside(namespace, config_map(name)))
    for times in (0, math.inf):
        proxy.inject(Fault.EXPIRE, times=times)
        items = await shaky.list(CONFIG_MAPS, namespace, fields="metadata.name!=kube-root-ca.crt")
        assert [item["metadata"]["name"] for item in items] == list("abcde")
    assert proxy.injected == [Fault.EXPIRE]


async def test_requests_wait_out_an_outage_behind_one_probe(shaky, proxy, namespace):
    proxy.inject(Fault.DROP, method="PATCH")
    proxy.inject(Fault.UNAVAILABLE, path="/readyz", times=transport.ATTEMPTS + 2)
    proxy.inject(Fault.ERROR, path="/readyz", times=2)
    first = asyncio.create_task(shaky.apply(CONFIG_MAPS, inside(namespace, config_map("a")), manager="test"))
    while len(proxy.injected) < 2:
        await asyncio.sleep(0.005)
    await asyncio.gather(first, *(shaky.version() for _ in range(10)))
    assert [seen.path == "/readyz" for seen in proxy.requests[2:]] == [True] * (transport.ATTEMPTS + 5) + [False] * 11


async def test_an_outage_that_lasts_is_reported_and_its_end_is_noticed(shaky, proxy, monkeypatch):
    monkeypatch.setattr(transport, "OUTAGE", 0.1)
    proxy.inject(Fault.DROP, times=math.inf)
    with pytest.raises(Unreachable, match=r"cannot reach .* gave up after 0\.1 s"):
        await shaky.version()
    proxy.calm()
    assert (await shaky.version())["gitVersion"].startswith("v1.")


async def test_random_faults_lose_no_write(shaky, proxy, client, namespace):
    proxy.at_random(seed=1, rate=0.2, faults=[fault for fault in Fault if fault not in (Fault.SLOW, Fault.HANG)])
    bodies = [inside(namespace, config_map(f"c{n}", n=str(n))) for n in range(60)]
    await asyncio.gather(*(shaky.apply(CONFIG_MAPS, body, manager="test") for body in bodies))
    found = await client.list(CONFIG_MAPS, namespace, fields="metadata.name!=kube-root-ca.crt")
    assert sorted(int(item["data"]["n"]) for item in found) == list(range(60))
    assert len(set(proxy.injected)) >= 3


async def test_a_server_url_may_have_a_path(sandbox):
    with FaultProxy(sandbox.kubeconfig, prefix="/k8s/clusters/c-1") as proxy:
        async with connect(proxy.cluster) as client:
            assert (await client.discover()).find("", "ConfigMap") == CONFIG_MAPS


async def test_no_socket_outlives_a_client_whose_server_is_slow_to_end_tls(proxy, monkeypatch):
    sockets, asked, released = [], threading.Event(), threading.Event()
    monkeypatch.setattr(wire, "FencedSocket", lambda address: sockets.append(FencedSocket(address)) or sockets[-1])
    proxy.on_request = lambda _: asked.set() or released.wait()  # which stops all of the proxy
    try:
        async with connect(proxy.cluster) as client:
            asking = asyncio.create_task(client.version())
            await asyncio.to_thread(asked.wait)
            asking.cancel()
            await asyncio.wait([asking])
        assert [each.fileno() for each in sockets] == [-1]
    finally:
        released.set()
