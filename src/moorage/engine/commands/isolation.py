"""Which releases are held back because they depend on one that is set aside. The operator goes on with the others."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.inputs import Read
from moorage.engine.commands.records import Recorded, Records
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.desired import Inputs, graph_of
from moorage.errors import MoorageError, first_few
from moorage.graph.build import Part, build
from moorage.graph.bundle import Bundle
from moorage.graph.traverse import Paths
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.messages import Message
from moorage.sources.render.capabilities import crds_in

HELD_BACK = "held-back"


def waiting_for(names: Collection[str]) -> Message:
    return Message(f"waiting for release {first_few(sorted(names))}", HELD_BACK, release=min(names))


async def dependants(
    destination: Destination, records: Records, reads: Mapping[str, Read], aside: Collection[str]
) -> dict[str, Message]:
    """Return the chosen releases that have to wait for those that are set `aside`, each with a note that names them.

    A release waits for one that it needs, or that has an object which one of its own waits for. It also waits before
    it takes an object from a release that is set aside, suspended or waiting, whose revision still defines that.
    """
    everyone, listed = records.chosen | records.idle, destination.releases
    standing = [name for name in records.idle if name in aside or listed[name].suspended]
    if not (standing and records.chosen):
        return {}
    crds = [crd for each in reads.values() for crd in crds_in(each.whole.manifest.definitions)]
    bundles = {}
    for name in (*records.chosen, *filter(aside.__contains__, standing)):
        if bundle := await _bundle(everyone[name], reads.get(name), crds):
            bundles[name] = bundle
    inferred = _inferred(bundles)
    direct = {name: {*listed[name].needs, *inferred.get(name, ())} for name in records.chosen}
    givers, held = _givers(everyone, {name: bundles[name] for name in direct.keys() & bundles}), dict[str, set[str]]()

    def awaited(name: str) -> set[str]:
        return direct[name] & {*aside, *held} | givers.get(name, set()) & {*standing, *held}

    while more := {name: firsts for name in direct.keys() - held if (firsts := awaited(name))}:
        held |= more
    return {name: waiting_for(held[name]) for name in records.chosen if name in held}


async def _bundle(release: Recorded, read: Read | None, crds: list[Definition]) -> Bundle | None:
    """The release's new objects or, if those cannot be put in order, the objects that it last deployed."""
    context, record = release

    def ordered(inputs: Inputs) -> Bundle:
        bundle = inputs.expand(context.mapper.discovery, context.release.namespace, siblings=crds)
        build(bundle, "upgrade")
        return bundle

    with suppress(MoorageError):
        if read:
            return ordered(read.whole)
    with suppress(MoorageError):
        if record.latest:
            return ordered(await read_revision(context, record, record.latest))
    return None


def _inferred(bundles: Mapping[str, Bundle]) -> Mapping[str, set[str]]:
    """Return for each release the releases whose objects its own wait for. Of two with one object, the first has it."""
    parts, defined = {}, set[Ref]()
    for name, bundle in bundles.items():
        parts[name] = Part(bundle, "upgrade", borrowed=defined & _written(bundle))
        defined |= _written(bundle)
    found = defaultdict[str, set[str]](set)
    if parts:
        graph = graph_of(parts)
        owners = {ref: node.release for ref, node in graph.nodes.items() if node.definition}
        through_barriers = Paths((edge for edge in graph.edges if edge.child not in owners), backward=True)
        parents = defaultdict[str, set[Ref]](set)
        for edge in (edge for edge in graph.edges if edge.child in owners):
            parents[owners[edge.child]].add(edge.parent)
        for name, refs in parents.items():
            found[name] = {owners[r] for r in through_barriers.onward(refs) - parts[name].borrowed if r in owners}
    return found


def _written(bundle: Bundle) -> set[Ref]:
    return {ref for ref, policy in bundle.policies.items() if not policy.external}


def _givers(releases: Mapping[str, Recorded], bundles: Mapping[str, Bundle]) -> dict[str, set[str]]:
    """Return for each bundle the releases from which it would take an object. Namespaces and CRDs are shared."""
    holders = defaultdict[Ref, set[str]](set)
    for name, (_, record) in releases.items():
        for ref in (ref for ref in record.inventory if ref.group_kind not in kinds.CONTAINERS):
            holders[ref].add(name)
    return {
        name: {holder for ref in _written(bundle) if name not in holders[ref] for holder in holders[ref]}
        for name, bundle in bundles.items()
    }
