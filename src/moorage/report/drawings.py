"""The dependency graph for other programs. An arrow runs from a prerequisite to what waits for it."""

import re
from collections.abc import Callable

from moorage.graph.model import Edge, Graph
from moorage.manifest.definition import Ref
from moorage.report.document import present, to_json
from moorage.report.lines import printable
from moorage.report.tree import explain, label


def as_json(graph: Graph) -> str:
    def identity(ref: Ref) -> str:
        return "/".join(ref)

    def link(edge: Edge) -> object:
        ends = {"parent": identity(edge.parent), "child": identity(edge.child)}
        percent = {"percent": edge.percent} if edge.percent < 100 else {}
        return ends | present(wait=edge.wait, reason=edge.reason, hard=edge.hard) | percent

    nodes = [
        present(
            id=identity(ref),
            **ref._asdict(),
            origin=node.definition and str(node.definition.origin),
            external=node.external,
            barrier=node.is_barrier,
        )
        for ref, node in graph.nodes.items()
    ]
    return to_json({"nodes": nodes, "edges": [*map(link, graph.edges)], "dropped": [*map(link, graph.dropped)]})


def as_dot(graph: Graph) -> str:
    def quoted(text: str) -> str:
        """Graphviz reads backslash escapes and HTML entities in a label."""
        return '"' + re.sub(r'["\\]', r"\\\g<0>", printable(text)).replace("&", "&amp;") + '"'

    ids = _ids(graph)
    rows = [
        "rankdir=LR",
        'node [shape=box, style=rounded, fontname="sans-serif"]',
        'edge [fontname="sans-serif", fontsize=9]',
    ]
    for ref, node in graph.nodes.items():
        style = ", shape=hexagon" if node.is_barrier else ", style=dashed" if node.external else ""
        rows.append(f"{ids[ref]} [label={quoted(label(node))}{style}]")
    rows += (f"{ids[edge.parent]} -> {ids[edge.child]} [label={quoted(explain(edge))}]" for edge in graph.edges)
    rows += (
        f"{ids[edge.parent]} -> {ids[edge.child]} [label={quoted(_dropped(edge))}, style=dashed, constraint=false]"
        for edge in graph.dropped
    )
    return "digraph release {\n" + "".join(f"  {row};\n" for row in rows) + "}\n"


def as_mermaid(graph: Graph) -> str:
    def quoted(text: str) -> str:
        """Mermaid reads HTML and Markdown in a label, so all but plain characters go as entity codes."""
        return '"' + re.sub(r"[^A-Za-z0-9 ./,'-]", lambda found: f"#{ord(found[0])};", printable(text)) + '"'

    ids = _ids(graph)
    rows = [f"{ids[ref]}[{quoted(label(node))}]" for ref, node in graph.nodes.items()]
    rows += (f"{ids[edge.parent]} -->|{quoted(explain(edge))}| {ids[edge.child]}" for edge in graph.edges)
    rows += (f"{ids[edge.parent]} -.->|{quoted(_dropped(edge))}| {ids[edge.child]}" for edge in graph.dropped)
    return "flowchart LR\n" + "".join(f"  {row}\n" for row in rows)


def _ids(graph: Graph) -> dict[Ref, str]:
    return {ref: f"n{index}" for index, ref in enumerate(graph.nodes)}


def _dropped(edge: Edge) -> str:
    return f"dropped, {explain(edge)}"


FORMATS: dict[str, Callable[[Graph], str]] = {"json": as_json, "dot": as_dot, "mermaid": as_mermaid}
