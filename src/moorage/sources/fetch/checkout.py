"""A commit's files in a folder, with its submodules at their commits."""

import asyncio
import os
import re
import shutil
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.sources.fetch import cache, semver
from moorage.sources.fetch.git import Git
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import Fetched, Pin, Repository
from moorage.sources.limits import too_large

_MAX_SUBMODULES = 1000
_NOWHERE = "a submodule that could not be fetched"


class _Submodule(NamedTuple):
    folder: Path
    url: str  # empty if .gitmodules has none
    commit: str


async def check_out(remote: Repository, pin: Pin | None, policy: Policy, scratch: Path) -> Fetched:
    """Fetches the commit and all its submodules.

    A submodule that cannot be fetched may lie where nothing reads, so it does not fail the whole. It becomes a link to
    nowhere, which fails whatever does reach into it, and `Fetched.unfetched` holds the cause.
    """
    deadline, folder = time.monotonic() + policy.fetch_seconds, scratch / "files"
    checkout = _Checkout(policy, is_cached=policy.caches(is_pinned=pin is not None))
    unfetched: dict[Path, Exception] = {}
    folder.mkdir(parents=True)
    git = Git(remote.url, pin.commit if pin else await _ref_of(remote, policy, scratch), policy, scratch)
    commit, tree = await checkout.add(git, remote.url, folder, pin.commit if pin else None)
    for _ in range(_MAX_SUBMODULES + 1):
        if not checkout.submodules:
            return Fetched(replace(remote.asked, commit=commit), folder=folder, tree=tree, unfetched=unfetched)
        each = checkout.submodules.popleft()
        if os.path.realpath(each.folder) != str(each.folder) or not each.folder.is_dir():
            raise InputError(f"{git.what} has a submodule and another file at {each.folder.relative_to(folder)}")
        seconds = (deadline - time.monotonic()) / 2  # so that a silent server leaves time for the others
        try:
            if not each.url:
                raise InputError(".gitmodules gives no URL for it")
            async with asyncio.timeout(seconds):
                await checkout.add(
                    Git(each.url, each.commit, policy, scratch, remote.url), each.url, each.folder, each.commit
                )
        except (InputError, TimeoutError) as error:
            unfetched[each.folder] = type(error)(str(error) or f"it did not arrive within {seconds:.0f} s")
            shutil.rmtree(each.folder)
            each.folder.symlink_to(_NOWHERE)
    raise InputError(f"{git.what} has more than the limit of {_MAX_SUBMODULES:,} submodules")


async def _ref_of(remote: Repository, policy: Policy, scratch: Path) -> str:
    if not (remote.ref and remote.is_range):
        return remote.ref or "HEAD"
    if not (tag := semver.newest_tag(await Git(remote.url, "HEAD", policy, scratch).tags(), remote.ref)):
        raise InputError(f"{remote.asked.source} has no tag that matches {remote.ref}")
    return f"refs/tags/{tag}"


class _Checkout:
    """The commits of one source, which share the policy's limits on size."""

    def __init__(self, policy: Policy, *, is_cached: bool) -> None:
        self._policy, self._is_cached, self._files, self._bytes = policy, is_cached, 0, 0
        self.submodules = deque[_Submodule]()  # those that are still to be fetched

    async def add(self, git: Git, url: str, folder: Path, pinned: str | None) -> tuple[str, str]:
        """Writes a commit's files into the folder, and returns the ids of the commit and of its tree."""
        commit = await self._commit(git, pinned)
        tree = await git.id_of(f"{commit}^{{tree}}")
        listing = await git.run("ls-tree", "-r", "-t", "--long", "-z", tree)  # a small pack can unfold into a huge tree
        if (files := self._files + listing.count(b"\0")) > self._policy.repository_files:
            raise InputError(f"{git.what} has more than the limit of {self._policy.repository_files:,} files")
        size = self._bytes + sum(map(int, re.findall(rb"(?:^|\0)\d+ blob \w+ +(\d+)\t", listing)))
        if size > self._policy.repository_bytes:
            raise too_large(git.what, self._policy.repository_bytes)
        await git.run(f"--work-tree={folder}", "read-tree", "--reset", "-u", tree)
        self._files, self._bytes = files, size
        if links := re.findall(rb"(?:^|\0)160000 commit (\w+) +-\t([^\0]+)", listing):
            urls = await _submodule_urls(git, tree)
            for at, path in links:
                written = os.fsdecode(urls.get(path, b""))
                self.submodules.append(_Submodule(folder / os.fsdecode(path), submodule_url(url, written), at.decode()))
        return commit, tree

    async def _commit(self, git: Git, pinned: str | None) -> str:
        if pinned and self._is_cached and (pack := cache.load(Pin("git", "", commit=pinned))) is not None:
            with suppress(InputError):  # the pack is damaged
                await git.unpack(pack, pinned)
                return pinned
        commit = await git.fetch()
        if self._is_cached:
            with suppress(InputError):  # the commit is too large for the cache
                cache.store(Pin("git", "", commit=commit), await git.pack(commit))
        return commit


async def _submodule_urls(git: Git, tree: str) -> dict[bytes, bytes]:
    """Returns each submodule's URL by its path."""
    try:
        listing = await git.run("config", "--no-includes", f"--blob={tree}:.gitmodules", "--null", "--list")
    except InputError:  # the file is missing or broken, which each submodule then reports
        return {}
    settings = {key: value for key, _, value in (entry.partition(b"\n") for entry in listing.split(b"\0"))}
    paths = {key.removesuffix(b".path"): value for key, value in settings.items() if key.endswith(b".path")}
    return {path: settings.get(section + b".url", b"") for section, path in paths.items()}


def submodule_url(parent: str, url: str) -> str:
    """Resolves a URL such as `../lib.git` against the parent repository's, as git does."""
    if not url.startswith(("./", "../")):
        return url
    parent, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            separator = "/" if "/" in parent else ":"  # as in git@example.com:shop.git
            parent = parent.rpartition(separator)[0]
    return f"{parent}{separator}{url}" if parent else url
