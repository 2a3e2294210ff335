"""Which members go, which are kept, and in what order."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Deletion, Keep
from moorage.engine.plan.observed import LiveObjects, Observed
from moorage.errors import InputError, first_few
from moorage.graph.deletion import deletion
from moorage.graph.model import Graph
from moorage.manifest.definition import Definition, Ref
from moorage.release.record import Member


def selected(state: DesiredState, live: LiveObjects) -> list[Member]:
    """The dropped members that this run is about."""
    only = state.inputs.only
    return [m for m in state.dropped if not only or (m.ref in live.found and only(live.found[m.ref]))]


def deletions_of(state: DesiredState, observed: Observed, guard: Guard) -> dict[Ref, Deletion]:
    members, found = selected(state, observed.live), observed.live.found
    if state.verb == "orphan":
        keep = Keep("the release lets go of it", let_go=True, unlabel=True)
        return {member.ref: Deletion(member, found[member.ref], keep) for member in members if member.ref in found}
    doomed = {member.ref for member in members}
    guard, kept = replace(guard, doomed=doomed), dict[Ref, Keep]()
    while True:  # what is kept may keep something else
        verdicts = (
            (ref, guard.check(found[ref], observed.dependants, observed.contents.get(ref)))
            for ref in doomed & found.keys()
        )
        if not (more := {ref: keep for ref, keep in verdicts if keep}):
            break
        kept |= more
        doomed -= more.keys()
    if doomed & found.keys() and state.inputs.empty_sources and not state.options.allow_empty:
        raise InputError(
            f"{first_few(state.inputs.empty_sources)} gave no objects, and this run would prune "
            f"{first_few([str(ref) for ref in sorted(doomed & found.keys())])}; use --allow-empty if that is meant"
        )
    refusals = {**{ref: observed.refusals[ref] for ref in doomed & observed.refusals.keys()}, **observed.live.unread}
    return {m.ref: Deletion(m, found.get(m.ref), kept.get(m.ref), refusals.get(m.ref)) for m in members}


def made_to_go(state: DesiredState) -> Iterable[Deletion]:
    """What the run itself makes and then deletes: a delete's hooks, and the objects that see leaving replicas off."""
    refs: Collection[Ref] = state.objects if state.is_delete else () if state.inputs.only else state.bundle.transient
    return (Deletion(state.objects[node].member) for node in sorted(refs))


def deletion_order(state: DesiredState, observed: Observed, deletions: Mapping[Ref, Deletion]) -> Graph:
    """By the definitions that are being replaced; for a member that is not among them, by the live object."""

    def stand_in(each: Deletion) -> Definition:
        metadata = {"namespace": each.member.namespace, "name": each.member.name}
        stub = {"apiVersion": each.member.api_version, "kind": each.member.kind, "metadata": metadata}
        return Definition.of(each.live or stub)

    return deletion(observed.previous or state.bundle, [stand_in(each) for each in deletions.values()])
