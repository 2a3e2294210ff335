"""The format of `moorage.lock`."""

import os
import re
import stat
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest.definition import dig
from moorage.sources.fetch.remote import DIGEST, Pin, Remote
from moorage.sources.limits import MIB, too_large
from moorage.sources.project.sources import LockFile
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.writer import document

VERSION = 2  # it adds `environments` and `releases` to format 1, which is still written while no pin has any
_HEADER = "# Written by `moorage lock`. Keep it in version control."
_MAX_BYTES = 8 * MIB  # about 30,000 pins
_BREAKS = re.compile("[\n\x85\u2028\u2029]")  # text with these is quoted, since a block cannot be indented afterwards
_COMMIT = re.compile("[0-9a-f]{40}")

T = TypeVar("T", bound=Hashable)
Scope = tuple[str, str]  # an environment and a release; in the lock, an empty name stands for all


class Pins:
    """A lock's entries. A source has one pin, or else a pin for each group of environments and releases that agree."""

    def __init__(self, entries: Iterable[Pin] = ()) -> None:
        self.entries = tuple(sorted(set(entries)))
        self._pins: dict[Pin, dict[Scope, Pin]] = {}
        for entry in self.entries:
            pin = replace(entry, environments=(), releases=())
            for scope in product(entry.environments or [""], entry.releases or [""]):
                if self._pins.setdefault(pin.asked, {}).setdefault(scope, pin) != pin:
                    raise ValueError(f"{pin} is pinned twice")

    def get(self, key: Pin, env: str, release: str) -> Pin | None:
        return next(filter(None, map(self.by_scope(key).get, product((env, ""), (release, "")))), None)

    def require(self, key: Pin, lock: LockFile) -> Pin:
        if pin := self.get(key, lock.env, lock.release):
            return pin
        scopes = self.by_scope(key)
        if not lock.env and any(env for env, _ in scopes):
            raise InputError(f"{lock.path} pins {key} for each environment apart; choose one with -e")
        whose = f" for {' in '.join(filter(None, (lock.release, lock.env)))}" if scopes else ""
        raise InputError(f"{lock.path} lacks {key}{whose}; run `moorage lock`")

    def by_scope(self, key: Pin) -> Mapping[Scope, Pin]:
        return self._pins.get(key, {})


def grouped(values: Mapping[Scope, T]) -> Iterator[tuple[T, dict[str, tuple[str, ...]]]]:
    """Yields each value with its `environments` and `releases`, which are named only where they disagree."""
    by_env: dict[str, dict[T, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (env, release), value in values.items():
        by_env[env][value].append(release)
    groups: dict[tuple[T, tuple[str, ...]], list[str]] = defaultdict(list)
    for env, own in by_env.items():
        for value, releases in own.items():
            groups[value, tuple(sorted(releases)) if len(own) > 1 and "" not in releases else ()].append(env)
    agree = all(len(envs) == len(by_env) for envs in groups.values())
    for (value, names), envs in groups.items():
        yield value, {"environments": () if agree else tuple(sorted(envs)), "releases": names}


class DamagedLockError(InputError):
    """The lock's content is not what any version of moorage writes."""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    sources: list[Pin]


def key_of(remote: Remote, lock: Path) -> Pin:
    """Returns the source's key in the lock. A repository given by a relative path is named from the lock's folder."""
    asked, base = remote.asked, f"{lock.parent.absolute()}{os.sep}"
    return replace(asked, source=asked.source.removeprefix(base))


def read_lock(path: Path) -> Pins | None:
    """Returns the lock's pins, or None if nothing at all has that name."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # reading a pipe would never end
            raise InputError(f"cannot read {path}: it is not a file")
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        if path.is_symlink():
            raise InputError(f"cannot read {path}: it is a link to {path.readlink()}, which does not exist") from None
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise too_large(str(path), _MAX_BYTES)
    try:
        values = [each.value for each in read_documents(decode(data, str(path)), str(path))]
    except InputError as error:
        raise _damaged(error) from None
    value = values[0] if len(values) == 1 else None
    if isinstance(version := dig(value, "version"), int) and version > VERSION:
        raise InputError(f"{path} has format version {version}, and this moorage reads {VERSION}; upgrade moorage")
    try:
        return _checked(msgspec.convert(value, _File).sources)
    except ValueError as error:
        raise _damaged(f"{path}: {error}") from None


def _checked(listed: list[Pin]) -> Pins:
    for pin in listed:
        is_git = pin.kind == "git"
        form, given, other = (_COMMIT, pin.commit, pin.digest) if is_git else (DIGEST, pin.digest, pin.commit)
        if not form.fullmatch(given) or other:  # a commit or a digest names a file of the cache
            raise ValueError(f"{pin} has no valid {'commit' if is_git else 'digest'}")
    return Pins(listed)


def _damaged(cause: object) -> DamagedLockError:
    return DamagedLockError(f"{cause}; the lock is damaged, so restore it or run `moorage lock --update`")


def _entry(pin: Pin) -> str:
    """The pin's fields in their own order, where a whole document would have them sorted."""
    return "".join(document({key: value}, quoted=_BREAKS) for key, value in msgspec.to_builtins(pin).items())


def write_lock(path: Path, pins: Pins) -> None:
    """Replaces the lock in one step, with the pins sorted. A file that is right already is left alone."""
    version = VERSION if any(pin.environments or pin.releases for pin in pins.entries) else 1
    listed = "".join("\n  - " + _entry(pin).rstrip().replace("\n", "\n    ") for pin in pins.entries)
    data = f"{_HEADER}\nversion: {version}\nsources:{listed or ' []'}\n".encode()
    with suppress(OSError):
        if path.read_bytes() == data:
            return
    try:
        with tempfile.TemporaryDirectory(dir=(real := path.resolve()).parent, prefix=".moorage-") as folder:
            (draft := Path(folder, path.name)).write_bytes(data)
            draft.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
