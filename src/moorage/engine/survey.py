"""Reading the live objects, with one LIST a kind."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from moorage.engine.catalog import readable
from moorage.engine.refusals import is_forbidden
from moorage.engine.session import Session
from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

FEW = 8  # up to this many objects are cheaper to fetch by name than to pick from everyone's

Found = dict[Ref, Json]


class Sighting(NamedTuple):
    """The objects that exist, and why others could not be read. The rest are confirmed absent."""

    found: Found
    unread: dict[Ref, ClusterError]


class _Query(NamedTuple):
    resource: Resource
    namespaces: frozenset[str]
    whole: bool
    labels: str


class Survey:
    """One moment's view. Objects come as metadata only, unless a member of their kind `has_status`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._ours = f"{PART_OF}={session.store.id}"
        self._started: dict[Resource, tuple[_Query, asyncio.Task[Found]]] = {}

    def prefetch(self) -> None:
        """Start on what the inventory names, while the sources are still being read."""
        for members in _by_kind(self._session.record.inventory.values()):
            with suppress(ClusterError):
                if query := self._query(members):
                    self._started[query.resource] = query, self._session.spawn(self._list(query))

    async def look(self, members: Iterable[Member]) -> Sighting:
        sighting = Sighting({}, {})
        await self._session.together(self._look(group, sighting) for group in _by_kind(members))
        return sighting

    async def _look(self, members: list[Member], sighting: Sighting) -> None:
        missing = {member.ref: member for member in members}

        def take(found: Found) -> None:
            for ref in missing.keys() & found.keys():
                sighting.found[ref] = found[ref]
                del missing[ref]

        try:
            if not (query := self._query(members)):
                return
            if self._session.record.inventory:
                take(await self._members(query))
            if len(missing) > FEW:
                strangers = await self._list(query._replace(labels="", whole=False))
                for ref in missing.keys() - strangers.keys():
                    del missing[ref]
                take({ref: live for ref, live in strangers.items() if ref in missing and not missing[ref].has_status})
        except ClusterError as error:
            if not is_forbidden(error) or not query:  # an account may be allowed named objects and no list
                sighting.unread.update(dict.fromkeys(missing, error))
                return
        await self._session.together(self._get(query.resource, member, sighting) for member in missing.values())

    def _query(self, members: list[Member]) -> _Query | None:
        resource = readable(self._session.discovery, members[0].ref.group_kind, members[0].version)
        namespaces = frozenset(member.namespace for member in members)
        return _Query(resource, namespaces, any(m.has_status for m in members), self._ours) if resource else None

    async def _members(self, query: _Query) -> Found:
        if query.resource in self._started:
            started, task = self._started[query.resource]
            if started.namespaces >= query.namespaces and started.whole >= query.whole:
                return await task
        return await self._list(query)

    async def _list(self, query: _Query) -> Found:
        if len(query.namespaces) > 1:
            try:
                return await self._list_in(query, "")
            except ClusterError as error:
                if not is_forbidden(error):
                    raise
        parts = await self._session.together(self._list_in(query, namespace) for namespace in query.namespaces)
        return {ref: live for part in parts for ref, live in part.items()}

    async def _list_in(self, query: _Query, namespace: str) -> Found:
        items = await list_if_served(self._session, query.resource, namespace, query.labels, whole=query.whole)
        return {Ref.of(item): item for item in items}

    async def _get(self, resource: Resource, member: Member, sighting: Sighting) -> None:
        try:
            client = self._session.client
            if live := await client.get(resource, member.namespace, member.name, metadata_only=not member.has_status):
                sighting.found[member.ref] = live
        except ClusterError as error:
            sighting.unread[member.ref] = error


async def list_if_served(
    session: Session, resource: Resource, namespace: str, labels: str = "", *, whole: bool = False
) -> list[Json]:
    """A list, which is empty if the kind has gone since discovery."""
    try:
        return await session.client.list(resource, namespace, labels=labels, metadata_only=not whole)
    except ApiError as error:
        if error.status == 404:
            return []
        raise


def _by_kind(members: Iterable[Member]) -> list[list[Member]]:
    groups: defaultdict[tuple[GroupKind, str], list[Member]] = defaultdict(list)
    for member in members:
        groups[(member.group, member.kind), member.version].append(member)
    return list(groups.values())
