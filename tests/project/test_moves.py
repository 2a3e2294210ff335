"""An object that moves between releases changes hands in place, and a release that leaves the file stays."""

from dataclasses import replace

import pytest
from msgspec import structs

import moorage
from moorage import Action, InputError, to_yaml
from moorage.release.store import Store
from tests.builders import annotated, claim, config_map, crd, job, thing, widget
from tests.releases import outcome

A, B, MOVING = config_map("a"), config_map("b"), config_map("moving", k="v", dropped="yes")
ONCE = annotated(config_map("once"), {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"})
FAILING = job("failing", pods={"node": {"fail": "Error"}})


async def test_all_kinds_move_in_place_and_then_belong_to_the_taker(project, release):
    moving = [
        MOVING,
        claim("data"),
        crd(release.group),
        widget(release.group),
        thing("v1", "Namespace", f"{release.namespace}-other"),
        ONCE,
        job("done"),
    ]
    await project.write(one=[A, *moving], two=[B]).apply()
    before = [await release.uid(each) for each in moving]
    moving[0] = config_map("moving", k="v")
    one, two = (await project.write(one=[A], two=[B, *moving]).apply()).releases
    assert [await release.uid(each) for each in moving] == before
    assert (outcome(one, MOVING).reason, outcome(two, MOVING).action) == ("it moves to release two", Action.UPDATE)
    assert (await release.live(MOVING))["data"] == {"k": "v"} and await project.writes_nothing()
    await project.delete("one")
    assert [await release.uid(each) for each in moving] == before
    await project.delete("two", prune_volumes=True)
    assert [await release.live(each) for each in moving] == [None] * len(moving)


async def test_a_job_that_its_ttl_has_removed_does_not_run_again(project, release):
    once = job("once", ttlSecondsAfterFinished=600)
    await project.write(one=[A, once], two=[B]).apply()
    await release.outsider_deletes(once)
    await project.write(one=[A], two=[B, once]).apply()
    assert not await release.live(once) and await project.writes_nothing()


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
async def test_the_releases_may_be_applied_by_name_in_any_order(project, release, order):
    await project.write(one=[A, MOVING], two=[B]).apply()
    before = await release.uid(MOVING)
    project.write(one=[A], two=[B, MOVING])
    for name in order:
        assert [each.release for each in (await project.apply(name)).releases] == [name]
    assert await release.uid(MOVING) == before and await project.owner(MOVING) == "two"


async def test_a_release_alone_prunes_nothing_while_a_siblings_sources_cannot_be_read(project, release):
    await project.write(one=[A, MOVING], two=[B]).apply()
    project.write(one=[A, MOVING, config_map("new")], two={"sources": ["missing.yaml"]})
    await project.apply("one")
    with pytest.raises(InputError, match=r"cannot tell whether ConfigMap .*moving moves"):
        await project.write(one=[A], two={"sources": ["missing.yaml"]}).apply("one")


@pytest.mark.parametrize("on_failure", ["continue", "rollback"])
@pytest.mark.parametrize("next_owner", ["one", "two"])
async def test_a_move_whose_taker_fails_can_go_either_way(project, release, on_failure, next_owner):
    await project.write(one=[A, MOVING], two=[B]).apply()
    before = await release.uid(MOVING)
    project.write(one=[A], two={"objects": [B, MOVING, FAILING], "onFailure": on_failure})
    one, two = (await project.run("apply")).releases
    assert one.ok and not two.ok and "once that has succeeded" in outcome(one, MOVING).reason
    objects = {"one": [A], "two": [B]}
    objects[next_owner].append(MOVING)
    await project.write(**objects).apply()
    assert await release.uid(MOVING) == before and await project.owner(MOVING) == next_owner
    assert await project.writes_nothing()


@pytest.mark.parametrize("name", [None, "two"])
async def test_an_object_that_is_never_updated_gets_its_label_back_after_a_failed_move(project, release, name):
    await project.write(one=[A, ONCE], two=[B]).apply()
    project.write(one=[A], two={"objects": [B, ONCE, FAILING], "onFailure": "rollback"})
    assert (await project.run("apply", name)).releases[-1].rolled_back_to == 1
    await project.write(one=[A, ONCE], two=[B]).apply()
    assert await project.owner(ONCE) == "one" and await project.writes_nothing()


@pytest.mark.parametrize("how", ["failure", "undo", "by hand"])
@pytest.mark.parametrize("holder", ["giver", "taker"])
async def test_no_rollback_deletes_an_object_that_waits_for_the_next_apply(project, release, holder, how):
    await project.write(one=[A, MOVING], two=[B]).apply()
    uid = await release.uid(MOVING)
    await project.write(one=[A], two=[B, MOVING]).apply("one")
    if holder == "taker":  # the giver was not in the run that is undone, so it does not take the object back
        await project.apply()
        assert (await project.run("rollback")).ok
    name, objects = "one" if holder == "giver" else "two", {"one": [A], "two": [B, MOVING]}
    changed = [*objects[name], FAILING if how == "failure" else config_map("new")]
    result = await project.write(**objects | {name: {"objects": changed, "onFailure": "rollback"}}).run("apply", name)
    if how == "failure":
        assert result.releases[0].rolled_back_to
    else:
        assert (
            await (project.run("rollback") if how == "undo" else moorage.aio.rollback(name, **release.options()))
        ).ok
    assert not await release.live(changed[-1]) and await release.live(MOVING)
    await project.write(**objects).apply()
    assert await release.uid(MOVING) == uid and await project.owner(MOVING) == "two"
    await project.write(one=[A], two=[B]).apply()
    assert not await release.live(MOVING)


async def test_an_unfinished_move_is_undone_even_if_the_giver_was_killed_as_it_made_the_object(project, release):
    await project.write(one=[A, MOVING], two=[B]).apply()
    store, uid = Store(release.client, "one", release.namespace), await release.uid(MOVING)
    record = await store.read()
    intended = {ref: structs.replace(line, uid="") for ref, line in record.inventory.items()}
    await store.save(replace(record, inventory=intended))
    assert not (await project.write(one=[A], two=[B, MOVING, FAILING]).run("apply")).ok
    assert not (await project.write(one=[A, job("too", pods={"node": {"fail": "Error"}})], two=[B]).run("apply")).ok
    await project.write(one=[A, MOVING], two=[B]).apply()
    assert await release.uid(MOVING) == uid


@pytest.mark.parametrize("first", ["one", "two"])
async def test_an_object_that_is_dropped_during_its_move_is_not_left_to_the_other_release(project, release, first):
    """If each release left it to the other, two runs at once would leave it to nobody."""
    await project.write(one=[A, MOVING], two=[B]).apply()
    assert not (await project.write(one=[A], two=[B, MOVING, FAILING]).run("apply")).ok
    project.write(one=[A], two=[B])
    if first == "one":
        await project.apply("one")
    await project.apply("two")
    assert not await release.live(MOVING)
    await project.apply()
    assert await project.writes_nothing()


async def test_rolling_the_taker_back_deletes_nothing_that_came_to_it(project, release):
    await project.write(one=[A, MOVING], two=[B]).apply()
    await project.write(one=[A], two=[B, MOVING]).apply()
    assert (await moorage.aio.rollback("two", **release.options())).ok and await release.live(MOVING)


async def test_an_object_of_a_release_outside_the_project_is_not_taken(project, release):
    await release.apply(MOVING)
    with pytest.raises(InputError, match="belongs to another release"):
        await project.write(one=[MOVING]).apply()


async def test_a_release_that_leaves_is_reported_and_deleted_only_by_name(project, release):
    await project.write(one=[A], two=[B, MOVING, ONCE]).apply()
    [warning] = (await project.write(renamed=[MOVING, ONCE], one=[A]).apply()).warnings
    assert f"moorage delete two -n {release.namespace}" in warning and await project.owner(MOVING) == "renamed"
    await project.delete("two")
    assert [bool(await release.live(each)) for each in (B, MOVING, ONCE)] == [False, True, True]
    assert (await project.apply()).warnings == ()
    [warning] = (await project.write(renamed=[MOVING], one={"enabled": False, "objects": [A]}).delete()).warnings
    assert "not enabled" in warning and await release.live(A)
    await project.delete("one")
    with pytest.raises(InputError, match="did you mean renamed"):
        await project.delete("renmaed")


async def test_deleting_a_failed_taker_spares_what_the_giver_still_has(project, release):
    await project.write(one=[A, claim("data")]).apply()
    assert not (await project.write(one=[A], two=[claim("data"), FAILING]).run("apply")).ok
    await project.write(one=[A, claim("data")]).delete("two")
    assert await release.live(claim("data"))


async def test_deleting_the_old_name_after_a_rename_runs_no_uninstall_hook(project, release):
    objects = [claim("data"), annotated(job("uninstall"), {"helm.sh/hook": "pre-delete"})]
    await project.write(other=[A], old=objects).apply()
    await project.write(other=[A], new=objects).apply()
    await project.delete("old")
    assert not [c["requestURI"] for c in release.writes() if "/jobs" in c["requestURI"]]


@pytest.mark.parametrize("how", ["by name", "rename"])
async def test_the_givers_decrypted_values_are_hidden_in_a_move(project, release, encrypt, how):
    def write(token):
        text = encrypt(to_yaml([config_map("m", token=token)]), "--encrypted-regex=^data$")
        (project.folder / "m.yaml").write_text(text)
        return {"sources": ["m.yaml"]}

    await project.write(other=[B], one=write("open-sesame")).apply()
    project.write(other=[B], two=write("new-password"), **({} if how == "rename" else {"one": [A]}))
    assert "sesame" not in repr(
        [each.objects for each in (await project.run("plan", "two" if how == "by name" else None)).releases]
    )


async def test_the_owners_decrypted_values_are_hidden_from_a_release_outside_the_project(project, release, encrypt):
    (project.folder / "m.yaml").write_text(encrypt(to_yaml([config_map("m", a="sesame")]), "--encrypted-regex=^data$"))
    await project.write(one={"sources": ["m.yaml"]}).apply()
    changes = outcome(await release.plan(config_map("m", a="new"), adopt=True), config_map("m")).changes
    assert [(each.before, each.after) for each in changes if each.path == "data.a"] == [("(hidden)", "new")]


async def test_a_failed_giver_is_rolled_back(project, release):
    m = config_map("m")
    await project.write(one=[config_map("a", v="1"), m], two=[B]).apply()
    project.write(one={"onFailure": "rollback", "objects": [config_map("a", v="2"), FAILING]}, two=[B, m])
    one, _ = (await project.run("apply")).releases
    assert one.rolled_back_to == 1, one.warnings


async def test_deleting_a_release_in_its_old_namespace_does_not_report_the_new_one_as_gone(project, release):
    old = (await project.write(other=[A], db=[B]).apply()).releases[1].namespace
    await project.write(other=[A], db={"namespace": f"{old}-new", "createNamespace": True, "objects": [B]}).apply()
    result = await project.write(other=[A], db=[B]).delete("db")  # as -n lies over the file
    assert result.warnings == () and not await release.live(B)
