"""Which replicas a run of a flow adds and removes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count as numbers
from itertools import islice

from moorage.errors import InputError
from moorage.graph.bundle import Replica
from moorage.graph.instructions import MAIN_FLOW, read_instructions
from moorage.manifest.manifest import Manifest

MAX_REPLICAS = 10_000  # in one replica space


def scale(
    manifest: Manifest, replicas: Sequence[Replica], flow: str, args: Mapping[str, str], count: str | None
) -> tuple[tuple[Replica, ...], tuple[Replica, ...]]:
    """The release's replicas that stay, new ones last, and those that leave.

    `count` is "3", "+1" or "-2"; None asks for one replica if there is none. The newest leave first. `args` go to the
    replicas that come or go or, if none do, to this flow's present ones.
    """
    instructions = read_instructions(manifest.definitions)
    chosen = instructions.flow(flow)
    if flow == MAIN_FLOW:
        if args or count not in (None, "1"):
            raise InputError(f"{MAIN_FLOW} is the release itself: it has one replica and takes no arguments")
        return tuple(replicas), ()
    if not chosen.exported:
        raise InputError(f"flow {flow} is for other flows to use; to run it by itself, give it exported: true")
    chosen.check_declared(args)

    in_space = {name for name, other in instructions.flows.items() if other.space == chosen.space}
    present = [replica for replica in replicas if replica.flow in in_space]
    wanted = _wanted(count, len(present))
    if wanted > len(present):
        chosen.bind(args)
        names = islice(_free_names(chosen.space, {replica.name for replica in replicas}), wanted - len(present))
        return (*replicas, *(Replica(flow, name, dict(args)) for name in names)), ()

    def given_args(replica: Replica) -> Replica:
        return Replica(flow, replica.name, {**replica.args, **args}) if replica.flow == flow else replica

    if leaving := {replica.name: given_args(replica) for replica in reversed(present[wanted:])}:
        return tuple(replica for replica in replicas if replica.name not in leaving), tuple(leaving.values())
    return tuple(map(given_args, replicas)), ()


def _wanted(count: str | None, present: int) -> int:
    if count is None:
        return max(present, 1)
    if not (found := re.fullmatch(r"([+-]?)[0-9]{1,18}", count.strip())):
        raise InputError(f"cannot read {count!r} as a number of replicas; write 3, +1 or -2")
    wanted = max(0, int(found[0]) + (present if found[1] else 0))
    if wanted > MAX_REPLICAS:
        raise InputError(f"{wanted:,} replicas are more than the limit of {MAX_REPLICAS:,}")
    return wanted


def _free_names(space: str, taken: set[str]) -> Iterator[str]:
    """Unused replica names. They are numbered, so that a run that was cut short picks the same names again."""
    stem = re.sub(r"[^a-z0-9]+", "-", space.lower()).strip("-") or "replica"
    return (name for number in numbers(1) if (name := f"{stem}-{number}") not in taken)
