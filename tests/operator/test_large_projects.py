"""The shortcuts that the operator takes for a project of many releases."""

import json

import moorage
from moorage.kube.resources import CLAIMS, CONFIG_MAPS, SECRETS
from moorage.operator.changes import fingerprints, only_change
from tests.builders import DEPLOYMENTS, claim, config_map, job, secret, thing, workload
from tests.operator.running import CLUSTER_BINDINGS, RBAC, at, text
from tests.sandbox.waiting import eventually, gone, observed, until_allowed


def test_a_release_is_the_only_change_if_nothing_else_can_have_changed(tmp_path):
    def read(texts=(), names="abc", versions=(), **settings):
        releases = [{"name": name, "sources": [name], **settings.get(name, {})} for name in names]
        (tmp_path / "moorage.yaml").write_text(json.dumps({"releases": releases}))
        for name in names:
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "all.yaml").write_text(text(config_map(name, v=str(name in texts))))
        return fingerprints(moorage.read_project(tmp_path), versions)

    before = read()
    assert only_change(before, read()) is only_change({}, read("a")) is None
    assert only_change(before, read("b")) == only_change(before, read(b={"needs": ["a"]})) == "b"
    assert only_change(before, read("ab")) is only_change(before, read("a", b={"prune": False})) is None
    assert only_change(before, read("a", "ab")) is only_change(before, read(names="abcd")) is None
    assert only_change(before, read("a", versions=["7"])) is None
    (tmp_path / "c/kustomization.yaml").write_text("resources: [all.yaml]")
    assert only_change(read(), read("a")) is None


async def test_many_namespaces_are_watched_with_any_rights_and_a_lone_change_runs_once(
    tenant, new_tenant, repository, operator
):
    homes = [tenant, *[await new_tenant() for _ in range(3)]]
    for home in homes[1:]:
        await tenant.grant(namespace=home.namespace)
    releases = [
        {"name": f"r{n}", "namespace": home.namespace, "sources": [f"{n}.yaml"]} for n, home in enumerate(homes)
    ]
    files = {f"{n}.yaml": text(config_map("a", v="1")) for n in range(4)}
    first = repository(files | {"moorage.yaml": {"releases": releases}})
    await tenant.install(source=repository.source, project={}, interval="1h", onFailure="rollback")
    assert not (await tenant.until(at(first))).status.warnings

    async def repairs_all():
        for home in homes:
            await home.client.delete(CONFIG_MAPS, home.namespace, "a")
        for home in homes:
            await home.has("a", v="1")

    def wide_watches():
        asked = (call["requestURI"] for call in operator.sandbox.requests(operator.user) if call["verb"] == "watch")
        return [uri for uri in asked if uri.startswith("/api/v1/secrets?")]

    await repairs_all()
    await tenant.until(at(first))
    second = await tenant.push(repository, {"0.yaml": text(config_map("a", v="1"), config_map("b"))})
    await tenant.until(at(second))
    await tenant.push(
        repository, {"0.yaml": text(config_map("a", v="1"), job("migrate", pods={"node": {"fail": "Error"}}))}
    )
    await tenant.reports("RolledBack", saying="release r0")
    assert [each.result for each in await tenant.history("r0")] == ["deployed", "deployed", "failed", "deployed"]

    account = {"kind": "ServiceAccount", "namespace": tenant.namespace, "name": "default"}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}
    binding = thing(f"{RBAC}/v1", CLUSTER_BINDINGS.kind, tenant.namespace, roleRef=role, subjects=[account])
    await tenant.client.create(CLUSTER_BINDINGS, binding)
    await until_allowed(tenant.client, f"system:serviceaccount:{tenant.namespace}:default", "watch", "secrets", "")
    files = {f"{n}.yaml": text(config_map("a", v="1"), secret("s", a="b")) for n in range(4)}
    await tenant.until(at(await tenant.push(repository, files)))
    await eventually(wide_watches)
    for home in homes:
        await home.client.delete(SECRETS, home.namespace, "s")
        await observed(home.client, SECRETS, home.namespace, "s", bool)


async def test_a_lone_change_reaches_the_pods_of_another_release_and_takes_none_of_its_objects(tenant, repository):
    web = workload("web", replicas=0)
    web["spec"]["template"]["spec"]["volumes"] = [{"name": "a", "configMap": {"name": "settings"}}]
    optional = {"path": "absent.yaml", "optional": True}
    releases = [
        {"name": "config", "sources": ["config.yaml"], "substitute": True, "labels": {"tier": "base"}},
        {"name": "web", "sources": ["web.yaml"], "rollOnConfig": True},
        {"name": "db", "sources": ["db.yaml"]},
    ]

    def project(level, count=3):
        content = {"vars": {"level": level}, "defaults": {"values": [optional]}, "releases": releases[:count]}
        return {"moorage.yaml": content}

    async def template_after(files):
        await tenant.until(at(await tenant.push(repository, files)))
        return (await tenant.get(DEPLOYMENTS, "web"))["spec"]["template"]

    settings = config_map("settings", level="at ${level}")
    files = {"config.yaml": text(settings), "web.yaml": text(web, config_map("own")), "db.yaml": text(claim("data"))}
    repository(files | project("one"))
    await tenant.install(source=repository.source, project={"pruneReleases": True}, pruneVolumes=True, interval="1h")
    assert await template_after(project("two")) != await template_after(project("three"))
    await tenant.has("settings", level="at three")

    await tenant.push(repository, {"config.yaml": text(settings, config_map("own", v="taken"))})
    await tenant.reports("InstallFailed", saying="keep one of them")
    assert "data" not in await tenant.get(CONFIG_MAPS, "own")
    await template_after(files | project("three", 2))
    await gone(tenant.client, CLAIMS, tenant.namespace, "data")
