"""`moorage lock`: pinning every remote source of a project."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import DamagedLockError, Pins, Scope, grouped, read_lock, write_lock
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import Pin
from moorage.sources.pins.survey import REPOSITORY, Choose, Survey, check_selection, chosen_in, project_file
from moorage.sources.project.model import PROJECT_FILE, Project
from moorage.sources.project.read import read_outline
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.project.selection import Selection

PinChange = tuple[Pin | None, Pin | None]


@dataclass(frozen=True)
class LockResult:
    path: Path
    pins: tuple[Pin, ...]
    """All that the lock holds now."""
    changes: tuple[PinChange, ...]
    """Each pin before and after. None stands first for a new source, and second for one that is used no more."""

    @classmethod
    def of(cls, path: Path, before: Pins, pins: Mapping[tuple[Scope, Pin], Pin]) -> Self:
        """Internal: the smallest lock that gives each release in each environment its pins."""
        users: dict[Pin, dict[Scope, Pin]] = defaultdict(dict)
        for (scope, key), pin in pins.items():
            users[key][scope] = pin
        entries: list[Pin] = []
        changes: list[PinChange] = []
        for key in sorted({*users, *(pin.asked for pin in before.entries)}):
            # Outside any environment, a project has a say only over the sources that no environment uses.
            after = {scope: pin for scope, pin in users[key].items() if scope[0]} or users[key]
            entries += (replace(pin, **names) for pin, names in grouped(after))
            changes += sorted(_changes(key, before, after), key=lambda change: change[1] or change[0] or key)
        return cls(path, tuple(sorted(entries)), tuple(changes))

    def write(self) -> None:
        """Internal: replaces the file."""
        write_lock(self.path, Pins(self.pins))


def lock(
    path: str | Path = PROJECT_FILE,
    *,
    update: bool | str | Selection = False,
    env: str | None = None,
    given: Sequence[str | Path] = (),
) -> LockResult:
    """Writes `moorage.lock` beside the project file, for every environment, and caches what it fetches.

    A source keeps its pin, unless `update` is true or selects its release. With `env`, only that environment's pins are
    updated. `given` holds the inputs that an Argo CD or Flux repository takes from its cluster.
    """
    path = project_file(path)
    file, outline = path.with_name(LOCK_FILE), read_outline(path, env)
    selection = Selection() if isinstance(update, bool) else Selection.of(update)
    if env and update is False:
        raise InputError("lock pins every environment, and takes -e only with --update; add that, or leave out -e")
    try:
        before = read_lock(file) or Pins()
    except DamagedLockError:
        if update is False or selection or env:
            raise
        before = Pins()
    fetcher, updated = Fetcher(Policy(cache="everything")), list[Project]()
    pins: dict[tuple[Scope, Pin], Pin] = {}
    for each in (*outline.environments, ""):
        is_updated = update is not False and env in (None, each)
        names = {REPOSITORY} if is_updated and not selection else set()
        survey = Survey(fetcher, file, _keeping(before, each, outline, but=names))
        try:
            project = survey.read(path=path, env=each, given=given)
            if is_updated:
                updated.append(project)
                names |= chosen_in(project, selection)
            # A pin that can no longer be fetched must not stop the update of another, which may be promoted over it.
            survey.visit(project.releases, downloads="all" if update is False else "unpinned")
            survey.refuse_errors()
        except InputError:
            if each or not outline.environments:  # a project that has environments need not be usable without one
                raise
        for release, uses in survey.uses.items():
            pins |= {((each, release), key): use.pin for key, use in uses.items() if use.pin}
    if updated:
        check_selection(selection, updated)
    result = LockResult.of(file, before, pins)
    result.write()
    return result


def _keeping(before: Pins, env: str, outline: Project, *, but: Collection[str]) -> Choose:
    """Keeps the pins of all releases but some. One that is new to a source gets the nearest pin that is in use."""
    environments, releases = outline.environments, {each.name for each in outline.releases}

    def choose(release: str, key: Pin) -> Pin | None:
        def nearness(scope: Scope) -> tuple[object, ...]:
            """What has left the file may be a former name. The file's last environment tends to be the most careful."""
            its_env, its_release = scope
            place = environments.index(its_env) if its_env in environments else len(environments)
            return its_env in (env, ""), place, its_release in (release, ""), its_release not in releases

        if release in but or not (pins := before.by_scope(key)):
            return None
        return before.get(key, env, release) or pins[max(pins, key=nearness)]

    return choose


def _changes(key: Pin, before: Pins, after: Mapping[Scope, Pin]) -> Iterator[PinChange]:
    """Yields what happens to one source's pins. A change names its environments and releases, unless it is for all."""
    pairs: dict[Scope, PinChange] = {scope: (before.get(key, *scope), pin) for scope, pin in after.items()}
    for (old, new), names in grouped(pairs):
        if old != new:
            yield old and replace(old, **names), new and replace(new, **names)
    in_use = {pin for pair in pairs.values() for pin in pair}
    yield from ((pin, None) for pin in dict.fromkeys(before.by_scope(key).values()) if pin not in in_use)
