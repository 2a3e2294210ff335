"""The plan: frozen data that survives a round trip through JSON. It holds Secrets' values, so it is never shown."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from moorage.engine.results import Action, Change, Outcome
from moorage.engine.ssa.ownership import Ownership, is_terminating
from moorage.engine.ssa.request import Desired
from moorage.engine.ssa.takeover import Takeover
from moorage.graph.bundle import Replica
from moorage.graph.model import Edge, Graph, Node
from moorage.health.judge import judge
from moorage.health.rules import HealthRule
from moorage.health.state import Health, State
from moorage.kube.discovery import Resource
from moorage.kube.refusals import Refusal
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, labels_of
from moorage.messages import Message
from moorage.release.applyset import PART_OF, Release
from moorage.release.deployer import Deployer
from moorage.release.record import Content, Member
from moorage.release.revision import ChartVersion, Revision


class Resize(NamedTuple):
    """A claim that is to grow in place."""

    claim: str
    size: str


class Step(Struct, frozen=True):
    """What to do about one defined object."""

    desired: Desired
    action: Action
    live: Json | None = None  # as the plan saw it
    ownership: Ownership = Ownership.OWNED
    member: Member | None = None  # its entry in the inventory, if it conforms as it is
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: Refusal | None = None  # why the server refused the object's read or dry-run
    is_new: bool = False  # the refused dry-run was a create
    deferred: bool = False  # to be checked again once its prerequisites hold
    takeover: Takeover | None = None
    resizes: tuple[Resize, ...] = ()  # before a StatefulSet is replaced
    orphans: bool = False  # it is replaced around its running pods

    @property
    def ref(self) -> Ref:
        return self.desired.ref

    @property
    def lacks_label(self) -> bool:
        """Whether the release's label has come off an object that is never updated, as when a move was undone."""
        is_left = self.desired.policy.write == "if-absent" and self.action is Action.UNCHANGED
        return bool(is_left and self.ownership is Ownership.OWNED and self.live and PART_OF not in labels_of(self.live))


class Keep(Struct, frozen=True):
    """Why an object is not deleted."""

    reason: str
    let_go: bool = False  # the object leaves the inventory
    unlabel: bool = False  # the release's label comes off the object
    giver: str = ""  # the id of a release whose label it gets back instead
    taker: str = ""  # the release that it moves to in this run; until that has succeeded, nothing is let go
    may_move: bool = False  # it stays in the inventory only until a sibling has taken it
    is_remembered: bool = False  # the record outlasts a delete, so that a later run can take or remove the object


class Deletion(Struct, frozen=True):
    """A member that the release is done with. With neither `live` nor `refusal`, the plan did not find it."""

    member: Member
    live: Json | None = None
    keep: Keep | None = None
    refusal: Refusal | None = None  # why the server refused the object's read or dry-run

    @property
    def ref(self) -> Ref:
        return self.member.ref

    @property
    def is_due(self) -> bool:
        """Whether the cluster or the inventory has to change."""
        return not self.keep or self.keep.let_go


class Awaited(Struct, frozen=True):
    """An object outside the release that some write waits for."""

    node: Ref  # as the user named it
    ref: Ref
    resource: Resource


class Problem(Struct, frozen=True):
    """A reason not to start a phase."""

    ref: Ref
    message: str
    is_forbidden: bool = False  # the account is at fault, and not the input


class PhaseName(StrEnum):
    """The phases, in order. Each runs only if those before it succeeded, and FAIL only if one did not."""

    CLEAR = "clear"  # deletes what is in the way of APPLY
    APPLY = "apply"
    PRE_DELETE = "pre-delete"
    PRUNE = "prune"
    POST_DELETE = "post-delete"
    CLEAN_UP = "clean-up"  # deletes the delete hooks, and the Namespaces that they needed
    TEST = "test"
    FAIL = "fail"

    @property
    def is_hooks(self) -> bool:
        return self in (PhaseName.PRE_DELETE, PhaseName.POST_DELETE, PhaseName.FAIL)


class Phase(Struct, frozen=True):
    """A graph, and what to do at its nodes. A node with nothing to do is passed over."""

    name: PhaseName
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    dropped_edges: tuple[Edge, ...] = ()
    steps: tuple[Step, ...] = ()
    awaited: tuple[Awaited, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    outcomes: tuple[Outcome, ...] = ()  # where its objects stand before it runs
    problems: tuple[Problem, ...] = ()

    @property
    def graph(self) -> Graph:
        return Graph({node.id: node for node in self.nodes}, self.edges, self.dropped_edges)


class HealthCheck(Struct, frozen=True):
    """Judges a live object's health, with the release's rules and what is known of the cluster."""

    rules: tuple[HealthRule, ...] = ()
    lazy_classes: frozenset[str] | None = frozenset()  # the WaitForFirstConsumer StorageClasses; None if unknown
    served_crds: frozenset[str] = frozenset()

    def __call__(self, desired: Desired | None, live: Json, percent: int = 100) -> Health:
        if desired and desired.ref.group_kind == kinds.CRD and "status" not in live and not is_terminating(live):
            served = desired.ref.name in self.served_crds
            return Health(State.READY) if served else Health(State.PROGRESSING, "not served yet")
        return judge(
            live,
            declares_status=desired.declares_status if desired else True,
            rules=self.rules,
            ready_when=desired.policy.ready_when if desired else None,
            percent=percent,
            lazy_classes=_EveryClass() if self.lazy_classes is None else self.lazy_classes,
            until_exit=bool(desired and desired.policy.hook),
        )


class _EveryClass:
    def __contains__(self, _: object) -> bool:
        return True


class HelmImport(Struct, frozen=True):
    """What comes with the latest revision of a Helm release."""

    number: int  # Helm's number for the revision; 0 if the release has been taken over already
    earlier: tuple[tuple[Revision, Content], ...]
    to_forget: tuple[Json, ...]  # Helm's Secrets, without their data
    values: str  # the release's values, which are saved before Helm's Secrets are deleted


class Marked(NamedTuple):
    ref: Ref
    metadata: Json  # the labels and annotations to add


class Created(NamedTuple):
    """One of a controller's own objects."""

    body: Json
    manager: str
    rank: int  # lower ranks are created first
    if_absent: bool


class Successor(Struct, frozen=True):
    """The tool that a release is left to, and what it needs to go on."""

    name: str
    manager: str
    records: tuple[Json, ...] = ()  # Helm's Secrets
    marked: tuple[Marked, ...] = ()
    objects: tuple[Created, ...] = ()  # in order; all releases of a hand-over have the same


class Plan(Struct, frozen=True, kw_only=True):
    release: Release
    based_on: str  # the resourceVersion of the record
    phases: tuple[Phase, ...]
    health: HealthCheck
    is_read_only: bool  # executing the plan cannot write, so it needs no lock
    new_namespace: Json | None  # the release's Namespace, if it has to be created for the lock and the record

    operation: str  # the operation of the revision that the plan makes; empty if it makes none
    revision: int  # the number of the latest revision once the plan has run
    digest: str
    source: str
    charts: tuple[ChartVersion, ...] = ()
    content: Content | None  # None if the record holds it already
    replicas: tuple[Replica, ...]
    leaving: tuple[Replica, ...]
    is_whole: bool  # no selection narrows it
    is_partial: bool  # a selection leaves out objects that have never worked, so it is nothing to roll back to
    erases_record: bool
    keeps_passwords: bool  # a delete leaves claims behind that only the release's generated values open
    marked: tuple[Desired, ...]  # the objects whose keep markers the inventory has to note, or to forget
    proven: int  # the revision up to which adoptions stand
    helm: HelmImport | None
    successor: Successor | None = None

    project: str  # the label that its record is to have
    deployer: Deployer | None  # the deployer that its record is to name
    flags: str  # the flags that a command needs to reach the release again
    needs: tuple[str, ...]  # the releases of the same run that this one waits for
    inherited: tuple[Member, ...]  # the members that move here from a sibling, or are shared with one

    notes: tuple[str, ...]
    chart_notes: str  # shown once the run has succeeded
    warnings: tuple[Message, ...]

    def phase(self, name: PhaseName) -> Phase | None:
        return next((phase for phase in self.phases if phase.name is name), None)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of the release's own objects, and of the hooks that run among them."""
        return main.steps if (main := self.phase(PhaseName.APPLY)) else ()

    @property
    def deletions(self) -> tuple[Deletion, ...]:
        return tuple(deletion for phase in self.phases for deletion in phase.deletions)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """The outcomes that people review. Hooks with a phase of their own appear only when that phase begins."""
        shown = sorted((p for p in self.phases if not p.name.is_hooks), key=lambda p: p.name is not PhaseName.APPLY)
        return tuple(outcome for phase in shown for outcome in phase.outcomes)
