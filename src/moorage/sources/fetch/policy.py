"""What a fetch may reach, use and take. The defaults are the command line's, and the operator narrows them."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from moorage.sources import limits


@dataclass(frozen=True, repr=False)
class Login:
    username: bytes
    password: bytes

    @property
    def basic(self) -> str:
        """The login as the value of an Authorization header."""
        return f"Basic {base64.b64encode(self.username + b':' + self.password).decode()}"


@dataclass(frozen=True, repr=False)
class SshKey:
    """The texts of a private key's file and of a known_hosts file."""

    identity: str
    known_hosts: str


@dataclass(frozen=True, kw_only=True)
class Policy:
    allow_urls: Sequence[str] | None = None  # None allows everything
    allow_git: Sequence[str] | None = None
    root: Path | None = None  # the folder in which a lock or a CA file must lie

    as_user: bool = True  # whether this process's Helm, Docker, .netrc, git and ssh settings apply
    login: Login | None = None  # for the server that the remote source names, and no other
    ssh_key: SshKey | None = None  # for a confined git, and only for the servers in its known_hosts
    age_key: str = field(default="", repr=False)  # the only key for SOPS, unless `as_user` is set
    cache: Literal["nothing", "pinned", "everything"] = "pinned"

    needs_keys: bool = True  # otherwise a SOPS file whose key is missing is read with stand-ins for its values
    is_comparison: bool = False  # nothing is decrypted, and what charts generate has stand-ins too

    redirects: int = 10
    file_bytes: int = field(default_factory=lambda: limits.MAX_BYTES)
    index_bytes: int = limits.MAX_BYTES
    repository_bytes: int = limits.MAX_REPOSITORY_BYTES  # with its submodules
    repository_files: int = limits.MAX_REPOSITORY_FILES
    download_seconds: float = field(default_factory=lambda: limits.DOWNLOAD_SECONDS)  # for one file
    fetch_seconds: float = limits.FETCH_SECONDS  # for one remote source
    max_remotes: int | None = None  # for one fetcher
    total_bytes: int | None = None  # for one fetcher

    def caches(self, *, is_pinned: bool) -> bool:
        """Whether a source goes through the disk cache. Only a pin can find it there again."""
        return self.cache == "everything" or (self.cache == "pinned" and is_pinned)
