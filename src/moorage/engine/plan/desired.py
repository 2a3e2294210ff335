"""The desired state: what a command asks for, resolved against the kinds that are served and against the record."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from moorage.engine.options import Options
from moorage.engine.plan.model import HelmImport, PhaseName, Successor
from moorage.engine.plan.objects import desired_objects
from moorage.engine.plan.resources import Resources, scopes
from moorage.engine.plan.siblings import Share
from moorage.engine.ssa.request import Desired
from moorage.errors import InputError, attributed_to
from moorage.graph import traverse
from moorage.graph.build import Part, build, build_together, hooks
from moorage.graph.bundle import Bundle, Replica, expand
from moorage.graph.model import Graph
from moorage.graph.releases import split
from moorage.kube.discovery import Discovery
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, GroupKind, Json, Ref
from moorage.manifest.gitops import Controller
from moorage.manifest.manifest import Manifest
from moorage.manifest.policy import Operation
from moorage.release.applyset import Release
from moorage.release.deployer import Deployer
from moorage.release.record import Fingerprint, Member, Record, Settings, digest_of

# "plan" is an apply whose creates and deletes are all checked by the server, and "orphan" a delete of the record alone.
Verb = Literal["apply", "plan", "status", "delete", "orphan", "test", "import"]

_DELETE_HOOKS = (PhaseName.PRE_DELETE, PhaseName.POST_DELETE)
_COMMIT = re.compile("[0-9a-f]{40}|(sha256:)?[0-9a-f]{64}")  # an artifact's digest stands in for one


def charts_in(source: str) -> list[str]:
    """Return the charts that a revision's source names, without its commits."""
    return [part for part in source.split(", ") if part and not _COMMIT.fullmatch(part)]


@dataclass(frozen=True)
class Inputs:
    """Configured definitions, from the sources or from a revision."""

    manifest: Manifest = field(default_factory=Manifest)
    settings: Settings = field(default_factory=Settings)
    replicas: tuple[Replica, ...] = ()
    leaving: tuple[Replica, ...] = ()
    notes: tuple[str, ...] = ()
    only: Callable[[Json], bool] | None = None
    empty_sources: tuple[str, ...] = ()
    flow: str = ""  # only this flow's replicas are acted on
    rollback_to: int | None = None  # 0 goes back to before the first revision
    deletes: bool = False  # the release is deleted, in a run that applies the others
    hooks: bool = True  # whether a delete runs its hooks
    is_previewed: bool = False  # a delete's plan is shown, so it has to look at all that the delete would reach
    helm: HelmImport | None = None
    successor: Successor | None = None  # the tool that an orphaned release is left to
    commits: tuple[str, ...] = ()  # for the history alone: one that changes no object makes no revision
    resumes: bool = False  # a revision of the same content that did not succeed is tried again, under its own number
    fingerprint: Fingerprint | None = None  # identifies the sources that gave exactly this manifest

    def expand(
        self, discovery: Discovery, namespace: str, *, with_tests: bool = False, siblings: Sequence[Definition] = ()
    ) -> Bundle:
        """Expand the manifest's flows and place its objects in namespaces. `siblings` holds other releases' CRDs."""
        is_namespaced = scopes(discovery, (*siblings, *self.manifest.definitions))
        return expand(
            self.manifest,
            namespace=namespace,
            is_namespaced=is_namespaced,
            replicas=self.replicas,
            leaving=self.leaving,
            with_tests=with_tests,
        )


def to_write(verb: Verb, inputs: Inputs, bundle: Bundle) -> Sequence[Definition]:
    """The definitions that the command may send. For a delete, those are only its hooks."""
    if verb not in ("delete", "orphan"):
        return bundle.definitions
    moments = _DELETE_HOOKS if inputs.hooks and not inputs.only else ()
    return [
        d for d in bundle.definitions if (hook := bundle.policies[d.ref].hook) and hook.moments.intersection(moments)
    ]


@dataclass(frozen=True)
class Control:
    """How Argo CD or Flux has deployed a release. Its plan says what that controller will do, and is never executed."""

    kind: type[Controller]
    listed: Set[Ref]  # the controller's inventory
    written: Mapping[Ref, Json]  # the definitions that it last applied, if it keeps them apart from the objects
    reinstalls: bool = False


@dataclass(frozen=True)
class InProject:
    """A release's place in its project, and what it shares with the project's other releases."""

    name: str = ""  # the `release` of its nodes; empty if the command knows of no other release
    label: str = ""  # the project's label, which the record is to have
    deployer: Deployer | None = None  # the deployer that the record is to name
    flags: str = ""  # the flags that a command needs to reach the release again, such as " -e prod"
    needs: tuple[str, ...] = ()
    share: Share = field(default_factory=Share)
    graph: Graph | None = None  # its part of the graph of the whole run
    control: Control | None = None


@dataclass(frozen=True)
class DesiredState:
    verb: Verb
    release: Release
    options: Options
    record: Record
    inputs: Inputs
    bundle: Bundle
    resources: Resources
    live_crds: Mapping[GroupKind, Json] = field(default_factory=dict)
    project: InProject = field(default_factory=InProject)

    @property
    def is_delete(self) -> bool:
        return self.verb in ("delete", "orphan")

    @cached_property
    def objects(self) -> Mapping[Ref, Desired]:
        return desired_objects(self.bundle, self.resources, self.live_crds, self.inputs.settings, self.release.id)

    @cached_property
    def digest(self) -> str:
        if self.is_delete or self.verb == "test":
            return self.record.latest.digest if self.record.latest else ""
        objects = [desired.digest for ref, desired in self.objects.items() if ref not in self.bundle.transient]
        instructions = [d.body for d in self.inputs.manifest.definitions if d.ref.group == kinds.INSTRUCTIONS]
        return digest_of([objects, instructions, self.inputs.settings, self.inputs.replicas])

    @property
    def source(self) -> str:
        return ", ".join(map(str, (*self.inputs.manifest.charts, *self.inputs.commits)))

    @cached_property
    def operation(self) -> Operation | None:
        """What kind of revision this makes, or None if it makes none."""
        latest = self.record.latest
        if self.verb == "delete":
            return "delete" if latest and not self.inputs.only else None
        if self.verb in ("status", "orphan", "test"):
            return None
        if self.inputs.helm:
            return "upgrade" if self.inputs.helm.number else None
        if self.inputs.rollback_to is not None:
            return "rollback"
        before, now = charts_in(latest.source if latest else ""), charts_in(self.source)
        is_same_chart = not (before and now) or before == now
        is_deployed = latest and latest.result == "deployed" and latest.operation != "delete"
        if latest and is_deployed and latest.digest == self.digest and is_same_chart:
            # Running a flow records all the definitions, but applies only its own.
            was_flow = latest.operation.startswith("run ") and not self.inputs.flow
            if not (was_flow and any(map(self._is_unapplied, self.objects.values()))):
                return None
        return "upgrade" if self.record.is_installed else "install"

    @property
    def revision(self) -> int:
        """The number of the latest revision once the command has run."""
        if not self.operation or self._is_retry:
            return self.record.latest.number if self.record.latest else 0
        return self.inputs.helm.number if self.inputs.helm else self.record.next_number

    @property
    def _is_retry(self) -> bool:
        latest, inputs = self.record.latest, self.inputs
        if not (inputs.resumes and latest and latest.result in ("pending", "failed", "interrupted")):
            return False
        operation = f"run {inputs.flow}" if inputs.flow else self.operation
        return (latest.digest, latest.operation) == (self.digest, operation)

    @cached_property
    def graphs(self) -> Mapping[PhaseName, Graph]:
        """The graph of each phase that writes objects."""
        if self.is_delete:
            # The first hooks of a delete that was cut short have run, and what they need may be gone.
            is_resumed = self.record.latest and self.record.latest.operation == "delete"
            names = (PhaseName.POST_DELETE,) if is_resumed else _DELETE_HOOKS
            return self._hook_graphs(names if self.objects else ())
        if self.verb == "test":
            return self._hook_graphs([PhaseName.TEST])
        if self.inputs.helm:  # no hook runs, and nothing waits
            nodes = {ref: node for ref, node in build(self.bundle, None).nodes.items() if node.definition}
            return {PhaseName.APPLY: Graph(nodes, ())}
        main = self.project.graph or build_together({"": self.part})
        return {PhaseName.APPLY: main, **self._hook_graphs([PhaseName.FAIL] if self.operation else [])}

    def with_graph(self, graph: Graph) -> "DesiredState":
        state = replace(self, project=replace(self.project, graph=graph))
        vars(state).update({name: vars(self)[name] for name in vars(self).keys() & {"objects", "digest"}})  # costly
        return state

    @property
    def part(self) -> Part:
        operation = None if self.inputs.flow else self.operation
        return Part(self.bundle, operation, self.options.wait, self.project.needs, self.project.share.borrowed)

    @cached_property
    def chosen(self) -> Mapping[PhaseName, Mapping[Ref, Desired]]:
        """The objects that each writing phase acts on."""
        chosen = {}
        for name, graph in self.graphs.items():
            refs = [node.definition.ref for node in graph.nodes.values() if node.definition]
            if name is PhaseName.APPLY:  # each release sets its own labels on a shared Namespace
                refs[:0] = sorted(ref for ref in self.project.share.borrowed if ref.group_kind == kinds.NAMESPACE)
            selected = refs if name.is_hooks else self._selected(refs, graph)
            chosen[name] = {ref: self.objects[ref] for ref in selected}
        return chosen

    @property
    def main(self) -> Mapping[Ref, Desired]:
        return self.chosen.get(PhaseName.APPLY, {})

    @cached_property
    def proven(self) -> int:
        """The last revision whose adoptions stand. An object that was adopted later is not the release's to delete."""
        good = self.record.last_good()
        if self.inputs.rollback_to is not None:
            return self.inputs.rollback_to
        return good.number if good else 0

    @cached_property
    def dropped(self) -> Sequence[Member]:
        """The members that are no longer defined, before any selection."""
        members = self.record.inventory.values()
        if self.verb not in ("apply", "plan"):
            return list(members) if self.is_delete else []
        dropped = [
            member for member in members if member.ref not in self.objects and member.ref not in self.bundle.tests
        ]
        scaled_away = self._used_by([replica.name for replica in self.inputs.leaving])

        def is_pruned(member: Member) -> bool:
            if member.ref in self.project.share.moving:
                return True
            return self.options.prune and (not self.inputs.flow or member.ref in scaled_away)

        # A member that only a failed revision adopted is always let go, or this revision would seem to prove it.
        return [
            member
            for member in dropped
            if is_pruned(member) or (member.adopted > self.proven and not (member.moved and self.project.name))
        ]

    def _hook_graphs(self, names: Iterable[PhaseName]) -> dict[PhaseName, Graph]:
        moments = {moment for policy in self.bundle.policies.values() if policy.hook for moment in policy.hook.moments}
        return {name: hooks(self.bundle, name) for name in names if name in moments}

    def _selected(self, refs: Iterable[Ref], graph: Graph) -> Iterable[Ref]:
        inputs = self.inputs
        if inputs.flow:
            names = [r.name for r in inputs.replicas if r.flow == inputs.flow] + [r.name for r in inputs.leaving]
            refs = filter(traverse.with_ancestors(graph, self._used_by(names)).__contains__, refs)
        return [ref for ref in refs if not inputs.only or inputs.only(self.objects[ref].body)]

    def _used_by(self, replicas: Collection[str]) -> set[Ref]:
        return {ref for name in replicas for ref in self.bundle.of_replica.get(name, ())}

    def _is_unapplied(self, desired: Desired) -> bool:
        member = self.record.inventory.get(desired.ref)
        return not desired.policy.hook and not (member and member.digest.startswith(desired.digest))


def in_one_graph(states: Sequence[DesiredState]) -> Sequence[DesiredState]:
    """Return the states, each with its part of the graph that is inferred over all of them."""
    applying = [each for each in states if each.verb in ("apply", "plan", "status")]
    if not (states[0].project.name and applying):
        return states
    parts = {}
    for state in applying:
        with attributed_to(state.project.name):
            parts[state.project.name] = state.part
    graphs = split(graph_of(parts), list(parts))
    return [each if each.is_delete else each.with_graph(graphs[each.project.name]) for each in states]


def graph_of(parts: Mapping[str, Part]) -> Graph:
    """The graph of these releases. An error is attributed to those that cannot be put in order even alone."""
    try:
        return build_together(parts)
    except InputError as error:
        causes = {}
        for name, part in parts.items():
            try:
                build_together({name: part})
            except InputError as own:
                causes[name] = str(own)
        error.by_release = causes
        raise
