"""What it takes to delete an object and make it again: its addresses, its share of a quota, and its claims."""

import re
from collections.abc import Iterable, Iterator

from moorage.engine.plan.model import Resize
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, mapping_at, mappings_at
from moorage.manifest.paths import Path, expand, parse_path, value_at, with_value
from moorage.manifest.quantities import Quantity, parse_quantity

_ADDRESSES = tuple(
    map(parse_path, ("spec.clusterIP", "spec.clusterIPs[*]", "spec.healthCheckNodePort", "spec.ports[*].nodePort"))
)
_SIZE = ("spec", "resources", "requests", "storage")


def addresses(body: Json) -> dict[Path, str | int]:
    """The cluster IPs and node ports that a Service holds, or asks for."""
    paths = (path for pattern in _ADDRESSES for path in expand(pattern, body))
    found = {path: value_at(body, path) for path in paths} if Ref.of(body).group_kind == kinds.SERVICE else {}
    return {path: value for path, value in found.items() if value not in ("", "None", 0)}


def without_addresses_of(old: Json, body: Json) -> Json:
    """The body without the old Service's addresses, which a dry-run would refuse before it checked anything else."""
    held = list(addresses(old).values())
    for path, value in reversed(addresses(body).items()):
        body = with_value(body, path, None) if value in held else body
    return body


def outlasts(refusal: Refusal, old: Json) -> bool:
    """Whether the refusal of a new object would stand once the old object of that name is gone."""
    if refusal.cause is not Cause.QUOTA:
        return refusal.cause is not Cause.ALREADY_EXISTS
    figures = re.search(r"requested: (\S+), used: (\S+), limited: (\S+)", refusal.message)
    if not figures:
        return True
    requested, used, limit = (
        {name: parse_quantity(amount) for name, amount in re.findall(r"([^,=]+)=([^,]+)", part)}
        for part in figures.groups()
    )
    return any(
        _used_by_others(used.get(name, Quantity(0)), old, name) + requested[name] > limit[name] for name in requested
    )


def overdrawn(quotas: Iterable[Json], old: Json, new: Json) -> Iterator[str]:
    """Yield a refusal for each quota that has no room for what the new object takes beyond the old one."""
    for quota in quotas:
        if dig(quota, "spec", "scopes") or dig(quota, "spec", "scopeSelector"):
            continue  # such a quota may not cover the object
        for resource, limit in mapping_at(quota, "status", "hard").items():
            used, wanted = parse_quantity(dig(quota, "status", "used", resource) or 0), _usage(new, resource)
            if wanted > _usage(old, resource) and _used_by_others(used, old, resource) + wanted > parse_quantity(limit):
                yield f"exceeded quota: {Ref.of(quota).name}, which limits {resource} to {limit}"


def _used_by_others(used: Quantity, old: Json, resource: str) -> Quantity:
    """The quota's usage without the old object's share. A usage below that share lags, and does not include it yet."""
    share = _usage(old, resource)
    return used - share if share <= used else used


def _usage(live: Json, resource: str) -> Quantity:
    """How much of a quota's resource an object takes, or less if that cannot be told."""
    kind, spec = Ref.of(live).group_kind, mapping_at(live, "spec")
    if kind == kinds.CLAIM:
        storage_class, _, resource = resource.rpartition(".storageclass.storage.k8s.io/")
        if storage_class not in ("", spec.get("storageClassName")):
            return Quantity(0)
        return parse_quantity(value_at(live, _SIZE)) if resource == "requests.storage" else Quantity(1)
    if kind == kinds.SERVICE and resource == "services.nodeports":
        has_all = spec.get("type") in ("NodePort", "LoadBalancer") and spec.get("allocateLoadBalancerNodePorts", True)
        return Quantity(sum(has_all or "nodePort" in port for port in mappings_at(spec, "ports")))
    if kind == kinds.SERVICE and resource == "services.loadbalancers":
        return Quantity(spec.get("type") == "LoadBalancer")
    if kind == kinds.POD and resource not in ("pods", "count/pods"):
        side = "limits" if resource.startswith("limits.") else "requests"
        amounts = (
            dig(c, "resources", side, resource.removeprefix(f"{side}.")) for c in mappings_at(spec, "containers")
        )
        running = dig(live, "status", "phase") not in ("Succeeded", "Failed")
        return sum((parse_quantity(amount) for amount in amounts if amount and running), Quantity(0))
    return Quantity(1)


def resizes(stateful_set: Json, claims: Iterable[Json]) -> Iterator[Resize]:
    """The StatefulSet's claims that are smaller than its templates now ask for."""
    for claim in claims:
        name = Ref.of(claim).name
        for template in mappings_at(stateful_set, "spec", "volumeClaimTemplates"):
            prefix, size = (
                f"{dig(template, 'metadata', 'name')}-{Ref.of(stateful_set).name}-",
                value_at(template, _SIZE),
            )
            is_from_template = re.fullmatch(rf"{re.escape(prefix)}\d+", name)
            if is_from_template and size and parse_quantity(value_at(claim, _SIZE)) < parse_quantity(size):
                yield Resize(name, str(size))


def resize_patch(resize: Resize) -> Json:
    return dict(with_value({}, _SIZE, resize.size))


def can_keep_pods(live: Json, body: Json) -> bool:
    """Whether the object is a StatefulSet whose successor can take over its running pods.

    The successor has to select them. And a pod gets its DNS name and its claims only when it is created: Kubernetes
    would leave it under the old `serviceName` for good, and would stall on a pod that lacks one of the claims.
    """

    def identity(stateful_set: Json) -> list[object]:
        paths = ("selector", "matchLabels"), ("selector", "matchExpressions"), ("serviceName",)
        return [dig(stateful_set, "spec", *path) or None for path in paths]

    def claims(stateful_set: Json) -> set[str]:
        return {dig(each, "metadata", "name") for each in mappings_at(stateful_set, "spec", "volumeClaimTemplates")}

    is_stateful_set = Ref.of(live).group_kind == kinds.STATEFUL_SET
    return is_stateful_set and identity(live) == identity(body) and claims(body) <= claims(live)
