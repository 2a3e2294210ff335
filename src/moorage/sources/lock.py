"""`moorage lock`: pinning every remote source of a project."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError, did_you_mean, first_few
from moorage.manifest.definition import mapping_at
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import DamagedLockError, Pins, key_of, read_lock, write_lock
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import Fetched, Pin, Remote, RemoteChart
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.file import SettingsFile
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.repositories.read import read_project


@dataclass(frozen=True)
class LockResult:
    path: Path
    pins: tuple[Pin, ...]
    """All that the lock holds now."""
    changes: tuple[tuple[Pin | None, Pin | None], ...]
    """Each pin before and after. None stands first for a new source, and second for one that is used no more."""


def lock(
    path: str | Path = PROJECT_FILE, *, update: bool | str = False, given: Sequence[str | Path] = ()
) -> LockResult:
    """Writes `moorage.lock` beside the project file, for every environment, and fills the cache.

    A source keeps its pin, unless `update` is true or names a release that has the source.
    `given` holds the inputs that an Argo CD or Flux repository takes from its cluster.
    """
    path = Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path)
    file = path.with_name(LOCK_FILE)
    before: Pins = {}
    try:
        before = read_lock(file) or {}
    except DamagedLockError:
        if update is not True:
            raise
    # A repository's sources are only known by fetching them, so they are pinned while it is read.
    pinning, reading = _Pinning(file), _Pinning(file)
    reading.kept = {} if update is True else before
    releases, plain = _releases(path, partial(read_project, path, given=given, fetcher=reading))
    if unreadable := [each.error for each in releases if each.error and not each.keyless]:
        raise InputError(first_few(unreadable, 5, "\n"))
    if isinstance(update, str) and any(each.controller and each.name == update for each in releases):
        raise InputError(f"{update} is a repository's release, and those are only updated together; leave out its name")
    releases, plain = ([each for each in group if not each.controller] for group in (releases, plain))
    if isinstance(update, str) and update not in (names := [each.name for each in releases]):
        raise InputError(f"{path} has no release {update}{did_you_mean(update, names)}")
    for is_updated in True, False:  # in this order, for a source that several releases share
        pinning.kept = {} if is_updated else before
        needed, optional = (
            [each.sources for each in group if each.enabled and (update in (True, each.name)) == is_updated]
            for group in (releases, plain)
        )
        prefetch(needed, pinning)
        for sources in optional:  # one at a time, so that a failure costs no other release its pins
            with suppress(InputError):
                prefetch([sources], pinning)
    write_lock(file, (after := reading.pins | pinning.pins).values())
    pairs = ((before.get(key), after.get(key)) for key in sorted(before | after))
    return LockResult(file, tuple(sorted(after.values())), tuple((old, new) for old, new in pairs if old != new))


def _releases(path: Path, read: Callable[..., Project]) -> tuple[Sequence[ProjectRelease], Sequence[ProjectRelease]]:
    """Returns the releases of every environment, and those without one, which need not be usable."""
    names = mapping_at(SettingsFile(path, dict, "one mapping, with the key releases or sources").value, "environments")
    if not names:
        return read().releases, ()
    releases = [release for name in names for release in read(env=name).releases]
    with suppress(InputError):
        return releases, read().releases
    return releases, ()


class _Pinning(Fetcher):
    """A fetcher that resolves the sources that are not `kept`, where any other would refuse them."""

    def __init__(self, file: Path) -> None:
        super().__init__(Policy(cache="everything"))
        self._file = file
        self.kept: Pins = {}
        self.pins: Pins = {}

    def get(self, remote: Remote, lock: Path | None) -> Fetched:
        key = key_of(remote, self._file)
        return self.once(key, lambda: self._pin(remote, key))

    def _pin(self, remote: Remote, key: Pin) -> Fetched:
        if kept := self.kept.get(key):
            self.pins[key] = kept  # even if the fetch fails, for a release that need not be usable
            return self.fetch(remote, kept)
        version = (fetched := self.fetch(remote, None)).version
        if isinstance(remote, RemoteChart):
            archive = read_archive(fetched.data, key.source)  # what is no chart must not be pinned
            version = version or archive.version
        self.pins[key] = replace(fetched.pin, source=key.source, version=version)
        return fetched
