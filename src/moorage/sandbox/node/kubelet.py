"""A stand-in for the kubelet. It runs nothing: it reports what a pod would do."""

from uuid import UUID, uuid5

from moorage.kube.resources import EVENTS, PODS
from moorage.manifest.definition import Json, dig
from moorage.sandbox.node import stages
from moorage.sandbox.node.mirror import StandIn, View, place
from moorage.sandbox.node.needs import Excuse, first_lack
from moorage.sandbox.node.orders import USUAL_START, Orders, orders_of
from moorage.sandbox.node.stages import COMPLETED, CRASHING, CREATING, FAILED, RUNNING, UNHEALTHY, Stage

NAME = "simulated-node"  # of the Node, and of the manager of every field that a stand-in writes
PORT = 10250  # only a name for the kubelet's end of the tunnel: nothing listens there
READY_CLOCK = "ready"
FLICKER = 0.5  # seconds that a crashing container is up, and then down

_ROOM = {"cpu": "100000", "memory": "1Pi", "ephemeral-storage": "1Pi", "pods": "100000"}
NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {
        "name": NAME,
        "labels": {
            "sandbox.moorage.dev/simulated": "true",
            "kubernetes.io/hostname": NAME,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        },
    },
    "status": {
        "capacity": _ROOM,
        "allocatable": _ROOM,
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
        "nodeInfo": {"kubeletVersion": "simulated"},
        "conditions": [{"type": "Ready", "status": "True", "message": "This node is simulated and runs nothing."}],
    },
}


async def tend_pod(view: View, pod: Json, excuse: Excuse | None = None, on_success: StandIn | None = None) -> None:
    if pod["spec"].get("nodeName") != NAME:
        return
    if "deletionTimestamp" in pod["metadata"]:
        await _remove(view, pod)
    elif (
        not stages.has_ended(pod) and (stage := await _next_stage(view, pod, excuse)) and stage != stages.stage_of(pod)
    ):
        if stage == RUNNING:
            view.mirror.age(pod, READY_CLOCK)
        elif stage == COMPLETED and on_success:
            await on_success(view, pod)
        await _report(view, pod, stage)


def log_of(pod: Json, container: str) -> list[str]:
    """What a container that never ran has to say."""
    orders = orders_of(pod)
    lines = [f"simulated container {container} started", *orders.log.splitlines()]
    return (
        [*lines, "simulated failure: exit code 1"]
        if orders.crashes or orders.fail not in ("", UNHEALTHY.reason)
        else lines
    )


async def _next_stage(view: View, pod: Json, excuse: Excuse | None) -> Stage | None:
    orders = orders_of(pod)
    if orders.mistake:
        return Stage("Pending", "CreateContainerConfigError", orders.mistake)
    if pod["status"]["phase"] == "Pending":
        if lack := await first_lack(view, pod, excuse):
            if not lack.volume:
                return Stage("Pending", "CreateContainerConfigError", lack.message)
            message = f'MountVolume.SetUp failed for volume "{lack.volume}" : {lack.message}'
            await record_event(view, pod, "Warning", "FailedMount", message)
            return CREATING
        if (left := orders.start_after - view.mirror.age(pod, "startable")) > 0:
            view.again_in(left)
            return CREATING if orders.start_after > USUAL_START else None  # too brief to be worth a write
    if orders.fail == UNHEALTHY.reason:
        await record_event(view, pod, "Warning", UNHEALTHY.reason, "Readiness probe failed: connection refused")
        return UNHEALTHY
    restarts, stage = stages.restarts_of(pod), stages.stage_of(pod)
    if restarts < orders.crashes and stage in (RUNNING, CRASHING):
        if (left := FLICKER - view.mirror.age(pod, f"{stage} {restarts}")) > 0:
            view.again_in(left)
            return None
        return CRASHING if stage == RUNNING else RUNNING
    return _outcome(pod, orders)


def _outcome(pod: Json, orders: Orders) -> Stage:
    policy = pod["spec"]["restartPolicy"]
    match orders.fail:
        case "":
            return RUNNING if policy == "Always" else COMPLETED
        case "ImagePullBackOff":
            return Stage("Pending", orders.fail, f'Back-off pulling image "{pod["spec"]["containers"][0]["image"]}"')
        case "Error" if policy == "Never":
            return FAILED
        case _:
            return CRASHING


async def _report(view: View, pod: Json, stage: Stage) -> None:
    # The version makes this a no-op when the mirror is behind; catching up brings another turn.
    patch = {
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": stages.status_at(stage, pod),
    }
    await view.client.patch(PODS, *place(pod), patch, manager=NAME, subresource="status")


async def record_event(view: View, obj: Json, level: str, reason: str, message: str) -> None:
    namespace, name = place(obj)
    uid, time = obj["metadata"]["uid"], stages.now()
    about = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "namespace": namespace, "name": name, "uid": uid}
    event = {
        "metadata": {"namespace": namespace or "default", "name": str(uuid5(UUID(uid), message))},  # one for each cause
        "involvedObject": about,
        "type": level,
        "reason": reason,
        "message": message,
        "source": {"component": "kubelet" if obj["kind"] == "Pod" else NAME, "host": NAME},
        "lastTimestamp": time,
    }
    await view.client.apply(EVENTS, EVENTS.identify(event), manager=NAME)


async def _remove(view: View, pod: Json) -> None:
    if dig(pod, "metadata", "finalizers") and not stages.has_ended(pod):
        await _report(view, pod, FAILED)  # a Job waits for this before it lets go of the pod
    elif pod["metadata"].get("deletionGracePeriodSeconds"):
        await view.client.delete(PODS, *place(pod), uid=pod["metadata"]["uid"], grace_seconds=0)
