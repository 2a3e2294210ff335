"""Field-level differences between two forms of an object."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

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
_encoded = msgspec.json.Encoder(order="sorted").encode


class Difference(NamedTuple):
    path: Path
    before: Any
    after: Any


def differences(
    before: Any, after: Any, *, subset: bool = False, nulls: bool = False, path: Path = ()
) -> Iterator[Difference]:
    """The smallest fields that differ. With `subset`, what only `before` has is no difference.

    None stands for an absent field. So with `nulls`, the null keys that come or go are a mapping at their parent.
    """
    if path in _BOOKKEEPING or _is_same(before, after):
        return
    old, new = children(before), children(after)
    if not _comparable(before, after, old, new, path):
        yield Difference(path, before, after)
        return
    if nulls and path and path[0] != "metadata" and any(sides := (_nulls_only_in(old, new), _nulls_only_in(new, old))):
        yield Difference(path, *sides)
    for segment in new if subset else old | new:
        yield from differences(old.get(segment), new.get(segment), subset=subset, nulls=nulls, path=(*path, segment))


def _is_same(before: Any, after: Any) -> bool:
    """Python takes `true` for 1, at any depth. A mapping or a list that JSON spells otherwise needs a closer look."""
    if before != after:
        return False
    if isinstance(before, dict | list):
        return before is after or _encoded(before) == _encoded(after)
    return isinstance(before, bool) == isinstance(after, bool)


def _nulls_only_in(one: dict[Any, Any], other: dict[Any, Any]) -> Json | None:
    return {key: None for key, value in one.items() if value is None and key not in other} or None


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


def changes(live: Json, after: Json, *, subset: bool = False, nulls: bool = False) -> tuple[Change, ...]:
    """The differences as people read them, with the manager of each live value, and with a Secret's values hidden.

    With `nulls`, a null differs from an absent key in a custom resource: among a chart's values, it removes a default.
    """
    ref, found = Ref.of(live), []
    is_secret, nulls = ref.group_kind == kinds.SECRET, nulls and ref.group not in kinds.BUILT_IN_GROUPS
    for path, old, new in differences(live, after, subset=subset, nulls=nulls):
        manager = rivals(live, path, exactly=True) or rivals(live, path) if old is not None else []
        # Annotations are hidden too: other tools copy the whole Secret into theirs.
        if is_secret and path[:2] not in (("type",), ("immutable",), ("metadata", "labels")):
            old, new = (None if value is None else MASK for value in (old, new))
        found.append(Change(show_path(path), old, new, ", ".join(manager)))
    return tuple(found)
