"""A graph in stages, and the chain of waits in it that will probably take longest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from msgspec import structs

from moorage.engine.results import Action, Outcome, Result
from moorage.graph.model import Graph, Wait
from moorage.graph.traverse import parents_of
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.report.timeline import Span, span
from moorage.report.words import main_kinds, some, took


class Stage(NamedTuple):
    number: int
    size: int
    kinds: str
    releases: str
    workloads: int
    is_pruning: bool
    when: Span | None
    slowest: Outcome | None


def stage_numbers(graph: Graph, outcomes: Iterable[Outcome]) -> dict[Ref, int]:
    """Each node's stage: one more than the highest of its parents'. Pruned objects have no node, and come last."""
    parents, numbers = parents_of(graph), defaultdict[Ref, int](lambda: 1)
    for ref in graph.nodes:
        above = (numbers[edge.parent] + (not graph.nodes[edge.parent].is_barrier) for edge in parents.get(ref, ()))
        numbers[ref] = max(above, default=1)
    last = max((numbers[ref] for ref, node in graph.nodes.items() if not node.is_barrier), default=0)
    return numbers | {o.ref: last + 1 for o in outcomes if o.action is Action.DELETE and o.ref not in graph.nodes}


def appearances(graph: Graph) -> dict[Ref, list[Ref]]:
    """The nodes of each defined object, in order. A hook that runs twice has two."""
    found = defaultdict[Ref, list[Ref]](list)
    for ref, node in graph.nodes.items():
        if node.definition:
            found[node.definition.ref].append(ref)
    return dict(found)


def runs_by_node(result: Result) -> dict[Ref, Outcome]:
    """Each object's outcome. Each node of a hook that runs twice gets the outcome of its own run."""
    nodes = appearances(result.graph) if result.graph else {}
    found: dict[Ref, Outcome] = {}
    for outcome in result.objects:
        refs = nodes.get(outcome.ref, [outcome.ref])
        turns = [*outcome.earlier_runs, outcome] if len(refs) > 1 else [outcome]
        unreached = structs.replace(outcome, started=None, finished=None, released_by=None)
        found |= dict(zip(refs, chain(turns, repeat(unreached)), strict=False))
    return found


def stages(numbers: Mapping[Ref, int], owners: Mapping[Ref, str], result: Result | None) -> list[Stage]:
    """Summarises each stage. `numbers` has the stage of every object that is to be counted."""
    members = defaultdict[int, list[Ref]](list)
    for ref, number in numbers.items():
        members[number].append(ref)
    outcomes, length = (runs_by_node(result), result.seconds) if result else ({}, 0)

    def stage(number: int, refs: list[Ref]) -> Stage:
        known = [outcomes[ref] for ref in refs if ref in outcomes]
        return Stage(
            number,
            len(refs),
            main_kinds(refs),
            some(list(dict.fromkeys(filter(None, map(owners.get, refs)))), 2),
            sum(map(starts_pods, refs)),
            bool(known) and all(o.action is Action.DELETE for o in known),
            span(known, length),
            max((o for o in known if o.started is not None), key=lambda o: took(o, length), default=None),
        )

    return [stage(*each) for each in sorted(members.items())]


def starts_pods(ref: Ref) -> bool:
    return ref.group_kind in kinds.POD_TEMPLATES and ref.group_kind != kinds.CRON_JOB


class Forecast(NamedTuple):
    last: dict[Ref, Ref]  # for each object, the prerequisite that will probably hold last
    path: list[Ref]
    rounds: list[Ref]  # the workloads on the path whose pods must be ready before it goes on, or ends


def forecast(graph: Graph) -> Forecast:
    """Guesses the critical path. A wait for pods outweighs any other wait, and a wait any number of writes."""
    parents, costs = parents_of(graph), dict[Ref, tuple[int, int, int]]()
    last = dict[Ref, Ref]()
    for ref in graph.nodes:
        costs[ref] = 0, 0, 0
        for edge in parents.get(ref, ()):
            pods, waits, writes = costs[edge.parent]
            if not (is_barrier := graph.nodes[edge.parent].is_barrier):
                is_slow = edge.wait is not Wait.EXISTS
                pods, waits, writes = pods + (is_slow and starts_pods(edge.parent)), waits + is_slow, writes + 1
            if (pods, waits, writes) > costs[ref]:
                costs[ref], last[ref] = (pods, waits, writes), last[edge.parent] if is_barrier else edge.parent
    objects = (ref for ref, node in graph.nodes.items() if not node.is_barrier)
    step, path = max(objects, key=lambda ref: (costs[ref][0] + starts_pods(ref), costs[ref][1:]), default=None), []
    while step:
        path.append(step)
        step = last.get(step)
    path.reverse()
    awaited = [ref for ref, after in pairwise(path) if costs[after][0] > costs[ref][0]]
    return Forecast(last, path, [*awaited, *filter(starts_pods, path[-1:])])
