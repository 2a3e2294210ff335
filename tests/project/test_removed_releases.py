"""Releases that are renamed, or that leave the project's file."""

import subprocess

import pytest

import moorage
from moorage import Action, InputError, Selection
from tests.builders import annotated, claim, config_map, job

A, B, C = map(config_map, "abc")
CHART = """
{apiVersion: v1, kind: Secret, metadata: {name: "{{ .Release.Name }}"}, stringData: {password: {{ randAlpha 20 }}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "{{ .Release.Name }}"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""


def pruned(result):
    return {each.release: {o.ref.name: o.action for o in each.objects} for each in result.releases if each.pruned}


def codes(result):
    return [text.code for each in (result, *result.releases) for text in each.warnings]


async def test_pruning_is_one_reviewed_plan_under_the_usual_guards(project, release):
    renamed = [C, annotated(job("uninstall"), {"helm.sh/hook": "pre-delete"})]
    await project.write(stays=[A], gone=[B, claim("data")], old=renamed, off=[config_map("off")]).apply()
    project.write(stays=[A], new=renamed, off={"objects": [config_map("off")], "enabled": False})
    saved, asked = project.folder / "all.plan", []
    reported = {text.fields["release"]: "--prune-releases" in text for text in (await project.run("plan")).warnings}
    assert reported == {"gone": True, "old": True, "off": False}

    plan = await project.run("plan", prune_releases=True, out=saved)
    assert pruned(plan) == {"gone": {"b": Action.DELETE, "data": Action.KEEP}, "old": {"c": Action.KEEP}}
    assert all(each.changed for each in plan.releases if each.pruned)
    with pytest.raises(InputError, match=r"gone was to be deleted by --prune-releases"):
        await project.apply(plan=saved)
    with pytest.raises(InputError, match="for the whole project"):
        await project.apply("stays", prune_releases=True)

    done = await project.apply(prune_releases=True, plan=saved, confirm=lambda plan: not asked.append(plan))
    assert [pruned(each) for each in asked] == [pruned(done)] == [pruned(plan)]
    assert (await release.live(B), await project.owner(C)) == (None, "new")
    assert await release.live(claim("data"))
    assert not [call for call in release.writes() if "/jobs" in call["requestURI"]]
    assert [each.release for each in await moorage.aio.releases(**release.options())] == ["new", "off", "stays"]
    assert not (await project.run("plan", prune_releases=True)).changed


async def test_nothing_is_pruned_after_a_failure_or_without_a_review(project, release):
    await project.write(stays=[A], gone=[B]).apply()
    await project.write(stays=[A]).run("plan", out=(saved := project.folder / "all.plan"))
    with pytest.raises(InputError, match="gone would be deleted, which was not reviewed"):
        await project.apply(plan=saved, prune_releases=True)
    awaiting = annotated(C, {"config.kubernetes.io/depends-on": f"/namespaces/{release.namespace}/Secret/never"})
    project.write(stays={"objects": [A, awaiting], "timeout": "2s"})
    result = await project.run("apply", prune_releases=True)
    assert [(each.release, each.ok) for each in result.releases] == [("stays", False), ("gone", False)]
    assert await release.live(B)


async def test_only_what_this_environment_has_deployed_is_pruned(project, release):
    project.top = {"project": release.namespace, "environments": {"dev": {}, "prod": {}}}
    await project.write(prods=[A]).apply(env="prod")
    await release.sibling("by-hand").apply(B)
    await project.write(devs=[C]).apply(env="dev")
    result = await project.write(other=[]).run("plan", env="dev", prune_releases=True, adopt=True)
    assert list(pruned(result)) == ["devs"]


async def test_a_rename_keeps_the_release_only_with_its_release_name(project, release, tools):
    chart = project.chart("postgres", all=CHART)
    project.top = {"project": release.namespace}
    await project.write(db=chart).apply()
    [renamed] = (await project.write(pg=chart).run("plan")).releases
    [warning] = renamed.warnings
    assert (warning.code, "set releaseName: db to keep" in warning) == ("new-claims", True)

    project.write(pg=chart | {"releaseName": "db"}, spare=chart | {"releaseName": "db", "enabled": False})
    assert await project.writes_nothing()
    plan = await project.run("plan", prune_releases=True)
    assert ([(each.release, each.release_name, each.revision) for each in plan.releases], codes(plan)) == (
        [("pg", "db", 1)],
        [],
    )
    with pytest.raises(InputError, match=r"has release \S+/db under the name pg"):
        await project.delete("db")
    with pytest.raises(InputError, match="spare is not enabled"):
        await moorage.aio.delete("spare", project=project.read(), **release.options())

    await project.write(db=chart | {"releaseName": "fresh"}).apply()
    [left] = (await project.run("plan")).warnings
    assert f"moorage delete {release.namespace}/db " in left
    [deleted] = (await project.delete(f"{release.namespace}/db")).releases
    assert (deleted.release_name, deleted.changed) == ("db", True)


async def test_a_saved_plan_keeps_its_selection_and_a_delete_spares_what_others_need(project, release):
    needing = {"needs": ["db", "cache"], "labels": {"tier": "front"}}
    project.write(db=[A], cache=[B], web={"objects": [C], **needing}, jobs={"objects": [], "needs": ["db"]})
    front, saved = Selection(labels="tier=front", with_needs=True), project.folder / "front.plan"
    await project.run("plan", front, out=saved)
    assert [each.release for each in (await project.apply(plan=saved)).releases] == ["db", "cache", "web"]
    with pytest.raises(InputError, match="no release cash; did you mean cache"):
        await project.delete(Selection(["web", "cash"]))
    assert [each.release for each in (await project.delete(front)).releases] == ["cache", "web"]
    assert await release.live(A)


async def test_a_project_takes_over_what_helm_has(project, release, tools):
    chart = project.chart("app", all='{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}')
    helm = ["helm", "install", "one", project.folder / "app", "-n", release.namespace]
    subprocess.run([*helm, "--kubeconfig", release.sandbox.kubeconfig], check=True, capture_output=True)
    first, second = (await project.write(first=chart | {"releaseName": "one"}, two=chart).run("import_helm")).releases
    assert (first.ok, first.revision, await project.owner(config_map("one"))) == (True, 1, "one")
    assert [note.code for note in second.notes] == ["left-alone"]
    assert [each.error for each in (await project.run("test")).releases] == ["", "it is not installed"]
