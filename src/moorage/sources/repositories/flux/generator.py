"""The files that an ArtifactGenerator copies into an ExternalArtifact."""

import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError
from moorage.manifest.values import merge
from moorage.sources.fetch.artifact import files_in
from moorage.sources.repositories.flux.artifact import Artifact
from moorage.sources.repositories.flux.specs import Copy
from moorage.sources.repositories.flux.values import values_in
from moorage.sources.repositories.globs import matches_path, matching_files
from moorage.sources.yaml.writer import to_yaml

_GLOB = re.compile(r"[*?\[\]]")
_ARCHIVES = (".tar.gz", ".tgz")


class Copied(NamedTuple):
    data: bytes
    name: str  # of the original


class Copying:
    """One step of a generator, which changes `files`. Those go by their paths in the new artifact."""

    def __init__(self, step: Copy, source_of: Callable[[str], Artifact], files: dict[str, Copied]) -> None:
        if not (given := re.fullmatch("@([^/]+)/(.*)", step.source)) or not step.to.startswith("@artifact/"):
            raise InputError("a copy goes from @ALIAS/PATH to @artifact/PATH")
        self._step, self._files, self._source = step, files, source_of(given[1])
        self._pattern, self._to = given[2], step.to.removeprefix("@artifact/")
        fixed, *globs = _GLOB.split(self._pattern)
        self._base = posixpath.dirname(fixed) if globs else posixpath.normpath(fixed)

    def run(self) -> None:
        step, source = self._step, self._source
        if not (found := _selected(source, self._pattern, self._base, is_deep=step.strategy == "Extract")):
            raise InputError(f"{step.source} matches no file")
        for path in found:
            if step.strategy != "Extract":
                target = _target(self._pattern, self._inner(path), self._to, self._files, path.is_dir())
                self._add(path, target, may_merge=step.strategy == "Merge")
            elif path.name.endswith(_ARCHIVES) and not self._is_excluded(path):
                for name, data in files_in(source.tree.read(path), source.name(path)):
                    target = posixpath.normpath(posixpath.join(self._to, name))
                    self._files[target] = Copied(data, f"{source.name(path)}//{name}")
            elif not _GLOB.search(self._pattern):
                raise InputError(f"{step.source} is to be extracted, but it is no .tar.gz or .tgz file")

    def _add(self, path: Path, target: str, *, may_merge: bool) -> None:
        target = posixpath.normpath(target)
        if self._is_excluded(path):
            return
        if path.is_dir():
            for each in self._source.entries(path):
                self._add(each, posixpath.join(target, each.name), may_merge=False)
            return
        data, name = self._source.tree.read(path), self._source.name(path)
        if may_merge and target in self._files:
            data = to_yaml([merge(values_in(*self._files[target]), values_in(data, name))]).encode()
        self._files[target] = Copied(data, name)

    def _is_excluded(self, path: Path) -> bool:
        spellings = [self._inner(path), posixpath.relpath(self._inner(path), self._base or ".")]
        return any(matching_files(rule, spellings if "/" in rule else [path.name]) for rule in self._step.exclude)

    def _inner(self, path: Path) -> str:
        return path.relative_to(self._source.top).as_posix()


def _selected(source: Artifact, pattern: str, base: str, *, is_deep: bool) -> list[Path]:
    """Returns the paths that match. With `is_deep`, `**` crosses folders; otherwise a folder matches as a whole."""
    start = source.path(base)
    if not source.has(start):
        return []
    if not _GLOB.search(pattern):
        return [start]
    if is_deep:
        files = {each.relative_to(source.top).as_posix(): each for each in source.files(start)}
        return [files[name] for name in matching_files(pattern, files)]

    def below(folder: Path, steps: list[str]) -> Iterator[Path]:
        if not steps:
            yield folder
        elif folder.is_dir():
            for each in source.entries(folder):
                if matches_path(steps[0], each.name):
                    yield from below(each, steps[1:])

    return list(below(start, pattern.removeprefix(base).lstrip("/").split("/")))


def _target(pattern: str, found: str, to: str, files: dict[str, Copied], is_folder: bool) -> str:
    if _GLOB.search(pattern):
        return posixpath.join(to, found.removeprefix(pattern.removesuffix("**")) if pattern.endswith("/**") else found)
    is_into = is_folder or not to or to.endswith("/") or any(each.startswith(f"{to}/") for each in files)
    return posixpath.join(to, posixpath.basename(found)) if is_into else to
