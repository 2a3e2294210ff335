"""`moorage lock`: pinning every remote source of a project."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError, did_you_mean
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import DamagedLockError, Pins, read_lock, write_lock
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import Pin
from moorage.sources.pins.survey import REPOSITORY, Choose, Survey, project_file
from moorage.sources.project.model import PROJECT_FILE, ProjectRelease
from moorage.sources.project.read import read_outline
from moorage.sources.project.release import LOCK_FILE

PinChange = tuple[Pin | None, Pin | None]


@dataclass(frozen=True)
class LockResult:
    path: Path
    pins: tuple[Pin, ...]
    """All that the lock holds now."""
    changes: tuple[PinChange, ...]
    """Each pin before and after. None stands first for a new source, and second for one that is used no more."""

    @classmethod
    def of(cls, path: Path, before: Pins, by_environment: Mapping[str, Mapping[Pin, Pin]]) -> "LockResult":
        """The lock that gives each environment these pins."""
        after = Pins.of({env: pins.values() for env, pins in by_environment.items()})
        changes: list[PinChange] = []
        for key in sorted({pin.asked for pin in (*before.entries, *after.entries)}):
            users = [env for env, pins in by_environment.items() if env and key in pins]
            changes += _changes(key, before, after, users)
        return cls(path, after.entries, tuple(changes))


def lock(
    path: str | Path = PROJECT_FILE,
    *,
    update: bool | str | Sequence[str] = False,
    env: str | None = None,
    given: Sequence[str | Path] = (),
) -> LockResult:
    """Writes `moorage.lock` beside the project file, for every environment, and fills the cache.

    A source keeps its pin, unless `update` is true or names a release that has the source. With `env`, only that
    environment's pins are updated. `given` holds the inputs that an Argo CD or Flux repository takes from its cluster.
    """
    path = project_file(path)
    file, environments = path.with_name(LOCK_FILE), read_outline(path, env).environments
    if env and not update:
        raise InputError("lock pins every environment, and takes -e only with --update; add that, or leave out -e")
    try:
        before = read_lock(file) or Pins()
    except DamagedLockError:
        if update is not True or env:
            raise
        before = Pins()
    names = [] if isinstance(update, bool) else [update] if isinstance(update, str) else list(update)
    fetcher = Fetcher(Policy(cache="everything"))
    pins: dict[str, dict[Pin, Pin]] = {}
    releases: list[ProjectRelease] = []
    for each in (*environments, ""):
        is_updated = env in (None, each)
        named = names if is_updated else []
        choose = _choice(before, each, environments, named, updates_all=is_updated and update is True)
        survey = Survey(fetcher, file, choose, downloads=True)
        try:
            found = survey.read(path=path, env=each, given=given).releases
            survey.visit(release for release in found if release.name in named)  # first, for a source that is shared
            survey.visit(release for release in found if release.name not in named)
            survey.refuse_errors()
        except InputError:
            if each or not environments:  # a project that has environments need not be usable without one
                raise
        else:
            releases += found if is_updated else ()
        pins[each] = survey.pins
    _check_names(path, names, releases)
    result = LockResult.of(file, before, pins)
    write_lock(file, Pins(result.pins))
    return result


def _choice(before: Pins, env: str, environments: Sequence[str], names: Sequence[str], *, updates_all: bool) -> Choose:
    updated: set[Pin] = set()

    def choose(release: str, key: Pin) -> Pin | None:
        if updates_all or (release != REPOSITORY and release in names):
            updated.add(key)
        return None if key in updated else before.get(key, env) or _inherited(before.by_environment(key), environments)

    return choose


def _inherited(pins: Mapping[str, Pin], environments: Sequence[str]) -> Pin | None:
    """The pin for an environment that is new to a source. One that has left the file may be its former name."""
    left = [env for env in pins if env not in environments]
    return next((pins[env] for env in (*left, *reversed(environments)) if env in pins), None)


def _check_names(path: Path, names: Sequence[str], releases: Sequence[ProjectRelease]) -> None:
    known = {each.name: each for each in releases}
    for name in names:
        if name not in known:
            raise InputError(f"{path} has no release {name}{did_you_mean(name, known)}")
        if known[name].controller:
            raise InputError(
                f"{name} is a repository's release, and those are only updated together; leave out its name"
            )


def _changes(key: Pin, before: Pins, after: Pins, users: Sequence[str]) -> Iterator[PinChange]:
    """Yields what happens to one source's pins. A change names its environments, unless it is for all."""
    groups: dict[PinChange, list[str]] = defaultdict(list)
    for env in users or [""]:
        groups[before.get(key, env), after.get(key, env)].append(env)
    for env, pin in before.by_environment(key).items():
        if env and env not in users:
            groups[pin, None].append(env)
    groups.pop((None, None), None)
    for (old, new), envs in groups.items():
        named = tuple(filter(None, envs)) if len(groups) > 1 else ()
        if old != new:
            yield old and replace(old, environments=named), new and replace(new, environments=named)
