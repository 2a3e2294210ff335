"""Who deploys a release: a project in one environment, an Install, or people by hand."""

from pathlib import PurePosixPath

import msgspec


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
