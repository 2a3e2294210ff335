"""Reading the records of a project's releases on one cluster, and of those that have left its file."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.request import Request
from moorage.engine.context import Context, naming
from moorage.engine.observe.history import read_content, read_record
from moorage.engine.observe.installs import Installs
from moorage.engine.observe.live import LiveReader
from moorage.engine.observe.lookups import server_version
from moorage.engine.observe.project import list_labelled, project_label
from moorage.errors import ClusterError, InputError, first_few
from moorage.manifest.names import DNS_LABEL
from moorage.release.applyset import PROJECT, Release
from moorage.release.record import Record
from moorage.sources.project.model import ProjectRelease, needed_in
from moorage.sources.project.release import RELEASE_NAME
from moorage.tasks import all_of


class Recorded(NamedTuple):
    context: Context
    record: Record


class Records(NamedTuple):
    chosen: dict[str, Recorded]  # the releases that the command acts on
    idle: dict[str, Recorded]  # the file's other releases, the disabled ones too
    left: list[Recorded]  # the releases that the project has deployed, and that its file no longer lists
    label: str = ""  # the label that the project's records share
    prunable: Collection[Release] = ()  # those of `left` that --prune-releases deletes


async def read_records(
    destination: Destination, request: Request, reader: LiveReader, only: Collection[str] = ()
) -> Records:
    """Read the releases' records, and start what later steps need: discovery, stored revisions and the lists.

    `only` narrows the chosen releases, such as to those of a later round.
    """
    project, tasks = destination.project, destination.context.tasks
    discovering = tasks.spawn(destination.context.mapper.refresh())
    if not request.recall and not project.standalone:
        tasks.spawn(server_version(destination.context))
    names = list(only) or chosen_names(destination, request)
    contexts = {
        name: each for name, each in destination.contexts.items() if destination.reaches(destination.releases[name])
    }
    known = (request.operator and request.operator.records) or {}
    reads = (
        _read(context, discovering, is_chosen=name in names, known=known.pop(context.release[1:], None))
        for name, context in contexts.items()
    )
    listed = dict(zip(contexts, await all_of(reads), strict=True))
    async with destination.context.in_time():
        await discovering
    chosen = {name: listed[name] for name in names}
    for context, record in chosen.values():
        if record.latest:
            tasks.spawn(read_content(context, record, record.latest))
    if not request.is_delete:
        reader.prefetch(member for each in chosen.values() for member in each.record.inventory.values())
    if project.standalone:
        return Records(chosen, {}, [])
    releases = {each.context.release: each.record for each in listed.values()}
    label = project_label(destination.deployer, releases)
    left = await read_others(destination, label, releases, request.operator.namespaces if request.operator else ())
    installs = Installs(destination.context.client)
    left = [each for each in left if await _may_give(destination, request, each, installs)]
    if request.recall:
        for name in project.selection.exact_names:
            if name not in destination.releases:
                chosen |= await _find_unlisted(destination, name, left, discovering)
    taken = {each.context.release for each in chosen.values()}
    idle = {name: each for name, each in listed.items() if name not in chosen}
    for name, each in idle.items():
        if not await _may_give(destination, request, each, installs):
            idle[name] = each._replace(record=replace(each.record, inventory={}))
    return Records(chosen, idle, [each for each in left if each.context.release not in taken], label)


async def read_others(
    destination: Destination, label: str, known: Collection[Release], more: Collection[str] = ()
) -> list[Recorded]:
    """Read the records that have the project's label, apart from those of the known releases.

    An account that may not search all namespaces searches those of the known releases, and `more`.
    """
    context, namespaces = destination.context, {*more, *(each.namespace for each in known)}
    async with context.in_time():
        labelled = await list_labelled(context, f"{PROJECT}={label}", namespaces)
    others = (ProjectRelease(name=each.name, namespace=each.namespace) for each in labelled if each not in known)
    return await all_of(_read(destination.context_of(each, is_quiet=True), None, is_chosen=False) for each in others)


async def _may_give(destination: Destination, request: Request, release: Recorded, installs: Installs) -> bool:
    """Whether objects may move out of the release, which they may not if another project or an Install deploys it."""
    (context, record), (_, namespace, name) = release, release.context.release
    if not destination.deploys(record):
        return False
    if request.operator or not request.writes:  # a plan shows the moves that the Install will make
        return True
    async with context.in_time():
        held = await installs.deployer_of(namespace, name, record)
        keeper = await installs.keeper(held.install, namespace, name) if held and held.install else None
    return not keeper or keeper.is_suspended


def chosen_names(destination: Destination, request: Request) -> list[str]:
    """Return the names of the file's releases that the command acts on, on this cluster."""
    project, namespace, releases = destination.project, destination.options.get("namespace"), destination.releases
    names = [
        name for name in releases if name in destination.selected or (request.recall and destination.is_named(name))
    ]
    if not request.is_delete or project.standalone:
        return names
    if project.selection.with_needs:  # what a release that stays needs is deleted only if it is selected for itself
        staying = needed_in(releases, (name for name, each in releases.items() if each.enabled and name not in names))
        names = [name for name in names if name not in staying or project.selection.matches(releases[name])]
    if not namespace or project.selected:
        return names
    homes = {name: destination.contexts[name].release.namespace for name in names}
    anywhere = (each for place in project.contexts for each in project.matching(place))
    if names and namespace not in homes.values() and not any(each.namespace == namespace for each in anywhere):
        which, used = "selected release" if project.selection else "release", sorted(set(homes.values()))
        raise InputError(
            f"{project.path} has no {which} in namespace {namespace}; its namespaces are {first_few(used, 10)}"
        )
    return [name for name in names if homes[name] == namespace]


async def _read(
    context: Context, discovering: "asyncio.Task[None] | None", *, is_chosen: bool, known: Record | None = None
) -> Recorded:
    """Read one record. An unreadable record counts as empty, unless the command acts on that release."""
    async with context.in_time():
        try:
            with naming(context):
                return Recorded(context, await read_record(context, discovering, known))
        except ClusterError:
            if is_chosen:
                raise
            return Recorded(context, Record())


async def _find_unlisted(
    destination: Destination, name: str, left: list[Recorded], discovering: "asyncio.Task[None]"
) -> dict[str, Recorded]:
    """Find a release that has left the file, in the namespace that is given or else in the project's namespaces.

    The name may be NAMESPACE/NAME, which tells the release from one in the file that has the same name.
    """
    given, _, stored_name = name.rpartition("/")
    if not RELEASE_NAME.allows(stored_name) or (given and not DNS_LABEL.allows(given)):
        return {}
    namespaces = [each.context.release.namespace for each in left if each.context.release.name == name]
    namespaces += [each.release.namespace for each in destination.contexts.values()]
    if namespace := given or destination.options.get("namespace"):
        namespaces = [namespace]
    listed = {each.release: each.name for each in destination.contexts.values()}
    for namespace in dict.fromkeys(namespaces):
        context = destination.context_of(ProjectRelease(name=name, stored_name=stored_name, namespace=namespace))
        if other := listed.get(context.release):
            raise InputError(f"{destination.project.path} has release {namespace}/{stored_name} under the name {other}")
        found = await _read(context, discovering, is_chosen=True)
        if found.record.version:
            return {name: found}
    return {}
