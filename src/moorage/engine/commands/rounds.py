"""Which releases wait for a later round, because they read what a needed release is about to change."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.controllers import MOST_NAMED
from moorage.engine.commands.plan import Planned, Proposal
from moorage.engine.commands.records import Records
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.events import Notice
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.retry import FIRST_PAUSE, LONGEST_PAUSE
from moorage.manifest.definition import Ref
from moorage.messages import Message
from moorage.sources.project.model import needed_in
from moorage.tasks import all_of


def needed_by(destination: Destination, names: Iterable[str]) -> set[str]:
    return needed_in(destination.releases, names)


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


def lacking_inputs(destination: Destination, request: Request) -> set[str]:
    """A repository's releases that lack an input which another release may bring about, and those that need them."""
    project, releases = destination.project, destination.releases
    is_whole = not (project.selection or project.standalone or project.destinations)
    if request.verb not in ("apply", "plan") or request.recall or not (is_whole and project.read_again):
        return set()
    lacking = {name for name, each in releases.items() if each.may_become_readable}
    readable = (name for name, each in releases.items() if not each.error)
    return lacking | {name for name in readable if not lacking.isdisjoint(needed_by(destination, [name]))}


def held_for_inputs(planned: Planned, lacking: Collection[str], *, is_later_round: bool) -> Planned | None:
    """The plans with those releases held back. None if an input is missing although nothing before it changes."""
    destination, held = planned.destination, dict(planned.held)
    own = (each for each in planned.proposals if not each.context.is_controlled)
    changing = {each.context.name for each in own if _is_changing(each)} | held.keys() | {*lacking}
    for name in lacking:
        needed = needed_by(destination, [name])
        if not (first := sorted(needed if is_later_round else needed & changing)):
            return None
        held[name] = f"its objects are not known until release {first_few(first)} has run"
        if awaited := destination.releases[name].awaited:
            held[name] += f", since it reads {awaited}"
    return planned._replace(chosen=[*planned.chosen, *map(destination.contexts.__getitem__, lacking)], held=held)


def refuse_saved_plan(planned: Planned, request: Request) -> None:
    """A saved plan holds a waiting release to its sources, and one that lacks an input has no known sources yet."""
    if request.saved_plan is None and request.save_to is None:
        return
    releases = planned.destination.releases
    lines = [f"release {name}: {note}" for name, note in sorted(planned.held.items()) if releases[name].awaited]
    what = "this plan cannot be saved" if request.is_preview else f"the plan in {request.saved_plan} cannot be checked"
    heading = f"{what}, since a release cannot be reviewed yet; first apply what it needs, by name, and plan again"
    raise InputError(f"{heading}\n" + first_few(lines, MOST_NAMED, "\n"))


async def with_inputs(destination: Destination, names: Iterable[str]) -> Destination:
    """Wait until one of the inputs that these releases lack exists, and then read the repository again."""
    context, read_again = destination.context, destination.project.read_again
    awaited = {name: ref for name in names if (ref := destination.releases[name].awaited)}
    refs, seconds = sorted(set(awaited.values())), max(destination.contexts[name].options.timeout for name in awaited)
    context.events.emit(Notice(Message(f"waiting for {first_few(list(map(str, refs)))}", "awaiting-input")))

    async def exists(ref: Ref) -> bool:
        resource = context.mapper.readable(ref.group_kind)
        return bool(resource and await context.client.get(resource, *ref[2:], metadata_only=True))

    try:
        async with asyncio.timeout(seconds):
            pause = FIRST_PAUSE
            while not any(await all_of(map(exists, refs))):
                await asyncio.sleep(pause := min(pause * 1.5, LONGEST_PAUSE))
    except TimeoutError:
        raise ClusterError(f"timed out after {seconds:g} s waiting for {first_few(list(map(str, refs)))}") from None
    assert read_again
    project = await asyncio.to_thread(read_again)
    fresh = {each.name: each for each in await asyncio.to_thread(project.releases_on, destination.place)}
    # A child that has only now been read may share a name with a release that has run, which renames both.
    if lost := sorted(destination.releases.keys() - fresh.keys()):
        raise ClusterError(f"release {first_few(lost)} has another name now that more can be read; run this again")
    changed = {name: each for name, each in fresh.items() if each.controller}
    contexts = {name: destination.context_of(each) for name, each in changed.items()}
    releases, contexts = {**destination.releases, **changed}, destination.contexts | contexts
    return replace(destination, project=project, releases=releases, contexts=contexts)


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
        if not (graph and planned[name].read.inputs.settings.sibling_config):  # else what is held may restart its pods
            inferred = inferred.intersection(changing)
        if first := sorted({*destination.releases[name].needs, *inferred}.intersection(held)):
            followers[name] = f"it is planned again once release {first_few(first)} is known"
    return followers
