"""Projects, commits and notifications, on a running operator."""

import json
import os
from pathlib import Path

import pytest
import yaml

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from tests.builders import DEPLOYMENTS, claim, config_map, inside, job, secret, workload
from tests.operator.running import RBAC, at, text, until_allowed
from tests.repositories.flux import objects as flux
from tests.sandbox.waiting import eventually
from tests.sources.inputs import chart


def states(install):
    return {each["name"]: each["state"] for each in install.status_json["releases"]}


async def test_a_flux_repository_is_run_with_the_installs_rights_and_key(
    tenant, new_tenant, repository, operator, encrypt, tools
):
    other, stranger = await new_tenant(), await new_tenant()
    await tenant.grant(namespace=other.namespace)
    await tenant.put(SECRETS, secret("sops", **{"age.key": Path(os.environ["SOPS_AGE_KEY_FILE"]).read_text()}))
    await tenant.put(CONFIG_MAPS, config_map("live", LEVEL="warn"))
    await stranger.put(CONFIG_MAPS, config_map("live", LEVEL="theirs"))
    own = {"namespace": tenant.namespace, "sourceRef": {"kind": "GitRepository", "name": "own"}}
    reading = {"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "live"}]}}
    web = flux.kustomization("web", **own, **reading, decryption={"provider": "sops"})
    in_chart = {"sourceRef": own["sourceRef"] | {"namespace": tenant.namespace}}
    release = flux.helm_release("web", namespace=other.namespace, chart=in_chart, values={"level": "${LEVEL}"})
    root = [flux.kustomization("root", "cluster", **own), flux.kustomization("idle", **own, suspend=True), web]
    login = text(inside(tenant.namespace, config_map("login", password="hunter2-hunter2")))
    files = chart("chart", "level: {{ .Values.level }}") | {
        "moorage.yaml": {"flux": "cluster"},
        "cluster/all.yaml": text(*root),
        "idle/a.yaml": text(inside(tenant.namespace, config_map("idle"))),
        "web/release.yaml": text(release),
        "web/login.yaml": encrypt(login, "--encrypted-regex=^data$"),
    }
    first = repository(files)
    await tenant.install(
        source=repository.source, project={}, decryption={"secretRef": {"name": "sops"}}, interval="1s"
    )
    listed = (await tenant.until(at(first))).status_json["releases"]
    assert [each["name"] for each in listed if each.get("reason") == "Suspended"] == ["idle"]
    assert {(each["namespace"], each.get("releaseName", each["name"])) for each in listed} == {
        (tenant.namespace, "idle"),
        (tenant.namespace, "root"),
        (tenant.namespace, "web"),
        (other.namespace, "web"),
    }
    await tenant.has("login", password="hunter2-hunter2")
    [made] = await other.client.list(CONFIG_MAPS, other.namespace, labels="helm.toolkit.fluxcd.io/name=web")
    assert made["data"]["level"] == "warn"

    source = own["sourceRef"] | {"namespace": tenant.namespace}
    prying = flux.kustomization("prying", "idle", namespace=stranger.namespace, sourceRef=source, **reading)
    repository(files | {"cluster/all.yaml": text(*root, prying)})
    await tenant.reports("SourceFailed", saying="forbidden")
    await tenant.uninstall()
    assert not await other.client.get(CONFIG_MAPS, other.namespace, made["metadata"]["name"])


async def test_an_input_that_a_release_brings_about_is_waited_for(tenant, repository, operator, tools):
    own = {"namespace": tenant.namespace, "sourceRef": {"kind": "GitRepository", "name": "own"}}
    reading = {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "made"}]}, "dependsOn": [{"name": "infra"}]}
    root = [flux.kustomization("root", "cluster", **own), flux.kustomization("infra", **own)]
    child = flux.kustomization("child", **own, postBuild={"substitute": {"KEY": "${KEY}"}})
    commit = repository(
        {
            "moorage.yaml": {"flux": "cluster"},
            "cluster/all.yaml": text(*root, flux.kustomization("apps", **own, **reading)),
            "infra/a.yaml": text(inside(tenant.namespace, config_map("infra", k="v"))),
            "apps/a.yaml": text(child),
            "child/a.yaml": text(inside(tenant.namespace, config_map("child", k="${KEY}"))),
        }
    )
    await tenant.install(source=repository.source, project={}, interval="1h")
    await tenant.has("infra", k="v")
    await tenant.put(SECRETS, secret("made", KEY="made-at-run-time"))
    listed = (await tenant.until(at(commit))).status_json["releases"]
    assert {each["name"] for each in listed} == {"root", "infra", "apps", "child"}
    await tenant.has("child", k="made-at-run-time")
    await tenant.uninstall()
    assert not await tenant.client.get(CONFIG_MAPS, tenant.namespace, "child")


async def test_a_project_is_run_kept_and_removed_in_reverse_without_its_source(
    tenant, new_tenant, repository, server, operator, encrypt, tools
):
    other = await new_tenant()
    await tenant.grant(namespace=other.namespace)
    await tenant.put(SECRETS, secret("sops", **{"age.key": Path(os.environ["SOPS_AGE_KEY_FILE"]).read_text()}))
    releases = [
        {"name": "app", "sources": ["chart"], "values": [{"level": "${level}"}], "needs": ["base"]},
        {"name": "base", "sources": ["base.yaml", "claim.yaml"], "namespace": other.namespace},
        {"name": "extra", "sources": ["extra.yaml"]},
    ]
    file = {"releases": releases, "environments": {"prod": {"contexts": ["eu", "us"], "vars": {"level": "warn"}}}}
    first = repository(
        chart("chart", "level: {{ .Values.level }}")
        | {"moorage.yaml": file, "extra.yaml": text(config_map("extra")), "claim.yaml": text(claim("data"))}
        | {"base.yaml": encrypt(text(config_map("base", password="hunter2-hunter2")), "--encrypted-regex=^data$")}
    )
    spec = {"source": repository.source, "project": {"env": "prod"}, "decryption": {"secretRef": {"name": "sops"}}}
    await tenant.install(**spec, interval="1s")
    assert states(await tenant.until(at(first))) == dict.fromkeys(["app", "base", "extra"], "Accepted")
    await other.has("base", password="hunter2-hunter2")
    [revision] = await tenant.history("app")
    assert (revision.source, revision.by) == (
        f"sample-1.0.0, {first}",
        f"system:serviceaccount:{tenant.namespace}:default",
    )
    local = server.folder / repository.name / "local.yaml"  # as the command line has it, on this one cluster
    local.write_text(json.dumps(file | {"environments": {"prod": {"vars": {"level": "warn"}}}}))
    options = {"cluster": tenant.client.cluster, "namespace": tenant.namespace}
    assert not (await moorage.aio.plan_project(moorage.read_project(local, env="prod"), **options)).changed

    await tenant.install(name="twin", **spec)
    await tenant.install(config_map("mine"), name="app")
    for name in "twin", "app":
        await tenant.reports("ReleaseTaken", name, saying=f"belongs to Install {tenant.namespace}/shop")
        await tenant.uninstall(name)

    def writes():
        return [call for call in operator.writes() if call["objectRef"].get("namespace") == tenant.namespace]

    def polls():
        return server.asked.count(f"/{repository.name}/info/refs")

    before, asked = writes(), polls()
    await eventually(lambda: polls() > asked + 1)
    assert writes() == before

    second = repository({"moorage.yaml": file | {"releases": releases[:2]}})
    install = await tenant.until(at(second))
    assert states(install)["extra"] == "Warning"
    assert f"moorage delete extra -n {tenant.namespace}" in install.condition("Ready").message
    assert len(await tenant.history("app")) == 1

    repository({"moorage.yaml": "releases:\n- nmae: app"})
    await tenant.reports("SourceFailed", saying="moorage.yaml:2: unknown key 'nmae'")
    server.logins[repository.name] = "nobody's"
    await tenant.reports("SourceFailed", saying="wants other credentials")
    await tenant.client.delete(CONFIG_MAPS, other.namespace, "base")
    await other.has("base", password="hunter2-hunter2")
    assert (await tenant.get(INSTALLS, "shop"))["status"]["commit"] == second

    await tenant.change(pruneVolumes=True)
    await tenant.uninstall()
    deleted = [call["objectRef"]["name"] for call in operator.writes() if call["verb"] == "delete"]
    assert [name for name in deleted if name in ("settings", "base")][-2:] == ["settings", "base"]
    assert await tenant.get(CONFIG_MAPS, "extra")  # its release had left the source
    assert not await other.client.list(SECRETS, other.namespace)
    assert {"VolumeDeleted", "Abandoned"} <= set(await tenant.events())
    assert "hunter2" not in operator.processes[0].log.read_text()


async def test_a_commit_is_named_interrupts_a_stuck_run_and_outranks_a_rollback(tenant, repository, cli, operator):
    first = repository({"a.yaml": text(workload("web"))})
    await tenant.install(source=repository.source, interval="1s")
    await tenant.until(at(first))
    repository({"a.yaml": text(workload("web", pods={"node": {"start-after": 3600}}))})
    await tenant.reports("Installing", saying="waiting for Deployment")
    third = repository({"a.yaml": text(workload("web", pods={"image": "app:3"}))})
    await tenant.until(at(third))
    assert [each.result for each in await tenant.history()] == ["deployed", "interrupted", "deployed"]

    await tenant.change(interval="1h")
    await tenant.until(at(third))
    fourth = repository({"README": "words"})
    code, said = await cli("operator", "sync", "shop")
    assert (code, fourth in said) == (0, True)
    assert [each.source for each in await tenant.history()][::2] == [first, third]
    assert [each.run.commit for each in await tenant.history()][::2] == [first, third]
    info = f'moorage_install_info{{commit="{fourth}",name="shop",namespace="{tenant.namespace}"'
    assert await operator.processes[0].metric(info) == 1

    options = {"cluster": tenant.client.cluster, "namespace": tenant.namespace}
    with pytest.raises(moorage.InputError, match="moorage operator suspend shop"):
        await moorage.aio.rollback("shop", **options)
    assert (await cli("operator", "suspend", "shop"))[0] == 0
    assert (await cli("operator", "sync", "shop"))[0] == 2
    assert (await moorage.aio.rollback("shop", **options)).ok
    assert (await tenant.history())[-1].source == first
    repository({"a.yaml": "kind: [broken"})
    assert (await cli("operator", "resume", "shop"))[0] == 0
    code, said = await cli("operator", "sync", "shop")
    assert (code, "InstallFailed: a.yaml" in said) == (1, True)
    assert await tenant.get(DEPLOYMENTS, "web")


async def test_a_failure_keeps_its_revision_and_each_change_of_state_is_posted_once(tenant, repository, server):
    posts, status = [], 503

    def hook(request):
        body = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        posts.extend([body | {"as": request.headers["Authorization"]}] * (status == 200))
        request.answer(status)

    server.pages["/open/hook-hunter2"] = hook
    await tenant.put(SECRETS, secret("hook", url=f"{server.url}/open/hook-hunter2", token="ticket"))
    await tenant.put(SECRETS, secret("values", **{"values.yaml": "{a: swordfish, b: weak}", "one": "letmein"}))
    files = chart(
        ".",
        "a: {{ .Values.a }}-{{ .Values.b }}-{{ .Values.c.d }}",
        "salt: a{{ uuidv4 }}",
        "loud: {{ upper .Values.c.d }}",
    )
    first = repository(files | {"templates/job.yaml": text(job("migrate", pods={"node": {"fail": "Error"}}))})
    await tenant.install(
        source=repository.source,
        interval="1s",
        values={"b": "strong"},
        valuesFrom=[
            {"secretRef": {"name": "values"}},
            {"secretRef": {"name": "values", "key": "one"}, "targetPath": "c.d"},
            {"configMapRef": {"name": "absent"}, "optional": True},
        ],
        notify=[{"secretRef": {"name": "hook"}}, {"url": f"{server.url}/shut/hunter2", "events": ["RolledBack"]}],
    )
    await tenant.reports("InstallFailed", saying="migrate")
    install = await tenant.until(lambda each: "503" in each.condition("Notified").message)
    message = install.condition("Notified").message
    assert "--allow-notify" in message
    assert "hunter2" not in message
    assert (await tenant.get(CONFIG_MAPS, "settings"))["data"]["a"] == "swordfish-strong-letmein"
    status = 200
    await tenant.change(notify=[{"secretRef": {"name": "hook"}}])
    await tenant.until(lambda each: each.condition("Notified").status == "True")
    for request in "ab":
        annotations = {"annotations": {"moorage.dev/sync-request": request}}
        await tenant.client.patch(INSTALLS, tenant.namespace, "shop", {"metadata": annotations})
        await tenant.until(lambda each, request=request: each.status.sync_request == request)
    assert len(await tenant.history()) == 1
    shown = await moorage.aio.show("shop", cluster=tenant.client.cluster, namespace=tenant.namespace)
    assert "swordfish" not in moorage.to_yaml(shown)
    assert "LETMEIN" not in moorage.to_yaml(shown)

    second = repository({"templates/job.yaml": ""})
    await eventually(lambda: posts[-1]["state"] == "Accepted")
    told = [("Pending", first), ("Rejected", first), ("Pending", second), ("Accepted", second)]
    assert [(each["state"], each["commit"]) for each in posts] == told
    assert {(each["install"], each["namespace"], each["as"]) for each in posts} == {
        ("shop", tenant.namespace, "Bearer ticket")
    }
    assert {"InstallFailed", "Installed", "NotificationFailed"} <= set(await tenant.events())
    assert "/shut/hunter2" not in server.asked


async def test_an_install_has_its_accounts_identity_alone_and_editors_may_only_view_it(tenant, new_operator):
    operator = await new_operator()
    config = json.loads(operator.kubeconfig.read_text())
    admin = yaml.safe_load(operator.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = admin["users"][0]["user"] | {"as": "operator", "as-groups": ["system:masters"]}
    operator.kubeconfig.write_text(json.dumps(config))
    operator.start()
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": tenant.namespace}}
    await tenant.of(operator).install(role)
    await tenant.reports("InstallFailed", saying="forbidden")

    editor = f"system:serviceaccount:{tenant.namespace}:default"
    for verb, allowed in ("list", True), ("create", False):
        await until_allowed(
            tenant.client, editor, verb, "installs", tenant.namespace, group="moorage.dev", allowed=allowed
        )


async def test_a_projects_values_are_read_as_the_tenant_and_watched(tenant, new_tenant, repository, operator, tools):
    stranger = await new_tenant()
    for each in tenant, stranger:
        await each.put(SECRETS, secret("login", password="first-password"))
    entry = {"secretRef": {"name": "login", "key": "password"}, "targetPath": "brokers[0].password"}
    web = {"name": "web", "sources": ["chart"], "substitute": True, "values": ["values.yaml"], "valuesFrom": [entry]}
    files = chart("chart", "v: {{ (first .Values.brokers).host }} {{ (first .Values.brokers).password }}")
    files |= {"values.yaml": "brokers:\n- host: ${host}"}
    repository(files | {"moorage.yaml": {"vars": {"host": "one"}, "releases": [web]}})
    await tenant.install(source=repository.source, project={}, interval="1h")
    await tenant.until(lambda each: each.is_ready)
    assert (await tenant.get(CONFIG_MAPS, "settings"))["data"] == {"v": "one first-password"}
    await tenant.put(SECRETS, secret("login", password="second-password"))
    await tenant.until(lambda each: each.is_ready and each.status.releases[0].revision == 2)
    assert (await tenant.get(CONFIG_MAPS, "settings"))["data"] == {"v": "one second-password"}

    repository(
        files | {"moorage.yaml": {"vars": {"host": "one"}, "releases": [web | {"namespace": stranger.namespace}]}}
    )
    await tenant.change(interval="2h")
    message = (await tenant.until(lambda each: "forbidden" in each.condition("Ready").message.lower())).body
    assert "first-password" not in json.dumps(message)


async def test_a_delete_by_hand_is_not_noted_in_the_record_of_an_installs_release(
    tenant, new_tenant, sandbox, tmp_path
):
    def files(namespace):
        release = {"name": "web", "namespace": namespace, "sources": ["web.yaml"]}
        file = {"project": tenant.namespace, "releases": [release]}
        return {"moorage.yaml": json.dumps(file), "web.yaml": moorage.to_yaml([config_map("web")])}

    await tenant.put(CONFIG_MAPS, config_map("shop-source", **files(tenant.namespace)))
    await tenant.install(project={})
    await tenant.until(lambda install: install.is_ready)
    for name, content in files((await new_tenant()).namespace).items():
        (tmp_path / name).write_text(content)
    project, record = moorage.read_project(tmp_path), await tenant.get(SECRETS, "moorage.web")
    assert (await moorage.aio.apply_project(project, cluster=sandbox.cluster)).ok
    assert (await moorage.aio.delete_project(project, cluster=sandbox.cluster)).ok
    assert (await tenant.get(SECRETS, "moorage.web"))["data"] == record["data"]
