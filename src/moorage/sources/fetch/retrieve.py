"""Getting one remote source under a policy. The command line and the operator both come through here."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources.fetch import cache
from moorage.sources.fetch.charts import GetIndex, download_chart, download_index
from moorage.sources.fetch.checkout import check_out
from moorage.sources.fetch.download import download
from moorage.sources.fetch.oci import pull_artifact
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.registry import Registry
from moorage.sources.fetch.remote import (
    ChartRepository,
    Fetched,
    Pin,
    Remote,
    RemoteArtifact,
    RemoteChart,
    RemoteFile,
    Repository,
    Tls,
    digest_of,
)


async def retrieve(
    remote: Remote | ChartRepository, pin: Pin | None, policy: Policy, scratch: Callable[[], Path], get_index: GetIndex
) -> Fetched:
    """Fetches the source, and refuses content that differs from `pin`.

    `scratch` names a folder for a checkout. `get_index` lets the charts of one repository share its index.
    """
    try:
        async with asyncio.timeout(policy.fetch_seconds):
            if isinstance(remote, Repository):
                return await check_out(remote, pin, policy, scratch())
            if isinstance(remote, RemoteArtifact) and remote.is_whole:
                return await pull_artifact(remote, pin, policy, scratch())
            if isinstance(remote, ChartRepository):
                return Fetched(remote.asked, index=await download_index(remote, policy))
            return await _file_or_chart(remote, pin, policy, get_index)
    except TimeoutError:
        raise InputError(f"{remote.asked} did not arrive within the limit of {policy.fetch_seconds:g} s") from None


async def _file_or_chart(
    remote: RemoteFile | RemoteChart | RemoteArtifact, pin: Pin | None, policy: Policy, get_index: GetIndex
) -> Fetched:
    is_cached = policy.caches(is_pinned=pin is not None)
    if pin and is_cached and (data := cache.load(pin)) is not None and digest_of(data) == pin.digest:
        return Fetched(pin, data)
    if isinstance(remote, RemoteFile):
        data, version = (await download(remote.url, policy, use_netrc=True)).data, ""
    elif isinstance(remote, RemoteArtifact):
        data, version = await Registry(remote.url, policy, plain_http=remote.plain_http, tls=Tls()).layer(remote, pin)
    else:
        try:
            data, version = await download_chart(remote, pin, policy, get_index)
        except InputError as error:
            raise InputError(f"{remote.doubt}{error}") from None
    found = replace(remote.asked, digest=digest_of(data))
    if pin and found.digest != pin.digest:
        got, wanted = (each.digest.removeprefix("sha256:") for each in (found, pin))
        message = f"{found.source} {pin.version}".strip() + f" has the sha256 {got}, not {wanted}"
        if policy.as_user or pin.version:  # an Install's own `sha256` is no lock
            message += " as in the lock; if that change is meant, run `moorage lock --update`"
        raise InputError(message)
    if is_cached:
        cache.store(found, data)
    return Fetched(pin or found, data, version=version)
