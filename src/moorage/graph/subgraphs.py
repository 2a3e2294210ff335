"""Which Dependencies, and so which objects, make up each flow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.errors import InputError, did_you_mean
from moorage.graph.acyclic import arrange
from moorage.graph.instructions import MAIN_FLOW, Dependency, Flow, Instructions, Template
from moorage.graph.model import Edge, Node, Wait
from moorage.graph.names import Names
from moorage.manifest import kinds
from moorage.manifest.definition import Ref, blaming
from moorage.manifest.ordering import Prerequisite


class Vertex(NamedTuple):
    """An object or a flow, under its name before substitution. `use` tells two uses of it apart."""

    ref: Ref
    use: str = ""

    @property
    def is_flow(self) -> bool:
        return self.ref.group_kind == kinds.FLOW


class Link(NamedTuple):
    parent: Vertex
    child: Vertex
    dependency: Dependency


class Subgraph(NamedTuple):
    root: Vertex
    into: dict[Vertex, list[Link]]  # each vertex but the root, parents first
    members: frozenset[Ref]  # what the root reaches; any other vertex is only waited for


def subgraphs(
    instructions: Instructions, templates: Mapping[Ref, Template], names: Names, namespace: str
) -> dict[tuple[str, str], Subgraph]:
    """Each flow's "construction" and "destruction". DEFAULT constructs whatever belongs to no other flow."""
    links = [_link(dependency, instructions, names, namespace) for dependency in instructions.dependencies]
    out_of, into = defaultdict[Vertex, list[int]](list), defaultdict[Vertex, list[int]](list)
    for number, link in enumerate(links):
        out_of[link.parent].append(number)
        into[link.child].append(number)
    _refuse_undefined_children(links, templates)

    def belongs(link: Link, flow: Flow, role: str) -> bool:
        other = instructions.flows[link.parent.ref.name] if link.parent.is_flow and not link.parent.use else flow
        return flow.edge_role(link.dependency) == role and (other is flow or not other.edge_role(link.dependency))

    def reach(flow: Flow, role: str) -> tuple[set[int], set[Vertex]]:
        taken, reached, stack = set[int](), set[Vertex](), [_root(flow.name)]
        while stack:
            for number in out_of.get(stack.pop(), ()):
                if number not in taken and belongs(links[number], flow, role):
                    taken.add(number)
                    if links[number].child not in reached:
                        reached.add(links[number].child)
                        stack.append(links[number].child)
        if flow.construction or role == "destruction":  # labelled edges may also come from outside the flow
            taken |= {n for vertex in reached for n in into[vertex] if belongs(links[n], flow, role)}
        return taken, reached

    found, claimed = {}, set[int]()
    for flow in (each for each in instructions.flows.values() if each.name != MAIN_FLOW):
        for role in "construction", "destruction":
            taken, reached = reach(flow, role)
            claimed |= taken
            found[flow.name, role] = _subgraph(flow.name, [links[number] for number in sorted(taken)], reached)
    main = instructions.flows[MAIN_FLOW]
    rest = [link for n, link in enumerate(links) if n not in claimed and main.edge_role(link.dependency)]
    found[MAIN_FLOW, "construction"] = _subgraph(MAIN_FLOW, rest, (v for link in rest for v in link[:2]))
    _refuse_recursion(found, instructions)
    return found


def _root(flow: str) -> Vertex:
    return Vertex(Ref(*kinds.FLOW, "", flow))


def _link(dependency: Dependency, instructions: Instructions, names: Names, namespace: str) -> Link:
    def vertex(text: str) -> Vertex:
        kind, name, use = (*text.split("/", 2), "")[:3]
        if kind.lower() == "flow":
            return _root(instructions.flow(name).name)._replace(use=use)
        kind, _, group = kind.partition(".")
        home = dependency.source.ref.namespace or namespace
        return Vertex(names.resolve(Prerequisite(kind, name, group or None), home), use)

    with blaming(dependency.source):
        link = Link(vertex(dependency.parent), vertex(dependency.child), dependency)
        if link.child.is_flow:
            instructions.flows[link.child.ref.name].check_declared(dependency.args)
    return link


def _refuse_undefined_children(links: Sequence[Link], templates: Mapping[Ref, Template]) -> None:
    """Refuses an undefined object at the end of a path, which is a mistake. One between two others may exist."""
    parents = {link.parent for link in links}
    for _, child, dependency in links:
        if not (child.is_flow or child.ref in templates or child in parents):
            hint = did_you_mean(dependency.child, (f"{ref.kind.lower()}/{ref.name}" for ref in templates))
            with blaming(dependency.source):
                raise InputError(f"its child {dependency.child} is not defined{hint}")


def _subgraph(flow: str, links: Sequence[Link], reached: Iterable[Vertex]) -> Subgraph:
    root = _root(flow)
    into: dict[Vertex, list[Link]] = {vertex: [] for link in links for vertex in link[:2]}
    for link in links:
        into[link.child].append(link)
    ids = {vertex: vertex.ref._replace(name=f"{vertex.ref.name}/{vertex.use}".rstrip("/")) for vertex in into}
    edges = [Edge(ids[parent], ids[child], Wait.READY, each.reason) for parent, child, each in links if child != root]
    order = {node: rank for rank, node in enumerate(arrange([Node(ref) for ref in ids.values()], edges, ()).nodes)}
    vertices = sorted((vertex for vertex in into if vertex != root or into[root]), key=lambda v: order[ids[v]])
    return Subgraph(root, {vertex: into[vertex] for vertex in vertices}, frozenset(vertex.ref for vertex in reached))


def _refuse_recursion(found: Mapping[tuple[str, str], Subgraph], instructions: Instructions) -> None:
    uses = [
        Edge(vertex.ref, subgraph.root.ref, Wait.READY, "uses it")
        for subgraph in found.values()
        for vertex in subgraph.into
        if vertex.is_flow
    ]
    with blaming("a flow cannot use itself, even through others"):
        arrange([Node(_root(name).ref) for name in instructions.flows], uses, ())
