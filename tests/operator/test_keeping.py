"""What a running operator keeps: the volumes of an Install that goes, and what its releases share."""

import json

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CLAIMS, CONFIG_MAPS, CRDS, NAMESPACES
from moorage.manifest.definition import labels_of
from tests.builders import claim, config_map, crd, thing
from tests.operator.running import CLUSTER_BINDINGS, RBAC, SHARD
from tests.releases import Release, succeeded
from tests.sandbox.waiting import gone, observed, until_allowed


async def test_a_pruned_install_leaves_its_claims_for_the_command_that_removes_them(tenant, sandbox, client):
    root, shop = (Release(sandbox, client, tenant.namespace, name) for name in ("root", "shop"))
    await tenant.source(claim("data"), config_map("settings"))
    spec = {"source": {"configMapRef": {"name": "shop-source"}}}
    await root.apply(
        config_map("root"), thing(INSTALLS.api_version, "Install", "shop", labels={SHARD: tenant.shard}, spec=spec)
    )
    await tenant.ready()
    await root.apply(config_map("root"), prune_volumes=True)  # that opt-in is for the root's own volumes
    await gone(client, INSTALLS, tenant.namespace, "shop")
    assert "deletionTimestamp" not in (await tenant.get(CLAIMS, "data"))["metadata"]
    assert not await tenant.get(CONFIG_MAPS, "settings") and "Kept" in await tenant.events()
    succeeded(await shop.delete(prune_volumes=True))
    assert not await tenant.get(CLAIMS, "data")


async def test_a_namespace_and_a_crd_that_two_releases_share_are_repaired(tenant, client):
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "namespace": tenant.namespace, "name": "default"}]
    binding = thing(f"{RBAC}/v1", CLUSTER_BINDINGS.kind, tenant.namespace, roleRef=role, subjects=subjects)
    await client.create(CLUSTER_BINDINGS, binding)
    await until_allowed(client, f"system:serviceaccount:{tenant.namespace}:default", "create", "namespaces", "")

    shared, definition, names = f"{tenant.namespace}-shared", crd(f"{tenant.namespace}.example.com"), ["one", "two"]
    files = {"moorage.yaml": json.dumps({"releases": [{"name": each, "sources": [f"{each}.yaml"]} for each in names]})}
    for name in names:
        home = thing("v1", "Namespace", shared, labels={"level": name, name: "yes"})
        files[f"{name}.yaml"] = moorage.to_yaml([home, definition, config_map(name)])
    await tenant.put(CONFIG_MAPS, thing("v1", "ConfigMap", "shop-source", data=files))
    await tenant.install(project={}, interval="1h")
    await tenant.until(lambda install: install.is_ready)

    await client.delete(CONFIG_MAPS, tenant.namespace, "two")
    await tenant.has("two")
    assert labels_of(await client.get(NAMESPACES, "", shared))["level"] == "one"
    await client.patch(NAMESPACES, "", shared, {"metadata": {"labels": {"level": "edited"}}})
    await observed(client, NAMESPACES, "", shared, lambda body: labels_of(body)["level"] == "one")

    name = definition["metadata"]["name"]
    old = (await client.get(CRDS, "", name))["metadata"]["uid"]
    await client.delete(CRDS, "", name)
    await observed(client, CRDS, "", name, lambda body: body["metadata"]["uid"] != old)
    await tenant.operator_catches_up()
    await tenant.until(lambda install: install.is_ready)
