"""One commit of a tenant's repository, through a git that may do nothing else."""

import asyncio
import base64
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from moorage.errors import InputError
from moorage.operator import limits
from moorage.operator.allowlist import shown
from moorage.sources.limits import MAX_RENDERER_MEMORY

_REF = re.compile(r"\w[\w./+@-]*")  # neither an option nor a refspec
_INHERITED = re.compile(r"PATH|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(https?|no)_proxy", re.IGNORECASE)
_CONFIG = {
    "http.followRedirects": "false",  # git would not ask the allow-list
    "fetch.unpackLimit": "1",  # one pack, which the limit on a file's size then bounds
    "maintenance.auto": "false",
}
_MAX_MESSAGE = 500


@dataclass(frozen=True)
class Login:
    username: bytes = field(repr=False)
    password: bytes = field(repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(self.username + b":" + self.password).decode()

    def hidden_in(self, text: bytes) -> bytes:
        return text.replace(self.basic.encode(), b"***").replace(self.password, b"***")


async def check_out(url: URL, ref: str, folder: Path, *, login: Login | None) -> str:
    """Fill the folder, without submodules, and return its tree's id. The repository is kept beside the folder."""
    if not _REF.fullmatch(ref):
        raise InputError(f"{ref!r} is not a branch, a tag or a commit id")
    git = _Git(folder, login, f"{shown(url)} at {ref}")
    await git.run("init", "--quiet", "--template=")
    await git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", str(url), ref)
    # A small pack can unfold into a huge tree.
    listing = await git.run("ls-tree", "-r", "-t", "--format=%(objectsize)", "FETCH_HEAD")
    if listing.count(b"\n") > limits.REPOSITORY_FILES:
        raise InputError(f"{git.what} has more than the limit of {limits.REPOSITORY_FILES:,} files")
    if sum(int(size) for size in listing.split() if size.isdigit()) > limits.REPOSITORY_BYTES:
        raise limits.too_large(git.what, limits.REPOSITORY_BYTES)
    await git.run("checkout", "--quiet", "--detach", "FETCH_HEAD")
    return (await git.run("rev-parse", "HEAD^{tree}")).decode().strip()


@dataclass(frozen=True)
class _Git:
    folder: Path
    login: Login | None
    what: str

    async def run(self, *arguments: str) -> bytes:
        if not (program := shutil.which("git")):
            raise InputError("a git source needs git, which is not on the operator's PATH")
        output, errors = self.folder.with_name("output"), self.folder.with_name("errors")
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            process = await asyncio.create_subprocess_exec(
                program,
                *arguments,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.folder,
                env=self._environment(),
                start_new_session=True,  # so that its helpers can be killed with it
            )
        try:
            _limit(process.pid)
            status = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if status:
            raise await asyncio.to_thread(self._failure, errors)
        return await asyncio.to_thread(output.read_bytes)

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

    def _failure(self, errors: Path) -> InputError:
        if any(file.stat().st_size >= limits.REPOSITORY_BYTES for file in self.folder.parent.rglob("*")):
            return limits.too_large(self.what, limits.REPOSITORY_BYTES)
        said = self.login.hidden_in(errors.read_bytes()) if self.login else errors.read_bytes()
        if b"could not read Username" in said:
            said = b"the server wants other credentials; see source.git.secretRef"
        return InputError(f"cannot fetch {self.what}: {said[:_MAX_MESSAGE].decode(errors='replace').strip()}")


def _limit(pid: int) -> None:
    if sys.platform == "linux":
        import resource

        sizes = {resource.RLIMIT_FSIZE: limits.REPOSITORY_BYTES, resource.RLIMIT_DATA: MAX_RENDERER_MEMORY}
        for kind, size in sizes.items():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or its limit is lower already
                resource.prlimit(pid, kind, (size, size))
