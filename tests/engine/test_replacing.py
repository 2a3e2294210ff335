"""Deleting an object to make it again, and saying why an update is refused."""

import pytest

from moorage import Action, Change, InputError
from moorage.kube.errors import ApiError
from moorage.kube.refusals import classify
from moorage.kube.resources import CLAIMS, PODS
from tests.builders import annotated, autoscaler, claim, config_map, job, pod, secret, service, thing, workload
from tests.releases import outcome


async def test_a_stateful_set_that_takes_its_claims_along_needs_both_opt_ins(release):
    def database(name):
        template = claim(name)
        policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
        return workload("db", "StatefulSet", replicas=0, volumeClaimTemplates=[template], **policy)

    await release.apply(database("data"))
    with pytest.raises(InputError, match="--prune-volumes to delete it with its claims"):
        await release.attempt(database("renamed"), allow_replace=True)
    (planned,) = (await release.plan(database("renamed"), allow_replace=True, prune_volumes=True)).objects
    assert planned.action is Action.REPLACE and "its claims and their data go with it" in planned.notes


def stateful_set(*templates, **spec):
    retention = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}
    return workload("db", "StatefulSet", volumeClaimTemplates=list(templates), **retention, **spec)


async def pods_and_claims(release):
    found = [each["metadata"] for kind in (PODS, CLAIMS) for each in await release.client.list(kind, release.namespace)]
    return {each["name"]: each["uid"] for each in found if "deletionTimestamp" not in each}


async def test_a_stateful_set_is_remade_around_its_pods(release):
    await release.apply(stateful_set(claim("data"), claim("logs")))
    before, labelled = (
        await pods_and_claims(release),
        claim("data") | {"metadata": {"name": "data", "labels": {"v": "2"}}},
    )
    with pytest.raises(InputError, match="--allow-replace to remake it around its running pods"):
        await release.attempt(stateful_set(labelled, claim("logs")))
    for body in stateful_set(labelled, claim("logs")), stateful_set(labelled, podManagementPolicy="Parallel"):
        assert (await release.apply(body, allow_replace=True)).objects[0].action is Action.REPLACE
        assert await pods_and_claims(release) == before


@pytest.mark.parametrize("autoscaled", [False, True])
async def test_a_remade_stateful_set_keeps_the_count_that_is_not_ours_to_set(release, autoscaled):
    def objects(**annotations):
        body = stateful_set(annotated(claim("data"), annotations), podManagementPolicy="Parallel")
        if not autoscaled:
            return [body]
        scaler = autoscaler("db")
        scaler["spec"]["scaleTargetRef"]["kind"], body["spec"]["replicas"] = "StatefulSet", 1
        return [body, scaler]

    await release.apply(*objects())
    await release.outsider_patches(stateful_set(), {"spec": {"replicas": 2}}, "kubectl", "scale")
    await release.apply(*objects())
    before = await pods_and_claims(release)
    await release.apply(*objects(v="2"), allow_replace=True)
    await release.apply(*(annotated(body, {"changed": "yes"}) for body in objects(v="2")))
    assert len(before) == 4 and await pods_and_claims(release) == before


async def test_a_claim_is_not_replaced_while_a_pod_uses_it(release):
    user = pod("user", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    await release.apply(claim("data"), user)
    with pytest.raises(InputError, match="while pod user uses it"):
        await release.attempt(
            claim("data", accessModes=["ReadWriteMany"]), user, allow_replace=True, prune_volumes=True
        )
    assert "deletionTimestamp" not in (await release.live(claim("data")))["metadata"]


def hook(body):
    return annotated(body, {"helm.sh/hook": "pre-install,pre-upgrade"})


async def test_a_typo_in_a_hook_deletes_nothing(release):
    await release.apply(hook(secret("s", k="v")))
    uid = await release.uid(secret("s"))
    mistyped = hook(secret("s", k="v") | {"type": "kubernetes.io/tls"})
    with pytest.raises(InputError, match=r"tls\.crt"):
        await release.attempt(mistyped)
    for unchecked in mistyped, hook(secret("s", k="v") | {"tpye": "Opaque"}):
        result = await release.apply(annotated(unchecked, {"moorage.dev/on-error": "ignore"}))
        assert outcome(result, unchecked).state == "Failed"
    assert await release.uid(secret("s")) == uid


async def test_a_successor_may_have_the_old_object_s_address_and_quota(release):
    quota = thing("v1", "ResourceQuota", "q", spec={"hard": {"count/jobs.batch": "1"}})
    await release.apply(quota, job("once"), hook(service("s", type="NodePort", selector=None)))
    spec = (await release.live(service("s")))["spec"]
    same = service("s", type="NodePort", selector=None, clusterIP=spec["clusterIP"], ports=spec["ports"])
    await release.apply(quota, job("once"), hook(same))
    changed = job("once", pods={"image": "app:2"})
    assert outcome(await release.plan(quota, changed, allow_replace=True), changed).action is Action.REPLACE


async def test_nothing_is_deleted_for_a_successor_that_only_a_second_quota_refuses(release):
    def sized(cpu):
        made = pod("p")
        made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
        return made

    quotas = [thing("v1", "ResourceQuota", f"count-{n}", spec={"hard": {"pods": "1"}}) for n in range(8)]
    quotas.append(thing("v1", "ResourceQuota", "size", spec={"hard": {"requests.cpu": "1"}}))
    await release.apply(*quotas, sized("500m"))
    uid = await release.uid(pod("p"))
    with pytest.raises(InputError, match="exceeded quota: size"):
        await release.attempt(*quotas, sized("2"), allow_replace=True)
    assert await release.uid(pod("p")) == uid
    await release.apply(*quotas, sized("1"), allow_replace=True)
    assert await release.uid(pod("p")) != uid


async def test_the_plan_shows_a_key_that_leaves_a_selector(release):
    old, new = workload("web", replicas=0), workload("web", replicas=0)
    old["spec"]["selector"]["matchLabels"]["tier"] = old["spec"]["template"]["metadata"]["labels"]["tier"] = "a"
    await release.apply(old)
    assert (await release.plan(new, allow_replace=True)).objects[0].changes == (
        Change("spec.selector.matchLabels.tier", "a", None),
        Change("spec.template.metadata.labels.tier", "a", None),
    )


async def test_a_refused_replacement_names_the_field_that_changed(release):
    await release.apply(job("once"), wait=False)
    with pytest.raises(
        InputError, match=r"it differs in spec.template.spec.containers\[name=main\].image; use --allow"
    ):
        await release.attempt(job("once", pods={"image": "app:2"}))


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (job("j"), job("j", pods={"image": "app:2"}), "spec.template cannot be changed"),
        (config_map("c"), config_map("c") | {"dta": {}}, "dta: field not declared in schema"),
        (
            config_map("c") | {"immutable": True},
            config_map("c", k="v") | {"immutable": True},
            "data: field is immutable when `immutable` is set",
        ),
        (
            workload("w", replicas=0),
            workload("w", replicas=-1),
            'Deployment.apps "w" is invalid: spec.replicas: Invalid value: -1: must be greater than or equal to 0',
        ),
    ],
)
async def test_a_refusal_is_put_plainly(release, before, after, text):
    await release.outsider_applies(before)
    with pytest.raises(ApiError) as refusal:
        await release.outsider_applies(after)
    assert classify(refusal.value).message == text
