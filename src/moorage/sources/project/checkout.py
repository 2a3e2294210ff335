"""Where a project's file stands in git, which tells the project from others wherever it is checked out."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

LONGEST_AUTHOR = 100


class Checkout(NamedTuple):
    remotes: tuple[str, ...] | None  # their URLs, that of `origin` first; None outside git
    path: str  # of the file, from the repository's root


class Commit(NamedTuple):
    id: str = ""
    author: str = ""
    dirty: bool | None = None  # whether the working tree differs from the commit; None if git does not say


def commit_of(path: Path, ignored: str | os.PathLike[str] | None = None) -> Commit:
    """Return the commit that is checked out where that file or folder is. The `ignored` file does not make it dirty."""
    folder = path if path.is_dir() else path.parent
    if not (shown := ask_git(folder, "log", "-1", "--no-show-signature", "--format=%H %an")):
        return Commit()
    commit, _, author = shown.strip().partition(" ")
    paths = [":/"]
    if ignored and (root := ask_git(folder, "rev-parse", "--show-toplevel")):
        paths.append(f":(top,literal,exclude){os.path.relpath(Path(ignored).resolve(), root.strip())}")
    # `status` runs the filters that a checkout configures, so git itself decides whether to trust this one.
    changes = _git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=normal", "--", *paths)
    return Commit(commit, author[:LONGEST_AUTHOR], None if changes is None else bool(changes))


def checkout_of(file: Path) -> Checkout:
    if (prefix := ask_git(file.parent, "rev-parse", "--show-prefix")) is None:
        return Checkout(None, file.name)
    # The configuration has each URL as it was written, and `remote` has it after any `insteadOf` rule.
    written = ask_git(file.parent, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    remotes = [line.removeprefix("remote.").split(".url ", 1) for line in written.splitlines() if ".url " in line]
    listed = (ask_git(file.parent, "remote", "--verbose") or "").splitlines()
    remotes += [line.partition(" (fetch)")[0].split("\t", 1) for line in listed if " (fetch)" in line]
    urls = (url for _, url in sorted(remotes, key=lambda remote: remote[0] != "origin"))
    return Checkout(tuple(urls), prefix.rstrip("\n") + file.name)


def words_committed(path: Path, commit: str, words: Iterable[str]) -> set[str]:
    """Return those of the words that the checkout's files have at that commit, at HEAD, or at the one before HEAD."""
    folder = path if path.is_dir() else path.parent
    named = filter(None, (commit, "HEAD", "HEAD^"))
    offline = "-c", "protocol.allow=never"  # a partial clone would fetch what it lacks
    if not (commits := ask_git(folder, *offline, "rev-list", "--no-walk", "--ignore-missing", *named)):
        return set()
    search = "grep", "--no-color", "--no-line-number", "--no-column", "-hoIFw", "-f", "-", *commits.split(), "--", ":/"
    return set((ask_git(folder, *offline, *search, text="\n".join(words)) or "").split())


def ask_git(folder: Path, *arguments: str, text: str = "") -> str | None:
    """A pipeline's checkout often belongs to another user. These commands run nothing of it, so that is safe."""
    return _git(folder, "-c", "safe.directory=*", *arguments, text=text)


def _git(folder: Path, *arguments: str, text: str = "") -> str | None:
    variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "-C", str(folder), *arguments]
    try:
        return subprocess.check_output(command, env=variables, input=text, stderr=subprocess.DEVNULL, errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None
