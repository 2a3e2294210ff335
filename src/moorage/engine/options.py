"""The keyword arguments of the public commands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from moorage.engine.events import Listener
from moorage.engine.results import ProjectResult, Result
from moorage.errors import InputError
from moorage.health.rules import HealthRule, check_rules
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Json

OnFailure = Literal["continue", "abort", "rollback"]
MAX_REVISIONS = 100  # their entries share the parent Secret
LONGEST_MESSAGE = 500  # every such entry may hold one


class ClusterOptions(TypedDict, total=False):
    """Each command's options, as a caller's type checker sees them. docs/library.md says what each does."""

    cluster: Cluster | None
    namespace: str | None
    timeout: float
    concurrency: int
    on_event: Listener | None


class _Selecting(ClusterOptions, total=False):
    only: Callable[[Json], bool] | None


class _Adopting(TypedDict, total=False):
    adopt: bool


class _Removing(_Adopting, total=False):
    prune_volumes: bool


class _Owning(_Removing, total=False):
    prune: bool
    allow_replace: bool


class StatusOptions(_Selecting, total=False):
    platform: str | None
    grant_privilege: bool
    config: Mapping[str, Mapping[str, str]]
    ignore_paths: Sequence[str]
    roll_on_config: bool
    health_rules: Sequence[HealthRule]


class PlanOptions(StatusOptions, _Owning, total=False):
    allow_empty: bool
    create_namespace: bool
    regenerate: Sequence[str] | Mapping[str, str]


class TestOptions(_Selecting, _Adopting, total=False):
    fail_after: float | None


class ImportOptions(ClusterOptions, _Adopting, total=False):
    confirm: Callable[[Result], bool] | None


class ExportOptions(ImportOptions, total=False):
    platform: str | None
    config: Mapping[str, Mapping[str, str]]


class _Deleting(TestOptions, _Removing, total=False):
    wait: bool
    keep_on_delete: bool


class _Deploying(_Deleting, _Owning, total=False):
    stable_for: float
    on_failure: OnFailure
    keep_revisions: int
    message: str


class DeleteOptions(_Deleting, ImportOptions, total=False):
    pass


class RollbackOptions(DeleteOptions, _Deploying, total=False):
    pass


class ApplyOptions(PlanOptions, RollbackOptions, total=False):
    pass


class ProjectImportOptions(ClusterOptions, _Adopting, total=False):
    confirm: Callable[[ProjectResult], bool] | None


class ProjectDeleteOptions(_Deleting, total=False):
    confirm: Callable[[ProjectResult], bool] | None


class ProjectRollbackOptions(ProjectDeleteOptions, _Deploying, total=False):
    pass


class ProjectApplyOptions(PlanOptions, ProjectRollbackOptions, total=False):
    pass


@dataclass(frozen=True, kw_only=True)
class Options:
    """All commands' options. Every command accepts them all, so that one mapping can serve several commands."""

    cluster: Cluster | None = None
    namespace: str | None = None
    timeout: float = 600
    wait: bool = True
    concurrency: int = 64
    prune: bool = True
    allow_empty: bool = False
    adopt: bool = False
    create_namespace: bool = False
    prune_volumes: bool = False
    keep_on_delete: bool = False
    allow_replace: bool = False
    ignore_paths: Sequence[str] = ()
    roll_on_config: bool = False
    regenerate: Sequence[str] | Mapping[str, str] = ()
    on_failure: OnFailure = "continue"
    only: Callable[[Json], bool] | None = None
    platform: str | None = "auto"
    grant_privilege: bool = False
    config: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    health_rules: Sequence[HealthRule] = ()
    fail_after: float | None = 120
    stable_for: float = 0
    keep_revisions: int = 10
    message: str = ""
    confirm: Callable[[Result], bool] | None = None
    on_event: Listener | None = None

    def __post_init__(self) -> None:
        for holds, rule in (
            (isinstance(self.cluster, Cluster | None), "cluster must be a moorage.Cluster, such as Cluster(path)"),
            (isinstance(self.timeout, int | float) and self.timeout > 0, "the timeout must be seconds, above zero"),
            (isinstance(self.stable_for, int | float) and self.stable_for >= 0, "stable_for must be seconds, or 0"),
            (self.concurrency > 0, "the concurrency must be at least 1"),
            (1 <= self.keep_revisions <= MAX_REVISIONS, f"between 1 and {MAX_REVISIONS} revisions can be kept"),
            (isinstance(self.message, str), "the message must be a string"),
            (len(str(self.message)) <= LONGEST_MESSAGE, f"the message may have at most {LONGEST_MESSAGE} characters"),
            (self.on_failure in ("continue", "abort", "rollback"), "on_failure must be continue, abort or rollback"),
            (not isinstance(self.ignore_paths, str), "ignore_paths must be a list of strings"),
            (not isinstance(self.regenerate, str), "regenerate must be a list of Secrets' names"),
        ):
            if not holds:
                raise InputError(rule)
        if self.stable_for and not self.wait:
            raise InputError("a run that does not wait cannot see its workloads stay ready; choose one or the other")
        if self.stable_for >= self.timeout:
            raise InputError(f"to stay ready for {self.stable_for:g} s takes a timeout longer than {self.timeout:g} s")
        check_rules(self.health_rules)
