"""The push hook: its server alone, and then on a leader and a standby."""

import asyncio
import hmac
import json
import socket
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from urllib.parse import urlencode

import aiohttp
import pytest

from moorage import InputError
from moorage.errors import ClusterError
from moorage.kube.resources import SECRETS
from moorage.operator import hooks
from moorage.operator.config import Address, Settings
from moorage.operator.install import Install
from moorage.operator.manifests import manifests
from tests.builders import secret, thing
from tests.operator.reading import Secrets
from tests.sandbox.waiting import eventually

GITLAB = {"X-Gitlab-Token": "hunter2"}


def signed(body, token="hunter2"):
    return {"X-Hub-Signature-256": f"sha256={hmac.digest(token.encode(), body, 'sha256').hex()}"}


async def post(port, path, headers, body=b"{}"):
    url = f"http://127.0.0.1:{port}/hooks/{path}"
    async with aiohttp.ClientSession() as session, session.post(url, data=body, headers=headers) as response:
        return response.status, await response.text()


class Api(Secrets):
    """Counts what the hook asks of the API server."""

    reads = patches = failures = 0

    async def get(self, *place):
        self.reads += 1
        return await super().get(*place) if place[-1] in self else None

    async def patch(self, resource, namespace, name, change, manager):
        if self.failures:
            self.failures -= 1
            raise ClusterError("the server is away")
        self.patches += 1
        return install(name).body


def install(name, **spec):
    metadata = {"namespace": "shop", "name": name, "uid": name, "generation": 1}
    return Install({"metadata": metadata, "spec": {"source": {}, **spec}})


@pytest.fixture
async def served(monkeypatch):
    """A hook for which no burst ends, so that only stopping it requests a sync."""
    for name, seconds in {"REFUSAL_SECONDS": 0, "QUIET": 600, "LONGEST_BURST": 600, "KEEP_TOKEN": 600}.items():
        monkeypatch.setattr(hooks, name, seconds)
    api = Api(web={"token": "hunter2\n"}, empty={"token": "\n"}, keyless={})
    installs = [install(name, webhook={"secretRef": {"name": name}}) for name in (*api, "secretless")]
    known = {each.key: each for each in (*installs, install("hookless"), install("newer", webhook=1))}
    with socket.create_server(("127.0.0.1", 0)) as free:
        api.port = free.getsockname()[1]
    context = SimpleNamespace(client=api, as_tenant=lambda _: nullcontext(api))
    async with hooks.Hooks(context, known.get).serving(Address("127.0.0.1", api.port)):
        yield api
    assert api.patches == 1


async def test_only_the_right_token_or_signature_fits_and_every_refusal_is_alike(served):
    form = urlencode({"payload": '{"zen": "Größe"}'}).encode()
    for body in b"", b"not JSON \xff", form, b"x" * 300_000:
        assert (await post(served.port, "shop/web", signed(body), body))[0] == 202
    assert (await post(served.port, "shop/web", GITLAB))[0] == 202
    wrong = {}, {"X-Gitlab-Token": ""}, {"X-Gitlab-Token": "hunter2ö"}, signed(b"{}", ""), signed(b"[]")
    paths = "shop/empty", "shop/keyless", "shop/secretless", "shop/hookless", "shop/newer", "shop/absent", "bar/web"
    tries = [("shop/web", each) for each in wrong] + [(path, each) for path in paths for each in (*wrong, GITLAB)]
    [(status, _)] = {await post(served.port, *each) for each in tries}
    assert (status, served.reads) == (401, 4)


async def test_a_flood_costs_one_read_and_one_sync_and_a_failed_request_is_repeated(served, monkeypatch):
    monkeypatch.setattr(hooks, "QUIET", 0.01)
    monkeypatch.setattr(hooks, "FIRST_RETRY", 1e-9)
    served.failures = 10**9
    answers = await asyncio.gather(*(post(served.port, "shop/web", GITLAB) for _ in range(50)))
    await eventually(lambda: served.failures < 10**9)
    served.failures = 0
    await eventually(lambda: served.patches)
    assert ({status for status, _ in answers}, served.reads, served.patches) == ({202}, 1, 1)


async def test_a_body_is_bounded_however_it_is_sent(served, monkeypatch):
    async def chunks():
        for _ in range(3):
            yield b"x" * 500

    monkeypatch.setattr(hooks, "MAX_BODY", 1000)
    for path in "shop/web", "shop/absent":
        assert [(await post(served.port, path, GITLAB, body))[0] for body in (b"x" * 1001, chunks())] == [413, 413]
    assert (await post(served.port, "shop/web", GITLAB, b"x" * 1000))[0] == 202


async def test_slow_connections_are_closed_and_keep_no_push_out(served, monkeypatch):
    async def until_closed(reader, writer):
        with suppress(ConnectionError):
            assert await reader.read() == b""
        writer.close()

    monkeypatch.setattr(hooks, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(hooks, "CONNECTION_SECONDS", 600)
    oldest, newer = [await asyncio.open_connection("127.0.0.1", served.port) for _ in range(2)]
    assert (await post(served.port, "shop/web", GITLAB))[0] == 202
    await until_closed(*oldest)
    newer[1].close()
    monkeypatch.setattr(hooks, "CONNECTION_SECONDS", 0.05)
    for start in b"POST /hooks/sh", b"POST /hooks/shop/web HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{":
        reader, writer = await asyncio.open_connection("127.0.0.1", served.port)
        writer.write(start)
        await until_closed(reader, writer)


def test_the_manifests_have_a_service_only_for_hooks_that_it_can_reach():
    def services(**settings):
        return [
            body["spec"]["ports"] for body in manifests(Settings(**settings), image="a") if body["kind"] == "Service"
        ]

    assert services() == []
    assert services(listen_hooks=":8081") == [[{"name": "http", "port": 80, "targetPort": "hooks"}]]
    for address in "", "8081", ":0", ":80", ":8080", "127.0.0.1:8081":
        with pytest.raises(InputError, match="such as"):
            services(listen_hooks=address)
    with pytest.raises(InputError, match="--observe"):
        services(listen_hooks=":8081", observe=True)


async def test_a_standby_passes_a_push_on_even_as_it_stops_and_one_during_a_sync_counts(tenant, new_operator, server):
    operator = await new_operator(listen_hooks=":8081", allow_git=[server.url])
    await (leader := operator.start()).says("leading")
    await (standby := operator.start()).says("standing by")
    ports = [(await each.says("serving push hooks"))["port"] for each in (leader, standby)]
    tenant, repository = tenant.of(operator), f"open/{tenant.namespace}"

    def push(value, **annotations):
        server.commit(
            repository,
            {"a.yaml": json.dumps(thing("v1", "ConfigMap", "a", annotations=annotations, data={"v": value}))},
        )

    async def tell(port):
        return (await post(port, f"{tenant.namespace}/shop", signed(b"{}")))[0] == 202

    push("1")
    source = {"git": {"url": f"{server.url}/{repository}"}}
    await tenant.install(source=source, interval="1h", webhook={"secretRef": {"name": "hook"}})
    await tenant.reports("Installed", saying="hook, for the push hook, does not exist")
    await tenant.put(SECRETS, secret("hook", token="hunter2"))
    push("2", **{"moorage.dev/ready-when": "false"})
    assert await tell(ports[0])
    await tenant.reports("Installing", saying="waiting")
    push("3")
    await eventually(lambda: tell(ports[1]))
    assert await asyncio.to_thread(standby.stop) == 0
    await tenant.has("a", v="3")
    assert "hook" not in await tenant.reports("Installed")
    assert await leader.metric('moorage_hook_requests_total{code="202"}') == 1
