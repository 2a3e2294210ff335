"""`export helm`: make a release Helm's, in place. A hand-over to Flux does the same for each HelmRelease."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from moorage.engine.commands.delete import to_orphan
from moorage.engine.commands.inputs import source_of
from moorage.engine.commands.rendering import Rendering
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.observe.history import list_helm_records, read_revision
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.model import Marked, Successor
from moorage.engine.plan.resources import scopes
from moorage.errors import InputError, first_few
from moorage.manifest import kinds
from moorage.manifest.calls import Place
from moorage.manifest.chart import Chart, generated_places, is_watched, with_helms_marks
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.ordering import HELM_HOOK
from moorage.manifest.places import secrets_in
from moorage.manifest.scope import placed
from moorage.messages import Message
from moorage.release.record import Record
from moorage.sources.fetch.snapshot import HelmChart, Snapshot
from moorage.sources.project.model import ProjectRelease
from moorage.sources.render.facts import Facts
from moorage.sources.render.helm.release import decode_release
from moorage.sources.render.helm_record import chart_and_values, deployed_release, stored, superseded
from moorage.sources.render.traced import render

_HELM = Successor("Helm", manager="helm")

Replaced = dict[Place, str | None]  # each generated value that would be lost, or None where its Secret is deleted


class Rendered(NamedTuple):
    """A release's objects, and all that another tool needs to render its sources."""

    manifest: Manifest
    source: Manifest | Snapshot
    facts: Facts


def export_request(release: ProjectRelease) -> Request:
    return Request("export", "orphan", partial(_to_helm, release=release))


async def _to_helm(context: Context, record: Record, *, release: ProjectRelease) -> Inputs:
    inputs = await to_orphan(context, record)
    if not record.latest and await list_helm_records(context, *context.release[1:]):
        return replace(inputs, successor=_HELM)  # an export was killed while it erased the record
    deployed = await as_deployed(context, record, release)
    successor = await helm_successor(context, record, deployed, _HELM)
    notes = [f"this writes Helm's record, and moorage forgets release {context.name}"]
    try:
        notes += replacement_notes(await replaced_secrets(context, deployed), "Helm's next upgrade")
    except InputError as error:
        notes.append(f"Helm's next upgrade fails with only these values: {error}")
    if any(chart.patches or chart.images for chart in deployed.manifest.charts):
        notes.append("Helm knows nothing of the release's patches and images, so its next upgrade undoes them")
    defined = {each.ref for each in placed_objects(context, deployed.manifest)}
    if borrowed := [str(ref) for ref, member in record.inventory.items() if member.borrowed and ref in defined]:
        notes.append(f"`helm uninstall` would delete {first_few(borrowed)}, which moorage has only borrowed")
    return replace(inputs, notes=tuple(notes), successor=successor)


async def as_deployed(context: Context, record: Record, release: ProjectRelease) -> Rendered:
    """The latest revision, if that has succeeded and the sources give it again."""
    if not (latest := record.latest) or latest.result != "deployed" or latest.operation == "delete":
        raise InputError(f"the latest revision of {context.name} is not deployed; apply it or roll it back first")
    revision, source = await read_revision(context, record, latest), await source_of(context, release)
    rendering = Rendering(context, source, record, if_deployed=True, crds=())
    old, new = revision.manifest, (await rendering.result(revision.settings)).manifest
    if old != new or list(map(str, old.charts)) != list(map(str, new.charts)):
        raise InputError(
            f"the sources do not give revision {latest.number}, which is deployed; `moorage plan` shows the "
            "difference. Give the sources and values of that revision, or apply these first"
        )
    return Rendered(new, source, await rendering.plain_facts())


async def helm_successor(
    context: Context,
    record: Record,
    deployed: Rendered,
    successor: Successor,
    storage: str = "",
    more: Sequence[Definition] = (),
) -> Successor:
    """`storage` is the namespace of Helm's record, if not the release's. `more` are objects that are yet to be made."""
    manifest, source, facts = deployed
    parts = list(source.parts) if isinstance(source, Snapshot) else []
    if len(parts) != 1 or not isinstance(part := parts[0], HelmChart) or not isinstance(source, Snapshot):
        raise InputError(f"a Helm release is one chart and nothing else, and the sources of {context.name} are not")
    assert record.latest
    loaded = await asyncio.to_thread(chart_and_values, part, source, replace(facts.told(part.told), get=facts.get))
    [chart], storage = manifest.charts, storage or loaded["namespace"]
    objects = [*(each for each in placed_objects(context, manifest) if not _is_from_crds(each, chart)), *more]

    # The description tells a later run that the record has been written, whatever Helm has done since.
    description = f"Exported from moorage's revision {record.latest.number} ({record.latest.digest})"
    history = await list_helm_records(context, storage, loaded["name"])
    revisions = list(map(decode_release, history))
    if any(each.info.description == description for each in revisions):
        records = superseded(history[:-1]) if revisions[-1].info.description == description else []
    else:
        version = max(record.latest.number, revisions[-1].version + 1 if revisions else 1)
        release = deployed_release(loaded, objects, version, description, chart.notes)
        records = [stored(release, history[-1]["kind"] if history else "Secret", storage), *superseded(history)]
    marks = with_helms_marks({"metadata": {}}, loaded["name"], loaded["namespace"])["metadata"]
    marked = (Marked(each.ref, marks) for each in objects if HELM_HOOK not in each.annotations)
    return msgspec.structs.replace(successor, records=tuple(records), marked=tuple(marked))


def _is_from_crds(definition: Definition, chart: Chart) -> bool:
    """Helm leaves all of crds/ out of its record. An upgrade would delete such an object if it were there."""
    folders = definition.origin.file.split("/")
    is_crd = definition.ref.group_kind == kinds.CRD and definition.ref.name in chart.crds
    return is_crd or ("crds" in folders and "templates" not in folders)


def placed_objects(context: Context, manifest: Manifest) -> list[Definition]:
    is_namespaced = scopes(context.mapper.discovery, manifest.definitions)
    objects = (each for each in manifest.definitions if each.ref.group != kinds.INSTRUCTIONS)
    return [placed(each, context.release.namespace, is_namespaced) for each in objects]


async def replaced_secrets(context: Context, rendered: Rendered, *, runs_all_hooks: bool = False) -> Replaced:
    """The generated values that an upgrade by a tool which keeps none would replace, by their places."""
    (manifest, source, facts), namespace = rendered, context.release.namespace
    today = secrets_in(manifest.definitions, namespace)
    if all(map(is_watched, manifest.charts)):
        today = {place: today[place] for place in generated_places(manifest.charts) & today.keys()}
    if not (today and isinstance(source, Snapshot) and (get := facts.get)):
        return {}
    secrets = [each for each in placed_objects(context, manifest) if each.ref.group_kind == kinds.SECRET]
    bodies = {f"/api/v1/namespaces/{each.ref.namespace}/secrets/{each.ref.name}": each.body for each in secrets}

    def lookup(path: str) -> Future[bytes]:
        """The chart finds its own Secrets even if they are not deployed yet."""
        if path not in bodies:
            return get(path)
        answer = Future[bytes]()
        answer.set_result(msgspec.json.encode(bodies[path]))
        return answer

    # With a leap, no earlier rendering of this command can serve again.
    upgrade = replace(facts, upgrade=True, revision=max(facts.revision, 2), clock_shifts=1, get=lookup)
    context.redactor.learn_manifest(fresh := await asyncio.to_thread(render, source, upgrade))
    written = (d for d in fresh.definitions if runs_all_hooks or "upgrade" in d.annotations.get(HELM_HOOK, "upgrade"))
    after = secrets_in(list(written), namespace)
    staying = {each.ref for each in placed_objects(context, fresh)}
    deleted = {each.ref[2:] for each in secrets if each.ref not in staying and not _outlasts_upgrade(each)}
    replaced: Replaced = {place: value for place, value in sorted(today.items()) if after.get(place, value) != value}
    return replaced | {place: None for place in sorted(today) if place[:2] in deleted}


def _outlasts_upgrade(definition: Definition) -> bool:
    """Whether Helm leaves the object when an upgrade no longer renders it."""
    return HELM_HOOK in definition.annotations or definition.annotations.get("helm.sh/resource-policy") == "keep"


def replacement_notes(replaced: Replaced, actor: str) -> Iterator[Message]:
    for namespace, name in dict.fromkeys(place[:2] for place in replaced):
        keys = ", ".join(place.key for place in replaced if place[:2] == (namespace, name))
        text = f"Secret {name}: {actor} will replace the generated {keys}, unless the chart is given today's value"
        if any(value is None for place, value in replaced.items() if place[:2] == (namespace, name)):
            text = (
                f"Secret {name}: {actor} will delete it with the generated {keys}, since the chart renders it only once"
            )
        yield Message(text, "generated-anew", object=Ref(*kinds.SECRET, namespace, name))
