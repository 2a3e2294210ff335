"""What stays, stays whole: nothing goes with a Namespace, a CRD or a StatefulSet unasked."""

import asyncio

import pytest

from moorage import Action, Progressed, State
from moorage.kube.resources import SECRETS
from moorage.release.applyset import PART_OF
from tests.builders import annotated, claim, config_map, crd, inside, job, secret, thing, webhook, widget, workload
from tests.releases import outcome, succeeded
from tests.sandbox.waiting import eventually, meanwhile

KEEP = {"moorage.dev/keep": "true"}
FLUX = "kustomize.toolkit.fluxcd.io/"
ANCHOR = config_map("anchor")


def space(release):
    return thing("v1", "Namespace", f"{release.namespace}-own")


def within(release, body):
    return inside(f"{release.namespace}-own", body)


def hook(body, moments):
    return annotated(body, {"helm.sh/hook": moments})


async def stands(release, body):
    live = await release.live(body)
    return bool(live) and "deletionTimestamp" not in live["metadata"]


async def label_of(release):
    return {PART_OF: (await release.live(ANCHOR))["metadata"]["labels"][PART_OF]}


@pytest.mark.parametrize(
    "kept", [hook(secret("k"), "pre-install,pre-delete"), thing("coordination.k8s.io/v1", "Lease", "k")]
)
async def test_what_is_reported_as_kept_keeps_its_namespace(release, kept):
    kept = within(release, annotated(kept, KEEP))
    await release.apply(space(release), kept)
    result = succeeded(await release.delete())
    assert outcome(result, kept).action is outcome(result, space(release)).action is Action.KEEP
    assert await stands(release, space(release))


@pytest.mark.parametrize(("planned", "later"), [({}, KEEP), (KEEP, dict.fromkeys(KEEP))])
async def test_a_marker_that_changes_during_the_question_keeps_the_namespace(release, planned, later):
    kept = within(release, secret("k"))
    await release.apply(space(release), annotated(kept, planned))
    confirm = meanwhile(release.outsider_patches, kept, {"metadata": {"annotations": later}})
    succeeded(await release.delete(confirm=confirm))
    assert await stands(release, kept) and await stands(release, space(release))


@pytest.mark.parametrize("fate", ["kept", "adopted", "deleted"])
async def test_a_crd_stays_for_the_children_of_a_resource_that_stays(release, fate):
    parent, shards = annotated(widget(release.group), KEEP if fate == "kept" else {}), crd(release.group, kind="Shard")
    await release.apply(crd(release.group), shards, parent)
    child = thing(f"{release.group}/v1", "Shard", "s")
    owner = {"apiVersion": parent["apiVersion"], "kind": "Widget", "name": "w", "uid": await release.uid(parent)}
    child["metadata"]["ownerReferences"] = [owner]
    child["metadata"]["labels"] = (await release.live(parent))["metadata"]["labels"]
    await release.outsider_creates(child, "operator")
    if fate == "adopted":
        await release.sibling("other").apply(parent, adopt=True)
    succeeded(await release.delete())
    assert await stands(release, shards) == await stands(release, child) == (fate != "deleted")


@pytest.mark.parametrize(
    ("maker", "resource_stays", "stays"),
    [("kubectl-create", False, True), ("operator", True, True), ("operator", False, False)],
)
async def test_a_copied_label_gives_away_only_what_was_made_for_something_that_goes(
    release, maker, resource_stays, stays
):
    lasting = [ANCHOR, crd(release.group), widget(release.group)] if resource_stays else [ANCHOR]
    await release.apply(*lasting, space(release))
    copy = thing("v1", "Secret", "copy", labels=await label_of(release))
    await release.outsider_creates(within(release, copy), maker)
    assert outcome(await release.plan(*lasting), space(release)).action is (Action.KEEP if stays else Action.DELETE)


@pytest.mark.parametrize("pruned", [True, False])
async def test_a_keep_marker_counts_although_it_was_never_written(release, pruned):
    once = annotated(secret("once"), {f"{FLUX}ssa": "IfNotPresent"})
    first = hook(job("first"), "pre-install")
    await release.apply(ANCHOR, secret("off"), once, first)
    marked = annotated(secret("off"), {f"{FLUX}reconcile": "disabled"}), annotated(once, KEEP), annotated(first, KEEP)
    await release.apply(ANCHOR, *marked)
    if pruned:
        await release.apply(ANCHOR)
        assert await release.writes_nothing(ANCHOR)
    succeeded(await release.delete())
    assert [await stands(release, body) for body in marked] == [True] * 3


async def test_a_marker_that_was_written_can_be_taken_off_the_object(release):
    marked = annotated(config_map("marked"), KEEP)
    await release.apply(ANCHOR, marked)
    await release.apply(ANCHOR)
    await release.outsider_patches(marked, {"metadata": {"annotations": None}})
    await release.apply(ANCHOR)
    assert not await release.live(marked)


async def test_what_an_install_hook_made_is_not_pruned_unless_it_only_ran(release):
    password, setup = hook(secret("password", p="generated"), "pre-install"), hook(job("setup"), "pre-install")
    await release.apply(ANCHOR, password, setup)
    result = await release.apply(ANCHOR)
    assert [outcome(result, password).action, outcome(result, setup).action] == [Action.KEEP, Action.DELETE]
    assert await release.writes_nothing(ANCHOR)
    succeeded(await release.delete())
    assert not await release.live(password)


async def test_a_stateful_set_that_deletes_its_claims_counts_as_a_volume(release):
    def database(name, policy):
        retention = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}}
        return workload(name, "StatefulSet", replicas=0, volumeClaimTemplates=[claim("data")], **retention)

    first, second, retaining = database("a", "Delete"), database("b", "Delete"), database("c", "Retain")
    await release.apply(first, second, retaining)
    result = await release.apply(second)
    assert "--prune-volumes" in outcome(result, first).reason and await stands(release, first)
    assert outcome(result, retaining).action is Action.DELETE
    await release.apply(second, prune_volumes=True)
    assert not await release.live(first)
    assert outcome(succeeded(await release.delete()), second).action is Action.KEEP and await stands(release, second)
    [warning] = succeeded(await release.delete(prune_volumes=True)).warnings
    assert f"the claims of StatefulSet {release.namespace}/b" in warning and not await release.live(second)


async def test_a_namespace_that_another_release_defines_is_let_go(release):
    other = release.sibling("other")
    await release.apply(ANCHOR, space(release))
    await other.apply(space(release), adopt=True)
    kept = outcome(await release.apply(ANCHOR), space(release))
    assert (kept.action, kept.reason) == (Action.KEEP, f"release {release.namespace}/other defines it too")
    assert await release.writes_nothing(ANCHOR) and await other.writes_nothing(space(release))


async def test_the_release_s_own_dead_api_does_not_keep_its_namespace(release):
    group, backend = f"api.{release.group}", {"namespace": f"{release.namespace}-own", "name": "api"}
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, "service": backend}
    api = thing("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec | {"insecureSkipTLSVerify": True})
    await release.apply(space(release), api, wait=False)
    try:
        async with asyncio.timeout(30):
            while group not in (await release.client.discover()).unavailable:
                await asyncio.sleep(0.1)
        succeeded(await release.delete(confirm=lambda _: True, wait=False))
    finally:
        await release.outsider_deletes(api)
    assert not await stands(release, space(release))


@pytest.mark.parametrize("moment", ["pre-delete", "post-delete"])
async def test_a_failing_hook_names_the_way_out(release, moment):
    failing = hook(job("backup", pods={"node": {"fail": "Error"}}), moment)
    await release.apply(ANCHOR, failing)
    failed = await release.delete()
    assert failed.error == f"a {moment} hook failed; use --no-hooks to delete the release without its hooks"
    assert outcome(failed, ANCHOR).state is (State.SKIPPED if moment == "pre-delete" else State.MISSING)
    succeeded(await release.delete(hooks=False))
    assert [await release.live(ANCHOR), await release.live(failing)] == [None, None]


async def test_a_hook_that_succeeded_does_not_look_failed_while_it_is_deleted(release):
    await release.apply(ANCHOR, hook(job("backup"), "pre-delete"))
    succeeded(await release.delete())
    outcomes = [event.outcome for event in release.events if isinstance(event, Progressed)]
    assert not [o for o in outcomes if o.finished is not None and not o.settled]


async def test_a_release_whose_dead_webhook_bars_its_record_can_be_deleted(release):
    barring = webhook(release.namespace, "", "secrets")
    await release.apply(ANCHOR, webhook(release.namespace, "", "pods"), wait=False)
    await release.outsider_patches(barring, {"webhooks": barring["webhooks"]})
    with pytest.raises(Exception, match="failed calling webhook"):
        for _ in range(300):
            await release.client.create(SECRETS, inside(release.namespace, secret("probe")), dry_run=True)
            await asyncio.sleep(0.1)
    assert "could not be recorded" in succeeded(await release.delete()).warnings[0]
    assert [await release.live(barring), await release.client.list(SECRETS, release.namespace)] == [None, []]


@pytest.mark.parametrize("is_used", [False, True])
async def test_a_crd_that_discovery_does_not_show_yet_is_judged_by_its_instances(release, monkeypatch, is_used):
    stale, definition = await release.client.discover(), crd(release.group)
    await release.apply(config_map("a"), definition)
    if is_used:
        await eventually(lambda: serves(release))
        await release.outsider_applies(widget(release.group))

    async def discover(*_, **__):
        return stale

    monkeypatch.setattr(type(release.client), "discover", discover)
    result = await release.apply(config_map("a"))
    assert outcome(result, definition).action == ("keep" if is_used else "delete")


async def serves(release):
    return (await release.client.discover()).find(release.group, "Widget")
