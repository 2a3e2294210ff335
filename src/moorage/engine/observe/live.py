"""Reading the live objects, with one LIST for each kind."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.context import Context
from moorage.engine.plan.observed import LiveObjects
from moorage.errors import ClusterError
from moorage.kube.client import Client
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.refusals import classify
from moorage.kube.resources import STORAGE_CLASSES
from moorage.kube.retry import unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.release.record import Member

FEW = 8  # up to this many objects are cheaper to get by name than to find in an unfiltered list

Found = dict[Ref, Json]


class _Query(NamedTuple):
    resource: Resource
    namespaces: frozenset[str]
    whole: bool


class LiveReader:
    """Reads each kind once. Objects come as metadata only, unless a member of their kind `has_status`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lists: dict[Resource, tuple[_Query, asyncio.Task[Found | None]]] = {}
        self._classes: asyncio.Task[list[Json] | None] | None = None

    def prefetch(self, members: Iterable[Member]) -> None:
        """Start listing the inventory's members, while the sources are still being read."""
        # CRDs go first: the server reads each whole schema even to list their metadata.
        for group in sorted(_by_kind(members), key=lambda group: group[0].ref.group_kind != kinds.CRD):
            with suppress(ClusterError):
                if query := self._query(group):
                    self._labelled(query)
            if group[0].ref.group_kind == kinds.CLAIM:
                self.storage_classes()

    def storage_classes(self) -> asyncio.Task[list[Json] | None]:
        """The cluster's StorageClasses, or None if the account may not list them."""
        context = self._context
        self._classes = self._classes or context.tasks.spawn(
            unless_forbidden(context.client.list(STORAGE_CLASSES), None)
        )
        return self._classes

    async def read(self, members: Iterable[Member], *, may_be_labelled: bool = True) -> LiveObjects:
        live = LiveObjects()
        await self._context.tasks.gather(self._read(group, live, may_be_labelled) for group in _by_kind(members))
        return live

    async def _read(self, members: list[Member], live: LiveObjects, may_be_labelled: bool) -> None:
        missing = {member.ref: member for member in sorted(members, key=lambda member: member.has_status)}

        def take(found: Found) -> None:
            for ref in missing.keys() & found.keys():
                live.found[ref] = found[ref]
                del missing[ref]

        try:
            if not (query := self._query(members)):
                return
            ours = await self._labelled(query) if may_be_labelled else {}
            take(ours or {})
            # An account may have the right to get named objects, and not to list.
            if (
                ours is not None
                and len(missing) > FEW
                and (everyone := await self._list(query._replace(whole=False))) is not None
            ):
                for ref in missing.keys() - everyone.keys():
                    del missing[ref]
                take({ref: each for ref, each in everyone.items() if ref in missing and not missing[ref].has_status})
        except ClusterError as error:
            live.unread.update(dict.fromkeys(missing, classify(error)))
        else:
            await self._context.tasks.gather(self._get(query.resource, member, live) for member in missing.values())

    def _query(self, members: list[Member]) -> _Query | None:
        resource = self._context.mapper.readable(members[0].ref.group_kind, members[0].version)
        namespaces = frozenset(member.namespace for member in members)
        return _Query(resource, namespaces, any(member.has_status for member in members)) if resource else None

    def _labelled(self, query: _Query) -> asyncio.Task[Found | None]:
        started, task = self._lists.get(query.resource, (query, None))
        if not (task and started.namespaces >= query.namespaces and started.whole >= query.whole):
            task = self._context.tasks.spawn(self._list(query, self._context.members_selector))
            self._lists[query.resource] = query, task
        return task

    async def _list(self, query: _Query, labels: str = "") -> Found | None:
        listing = list_across(self._context, query.resource, query.namespaces, labels, whole=query.whole)
        items = await unless_forbidden(listing, None)
        return None if items is None else {Ref.of(item): item for item in items}

    async def _get(self, resource: Resource, member: Member, live: LiveObjects) -> None:
        try:
            client = self._context.client
            if found := await client.get(resource, member.namespace, member.name, metadata_only=not member.has_status):
                live.found[member.ref] = found
        except ClusterError as error:
            live.unread[member.ref] = classify(error)


class WholeReader(LiveReader):
    """Reads whole objects, whatever their labels, and each only once. `live` holds all that it has read."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.live, self._asked = LiveObjects(), set[Ref]()

    async def read(self, members: Iterable[Member], *, may_be_labelled: bool = False) -> LiveObjects:
        wanted = {each.ref: replace(each, has_status=True) for each in reversed(list(members))}
        new = _by_kind(each for ref, each in wanted.items() if ref not in self._asked)
        await self._context.tasks.gather(map(self._read_whole, new))
        self._asked.update(wanted)
        found, unread = self.live.found, self.live.unread
        return LiveObjects({r: found[r] for r in wanted if r in found}, {r: unread[r] for r in wanted if r in unread})

    async def _read_whole(self, members: list[Member]) -> None:
        try:
            if not (query := self._query(members)):
                return
            listed = await self._list(query) if len(members) > FEW else None
        except ClusterError as error:
            self.live.unread.update(dict.fromkeys((each.ref for each in members), classify(error)))
            return
        if listed is None:
            await self._context.tasks.gather(self._get(query.resource, each, self.live) for each in members)
        else:
            self.live.found.update((each.ref, listed[each.ref]) for each in members if each.ref in listed)
        self._context.redactor.learn(self.live.found[each.ref] for each in members if each.ref in self.live.found)


async def list_across(
    context: Context, resource: Resource, namespaces: Iterable[str], labels: str = "", *, whole: bool = False
) -> list[Json]:
    """List the objects in these namespaces, and perhaps in others, with one request if the account may."""
    client, scopes = context.client, set(namespaces)
    if len(scopes) == 1:
        return await list_if_served(client, resource, min(scopes), labels, whole=whole)
    if scopes:
        everywhere = await unless_forbidden(list_if_served(client, resource, "", labels, whole=whole), None)
        if everywhere is not None:
            return everywhere
    parts = await context.tasks.gather(list_if_served(client, resource, each, labels, whole=whole) for each in scopes)
    return [item for part in parts for item in part]


async def list_if_served(
    client: Client, resource: Resource, namespace: str, labels: str = "", *, whole: bool = False
) -> list[Json]:
    """List the objects of a kind. The list is empty if the kind has been removed since discovery."""
    try:
        return await client.list(resource, namespace, labels=labels, metadata_only=not whole)
    except ApiError as error:
        if error.status == 404:
            return []
        raise


def _by_kind(members: Iterable[Member]) -> list[list[Member]]:
    groups: defaultdict[tuple[GroupKind, str], list[Member]] = defaultdict(list)
    for member in members:
        groups[(member.group, member.kind), member.version].append(member)
    return list(groups.values())
