import asyncio
import math
from contextlib import aclosing

import pytest

from moorage.errors import ClusterError
from moorage.kube import watch
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS
from moorage.kube.watch import Changed, Listed
from moorage.manifest.definition import Ref
from tests.builders import config_map, inside, thing
from tests.faults import Fault

OURS = "metadata.name!=kube-root-ca.crt"


@pytest.fixture
async def events(proxy, namespace):
    """A watch through the proxy, just after its first, empty list."""
    async with connect(proxy.cluster) as client, aclosing(client.watch(CONFIG_MAPS, namespace, fields=OURS)) as stream:
        assert await anext(stream) == Listed([])
        yield stream


@pytest.mark.parametrize("metadata_only", [False, True])
async def test_a_watch_lists_and_then_reports_each_change(client, namespace, metadata_only):
    await client.create(CONFIG_MAPS, inside(namespace, config_map("a", k="1")))
    async with aclosing(client.watch(CONFIG_MAPS, namespace, fields=OURS, metadata_only=metadata_only)) as events:
        (listed,) = (await anext(events)).items
        await client.patch(CONFIG_MAPS, namespace, "a", {"data": {"k": "2"}})
        await client.delete(CONFIG_MAPS, namespace, "a")
        changed, deleted = await anext(events), await anext(events)
    assert {Ref.of(each) for each in (listed, changed.object, deleted.object)} == {Ref("", "ConfigMap", namespace, "a")}
    assert (changed.deleted, deleted.deleted) == (False, True)
    assert changed.object.get("data") == (None if metadata_only else {"k": "2"})


@pytest.mark.parametrize("fault", [fault for fault in Fault if fault not in (Fault.EXPIRE, Fault.SLOW)])
async def test_a_broken_watch_resumes_and_misses_nothing(events, proxy, client, namespace, fault, monkeypatch):
    monkeypatch.setattr(watch, "STREAM_SECONDS", (1, 1))
    monkeypatch.setattr(watch, "SILENCE_MARGIN", -0.7)
    proxy.inject(fault, watch=True, times=2)
    for name in "abc":
        await client.create(CONFIG_MAPS, inside(namespace, config_map(name)))
    assert [(await anext(events)).object["metadata"]["name"] for _ in "abc"] == list("abc")
    assert proxy.injected == [fault, fault]


async def test_an_expired_watch_lists_again(events, proxy, client, namespace):
    proxy.inject(Fault.EXPIRE)
    missed = await client.create(CONFIG_MAPS, inside(namespace, config_map("a")))
    assert await anext(events) == Listed([missed])
    later = await client.create(CONFIG_MAPS, inside(namespace, config_map("b")))
    assert await anext(events) == Changed(later)


async def test_a_stream_that_the_server_ends_is_continued_without_repeats(
    events, proxy, client, namespace, monkeypatch
):
    monkeypatch.setattr(watch, "STREAM_SECONDS", (1, 1))
    first = await client.create(CONFIG_MAPS, inside(namespace, config_map("a")))
    assert await anext(events) == Changed(first)
    coming = asyncio.ensure_future(anext(events))
    while sum(seen.is_watch for seen in proxy.requests) < 2:
        await asyncio.sleep(0.02)
    second = await client.create(CONFIG_MAPS, inside(namespace, config_map("b")))
    assert await coming == Changed(second)


async def test_a_line_may_be_megabytes_long(events, client, namespace):
    big = await client.create(CONFIG_MAPS, inside(namespace, config_map("a", k='"' * 1_000_000)))
    assert await anext(events) == Changed(big)


@pytest.mark.parametrize("fault", [Fault.DROP, Fault.CUT_REPLY, Fault.ERROR])
async def test_a_watch_that_cannot_go_on_says_so(events, proxy, client, namespace, fault):
    proxy.inject(fault, watch=True, times=math.inf)
    await client.create(CONFIG_MAPS, inside(namespace, config_map("a")))
    with pytest.raises(ClusterError, match=r"cannot reach|keeps breaking off|injected 500"):
        await anext(events)


async def test_a_kind_that_is_not_served_raises(client):
    with pytest.raises(ApiError) as raised:
        await anext(client.watch(Resource("absent.example", "v1", "Absent", "absents", namespaced=False)))
    assert raised.value.status == 404


async def test_a_limited_user_watches_across_a_restart_of_the_api_server(sandbox, client, namespace):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]
    role = thing("rbac.authorization.k8s.io/v1", "Role", "maps", namespace=namespace, rules=rules)
    subjects = [{"kind": "User", "name": "patient"}]
    binding = thing(role["apiVersion"], "RoleBinding", "maps", namespace=namespace, subjects=subjects)
    served = await client.discover()
    for body in (role, binding | {"roleRef": {"kind": "Role", "name": "maps"}}):
        await client.create(served.find(*Ref.of(body).group_kind), body)

    async with connect(Cluster(sandbox.kubeconfig_for("patient"))) as user:
        await user.version()
        async with aclosing(user.watch(CONFIG_MAPS, namespace, fields=OURS)) as events:
            await anext(events)
            coming = asyncio.ensure_future(anext(events))
            restart = asyncio.ensure_future(asyncio.to_thread(sandbox.restart_api_server))
            while not restart.done():  # a server that is still starting would forbid this
                assert await user.get(CONFIG_MAPS, namespace, "a") is None
                await asyncio.sleep(0.02)
            await restart
            made = await user.create(CONFIG_MAPS, inside(namespace, config_map("a")))
            event = await coming
            if event == Listed([]):
                event = await anext(events)
            assert event in (Changed(made), Listed([made]))
