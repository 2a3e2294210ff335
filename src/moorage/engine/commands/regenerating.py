"""`--regenerate`: which Secrets get new values, and what a plan says about values that are made anew."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.calls import SHORTEST
from moorage.manifest.chart import generated_places, renewed_places, tokens_of
from moorage.manifest.definition import Definition, Ref, dig
from moorage.manifest.manifest import Manifest
from moorage.manifest.places import secrets_in, text_outside
from moorage.manifest.references import references
from moorage.messages import Message

_ROLLING = (kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_OLD = "keeps-old-value"

Regenerate = Sequence[str] | Mapping[str, str]


def due_secrets(regenerate: Regenerate, stored: Manifest) -> frozenset[str]:
    """Return the Secrets that get new values. A token does so only once, and a first install only notes it."""
    if not isinstance(regenerate, Mapping):
        return frozenset(regenerate)
    used = tokens_of(stored.charts)
    return frozenset(name for name, token in regenerate.items() if stored.charts and used.get(name) != token)


def tokens_after(regenerate: Regenerate, stored: Manifest, rendered: Manifest) -> tuple[tuple[str, str], ...]:
    tokens = tokens_of(stored.charts)
    if isinstance(regenerate, Mapping):
        own = {place.secret for place in generated_places(rendered.charts)} | tokens.keys()
        tokens |= {name: token for name, token in regenerate.items() if name in own}
    return tuple(sorted(tokens.items()))


def refuse_unknown(regenerate: Regenerate, manifests: Iterable[Manifest]) -> None:
    """Refuse a Secret into which no chart generates a value, unless its token has been used before."""
    charts = [chart for manifest in manifests for chart in manifest.charts]
    known = {place.secret for place in generated_places(charts)}
    used = tokens_of(charts) if isinstance(regenerate, Mapping) else {}
    for name in sorted(set(regenerate) - known - used.keys()):
        hint = did_you_mean(name, known) or (f"; those that have one are {', '.join(sorted(known))}" if known else "")
        raise InputError(f"cannot regenerate {name}: no chart generates a value into a Secret of that name{hint}")


def renewal_notes(stored: Manifest, manifest: Manifest, namespace: str, *, roll_on_config: bool) -> Iterator[str]:
    """Names each key that gets a new generated value, what restarts with it, and what keeps the old one."""
    renewed = renewed_places(manifest.charts)
    old, new = secrets_in(stored.definitions, namespace), secrets_in(manifest.definitions, namespace)
    before = {each.ref: each for each in stored.definitions}
    for (home, name), group in groupby(renewed, lambda place: place[:2]):
        places, secret = list(group), Ref(*kinds.SECRET, home, name)
        keys = ", ".join(place.key for place in places)
        verb = "is" if len(places) == 1 else "are"
        yield Message(f"Secret {name}: {keys} {verb} generated anew", "generated-anew", object=secret)
        values = [old[place] for place in places if len(old.get(place, "")) >= SHORTEST]
        for each in manifest.definitions:
            texts = [text_outside([each]), *(new[place] for place in secrets_in([each], namespace))]
            if any(value in text for value in values for text in texts):
                yield Message(f"{each.ref} still holds the old value of Secret {name}", _OLD, object=each.ref)
            if each.ref in before and _uses(each, secret, namespace):
                yield from _restart_notes(before[each.ref], each, name, roll_on_config)


def _uses(workload: Definition, secret: Ref, namespace: str) -> bool:
    if workload.ref.group_kind not in _ROLLING:
        return False
    targets = (each.target for each in references(workload))
    return any(target._replace(namespace=target.namespace or namespace) == secret for target in targets)


def _restart_notes(old: Definition, new: Definition, secret: str, roll_on_config: bool) -> Iterator[str]:
    is_marked = str(new.annotations.get("moorage.dev/roll-on-config")).lower() == "true"
    if roll_on_config or is_marked or dig(old.body, "spec", "template") != dig(new.body, "spec", "template"):
        yield Message(f"{new.ref} restarts with the new value of Secret {secret}", "restarts", object=new.ref)
    else:
        text = f"{new.ref} does not restart, so its pods may keep the old value of Secret {secret}"
        yield Message(text, _OLD, object=new.ref)
    if dig(new.body, "spec", "volumeClaimTemplates") or _has_claim(new):
        text = f"the volumes of {new.ref} keep what it stored of the old value, such as a database's password"
        yield Message(text, _OLD, object=new.ref)


def _has_claim(workload: Definition) -> bool:
    return any(each.target.kind == "PersistentVolumeClaim" for each in references(workload))
