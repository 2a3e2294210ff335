"""Running a graph: each node starts the moment its own edges hold. What a node does is the caller's business."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable, Set
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from moorage.graph import traverse
from moorage.graph.model import Edge, Graph, Node, Wait
from moorage.manifest.definition import Ref


class Verdict(Enum):
    DONE = auto()
    FAILED = auto()
    IGNORED = auto()  # failed, and its dependants go on
    CUT_OFF = auto()  # failed, and its dependants are skipped on purpose


class Skip(NamedTuple):
    """Why a node never starts. DONE means that it was to run only if `cause` failed."""

    cause: Ref
    verdict: Verdict


class Scheduler:
    def __init__(
        self, graph: Graph, work: Callable[[Node], Awaitable[Verdict]], on_skip: Callable[[Node, Skip], object]
    ) -> None:
        self.running: set[Ref] = set()
        self.released_by: dict[Ref, Edge] = {}
        self.ranks = traverse.ranks(graph)
        self.moves = 0  # counts the nodes' starts and ends, so that a stall shows
        self.graph, self._work, self._on_skip = graph, work, on_skip
        self._open: defaultdict[Ref, list[Edge]] = defaultdict(list)
        for edge in graph.edges:
            self._open[edge.parent].append(edge)
        self._held = Counter(edge.child for edge in graph.edges)
        self._skipped: set[Ref] = set()
        self._stopped: set[str] = set()
        self._group = asyncio.TaskGroup()
        self._tasks: dict[Ref, asyncio.Task[None]] = {}
        self._abort: Container[str] = ()

    async def run(self, *, abort: Container[str] = ()) -> None:
        """Return when nothing more can start. The releases in `abort` are stopped at their first failure."""
        self._abort = abort
        try:
            async with self._group:
                free = (node for node in self.graph.nodes if node not in self._held and not self.is_stopped(node))
                for node in sorted(free, key=self.ranks.__getitem__, reverse=True):
                    self._start(node)
        except ExceptionGroup as errors:  # such as a listener's own, which its caller expects to get back
            raise errors.exceptions[0] from None

    def stop(self, release: str) -> None:
        """Stop a release. Its objects stay as they are, and go on holding back the nodes that wait for them."""
        self._stopped.add(release)
        # Raising would not do: on Python 3.11 the group would leave its caller marked as cancelled, ignoring Ctrl-C.
        for node in filter(self.is_stopped, self._tasks):
            self._tasks[node].cancel()

    def is_stopped(self, ref: Ref) -> bool:
        return (node := self.graph.nodes[ref]).release in self._stopped and not node.is_barrier

    def open_edges(self, parent: Ref) -> list[Edge]:
        """The edges from this node that hold a child back."""
        return [edge for edge in self._open.get(parent, ()) if edge.child not in self._skipped]

    def holding(self) -> dict[Ref, list[Edge]]:
        """Return each node that has yet to start, with the edges that it waits on."""
        held = defaultdict(list)
        for parent in self._open:
            for edge in self.open_edges(parent):
                held[edge.child].append(edge)
        return dict(held)

    def blockers(self, nodes: Set[Ref]) -> dict[Ref, Ref]:
        """Map each of these nodes that never started to a node that it still waited for when the run ended."""
        return {node: self._blockers[node] for node in sorted(nodes) if node in self._blockers}

    @cached_property
    def _blockers(self) -> dict[Ref, Ref]:
        holding, found = self.holding(), dict[Ref, Ref]()
        for node in self.graph.nodes:
            if edges := holding.get(node):
                found[node] = found.get(edges[0].parent, edges[0].parent)
        return found

    def release(self, parent: Ref, holds: Callable[[Edge], bool]) -> None:
        """Count the chosen edges from this node as met, before it ends."""
        for edge in self._open.pop(parent, ()):
            if holds(edge) and not self.is_stopped(edge.child):
                self._meet(edge)
            else:
                self._open[parent].append(edge)

    def _meet(self, edge: Edge) -> None:
        parent = self.graph.nodes[edge.parent]
        if parent.definition:  # a hook's second node has an id of its own, which no outcome has
            edge = edge._replace(parent=parent.definition.ref)
        elif parent.is_barrier and (before := self.released_by.get(edge.parent)):
            edge = edge._replace(parent=before.parent)
        self.released_by[edge.child] = edge
        self._count_down(edge.child)

    def _count_down(self, child: Ref) -> None:
        self._held[child] -= 1
        if not self._held[child] and child not in self._skipped and not self.is_stopped(child):
            self._start(child)

    def _start(self, node: Ref) -> None:
        self.moves += 1
        self.running.add(node)
        self._tasks[node] = self._group.create_task(self._run(self.graph.nodes[node]))

    async def _run(self, node: Node) -> None:
        verdict = Verdict.DONE if node.is_barrier else await self._work(node)
        if self.is_stopped(node.id):
            return
        self.moves += 1
        self.running.remove(node.id)
        del self._tasks[node.id]
        if verdict is Verdict.FAILED and node.release in self._abort:
            self.stop(node.release)
        self.release(node.id, lambda edge: _holds(edge, verdict))
        left = self._open.pop(node.id, [])
        if verdict is not Verdict.FAILED:  # an edge that is met and still open leads to a stopped release
            self._open[node.id] = [edge for edge in left if _holds(edge, verdict)]
            left = [edge for edge in left if not _holds(edge, verdict)]
        self._skip(left, Skip(node.id, verdict))

    def _skip(self, edges: Iterable[Edge], why: Skip) -> None:
        broken = list(edges)
        while broken:
            edge = broken.pop()
            child = self.graph.nodes[edge.child]
            if child.id in self._skipped:
                continue
            if why.verdict is Verdict.DONE and self._goes_on_without(edge, child):
                self._count_down(child.id)
                continue
            self._skipped.add(child.id)
            if not child.is_barrier:
                self._on_skip(child, why)
            elif why.verdict is not Verdict.DONE:  # a barrier fails with what it stands for
                self.release(child.id, lambda edge: edge.wait is Wait.FAILED)
            broken += self._open.pop(child.id, ())

    def _goes_on_without(self, edge: Edge, child: Node) -> bool:
        """Whether the child runs although its parent, an on-failure branch, was not needed and so never ran."""
        if edge.wait is Wait.FAILED:
            return False
        has_others = self._held[child.id] > 1 or child.id in self.released_by
        return not edge.hard or (child.is_barrier and has_others)


def _holds(edge: Edge, verdict: Verdict) -> bool:
    if edge.wait is Wait.FAILED:
        return verdict is not Verdict.DONE
    return verdict in (Verdict.DONE, Verdict.IGNORED)
