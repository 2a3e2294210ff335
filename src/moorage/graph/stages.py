"""Phases, hooks and waves: a run's objects in stages, each ready before the next starts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from moorage.graph.index import Index
from moorage.graph.model import Edge, Wait, barrier, through
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.order import Key, ref_key
from moorage.manifest.ordering import Ordering

BEFORE, DURING, AFTER = -1, 0, 1
# Helm's post-hooks need the objects written, and only prefer them ready: the pods may be waiting for a hook's work.
ALL_WRITTEN, ALL_READY = barrier("all written", "post-hooks"), barrier("all ready", "post-hooks")


class Stage(NamedTuple):
    """A step of a run. Stages run in the order that they sort in."""

    phase: int = DURING
    moment: int = DURING
    wave: int = 0
    alone: tuple[str, Key] | tuple[()] = ()  # Helm's hooks go by name, then by kind

    def __str__(self) -> str:
        phase = {BEFORE: "the pre phase", AFTER: "the post phase"}.get(self.phase)
        moment = {BEFORE: "pre-hook", AFTER: "post-hook"}.get(self.moment)
        if self.alone:
            _, kind, namespace, name, _, group, _ = self.alone[1]
            step = f"{moment or 'hook'} {Ref(group, kind, namespace, name)} of weight {self.wave}"
        else:
            step = f"{moment}s of wave {self.wave}" if moment else f"wave {self.wave}"
        return step if not phase else phase if self[1:] == MAIN[1:] else f"{step} in {phase}"


MAIN = Stage()


def stage_of(ref: Ref, ordering: Ordering, moment: int) -> Stage:
    return Stage(ordering.phase, moment, ordering.wave, (ref.name, ref_key(ref)) if ordering.alone else ())


def hoisted(stages: Mapping[Ref, Stage], index: Index) -> dict[Ref, Stage]:
    """The stages, with a Namespace as early as anything in it, and a CRD as early as a pre-hook of its kind."""
    result = dict(stages)
    for ref, stage in stages.items():
        crd = index.crds.get(ref.group_kind) if stage[:2] < MAIN[:2] else None
        for needed in (Ref(*kinds.NAMESPACE, "", ref.namespace), crd.ref if crd else None):
            if needed and needed in result:
                result[needed] = min(result[needed], stage)
    return result


def stage_edges(stages: Mapping[Ref, Stage], *, wait: bool = True) -> Iterator[Edge]:
    members = defaultdict[Stage, list[Ref]](list)
    for ref, stage in stages.items():
        members[stage].append(ref)
    gates: list[Ref] = []
    for earlier, later in pairwise(sorted(members)):
        reason = f"comes in {later}, after {earlier}"
        # A stage that is all skipped on purpose still passes on the end of the one before it.
        parents, children = [*gates, *members[earlier]], members[later]
        if earlier.alone and len(members[earlier]) == 1:
            [hook] = members[earlier]  # Helm waits only for a Job or a Pod, so a stalled run may give up on any other
            yield from (Edge(hook, child, Wait.READY, reason, hook.group_kind in kinds.RUN_ONCE) for child in children)
            if gates == [ALL_READY] and not later.alone:
                yield from (Edge(ALL_READY, child, Wait.READY, reason, True) for child in children)
        elif later.alone and earlier[:2] < later[:2] == (DURING, AFTER):
            gates = [ALL_READY] if wait else []
            for gate, until in [(ALL_WRITTEN, Wait.EXISTS), *((gate, Wait.READY) for gate in gates)]:
                yield from (Edge(parent, gate, until, "stands for it", True) for parent in parents)
                yield from (Edge(gate, child, Wait.READY, reason, gate == ALL_WRITTEN) for child in children)
        else:
            gates = [barrier(f"end of {earlier}")]
            yield from through(parents, gates[0], children, Wait.READY, reason, hard=True)


def moments_in(moments: Iterable[str], operation: str) -> list[int]:
    """When in this operation a hook runs."""
    names = {f"pre-{operation}": BEFORE, operation: DURING, f"post-{operation}": AFTER}
    return sorted(names[moment] for moment in moments if moment in names)
