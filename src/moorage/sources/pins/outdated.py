"""`moorage outdated`: the remote sources of a project, with what their servers offer now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import Pins, read_lock
from moorage.sources.fetch.remote import Pin
from moorage.sources.fetch.resolve import AT_ONCE
from moorage.sources.pins.available import available
from moorage.sources.pins.survey import Survey, Use, check_selection, chosen_in, pinned_in, project_file
from moorage.sources.project.model import PROJECT_FILE
from moorage.sources.project.read import read_outline
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.project.selection import Selection


class SourceVersions(msgspec.Struct, frozen=True):
    """A remote source, as the `releases` have it in each of the `environments`."""

    releases: tuple[str, ...]  # empty for the sources of an Argo CD or Flux repository
    kind: str = ""  # as in a pin; it and `source` are empty if a release cannot be read far enough to find its sources
    source: str = ""
    wanted: str = ""
    environments: tuple[str, ...] = ()
    pinned: str = ""  # empty if no lock pins it
    allowed: str = ""  # the newest version that `wanted` allows, which `lock --update` would pin
    newest: str = ""
    error: str = ""  # why the last two are not known

    @property
    def is_outdated(self) -> bool:
        return self.allowed != self.newest or (not self.error and self.pinned not in ("", self.allowed))


def outdated(
    path: str | Path | None = None,
    *,
    env: str | None = None,
    release: str | Selection | None = None,
    argocd: str | Path | None = None,
    flux: str | Path | None = None,
    given: Sequence[str | Path] = (),
) -> list[SourceVersions]:
    """Lists every remote source of the project, in each environment unless `env` names one. It writes no lock.

    `argocd` or `flux` names a repository instead. A source whose server cannot be asked has an `error`.
    """
    fetcher, selection, file = Fetcher(), Selection.of(release), project_file(path or PROJECT_FILE)
    lock, pins, environments = file.with_name(LOCK_FILE), Pins(), [env or ""]
    if not (argocd or flux):
        pins, outline = read_lock(lock) or pins, read_outline(file, env)
        if outline.environments and not env:
            environments = list(outline.environments)
    surveys = {each: Survey(fetcher, lock, pinned_in(pins, each)) for each in environments}
    projects = [each.read(path=path, env=name, argocd=argocd, flux=flux, given=given) for name, each in surveys.items()]
    check_selection(selection, projects)
    users: dict[tuple[Pin, Use], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, survey), project in zip(surveys.items(), projects, strict=True):
        chosen = chosen_in(project, selection)
        if selection:
            survey.errors.clear()  # these are the repository's, which no selection holds
        survey.visit((each for each in project.releases if each.name in chosen), downloads="none")
        for user in sorted(chosen):
            for key, use in survey.uses[user].items():
                users[key, use._replace(pin=pins.get(key, name, user))][name].append(user)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        try:
            found = list(threads.map(lambda each: _looked_up(each[0], each[1], fetcher), users))
        except KeyboardInterrupt:
            fetcher.stop()
            raise
    rows = [(row, env, names) for row, own in zip(found, users.values(), strict=True) for env, names in own.items()]
    rows += _unreadable(surveys, [row.source for row in found if row.error])
    places: dict[SourceVersions, list[str]] = defaultdict(list)
    for row, name, names in rows:
        places[replace(row, releases=tuple(filter(None, names)))].append(name)
    merged = (replace(row, environments=tuple(filter(None, names))) for row, names in places.items())
    return sorted(merged, key=lambda row: (row.releases, row.source, [*map(environments.index, row.environments)]))


def _looked_up(key: Pin, use: Use, fetcher: Fetcher) -> SourceVersions:
    row = SourceVersions((), key.kind, key.source, key.wanted)
    try:
        return replace(row, **available(use.remote, key, use.pin, fetcher)._asdict())
    except InputError as error:
        return replace(row, pinned=use.pin.resolved if use.pin else "", error=str(error))


def _unreadable(
    surveys: Mapping[str, Survey], failed: Sequence[str]
) -> Iterator[tuple[SourceVersions, str, list[str]]]:
    """Yields the releases that may have more sources than were found, unless a source's own row says why."""
    for env, survey in surveys.items():
        for release, error in survey.errors.items():
            if not any(source in error for source in failed):
                yield SourceVersions((), error=error), env, [release]
