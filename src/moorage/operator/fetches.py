"""The fetches of all Installs. Those that ask for one thing with the same credentials share it."""

import asyncio
import math
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from uuid import uuid4

from moorage.errors import InputError
from moorage.operator import config
from moorage.operator.config import Settings
from moorage.sources.fetch import oci
from moorage.sources.fetch.allowlist import NotAllowedError
from moorage.sources.fetch.git import Git
from moorage.sources.fetch.policy import Login, Policy, SshKey
from moorage.sources.fetch.remote import ChartRepository, Fetched, Pin, Remote, RemoteArtifact, Repository, gives_folder
from moorage.sources.fetch.retrieve import retrieve
from moorage.sources.limits import MAX_BYTES
from moorage.sources.process import scratch_folder

# Seconds for which something that nobody asks for is kept.
KEEP_CHECKOUT = 600.0  # on disk, and longer than the default interval
KEEP_DATA = 30.0  # in memory
KEEP_FAILURE = 1.0  # shorter than the first retry

_Key = tuple[Remote | ChartRepository, Pin | None, Login | None, SshKey | None]


@dataclass
class _Shared:
    began: float = -math.inf
    task: asyncio.Task[Fetched | InputError] | None = None
    last: Fetched | None = None
    expiry: asyncio.TimerHandle | None = None


class Fetches:
    """Fetches under the tenants' policy. A checkout never changes, and lasts while anyone holds its `Fetched`."""

    def __init__(self, settings: Settings) -> None:
        self.policy = Policy(
            allow_urls=settings.allow_urls,
            allow_git=settings.allow_git,
            as_user=False,
            cache="nothing",
            redirects=config.REDIRECTS,
            file_bytes=config.FILE_BYTES,
            index_bytes=config.INDEX_BYTES,
            repository_bytes=config.REPOSITORY_BYTES,
            repository_files=config.REPOSITORY_FILES,
            download_seconds=config.FETCH_SECONDS,
            fetch_seconds=config.FETCH_SECONDS,
            max_remotes=config.REMOTES,
            total_bytes=MAX_BYTES,
        )
        self._shared: dict[_Key, _Shared] = {}

    async def get(
        self,
        remote: Remote | ChartRepository,
        pin: Pin | None,
        login: Login | None,
        ssh_key: SshKey | None = None,
        *,
        since: float,
    ) -> Fetched:
        """Returns the result of a fetch that began at `since` or later, on the monotonic clock."""
        shared = self._shared.setdefault(key := (remote, pin, login, ssh_key), _Shared())
        self._keep(key, shared)
        if shared.task and shared.task.done() and isinstance(shared.task.result(), InputError):
            since = max(since, time.monotonic() - KEEP_FAILURE)
        while not shared.task or shared.began < since:
            if shared.task and not shared.task.done():  # all who wait meanwhile then share the next one
                await asyncio.wait([shared.task])
            else:
                shared.began, shared.task = time.monotonic(), asyncio.create_task(self._attempt(key, shared, since))
        found = await asyncio.shield(shared.task)
        if isinstance(found, InputError):
            raise type(found)(str(found))
        return found

    async def default_branch(self, remote: Repository, login: Login | None, ssh_key: SshKey | None) -> str:
        policy = replace(self.policy, login=login, ssh_key=ssh_key)
        async with _in_time(remote, policy):
            with scratch_folder() as scratch:
                return await Git(remote.url, "HEAD", policy, scratch).default_branch()

    def _keep(self, key: _Key, shared: _Shared) -> None:
        if shared.expiry:
            shared.expiry.cancel()
        seconds = KEEP_CHECKOUT if gives_folder(key[0]) else KEEP_DATA
        shared.expiry = asyncio.get_running_loop().call_later(seconds, self._shared.pop, key, None)

    async def _attempt(self, key: _Key, shared: _Shared, since: float) -> Fetched | InputError:
        try:
            shared.last = await self._fetch(key, shared.last, since)
            return shared.last
        except InputError as error:
            return type(error)(str(error))  # its traceback would hold what was read so far
        except Exception:
            self._shared.pop(key, None)  # a fault of our own is not for sharing
            raise

    async def _fetch(self, key: _Key, last: Fetched | None, since: float) -> Fetched:
        remote, pin, login, ssh_key = key
        policy = replace(self.policy, login=login, ssh_key=ssh_key)
        scratch = Path(self._folder.name, uuid4().hex).resolve()
        if last and await _is_current(remote, pin, last, policy):
            return last
        get_index = partial(self.get, pin=None, login=login, since=since)
        try:
            found = await retrieve(remote, pin, policy, lambda: scratch, get_index)
        except BaseException:
            remove(scratch)
            raise
        weakref.finalize(found, remove, scratch).atexit = False
        return found

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="moorage-checkouts-", ignore_cleanup_errors=True)


async def _is_current(remote: Remote | ChartRepository, pin: Pin | None, last: Fetched, policy: Policy) -> bool:
    """Whether another fetch would give the same as the last. A submodule that failed may come this time."""
    if not all(isinstance(cause, NotAllowedError) for cause in last.unfetched.values()):
        return False
    if pin or not gives_folder(remote):
        return pin is not None
    async with _in_time(remote, policy):
        if isinstance(remote, RemoteArtifact):
            return await oci.is_at(remote, last.pin.digest, policy)
        assert isinstance(remote, Repository)
        return await Git(remote.url, remote.ref or "HEAD", policy, last.folder.parent).is_at(last.pin.commit)


@asynccontextmanager
async def _in_time(remote: Remote | ChartRepository, policy: Policy) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(policy.fetch_seconds):
            yield
    except TimeoutError:
        raise InputError(f"{remote.asked} did not answer within the limit of {policy.fetch_seconds:g} s") from None


def remove(folder: Path) -> None:
    """Removes the folder in the background, since a checkout may have many files."""
    if folder.exists():
        threading.Thread(target=shutil.rmtree, args=(folder, True), daemon=True).start()
