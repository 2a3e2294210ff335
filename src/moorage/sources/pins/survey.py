"""Finding the remote sources that each release of an environment uses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from moorage.errors import InputError, first_few
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import key_of
from moorage.sources.fetch.remote import Fetched, Pin, Remote, RemoteChart, gives_folder
from moorage.sources.fetch.resolve import AT_ONCE, prefetch
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.sources import LockFile, Sources
from moorage.sources.repositories.read import read_project

# An Argo CD or Flux repository's sources are only known by fetching them, so they count as those of one release.
REPOSITORY = ""

Choose = Callable[[str, Pin], Pin | None]  # gives a release's pin for a source, or None to resolve the source anew


class Use(NamedTuple):
    remote: Remote
    pin: Pin | None  # None if the source has no pin, and was not fetched


class Survey:
    """The remote sources of one environment, with the pins that `choose` gives them."""

    def __init__(self, fetcher: Fetcher, lock: Path, choose: Choose, *, downloads: bool) -> None:
        """Without `downloads`, only what may name further sources is fetched, such as a git repository."""
        self.fetcher, self.lock, self.choose, self._downloads = fetcher, lock, choose, downloads
        self.uses: dict[str, dict[Pin, Use]] = defaultdict(dict)  # by release, and by the source's key in the lock
        self.errors: dict[str, str] = {}  # by release

    @property
    def pins(self) -> dict[Pin, Pin]:
        """Each source's pin. The project file's releases come last, so theirs win over the repository's."""
        return {key: use.pin for name in sorted(self.uses) for key, use in self.uses[name].items() if use.pin}

    def read(self, **reading: Any) -> Project:
        """Reads the project with these keywords of `read_project`."""
        project = read_project(**reading, fetcher=self.fetcher_for(REPOSITORY))
        self.errors |= {each.name: each.error for each in project.releases if each.error and not each.keyless}
        return project

    def visit(self, releases: Iterable[ProjectRelease]) -> None:
        """Visits each path of each release in parallel, so that a failure hides no other source."""
        # Contexts share one Sources object unless a variable tells them apart.
        distinct = {(each.name, id(each.sources)): each for each in releases if each.enabled and not each.controller}
        paths = [(each.name, each.sources, given) for each in distinct.values() for given in each.sources.paths]
        with ThreadPoolExecutor(AT_ONCE) as threads:
            try:
                errors = list(threads.map(lambda each: self._visit(each[0], replace(each[1], paths=[each[2]])), paths))
            except KeyboardInterrupt:
                self.fetcher.stop()
                raise
        for (name, _, _), error in zip(paths, errors, strict=True):
            if error:
                self.errors.setdefault(name, error)

    def refuse_errors(self) -> None:
        if self.errors:
            raise InputError(first_few(list(dict.fromkeys(self.errors.values())), 5, "\n"))

    def fetcher_for(self, release: str, *, downloads: bool = True) -> Fetcher:
        return _Recorder(self, release, downloads)

    def _visit(self, release: str, sources: Sources) -> str:
        try:
            prefetch([sources], self.fetcher_for(release, downloads=self._downloads))
        except InputError as error:
            return str(error)
        return ""


class _Recorder(Fetcher):
    """Notes what one release asks for. It resolves a source that has no pin, where any other fetcher would refuse."""

    def __init__(self, survey: Survey, release: str, downloads: bool) -> None:
        super().__init__(survey.fetcher.policy)
        self._survey, self._release, self._downloads = survey, release, downloads

    @property
    def shared(self) -> Fetcher:
        return self._survey.fetcher

    def stop(self) -> None:
        self.shared.stop()

    def get(self, remote: Remote, lock: LockFile | None) -> Fetched:
        key, uses = key_of(remote, self._survey.lock), self._survey.uses[self._release]
        pin = self._survey.choose(self._release, key)
        uses.setdefault(key, Use(remote, pin))  # a source whose fetch fails keeps its pin
        if not (self._downloads or gives_folder(remote)):
            return Fetched(key)
        fetched = self.shared.fetch(remote, pin)
        uses[key] = Use(remote, pin or self.shared.once(("pin", remote), lambda: _pin_of(fetched, remote, key)))
        return fetched


def _pin_of(fetched: Fetched, remote: Remote, key: Pin) -> Pin:
    version = fetched.version
    if isinstance(remote, RemoteChart):
        archive = read_archive(fetched.data, key.source)  # what is no chart must not be pinned
        version = version or archive.version
    return structs.replace(fetched.pin, source=key.source, version=version)


def project_file(path: str | Path) -> Path:
    return Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path)


def users_of(uses: Mapping[str, Mapping[Pin, Use]], key: Pin) -> list[str]:
    """The releases of the project file that use a source."""
    return sorted(name for name, own in uses.items() if key in own and name != REPOSITORY)
