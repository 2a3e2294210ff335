import pytest

from moorage.kube.errors import ApiError
from moorage.kube.resources import CLAIMS, CONFIG_MAPS, EVENTS, NODES, PODS, SECRETS, SERVICES, VOLUMES
from moorage.manifest.definition import dig
from tests.builders import DEPLOYMENTS, JOBS, annotated, claim, config_map, inside, job, pod, secret, service, workload
from tests.sandbox.waiting import eventually, gone, in_phase, observed, waiting


async def test_the_node_says_that_it_is_simulated(client):
    [node] = await client.list(NODES, labels="sandbox.moorage.dev/simulated=true")
    assert node["metadata"]["name"] == "simulated-node"


async def test_a_deployment_becomes_available_and_its_pods_leave_with_it(client, namespace):
    initial = [{"name": "init", "image": "a"}, {"name": "proxy", "image": "b", "restartPolicy": "Always"}]
    await client.create(DEPLOYMENTS, inside(namespace, workload("web", replicas=3, pods={"initContainers": initial})))
    await observed(client, DEPLOYMENTS, namespace, "web", lambda web: dig(web, "status", "availableReplicas") == 3)
    pods = await client.list(PODS, namespace)
    assert len({each["status"]["podIP"] for each in pods}) == 3
    assert [list(each["state"]) for each in pods[0]["status"]["initContainerStatuses"]] == [["terminated"], ["running"]]

    await client.delete(DEPLOYMENTS, namespace, "web")
    for each in pods:
        await gone(client, PODS, namespace, each["metadata"]["name"])


async def test_a_job_completes_or_fails_as_told(client, namespace):
    await client.create(JOBS, inside(namespace, job("good")))
    await client.create(JOBS, inside(namespace, job("bad", pods={"node": {"fail": "Error"}})))
    await observed(client, JOBS, namespace, "good", lambda good: dig(good, "status", "completionTime"))
    bad = await observed(client, JOBS, namespace, "bad", lambda bad: dig(bad, "status", "failed"))
    assert bad["status"]["conditions"][0]["reason"] == "BackoffLimitExceeded"


@pytest.mark.parametrize(
    "volume",
    [{"secret": {"secretName": "keys"}}, {"projected": {"sources": [{"secret": {"name": "keys"}}]}}],
    ids=["plain", "projected"],
)
async def test_a_pod_waits_for_what_it_mounts(client, namespace, volume):
    await client.create(PODS, inside(namespace, pod("p", volumes=[{"name": "v", **volume}])))
    held = await observed(client, PODS, namespace, "p", waiting)
    [event] = await eventually(lambda: client.list(EVENTS, namespace, fields="reason=FailedMount"))
    assert waiting(held)["reason"] == "ContainerCreating"
    assert event["message"] == 'MountVolume.SetUp failed for volume "v" : secret "keys" not found'
    assert event["involvedObject"]["uid"] == held["metadata"]["uid"]

    await client.create(SECRETS, inside(namespace, secret("keys")))
    await observed(client, PODS, namespace, "p", in_phase("Running"))


async def test_a_pod_waits_for_each_key_that_it_needs_and_for_nothing_optional(client, namespace):
    container = {
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
        "envFrom": [{"secretRef": {"name": "absent", "optional": True}}],
    }
    await client.create(PODS, inside(namespace, pod("p", container=container)))
    held = await observed(client, PODS, namespace, "p", waiting)
    assert waiting(held) == {"reason": "CreateContainerConfigError", "message": 'configmap "settings" not found'}

    await client.apply(CONFIG_MAPS, inside(namespace, config_map("settings", b="1")), manager="test")
    await observed(client, PODS, namespace, "p", lambda p: "couldn't find key a in" in waiting(p)["message"])
    await client.apply(CONFIG_MAPS, inside(namespace, config_map("settings", a="1")), manager="test")
    await observed(client, PODS, namespace, "p", in_phase("Running"))


@pytest.mark.parametrize(
    ("orders", "reason", "words"),
    [
        ({"fail": "ImagePullBackOff"}, "ImagePullBackOff", "app:1"),
        ({"fail": "CrashLoopBackOff"}, "CrashLoopBackOff", "restarting"),
        ({"fail": "Error"}, "CrashLoopBackOff", "restarting"),
        ({"start-after": "1h"}, "ContainerCreating", ""),
        ({"fail": "Gently"}, "CreateContainerConfigError", "must be one of"),
        ({"start-after": "soon"}, "CreateContainerConfigError", "not a duration"),
        ({"start-afer": "1"}, "CreateContainerConfigError", "did you mean start-after"),
    ],
)
async def test_a_pod_is_held_as_told_until_the_order_is_lifted(client, namespace, orders, reason, words):
    await client.create(PODS, inside(namespace, pod("p", node=orders)))
    held = await observed(client, PODS, namespace, "p", lambda p: dig(waiting(p), "reason") == reason)
    assert words in waiting(held).get("message", "")

    await client.patch(PODS, namespace, "p", {"metadata": {"annotations": None}})
    await observed(client, PODS, namespace, "p", lambda p: p["status"]["containerStatuses"][0]["ready"])


async def test_a_running_pod_can_be_failed_and_then_has_a_previous_log(client, namespace):
    await client.create(PODS, inside(namespace, pod("p", node={"log": "one\ntwo"})))
    await observed(client, PODS, namespace, "p", in_phase("Running"))
    assert await client.logs(namespace, "p", "main") == "simulated container main started\none\ntwo\n"
    with pytest.raises(ApiError, match="previous terminated container"):
        await client.logs(namespace, "p", "main", previous=True)

    await client.patch(PODS, namespace, "p", annotated({"metadata": {}}, {"sandbox.moorage.dev/fail": "Error"}))
    await observed(client, PODS, namespace, "p", waiting)
    assert await client.logs(namespace, "p", "main", previous=True, lines=2) == "two\nsimulated failure: exit code 1\n"


async def test_a_claim_gets_a_volume_at_first_use_which_goes_when_the_claim_does(client, namespace):
    await client.create(CLAIMS, inside(namespace, claim("data")))
    await eventually(lambda: client.list(EVENTS, namespace, fields="reason=WaitForFirstConsumer"))

    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    await client.create(PODS, inside(namespace, pod("p", volumes=volumes)))
    await observed(client, PODS, namespace, "p", in_phase("Running"))
    volume = (await client.get(CLAIMS, namespace, "data"))["spec"]["volumeName"]
    assert (await client.get(VOLUMES, "", volume))["spec"]["capacity"] == {"storage": "1Gi"}

    await client.delete(PODS, namespace, "p")
    await client.delete(CLAIMS, namespace, "data")
    await gone(client, VOLUMES, "", volume)


async def test_nothing_is_pretended_by_default(sandbox, client, namespace):
    await client.create(SERVICES, inside(namespace, service("web", type="LoadBalancer")))
    await client.create(PODS, inside(namespace, pod("witness")))
    await observed(client, PODS, namespace, "witness", in_phase("Running"))  # so the node has seen the Service
    assert not dig(await client.get(SERVICES, namespace, "web"), "status", "loadBalancer")
    assert sandbox.pretended == []
