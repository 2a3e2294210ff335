"""An environment names its clusters, and they go in stages. Here a context is a namespace and a user of one sandbox."""

import asyncio
import json

import pytest
import yaml

import moorage
from moorage import InputError, State
from moorage.report.html import page
from tests.builders import config_map, inside, job, workload
from tests.project.repositories import Repository
from tests.releases import Release

CONTEXTS = ["canary", "eu", "us", "unnamed"]


@pytest.fixture
def clusters(project, release, sandbox, client):
    """By context. The current one is not among the environment's."""
    made = {name: Release(sandbox, client, f"{release.namespace}-{name}") for name in CONTEXTS}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "unnamed",
        "clusters": [],
        "users": [],
        "contexts": [],
    }
    for name, each in made.items():
        own = yaml.safe_load(each.kubeconfig.read_text())
        config["clusters"].append(own["clusters"][0] | {"name": name})
        config["users"].append(own["users"][0] | {"name": name})
        config["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    release.kubeconfig = project.folder / "kubeconfig"
    release.kubeconfig.write_text(json.dumps(config))
    project.top = {
        "defaults": {"namespace": f"{release.namespace}-${{context}}", "createNamespace": True},
        "environments": {"prod": {"contexts": ["canary", ["eu", "us"]]}},
    }
    return made


async def test_stages_go_in_order_after_one_question_and_touch_no_other_cluster(project, clusters):
    project.write(app={"objects": [config_map("where"), workload("web")], "config": {"where": {"is": "${context}"}}})
    asked = []
    canary, eu, us = (await project.apply(env="prod", confirm=lambda plan: not asked.append(plan))).releases
    assert [[each.context for each in plan.releases] for plan in asked] == [["canary", "eu", "us"]]
    assert canary.objects[-1].finished <= min(eu.objects[0].started, us.objects[0].started)
    assert (await clusters["eu"].live(config_map("where")))["data"] == {"is": "eu"}
    assert clusters["unnamed"].requests() == []


@pytest.mark.parametrize("command", ["apply", "delete"])
async def test_a_project_with_environments_writes_only_to_one_that_is_named(project, command):
    project.top = {"environments": {"dev": {}, "prod": {}}}
    with pytest.raises(InputError, match="choose one with -e: dev, prod"):
        await project.write(app=[config_map("a")]).run(command)


async def test_a_plan_for_no_environment_says_so(project):
    project.top = {"environments": {"dev": {}, "prod": {}}}
    [warning] = (await project.write(app=[config_map("a")]).run("plan")).warnings
    assert warning.endswith("choose one with -e: dev, prod")
    assert not (await project.run("plan", env="dev")).warnings


async def test_a_failed_stage_spares_the_next(project, clusters):
    project.write(app=[job("failing", pods={"node": {"fail": "Error"}})])
    canary, eu, _ = (failed := await project.run("apply", env="prod")).releases
    assert page(failed).count(">not started</span>") == 2
    assert not canary.ok and "canary did not succeed" in eu.error and eu.objects[0].state is State.SKIPPED
    assert clusters["eu"].writes() == clusters["us"].writes() == []
    assert [each.changed for each in (await project.delete("app", env="prod")).releases] == [True, False, False]


async def test_every_cluster_is_planned_before_any_is_written(project, clusters, client):
    await clusters["us"].outsider_applies(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": clusters["us"].namespace}}
    )
    await clusters["us"].outsider_applies(inside(clusters["us"].namespace, config_map("theirs")))
    with pytest.raises(InputError, match=r"on us: release app: .* exists already"):
        await project.write(app=[config_map("theirs")]).apply(env="prod")
    assert clusters["canary"].writes() == []


async def test_a_saved_plan_holds_for_every_cluster_and_again_at_each_stage(project, clusters, tmp_path):
    def write(level):
        return project.write(app=[config_map("a", level=level)])

    saved, us = tmp_path / "prod.plan", clusters["us"]
    assert (await write("one").run("plan", env="prod", out=saved)).changed
    await project.apply(env="prod", plan=saved)

    await write("two").run("plan", env="prod", out=saved)
    await us.outsider_patches(config_map("a"), {"data": {"level": "hotfix"}})
    before = len(clusters["canary"].writes())
    with pytest.raises(InputError, match=r"app on us: ConfigMap \S+/a has changed in the cluster: data.level"):
        await project.run("apply", env="prod", plan=saved)
    assert len(clusters["canary"].writes()) == before

    def edit_after_the_check(_):
        patching = us.outsider_patches(config_map("a"), {"data": {"level": "later"}})
        return asyncio.run_coroutine_threadsafe(patching, loop).result()

    loop = asyncio.get_running_loop()
    await project.run("plan", env="prod", out=saved)
    canary, eu, stale = (await project.run("apply", env="prod", plan=saved, confirm=edit_after_the_check)).releases
    assert canary.ok and eu.ok and "data.level" in stale.error
    assert (await us.live(config_map("a")))["data"] == {"level": "later"}

    project.top["environments"]["prod"]["contexts"] = ["canary", "eu", "unnamed"]
    with pytest.raises(InputError, match=r"on us was reviewed, and is not in this run\n.* on unnamed was not reviewed"):
        await write("two").run("apply", env="prod", plan=saved)


async def test_an_interrupted_run_finishes_every_release(project, clusters):
    project.write(app=[workload("stuck", pods={"node": {"fail": "ImagePullBackOff"}})])
    events, has_begun = [], asyncio.Event()

    def on_event(event):
        events.append(event)
        if isinstance(event, moorage.Progressed) and (event.release, event.context) == ("app", "canary"):
            has_begun.set()

    running = asyncio.ensure_future(project.apply(env="prod", on_event=on_event))
    await has_begun.wait()
    running.cancel()
    await asyncio.wait([running])
    ends = [event.result for event in events if isinstance(event, moorage.Finished)]
    assert [(each.context, each.interrupted) for each in ends] == [("canary", True), ("eu", True), ("us", True)]


async def test_a_delete_in_one_namespace_leaves_the_clusters_that_lack_it(project, clusters):
    await project.write(app=[config_map("where")]).apply(env="prod")
    await project.delete(env="prod", namespace=clusters["eu"].namespace)
    assert [bool(await clusters[name].live(config_map("where"))) for name in CONTEXTS[:3]] == [True, False, True]


async def test_a_repository_has_stages_saved_plans_and_rollbacks(project, clusters, tools, monkeypatch):
    monkeypatch.chdir(project.folder)

    def write(value):
        for name in "canary", "eu", "us":
            repository = Repository(clusters[name], project.folder)
            source = {"sourceRef": {"kind": "GitRepository", "name": "undefined"}}
            own = [repository.kustomization("root", name, **source), config_map("where", k=value)]
            repository.write({f"{name}/all.yaml": own})

    (project.folder / "moorage.yaml").write_text(json.dumps({"flux": "${context}", **project.top, "defaults": {}}))
    write("first")
    assert (await project.run("plan", env="prod", out="saved.plan")).ok
    canary, eu, us = (await project.apply(env="prod", plan="saved.plan")).releases
    assert canary.objects[-1].finished <= min(eu.objects[0].started, us.objects[0].started)
    write("second")
    with pytest.raises(InputError, match="not the plan that was saved"):
        await project.apply(env="prod", plan="saved.plan")
    await project.apply(env="prod")
    cluster = moorage.Cluster(project.cluster.kubeconfig, "eu")
    in_eu = moorage.read_project(project.folder, env="prod", cluster=cluster)
    assert (await moorage.aio.rollback("root", project=in_eu, cluster=cluster)).ok
    values = [(await clusters[name].live(config_map("where")))["data"]["k"] for name in ("eu", "us")]
    assert values == ["first", "second"]
    await project.delete(env="prod")
    assert not await clusters["us"].live(config_map("where"))


async def test_pruning_spares_the_releases_of_another_context_on_the_same_cluster(project, clusters):
    project.top["project"] = project.cluster.namespace
    await project.write(app=[config_map("a")], gone=[config_map("b")]).apply(env="prod")
    cluster = moorage.Cluster(project.write(app=[config_map("a")]).cluster.kubeconfig, "eu")
    eu = moorage.read_project(project.folder, env="prod", cluster=cluster)
    plan = await moorage.aio.plan_project(eu, cluster=cluster, prune_releases=True)
    assert [each.namespace for each in plan.releases if each.pruned] == [clusters["eu"].namespace]


async def test_a_run_has_one_number_on_all_clusters_and_is_undone_stage_by_stage(project, clusters):
    for version in "12":
        await project.write(app=[config_map("where", v=version)]).apply(env="prod")
    runs = await project.run("history", env="prod")
    assert [(run.number, [each.context for each in run.releases]) for run in runs] == [
        (number, ["canary", "eu", "us"]) for number in (1, 2)
    ]

    def stop_at_the_second_stage(event):
        if isinstance(event, moorage.Planned) and event.plan.context != "canary":
            running.cancel()

    running = asyncio.ensure_future(project.run("rollback", env="prod", on_event=stop_at_the_second_stage))
    await asyncio.gather(running, return_exceptions=True)
    finished = await project.run("rollback", env="prod")
    assert [each.context for each in finished.releases] == ["eu", "us"]
    assert page(finished).count("data.v: &#34;2&#34; → &#34;1&#34;") == 2
    for name in CONTEXTS[:3]:
        assert (await clusters[name].live(config_map("where")))["data"] == {"v": "1"}

    project.top["environments"] = {"prod": {"contexts": ["canary", "gone"]}, "dev": {"contexts": ["unnamed"]}}
    project.write(app=[])
    cluster = moorage.Cluster(project.cluster.kubeconfig)
    found = await moorage.aio.deployed(project.read(env="prod"), project.read(env="dev"), cluster=cluster)
    assert [(each.env, each.context, each.state) for each in found if each.release == "app"] == [
        ("prod", "canary", "deployed"),
        ("prod", "gone", "unreachable"),
        ("dev", "unnamed", "not deployed"),
    ]
