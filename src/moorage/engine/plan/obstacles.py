"""Refusals that the run itself may clear, by what it writes or by what it deletes first."""

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.plan.model import Deletion, Step
from moorage.engine.plan.replacement import addresses
from moorage.engine.results import Action
from moorage.engine.ssa.ignored import REPLICAS, scale_target
from moorage.errors import first_few
from moorage.graph import traverse
from moorage.graph.acyclic import arrange
from moorage.graph.model import Edge, Graph, Wait
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest import kinds, products
from moorage.manifest.definition import Json, Ref, dig, mappings_at


class Cleared(NamedTuple):
    graph: Graph
    steps: dict[Ref, Step]
    first: set[Ref]  # the deletions that go before any write
    blocked: set[Ref]  # the steps that a deletion would make room for, were it allowed to go first


def clear_the_way(
    graph: Graph,
    steps: Mapping[Ref, Step],
    deletions: Mapping[Ref, Deletion],
    *,
    replaceable: Container[Ref],
    is_rollback: bool,
) -> Cleared:
    """Choose the deletions that go first, and the refused steps to defer. `replaceable` ones have --allow-replace."""
    steps = dict(steps)
    going = {ref: deletion.live for ref, deletion in deletions.items() if deletion.live and not deletion.keep}
    first, blocked, edges = {ref for ref in going if products.admits(ref.group_kind)}, set(), list[Edge]()
    for ref, live in going.items():
        target = scale_target(live)
        if not is_rollback and target in steps and _sets_replicas(steps[target]):  # or the autoscaler would undo it
            first.add(ref)
            steps[target] = replace(steps[target], deferred=steps[target].action.writes)
    freed = _freed_addresses(steps, going)
    for ref, held in freed.items():
        if not steps[ref].refusal:  # a dry-run does not check a cluster IP, and a new namespace allows no dry-run
            refusal = Refusal(Cause.TAKEN, f"{first_few(list(held.values()))} is already allocated")
            steps[ref] = replace(steps[ref], refusal=refusal, is_new=steps[ref].action is Action.CREATE)
    refused = {ref: step.refusal for ref, step in steps.items() if step.refusal}
    changes = _Changes(graph, steps, {ref: going[ref] for ref in first}) if refused else None
    for ref, refusal in refused.items():
        step = steps[ref]
        assert changes
        rules = changes.rules_behind(refusal)
        edges += (Edge(rule, ref, Wait.EXISTS, "is admitted by it") for rule in rules if rule != ref and rule in steps)
        may_pass = refusal.is_transient or bool(rules) or changes.may_clear(step, refusal)
        holders = {} if may_pass else dict(_holders(step, refusal, going))
        if ref in freed and (may_pass or holders or refusal.cause is Cause.TAKEN):
            may_pass = True
            holders = {holder: held for holder, held in freed[ref].items() if holder in going} | holders
            edges += (Edge(each, ref, Wait.EXISTS, "takes its address") for each in freed[ref] if each not in going)
        if holders:
            what = first_few([f"{holder}, which this run prunes, holds {held}" for holder, held in holders.items()])
            if ref in replaceable or step.desired.policy.allow_replace:
                first.update(holders)
                steps[ref] = replace(step, deferred=True, notes=(*step.notes, f"{what}, so that goes first"))
            else:
                blocked.add(ref)
                steps[ref] = replace(step, notes=(f"{what}; use --allow-replace to delete that first",))
        elif may_pass:
            steps[ref] = replace(step, deferred=True)
    if edges:
        more = arrange(list(graph.nodes.values()), graph.edges, edges)
        graph = Graph(more.nodes, more.edges, graph.dropped + more.dropped)
    return Cleared(graph, steps, first, blocked)


def _sets_replicas(step: Step) -> bool:
    return dig(step.desired.body, "spec", "replicas") is not None and REPLICAS not in step.desired.ignored


def _freed_addresses(steps: Mapping[Ref, Step], going: Mapping[Ref, Json]) -> dict[Ref, dict[Ref, str]]:
    """Map each Service that asks for addresses which this run frees to their holders, each with its addresses."""
    writing = {ref: step for ref, step in steps.items() if ref.group_kind == kinds.SERVICE and step.action.writes}
    wanted = {ref: set(addresses(step.desired.body).values()) for ref, step in writing.items()}
    leaving = {ref: set(addresses(live).values()) for ref, live in going.items() if ref.group_kind == kinds.SERVICE}
    leaving |= {ref: set(addresses(step.live).values()) - wanted[ref] for ref, step in writing.items() if step.live}
    holders = {address: ref for ref, held in leaving.items() for address in held}
    found: dict[Ref, dict[Ref, str]] = {}
    for ref, asked in wanted.items():
        for holder in sorted({holders[address] for address in asked & holders.keys()}):
            found.setdefault(ref, {})[holder] = " and ".join(sorted(map(str, asked & leaving[holder])))
    return found


def _holders(step: Step, refusal: Refusal, going: Mapping[Ref, Json]) -> Iterator[tuple[Ref, str]]:
    """The objects of the step's kind that are to be pruned and hold something it needs, each with what that is."""
    for ref in going:
        if ref.group_kind != step.ref.group_kind:
            continue
        if refusal.cause is Cause.QUOTA and ref.namespace == step.ref.namespace:
            yield ref, "a part of that quota"
        elif refusal.cause is Cause.DENIED and _mentions(refusal, f"{ref.namespace}/{ref.name}"):
            yield ref, "what it asks for"


def _mentions(refusal: Refusal, name: object) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(str(name))}(?![\w-]|\.\w)", refusal.message))


class _Changes:
    """The changes that the run is about to make. `cleared` holds the objects that it deletes first."""

    def __init__(self, graph: Graph, steps: Mapping[Ref, Step], cleared: Mapping[Ref, Json]) -> None:
        self._cleared, self._parents = cleared, traverse.parents_of(graph)
        self._writing = {ref for ref, step in steps.items() if step.action.writes}
        self._affected = traverse.with_descendants(graph, self._writing)
        self._rules = {ref: step.desired.body for ref, step in steps.items() if products.admits(ref.group_kind)}

    def rules_behind(self, refusal: Refusal) -> list[Ref]:
        """The changing webhooks and policies that a refusal comes from, and their changing parameters."""

        def is_named(body: Json) -> bool:
            if refusal.cause is Cause.OTHER:  # a LimitRange's refusal does not name it
                return body["kind"] == "LimitRange" and " per " in refusal.message
            names = [Ref.of(body).name, *(hook.get("name") for hook in mappings_at(body, "webhooks"))]
            return refusal.cause in (Cause.DENIED, Cause.QUOTA) and any(_mentions(refusal, name) for name in names)

        named = {ref: body for ref, body in (*self._rules.items(), *self._cleared.items()) if is_named(body)}
        parameters = {dig(body, "spec", "paramRef", "name") for body in named.values()}
        changing = [ref for ref in named if ref in self._writing or ref in self._cleared]
        return changing + sorted(ref for ref in self._writing if ref.name in parameters)

    def may_clear(self, step: Step, refusal: Refusal) -> bool:
        """Whether applying the object's dependencies could clear this refusal."""
        return any(self._edge_may_clear(edge, step, refusal) for edge in self._parents.get(step.ref, ()))

    def _edge_may_clear(self, edge: Edge, step: Step, refusal: Refusal) -> bool:
        if edge.wait is Wait.ANSWERS:
            return edge.parent in self._affected and refusal.cause is Cause.DENIED
        if edge.parent.group_kind == kinds.CRD:
            return edge.parent in self._writing and edge.parent.name.endswith(edge.child.group)
        # Creating a binding is forbidden until its Role exists, unless the account may bind any role.
        may_lack_role = refusal.cause is Cause.FORBIDDEN and step.action is Action.CREATE
        return edge.parent in self._affected and (
            may_lack_role or refusal.cause in (Cause.DENIED, Cause.QUOTA, Cause.OTHER)
        )
