"""Text that was made from a secret input: finding it by comparison, and masking it where it stands."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, mapping_at
from moorage.manifest.paths import children
from moorage.manifest.secrets import MASK, Span

KEY = "(key)"  # stands for the field's name where the text is itself a key
TEXT = ""  # stands for the field's name where the text is in no object, as in a chart's notes
SEPARATORS = frozenset(" \t\r\n,:/@.=-_;|\"'{}[]()\\")

_TOKEN = re.compile(r"\d\.\d+e[+-]\d+|[^\W_]+(?:=+(?=[\"']?(?:$|[\s,}])))?|.", re.DOTALL)
_LONG_WORD = re.compile(r"[^\W_]{3}")  # shorter words of two texts are often equal by chance
_SHORTEST_VALUE, _SHORTEST_PART = 4, 6  # of those that are searched for inside a line
_LABEL = re.compile(r"[^:=]+[:=]|\s*\w+ ")


class Derived(NamedTuple):
    """One line of a field's value, and the parts of it that depend on a secret input.

    The field is known by its name alone, so that this still holds after its object is renamed or moved.
    """

    key: str
    line: str
    spans: tuple[Span, ...]
    is_ordinary: bool = False  # the sources also have these words in the clear, so they are hidden only in this line


def tokens_in(text: str) -> list[str]:
    return _TOKEN.findall(text)


def secret_parts(derived: Iterable[Derived]) -> set[str]:
    """Returns the texts to hide wherever they are quoted."""
    return {each.line[start:end] for each in derived if not each.is_ordinary for start, end in each.spans}


def content_of(body: Json) -> Json:
    """Returns an object without the fields that say which object it is, since those are always shown."""
    metadata = {key: value for key, value in mapping_at(body, "metadata").items() if key not in ("name", "namespace")}
    return {key: value for key, value in body.items() if key not in ("apiVersion", "kind")} | {"metadata": metadata}


def _lines_in(value: Any, key: str = TEXT) -> Iterator[tuple[str, str]]:
    """Yields each line of each string and number in a JSON value, with the name of its field."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines_in(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _lines_in(item, key)
    else:
        yield from ((key, line) for line in _lines(value))


class Masks:
    """A growing set of derived lines, which masks them in the fields that they stand in."""

    def __init__(self, derived: Iterable[Derived] = ()) -> None:
        self._spans: defaultdict[str, dict[str, set[Span]]] = defaultdict(dict)
        self.add(derived)

    def __bool__(self) -> bool:
        return bool(self._spans)

    def add(self, derived: Iterable[Derived]) -> None:
        for key, line, spans, _ in derived:
            self._spans[key].setdefault(line, set()).update(spans)

    def applied(self, value: Any, key: str) -> Any:
        """Returns the JSON value of the field `key` with its derived parts masked."""
        if isinstance(value, dict):
            return {self.applied(name, KEY): self.applied(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.applied(item, key) for item in value)
        if not (known := self._spans.get(key)) or known.keys().isdisjoint(lines := _lines(value)):
            return value
        return "\n".join(_masked(line, known.get(line, ())) for line in lines)

    def carried_over(self, newer: Any, older: Any, key: str = TEXT) -> Iterator[Derived]:
        """Yields what another version of a value has where `newer` is masked, since that is most likely secret too."""
        if isinstance(newer, dict | list):
            known, items = children(newer), children(older)
            renamed = [name for name in known if isinstance(name, str) and self.applied(name, KEY) != name]
            for step, item in items.items():
                if step in known:
                    yield from self.carried_over(known[step], item, step if isinstance(step, str) else key)
                elif isinstance(step, str) and renamed:
                    yield from _found(KEY, step, lambda _: True)
                    yield from self.carried_over(known[renamed[0]], item, step)
            if isinstance(newer, list) and isinstance(older, list) and len(newer) != len(older):
                new, old = ([line for item in side for line in _lines(item)] for side in (newer, older))
                yield from self._carried_lines(key, new, old)
        else:
            yield from self._carried_lines(key, _lines(newer), _lines(older))

    def _carried_lines(self, key: str, newer: Sequence[str], older: Sequence[str]) -> Iterator[Derived]:
        known = self._spans.get(key, {})
        masked = {self.applied(line, key) for line in newer if line in known}
        if not masked or masked <= {self.applied(line, key) for line in older}:
            return
        harmless = {line for line in newer if line not in known}
        labels = set(map(_label, harmless)) - set(map(_label, masked)) - {""}
        shown = {token for line in masked for token in tokens_in(line.replace(MASK, " "))}
        for line in older:
            if line not in known and line not in harmless and _label(line) not in labels:
                yield from _found(key, line, lambda token: token not in shown)


class Comparison:
    """Finds what differs between a rendering and one that was given decoys in place of the secret inputs.

    Where the second has nothing to compare with, every word is derived that `clear` does not hold.
    """

    def __init__(self, secrets: Iterable[str], clear: Set[str]) -> None:
        self._secrets = "\n".join(secrets).casefold()
        own = set(tokens_in(self._secrets))
        self._clear = {token for token in clear if token.casefold() not in own} | SEPARATORS

    def derived(self, real: Any, decoy: Any) -> Iterator[Derived]:
        for each in self._differing(real, decoy, TEXT):
            parts = (token for start, end in each.spans for token in tokens_in(each.line[start:end]))
            yield each._replace(is_ordinary=self._clear.issuperset(parts))

    def is_in_secrets(self, token: str) -> bool:
        return token.casefold() in self._secrets

    def _differing(self, real: Any, decoy: Any, key: str) -> Iterator[Derived]:
        if real == decoy:
            return
        if isinstance(real, dict):
            for name, item in real.items():
                if name not in mapping_at(decoy):
                    yield from _found(KEY, name, self._is_unknown)
                yield from self._differing(item, mapping_at(decoy).get(name), name)
        elif isinstance(real, list):
            for item, other in _paired(real, decoy if isinstance(decoy, list) else []):
                yield from self._differing(item, other, key)
        elif others := _lines(decoy):
            yield from self._differing_lines(key, _lines(real), others)
        else:
            for line in _lines(real):
                yield from _found(key, line, self._is_unknown)

    def _differing_lines(self, key: str, real: list[str], decoy: list[str]) -> Iterator[Derived]:
        in_decoy, seen = set(decoy), {token for line in decoy for token in tokens_in(line)} | {" "}
        for index in _between_common_ends(real, decoy):
            line, tokens = real[index], tokens_in(real[index])
            if line in in_decoy and not all(map(self._may_be_chance, tokens)):
                continue
            others = tokens_in(decoy[index]) if len(real) == len(decoy) else []
            if spans := _spans(tokens, self._differing_tokens(tokens, others, seen)):
                yield Derived(key, line, spans)

    def _differing_tokens(self, tokens: list[str], others: list[str], seen: Set[str]) -> list[bool]:
        """Compares two lines by position if it can, or else the first with all tokens `seen` in the decoy's field."""
        if len(tokens) == len(others):
            return [token != other for token, other in zip(tokens, others, strict=True)]
        middle = _between_common_ends(tokens, others)
        return [
            index in middle and (token not in seen or (token not in SEPARATORS and self._may_be_chance(token)))
            for index, token in enumerate(tokens)
        ]

    def _may_be_chance(self, token: str) -> bool:
        """Whether a token could be secret although the decoys gave it too, in another place."""
        return not _LONG_WORD.match(token) or self.is_in_secrets(token)

    def _is_unknown(self, token: str) -> bool:
        return token not in self._clear


def is_within(secret: str, text: str) -> bool:
    """Whether a text is the secret, or holds it other than by chance."""
    return secret == text or (len(secret) >= _SHORTEST_PART and secret in text)


def spelled(definitions: Iterable[Definition], values: Set[str]) -> set[Derived]:
    """Finds the lines that spell one of these values or a long word of one, where nothing better is known."""
    if not values:
        return set()
    words = {token for value in values for token in tokens_in(value.casefold())}
    signs = {word for word in words if len(word) >= _SHORTEST_PART}
    signs |= {value.casefold() for value in values if len(value) >= _SHORTEST_VALUE}
    found = set[Derived]()
    for key, line in _lines_of(definitions):
        if line in values or not signs.isdisjoint(tokens_in(line.casefold())):
            hidden = _found(key, line, lambda token: token.casefold() in words)
            found.update(each._replace(is_ordinary=True) for each in hidden)
    return found


def kept_by_edit(derived: Set[Derived], before: Iterable[Definition], after: Iterable[Definition]) -> set[Derived]:
    """Finds the lines that an edit has made and that keep a derived word, such as an image with a new tag."""
    if not derived:
        return set()
    old, new, words = _lines_of(before), _lines_of(after), defaultdict[str, set[str]](set)
    for key, line, spans, _ in derived:
        if (key, line) not in new:
            words[key].update({token for start, end in spans for token in tokens_in(line[start:end])} - SEPARATORS)
    kept = ((key, line) for key, line in new - old if not words[key].isdisjoint(tokens_in(line)))
    return {Derived(key, line, ((0, len(line)),)) for key, line in kept}


def carried_over(derived: Iterable[Derived], newer: Iterable[Definition], older: Iterable[Definition]) -> set[Derived]:
    """Finds what older versions of the objects hold in the fields that are derived in the newer ones."""
    masks, bodies = Masks(derived), {(each.ref.kind, each.ref.name): each.body for each in newer}
    pairs = ((bodies.get((each.ref.kind, each.ref.name)), each.body) for each in older)
    return {each for new, old in pairs if new and new != old for each in masks.carried_over(new, old)}


def paired_objects(
    real: Sequence[Definition], decoys: Sequence[Definition]
) -> Iterator[tuple[Definition, Json | None]]:
    """Pairs objects by their names. Those whose names are generated or derived go by their order in a file."""
    named, renamed = defaultdict[object, list[Json]](list), defaultdict[object, list[Json]](list)
    refs = {each.ref for each in real}
    for each in decoys:
        (named[each.ref] if each.ref in refs else renamed[each.origin]).append(each.body)
    for each in real:
        candidates = named[each.ref] or renamed[each.origin]
        yield each, candidates.pop(0) if candidates else None


def _lines_of(definitions: Iterable[Definition]) -> set[tuple[str, str]]:
    bodies = (content_of(each.body) for each in definitions if each.ref.group_kind != kinds.CRD)
    return {line for body in bodies for line in _lines_in(body)}


def _paired(items: list[Any], others: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs each item with the other list's in its position, of its name, or equal to it, or else with None."""
    if len(items) == len(others):
        yield from zip(items, others, strict=True)
        return
    by_name = children(others)
    for step, item in children(items).items():
        if not isinstance(step, int):
            yield item, by_name.get(step)
        elif item not in others or not _LONG_WORD.search(str(item)):
            yield item, None


def _lines(value: Any) -> list[str]:
    is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    return str(value).split("\n") if is_scalar else []


def _between_common_ends(one: Sequence[str], other: Sequence[str]) -> range:
    """Returns the positions in `one` that lie between the start and the end that both have."""
    return range(_common_start(one, other), len(one) - _common_start(one[::-1], other[::-1]))


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _label(line: str) -> str:
    """Returns the start of a line that names its setting, such as `level:`."""
    return found[0] if (found := _LABEL.match(line)) else ""


def _found(key: str, line: str, is_derived: Callable[[str], bool]) -> Iterator[Derived]:
    tokens = tokens_in(line)
    if spans := _spans(tokens, [token not in SEPARATORS and is_derived(token) for token in tokens]):
        yield Derived(key, line, spans)


def _spans(tokens: Sequence[str], are_derived: Sequence[bool]) -> tuple[Span, ...]:
    """Joins the derived tokens that have no long word between them."""
    spans: list[Span] = []
    start, is_open = 0, False
    for token, is_derived in zip(tokens, are_derived, strict=True):
        if is_derived:
            spans.append((spans.pop()[0] if is_open else start, start + len(token)))
        is_open = is_derived or (is_open and not _LONG_WORD.match(token))
        start += len(token)
    return tuple(spans)


def _masked(line: str, spans: Iterable[Span]) -> str:
    pieces, done = list[str](), 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces.append(line[done:start])
        done = max(done, end)
    return MASK.join([*pieces, line[done:]])
