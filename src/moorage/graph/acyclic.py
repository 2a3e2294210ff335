"""Makes a graph acyclic and puts its nodes in order."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from heapq import heappop, heappush

from moorage.graph.model import Edge, Graph, Node
from moorage.manifest.definition import DefinitionError

_Pair = tuple[int, int]  # parent and child, by their positions among the nodes
_CYCLE_LINES = 20


def arrange(nodes: Sequence[Node], required: Sequence[Edge], optional: Sequence[Edge]) -> Graph:
    """The graph with every required edge, and each optional one that closes no cycle with those before it.

    The order of `nodes` breaks ties. A cycle among the required edges is an InputError.
    """
    position = {node.id: index for index, node in enumerate(nodes)}
    edges = [*required, *optional]
    pairs = [(position[edge.parent], position[edge.child]) for edge in edges]
    order, dropped = _topological_order(len(nodes), pairs), set[int]()
    if len(order) < len(nodes):
        # Only an edge between nodes that are both below and above a cycle can be part of one.
        clear = {*order, *_topological_order(len(nodes), ((child, parent) for parent, child in pairs))}
        tangled = [index for index, (parent, child) in enumerate(pairs) if child not in clear and parent not in clear]
        fixed = {index: pairs[index] for index in tangled if index < len(required)}
        order = _topological_order(len(nodes), fixed.values())
        if len(order) < len(nodes):
            cycle = [(nodes[pairs[i][1]], edges[i]) for i in _find_cycle(fixed, set(order))]
            raise DefinitionError(_describe(cycle), *(node.definition or node.id for node, _ in cycle))
        growing = _GrowingGraph(order)
        dropped = {index for index in tangled if not growing.add(*pairs[index])}
        order = _topological_order(len(nodes), (pair for index, pair in enumerate(pairs) if index not in dropped))
    kept = tuple(edge for index, edge in enumerate(edges) if index not in dropped)
    return Graph(
        {nodes[index].id: nodes[index] for index in order}, kept, tuple(edges[index] for index in sorted(dropped))
    )


def _topological_order(count: int, pairs: Iterable[_Pair]) -> list[int]:
    """Sorts the numbers below `count` topologically, lowest first in a tie, less those in or below a cycle."""
    children: list[list[int]] = [[] for _ in range(count)]
    held = [0] * count
    for parent, child in pairs:
        children[parent].append(child)
        held[child] += 1
    free = [node for node in range(count) if not held[node]]
    order = []
    while free:
        order.append(node := heappop(free))
        for child in children[node]:
            held[child] -= 1
            if not held[child]:
                heappush(free, child)
    return order


def _find_cycle(pairs: Mapping[int, _Pair], ordered: Container[int]) -> list[int]:
    """The keys of pairs that form a cycle, from child to parent, given the nodes that could be ordered."""
    held_by = {child: key for key, (parent, child) in pairs.items() if parent not in ordered}
    node, trail = min(held_by), dict[int, int]()
    while node not in trail:
        trail[node] = held_by[node]
        node = pairs[held_by[node]][0]
    return list(trail.values())[list(trail).index(node) :]


def _describe(cycle: Sequence[tuple[Node, Edge]]) -> str:
    lines = [
        f"  {child.definition or child.id} waits for {edge.parent}: {edge.reason}"
        for child, edge in cycle[:_CYCLE_LINES]
    ]
    if len(cycle) > _CYCLE_LINES:
        lines.append(f"  and {len(cycle) - _CYCLE_LINES} more")
    return "\n".join(["the order forms a cycle, so none of these could start; remove one of its steps:", *lines])


class _GrowingGraph:
    """Keeps a topological order while edges are added (Pearce and Kelly, 2006).

    An edge that agrees with the order costs nothing, and any other is searched for only between its two ends.
    """

    def __init__(self, order: Sequence[int]) -> None:
        self._rank = {node: rank for rank, node in enumerate(order)}
        self._children = defaultdict[int, set[int]](set)
        self._parents = defaultdict[int, set[int]](set)

    def add(self, parent: int, child: int) -> bool:
        """Adds the edge and says so, unless it would close a cycle."""
        rank = self._rank
        low, high = rank[child], rank[parent]
        if low <= high:
            below = _reach(self._children, child, parent, lambda node: rank[node] < high)
            above = below and _reach(self._parents, parent, child, lambda node: rank[node] > low)
            if not (above and below):
                return False
            moved = sorted(above, key=rank.__getitem__) + sorted(below, key=rank.__getitem__)
            rank.update(zip(moved, sorted(map(rank.__getitem__, moved)), strict=True))
        self._children[parent].add(child)
        self._parents[child].add(parent)
        return True


def _reach(neighbours: Mapping[int, set[int]], start: int, goal: int, within: Callable[[int], bool]) -> set[int] | None:
    """All that `start` leads to, or None as soon as that includes `goal`."""
    seen, stack = set(), [iter((start,))]
    while stack:
        node = next(stack[-1], None)
        if node is None:
            stack.pop()
        elif node == goal or goal in neighbours[node]:
            return None
        elif node not in seen and within(node):
            seen.add(node)
            stack.append(iter(neighbours[node]))
    return seen
