"""The graph of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from moorage.graph import inferred
from moorage.graph.acyclic import arrange
from moorage.graph.bundle import Bundle
from moorage.graph.declared import group_rules, prerequisites, served_by
from moorage.graph.index import Index
from moorage.graph.model import Edge, Graph, Node, Wait, is_barrier
from moorage.graph.stages import AFTER, BEFORE, DURING, MAIN, Stage, hoisted, moments_in, stage_edges, stage_of
from moorage.manifest.definition import Ref
from moorage.manifest.order import ref_key
from moorage.manifest.ordering import Ordering
from moorage.manifest.policy import Operation


def build(bundle: Bundle, operation: Operation | None, *, wait: bool = True) -> Graph:
    """Every object, the hooks of this operation, and all edges. A cycle that cannot be broken is an InputError."""
    appearances = {}
    for ref, ordering in bundle.orderings.items():
        if bundle.policies[ref].hook:
            appearances[ref] = moments_in(ordering.moments or (), operation) if operation else []
        elif any(moment.startswith("pre-") and moment != "pre-delete" for moment in ordering.moments or ()):
            appearances[ref] = [BEFORE]  # marked as a hook, but it holds data: it only keeps its place
    return _graph(bundle, {ref: appearances.get(ref, (DURING,)) for ref in bundle.policies}, wait=wait)


def hooks(bundle: Bundle, moment: str) -> Graph:
    """Only the hooks of "pre-delete", "post-delete", "fail" or "test"."""
    chosen = [ref for ref, policy in bundle.policies.items() if policy.hook and moment in policy.hook.moments]
    if moment == "test":  # a claim that is marked as one is no hook to make afresh, but the test needs it
        chosen += bundle.tests
    return _graph(bundle, dict.fromkeys(chosen, (DURING,)), partial=True)


def merged(graphs: Mapping[str, Graph]) -> Graph:
    """Several releases' graphs as one. What one defines and another waits for is one node; barriers stay apart."""
    if len(graphs) == 1:
        return next(iter(graphs.values()))
    nodes: dict[Ref, Node] = {}
    edges: list[Edge] = []
    for name, graph in graphs.items():
        ids = {ref: ref._replace(name=f"{ref.name} in {name}") if is_barrier(ref) else ref for ref in graph.nodes}
        nodes |= {
            ids[n.id]: replace(n, id=ids[n.id]) for n in graph.nodes.values() if not (n.external and n.id in nodes)
        }
        edges += (edge._replace(parent=ids[edge.parent], child=ids[edge.child]) for edge in graph.edges)
    return arrange(list(nodes.values()), [e for e in edges if e.hard], [e for e in edges if not e.hard])


def _graph(bundle: Bundle, moments: Mapping[Ref, Sequence[int]], *, partial: bool = False, wait: bool = True) -> Graph:
    index = Index(definition for definition in bundle.definitions if moments.get(definition.ref))
    orderings = {ref: bundle.orderings[ref] for ref in index.by_ref if ref in bundle.orderings}
    stages, repeats = _staged(orderings, moments, index)

    def takes_part(ref: Ref) -> bool:
        return ref in index.by_ref or ref not in bundle.policies

    named = [*prerequisites(orderings, index, bundle), *bundle.declared]
    named = [edge for edge in named if takes_part(edge.parent) and takes_part(edge.child)]
    if partial:  # the flows that they may be part of are not running
        named = [edge for edge in named if edge.child in index.by_ref and not is_barrier(edge.parent)]
    to_pods, awaited = served_by(named, index)
    named += [*to_pods, *group_rules(orderings, "upsert")]

    declared = list(dict.fromkeys([*named, *stage_edges(stages, wait=wait)]))
    spoken_for = {edge[:2] for edge in named}  # the user's word on a pair replaces what is inferred of it
    required = [*(edge for rule in inferred.REQUIRED for edge in rule(index)), *declared]
    optional = [edge for rule in inferred.OPTIONAL for edge in rule(index)]
    if spoken_for:
        optional = [edge for edge in optional if edge.wait is Wait.ANSWERS or edge[:2] not in spoken_for]

    nodes = {ref: Node(ref, found, bundle.policies[ref], False, ref in awaited) for ref, found in index.by_ref.items()}
    nodes |= {node: Node(node, index.by_ref[ref], bundle.policies[ref]) for node, ref in repeats.items()}
    nodes |= {ref: Node(ref, None, node.policy, True) for ref, node in nodes.items() if node.policy.external}
    others = {edge.parent for edge in (*declared, *optional)}.union(edge.child for edge in declared).difference(nodes)
    extra = [Node(ref, external=not is_barrier(ref), awaits_pods=ref in awaited) for ref in sorted(others, key=ref_key)]
    return arrange([*extra, *nodes.values()], required, optional)


def _staged(
    orderings: Mapping[Ref, Ordering], moments: Mapping[Ref, Sequence[int]], index: Index
) -> tuple[dict[Ref, Stage], dict[Ref, Ref]]:
    """Each node's stage, and for each further appearance of a hook, the object behind it."""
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
