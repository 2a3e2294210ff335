"""Where a release's generated values are to be found: in its revisions, and in the cluster."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from moorage.manifest import kinds
from moorage.manifest.calls import Place
from moorage.manifest.chart import hook_name
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.places import Secrets, secrets_in
from moorage.manifest.renames import Renames


@dataclass(frozen=True, repr=False)
class Earlier:
    """A deployed revision wins over the live Secrets, since a hand edit is drift. After a failed one, they win."""

    namespace: str
    stored: Manifest  # the latest revision, or what a delete has left
    is_deployed: bool
    read: Callable[[Ref], Definition | None]  # gets a live object, and blocks meanwhile
    read_older: Callable[[], Sequence[Definition]]  # likewise the Secrets of all revisions, the oldest first
    regenerate: Collection[str] = ()  # the names of the Secrets that are to get new values

    def secrets(self, places: Collection[Place]) -> Secrets:
        """The values of the Secrets that have these keys. The cluster is asked only where it may have a say."""
        doubtful = {place[:2] for place in places if not self.is_deployed or place not in self._settled}
        lives = (self.read(Ref(*kinds.SECRET, *secret)) for secret in sorted(doubtful))
        found = self._stored | secrets_in(filter(None, lives), self.namespace)
        found |= self._settled if self.is_deployed else {}
        if not found.keys() >= set(places):  # a revision may have dropped the key or its Secret, and left the volume
            found = secrets_in(self.read_older(), self.namespace) | found
        return {place: found[place] for place in places if place in found}

    def with_renames(self, renames: Renames) -> "Earlier":
        """Returns this as if the stored Secrets had their new names already."""
        definitions = []
        for each in self.stored.definitions:
            new = renames.get((each.ref.namespace or self.namespace, each.ref.name))
            if new and each.ref.group_kind == kinds.SECRET:
                metadata = each.body["metadata"] | {"namespace": new[0], "name": new[1]}
                each = Definition.of(each.body | {"metadata": metadata})
            definitions.append(each)
        return replace(self, stored=Manifest(definitions, charts=self.stored.charts))

    @property
    def places(self) -> Collection[Place]:
        """The keys of the stored Secrets."""
        return self._stored.keys()

    def is_stored(self, place: Place, value: str) -> bool:
        return self._stored.get(place) == value

    def objects(self, definitions: Iterable[Definition]) -> Iterator[Definition]:
        """The stored and the live forms of these objects."""
        for each in definitions:
            yield from (stored for stored in self.stored.definitions if stored.ref == each.ref)
            if live := self.read(each.ref._replace(namespace=each.ref.namespace or self.namespace)):
                yield live

    @property
    def regenerated(self) -> set[tuple[str, str]]:
        """The namespace and the name of each of the release's own Secrets that is to get new values."""
        return {place[:2] for place in self._stored if place.secret in self.regenerate}

    @cached_property
    def _stored(self) -> Secrets:
        return secrets_in(self.stored.definitions, self.namespace)

    @cached_property
    def _settled(self) -> Secrets:
        """Helm and earlier versions stored a new value for an install hook at each upgrade, and never deployed it."""
        if all(chart.generated for chart in self.stored.charts):
            return self._stored
        return secrets_in((each for each in self.stored.definitions if not hook_name(each)), self.namespace)
