"""Nothing is deleted that should not be."""

import pytest

from moorage import Action, InputError, NoSuchReleaseError, State
from moorage.kube.resources import LEASES, PODS, SECRETS
from moorage.predicates import selector, targets
from moorage.release.applyset import PART_OF
from tests.builders import annotated, claim, config_map, crd, inside, job, service, thing, webhook, widget, workload
from tests.releases import finished_before, outcome, succeeded

KEEP = {"helm.sh/resource-policy": "keep"}
ANCHOR = config_map("anchor")


def space(release):
    return thing("v1", "Namespace", f"{release.namespace}-own")


def within(release, body):
    return inside(f"{release.namespace}-own", body)


async def test_what_is_no_longer_defined_goes_in_reverse_order(release):
    web = workload("web", pods={"volumes": [{"name": "v", "configMap": {"name": "settings"}}]})
    await release.apply(ANCHOR, web, config_map("settings"))
    result = await release.apply(ANCHOR)
    assert finished_before(result, web, config_map("settings"))
    assert [await release.live(web), await release.client.list(PODS, release.namespace)] == [None, []]
    assert await release.writes_nothing(ANCHOR)


async def test_empty_input_deletes_nothing_without_its_opt_in(release):
    await release.apply(ANCHOR)
    with pytest.raises(InputError, match="--allow-empty"):
        await release.attempt()
    assert await release.live(ANCHOR)
    await release.apply(allow_empty=True)
    assert not await release.live(ANCHOR)


async def test_nothing_is_pruned_after_a_failure_or_without_prune(release):
    await release.apply(ANCHOR, config_map("old"))
    failed = await release.attempt(ANCHOR, job("bad", pods={"node": {"fail": "Error"}}))
    assert outcome(failed, config_map("old")).state is State.SKIPPED
    await release.apply(ANCHOR, prune=False)
    assert await release.live(config_map("old"))
    await release.apply(ANCHOR)
    assert [await release.live(config_map("old")), await release.live(job("bad"))] == [None, None]


async def test_another_version_or_group_of_the_same_object_is_not_deleted(release):
    old = thing("autoscaling/v1", "HorizontalPodAutoscaler", "web")
    old["spec"] = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3}
    about = {"kind": "ConfigMap", "name": "x", "namespace": release.namespace}
    facts = {"eventTime": "2024-01-01T00:00:00.000000Z", "action": "a", "reason": "r", "type": "Normal"}
    core = thing("v1", "Event", "e", involvedObject=about, reportingComponent="c", reportingInstance="i", **facts)
    moved = thing(
        "events.k8s.io/v1", "Event", "e", regarding=about, reportingController="c", reportingInstance="i", **facts
    )
    await release.apply(old, core)
    uids = [await release.uid(old), await release.uid(core)]
    await release.apply(old | {"apiVersion": "autoscaling/v2"}, moved)
    assert [await release.uid(old), await release.uid(moved)] == uids


async def test_a_crd_with_outside_instances_is_kept_until_they_go(release):
    definition, theirs = crd(release.group), widget(release.group, "theirs")
    await release.apply(ANCHOR, definition, widget(release.group))
    await release.outsider_applies(theirs)
    kept = outcome(await release.apply(ANCHOR), definition)
    assert (kept.action, kept.reason) == (Action.KEEP, f"it holds Widget {release.namespace}/theirs")
    assert await release.writes_nothing(ANCHOR)
    await release.outsider_deletes(theirs)
    await release.apply(ANCHOR)
    assert not await release.live(definition)


@pytest.mark.parametrize("holding", ["an outsider's object", "a claim", "something kept"])
async def test_a_namespace_is_kept_while_it_holds(release, holding):
    inner = {"a claim": [claim("data")], "something kept": [annotated(config_map("c"), KEEP)]}.get(holding, [])
    await release.apply(ANCHOR, space(release), *(within(release, body) for body in inner))
    if not inner:
        await release.outsider_applies(within(release, config_map("theirs")))
    assert outcome(await release.apply(ANCHOR), space(release)).action is Action.KEEP
    assert "deletionTimestamp" not in (await release.live(space(release)))["metadata"]


async def test_what_controllers_made_does_not_keep_a_namespace(release):
    await release.apply(ANCHOR, space(release), within(release, workload("web")), within(release, service("web")))
    assert {o.action for o in (await release.plan(ANCHOR)).objects} == {Action.UNCHANGED, Action.DELETE}
    await release.apply(ANCHOR)
    assert not await release.live(space(release))


async def test_a_namespace_that_was_there_before_is_configured_and_never_deleted(release):
    other = release.sibling("other")
    await release.apply(thing("v1", "Namespace", release.namespace, labels={"a": "1"}))
    await other.apply(thing("v1", "Namespace", release.namespace, labels={"b": "2"}))
    await release.outsider_applies(space(release))
    await release.apply(thing("v1", "Namespace", release.namespace, labels={"a": "1"}), space(release), adopt=True)
    succeeded(await release.delete())
    assert (await release.live(thing("v1", "Namespace", release.namespace)))["metadata"]["labels"].keys() >= {"a", "b"}
    assert "deletionTimestamp" not in (await release.live(space(release)))["metadata"]


async def test_a_claim_goes_only_on_its_opt_in_and_delete_then_says_so(release):
    await release.apply(ANCHOR, claim("a"))
    assert "--prune-volumes" in outcome(await release.apply(ANCHOR), claim("a")).reason
    await release.apply(ANCHOR, claim("b"), prune_volumes=True)
    assert not await release.live(claim("a"))
    assert "PersistentVolumeClaim" in succeeded(await release.delete(prune_volumes=True)).warnings[0]
    assert not await release.live(claim("b"))


@pytest.mark.parametrize(
    ("marker", "survives_delete"),
    [
        (KEEP, True),
        ({"moorage.dev/keep": "true"}, True),
        ({"cli-utils.sigs.k8s.io/on-remove": "keep"}, True),
        ({"argocd.argoproj.io/sync-options": "Prune=false"}, False),
    ],
)
async def test_keep_markers(release, marker, survives_delete):
    await release.apply(ANCHOR, config_map("marked"))
    await release.outsider_patches(config_map("marked"), {"metadata": {"annotations": marker}})
    assert outcome(await release.apply(ANCHOR), config_map("marked")).action is Action.KEEP
    succeeded(await release.delete())
    assert bool(await release.live(config_map("marked"))) == survives_delete


async def test_an_object_moves_between_releases(release):
    moving, other = config_map("moving"), release.sibling("other")
    await release.apply(ANCHOR, moving)
    with pytest.raises(InputError, match="another release"):
        await other.attempt(moving)
    await other.apply(moving, adopt=True)
    assert outcome(await release.apply(ANCHOR), moving).action is Action.KEEP
    assert await release.writes_nothing(ANCHOR)
    assert await other.writes_nothing(moving)


async def test_our_label_on_someone_else_s_object_authorises_nothing(release):
    await release.apply(ANCHOR, config_map("remade"))
    label = {PART_OF: (await release.live(ANCHOR))["metadata"]["labels"][PART_OF]}
    await release.outsider_deletes(config_map("remade"))
    for name in "child", "remade":
        await release.outsider_creates(thing("v1", "ConfigMap", name, labels=label), "controller")
    await release.apply(ANCHOR)
    succeeded(await release.delete())
    assert await release.live(config_map("child")) and await release.live(config_map("remade"))


async def test_an_operator_is_deleted_after_its_resources_and_no_finalizer_is_stripped(release):
    instance, hook, backend = (
        widget(release.group),
        webhook(release.namespace, release.group, "widgets"),
        workload("hook"),
    )
    await release.apply(instance, crd(release.group), hook, service("hook"), backend)
    await release.outsider_patches(instance, {"metadata": {"finalizers": ["example.com/cleanup"]}}, "controller")
    stuck = await release.delete(timeout=3)
    assert not stuck.ok and "example.com/cleanup" in outcome(stuck, instance).reason
    assert outcome(stuck, backend).state is State.SKIPPED
    assert "deletionTimestamp" not in (await release.live(backend))["metadata"]

    await release.outsider_patches(instance, {"metadata": {"finalizers": None}}, "controller")
    assert finished_before(succeeded(await release.delete()), hook, backend)
    assert (
        await release.client.list(SECRETS, release.namespace)
        == await release.client.list(LEASES, release.namespace)
        == []
    )
    with pytest.raises(NoSuchReleaseError):
        await release.delete()


async def test_a_refused_delete_fails_the_run_and_the_next_tries_again(release):
    await release.apply(ANCHOR, service("old"))
    admin = release.kubeconfig
    everything = {"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]}
    await release.restrict_to(everything, {"apiGroups": [""], "resources": ["*"], "verbs": ["get", "list", "patch"]})
    assert not (await release.plan(ANCHOR)).ok
    assert 'cannot delete resource "services"' in outcome(await release.attempt(ANCHOR), service("old")).reason
    release.kubeconfig = admin
    await release.apply(ANCHOR)
    assert not await release.live(service("old"))


async def test_a_create_that_was_refused_leaves_the_inventory(release):
    await release.sibling("crds").apply(crd(release.group))
    everything = {"apiGroups": ["", "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]}
    await release.restrict_to(everything, {"apiGroups": [release.group], "resources": ["*"], "verbs": ["get"]})
    assert not (await release.attempt(ANCHOR, widget(release.group))).ok
    await release.restrict_to(everything)
    await release.apply(ANCHOR)


async def test_the_record_may_name_a_version_or_a_kind_that_is_gone(release):
    crds, other = release.sibling("crds"), f"b.{release.group}"
    await crds.apply(crd(release.group, versions=("v1", "v2")), crd(other))
    await release.apply(ANCHOR, widget(release.group), widget(other))
    newer = crd(release.group, versions=("v1", "v2"))
    newer["spec"]["versions"][0]["served"] = False
    await crds.apply(newer, crd(other))
    await release.outsider_deletes(crd(other))
    await release.apply(ANCHOR)
    assert not await release.live(widget(release.group) | {"apiVersion": f"{release.group}/v2"})
    assert await release.writes_nothing(ANCHOR)


async def test_a_partial_run_touches_and_prunes_only_its_part(release):
    def settings(name, value):
        return thing("v1", "ConfigMap", name, labels={"tier": name[0]}, data={"k": value})

    await release.apply(*(settings(name, "1") for name in ("a1", "a2", "b1", "b2")))
    await release.apply(settings("a1", "2"), settings("b1", "2"), only=selector("tier=a"))
    lives = [await release.live(config_map(name)) for name in ("a1", "a2", "b1", "b2")]
    assert [live and live["data"]["k"] for live in lives] == ["2", None, "1", "1"]
    assert (await release.status()).ok
    with pytest.raises(InputError, match="matches no object"):
        await release.attempt(settings("a1", "2"), only=targets("deployment/.*"))
    succeeded(await release.delete(only=targets("configmap/b1")))
    assert [o.state for o in (await release.status()).objects] == [State.READY, State.MISSING, State.READY]


async def test_orphaning_leaves_the_objects_to_nobody(release):
    await release.apply(ANCHOR)
    succeeded(await release.delete(orphan=True))
    assert "labels" not in (await release.live(ANCHOR))["metadata"]
    with pytest.raises(InputError, match="--adopt"):
        await release.attempt(ANCHOR)
