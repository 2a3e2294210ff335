"""The dependency graph as data, and the barriers that spare it edges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from moorage.manifest.definition import Definition, Ref
from moorage.manifest.policy import DEFAULT_POLICY, Policy

BARRIER = ("moorage.dev", "Barrier")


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
    release: str = ""  # in the graph of a project

    @property
    def is_barrier(self) -> bool:
        return self.definition is None and not self.external


@dataclass(frozen=True)
class Graph:
    """An acyclic graph. Nodes are in an order that follows the edges, with canonical order breaking ties."""

    nodes: Mapping[Ref, Node]
    edges: tuple[Edge, ...]
    dropped: tuple[Edge, ...] = ()  # inferred edges that would have closed a cycle


def barrier(name: str, namespace: str = "") -> Ref:
    return Ref(*BARRIER, namespace, name)


def is_barrier(ref: Ref) -> bool:
    return ref.group_kind == BARRIER


def is_like(ref: Ref, gate: Ref) -> bool:
    """Whether `ref` is the barrier `gate`, of whichever release."""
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
