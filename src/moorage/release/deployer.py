"""Who deploys a release: a project in one environment, an Install, or people by hand."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

import msgspec

_HOST = r"\[[^]]*\]|[^/:@]*"
_URL = re.compile(rf"[\w+]+://(?:.*@)??(?P<host>{_HOST})(?::\d*)?(?:/(?P<path>.*))?")  # a password may hold a slash
_SCP = re.compile(rf"(?:[^/]*@)?(?P<host>{_HOST}):(?P<path>.*)")  # as in git@example.com:acme/shop
# Some hosts spell a repository differently for SSH and for HTTPS: GitHub, GitLab, Azure DevOps and Bitbucket Server.
_HOST_PREFIX = re.compile(r"^(www|ssh|altssh)\.")
_PATH_PARTS = re.compile(r"^(v3|scm)/|(?<=/)_git/")


class Deployer(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """With neither a `path` nor an `install`, it stands for commands that name the release by hand."""

    project: str = ""  # the name under the key `project` of the project's file
    repositories: tuple[str, ...] | None = None  # the checkout's remotes, `origin` first; None outside git
    path: str = ""  # of the project's file, from the root of its repository
    env: str = ""
    install: str = ""  # as namespace/name
    taken_from: str = ""  # the Install that lost the release to --adopt, and must not take it back
    tentative: bool = False  # it has found the release there, and none of its runs has succeeded yet

    @property
    def is_by_hand(self) -> bool:
        return not (self.path or self.install)

    def is_same_environment(self, other: "Deployer") -> bool:
        """Whether `other`, who asks now, is the project and environment that this stored one names."""
        return self.env == other.env and self.is_same_project(other)

    def is_same_project(self, other: "Deployer") -> bool:
        """Whether `other`, who asks now, is the project that this stored one names, in whichever environment."""
        if self.project and other.project:
            return self.project == other.project
        if self.repositories:
            theirs = other.repositories or ("",)
            is_shared = self.repositories[0] in theirs or theirs[0] in self.repositories
            return is_shared and self.path == other.path
        if self.project or other.install:
            return False
        if self.repositories is None or other.repositories is None:  # outside git, only the file's name is known
            return PurePosixPath(self.path).name == PurePosixPath(other.path).name
        return self.path == other.path

    def __str__(self) -> str:
        if self.install:
            return f"Install {self.install}"
        where = f"{self.repositories[0]}//{self.path}" if self.repositories else self.path
        project = f"project {self.project or where}"
        return f"environment {self.env} of {project}" if self.env else project


def repository_of(url: str) -> str:
    """A git URL as its host and path, which are the same for every way to spell it. No credentials remain."""
    parts = _URL.fullmatch(url.strip()) or _SCP.fullmatch(url.strip())
    host, path = (parts["host"], parts["path"] or "") if parts else ("", url)
    path = unquote(re.split("[?#]", path)[0]).lower().strip("/").removesuffix(".git").rstrip("/")
    return f"{_HOST_PREFIX.sub('', host.lower())}/{_PATH_PARTS.sub('', path)}"
