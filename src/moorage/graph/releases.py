"""The releases of a graph: the order declared between them, and each one's own part of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from moorage.graph.acyclic import arrange
from moorage.graph.model import Edge, Graph, Node, Wait, barrier, is_barrier
from moorage.manifest.definition import Ref


def with_own_barriers(edges: Iterable[Edge], release: str) -> Iterable[Edge]:
    """The edges, with barriers that no other release has."""
    if not release:
        return edges
    return (edge._replace(parent=_own(edge.parent, release), child=_own(edge.child, release)) for edge in edges)


def needs_edges(needs: Mapping[str, Sequence[str]], nodes: Iterable[Node]) -> Iterator[Edge]:
    """Every object of a release waits for the whole of each release that it needs, if that takes part."""
    gates = {name: barrier(f"release {name}") for names in needs.values() for name in names if name in needs}
    members = defaultdict[str, list[Ref]](list)
    for node in nodes:
        if node.definition:
            members[node.release].append(node.id)
    for name, gate in gates.items():
        yield from (Edge(member, gate, Wait.READY, "stands for it", True) for member in members[name])
    for name, needed in needs.items():
        children = members[name] or ([gates[name]] if name in gates else [])  # an empty release passes the wait on
        for other in filter(gates.__contains__, needed):
            reason = f"is in release {name}, which needs {other}"
            yield from (Edge(gates[other], child, Wait.READY, reason, True) for child in children)


def with_releases(graph: Graph, default: str) -> Graph:
    """The graph with a release for every node. A barrier or outside object gets that of something waiting for it."""
    nodes, children = dict(graph.nodes), {edge.parent: edge.child for edge in reversed(graph.edges)}
    for ref in reversed(list(graph.nodes)):
        if not nodes[ref].release:
            nodes[ref] = replace(nodes[ref], release=nodes[children[ref]].release if ref in children else default)
    return Graph(nodes, graph.edges, graph.dropped)


def split(graph: Graph, releases: Sequence[str]) -> dict[str, Graph]:
    """Each release's nodes and the edges into them. Another's node that it waits for is there as an outside one."""
    if len(releases) == 1:
        return {releases[0]: graph}
    edges, dropped = ({name: list[Edge]() for name in releases} for _ in range(2))
    waiting = defaultdict[Ref, set[str]](set)
    for some, into in (graph.edges, edges), (graph.dropped, dropped):
        for edge in some:
            into[release := graph.nodes[edge.child].release].append(edge)
            waiting[edge.parent].add(release)
    nodes = {name: dict[Ref, Node]() for name in releases}
    for ref, node in graph.nodes.items():
        nodes[node.release][ref] = node
        for other in waiting.get(ref, set()) - {node.release}:
            nodes[other][ref] = Node(ref, external=not node.is_barrier, release=node.release)
    return {name: Graph(nodes[name], tuple(edges[name]), tuple(dropped[name])) for name in releases}


def merged(graphs: Mapping[str, Graph]) -> Graph:
    """Releases' graphs as one: the parts that `split` gave, or graphs that were built alone.

    What one defines and another waits for is one node.
    """
    if len(graphs) == 1:
        return next(iter(graphs.values()))
    nodes: dict[Ref, Node] = {}
    edges, dropped = list[Edge](), list[Edge]()
    for name, graph in graphs.items():
        is_part = any(node.release for node in graph.nodes.values())
        for node in graph.nodes.values():
            own = node if is_part else replace(node, id=_own(node.id, name), release=name)
            if own.id not in nodes or (own.release == name and (is_part or not own.external)):
                nodes[own.id] = own
        edges += with_own_barriers(graph.edges, "" if is_part else name)
        dropped += with_own_barriers(graph.dropped, "" if is_part else name)
    whole = arrange(list(nodes.values()), [e for e in edges if e.hard], [e for e in edges if not e.hard])
    return Graph(whole.nodes, whole.edges, (*dropped, *whole.dropped))


def _own(ref: Ref, release: str) -> Ref:
    return ref._replace(name=f"{ref.name} in {release}") if is_barrier(ref) else ref
