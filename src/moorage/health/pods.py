"""Whether a pod is ready, and what holds it up."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.health.fields import READY, conditions_of, count_at, joined, one_line, outdated, progressing, text_at
from moorage.health.state import Health, State
from moorage.manifest.definition import Json, mapping_at, mappings_at

AFTER_RESTART = 10.0  # seconds that a restarted container must stay up
AFTER_START = 1.5  # the kubelet looks once a second, and calls a container with no probe ready until it sees the exit
# The kubelet's reasons for a waiting container that time alone doesn't mend.
_STUCK = frozenset(
    {
        *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
        *("SignatureValidationFailed", "CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
        *("PostStartHookError", "CrashLoopBackOff"),
    }
)


class Trouble(NamedTuple):
    message: str
    fatal: bool  # it will not mend by itself
    container: str = ""
    has_logs: bool = False  # the container ran and failed
    previous: bool = False  # those logs are of its previous run
    is_running: bool = False  # and not ready

    @property
    def gravity(self) -> tuple[bool, ...]:
        return self.fatal, self.has_logs, self.is_running


def trouble(pod: Json) -> Trouble | None:
    """The gravest reason why the pod is not running and ready. None if it is, or if its status names none."""
    status = mapping_at(pod, "status")
    if status.get("phase") == "Succeeded":
        return None
    troubles = [found for found in (_of_pod(status), *map(_of_container, _containers(pod))) if found]
    gravest = max(troubles, key=lambda found: found.gravity, default=None)
    return gravest._replace(message=one_line(gravest.message)) if gravest else None


def last_exit(pod: Json) -> Trouble | None:
    """The latest exit of a container that was meant to go on, even if its code was 0 or it is running again."""
    exits = [(c, "state") for c in mappings_at(pod, "status", "containerStatuses")]
    exits += [(c, "lastState") for c in _containers(pod)]
    exits.sort(key=lambda pair: text_at(*pair, "terminated", "finishedAt"), reverse=True)
    for status, state in exits:
        if ended := mapping_at(status, state, "terminated"):
            name, previous = text_at(status, "name"), state == "lastState"
            message = joined("Just restarted" if previous else "", _exit(name, ended))
            return Trouble(one_line(message), False, name, has_logs=True, previous=previous)
    return None


def unproven(pod: Json) -> Iterator[tuple[Json, float]]:
    """The status of each container that may look ready between two crashes, and the seconds that it must stay up."""
    specs = mappings_at(pod, "spec", "initContainers") + mappings_at(pod, "spec", "containers")
    probed = {spec.get("name") for spec in specs if spec.keys() & {"readinessProbe", "startupProbe"}}
    for status in _containers(pod):
        has_process = status.get("containerID") and "running" in mapping_at(status, "state")  # not so if simulated
        if count_at(status, "restartCount"):
            yield status, AFTER_RESTART
        elif has_process and status.get("name") not in probed:
            yield status, AFTER_START


def pod_health(pod: Json, *, until_exit: bool = False) -> Health:
    """Ready when Ready or Succeeded; with `until_exit`, only when Succeeded."""
    phase = text_at(pod, "status", "phase")
    if phase == "Succeeded":
        return Health(State.READY, "succeeded")
    found = trouble(pod)
    if phase == "Failed":
        return Health(State.FAILED, found.message if found else "the pod failed")
    ready = conditions_of(pod.get("status")).get("Ready")
    if ready and ready.true:
        return progressing("still running") if until_exit else outdated(pod, ready.generation) or READY
    if found:
        return progressing(found.message)
    return progressing(ready.cause if ready and ready.reason else phase or "Pending")


def _containers(pod: Json) -> list[Json]:
    return mappings_at(pod, "status", "initContainerStatuses") + mappings_at(pod, "status", "containerStatuses")


def _of_pod(status: Json) -> Trouble | None:
    if reason := text_at(status, "reason"):  # Evicted, DeadlineExceeded, OutOfcpu: a controller makes a new pod
        return Trouble(joined(reason, text_at(status, "message")), fatal=False)
    scheduled = conditions_of(status).get("PodScheduled")
    return Trouble(scheduled.cause, fatal=False) if scheduled and scheduled.false else None


def _of_container(status: Json) -> Trouble | None:
    name = text_at(status, "name")
    waiting, ended = mapping_at(status, "state", "waiting"), mapping_at(status, "state", "terminated")
    last = mapping_at(status, "lastState", "terminated")
    reason = text_at(waiting, "reason")
    if reason == "CrashLoopBackOff":
        detail = _exit(name, last) if last else text_at(waiting, "message")
        return Trouble(joined(reason, detail), fatal=True, container=name, has_logs=True, previous=True)
    if reason:
        return Trouble(joined(reason, text_at(waiting, "message")), fatal=reason in _STUCK, container=name)
    # A crash loop passes through "terminated" and "running" between its back-offs, and is no better then.
    looping = count_at(status, "restartCount") > 1
    if count_at(ended, "exitCode"):
        return Trouble(_exit(name, ended), fatal=looping, container=name, has_logs=True)
    if looping and count_at(last, "exitCode") and not ended and status.get("ready") is not True:
        return Trouble(joined("Restarting", _exit(name, last)), True, name, has_logs=True, previous=True)
    if status.get("ready") is False and not ended:
        return Trouble(f"container {name} is not ready", fatal=False, container=name, is_running=True)
    return None


def _exit(container: str, ended: Json) -> str:
    what = f"container {container} exited with code {count_at(ended, 'exitCode')}"
    return joined(text_at(ended, "reason"), what, text_at(ended, "message"))
