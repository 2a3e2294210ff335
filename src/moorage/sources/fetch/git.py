"""One commit of a repository, without its submodules. Git's own files are kept beside the folder that it fills."""

import asyncio
import base64
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.limits import too_large
from moorage.sources.process import started
from moorage.sources.urls import public_name, without_credentials

_REF = re.compile(r"\w[\w./+@-]*")  # neither an option nor a refspec
_COMMIT = re.compile("[0-9a-f]{7,40}")
_INHERITED = re.compile(r"PATH|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(https?|no)_proxy", re.IGNORECASE)
# In a git hook, these point into the user's own repository.
_LOCAL = re.compile(
    "GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|PREFIX|(SHALLOW|GRAFT)_FILE|.*OBJECT_DIRECTOR.*)"
)
_CONFIG = {
    "http.followRedirects": "false",  # git would not ask an allow-list
    "fetch.unpackLimit": "1",  # one pack, which the limit on a file's size then bounds
}
_FETCH = (
    *("-c", "maintenance.auto=false"),
    *("-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={limits.DOWNLOAD_SECONDS:.0f}"),  # or it waits for ever
    *("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"),
)
_MAX_MESSAGE = 500


class CredentialsError(InputError):
    """The server wants a login, or another one."""


class Ids(NamedTuple):
    commit: str
    tree: str


@dataclass(frozen=True)
class Login:
    username: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(self.username + b":" + self.password).decode()


async def check_out(url: str, ref: str, folder: Path, *, login: Login | None, max_bytes: int, max_files: int) -> Ids:
    """For a tenant, through a git that may do nothing else."""
    git = _Git(folder, _described(url, ref), login, max_bytes, max_files)
    await git.init()
    await git.run(*_FETCH, "--depth=1", "--", url, ref)
    return await git.check_out("FETCH_HEAD")


async def is_at(url: str, ref: str, commit: str, folder: Path, *, login: Login | None) -> bool:
    """Whether a tenant's ref is still at the commit that was checked out there, which is far cheaper than a fetch."""
    listing = await _Git(folder, _described(url, ref), login).run("ls-remote", "--", url, ref, f"{ref}^{{}}")
    ids = {line.partition("\t")[2]: line.partition("\t")[0] for line in listing.decode(errors="replace").splitlines()}
    names = (f"{place}{ref}{peeled}" for place in ("", "refs/", "refs/tags/", "refs/heads/") for peeled in ("^{}", ""))
    return commit == ref or commit == next(filter(None, map(ids.get, names)), None)


async def check_out_as_user(url: str, ref: str, folder: Path) -> Ids:
    """The user's settings, logins and ssh apply to the fetch alone, so that a commit gives everyone the same files."""
    git = _Git(folder, _described(url, ref))
    own = {name: value for name, value in os.environ.items() if not _LOCAL.fullmatch(name)}
    await git.init()
    try:
        await git.run(*_FETCH, "--depth=1", "--", url, ref, variables=own)
    except InputError as error:
        # Not every server hands out a commit by its id, or part of a history, and none knows a shortened id.
        if "shallow" in str(error):
            await git.run(*_FETCH, "--", url, ref, variables=own)
        elif _COMMIT.fullmatch(ref) and re.search("remote ref|not our ref|unadvertised", str(error)):
            await git.run(*_FETCH, "--", url, "refs/heads/*:refs/all/heads/*", "refs/tags/*:refs/all/*", variables=own)
            return await git.check_out(ref)
        else:
            raise
    return await git.check_out("FETCH_HEAD")


async def pack(commit: str, folder: Path) -> bytes:
    """The commit that was checked out there, without its history."""
    git = _Git(folder, commit)
    return await git.run("pack-objects", "--stdout", stdin=await git.run("rev-list", "--objects", "--no-walk", commit))


async def unpack(pack: bytes, commit: str, folder: Path) -> Ids:
    """Git names each object after its content, so a pack that yields this commit's files is unaltered."""
    git = _Git(folder, commit)
    await git.init()
    await git.run("index-pack", "--stdin", stdin=pack)
    (folder.with_name("repository") / "shallow").write_text(f"{commit}\n")
    return await git.check_out(commit)


def _described(url: str, ref: str) -> str:
    if not _REF.fullmatch(ref):
        raise InputError(f"{public_name(ref)!r} is not a branch, a tag or a commit id")
    return f"{public_name(url)} at {ref}"


@dataclass(frozen=True)
class _Git:
    folder: Path
    what: str
    login: Login | None = None
    max_bytes: int = limits.MAX_REPOSITORY_BYTES
    max_files: int = limits.MAX_REPOSITORY_FILES

    async def init(self) -> None:
        shutil.rmtree(self.folder.with_name("repository"), ignore_errors=True)  # what a damaged pack left
        await self.run("init", "--quiet", "--template=")

    async def check_out(self, revision: str) -> Ids:
        names = f"{revision}^{{commit}}\n{revision}^{{tree}}\n".encode()
        found = (await self.run("cat-file", "--batch-check=%(objectname)", stdin=names)).decode().split()
        if len(found) != 2:
            raise InputError(f"cannot fetch {self.what}: the repository has no such commit")
        ids = Ids(*found)
        # A small pack can unfold into a huge tree.
        listing = await self.run("ls-tree", "-r", "-t", "--format=%(objectsize)", ids.tree)
        if listing.count(b"\n") > self.max_files:
            raise InputError(f"{self.what} has more than the limit of {self.max_files:,} files")
        if sum(int(size) for size in listing.split() if size.isdigit()) > self.max_bytes:
            raise too_large(self.what, self.max_bytes)
        await self.run("read-tree", "--reset", "-u", ids.tree)
        return ids

    async def run(self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] | None = None) -> bytes:
        """With the user's `variables` git runs as the user's own does, and may ask at the terminal."""
        if not (program := shutil.which("git")):
            raise InputError(f"{self.what} needs git, which is not on PATH")
        env = {**(variables or self._environment()), "GIT_DIR": str(self.folder.with_name("repository"))}
        cwd, most = (None, None) if variables else (self.folder, self.max_bytes)
        with started([program, *arguments], what="git", env=env, stdin=stdin, cwd=cwd, max_file_bytes=most) as child:
            status = await asyncio.to_thread(child.process.wait)
            if len(output := child.output()) > limits.MAX_BYTES:
                raise too_large(self.what, limits.MAX_BYTES)
            if status:
                raise await asyncio.to_thread(self._failure, child.errors())
            return output

    def _environment(self) -> dict[str, str]:
        """The credentials travel here, since anyone may read a process's arguments."""
        config = _CONFIG | ({"http.extraHeader": f"Authorization: Basic {self.login.basic}"} if self.login else {})
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        for index, (key, value) in enumerate(config.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables | {
            "GIT_CONFIG_COUNT": str(len(config)),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "http:https",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_WORK_TREE": str(self.folder),
            "HOME": str(self.folder.parent),
        }

    def _failure(self, said: str) -> InputError:
        if any(file.lstat().st_size >= self.max_bytes for file in self.folder.parent.rglob("*")):
            return too_large(self.what, self.max_bytes)
        if "could not read Username" in said:
            return CredentialsError(f"cannot fetch {self.what}: the server wants other credentials")
        for secret in (self.login.basic, self.login.password.decode(errors="replace")) if self.login else ():
            said = said.replace(secret, "***")
        return InputError(f"cannot fetch {self.what}: {without_credentials(said)[:_MAX_MESSAGE]}")
