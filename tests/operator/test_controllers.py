import asyncio

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, LEASES, PODS
from tests.builders import annotated, config_map, workload
from tests.operator.running import CLUSTER_BINDINGS, SHARD
from tests.sandbox.waiting import eventually


def entry(install, operator):
    return moorage.decode_statuses(install.status_json).get(operator.namespace, moorage.ControllerStatus())


async def test_a_standby_takes_over_after_a_kill_in_mid_install(tenant, new_operator):
    operator = await new_operator()
    tenant, leader = tenant.of(operator), operator.start()
    await leader.says("leading")
    standby = operator.start()
    await standby.says("standing by")
    last = annotated(config_map("last"), {"moorage.dev/depends-on": "Deployment/web"})
    await tenant.install(workload("web", pods={"node": {"start-after": 3600}}), last)
    [pod] = await eventually(lambda: tenant.client.list(PODS, tenant.namespace))
    assert (await leader.metric("moorage_leader"), await standby.metric("moorage_leader")) == (1, 0)
    assert (await standby.get("/readyz"))[0] == 200

    leader.popen.kill()
    starting = {"metadata": {"annotations": {"sandbox.moorage.dev/start-after": "0"}}}
    await tenant.client.patch(PODS, tenant.namespace, pod["metadata"]["name"], starting)
    assert not await tenant.get(CONFIG_MAPS, "last")
    await standby.says("leading")
    await tenant.ready()
    assert await tenant.get(CONFIG_MAPS, "last")
    assert [revision.result for revision in await tenant.history()] == ["deployed"]
    assert "waiting for the lock" not in standby.log.read_text()
    assert await standby.metric('moorage_installs{state="Accepted"}') == 1


async def test_an_observer_reports_under_its_own_key_and_writes_nothing_else(tenant, new_operator):
    actor = await new_operator()
    observer = await new_operator(shard=actor.shard, observe=True)
    tenant = tenant.of(actor)
    observer.start()
    await tenant.install(config_map("settings"))
    install = await tenant.until(lambda each: "would create" in entry(each, observer).reason)
    assert list(install.status_json) == ["statuses"]
    assert not install.finalizers

    actor.start()
    install = await tenant.until(lambda each: each.is_ready and entry(each, observer).state == "Accepted")
    assert entry(install, actor).state == "Accepted"
    assert entry(install, observer).reason == "would change nothing"
    written = {(call["objectRef"]["resource"], call["objectRef"].get("subresource")) for call in observer.writes()}
    assert written <= {("installs", "status"), ("leases", None)}


async def test_two_acting_controllers_agree_and_a_lost_lease_ends_one(tenant, new_operator):
    first = await new_operator()
    second = await new_operator(shard=first.shard)
    tenant, processes = tenant.of(first), [first.start(), second.start()]
    await tenant.install(config_map("settings"))
    await tenant.until(lambda each: entry(each, first).state == entry(each, second).state == "Accepted")
    assert len(await tenant.history()) == 1

    taken = {"spec": {"holderIdentity": "another"}}
    await tenant.client.patch(LEASES, second.namespace, second.settings.name, taken)
    assert await asyncio.to_thread(processes[1].popen.wait, 30) == 1
    await processes[1].says("lost Lease")


async def test_old_future_and_garbage_statuses_are_stored_and_recovered_from(tenant, operator):
    future = {"state": "Dreaming", "horizon": [1, {"a": 2.5}]}
    foreign = {"type": "Audited", "status": "True"}
    statuses = [
        ({"state": 1, "reported_by": "x", "subresource_statuses": {"A.b.c": {"state": 2}}}, ["state", "reported_by"]),
        ({"state": 1, "reportedBy": "x"}, ["state", "reportedBy"]),
        ({"statuses": {"later": future, "odd": 7}, "conditions": [foreign, 3], "epoch": {"n": 9}}, ["epoch"]),
        ({"statuses": "garbage", "conditions": {"type": 1}, "observedGeneration": [], "version": {}}, []),
        ({"statuses": {operator.namespace: [1]}, "conditions": [{"type": ["Ready"]}]}, []),
        ("garbage", []),
    ]
    names = [f"shop-{number}" for number in range(len(statuses))]
    for name in names:
        await tenant.install(config_map(name), name=name)
    for name, (status, _) in zip(names, statuses, strict=True):
        await tenant.ready(name)
        replacing = [{"op": "replace", "path": "/status", "value": status}]
        stored = await tenant.client.patch(INSTALLS, tenant.namespace, name, replacing, subresource="status")
        assert stored["status"] == status
    for name, (status, kept) in zip(names, statuses, strict=True):
        install = await tenant.ready(name)
        assert entry(install, operator).state == "Accepted"
        assert [install.status_json[field] for field in kept] == [status[field] for field in kept]
    status = (await tenant.ready("shop-2")).status_json
    assert (status["statuses"]["later"], status["statuses"]["odd"]) == (future, 7)
    assert foreign in status["conditions"]


async def test_an_install_is_served_only_while_it_is_in_the_shard(tenant, operator):
    await tenant.install(config_map("settings"))
    await tenant.ready()
    await tenant.client.patch(INSTALLS, tenant.namespace, "shop", {"metadata": {"labels": {SHARD: "other"}}})
    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "settings")
    await tenant.operator_catches_up()
    assert not await tenant.get(CONFIG_MAPS, "settings")
    await tenant.client.patch(INSTALLS, tenant.namespace, "shop", {"metadata": {"labels": {SHARD: operator.shard}}})
    await tenant.has("settings")


async def test_probes_fail_while_the_watch_is_dead(client, new_operator):
    operator = await new_operator(without=["ClusterRoleBinding"])
    process = operator.start()
    await process.says("cannot watch Installs")
    for path in "/healthz", "/readyz":
        status, text = await process.get(path)
        assert status == 503
        assert "forbidden" in text
    await client.create(CLUSTER_BINDINGS, next(b for b in operator.printed if b["kind"] == "ClusterRoleBinding"))

    async def is_well():
        return await process.get("/healthz") == await process.get("/readyz") == (200, "ok\n")

    await eventually(is_well)
