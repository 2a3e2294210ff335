"""The request that brings one live object to its goal."""

from typing import NamedTuple

from moorage.engine.goals import Goal
from moorage.engine.managers import MANAGER, predecessors, taken_over
from moorage.engine.ownership import Tenure
from moorage.engine.paths import value_at, with_value
from moorage.engine.yielding import yielded
from moorage.manifest import kinds
from moorage.manifest.definition import Json
from moorage.release.applyset import PART_OF

# Each holds a `type`, and a `rollingUpdate` that the server defaults and then forbids beside any other type.
_STRATEGIES = {kinds.DEPLOYMENT: ("spec", "strategy"), kinds.STATEFUL_SET: ("spec", "updateStrategy")}


class Draft(NamedTuple):
    body: Json
    manager: str
    pinned: bool = False  # it holds live values, so it is only right for the resourceVersion that they came from
    takeover: list[Json] | None = None  # managedFields to set first, so that the apply can remove what is not ours
    strategy: tuple[str, ...] = ()  # where the takeover is what makes the body valid


def manager_for(tenure: Tenure, release_id: str) -> str:
    """Releases that share an object need a manager each, or they would remove one another's fields."""
    return f"{MANAGER}-{release_id.removeprefix('applyset-')[:10]}" if tenure is Tenure.BORROWED else MANAGER


def draft(goal: Goal, live: Json | None, tenure: Tenure, release_id: str) -> Draft:
    body, pinned = yielded(goal.definition, live, goal.ignored) if live else (goal.definition.body, False)
    manager = manager_for(tenure, release_id)
    if tenure is Tenure.BORROWED:
        return Draft(body, manager, pinned)
    body = with_value(body, ("metadata", "labels", PART_OF), release_id)
    if not live:
        return Draft(body, manager)
    strategy = _STRATEGIES.get(goal.ref.group_kind, ())
    leftover = (*strategy, "rollingUpdate")
    leaves_rolling = value_at(body, (*strategy, "type")) not in (None, "RollingUpdate")
    if not (strategy and leaves_rolling and value_at(live, leftover) and not value_at(body, leftover)):
        strategy, leftover = (), ()
    adopt = tenure is Tenure.FOREIGN and bool(predecessors(live))
    takeover = taken_over(live, adopt=adopt, subtree=leftover) if adopt or leftover else None
    return Draft(body, manager, pinned, takeover, strategy)
