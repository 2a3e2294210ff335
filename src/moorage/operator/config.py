"""How one operator is set up."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Json
from moorage.manifest.selectors import parse_selector
from moorage.release.applyset import check_names
from moorage.release.record import digest_of
from moorage.sources.fetch.allowlist import parse_prefix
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


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str = "moorage-system"  # the operator's own, which holds the Lease and keys its entry in a status
    cluster: Cluster = field(default_factory=Cluster)
    selector: str = ""
    observe: bool = False
    allow_urls: Sequence[str] = ()
    allow_git: Sequence[str] = ()
    allow_notify: Sequence[str] = ()
    workers: int = 4
    timeout: float = 600

    def __post_init__(self) -> None:
        if not self.timeout:
            raise InputError("the timeout must be above zero")
        check_names(self.name, self.namespace)
        for prefix in (*self.allow_urls, *self.allow_git, *self.allow_notify):
            parse_prefix(prefix)

    def cluster_as(self, account: str) -> Cluster:
        """The cluster as this account. The one empty group is never sent, but replaces the kubeconfig's as-groups."""
        return replace(self.cluster, impersonate=account, impersonate_groups=("",))

    @property
    def shard(self) -> Json:
        return parse_selector(self.selector)

    @property
    def name(self) -> str:
        """The name of the operator's Lease, account and Deployment. Operators that share it are standbys."""
        requirements = sorted(map(digest_of, self.shard.get("matchExpressions", ())))
        suffix = f"-{digest_of(requirements)[:8]}" if requirements else ""
        return f"moorage-{'observer' if self.observe else 'operator'}{suffix}"
