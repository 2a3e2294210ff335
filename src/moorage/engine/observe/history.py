"""Reading the record, and the revisions in it."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from moorage.engine.context import Context
from moorage.engine.observe.project import list_labelled
from moorage.engine.plan.desired import Inputs
from moorage.errors import ClusterError, MoorageError
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Definition, Json, Origin, Ref, labels_of
from moorage.manifest.manifest import Manifest
from moorage.manifest.shape import unwrapped
from moorage.messages import Message
from moorage.release.applyset import ID, PART_OF, Release
from moorage.release.helm import STORAGE
from moorage.release.record import Content, DamagedRecordError, Member, Record
from moorage.release.revision import Revision


async def read_record(context: Context, discovering: "asyncio.Task[None] | None") -> Record:
    """`discovering` is the mapper's refresh, if that is still under way."""
    record = await context.store.read()
    if record.version and not record.inventory_blob:
        if discovering:
            await asyncio.shield(discovering)
        text = "the release's inventory is damaged, so it is rebuilt from the revisions"
        context.events.warn(Message(text, "damaged-inventory"))
        return replace(record, inventory=await _inventory_from_revisions(context, record))
    if context.options.adopt and not record.latest:
        return replace(record, helm_revision=await _helm_revision(context))
    return record


async def read_content(context: Context, record: Record, revision: Revision) -> Content:
    """Several parts of a plan want the latest, so that is read once."""
    read = partial(context.store.content, record, revision)
    if not record.latest or revision.digest != record.latest.digest:
        return await read()
    return await context.tasks.once((context.release, record.contents[revision.digest].sha256), read)


async def read_revision(context: Context, record: Record, revision: Revision) -> Inputs:
    """With the flows' replicas as they are now."""
    content = await read_content(context, record, revision)
    origin = Origin(f"revision {revision.number}")
    definitions = (Definition.of(body, origin) for body in content.objects)
    manifest = Manifest(definitions, charts=content.charts, decrypted=content.decrypted)
    context.redactor.learn_decrypted(content.decrypted)
    context.redactor.learn(unwrapped(definition).body for definition in manifest.definitions)
    return Inputs(manifest, content.settings, (*record.replicas, *record.leaving))


async def learn_earlier_secrets(context: Context, record: Record) -> None:
    """Live objects, logs and events may still hold the values of any revision."""

    async def learn(revision: Revision) -> None:
        with suppress(DamagedRecordError):
            content = await read_content(context, record, revision)
            context.redactor.learn_decrypted(content.decrypted)
            context.redactor.learn(unwrapped(Definition.of(body)).body for body in content.objects)

    await context.tasks.gather(map(learn, {revision.digest: revision for revision in record.revisions}.values()))


async def learn_owners_secrets(context: Context, taken: Collection[Json]) -> None:
    """A diff of objects that are taken from other releases shows those releases' values."""

    async def learn(release: Release) -> None:
        theirs = replace(context, release=release)
        with suppress(ClusterError):
            await learn_earlier_secrets(theirs, await theirs.store.read())

    if ids := sorted({owner for live in taken if (owner := labels_of(live).get(PART_OF))}):
        namespaces = {context.release.namespace, *(Ref.of(live).namespace for live in taken)} - {""}
        owners = await list_labelled(context, f"{ID} in ({','.join(ids)})", namespaces)
        await context.tasks.gather(map(learn, owners))


async def list_helm_records(context: Context) -> list[Json]:
    """Helm's Secrets for a release of this name, oldest first. Helm can be told to use ConfigMaps instead."""
    _, namespace, name = context.release
    for resource in STORAGE.values():
        listed = await context.client.list(resource, namespace, labels=f"owner=helm,name={name}")
        if found := {
            int(number): each for each in listed if (number := labels_of(each).get("version", "")).isdecimal()
        }:
            return [found[number] for number in sorted(found)]
    return []


async def _helm_revision(context: Context) -> int:
    """The latest, if Helm has ever deployed a release of this name. Its record's labels say enough."""
    labels = [labels_of(each) for each in await unless_forbidden(list_helm_records(context), [])]
    return int(labels[-1]["version"]) if any(each.get("status") == "deployed" for each in labels) else 0


async def _inventory_from_revisions(context: Context, record: Record) -> dict[Ref, Member]:
    """With no UIDs, only what moorage has applied and labelled counts. What never was deployed may be adopted."""
    members = {}
    for revision in sorted(record.revisions, key=lambda revision: revision.result == "deployed"):
        with suppress(MoorageError):
            inputs = await read_revision(context, record, revision)
            adopted = 0 if revision.result == "deployed" else revision.number
            for definition in inputs.expand(context.mapper.discovery, context.release.namespace).objects:
                members[definition.ref] = Member(*definition.ref, definition.version, adopted=adopted)
    return members
