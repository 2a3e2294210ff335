"""Objects go in in one pass, whatever order they are listed in."""

import asyncio

import pytest

from moorage import ClusterError, State
from moorage.kube.resources import PODS, SERVICE_ACCOUNTS
from tests.builders import annotated, config_map, crd, inside, job, pod, service, thing, webhook, widget, workload
from tests.releases import finished_before, is_told, outcome
from tests.sandbox.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
BOOKKEEPING = {"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]}


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
async def test_an_instance_listed_before_its_crd_goes_in_after_it(release, scope):
    instance, definition = widget(release.group), crd(release.group, scope=scope)
    result = await release.apply(instance, definition)
    assert finished_before(result, definition, instance)
    assert bool(outcome(result, instance).ref.namespace) == (scope == "Namespaced")
    assert await release.live(instance)


async def test_a_webhook_answers_before_what_it_matches_is_written(release):
    settings = config_map("settings", a="1")
    mount = [{"name": "settings", "configMap": {"name": "settings"}}]
    backend = workload("hook", pods={"node": {"webhook-after": 3}, "volumes": mount})
    hook = webhook(release.namespace, "", "configmaps")
    guarded = [config_map(f"guarded-{number}") for number in range(5)]
    result = await release.apply(*guarded, hook, service("hook"), backend, settings)
    assert finished_before(result, backend, hook)
    assert outcome(result, settings).written < outcome(result, backend).started
    assert all(outcome(result, each).written > outcome(result, hook).written for each in guarded)
    assert release.refused() == []


async def test_no_pod_misses_its_sidecar(release):
    hook = webhook(release.namespace, "", "pods", kind="Mutating", path="/inject")
    await release.apply(workload("web"), hook, service("hook"), workload("hook"))
    (web,) = await release.client.list(PODS, release.namespace, labels="app=web")
    assert len(web["spec"]["containers"]) == 2


async def test_a_real_denial_is_not_retried_and_skips_only_its_dependants(release):
    hook = webhook(release.namespace, "", "configmaps", path="/deny")
    user = workload("user", pods={"volumes": [{"name": "v", "configMap": {"name": "denied"}}]})
    result = await release.attempt(
        config_map("denied"), user, workload("other"), hook, service("hook"), workload("hook")
    )
    states = {o.ref.name: o.state for o in result.objects if o.ref.kind in ("ConfigMap", "Deployment")}
    assert states == {"denied": "Failed", "user": "Skipped", "other": "Ready", "hook": "Ready"}
    assert outcome(result, user).blocked_by.name == "denied"
    assert len(release.refused()) == 1


async def test_token_secrets_follow_their_accounts_and_are_ready_with_a_token(release):
    kind = "kubernetes.io/service-account-token"
    tokens = [
        thing("v1", "Secret", f"t{i}", annotations={"kubernetes.io/service-account.name": f"a{i}"}, type=kind)
        for i in range(10)
    ]
    await release.apply(
        *tokens, *(thing("v1", "ServiceAccount", f"a{i}", secrets=[{"name": f"t{i}"}]) for i in range(10))
    )
    assert all(["token" in (await release.live(token))["data"] for token in tokens])


async def test_an_account_without_bind_or_escalate_can_apply_a_role_and_its_binding(release):
    manage = {"apiGroups": [RBAC], "resources": ["roles", "rolebindings"], "verbs": ["get", "list", "create", "patch"]}
    await release.restrict_to(BOOKKEEPING, manage)
    role = thing(f"{RBAC}/v1", "Role", "r", rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}])
    reference, subjects = {"apiGroup": RBAC, "kind": "Role", "name": "r"}, [{"kind": "ServiceAccount", "name": "x"}]
    binding = thing(f"{RBAC}/v1", "RoleBinding", "b", roleRef=reference, subjects=subjects)
    plan = await release.plan(binding, role)
    assert plan.ok
    assert "not checked by the server" in outcome(plan, binding).notes[0]
    await release.apply(binding, role)


async def test_policy_that_shapes_pods_goes_first(release):
    limits = thing("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": "1"}}]})
    await release.apply(*(pod(f"p{number}") for number in range(5)), limits)
    assert all(p["spec"]["containers"][0]["resources"] for p in await release.client.list(PODS, release.namespace))


async def test_parallel_creates_get_through_a_quota(release):
    quota = thing("v1", "ResourceQuota", "q", spec={"hard": {"configmaps": "200"}})
    await release.apply(quota)
    result = await release.apply(quota, *(config_map(f"c{number}") for number in range(100)))
    assert sum(o.action == "create" for o in result.objects) == 100


async def test_a_pod_in_a_new_namespace_waits_for_its_default_account(release):
    """A webhook that never answers keeps Kubernetes from making the account, until the pod has been refused."""
    name, hook = f"{release.namespace}-new", webhook(release.namespace, "", "serviceaccounts")
    among = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [release.namespace, name]}
    hook["webhooks"][0]["namespaceSelector"] = {"matchExpressions": [among]}
    await release.outsider_applies(hook)

    async def is_blocking():
        account = inside(release.namespace, thing("v1", "ServiceAccount", "probe"))
        try:
            await release.client.create(SERVICE_ACCOUNTS, account, dry_run=True)
        except ClusterError:
            return True

    await eventually(is_blocking)
    run = asyncio.create_task(release.apply(inside(name, pod("early")), thing("v1", "Namespace", name)))
    await eventually(lambda: is_told(release, "error looking up service account"))
    await release.outsider_deletes(hook)
    await run
    assert await release.live(inside(name, pod("early")))


async def test_the_release_may_live_in_a_namespace_that_it_defines(release):
    home = f"{release.namespace}-home"
    objects = config_map("a"), thing("v1", "Namespace", home)
    await release.apply(*objects, namespace=home)
    assert await release.writes_nothing(*objects, namespace=home)


async def test_a_stalled_run_gives_up_its_inferred_waits(release):
    """The backend needs a ConfigMap that its own webhook matches, and no manifest says so."""
    backend, needed = workload("hook", pods={"node": {"fail": "CrashLoopBackOff"}}), config_map("needed")
    objects = backend, service("hook"), webhook(release.namespace, "", "configmaps"), needed
    run = asyncio.create_task(release.attempt(*objects, timeout=20))
    await start_once_there(release, needed, "app=hook")
    result = await run
    assert result.ok
    assert any("stalled" in warning and "ConfigMap" in warning for warning in result.warnings)


async def start_once_there(release, needed, pods):
    await eventually(lambda: release.live(needed))
    (waiting,) = await release.client.list(PODS, release.namespace, labels=pods)
    await release.outsider_patches(waiting, {"metadata": {"annotations": {"sandbox.moorage.dev/fail": None}}})


async def test_a_backend_with_a_bad_image_never_gets_its_webhook(release):
    hook = webhook(release.namespace, "", "configmaps")
    backend = workload("hook", pods={"node": {"fail": "ImagePullBackOff"}})
    result = await release.attempt(backend, service("hook"), hook, timeout=9)
    assert outcome(result, hook).state is State.SKIPPED
    assert not await release.live(hook)


async def test_abort_stops_at_the_first_failure(release):
    slow = workload("slow", pods={"node": {"start-after": 600}})
    later = annotated(config_map("later"), {"moorage.dev/depends-on": "Deployment/slow"})
    result = await release.attempt(job("bad", pods={"node": {"fail": "Error"}}), slow, later, on_failure="abort")
    assert [outcome(result, each).state for each in (slow, later)] == [State.PROGRESSING, State.SKIPPED]
    assert not result.error
