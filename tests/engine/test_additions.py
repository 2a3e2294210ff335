"""What a controller adds to an atomic list is no drift, unless it could grant access."""

import pytest

from moorage import State
from moorage.engine.ssa.additions import extended_lists
from moorage.manifest.kinds import RBAC
from tests.builders import annotated, thing, workload
from tests.releases import outcome

OPENSHIFT = "openshift.io/image-registry-pull-secrets_service-account-controller"
ADDED = "app-dockercfg-x7k2p"


def account(*secrets, name="app"):
    body = thing("v1", "ServiceAccount", name)
    return body | {"imagePullSecrets": [{"name": each} for each in secrets]} if secrets else body


async def pull_secrets(release, name="app"):
    return [each["name"] for each in (await release.live(account(name=name))).get("imagePullSecrets", [])]


def append(release, body, path, item, manager):
    return release.outsider_patches(body, [{"op": "add", "path": f"{path}/-", "value": item}], manager)


@pytest.mark.parametrize(("name", "verb"), [("app", "apply"), ("app", "patch"), ("default", "apply")])
async def test_an_added_pull_secret_stays_while_ours_come_and_go(release, name, verb):
    first = account("a", "b", name=name)
    await release.apply(first)
    if verb == "apply":
        await release.outsider_applies(account("a", "b", ADDED, name=name), OPENSHIFT)
    else:
        await append(release, first, "/imagePullSecrets", {"name": ADDED}, "openshift-controller-manager")
    assert (await release.status()).ok
    assert await release.writes_nothing(first)

    for secrets in ["a", "b"], ["b"], ["c", "b", "d"], ["e"], [], ["f"]:
        body = annotated(account(*secrets, name=name), {"changed": "yes"})
        assert not outcome(await release.apply(body), body).notes
        assert [each for each in await pull_secrets(release, name) if each != ADDED] == secrets
        assert (await pull_secrets(release, name)).count(ADDED) == 1
        before = len(release.requests())
        assert not (await release.apply(body)).changed
        assert {call["verb"] for call in release.requests()[before:]} == {"get", "list"}


async def test_a_first_pull_secret_joins_the_controller_s(release):
    await release.apply(account())
    await release.outsider_applies(account(ADDED), OPENSHIFT)
    await release.apply(account("a"))
    assert await pull_secrets(release) == [ADDED, "a"]


async def test_an_empty_list_keeps_the_controller_s_item(release):
    empty = account() | {"imagePullSecrets": []}
    await release.apply(empty)
    await release.outsider_applies(account(ADDED), OPENSHIFT)
    assert await release.writes_nothing(empty)
    for body in account("a"), empty, annotated(empty, {"changed": "yes"}):
        await release.apply(body)
        assert await pull_secrets(release) == [ADDED, *(each["name"] for each in body["imagePullSecrets"])]


async def test_a_person_s_addition_and_a_controller_s_change_are_drift(release):
    await release.apply(account("a"))
    await append(release, account(), "/imagePullSecrets", {"name": "by-hand"}, "kubectl-edit")
    await release.outsider_applies(account("a", "by-hand"), OPENSHIFT)  # it copies whatever it finds
    assert (await release.status()).objects[0].state is State.WAITING_FOR_UPGRADE
    await release.apply(account("a"))
    assert await pull_secrets(release) == ["a"]

    await release.outsider_applies(account("other", ADDED), OPENSHIFT)
    assert (await release.status()).objects[0].state is State.WAITING_FOR_UPGRADE
    await release.apply(account("a"))
    assert await pull_secrets(release) == ["a"]


async def test_an_added_toleration_survives_a_rollout_and_a_rollback(release):
    def web(*keys, image="app:1"):
        tolerations = [{"key": key, "value": ""} for key in keys]
        return workload("web", replicas=0, pods={"image": image, "tolerations": tolerations})

    async def keys():
        return [each["key"] for each in (await release.live(web()))["spec"]["template"]["spec"]["tolerations"]]

    await release.apply(web("a"))
    await append(release, web(), "/spec/template/spec/tolerations", {"key": "spot"}, "placement-operator")
    assert await release.writes_nothing(web("a"))
    await release.apply(web("b", image="app:2"))
    assert await keys() == ["b", "spot"]
    assert (await release.rollback()).ok
    assert await keys() == ["a", "spot"]


async def test_an_addition_that_grants_access_is_drift_whoever_made_it(release):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    user = {"apiGroup": RBAC, "kind": "User", "name": "ann"}
    role = thing(f"{RBAC}/v1", "Role", "r", rules=[rule])
    binding = thing(f"{RBAC}/v1", "RoleBinding", "r", subjects=[user], roleRef=user | {"kind": "Role", "name": "r"})
    policy = thing("networking.k8s.io/v1", "NetworkPolicy", "n", spec={"ingress": [{"ports": [{"port": 80}]}]})
    await release.apply(role, binding, policy)
    await append(release, role, "/rules", rule | {"resources": ["secrets"]}, "rbac-controller")
    await append(release, binding, "/subjects", user | {"name": "bob"}, "rbac-controller")
    await append(release, policy, "/spec/ingress", {}, "network-operator")
    assert {each.state for each in (await release.status()).objects} == {State.WAITING_FOR_UPGRADE}
    await release.apply(role, binding, policy)
    assert (await release.live(role))["rules"] == [rule]
    assert (await release.live(binding))["subjects"] == [user]
    assert len((await release.live(policy))["spec"]["ingress"]) == 1


A, B, X = {"key": "a"}, {"key": "b"}, {"key": "x"}


@pytest.mark.parametrize(
    ("manager", "present", "defined", "sent"),
    [
        ("manager", [X, A], [A], [X, A]),
        ("manager", [B, X, A], [A, B], [A, X, B]),
        ("manager", [A | {"more": 1}, A], [A], [A | {"more": 1}, A]),
        ("manager", [A | {"default": 1}, X], [A], [A, X]),
        ("manager", [A], [A], None),
        ("manager", [A, X], [A, B], None),
        ("manager", ["--a", "--x"], ["--a"], None),
        *((person, [A, X], [A], None) for person in ("kubectl-edit", "oc", "k9s", "Mozilla", "argocd-controller")),
    ],
)
def test_only_a_controller_s_further_mappings_are_additions(manager, present, defined, sent):
    live = thing("example.com/v1", "Widget", "w", spec={"items": present})
    live["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": {"f:spec": {"f:items": {}}}}]
    assert extended_lists(live, {"spec": {"items": defined}}, ()).get(("f:spec", "f:items")) == sent
    assert not extended_lists(live, {"spec": {"items": "all"}}, [{"spec": {"items": defined}}])
