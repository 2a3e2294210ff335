"""Who manages which field of a live object, as the API server records it."""

from typing import Any

import msgspec

from moorage.engine.paths import Path, Segment, value_at
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.release.record import digest_of

MANAGER = "moorage"

# The deploy tools whose fields become ours on adoption, so that dropping one from the definition removes it.
PREDECESSORS = frozenset(
    {
        *("kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied", "before-first-apply"),
        *("helm", "helm-controller", "kustomize-controller", "argocd-controller", "kapp", "tanka"),
    }
)


def applied_by(live: Json, manager: str = MANAGER) -> Json:
    """The manager's server-side apply entry, or an empty one."""
    entries = (e for e in _entries(live) if e.get("manager") == manager and e.get("operation") == "Apply")
    return next(entries, {})


def stamp(live: Json, manager: str) -> str:
    """Evidence that needs only metadata: whoever edits or removes one of our fields takes it out of our entry.

    Unlike a generation or a resourceVersion, it covers labels, and stands still when only others' fields move.
    """
    return digest_of(applied_by(live, manager))


def rivals(live: Json, path: Path, *, exactly: bool = False) -> list[str]:
    """The other managers of the field or, unless `exactly`, of an indivisible value around it."""
    others = (e for e in _entries(live) if not e.get("manager", "").startswith(MANAGER))
    return [e.get("manager", "") for e in others if _manages(e, live, path, exactly)]


def is_ours(live: Json, path: Path) -> bool:
    return _manages(applied_by(live), live, path, exactly=False)


def is_controller(manager: str) -> bool:
    """Whether the manager is a program at work in the cluster, rather than a person's or a deploy tool's."""
    return not manager.startswith("kubectl") and manager not in PREDECESSORS


def predecessors(live: Json) -> list[str]:
    return sorted({e["manager"] for e in _entries(live) if _is_predecessor(e)})


def taken_over(live: Json, *, adopt: bool, subtree: tuple[str, ...] = ()) -> list[Json]:
    """New managedFields, in which ours has gained the predecessors' fields and all of `subtree`."""
    ours = applied_by(live)
    fields = mapping_at(ours, "fieldsV1")
    kept = []
    for entry in _entries(live):
        if adopt and _is_predecessor(entry):
            fields = _union(fields, mapping_at(entry, "fieldsV1"))
        elif entry is not ours:
            kept.append(entry | {"fieldsV1": _without(mapping_at(entry, "fieldsV1"), subtree)})
    if subtree:
        gained = _field_set(value_at(live, subtree))
        for key in reversed(subtree):
            gained = {f"f:{key}": gained}
        fields = _union(fields, gained)
    fresh = {"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"}
    return [*kept, fresh | ours | {"fieldsV1": fields}]


def _entries(live: Json) -> list[Json]:
    return mappings_at(live, "metadata", "managedFields")


def _is_predecessor(entry: Json) -> bool:
    return entry.get("manager") in PREDECESSORS and not entry.get("subresource")


def _manages(entry: Json, live: Json, path: Path, exactly: bool) -> bool:
    fields, value = mapping_at(entry, "fieldsV1"), live
    for depth, segment in enumerate(path):
        if not fields:
            return depth > 0 and not exactly
        value = value_at(value, (segment,))
        key = _key(fields, segment, value)
        if key not in fields:
            return False
        fields = fields[key]
    return True


def _key(fields: Json, segment: Segment, value: Any) -> str:
    if isinstance(segment, str):
        return f"f:{segment}"
    if isinstance(value, dict):
        return next((k for k in fields if k[:2] == "k:" and msgspec.json.decode(k[2:]).items() <= value.items()), "")
    return f"v:{msgspec.json.encode(value).decode()}"


def _field_set(value: Any) -> Json:
    return {".": {}} | {f"f:{k}": _field_set(v) for k, v in value.items()} if isinstance(value, dict) else {}


def _union(left: Json, right: Json) -> Json:
    return left | {key: _union(left.get(key, {}), inner) for key, inner in right.items()}


def _without(fields: Json, subtree: tuple[str, ...]) -> Json:
    if not subtree or (key := f"f:{subtree[0]}") not in fields:
        return fields
    inner = _without(fields[key], subtree[1:]) if subtree[1:] else {}
    return {k: v for k, v in (fields | {key: inner}).items() if k != key or v}
