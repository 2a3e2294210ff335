"""What has to hold before an object is deleted in order to be made again."""

from moorage.engine.contents import CONTAINERS
from moorage.engine.drafts import draft
from moorage.engine.goals import Goal
from moorage.engine.guards import holds_data
from moorage.engine.refusals import is_forbidden
from moorage.engine.session import Session
from moorage.engine.ssa.ownership import Tenure, is_terminating
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.kube.resources import PODS
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, mapping_at, mappings_at
from moorage.manifest.paths import with_value


async def try_successor(session: Session, goal: Goal, live: Json) -> None:
    """Raise if the server would refuse the new object, for a reason that would outlast the old one."""
    body = draft(goal, None, Tenure.OURS, session.store.id).body
    if goal.ref.group_kind == kinds.SERVICE:
        body = _without_addresses_of(live, body)
    try:
        await session.client.create(goal.resource, body, dry_run=True)
    except ApiError as error:  # the namesake and the quota are looked at last
        if error.reason != "AlreadyExists" and "exceeded quota" not in error.message:
            raise


def takes_claims(body: Json) -> bool:
    """Whether it is a StatefulSet whose claims are deleted with it."""
    return Ref.of(body).group_kind == kinds.STATEFUL_SET and holds_data(body)


async def obstacle(session: Session, goal: Goal, live: Json) -> str:
    """Why it may not be replaced, and the way forward. Empty if it may."""
    kind, options = goal.ref.group_kind, session.options
    if kind in CONTAINERS:
        return "replacing it would delete all that it holds, so moorage never does"
    needs = [] if options.allow_replace or goal.policy.allow_replace else ["--allow-replace"]
    if holds_data(live) and not (options.prune_volumes or goal.policy.prune_volume):
        needs.append("--prune-volumes")
    if needs and takes_claims(live):
        return (
            f"use {' and '.join(needs)} to delete it with its claims and their data, and create it again; "
            "to keep the claims, first apply persistentVolumeClaimRetentionPolicy.whenDeleted: Retain alone"
        )
    if needs:
        return f"use {' and '.join(needs)} to delete it and create it again"
    if kind == kinds.CLAIM and (pod := await _user_of(session, goal.ref)):
        return f"it cannot be deleted while pod {pod} uses it: first scale that pod's workload to 0, or delete it"
    return ""


async def _user_of(session: Session, claim: Ref) -> str:
    """A pod that would hold the claim in Terminating, which cannot be undone."""
    try:
        pods = await session.client.list(PODS, claim.namespace)
    except ClusterError as error:
        if is_forbidden(error):
            return ""
        raise
    for pod in pods:
        used = (dig(volume, "persistentVolumeClaim", "claimName") for volume in mappings_at(pod, "spec", "volumes"))
        if claim.name in used and dig(pod, "spec", "nodeName") and not is_terminating(pod):
            return Ref.of(pod).name
    return ""


def _without_addresses_of(old: Json, service: Json) -> Json:
    """The server would refuse an address or a node port as taken, before it looked at anything else."""
    spec = mapping_at(service, "spec")
    for key in "clusterIP", "clusterIPs", "healthCheckNodePort":
        if spec.get(key) == dig(old, "spec", key) and spec.get(key) not in ("None", ["None"]):
            service = with_value(service, ("spec", key), None)
    held = [port.get("nodePort") for port in mappings_at(old, "spec", "ports")]
    for place, port in enumerate(mappings_at(spec, "ports")):
        if port.get("nodePort") in held:
            service = with_value(service, ("spec", "ports", place, "nodePort"), None)
    return service
