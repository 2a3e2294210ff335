"""History, rollback, and the stored record on a real cluster."""

import asyncio
import base64
import json
import random
from pathlib import Path

import pytest

import moorage
from moorage import ClusterError, InputError, Notice
from moorage.kube.resources import LEASES, SECRETS
from moorage.release import lock
from moorage.release.record import Settings
from moorage.release.store import Store
from tests.builders import config_map, crd, job, secret, thing, widget, workload
from tests.releases import Release, succeeded
from tests.sandbox.waiting import eventually

PARENT = thing("v1", "Secret", "moorage.shop")
FAILING = job("bad", pods={"node": {"fail": "Error"}})


async def value(release):
    return (await release.live(config_map("a")))["data"]["k"]


async def test_history_says_who_did_what_and_rollback_takes_the_last_good_revision(release):
    await release.apply(config_map("a", k="1"))
    await release.apply(config_map("a", k="2"), secret("s", password="hunter2"))
    await release.attempt(config_map("a", k="3"), FAILING)
    assert succeeded(await release.rollback()).revision == 4
    assert (await value(release), await release.live(FAILING)) == ("2", None)

    history = await release.history()
    assert [(r.operation, r.result) for r in history] == [
        *(("install", "deployed"), ("upgrade", "deployed"), ("upgrade", "failed"), ("rollback to 2", "deployed"))
    ]
    assert (history[1].by, history[1].changes) == (release.user, {"create": 1, "update": 1})
    assert f"update ConfigMap {release.namespace}/a" in history[1].changed
    assert await moorage.aio.releases(**release.options()) == history[-1:]
    shown = await moorage.aio.show(release.name, 2, **release.options())
    assert [body["data"] for body in shown] == [{"password": "(hidden)"}, {"k": "2"}]
    with pytest.raises(InputError, match="no revision 9; its revisions are 1, 2, 3, 4"):
        await release.rollback(9)


async def test_a_failure_can_roll_itself_back(release):
    first = await release.attempt(config_map("a", k="0"), FAILING, on_failure="rollback")
    assert first.rolled_back_to is None and "no good revision" in first.warnings[0]
    await release.apply(config_map("a", k="1"))
    result = await release.attempt(config_map("a", k="2"), FAILING, on_failure="rollback")
    assert (result.ok, result.rolled_back_to) == (False, 2)
    assert (await value(release), await release.live(FAILING)) == ("1", None)
    assert (await release.status()).ok


async def test_old_revisions_go_but_failures_never_push_out_the_last_good_one(release):
    await release.apply(config_map("a", k="good"))
    for attempt in range(3):
        failing = job(f"failing-{attempt}", pods={"node": {"fail": "Error"}})
        await release.attempt(config_map("a", k=str(attempt)), failing, keep_revisions=2)
    assert [revision.number for revision in await release.history()] == [1, 3, 4]
    assert len(await release.client.list(SECRETS, release.namespace)) == 4


async def test_a_rollback_leaves_a_crd_at_its_newer_storage_version(release):
    await release.apply(crd(release.group), widget(release.group, size=1))
    await release.apply(crd(release.group, versions=("v1", "v2")), widget(release.group, size=2))
    result = succeeded(await release.rollback())
    assert "stays at its newer form" in result.notes[0]
    assert len((await release.live(crd(release.group)))["spec"]["versions"]) == 2
    assert (await release.live(widget(release.group)))["spec"] == {"size": 1}
    assert (await release.status()).ok


async def test_a_release_may_be_larger_than_a_secret(release):
    dice = random.Random(0)
    objects = [config_map(f"c{i}", blob=base64.b64encode(dice.randbytes(500_000)).decode()) for i in range(5)]
    await release.apply(*objects)
    assert await moorage.aio.show(release.name, **release.options()) == moorage.Manifest(objects)


async def test_the_parent_is_an_applyset_parent(release):
    await release.apply(config_map("a"), workload("web"))
    parent = (await release.live(PARENT))["metadata"]
    member = (await release.live(config_map("a")))["metadata"]
    assert parent["labels"]["applyset.kubernetes.io/id"] == member["labels"]["applyset.kubernetes.io/part-of"]
    assert parent["annotations"]["applyset.kubernetes.io/contains-group-kinds"] == "ConfigMap,Deployment.apps"


async def test_the_inventory_is_stored_before_the_first_create(release):
    await release.apply(config_map("a"))
    written = [(call["verb"], call["objectRef"].get("name")) for call in release.writes()]
    assert written.index(("create", "moorage.shop"), 1) < written.index(("patch", "a"))


async def test_a_newer_format_is_refused_by_name_and_left_alone(release):
    await release.apply(config_map("a"))
    future = {"data": {"index": base64.b64encode(b'{"format": 2, "revisions": "elsewhere"}').decode()}}
    await release.outsider_patches(PARENT, future)
    for command in release.attempt(config_map("b")), release.delete():
        with pytest.raises(ClusterError, match="format 2"):
            await command
    assert (await release.live(PARENT))["data"] == future["data"]


async def test_a_damaged_revision_is_named_and_does_not_block_the_next_apply(release):
    await release.apply(config_map("a"), config_map("b"))
    (chunk,) = await release.client.list(SECRETS, release.namespace, fields="type=moorage.dev/chunk")
    await release.outsider_patches(chunk, {"data": {"chunk": "AAAA"}})
    with pytest.raises(ClusterError, match=r"revision 1 .* checksum"):
        await release.status()
    await release.apply(config_map("c"))
    assert not await release.live(config_map("a"))


async def test_a_format_1_record_opens_whole(sandbox, client):
    release = Release(sandbox, client, "format-1")
    await release.outsider_applies(thing("v1", "Namespace", release.namespace))
    for stored in json.loads((Path(__file__).parent / "format-1.json").read_text()):
        await release.outsider_applies(stored)
    store = Store(client, release.name, release.namespace)
    record = await store.read()
    assert [(m.kind, m.name, bool(m.uid and m.digest and m.stamp)) for m in record.inventory.values()] == [
        *(("ConfigMap", "a", True), ("Secret", "s", True))
    ]
    assert (await store.content(record, record.latest)).settings == Settings(("ConfigMap/a:data.tuned",), True)
    assert [(r.number, r.operation, r.result) for r in await release.history()] == [
        *((1, "install", "deployed"), (2, "upgrade", "deployed"))
    ]
    shown = await moorage.aio.show(release.name, 1, **release.options())
    assert [(body["kind"], body["data"]) for body in shown] == [
        ("Secret", {"k": "(hidden)"}),
        ("ConfigMap", {"k": "1"}),
    ]
    succeeded(await release.rollback(1))
    assert (await value(release), (await release.live(secret("s")))["data"]) == ("1", {"k": "dg=="})


async def test_of_two_runs_at_once_one_waits_and_then_sees_the_other_s_work(release):
    slow, second = workload("slow", pods={"node": {"start-after": 2}}), release.sibling(release.name)
    first = asyncio.create_task(release.apply(slow, config_map("a", k="1")))
    await eventually(lambda: release.live(slow))
    await second.apply(config_map("a", k="2"))
    await first
    assert any(isinstance(event, Notice) and "waiting for the lock" in event.message for event in second.events)
    assert (await value(release), await release.live(slow)) == ("2", None)


async def test_a_run_that_loses_its_lock_stops_writing(release):
    slow = workload("slow", pods={"node": {"start-after": 600}})
    run = asyncio.create_task(release.attempt(slow))
    await eventually(lambda: release.live(slow))
    await release.client.patch(LEASES, release.namespace, "moorage.shop", {"spec": {"holderIdentity": "usurper"}})
    assert "lost Lease" in (await run).error
    assert [revision.result for revision in await release.history()] == ["pending"]
    assert (await release.client.get(LEASES, release.namespace, "moorage.shop"))["spec"]["holderIdentity"] == "usurper"


async def test_waiting_for_the_lock_ends_with_the_timeout(release):
    async with lock.hold(release.client, release.namespace, "moorage.shop", deadline=None, on_wait=print):
        result = await release.attempt(config_map("a"), timeout=4)
    assert "timed out waiting for Lease" in result.error
    assert not await release.live(config_map("a"))
