"""A project's history and the rollback of its runs, on a real API server."""

import subprocess
from dataclasses import replace

import pytest
from msgspec import structs

import moorage
from moorage import Action, ClusterError, InputError, Selection
from moorage.release.store import Store
from tests.builders import annotated, claim, config_map, crd, job, widget
from tests.kills import cut_short
from tests.project.conftest import all_succeeded


async def history(project, name=None, **options):
    runs = await project.run("history", name, **options)
    return ", ".join(f"{r.number} {r.command} {' '.join(sorted(each.release for each in r.releases))}" for r in runs)


async def values(project, names):
    found = [await project.cluster.live(config_map(name)) for name in names]
    return "".join(each["data"]["v"] if each else "-" for each in found)


def at(project, **versions):
    return project.write(**{name: [config_map(name, v=str(each))] for name, each in versions.items()})


async def test_runs_are_recorded_with_their_commit_and_undone_together(project, release):
    def git(*words):
        command = ["git", "-C", project.folder, "-c", "user.name=Author", "-c", "user.email=a@example.com", *words]
        return subprocess.check_output(command, text=True).strip()

    at(project, a=1, b=1)
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    await project.run("plan", out=(saved := project.folder / "saved.plan"))
    await project.apply(message="The first", plan=saved)
    await at(project, a=2, b=2).apply("a")
    await at(project, a=2, b=2, c=2).apply()
    first, second, _ = await project.run("history")
    assert (first.commit, first.author, first.dirty) == (git("rev-parse", "HEAD"), "Author", False)
    assert (first.by, first.message, first.result, second.dirty) == (release.user, "The first", "deployed", True)

    before = len(release.writes())
    plan = await project.run("rollback", dry_run=True)
    assert {each.release: each.objects[0].action for each in plan.releases} == {"b": Action.UPDATE, "c": Action.DELETE}
    with pytest.raises(InputError, match="cancelled"):
        await project.run("rollback", confirm=lambda _: False)
    assert len(release.writes()) == before

    all_succeeded(await project.run("rollback"))
    assert await values(project, "abc") == "21-"
    before, again = len(release.writes()), await project.run("rollback")
    assert again.ok and again.warnings[0].code == "nothing-to-roll-back" and len(release.writes()) == before

    await moorage.aio.rollback("a", project=project.read(), **release.options())
    all_succeeded(await project.run("rollback", Selection(["a", "b"]), run=2))
    assert await values(project, "abc") == "21-"
    await project.delete("b")
    assert await history(project) == (
        "1 apply a b, 2 apply a, 3 apply b c, 4 rollback b c, 5 rollback a, 6 rollback a, 7 delete b"
    )
    with pytest.raises(InputError, match="release b has been deleted"):
        await project.run("rollback")


async def test_a_killed_rollback_is_finished_and_loses_nothing(project, release):
    """The undone run has moved an object to a new release, which has also adopted one and made a volume."""
    moving, found, data = config_map("moving", v="1"), config_map("found", v="1"), claim("data")
    await project.write(a=[config_map("a", v="0")]).apply()
    await project.write(a=[config_map("a", v="1"), moving]).apply()
    await release.outsider_applies(found)
    await project.write(a=[config_map("a", v="2")], b=[config_map("b", v="2"), moving, found, data]).apply(
        adopt=True, wait=False
    )
    uids = [await release.uid(each) for each in (moving, found, data)]
    assert await cut_short(lambda: project.run("rollback", keep_revisions=1)) > 5
    assert await values(project, "ab") == "1-" and await project.owner(moving) == "a"
    assert [await release.uid(each) for each in (moving, found, data)] == uids


async def test_a_rollback_that_only_deletes_is_not_followed_by_one_further_back(project):
    await at(project, a=1).apply()
    await at(project, a=2).apply()
    await at(project, a=2, b=1).apply()
    await cut_short(lambda: project.run("rollback"))
    assert (await project.run("rollback")).releases == () and await values(project, "ab") == "2-"


async def test_a_rename_is_undone_in_place_and_a_rollback_gives_way_to_a_newer_run(project, release):
    kept = config_map("kept", v="1")
    await project.write(old=[kept], other=[config_map("other", v="1")]).apply()
    uid = await release.uid(kept)
    await project.write(new=[config_map("kept", v="2")], other=[config_map("other", v="1")]).apply()
    assert {each.release for each in all_succeeded(await project.run("rollback")).releases} == {"old", "new"}
    assert (await release.uid(kept), await project.owner(kept), await values(project, ["kept"])) == (uid, "old", "1")

    def overtaken(_):
        at(project, other=3)
        return moorage.apply_project(project.read(), cluster=moorage.Cluster(release.kubeconfig)).ok

    await at(project, other=2).apply()
    with pytest.raises(ClusterError, match="another run has changed it"):
        await project.run("rollback", confirm=overtaken)
    assert await values(project, ["other"]) == "3"


async def test_a_release_is_deleted_only_once_the_others_are_back(project, release):
    moving, broken = config_map("moving", v="1"), job("task", pods={"node": {"fail": "Error"}})
    await project.write(a=[moving, broken]).apply(wait=False)
    await project.write(a=[config_map("a", v="2")], b=[config_map("b", v="2"), moving]).apply()
    with pytest.raises(InputError, match=r"ConfigMap .*moving is defined by release a .* and by release b"):
        await project.run("rollback", "a", run=1)
    result = await project.run("rollback")
    assert "it is deleted only after release a" in result.releases[1].error and await values(project, "b") == "2"
    await release.outsider_deletes(broken)
    all_succeeded(await project.run("rollback", wait=False))
    assert await values(project, "ab") == "--" and await project.owner(moving) == "a"


async def test_an_object_that_no_release_takes_back_stays_for_the_next_apply(project, release):
    moving = config_map("moving", v="1")
    await project.write(a=[config_map("a"), moving]).apply()
    uid = await release.uid(moving)
    await project.write(a=[config_map("a")], b=[moving]).apply("a")
    await project.apply()
    assert not all_succeeded(await project.run("rollback")).releases[0].objects[0].action.writes
    await project.apply()
    assert (await release.uid(moving), await project.owner(moving)) == (uid, "b")


async def test_a_crd_that_outlasts_its_undone_release_moves_in_the_next_apply(project, release):
    await project.write(a=[config_map("a")]).apply()
    await project.write(a=[config_map("a")], b=[crd(release.group)]).apply()
    await release.apply(widget(release.group))
    all_succeeded(await project.run("rollback"))
    await project.write(a=[config_map("a"), newer := crd(release.group, versions=["v2", "v1"])]).apply()
    assert await project.owner(newer) == "a"


async def test_undoing_an_adoption_runs_no_hook_that_would_uninstall_what_stays(project, release):
    found, uninstall = config_map("found", v="1"), annotated(job("uninstall"), {"helm.sh/hook": "pre-delete"})
    await release.outsider_applies(found)
    await project.write(a=[found, uninstall]).apply(adopt=True)
    [undone] = all_succeeded(await project.run("rollback")).releases
    assert [each.code for each in undone.warnings] == ["hooks-skipped"] and await release.live(found)
    assert not [call for call in release.writes() if "/jobs" in call["requestURI"]]


async def test_a_release_from_another_environment_brings_no_run_numbers(project):
    project.top = {"environments": {"dev": {}, "prod": {}}}
    await at(project, a=1).apply(env="dev")
    await at(project, a=1, b=1).apply(env="dev")
    await at(project, c=1).apply(env="prod")
    await at(project, b=2, c=1).apply(env="prod", adopt=True)
    assert await history(project, env="prod") == "None apply b, 1 apply c, 2 apply b"
    all_succeeded(await project.run("rollback", env="prod", run=1))
    assert await values(project, "abc") == "111"


async def test_another_copy_of_the_project_is_neither_rolled_back_nor_pruned(project, release):
    """As with a namespace for each branch. The other branch has added one release and deleted another."""
    project.top = {"project": release.namespace, "defaults": {"createNamespace": True}}
    ours, theirs = {"namespace": release.namespace}, {"namespace": f"{release.namespace}-branch"}
    for version in 1, 2:
        await at(project, a=version).apply(**ours)
    await at(project, a=1, added=1, dropped=1).apply(**theirs)
    await project.delete("dropped", **theirs)
    at(project, a=2)
    assert not (await project.run("plan", prune_releases=True, **ours)).changed
    assert await history(project, **ours) == "1 apply a, 2 apply a"
    assert [each.release for each in all_succeeded(await project.run("rollback", **ours)).releases] == ["a"]


async def test_a_killed_rollback_of_one_release_is_finished_and_not_undone(release):
    for version in "12":
        await release.apply(config_map("a", v=version))
    await release.rollback()
    store = Store(release.client, "shop", release.namespace)
    record = await store.read()
    killed = structs.replace(record.latest, result="pending")
    await store.save(replace(record, revisions=(*record.revisions[:-1], killed)))
    await release.rollback()
    assert (await release.live(config_map("a")))["data"] == {"v": "1"}
