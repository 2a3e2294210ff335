"""Which members go, which are kept, and in what order."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace

from msgspec import structs

from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Deletion, Keep
from moorage.engine.plan.observed import LiveObjects, Observed
from moorage.errors import InputError, attributed_to, first_few
from moorage.graph.deletion import Going
from moorage.manifest.definition import Definition, Ref
from moorage.release.record import Member


def selected(state: DesiredState, live: LiveObjects) -> list[Member]:
    """The dropped members that this run is about."""
    only = state.inputs.only
    return [m for m in state.dropped if not only or (m.ref in live.found and only(live.found[m.ref]))]


def deletions_of(
    releases: Sequence[tuple[DesiredState, Observed, Guard]], others: Sequence[Guard]
) -> list[dict[Ref, Deletion]]:
    """Decide each release's deletions. `others` guards the project's releases that the run leaves alone."""
    project, deciding = list(others), []
    for state, observed, guard in releases:
        members, live = selected(state, observed.live), observed.live
        moving = state.project.share.moving
        present = (ref for ref in moving if ref in live.found or ref in live.unread)
        kept = {ref: structs.replace(moving[ref], may_move=True) for ref in present}
        done_with = {member.ref for member in members}
        doomed = set() if state.verb == "orphan" else done_with - kept.keys()
        project.append(replace(guard, doomed=doomed, done_with=done_with, project=project))
        deciding.append((project[-1], observed, doomed, kept))
    guarded = [each for each, (state, *_) in zip(deciding, releases, strict=True) if not state.project.control]
    is_settled = False
    while not is_settled:  # what is kept may keep something else
        is_settled = True
        for guard, observed, doomed, kept in guarded:
            found, contents = observed.live.found, observed.contents
            verdicts = ((r, guard.check(found[r], observed.dependants, contents.get(r))) for r in doomed if r in found)
            more = {ref: keep for ref, keep in verdicts if keep}
            kept |= more
            doomed.difference_update(more)
            is_settled &= not more
    return [_deletions(state, *decided[1:]) for (state, *_), decided in zip(releases, deciding, strict=True)]


def _deletions(
    state: DesiredState, observed: Observed, doomed: Set[Ref], kept: Mapping[Ref, Keep]
) -> dict[Ref, Deletion]:
    members, found = selected(state, observed.live), observed.live.found
    if state.verb == "orphan":
        keep = Keep("no longer managed by this release", let_go=True, unlabel=True)
        if successor := state.inputs.successor:  # the label comes off as the fields are handed over
            keep = Keep(f"left to {successor.name}", let_go=True)
        return {member.ref: Deletion(member, found[member.ref], keep) for member in members if member.ref in found}
    if doomed & found.keys() and state.inputs.empty_sources and not state.options.allow_empty:
        with attributed_to(state.project.name):
            raise InputError(
                f"{first_few(state.inputs.empty_sources)} gave no objects, and this run would prune "
                f"{first_few([str(ref) for ref in sorted(doomed & found.keys())])}; use --allow-empty if that is meant"
            )
    refusals = {**{ref: observed.refusals[ref] for ref in doomed & observed.refusals.keys()}, **observed.live.unread}
    return {m.ref: Deletion(m, found.get(m.ref), kept.get(m.ref), refusals.get(m.ref)) for m in members}


def made_to_go(state: DesiredState) -> Iterable[Deletion]:
    """Return deletions of what the run itself makes: a delete's hooks, and the objects that remove leaving replicas."""
    refs: Collection[Ref] = state.objects if state.is_delete else () if state.inputs.only else state.bundle.transient
    return (Deletion(state.objects[node].member) for node in sorted(refs))


def going(state: DesiredState, observed: Observed, deletions: Mapping[Ref, Deletion]) -> Going:
    """Return what orders the deletions: the definitions that are being replaced, or else the live objects."""

    def stand_in(each: Deletion) -> Definition:
        metadata = {"namespace": each.member.namespace, "name": each.member.name}
        stub = {"apiVersion": each.member.api_version, "kind": each.member.kind, "metadata": metadata}
        return Definition.of(each.live or stub)

    doomed = [stand_in(each) for each in deletions.values()]
    return Going(observed.previous or state.bundle, doomed, state.project.needs)
