"""Rendering a chart that Argo CD or Flux has deployed, so that the same chart and values are no change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.inputs import Read, other_renderings
from moorage.engine.commands.records import Recorded
from moorage.engine.context import Context
from moorage.engine.observe.controllers import Deployed
from moorage.engine.plan.renderings import with_deployed_values
from moorage.engine.plan.resources import scopes
from moorage.engine.ssa.diff import differences
from moorage.manifest.chart import calls_of, is_watched
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.ordering import HELM_HOOK
from moorage.manifest.scope import placed
from moorage.release.record import Record


def as_last_rendered(context: Context, deployed: Deployed) -> Recorded:
    """A record that gives a chart the .Release that it last had."""
    return Recorded(context, Record(helm_revision=max(deployed.helm_revision - 1, 0)))


async def with_live_values(
    destination: Destination, release: Recorded, read: Read, deployed: Deployed, live: Mapping[Ref, Json]
) -> Read:
    """What was read, with the deployed values in place of those that its charts generate.

    Only a chart that differs from what is deployed is rendered again, and then as an upgrade if Helm deploys it.
    """
    context, manifest = release.context, read.inputs.manifest
    if not (manifest.charts and deployed.inventory):
        return read
    known = {**deployed.hooks, **{ref: live[ref] for ref in deployed.inventory if ref in live}, **deployed.written}

    def objects(rendered: Manifest) -> list[Definition]:
        is_namespaced = scopes(context.mapper.discovery, [*map(Definition.of, read.crds), *rendered.definitions])
        return [placed(each, context.release.namespace, is_namespaced) for each in rendered.definitions]

    definitions = objects(manifest)
    if _is_as_deployed(definitions, deployed, known, live):
        return read
    may_generate = bool(calls_of(manifest.charts)) or not all(map(is_watched, manifest.charts))
    async with destination.slots, context.in_time():
        others = await other_renderings(destination, release, read, (1, 2) if may_generate else ())
    definitions = with_deployed_values([definitions, *map(objects, others)], known)
    if deployed.helm_revision and not _is_as_deployed(definitions, deployed, known, live):
        upgrade = Recorded(context, Record(helm_revision=deployed.helm_revision))
        shifts = (0, 1, 2) if may_generate else (0,)
        async with destination.slots, context.in_time():
            manifest, *others = await other_renderings(destination, upgrade, read, shifts)
        definitions = with_deployed_values(list(map(objects, (manifest, *others))), known)
    inputs = replace(read.inputs, manifest=manifest.with_definitions(definitions))
    return Read(inputs, inputs, read.crds)


def changed_hooks(defined: Mapping[Ref, Definition], deployed: Deployed) -> Iterator[str]:
    """A note for each hook that is not as Helm's record has it. No live object says what a hook was."""
    for ref, definition in defined.items():
        if deployed.helm_revision and HELM_HOOK in definition.annotations and not _is_recorded(definition, deployed):
            yield f"the hook {ref} {'changes' if ref in deployed.hooks else 'is new'}"


def _is_as_deployed(
    definitions: Sequence[Definition], deployed: Deployed, known: Mapping[Ref, Json], live: Mapping[Ref, Json]
) -> bool:
    """Helm's record lacks the objects in crds/. Without a record, this tells only that no defined value is new."""
    if deployed.helm_revision:
        recorded = (each for each in definitions if each.ref in known or each.ref not in live)
        is_whole = deployed.written.keys() <= {each.ref for each in definitions}
        return is_whole and all(_is_recorded(each, deployed) for each in recorded)
    objects = (each for each in definitions if HELM_HOOK not in each.annotations)
    return all(d.ref in known and not any(differences(known[d.ref], d.body, subset=True)) for d in objects)


def _is_recorded(definition: Definition, deployed: Deployed) -> bool:
    """Whether Helm's record has this definition. Flux adds labels of its own, to hooks only in later versions."""
    body = (deployed.hooks if HELM_HOOK in definition.annotations else deployed.written).get(definition.ref)
    changes = (each.path for each in differences(body or {}, definition.body))
    return bool(body) and all(path[:2] == ("metadata", "labels") and "fluxcd.io/" in str(path) for path in changes)
