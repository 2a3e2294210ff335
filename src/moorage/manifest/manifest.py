"""The immutable set of objects that everything else works on."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Json
from moorage.manifest.derived import Derived, kept_by_edit, secret_parts
from moorage.manifest.normalise import normalised
from moorage.manifest.order import distinct
from moorage.manifest.shape import as_json, checked, copied, objects_in, rewrapped, unwrapped
from moorage.messages import Message, as_message

Transform = Callable[[Json], Json | None]


@dataclass(frozen=True)
class SetTransform:
    """A transform whose effect on one object depends on what else the manifest holds."""

    over: Callable[[Sequence[Definition]], Transform]

    def __call__(self, body: Json) -> Json | None:
        return self.over([checked(body)])(body)


class Manifest:
    """An immutable set of Kubernetes objects, normalised and in canonical order.

    Lists are flattened, `status` and server-set metadata dropped, and equal copies collapsed. An object without
    an API version, kind or name, or defined twice differently, is an InputError. Iterating yields copies, as dicts.
    """

    __slots__ = ("_charts", "_decrypted", "_definitions", "_derived", "_empty_sources", "_warnings")

    def __init__(
        self,
        objects: Iterable[Json | Definition] = (),
        *,
        warnings: Iterable[str] = (),
        empty_sources: Iterable[str] = (),
        charts: Iterable[Chart] = (),
        decrypted: Iterable[str] = (),
        derived: Iterable[Derived] = (),
    ) -> None:
        noted, empty, rendered = list(map(as_message, warnings)), list(empty_sources), list(charts)
        self._decrypted, self._derived = frozenset(decrypted), frozenset(derived)
        if isinstance(objects, Manifest):
            self._decrypted |= objects.decrypted
            self._derived |= objects.derived
            noted += objects.warnings
            empty += objects.empty_sources
            rendered += objects.charts
        self._definitions = tuple(distinct(normalised(each, noted.append) for each in _definitions_of(objects)))
        self._warnings = tuple(dict.fromkeys(noted))
        self._empty_sources = tuple(dict.fromkeys(empty))
        self._charts = tuple(dict.fromkeys(rendered))

    @property
    def definitions(self) -> tuple[Definition, ...]:
        """Internal: the objects with their origins. Their bodies are shared and must not be changed."""
        return self._definitions

    @property
    def warnings(self) -> tuple[Message, ...]:
        """What was doubtful in the input."""
        return self._warnings

    @property
    def empty_sources(self) -> tuple[str, ...]:
        """The named sources that yielded no objects. While there is one, pruning needs `allow_empty`."""
        return self._empty_sources

    @property
    def charts(self) -> tuple[Chart, ...]:
        """The Helm charts among its sources."""
        return self._charts

    @property
    def decrypted(self) -> frozenset[str]:
        """Internal: the values that were encrypted in its sources. They are hidden wherever they land."""
        return self._decrypted

    @property
    def derived(self) -> frozenset[Derived]:
        """Internal: the lines of its objects that were made from those values, or from a Secret that was looked up."""
        return self._derived

    @property
    def hidden(self) -> frozenset[str]:
        """Internal: the texts of both kinds that no message may quote."""
        return self._decrypted | secret_parts(self._derived)

    def with_definitions(
        self, definitions: Iterable[Definition], *, warnings: Iterable[str] = (), charts: Sequence[Chart] = ()
    ) -> "Manifest":
        """Internal: other objects, with all that is known about this manifest's input."""
        return Manifest(
            definitions,
            warnings=(*self._warnings, *warnings),
            empty_sources=self._empty_sources,
            charts=charts or self._charts,
            decrypted=self._decrypted,
            derived=self._derived,
        )

    def append(self, *others: "Manifest | Iterable[Json] | Json") -> "Manifest":
        """A manifest that also holds these manifests' objects, or these objects."""
        groups = ([other] if isinstance(other, dict) else other for other in others)
        parts = [self, *(group if isinstance(group, Manifest) else Manifest(group) for group in groups)]
        return Manifest(
            (definition for part in parts for definition in part.definitions),
            warnings=(warning for part in parts for warning in part.warnings),
            empty_sources=(name for part in parts for name in part.empty_sources),
            charts=(chart for part in parts for chart in part.charts),
            decrypted=(value for part in parts for value in part.decrypted),
            derived=(line for part in parts for line in part.derived),
        )

    def filter(self, *predicates: Callable[[Json], object]) -> "Manifest":
        """A manifest of the objects that pass every predicate. A predicate must not change its argument."""
        kept = (each for each in self._definitions if all(passes(unwrapped(each).body) for passes in predicates))
        return self.with_definitions(kept)

    def transform(self, *transforms: Transform) -> "Manifest":
        """A manifest with each transform applied to every object, one transform after another.

        A transform gets a private copy of the object, and either changes it or returns a new one.
        """
        manifest = self
        for transform in transforms:
            if isinstance(transform, SetTransform):
                transform = transform.over([unwrapped(each) for each in manifest.definitions])
            change = partial(_transformed, transform)
            manifest = manifest.with_definitions(rewrapped(each, change) for each in manifest.definitions)
        kept = kept_by_edit(self._derived, self._definitions, manifest.definitions)
        return Manifest(manifest, derived=kept) if kept else manifest

    def __add__(self, other: "Manifest") -> "Manifest":
        return self.append(other) if isinstance(other, Manifest) else NotImplemented

    def __iter__(self) -> Iterator[Json]:
        return (copied(definition.body) for definition in self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Manifest):
            return NotImplemented
        return [each.body for each in self._definitions] == [each.body for each in other._definitions]

    def __hash__(self) -> int:
        return hash(tuple(each.ref for each in self._definitions))

    def __repr__(self) -> str:
        return f"<Manifest of {len(self)} object{'' if len(self) == 1 else 's'}>"


def _definitions_of(objects: Iterable[Json | Definition]) -> Iterator[Definition]:
    if isinstance(objects, str | bytes | Mapping) or not isinstance(objects, Iterable):
        raise InputError("a Manifest is made from a list of objects; to read files, use moorage.load")
    for each in objects.definitions if isinstance(objects, Manifest) else objects:
        if isinstance(each, Definition):
            yield each
        else:
            yield from objects_in(as_json(each))


def _transformed(transform: Transform, definition: Definition) -> Definition:
    if definition.ref.group == kinds.INSTRUCTIONS:  # a label added to a Dependency could move it into a flow
        return definition
    body = copied(definition.body)
    returned = transform(body)
    if not isinstance(returned, Mapping | None):
        raise InputError(f"a transform returned {type(returned).__name__} for {definition!r}; expected a dict or None")
    return checked(as_json(body if returned is None else returned, definition.origin), definition.origin)
