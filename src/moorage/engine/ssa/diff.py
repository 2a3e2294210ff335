"""Field-level differences between two forms of an object."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from moorage.engine.results import Change
from moorage.engine.ssa.managers import rivals
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, mapping_at
from moorage.manifest.paths import Path, children, show_path, with_value
from moorage.manifest.secrets import MASK

# These fields are the server's and other tools' own records, so a diff leaves them out.
_BOOKKEEPING: frozenset[Path] = frozenset(
    {
        ("status",),
        *(("metadata", key) for key in ("managedFields", "resourceVersion", "generation", "creationTimestamp", "uid")),
        ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"),
        ("metadata", "annotations", "deprecated.daemonset.template.generation"),
    }
)
_SELECTING = (("spec", "selector"), ("spec", "selector", "matchLabels"), ("spec", "template", "metadata", "labels"))


class Difference(NamedTuple):
    path: Path
    before: Any
    after: Any


def differences(before: Any, after: Any, *, subset: bool = False, path: Path = ()) -> Iterator[Difference]:
    """The smallest fields that differ. With `subset`, what only `before` has is no difference."""
    if path in _BOOKKEEPING or before == after:
        return
    old, new = children(before), children(after)
    if not _comparable(before, after, old, new, path):
        yield Difference(path, before, after)
        return
    for segment in new if subset else old | new:
        yield from differences(old.get(segment), new.get(segment), subset=subset, path=(*path, segment))


def _comparable(before: Any, after: Any, old: dict[Any, Any], new: dict[Any, Any], path: Path) -> bool:
    """Whether to compare the two values part by part. A new item, or a reordered or resized list, is shown whole."""
    if isinstance(before, dict) and isinstance(after, dict):
        return True
    if isinstance(before, list) and isinstance(after, list):
        if 0 in old or 0 in new:
            return old.keys() == new.keys()
        return [key for key in old if key in new] == [key for key in new if key in old]
    is_map = isinstance(before, dict | None) and isinstance(after, dict | None)
    return is_map and bool(old or new) and isinstance(path[-1], str)


def replacement_changes(live: Json, body: Json) -> tuple[Change, ...]:
    """The changes that replacing the object makes, including keys that leave its selector and its pods' labels."""
    if mapping_at(body, "spec", "selector"):
        for path in _SELECTING:
            body = with_value(body, path, dict.fromkeys(mapping_at(live, *path)) | mapping_at(body, *path) or None)
    return changes(live, body, subset=True)


def changes(live: Json, after: Json, *, subset: bool = False) -> tuple[Change, ...]:
    """The differences as people read them, with the manager of each live value, and with a Secret's values hidden."""
    is_secret = Ref.of(live).group_kind == kinds.SECRET
    found = []
    for path, old, new in differences(live, after, subset=subset):
        manager = rivals(live, path, exactly=True) or rivals(live, path) if old is not None else []
        # Annotations are hidden too: other tools copy the whole Secret into theirs.
        if is_secret and path[:2] not in (("type",), ("immutable",), ("metadata", "labels")):
            old, new = (None if value is None else MASK for value in (old, new))
        found.append(Change(show_path(path), old, new, ", ".join(manager)))
    return tuple(found)
