"""Reading a release's `valuesFrom` from the cluster, and finding the releases that have to run first."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.context import Context
from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Ref
from moorage.manifest.manifest import Manifest
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.model import ProjectRelease, needed_in
from moorage.sources.project.values_from import Found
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


def with_inferred_needs(destination: Destination, manifests: Mapping[str, Manifest]) -> Destination:
    """Has each release need those that define its `valuesFrom`, unless that would close a cycle."""
    releases = dict(destination.releases)
    homes = {name: context.release.namespace for name, context in destination.contexts.items()}
    for name, release in destination.releases.items():
        if not (wanted := release.sources.referenced_in(homes[name])):
            continue
        for other, manifest in manifests.items():
            refs = (each.ref._replace(namespace=each.ref.namespace or homes[other]) for each in manifest.definitions)
            if not wanted.isdisjoint(refs) and name not in {other, *needed_in(releases, [other])}:
                needs = tuple(dict.fromkeys((*releases[name].needs, other)))
                releases[name] = msgspec.structs.replace(release, needs=needs)
    return replace(destination, releases=releases)
