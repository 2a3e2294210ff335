"""Getting one remote source, for the user of this process or for a tenant of the operator."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.fetch import cache, git
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.remote import Fetched, Pin, Remote, RemoteChart, RemoteFile, Repository, digest_of
from moorage.sources.fetch.tenant import Rights

CHECKOUT = "files"  # a commit's folder, in the scratch folder
_STOP_SECONDS = 0.1  # how soon a fetch notices that the run has ended


async def retrieve(
    remote: Remote, pin: Pin | None, scratch: Callable[[], Path], *, tenant: Rights | None = None, keep: bool = False
) -> Fetched:
    """Content that differs from `pin` is refused. `scratch` gives an empty folder, if one is needed.

    Only what is pinned, or to be kept, is cached: nothing else could be looked up again.
    """
    if isinstance(remote, Repository):
        return await _repository(remote, pin, scratch(), tenant, keep)
    if pin and not tenant and (data := cache.load(pin)) is not None and digest_of(data) == pin.digest:
        return Fetched(pin, data)
    data = await _content(remote, pin, tenant)
    found = replace(remote.asked, digest=digest_of(data))
    if pin and found.digest != pin.digest:
        got, wanted = (each.digest.removeprefix("sha256:") for each in (found, pin))
        advice = (
            ""
            if tenant and not pin.version
            else " as in the lock; if that change is meant, run `moorage lock --update`"
        )
        raise InputError(f"{found.source} {pin.version}".strip() + f" has the sha256 {got}, not {wanted}{advice}")
    if keep and isinstance(remote, RemoteChart):
        found = replace(found, version=read_archive(data, found.source).version)
    if (pin or keep) and not tenant:
        cache.store(found, data)
    return Fetched(pin or found, data)


def retrieve_blocking(
    remote: Remote, pin: Pin | None, scratch: Callable[[], Path], stop: Event, *, keep: bool
) -> Fetched:
    seconds = limits.DOWNLOAD_SECONDS if _is_download(remote) else limits.FETCH_SECONDS

    async def in_time() -> Fetched:
        async with asyncio.timeout(seconds):
            return await retrieve(remote, pin, scratch, keep=keep)

    async def unless_stopped() -> Fetched:
        task = asyncio.create_task(in_time())
        while not stop.is_set():
            if (await asyncio.wait([task], timeout=_STOP_SECONDS))[0]:
                return task.result()
        raise InputError(f"the run ended before {remote.asked} was fetched")

    try:
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may have an event loop of its own
            return thread.submit(asyncio.run, unless_stopped()).result()
    except TimeoutError:
        raise InputError(f"cannot download {remote.asked} within the limit of {seconds:g} s") from None


def _is_download(remote: Remote) -> bool:
    if isinstance(remote, RemoteChart):
        return remote.chart.lower().startswith(("http://", "https://")) and not remote.ca_file
    return isinstance(remote, RemoteFile)


async def _content(remote: RemoteFile | RemoteChart, pin: Pin | None, tenant: Rights | None) -> bytes:
    if isinstance(remote, RemoteChart) and tenant:  # Helm would ask no allow-list
        from moorage.sources.fetch.charts import download_chart

        return await download_chart(remote, pin.version if pin else remote.version, tenant)
    if isinstance(remote, RemoteChart) and not _is_download(remote):
        from moorage.sources.fetch.pull import pull

        return await asyncio.to_thread(pull, remote, pin.version if pin else remote.version)
    from moorage.sources.fetch.download import download  # aiohttp is slow to import

    if tenant:
        most, redirects = tenant.file_bytes, tenant.redirects
        return await download(remote.url, max_bytes=most, redirects=redirects, allowed=tenant.allowed_url)
    return await download(remote.url, max_bytes=limits.MAX_BYTES)


async def _repository(remote: Repository, pin: Pin | None, scratch: Path, tenant: Rights | None, keep: bool) -> Fetched:
    (folder := scratch / CHECKOUT).mkdir(exist_ok=True)
    ref = pin.commit if pin else remote.ref or "HEAD"
    if tenant:
        url, most = str(tenant.allowed_git(remote.url)), tenant.repository_bytes
        ids = await git.check_out(
            url, ref, folder, login=tenant.login, max_bytes=most, max_files=tenant.repository_files
        )
        return Fetched(replace(remote.asked, commit=ids.commit), folder=folder, tree=ids.tree)
    if pin and (pack := cache.load(pin)) is not None:
        with suppress(InputError):  # it is damaged
            return Fetched(pin, folder=folder, tree=(await git.unpack(pack, pin.commit, folder)).tree)
    ids = await git.check_out_as_user(remote.url, ref, folder)
    found = replace(remote.asked, commit=ids.commit)
    if pin or keep:
        with suppress(InputError):  # it is too large for the cache
            cache.store(found, await git.pack(ids.commit, folder))
    return Fetched(found, folder=folder, tree=ids.tree)
