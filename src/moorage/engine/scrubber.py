"""Keeping the release's Secret values out of text that others wrote: server errors, statuses, events and logs."""

import base64
from collections.abc import Iterable
from contextlib import suppress

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref, mapping_at
from moorage.manifest.secrets import MASK

SHORTEST = 6  # anything shorter is also an ordinary word or number, so it is hidden only where it must be meant


class Scrubber:
    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._values = {d.ref: _values_of(d) for d in definitions if d.ref.group_kind == kinds.SECRET}
        self._everywhere = _longest_first(v for values in self._values.values() for v in values if len(v) >= SHORTEST)

    def __call__(self, text: str, about: Ref | None = None) -> str:
        own = self._values.get(about, ()) if about else ()
        for value in (*self._everywhere, *own) if text else ():
            text = text.replace(value, MASK)
        return text


def _values_of(secret: Definition) -> list[str]:
    values = []
    for encoded in map(str, mapping_at(secret.body, "data").values()):
        values.append(encoded)
        with suppress(ValueError):
            lines = base64.b64decode(encoded).decode(errors="replace").splitlines()
            values += [line.strip() for line in lines if len(lines) == 1 or len(line.strip()) >= SHORTEST]
    return _longest_first(filter(None, values))


def _longest_first(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=lambda value: (-len(value), value))
