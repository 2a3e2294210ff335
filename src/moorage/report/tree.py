"""The dependency graph as trees of text, and the part of it around one object."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from moorage.errors import InputError, did_you_mean
from moorage.graph.model import Edge, Graph, Node
from moorage.graph.traverse import with_ancestors, with_descendants
from moorage.manifest.definition import Ref
from moorage.report.lines import BLANK, Line, Span
from moorage.report.words import counted

Neighbours = dict[Ref, list[tuple[Ref, Edge]]]

DEEPEST = 16  # levels of a tree; with no limit, a chain's indentation grows with the square of its length


def outsiders(graph: Graph) -> dict[Ref, str]:
    """Where each object is that the graph waits for and does not define.

    One that no release defines has the release of something that waits for it.
    """
    own = {node.release for node in graph.nodes.values() if node.definition}
    return {
        ref: f"in release {node.release}" if node.release and node.release not in own else "outside the release"
        for ref, node in graph.nodes.items()
        if node.external
    }


def labels(graph: Graph) -> dict[Ref, str]:
    names = {ref: f"[{ref.name}]" if node.is_barrier else str(ref) for ref, node in graph.nodes.items()}
    return names | {ref: f"{ref} ({where})" for ref, where in outsiders(graph).items()}


def explain(edge: Edge) -> str:
    """What the edge asks of its parent, and why."""
    share = f"{edge.percent}% " if edge.percent < 100 else ""
    return f"{share}{edge.wait}: {edge.reason}"


def find(graph: Graph, text: str) -> list[Ref]:
    """The objects that KIND/NAME or KIND/NAMESPACE/NAME means, in any case."""
    spellings: dict[str, list[Ref]] = defaultdict(list)
    for ref in graph.nodes:
        spellings[f"{ref.kind}/{ref.name}".lower()].append(ref)
        if ref.namespace:
            spellings[f"{ref.kind}/{ref.namespace}/{ref.name}".lower()].append(ref)
    if text.lower() not in spellings:
        named = [each for each in spellings if each.partition("/")[2] == text.lower().rpartition("/")[2]]
        hint = f"; did you mean {' or '.join(named)}?" if named else did_you_mean(text.lower(), spellings)
        raise InputError(f"--why: the sources hold no KIND/NAME like {text}{hint}")
    return spellings[text.lower()]


def around(graph: Graph, chosen: Sequence[Ref]) -> Graph:
    """These objects, all that they wait on, and all that waits on them."""
    before, after = with_ancestors(graph, chosen), with_descendants(graph, chosen)
    edges = tuple(edge for edge in graph.edges if edge.child in before or edge.parent in after)
    dropped = tuple(edge for edge in graph.dropped if edge.parent in chosen or edge.child in chosen)
    refs = {*chosen, *(end for edge in (*edges, *dropped) for end in (edge.parent, edge.child))}
    nodes = {ref: node for ref, node in graph.nodes.items() if ref in refs}
    narrowed, known = Graph(nodes, edges, dropped), outsiders(graph)
    # The nodes that showed an object to be no sibling's may just have been left out.
    mistaken = (ref for ref, where in outsiders(narrowed).items() if where != known[ref])
    return replace(narrowed, nodes=nodes | {ref: replace(nodes[ref], release="") for ref in mistaken})


def tree_lines(graph: Graph) -> Iterator[Line]:
    """The graph as trees, with those that wait for an object below it."""
    parents, children = _neighbours(graph)
    names, unfolded = labels(graph), set[Ref]()
    for ref, node in graph.nodes.items():
        if not parents[ref]:
            yield (names[ref], "bold"), _release(node)
            yield from _branches(graph, names, ref, children, unfolded)
    yield from _dropped_lines(graph)
    objects = sum(not node.is_barrier for node in graph.nodes.values())
    releases = {node.release for node in graph.nodes.values() if node.release}
    within = f" in {counted(len(releases), 'release')}" if releases else ""
    totals = f"{counted(objects, 'object')}{within}, {counted(len(graph.edges), 'edge')}."
    yield from (BLANK, (totals, (" Each object waits for the one it hangs from." if graph.edges else "", "dim")))


def why_lines(graph: Graph, chosen: Sequence[Ref]) -> Iterator[Line]:
    parents, children = _neighbours(graph)
    names = labels(graph)
    for index, ref in enumerate(chosen):
        name = (names[ref], "bold")
        if index:
            yield BLANK
        yield name, _release(graph.nodes[ref]), " waits for:" if parents[ref] else " waits for nothing."
        yield from _branches(graph, names, ref, parents, set())
        yield BLANK
        yield ("These wait for ", name, ":") if children[ref] else ("Nothing waits for ", name, ".")
        yield from _branches(graph, names, ref, children, set())
    yield from _dropped_lines(graph)


def _release(node: Node) -> Span:
    return f" (release {node.release})" if node.release and node.definition else "", "cyan"


def _neighbours(graph: Graph) -> tuple[Neighbours, Neighbours]:
    parents: Neighbours = defaultdict(list)
    children: Neighbours = defaultdict(list)
    for edge in graph.edges:
        parents[edge.child].append((edge.parent, edge))
        children[edge.parent].append((edge.child, edge))
    return parents, children


def _branches(
    graph: Graph, names: dict[Ref, str], root: Ref, neighbours: Neighbours, unfolded: set[Ref]
) -> Iterator[Line]:
    """The tree below `root`. An object is unfolded only once, and one that is too deep starts again at the margin."""
    put_off: dict[Ref, None] = {}

    def below(parent: Ref, stem: str, depth: int) -> Iterator[Line]:
        for place, (ref, edge) in enumerate(neighbours[parent], 1):
            is_last, is_new = place == len(neighbours[parent]), ref not in unfolded
            unfolded.add(ref)
            if is_new and depth == DEEPEST and neighbours[ref]:
                put_off[ref] = None
            where = " (see below)" if ref in put_off else " (see above)" if neighbours[ref] and not is_new else ""
            fork = stem + ("└─ " if is_last else "├─ ")
            yield (fork, "dim"), names[ref], _release(graph.nodes[ref]), (f"{where}  {explain(edge)}", "dim")
            if not where:
                yield from below(ref, stem + ("   " if is_last else "│  "), depth + 1)

    yield from below(root, "", 1)
    while put_off:
        ref, _ = put_off.popitem()
        yield (names[ref], "bold"), _release(graph.nodes[ref]), (" (continued)", "dim")
        yield from below(ref, "", 1)


def _dropped_lines(graph: Graph) -> Iterator[Line]:
    if graph.dropped:
        yield from (BLANK, (("Dropped, because each would close a cycle:", "yellow"),))
    for edge in graph.dropped:
        yield f"  {edge.child} after {edge.parent}", (f"  {explain(edge)}", "dim")
