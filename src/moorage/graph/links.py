"""Helps rules to make edges, and to walk them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from moorage.graph.model import Edge, Wait
from moorage.manifest.definition import Ref

BARRIER = ("moorage.dev", "Barrier")


def barrier(name: str, namespace: str = "") -> Ref:
    return Ref(*BARRIER, namespace, name)


def is_barrier(ref: Ref) -> bool:
    return ref.group_kind == BARRIER


def is_like(ref: Ref, gate: Ref) -> bool:
    """Whether it is that barrier, of whichever release."""
    return ref[:3] == gate[:3] and ref.name.startswith(gate.name)


def through(
    parents: Sequence[Ref], gate: Ref, children: Sequence[Ref], wait: Wait, reason: str, *, hard: bool = False
) -> Iterator[Edge]:
    """Every child waits for every parent, by way of a barrier.

    The edges into it come first, so that a cycle costs one child its wait and not all of them.
    """
    if parents and children:
        yield from (Edge(parent, gate, wait, "stands for it", hard) for parent in parents)
        yield from (Edge(gate, child, Wait.READY, reason, hard) for child in children)


def join(
    parents: Sequence[Ref], gate: Ref, children: Sequence[Ref], wait: Wait, reason: str, *, hard: bool = False
) -> Iterator[Edge]:
    """Like `through`, but directly where a barrier would save few edges."""
    if len(parents) * len(children) > 2 * (len(parents) + len(children)):
        return through(parents, gate, children, wait, reason, hard=hard)
    return (Edge(parent, child, wait, reason, hard) for child in children for parent in parents)


class Paths:
    """Answers what follows from what or, `backward`, what comes before it."""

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
