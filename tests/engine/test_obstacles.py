"""A run gets past what it is itself about to change or prune, and stops early at what it never could."""

import asyncio

import pytest

from moorage import Action, InputError
from moorage.kube.errors import ApiError
from moorage.manifest.kinds import ADMISSION, RBAC
from tests.builders import (
    annotated,
    autoscaler,
    config_map,
    crd,
    inside,
    secret,
    service,
    thing,
    webhook,
    widget,
    workload,
)
from tests.releases import finished_before, outcome, succeeded
from tests.sandbox.waiting import eventually

ANCHOR = config_map("anchor")


async def is_refused(release, body):
    resource, namespace, _ = await release._address(body)
    try:
        await release.client.apply(resource, inside(namespace, body), manager="probe", dry_run=True)
    except ApiError:
        return True
    return False


def policy(release, most, *, by_parameter=False):
    name, limit = release.namespace, "int(params.data.most)" if by_parameter else most
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["deployments"]}
    spec = {"matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE", "UPDATE"]}]}}
    spec["validations"] = [{"expression": f"object.spec.replicas <= {limit}"}]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    binding["matchResources"] = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
    if by_parameter:
        spec["paramKind"] = {"apiVersion": "v1", "kind": "ConfigMap"}
        binding["paramRef"] = {"name": "limits", "namespace": name, "parameterNotFoundAction": "Allow"}
    return [
        thing(f"{ADMISSION}/v1", "ValidatingAdmissionPolicy", name, spec=spec),
        thing(f"{ADMISSION}/v1", "ValidatingAdmissionPolicyBinding", name, spec=binding),
        *[config_map("limits", most=str(most))] * by_parameter,
    ]


@pytest.mark.parametrize("change", ["relaxed", "relaxed by its parameter", "dropped"])
async def test_a_policy_that_changes_does_not_refuse_its_subjects(release, change):
    by_parameter = "parameter" in change
    await release.apply(*policy(release, 1, by_parameter=by_parameter), workload("web", replicas=1))
    subjects = workload("web", replicas=2), workload("new", replicas=2)
    await eventually(lambda: is_refused(release, subjects[0]))
    with pytest.raises(InputError, match="denied request"):
        await release.attempt(*policy(release, 1, by_parameter=by_parameter), *subjects)
    await release.apply(*policy(release, 2, by_parameter=by_parameter) * (change != "dropped"), *subjects)


@pytest.mark.parametrize("barred", ["configmaps", "secrets"])
async def test_a_dead_webhook_that_is_dropped_goes_first(release, barred):
    dead = webhook(release.namespace, "", barred)
    await release.apply(ANCHOR, webhook(release.namespace, "", "pods"), wait=False)
    await release.outsider_patches(dead, {"webhooks": dead["webhooks"]})
    await eventually(lambda: is_refused(release, ANCHOR if barred == "configmaps" else secret("probe")))
    result = await release.apply(changed := config_map("anchor", k="v"))
    assert finished_before(result, dead, changed)
    assert [step.ref.kind for step in result.critical_path] == [dead["kind"], "ConfigMap"]


async def test_a_renamed_service_can_keep_its_node_port(release):
    await release.apply(service("entrance", type="NodePort"))
    ports = (await release.live(service("entrance")))["spec"]["ports"]
    renamed = service("gateway", type="NodePort", ports=ports)
    with pytest.raises(
        InputError, match=rf"entrance, which this run prunes, holds {ports[0]['nodePort']}; use --allow"
    ):
        await release.attempt(renamed)
    assert "--allow-replace" in outcome(await release.plan(renamed), renamed).reason
    assert finished_before(await release.apply(renamed, allow_replace=True), service("entrance"), renamed)


@pytest.mark.parametrize("case", ["renamed", "beside an update", "in a new namespace", "with few rights"])
async def test_a_renamed_service_can_keep_all_its_addresses(release, case):
    def balancer(name, **spec):
        return service(name, type="LoadBalancer", externalTrafficPolicy="Local", **spec)

    if case == "with few rights":
        await release.restrict_to({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    old = service("address"), balancer("port"), balancer("check")
    await release.apply(*old, service("other"), wait=False)
    first, second, third = [(await release.live(body))["spec"] for body in old]
    kept = {key: spec[key] for key, spec in [("clusterIP", first), ("ports", second), ("healthCheckNodePort", third)]}
    new, objects = balancer("new", **kept), [service("other")]
    if case == "beside an update":
        objects = [annotated(service("other"), {"changed": "yes"})]
    if case == "in a new namespace":
        new = inside(f"{release.namespace}-own", new)
        objects.append(thing("v1", "Namespace", f"{release.namespace}-own"))

    writes = len(release.writes())
    with pytest.raises(InputError, match=rf"address, which this run prunes, holds {first['clusterIP']}.*--allow-rep"):
        await release.attempt(new, *objects, wait=False)
    assert len(release.writes()) == writes
    await release.apply(new, *objects, allow_replace=True, wait=False)
    assert kept.items() <= (await release.live(new))["spec"].items()


async def test_a_service_waits_for_the_address_that_another_gives_up(release):
    await release.apply(service("first"))
    address = (await release.live(service("first")))["spec"]["clusterIP"]
    giver, taker = service("first", clusterIP="None"), service("second", clusterIP=address)
    assert finished_before(await release.apply(giver, taker, allow_replace=True), giver, taker)


async def test_a_service_is_replaced_to_take_a_pruned_one_s_cluster_ip(release):
    await release.apply(service("old"), service("new"))
    new = service("new", clusterIP=(await release.live(service("old")))["spec"]["clusterIP"])
    assert outcome(await release.plan(new, allow_replace=True), new).action is Action.REPLACE
    assert finished_before(await release.apply(new, allow_replace=True), service("old"), new)


async def test_a_service_is_not_deleted_for_a_cluster_ip_that_a_stranger_holds(release):
    address = (await release.outsider_applies(service("theirs")))["spec"]["clusterIP"]
    await release.apply(service("ours"))
    writes = len(release.writes())
    with pytest.raises(InputError, match=f"{address} is already allocated to Service {release.namespace}/theirs"):
        await release.attempt(service("ours", clusterIP=address), allow_replace=True)
    assert len(release.writes()) == writes


async def test_a_renamed_object_can_take_its_predecessor_s_place_in_a_quota(release):
    quota = thing("v1", "ResourceQuota", "q", spec={"hard": {"services": "1"}})
    await release.apply(quota)
    await release.apply(quota, service("old"))
    with pytest.raises(InputError, match="old, which this run prunes, holds a part of that quota"):
        await release.attempt(quota, service("new"))
    await release.apply(quota, service("new"), allow_replace=True)


async def test_a_pruned_autoscaler_is_gone_before_the_count_is_set(release):
    web = workload("web", replicas=1)
    await release.apply(web, autoscaler("web"))
    await release.outsider_patches(web, {"spec": {"replicas": 3}}, "kube-controller-manager", "scale")
    assert finished_before(await release.apply(web), autoscaler("web"), web)
    assert (await release.live(web))["spec"]["replicas"] == 1


@pytest.mark.parametrize("where", ["at hand", "in a new namespace", "of a new kind"])
async def test_an_unknown_field_in_a_new_object_stops_the_run_before_any_write(release, where):
    typo, own = workload("web", replica=2), f"{release.namespace}-own"
    schema = {"type": "object", "properties": {"replicas": {"type": "integer"}}}
    objects = {
        "at hand": [workload("fine"), typo],
        "in a new namespace": [thing("v1", "Namespace", own), inside(own, typo)],
        "of a new kind": [crd(release.group, spec=schema), widget(release.group, replica=2)],
    }[where]
    plan = await release.plan(ANCHOR, *objects)
    assert not plan.ok and "spec.replica" in outcome(plan, objects[1]).reason
    with pytest.raises(InputError, match=r"spec\.replica\b"):
        await release.attempt(ANCHOR, *objects)
    assert release.writes() == []


def roles(release):
    label = {"part-of": release.namespace}
    selectors = {"clusterRoleSelectors": [{"matchLabels": label}]}
    rule = {"apiGroups": [release.group], "resources": ["a"], "verbs": ["get"]}
    return (
        thing(f"{RBAC}/v1", "ClusterRole", release.namespace, aggregationRule=selectors),
        thing(f"{RBAC}/v1", "ClusterRole", f"{release.namespace}-part", labels=label, rules=[rule]),
    )


@pytest.mark.parametrize("maker", ["clusterrole-aggregation-controller", "someone"])
async def test_a_delete_confirms_that_all_is_gone(release, maker):
    whole, part = roles(release)
    await release.apply(whole, part)
    await release.outsider_patches(part, {"metadata": {"finalizers": ["example.com/hold"]}})
    deleting = asyncio.create_task(release.delete())

    async def is_held():
        return "deletionTimestamp" in (await release.live(part))["metadata"]

    await eventually(is_held)
    await release.outsider_applies(
        thing(whole["apiVersion"], "ClusterRole", release.namespace, rules=part["rules"]), maker
    )
    await release.outsider_patches(part, {"metadata": {"finalizers": None}})
    result = succeeded(await deleting)
    assert finished_before(result, whole, part)
    is_anothers = maker == "someone"
    assert (
        bool(await release.live(whole)) == any("someone has made it again" in w for w in result.warnings) == is_anothers
    )
