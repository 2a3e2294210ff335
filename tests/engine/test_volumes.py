"""A delete keeps volumes, and remembers them for the next install and for the command that removes them."""

import moorage
from moorage import Action
from moorage.engine.execute.recorder import Recorder
from moorage.kube.resources import SECRETS
from tests.builders import annotated, claim, config_map, inside, thing, workload
from tests.releases import outcome, succeeded

DATA = claim("data")


async def test_all_that_would_take_a_claim_along_stays_until_the_opt_in(release):
    home = thing("v1", "Namespace", f"{release.namespace}-own")
    templates = [{"metadata": {"name": "data"}, "spec": DATA["spec"]}]
    retention = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    database = workload("db", "StatefulSet", replicas=0, volumeClaimTemplates=templates, **retention)
    owner, scratch = config_map("owner"), annotated(claim("scratch"), {"moorage.dev/prune-volume": "true"})
    staying, going = [DATA, home, inside(home["metadata"]["name"], claim("inner")), database, owner], [scratch]
    await release.apply(*staying, *going)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": await release.uid(owner)}
    owned = claim("owned")
    await release.outsider_applies(owned | {"metadata": {"name": "owned", "ownerReferences": [reference]}})
    uids, writes = [await release.uid(each) for each in staying], len(release.writes())

    preview = succeeded(await release.delete(dry_run=True))
    assert len(release.writes()) == writes
    for result in preview, succeeded(await release.delete()), succeeded(await release.delete()):
        assert {outcome(result, each).action for each in staying} == {Action.KEEP}
    assert not await release.live(scratch) and not await moorage.aio.releases(**release.options())

    await release.apply(*staying)
    assert [await release.uid(each) for each in staying] == uids
    assert [(each.number, each.operation) for each in await release.history()] == [(1, "install")]
    succeeded(await release.delete())
    succeeded(await release.delete(prune_volumes=True, wait=False))
    assert not await release.client.list(SECRETS, release.namespace)
    assert not await release.live(database) and not await release.live(owner)


async def test_a_delete_that_is_cut_off_before_it_forgets_its_history_is_followed_by_an_install(release, monkeypatch):
    async def cut_off(_):
        raise moorage.ClusterError("cut off")

    objects = DATA, annotated(config_map("hook"), {"helm.sh/hook": "pre-install"})
    await release.apply(*objects)
    uid = await release.uid(DATA)
    monkeypatch.setattr(Recorder, "forget_history", cut_off)
    assert not (await release.delete()).ok
    await release.apply(*objects)
    assert await release.uid(DATA) == uid and await release.live(config_map("hook"))
    assert [each.operation for each in await release.history()] == ["install", "delete", "install"]
