"""What the results of a sync's run mean for the Install's status."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from moorage.engine.results import Result
from moorage.errors import first_few
from moorage.operator.install import Key
from moorage.operator.reasons import Reason
from moorage.operator.releases import Releases
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, failure_of, objects_of


def conclude(
    state: InstallState, releases: Releases, ran: Sequence[Result], aside: Mapping[Key, Condition]
) -> Condition:
    """Notes how each release has fared, whether it ran or was set aside, and gives the condition for the whole."""
    good = releases.records[state.own_release].last_good() if state.own_release else None
    state.status.version = str(good.number) if good else ""
    for key in releases.records.keys() & state.kept:
        state.releases[key] = structs.replace(state.releases[key], revision=releases.latest(key))
    state.set_aside(aside)
    failures = []
    for each in sorted(ran, key=lambda each: not failure_of(each)):
        objects = objects_of(each.objects)
        if not each.ok:
            why = failure_of(each) or f"it waits for {_blockers(each, ran)}"
            objects = replace(objects, unready=why, has_failed=True)
            failures.append(why if state.own_release else f"release {each.release}: {why}")
        state.objects[Key.of(each)] = objects
    gravest = sorted(aside.items(), key=lambda item: item[1].state != "Rejected")
    unapplied = {state.releases[key].name: each for key, each in gravest if each.reason is not Reason.SUSPENDED}
    if not (failures or unapplied):
        count = f"{len(ran)} of {len(ran) + len(aside)} releases are"
        what = f"revision {ran[0].revision} is" if state.own_release else count
        return Condition("Accepted", Reason.INSTALLED, f"{what} deployed")
    why = first_few([*failures, *(f"release {name}: {each.message}" for name, each in unapplied.items())], 3, "; ")
    if any(each.rolled_back_to for each in ran):
        state.status.rolled_back = why[:512]
        state.drift.suspect_all()  # the results are about the revisions that failed
        return rolled_back(state.status.rolled_back)
    if failures:
        return Condition("Rejected", Reason.INSTALL_FAILED, why)
    return next(iter(unapplied.values()))._replace(message=why)


def rolled_back(why: str) -> Condition:
    message = f"rolled back, and not tried again until the source changes: {why}"
    return Condition("Rejected", Reason.ROLLED_BACK, message)


def _blockers(result: Result, others: Iterable[Result]) -> str:
    """Names the releases whose failed objects kept this one's from starting."""
    causes = {outcome.blocked_by for outcome in result.objects}
    names = [each.release for each in others if each is not result and any(o.ref in causes for o in each.objects)]
    return f"release {first_few(names)}, which did not succeed" if names else "a release that failed"
