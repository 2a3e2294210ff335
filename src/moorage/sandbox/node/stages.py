"""The stages of a simulated pod, and the status that a kubelet would report for each."""

from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import cycle
from typing import NamedTuple

from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sandbox.node.orders import orders_of

CRASH_RESTARTS = 6  # a Job's default backoffLimit, so that one whose pods restart in place fails too

_addresses = cycle(ip_network("198.18.0.0/15").hosts())  # reserved for tests, and never dialled


class Stage(NamedTuple):
    phase: str
    reason: str = ""
    message: str = ""


CREATING = Stage("Pending", "ContainerCreating")
RUNNING = Stage("Running")
UNHEALTHY = Stage("Running", "Unhealthy")
CRASHING = Stage("Running", "CrashLoopBackOff", "back-off 2m40s restarting failed container")
COMPLETED = Stage("Succeeded", "Completed")
FAILED = Stage("Failed", "Error")


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in (COMPLETED.phase, FAILED.phase)


def is_ready(obj: Json | None) -> bool:
    conditions = mappings_at(obj, "status", "conditions")
    return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)


def stage_of(pod: Json) -> Stage | None:
    """What the pod's status shows, if the node has written one."""
    for container in mappings_at(pod, "status", "containerStatuses"):
        if "running" in container["state"] and not container["ready"]:
            return UNHEALTHY
        for state in container["state"].values():
            return Stage(pod["status"]["phase"], state.get("reason", ""), state.get("message", ""))
    return None


def restarts_of(pod: Json) -> int:
    return max((container["restartCount"] for container in mappings_at(pod, "status", "containerStatuses")), default=0)


def status_at(stage: Stage, pod: Json) -> Json:
    """A merge patch for the pod's status."""
    time, restarts, process = now(), CRASH_RESTARTS if stage == CRASHING else 0, {}
    if orders_of(pod).crashes:
        restarts = restarts_of(pod) + (stage_of(pod) == CRASHING)
        process = {"containerID": f"simulated://{pod['metadata']['uid']}-{restarts}"}
    held = {"PodScheduled": True, "Initialized": True, "ContainersReady": stage == RUNNING, "Ready": stage == RUNNING}
    initial = mappings_at(pod, "spec", "initContainers")
    return {
        "phase": stage.phase,
        "hostIP": "127.0.0.1",
        "podIP": dig(pod, "status", "podIP") or str(next(_addresses)),
        "startTime": dig(pod, "status", "startTime") or time,
        "conditions": [{"type": name, "status": str(true), "lastTransitionTime": time} for name, true in held.items()],
        "initContainerStatuses": [_container(c, _initial_stage(c, stage), time, restarts=0) for c in initial],
        "containerStatuses": [_container(c, stage, time, restarts) | process for c in pod["spec"]["containers"]],
    }


def _initial_stage(container: Json, stage: Stage) -> Stage:
    is_sidecar = container.get("restartPolicy") == "Always"
    return RUNNING if is_sidecar and stage.phase in ("Pending", "Running") else COMPLETED


def _container(container: Json, stage: Stage, time: str, restarts: int) -> Json:
    def exited(how: Stage) -> Json:
        code = int(how == FAILED)
        return {"terminated": {"exitCode": code, "reason": how.reason, "startedAt": time, "finishedAt": time}}

    if stage in (RUNNING, UNHEALTHY):
        state: Json = {"running": {"startedAt": time}}
    elif stage in (COMPLETED, FAILED):
        state = exited(stage)
    else:
        state = {"waiting": {"reason": stage.reason, "message": stage.message}}
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": stage == RUNNING,
        "started": "running" in state,
        "restartCount": restarts,
        "state": state,
        "lastState": exited(FAILED) if restarts or stage == CRASHING else {},
    }
