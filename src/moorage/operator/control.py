"""`moorage operator sync`, `suspend` and `resume`: what a user asks of the operator, through the Install."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import aclosing

from moorage.engine.observe.installs import INSTALLS
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.kube.errors import ApiError
from moorage.kube.watch import Listed
from moorage.operator.install import MANAGER, SYNC_REQUEST, Install, Key
from moorage.release.applyset import check_names
from moorage.sources.project.environment import nearest


def suspend(
    name: str, wanted: bool, releases: Sequence[str] = (), *, cluster: Cluster, namespace: str | None = None
) -> str:
    """Suspends or resumes the Install, or only these releases of its project. Returns a message."""

    async def run() -> str:
        async with connect(cluster) as client:
            if releases:
                return await _suspend_releases(client, name, namespace, releases, wanted)
            key = (await _existing(client, name, namespace)).key
            install = Install(await client.patch(INSTALLS, *key, {"spec": {"suspend": wanted or None}}))
            if not wanted and install.suspended_releases:
                return f"Install {key} is resumed, but release {first_few(install.suspended_releases)} stays suspended"
            return f"Install {key} is {'suspended' if wanted else 'resumed'}"

    return asyncio.run(run())


async def _suspend_releases(
    client: Client, name: str, namespace: str | None, releases: Sequence[str], wanted: bool
) -> str:
    while True:
        install = await _existing(client, name, namespace)
        if install.own_release:
            raise InputError(f"Install {install.key} runs no project, so it has one release; name only the Install")
        before = set(install.suspended_releases)
        known = before | {each.name for each in install.status.releases or ()}
        for release in releases:
            if release not in known:
                hint = nearest(release, sorted(known))
                raise InputError(f"Install {install.key} lists no release {release!r}{hint}")
        after = sorted(before.union(releases) if wanted else before.difference(releases))
        version = {"resourceVersion": install.metadata["resourceVersion"]}  # or another user's change would be lost
        patch = {"metadata": version, "spec": {"project": {"suspend": after or None}}}
        try:
            install = Install(await client.patch(INSTALLS, *install.key, patch))
            break
        except ApiError as error:
            if error.status != 409:
                raise
    if install.suspended_releases != after:
        raise ClusterError("the cluster's Install CRD is too old to suspend a release; upgrade the operator")
    message = f"release {first_few(releases)} of Install {install.key} is {'suspended' if wanted else 'resumed'}"
    return f"{message}, but the whole Install is still suspended" if install.is_suspended and not wanted else message


def sync(name: str, *, cluster: Cluster, namespace: str | None = None, timeout: float = 600) -> tuple[bool, str]:
    """Asks for a sync and waits for it. Returns whether the Install is then Ready, and a message."""
    return asyncio.run(_sync(name, cluster, namespace, timeout))


async def request_sync(client: Client, key: Key, token: str = "") -> Install:
    request = {"metadata": {"annotations": {SYNC_REQUEST: token or secrets.token_hex(8)}}}
    return Install(await client.patch(INSTALLS, *key, request, manager=MANAGER))


async def _sync(name: str, cluster: Cluster, namespace: str | None, seconds: float) -> tuple[bool, str]:
    async with connect(cluster) as client:
        key = _unsuspended(await _existing(client, name, namespace)).key
        install = await request_sync(client, key)
        changes = client.watch(INSTALLS, key.namespace, fields=f"metadata.name={name}")
        try:
            async with asyncio.timeout(seconds), aclosing(changes):
                async for change in changes:
                    found = change.items if isinstance(change, Listed) else [] if change.deleted else [change.object]
                    if not found:
                        raise ClusterError(f"Install {key} was deleted")
                    if _has_ended(install := _unsuspended(Install(found[0]))):
                        break
        except TimeoutError:
            last = install.condition("Ready").message or "no operator has reported on it"
            return False, f"Install {key} has not synced after {seconds:g} s; its status: {last}"
    ready, commit = install.condition("Ready"), install.status.commit
    if install.is_ready:
        return True, f"Install {key} is ready{f' at {commit}' if commit else ''}: {ready.message}"
    return False, f"Install {key}: {ready.reason}: {ready.message}"


def _has_ended(install: Install) -> bool:
    """Whether the requested sync has ended. One that someone else requested later counts too."""
    is_answered = install.status.sync_request == install.sync_request
    is_current = install.status.observed_generation == install.generation
    return is_answered and is_current and install.condition("Ready").status in ("True", "False")


def _unsuspended(install: Install) -> Install:
    if install.is_suspended:
        namespace, name = install.key
        raise InputError(f"Install {install.key} is suspended; run `moorage operator resume {name} -n {namespace}`")
    return install


async def _existing(client: Client, name: str, namespace: str | None) -> Install:
    key = Key(namespace or client.namespace, name)
    check_names(key.name, key.namespace)
    if not (install := await Install.read(client, key)):
        raise InputError(f"there is no Install {key}; `kubectl get installs -A` shows those there are")
    return install
