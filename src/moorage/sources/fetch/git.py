"""One commit of an untrusted repository, through a git that may do nothing else."""

import asyncio
import base64
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.fetch.process import started
from moorage.sources.fetch.urls import public_name
from moorage.sources.limits import too_large

_REF = re.compile(r"\w[\w./+@-]*")  # neither an option nor a refspec
_INHERITED = re.compile(r"PATH|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(https?|no)_proxy", re.IGNORECASE)
_CONFIG = {
    "http.followRedirects": "false",  # git would not ask an allow-list
    "fetch.unpackLimit": "1",  # one pack, which the limit on a file's size then bounds
    "maintenance.auto": "false",
}
_MAX_MESSAGE = 500


class CredentialsError(InputError):
    """The server wants a login, or another one."""


@dataclass(frozen=True)
class Login:
    username: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(self.username + b":" + self.password).decode()


async def check_out(url: str, ref: str, folder: Path, *, login: Login | None, max_bytes: int, max_files: int) -> str:
    """Fill the folder, without submodules, and return its tree's id. The repository is kept beside the folder."""
    if not _REF.fullmatch(ref):
        raise InputError(f"{public_name(ref)!r} is not a branch, a tag or a commit id")
    git = _Git(folder, login, f"{public_name(url)} at {ref}", max_bytes)
    await git.run("init", "--quiet", "--template=")
    await git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", url, ref)
    # A small pack can unfold into a huge tree.
    listing = await git.run("ls-tree", "-r", "-t", "--format=%(objectsize)", "FETCH_HEAD")
    if listing.count(b"\n") > max_files:
        raise InputError(f"{git.what} has more than the limit of {max_files:,} files")
    if sum(int(size) for size in listing.split() if size.isdigit()) > max_bytes:
        raise too_large(git.what, max_bytes)
    await git.run("checkout", "--quiet", "--detach", "FETCH_HEAD")
    return (await git.run("rev-parse", "HEAD^{tree}")).decode().strip()


@dataclass(frozen=True)
class _Git:
    folder: Path
    login: Login | None
    what: str
    max_bytes: int

    async def run(self, *arguments: str) -> bytes:
        if not (program := shutil.which("git")):
            raise InputError("a git source needs git, which is not on PATH")
        command, env = [program, *arguments], self._environment()
        with started(command, what="git", env=env, cwd=self.folder, max_file_bytes=self.max_bytes) as child:
            if await asyncio.to_thread(child.process.wait):
                raise await asyncio.to_thread(self._failure, child.errors())
            return child.output()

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
            "GIT_DIR": str(self.folder.with_name("repository")),
            "GIT_WORK_TREE": str(self.folder),
            "HOME": str(self.folder.parent),
        }

    def _failure(self, said: str) -> InputError:
        if any(file.stat().st_size >= self.max_bytes for file in self.folder.parent.rglob("*")):
            return too_large(self.what, self.max_bytes)
        if "could not read Username" in said:
            return CredentialsError(f"cannot fetch {self.what}: the server wants other credentials")
        for secret in (self.login.basic, self.login.password.decode(errors="replace")) if self.login else ():
            said = said.replace(secret, "***")
        said = re.sub(r"https?://\S*[^\s':]", lambda url: public_name(url[0]), said)
        return InputError(f"cannot fetch {self.what}: {said[:_MAX_MESSAGE]}")
