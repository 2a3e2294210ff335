"""The loop that renders a release, finds its children in the output, and goes on."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from moorage.errors import InputError, first_few
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.schema import MAX_RELEASES
from moorage.sources.project.sources import LockFile
from moorage.sources.render.capabilities import AT_ONCE
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.given import without_values
from moorage.sources.render.mentions import may_mention
from moorage.sources.render.traced import render_untraced
from moorage.sources.repositories.inputs import Input, Inputs, Known, Live, values_within
from moorage.sources.repositories.mirrors import MirroredFetcher
from moorage.sources.repositories.translator import Child, Reading, Translation, Translator
from moorage.sources.repositories.worktree import WorkTree
from moorage.sources.threads import map_in_threads

MAX_PARTS = 5 * MAX_RELEASES
MAX_DEPTH = 20  # of parents
MAX_PASSES = 20  # a chain of releases, each of which gives the next an input, takes a pass for each

Key = tuple[str, Ref]  # a controller's object, after the cluster that holds it
_IS_NAMESPACED = is_namespaced_offline(())


@dataclass(eq=False)
class Part:
    """A controller's object, and what came of it."""

    child: Child
    parent: "Part | None" = None
    cluster: str = ""  # the destination that holds the object
    decrypted: frozenset[str] = frozenset()
    translation: Translation | None = None  # None if it only generates objects, or has an error
    objects: Sequence[Definition] = ()
    placed_objects: Sequence[Definition] = ()  # the same, each in its namespace
    ignored: Sequence[str] = ()  # the `ignore_paths` for those objects
    error: str = ""
    lacks_key: bool = False  # this is then its only error, and it has a translation
    unverified: str = ""
    awaited: Ref | None = None  # the missing input that is its error
    needs: Sequence[Ref] = ()  # as far as they are known without a translation
    inputs: Inputs | None = None
    deferred: Snapshot | None = None  # of charts that were not rendered, since no other part could depend on them

    @property
    def key(self) -> Key:
        return self.cluster, self.child.definition.ref

    @property
    def destination(self) -> str:
        return (self.translation and self.translation.destination) or self.cluster

    @property
    def ancestors(self) -> list["Part"]:
        return [self.parent, *self.parent.ancestors] if self.parent else []


@dataclass
class Expansion:
    translator: Translator
    work_tree: WorkTree
    fetcher: MirroredFetcher
    given: Known
    live: Live | None
    facts: Facts
    lock: LockFile | None = None
    time_limit: float = math.inf
    _began: float = field(default_factory=time.monotonic)
    _read: dict[Key, list[Part]] = field(default_factory=lambda: defaultdict(list))
    _sought: set[str] = field(default_factory=set)

    def parts(self, path: str | Path) -> list[Part]:
        """Reads the repository. A pass takes the inputs that it does not have yet from the pass before it."""
        reading = self._reading(Known(), "")
        roots, self.work_tree = self.translator.roots(path, reading)
        top = _placed(Part(Child(roots[0]), objects=roots, decrypted=frozenset(reading.inputs.decrypted)))
        parts: list[Part] = []
        for _ in range(MAX_PASSES):
            parts = self._pass(top, _known([top, *parts]))
            known = _known([top, *parts])
            self._sought.update(*(each.inputs.sought for each in parts if each.inputs))
            outdated = [each for each in parts if each.inputs and not self._holds(each, known[each.cluster])]
            redefined = dict(_redefinitions(parts))
            if not (outdated := outdated + [each for each in parts if each.key[1] in redefined]):
                return parts
            top = _placed(replace(top, objects=[redefined.get(each.ref, each) for each in top.objects]))
        names = first_few([repr(each.child.definition) for each in outdated])
        raise InputError(f"the inputs of {names} still change after the limit of {MAX_PASSES} passes")

    def _pass(self, top: Part, known: dict[str, Known]) -> list[Part]:
        parts: dict[Key, Part] = {}
        refused: list[Part] = []
        level = [replace(each, parent=None) for each in self._children(top)]
        while level:
            new = []
            for part in level:
                if error := _conflict(part, first := parts.get(part.key)):
                    refused.append(_failed(part, error))
                elif not first:
                    parts[part.key] = part
                    new.append(part)
            if len(parts) > MAX_PARTS:
                raise InputError(f"{new[-1].child.definition!r} is past the limit of {MAX_PARTS:,} releases")
            each_with = [(each, known[each.cluster]) for each in new]
            done = map_in_threads(lambda pair: self._read_once(*pair), each_with, AT_ONCE, self.fetcher.stop)
            parts |= {each.key: each for each in done}
            for each in done:
                known[each.destination].add(_inputs_from(each))
            level = [child for each in done for child in self._children(each)]
        return [*parts.values(), *refused]

    def _children(self, part: Part) -> Iterator[Part]:
        objects = part.placed_objects
        for each in (each for each in objects if each.ref.group_kind in self.translator.child_kinds):
            yield Part(Child(each, objects), part, part.destination, values_within(each, part.decrypted))

    def _read_once(self, part: Part, known: Known) -> Part:
        """An earlier pass's result stands while the object and its inputs are the same."""
        for earlier in self._read[part.key]:
            is_same = earlier.child == part.child and part.decrypted <= earlier.decrypted
            if is_same and self._holds(earlier, known):
                return replace(earlier, parent=part.parent)
        self._check_time()
        reading = self._reading(known, part.cluster)
        reading.hide(part.decrypted)
        try:
            found = self.translator.translate(part.child, reading)
            if isinstance(found, Translation):
                part = replace(part, translation=found)
                snapshot = resolve(reading.in_time(found.sources), self.fetcher)
                if self._may_defer(snapshot):
                    part = replace(part, deferred=snapshot)
                else:
                    objects = self._render(part, found, snapshot, reading)
                    part = replace(part, objects=objects, ignored=found.ignored_in(objects))
                if reading.lacking_key:
                    part = replace(_failed(part, reading.lacking_key), lacks_key=True)
            else:
                part = replace(part, objects=found)
        except (InputError, OSError) as error:  # the latter for a path that the system refuses, such as a long one
            part = _failed(replace(part, translation=None), without_values(str(error), reading.inputs.decrypted))
        self._check_time()  # a program that the deadline has stopped is no fault of this part
        part.unverified, part.awaited, part.needs = reading.unverified, reading.awaited, reading.needs
        part.inputs, part.decrypted = reading.inputs, frozenset(reading.inputs.decrypted)
        part = _placed(part)
        for earlier in self._read[part.key]:  # each child would otherwise compare all its siblings again
            if earlier.placed_objects == part.placed_objects:
                part.placed_objects = earlier.placed_objects
        self._read[part.key].append(part)
        return part

    def _check_time(self) -> None:
        if time.monotonic() >= self._began + self.time_limit:
            raise InputError(f"reading the repository took longer than the limit of {self.time_limit:g} s")

    def _holds(self, part: Part, known: Known) -> bool:
        is_needed = part.deferred and not self._may_defer(part.deferred)
        return bool(part.inputs and part.inputs.hold_in(known)) and not is_needed

    def _may_defer(self, snapshot: Snapshot) -> bool:
        """A comparison renders only the charts that changed, and those that may give children, CRDs or inputs."""
        groups = {f"{group}/v" for group, _ in self.translator.child_kinds}
        return snapshot.stand_ins is not None and not may_mention(snapshot, {*groups, *self._sought, kinds.CRD[1]})

    def _render(self, part: Part, translation: Translation, snapshot: Snapshot, reading: Reading) -> list[Definition]:
        ref, inputs = part.child.definition.ref, reading.inputs
        crds = inputs.known.crds(ref) if snapshot.has_charts else []
        name = translation.release_name or ref.name
        try:
            rendered = render_untraced(
                snapshot, replace(self.facts, release=name, namespace=translation.namespace, crds=crds)
            )
        except InputError:
            inputs.note(lambda known: served_by(known.crds(ref)))  # a chart may insist on a kind that is yet to come
            raise
        if charts := [each for each in rendered.charts if each.asks]:
            inputs.note(lambda known: [each.notices(served_by(known.crds(ref))) for each in charts])
        reading.hide(rendered.decrypted)
        return rendered.definitions

    def _reading(self, known: Known, cluster: str) -> Reading:
        inputs = Inputs(known, self.given, None if cluster else self.live)
        return Reading(self.work_tree, self.fetcher, inputs, self.lock, self._began + self.time_limit)


def _failed(part: Part, cause: str) -> Part:
    definition = part.child.definition
    return replace(part, error=f"{definition.origin}: {definition.ref}: {cause}".removeprefix(": "))


def _conflict(part: Part, first: Part | None) -> str:
    """Why an object cannot be read where it was found. A release may define itself, as a root often does."""
    chain = [each.key for each in part.ancestors]
    if first and not first.parent and part.parent and _may_define_root(part.parent, first):
        return ""
    if part.key in chain[1:]:
        names = [ref.name for _, ref in reversed([part.key, *chain[: chain.index(part.key) + 1]])]
        return f"its parents form a cycle: {' → '.join(names)}"
    if len(chain) > MAX_DEPTH:
        return f"it has more than the limit of {MAX_DEPTH} parents above it"
    if first and _spec(first) != _spec(part):
        return f"it is defined differently at {first.child.definition.origin}; keep one"
    return ""


def _may_define_root(part: Part, root: Part) -> bool:
    """A root may be among its own objects, or be made by a generator that it installs, as by a FluxInstance."""
    return part.destination == root.cluster and (part.key == root.key or not part.translation)


def _redefinitions(parts: Sequence[Part]) -> Iterator[tuple[Ref, Definition]]:
    """Each root as the repository defines it, if that differs. The controller goes on with that definition."""
    roots = {each.key[1]: each for each in parts if not each.parent}
    for part in parts:
        for own in (each for each in part.placed_objects if each.ref in roots):
            if _may_define_root(part, roots[own.ref]) and own.body.get("spec") != _spec(roots[own.ref]):
                yield own.ref, own


def _spec(part: Part) -> object:
    return part.child.definition.body.get("spec")


def _placed(part: Part) -> Part:
    """Places the objects once. Each child then has the same siblings in every pass, and they need no comparing."""
    namespace = part.translation.namespace if part.translation else ""
    return replace(part, placed_objects=[placed(each, namespace, _IS_NAMESPACED) for each in part.objects])


def _inputs_from(part: Part) -> Iterator[Input]:
    return (Input(each, part.decrypted, part.child.definition.ref) for each in part.placed_objects)


def _known(parts: Sequence[Part]) -> dict[str, Known]:
    known = defaultdict[str, Known](Known)
    for part in parts:
        known[part.destination].add(_inputs_from(part))
    return known
