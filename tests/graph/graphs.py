"""Builds graphs from plain objects, and asks questions of them by KIND/NAME."""

from itertools import pairwise

from moorage.graph.build import build
from moorage.graph.bundle import expand
from moorage.graph.deletion import Going, deletion_together
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import is_namespaced_offline
from tests.builders import annotated, thing

INSTRUCTIONS = "appcontroller.k8s/v1alpha1"


def bundle_of(*objects, **options):
    manifest = Manifest(objects)
    return expand(manifest, namespace="home", is_namespaced=is_namespaced_offline(manifest.definitions), **options)


def deletion(bundle, doomed):
    return deletion_together({"": Going(bundle, doomed)})


def graph_of(*objects, operation="install", **options):
    return build(bundle_of(*objects, **options), operation)


def label(ref):
    return f"{ref.kind}/{ref.name}"


def labels(refs):
    return {label(ref) for ref in refs if ref.kind != "Barrier"}


def waits(graph, child):
    """What an object waits for directly, looking through barriers, as {parent: wait}."""
    found, children = {}, [ref for ref in graph.nodes if label(ref) == child]
    assert children, f"{child} is no node"
    while children:
        current = children.pop()
        for edge in graph.edges:
            if edge.child == current and graph.nodes[edge.parent].is_barrier:
                children.append(edge.parent)
            elif edge.child == current:
                found[label(edge.parent)] = edge.wait.value
    return found


def ancestors(graph):
    """For each node, every node that must come before it."""
    into = {ref: [] for ref in graph.nodes}
    for edge in graph.edges:
        into[edge.child].append(edge.parent)
    above = {}
    for ref, parents in into.items():
        above[ref] = set(parents).union(*(above[parent] for parent in parents))
    return above


def in_order(graph, *names):
    """Whether edges force these into this order."""
    above = {label(ref): set(map(label, refs)) for ref, refs in ancestors(graph).items()}
    return all(earlier in above[later] for earlier, later in pairwise(names))


def ours(body, **markers):
    return annotated(body, {f"moorage.dev/{key.replace('_', '-')}": str(value) for key, value in markers.items()})


def wave(number, body):
    return annotated(body, {"argocd.argoproj.io/sync-wave": str(number)})


def helm_hook(events, body, *, weight=0, delete="before-hook-creation"):
    return annotated(
        body, {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight), "helm.sh/hook-delete-policy": delete}
    )


def argo_hook(events, body, *, delete="BeforeHookCreation"):
    return annotated(body, {"argocd.argoproj.io/hook": events, "argocd.argoproj.io/hook-delete-policy": delete})


def kapp(body, **markers):
    return annotated(body, {f"kapp.k14s.io/{key.replace('_', '-')}": value for key, value in markers.items()})


def dependency(parent, child, *, flow=None, meta=None, **args):
    metadata = {"generateName": "d-", **({"labels": {"flow": flow}} if flow else {})}
    fields = {"parent": parent, "child": child, "meta": meta or {}, "args": args}
    return {"apiVersion": INSTRUCTIONS, "kind": "Dependency", "metadata": metadata, **fields}


def flow(name, **fields):
    """Its construction edges are labelled with its name, and its destruction edges with "un" and its name."""
    selectors = {"construction": {"flow": name}, "destruction": {"flow": f"un{name}"}}
    return thing(INSTRUCTIONS, "Flow", name, **{"exported": True, **selectors, **fields})


def wrapped(body, meta):
    name = f"{body['kind']}-{body['metadata']['name']}".lower()
    return thing(INSTRUCTIONS, "Definition", name, meta=meta, **{body["kind"].lower(): body})


def mounting(*, config_map=None, secret=None, claim=None):
    """The `pods` argument of a workload that mounts these."""
    sources = {
        "configMap": config_map and {"name": config_map},
        "secret": secret and {"secretName": secret},
        "persistentVolumeClaim": claim and {"claimName": claim},
    }
    return {"volumes": [{"name": key.lower(), key: source} for key, source in sources.items() if source]}
