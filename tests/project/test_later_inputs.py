"""A repository's release may read a Secret or a ConfigMap that only exists once another release runs."""

import asyncio

import pytest

import moorage
from moorage import InputError
from moorage.kube.resources import CRDS, SECRETS
from tests.builders import config_map, crd, secret, thing
from tests.helm.charts import write_chart
from tests.project.repositories import Repository
from tests.sandbox.waiting import eventually

VALUE = "Made-at-run-time"
READING = {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "made"}]}}
SPECS = {"apps": READING | {"dependsOn": [{"name": "infra"}]}, "last": {"dependsOn": [{"name": "apps"}]}}


@pytest.fixture
def repository(release, tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Repository(release, tmp_path)


async def test_an_input_is_waited_for_and_then_the_release_and_its_children_are_deployed(repository, release):
    write_chart(repository.folder / "chart", config_map("web", k="{{ .Values.k }}", more="{{ .Values.more }}"))
    more = {"kind": "ConfigMap", "name": "later", "valuesKey": "more", "targetPath": "more"}
    web = repository.helm_release("web", values={"k": "${KEY}"}, valuesFrom=[more])
    repository.write_flux(SPECS, infra=[config_map("infra")], apps=[web, config_map("apps")], last=[config_map("last")])
    plan = await repository.run("plan")
    notes = {each.release: " ".join(each.notes) for each in plan.releases}
    assert plan.ok
    assert f"until release infra has run, since it reads Secret {release.namespace}/made" in notes["apps"]

    async def act_as_controllers():
        await eventually(lambda: release.live(config_map("infra")))
        assert not await release.live(config_map("last"))
        await release.outsider_applies(secret("made", KEY=VALUE))
        await eventually(lambda: release.live(config_map("apps")))
        await release.outsider_applies(config_map("later", more="second"))

    result, _ = await asyncio.gather(repository.apply(), act_as_controllers())
    assert {each.release for each in result.releases} == {"root", "infra", "apps", "last", "web"}
    assert (await release.live(config_map("web")))["data"] == {"k": VALUE, "more": "second"}
    assert await release.live(config_map("last"))
    assert VALUE not in repr([each.objects for each in result.releases])
    assert not (await repository.apply()).changed


async def test_an_input_that_nothing_brings_is_refused_or_times_out(repository, release):
    folders = {"infra": [config_map("infra")], "apps": [config_map("apps")]}
    repository.write_flux({"apps": READING}, **folders)
    with pytest.raises(InputError, match="release apps cannot be read"):
        await repository.apply()
    assert not release.writes()

    repository.write_flux(SPECS, **folders)
    results = {each.release: each for each in (await repository.run("apply", timeout=4)).releases}
    assert results["infra"].ok
    assert f"waiting for Secret {release.namespace}/made" in results["apps"].error
    with pytest.raises(InputError, match="release apps cannot be read"):  # now that infra changes nothing
        await repository.apply()


async def test_what_depends_on_a_child_that_cannot_be_read_yet_waits_too(repository):
    child = repository.kustomization("child", "infra")
    specs = SPECS | {"last": {"dependsOn": [{"name": "child"}]}}
    repository.write_flux(specs, infra=[config_map("infra")], apps=[child], last=[config_map("last")])
    [last] = (each for each in (await repository.run("plan")).releases if each.release == "last")
    assert not last.objects
    assert "not known until release apps" in " ".join(last.notes)


async def test_a_secret_that_a_sealed_secret_makes_is_waited_for_but_no_plan_is_saved_before(repository, release):
    sealed = thing("bitnami.com/v1", "SealedSecret", "sealed", spec={"template": {"metadata": {"name": "made"}}})
    folders = {"infra": [sealed], "apps": [config_map("apps", k="${KEY}")]}
    repository.write_flux({"apps": READING}, **folders)  # no `dependsOn` says where the Secret comes from
    definition = crd("bitnami.com", kind="SealedSecret")
    (repository.folder / "infra/crd.yaml").write_text(moorage.to_yaml([definition]))
    with pytest.raises(InputError, match=r"cannot be saved.*\nrelease apps: .* until release infra has run"):
        await repository.run("plan", out="saved.plan")
    assert not (repository.folder / "saved.plan").exists()

    async def unseal():
        await eventually(lambda: any(call["objectRef"]["resource"] == "sealedsecrets" for call in release.writes()))
        await release.outsider_applies(secret("made", KEY=VALUE))

    try:
        await asyncio.gather(repository.apply(), unseal())
        assert (await release.live(config_map("apps")))["data"] == {"k": VALUE}
        assert (await repository.run("plan", out="saved.plan")).ok

        await release.client.delete(SECRETS, release.namespace, "made")
        repository.write({"infra/more.yaml": [config_map("more")]})
        with pytest.raises(InputError, match=r"saved.plan cannot be checked.*\nrelease apps: "):
            await repository.apply(plan="saved.plan")
        assert not await release.live(config_map("more"))
    finally:
        await release.client.delete(CRDS, "", definition["metadata"]["name"])
