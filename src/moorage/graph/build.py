"""The graph of one run: of one release, or of all the releases of a project."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from moorage.graph import inferred
from moorage.graph.acyclic import arrange
from moorage.graph.bundle import Bundle
from moorage.graph.declared import group_rules, prerequisites, served_by
from moorage.graph.index import Index
from moorage.graph.model import Edge, Graph, Node, Wait, is_barrier
from moorage.graph.names import Names
from moorage.graph.releases import needs_edges, with_own_barriers, with_releases
from moorage.graph.stages import AFTER, BEFORE, DURING, MAIN, Stage, hoisted, moments_in, stage_edges, stage_of
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.order import ref_key
from moorage.manifest.ordering import Ordering
from moorage.manifest.policy import Operation


class Part(NamedTuple):
    """One release's part in a run."""

    bundle: Bundle
    operation: Operation | None
    wait: bool = True
    needs: Sequence[str] = ()
    borrowed: Set[Ref] = frozenset()  # objects that this release defines, but another owns


def build(bundle: Bundle, operation: Operation | None, *, wait: bool = True) -> Graph:
    """Every object, the hooks of this operation, and all edges. A cycle that cannot be broken is an InputError."""
    return build_together({"": Part(bundle, operation, wait)})


def build_together(parts: Mapping[str, Part]) -> Graph:
    """The graph of several releases. Edges are inferred across them, but hooks, waves and groups order only one."""
    return _graph([_Release(name, part, _appearances(part)) for name, part in parts.items()])


def hooks(bundle: Bundle, moment: str) -> Graph:
    """The graph of only the hooks of "pre-delete", "post-delete", "fail" or "test"."""
    chosen = [ref for ref, policy in bundle.policies.items() if policy.hook and moment in policy.hook.moments]
    if moment == "test":  # a claim that is marked as a test is not made afresh, but the test needs it
        chosen += bundle.tests
    return _graph([_Release("", Part(bundle, None), dict.fromkeys(chosen, (DURING,)))], partial=True)


def _appearances(part: Part) -> dict[Ref, Sequence[int]]:
    bundle, appearances = part.bundle, dict[Ref, Sequence[int]]()
    for ref, ordering in bundle.orderings.items():
        if bundle.policies[ref].hook:
            appearances[ref] = moments_in(ordering.moments or (), part.operation) if part.operation else []
        elif any(moment.startswith("pre-") and moment != "pre-delete" for moment in ordering.moments or ()):
            appearances[ref] = [BEFORE]  # it is marked as a hook but holds data, so it only goes early
    return {ref: appearances.get(ref, (DURING,)) for ref in bundle.policies}


class _Release:
    def __init__(self, name: str, part: Part, moments: Mapping[Ref, Sequence[int]]) -> None:
        self.name, self.part, bundle = name, part, part.bundle
        self.index = Index(definition for definition in bundle.definitions if moments.get(definition.ref))
        self.orderings = {ref: bundle.orderings[ref] for ref in self.index.by_ref if ref in bundle.orderings}
        self.stages, self._repeats = _staged(self.orderings, moments, self.index)

    @cached_property
    def nodes(self) -> dict[Ref, Node]:
        by_ref, policies = self.index.by_ref, self.part.bundle.policies
        refs = {ref: ref for ref in by_ref if ref not in self.part.borrowed} | self._repeats
        return {
            node: Node(node, None if policy.external else by_ref[ref], policy, policy.external, False, self.name)
            for node, ref in refs.items()
            for policy in [policies[ref]]
        }

    def named(self, project: Names | None, partial: bool) -> list[Edge]:
        bundle, own = self.part.bundle, self.index.by_ref
        named = [*prerequisites(self.orderings, self.index, bundle, project), *bundle.declared]
        named = [edge for edge in named if all(end in own or end not in bundle.policies for end in edge[:2])]
        if partial:  # the flows that they may be part of are not running
            named = [edge for edge in named if edge.child in own and not is_barrier(edge.parent)]
        return list(with_own_barriers(named, self.name))


def _graph(releases: Sequence[_Release], *, partial: bool = False) -> Graph:
    nodes: dict[Ref, Node] = {}
    for release in releases:  # an object that one release only waits for, another may define
        nodes |= {ref: node for ref, node in release.nodes.items() if not (node.external and ref in nodes)}
    index = releases[0].index if len(releases) == 1 else Index(_definitions(releases, nodes))
    project = Names(index.by_ref, releases[0].part.bundle.is_namespaced) if len(releases) > 1 else None

    named = [edge for release in releases for edge in release.named(project, partial)]
    to_pods, awaited = served_by(named, index)
    named += [
        *to_pods,
        *(e for each in releases for e in with_own_barriers(group_rules(each.orderings, "upsert"), each.name)),
    ]
    staged = [
        e for each in releases for e in with_own_barriers(stage_edges(each.stages, wait=each.part.wait), each.name)
    ]
    staged += needs_edges({each.name: each.part.needs for each in releases}, nodes.values())

    # Two releases may each need a Namespace or a CRD of the other, whatever order their own objects are in.
    common, used = _shared(releases, nodes) if project else (set(), set())
    declared = list(dict.fromkeys([*named, *(e for e in staged if e.child not in common and e.child not in used)]))
    required = [*(edge for rule in inferred.REQUIRED for edge in rule(index)), *declared]
    optional = [edge for rule in inferred.OPTIONAL for edge in rule(index)]
    if declared_pairs := {edge[:2] for edge in named}:  # a declared edge replaces any inferred for its pair
        optional = [edge for edge in optional if edge.wait is Wait.ANSWERS or edge[:2] not in declared_pairs]
    optional[:0] = (edge for edge in staged if edge.child in used and edge.child not in common)

    nodes |= {ref: replace(nodes[ref], awaits_pods=True) for ref in awaited & nodes.keys() if not nodes[ref].external}
    others = {edge.parent for edge in (*declared, *optional)}.union(edge.child for edge in declared).difference(nodes)
    extra = [Node(ref, external=not is_barrier(ref), awaits_pods=ref in awaited) for ref in sorted(others, key=ref_key)]
    graph = arrange([*extra, *nodes.values()], required, optional)
    return with_releases(graph, releases[0].name) if releases[0].name else graph


def _definitions(releases: Sequence[_Release], nodes: Mapping[Ref, Node]) -> Iterator[Definition]:
    """Each object once. A shared Namespace gets the labels of all who define it, as webhooks select by them."""
    borrowed = [each.index.by_ref[ref] for each in releases for ref in each.part.borrowed if ref in each.index.by_ref]
    labels: dict[Ref, dict[str, str]] = {}
    for definition in borrowed:
        labels.setdefault(definition.ref, {}).update(definition.labels)
    for release in releases:
        for ref, found in release.index.by_ref.items():
            if ref in nodes and nodes[ref].release == release.name:
                yield found.with_metadata(labels=labels[ref] | found.labels) if labels.get(ref) else found


def _shared(releases: Sequence[_Release], nodes: Mapping[Ref, Node]) -> tuple[set[Ref], set[Ref]]:
    """The objects that a release defines or lives in but another owns, and the CRDs that other releases use."""
    crds = {kind: crd.ref for each in releases for kind, crd in each.index.crds.items()}
    common, used = set[Ref](), set[Ref]()
    for release in releases:
        homes = {Ref(*kinds.NAMESPACE, "", ref.namespace) for ref in release.index.by_ref}
        common |= {ref for ref in homes | release.part.borrowed if ref in nodes and ref not in release.nodes}
        used |= {crds[kind] for kind in release.index.by_kind if kind in crds}.difference(release.nodes)
    return common, used


def _staged(
    orderings: Mapping[Ref, Ordering], moments: Mapping[Ref, Sequence[int]], index: Index
) -> tuple[dict[Ref, Stage], dict[Ref, Ref]]:
    """Return each node's stage, and the object behind each node that repeats a hook."""
    stages: dict[Ref, Stage] = {}
    repeats: dict[Ref, Ref] = {}
    for ref, ordering in orderings.items():
        for turn, moment in enumerate(moments[ref]):
            node = ref._replace(name=f"{ref.name} ({'post' if moment == AFTER else 'sync'})") if turn else ref
            stages[node] = stage_of(ref, ordering, moment)
            if turn:
                repeats[node] = ref
    if any(stage != MAIN for stage in stages.values()):
        stages = hoisted(dict.fromkeys(index.by_ref, MAIN) | stages, index)
    return stages, repeats
