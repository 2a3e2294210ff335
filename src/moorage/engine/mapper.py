"""From a kind to the resource that serves it now, as a RESTMapper does."""

from moorage.kube.client import Client
from moorage.kube.discovery import Discovery, Resource
from moorage.kube.errors import Unreachable
from moorage.manifest.definition import GroupKind


class Mapper:
    def __init__(self, client: Client) -> None:
        self.discovery = Discovery(())  # until the first refresh
        self._client = client

    async def refresh(self, *, complete: bool = False) -> None:
        self.discovery = await self._client.discover(complete=complete)

    def readable(self, group_kind: GroupKind, version: str | None = None) -> Resource | None:
        """Return a resource that serves this kind now, in any version, or None if no such objects can exist."""
        found = self.discovery.find(*group_kind, version) or self.discovery.find(*group_kind)
        if not found and (why := self.discovery.unavailable.get(group_kind[0])):
            raise Unreachable(f"the API group {group_kind[0]} is unavailable: {why}")
        return found

    async def resolve(self, resource: Resource) -> Resource:
        """Return the resource. One whose kind was not served at planning, and so has no plural, is looked up again."""
        if resource.plural:
            return resource
        if not self.discovery.find(*resource.group_kind, resource.version):
            await self.refresh()
        if not (found := self.discovery.find(*resource.group_kind, resource.version)):
            raise Unreachable(f"the cluster does not serve {resource.kind} in {resource.api_version} yet")
        return found
