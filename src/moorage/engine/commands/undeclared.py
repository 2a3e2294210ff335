"""The order that a repository's objects need, but that the repository does not declare to its controller."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from moorage.graph import inferred
from moorage.graph.index import Index
from moorage.graph.model import Edge
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.findings import Finding
from moorage.sources.project.model import ProjectRelease
from moorage.sources.repositories.advice import Advice, advisor_of

_ALWAYS_THERE = frozenset({"default", "kube-system", "kube-public", "kube-node-lease"})


class _Need(NamedTuple):
    release: str
    child: Definition  # of that release
    givers: Sequence[str]  # the releases that bring the parent, of which any one will do
    parent: Definition
    reason: str


def undeclared_order(
    releases: Sequence[ProjectRelease], objects: Mapping[str, Sequence[Definition]], chosen: Container[str]
) -> Iterator[Finding]:
    """Yields a warning for each line to add. `objects` holds those of each readable release, in their namespaces."""
    family = _Family([each for each in releases if each.definition])
    said: set[object] = set()
    needs = list(_needs(family, objects))
    pairs = {(each.release, giver) for each in needs for giver in each.givers}
    for name, child, givers, parent, reason in needs:
        if name not in chosen or not family.before(name, surely=True).isdisjoint(givers):
            continue
        giver = givers[0]
        waiting, awaited = family.chains(name, child, giver, parent)
        advisor = advisor_of(family.definition(name).ref)
        if advisor.is_ordered(waiting, awaited):
            continue
        advice = family.missing_wait(name, giver)
        if not advice and ((giver, name) not in pairs or name in family.above(giver)):
            advice = advisor.order(waiting, awaited, is_reversed=name in family.before(giver))
        advice = advice or Advice(family.definition(name), f"move it to a release of its own that comes after {giver}")
        if (key := (advice.subject.ref, advice.text)) not in said:
            said.add(key)
            need = f"{child.ref} needs {parent.ref} of {giver}, as it {reason}"
            file, line = advice.subject.origin
            message = f"nothing makes {name} wait for {giver}: {need}; {advice.text}"
            yield Finding(rule="undeclared-order", severity="warning", message=message, file=file, line=line)


class _Family:
    """A repository's releases, with their parents and what they wait for."""

    def __init__(self, releases: Sequence[ProjectRelease]) -> None:
        self.by_name = {each.name: each for each in releases}
        self._children = defaultdict[str, list[str]](list)
        for each in releases:
            self._children[each.parent].append(each.name)
        self.before = cache(self._before)

    def definition(self, name: str) -> Definition:
        found = self.by_name[name].definition
        assert found
        return found

    def above(self, name: str) -> set[str]:
        parent = self.by_name[name].parent
        return {parent, *self.above(parent)} if parent in self.by_name else set()

    def chains(self, name: str, child: Definition, giver: str, parent: Definition) -> list[list[Definition]]:
        chains = [[child, *self._links(name)], [parent, *self._links(giver)]]
        while all(each[1:] for each in chains) and chains[0][-1].ref == chains[1][-1].ref:
            chains = [each[:-1] for each in chains]
        return chains

    def _links(self, name: str) -> Iterator[Definition]:
        while release := self.by_name.get(name):
            yield from filter(None, (release.definition, release.generator))
            name = release.parent

    def missing_wait(self, name: str, giver: str) -> Advice | None:
        """The line to add if the release needs a parent of the giver, and that parent does not wait for it."""
        parents = sorted(self.above(giver) - self.above(name) - {name}) if giver in self.before(name) else []
        return next(filter(None, map(self._wait_advice, parents)), None)

    def _wait_advice(self, name: str) -> Advice | None:
        return advisor_of((definition := self.definition(name)).ref).wait_for_children(definition)

    def _before(self, name: str, *, surely: bool = False) -> set[str]:
        """The release's parents, all that it or they need, the children of those, and so on.

        With `surely`, children count only if their parent is not ready before they are.
        """
        found, needed = self.above(name), set[str]()
        waiting = [need for each in (name, *found) for need in self.by_name[each].needs]
        while waiting:
            if (other := waiting.pop()) in self.by_name and other not in needed:
                needed.add(other)
                found |= (above := self.above(other))
                waiting += [] if surely and self._wait_advice(other) else self._children[other]
                waiting += (need for each in (other, *above) for need in self.by_name[each].needs)
        return found | needed


def _needs(family: _Family, objects: Mapping[str, Sequence[Definition]]) -> Iterator[_Need]:
    """Yields what each release needs of the others on its cluster, whether or not it waits for them."""
    clusters = defaultdict[str, list[ProjectRelease]](list)
    for each in family.by_name.values():
        clusters[each.destination].append(each)
    homes = _ALWAYS_THERE | {family.definition(name).ref.namespace for name in family.by_name if not family.above(name)}
    for releases in clusters.values():
        definers = defaultdict[Ref, list[str]](list)
        for release in releases:
            for definition in objects.get(release.name, ()):
                definers[definition.ref].append(release.name)
        index = Index(definition for each in releases for definition in objects.get(each.name, ()))
        for release in (each for each in releases if each.options.get("create_namespace")):
            definers[Ref(*kinds.NAMESPACE, "", release.namespace or "")].append(release.name)
        for edge in _edges(index):
            givers = definers[edge.parent]
            for name in (each for each in definers[edge.child] if each not in givers):
                is_home = edge.parent.group_kind == kinds.NAMESPACE and edge.parent.name in homes
                is_served = advisor_of(family.definition(name).ref).serves(edge.child.group_kind)
                if not (is_home or (is_served and edge.parent.group_kind == kinds.CRD)):
                    yield _Need(name, index.by_ref[edge.child], givers, index.by_ref[edge.parent], edge.reason)


def _edges(index: Index) -> Iterator[Edge]:
    """Yield the edges without which the server refuses an object or its pods cannot start."""
    for rule in inferred.REQUIRED:
        yield from rule(index)
    yield from (edge for edge in inferred.named_objects(index) if edge.child.group_kind in kinds.POD_TEMPLATES)
