"""The repository that is being read: where its files are, and which URLs and refs mean it."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from moorage.sources.files import Tree
from moorage.sources.project.checkout import ask_git, checkout_of
from moorage.sources.urls import COMMIT, repository_of


@dataclass(frozen=True)
class WorkTree:
    """To read another commit's files as this repository, replace `top` and `commit`."""

    top: Path
    commit: str = ""
    remotes: frozenset[str] = frozenset()  # as `repository_of` gives them
    tags: frozenset[str] = frozenset()
    default_branches: frozenset[str] = frozenset({"main", "master"})  # what HEAD may be on the server
    branches: frozenset[str] = frozenset()  # those that the root names
    target: str = "HEAD"  # the branch that a comparison takes the working tree to be merged into
    gaps: tuple[tuple[str, str], ...] = ()  # what a copy lacks, as in a `Tree`

    @classmethod
    def around(cls, path: Path) -> Self:
        """The checkout that holds the path. Outside git it is the current folder, or else the path's own."""
        folder = path.resolve() if path.is_dir() else path.absolute().parent.resolve()
        if not (top := ask_git(folder, "rev-parse", "--show-toplevel")):
            return cls(Path.cwd() if folder.is_relative_to(Path.cwd()) else folder)
        remotes = frozenset(map(repository_of, checkout_of(folder / "any").remotes or ()))
        commit = ask_git(folder, "rev-parse", "--verify", "--quiet", "HEAD") or ""
        refs = (
            ask_git(folder, "for-each-ref", "--format=%(refname) %(symref)", "refs/tags", "refs/remotes/*/HEAD") or ""
        )
        tags = frozenset(re.findall(r"(?m)^refs/tags/(\S+)", refs))
        defaults = frozenset(re.findall(r"(?m) refs/remotes/[^/]+/(\S+)$", refs))
        return cls(Path(top.rstrip("\n")).resolve(), commit.strip(), remotes, tags, defaults or cls.default_branches)

    @property
    def tree(self) -> Tree:
        return Tree(self.top, is_confined=True, gaps=self.gaps)

    def has_remote(self, url: str) -> bool:
        return repository_of(url) in self.remotes

    def may_be_fork_of(self, url: str) -> bool:
        names = {each.rpartition("/")[2] for each in self.remotes}
        return not self.has_remote(url) and repository_of(url).rpartition("/")[2] in names

    def with_root(self, url: str, ref: str | None) -> Self:
        """Notes a source of the root as this repository. A tag or a commit never means the working tree."""
        branch = _short(ref)
        if branch in self.tags or branch.startswith("refs/tags/") or COMMIT.fullmatch(branch):
            return self
        branches = self.default_branches if branch == "HEAD" else {branch}
        return replace(self, remotes=self.remotes | {repository_of(url)}, branches=self.branches | branches)

    def is_named_by(self, url: str, ref: str | None) -> bool:
        return self.has_remote(url) and _short(ref) in {"HEAD", self.target, *(self.branches or self.default_branches)}


def _short(ref: str | None) -> str:
    return (ref or "HEAD").removeprefix("refs/heads/")


def ignored_by_git(top: Path) -> frozenset[str]:
    """The files and folders of a checkout that git ignores, and that therefore never reach the server."""
    if not (top / ".git").exists():
        return frozenset()
    words = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    listing = ask_git(top, "-c", "core.fsmonitor=false", *words) or ""
    return frozenset(each.rstrip("/") for each in listing.split("\0") if each)
