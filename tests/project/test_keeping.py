"""What a project's commands keep, hand over or refuse: volumes, disabled releases, shared CRDs and reviewed plans."""

import dataclasses

import pytest
from msgspec.structs import replace

import moorage
from moorage import Action, InputError
from moorage.engine.plan.saved import decode, encode
from moorage.predicates import kind
from tests.builders import annotated, claim, config_map, crd, inside, secret, thing, webhook, widget
from tests.releases import outcome, succeeded

DATA, KEY, KEEP = claim("data"), secret("key", k="irreplaceable"), {"moorage.dev/keep": "true"}


async def test_a_kept_claim_follows_a_rename(project, release):
    project.top = {"project": release.namespace}
    await project.write(old=[DATA, KEY], other=[config_map("other")]).apply()
    uid = await release.uid(DATA)
    await project.delete()
    await project.write(new=[DATA, KEY], other=[config_map("other")]).delete("old", prune_volumes=True)
    await project.apply()
    await project.delete("old", prune_volumes=True)
    assert (await release.uid(DATA), await project.owner(DATA)) == (uid, "new")
    await project.delete(prune_volumes=True)
    assert not await release.live(DATA) and not await release.live(secret("moorage.old"))


async def test_what_has_moved_into_a_disabled_release_stays(project, release):
    await project.write(one=[config_map("one"), KEY], two=[config_map("two")]).apply()
    project.write(one=[config_map("one")], two={"objects": [config_map("two"), KEY], "enabled": False})
    uid = await release.uid(KEY)
    by_name = await moorage.aio.delete("one", project=project.read(), dry_run=True, **release.options())
    assert outcome(by_name, KEY).action is Action.KEEP
    for command in project.apply(), project.apply("one"), project.delete("one"), project.delete():
        assert outcome((await command).releases[0], KEY).action is Action.KEEP
    await project.write(one=[config_map("one")], two=[config_map("two"), KEY]).apply()
    assert (await release.uid(KEY), await project.owner(KEY)) == (uid, "two")


async def test_nothing_is_pruned_while_a_disabled_release_cannot_be_read(project, release):
    await project.write(one=[config_map("one"), KEY]).apply()
    project.write(one=[config_map("one")], two={"objects": [KEY], "enabled": False})
    (project.folder / "two.yaml").write_text("kind: [broken")
    assert "two.yaml" in outcome((await project.apply()).releases[0], KEY).reason
    project.write(one=[config_map("one")], two={"sources": ["http://127.0.0.1:1/two.yaml"], "enabled": False})
    assert "127.0.0.1:1/two.yaml" in outcome((await project.apply()).releases[0], KEY).reason
    await project.write(one=[config_map("one")], two={"sources": ["only-in-prod.yaml"], "enabled": False}).apply()
    assert not await release.live(KEY)


async def test_nothing_goes_while_a_repository_has_a_release_that_cannot_be_read(project, release):
    await project.write(one=[config_map("one"), KEY, DATA]).apply()
    [one] = project.write(one=[config_map("one")]).read().releases
    broken = moorage.ProjectRelease(name="two", namespace=release.namespace, error="its values are missing")
    repository = dataclasses.replace(project.read("one"), releases_on=lambda _: [one, broken], form="flux")
    [pruned] = (await moorage.aio.apply_project(repository, **release.options())).releases
    assert "its values are missing" in outcome(pruned, KEY).reason
    with pytest.raises(InputError, match="its values are missing"):
        await moorage.aio.delete_project(repository, **release.options())
    mended = dataclasses.replace(repository, releases_on=lambda _: [one])
    [deleted] = (await moorage.aio.delete_project(mended, **release.options())).releases
    assert f"--flux {repository.path} " in outcome(deleted, DATA).reason


async def test_no_delete_is_advised_before_a_release_has_reached_its_new_namespace(project, release):
    key, other = inside(release.namespace, KEY), [config_map("other")]
    await project.write(shop=[key], other=other).apply()
    project.write(
        shop={"objects": [key], "namespace": f"{release.namespace}-new", "createNamespace": True}, other=other
    )
    for result in await project.run("status"), await project.run("plan", "other"), await project.run("plan"):
        assert [each.rpartition("; ")[2] for each in result.warnings] == ["first apply release shop"]


async def test_a_needed_release_brings_a_kind_only_if_it_changes(project, release):
    def write(base, *more):
        return project.write(base=base, app={"objects": [config_map("app"), *more], "needs": ["base"]})

    await write([config_map("base")]).apply()
    guard = webhook(release.namespace, release.group, "widgets")
    for more in [], [guard]:  # an order that is only inferred promises no kind
        with pytest.raises(InputError, match=r"release app: .* has no Widget"):
            await write([config_map("base")], widget(release.group), *more).run("plan")
    assert (await write([config_map("base", k="new")], widget(release.group)).run("plan")).ok


async def test_a_chart_that_renders_nothing_is_refused_only_if_that_would_prune(project, release, tools):
    await project.write(other=[KEY], off=project.chart("off", a="") | {"allowEmpty": False}).apply()
    project.chart("off", a=moorage.to_yaml([config_map("a")]))
    await project.apply()
    project.chart("off", a="")
    with pytest.raises(InputError, match="--allow-empty"):
        await project.run("apply")


@pytest.mark.parametrize("going", ["deleted", "marked", "dropped"])
async def test_a_shared_crd_passes_to_a_release_that_still_defines_it(project, release, going):
    old, new = (crd(release.group, versions=versions) for versions in (["v1"], ["v2", "v1"]))
    first = annotated(old, KEEP) if going == "marked" else old
    await project.write(one=[first, config_map("one")], two=[old], three=[old]).apply()
    project.write(one=[config_map("one")], two=[old], three=[old])
    if going == "dropped":
        await project.apply("one")
    else:
        await project.delete("one")
    await project.write(one=[config_map("one")], newcomer=[new], two=[new], three=[new]).apply()
    assert len((await release.live(new))["spec"]["versions"]) == 2
    assert await project.writes_nothing()
    await project.delete()
    assert not await release.live(new)


async def test_a_shared_crd_passes_on_outside_a_project_and_after_a_partial_run(release):
    old, new = (crd(release.group, versions=versions) for versions in (["v1"], ["v2", "v1"]))
    owner = release.sibling("owner")
    await owner.apply(old)
    await release.apply(old, KEY)
    uid = await release.uid(old)
    succeeded(await owner.delete())
    await release.apply(old, KEY, only=kind("Secret"))
    await release.apply(new, KEY)
    assert await release.uid(new) == uid
    assert len((await release.live(new))["spec"]["versions"]) == 2


async def test_a_borrower_leaves_a_namespace_and_a_crd_as_their_owner_defines_them(project, release):
    def shared(level, versions):
        home = thing("v1", "Namespace", f"{release.namespace}-shared", labels={"level": level})
        return [home, crd(release.group, versions=versions)]

    await project.write(owner=shared("old", ["v1"]), shop=[*shared("own", ["v1"]), config_map("a")]).apply()
    home, definition = upgraded = shared("new", ["v2", "v1"])
    await project.write(owner=upgraded, shop=[*shared("own", ["v2", "v1"]), config_map("b")]).apply()
    await project.apply("shop")
    for options in {"project": project.read()}, {}:
        succeeded(await release.rollback(1, **options))
        succeeded(await release.status())
        assert all(each.ok for each in (await project.run("status")).releases)
        assert (await release.live(home))["metadata"]["labels"]["level"] == "new"
        assert len((await release.live(definition))["spec"]["versions"]) == 2


async def test_a_saved_plan_covers_order_and_the_content_of_what_goes(project, release):
    async def is_stale(difference):
        with pytest.raises(InputError, match=difference):
            await project.run("apply", plan=saved, allow_replace=True)

    def write(fixed, *needs):
        return project.write(base=[config_map("base")], shop={"objects": [fixed], "needs": needs})

    saved, fixed = project.folder / "saved.plan", config_map("fixed", k="old") | {"immutable": True}
    await project.write(base=[config_map("base")], shop=[fixed, KEY]).apply()
    changed = fixed | {"data": {"k": "new"}}
    await write(changed, "base").run("plan", out=saved, allow_replace=True)
    write(changed)
    await is_stale("the releases that it needs were base, and are now none")
    write(changed, "base")
    await release.outsider_patches(KEY, {"stringData": {"added": "irreplaceable"}})
    await is_stale("key has changed in the cluster: data.added$")

    await release.outsider_deletes(fixed)
    await project.write(base=[config_map("base")], shop=[fixed, KEY]).apply()
    write(changed, "base")
    await is_stale("fixed has changed in the cluster: metadata.uid")

    plan = decode(saved.read_bytes(), "saved")
    for each in plan.releases:  # as format 1 has it
        each.objects.update({key: replace(found, deleted=None) for key, found in each.objects.items()})
    saved.write_bytes(encode(replace(plan, releases=tuple(replace(each, order=None) for each in plan.releases))))
    await project.apply(plan=saved, allow_replace=True)
