"""Readiness of Kubernetes' own kinds, other than pods and the workloads that replicate them."""

from collections.abc import Callable, Container
from functools import partial

from moorage.health.fields import READY, conditions_of, count_at, joined, outdated, progressing, text_at
from moorage.health.state import Health, State
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Json, annotations_of, dig, mapping_at, mappings_at


def is_load_balancer(service: Json) -> bool:
    return text_at(service, "spec", "type") == "LoadBalancer"


def is_token(secret: Json) -> bool:
    return secret.get("type") == "kubernetes.io/service-account-token"


def claim_health(claim: Json, lazy_classes: Container[str]) -> Health:
    """Ready when bound, or while its class, one of `lazy_classes`, waits for a pod to use it."""
    phase = text_at(claim, "status", "phase")
    if phase == "Bound":
        return READY
    if phase == "Lost":
        return Health(State.FAILED, "its volume is lost")
    consumed = "volume.kubernetes.io/selected-node" in annotations_of(claim)
    if text_at(claim, "spec", "storageClassName") in lazy_classes and not consumed:
        return Health(State.READY, "binds when a pod uses it")
    return progressing("not bound to a volume yet")


def _volume(volume: Json) -> Health:
    phase = text_at(volume, "status", "phase")
    if phase in ("Available", "Bound", "Released"):
        return Health(State.READY, phase.lower())
    state = State.FAILED if phase == "Failed" else State.PROGRESSING
    return Health(state, joined(phase or "Pending", text_at(volume, "status", "message")))


def _job(job: Json) -> Health:
    status = mapping_at(job, "status")
    holding = {name: condition for name, condition in conditions_of(status).items() if condition.true}
    if "Complete" in holding:
        return Health(State.READY, "complete")
    if failure := holding.get("Failed") or holding.get("FailureTarget"):
        return Health(State.FAILED, failure.cause)
    if dig(job, "spec", "suspend") is True:
        return Health(State.SUSPENDED, "suspended")
    done = f"{count_at(status, 'succeeded')} of {count_at(job, 'spec', 'completions', default=1)} completions"
    pods = [f"{count} {field}" for field in ("active", "failed") if (count := count_at(status, field))]
    return progressing(", ".join([done, *pods]))


def _cron_job(cron_job: Json) -> Health:
    return Health(State.SUSPENDED, "suspended") if dig(cron_job, "spec", "suspend") is True else READY


def _service(service: Json) -> Health:
    if is_load_balancer(service) and not mappings_at(service, "status", "loadBalancer", "ingress"):
        return progressing("the load balancer has no address yet")
    return READY


def _secret(secret: Json) -> Health:
    return progressing("no token yet") if is_token(secret) and not text_at(secret, "data", "token") else READY


def _namespace(namespace: Json) -> Health:
    return Health(State.TERMINATING, "being deleted") if dig(namespace, "status", "phase") == "Terminating" else READY


def _quota(quota: Json) -> Health:
    # Admission refuses what the quota covers until its usage is known.
    limited, counted = mapping_at(quota, "spec", "hard"), mapping_at(quota, "status", "hard")
    return READY if limited.keys() <= counted.keys() else progressing("usage is not counted yet")


def _budget(budget: Json) -> Health:
    """Ready once it is computed. Whether it allows a disruption depends on its pods, which are judged themselves."""
    allowed = conditions_of(budget.get("status")).get("DisruptionAllowed")
    if allowed and allowed.reason == "SyncFailed":
        return Health(State.READY, allowed.cause)  # as when it selects a Job's pod, which no wait would mend
    observed = count_at(budget, "status", "observedGeneration")
    return outdated(budget, observed) or (READY if observed else progressing("no status yet"))


def _crd(crd: Json) -> Health:
    names = conditions_of(crd.get("status")).get("NamesAccepted")
    if names and names.false:
        return Health(State.FAILED, names.cause)
    return _condition("Established", crd)


def _signing_request(request: Json) -> Health:
    conditions = conditions_of(request.get("status"))
    if refusal := conditions.get("Denied") or conditions.get("Failed"):
        return Health(State.FAILED, refusal.cause)
    if text_at(request, "status", "certificate"):
        return READY
    return progressing("not signed yet" if "Approved" in conditions else "not approved yet")


def _attachment(attachment: Json) -> Health:
    if dig(attachment, "status", "attached") is True:
        return READY
    return progressing(joined("not attached yet", text_at(attachment, "status", "attachError", "message")))


def _condition(name: str, obj: Json) -> Health:
    condition = conditions_of(obj.get("status")).get(name)
    if condition is None:
        return progressing(f"not {name} yet")
    return READY if condition.true else progressing(str(condition))


# A built-in kind that is not here is ready once it exists. Many clusters never give an Ingress an address, an
# autoscaler may wait for metrics for ever, and a ResourceClaim is allocated only for a pod.
CHECKS: dict[GroupKind, Callable[[Json], Health]] = {
    kinds.JOB: _job,
    kinds.CRON_JOB: _cron_job,
    kinds.VOLUME: _volume,
    kinds.SERVICE: _service,
    kinds.SECRET: _secret,
    kinds.NAMESPACE: _namespace,
    kinds.CRD: _crd,
    kinds.API_SERVICE: partial(_condition, "Available"),
    ("", "Node"): partial(_condition, "Ready"),
    ("", "ResourceQuota"): _quota,
    ("policy", "PodDisruptionBudget"): _budget,
    ("networking.k8s.io", "ServiceCIDR"): partial(_condition, "Ready"),
    ("certificates.k8s.io", "CertificateSigningRequest"): _signing_request,
    ("storage.k8s.io", "VolumeAttachment"): _attachment,
    ("storagemigration.k8s.io", "StorageVersionMigration"): partial(_condition, "Succeeded"),
}
