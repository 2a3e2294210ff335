"""What a run reports. No secret value is in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

import msgspec

from moorage.graph.model import Edge, Graph
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.manifest.paths import Field, show_field
from moorage.messages import Message

Command = Literal["apply", "plan", "status", "delete", "rollback", "run", "test", "import", "export", "health"]


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    UNCHANGED = "unchanged"
    DELETE = "delete"
    KEEP = "keep"

    @property
    def writes(self) -> bool:
        return self not in (Action.UNCHANGED, Action.KEEP)


@dataclass(frozen=True, slots=True)
class Change:
    """One field that differs. `before` is None for a field to be added, and `after` for one to be removed."""

    path: str  # such as spec.template.spec.containers[name=web].image; empty for a whole new object
    before: Any
    after: Any
    manager: str = ""  # who last set the live value, unless that was moorage


class Outcome(msgspec.Struct, frozen=True):  # copied at every step, which a Struct does thirty times faster
    """Where one object stands. Times are seconds since the run began."""

    ref: Ref
    api_version: str
    state: State
    reason: str = ""
    action: Action | None = None
    settled: bool = False  # nothing is left to do or to mend, which includes a skip or a failure that was allowed for
    origin: str = ""  # file:line
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    details: tuple[str, ...] = ()  # the pod or event that holds it up, and a failed container's last log lines
    blocked_by: Ref | None = None  # for a skipped object, the failure behind it
    released_by: Edge | None = None  # the last of its prerequisites to hold, traced through barriers
    started: float | None = None
    written: float | None = None
    finished: float | None = None
    rules: tuple[Any, ...] = ()  # of a role that changes, as defined: a changed verb means little without its resources
    keeps_pods: bool = False  # a workload that changes is paused, updates `OnDelete` or has no replicas
    hook: tuple[str, ...] = ()  # the moments at which a hook runs, such as pre-install
    temporary: bool = False  # the object is a hook that is deleted once it has succeeded
    earlier_runs: tuple["Outcome", ...] = ()  # of an object that had several turns, such as a pre- and post-hook

    @property
    def runs(self) -> tuple["Outcome", ...]:
        """An outcome for each time that the object was started, in order."""
        return self.earlier_runs if self.started is None else (*self.earlier_runs, self)


@dataclass(frozen=True)
class Result:
    command: Command
    objects: tuple[Outcome, ...] = field(repr=False)  # asyncio.run takes the repr of what it returns
    release: str = ""
    namespace: str = ""
    revision: int | None = None
    notes: tuple[str, ...] = ()  # what the platform and the config changed
    warnings: tuple[Message, ...] = ()
    error: str = ""  # what ended the run early, if no single object is to blame
    interrupted: bool = False
    rolled_back_to: int | None = None
    digest: str = ""  # of the definitions and settings
    seconds: float = 0.0
    graph: Graph | None = field(default=None, repr=False)
    server: str = ""  # the address of the cluster
    chart_notes: str = ""  # the charts' NOTES.txt, after a successful install or upgrade
    context: str = ""  # the kubeconfig's name for the cluster, in a project's run
    base: str = ""  # from `diff_base`: the start of the id of the commit that it compares with
    release_name: str = ""  # on the cluster, which in a repository may differ from `release`
    controller: Ref | None = None  # the Application, Kustomization or HelmRelease that will act, if moorage will not
    incomplete: bool = False  # some or all of the release could not be compared, so more may change than is shown
    pruned: bool = False  # the run is to delete the release, which has left the file or which a rollback undoes
    needs: tuple[str, ...] = ()  # the releases of its project that it waits for

    @property
    def ok(self) -> bool:
        """Whether the cluster reached the state. A plan is ok unless the server would refuse a part of it."""
        ended_early = bool(self.error) or self.interrupted
        return not ended_early and (self.command == "plan" or all(o.settled for o in self.objects))

    @property
    def changed(self) -> bool:
        """Whether any object was, or in a plan would be, written. A pruned release counts in any case."""
        on_purpose = (State.SKIPPED, True)
        writes = (o.action and o.action.writes and (o.state, o.settled) != on_purpose for o in self.objects)
        return self.pruned or any(writes)

    @property
    def critical_path(self) -> tuple[Outcome, ...]:
        """The chain of waits that ended last, from its start. A hook that ran twice may be in it twice."""
        unused = {o.ref: o.runs for o in self.objects}
        path: list[Outcome] = []
        runs = [run for each in unused.values() for run in each]
        step = max(runs, key=lambda o: self.seconds if o.finished is None else o.finished, default=None)
        while step:
            path.append(step)
            unused[step.ref] = tuple(run for run in unused[step.ref] if run is not step)
            runs = list(unused.get(step.released_by.parent, ())) if step.released_by else []
            step = next((run for run in reversed(runs) if (run.started or 0) <= (step.started or 0)), None)
        return tuple(reversed(path))


@dataclass(frozen=True)
class ProjectResult:
    """A result for each release and cluster: stage by stage, and in the order of the file."""

    command: Command
    releases: tuple[Result, ...] = field(repr=False)
    env: str = ""
    warnings: tuple[Message, ...] = ()  # the warnings that are about no single release
    seconds: float = 0.0
    graphs: Mapping[str, Graph] = field(default_factory=dict, repr=False)  # by context, each over all its releases
    standalone: bool = False  # from `diff_base`: it is about one release, outside any project

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.releases)

    @property
    def changed(self) -> bool:
        return any(each.changed for each in self.releases)

    @property
    def incomplete(self) -> bool:
        return any(each.incomplete for each in self.releases)

    @property
    def interrupted(self) -> bool:
        return any(each.interrupted for each in self.releases)


@dataclass(frozen=True)
class Value:
    """A scalar, an empty mapping or an empty list among a chart's values."""

    field: Field  # its keys and list positions
    value: Any
    origin: str  # the file:line, the flag, or the key of the Secret or ConfigMap that set it
    is_default: bool = False  # the chart itself set it
    is_hidden: bool = False  # `value` is only a mask
    is_removed: bool = False  # a null at `origin` has removed the chart's default

    @property
    def path(self) -> str:
        return show_field(self.field)


@dataclass(frozen=True)
class ChartValues:
    chart: str
    values: tuple[Value, ...]


@dataclass(frozen=True)
class ReleaseValues:
    release: str
    charts: tuple[ChartValues, ...]
    warnings: tuple[Message, ...] = ()
