"""The edges that users declare between objects: depends-on, kapp's rules, and what waiting for a Service means."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from moorage.graph.bundle import Bundle
from moorage.graph.index import Index
from moorage.graph.model import Edge, Wait, barrier, join
from moorage.graph.names import UNKNOWN_GROUP, Names
from moorage.graph.traverse import Paths
from moorage.manifest import kinds
from moorage.manifest.definition import Ref, blaming
from moorage.manifest.ordering import Ordering


def prerequisites(
    orderings: Mapping[Ref, Ordering], index: Index, bundle: Bundle, project: Names | None = None
) -> Iterator[Edge]:
    """The edges of depends-on annotations. `project` only supplies the API group of a sibling release's object."""
    dependants = [index.by_ref[ref] for ref, ordering in orderings.items() if ordering.prerequisites]
    names = Names({**bundle.policies, **index.by_ref} if dependants else (), bundle.is_namespaced)
    for dependant in dependants:
        for wanted in orderings[dependant.ref].prerequisites:
            with blaming(dependant):
                parent = names.resolve(wanted, home := dependant.ref.namespace or bundle.namespace)
                if project and parent.group == UNKNOWN_GROUP:
                    parent = project.resolve(wanted._replace(namespace=wanted.namespace or home), home)
            wait = Wait.EXISTS if wanted.exists else Wait.READY
            yield Edge(parent, dependant.ref, wait, "has a depends-on annotation for it", True, wanted.percent)


def group_rules(orderings: Mapping[Ref, Ordering], verb: str) -> Iterator[Edge]:
    """The edges of kapp's rules for "upsert" or for "delete". A rule about an object's own group means the others."""
    members = defaultdict[str, dict[Ref, None]](dict)
    followers = defaultdict[tuple[str, bool], list[Ref]](list)
    for ref, ordering in orderings.items():
        for group in ordering.groups:
            members[group][ref] = None
        for rule in dict.fromkeys(ordering.rules):
            if rule.verb == verb:
                followers[rule.group, rule.before].append(ref)
    for (group, before), refs in followers.items():
        outsiders = [ref for ref in refs if ref not in members[group]]
        # Two insiders with one rule are a cycle already, so more of them need no edges.
        insiders = [ref for ref in refs if ref in members[group]][:2]
        for ruled in (outsiders, *([ref] for ref in insiders)):
            others = [ref for ref in members[group] if [ref] != ruled]
            if before:
                gate, reason = barrier(f"start of group {group}"), f"is in group {group}, which a rule puts after it"
                yield from join(ruled, gate, others, Wait.READY, reason, hard=True)
            else:
                gate, reason = barrier(f"group {group}"), f"has a rule to follow group {group}"
                yield from join(others, gate, ruled, Wait.READY, reason, hard=True)


def served_by(declared: Sequence[Edge], index: Index) -> tuple[list[Edge], set[Ref]]:
    """Edges from the workloads behind each awaited Service, and the Services whose pods come from elsewhere.

    A workload may wait for its own Service. It, and what it follows, then wait only for the Service's earlier pods.
    """
    waits = defaultdict[tuple[Ref, int], list[Ref]](list)
    for edge in declared:
        if edge.wait is Wait.READY and edge.parent.group_kind == kinds.SERVICE:
            waits[edge.parent, edge.percent].append(edge.child)
    if not waits:
        return [], set()
    edges, elsewhere = list[Edge](), set[Ref]()
    forward, backward = Paths(declared), Paths(declared, backward=True)
    for (service, percent), children in waits.items():
        if not (workloads := index.behind(service)):
            elsewhere.add(service)
            continue
        leading = backward.onward(workloads)
        early = [child for child in children if child in leading]
        later = forward.onward(early)
        reason = f"waits for Service {service.name}, which selects its pods"
        for which, parents, waiting in (
            ("first pods", [ref for ref in workloads if ref not in later], early),
            ("pods", workloads, [child for child in children if child not in leading]),
        ):
            gate = barrier(f"{percent}% of the {which} of Service {service.name}", service.namespace)
            joined = join(parents, gate, waiting, Wait.READY, reason, hard=True)
            edges += (edge if edge.parent == gate else edge._replace(percent=percent) for edge in joined)
    return edges, elsewhere
