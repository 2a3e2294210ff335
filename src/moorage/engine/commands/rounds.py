"""Which releases have to wait for a later round, because a chart looks up what a needed release is about to change."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.plan import Proposal
from moorage.engine.commands.records import Records
from moorage.engine.context import Context
from moorage.errors import first_few
from moorage.manifest.definition import Ref


def needed_by(destination: Destination, names: Iterable[str]) -> set[str]:
    """Return the releases that the named ones need, directly or through others."""
    found, waiting = set[str](), list(names)
    while waiting:
        if release := destination.releases.get(waiting.pop()):
            waiting += (each for each in release.needs if each not in found)
            found.update(release.needs)
    return found


def held_back(
    destination: Destination, records: Records, proposals: Sequence[Proposal], unrendered: Collection[str]
) -> dict[str, str]:
    """Return each release that waits for a later round, with a note that says what is not known until then."""
    planned = {each.context.name: each for each in proposals}
    changing = {name for name, each in planned.items() if _is_changing(each)} | {*unrendered}
    held = {}
    for name, (context, _) in records.chosen.items():
        own = [step.ref for step in planned[name].plan.steps] if name in planned else []
        if (paths := _looked_up(context, own)) and (first := sorted(needed_by(destination, [name]) & changing)):
            what = "its objects are not known" if name in unrendered else "its objects may differ"
            held[name] = f"{what} until release {first_few(first)} has run, since a chart looks up {first_few(paths)}"
    while more := _followers(destination, planned, records.chosen.keys() - held.keys(), held.keys(), changing):
        held |= more
    return held


def waiting_until_ready(destination: Destination, records: Records, held: Collection[str]) -> Records:
    """Return the records, with `wait` set for the releases that the held ones need."""
    needed, chosen = needed_by(destination, held), dict(records.chosen)
    for name in needed & chosen.keys():
        context = chosen[name].context
        chosen[name] = chosen[name]._replace(context=replace(context, options=replace(context.options, wait=True)))
    return records._replace(chosen=chosen)


def _is_changing(proposal: Proposal) -> bool:
    return proposal.summary.changed or not all(each.settled for each in proposal.summary.objects)


def _looked_up(context: Context, own: Iterable[Ref]) -> list[str]:
    """Return the paths that the release's charts have looked up, apart from those of its own objects."""
    paths = {path.partition("?")[0] for path in context.looked_up}
    if not paths:
        return []
    for ref in own:
        if resource := context.mapper.discovery.find(*ref.group_kind):
            ending = f"/{resource.plural}/{ref.name}"
            ending = f"/namespaces/{ref.namespace}{ending}" if ref.namespace else ending
            paths = {path for path in paths if not path.endswith(ending)}
    return sorted(path.partition("/namespaces/")[2] or path.removeprefix("/api/v1/") for path in paths)


def _followers(
    destination: Destination,
    planned: Mapping[str, Proposal],
    others: Collection[str],
    held: Collection[str],
    changing: Collection[str],
) -> dict[str, str]:
    """Return the other releases that need a held one, or have an object that waits for what a held one changes."""
    followers, needed = {}, needed_by(destination, held)
    for name in others:
        graph = planned[name].summary.graph if name in planned and name not in needed else None
        inferred = {graph.nodes[edge.parent].release for edge in graph.edges} if graph else set()
        if first := sorted({*destination.releases[name].needs, *inferred.intersection(changing)}.intersection(held)):
            followers[name] = f"it is planned again once release {first_few(first)} is known"
    return followers
