"""Objects that a controller reads from its cluster: the repository's own, then those given, then the live ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, GroupKind, Json, Ref

T = TypeVar("T")


class Live(Protocol):
    """The cluster's objects."""

    def get(self, ref: Ref) -> Definition | None: ...

    def all_of(self, kind: GroupKind, namespace: str | None, selector: str) -> list[Definition]: ...


class Input(NamedTuple):
    definition: Definition
    decrypted: frozenset[str] = frozenset()  # the values to hide that may have gone into it
    release: Ref | None = None  # the controller's object that it was rendered for


class Known:
    """The objects that the repository's releases have given so far, for one cluster."""

    def __init__(self, objects: Iterable[Input] = ()) -> None:
        self.by_kind: dict[GroupKind, dict[Ref, Input]] = {}
        self.add(objects)

    def add(self, objects: Iterable[Input]) -> None:
        for each in objects:
            self.by_kind.setdefault(each.definition.ref.group_kind, {})[each.definition.ref] = each

    def of(self, kind: GroupKind) -> Mapping[Ref, Input]:
        return self.by_kind.get(kind, {})

    def crds(self, but_for: Ref) -> list[Json]:
        return [each.definition.body for each in self.of(kinds.CRD).values() if each.release != but_for]


class Inputs:
    """The inputs of one translation. It notes each question, since a release that is read later may answer it anew."""

    def __init__(self, known: Known, given: Known, live: Live | None) -> None:
        self.known, self._given, self._live = known, given, live
        self._answers: list[tuple[Callable[[Known], Any], Any]] = []
        self.decrypted: set[str] = set()
        self.sought: set[str] = set()  # the kinds of which another release could still give an input

    @property
    def is_live(self) -> bool:
        """Whether a cluster is asked, so that an object which is not found is known to be absent."""
        return self._live is not None

    def find(self, ref: Ref) -> Definition | None:
        self.note(lambda known: _bodies(each for each in [known.of(ref.group_kind).get(ref)] if each))
        # The controller's own Deployment is looked for too, but a chart that makes it also makes CRDs.
        if ref not in self.known.of(ref.group_kind) and ref.group_kind != kinds.DEPLOYMENT:
            self.sought.add(ref.kind)
        if found := self.known.of(ref.group_kind).get(ref) or self._given.of(ref.group_kind).get(ref):
            self.decrypted |= values_within(found.definition, found.decrypted)
            return found.definition
        return self._live.get(ref) if self._live else None

    def all_of(self, kind: GroupKind, namespace: str | None = None, selector: str = "") -> list[Definition]:
        """Every object of a kind, by name. The label selector only narrows what the cluster is asked for."""

        def among(known: Known) -> dict[Ref, Input]:
            return {ref: each for ref, each in known.of(kind).items() if namespace in (None, ref.namespace)}

        self.sought.add(kind[1])
        self.note(lambda known: _bodies(among(known).values()))
        live = self._live.all_of(kind, namespace, selector) if self._live else []
        found = {each.ref: Input(each) for each in live} | among(self._given) | among(self.known)
        self.decrypted.update(*(values_within(each.definition, each.decrypted) for each in found.values()))
        return [found[ref].definition for ref in sorted(found)]

    def note(self, question: Callable[[Known], T]) -> T:
        """Answers a question about the repository's objects. If the answer changes, the translation is repeated."""
        self._answers.append((question, answer := question(self.known)))
        return answer

    def hold_in(self, known: Known) -> bool:
        return all(question(known) == answer for question, answer in self._answers)


def values_within(definition: Definition, values: frozenset[str]) -> frozenset[str]:
    """The values that went into this object. A release's record holds its values to hide, so it must get no others."""
    text = msgspec.json.encode(definition.body) if values else b""
    return frozenset(each for each in values if msgspec.json.encode(each.strip())[1:-1] in text)


def _bodies(found: Iterable[Input]) -> dict[Ref, Json]:
    return {each.definition.ref: each.definition.body for each in found}
