"""Hiding Secrets' values: in an object that is shown, and in text, however they are spelt there."""

import binascii
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Json, annotations_of, mapping_at
from moorage.manifest.paths import with_value

MASK = "(hidden)"
# These hold a copy of the whole object as another tool applied it.
COPIES = (kinds.LAST_APPLIED, "kapp.k14s.io/original")

Span = tuple[int, int]
Finder = Callable[[bytes], Iterable[Span]]

DEPTH = 3  # encodings within each other, such as JSON in an annotation in a quoted message

_PERCENT = re.compile(rb"%[0-9a-fA-F]{2}|\+")
_PERCENT_ALONE = re.compile(rb"%[0-9a-fA-F]{2}")
_BACKSLASH = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"""|\\(?:u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[abfnrtv\\/"'])"""
)
_BASE64 = re.compile(rb"([\w+/-]{8,})={0,2}")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def masked(body: Json) -> Json:
    """A Secret, bare or wrapped, with its keys but not its values. Anything else is returned as it is."""
    api_version = str(body.get("apiVersion"))
    if api_version.startswith(f"{kinds.INSTRUCTIONS}/"):
        secrets = [
            key
            for key, value in body.items()
            if isinstance(value, dict) and "Secret" in (key.title(), value.get("kind"))
        ]
        return _without_copies(body | {key: _hidden(body[key]) for key in secrets}) if secrets else body
    return _hidden(body) if body.get("kind") == "Secret" and "/" not in api_version else body


def _hidden(secret: Json) -> Json:
    """Hides every field but the few harmless ones, since a value may sit under a misspelt key."""
    harmless = ("apiVersion", "kind", "metadata", "type", "immutable")
    return _without_copies({key: value if key in harmless else _keys_of(value) for key, value in secret.items()})


def _keys_of(values: Any) -> Any:
    return dict.fromkeys(values, MASK) if isinstance(values, dict) else MASK


def _without_copies(body: Json) -> Json:
    for key in COPIES:
        if key in annotations_of(body):
            body = with_value(body, ("metadata", "annotations", key), MASK)
    return body


def values_of(secret: Any) -> Iterator[bytes]:
    """Each value, plain and in base64."""
    for value in mapping_at(secret, "stringData").values():
        yield (plain := _utf8(str(value)))
        yield binascii.b2a_base64(plain, newline=False)
    for value in mapping_at(secret, "data").values():
        yield (encoded := _utf8(str(value)))
        with suppress(ValueError):
            yield binascii.a2b_base64(encoded)


def words(values: Iterable[bytes]) -> Finder:
    """Finds a few values where they stand alone, since a short one is also part of many words."""
    either = b"|".join(map(re.escape, sorted(filter(None, values), key=len, reverse=True))) or b"(?!)"
    pattern = re.compile(rb"(?<![a-zA-Z0-9])(?:%b)(?![a-zA-Z0-9])" % either)
    return lambda data: (found.span() for found in pattern.finditer(data))


def hide(text: str, *finders: Finder) -> str:
    """The text with whatever is found masked, be it plain, escaped for a URL, JSON or Go, or in base64.

    The text is decoded, rather than each value encoded: escapes can be mixed and nested in too many ways to list.
    """
    data, pieces, done = _utf8(text), [], 0
    for start, end in sorted(_spans(data, finders, DEPTH)):
        if start >= done:
            pieces.append(data[done:start])
        done = max(done, end)
    return MASK.encode().join([*pieces, data[done:]]).decode(errors="replace") if pieces else text


def _spans(data: bytes, finders: tuple[Finder, ...], depth: int) -> Iterator[Span]:
    for find in finders:
        yield from find(data)
    if not depth:
        return
    for escapes in (_BACKSLASH, _PERCENT_ALONE, _PERCENT):
        if (escapes is not _PERCENT or b"+" in data) and escapes.search(data):
            plain, place = _unescaped(data, escapes)
            yield from ((place(start), place(end)) for start, end in _spans(plain, finders, depth - 1))
    for run in _BASE64.finditer(data):
        is_word = run[1][1:].islower()  # most runs are, and base64 all but never is
        if not is_word and any(_spans(_decoded(run[1]), finders, 0)):
            yield run.span()


def _decoded(run: bytes) -> bytes:
    """Decodes a run of base64 from each of the four places where the encoded part may start."""
    run = run.translate(_URL_SAFE)
    return b"\0".join(binascii.a2b_base64(run[skip:] + b"A" * ((skip - len(run)) % 4)) for skip in range(4))


def _unescaped(data: bytes, escapes: re.Pattern[bytes]) -> tuple[bytes, Callable[[int], int]]:
    """The plain text, and where each of its offsets lies in `data`."""
    offsets, shifts = [0], [0]

    def unescape(found: re.Match[bytes]) -> bytes:
        plain = _meaning(found[0])
        shifts.append(shifts[-1] + len(found[0]) - len(plain))
        offsets.append(found.end() - shifts[-1])
        return plain

    return escapes.sub(unescape, data), lambda offset: offset + shifts[bisect_right(offsets, offset) - 1]


def _meaning(escape: bytes) -> bytes:
    if escape.startswith((b"%", b"\\x")):
        return binascii.a2b_hex(escape[-2:])
    if escape in (b"+", b"\\/"):
        return b" " if escape == b"+" else b"/"
    halves = escape.decode("unicode_escape").encode("utf-16", "surrogatepass")  # JSON spells an emoji as two
    return halves.decode("utf-16", "replace").encode()


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
