"""The order in which objects are deleted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from moorage.errors import InputError
from moorage.graph import inferred
from moorage.graph.acyclic import arrange
from moorage.graph.bundle import Bundle
from moorage.graph.declared import group_rules, prerequisites
from moorage.graph.index import Index, aggregated
from moorage.graph.model import Edge, Graph, Node, Wait, barrier, is_barrier, through
from moorage.graph.releases import needs_edges, with_own_barriers, with_releases
from moorage.graph.stages import DURING, MAIN, stage_edges, stage_of
from moorage.graph.traverse import Paths
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref, dig
from moorage.manifest.markers import read_markers
from moorage.manifest.order import ref_key
from moorage.manifest.ordering import UNORDERED, Ordering
from moorage.manifest.policy import DEFAULT_POLICY


class _Tier(Enum):
    CUSTOM = auto()
    CALLERS = auto()  # webhooks and APIServices, which make the API server call a workload
    BALANCED = auto()  # a controller holds these until it has taken their load balancers down
    WORKLOADS = auto()
    SUPPORT = auto()
    NAMESPACES = auto()


_TIERS = {
    kinds.NAMESPACE: _Tier.NAMESPACES,
    kinds.INGRESS: _Tier.BALANCED,
    **dict.fromkeys(kinds.POD_TEMPLATES, _Tier.WORKLOADS),
    **dict.fromkeys((*kinds.WEBHOOKS, kinds.API_SERVICE), _Tier.CALLERS),
}


class Going(NamedTuple):
    """What one release deletes."""

    bundle: Bundle
    doomed: Sequence[Definition]
    needs: Sequence[str] = ()


def deletion_together(releases: Mapping[str, Going]) -> Graph:
    """The graph of a deletion, in which each edge's parent must be gone before its child is deleted.

    Where rules conflict, the earlier one here wins: each release's own order, then `needs`, then that of all.
    """
    nodes: dict[Ref, Node] = {}
    indexes = {}
    for name, (bundle, doomed, _) in releases.items():
        doomed = sorted(doomed, key=lambda definition: ref_key(definition.ref), reverse=True)
        known = {definition.ref: definition for definition in bundle.definitions}
        indexes[name] = Index(known.get(definition.ref, definition) for definition in doomed)
        for each in doomed:
            policy = bundle.policies.get(each.ref, DEFAULT_POLICY)
            nodes.setdefault(each.ref, Node(each.ref, each, policy, release=name))
    whole = Index(each for index in indexes.values() for each in index.by_ref.values())
    edges, declared = _containers_last(whole), list[Edge]()
    for name, index in indexes.items():
        own, waves = _declared(index, releases[name].bundle, whole)
        # The release that defines a kind is likely to run its controller, too.
        with_instances = Index([*index.by_ref.values(), *whole.of(*index.crds)])
        edges += with_own_barriers(_by_tiers(with_instances, own, waves), name)
        declared += with_own_barriers(own, name)
    if len(releases) > 1:
        needs = needs_edges({name: each.needs for name, each in releases.items()}, nodes.values())
        declared += _reversed(list(needs), "is deleted after the releases that need this release")
        edges += _by_tiers(whole, declared, [])

    gates = sorted({end for edge in edges for end in edge[:2]}.difference(nodes))
    pairs = {edge[:2]: Edge(*edge[:2], Wait.READY, edge.reason, True) for edge in edges}
    graph = arrange([*map(Node, gates), *nodes.values()], (), list(pairs.values()))
    graph, first = Graph(graph.nodes, graph.edges), next(iter(releases))
    return with_releases(graph, first) if first else graph


def _containers_last(index: Index) -> list[Edge]:
    *contents, namespaces = _tiers(index)
    return [
        *_gone(list(chain(*contents)), "contents", namespaces, "is deleted after all else"),
        *_reversed(list(inferred.custom_kinds(index))),
    ]


def _declared(index: Index, bundle: Bundle, whole: Index) -> tuple[list[Edge], list[Edge]]:
    """The order of deletion that users asked for, and the reverse of their waves and groups."""
    orderings = {ref: found for ref, each in index.by_ref.items() if (found := _ordering(each)) is not UNORDERED}
    named = [*bundle.declared, *bundle.retired]
    with suppress(InputError):  # a name that has become ambiguous must not stop a delete
        named += prerequisites(orderings, index, bundle)
    named = [edge for edge in named if all(end in whole.by_ref or is_barrier(end) for end in edge[:2])]
    waves = [*group_rules(orderings, "upsert"), *_waves(orderings, index)]
    return (
        [*group_rules(orderings, "delete"), *_reversed(named)],
        list(_reversed(waves, "is deleted after the later waves and groups")),
    )


def _by_tiers(index: Index, declared: list[Edge], waves: list[Edge]) -> list[Edge]:
    custom, callers, balanced, workloads, support, _ = _tiers(index)
    rest = balanced + workloads + support
    # A custom resource that was declared to outlive some workload must not hold the others' barrier back.
    outliving = Paths(declared).onward(workloads)
    first, last = [ref for ref in custom if ref not in outliving], [ref for ref in custom if ref in outliving]
    finalizing = "may be needed to finalize custom resources"
    return [
        *declared,
        *_gone(first, "custom resources", callers + rest, finalizing),
        *_gone(callers, "webhooks and APIs", rest, "must not meet or leave a webhook that fails"),
        *_gone(last, "last custom resources", rest, finalizing),
        *_gone(balanced, "load balancers", workloads + support, "may be needed to take load balancers down"),
        *waves,
        *_reversed(list(inferred.named_objects(index))),
        *(
            Edge(role.ref, part.ref, Wait.READY, "would make Kubernetes write the role that aggregates it again")
            for role in index.of(kinds.CLUSTER_ROLE)
            for part in aggregated(role, index)
        ),
        *_gone(workloads, "workloads", support, "is deleted after the workloads, which may be using it"),
    ]


def _tiers(index: Index) -> list[list[Ref]]:
    tiers: dict[_Tier, list[Ref]] = {tier: [] for tier in _Tier}
    for ref, definition in index.by_ref.items():
        tiers[_tier(definition)].append(ref)
    return list(tiers.values())


def _tier(definition: Definition) -> _Tier:
    ref = definition.ref
    if ref.group_kind == kinds.SERVICE and dig(definition.body, "spec", "type") == "LoadBalancer":
        return _Tier.BALANCED
    return _TIERS.get(ref.group_kind, _Tier.SUPPORT if ref.group in kinds.BUILT_IN_GROUPS else _Tier.CUSTOM)


def _ordering(definition: Definition) -> Ordering:
    try:
        return read_markers(definition.body)[1]
    except InputError:
        return UNORDERED


def _gone(parents: list[Ref], name: str, children: list[Ref], reason: str) -> Iterator[Edge]:
    return through(parents, barrier(f"{name} gone"), children, Wait.READY, reason)


def _reversed(edges: list[Edge], reason: str = "is deleted after what depends on it") -> Iterator[Edge]:
    """The edges reversed and last first, which again puts those into a barrier before those out of it."""

    def turned(end: Ref) -> Ref:
        return end._replace(name=f"{end.name} undone") if is_barrier(end) else end

    return (Edge(turned(edge.child), turned(edge.parent), Wait.READY, reason) for edge in reversed(edges))


def _waves(orderings: Mapping[Ref, Ordering], index: Index) -> Iterator[Edge]:
    stages = {ref: stage_of(ref, ordering, DURING) for ref, ordering in orderings.items() if not ordering.moments}
    return stage_edges(dict.fromkeys(index.by_ref, MAIN) | stages)
