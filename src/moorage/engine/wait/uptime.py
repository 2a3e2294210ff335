"""Which pods have been up long enough to count as ready. A crash loop is reported ready between its crashes."""

from collections.abc import Callable
from datetime import UTC, datetime
from math import inf

from moorage.engine.context import Clock
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.health.pods import pod_health, unproven
from moorage.health.workloads import with_available
from moorage.manifest.definition import Json, dig


class Uptime:
    """Times containers by our own clock alone. `written` is the server's time of the write, if there was one."""

    def __init__(self, clock: Clock, written: str = "") -> None:
        self.has_restarted = False
        self._clock, self._written = clock, written
        self._starts: dict[tuple[str, str, int], float] = {}
        self._is_first_look = True

    def look(self, pods: list[Json]) -> list[Json]:
        """Note the containers' starts, and return the pods that do not count as ready yet."""
        found, self._is_first_look = unsteady(pods, self._age), False
        return found

    def _age(self, pod: Json, container: Json) -> float:
        start, now = (uid_of(pod), container["name"], container["restartCount"]), self._clock.now()
        if start not in self._starts:
            is_old = self._is_first_look and not "" < self._written <= pod["metadata"]["creationTimestamp"]
            self._starts[start] = -inf if is_old else now
            self.has_restarted |= not is_old and container["restartCount"] > 0
        return now - self._starts[start]


def reported_age(_: Json, container: Json) -> float:
    """Seconds since the container restarted, by the node's clock, for a command that reads a pod only once."""
    started = container["restartCount"] and dig(container, "state", "running", "startedAt")
    return abs((datetime.now(UTC) - datetime.fromisoformat(started)).total_seconds()) if started else inf


def unsteady(pods: list[Json], age: Callable[[Json, Json], float]) -> list[Json]:
    """The pods that are not ready, or not for long enough. Their workload's status may not show either."""
    young = {uid_of(pod) for pod in pods for container, needed in unproven(pod) if age(pod, container) < needed}
    return [pod for pod in filter(_is_active, pods) if uid_of(pod) in young or not pod_health(pod).state.settled]


def discounted(live: Json, pods: list[Json], doubtful: list[Json]) -> Json:
    return with_available(live, sum(map(_is_active, pods)) - len(doubtful)) if doubtful else live


def _is_active(pod: Json) -> bool:
    return not is_terminating(pod) and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
