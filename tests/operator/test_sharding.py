import asyncio
from uuid import uuid4

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS
from tests.builders import config_map
from tests.operator.running import SHARD, Operator, Tenant


def written_by(operator):
    return {call["objectRef"].get("name") for call in operator.writes()}


async def test_two_shards_in_one_namespace_split_the_installs_and_hand_one_over(sandbox, client, tmp_path_factory):
    home = f"operator-{uuid4().hex[:8]}"
    with (
        Operator(sandbox, tmp_path_factory.mktemp("a"), home, f"{home}-a") as a,
        Operator(sandbox, tmp_path_factory.mktemp("b"), home, f"{home}-b") as b,
    ):
        first, second = (await a.prepare()).start(), (await b.prepare()).start()
        tenant = await Tenant.create(client, f"tenant-{uuid4().hex[:8]}", a.shard)
        await tenant.install(config_map("database"), name="database")
        await tenant.of(b).install(config_map("shop"), name="shop", dependsOn=[{"name": "database"}])
        await tenant.ready("database")
        await tenant.ready("shop")
        assert [await each.metric("moorage_leader") for each in (first, second)] == [1, 1]
        assert [written_by(each) & {"database", "shop"} for each in (a, b)] == [{"database"}, {"shop"}]

        def is_reported_by_b(install):
            return moorage.decode_statuses(install.status_json)[home].reported_by.startswith(b.settings.name)

        before = await tenant.get(CONFIG_MAPS, "database")
        await client.patch(INSTALLS, tenant.namespace, "database", {"metadata": {"labels": {SHARD: b.shard}}})
        await tenant.until(lambda each: each.is_ready and is_reported_by_b(each), "database")
        assert await tenant.get(CONFIG_MAPS, "database") == before
        assert len(await tenant.history("database")) == 1

        writes = len(a.writes())
        await client.delete(CONFIG_MAPS, tenant.namespace, "database")
        await tenant.has("database")
        await asyncio.gather(tenant.uninstall("shop"), tenant.uninstall("database"))
        assert not await tenant.get(CONFIG_MAPS, "database")
        assert len(a.writes()) == writes
