"""An operator takes over from the first release's.

format-1.json is the namespace as that operator left it: an Install of one chart, and one of a project with the same
chart. The chart generates a password and a certificate, and looks nothing up.
"""

import json
from pathlib import Path

from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import labels_of
from moorage.release.applyset import PART_OF
from tests.operator.running import SHARD, Tenant

STORED = json.loads(Path(__file__).with_name("format-1.json").read_text())
RESOURCES = {each.kind: each for each in (CONFIG_MAPS, INSTALLS, SECRETS)}


async def test_no_object_is_rewritten_and_no_generated_value_changes(client, operator):
    tenant = await Tenant.create(client, "upgraded", operator.shard)
    installs = [body for body in STORED if body["kind"] == "Install"]
    for body in STORED:
        manager = "moorage" if PART_OF in labels_of(body) else "test"
        made = await client.apply(RESOURCES[body["kind"]], body, manager=manager)
        if body in installs:
            await client.update(INSTALLS, made | {"status": body["status"]}, subresource="status")

    async def members():
        found = [await client.list(each, tenant.namespace, labels=PART_OF) for each in (CONFIG_MAPS, SECRETS)]
        return {body["metadata"]["name"]: body for some in found for body in some}

    before = await members()
    for body in installs:
        metadata = {"labels": {SHARD: operator.shard}, "annotations": {"moorage.dev/sync-request": "new"}}
        await client.patch(INSTALLS, tenant.namespace, name := body["metadata"]["name"], {"metadata": metadata})
        install = await tenant.until(lambda each: each.status.sync_request == "new", name)
        assert (install.is_ready, install.status.source_digest) == (True, body["status"]["sourceDigest"])
    assert await members() == before
    assert [len(await tenant.history(name)) for name in ("single", "db", "web")] == [1, 1, 1]

    for install, release in ("single", "single"), ("project", "db"):
        await tenant.change(install, values={"level": "2"})
        await tenant.has(f"{release}-settings", level="2")
        await tenant.until(lambda each: each.is_ready, install)
        assert await tenant.get(SECRETS, f"{release}-login") == before[f"{release}-login"]
        await tenant.uninstall(install)
    assert not await members()
