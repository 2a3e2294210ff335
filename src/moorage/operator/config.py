"""How one operator is set up."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Json
from moorage.manifest.selectors import parse_selector
from moorage.release.applyset import check_names
from moorage.release.record import digest_of
from moorage.sources.fetch.allowlist import parse_git_prefix, parse_prefix
from moorage.sources.limits import MIB

# How much one Install's source may take. Tenants share one process, so these are below the command line's.
FILE_BYTES = 16 * MIB
INDEX_BYTES = 64 * MIB  # the largest public index has 27 MB
REPOSITORY_BYTES = 128 * MIB
REPOSITORY_FILES = 50_000
REMOTES = 200
REDIRECTS = 5
FETCH_SECONDS = 60.0
RENDER_SECONDS = 30.0
READ_SECONDS = 300.0  # for all the releases of an Argo CD or Flux repository together

FIRST_RETRY, LONGEST_RETRY = 2.0, 300.0


def backoff(failures: int, first: float, longest: float) -> float:
    return min(first * 2.0 ** min(failures, 20), longest) * random.uniform(0.8, 1)


class Address(NamedTuple):
    """Where to listen. No host stands for every interface, and port 0 for any free one."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 1 << 16):
            raise InputError(f"cannot listen on {text!r}: write HOST:PORT, such as 127.0.0.1:8080")
        return cls(host.strip("[]"), int(port))


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str = "moorage-system"  # the operator's own, which holds the Lease and keys its entry in a status
    cluster: Cluster = field(default_factory=Cluster)
    selector: str = ""
    observe: bool = False
    allow_urls: Sequence[str] = ()
    allow_git: Sequence[str] = ()
    allow_notify: Sequence[str] = ()
    listen_hooks: str | None = None
    workers: int = 4
    timeout: float = 600

    def __post_init__(self) -> None:
        if not self.timeout:
            raise InputError("the timeout must be above zero")
        check_names(self.name, self.namespace)
        for prefix in (*self.allow_urls, *self.allow_notify):
            parse_prefix(prefix)
        for prefix in self.allow_git:
            parse_git_prefix(prefix)
        if self.hooks and self.observe:
            raise InputError("an operator with --observe may start no sync, so it takes no --listen-hooks")

    def cluster_as(self, account: str) -> Cluster:
        """The cluster as this account. The one empty group is never sent, but replaces the kubeconfig's as-groups."""
        return replace(self.cluster, impersonate=account, impersonate_groups=("",))

    @property
    def hooks(self) -> Address | None:
        return None if self.listen_hooks is None else Address.parse(self.listen_hooks)

    @property
    def shard(self) -> Json:
        return parse_selector(self.selector)

    @property
    def name(self) -> str:
        """The name of the operator's Lease, account and Deployment. Operators that share it are standbys."""
        requirements = sorted(map(digest_of, self.shard.get("matchExpressions", ())))
        suffix = f"-{digest_of(requirements)[:8]}" if requirements else ""
        return f"moorage-{'observer' if self.observe else 'operator'}{suffix}"
