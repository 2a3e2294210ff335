"""Dropping inferred waits when a run stalls, since controllers have needs that no manifest shows."""

import asyncio
from collections.abc import Callable

from moorage.engine.context import Clock
from moorage.engine.execute.scheduler import Scheduler
from moorage.engine.wait.readiness import TICK
from moorage.graph import traverse
from moorage.graph.model import Edge
from moorage.manifest.definition import Ref

SHORTEST_STALL, LONGEST_STALL = 5.0, 45.0  # a stall lasts a quarter of the timeout, within these bounds
STALL_BEFORE_POST_HOOKS = 20.0


async def break_stalls(
    scheduler: Scheduler,
    clock: Clock,
    timeout: float,
    waiting: Callable[[], set[Ref]],
    give_up: Callable[[Edge], object],
) -> None:
    """Give up edges whenever the run stalls. `waiting` gives the running nodes that may need a node they hold back."""
    patience = min(max(timeout / 4, SHORTEST_STALL), LONGEST_STALL)
    moves, since = -1, 0.0
    while True:
        await asyncio.sleep(TICK)
        if moves != scheduler.moves:
            moves, since = scheduler.moves, clock.now()
            continue
        stuck = waiting()
        if stuck and clock.now() - since >= min(patience, STALL_BEFORE_POST_HOOKS):
            for edge in traverse.before_post_hooks(scheduler.holding(), stuck):
                give_up(edge)
        if moves == scheduler.moves and clock.now() - since >= patience:
            for edge in traverse.to_give_up(scheduler.graph, scheduler.holding(), stuck):
                give_up(edge)
            since = clock.now()
