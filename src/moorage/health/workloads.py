"""Readiness of the kinds that keep replicas of a pod running. `percent` of the replicas is enough."""

from collections.abc import Callable

from moorage.health.fields import READY, conditions_of, count_at, outdated, progressing, short_of, text_at
from moorage.health.state import Health, State
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Json, dig, mapping_at
from moorage.manifest.paths import with_value

_AVAILABLE = ("availableReplicas", "readyReplicas", "numberAvailable", "numberReady")


def workload_health(group_kind: GroupKind, obj: Json, percent: int) -> Health:
    if waiting := outdated(obj, count_at(obj, "status", "observedGeneration")):
        return waiting
    status = mapping_at(obj, "status")
    health = WORKLOADS[group_kind](mapping_at(obj, "spec"), status, percent)
    if health.state.settled:
        return health
    conditions = conditions_of(status)
    refusal, progress = conditions.get("ReplicaFailure"), conditions.get("Progressing")
    reason = f"{health.reason}: {refusal.message or refusal.cause}" if refusal and refusal.true else health.reason
    if progress and progress.reason == "ProgressDeadlineExceeded":
        return Health(State.FAILED, f"progress deadline exceeded: {reason}")
    return progressing(reason)


def with_available(obj: Json, most: int) -> Json:
    """The workload or pod as it would be reported if no more than this many pods were ready."""
    if obj["kind"] == "Pod":
        return obj if most else with_value(obj, ("status", "conditions"), None)
    status = mapping_at(obj, "status")
    return obj | {"status": status | {field: min(status[field], most) for field in _AVAILABLE if field in status}}


def _deployment(spec: Json, status: Json, percent: int) -> Health:
    wanted = count_at(spec, "replicas", default=1)
    existing, updated, available = (count_at(status, f) for f in ("replicas", "updatedReplicas", "availableReplicas"))
    if spec.get("paused") is True:  # one that was created paused never makes a pod
        unready = short_of(available, wanted, percent, "replicas available") if existing else None
        return unready or Health(State.SUSPENDED, "the rollout is paused")
    old = max(existing - updated, 0)
    return (
        short_of(updated, wanted, percent, "replicas updated")
        or (progressing(f"{old} of {existing} replicas still old") if old and percent >= 100 else None)
        or short_of(max(available - old, 0), wanted, percent, "replicas available")
        or READY
    )


def _stateful_set(spec: Json, status: Json, percent: int) -> Health:
    wanted = count_at(spec, "replicas", default=1)
    held = wanted if _on_delete(spec) else count_at(spec, "updateStrategy", "rollingUpdate", "partition")
    available = count_at(status, "availableReplicas", default=count_at(status, "readyReplicas"))
    surplus = count_at(status, "replicas") - wanted
    return (
        short_of(count_at(status, "updatedReplicas"), wanted - held, percent, "replicas updated")
        or short_of(available, wanted, percent, "replicas available")
        or (progressing(f"scaling down from {wanted + surplus} to {wanted}") if surplus > 0 else READY)
    )


def _daemon_set(spec: Json, status: Json, percent: int) -> Health:
    if dig(status, "desiredNumberScheduled") is None:
        return progressing("no status yet")
    wanted = count_at(status, "desiredNumberScheduled")
    return (
        short_of(count_at(status, "updatedNumberScheduled"), 0 if _on_delete(spec) else wanted, percent, "pods updated")
        or short_of(count_at(status, "numberAvailable"), wanted, percent, "pods available")
        or READY
    )


def _replica_set(spec: Json, status: Json, percent: int) -> Health:
    wanted = count_at(spec, "replicas", default=1)
    return short_of(count_at(status, "availableReplicas"), wanted, percent, "replicas available") or READY


def _on_delete(spec: Json) -> bool:
    return text_at(spec, "updateStrategy", "type") == "OnDelete"


WORKLOADS: dict[GroupKind, Callable[[Json, Json, int], Health]] = {
    kinds.DEPLOYMENT: _deployment,
    kinds.STATEFUL_SET: _stateful_set,
    kinds.DAEMON_SET: _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
}
LONG_RUNNING = frozenset({*WORKLOADS, kinds.POD})
