"""A round's part of the cluster, as an administrator reads it."""

import asyncio
import base64
import json
import time
from contextlib import suppress

from moorage.kube import resources
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.retry import retry
from moorage.manifest.definition import Ref, dig, mappings_at
from tests.builders import DEPLOYMENTS, JOBS

RELEASE = "shop"
PARENT = f"moorage.{RELEASE}"
STATEFUL_SETS = Resource("apps", "v1", "StatefulSet", "statefulsets", namespaced=True, has_status=True)
_ALWAYS = [resources.CONFIG_MAPS, resources.SECRETS, resources.CLAIMS, JOBS]
_FOR_PART = {
    "web": [DEPLOYMENTS, resources.SERVICES, resources.SERVICE_ACCOUNTS, resources.PODS],
    "database": [STATEFUL_SETS],
}
SETTLES_WITHIN = 120  # the controllers may need a minute to find a restarted API server


class World:
    def __init__(self, client, sources):
        self.client, self.namespace, self._sources = client, sources.namespace, sources
        self._listed = [*_ALWAYS, *(each for part in sources.parts for each in _FOR_PART.get(part, ()))]
        self._widgets = Resource(sources.group, "v1", "Widget", "widgets", namespaced=True)
        self.resources = {r.kind: r for r in (*self._listed, self._widgets, resources.CRDS, resources.NAMESPACES)}
        self.parent = Ref("", "Secret", self.namespace, PARENT)

    async def settled(self):
        """Every object by its Ref, once Kubernetes has finished the deletions that were begun."""
        deadline = time.monotonic() + SETTLES_WITHIN
        while True:
            live = {Ref.of(body): body for body in await retry(self._read)}
            uids = {body["metadata"]["uid"] for body in live.values()}
            going = [ref for ref, body in live.items() if _is_going(body, uids)]
            if all(ref.kind == "Pod" for ref in going):
                return {ref: body for ref, body in live.items() if not dig(body, "metadata", "deletionTimestamp")}
            assert time.monotonic() < deadline, f"never gone: {[live[ref]['metadata'] for ref in going]}"
            await asyncio.sleep(0.25)

    async def _read(self):
        client, sources = self.client, self._sources
        lists = await asyncio.gather(*(client.list(resource, self.namespace) for resource in self._listed))
        if "own_namespace" in sources.parts and (own := await client.get(resources.NAMESPACES, "", sources.own)):
            lists += [[own], await client.list(resources.CONFIG_MAPS, sources.own)]
        if "widgets" in sources.parts and (kind := await client.get(resources.CRDS, "", f"widgets.{sources.group}")):
            lists += [[kind], await self._widgets_of(kind)]
        return [body for found in lists for body in found]

    async def _widgets_of(self, kind):
        if _has_condition(kind, "Established"):
            return await self.client.list(self._widgets, self.namespace)
        # A server that restarts between naming a CRD and establishing it does not go on until the CRD next changes.
        with suppress(ApiError):
            await self.patch(Ref.of(kind), {"metadata": {"annotations": {"reminded": str(time.time())}}})
        return []

    async def create(self, body):
        return await retry(lambda: self.client.apply(self.resources[body["kind"]], body, manager="outsider"))

    async def patch(self, ref, patch):
        await self.client.patch(self.resources[ref.kind], ref.namespace, ref.name, patch, manager="kubectl-patch")

    async def delete(self, ref):
        await self.client.delete(self.resources[ref.kind], ref.namespace, ref.name)

    async def let_the_lock_expire(self):
        await age_lease(self.client, self.namespace, PARENT)

    def index(self, live):
        """The release's record, as docs/stored-formats.md describes it."""
        stored = dig(live.get(self.parent), "data", "index")
        return {"revisions": [], "contents": {}} | (json.loads(base64.b64decode(stored)) if stored else {})


def _has_condition(body, name):
    return any((c["type"], c["status"]) == (name, "True") for c in mappings_at(body, "status", "conditions"))


def _is_going(body, uids):
    owners = {owner["uid"] for owner in mappings_at(body, "metadata", "ownerReferences")}
    return dig(body, "metadata", "deletionTimestamp") or (owners and not owners & uids)


async def age_lease(client, namespace, name):
    """In place of fifteen seconds. A run may have been killed with its delete of the Lease still on the way."""
    try:
        await client.patch(resources.LEASES, namespace, name, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    except ApiError as error:
        if error.status != 404:
            raise
