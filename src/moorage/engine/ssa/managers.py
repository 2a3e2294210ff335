"""Who manages which field of a live object, as the API server records it."""

from collections.abc import Container
from typing import Any

import msgspec

from moorage.engine.ssa.fieldsets import field_of, holds, union
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.manifest.paths import Path, Segment, value_at
from moorage.release.applyset import PART_OF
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
    found = (e for e in entries(live) if e.get("manager") == manager and e.get("operation") == "Apply")
    return next(found, {})


def stamp(live: Json, manager: str) -> str:
    """A digest of the manager's entry. It shows drift from metadata alone, as an edit takes a field out of the entry.

    Unlike a generation or a resourceVersion, it covers labels, and stands still when only others' fields move.
    """
    # Whoever applies a Secret's `stringData` overwrites `data` without becoming its manager, so no entry shows that.
    if any("f:stringData" in mapping_at(entry, "fieldsV1") for entry in entries(live)):
        return digest_of([applied_by(live, manager), live["metadata"].get("resourceVersion")])
    return digest_of(applied_by(live, manager))


def rivals(live: Json, path: Path, *, exactly: bool = False) -> list[str]:
    """The other managers of the field or, unless `exactly`, of an atomic value that contains it."""
    return [e.get("manager", "") for e in others(live) if _manages(e, live, path, exactly)]


def is_ours(live: Json, path: Path, *, exactly: bool = False) -> bool:
    return _manages(applied_by(live), live, path, exactly)


def is_controller(manager: str) -> bool:
    """Whether the manager is a program at work in the cluster, rather than a person's or a deploy tool's."""
    return not manager.startswith("kubectl") and manager not in PREDECESSORS


def predecessors(live: Json) -> list[str]:
    return sorted({e["manager"] for e in entries(live) if is_predecessor(e)})


def entries(live: Json) -> list[Json]:
    return mappings_at(live, "metadata", "managedFields")


def others(live: Json) -> list[Json]:
    return [entry for entry in entries(live) if not entry.get("manager", "").startswith(MANAGER)]


def fields_of(*managed: Json) -> Json:
    return union(*(mapping_at(entry, "fieldsV1") for entry in managed))


def entries_without(live: Json, versions: Container[str]) -> list[Json]:
    """The managedFields, with no entry in these API versions.

    A deploy tool's entry, such as ours, moves to the object's version instead. It says which fields an apply removes.
    """
    kept = []
    for entry in entries(live):
        if entry.get("apiVersion") not in versions:
            kept.append(entry)
        elif entry is applied_by(live) or is_predecessor(entry):
            kept.append(entry | {"apiVersion": live["apiVersion"]})
    return kept


def is_predecessor(entry: Json) -> bool:
    return (entry.get("manager") in PREDECESSORS or is_restorer(entry)) and not entry.get("subresource")


def is_restorer(entry: Json) -> bool:
    """Whether the manager made the object from a copy, as a backup tool does. Only then does it manage our label."""
    has_label = holds(mapping_at(entry, "fieldsV1"), field_of(("metadata", "labels", PART_OF)))
    return has_label and not entry.get("manager", "").startswith(MANAGER)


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
