"""The observed state: all that planning knows of the cluster."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from moorage.engine.plan.model import Resize
from moorage.engine.ssa.ownership import uid_of
from moorage.engine.ssa.request import Desired
from moorage.engine.ssa.takeover import Takeover
from moorage.graph.bundle import Bundle
from moorage.kube.refusals import Refusal
from moorage.manifest.definition import Definition, Json, Ref, mappings_at
from moorage.manifest.references import references

OWNER_DEPTH = 8  # owner references may form a cycle


@dataclass(frozen=True)
class LiveObjects:
    """The objects that exist, and why others could not be read. The rest are confirmed absent."""

    found: dict[Ref, Json] = field(default_factory=dict)
    unread: dict[Ref, Refusal] = field(default_factory=dict)


def owner_references(live: Json) -> list[Json]:
    return mappings_at(live, "metadata", "ownerReferences")


def used_by(pod: Json) -> set[Ref]:
    return {reference.target for reference in references(Definition.of(pod))}


@dataclass(frozen=True)
class Dependants:
    """The objects that a deletion could take with it, and the pods that use what it deletes."""

    owned: Sequence[Json] = ()  # the members, and whatever holds data, that have an owner
    pods: Sequence[Json] = ()  # the running pods that use something which is to go
    owners: Mapping[str, Json | None] = field(default_factory=dict)  # their owners by UID; None if gone

    def owned_by(self, live: Json) -> Sequence[Json]:
        """Return the objects that the garbage collector would delete with this one, directly or not."""
        return self._by_owner.get(uid_of(live), ())

    def users_of(self, ref: Ref) -> Sequence[Json]:
        return self._by_used.get(ref, ())

    def ancestors(self, live: Json, depth: int = 0) -> Iterator[Json]:
        """Yield the object's owner references, then those of its owners, and so on."""
        if depth >= OWNER_DEPTH:
            return
        for reference in owner_references(live):
            yield reference
            if owner := self.owners.get(reference["uid"]):
                yield from self.ancestors(owner, depth + 1)

    @cached_property
    def _by_owner(self) -> Mapping[str, list[Json]]:
        index = defaultdict(list)
        for item in self.owned:
            for reference in self.ancestors(item):
                index[reference["uid"]].append(item)
        return index

    @cached_property
    def _by_used(self) -> Mapping[Ref, list[Json]]:
        index = defaultdict(list)
        for pod in self.pods:
            for ref in used_by(pod):
                index[ref].append(pod)
        return index


@dataclass(frozen=True)
class Contents:
    """What a Namespace or a CRD holds, as metadata."""

    items: Sequence[Json] = ()
    owners: Mapping[str, Json | None] = field(default_factory=dict)
    borrowers: Sequence[str] = ()  # the other releases that define it, as namespace/name
    unknown: str = ""  # why one of these could not be found out


@dataclass(frozen=True)
class DryRun:
    """What the server made of an update."""

    desired: Desired  # as it was tried, which may be with `replicas` left to an autoscaler
    live: Json | None
    after: Json | None = None
    takeover: Takeover | None = None
    refusal: Refusal | None = None
    # The next fields are set if the object can only be brought to its definition by replacing it.
    successor: Refusal | None = None  # the refusal of the new object, or of growing its claims
    dependants: Dependants = field(default_factory=Dependants)
    resizes: tuple[Resize, ...] = ()


@dataclass(frozen=True)
class Observed:
    live: LiveObjects = field(default_factory=LiveObjects)
    dry_runs: Mapping[Ref, DryRun] = field(default_factory=dict)  # for the objects whose conformance was in doubt
    refusals: Mapping[Ref, Refusal] = field(default_factory=dict)  # for the creates and deletes that were dry-run
    dependants: Dependants = field(default_factory=Dependants)
    contents: Mapping[Ref, Contents] = field(default_factory=dict)
    previous: Bundle | None = None  # the definitions that are being replaced
    lazy_classes: frozenset[str] | None = frozenset()
    namespace: Literal["present", "missing", "terminating"] = "present"  # the state of the release's namespace
    missing_namespaces: Set[str] = frozenset()  # the run's own and defined namespaces that do not exist
    has_content: bool = False  # the record holds these very definitions, intact
