"""Pinned sources on disk, each under its digest or commit. Readers verify what they get, so nothing needs locking."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from moorage.sources.fetch.remote import Pin


def load(pin: Pin) -> bytes | None:
    with suppress(OSError, RuntimeError):  # the latter if the user has no home
        return _entry(pin).read_bytes()
    return None


def store(pin: Pin, data: bytes) -> None:
    """Writes the entry whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError, RuntimeError):
        (entry := _entry(pin)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".") as folder:
            (draft := Path(folder, entry.name)).write_bytes(data)
            draft.replace(entry)


def _entry(pin: Pin) -> Path:
    name = f"git-{pin.commit}.pack" if pin.commit else pin.digest.replace(":", "-")
    return cache_folder() / "sources" / name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "moorage")
