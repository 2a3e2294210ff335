"""The files that Argo CD would find in a source: those of a git repository, or of a packaged chart."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from moorage.errors import InputError
from moorage.sources.fetch.chart_archive import ChartArchive
from moorage.sources.files import Tree
from moorage.sources.repositories.translator import Reading
from moorage.sources.repositories.worktree import ignored_by_git
from moorage.sources.yaml.reader import decode

_RANGE = re.compile(r"[*<>=~^| ]")  # of tags; one such as 1.x may as well be a branch, and is taken for that


class Files(Protocol):
    """Paths start at the source's root."""

    def below(self, folder: str) -> list[str]:
        """Returns the files at any depth below the folder, which need not exist."""

    def has(self, path: str) -> bool: ...

    def text(self, path: str) -> str: ...

    def name(self, path: str) -> str:
        """Returns what messages call the file."""


@dataclass(frozen=True)
class GitFiles:
    """A checkout, less the files that git ignores, which would never reach Argo CD."""

    top: Path
    tree: Tree
    commit: str
    ignored: frozenset[str]

    @classmethod
    def of(cls, url: str, revision: str, reading: Reading) -> "GitFiles":
        files = reading.git(url, None if revision in ("", "HEAD") else revision, bool(_RANGE.search(revision)))
        ignored = reading.fetcher.once(("ignored by git", files.top), lambda: ignored_by_git(files.top))
        return cls(files.top, files.tree, files.commit, ignored)

    def below(self, folder: str, *, recurse: bool = True) -> list[str]:
        path = self.tree.allowed(self.top / folder)
        return list(self._walk(path, recurse)) if self.has(folder) and path.is_dir() else []

    def has(self, path: str) -> bool:
        if not os.path.lexists(full := self.tree.allowed(self.top / path)):
            self.tree.check_absent(full)
            return False
        return not self._is_ignored(path)

    def text(self, path: str) -> str:
        return self.tree.text(self.top / path)

    def name(self, path: str) -> str:
        return self.tree.name(self.top / path)

    def _walk(self, folder: Path, recurse: bool) -> Iterator[str]:
        """Yields the folder's files. As in Go, names are in order, and a link to a folder is not followed."""
        for name in self.tree.names_in(folder):
            path = folder / name
            if name == ".git" or (inner := path.relative_to(self.top).as_posix()) in self.ignored:
                continue
            is_gap = any(path == self.tree.path(gap) for gap, _ in self.tree.gaps)
            if is_gap and recurse and not path.is_symlink():
                self.tree.is_folder(path)  # this raises the reason why the submodule is missing
            if path.is_file() or (is_gap and path.is_symlink()):  # reading such a link says that it leads outside
                yield inner
            elif recurse and path.is_dir() and not path.is_symlink():
                yield from self._walk(path, recurse)

    def _is_ignored(self, path: str) -> bool:
        return any(each.as_posix() in self.ignored for each in (Path(path), *Path(path).parents))


class ChartFiles:
    def __init__(self, name: str, archive: ChartArchive) -> None:
        self._name = name
        self._files = {path.partition("/")[2]: data for path, data in archive.files.items()}

    def below(self, folder: str) -> list[str]:
        return [path for path in self._files if folder == "." or path.startswith(f"{folder}/")]

    def has(self, path: str) -> bool:
        return path in self._files

    def text(self, path: str) -> str:
        if not self.has(path):
            raise InputError(f"cannot read {self.name(path)}: the chart has no such file")
        return decode(self._files[path], self.name(path))

    def name(self, path: str) -> str:
        return f"{self._name}/{path}"


def joined(folder: str, path: str) -> str:
    """Returns the path from the source's root. One that begins with a slash starts there, and any other at `folder`."""
    result = posixpath.normpath(path.lstrip("/") if path.startswith("/") else posixpath.join(folder, path))
    if result.split("/")[0] == "..":
        raise InputError(f"{path} leads outside the source")
    return result
