"""Giving an older revision the generated values of today, so that a rollback brings back no old password."""

import dataclasses
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from moorage.manifest import kinds
from moorage.manifest.alignment import holes_of, is_word, line_up, without_credentials
from moorage.manifest.calls import LOST, OUTSIDE, SHORTEST, Call, Generated, Place, Swap
from moorage.manifest.chart import Chart, calls_of, tokens_of
from moorage.manifest.credentials import names_of, verifies
from moorage.manifest.definition import Definition
from moorage.manifest.derived import carried_over, is_within, secret_parts
from moorage.manifest.earlier import Earlier
from moorage.manifest.generated import checksums_in
from moorage.manifest.manifest import Manifest
from moorage.manifest.paths import value_at
from moorage.manifest.places import Secrets, for_other_forms, secrets_in, spellings, swapped
from moorage.manifest.renames import places_in, renamed, renames_between
from moorage.manifest.values import leaves


def with_todays_values(older: Manifest, today: Earlier) -> Manifest:
    """A rollback has no chart to render, so the values are replaced wherever the objects show them."""
    old, has_same_inputs = secrets_in(older.definitions, today.namespace), older.decrypted == today.stored.decrypted
    today = _with_older_names(today, older.charts, old)
    old_calls, new_calls = _calls(older.charts), _calls(today.stored.charts)
    new = today.secrets({place for call in (*old_calls, *new_calls) for place in call.places})
    if all(chart.generated for chart in older.charts):
        swaps = list(_lined_up(old_calls, old, new))
        swaps += _derived(swaps, old_calls, new_calls, old, new)
    else:  # only today's revision says what is generated
        swaps = [Swap(each.place, each.kept, each.made) for each in _lined_up(new_calls, new, old)]
        swaps += _whole_keys([call for call in new_calls if _follows(call, swaps)], swaps, old, new)
    swaps = [each for each in dict.fromkeys(swaps) if each.made != each.kept]
    lost = (each for chart in today.stored.charts if chart.generated for each in chart.generated.swaps)
    current = Generated(tuple(new_calls), tuple(lost), tokens=tuple(tokens_of(today.stored.charts).items()))
    charts = [_updated(chart, swaps, current) for chart in older.charts]
    definitions = swapped(older.definitions, swaps, today.namespace)
    if swaps and has_same_inputs:  # what a changed secret input has made is to be undone with it
        definitions = swapped(definitions, list(_in_other_forms(older, definitions, today)), today.namespace)
    derived = carried_over(older.derived, older.definitions, definitions)
    return Manifest(older.with_definitions(definitions, charts=charts), derived=derived)


def _in_other_forms(older: Manifest, definitions: Sequence[Definition], today: Earlier) -> Iterator[Swap]:
    """Pairs each word that was made from a secret, and that no swap has reached, with today's word in its place."""
    ours, theirs = (secrets_in(each, today.namespace) for each in (definitions, today.stored.definitions))
    bodies = {each.ref: each.body for each in today.stored.definitions}
    texts = [(place, value, theirs.get(place)) for place, value in ours.items()]
    for each in (each for each in definitions if each.ref.group_kind != kinds.SECRET):
        texts += ((OUTSIDE, value, value_at(bodies.get(each.ref), field)) for field, value in leaves(each.body))
    calls = [Call("derived:value:1", 0, word) for word in sorted(_derived_words(older, ours))]
    for place, old, new in texts:
        if old != new and isinstance(old, str) and isinstance(new, str):
            yield from _paired(calls, place, without_credentials(old), without_credentials(new), ())


def _derived_words(manifest: Manifest, secrets: Secrets) -> Iterator[str]:
    """Yields the hidden words that are no name or checksum, and in which no secret value can be recognised."""
    hidden = secret_parts(manifest.derived)
    hidden |= {value for value in secrets.values() if spellings(value)[1] in hidden}
    names = " ".join([*(each.ref.name for each in manifest.definitions), *checksums_in(manifest.definitions)])
    known = [*manifest.decrypted, *(call.value for call in _calls(manifest.charts)), "-----BEGIN "]
    for word in filter(is_word, hidden):
        if word not in names and not any(is_within(value, text) for value in known for text in spellings(word)):
            yield word


def _with_older_names(today: Earlier, older: Sequence[Chart], old: Secrets) -> Earlier:
    """Returns today's values under the names that the older revision has for their Secrets."""
    charts = []
    for chart in today.stored.charts:
        before = next((each.generated for each in older if each.name == chart.name), None)
        if before and (now := chart.generated) and now.sites == before.sites:
            renames = renames_between(places_in(today.places, now), places_in(old, before), now.singles)
            today, chart = today.with_renames(renames), replace(chart, generated=renamed(now, renames))
        charts.append(chart)
    return dataclasses.replace(today, stored=Manifest(today.stored.definitions, charts=charts))


def _calls(charts: Sequence[Chart]) -> list[Call]:
    return [call for call in calls_of(charts) if call.kept]


def _lined_up(calls: Sequence[Call], ours: Secrets, theirs: Secrets) -> Iterator[Swap]:
    """Pairs each random value in our Secrets with the one in its place in theirs."""
    for place in sorted(ours.keys() & theirs.keys()):
        there = [call for call in calls if place in call.places]
        looped = {call.site for call in there if call.number}
        for text, other in zip(spellings(ours[place]), spellings(theirs[place]), strict=True):
            if holes_of(there, text, looped):
                yield from _paired(there, place, text, other, looped)
                break


def _paired(calls: Sequence[Call], place: Place, text: str, other: str, looped: Container[str]) -> Iterator[Swap]:
    holes = holes_of(calls, text, looped)
    for (_, call, _), value in zip(holes, line_up(text, [each[0] for each in holes], other), strict=True):
        if isinstance(value, str) and not (call.is_hash or call.is_certificate):
            yield Swap(place, call.parts["value"], value.removesuffix("\n"))


def _derived(
    swaps: Sequence[Swap], old_calls: Sequence[Call], new_calls: Sequence[Call], old: Secrets, new: Secrets
) -> Iterator[Swap]:
    """The swaps for the hashes of the swapped values, for certificates, and for what cannot be recognised."""
    swaps = [each for each in swaps if each.made != each.kept]
    yield from for_other_forms(swaps)
    for before in (call for call in old_calls if call.is_hash and call.places):
        for now in (call for call in new_calls if call.is_hash and call.places == before.places):
            follows = (verifies(each.made, before.value) and verifies(each.kept, now.value) for each in swaps)
            if now.arguments == before.arguments or any(follows):
                yield Swap(before.places[0], before.value, now.value)
    yield from _certificates(old_calls, new_calls)
    unchanged = {(call.id, call.value) for call in new_calls}
    generated = {place for call in new_calls for place in call.places}
    moved = [call for call in old_calls if (call.id, call.value) not in unchanged and generated >= set(call.places)]
    hidden = [call for call in moved if not any(_is_visible(call, old.get(place, "")) for place in call.places)]
    yield from _whole_keys(hidden, swaps, old, new)


def _certificates(old_calls: Sequence[Call], new_calls: Sequence[Call]) -> list[Swap]:
    """Certificates go with their authorities, so today's stay only if they all have the names of the older ones."""
    olds, news = ([c for c in calls if c.is_certificate and LOST not in c.value] for calls in (old_calls, new_calls))
    swaps = []
    for before in (call for call in olds if call.places or call.function.startswith("genCA")):
        alike = [now for now in news if now.places == before.places and (now.places or now.id == before.id)]
        now = next((now for now in alike if names_of(now.value) == names_of(before.value)), None)
        if not now and before.places:
            return []
        if now:
            place = next(iter(before.places or (p for call in olds for p in call.places)), None)
            swaps += [Swap(place, text, now.parts[field]) for field, text in before.parts.items() if place]
    return swaps


def _whole_keys(calls: Sequence[Call], swaps: Sequence[Swap], old: Secrets, new: Secrets) -> list[Swap]:
    places = {place for call in calls for place in call.places} - {each.place for each in swaps}
    whole = [Swap(place, old[place], new[place]) for place in sorted(places) if old.get(place) and new.get(place)]
    copied = {each.made for each in whole if len(each.made) >= SHORTEST}  # these reach the keys that repeat them
    return [each for each in whole if not any(value in each.made for value in copied - {each.made})]


def _follows(call: Call, swaps: Sequence[Swap]) -> bool:
    """Whether today's value suits an older revision that has no calls. Its certificates stay with their authorities."""
    return any(verifies(each.kept, call.value) for each in swaps) if call.is_hash else not call.is_certificate


def _is_visible(call: Call, value: str) -> bool:
    return any(part in text for part in call.parts.values() for text in spellings(value))


def _updated(chart: Chart, swaps: Sequence[Swap], today: Generated) -> Chart:
    """Returns the chart with the calls that stand for its objects after the swaps."""
    if not chart.generated:
        return replace(chart, generated=today if today.calls or today.tokens else None)
    new, swapped_places = {each.made: each.kept for each in swaps}, {each.place for each in swaps}
    calls = []
    for call in chart.generated.calls:
        changed = call
        for field, text in call.parts.items():
            if text in new:
                changed = replace(changed.with_part(field, new[text]), arguments="")
        if changed is call and call.places and swapped_places >= set(call.places) and _is_lost(call, swaps):
            same = (now for now in today.calls if now.id == call.id and now.places == call.places)
            changed = next(same, replace(call, places=(), kept=False))
        calls.append(changed)
    lost = tuple(dict.fromkeys((*today.swaps, *chart.generated.swaps)))
    generated = replace(chart.generated, calls=tuple(calls), swaps=lost, renewed=(), tokens=today.tokens)
    return replace(chart, generated=generated)


def _is_lost(call: Call, swaps: Sequence[Swap]) -> bool:
    """Whether the swaps replace whole keys that were made from the call, in which its value cannot be seen."""
    return not (call.is_hash or call.is_certificate) and not any(_is_visible(call, each.made) for each in swaps)
