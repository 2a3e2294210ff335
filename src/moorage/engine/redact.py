"""Keeping secret values out of everything that is shown: server errors, statuses, events, logs and diffs."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from ahocorasick_rs import BytesAhoCorasick, Implementation

from moorage.engine.results import Change, Outcome
from moorage.errors import InputError
from moorage.graph.model import Graph, Node
from moorage.manifest import kinds
from moorage.manifest.chart import calls_of
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.manifest.derived import TEXT, Derived, Masks, secret_parts, spelled
from moorage.manifest.manifest import Manifest
from moorage.manifest.paths import parse_path
from moorage.manifest.secrets import Finder, Span, hide, masked, values_of, words
from moorage.manifest.shape import unwrapped
from moorage.messages import Message

SHORTEST = 6  # anything shorter is also an ordinary word or number, so it is hidden only where it must be meant
SHORTEST_WORD = 4
MOST_CACHED = 10_000
HEAD = 16  # bytes of each value that go into an automaton, which needs dozens of times the memory of its patterns

# A gap where these stood would garble ordinary text, and so give the value away.
_ORDINARY = re.compile(
    rb"(?i)true|false|enabled?|disabled?|default|localhost|127\.0\.0\.1|0\.0\.0\.0|password|secret|hidden"
    rb"|-----(BEGIN|END) [A-Z0-9 ]+-----|\W*"
)
_WORD = re.compile(rb"[A-Za-z][a-z]{,10}|[A-Z]{,11}|[\d.]{,7}[A-Za-z]{,2}")
_SENSITIVE = re.compile(rb"(?i)pass|pwd|pin\b|secret|token|key|auth|cred|salt")
_SETTING = re.compile(rb"""(?:export |- )?["']?([\w.-]+)["']?\s*(?::(?!//)|=(?=[^=]))\s*(.*)""")
_QUOTED = re.compile(rb"""(["'])(.*)\1[,;]?(?:\s+#.*)?""")
_PASSWORD = re.compile(rb"://[^\s:/@]*:([^\s/]+)@|(?i:password|pwd|token|secret|key)=([^\s&;\"']+)")


class Redactor:
    """Hides secret values by their spelling in any text, and what was derived from them in the fields that hold it.

    A redactor only ever learns: after a rotation or a rollback, the earlier values are still in logs and statuses.
    """

    def __init__(self) -> None:
        self._secrets: defaultdict[Ref, set[bytes]] = defaultdict(set)
        self._decrypted: set[str] = set()
        self._masks = Masks()
        self._unread: list[bytes] = []
        self._index = _Index()
        self._short: tuple[Finder, ...] = ()
        # A user name such as `postgres` also names objects, and a gap in those names would only give it away.
        self._names: set[str] = set()
        self._cached = lru_cache(MOST_CACHED)(self._hidden)  # the objects of a release repeat each other's strings

    def learn(self, bodies: Iterable[Json]) -> None:
        """Notes the values of the Secrets among these objects, and the names of all."""
        self._cached.cache_clear()
        for body in bodies:
            ref = Ref.of(body)
            if ref.group == kinds.INSTRUCTIONS:
                self.learn(_wrapped_secrets(body))
            self._names.update((body["apiVersion"], ref.kind, *ref[2:], *f"{ref.namespace}-{ref.name}".split("-")))
            if ref.group_kind == kinds.SECRET and (new := set(values_of(body)) - self._secrets[ref]):
                self._secrets[ref] |= new
                self._unread += new

    def learn_manifest(self, manifest: Manifest) -> None:
        self.learn_stored(manifest.definitions, manifest.decrypted, manifest.derived)
        self.learn_decrypted(text for call in calls_of(manifest.charts) if call.places for text in call.parts.values())

    def learn_stored(
        self, definitions: Sequence[Definition], decrypted: Collection[str], derived: Collection[Derived]
    ) -> None:
        """Notes all that is known of these objects. An older revision has `decrypted` values, but nothing `derived`."""
        self.learn(unwrapped(definition).body for definition in definitions)
        self.learn_decrypted(decrypted)
        self.learn_derived(derived or spelled(definitions, set(decrypted)))

    def learn_derived(self, derived: Collection[Derived]) -> None:
        self._masks.add(derived)
        self.learn_decrypted(secret_parts(derived))

    def learn_decrypted(self, values: Iterable[str]) -> None:
        """Notes values that are known to be secret, so that a message hides even a short one where it is a word."""
        if new := set(values) - self._decrypted - {""}:
            self._cached.cache_clear()
            self._decrypted |= new
            self._unread += (value.encode(errors="replace") for value in new)
            short = (value.encode() for value in self._decrypted if SHORTEST_WORD <= len(value) < SHORTEST)
            self._short = (words(value for value in short if not _ORDINARY.fullmatch(value)),)

    def text(self, text: str, about: Ref | None = None) -> str:
        """Redacts a message. In one `about` a Secret, even that Secret's short and ordinary values are hidden."""
        if isinstance(text, Message):
            return text.changed(lambda each: self.text(each, about))
        text = self._masks.applied(text, TEXT)
        if about is None or about not in self._secrets:
            return self._hidden(text, *self._short)
        own = (value.strip() for value in self._secrets[about])
        slight = words(value for value in own if not _is_distinctive(value) or self._is_name(value))
        return self._hidden(text, slight, *self._short)

    def value(self, value: Any, key: str = TEXT) -> Any:
        """Redacts the JSON value of the field `key`, and the keys in it. What is unchanged is shared.

        A short value is hidden only where it is known to stand, since an image's tag or a port may equal it.
        """
        if not (self._secrets or self._decrypted or self._masks):
            return value
        changed = _with_strings(self._masks.applied(value, key) if self._masks else value, self._cached)
        return value if changed == value else changed

    def change(self, change: Change) -> Change:
        """Redacts both sides. What a derived value replaces is hidden too, whoever wrote it."""
        if not self._masks:
            return Change(self.text(change.path), self.value(change.before), self.value(change.after), change.manager)
        key = _last_key(change.path)
        before = Masks(self._masks.carried_over(change.after, change.before, key)).applied(change.before, key)
        return Change(self.text(change.path), self.value(before, key), self.value(change.after, key), change.manager)

    def outcome(self, outcome: Outcome) -> Outcome:
        if not (outcome.reason or outcome.changes or outcome.notes or outcome.details):
            return outcome
        text, value, ref = self.text, self.value, outcome.ref
        return msgspec.structs.replace(
            outcome,
            reason=text(outcome.reason, ref),
            changes=tuple(map(self.change, outcome.changes)),
            notes=tuple(text(note, ref) for note in outcome.notes),
            details=tuple(map(text, outcome.details)),
            rules=outcome.rules and value(outcome.rules),
        )

    def definition(self, definition: Definition) -> Definition:
        """Redacts an object, except for the fields that say which object it is."""
        body, metadata = self.value(masked(definition.body)), definition.body["metadata"]
        if body is definition.body:
            return definition
        identity = {key: metadata[key] for key in ("name", "namespace") if key in metadata}
        kind = {key: definition.body[key] for key in ("apiVersion", "kind")}
        return replace(definition, body=body | kind | {"metadata": mapping_at(body, "metadata") | identity})

    def graph(self, graph: Graph) -> Graph:
        """Redacts the definitions at a graph's nodes. CRDs are large, and so are searched only for what is derived."""

        def redacted(node: Node) -> Node:
            if not node.definition or (node.id.group_kind == kinds.CRD and not self._masks):
                return node
            return replace(node, definition=self.definition(node.definition))

        return replace(graph, nodes={ref: redacted(node) for ref, node in graph.nodes.items()})

    def _hidden(self, text: str, *finders: Finder) -> str:
        if not text or not (self._secrets or self._decrypted):
            return text
        if self._unread:
            self._index.add(part for value in self._unread for part in _parts(value) if _is_distinctive(part))
            self._unread = []
        return hide(text, self._find, *finders)

    def _find(self, data: bytes) -> Iterator[Span]:
        return ((start, end) for start, end in self._index.find(data) if not self._is_name(data[start:end]))

    def _is_name(self, value: bytes) -> bool:
        return value.decode(errors="replace") in self._names


def looks_secret(setting: str) -> bool:
    """Whether a setting's name or its text is that of a password, a token or a key."""
    return bool(_SENSITIVE.search(setting.encode()) or _PASSWORD.search(setting.encode()))


class _Index:
    """A growing set of strings to search for.

    An automaton cannot grow, so there are several, each less than half the size of the one before.
    """

    def __init__(self) -> None:
        self._values: set[bytes] = set()
        self._lengths: dict[bytes, set[int]] = {}
        self._automata: list[tuple[list[bytes], BytesAhoCorasick]] = []

    def add(self, values: Iterable[bytes]) -> None:
        heads = []
        for value in values:
            self._values.add(value)
            if (head := value[:HEAD]) not in self._lengths:
                heads.append(head)
            self._lengths.setdefault(head, set()).add(len(value))
        while self._automata and len(self._automata[-1][0]) <= 2 * len(heads):
            heads += self._automata.pop()[0]
        if heads:
            self._automata.append((heads, BytesAhoCorasick(heads, implementation=Implementation.ContiguousNFA)))

    def find(self, data: bytes) -> Iterator[Span]:
        for heads, automaton in self._automata:
            for which, start, _ in automaton.find_matches_as_indexes(data, overlapping=True):
                for length in self._lengths[heads[which]]:
                    if start + length <= len(data) and data[start : start + length] in self._values:
                        yield start, start + length


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    changed: Any
    match value:
        case str():
            changed = change(value)
        case dict():
            changed = {change(key): _with_strings(item, change) for key, item in value.items()}
        case list() | tuple():
            changed = type(value)(_with_strings(item, change) for item in value)
        case _:
            return value
    return value if changed == value else changed


def _last_key(path: str) -> str:
    with suppress(InputError):  # the path of a whole object is empty
        return next(step for step in reversed(parse_path(path)) if isinstance(step, str))
    return TEXT


def _wrapped_secrets(wrapper: Json) -> Iterator[Json]:
    for key, value in wrapper.items():
        if isinstance(value, dict) and "Secret" in (key.title(), value.get("kind")):
            yield value | {"apiVersion": "v1", "kind": "Secret", "metadata": mapping_at(value, "metadata")}


def _is_distinctive(value: bytes) -> bool:
    return len(value) >= SHORTEST and not _ORDINARY.fullmatch(value)


def _parts(value: bytes) -> Iterator[bytes]:
    """The value, and what a program that reads it may show on its own."""
    yield (value := value.strip())
    for found in _PASSWORD.finditer(value):
        yield from (password := found[1] or found[2], unquote_to_bytes(password))
    if value.startswith((b"{", b"[")):
        with suppress(ValueError, RecursionError):
            yield from _leaves(b"", msgspec.json.decode(value))
    for line in map(bytes.strip, value.splitlines()):
        if not (setting := _SETTING.fullmatch(line)):
            yield line
            continue
        key, text = setting[1], quoted[2] if (quoted := _QUOTED.fullmatch(setting[2])) else setting[2]
        if _is_distinctive(text) or (_SENSITIVE.search(key) and not _ORDINARY.fullmatch(text)):
            yield line
        if _is_private(key, text):
            yield from (text, text.partition(b" #")[0].strip())


def _leaves(key: bytes, value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(name.encode(), item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(key, item)
    elif isinstance(value, str) and _is_private(key, value.encode()):
        yield from _parts(value.encode())


def _is_private(key: bytes, value: bytes) -> bool:
    """Whether a setting is more than the likes of `level: warning`."""
    return bool(_SENSITIVE.search(key)) or not _WORD.fullmatch(value)
