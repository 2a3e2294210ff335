"""Telling the server's defaults and spellings from changes, when neither a dry-run nor an earlier definition can.

managedFields show a default as a field that nobody set. They show nothing inside an atomic list or mapping.
"""

from contextlib import suppress
from typing import Any

from moorage.engine.ssa.diff import Difference, differences
from moorage.engine.ssa.managers import is_ours
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.manifest.paths import outermost_absent, value_at, with_value
from moorage.manifest.quantities import parse_quantity

# The defaults inside the built-in kinds' atomic values, by the last two keys of their paths.
_DEFAULTS: dict[tuple[str, ...], Any] = {
    ("fieldRef", "apiVersion"): "v1",
    ("resourceFieldRef", "divisor"): "0",
    ("serviceAccountToken", "expirationSeconds"): 3600,
    ("volumeClaimTemplates", "apiVersion"): "v1",
    ("volumeClaimTemplates", "kind"): "PersistentVolumeClaim",
    ("spec", "volumeMode"): "Filesystem",
    ("volumeClaimTemplates", "status"): {"phase": "Pending"},
    ("ports", "protocol"): "TCP",
    ("subjects", "apiGroup"): kinds.RBAC,
    ("roleRef", "apiGroup"): kinds.RBAC,
    ("onPodConditions", "status"): "True",
    # A null that was applied makes these look defined.
    **{
        path: {} for path in (("containers", "resources"), ("initContainers", "resources"), ("spec", "securityContext"))
    },
    **{(rules, "scope"): "*" for rules in ("rules", "resourceRules", "excludeResourceRules")},
    **{
        (match, key): value
        for match in ("matchConstraints", "matchResources")
        for key, value in (("matchPolicy", "Equivalent"), ("namespaceSelector", {}), ("objectSelector", {}))
    },
}
# The keys in such values that the server leaves out when they are false, zero or an empty mapping.
_OMITTED = {
    *("annotations", "labels", "matchLabels", "properties", "deprecated", "priority", "nullable", "uniqueItems"),
    *("exclusiveMinimum", "exclusiveMaximum", "x-kubernetes-embedded-resource", "x-kubernetes-int-or-string"),
}
# The keys for which an empty value asks the server to choose.
_CHOSEN = {"clusterIP", "nodePort", "targetPort", "protocol", "imagePullPolicy", "volumeName"}
_QUANTITY_MAPS = {"limits", "requests", "hard", "capacity", "overhead", "podFixed", "min", "max", "default"}
_QUANTITY_MAPS |= {"defaultRequest", "maxLimitRequestRatio"}
_QUANTITIES = {"sizeLimit", "divisor", "averageValue"}


def as_the_server_stores(live: Json, after: Json, written: Json | None) -> Json:
    """`after`, with the live value wherever the server would turn the new value into that one."""
    if Ref.of(live).group not in kinds.BUILT_IN_GROUPS:
        return after
    for difference in [each for each in differences(live, after) if _is_no_change(each, live, after, written)]:
        after = with_value(after, difference.path, difference.before)
    return after


def _is_no_change(difference: Difference, live: Json, whole: Json, written: Json | None) -> bool:
    path, before, after = difference
    if after is None:
        before = value_at(live, path := outermost_absent(whole, path))
    parent, key = ("", *(each for each in path if isinstance(each, str)))[-2:]
    if after is None:
        return bool(_DEFAULTS.get((parent, key)) == before)
    if before is None:
        if is_ours(live, path, exactly=True):  # it was applied, and the server left it out
            return True
        was_sent = written is not None and value_at(written, path) == after
        is_omitted = after == [] or (is_ours(live, path) and (after == "" or key in _OMITTED))
        return not after and (was_sent or (is_omitted and key != "default"))
    if parent in _QUANTITY_MAPS or key in _QUANTITIES or (parent, key) == ("target", "value"):
        with suppress(ValueError, ZeroDivisionError):
            return parse_quantity(before) == parse_quantity(after)
    return not after and key in _CHOSEN and parent != "data"
