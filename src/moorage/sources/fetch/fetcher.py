"""Remote sources, each resolved and fetched once however many releases and clusters read it."""

import asyncio
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar

from moorage.errors import InputError
from moorage.sources.fetch.lockfile import key_of, read_lock
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import ChartRepository, Fetched, Pin, Remote, RemoteArtifact, RemoteChart
from moorage.sources.files import Tree
from moorage.sources.limits import too_large
from moorage.sources.project.sources import LockFile

T = TypeVar("T")

_STOP_SECONDS = 0.1  # how soon a fetch notices that the run has ended


class Fetcher:
    """One run's remote sources. Threads may share a fetcher, and its checkouts last as long as it does.

    The operator passes `retrieve`, through which its runs share their fetches with one another.
    """

    def __init__(
        self, policy: Policy | None = None, retrieve: Callable[[Remote, Pin | None], Fetched] | None = None
    ) -> None:
        self.policy, self._shared_retrieve = policy or Policy(), retrieve
        self._fetched: dict[Remote, Fetched] = {}
        self._asked: set[Remote] = set()
        self._turns: dict[Hashable, Lock] = {}
        self._results: dict[Hashable, Any] = {}
        self._stop = Event()

    @property
    def shared(self) -> "Fetcher":
        """The fetcher that all of a run has in common, also when it reads two versions of a repository."""
        return self

    def fetched_pins(self) -> list[Pin]:
        return sorted({each.pin for each in self._fetched.values()})

    def get(self, remote: Remote, lock: LockFile | None) -> Fetched:
        """Fetches the source as the lock pins it, or as it is now if there is no lock file."""
        return self.fetch(remote, self.pin_of(remote, lock))

    def pin_of(self, remote: Remote, lock: LockFile | None) -> Pin | None:
        if lock is None:
            return None
        self._check_inside_root(lock.path)
        if (pins := self.once(lock.path, lambda: read_lock(lock.path))) is None:
            return None
        return pins.require(key_of(remote, lock.path), lock)

    def fetch(self, remote: Remote, pin: Pin | None) -> Fetched:
        """Fetches the source, and refuses content that differs from the pin."""
        return self.once((remote, pin), lambda: self._fetch_within_limits(remote, pin))

    def tree_of(self, root: Path | None) -> Tree:
        """Follows the root's links once in a run, and not again for each of a thousand releases."""
        return self.once(("tree", root), lambda: Tree.of(root))

    def stop(self) -> None:
        """Gives up downloads and git, whose threads would otherwise hold up the end of an interrupted run."""
        self._stop.set()

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """The first caller with this key does the work. The others wait, and get the same result or InputError."""
        with self._turns.setdefault(key, Lock()):
            if key not in self._results:
                try:
                    self._results[key] = work()
                except InputError as error:
                    self._results[key] = InputError(str(error))  # its traceback would keep the fetcher alive
        if isinstance(self._results[key], InputError):
            raise InputError(str(self._results[key]))
        result: T = self._results[key]
        return result

    def _fetch_within_limits(self, remote: Remote, pin: Pin | None) -> Fetched:
        if self._stop.is_set():
            raise InputError(f"the run ended before {remote.asked} was fetched")
        if isinstance(remote, RemoteChart | RemoteArtifact):
            self._check_inside_root(remote.ca_file)
        self._asked.add(remote)
        self._check_totals(remote)
        self._fetched[remote] = fetched = (self._shared_retrieve or self._retrieve)(remote, pin)
        self._check_totals(remote)
        return fetched

    def _check_totals(self, remote: Remote) -> None:
        if (most := self.policy.max_remotes) and len(self._asked) > most:
            raise InputError(f"the source names more than the limit of {most} remote sources")
        if (most := self.policy.total_bytes) and sum(len(each.data) for each in list(self._fetched.values())) > most:
            raise too_large(f"{remote.asked}: the input", most)

    def _check_inside_root(self, path: str | Path | None) -> None:
        root = self.policy.root
        if root and path and ("\0" in str(path) or not Path(os.path.realpath(path)).is_relative_to(root)):
            raise InputError(f"{path} leads outside the source")

    def _retrieve(self, remote: Remote | ChartRepository, pin: Pin | None) -> Fetched:
        from moorage.sources.fetch.retrieve import retrieve  # most runs fetch nothing, and aiohttp is slow to import

        return self.run(retrieve(remote, pin, self.policy, self.new_folder, self.get_index), remote.asked)

    async def get_index(self, repository: ChartRepository) -> Fetched:
        return await asyncio.to_thread(self.once, repository, lambda: self._retrieve(repository, None))

    def run(self, request: Coroutine[None, None, T], asked: Pin) -> T:
        """Blocks until the request about this source has been answered, or the fetcher is stopped."""

        async def unless_stopped() -> T:
            task = asyncio.create_task(request)
            while not self._stop.is_set():
                if (await asyncio.wait([task], timeout=_STOP_SECONDS))[0]:
                    return task.result()
            raise InputError(f"the run ended before {asked} was fetched")

        with ThreadPoolExecutor(1) as thread:  # the caller's thread may have an event loop of its own
            return thread.submit(asyncio.run, unless_stopped()).result()

    def new_folder(self) -> Path:
        """Makes a private folder that lasts as long as this fetcher."""
        folder = Path(tempfile.mkdtemp(prefix="moorage-")).resolve()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder
