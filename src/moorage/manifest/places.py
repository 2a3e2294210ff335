"""Finding a value in objects, and replacing it there: whole, inside text, or under base64."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.calls import SHORTEST, Place, Swap
from moorage.manifest.definition import Definition, mapping_at

_BASE64 = re.compile("[A-Za-z0-9+/]{8,}={0,2}")

Secrets = dict[Place, str]  # each value as text, in which a surrogate stands for a byte that is not UTF-8


def secrets_in(definitions: Iterable[Definition], namespace: str) -> Secrets:
    found = {}
    for each in definitions:
        if each.ref.group_kind == kinds.SECRET:
            values = {key: _decoded(str(value)) for key, value in mapping_at(each.body, "data").items()}
            for key, value in (values | mapping_at(each.body, "stringData")).items():
                found[Place(each.ref.namespace or namespace, each.ref.name, key)] = str(value or "")
    return found


def spellings(text: str) -> tuple[str, str, str]:
    """A Secret's value as it is, as `data` holds it, and what the base64 inside it stands for."""
    return text, _encoded(text), _unpacked(text)


def text_outside(definitions: Iterable[Definition]) -> str:
    """All the text of these objects but their Secrets' values, and what the base64 in it stands for."""
    bodies = (each.body["metadata"] if each.ref.group_kind == kinds.SECRET else each.body for each in definitions)
    text = "\n".join(string for body in bodies for string in _strings(body))
    return f"{text}\n{_unpacked(text)}"


def swapped(definitions: Sequence[Definition], swaps: Sequence[Swap], namespace: str) -> list[Definition]:
    """A value that is too short to recognise is replaced only where it is the whole of its own key."""
    if not swaps:
        return list(definitions)
    long = [swap for swap in swaps if len(swap.made) >= SHORTEST]
    found = []
    for each in definitions:
        pairs = [(swap.made, swap.kept) for swap in long if swap.holder in ((), (each.ref.kind, each.ref.name))]
        body = _replaced(each.body, pairs) if each.ref.group_kind != kinds.CRD else each.body
        values = secrets_in([each], namespace)
        for swap in swaps:
            if swap.place in values and swap.made in spellings(values[swap.place])[:2]:
                encoded = _encoded(swap.kept) if swap.made == values[swap.place] else swap.kept
                field = "stringData" if swap.place.key in mapping_at(body, "stringData") else "data"
                body = body | {field: body[field] | {swap.place.key: encoded if field == "data" else _decoded(encoded)}}
        found.append(each.with_body(body))
    return found


def forms_of(text: str) -> list[str]:
    """What charts commonly make of a value: its digests, and the value in either case."""
    data = text.encode(errors="surrogateescape")
    return [*(hashlib.new(each, data).hexdigest() for each in ("sha1", "sha256", "sha512")), text.upper(), text.lower()]


def for_other_forms(swaps: Iterable[Swap]) -> list[Swap]:
    """The swaps that make each common form of a value follow that value."""
    forms = ((each, pair) for each in swaps for pair in zip(forms_of(each.made), forms_of(each.kept), strict=True))
    return [Swap(each.place, made, kept) for each, (made, kept) in forms if made != each.made]


def _replaced(value: Any, pairs: Sequence[tuple[str, str]]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, pairs) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, pairs) for item in value]
    if not isinstance(value, str):
        return value

    def inside(run: re.Match[str]) -> str:
        plain = _decoded(run[0])
        changed = _replaced(plain, pairs)
        return run[0] if changed == plain else _encoded(changed)

    for old, new in pairs:
        value = value.replace(old, new)
    return _BASE64.sub(inside, value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    else:
        yield str(value)


def is_binary(text: str) -> bool:
    return bool(re.search("[\udc80-\udcff]", text))


def _unpacked(text: str) -> str:
    return "\n".join(plain for plain in map(_decoded, _BASE64.findall(text)) if plain and not is_binary(plain))


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text).decode(errors="surrogateescape")
    return ""
