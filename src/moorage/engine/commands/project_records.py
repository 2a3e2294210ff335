"""`history` of a project, and `list --all-envs`: what the records of a project's releases say together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from moorage.engine.commands.clusters import Destination, connect
from moorage.engine.commands.inputs import recorded
from moorage.engine.commands.removed import as_releases, unlisted
from moorage.engine.commands.request import Request
from moorage.engine.observe.project import list_labelled, project_label
from moorage.errors import InputError, MoorageError
from moorage.kube.errors import ApiError
from moorage.messages import Message
from moorage.release.applyset import PROJECT, Release
from moorage.release.record import DamagedRecordError, Record
from moorage.release.revision import Deployed, with_charts
from moorage.release.runs import History, ProjectRun, runs_of, without_repeats
from moorage.sources.project.model import Project, ProjectRelease
from moorage.tasks import all_of

READING = Request("status", "status", recorded)


class Found(NamedTuple):
    """One of the project's releases on one cluster."""

    release: ProjectRelease
    identity: Release
    record: Record  # empty if there is none, or if someone else deploys the release
    error: str = ""  # why the record cannot be read
    is_listed: bool = True  # it has not left the file


async def read_all(destination: Destination) -> list[Found]:
    """Read the records of the file's releases, and then of those that have left it."""
    cluster = destination.context

    async def read(release: ProjectRelease, identity: Release, *, is_listed: bool = True) -> Found:
        try:
            record = await replace(cluster, release=identity).store.read()
        except (ApiError, DamagedRecordError) as error:
            return Found(release, identity, Record(), str(error), is_listed)
        return Found(release, identity, record if destination.deploys(record) else Record(), "", is_listed)

    async with cluster.in_time():
        reached = filter(destination.reaches, destination.releases.values())
        found = await all_of(read(each, destination.contexts[each.name].release) for each in reached)
        records = {each.identity: each.record for each in found}
        label, namespaces = project_label(destination.deployer, records), {each.namespace for each in records}
        labelled = await list_labelled(cluster, f"{PROJECT}={label}", namespaces)
        left = unlisted(destination, labelled)
        named = zip(as_releases(destination, left).values(), left, strict=True)
        return [*found, *await all_of(read(*each, is_listed=False) for each in named)]


def histories_of(destination: Destination, found: Sequence[Found]) -> list[History]:
    place, server = destination.place, destination.context.release.server
    histories = [History(place, each.release.name, each.record.revisions) for each in found if each.record.latest]
    remembered = [history for each in found for history in each.record.deleted_releases if history]
    deleted = [Release(server, each[-1].namespace, each[-1].release) for each in remembered]
    names = {each: each.name for each in unlisted(destination, deleted)}
    names |= {each.identity: each.release.name for each in found}
    for release, revisions in zip(deleted, remembered, strict=True):
        if release in names:
            histories.append(History(place, names[release], revisions, is_deleted=True))
    return without_repeats(histories)


def selected(destination: Destination, histories: Sequence[History]) -> list[History]:
    """Return the histories of the selected releases. With no selection, that includes those that have left the file."""
    if not destination.project.selection:
        return list(histories)
    return [each for each in histories if each.name in destination.selected or destination.is_named(each.name)]


async def read_clusters(destinations: Sequence[Destination]) -> list[list[Found]]:
    async def read(destination: Destination) -> list[Found]:
        with destination.named(among=len(destinations)):
            return await read_all(destination)

    return await all_of(map(read, destinations))


def require_environment(project: Project) -> None:
    if project.environments and not project.env:
        names = ", ".join(project.environments)
        raise InputError(f"{project.path} has environments, each with its own runs; choose one with -e: {names}")


def check_names(project: Project, histories: Sequence[History]) -> None:
    project.check_selection({each.name for each in histories}.intersection(project.selection.exact_names))


async def project_runs(project: Project, options: Mapping[str, Any]) -> list[ProjectRun]:
    require_environment(project)
    histories = []
    async with connect(project, READING, options) as destinations:
        for destination, found in zip(destinations, await read_clusters(destinations), strict=True):
            destination.context.events.warn(
                *(Message(each.error, "unreadable-release") for each in found if each.error)
            )
            histories += selected(destination, histories_of(destination, found))
    check_names(project, histories)
    return runs_of(histories)


async def deployed_anywhere(projects: Sequence[Project], options: Mapping[str, Any]) -> list[Deployed]:
    """Read every cluster at once, each over a connection of its own, so that one that is down hides no other."""
    alone = (
        replace(each, stages=((context,),), other_contexts=(*each.contexts, *each.other_contexts))
        for each in projects
        for context in each.contexts
    )
    return [each for found in await all_of(_on_cluster(each, options) for each in alone) for each in found]


async def _on_cluster(project: Project, options: Mapping[str, Any]) -> list[Deployed]:
    [place] = project.contexts

    def is_selected(release: ProjectRelease) -> bool:
        return release.name in chosen or project.selection.matches(release)

    chosen = {each.name for each in project.matching(place)}
    try:
        async with connect(project, READING, options) as destinations:
            clusters = zip(destinations, await read_clusters(destinations), strict=True)
            shown = ((d.place, each) for d, found in clusters for each in found if each.is_listed or each.record.latest)
            return [_deployed(project.env, *each) for each in shown if is_selected(each[1].release)]
    except MoorageError as error:
        why = str(error).removesuffix("; nothing was changed")
        releases = filter(is_selected, project.releases_on(place))
        return [Deployed(project.env, place, each.name, each.namespace or "", "unreachable", why) for each in releases]


def _deployed(env: str, place: str, found: Found) -> Deployed:
    latest = found.record.latest
    state: str
    if latest:
        state = latest.result
    elif found.error:
        state = "unreadable"
    else:
        state = "not deployed" if found.release.enabled else "disabled"
    name, namespace = found.release.name, found.identity.namespace
    return Deployed(env, place, name, namespace, state, found.error, latest and with_charts(latest))
