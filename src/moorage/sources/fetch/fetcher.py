"""Remote sources, each resolved and fetched once however many releases and clusters read it.

Most runs fetch nothing, so what does the fetching is imported only when it is needed.
"""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar

from moorage.errors import InputError
from moorage.sources.fetch.lockfile import key_of, read_lock
from moorage.sources.fetch.remote import Fetched, Pin, Remote
from moorage.sources.project.sources import Sources

T = TypeVar("T")


class Fetcher:
    """One run's remote sources. Threads may share it. Its checkouts last as long as it does."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, Lock] = {}
        self._results: dict[Hashable, Any] = {}
        self._prefetched = weakref.WeakValueDictionary[int, Sources]()  # by id, as they may hold mappings
        self._stop = Event()

    def prefetch(self, all: Iterable[Sources]) -> None:
        """Fetches every remote source, in parallel. Blocks, and raises the first source's failure."""
        from moorage.sources.fetch.prefetch import prefetch

        new = {id(each): each for each in all if id(each) not in self._prefetched}
        prefetch(new.values(), self)
        self._prefetched.update(new)

    def get(self, remote: Remote, lock: Path | None) -> Fetched:
        """As the lock has it, if that file exists."""
        if lock is None or (pins := self.once(lock, lambda: read_lock(lock))) is None:
            return self.fetch(remote, None)
        if not (pin := pins.get(key_of(remote, lock))):
            raise InputError(f"{lock} lacks {remote.asked}; run `moorage lock`")
        return self.fetch(remote, pin)

    def fetch(self, remote: Remote, pin: Pin | None, *, keep: bool = False) -> Fetched:
        """What is pinned goes through the cache. With `keep`, so does what is about to be."""
        from moorage.sources.fetch.retrieve import retrieve_blocking

        return self.once((remote, pin), lambda: retrieve_blocking(remote, pin, self._new_folder, self._stop, keep=keep))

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

    def _new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="moorage-")).resolve()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder
