"""Keeping generated values where the generators cannot be watched, since the chart has no `lookup` to ask through.

That is so under kustomize, Jsonnet and `helm template`. There, what differs between two renderings is generated.
"""

import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorage.manifest.alignment import (
    BCRYPT,
    CERTIFICATE,
    PRIVATE_KEY,
    differing_spans,
    refuse,
    swaps_for,
    without_credentials,
)
from moorage.manifest.calls import LOST, OUTSIDE, Call, Generated, Place, Swap
from moorage.manifest.chart import generated_places, is_watched
from moorage.manifest.credentials import due_at, is_pair, names_of, verifies
from moorage.manifest.definition import Definition
from moorage.manifest.derived import Comparison, Derived, carried_over, content_of, paired_objects, tokens_in
from moorage.manifest.earlier import Earlier
from moorage.manifest.manifest import Manifest
from moorage.manifest.places import (
    Secrets,
    for_other_forms,
    forms_of,
    is_binary,
    secrets_in,
    spellings,
    swapped,
    text_outside,
)
from moorage.manifest.replay import Replay, with_derived_values

_SITE = "compared:{}:1"

_Text = tuple[Place, str, str]  # where a text stands, the text, and the one that stood there before


def needs_comparison(manifest: Manifest, earlier: Earlier) -> bool:
    """Whether a Secret has changed, and no watched call accounts for it."""
    if all(map(is_watched, manifest.charts)):
        return False
    secrets, watched = secrets_in(manifest.definitions, earlier.namespace), generated_places(manifest.charts)
    return any(place not in watched and not earlier.is_stored(place, value) for place, value in secrets.items())


def with_kept_values(manifest: Manifest, other: Manifest, earlier: Earlier, replay: Replay) -> Manifest:
    """Replaces what differs from the `other` rendering by its earlier value, wherever the objects show it."""
    ours, theirs = (secrets_in(each.definitions, earlier.namespace) for each in (manifest, other))
    made = {place: value for place, value in ours.items() if theirs.get(place, value) != value}
    before = earlier.secrets(made)
    regenerated = [value for place, value in made.items() if place.secret in earlier.regenerate]
    anew = "\n".join(text for value in regenerated for text in (value, *forms_of(value)))
    held = {place: value for place, value in before.items() if value and place.secret not in earlier.regenerate}
    masked = {place: [without_credentials(each[place]) for each in (made, theirs, held)] for place in held}
    plain = [each for place, texts in masked.items() for each in swaps_for(place, *texts) if each.made not in anew]
    texts = [(place, text, held.get(place, "")) for place, text in made.items()]
    texts += _outside(manifest, other, earlier)
    swaps = [*plain, *_hashes(texts, plain), *_pem_blocks(texts, other, earlier.namespace, anew)]
    shown = swapped(manifest.definitions, [*swaps, *for_other_forms(plain)], earlier.namespace)
    definitions = with_derived_values(manifest.definitions, other.definitions, shown, replay, earlier.namespace)
    kept = {each.made: each.kept for each in swaps}
    renewed = {place for place in made.keys() & before.keys() if place.secret in earlier.regenerate}
    renewed |= {place for place in held if any(pem not in kept for pem in _new_blocks(made[place], theirs[place]))}
    calls = _calls(made, theirs, _new_blocks(text_outside(manifest.definitions), text_outside(other.definitions)), kept)
    generated = Generated(tuple(calls), renewed=tuple(sorted(renewed)), is_compared=True)
    first = next(chart for chart in manifest.charts if not is_watched(chart))
    charts = [replace(chart, generated=generated) if chart is first else chart for chart in manifest.charts]
    derived = carried_over(manifest.derived, manifest.definitions, definitions)
    derived.update(_varying(definitions, other, made) if made else ())
    return Manifest(manifest.with_definitions(definitions, charts=charts), derived=derived)


def _varying(definitions: Sequence[Definition], other: Manifest, made: Secrets) -> Iterator[Derived]:
    """Yields all that differs from the other rendering, since any of it may have been made from a password."""
    names = " ".join(part for each in definitions for part in each.ref)
    comparison = Comparison(made.values(), {*tokens_in(names)})
    for real, again in paired_objects(definitions, other.definitions):
        yield from comparison.derived(content_of(real.body), again and content_of(again))


def _outside(manifest: Manifest, other: Manifest, earlier: Earlier) -> Iterator[_Text]:
    """Yields the text of each object that has a generated hash or PEM block outside a Secret's values."""
    steady = text_outside(other.definitions)
    for each in manifest.definitions:
        text = text_outside([each])
        if any(found not in steady for found in (*_blocks(text), *BCRYPT.findall(text))):
            yield OUTSIDE, text, next((text_outside([old]) for old in earlier.objects([each])), "")


def _hashes(texts: Sequence[_Text], swaps: Sequence[Swap]) -> Iterator[Swap]:
    """A hash of a kept password stays with it. One of a given password is made again, so that it follows that."""
    for place, text, before in texts:
        for new in BCRYPT.findall(text):
            for password in (each for each in swaps if verifies(each.made, new)):
                olds = [old for old in BCRYPT.findall(before) if verifies(password.kept, old)]
                yield Swap(place, new, olds[0]) if olds else refuse([password.place if place == OUTSIDE else place])


def _pem_blocks(texts: Sequence[_Text], other: Manifest, namespace: str, anew: str) -> list[Swap]:
    """Certificates go with their authorities, so they stay or are renewed all together. A lone key always stays."""
    same = {*_blocks("\n".join([text_outside(other.definitions), *secrets_in(other.definitions, namespace).values()]))}
    pairs: dict[str, Swap] = {}
    for place, new, old in texts:
        if len(_blocks(new)) == len(_blocks(old)):
            blocks = zip(_blocks(new), _blocks(old), strict=True)
            pairs |= {a: pairs.get(a) or Swap(place, a, b) for a, b in blocks if a not in same}
    certificates = {pem for _, text, _ in texts for pem in CERTIFICATE.findall(text)} - same

    def stays(pem: str) -> bool:
        old = pairs[pem].kept if pem in pairs and pem not in anew else ""
        return bool(CERTIFICATE.match(old)) and names_of(old) == names_of(pem) and time.time() < due_at(_pair(old, ""))

    if any(place != OUTSIDE for place, _, _ in texts) and all(map(stays, certificates)):
        return [each for each in pairs.values() if each.made not in anew]
    lone = (each for each in pairs.values() if PRIVATE_KEY.match(each.made) and each.made not in anew)
    return [each for each in lone if not any(is_pair(pem, each.made) for pem in certificates)]


def _calls(made: Secrets, theirs: Secrets, outside: Sequence[str], kept: Mapping[str, str]) -> Iterator[Call]:
    """Calls that stand for the generated values, for `--regenerate`, rollbacks and renewals."""
    places: dict[str, list[Place]] = {}
    for place, text in made.items():
        plain = without_credentials(text)
        words = [plain[slice(*span)] for span in differing_spans(plain, without_credentials(theirs[place]))]
        values = [spellings(text)[1]] if is_binary(text) else [*words, *BCRYPT.findall(text)]
        for value in *values, *_new_blocks(text, theirs[place]):
            places.setdefault(kept.get(value, value), []).append(place)
    places |= {pem: [] for each in outside if (pem := kept.get(each, each)) not in places}
    keys = list(filter(PRIVATE_KEY.match, places))
    pairs = {pem: next((key for key in keys if is_pair(pem, key)), "") for pem in filter(CERTIFICATE.match, places)}
    for number, value in enumerate(each for each in places if each not in pairs.values()):
        function = "bcrypt" if BCRYPT.fullmatch(value) else f"value{number}"
        call = Call(_SITE.format(function), 0, value, arguments=value if function == "bcrypt" else "")
        if value in pairs:
            call = replace(_pair(value, pairs[value]), number=number)
        yield replace(call, places=tuple(places[value]), kept=True)


def _pair(pem: str, key: str) -> Call:
    return Call(_SITE.format("genCA"), 0, pem, key or f"{LOST}key")


def _new_blocks(text: str, other: str) -> list[str]:
    return [pem for pem in _blocks(text) if pem not in other]


def _blocks(text: str) -> list[str]:
    return [*CERTIFICATE.findall(text), *PRIVATE_KEY.findall(text)]
