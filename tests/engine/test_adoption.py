"""Taking over what another tool made, and never what turns up unasked."""

import pytest

from moorage import Action, Change, InputError, State
from tests.builders import annotated, autoscaler, claim, config_map, job, service, thing, workload
from tests.releases import outcome
from tests.sandbox.waiting import meanwhile

KUBECTL = "kubectl-client-side-apply"


def changed(result, body):
    return {change.path for change in outcome(result, body).changes if "applyset" not in change.path}


@pytest.mark.parametrize("inside_the_release", [True, False])
async def test_adopting_keeps_yielded_fields(release, inside_the_release):
    scaler = autoscaler("web")
    scaler["spec"]["minReplicas"] = 2
    for body in workload("web", replicas=2), scaler, config_map("c", a="live", b="live"):
        await release.outsider_creates(body, KUBECTL)
    objects = workload("web"), config_map("c", a="new"), *([scaler] if inside_the_release else [])
    result = await release.apply(*objects, adopt=True, ignore_paths=["ConfigMap/c:data.a"], wait=False)
    assert (changed(result, objects[0]), changed(result, objects[1])) == (set(), {"data.b"})
    assert (await release.live(objects[0]))["spec"]["replicas"] == 2
    assert (await release.live(objects[1]))["data"] == {"a": "live"}


@pytest.mark.parametrize("server_side", [False, True])
async def test_the_plan_lists_what_adopting_removes(release, server_side):
    env = [{"name": "KEPT", "value": "1"}, {"name": "GONE", "value": "2"}]
    old = annotated(workload("web", replicas=0, minReadySeconds=1, pods={"container": {"env": env}}), {"old": "x"})
    new = workload("web", replicas=0, pods={"container": {"env": env[:1]}})
    await (release.outsider_applies(old, "helm") if server_side else release.outsider_creates(old, "helm"))
    await release.outsider_patches(old, {"metadata": {"annotations": {"edited": "stays"}}})
    plan = await release.plan(new, adopt=True)
    gone = {
        "metadata.annotations.old",
        "spec.minReadySeconds",
        "spec.template.spec.containers[name=main].env[name=GONE]",
    }
    assert changed(plan, new) == gone
    assert Change("spec.minReadySeconds", 1, None, "helm") in outcome(plan, new).changes
    assert release.writes() == []

    await release.apply(new, adopt=True)
    live = await release.live(new)
    assert live["spec"]["template"]["spec"]["containers"][0]["env"] == env[:1]
    assert live["metadata"]["annotations"].keys() & {"old", "edited"} == {"edited"}


async def test_adopting_may_change_a_list_item_s_key(release):
    old, new = (service("web", ports=[{"name": "http", "port": port}]) for port in (80, 81))
    await release.outsider_creates(old, KUBECTL)
    await release.apply(new, adopt=True, wait=False)
    assert [port["port"] for port in (await release.live(new))["spec"]["ports"]] == [81]


async def test_adopting_leaves_the_fields_that_cannot_be_removed(release):
    old = [
        claim("data", storageClassName="standard"),
        annotated(job("once", pods={"container": {"args": ["x"]}}), {"old": "x"}),
        workload("db", "StatefulSet", replicas=0, volumeClaimTemplates=[claim("v")], podManagementPolicy="Parallel"),
        service("headless", clusterIP="None"),
    ]
    for body in old:
        await release.outsider_creates(body, KUBECTL)
    uids = [await release.uid(body) for body in old]
    new = claim("data"), job("once"), workload("db", "StatefulSet", replicas=0), service("headless")
    result = await release.apply(*new, adopt=True, allow_replace=True)
    assert [await release.uid(body) for body in new] == uids
    assert changed(result, job("once")) == {"metadata.annotations.old", "metadata.labels.app"}
    assert (await release.live(new[0]))["spec"]["storageClassName"] == "standard"
    assert await release.writes_nothing(*new)
    await release.apply(*(annotated(body, {"changed": "yes"}) for body in new))


async def test_a_definition_that_needs_the_old_tool_s_fields_is_refused_before_any_write(release):
    await release.outsider_creates(workload("web", replicas=0), KUBECTL)
    partial = workload("web", replicas=0)
    del partial["spec"]["template"]["spec"]["containers"][0]["image"]
    with pytest.raises(InputError, match="image: Required"):
        await release.attempt(partial, adopt=True)
    assert release.writes() == []


async def test_a_refused_adoption_gives_the_fields_back(release):
    await release.outsider_creates(config_map("c", a="1", b="2"), KUBECTL)
    freeze = meanwhile(release.outsider_patches, config_map("c"), {"immutable": True})
    assert not (await release.attempt(config_map("c", a="1"), adopt=True, confirm=freeze)).ok
    managers = {entry["manager"] for entry in (await release.live(config_map("c")))["metadata"]["managedFields"]}
    assert managers == {KUBECTL, "kubectl-patch"}


async def test_an_object_that_appears_after_the_plan_is_not_taken(release):
    theirs = meanwhile(release.sibling("other").apply, config_map("c", b="theirs"))
    result = await release.attempt(config_map("c", a="ours"), confirm=theirs)
    assert result.objects[0].state is State.FAILED and "--adopt" in result.objects[0].reason
    assert (await release.delete()).ok
    assert (await release.live(config_map("c")))["data"] == {"b": "theirs"}


async def test_one_that_is_only_to_be_created_is_then_borrowed(release):
    once = annotated(config_map("c", k="ours"), {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"})
    await release.apply(once, confirm=meanwhile(release.outsider_applies, config_map("c", k="theirs")))
    assert (await release.delete()).ok
    assert (await release.live(once))["data"] == {"k": "theirs"}


async def test_a_create_is_one_request(release):
    objects = [config_map(f"c{number}") for number in range(12)]
    objects += [thing("v1", "Namespace", f"{release.namespace}-b"), service("web", selector=None)]
    assert {o.action for o in (await release.apply(*objects)).objects} == {Action.CREATE}
    assert [call["verb"] for call in release.requests() if "/configmaps/c" in call["requestURI"]] == ["patch"] * 12
    assert release.refused() == []
