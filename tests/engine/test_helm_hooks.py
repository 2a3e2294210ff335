"""Hooks, CRDs and other tools' markers work as they do under those tools."""

import asyncio

import pytest

import moorage
from moorage import Action, InputError, Manifest, State
from moorage.manifest.chart import Chart
from moorage.release.applyset import PART_OF
from tests.builders import annotated, config_map, crd, job, pod, secret, thing, webhook, widget, workload
from tests.releases import finished_before, is_told, outcome, succeeded
from tests.sandbox.waiting import eventually

ANCHOR = config_map("anchor")


def hook(body, moments, **more):
    return annotated(body, {"helm.sh/hook": moments} | {f"helm.sh/hook-{key}": value for key, value in more.items()})


def mounting(name):
    return {"volumes": [{"name": "v", "configMap": {"name": name}}]}


def run_tests(release, **options):
    return moorage.aio.test(release.name, **release.options(**options))


@pytest.mark.parametrize(
    ("markers", "warning", "is_applied"),
    [
        ({"hook": "pre-instal"}, "never applied, as in Helm; did you mean pre-install", False),
        ({"hook": "pre-install,later"}, "'later' is unknown", False),
        ({"hook": "Pre-Install", "hook-weight": "first"}, "counts as 0", True),
        ({"hook": "pre-install", "hook-delete-policy": "Hook-Succeeded,hook-suceeded"}, "did you mean hook-succ", True),
    ],
)
def test_odd_markers_mean_what_they_mean_to_helm(markers, warning, is_applied):
    odd = annotated(job("j"), {f"helm.sh/{key}": value for key, value in markers.items()})
    rendered = moorage.render(Manifest([odd]))
    assert len(rendered) == is_applied and [warning in each for each in rendered.warnings] == [True]


def test_only_hooks_may_share_a_name():
    twins = [config_map("c", k="1"), hook(config_map("c", k="2"), "pre-install"), hook(config_map("c"), "pre-upgrade")]
    assert list(moorage.render(Manifest(reversed(twins)))) == list(Manifest(twins)) == twins
    with pytest.raises(InputError, match="defined twice"):
        Manifest([*twins, hook(config_map("c", k="3"), "pre-install")])


async def test_a_hook_may_have_the_name_of_an_ordinary_object(release):
    def chart(version):
        policy = {"delete-policy": "before-hook-creation,hook-succeeded", "weight": "-1"}
        early = hook(config_map("settings", k=f"early-{version}"), "pre-install,pre-upgrade,post-upgrade", **policy)
        return (
            early,
            hook(job("prepare", pods=mounting("settings")), "pre-install,pre-upgrade"),
            config_map("settings", k="v"),
        )

    uids = set()
    for version in 1, 2:
        await release.apply(*chart(version))
        live = await release.live(config_map("settings"))
        assert (live["data"], live["metadata"].get("annotations")) == ({"k": "v"}, None)
        uids.add(live["metadata"]["uid"])
    assert len(uids) == 1 and await release.writes_nothing(*chart(2))
    succeeded(await release.delete())
    assert not await release.live(config_map("settings"))


async def test_hooks_of_different_moments_may_share_a_name(release):
    moments = "pre-install", "post-install", "pre-upgrade", "pre-delete"
    hooks = [hook(job("task", pods={"image": moment}), moment) for moment in moments]
    images = []
    for version in "1", "2":
        await release.apply(*hooks, config_map("a", k=version))
        images.append((await release.live(job("task")))["spec"]["template"]["spec"]["containers"][0]["image"])
    succeeded(await release.delete())
    made = [call for call in release.writes() if call["verb"] == "patch" and "/jobs/" in call["requestURI"]]
    assert (images, len(made), await release.live(job("task"))) == (["post-install", "pre-upgrade"], 4, None)


async def test_a_hook_that_runs_before_and_after_keeps_the_times_of_both_runs(release):
    both, main = hook(config_map("both"), "pre-install,post-install"), config_map("main")
    both["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded"
    last = hook(config_map("last"), "post-install")
    result = await release.apply(both, main, last)
    first, second = outcome(result, both).runs
    assert first.finished <= outcome(result, main).started <= second.started
    assert [each.ref.name for each in result.critical_path] == ["both", "main", "both", "last"]
    assert (second.hook, second.temporary) == (("pre-install", "post-install"), True)

    bad = job("bad", pods={"node": {"fail": "Error"}})
    skipped = outcome(await release.sibling("other").attempt(both, bad), both)
    assert (skipped.state, skipped.started, [run.state for run in skipped.runs]) == (State.SKIPPED, None, [State.READY])


async def test_a_hook_that_is_interrupted_in_its_first_run_is_not_reported_as_skipped(release):
    slow = hook(job("slow", pods={"node": {"start-after": "1h"}}), "pre-install,post-install")
    run = asyncio.create_task(release.apply(slow, config_map("main")))
    await eventually(lambda: any(isinstance(each, moorage.Progressed) for each in release.events))
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    cut_short = outcome(release.events[-1].result, slow)
    assert (cut_short.state, cut_short.finished, len(cut_short.runs)) == (State.PROGRESSING, None, 1)


async def test_a_post_delete_hook_that_ran_before_is_still_the_release_s_own(release):
    both = hook(config_map("both"), "pre-install,post-delete")
    await release.apply(ANCHOR, both)
    succeeded(await release.delete())
    assert not await release.live(both)


async def test_a_post_hook_prefers_readiness_unless_nobody_waits(release):
    web, migrate = workload("web"), hook(job("migrate"), "post-install,post-upgrade")
    assert finished_before(await release.apply(web, migrate), web, migrate)
    result = await release.apply(workload("web", pods={"node": {"start-after": "1h"}}), migrate, wait=False)
    assert outcome(result, web).written <= outcome(result, migrate).started and not result.warnings


@pytest.mark.parametrize("need", ["its pods", "its write"])
async def test_a_post_hook_goes_ahead_when_the_rest_waits_for_it(release, need):
    migrate, dead = hook(job("migrate"), "post-install"), webhook(release.namespace, "", "secrets")
    dead["webhooks"][0]["objectSelector"] = {"matchLabels": {"checked": "yes"}}
    if need == "its write":
        await release.outsider_applies(dead)
    held = (
        workload("web", pods=mounting("migrated"))
        if need == "its pods"
        else thing("v1", "Secret", "s", labels={"checked": "yes"})
    )
    run = asyncio.create_task(release.apply(held, migrate, timeout=40))
    await eventually(lambda: release.live(migrate))
    await (release.outsider_applies(config_map("migrated")) if need == "its pods" else release.outsider_deletes(dead))
    assert any("no longer waits for the rest to be ready" in warning for warning in (await run).warnings)


async def test_an_equal_crd_is_shared_and_outlives_either_release(release):
    definition, other = crd(release.group), release.sibling("other")
    await release.apply(definition)
    label = (await release.live(definition))["metadata"]["labels"][PART_OF]
    for options in {}, {"adopt": True}:
        assert "is shared" in outcome(await other.apply(definition, **options), definition).notes[0]
    assert await release.writes_nothing(definition) and await other.writes_nothing(definition)
    assert (await release.live(definition))["metadata"]["labels"][PART_OF] == label
    with pytest.raises(InputError, match="belongs to another release"):
        await other.attempt(crd(release.group, versions=("v1", "v2")))
    succeeded(await release.delete())
    assert await release.live(definition)


async def test_another_s_crd_from_a_crds_folder_is_used_as_it_is(release):
    theirs, ours = crd(release.group), crd(release.group, versions=("v1", "v2"))
    await release.outsider_applies(theirs)
    manifest = Manifest([ours], charts=[Chart("c", "1", crds=(ours["metadata"]["name"],))])
    result = succeeded(await moorage.aio.apply(release.name, manifest, **release.options()))
    assert "used as it is" in outcome(result, ours).notes[0]
    succeeded(await release.status())
    succeeded(await release.delete())
    assert len((await release.live(theirs))["spec"]["versions"]) == 1


async def test_adopting_helm_s_release_is_an_upgrade_that_continues_its_numbers(release):
    def chart(key, failing=()):
        return ANCHOR, hook(secret("key", k=key), "pre-install"), hook(job("after"), "post-rollback"), *failing

    labels = {"owner": "helm", "name": release.name, "status": "deployed", "version": "4"}
    for body in *chart("first"), thing("v1", "Secret", "sh.helm.release.v1.shop.v4", labels=labels):
        await release.outsider_creates(body, "helm")
    assert not (await release.attempt(*chart("second", [job("bad", pods={"node": {"fail": "Error"}})]), adopt=True)).ok
    await release.apply(*chart("third"))
    succeeded(await release.rollback(6))
    assert [(each.number, each.operation) for each in await release.history()][:2] == [(5, "upgrade"), (6, "upgrade")]
    assert (await release.live(secret("key")))["data"] == {"k": "Zmlyc3Q="}


@pytest.mark.parametrize(
    "markers",
    [
        {"argocd.argoproj.io/sync-wave": "1"},
        {"config.kubernetes.io/depends-on": "apps/namespaces/NS/Deployment/operator"},
        {"helm.sh/hook": "post-install"},
    ],
)
async def test_a_kind_that_a_controller_registers_is_waited_for(release, markers):
    late = annotated(
        widget(release.group), {key: text.replace("NS", release.namespace) for key, text in markers.items()}
    )
    with pytest.raises(InputError, match="the cluster has no Widget"):
        await release.attempt(workload("operator"), widget(release.group))
    run = asyncio.create_task(release.apply(workload("operator"), late))
    await eventually(lambda: is_told(release, "does not serve Widget"))
    await release.outsider_applies(crd(release.group))
    assert outcome(await run, late).state is State.READY


async def test_kapp_s_exists_is_waited_for_and_never_made(release):
    stub, user = annotated(config_map("theirs"), {"kapp.k14s.io/exists": ""}), workload("web", pods=mounting("theirs"))
    run = asyncio.create_task(release.apply(stub, user))
    await eventually(lambda: is_told(release, "does not exist yet"))
    assert [await release.live(stub), await release.live(user)] == [None, None]
    made = await release.outsider_applies(config_map("theirs", k="v"))
    await run
    succeeded(await release.delete())
    assert await release.live(stub) == made


async def test_test_hooks_run_only_on_request_and_change_nothing(release):
    def check(name, **node):
        return hook(pod(name, restartPolicy="Never", node=node), "test")

    chart = ANCHOR, check("a"), check("b", fail="Error", log="no answer"), check("c")
    await release.apply(*chart)
    assert not await release.live(pod("a"))
    result = await run_tests(release)
    assert [each.state for each in result.objects] == [State.READY, State.FAILED, State.SKIPPED]
    assert "no answer" in str(outcome(result, pod("b")).details)
    again = succeeded(await run_tests(release, only=moorage.predicates.name("a")))
    assert [(each.ref.name, each.action) for each in again.objects] == [("a", Action.REPLACE)]
    assert await release.writes_nothing(*chart) and len(await release.history()) == 1
    await release.apply(ANCHOR, check("b"))
    assert len(succeeded(await run_tests(release)).objects) == len(await release.history()) == 1
    await release.apply(config_map("anchor", k="v"))
    assert not await release.live(pod("a")) and "no test hooks" in succeeded(await run_tests(release)).warnings[0]


async def test_a_chart_s_new_version_is_a_revision_although_its_objects_are_the_same(release):
    for version in "1", "1", "2":
        succeeded(
            await moorage.aio.apply("shop", Manifest([ANCHOR], charts=[Chart("c", version)]), **release.options())
        )
    assert [each.source for each in await release.history()] == ["c-1", "c-2"]
