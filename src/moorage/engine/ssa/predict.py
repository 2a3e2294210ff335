"""Predicting the result of an apply without the server, and so without its defaults and admission."""

from moorage.engine.ssa.diff import Difference, differences
from moorage.engine.ssa.managers import applied_by, entries, is_ours, rivals
from moorage.engine.ssa.ownership import Ownership
from moorage.engine.ssa.request import Desired, apply_request
from moorage.engine.ssa.takeover import foreseen
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.manifest.paths import Path, outermost_absent, parse_path, value_at, with_value

# The immutable fields that people most often try to change.
_IMMUTABLE: dict[GroupKind, str] = {
    kinds.DEPLOYMENT: "spec.selector",
    kinds.DAEMON_SET: "spec.selector",
    kinds.STATEFUL_SET: "spec.selector spec.serviceName spec.podManagementPolicy spec.volumeClaimTemplates",
    kinds.JOB: "spec.selector spec.template spec.completionMode",
    kinds.SECRET: "type",
    kinds.CLAIM: "spec.accessModes spec.volumeMode",
    (kinds.RBAC, "RoleBinding"): "roleRef",
    (kinds.RBAC, "ClusterRoleBinding"): "roleRef",
    ("storage.k8s.io", "StorageClass"): "provisioner parameters reclaimPolicy volumeBindingMode",
    ("scheduling.k8s.io", "PriorityClass"): "value",
}


def predicted(desired: Desired, live: Json, ownership: Ownership, release_id: str) -> Json:
    request = apply_request(desired, live, ownership, release_id)
    ours = applied_by(live, request.manager)
    managed = request.takeover or [*(entry for entry in entries(live) if entry is not ours), ours]
    return foreseen(live, request.body, managed, is_merged=False)


def with_servers_values(live: Json, after: Json, written: Json | None) -> Json:
    """`after` with the defaults and spellings, such as 500m for 0.5, that the server gave `written` last time."""

    def is_set_by_server(difference: Difference) -> bool:
        path, before, wanted = difference
        if wanted is None and not rivals(live, path):
            block = outermost_absent(after, path)  # the defaults in a dropped block go with it
            return not is_ours(live, block) if written is None else value_at(written, block) is None
        # An update's entry shows a mapping whose keys others have edited away as it shows an atomic one.
        is_untouched = is_ours(live, path, exactly=True) or (
            is_ours(live, path) and not rivals(live, path) and (before is not None or not wanted)
        )
        is_as_written = written is not None and value_at(written, path) == wanted
        # Whoever applies a Secret's `stringData` overwrites `data` without becoming its manager.
        return is_as_written and is_untouched and Ref.of(live).group_kind != kinds.SECRET

    for difference in list(filter(is_set_by_server, differences(live, after))):
        after = with_value(after, difference.path, difference.before)
    return after


def immutable_changes(live: Json, after: Json) -> list[Path]:
    kind = Ref.of(live).group_kind
    fields = _IMMUTABLE.get(kind, "").split()
    if kind in (kinds.CONFIG_MAP, kinds.SECRET) and live.get("immutable"):
        fields += "data", "binaryData", "immutable"
    if kind == kinds.JOB and value_at(live, ("spec", "suspend")):  # a suspended Job's template is partly mutable
        fields.remove("spec.template")
    return [path for path in map(parse_path, fields) if value_at(live, path) != value_at(after, path)]
