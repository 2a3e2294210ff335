"""What goes on while a project's release is broken or suspended, or while an Install waits for another."""

import json

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.release.applyset import parent_name
from tests.builders import DEPLOYMENTS, claim, config_map, job, workload
from tests.operator.running import at, text


def entries(install):
    return {each.name: (each.state, each.reason) for each in install.status.releases}


def messages(install):
    return {each.name: each.message for each in install.status.releases if each.message}


def failed_at(commit):
    def holds(install):
        return install.status.sync_request == commit and install.condition("Ready").status == "False"

    return holds


async def data(tenant, name):
    return (await tenant.get(CONFIG_MAPS, name) or {}).get("data")


async def test_a_broken_release_holds_back_only_what_depends_on_it(tenant, new_tenant, repository, server):
    stranger = await new_tenant()
    listed = {name: {"name": name, "sources": [f"{name}.yaml"]} for name in ("api", "web", "mounter", "docs")}
    listed["api"]["releaseName"], listed["web"]["needs"] = "backend", ["api"]

    def files(v, *, api=(), docs=(), more=(), replicas=1, **entry):
        mounter = workload("mounter", pods={"image": f"app:{v}"})
        mounter["spec"]["template"]["spec"]["volumes"] = [{"name": "a", "configMap": {"name": "api"}}]
        server = workload("api")
        server["spec"]["replicas"] = replicas
        return {
            "moorage.yaml": {"releases": [listed["api"] | entry, *list(listed.values())[1:], *more]},
            "api.yaml": text(config_map("api", v=v), server, *map(config_map, api)),
            "web.yaml": text(config_map("web", v=v)),
            "mounter.yaml": text(mounter),
            "docs.yaml": text(config_map("docs", v=v), *map(config_map, docs)),
        }

    good = repository(files("1", docs=["moving", "dropped", "dropped-later"]))
    await tenant.install(source=repository.source, project={}, interval="1h")
    assert (await tenant.until(at(good))).status.releases[0].key.name == "backend"
    moving = (await tenant.get(CONFIG_MAPS, "moving"))["metadata"]["uid"]

    async def is_isolated(v, changed, reason, saying):
        install = await tenant.until(failed_at(await tenant.push(repository, changed)))
        waiting = dict.fromkeys(["web", "mounter"], ("Pending", "DependencyNotReady"))
        assert entries(install) == {"api": ("Rejected", reason), "docs": ("Accepted", ""), **waiting}
        assert saying in messages(install)["api"]
        assert messages(install)["web"] == messages(install)["mounter"] == "waiting for release api"
        assert [await data(tenant, name) for name in ("api", "web", "docs")] == [{"v": "1"}, {"v": "1"}, {"v": v}]
        assert (install.status.commit, bool(await tenant.get(CONFIG_MAPS, "moving"))) == (good, True)

    # The server refuses it. It can be rendered, so what has not moved into it is pruned.
    refused = files("2", api=["moving"], docs=["dropped-later"], replicas=-1)
    await is_isolated("2", refused, "InstallFailed", "spec.replicas")
    assert not await tenant.get(CONFIG_MAPS, "dropped")
    await is_isolated("3", files("3") | {"api.yaml": "kind: [broken"}, "InstallFailed", "api.yaml")
    await is_isolated("4", files("4") | {"api.yaml": "# nothing"}, "InstallFailed", "no objects")
    await is_isolated("5", files("5", sources=[f"{server.url}/open/absent.yaml"]), "SourceFailed", "404")
    await is_isolated("6", files("6", nmaespace="x"), "SourceFailed", "unknown key 'nmaespace'")
    assert await tenant.get(CONFIG_MAPS, "dropped-later")

    for name, v in ("api", "1"), ("web", "1"), ("docs", "6"):
        await tenant.client.delete(CONFIG_MAPS, tenant.namespace, name)
        await tenant.has(name, v=v)
    assert entries(await tenant.until(bool))["api"] == ("Rejected", "SourceFailed")

    # New releases that are at fault take nothing from the others, and are not claimed if they cannot run.
    more = [
        {"name": "twin", "sources": ["docs.yaml"]},
        {"name": "prying", "sources": ["web.yaml"], "namespace": stranger.namespace},
        {"name": "hasty", "sources": ["web.yaml"], "timeout": "1s", "stableFor": "1m"},
    ]
    commit = await tenant.push(repository, files("7", api=["moving"], more=more))
    install = await tenant.until(failed_at(commit))
    assert {name for name, (state, _) in entries(install).items() if state != "Accepted"} == {"twin", "prying", "hasty"}
    assert "prying" in [each.name for each in install.status.releases if each.unclaimed]
    assert await data(tenant, "web") == {"v": "7"}

    install = await tenant.until(at(await tenant.push(repository, files("7", api=["moving"]))))
    assert entries(install) == dict.fromkeys(listed, ("Accepted", ""))
    assert (await tenant.get(CONFIG_MAPS, "moving"))["metadata"]["uid"] == moving
    assert not await tenant.get(CONFIG_MAPS, "dropped-later")
    await tenant.uninstall()
    assert not await tenant.get(DEPLOYMENTS, "api")


async def test_a_suspended_release_is_neither_applied_repaired_nor_pruned(tenant, repository, cli):
    def files(v, names=("db", "web", "off", "old"), db=("db", "shared")):
        releases = [{"name": name, "sources": [f"{name}.yaml"], "enabled": (name, v) != ("off", "5")} for name in names]
        return {
            "moorage.yaml": {"releases": releases},
            "off.yaml": text(config_map("off")),
            "old.yaml": text(config_map("old"), claim("data")),
            "db.yaml": text(*(config_map(name, v=v) for name in db)),
            "web.yaml": text(*(config_map(name, v=v) for name in {"web", "shared"} - {*db})),
        }

    first = repository(files("1"))
    await tenant.install(source=repository.source, project={"pruneReleases": True}, interval="1h")
    await tenant.until(at(first))
    code, said = await cli("operator", "suspend", "shop", "bd")
    assert (code, "lists no release 'bd'" in said) == (2, True)
    assert (await cli("operator", "suspend", "shop", "db"))[0] == 0
    install = await tenant.until(at(await tenant.push(repository, files("2"))))
    assert entries(install)["db"] == ("Pending", "Suspended")
    assert [each.code for each in install.status.warnings] == ["release-suspended"]

    options = {"cluster": tenant.client.cluster, "namespace": tenant.namespace}
    by_hand = moorage.Manifest([config_map("db", v="by hand"), config_map("shared", v="1")])
    assert (await moorage.aio.apply("db", by_hand, **options)).ok
    for name in "db", "web":
        await tenant.client.patch(CONFIG_MAPS, tenant.namespace, name, {"data": {"v": "edited"}})
    await tenant.has("web", v="2")

    await tenant.push(repository, files("3", db=["db"]))
    await tenant.reports("DependencyNotReady", saying="release web: waiting for release db")
    assert [await data(tenant, name) for name in ("db", "shared")] == [{"v": "edited"}, {"v": "1"}]

    await tenant.until(at(await tenant.push(repository, files("4", ["web", "off", "old"]))))
    assert await data(tenant, "db") == {"v": "edited"}

    last = repository(files("5", ["db", "web", "off"]))
    assert (await cli("operator", "resume", "shop", "db"))[0] == 0
    install = await tenant.until(at(last))
    assert entries(install) == {"db": ("Accepted", ""), "web": ("Accepted", ""), "off": ("Warning", "")}
    assert await data(tenant, "db") == {"v": "5"}
    assert [bool(await tenant.get(CONFIG_MAPS, name)) for name in ("off", "old")] == [True, False]
    assert {"Kept", "Uninstalled"} <= set(await tenant.events())


async def test_nothing_is_taken_from_a_waiting_release_and_a_damaged_record_stops_no_other(tenant, repository):
    def files(v, holder, **broken):
        releases = [{"name": name, "sources": [f"{name}.yaml"]} for name in ("api", "web", "taker", "docs")]
        releases[1]["needs"] = ["api"]
        own = {each["name"]: [config_map(each["name"], v=v)] for each in releases}
        own[holder].append(config_map("moving", v=v))
        texts = {name: text(*objects) for name, objects in own.items()} | broken
        return {"moorage.yaml": {"releases": releases}} | {f"{name}.yaml": each for name, each in texts.items()}

    first = repository(files("1", "web"))
    await tenant.install(source=repository.source, project={}, interval="1h")
    await tenant.until(at(first))
    install = await tenant.until(failed_at(await tenant.push(repository, files("2", "taker", api="kind: [broken"))))
    assert messages(install).get("taker") == "waiting for release web"
    assert [await data(tenant, name) for name in ("moving", "docs")] == [{"v": "1"}, {"v": "2"}]

    await tenant.client.patch(SECRETS, tenant.namespace, parent_name("api"), {"data": {"index": "AAAA"}})
    install = await tenant.until(failed_at(await tenant.push(repository, files("3", "web"))))
    assert "cannot read the record" in messages(install)["api"]
    assert [await data(tenant, name) for name in ("web", "taker", "docs")] == [{"v": "1"}, {"v": "3"}, {"v": "3"}]


async def test_only_what_the_install_deployed_is_pruned_and_never_for_a_broken_file(tenant, repository, tmp_path):
    def project(*names):
        return {"project": "shop", "releases": [{"name": name, "sources": [f"{name}.yaml"]} for name in names]}

    files = {f"{name}.yaml": text(config_map(name)) for name in ("web", "db", "trial")}
    first = repository(files | {"moorage.yaml": project("web", "db")})
    await tenant.install(source=repository.source, project={"pruneReleases": True}, interval="1h")
    await tenant.until(at(first))
    for name, content in (files | {"moorage.yaml": json.dumps(project("trial"))}).items():
        (tmp_path / name).write_text(content)
    options = {"cluster": tenant.client.cluster, "namespace": tenant.namespace}
    assert (await moorage.aio.apply_project(moorage.read_project(tmp_path), **options)).ok

    web = "project: shop\nreleases:\n- {name: web, sources: [web.yaml]}\n"
    for cut in "", "project: shop\nreleases:\n", "releases: []", *(web + end for end in ("- ", "- na", "- name: d")):
        await tenant.until(failed_at(await tenant.push(repository, {"moorage.yaml": cut})))
        assert await tenant.get(CONFIG_MAPS, "db"), cut
    await tenant.until(at(await tenant.push(repository, {"moorage.yaml": web})))
    assert [bool(await tenant.get(CONFIG_MAPS, name)) for name in ("web", "db", "trial")] == [True, False, True]


async def test_a_dependency_on_the_same_branch_has_each_commit_first(tenant, repository, operator):
    def files(v, **node):
        return {
            "schema/a.yaml": text(job(f"migrate-{v}", pods={"node": node})),
            "web/a.yaml": text(config_map("web", v=v)),
        }

    def source(path, **ref):
        return {"git": repository.source["git"] | {"path": path, **ref}}

    first = repository(files("1"))
    await tenant.install(name="schema", source=source("schema", ref="main"), interval="1h")
    await tenant.install(source=source("web"), interval="1h", dependsOn=[{"name": "schema"}])
    await tenant.until(at(first))

    await tenant.push(repository, files("2", fail="Error"))
    await tenant.reports("InstallFailed", "schema")
    await tenant.reports("DependencyNotReady")
    assert await data(tenant, "web") == {"v": "1"}

    await tenant.change(source=source("web", ref="refs/heads/main"))
    for v in "345":
        last = await tenant.push(repository, files(v))
    await tenant.until(at(last))
    assert (await tenant.get(INSTALLS, "schema"))["status"]["commit"] == last
