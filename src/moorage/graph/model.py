"""The dependency graph as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from moorage.manifest.definition import Definition, Ref
from moorage.manifest.policy import DEFAULT_POLICY, Policy


class Wait(StrEnum):
    """What an edge asks of its parent."""

    EXISTS = "exists"
    READY = "ready"
    ANSWERS = "answers"  # the parent is a webhook configuration, and its calls succeed
    FAILED = "failed"  # the child runs only if the parent fails


class Edge(NamedTuple):
    """The child starts only once the parent is as `wait` asks."""

    parent: Ref
    child: Ref
    wait: Wait
    reason: str
    hard: bool = False  # never dropped to break a cycle, and never given up when a run stalls
    percent: int = 100  # for READY: the share of the parent's replicas that is enough


@dataclass(frozen=True, slots=True)
class Node:
    """An object to bring about, an existing object to wait for, or a barrier that stands for its parents.

    A barrier is ready once all its edges hold. `id` is the definition's ref, except on a hook's second appearance.
    """

    id: Ref
    definition: Definition | None = None
    policy: Policy = DEFAULT_POLICY
    external: bool = False
    awaits_pods: bool = False  # a Service that counts as ready only when the pods it selects are

    @property
    def is_barrier(self) -> bool:
        return self.definition is None and not self.external


@dataclass(frozen=True)
class Graph:
    """Acyclic. Nodes are in an order that follows the edges, with canonical order breaking ties."""

    nodes: Mapping[Ref, Node]
    edges: tuple[Edge, ...]
    dropped: tuple[Edge, ...] = ()  # inferred edges that would have closed a cycle
