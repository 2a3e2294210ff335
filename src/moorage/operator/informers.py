"""Watches on tenants' objects: metadata only, made as the tenant's account, and shared among its Installs."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Container
from contextlib import aclosing, suppress
from typing import NamedTuple

from moorage.errors import MoorageError
from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.kube.discovery import Resource
from moorage.kube.watch import Changed, Listed
from moorage.manifest.definition import Json, Ref, labels_of
from moorage.messages import Message
from moorage.operator import metrics
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

RETRY_AFTER = 30.0
START_WITHIN = 5.0
FEW_NAMESPACES = 3  # each watch takes a connection, but one over all namespaces also hears of others' releases

Listener = Callable[[Changed | None], None]  # None: changes may have been missed


class Scope(NamedTuple):
    """What one watch covers: the members of any release, by release id, or else all of a kind, by name."""

    account: str
    resource: Resource
    namespace: str
    members: bool


class Informer:
    def __init__(self, cluster: Cluster, scope: Scope) -> None:
        self.listeners: dict[str, set[Listener]] = {}
        self.error = ""
        self.started = asyncio.Event()
        self._scope = scope
        self.task = asyncio.create_task(self._run(cluster))

    async def _run(self, cluster: Cluster) -> None:
        _, resource, namespace, members = self._scope
        labels = PART_OF if members else ""
        while True:
            try:
                async with (
                    connect(cluster) as client,
                    aclosing(client.watch(resource, namespace, labels=labels, metadata_only=True)) as events,
                ):
                    async for event in events:
                        self._notify(event)
                        del event  # a list would otherwise be held until the next change
            except MoorageError as error:
                if not self.error:
                    self.error = str(error)
                    self._notify_all()
            await asyncio.sleep(RETRY_AFTER)

    def _notify(self, event: Listed | Changed) -> None:
        if isinstance(event, Listed):
            self.error = ""
            self._notify_all()
        else:
            for listener in self.listeners.get(self._address(event.object), ()):
                listener(event)

    def _notify_all(self) -> None:
        if self.started.is_set():  # listeners that joined before the start wait for it, and then read the cluster
            for listener in set().union(*self.listeners.values()):
                listener(None)
        self.started.set()

    def _address(self, body: Json) -> str:
        return labels_of(body).get(PART_OF, "") if self._scope.members else str(body["metadata"]["name"])


class Informers:
    def __init__(self, cluster_as: Callable[[str], Cluster]) -> None:
        self.cluster_as = cluster_as
        self.open: dict[Scope, Informer] = {}
        self._resources: dict[tuple[str, str, str], Resource | None] = {}
        metrics.WATCHES.set_function(lambda: len(self.open))

    async def scopes_of(
        self, members: Collection[Member], tenant: Client, forbidden: Container[Scope]
    ) -> dict[Ref, Scope]:
        """Returns the watch that covers each member. A kind that is in many namespaces is watched in all at once."""
        namespaces = defaultdict[tuple[str, str, str], set[str]](set)
        for member in members:
            namespaces[member.group, member.kind, member.version].add(member.namespace)
        if unknown := [kind for kind in namespaces if not self._resources.get(kind)]:
            discovery = await tenant.discover()
            self._resources |= {kind: discovery.find(*kind) for kind in unknown}
        scopes = {}
        for member in members:
            if resource := self._resources[kind := (member.group, member.kind, member.version)]:
                scope = Scope(tenant.cluster.impersonate or "", resource, "", members=True)
                is_wide = len(namespaces[kind]) > FEW_NAMESPACES and scope not in forbidden
                scopes[member.ref] = scope if is_wide else scope._replace(namespace=member.namespace)
        return scopes


class Subscription:
    """One listener's share of the watches."""

    def __init__(self, informers: Informers, listener: Listener) -> None:
        self._informers, self._listener = informers, listener
        self._joined: dict[tuple[Scope, str], Informer] = {}

    async def follow(self, wanted: set[tuple[Scope, str]]) -> bool:
        """Listens to just these addresses from the return on, and says whether any is new."""
        for each in (new := wanted - self._joined.keys()):
            self._join(*each)
        for each in self._joined.keys() - wanted:
            self._leave(*each)
        with suppress(TimeoutError):
            async with asyncio.timeout(START_WITHIN):
                for informer in self._joined.values():
                    await informer.started.wait()
        for informer in self._joined.values():
            informer.started.set()  # so that a slow watch tells its listeners when it does start
        return bool(new)

    def close(self) -> None:
        for each in list(self._joined):
            self._leave(*each)

    @property
    def failing(self) -> set[Scope]:
        return {scope for (scope, _), informer in self._joined.items() if informer.error}

    @property
    def warnings(self) -> list[Message]:
        errors = {(scope.resource.kind, each.error) for (scope, _), each in self._joined.items() if each.error}
        return [
            Message(f"changes to a {kind} are noticed only at the interval: {error}", "not-watched", kind=kind)
            for kind, error in sorted(errors)
        ]

    def _join(self, scope: Scope, address: str) -> None:
        if scope not in self._informers.open:
            self._informers.open[scope] = Informer(self._informers.cluster_as(scope.account), scope)
        self._joined[scope, address] = informer = self._informers.open[scope]
        informer.listeners.setdefault(address, set()).add(self._listener)

    def _leave(self, scope: Scope, address: str) -> None:
        listeners = self._joined.pop((scope, address)).listeners
        listeners[address].remove(self._listener)
        if not listeners[address]:
            del listeners[address]
        if not listeners:
            self._informers.open.pop(scope).task.cancel()
