"""The request that brings one live object to its goal."""

from typing import NamedTuple

from moorage.engine.goals import Goal
from moorage.engine.ssa.fieldsets import Field
from moorage.engine.ssa.ignored import yielded
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.ssa.ownership import Tenure
from moorage.engine.ssa.takeover import Takeover, taken_over
from moorage.manifest import kinds
from moorage.manifest.definition import Json
from moorage.manifest.paths import value_at, with_value
from moorage.release.applyset import PART_OF

# Each holds a `type`, and a `rollingUpdate` that the server defaults and then forbids beside any other type.
_STRATEGIES = {kinds.DEPLOYMENT: ("spec", "strategy"), kinds.STATEFUL_SET: ("spec", "updateStrategy")}


class Draft(NamedTuple):
    body: Json
    manager: str
    pinned: bool = False  # it holds live values, so it is only right for the resourceVersion that they came from
    takeover: list[Json] | None = None  # managedFields to set first, so that the apply can remove what is not ours


def manager_for(tenure: Tenure, release_id: str) -> str:
    """Releases that share an object need a manager each, or they would remove one another's fields."""
    return f"{MANAGER}-{release_id.removeprefix('applyset-')[:10]}" if tenure is Tenure.BORROWED else MANAGER


def draft(goal: Goal, live: Json | None, tenure: Tenure, release_id: str, takeover: Takeover | None = None) -> Draft:
    body, pinned, managed = goal.definition.body, False, None
    if live and tenure is not Tenure.BORROWED:
        seized, spared = takeover or Takeover()
        if goal.ref.group_kind in (
            kinds.CLAIM,
            kinds.VOLUME,
        ):  # its spec says where the data is, and what becomes of it
            spared += (("f:spec",),)
        managed = taken_over(live, Takeover(seized + _leftovers(goal, live), spared), adopt=tenure is Tenure.FOREIGN)
    if live:  # as it is once the takeover is done: a yielded field that becomes ours has to be sent, or it would go
        taken = with_value(live, ("metadata", "managedFields"), managed) if managed else live
        body, pinned = yielded(goal.definition, taken, goal.ignored)
    if tenure is not Tenure.BORROWED:
        body = with_value(body, ("metadata", "labels", PART_OF), release_id)
    return Draft(body, manager_for(tenure, release_id), pinned, managed)


def _leftovers(goal: Goal, live: Json) -> tuple[Field, ...]:
    body, strategy = goal.definition.body, _STRATEGIES.get(goal.ref.group_kind)
    if not strategy or value_at(body, (*strategy, "type")) in (None, "RollingUpdate"):
        return ()
    rolling = (*strategy, "rollingUpdate")
    return (tuple(f"f:{key}" for key in rolling),) if value_at(live, rolling) and not value_at(body, rolling) else ()
