"""Sets of fields as `managedFields` writes them, and what an apply does with them."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import msgspec

from moorage.manifest.definition import Json, mapping_at
from moorage.manifest.paths import Named, Path

Field = tuple[str, ...]  # the keys down to one field, such as ("f:spec", "f:ports", 'k:{"port":80}')

_ABSENT: Any = object()
_DEFAULTS: Json = {"f:": {}}  # stands for the fields of a mapping that nobody manages, which is not one atomic value


class _Part(NamedTuple):
    """One key of a mapping or one item of a list, with its live value and its wanted value."""

    key: str
    live: Any
    wanted: Any


def union(*sets: Json) -> Json:
    def both(left: Json, right: Json) -> Json:
        return left | {key: both(left.get(key, {}), inner) for key, inner in right.items()}

    return reduce(both, sets, {})


def holding(field: Field) -> Json:
    """The field set that contains only this field."""
    return {field[0]: holding(field[1:])} if field else {".": {}}


def field_of(keys: Iterable[str]) -> Field:
    return tuple(f"f:{key}" for key in keys)


def path_of(field: Field) -> Path:
    def item(identity: Any) -> Named:
        key, value = min(identity.items()) if isinstance(identity, dict) else ("value", identity)
        return Named(key, str(value))

    return tuple(key[2:] if key[:2] == "f:" else item(msgspec.json.decode(key[2:])) for key in field)


def at(fields: Json, field: Field) -> Json:
    """The part of the set that lies below this field."""
    return mapping_at(fields, *field)


def holds(fields: Json, field: Field) -> bool:
    """Whether the set keeps an apply from removing the field. For a list item, a field below it is not enough."""
    inner = at(fields, field[:-1]).get(field[-1])
    return inner is not None and (field[-1].startswith("f:") or not inner or "." in inner)


def leaves(fields: Json) -> Iterator[Field]:
    """The fields that have none below them: plain values, and lists and mappings that are managed as a whole."""
    for key, inner in fields.items():
        if inner.keys() - {"."}:
            yield from ((key, *rest) for rest in leaves(inner))
        elif key != ".":
            yield (key,)


def within(fields: Json, field: Field) -> Json:
    """The part of the set that is this field or lies below it."""
    if not field:
        return fields
    if field[0] not in fields or (not (inner := within(fields[field[0]], field[1:])) and field[1:]):
        return {}
    return {field[0]: inner}


def without(fields: Json, *unwanted: Field) -> Json:
    return reduce(_without, unwanted, fields)


def _without(fields: Json, field: Field) -> Json:
    if not field:
        return {}
    if field[0] not in fields or (field[1:] and not fields[field[0]]):
        return fields
    inner = _without(fields[field[0]], field[1:])
    return {key: value for key, value in (fields | {field[0]: inner}).items() if key != field[0] or value}


def extras(live: Any, wanted: Any, fields: Json) -> Iterator[Field]:
    """The outermost of these fields that `live` has and `wanted` lacks."""
    for key, old, new in _parts(live, wanted, fields) or ():
        if key in fields and new is _ABSENT:
            yield (key,)
        elif key in fields:
            yield from ((key, *rest) for rest in extras(old, new, fields[key]))


def leftovers(live: Any, wanted: Any, ours: Json, anyone: Json, chosen: Json) -> Iterator[Field]:
    """The keys that only `live` has, and that may belong to an alternative which `wanted` has left.

    Any key may, beside one of `ours` that `wanted` drops or a plain value that it changes. Beside a key that `wanted`
    adds, only a default may: a key that is not in `chosen`.
    """
    parts = _parts(live, wanted, anyone) or []
    switches = (
        key in ours if new is _ABSENT else new != old and not isinstance(new, dict | list) for key, old, new in parts
    )
    is_switched, has_new_key = any(switches), any(part.live is _ABSENT for part in parts)
    for key, old, new in parts:
        if new is not _ABSENT:
            inner = leftovers(old, new, ours.get(key, {}), anyone.get(key, _DEFAULTS), chosen.get(key, {}))
            yield from ((key, *rest) for rest in inner)
        elif key.startswith("f:") and (is_switched or (has_new_key and key not in chosen)):
            yield (key,)


def applied(live: Any, wanted: Any, ours: Json, theirs: Json, is_merged: bool) -> Any:
    """`live` after an apply of `wanted` by the manager of `ours`, before the server's defaults.

    With `is_merged`, the server has put `wanted` into it already, and only the removals are left to do.
    """
    if (parts := _parts(live, wanted, union(ours, theirs))) is None:
        # The server may have overwritten a plain value from an alias, such as `serviceAccount`, that is about to go.
        return live if is_merged and isinstance(live, dict | list) else wanted
    kept = []
    for key, old, new in parts:
        if new is not _ABSENT:
            unmanaged = _DEFAULTS if key not in ours and isinstance(old, dict) else {}
            kept.append((key, applied(old, new, ours.get(key, {}), theirs.get(key, unmanaged), is_merged)))
        elif holds(ours, (key,)) and not holds(theirs, (key,)):
            continue
        elif ours.get(key) and theirs.get(key) and isinstance(old, dict | list):
            kept.append((key, applied(old, type(old)(), ours[key], theirs[key], is_merged)))
        else:
            kept.append((key, old))
    return {key[2:]: value for key, value in kept} if isinstance(live, dict) else [value for _, value in kept]


def _parts(live: Any, wanted: Any, fields: Json) -> list[_Part] | None:
    """Pairs the keys or items of the two values. Returns None for an atomic value, which is managed as a whole."""
    keys = fields.keys() - {"."}
    if keys and isinstance(live, dict) and isinstance(wanted, dict):
        return [_Part(f"f:{key}", live.get(key, _ABSENT), wanted.get(key, _ABSENT)) for key in live | wanted]
    if keys and isinstance(live, list) and isinstance(wanted, list):
        return _items(live, wanted, {key: msgspec.json.decode(key[2:]) for key in keys if key[:2] in ("k:", "v:")})
    return None


def _items(live: list[Any], wanted: list[Any], identities: dict[str, Any]) -> list[_Part]:
    names = {name for key, identity in identities.items() if key.startswith("k:") for name in identity}

    def identity_of(item: Any) -> Any:
        return {name: item[name] for name in names & item.keys()} if names and isinstance(item, dict) else item

    def is_same(old: Any, new: Any) -> bool:  # a definition may leave part of a key, such as `protocol`, to a default
        return bool(old == new or (isinstance(old, dict) and isinstance(new, dict) and new.items() <= old.items()))

    parts = [_Part(next((k for k, v in identities.items() if v == identity_of(i)), ""), i, _ABSENT) for i in live]
    new = []
    for place, item in sorted(enumerate(wanted), key=lambda each: -len(str(identity_of(each[1])))):  # longest key first
        free = (i for i, part in enumerate(parts) if part.wanted is _ABSENT)
        found = next((i for i in free if is_same(identity_of(parts[i].live), identity_of(item))), None)
        if found is None:
            new.append(place)
        else:
            parts[found] = parts[found]._replace(wanted=item)
    for place in sorted(new):
        parts.insert(place, _Part("", _ABSENT, wanted[place]))
    return parts
