"""Results and graphs, made by hand."""

from dataclasses import replace

from moorage import Action, Change, Edge, Graph, Outcome, ProjectResult, Ref, Result, State
from moorage.graph.model import Node, Wait
from moorage.manifest.definition import Definition, Origin
from moorage.report.lines import plain
from tests.builders import thing

HOSTILE = '\x1b[2J\x1b]0;owned\x07\r\u202e[red]x[/red] </script><img src=x onerror="alert(1)"> ``` "] --> \\N &lt;'


def ref(name, kind="Deployment", namespace="shop"):
    return Ref("apps", kind, namespace, name)


def outcome(name, state=State.READY, action=Action.CREATE, **fields):
    return Outcome(ref(name), "apps/v1", state, action=action, **{"settled": state.settled} | fields)


def step(name, started, finished, after=None, **fields):
    """An object that ran, after the object that is named."""
    return outcome(name, started=started, finished=finished, released_by=after and edge(after, name), **fields)


def updated(name, *changed, **fields):
    return outcome(name, State.WAITING_FOR_UPGRADE, Action.UPDATE, changes=changed, **fields)


def image(container, old, new):
    return Change(f"spec.template.spec.containers[name={container}].image", old, new)


def result(*objects, command="apply", **fields):
    return Result(command, objects, **{"release": "shop", "namespace": "shop", "revision": 4, "seconds": 41} | fields)


def release(name, *objects, on="eu", **fields):
    """One of a project's results."""
    return result(*objects, **{"release": name, "context": on, "server": f"https://{on}.example.com"} | fields)


def project(*releases, command="apply", **fields):
    releases = tuple(replace(each, command=command) for each in releases)
    return ProjectResult(command, releases, **{"env": "prod", "seconds": 41} | fields)


def joint(shape, **owners):
    """A graph whose objects, by name, are in these releases."""
    nodes = {key: replace(node, release=owners.get(key.name, "")) for key, node in shape.nodes.items()}
    return replace(shape, nodes=nodes)


def edge(parent, child, reason="it needs it", wait=Wait.READY, **fields):
    return Edge(ref(parent), ref(child), wait, reason, **fields)


def graph(names, *edges, dropped=(), barriers=(), data=None):
    def node(name):
        body = thing("apps/v1", "Deployment", name, namespace="shop", data=data)
        return Node(ref(name), None if name in barriers else Definition.of(body, Origin("app.yaml", 3)))

    return Graph({ref(name): node(name) for name in names}, edges, tuple(dropped))


def text(lines):
    return "".join(f"{plain(line)}\n" for line in lines)
