"""Comparing renderings of a chart, which differ in whatever it generates and nothing has kept."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import and_
from typing import Any

from moorage.manifest import kinds
from moorage.manifest.calls import OUTSIDE, Swap
from moorage.manifest.chart import helms_marks, hook_name
from moorage.manifest.definition import Definition, Json, Ref, annotations_of, dig, mapping_at
from moorage.manifest.images import containers_in
from moorage.manifest.manifest import Manifest
from moorage.manifest.ordering import HELM_HOOK
from moorage.manifest.paths import Field, show_field, value_at, without
from moorage.manifest.places import secrets_in
from moorage.messages import Message

_CHECKSUM = re.compile("[0-9a-f]{8,}")
_WORD = re.compile(r"[A-Za-z0-9+/]+")
_RESTLESS = (("metadata", "resourceVersion"), ("metadata", "managedFields"), ("status", "conditions"))
_PEM = re.compile("-----BEGIN .*?-----END ", re.DOTALL)  # two made within a second have lines in common


def is_reproduced(stored: Manifest, renderings: Sequence[Manifest]) -> bool:
    """Whether these differ from what is stored only in what they generate, and in the charts' hooks."""
    checksums = {checksum for chart in stored.charts for checksum in chart.checksums}
    return _fits(_by_kind(stored), [_by_kind(each) for each in renderings], checksums)


def has_new_images(stored: Manifest, rendering: Manifest) -> bool:
    """Whether a change to `images` reaches an object. One mapping may serve many releases, so most changes do not."""
    if {chart.images for chart in stored.charts} == {chart.images for chart in rendering.charts}:
        return False
    old, new = _images(stored), _images(rendering)
    return any(old[key] != new[key] for key in old.keys() & new.keys())


def _images(manifest: Manifest) -> dict[str, list[str]]:
    """Group the images by kind and hook moment, since the names of objects and containers may be generated."""
    found: dict[str, list[str]] = {}
    for each in manifest.definitions:
        images = (container["image"] for container in containers_in(each.body))
        found.setdefault(f"{each.ref.kind} {each.annotations.get(HELM_HOOK)}", []).extend(images)
    return {key: sorted(images) for key, images in found.items()}


def relevant_lookups(found: Iterable[Json], rendered: Sequence[Definition], release: str, namespace: str) -> Json:
    """Return the part of what `lookup` found that could tell a chart something new.

    The release's own objects change with each revision. They count only by the addresses that they were given.
    """
    own = {each.ref._replace(namespace=each.ref.namespace or home) for each in rendered for home in ("", namespace)}
    marks, news = helms_marks(release, namespace).items(), {}
    for body in found:
        if (ref := Ref.of(body)) not in own and not marks <= annotations_of(body).items():
            news[str(ref)] = without(body, _RESTLESS)
        elif addresses := dig(body, "status", "loadBalancer", "ingress"):
            news[str(ref)] = addresses
    return news


def could_be_generated(value: Any, rendered: Sequence[Any], *, is_encoded: bool = False) -> bool:
    """Whether a value could be one more of these, which renderings gave for one field.

    A text must have the words that they all have, and no more words than they do, unless their number varies.
    """
    if not all(isinstance(each, str) for each in (value, *rendered)):
        return _fits(value, rendered, set())
    texts = [value, *rendered]
    if is_encoded:
        with suppress(ValueError):
            texts = [base64.b64decode(each).decode("latin-1") for each in texts]
    old, *new = (Counter(_WORD.findall(_PEM.sub("", text))) for text in texts)
    fixed, lengths = reduce(and_, new), {each.total() for each in new}
    is_prose = any(len(word) > 2 for word in fixed)  # random characters have short words in common by chance
    return not is_prose or (fixed <= old and (old.total() in lengths or len(lengths) > 1))


def checksums_in(definitions: Iterable[Definition]) -> set[str]:
    """The annotations of objects and of their pods that look like checksums."""
    return set(_checksums(definitions).values())


def idly_moved_checksums(stored: Sequence[Definition], rendered: Sequence[Definition]) -> list[Swap]:
    """The swaps that would put each moved checksum back, provided that no Secret or ConfigMap has other content."""
    if not _contents(rendered).items() <= _contents(stored).items():
        return []
    old, new = _checksums(stored), _checksums(rendered)
    moved = (field for field, value in new.items() if old.get(field, value) != value)
    return [Swap(OUTSIDE, new[field], old[field], field[:2]) for field in moved]


def _checksums(definitions: Iterable[Definition]) -> dict[tuple[str, ...], str]:
    found: dict[tuple[str, ...], str] = {}
    for each in definitions:
        for path in (), kinds.POD_TEMPLATES.get(each.ref.group_kind, ()):
            for key, value in mapping_at(each.body, *path, "metadata", "annotations").items():
                if isinstance(value, str) and _CHECKSUM.fullmatch(value):
                    found[each.ref.kind, each.ref.name, *path, key] = value
    return found


def _contents(definitions: Iterable[Definition]) -> dict[Field, Any]:
    found: dict[Field, Any] = {}
    for each in (each for each in definitions if not hook_name(each)):
        if each.ref.group_kind == kinds.CONFIG_MAP:
            found[each.ref.name, ""] = [mapping_at(each.body, field) for field in ("data", "binaryData")]
        found |= {(place.secret, place.key): value for place, value in secrets_in([each], "").items()}
    return found


def differ_only_in_checksums(first: Sequence[Definition], second: Sequence[Definition]) -> bool:
    checksums = checksums_in(first)
    one, other = [each.body for each in first], [each.body for each in second]
    return all(str(value_at(one, field)) in checksums for field in _differing(one, other, ()))


def generated_anew(first: Manifest, second: Manifest) -> Iterator[Message]:
    """A note for each object that an upgrade writes with new values. It names their fields."""
    again = {(each.ref, hook_name(each)): each for each in second.definitions}
    for each in first.definitions:
        if "upgrade" not in str(each.annotations.get(HELM_HOOK, "upgrade")):
            continue
        if not (other := again.get((each.ref, hook_name(each)))):
            yield Message(f"{each.ref}: its name is generated anew", "generated-anew", object=each.ref)
        elif each.ref.name and (fields := [show_field(field) for field in _differing(each.body, other.body, ())]):
            what = f"{', '.join(fields)} {'is' if len(fields) == 1 else 'are'}"
            yield Message(f"{each.ref}: {what} generated anew", "generated-anew", object=each.ref)


def _differing(one: Any, other: Any, field: Field) -> Iterator[Field]:
    if one == other:
        return
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        for key in one:
            yield from _differing(one[key], other[key], (*field, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from _differing(*pair, (*field, index))
    else:
        yield field


def _by_kind(manifest: Manifest) -> Json:
    hooks = {name for chart in manifest.charts for name in chart.hooks}
    found: Json = {}
    for each in manifest.definitions:
        if hook_name(each) not in hooks:
            objects = found.setdefault(f"{each.ref.kind}.{each.ref.group}", {})
            objects.setdefault(str(each.ref), []).append(_readable(each))
    return found


def _readable(definition: Definition) -> Json:
    if definition.ref.group_kind == kinds.SECRET:
        with suppress(ValueError, TypeError):
            data = mapping_at(definition.body, "data").items()
            return definition.body | {"data": {key: base64.b64decode(value).decode("latin-1") for key, value in data}}
    return definition.body


def _fits(stored: Any, rendered: Sequence[Any], checksums: set[str]) -> bool:
    """Whether another rendering could have given `stored`."""
    if stored in rendered or (isinstance(stored, str) and stored in checksums):
        return True
    if all(isinstance(each, dict) for each in (stored, *rendered)):
        return _mapping_fits(stored, rendered, checksums)
    if all(isinstance(each, list) for each in (stored, *rendered)) and len(set(map(len, rendered))) == 1:
        items = zip(stored, *rendered, strict=True)
        return len(stored) == len(rendered[0]) and all(_fits(old, new, checksums) for old, *new in items)
    if all(each == rendered[0] for each in rendered):
        return False
    return _text_fits(stored, rendered) if all(isinstance(each, str) for each in (stored, *rendered)) else True


def _mapping_fits(stored: Json, rendered: Sequence[Json], checksums: set[str]) -> bool:
    """The keys that not every rendering has are generated, as the names of some objects are."""
    fixed = set(rendered[0]).intersection(*rendered)
    if not all(key in stored and _fits(stored[key], [each[key] for each in rendered], checksums) for key in fixed):
        return False
    old, *new = ([value for key, value in each.items() if key not in fixed] for each in (stored, *rendered))
    if len(set(map(len, new))) > 1:
        return True
    return len(old) == len(new[0]) and (len(old) != 1 or _fits(old[0], [each[0] for each in new], checksums))


def _text_fits(stored: str, rendered: Sequence[str]) -> bool:
    """A file may have one generated line, and others that changed."""
    old, *new = (set(_PEM.sub("", text).split("\n")) - {""} for text in (stored, *rendered))
    fixed = set.intersection(*new)
    return not fixed or (fixed <= old and (len(old) == len(new[0]) or len(set(map(len, new))) > 1))
