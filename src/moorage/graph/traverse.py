"""What the shape of a graph says about running it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from moorage.graph.model import Edge, Graph, Wait, is_like
from moorage.graph.stages import ALL_READY, ALL_WRITTEN
from moorage.manifest import kinds
from moorage.manifest.definition import Ref

WORKLOAD_RANK = 1 << 20  # starting pods takes longer than any number of writes


class Paths:
    """Finds the nodes that follow from others or, `backward`, those that come before them."""

    def __init__(self, edges: Iterable[Edge], *, backward: bool = False) -> None:
        self._next = defaultdict[Ref, list[Ref]](list)
        for edge in edges:
            start, end = (edge.child, edge.parent) if backward else edge[:2]
            self._next[start].append(end)

    def onward(self, starts: Iterable[Ref]) -> set[Ref]:
        """These nodes and all that they lead to."""
        seen = set(stack := list(starts))
        while stack:
            for node in self._next.get(stack.pop(), ()):
                if node not in seen:
                    seen.add(node)
                    stack.append(node)
        return seen


def parents_of(graph: Graph) -> dict[Ref, list[Edge]]:
    edges = defaultdict(list)
    for edge in graph.edges:
        edges[edge.child].append(edge)
    return dict(edges)


def ranks(graph: Graph) -> dict[Ref, int]:
    """How long the longest way from each node to the end is. The highest rank is on the critical path."""
    rank = dict.fromkeys(graph.nodes, 0)
    parents = parents_of(graph)
    for node in reversed(list(graph.nodes)):
        rank[node] += WORKLOAD_RANK if node.group_kind in kinds.POD_TEMPLATES else 1
        for edge in parents.get(node, ()):
            rank[edge.parent] = max(rank[edge.parent], rank[node])
    return rank


def with_ancestors(graph: Graph, nodes: Iterable[Ref]) -> set[Ref]:
    return Paths(graph.edges, backward=True).onward(nodes)


def with_descendants(graph: Graph, nodes: Iterable[Ref]) -> set[Ref]:
    return Paths(graph.edges).onward(nodes)


def conditional(graph: Graph) -> set[Ref]:
    """The nodes that run only if another fails."""
    found = {edge.child for edge in graph.edges if edge.wait is Wait.FAILED}
    parents = parents_of(graph) if found else {}
    for node in graph.nodes.values():
        if edges := parents.get(node.id):
            follows = all if node.is_barrier else any
            if follows(edge.hard and edge.parent in found for edge in edges):
                found.add(node.id)
    return found


def before_post_hooks(holding: Mapping[Ref, list[Edge]], running: Collection[Ref]) -> list[Edge]:
    """The waits to drop so that Helm's post-hooks go ahead: for readiness, and for writes that are being refused."""
    edges = [edge for edges in holding.values() for edge in edges]
    for_readiness = (edge for edge in edges if is_like(edge.parent, ALL_READY) and not edge.hard)
    return [*for_readiness, *(edge for edge in edges if is_like(edge.child, ALL_WRITTEN) and edge.parent in running)]


def to_give_up(graph: Graph, holding: Mapping[Ref, list[Edge]], stuck: Collection[Ref]) -> list[Edge]:
    """The inferred waits to drop when the `stuck` nodes may need something that is held behind them.

    Webhooks and APIServices go last: without their backend they would block the very objects that it may need.
    """
    behind, edges = set(stuck), []
    for node in graph.nodes:
        if node in holding and all(not edge.hard and edge.parent in behind for edge in holding[node]):
            behind.add(node)
            edges += [edge for edge in holding[node] if edge.wait is not Wait.EXISTS]
    return [e for e in edges if e.child.group_kind not in {*kinds.WEBHOOKS, kinds.API_SERVICE}] or edges
