"""Lining a Secret's new text up with its earlier one, to find what stood in the places of its generated values."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from enum import Enum
from itertools import groupby, takewhile
from typing import NamedTuple, NoReturn

from moorage.errors import InputError
from moorage.manifest.calls import SHORTEST, Call, Place, Swap
from moorage.manifest.places import is_binary, spellings

_ALPHABETS = {"randAlphaNum": "[A-Za-z0-9]", "randAlpha": "[A-Za-z]", "randNumeric": "[0-9]"}
_BCRYPT = r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}"
_SHAPES = {"uuidv4": "[0-9a-f-]{36}", "htpasswd": rf"[^\s:\"']*:{_BCRYPT}"}
_PEM = "-----BEGIN [A-Z ]*{0}-----[A-Za-z0-9+/=\n]+-----END [A-Z ]*{0}-----"
BCRYPT, CERTIFICATE, PRIVATE_KEY = map(re.compile, (_BCRYPT, _PEM.format("CERTIFICATE"), _PEM.format("PRIVATE KEY")))
_WORD = re.compile(r"[\w.@-]+")
_TOKEN = re.compile(rf"({_BCRYPT}|[\w+/-]+=*)")
_TOKEN_OR_PEM = re.compile(f"({CERTIFICATE.pattern}|{PRIVATE_KEY.pattern}|{_TOKEN.pattern[1:-1]})")
_REACH = 400  # characters on each side of a value that can say whose it is


class Missing(Enum):
    NEW = "the earlier text had no such value"
    UNKNOWN = "the earlier text may have had one, but which cannot be told"


class Hole(NamedTuple):
    """Where a generated value stands in a text."""

    start: int
    end: int
    shape: str  # a pattern for the values that its generator makes
    site: str
    is_looped: bool


def shape_of(function: str, text: str) -> str:
    if text.startswith("-----BEGIN "):
        return (CERTIFICATE if CERTIFICATE.match(text) else PRIVATE_KEY).pattern
    if BCRYPT.fullmatch(text):
        return _BCRYPT
    alphabet = _ALPHABETS.get(function, r"[\w+/-]" if is_word(text) else ".")
    length = len(text.rstrip("=")) if is_word(text) else len(text)
    return _SHAPES.get(function, f"{alphabet}{{{length}}}{text[length:]}")


def is_word(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text))


def holes_of(calls: Iterable[Call], text: str, looped: Container[str]) -> list[tuple[Hole, Call, str]]:
    """Each place of these calls' values in the text, in order, with the call and the name of the part."""
    found = [
        (Hole(*each.span(), shape_of(call.function, part), f"{call.site} {field}", call.site in looped), call, field)
        for call in calls
        for field, part in call.parts.items()
        if part in text
        for each in re.finditer(re.escape(part), text)
    ]
    apart: list[tuple[Hole, Call, str]] = []
    for each in sorted(found, key=lambda each: (each[0].start, -each[0].end)):
        if not apart or each[0].start >= apart[-1][0].end:
            apart.append(each)
    return apart


def differing_spans(text: str, other: str) -> list[tuple[int, int]]:
    """The words of a text that another rendering has otherwise, or else one span from the first to the last."""
    ours, theirs = _TOKEN.split(text), _TOKEN.split(other)
    if ours[::2] == theirs[::2]:
        words = zip(_TOKEN.finditer(text), theirs[1::2], strict=True)
        return [word.span() for word, changed in words if word[0] != changed]
    head = common_length(ours, theirs)
    tail = common_length(ours[head:][::-1], theirs[head:][::-1])
    return [(len("".join(ours[:head])), len("".join(ours[: len(ours) - tail])))]


def aligned_words(*texts: str) -> Iterator[tuple[str, ...]]:
    """Yields the texts' words and separators side by side, or the whole texts if they have not as many of those."""
    split = [_TOKEN_OR_PEM.split(text) for text in texts]
    yield from zip(*split, strict=True) if len(set(map(len, split))) == 1 else [texts]


def without_credentials(text: str) -> str:
    """Hashes and PEM blocks follow rules of their own."""
    return PRIVATE_KEY.sub("", CERTIFICATE.sub("", BCRYPT.sub("", text)))


def swaps_for(place: Place, text: str, other: str, earlier: str, *, is_looped: bool = False) -> list[Swap]:
    """What to replace in a text, so that it has the earlier values where an `other` rendering differs from it."""
    if any(map(is_binary, (text, other, earlier))):
        return [Swap(place, spellings(text)[1], spellings(earlier)[1])]
    holes = [Hole(*span, shape_of("", text[slice(*span)]), "", is_looped) for span in differing_spans(text, other)]
    values = line_up(text, holes, earlier)
    if Missing.UNKNOWN in values:
        refuse([place])
    found = [(hole, value) for hole, value in zip(holes, values, strict=True) if isinstance(value, str)]
    pairs = [(text[hole.start : hole.end], value) for hole, value in found]
    if any(len(made) < SHORTEST for made, _ in pairs):
        whole = text
        for hole, value in reversed(found):
            whole = whole[: hole.start] + value + whole[hole.end :]
        pairs = [(text, whole)]
    return [Swap(place, made, kept) for made, kept in pairs if made != kept]


def refuse(places: Iterable[Place]) -> NoReturn:
    places = sorted(set(places))
    keys = " and ".join(f"key {each.key} of Secret {each.namespace}/{each.secret}" for each in places)
    raise InputError(
        f"cannot tell which generated value to keep in {keys}; "
        f"give the value to the chart, or have a new one with --regenerate {places[0].secret}"
    )


def line_up(text: str, holes: Sequence[Hole], earlier: str) -> list[str | Missing]:
    """For each hole, what the earlier text has in its place."""
    if text == earlier:
        return [text[hole.start : hole.end] for hole in holes]
    if not earlier:
        return [Missing.NEW] * len(holes)
    if not holes:
        return []
    if [hole[:2] for hole in holes] == [(0, len(text))]:
        return [text if len(text) >= SHORTEST and text in earlier else earlier]
    for pattern in _whole_patterns(text, holes):
        if found := re.fullmatch(pattern, earlier):
            return list(found.groups())
    values: dict[Hole, str | Missing] = {}
    found_for: dict[Hole, set[str]] = {}
    for _, group in groupby(sorted(holes, key=lambda hole: hole.site), lambda hole: hole.site):
        alike = list(group)
        candidates = _candidates(text, alike, earlier)
        found_for |= {hole: {each[0] for each in candidates} for hole in alike}
        if alike[0].is_looped:
            values |= zip(alike, _by_label(text, alike, earlier, candidates), strict=True)
        else:
            values |= {hole: _by_context(text, hole, earlier, candidates) for hole in alike}
    taken = set(values.values())  # a value is new, and not in doubt, if all that it could have been is another's
    return [
        Missing.NEW if values[hole] is Missing.UNKNOWN and found_for[hole] <= taken else values[hole] for hole in holes
    ]


def _whole_patterns(text: str, holes: Sequence[Hole]) -> Iterator[str]:
    """The text with its holes open: first to what the generators make, and then to what a user may have given."""
    edges = [0, *(edge for hole in holes for edge in hole[:2]), len(text)]
    first, *fixed = (re.escape(text[start:end]) for start, end in zip(edges[::2], edges[1::2], strict=True))
    yield first + "".join(f"({hole.shape}){after}" for hole, after in zip(holes, fixed, strict=True))
    if all(fixed[:-1]):
        yield first + "".join(f"({_any_value(text, hole)}){after}" for hole, after in zip(holes, fixed, strict=True))
    if len(holes) == 1 and holes[0].shape.startswith(".") and not holes[0].is_looped:
        yield f"{first}(.+){fixed[0]}"  # randAscii's values may hold the character that follows them


def _any_value(text: str, hole: Hole) -> str:
    """A value ends at the character that follows it. In a list, it cannot hold the one before it either."""
    before = text[: hole.start][-1:] if hole.is_looped else ""
    return f"[^\n{re.escape(before + text[hole.end : hole.end + 1])}]++"


def _candidates(text: str, holes: Sequence[Hole], earlier: str) -> list[re.Match[str]]:
    """What the earlier text has that one site may have made, leaving out the words that the chart still writes."""
    own, first = {text[hole.start : hole.end] for hole in holes}, holes[0]
    left = "" if text[: first.start][-1:].isalnum() else "(?<![A-Za-z0-9])"
    right = "" if text[first.end : first.end + 1].isalnum() else "(?![A-Za-z0-9])"
    shapes = [] if first.shape.startswith(".") else [first.shape]  # randAscii's values look like any text
    pattern = "|".join([*map(re.escape, own), *shapes])
    found = re.finditer(f"{left}(?:{pattern}){right}", earlier)
    return [each for each in found if each[0] in own or each[0] not in text]


def _by_context(text: str, hole: Hole, earlier: str, candidates: Sequence[re.Match[str]]) -> str | Missing:
    """Finds a value that the chart makes once, by the words before it."""
    before, own = _words(text, hole[:2])[0], text[hole.start : hole.end]
    scores = [(common_length(before, _words(earlier, each.span())[0]), each[0]) for each in candidates]
    best = max(scores, default=(0, ""))[0]
    values = {value for score, value in scores if score == best}
    if best and len(values) == 1:
        return values.pop()
    line = text[: hole.start].rpartition("\n")[2]
    given = set(re.findall(f"(?m)^{re.escape(line)}({_any_value(text, hole)})", earlier))
    if _WORD.search(line) and len(given) == 1 and text.count(line) == 1:
        return str(given.pop())
    if own in earlier:
        return own
    if len(candidates) == 1 and [*map(len, _words(text, hole[:2]))] == [
        *map(len, _words(earlier, candidates[0].span()))
    ]:
        return candidates[0][0]  # the words around it have changed, and it has not moved
    return Missing.UNKNOWN if candidates else Missing.NEW


def _by_label(text: str, holes: Sequence[Hole], earlier: str, found: Sequence[re.Match[str]]) -> list[str | Missing]:
    """Finds the values of a loop, by the nearest word that tells its rounds apart, such as a user's name."""
    ours, theirs = [_words(text, hole[:2]) for hole in holes], [_words(earlier, each.span()) for each in found]
    if not found:
        return [Missing.NEW] * len(holes)
    if len(ours) == len(theirs) == 1:
        is_same = ours[0][0][:2] == theirs[0][0][:2]
        return [found[0][0] if is_same else Missing.UNKNOWN if common_length(ours[0][0], theirs[0][0]) else Missing.NEW]
    values = {text[hole.start : hole.end] for hole in holes} | {each[0] for each in found}
    if not (label := _label(ours if len(ours) > 1 else theirs, values)):
        return [Missing.UNKNOWN] * len(holes)
    side, distance = label
    labelled = [(words[side][: distance + 1], each[0]) for words, each in zip(theirs, found, strict=True)]
    matches = ({value for key, value in labelled if key == words[side][: distance + 1]} for words in ours)
    return [Missing.UNKNOWN if len(each) > 1 else each.pop() if each else Missing.NEW for each in matches]


def _label(contexts: Sequence[tuple[list[str], list[str]]], values: set[str]) -> tuple[int, int] | None:
    """The side and the distance of a word that differs for each value, while the words up to it are the same."""
    found = []
    for side in 0, 1:
        distance = common_length(*(each[side] for each in contexts))
        labels = {word for each in contexts for word in each[side][distance : distance + 1]}
        if len(labels - values) == len(contexts):
            found.append((distance, side))
    return min(found)[::-1] if found else None


def _words(text: str, span: tuple[int, int]) -> tuple[list[str], list[str]]:
    """The words before and after a span, the nearest first."""
    start, end = span
    return _WORD.findall(text[max(0, start - _REACH) : start])[::-1], _WORD.findall(text[end : end + _REACH])


def common_length(*lists: Sequence[str]) -> int:
    """How many words or characters they all begin with."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))
