"""Reading a release's `valuesFrom` from the cluster, and finding the releases that have to run first."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.records import Recorded
from moorage.engine.context import Context
from moorage.errors import InputError
from moorage.graph.index import Index
from moorage.kube.client import Client
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.references import REFERRING, references
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.messages import Message
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.model import ProjectRelease, needed_in
from moorage.sources.project.values_from import Found, ValuesFrom, files_of
from moorage.sources.render.facts import Facts
from moorage.sources.render.traced import render_untraced
from moorage.sources.render.values_from import at_hand, wanted_by, with_values_from


def resource_of(ref: Ref) -> Resource:
    return SECRETS if ref.kind == SECRETS.kind else CONFIG_MAPS


async def read_live(client: Client, ref: Ref) -> Found:
    try:
        return Found(await client.get(resource_of(ref), ref.namespace, ref.name))
    except ApiError as error:
        raise InputError(f"valuesFrom: cannot read {ref}: {error}") from None


async def with_live_values(context: Context, release: ProjectRelease, snapshot: Snapshot) -> Snapshot:
    """Reads what the release does not define itself. That counts as a lookup, so the release may be held back."""
    namespace, fetcher = context.release.namespace, context.fetcher
    found = await asyncio.to_thread(at_hand, snapshot, release.given, namespace, fetcher)
    for ref in sorted(wanted_by(snapshot, namespace) - found.keys()):
        context.looked_up.add(f"/api/v1/namespaces/{namespace}/{resource_of(ref).plural}/{ref.name}")
        found[ref] = await read_live(context.client, ref)
    return await asyncio.to_thread(with_values_from, snapshot, namespace, found, fetcher)


async def with_inferred_needs(
    destination: Destination, manifests: Mapping[str, Manifest], unrendered: Mapping[str, Recorded]
) -> Destination:
    """Has each release need those that define its `valuesFrom`, unless that would close a cycle.

    A release that still lacks its `valuesFrom` is in no graph yet, so those that use its new objects need it too.
    """
    releases, contexts = dict(destination.releases), destination.contexts
    homes = {name: context.release.namespace for name, context in contexts.items()}
    takers = {name: own for name, each in releases.items() if (own := each.sources.referenced_in(homes[name]))}
    if not takers:
        return destination
    waiting = [name for name in unrendered if name in takers]
    written: dict[str, Sequence[Definition]] = {name: each.definitions for name, each in manifests.items()}
    written |= {name: await asyncio.to_thread(_with_stand_ins, contexts[name], releases[name]) for name in waiting}
    is_namespaced = is_namespaced_offline(chain(*written.values()))
    objects = {name: Index(placed(d, homes[name], is_namespaced) for d in each) for name, each in written.items()}

    pairs = [(name, other) for name in takers for other in objects if takers[name] & objects[other].by_ref.keys()]
    for other in waiting:
        new = Index(d for ref, d in objects[other].by_ref.items() if ref not in unrendered[other].record.inventory)
        pairs += ((name, other) for name, own in objects.items() if _cannot_do_without(own, new))
    for name, other in pairs:
        if name not in {other, *needed_in(releases, [other])}:
            needs = tuple(dict.fromkeys((*releases[name].needs, other)))
            releases[name] = msgspec.structs.replace(releases[name], needs=needs)
    return replace(destination, releases=releases)


def _cannot_do_without(own: Index, other: Index) -> bool:
    used = {each.target for d in own.of(*REFERRING) for each in references(d) if not each.optional}
    used |= {Ref(*kinds.NAMESPACE, "", ref.namespace) for ref in own.by_ref}
    used |= {crd.ref for kind, crd in other.crds.items() if kind in own.by_kind}
    return not (used - own.by_ref.keys()).isdisjoint(other.by_ref)


def _with_stand_ins(context: Context, release: ProjectRelease) -> list[Definition]:
    """What a release will define once its own `valuesFrom` exists, as far as that can be told now."""
    with suppress(InputError):
        facts = Facts(release.release_name, context.release.namespace)
        return render_untraced(resolve(release.sources, context.fetcher), facts).definitions
    return []


async def warn_of_stale_values(
    context: Context, defined: Mapping[Ref, Definition], idle: Iterable[Recorded], listed: Mapping[str, ProjectRelease]
) -> None:
    """Warns of each deployed release outside the run whose `valuesFrom` reads a key that the run changes."""
    for other in (each.context for each in idle if each.record.latest):
        for entry in listed[other.name].sources.values_from:
            if not (isinstance(entry, ValuesFrom) and (ref := entry.ref(other.release.namespace)) in defined):
                continue
            with suppress(InputError):  # planning the object says what is wrong with it
                live, key = (await read_live(context.client, ref)).body, entry.named.key
                if files_of(defined[ref].body).get(key) != (files_of(live).get(key) if live else None):
                    text = f"release {other.name} keeps the old values from {ref} until that release is applied too"
                    context.events.warn(Message(text, "stale-config", release=other.name, object=str(ref)))
