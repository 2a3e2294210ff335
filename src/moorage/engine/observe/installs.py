"""Which Install keeps a release. Installs are read from the server, since they may belong to any operator."""

from typing import NamedTuple

from moorage.engine.ssa.ownership import is_terminating
from moorage.kube.client import Client
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.manifest.definition import Json, Ref, dig, mappings_at
from moorage.release.deployer import Deployer
from moorage.release.record import Record

INSTALLS = Resource("moorage.dev", "v1alpha1", "Install", "installs", namespaced=True, has_status=True)
ACCOUNTS = "system:serviceaccount:"


class Keeper(NamedTuple):
    is_suspended: bool  # or is being deleted, so that it undoes no command


class Installs:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[str, list[Json]] = {}

    async def keeper(self, install: str, namespace: str, name: str) -> Keeper | None:
        """Return how the Install keeps the release, or None if it does not. An unreadable one counts as keeping it."""
        try:
            found = await self._client.get(INSTALLS, *install.split("/"))
        except ApiError as error:
            if error.status != 403:
                raise
            return Keeper(is_suspended=False)
        is_wiped = dig(found, "status", "releases") is None
        if not found or ((entry := _entry(found, namespace, name)) is None and not is_wiped):
            return None
        is_suspended = dig(found, "spec", "suspend") or (dig(entry, "name") or name) in suspended_releases(found)
        return Keeper(is_suspended=bool(is_suspended) or is_terminating(found))

    async def deployer_of(self, namespace: str, name: str, record: Record) -> Deployer | None:
        """The deployer that the record names. Earlier versions named none, and for those this finds any Install.

        An Install acts as an account of its own namespace, so the revisions' authors lead to it. Among the Installs
        of one namespace, the one that ran last keeps the release, and failing that the oldest.
        """
        if record.deployer:
            return record.deployer
        by_accounts = [each for each in reversed(record.revisions) if each.by.startswith(ACCOUNTS)]
        for home in dict.fromkeys(each.by.removeprefix(ACCOUNTS).split(":")[0] for each in by_accounts):
            claimants = [
                (entry.get("revision") != record.next_number - 1, each["metadata"]["creationTimestamp"], Ref.of(each))
                for each in await self._list(home)
                if (entry := _entry(each, namespace, name)) is not None
            ]
            if claimants:
                return Deployer(install=f"{home}/{min(claimants)[2].name}", tentative=not _has_deployed(record, home))
        return None

    async def _list(self, namespace: str) -> list[Json]:
        if namespace not in self._listed:
            try:
                self._listed[namespace] = await self._client.list(INSTALLS, namespace)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._listed[namespace] = []
        return self._listed[namespace]


def suspended_releases(install: Json) -> list[str]:
    return list(dig(install, "spec", "project", "suspend") or ())


def _entry(install: Json, namespace: str, name: str) -> Json | None:
    """The Install's entry for a release that it keeps. An Install of one release keeps that, whatever its status."""
    for entry in mappings_at(install, "status", "releases"):
        if (entry.get("namespace"), entry.get("releaseName") or entry.get("name")) == (namespace, name):
            return None if entry.get("left") or entry.get("unclaimed") else entry
    ref = Ref.of(install)
    own = dig(install, "spec", "targetNamespace") or ref.namespace, ref.name
    return {} if dig(install, "spec", "project") is None and own == (namespace, name) else None


def _has_deployed(record: Record, home: str) -> bool:
    """Whether an account of that namespace made the release, or has succeeded with it."""
    theirs = [each for each in record.revisions if each.by.startswith(f"{ACCOUNTS}{home}:")]
    return len(theirs) == len(record.revisions) or any(each.result == "deployed" for each in theirs)
