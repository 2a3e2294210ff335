"""Recognising a Secret under a new name, so that its generated values go with it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from moorage.manifest.alignment import common_length
from moorage.manifest.calls import Generated, Place, SecretId

Renames = Mapping[SecretId, SecretId]  # from the old name to the new one


def renames_between(old: Iterable[Place], new: Iterable[Place], singles: Collection[SecretId]) -> Renames:
    """Pairs each Secret that is gone with a new one that has the same keys.

    Several with the same keys are told apart by the parts of their names that differ, such as a user's name. Without
    such a part, only one of the `singles` is paired: in a loop, the new Secret may be another user's.
    """
    found: dict[SecretId, SecretId] = {}
    olds, news = _by_keys(old), _by_keys(new)
    before, now = ({secret for group in each.values() for secret in group} for each in (olds, news))
    for keys, group in olds.items():
        gone, come = group - now, news.get(keys, set()) - before
        if (len(gone) > 1 and gone == group) or (len(gone) == 1 and gone <= set(singles)):
            ours, theirs = _by_label(gone), _by_label(come)
            if len(ours) == len(gone) == len(come) and ours.keys() == theirs.keys():
                found |= {ours[label]: theirs[label] for label in ours}
    return found


def renamed(generated: Generated, renames: Renames) -> Generated:
    def moved(place: Place) -> Place:
        return Place(*renames.get(place[:2], place[:2]), place.key)

    return replace(
        generated,
        calls=tuple(replace(call, places=tuple(map(moved, call.places))) for call in generated.calls),
        swaps=tuple(replace(swap, place=moved(swap.place)) for swap in generated.swaps),
        singles=tuple(renames.get(secret, secret) for secret in generated.singles),
    )


def places_in(places: Iterable[Place], generated: Generated) -> list[Place]:
    """Those of a release's keys that belong to the Secrets of one chart."""
    own = {*generated.singles, *(place[:2] for call in generated.calls for place in call.places)}
    return [place for place in places if place[:2] in own]


def singles_in(places: Iterable[Place], stored: Generated) -> tuple[SecretId, ...]:
    """The Secrets that have never had another with the same keys beside them, as under two aliases of a subchart."""
    alone = {secret for group in _by_keys(places).values() if len(group) == 1 for secret in group}
    known = {place[:2] for call in stored.calls for place in call.places}
    return tuple(sorted(alone - (known - set(stored.singles))))


def _by_keys(places: Iterable[Place]) -> dict[frozenset[str], set[SecretId]]:
    keys, groups = defaultdict[SecretId, set[str]](set), defaultdict[frozenset[str], set[SecretId]](set)
    for place in places:
        keys[place[:2]].add(place.key)
    for secret, own in keys.items():
        groups[frozenset(own)].add(secret)
    return groups


def _by_label(secrets: Collection[SecretId]) -> dict[str, SecretId]:
    """A label is what remains of a name without the start and the end that all the names have."""
    start = common_length(*(name for _, name in secrets))
    backwards = {name[start:][::-1]: (namespace, name) for namespace, name in secrets}
    end = common_length(*backwards)
    return {label[end:]: secret for label, secret in backwards.items()}
