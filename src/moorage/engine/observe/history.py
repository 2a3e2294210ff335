"""Reading the record, and the revisions in it."""

import asyncio
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from moorage.engine.context import Context
from moorage.engine.observe.project import list_labelled
from moorage.engine.plan.desired import Inputs
from moorage.errors import ClusterError, MoorageError
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Definition, Json, Origin, Ref, labels_of
from moorage.manifest.derived import Derived, carried_over
from moorage.manifest.manifest import Manifest
from moorage.messages import Message
from moorage.release.applyset import ID, PART_OF, Release
from moorage.release.helm import STORAGE
from moorage.release.record import Content, DamagedRecordError, Member, Record
from moorage.release.revision import Revision

_SECRETS_PATH = re.compile(r"/api/v1/(namespaces/[^/]+/)?secrets\b")


async def read_record(context: Context, discovering: "asyncio.Task[None] | None", known: Record | None) -> Record:
    """Read the release's record, unless it is `known`. `discovering` is the mapper's refresh, if that is under way."""
    record = known or await context.store.read()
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
    """Reads a revision's content. Several parts of a plan want the latest revision's, so that is read only once."""
    read = partial(context.store.content, record, revision)
    if not record.latest or revision.digest != record.latest.digest:
        return await read()
    return await context.tasks.once((context.release, record.contents[revision.digest].sha256), read)


async def read_revision(context: Context, record: Record, revision: Revision) -> Inputs:
    """Returns a revision as inputs, with the flows' replicas as they are now, and learns what to hide of it."""
    content = await read_content(context, record, revision)
    origin = Origin(f"revision {revision.number}")
    definitions = (Definition.of(body, origin) for body in content.objects)
    manifest = Manifest(definitions, charts=content.charts, decrypted=content.decrypted, derived=content.derived or ())
    context.redactor.learn_manifest(manifest)
    return Inputs(manifest, content.settings, (*record.replicas, *record.leaving))


async def learn_earlier_secrets(context: Context, record: Record, current: Manifest | None = None) -> None:
    """Learns what to hide of every revision, since live objects, logs and events may still hold those values.

    A revision that does not say what was derived in it is judged by the same fields of `current` and later revisions.
    """

    async def read(revision: Revision) -> Content | None:
        with suppress(DamagedRecordError):
            return await read_content(context, record, revision)
        return None

    revisions = {revision.digest: revision for revision in record.revisions}
    later: list[tuple[Collection[Derived], Sequence[Definition]]] = []
    if current and current.derived:
        later.append((current.derived, current.definitions))
    for content in filter(None, await context.tasks.gather(map(read, reversed(revisions.values())))):
        definitions = list(map(Definition.of, content.objects))
        context.redactor.learn_stored(definitions, content.decrypted, content.derived or ())
        if content.derived:
            later.append((content.derived, definitions))
            continue
        for derived, newer in later:
            context.redactor.learn_derived(carried_over(derived, newer, definitions))
        if content.derived is None and content.fingerprint:
            await _learn_looked_up(context, content.fingerprint.lookups)


async def _learn_looked_up(context: Context, paths: Iterable[str]) -> None:
    """Learns the Secrets that a revision's charts looked up. Earlier versions stored only their paths."""
    for path in filter(_SECRETS_PATH.match, paths):
        with suppress(ClusterError):
            found = await context.client.read(path)
            context.redactor.learn(
                {"apiVersion": "v1", "kind": "Secret"} | each for each in found.get("items", [found])
            )


async def learn_owners_secrets(context: Context, taken: Collection[Json]) -> None:
    """Learns what to hide of the releases that own the `taken` objects, since a diff shows their values."""

    async def learn(release: Release) -> None:
        theirs = replace(context, release=release)
        with suppress(ClusterError):
            await learn_earlier_secrets(theirs, await theirs.store.read())

    if ids := sorted({owner for live in taken if (owner := labels_of(live).get(PART_OF))}):
        namespaces = {context.release.namespace, *(Ref.of(live).namespace for live in taken)} - {""}
        owners = await list_labelled(context, f"{ID} in ({','.join(ids)})", namespaces)
        await context.tasks.gather(map(learn, owners))


async def list_helm_records(context: Context, namespace: str, name: str) -> list[Json]:
    """Lists the Secrets, or else the ConfigMaps, in which Helm records a release of this name, oldest first."""
    for resource in STORAGE.values():
        listed = await context.client.list(resource, namespace, labels=f"owner=helm,name={name}")
        if found := {
            int(number): each for each in listed if (number := labels_of(each).get("version", "")).isdecimal()
        }:
            return [found[number] for number in sorted(found)]
    return []


async def _helm_revision(context: Context) -> int:
    """Returns the number of Helm's latest revision, or 0 if Helm has never deployed a release of this name."""
    labels = list(map(labels_of, await unless_forbidden(list_helm_records(context, *context.release[1:]), [])))
    return int(labels[-1]["version"]) if any(each.get("status") == "deployed" for each in labels) else 0


async def _inventory_from_revisions(context: Context, record: Record) -> dict[Ref, Member]:
    """Rebuilds the inventory without UIDs. An object of a revision that never succeeded counts as adopted."""
    members = {}
    for revision in sorted(record.revisions, key=lambda revision: revision.result == "deployed"):
        with suppress(MoorageError):
            inputs = await read_revision(context, record, revision)
            adopted = 0 if revision.result == "deployed" else revision.number
            for definition in inputs.expand(context.mapper.discovery, context.release.namespace).objects:
                members[definition.ref] = Member(*definition.ref, definition.version, adopted=adopted)
    return members
