"""Environments, projects, Installs and commands by hand on one cluster. None changes another's release."""

import asyncio
import subprocess
from dataclasses import replace
from functools import partial

import pytest

import moorage
from moorage import InputError, aio
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CRDS
from moorage.operator.config import Settings
from moorage.operator.manifests import manifests
from moorage.predicates import kind
from moorage.release.deployer import Deployer
from moorage.release.store import Store
from tests.builders import config_map, job, secret, thing
from tests.project.conftest import Project
from tests.releases import succeeded
from tests.sandbox.waiting import eventually

KEY, BROKEN = secret("key", k="irreplaceable"), job("broken", pods={"node": {"fail": "Error"}})
ENVIRONMENTS = {"environments": {"prod": {}, "dev": {}}}


def checkout(release, folder, remote, path="."):
    (folder / path).mkdir(parents=True)
    for words in ["init"], ["remote", "add", "origin", remote]:
        subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True)
    return Project(release, folder / path)


async def refuses_every_write(project, words, env=None):
    release, source = project.cluster, moorage.Manifest([config_map("intruder")])
    options, before = release.options(project=project.read(env=env)), len(release.writes())
    commands = [
        partial(project.run, "apply", env=env),
        partial(project.run, "apply", "shop", env, only=kind("Secret")),
        partial(project.run, "delete", env=env),
        partial(project.run, "delete", "shop", env, orphan=True),
        partial(project.run, "delete", "shop", env, only=kind("Secret")),
        partial(aio.apply, "shop", source, **options),
        partial(aio.run_flow, "shop", "flow", source, **options),
        *(partial(command, "shop", **options) for command in (aio.rollback, aio.test, aio.delete, aio.import_helm)),
    ]
    for command in commands:
        with pytest.raises(InputError, match=words):
            await command()
    return len(release.writes()) == before


async def rewrite_deployer(release, deployer):
    store = Store(release.client, release.name, release.namespace)
    await store.save(replace(await store.read(), deployer=deployer))


@pytest.fixture
async def install(release):
    """Makes an Install of another namespace the deployer of `shop`. No operator serves it, and it is not removed."""
    definition = next(each for each in manifests(Settings(), image="any") if each["kind"] == CRDS.kind)
    await release.client.apply(CRDS, definition, manager="test")

    async def is_served():
        return (await release.client.discover()).find(*INSTALLS.group_kind)

    async def make(deployer, **spec):
        spec |= {"source": {"configMapRef": {"name": "none"}}, "targetNamespace": release.namespace}
        await release.outsider_applies(thing(INSTALLS.api_version, "Install", "shop", namespace=home, spec=spec))
        await rewrite_deployer(release, deployer and Deployer(**deployer, install=f"{home}/shop"))

    home = f"{release.namespace}-ops"
    await asyncio.gather(eventually(is_served), release.outsider_applies(thing("v1", "Namespace", home)))
    return make


@pytest.mark.parametrize("is_old", [False, True])
async def test_another_environment_is_refused_until_it_adopts(project, release, is_old):
    project.top = ENVIRONMENTS
    await project.write(shop={"objects": [KEY], "adopt": True}).apply(env="prod")
    if is_old:
        await rewrite_deployer(release, None)
    await release.apply(KEY, config_map("by-hand"))
    assert await refuses_every_write(project, "is deployed by .*environment.*--adopt", "dev")
    await project.apply(env="dev", adopt=True)
    with pytest.raises(InputError, match="deployed by environment dev"):
        await project.run("apply", env="prod")
    await project.delete(env="dev")
    assert not await release.live(KEY)


async def test_a_project_is_known_in_any_checkout_and_a_named_one_anywhere(release, tmp_path):
    first = checkout(release, tmp_path / "first", "https://ci:token@example.com/acme/shop")
    await first.write(shop=[KEY], old=[config_map("old")]).apply()
    for name, path in ("blog", "."), ("shop", "blog"):
        other = checkout(release, tmp_path / name, f"https://example.com/acme/{name}", path).write(shop=[KEY])
        assert await refuses_every_write(other, "deployed by project example.com/acme/shop//moorage.yaml")
        assert not (await other.write(own=[config_map("own")]).run("plan")).warnings

    clone = checkout(release, tmp_path / "clone", "git@example.com:acme/shop.git")
    assert await clone.write(shop=[KEY]).writes_nothing()
    clone.top = {"project": "shop"}
    await clone.write(shop=[KEY]).apply()
    moved = (clone.folder / "moorage.yaml").rename(tmp_path / "moved.yaml")
    (clone.folder / "shop.yaml").rename(tmp_path / "shop.yaml")
    await first.apply("old")  # its record has no name yet, and is still the unnamed checkout's
    assert (await aio.apply_project(moorage.read_project(moved), **release.options())).ok


async def test_a_release_that_was_deployed_by_hand_goes_with_a_project_only_once_that_has_deployed_it(project, release):
    await release.apply(KEY)
    project.write(shop=[KEY, BROKEN])
    for _ in range(2):
        with pytest.raises(InputError, match="has not deployed it"):
            await project.run("delete")
        assert not (await project.run("apply")).ok
    await project.write(shop=[KEY]).apply()
    await project.delete()
    assert not await release.live(KEY)


async def test_an_installs_release_is_written_only_while_it_is_suspended_or_once_it_is_adopted(
    project, release, install
):
    await release.apply(KEY)
    await install({"env": ""})
    assert await refuses_every_write(project.write(shop=[KEY]), f"operator suspend shop -n {release.namespace}-ops")
    assert "would undo" in str(succeeded(await release.plan(KEY)).warnings)

    await install({"env": ""}, suspend=True)
    await release.apply(KEY, config_map("hotfix"))
    with pytest.raises(InputError, match="has not deployed it"):
        await project.run("delete")

    await install({"env": ""})
    await release.apply(KEY, adopt=True)
    succeeded(await release.delete())


async def test_no_object_moves_out_of_a_release_that_an_install_keeps(project, release, install):
    project.top = {"project": release.namespace}
    await project.write(shop=[KEY]).apply()
    await install({"project": release.namespace, "path": "moorage.yaml"})
    assert (await project.write(renamed=[KEY]).run("plan")).ok
    with pytest.raises(InputError, match="belongs to another release"):
        await project.run("apply")
    assert await project.owner(KEY) == "shop"

    await install({"project": release.namespace, "path": "moorage.yaml"}, suspend=True)
    await project.apply()
    assert await project.owner(KEY) == "renamed"
