"""Copies of a checkout's files, as they are now and as they were at a merge base.

Both copies hold only what git would commit. So a pull request cannot read `.git`, where a pipeline keeps its token, or
an ignored file such as `.env`. Nothing is written to the checkout, and none of git's hooks or filters runs.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError
from moorage.sources.fetch.checkout import submodule_url
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.git import LOCAL_VARIABLES
from moorage.sources.fetch.remote import Repository
from moorage.sources.files import Tree
from moorage.sources.process import find, scratch_folder
from moorage.sources.project.checkout import checkout_of
from moorage.sources.urls import public_name, without_credentials

_SETTINGS = (
    "safe.directory=*",  # a pipeline's checkout often belongs to another user
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",
)
_NOWHERE = ".git/nowhere"  # no copy has a .git

Gaps = list[tuple[str, str]]


class Checkouts(NamedTuple):
    top: Path  # of the user's checkout
    commit: str  # the merge base
    branch: str  # the one that the ref names, as the server calls it, or else HEAD
    base: Tree
    head: Tree


@contextmanager
def copies_of(path: Path, ref: str, fetcher: Fetcher) -> Iterator[Checkouts]:
    """Copies the checkout that holds the path. `fetcher` gets the commits of submodules that the checkout lacks."""
    top = _top(path)
    commit = _merge_base(top, ref)
    with scratch_folder() as scratch:
        base, head = scratch.resolve() / "base", scratch.resolve() / "head"
        with ThreadPoolExecutor(1) as thread:
            copying = thread.submit(_copy_working_tree, top, head)
            gaps = _write_with_submodules(top, commit, base, fetcher)
            copying.result()
        stale = list(_stale_submodules(top, commit))
        for folder, _ in stale:
            shutil.rmtree(head / folder)
            (head / folder).mkdir()
        yield Checkouts(top, commit, _branch(top, ref), _confined(base, gaps), _confined(head, stale))


def _top(path: Path) -> Path:
    """The current folder's checkout comes first, since the path may lead through a link or into a submodule."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links are not to be followed)
    if (found := _ask(Path.cwd(), "rev-parse", "--show-toplevel")) and path.is_relative_to(found):
        return Path(found)
    if found := _ask(next(filter(Path.is_dir, (path, *path.parents))), "rev-parse", "--show-toplevel"):
        return Path(found)
    raise InputError(f"--base compares with a commit, and {path} is in no git checkout")


def _merge_base(top: Path, ref: str) -> str:
    remote = next(iter(sorted(_ask(top, "remote").split(), key=lambda name: name != "origin")), "origin")
    branch = ref.removeprefix(f"{remote}/")
    is_shallow = _ask(top, "rev-parse", "--is-shallow-repository") == "true"
    refspec = branch if re.fullmatch("[0-9a-f]{40,}", branch) else f"{branch}:refs/remotes/{remote}/{branch}"
    fetch = f"git fetch {'--unshallow ' if is_shallow else ''}{remote} {refspec}"
    # A pipeline's clone has the target branch only as the remote's.
    if not (target := _commit(top, ref) or _commit(top, f"refs/remotes/{remote}/{ref}")):
        raise InputError(f"this checkout has no branch, tag or commit {public_name(ref)!r}; fetch it with `{fetch}`")
    if commit := _ask(top, "merge-base", target, "HEAD"):
        return commit
    if is_shallow:
        raise InputError(f"this clone is too shallow to hold the merge base with {ref}; fetch it with `{fetch}`")
    raise InputError(f"HEAD and {ref} have no commit in common")


def _branch(top: Path, ref: str) -> str:
    full = _ask(top, "rev-parse", "--verify", "--quiet", "--symbolic-full-name", "--end-of-options", ref)
    if found := re.fullmatch("refs/(?:heads|remotes/[^/]+)/(.+)", full):
        return found[1] if ref != "HEAD" else ref
    return "HEAD" if _commit(top, ref) else ref  # only the remote has it


def _commit(folder: Path, ref: str) -> str:
    return _ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def _write(repository: Path, commit: str, target: Path) -> None:
    """Writes a commit's files through an index of its own, with the line endings that the checkout has."""
    names = _ask(repository, "config", "--name-only", "--get-regexp", r"^filter\.").splitlines()
    filters = {name.rpartition(".")[0] for name in names}
    off = [f"{name}.{key}=" for name in filters for key in ("smudge", "clean", "process", "required")]
    settings = (word for setting in (*off, "core.sparseCheckout=false") for word in ("-c", setting))
    target.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as scratch:
        command = f"--work-tree={target}", "read-tree", "--reset", "-u", "--no-recurse-submodules", commit
        _git(repository, *settings, *command, GIT_INDEX_FILE=str(scratch / "index"))


def _write_with_submodules(repository: Path, commit: str, target: Path, fetcher: Fetcher) -> Gaps:
    """A submodule that cannot be had stays an empty folder, which fails only the sources that reach it."""
    _write(repository, commit, target)
    gaps: Gaps = []
    for path, pinned in _pins(repository, commit).items():
        folder = repository / path
        is_checked_out = (folder / ".git").exists()
        if is_checked_out and _commit(folder, pinned):
            gaps += _write_with_submodules(folder, pinned, target / path, fetcher)
        elif is_checked_out or not folder.is_dir() or any(folder.iterdir()):
            try:
                fetched = fetcher.get(Repository(_url_of(repository, commit, path), pinned), None)
                shutil.copytree(fetched.folder, target / path, symlinks=True, dirs_exist_ok=True)
            except InputError as error:
                advice = f"; fetch it with `git -C {path} fetch origin {pinned}`" if is_checked_out else ""
                gaps.append((path, f"the submodule {path} was at {pinned}, which is missing: {error}{advice}"))
    return gaps


def _pins(repository: Path, commit: str) -> dict[str, str]:
    """The commit of each submodule, by its path."""
    listing = _git(repository, "ls-tree", "-rz", commit)
    return {path: pinned for pinned, path in re.findall("(?:^|\0)160000 commit (\\w+)\t([^\0]+)", listing)}


def _stale_submodules(top: Path, base: str) -> Iterator[tuple[str, str]]:
    """Switching branches leaves a submodule where it was, which would hide that the branch moves it."""
    before = _pins(top, base)
    for path, pinned in _pins(top, "HEAD").items():
        folder = top / path
        if pinned == before.get(path) or folder.resolve() != folder or not (folder / ".git").exists():
            continue
        if _commit(folder, "HEAD") not in (pinned, _ask(top, "rev-parse", "--verify", "--quiet", f":0:{path}")):
            advice = f"run `git submodule update {path}`, or `git add {path}` to keep it"
            yield path, f"this branch moves the submodule {path} to {pinned}, but it is at another commit; {advice}"


def _url_of(repository: Path, commit: str, path: str) -> str:
    listing = _ask(repository, "config", "--no-includes", f"--blob={commit}:.gitmodules", "--null", "--list")
    settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    keys = (key.removesuffix("path") for key, value in settings.items() if key.endswith(".path") and value == path)
    if not (url := settings.get(f"{next(keys, '')}url")):
        raise InputError(".gitmodules gives no URL for it")
    return submodule_url(next(iter(checkout_of(repository / path).remotes or ()), ""), url)


def _copy_working_tree(top: Path, target: Path) -> None:
    """What a sparse checkout leaves out is taken from HEAD."""
    listed = _git(top, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard").split("\0")
    entries = {entry[2:]: entry[0] for entry in listed if entry}
    sparse = {path for path, tag in entries.items() if tag == "S" and not os.path.lexists(top / path)}
    is_real = cache(lambda folder: folder.resolve() == folder)  # a link may have taken a folder's place
    target.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as committed:
        if sparse:
            _write(top, "HEAD", committed)
        for path in entries:
            source = (committed.resolve() if path in sparse else top) / path
            if is_real(source.parent) and os.path.lexists(source):
                _copy(source, target / path)


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or not source.is_dir():
            shutil.copyfile(source, target, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy_working_tree(source, target)
        else:
            target.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot copy {source} to compare it: {error.strerror or error}") from None


def _confined(top: Path, gaps: Gaps) -> Tree:
    """A link that leads out of the copy is made to lead nowhere, so that it fails only what reaches it."""
    tree = Tree.of(top)
    paths = (Path(parent, name) for parent, folders, files in os.walk(top) for name in (*folders, *files))
    for link in [path for path in paths if path.is_symlink() and not tree.allows(path)]:
        link.unlink()
        link.symlink_to(top / _NOWHERE)
        gaps = [*gaps, (str(link), f"{tree.name(link)} is a link that leads outside the checkout")]
    return Tree(top, is_confined=True, gaps=tuple(gaps))


def _ask(folder: Path, *arguments: str) -> str:
    """Returns git's answer, or nothing if it has none."""
    find("--base", "git", package="git")
    try:
        return _git(folder, *arguments).removesuffix("\n")
    except InputError:
        return ""


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if not LOCAL_VARIABLES.fullmatch(name)}
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), "-C", str(folder), *arguments]
    ran = subprocess.run(command, env=inherited | variables, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if ran.returncode:
        raise InputError(
            f"git cannot read {folder}: {without_credentials(ran.stderr.decode(errors='replace').strip())}"
        )
    return os.fsdecode(ran.stdout)
