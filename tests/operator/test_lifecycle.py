import subprocess

import pytest

import moorage
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS, PODS, SECRETS
from tests.builders import DEPLOYMENTS, config_map, job, secret, thing, workload
from tests.sandbox.waiting import eventually, observed

STUCK = {"node": {"start-after": 3600}}


async def test_install_update_and_uninstall(tenant, operator, sandbox, tools):
    await tenant.install(config_map("settings", colour="red"), config_map("spare"), workload("web"))
    conditions = [f"--for=condition={name}" for name in ("Ready", "InstallSucceeded", "DeploymentsAvailable")]
    for condition in conditions:
        subprocess.run(
            ["kubectl", "wait", "-n", tenant.namespace, "install/shop", condition], env=sandbox.env, check=True
        )
    table = subprocess.check_output(["kubectl", "get", "-n", tenant.namespace, "installs"], env=sandbox.env, text=True)
    assert table.splitlines()[1].split()[:4] == ["shop", "True", "Installed", "1"]
    entry = moorage.decode_statuses((await tenant.ready()).status_json)[operator.namespace]
    assert entry.state == "Accepted"
    assert entry.reported_by.startswith("moorage-operator")
    assert entry.subresource_statuses[f"Deployment.{tenant.namespace}.web"].state == "Accepted"
    assert (await moorage.aio.status("shop", cluster=sandbox.cluster, namespace=tenant.namespace)).ok

    await tenant.source(config_map("settings", colour="blue"), workload("web"))
    await tenant.ready(version="2")
    await tenant.has("settings", colour="blue")
    assert not await tenant.get(CONFIG_MAPS, "spare")
    account = f"system:serviceaccount:{tenant.namespace}:default"
    assert [(r.operation, r.by) for r in await tenant.history()] == [("install", account), ("upgrade", account)]

    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "shop-source")
    await tenant.reports("SourceFailed", saying="shop-source, does not exist")
    await tenant.uninstall()
    assert not await tenant.get(DEPLOYMENTS, "web")
    assert not await tenant.get(CONFIG_MAPS, "settings")
    assert await tenant.client.list(SECRETS, tenant.namespace) == []
    assert {"Installing", "Installed", "SourceFailed", "Uninstalled"} <= set(await tenant.events())


async def test_drift_is_repaired_by_watch_even_without_the_source(tenant):
    await tenant.install(config_map("settings", colour="red"), workload("web", replicas=1), interval="1h")
    await tenant.ready()
    client, namespace = tenant.client, tenant.namespace
    await client.patch(CONFIG_MAPS, namespace, "settings", {"data": {"colour": "green"}}, manager="kubectl-edit")
    await tenant.has("settings", colour="red")
    await client.delete(CONFIG_MAPS, namespace, "shop-source")
    await tenant.reports("SourceFailed")
    await client.delete(CONFIG_MAPS, namespace, "settings")
    await tenant.has("settings", colour="red")
    await client.patch(DEPLOYMENTS, namespace, "web", {"spec": {"replicas": 0}}, manager="kubectl-edit")
    await observed(client, DEPLOYMENTS, namespace, "web", lambda body: body["spec"]["replicas"] == 1)
    assert "DriftRepaired" in await tenant.events()
    assert len(await tenant.history()) == 1


async def test_conditions_follow_a_deployment_that_fails_later(tenant):
    await tenant.install(workload("web"), interval="1h")
    await tenant.ready()
    [pod] = await tenant.client.list(PODS, tenant.namespace)
    failing = {"metadata": {"annotations": {"sandbox.moorage.dev/fail": "CrashLoopBackOff"}}}
    await tenant.client.patch(PODS, tenant.namespace, pod["metadata"]["name"], failing)
    install = await tenant.until(lambda each: each.condition("DeploymentsAvailable").status == "False")
    assert install.condition("Ready").reason == "NotReady"
    assert install.condition("InstallSucceeded").status == "True"
    await tenant.client.delete(PODS, tenant.namespace, pod["metadata"]["name"], grace_seconds=0)
    await tenant.ready()


async def test_a_settled_install_causes_no_writes(tenant, operator):
    def count(calls):
        return sum(call.get("objectRef", {}).get("namespace") == tenant.namespace for call in calls)

    def source_reads():
        return count(c for c in operator.sandbox.requests(operator.user) if c["requestURI"].endswith("/shop-source"))

    await tenant.install(config_map("settings"), secret("key", key="value"), workload("web"), interval="1s")
    await tenant.ready()
    reads = source_reads()
    await eventually(lambda: source_reads() > reads)
    before = count(operator.writes())
    await eventually(lambda: source_reads() > reads + 2)
    assert count(operator.writes()) == before


async def test_config_comes_before_the_first_write_and_is_logged(tenant, operator):
    objects = config_map("config-network", mode="was-plain"), secret("key", key="hunter2-hunter2")
    await tenant.install(*objects, config={"network": {"mode": "mesh"}})
    await tenant.ready()
    await tenant.has("config-network", mode="mesh")
    path = f"/{tenant.namespace}/configmaps/config-network"
    assert sum(path in call["requestURI"] for call in operator.writes()) == 1
    [process] = operator.processes
    assert (await process.says("was-plain"))["install"] == f"{tenant.namespace}/shop"
    assert "hunter2" not in process.log.read_text()


async def test_suspend_and_prune(tenant):
    await tenant.install(config_map("old"), config_map("kept", n="1"), prune=False)
    await tenant.ready()
    await tenant.change(suspend=True)
    await tenant.until(lambda each: each.status.observed_generation == 2)
    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "kept")
    await tenant.source(config_map("kept", n="2"))
    await tenant.operator_catches_up()
    assert not await tenant.get(CONFIG_MAPS, "kept")
    await tenant.change(suspend=False)
    await tenant.ready(version="2")
    await tenant.has("kept", n="2")
    assert await tenant.get(CONFIG_MAPS, "old")


async def test_dependencies_are_waited_for_and_cycles_named(tenant):
    await tenant.install(config_map("app"), name="app", dependsOn=[{"name": "base"}])
    await tenant.reports("DependencyNotReady", "app", saying="base, which does not exist")
    await tenant.install(config_map("base"), name="base", dependsOn=[{"name": "app"}])
    cycle = " → ".join(f"{tenant.namespace}/{name}" for name in ("base", "app", "base"))
    await tenant.reports("DependencyCycle", "base", saying=cycle)
    assert not await tenant.get(CONFIG_MAPS, "app")
    await tenant.change("base", dependsOn=None)
    await tenant.ready("app")


async def test_a_change_interrupts_a_wait(tenant):
    await tenant.install(workload("web", pods=STUCK))
    await tenant.reports("Installing", saying=f"waiting for Deployment {tenant.namespace}/web")
    await tenant.source(workload("web"))
    await tenant.ready(version="2")
    assert [revision.result for revision in await tenant.history()] == ["interrupted", "deployed"]


async def test_a_flow_runs_once_and_is_kept(tenant):
    def instruction(kind, name, **fields):
        return thing("appcontroller.k8s/v1alpha1", kind, name, **fields)

    await tenant.install(
        instruction("Flow", "node", exported=True, construction={"flow": "node"}),
        instruction("Dependency", "d", labels={"flow": "node"}, parent="flow/node", child="configmap/for-$AC_NAME"),
        instruction("Definition", "c", configmap=config_map("for-$AC_NAME")),
        flow="node",
    )
    await tenant.ready()
    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "for-node-1")
    await tenant.has("for-node-1")
    assert [revision.operation for revision in await tenant.history()] == ["run node"]


async def test_a_rolled_back_revision_waits_for_a_new_source_across_restarts(tenant, new_operator):
    operator = await new_operator()
    tenant, first = tenant.of(operator), operator.start()
    await tenant.install(config_map("settings", n="1"), onFailure="rollback", interval="1s")
    await tenant.ready()
    await tenant.source(config_map("settings", n="2"), job("migrate", pods={"node": {"fail": "Error"}}))
    await tenant.reports("RolledBack", saying="migrate")
    await tenant.has("settings", n="1")

    assert first.stop() == 0
    assert first.lines()[-1]["message"] == "stopped"
    second = operator.start()
    await tenant.client.delete(CONFIG_MAPS, tenant.namespace, "settings")
    await tenant.has("settings", n="1")
    assert "standing by" not in second.log.read_text()  # the first gave up its Lease
    assert [revision.operation for revision in await tenant.history()] == ["install", "upgrade", "rollback to 1"]

    await tenant.source(config_map("settings", n="3"))
    assert "rolledBack" not in (await tenant.ready(version="4")).status_json


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"source": {"url": "https://example.com/a.yaml"}}, "exactly one of"),
        ({"source": {"configMapRef": None}}, "exactly one of"),
        ({"source": {"sha256": "0" * 64}}, "goes with url"),
        ({"source": {"configMapRef": None, "git": {"url": "ext::true"}}}, "should match"),
        ({"targetNamespace": "elsewhere"}, "cannot change"),
        ({"serviceAccountName": "a:b"}, "should match"),
        ({"interval": "5ms"}, "at least 1s"),
        ({"interval": "soon"}, "should match"),
        ({"project": {}, "flow": "node"}, "are for one release"),
        ({"valuesFrom": [{"optional": True}]}, "exactly one of secretRef"),
        ({"notify": [{"events": ["Rejected"]}]}, "give url or secretRef"),
        ({"notify": [{"url": "https://example.com", "format": "irc"}]}, "Unsupported value"),
        ({"webhook": {}}, "secretRef: Required"),
        ({"onFailure": "panic"}, "Unsupported value"),
    ],
)
async def test_the_server_refuses_a_bad_spec(tenant, spec, message):
    await tenant.install(suspend=True)
    with pytest.raises(ApiError, match=message):
        await tenant.change(**spec)


async def test_an_install_is_not_ready_until_its_workloads_have_stayed_ready(tenant):
    await tenant.install(workload("web"), stableFor="20s")
    await tenant.reports("Installing", saying="has to stay so for 20 s")
    [pod] = await tenant.client.list(PODS, tenant.namespace)
    failing = {"metadata": {"annotations": {"sandbox.moorage.dev/fail": "CrashLoopBackOff"}}}
    await tenant.client.patch(PODS, tenant.namespace, pod["metadata"]["name"], failing)
    await tenant.reports("InstallFailed", saying="did not stay ready for 20 s")
