"""How long to wait for a first status on a custom resource that no controller is known to report on."""

from collections.abc import Set
from functools import cached_property

from moorage.engine.context import Clock
from moorage.graph import traverse
from moorage.graph.index import Index, possible_controllers
from moorage.graph.model import Graph
from moorage.kube.discovery import Resource
from moorage.manifest.definition import Ref

GRACE = 3.0  # seconds for a running controller to write a first status


class Grace:
    """The grace period lasts while a possible controller is being deployed, and for GRACE after that or the write."""

    def __init__(self, clock: Clock, graph: Graph, *, unsettled: Set[Ref], running: Set[Ref]) -> None:
        self._clock, self._graph, self._unsettled, self._running = clock, graph, unsettled, running
        self.idle: set[Ref] = set()  # running nodes that deploy no controller: in their grace period, or ready
        self._controller_nodes: dict[Resource, set[Ref]] = {}
        self._last_deploying: dict[Resource, float] = {}

    def lasts(self, node: Ref, resource: Resource, written_at: float | None) -> bool:
        self.idle.add(node)
        if resource not in self._controller_nodes:
            controllers = possible_controllers(self._index, resource.group, resource.plural) if self._unsettled else ()
            self._controller_nodes[resource] = traverse.with_ancestors(self._graph, self._unsettled & set(controllers))
        now = self._clock.now()
        if any(each in self._running and each not in self.idle for each in self._controller_nodes[resource]):
            self._last_deploying[resource] = now
        return any(now < since + GRACE for since in (written_at, self._last_deploying.get(resource)) if since)

    @cached_property
    def _index(self) -> Index:
        return Index(node.definition for node in self._graph.nodes.values() if node.definition)
