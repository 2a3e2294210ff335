"""Unfolds Dependencies and flows into plain objects and edges, with `$name` replaced by their arguments."""

import hashlib
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.graph.instructions import MAIN_FLOW, REPLICA_NAME, Dependency, Instructions, Template
from moorage.graph.model import Edge, Wait, barrier
from moorage.graph.names import Names
from moorage.graph.subgraphs import Subgraph, Vertex, subgraphs
from moorage.manifest.definition import DefinitionError, GroupKind, Json, Ref, blaming
from moorage.manifest.scope import placed

MAX_STEPS = 100_000  # objects, uses of flows and edges, over all replicas
MAX_DEPTH = 32

Args = Mapping[str, str]

MAX_LENGTH = 10_000  # of a value made by substitution, so that arguments passed along cannot double for ever

_PARAMETER = re.compile(r"\$(\$?)([0-9A-Za-z_]+)")
_SCRIPTS = frozenset({"command", "args", "script"})
_KEYED = frozenset({"data", "binaryData"})  # only their keys
_WHOLE = frozenset({"labels", "selector", "matchLabels", "matchExpressions", "nodeSelector", "env", "envFrom"})
_NAMES = frozenset({"name", "namespace", "hostname", "subdomain", "key", "image", "moorage.dev/depends-on"})


class Instance(NamedTuple):
    """A template and its arguments, or None if it stays as written. The body is made last, once within the limits."""

    template: Template
    args: Args | None

    def made(self) -> Template:
        if self.args is None:
            return self.template
        definition = self.template.definition
        with blaming(definition):
            return self.template._replace(
                definition=definition.with_body(_substituted_body(definition.body, self.args))
            )


class _Use(NamedTuple):
    flow: str
    args: Args  # these include the replica's name
    depth: int = 0
    destroying: bool = False


class _Arrival(NamedTuple):
    """One Dependency, from one instance of its parent. The parent is None at the top of a flow with no waits."""

    dependency: Dependency
    parent: Ref | None
    given: Args
    from_root: bool


@dataclass
class Part:
    """The objects and edges of one replica, or of the main graph."""

    objects: dict[Ref, Instance] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)
    uses: list[_Use] = field(default_factory=list)


def token(*parts: object) -> str:
    """A short word that is fit for any name, and the same for the same parts."""
    digest = hashlib.sha256(msgspec.json.encode(parts, order="sorted")).digest()
    return "".join("bcdfghjklmnpqrstvwxz"[byte % 20] for byte in digest[:8])


class Unfolding:
    """Unfolds the parts of one release, counting them all against the limits."""

    def __init__(self, instructions: Instructions, namespace: str, is_namespaced: Callable[[GroupKind], bool]) -> None:
        self._flows = instructions.flows
        keyed = [(placed(each.definition, namespace, is_namespaced).ref, each) for each in instructions.templates]
        self._templates = dict(keyed)
        self._subgraphs = subgraphs(instructions, self._templates, Names(self._templates, is_namespaced), namespace)
        self._members = {ref for subgraph in self._subgraphs.values() for ref in subgraph.members}
        self._met: set[Ref] = set()
        self._steps = 0
        # A second template of one object stays too, so that placing them compares the two.
        self.untouched = [each for ref, each in keyed if ref not in self._members or each is not self._templates[ref]]

    def construct(self, flow: str, replica: str, args: Args) -> Part:
        if flow not in self._flows:
            raise InputError(
                f"the release's replica {replica} is of the flow {flow}, which the sources no longer define; "
                "put the flow back, and scale it to 0 before removing it"
            )
        self._unfold(_Use(flow, self._flows[flow].bind(args) | {REPLICA_NAME: replica}), None, part := Part())
        return part

    def destruct(self, constructed: Part) -> Part:
        """The part that destroys a replica: the destruction edges of its flow, and of each flow that it uses."""
        part = Part()
        for use in constructed.uses:
            self._unfold(use._replace(destroying=True), None, part)
        return part

    def _unfold(self, use: _Use, start: Ref | None, part: Part) -> list[Ref]:
        """Adds one use of a flow to the part, and returns the nodes that it is made of."""
        if use.depth > MAX_DEPTH:
            message = f"flow {use.flow} is nested more than {MAX_DEPTH} deep, which is the limit"
            raise DefinitionError(message, self._flows[use.flow].ref)
        part.uses.append(use)
        subgraph = self._subgraphs[use.flow, "destruction" if use.destroying else "construction"]
        made: dict[Vertex, list[tuple[Ref | None, Args]]] = {subgraph.root: [(start, use.args)]}
        nodes = []
        for vertex, links in subgraph.into.items():
            arrivals = []
            for link in links:
                self._count(len(made[link.parent]))
                with blaming(link.dependency.source):
                    for parent, args in made[link.parent]:
                        passed = {name: _substituted(value, args) for name, value in link.dependency.args.items()}
                        arrivals.append(_Arrival(link.dependency, parent, passed, link.parent == subgraph.root))
            made[vertex] = []
            groups = self._instances(vertex, use, arrivals)
            for given, own in groups:
                if vertex.is_flow:
                    node = self._nested(vertex, use, given, own, part, one_of_several=len(groups) > 1)
                else:
                    node = self._object(vertex, use, given, subgraph, part)
                    # An object that an earlier use made cannot wait for the start of this one.
                    part.edges += _edges([each for each in own if not (each.from_root and node in self._met)], node)
                    self._met.add(node)
                made[vertex].append((node, {**use.args, **given}))
                nodes.append(node)
        return nodes

    def _instances(self, vertex: Vertex, use: _Use, arrivals: list[_Arrival]) -> list[tuple[Args, list[_Arrival]]]:
        """Groups arrivals into a vertex's instances. Arguments merge, but each name that they give is an instance."""
        merged = {name: value for arrival in reversed(arrivals) for name, value in arrival.given.items()}
        groups: dict[Hashable, tuple[Args, list[_Arrival]]] = {}
        for arrival in (arrival for arrival in arrivals if arrival.given):
            given = {**merged, **arrival.given}
            key = frozenset(given.items()) if vertex.is_flow else self._ref(vertex, {**use.args, **given})
            groups.setdefault(key, (given, []))[1].append(arrival)
        plain = [arrival for arrival in arrivals if not arrival.given]
        self._count(len(groups) * (1 + len(plain)) or 1)
        return [(given, own + plain) for given, own in groups.values()] or [({}, plain)]

    def _object(self, vertex: Vertex, use: _Use, given: Args, subgraph: Subgraph, part: Part) -> Ref:
        args, template = {**use.args, **given}, self._templates.get(vertex.ref)
        if use.destroying and vertex.ref in self._subgraphs[use.flow, "construction"].members and template:
            # The object is being removed, and a run that was cut short may have deleted it already.
            return barrier(f"{self._ref(vertex, args)} is leaving")
        as_written = (use.flow == MAIN_FLOW and not given) or (template is not None and vertex.ref not in self._members)
        ref = vertex.ref if as_written else self._ref(vertex, args)
        if template and vertex.ref in subgraph.members:
            part.objects.setdefault(ref, Instance(template, None if as_written else args))
        return ref

    def _nested(
        self, vertex: Vertex, outer: _Use, given: Args, arrivals: list[_Arrival], part: Part, *, one_of_several: bool
    ) -> Ref:
        flow = self._flows[vertex.ref.name]
        purpose = _substituted(vertex.use, {**outer.args, **given})
        # Arguments count only where nothing else tells uses apart, so that changing one renames nothing.
        name = token(outer.args[REPLICA_NAME], outer.destroying, flow.name, purpose, given if one_of_several else {})
        start, done = barrier(f"start of flow {flow.name} {name}"), barrier(f"flow {flow.name} {name}")
        waits = _edges(arrivals, start)
        use = _Use(flow.name, flow.bind(given) | {REPLICA_NAME: name}, outer.depth + 1)
        nodes = self._unfold(use, start if waits else None, part)
        part.edges += waits
        if waits:
            nodes.append(start)
        part.edges += (Edge(node, done, Wait.READY, "stands for it", True) for node in nodes)
        return done

    def _ref(self, vertex: Vertex, args: Args) -> Ref:
        ref, template = vertex.ref, self._templates.get(vertex.ref)
        with blaming(template.definition if template else ref):
            return Ref(ref.group, ref.kind, _substituted(ref.namespace, args), _substituted(ref.name, args))

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(
                f"the flows come to more than {MAX_STEPS:,} objects and edges, which is the limit; "
                "use fewer replicas or nested flows, or split the release"
            )


def _edges(arrivals: list[_Arrival], child: Ref) -> list[Edge]:
    return [
        Edge(parent, child, _wait(dependency, from_root), dependency.reason, True, dependency.percent)
        for dependency, parent, _, from_root in arrivals
        if parent
    ]


def _wait(dependency: Dependency, from_root: bool) -> Wait:
    if dependency.on_error and not from_root:
        return Wait.FAILED
    return Wait.READY if dependency.percent else Wait.EXISTS


def _substituted(text: str, args: Mapping[str, str]) -> str:
    """The text with each `$name` replaced. `$$name` stands for a plain `$name`."""
    if "$" not in text:
        return text

    def value(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if not escaped and name not in args:
            hint = did_you_mean(name, args) or f"; declare it, or write $${name} for the text itself"
            raise InputError(f"${name} is not a parameter here{hint}")
        return f"${name}" if escaped else args[name]

    result = _PARAMETER.sub(value, text)
    if len(result) > len(text) + MAX_LENGTH:
        raise InputError(f"arguments add more than {MAX_LENGTH:,} characters to one value, which is the limit")
    return result


def _substituted_body(body: Json, args: Mapping[str, str]) -> Json:
    """An object with the arguments in its names, labels, selectors, images, environment and data keys."""
    return {key: _field(key, value, args) for key, value in body.items()}


def _field(key: str, value: Any, args: Mapping[str, str]) -> Any:
    if key in _SCRIPTS:
        return value
    if key in _WHOLE:
        return _everywhere(value, args)
    if isinstance(value, dict):
        return (
            {_substituted(k, args): item for k, item in value.items()}
            if key in _KEYED
            else _substituted_body(value, args)
        )
    if isinstance(value, list):
        return [_field(key, item, args) for item in value]
    return _substituted(value, args) if isinstance(value, str) and (key in _NAMES or key.endswith("Name")) else value


def _everywhere(value: Any, args: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {_substituted(key, args): _everywhere(item, args) for key, item in value.items()}
    if isinstance(value, list):
        return [_everywhere(item, args) for item in value]
    return _substituted(value, args) if isinstance(value, str) else value
