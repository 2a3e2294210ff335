"""Making what a chart derives from a kept value outside its Secrets follow that value, where no call can be watched.

The chart is rendered with stand-ins, to learn which call fills which Secret. Those calls are then given the values
that they have just made, and the kept ones. Whatever the first of these reproduces is taken from the second.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.alignment import aligned_words, common_length, refuse, without_credentials
from moorage.manifest.calls import SHORTEST, Place
from moorage.manifest.definition import Definition, Json
from moorage.manifest.derived import paired_objects
from moorage.manifest.generated import checksums_in
from moorage.manifest.paths import Field, value_at
from moorage.manifest.places import Secrets, secrets_in, spellings, text_outside
from moorage.manifest.values import leaves

Objects = Sequence[Definition]
Replay = Callable[[Mapping[str, str]], Objects]  # renders with stand-ins, or with the values that are given for them

_DATE = re.compile(r"[\dTZ+/-]+")


def with_derived_values(made: Objects, other: Objects, kept: Objects, replay: Replay, namespace: str) -> Objects:
    """`made` and `other` are two renderings, and `kept` is the first with the earlier values in place of its own."""
    ours, theirs, held = (secrets_in(each, namespace) for each in (made, other, kept))
    places = [place for place in ours if without_credentials(ours[place]) != without_credentials(held[place])]
    if not (places and any(_unexplained(made, other, kept))):
        return kept
    probe = replay({})
    stood = secrets_in(probe, namespace)
    values = _by_stand_in((stood.get(place, ""), theirs.get(place, ""), ours[place], held[place]) for place in ours)
    as_made, as_kept = ({key: pair[side] for key, pair in values.items()} for side in (0, 1))
    again, wanted = replay(as_made), replay(as_kept)
    pairs = zip(kept, made, paired_objects(made, again), paired_objects(made, wanted), strict=True)
    followed = [
        each if each.ref.group_kind == kinds.SECRET else each.with_body(_followed(each.body, real.body, body, new))
        for each, real, (_, body), (_, new) in pairs
    ]
    replayed = secrets_in(again, namespace)
    if (unreproduced := _differing(places, ours, replayed)) and (doubtful := _doubtful(made, other, followed)):
        # A word is no password's if replaying calls of its own reproduces it, and changes none of these Secrets.
        own = replay(_own_calls(doubtful, made, other, probe) | as_made)
        text = text_outside(own)
        if _differing(unreproduced, replayed, secrets_in(own, namespace)) or any(word not in text for word in doubtful):
            refuse(unreproduced)
    return followed


def _unexplained(made: Objects, other: Objects, kept: Objects) -> Iterator[tuple[Field, str]]:
    """Yields the words outside Secrets that differ between two renderings, and that nothing has replaced."""
    checksums = checksums_in(made)
    for (real, again), now in zip(paired_objects(made, other), kept, strict=True):
        if real.ref.group_kind == kinds.SECRET or real.body == again:
            continue
        for field, value in leaves(real.body):
            texts = _texts_at(field, real.body, again, now.body)
            for word, different, staying in aligned_words(*texts) if str(value) not in checksums else ():
                if different != word == staying and "-----BEGIN " not in spellings(word)[2]:
                    yield field, word


def _by_stand_in(versions: Iterable[tuple[str, str, str, str]]) -> dict[str, tuple[str, str]]:
    """The value that each call made, and the one to keep. The rounds of a loop share a stand-in, so have no entry."""
    found = defaultdict[str, set[tuple[str, str]]](set)
    for texts in versions:
        for spelled in zip(*(spellings(without_credentials(text)) for text in texts), strict=True):
            for words in (words for words in aligned_words(*spelled) if words[1] != words[2]):
                head, tail = common_length(*words), common_length(*(word[::-1] for word in words))
                for stand_in, _, made, kept in words, [word[head : len(word) - tail] for word in words]:
                    found[stand_in].add((made, kept))
    return {stand_in: pair for stand_in, (pair, *others) in found.items() if not others}


def _followed(value: Any, made: Any, again: Any, wanted: Any) -> Any:
    """Returns the value with each part from `wanted` that is the same in `made` and `again`."""
    if again == wanted or again is None or wanted is None:
        return value
    if made == again:
        return wanted
    versions = value, made, again, wanted
    if all(isinstance(each, dict) for each in versions):
        return {key: _followed(*(each.get(key) for each in versions)) for key in value}
    if all(isinstance(each, list) and len(each) == len(value) for each in versions):
        return [_followed(*items) for items in zip(*versions, strict=True)]
    if all(isinstance(each, str) for each in versions):
        return "".join(new if real == same != new else word for word, real, same, new in aligned_words(*versions))
    return value


def _differing(places: Sequence[Place], ours: Secrets, theirs: Secrets) -> list[Place]:
    return [place for place in places if len({without_credentials(each.get(place, "")) for each in (ours, theirs)}) > 1]


def _doubtful(made: Objects, other: Objects, followed: Objects) -> set[str]:
    """A word that still varies may come from a call that was not replayed, unless it is a name, a label or a date."""
    names = " ".join(each.ref.name for each in made)
    words = (word for field, word in _unexplained(made, other, followed) if "metadata" not in field)
    return {word for word in words if len(word) >= SHORTEST and word not in names and not _DATE.fullmatch(word)}


def _own_calls(words: Set[str], made: Objects, other: Objects, probe: Objects) -> dict[str, str]:
    """The value that each call made whose stand-in is shown in place of one of these words."""
    versions = (
        (stood, different, word, word)
        for (real, again), (_, body) in zip(paired_objects(made, other), paired_objects(made, probe), strict=True)
        for field, _ in (leaves(real.body) if real.ref.group_kind != kinds.SECRET and real.body != again else ())
        for stood, different, word in aligned_words(*_texts_at(field, body, again, real.body))
        if word in words
    )
    return {stand_in: value for stand_in, (value, _) in _by_stand_in(versions).items()}


def _texts_at(field: Field, *bodies: Json | None) -> Iterator[str]:
    return (without_credentials(str(value_at(body, field))) for body in bodies)
