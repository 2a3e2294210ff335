"""Entries on disk that only someone who has their inputs can read.

An entry is encrypted with the digest of its inputs, and named after a digest of that. The inputs may hold a password
that nothing marks as one, such as a value of `--set`. Decrypting also shows whether the entry is whole.
"""

import hashlib
import os
import stat
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from moorage.sources.fetch.cache import cache_folder
from moorage.sources.limits import MIB

# There are 16 folders, and each is trimmed by itself, so that a write never has to list the whole cache.
FOLDER_BYTES = 16 * MIB
_LEAST_BYTES = 16 * 1024  # what a small entry counts as, which limits the number of entries
_NONCE_BYTES = 12
# git cannot check out a file with this mode, so a pull request cannot bring entries for a cache inside its checkout.
_MODE = stat.S_IRUSR


def load(digest: bytes) -> bytes | None:
    """Returns the entry, unless it is absent, damaged or someone else's."""
    with suppress(OSError, RuntimeError, ValueError, InvalidTag):  # RuntimeError if the user has no home
        status = (file := _file(digest)).lstat()
        if (status.st_uid, status.st_mode) == (os.geteuid(), stat.S_IFREG | _MODE):
            sealed = file.read_bytes()
            with suppress(OSError):  # a cache may be mounted read-only
                os.utime(file)
            return zlib.decompress(AESGCM(digest).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None))
    return None


def store(digest: bytes, data: bytes) -> None:
    """Writes the entry whole or not at all. A cache that cannot be written only costs time."""
    nonce = os.urandom(_NONCE_BYTES)
    sealed = nonce + AESGCM(digest).encrypt(nonce, zlib.compress(data, 1), None)
    if len(sealed) > FOLDER_BYTES:  # it would push out all the others, and then itself
        return
    with suppress(OSError, RuntimeError):
        folder = (file := _file(digest)).parent
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder)  # one that a crash leaves is trimmed like an entry
        with os.fdopen(descriptor, "wb") as stream:
            os.fchmod(descriptor, _MODE)
            stream.write(sealed)
        Path(draft).replace(file)
        _trim(folder)


def _trim(folder: Path) -> None:
    """Removes the entries that were used longest ago. Only files with an entry's mode can be removed."""
    entries = []
    for each in os.scandir(folder):
        with suppress(FileNotFoundError):  # another run has removed it
            if (status := each.stat(follow_symlinks=False)).st_mode == stat.S_IFREG | _MODE:
                entries.append((status.st_mtime_ns, status.st_size, each.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += max(size, _LEAST_BYTES)
        if total > FOLDER_BYTES:
            Path(path).unlink(missing_ok=True)


def _file(digest: bytes) -> Path:
    name = hashlib.sha256(digest).hexdigest()
    return cache_folder() / "renderings" / name[0] / name
