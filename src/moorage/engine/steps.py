"""What is to be done about one object, where the evidence at hand decides it."""

from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.drafts import manager_for
from moorage.engine.goals import Goal
from moorage.engine.results import Action, Change
from moorage.engine.ssa.managers import stamp
from moorage.engine.ssa.ownership import Tenure, is_terminating, tenure_of, uid_of
from moorage.engine.ssa.takeover import Takeover
from moorage.errors import ClusterError
from moorage.manifest.definition import Json
from moorage.release.record import Member


@dataclass(frozen=True, slots=True)
class Step:
    goal: Goal
    action: Action
    live: Json | None = None
    tenure: Tenure = Tenure.OURS
    member: Member | None = None  # its line in the inventory, if it conforms as it is
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    error: ClusterError | None = None  # why it could not be read, or why the server refused its dry-run
    put_off: bool = False  # to be checked again once its prerequisites hold
    takeover: Takeover | None = None


def conforming(goal: Goal, live: Json, tenure: Tenure, release_id: str) -> Member:
    """The inventory line that lets the next run see, from metadata alone, that nothing has changed."""
    evidence = stamp(live, manager_for(tenure, release_id))
    return replace(
        goal.member, uid=uid_of(live), digest=goal.digest, stamp=evidence, borrowed=tenure is not Tenure.OURS
    )


def at_a_glance(goal: Goal, live: Json | None, member: Member | None, release_id: str) -> Step | None:
    """The step, or None if only the server can tell whether the live object conforms."""
    if goal.policy.write == "never":
        return left_alone(goal, live, member)
    if live is None or is_terminating(live):
        if member and member.finished and member.digest == goal.digest and not goal.policy.hook:
            return Step(goal, Action.UNCHANGED, member=member)
        return Step(goal, Action.CREATE, live)
    tenure = tenure_of(live, member, release_id)
    if goal.policy.hook:
        return Step(goal, Action.REPLACE, live, tenure)
    if goal.policy.write == "if-absent":
        tenure = Tenure.BORROWED if tenure is Tenure.FOREIGN else tenure
        return Step(goal, Action.UNCHANGED, live, tenure, conforming(goal, live, tenure, release_id))
    if member and tenure is not Tenure.FOREIGN:
        now = conforming(goal, live, tenure, release_id)
        if (now.uid, now.digest, now.stamp) == (member.uid, member.digest, member.stamp):
            return Step(goal, Action.UNCHANGED, live, tenure, member)
    return None


def left_alone(goal: Goal, live: Json | None, member: Member | None) -> Step:
    return Step(goal, Action.KEEP, live, member=member)
