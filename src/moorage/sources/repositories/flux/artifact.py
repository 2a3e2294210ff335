"""A source's files as Flux stores them: without links, and without what its ignore rules match."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from moorage.errors import InputError, did_you_mean
from moorage.sources.fetch.artifact import writing
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.repositories.globs import matches_below, matches_step

IGNORE_FILE = ".sourceignore"
_ALWAYS = (".git/", ".gitignore", ".gitmodules", ".gitattributes")
# Any rule of the user's turns these off.
_DEFAULTS = (
    *("*.jpg", "*.jpeg", "*.gif", "*.png", "*.wmv", "*.flv", "*.tar.gz", "*.zip"),
    *(".github/", ".circleci/", ".travis.yml", ".gitlab-ci.yml", "appveyor.yml", ".drone.yml", "cloudbuild.yaml"),
    *("codeship-services.yml", "codeship-steps.yml", ".goreleaser.yml", ".sops.yaml", ".flux.yaml"),
)


@dataclass(eq=False)
class Artifact:
    tree: Tree
    commit: str = ""
    revision: str = ""  # a commit or a digest, where Flux puts that in a chart's version
    ignore: str | None = ""  # None if the files are stored as they are
    absent: frozenset[Path] = frozenset()  # files and folders that the source does not hold
    only: Sequence[Path] = ()  # the folders of a sparse checkout
    names: Mapping[Path, str] = field(default_factory=dict)  # where each file came from, if it is a copy
    _rules: dict[Path, list[str]] = field(default_factory=dict)
    _stored: dict[Path, bool] = field(default_factory=dict, init=False)

    @property
    def top(self) -> Path:
        assert self.tree.top
        return self.tree.top

    def path(self, given: str) -> Path:
        """Joins as Flux does, for which `..` and a leading slash stop at the top."""
        return self.tree.allowed(self.top / os.path.normpath(f"/{given}").lstrip("/"))

    def folder(self, given: str) -> Path:
        if not (os.path.isdir(path := self.path(given)) and self.has(path)):  # noqa: PTH112 (it may be too long for Path)
            names = self.tree.names_in(path.parent) if os.path.isdir(path.parent) else []  # noqa: PTH112
            raise InputError(self.tree.explained(f"its source has no folder {given}{did_you_mean(path.name, names)}"))
        return path

    def name(self, path: Path) -> str:
        return self.names.get(path) or self.tree.name(path)

    def has(self, path: Path) -> bool:
        """Whether Flux stores this file, or may store files of this folder."""
        if path not in self._stored:
            self._stored[path] = self._is_stored(path)
        return self._stored[path]

    def entries(self, folder: Path) -> list[Path]:
        return list(filter(self.has, (folder / name for name in self.tree.names_in(folder))))

    def files(self, folder: Path) -> Iterator[Path]:
        for path in self.entries(folder):
            yield from self.files(path) if path.is_dir() else [path]

    def _is_stored(self, path: Path) -> bool:
        if not self.tree.is_direct(path):
            return False
        above = [path, *path.parents][: len(path.parts) - len(self.top.parts) + 1]
        if not self.absent.isdisjoint(above):
            return False
        if not path.exists():
            self.tree.check_absent(path)
            return False
        if path.is_dir():
            return path.name != ".git"
        is_checked_out = not self.only or any(map(path.is_relative_to, self.only))
        return path.is_file() and is_checked_out and not self._is_ignored(path, above[:0:-1])

    def _is_ignored(self, file: Path, folders: Sequence[Path]) -> bool:
        """As in git, the last rule that matches decides. Unlike there, a file may come back from an ignored folder."""
        if self.ignore is None:
            return False
        steps = file.parts[len(self.top.parts) :]
        rules = [(rule, steps) for rule in _ALWAYS]
        rules += ((rule, steps[depth:]) for depth, folder in enumerate(folders) for rule in self._rules_in(folder))
        rules += ((rule, steps) for rule in _rules(self.ignore))
        if last := next((rule for rule, below in reversed(rules) if _matches(rule, below)), None):
            return not last.startswith("!")
        return any(_matches(rule, steps) for rule in _DEFAULTS) and not self._has_rules

    def _rules_in(self, folder: Path) -> list[str]:
        if folder not in self._rules:
            file = folder / IGNORE_FILE
            self._rules[folder] = _rules(self.tree.text(file)) if file.is_file() else []
        return self._rules[folder]

    @cached_property
    def _has_rules(self) -> bool:
        def below(folder: Path) -> bool:
            folders = (each for each in folder.iterdir() if each.is_dir() and self.has(each))
            return bool(self._rules_in(folder)) or any(map(below, folders))

        return bool(_rules(self.ignore or "")) or below(self.top)


def _rules(text: str) -> list[str]:
    return [line.rstrip(" ") for line in text.splitlines() if line.strip() and not line.startswith("#")]


def _matches(rule: str, steps: Sequence[str]) -> bool:
    pattern = rule.removeprefix("!").removesuffix("/")
    steps = steps[:-1] if rule.endswith("/") else steps
    if "/" in pattern:
        return matches_below(pattern.removeprefix("/"), steps)
    return any(matches_step(pattern, step) for step in steps)


def written(files: Iterable[tuple[str, bytes]], name: str, fetcher: Fetcher) -> Tree:
    """Puts files in a folder that lasts as long as the fetcher. Messages call that folder `name`."""
    tree, budget = Tree(fetcher.new_folder(), is_confined=True, repository=name), Budget()
    for inner, data in files:
        budget.count_bytes(len(data), name)
        with writing(tree, inner) as path:
            path.write_bytes(data)
    return tree
