"""A repository's releases on a cluster that has no controller."""

import pytest

import moorage
from tests.builders import config_map
from tests.project.conftest import all_succeeded
from tests.project.gitops import GitOps, changed, project_of


@pytest.fixture
def gitops(release):
    return GitOps(release)


async def test_a_release_has_one_name_in_its_project_and_another_on_the_cluster(gitops, tmp_path):
    first, second = gitops.controller("Kustomization", "web"), gitops.controller("HelmRelease", "web")

    def releases(value, *, is_moved=False):
        stays, moves = [config_map("a", v=value), second], [config_map("b")]
        own, other = (stays, moves) if is_moved else (stays + moves, [])
        needs = ("Kustomization/web",)
        return (
            gitops.release(first, *own, name=needs[0], stored_name="web.kustomization"),
            gitops.release(second, config_map("c"), *other, name="HelmRelease/web", stored_name="web", needs=needs),
        )

    events, file = [], tmp_path / "saved.plan"
    plan = await gitops.plan(*releases("1"), out=file)
    assert {each[2] for each in changed(plan)} == {"ConfigMap"}
    result = all_succeeded(await gitops.command("apply", *releases("1"), plan=file, on_event=events.append))
    names = {"Kustomization/web", "HelmRelease/web"}
    assert {each.release for each in result.releases} == names
    assert {each.release for each in events if isinstance(each, moorage.Progressed)} == names
    assert {node.release for graph in result.graphs.values() for node in graph.nodes.values()} == names
    stored = await moorage.aio.releases(**gitops.cluster.options())
    assert [each.release for each in stored] == ["web", "web.kustomization"]

    uid = await gitops.cluster.uid(config_map("b"))
    all_succeeded(await gitops.command("apply", *releases("1", is_moved=True)))
    assert await gitops.cluster.uid(config_map("b")) == uid
    all_succeeded(await gitops.command("apply", *(latest := releases("2", is_moved=True))))
    back = await moorage.aio.rollback("Kustomization/web", project=project_of(*latest), **gitops.cluster.options())
    assert (back.ok, back.release) == (True, "Kustomization/web")
    assert (await gitops.cluster.live(config_map("a")))["data"] == {"v": "1"}
    all_succeeded(await gitops.command("delete", *latest))
    assert not await moorage.aio.releases(**gitops.cluster.options())


async def test_an_unreadable_release_stops_apply_and_every_prune_and_a_suspended_one_is_left_alone(gitops):
    good, bad = (gitops.controller("Kustomization", name) for name in ("good", "bad"))
    both = gitops.release(good, config_map("a"), config_map("b")), gitops.release(bad, config_map("c"))
    all_succeeded(await gitops.command("apply", *both))
    releases = gitops.release(good, config_map("a", v="2")), gitops.release(bad, error="apps.yaml:4: no such path")
    plan = await gitops.plan(*releases)
    assert changed(plan) == {("good", "update", "ConfigMap", "a"), ("good", "keep", "ConfigMap", "b")}
    assert [each.error for each in plan.releases] == ["", "apps.yaml:4: no such path"]
    written = len(gitops.cluster.writes())
    for command in "apply", "delete":
        with pytest.raises(moorage.InputError, match=r"release bad cannot be read: apps\.yaml:4"):
            await gitops.command(command, *releases)
    assert len(gitops.cluster.writes()) == written
    all_succeeded(await gitops.command("apply", *releases, selected="good"))
    assert await gitops.cluster.live(config_map("b"))

    result = await gitops.command("apply", releases[0], gitops.release(bad, config_map("d"), suspended=True))
    assert changed(all_succeeded(result)) == {("good", "delete", "ConfigMap", "b")}
    assert await gitops.cluster.live(config_map("c"))


async def test_a_release_for_another_cluster_is_applied_only_if_it_is_mapped(gitops, tmp_path):
    here, there = (gitops.controller("Application", name) for name in ("here", "there"))
    releases = [gitops.release(here, config_map("a")), gitops.release(there, config_map("b"), destination="edge")]
    result = all_succeeded(await gitops.command("apply", *releases))
    assert changed(result) == {("here", "create", "ConfigMap", "a")}
    assert "--destination edge=CONTEXT" in result.releases[1].notes[0]
    with pytest.raises(moorage.InputError, match="--destination edge=CONTEXT"):
        await gitops.command("apply", *releases, selected="there")

    result = all_succeeded(await gitops.command("apply", *releases, **gitops.mapping("edge", tmp_path)))
    assert changed(result) == {("there", "create", "ConfigMap", "b")}
    assert [each.context == "edge-context" for each in result.releases] == [False, True]
