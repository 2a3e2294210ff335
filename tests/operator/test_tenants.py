import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES
from moorage.operator.install import FINALIZER
from tests.builders import config_map, thing, workload
from tests.operator.running import BINDINGS, RBAC, until_allowed
from tests.sandbox.waiting import eventually, gone


async def test_a_tenant_is_refused_a_cluster_scoped_object(tenant, operator):
    role = thing(f"{RBAC}/v1", "ClusterRole", tenant.namespace, rules=[])
    await tenant.install(role)
    message = await tenant.reports("InstallFailed", saying="forbidden")
    assert f"system:serviceaccount:{tenant.namespace}:default" in message
    roles = (await tenant.client.discover()).find(RBAC, "ClusterRole")
    assert not await tenant.client.get(roles, "", tenant.namespace)
    await tenant.uninstall()
    as_itself = [call for call in operator.sandbox.requests(operator.user) if "impersonatedUser" not in call]
    assert {call["objectRef"]["resource"] for call in as_itself} <= {"installs", "leases", "events", "namespaces"}


async def test_the_named_account_is_used_even_to_read_the_source(tenant):
    await tenant.install(config_map("settings"), serviceAccountName="nobody")
    await tenant.reports("Refused", saying=f"{tenant.namespace}:nobody")
    assert "finalizers" not in (await tenant.get(INSTALLS, "shop"))["metadata"]
    await tenant.grant("deployer")
    await tenant.change(serviceAccountName="deployer")
    await tenant.ready()
    await tenant.change(serviceAccountName="default")
    await tenant.ready()
    await tenant.uninstall()
    assert not await tenant.get(CONFIG_MAPS, "settings")


async def test_a_release_belongs_to_the_install_that_made_it(tenant, new_tenant):
    other = await new_tenant()
    await other.grant(namespace=tenant.namespace)
    await other.install(config_map("settings", owner="other"), targetNamespace=tenant.namespace)
    await other.ready()
    await tenant.install(config_map("settings", owner="tenant"))
    await tenant.reports("ReleaseTaken", saying=f"belongs to Install {other.namespace}/shop")
    await tenant.uninstall()
    await tenant.has("settings", owner="other")
    await other.uninstall()
    assert not await tenant.get(CONFIG_MAPS, "settings")


async def test_a_release_that_the_install_never_deployed_outlives_it(tenant):
    by_hand = moorage.Manifest([config_map("settings")])
    await moorage.aio.apply("shop", by_hand, cluster=tenant.client.cluster, namespace=tenant.namespace)
    await tenant.install(config_map("Not A Name"))
    await tenant.reports("InstallFailed", saying="all.yaml")
    await tenant.uninstall()
    assert await tenant.get(CONFIG_MAPS, "settings")
    assert "Abandoned" in await tenant.events()


async def test_an_uninstall_without_rights_says_why_and_goes_on_later(tenant):
    await tenant.install(config_map("settings"))
    await tenant.ready()
    await tenant.revoke()
    await tenant.client.delete(INSTALLS, tenant.namespace, "shop")
    assert FINALIZER in await tenant.reports("UninstallFailed", saying="forbidden")
    await tenant.grant()
    await gone(tenant.client, INSTALLS, tenant.namespace, "shop")
    assert not await tenant.get(CONFIG_MAPS, "settings")


async def test_an_install_does_not_hold_up_its_namespaces_deletion(tenant):
    await tenant.install(config_map("settings"))
    await tenant.ready()
    await tenant.revoke()
    await tenant.client.delete(NAMESPACES, "", tenant.namespace)
    await tenant.uninstall()


async def test_an_account_that_may_not_watch_gets_a_warning(tenant, operator):
    verbs = ["get", "create", "update", "patch", "delete"]
    rules = [
        {"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "secrets", "leases"], "verbs": verbs},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]},
    ]
    roles = (await tenant.client.discover()).find(RBAC, "Role")
    await tenant.put(roles, thing(roles.api_version, "Role", "blind", rules=rules))
    bound = {"roleRef": {"kind": "Role", "name": "blind"}, "subjects": [{"kind": "ServiceAccount", "name": "blind"}]}
    await tenant.put(BINDINGS, thing(BINDINGS.api_version, "RoleBinding", "blind", **bound))
    user = f"system:serviceaccount:{tenant.namespace}:blind"
    await until_allowed(tenant.client, user, "get", "secrets", tenant.namespace)
    await tenant.install(config_map("settings"), serviceAccountName="blind", interval="1s")
    entry = moorage.decode_statuses((await tenant.ready()).status_json)[operator.namespace]
    assert entry.state == "Warning"
    assert "noticed only at the interval" in entry.reason
    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "settings")
    await tenant.has("settings")
    assert (await operator.processes[0].get("/healthz"))[0] == 200


async def test_slow_installs_do_not_hold_the_workers(tenant, server):
    for name in "a", "b":  # either pair is as many as there are workers
        await tenant.install(workload(name, pods={"node": {"start-after": 3600}}), name=f"unready-{name}")
        await tenant.install(name=f"download-{name}", source={"url": f"{server.url}/open/hang-{name}"})
    await eventually(lambda: {"/open/hang-a", "/open/hang-b"} <= set(server.asked))
    await tenant.install(config_map("settings"))
    await tenant.ready()
    await tenant.uninstall("unready-a")
