"""The one entry point: a live object's state, and the reason."""

from collections.abc import Container, Sequence

from moorage.health.builtin import CHECKS, claim_health, is_load_balancer, is_token
from moorage.health.custom import custom_health
from moorage.health.fields import READY, one_line, text_at
from moorage.health.pods import pod_health
from moorage.health.rules import HealthRule, rule_health
from moorage.health.state import Health, State
from moorage.health.workloads import WORKLOADS, workload_health
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Json, dig, mapping_at, mappings_at, strings_at


def judge(
    obj: Json,
    *,
    declares_status: bool = True,
    rules: Sequence[HealthRule] = (),
    ready_when: str | None = None,
    percent: int = 100,
    lazy_classes: Container[str] = (),
    until_exit: bool = False,
) -> Health:
    """The object's state, and a reason of one bounded line. Never raises. FAILED means that waiting is pointless.

    `ready_when` (CEL) wins over `rules`, and they over all else. `declares_status` is whether a custom resource's
    CRD promises a status. `percent` of a workload's replicas is enough. `lazy_classes` are the StorageClasses that
    bind on first use. With `until_exit` a Pod must succeed, as a hook's must, rather than just be ready.
    """
    group_kind = _group_kind(obj)
    if dig(obj, "metadata", "deletionTimestamp"):
        health = _terminating(obj)
    elif ready_when:
        health = rule_health(HealthRule("", "", current=ready_when), obj)
    elif rule := next((rule for rule in rules if rule.group_kind == group_kind), None):
        health = rule_health(rule, obj)
    elif group_kind in WORKLOADS:
        health = workload_health(group_kind, obj, percent)
    elif group_kind == kinds.POD:
        health = pod_health(obj, until_exit=until_exit)
    elif group_kind == kinds.CLAIM:
        health = claim_health(obj, lazy_classes)
    elif group_kind[0] in kinds.BUILT_IN_GROUPS:
        health = CHECKS[group_kind](obj) if group_kind in CHECKS else READY
    else:
        health = custom_health(group_kind, obj, declares_status=declares_status, percent=percent)
    return Health(health.state, one_line(health.reason)) if health.reason else health


def needs_status(body: Json) -> bool:
    """Whether judging this definition's live object takes more than its metadata, users' rules aside."""
    group_kind = _group_kind(body)
    if group_kind == kinds.SERVICE:
        return is_load_balancer(body)
    if group_kind == kinds.SECRET:
        return is_token(body)
    if group_kind[0] not in kinds.BUILT_IN_GROUPS or group_kind in (kinds.POD, kinds.CLAIM):
        return True
    return group_kind in WORKLOADS or (group_kind in CHECKS and group_kind != kinds.NAMESPACE)


def declares_status(crd: Json, version: str) -> bool:
    """Whether the CRD gives this version a status, as a subresource or in its schema."""
    return any(
        "status" in mapping_at(served, "subresources")
        or _has_room(mapping_at(served, "schema", "openAPIV3Schema", "properties", "status"))
        for served in mappings_at(crd, "spec", "versions")
        if served.get("name") == version
    )


def _has_room(schema: Json) -> bool:
    """Generators give an empty struct an object without fields, of which the server would store nothing."""
    fields = ("properties", "additionalProperties", "x-kubernetes-preserve-unknown-fields")
    return schema.get("type", "object") != "object" or any(map(schema.get, fields))


def _terminating(obj: Json) -> Health:
    names = strings_at(obj, "metadata", "finalizers")
    return Health(State.TERMINATING, f"being deleted, held by {', '.join(names)}" if names else "being deleted")


def _group_kind(obj: Json) -> GroupKind:
    return text_at(obj, "apiVersion").rpartition("/")[0], text_at(obj, "kind")
