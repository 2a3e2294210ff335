"""Keeping the release's Secret values out of text that others wrote: server errors, statuses, events and logs."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.manifest.secrets import MASK

SHORTEST = 6  # anything shorter is also an ordinary word or number, so it is hidden only where it must be meant


class Scrubber:
    def __init__(self, definitions: Iterable[Definition] = ()) -> None:
        self._definitions = tuple(definitions)
        self._values: dict[Ref, list[str]] = {}
        self._everywhere: list[str] | None = None
        for definition in self._definitions:
            self.learn(definition.body)

    def learn(self, body: Json) -> None:
        """Hide this object's values too, if it is a Secret. After a rotation, the live ones are in the logs."""
        if (ref := Ref.of(body)).group_kind == kinds.SECRET:
            self._values[ref], self._everywhere = _longest_first((*self._values.get(ref, ()), *_values_of(body))), None

    def __call__(self, text: str, about: Ref | None = None) -> str:
        if not text or not self._values:
            return text
        if self._everywhere is None:
            # A user name such as `postgres` also names objects, and a gap in those names would only give it away.
            names = {word for d in self._definitions for name in d.ref[2:] for word in (name, *name.split("-"))}
            values = (v for values in self._values.values() for v in values)
            self._everywhere = _longest_first(v for v in values if len(v) >= SHORTEST and v not in names)
        for value in self._everywhere:
            text = text.replace(value, MASK)
        for value in self._values.get(about, ()) if about else ():
            text = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(value)}(?![a-zA-Z0-9])", MASK, text)
        return text


def _values_of(secret: Json) -> list[str]:
    values = []
    for encoded in map(str, mapping_at(secret, "data").values()):
        values.append(encoded)
        with suppress(ValueError):
            lines = base64.b64decode(encoded).decode(errors="replace").splitlines()
            values += [line.strip() for line in lines if len(lines) == 1 or len(line.strip()) >= SHORTEST]
    return list(filter(None, values))


def _longest_first(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=lambda value: (-len(value), value))
