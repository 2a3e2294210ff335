"""Results and graphs, made by hand."""

from moorage import Action, Edge, Graph, Outcome, Ref, Result, State
from moorage.graph.model import Node, Wait
from moorage.manifest.definition import Definition, Origin
from moorage.report.lines import plain
from tests.builders import thing

HOSTILE = '\x1b[2J\x1b]0;owned\x07\r\u202e[red]x[/red] </script><img src=x onerror="alert(1)"> ``` "] --> \\N &lt;'


def ref(name, kind="Deployment", namespace="shop"):
    return Ref("apps", kind, namespace, name)


def outcome(name, state=State.READY, action=Action.CREATE, **fields):
    return Outcome(ref(name), "apps/v1", state, action=action, **{"settled": state.settled} | fields)


def result(*objects, command="apply", **fields):
    return Result(command, objects, **{"release": "shop", "namespace": "shop", "revision": 4, "seconds": 41} | fields)


def edge(parent, child, reason="it needs it", wait=Wait.READY, **fields):
    return Edge(ref(parent), ref(child), wait, reason, **fields)


def graph(names, *edges, dropped=(), barriers=(), data=None):
    def node(name):
        body = thing("apps/v1", "Deployment", name, namespace="shop", data=data)
        return Node(ref(name), None if name in barriers else Definition.of(body, Origin("app.yaml", 3)))

    return Graph({ref(name): node(name) for name in names}, edges, tuple(dropped))


def text(lines):
    return "".join(f"{plain(line)}\n" for line in lines)
