"""Running git for one commit of one repository. Git's own files are kept in a scratch folder, outside the checkout."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urljoin

from yarl import URL

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.fetch import ssh
from moorage.sources.fetch.allowlist import allowed_repository
from moorage.sources.fetch.policy import Policy
from moorage.sources.limits import too_large
from moorage.sources.process import started
from moorage.sources.urls import COMMIT, public_name, without_credentials

# These are the rules of `git check-ref-format --branch`, so a ref is neither an option nor a refspec.
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$")
_ON_DISK = re.compile(r"file://.*|[^:/]*(/.*)?", re.DOTALL)  # any other URL has a colon before its first slash
_INHERITED = re.compile(r"PATH|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(https?|no)_proxy", re.IGNORECASE)
# In a git hook, these point into the user's own repository.
LOCAL_VARIABLES = re.compile(
    "GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|PREFIX|(SHALLOW|GRAFT)_FILE|.*OBJECT_DIRECTOR.*)"
)
_CONFIG = {
    "http.followRedirects": "false",  # git would not ask the allow-list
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


class Git:
    """Git for one ref. For a submodule, `top_url` is the repository that the user named.

    The user's own settings apply only to what reaches the server, so that a commit gives everyone the same files.
    """

    def __init__(self, url: str, ref: str, policy: Policy, scratch: Path, top_url: str | None = None) -> None:
        if _NOT_IN_A_REF.search(ref):
            raise InputError(f"{public_name(ref)!r} is not a branch, a tag or a commit id")
        self.what, self._ref, self._policy, self._scratch = f"{public_name(url)} at {ref}", ref, policy, scratch
        self._url, self._top_url = self._allowed(url), top_url or url
        self._repository = scratch / "repository"
        self._is_named_by_server = top_url is not None and not _ON_DISK.fullmatch(top_url)
        if self._is_named_by_server and _ON_DISK.fullmatch(url):  # git itself refuses this only from 2.38
            raise InputError("a repository on a server may not have a local folder as its submodule")

    async def fetch(self) -> str:
        """Fetches the ref, and returns its commit."""
        await self._init()
        refspec = f"+{self._ref}"  # or a ref's own leading + would be lost
        try:
            await self._ask_server([*_FETCH, "--depth=1"], refspec)
        except InputError as error:
            # Not every server hands out a commit by its id, or part of a history, and none knows a shortened id.
            if "shallow" in str(error):
                await self._ask_server(_FETCH, refspec)
            elif COMMIT.fullmatch(self._ref) and re.search("remote ref|not our ref|unadvertised", str(error)):
                await self._ask_server(_FETCH, "refs/heads/*:refs/all/heads/*", "refs/tags/*:refs/all/*")
                return await self.id_of(f"{self._ref}^{{commit}}")
            else:
                raise
        return await self.id_of("FETCH_HEAD^{commit}")

    async def tags(self) -> list[str]:
        listing = (await self._ask_server(["ls-remote", "--tags", "--refs"])).decode(errors="replace")
        return re.findall(r"\trefs/tags/(.+)", listing)

    async def default_branch(self) -> str:
        """The branch that the server's HEAD stands for, or "" if it names none."""
        listing = (await self._ask_server(["ls-remote", "--symref"], "HEAD")).decode(errors="replace")
        return found[1] if (found := re.match(r"ref: refs/heads/(.+)\tHEAD\n", listing)) else ""

    async def is_at(self, commit: str) -> bool:
        """Whether the ref is still at this commit, which is far cheaper to ask than to fetch."""
        return commit == (await self.current_commit() or self._ref)

    async def current_commit(self) -> str | None:
        """The commit of the server's branch or tag, if it has one of that name."""
        ref = self._ref
        listing = (await self._ask_server(["ls-remote"], ref, f"{ref}^{{}}")).decode(errors="replace")
        ids = {line.partition("\t")[2]: line.partition("\t")[0] for line in listing.split("\n")}
        names = (
            f"{place}{ref}{peeled}" for place in ("", "refs/", "refs/tags/", "refs/heads/") for peeled in ("^{}", "")
        )
        return next(filter(None, map(ids.get, names)), None)

    async def pack(self, commit: str) -> bytes:
        """Returns the commit as a pack, without its history."""
        objects = await self.run("rev-list", "--objects", "--no-walk", commit)
        return await self.run("pack-objects", "--stdout", stdin=objects)

    async def unpack(self, pack: bytes, commit: str) -> None:
        """Takes the commit from a pack. Git names objects after their content, so an altered pack lacks some."""
        await self._init()
        await self.run("index-pack", "--stdin", stdin=pack)
        (self._repository / "shallow").write_text(f"{commit}\n")
        await self.run("rev-list", "--objects", "--quiet", commit)

    async def id_of(self, revision: str) -> str:
        found = (await self.run("cat-file", "--batch-check=%(objectname)", stdin=f"{revision}\n".encode())).split()
        if len(found) != 1:
            raise InputError(f"cannot fetch {self.what}: the repository has no such commit")
        return found[0].decode()

    async def run(
        self, *arguments: str, stdin: bytes = b"", as_user: bool = False, variables: Mapping[str, str] | None = None
    ) -> bytes:
        """Runs git confined, or else as the user's own runs, when it may ask at the terminal."""
        if not (program := shutil.which("git")):
            raise InputError(f"{self.what} needs git, which is not on PATH")
        env = self._users_environment() if as_user else self._confined_environment()
        env |= {"GIT_DIR": str(self._repository), **(variables or {})}
        cwd, most = (None, None) if as_user else (self._scratch, self._policy.repository_bytes)
        with started([program, *arguments], what="git", env=env, stdin=stdin, cwd=cwd, max_file_bytes=most) as child:
            status = await asyncio.to_thread(child.process.wait)
            if len(output := child.output()) > limits.MAX_BYTES:
                raise too_large(self.what, limits.MAX_BYTES)
            if status:
                raise await asyncio.to_thread(self._failure, child.errors())
            return output

    async def _init(self) -> None:
        shutil.rmtree(self._repository, ignore_errors=True)  # what a damaged pack or another commit left
        await self.run("init", "--quiet", "--bare", "--template=")

    async def _ask_server(self, command: Sequence[str], *refs: str) -> bytes:
        """Runs a command on the URL. A confined git follows no redirect itself, so its trace tells where one leads."""
        if self._is_confined_ssh:
            if not self._policy.ssh_key:
                raise CredentialsError(f"cannot fetch {self.what}: SSH needs a Secret with identity and known_hosts")
            with ssh.git_variables(self._policy.ssh_key) as variables:
                return await self.run(*command, "--", self._url, *refs, variables=variables)
        trace = self._scratch / "trace"
        for _ in range(self._policy.redirects + 1):
            trace.write_bytes(b"")
            try:
                return await self.run(*command, "--", self._url, *refs, as_user=self._policy.as_user)
            except InputError:
                if not (
                    moved := re.search(
                        r"(?im)Recv header: location: *(\S+)/info/refs(\?\S*)?$", trace.read_text("latin-1")
                    )
                ):
                    raise
            try:
                self._url = self._allowed(urljoin(f"{self._url}/info/refs", moved[1]))
            except ValueError:
                raise InputError(f"cannot fetch {self.what}: it redirects to a URL that is not valid") from None
        raise InputError(f"cannot fetch {self.what}: more than {self._policy.redirects} redirects")

    def _allowed(self, url: str) -> str:
        prefixes = self._policy.allow_git
        return url if prefixes is None else allowed_repository(url, prefixes)

    @property
    def _is_confined_ssh(self) -> bool:
        return not self._policy.as_user and ssh.is_ssh(self._url)

    def _users_environment(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if not LOCAL_VARIABLES.fullmatch(name)}
        if self._is_named_by_server:
            variables["GIT_PROTOCOL_FROM_USER"] = "0"  # git then keeps to the protocols that it knows to be safe
        return variables | {"LANGUAGE": "en"}  # git tells why it failed in words alone

    def _confined_environment(self) -> dict[str, str]:
        config = dict(_CONFIG)
        if login := self._policy.login:  # it is not among the arguments, which anyone may read
            config[f"http.{URL(self._top_url).origin()}/.extraHeader"] = f"Authorization: {login.basic}"
        variables = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        for index, (key, value) in enumerate(config.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables | {
            "GIT_CONFIG_COUNT": str(len(config)),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "http:https",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_TRACE_CURL": str(self._scratch / "trace"),
            "GIT_TRACE_CURL_NO_DATA": "1",
            "HOME": str(self._scratch),
        }

    def _failure(self, said: str) -> InputError:
        if any(file.lstat().st_size >= self._policy.repository_bytes for file in self._repository.rglob("*")):
            return too_large(self.what, self._policy.repository_bytes)
        if self._is_confined_ssh and (cause := ssh.refusal_in(said)):
            return CredentialsError(f"cannot fetch {self.what}: {cause}")
        if "could not read Username" in said:
            return CredentialsError(f"cannot fetch {self.what}: the server wants other credentials")
        if login := self._policy.login:
            said = said.replace(login.basic.split()[1], "***").replace(login.password.decode(errors="replace"), "***")
        return InputError(f"cannot fetch {self.what}: {without_credentials(said)[:_MAX_MESSAGE]}")
