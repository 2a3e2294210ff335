"""Finding the remote sources that each release of an environment uses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import structs

from moorage.errors import InputError, first_few
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import Pins, key_of
from moorage.sources.fetch.remote import Fetched, Pin, Remote, RemoteChart, gives_folder
from moorage.sources.fetch.resolve import AT_ONCE, prefetch
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import LockFile, Sources
from moorage.sources.repositories.read import read_project

# An Argo CD or Flux repository's sources are only known by fetching them, so they count as those of one release.
REPOSITORY = ""

Choose = Callable[[str, Pin], Pin | None]  # gives a release's pin for a source, or None to resolve the source anew
Downloads = Literal["all", "unpinned", "none"]


class Use(NamedTuple):
    remote: Remote
    pin: Pin | None  # None if the source has no pin, and was not fetched


class Survey:
    """The remote sources of one environment, with the pins that `choose` gives them."""

    def __init__(self, shared: Fetcher, lock: Path, choose: Choose) -> None:
        self.shared, self.lock, self.choose = shared, lock, choose
        self.uses: dict[str, dict[Pin, Use]] = defaultdict(dict)  # by release, and by the source's key in the lock
        self.errors: dict[str, str] = {}  # by release
        self.fetcher: Fetcher = _Recorder(self, downloads="all")

    def read(self, **reading: Any) -> Project:
        """Reads the project with these keywords of `read_project`."""
        project = read_project(**reading, fetcher=self.fetcher)
        self.errors |= {each.name: each.error for each in project.releases if each.error and not each.keyless}
        return project

    def visit(self, releases: Iterable[ProjectRelease], *, downloads: Downloads) -> None:
        """Visits each path of each release by itself, so that a failure hides no other source.

        Whatever `downloads` says, a source that gives a folder is fetched, since its charts may name further sources.
        """
        # Contexts share one Sources object unless a variable tells them apart.
        distinct = {id(each.sources): each for each in releases if each.enabled and not each.controller}
        paths = [
            (each, replace(each.sources, paths=[path])) for each in distinct.values() for path in each.sources.paths
        ]
        fetcher = _Recorder(self, downloads=downloads)
        with ThreadPoolExecutor(AT_ONCE) as threads:
            try:
                errors = list(threads.map(lambda pair: _failure(pair[1], fetcher), paths))
            except KeyboardInterrupt:
                fetcher.stop()
                raise
        for (release, _), error in zip(paths, errors, strict=True):
            if error:
                self.errors.setdefault(release.name, error)

    def refuse_errors(self) -> None:
        if self.errors:
            raise InputError(first_few(list(dict.fromkeys(self.errors.values())), 5, "\n"))


def _failure(sources: Sources, fetcher: Fetcher) -> str:
    try:
        prefetch([sources], fetcher)
    except InputError as error:
        return str(error)
    return ""


class _Recorder(Fetcher):
    """Notes what each release asks for. It resolves a source that has no pin, where any other fetcher would refuse."""

    def __init__(self, survey: Survey, *, downloads: Downloads) -> None:
        super().__init__(survey.shared.policy)
        self._survey, self._downloads = survey, downloads

    @property
    def shared(self) -> Fetcher:
        return self._survey.shared

    def stop(self) -> None:
        self.shared.stop()

    def get(self, remote: Remote, lock: LockFile | None) -> Fetched:
        release, key = lock.release if lock else REPOSITORY, key_of(remote, self._survey.lock)
        pin, uses = self._survey.choose(release, key), self._survey.uses[release]
        uses.setdefault(key, Use(remote, pin))  # a source whose fetch fails keeps its pin
        is_asked_for = self._downloads == "all" or (self._downloads == "unpinned" and not pin)
        if not (is_asked_for or gives_folder(remote)):
            return Fetched(key)
        fetched = self.shared.fetch(remote, pin)
        uses[key] = Use(remote, pin or current_pin(remote, key, self.shared))
        return fetched


def current_pin(remote: Remote, key: Pin, fetcher: Fetcher) -> Pin:
    """Fetches the source as it is now, and returns its pin."""

    def pin() -> Pin:
        version = (fetched := fetcher.fetch(remote, None)).version
        if isinstance(remote, RemoteChart):
            archive = read_archive(fetched.data, key.source)  # what is no chart must not be pinned
            version = version or archive.version
        return structs.replace(fetched.pin, source=key.source, version=version)

    return fetcher.once(("pin", remote), pin)


def pinned_in(pins: Pins, env: str) -> Choose:
    return lambda release, key: pins.get(key, env, release)


def project_file(path: str | Path) -> Path:
    return Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path)


def chosen_in(project: Project, selection: Selection) -> set[str]:
    """The names under which a survey has the selected releases."""
    chosen = [each for context in project.contexts for each in replace(project, selection=selection).matching(context)]
    if selection and (name := next((each.name for each in chosen if each.controller), None)):
        raise InputError(f"{name} is a repository's release, and those are only pinned together; leave out its name")
    return {REPOSITORY if each.controller else each.name for each in chosen}


def check_selection(selection: Selection, projects: Sequence[Project]) -> None:
    """Refuses a name or a label that selects nothing in any of these environments."""
    env = projects[0].env if len(projects) == 1 else ""
    selection.check((each for project in projects for each in project.releases), str(projects[0].path), env)
