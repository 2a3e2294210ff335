"""What a command asks of a project. The commands differ from each other only in their `Request`."""

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorage.engine.context import Context
from moorage.engine.plan.desired import Inputs, Verb
from moorage.engine.results import Command, Result
from moorage.kube.client import Client
from moorage.release.deployer import Deployer
from moorage.release.record import Record
from moorage.release.revision import Rollback
from moorage.sources.project.model import Project

File = str | os.PathLike[str]
Recall = Callable[[Context, Record], Awaitable[Inputs]]


class FlowRun(NamedTuple):
    name: str
    args: Mapping[str, str] = {}
    replicas: str | None = None  # a count, or a change such as "+1"


class Undo(NamedTuple):
    run: int | None  # the run to go back to; None undoes the last one


class Operator(NamedTuple):
    """The Install that a run is for, and the operator's own client, which may read every other Install."""

    deployer: Deployer
    client: Client
    namespaces: Collection[str] = ()  # where its releases are, also those that have left the file
    records: dict[tuple[str, str], Record] | None = None  # just read, by namespace and name; the first plan takes them
    on_read_again: Callable[[Project], Awaitable[None]] | None = None  # awaited before any newly read release runs
    on_set_aside: Callable[[Sequence[Result]], None] | None = None  # hears of those releases before the others run
    commit: str = ""  # of the Install's source


@dataclass(frozen=True)
class Request:
    """A rollback is the command "rollback" with the verb "apply", and `delete --dry-run` is "plan" with "delete"."""

    command: Command  # the name that the result shows; "plan" and "status" write nothing
    verb: Verb  # what the planner is to do
    recall: Recall | None = None  # gives a release's inputs from its record, in place of its sources
    flow: FlowRun | None = None
    saved_plan: File | None = None  # the run is refused if its plan differs from this one
    save_to: File | None = None
    hand_over: bool = False  # a repository's releases are then left to its controller
    prune_releases: bool = False  # the releases that have left the file are then deleted
    undo: Undo | None = None  # the run is a project's rollback, whose releases and revisions are yet to be found
    undoes: Rollback | None = None  # what that rollback has been found to undo
    operator: Operator | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)  # options that neither the file nor the caller can change

    @property
    def is_preview(self) -> bool:
        return self.command == "plan"

    @property
    def is_delete(self) -> bool:
        return self.verb in ("delete", "orphan")

    @property
    def gives_away(self) -> bool:
        """Whether the releases are left to another tool, which the user is asked about even if no object changes."""
        return self.command == "export" or self.hand_over

    @property
    def isolates(self) -> bool:
        """Whether a release that is refused holds back only what depends on it, as in the operator's projects."""
        return bool(self.operator and self.operator.deployer.path and not self.recall)

    @property
    def writes(self) -> bool:
        return self.command not in ("plan", "status")
