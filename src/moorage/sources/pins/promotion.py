"""Deciding which of one environment's pins another gets, and which the project file rules out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources.fetch import semver
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.lockfile import Scope, read_lock
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import Pin
from moorage.sources.pins.lock import LockResult
from moorage.sources.pins.survey import REPOSITORY, Survey, check_selection, chosen_in, pinned_in, project_file
from moorage.sources.project.counterparts import context_pairs, counterparts
from moorage.sources.project.read import read_outline
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import LockFile


class Promotion:
    """The environment `target` before and after it gets the pins of `source`. Nothing is written."""

    def __init__(self, path: str | Path, source: str, target: str, selection: Selection, **reading: Any) -> None:
        """`reading` holds further keywords of `read_project`."""
        path = project_file(path)
        self._file, self._target = path.with_name(LOCK_FILE), target
        self._reading = {"path": path, **reading}
        self._environments = read_outline(path).environments
        if (pins := read_lock(self._file)) is None:
            raise InputError(f"{path} has no lock, so {source} has no pins to promote; run `moorage lock`")
        self._pins, self._fetcher = pins, Fetcher(Policy(is_comparison=True))
        self._chosen, self._origins = set[str](), {REPOSITORY: REPOSITORY}

        self.offering = self._survey(source)
        self.source = self.offering.read(env=source, **self._reading).without_keys()
        self.offering.visit(self.source.releases, downloads="none")
        self.offering.refuse_errors()

        if not selection:
            self._chosen.add(REPOSITORY)
        self.old = Survey(self._fetcher, self._file, lambda *use: pins.get(use[1], target, use[0]) or self._offer(*use))
        self.new = Survey(self._fetcher, self._file, lambda *use: self._offer(*use) or pins.get(use[1], target, use[0]))
        self.before, self.after = (
            each.read(env=target, **self._reading).without_keys() for each in (self.old, self.new)
        )
        check_selection(selection, [self.after])
        self._chosen |= chosen_in(self.after, selection)
        for contexts in reversed(context_pairs(self.source, self.after)):
            self._origins |= {new.name: old for old, new in counterparts(self.source, self.after, contexts).items()}
        self.new.visit(self.after.releases, downloads="none")

    def lock(self) -> LockResult:
        """The lock after the promotion. Every other environment is read too, to learn which sources it uses."""
        if causes := [error for name, error in self.new.errors.items() if name not in self._chosen]:
            raise InputError(causes[0])  # that release's pins would be lost; rendering names a selected one's cause
        surveys = {self.source.env: self.offering, self._target: self.new}
        for env in (each for each in (*self._environments, "") if each not in surveys):
            surveys[env] = survey = self._survey(env)
            try:
                survey.visit(survey.read(env=env, **self._reading).releases, downloads="none")
                survey.refuse_errors()
            except InputError:
                if env:  # a project that has environments need not be usable without one
                    raise
        pins: dict[tuple[Scope, Pin], Pin] = {}
        for env, survey in surveys.items():
            for release, key in ((release, key) for release, uses in survey.uses.items() for key in uses):
                if pin := survey.choose(release, key):
                    pins[(env, release), key] = pin
                elif env:
                    self._pins.require(key, LockFile(self._file, env, release))
        return LockResult.of(self._file, self._pins, pins)

    def moves(self, release: str) -> Iterator[tuple[Pin | None, Pin]]:
        """Yields the pins of a release of the target that change, before and after."""
        for key in sorted(self.new.uses[release]):
            old, new = self._pins.get(key, self._target, release), self._offer(release, key)
            if new and old != new:
                yield old, new

    def obstacles(self, release: str) -> Iterator[str]:
        """Yields why a release of the target does not get one of its counterpart's pins."""
        source, target, offered = self.source.env, self._target, self._offered(release)
        own = [pin for key in sorted(self.new.uses[release]) if (pin := self.new.choose(release, key))]
        for pin in offered:
            same = [each for each in own if _is_same_source(each, pin)]
            if not same:
                others = ", ".join(each.source for each in own if not any(_is_same_source(each, o) for o in offered))
                yield f"{source} uses {pin.source}, and {target} {f'uses {others}' if others else 'does not'}"
            elif not any((each.digest, each.commit) == (pin.digest, pin.commit) for each in same):
                wanted, kept = same[0].wanted or "the default", same[0].resolved
                yield f"{source} has {pin.source} at {pin.resolved}, but {target} asks for {wanted} and stays at {kept}"

    def _survey(self, env: str) -> Survey:
        return Survey(self._fetcher, self._file, pinned_in(self._pins, env))

    def _offered(self, release: str) -> list[Pin]:
        """The pins of the counterpart of a release of the target, if it is selected."""
        if release not in self._chosen or (origin := self._origins.get(release)) is None:
            return []
        lock = LockFile(self._file, self.source.env, origin)
        return [self._pins.require(key, lock) for key in sorted(self.offering.uses.get(origin, ()))]

    def _offer(self, release: str, key: Pin) -> Pin | None:
        return _fitting(key, [pin for pin in self._offered(release) if _is_same_source(pin, key)])


def _fitting(key: Pin, offered: Sequence[Pin]) -> Pin | None:
    """The pin for what is asked, if it was asked for in the same words, or has a version in the range."""
    if same := next((pin for pin in offered if pin.asked == key), None):
        return same
    if len(offered) != 1 or not offered[0].version:
        return None
    [pin] = offered
    is_tag = key.source.startswith("oci://") and semver.parse(key.wanted)  # a registry takes 1.2 for no range
    with suppress(InputError):  # fetching the chart says what is wrong with the range
        if pin.resolved == key.wanted if is_tag else semver.satisfies(pin.resolved, key.wanted):
            return replace(pin, wanted=key.wanted)
    return None


def _is_same_source(one: Pin, other: Pin) -> bool:
    return (one.kind, one.source, one.query) == (other.kind, other.source, other.query)
