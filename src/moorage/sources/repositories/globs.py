"""The kinds of glob that Argo CD and Flux use. They differ in whether `*` crosses a slash, and in their braces."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache

from moorage.errors import InputError

MAX_ALTERNATIVES = 1000
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")


def matches_text(pattern: str, text: str) -> bool:
    """Matches as a directory's `include` does: `*` crosses slashes, and braces hold alternatives."""
    return any(fnmatchcase(text, _unescaped(each)) for each in _alternatives(pattern))


def matches_path(pattern: str, path: str) -> bool:
    """Matches as Go's `path.Match` does: `*` stops at a slash."""
    wanted, steps = pattern.split("/"), path.split("/")
    return len(wanted) == len(steps) and all(map(matches_step, wanted, steps))


def matches_pathspec(pattern: str, path: str) -> bool:
    """Matches as `git ls-files` does: `*` crosses slashes, and a folder stands for all that it holds."""
    if pattern.startswith(":"):
        raise InputError(f"the path {pattern} uses git's pathspec magic, which moorage does not implement")
    pattern = posixpath.normpath(pattern)
    return pattern == "." or f"{path}/".startswith(f"{pattern}/") or matches_step(pattern, path)


def matching_files(pattern: str, files: Iterable[str]) -> list[str]:
    """Matches as `valueFiles` does: `**` is any number of folders, and a folder's files precede its subfolders'."""
    patterns = [each.split("/") for each in _alternatives(pattern)]
    found = (file for file in files if any(_matches_steps(each, file.split("/")) for each in patterns))
    return sorted(found, key=lambda file: (file.split("/")[:-1], file))


def fixed_folder(pattern: str) -> str:
    """Returns the folder below which all the pattern's matches lie."""
    start = re.split(r"[*?\[{\\]", posixpath.normpath(pattern).lstrip("/"))[0]
    return posixpath.dirname(start) or "."


def matches_below(pattern: str, steps: Sequence[str]) -> bool:
    """Matches as a line of `.gitignore` does: the pattern fits the path, or a folder above it."""
    wanted = re.sub(r"(^|/)\*\*$", r"\1*", pattern).split("/")
    return _matches_steps([*wanted, "**"], steps)


def _matches_steps(wanted: Sequence[str], steps: Sequence[str]) -> bool:
    reached = {0}  # how many of the path's steps the pattern can have used so far
    for each in wanted:
        if each == "**":
            reached = set(range(min(reached), len(steps) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(steps) and matches_step(each, steps[at])}):
            return False
    return len(steps) in reached


def matches_step(pattern: str, step: str) -> bool:
    return _compiled(pattern).match(step) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(_unescaped(pattern.replace("[^", "[!"))))


def _unescaped(pattern: str) -> str:
    """fnmatch knows no backslash, and takes a character literally in brackets."""
    return re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], pattern)


def _alternatives(pattern: str) -> list[str]:
    waiting, done = [pattern], []
    while waiting:
        if braces := _BRACES.search(each := waiting.pop()):
            waiting += (each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(","))
        else:
            done.append(each)
        if len(waiting) + len(done) > MAX_ALTERNATIVES:
            raise InputError(f"the glob {pattern} has more than the limit of {MAX_ALTERNATIVES:,} alternatives")
    return done
