"""`apply --hand-over`: after the apply, leave a repository's releases to Argo CD or Flux.

The controller's objects are created only when every release is ready for them. A later run can therefore tell how far a
killed one got: a release whose controller is live has only to be forgotten, and any other is applied again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.controllers import MOST_NAMED, read_started
from moorage.engine.commands.delete import to_orphan
from moorage.engine.commands.export_helm import (
    Rendered,
    Replaced,
    as_deployed,
    helm_successor,
    placed_objects,
    replaced_secrets,
    replacement_notes,
)
from moorage.engine.commands.inputs import no_such_release, refuse, source_of
from moorage.engine.commands.plan import Planned, Proposal
from moorage.engine.commands.rendering import Rendering
from moorage.engine.commands.request import Request
from moorage.engine.context import Context, naming
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.model import Created, Marked, Successor
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.refusals import Cause, classify
from moorage.manifest import kinds
from moorage.manifest.calls import Place
from moorage.manifest.chart import with_helms_marks
from moorage.manifest.definition import Definition, Json, Ref, annotations_of
from moorage.manifest.gitops import CONTROLLERS, Application, Controller, controller_of
from moorage.manifest.paths import parse_path
from moorage.release.record import Record
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.render.capabilities import crds_in
from moorage.sources.render.facts import served_by
from moorage.tasks import all_of


def refuse_part(project: Project, options: Mapping[str, Any]) -> None:
    """The root manages all that is below it, so a part of a repository cannot be handed over."""
    if not any(each.controller for each in project.releases):
        raise InputError("--hand-over needs an Argo CD or Flux repository; for Helm, see `moorage export helm`")
    if project.selection or project.standalone or options.get("only"):
        raise InputError("--hand-over is for the whole repository, so it takes no NAME, -L, -t or -l")
    if project.destinations:
        raise InputError("--hand-over takes no --destination; without it, the controller deploys to the other clusters")


async def announced(planned: Planned, *, is_preview: bool) -> Planned:
    """The plans with notes on the hand-over. What stands in its way is refused, or is a preview's error."""
    destination = planned.destination
    started = await read_started(destination)
    _refuse_undefined_roots(destination, started)
    crds = [crd for each in planned.proposals for crd in crds_in(each.read.whole.manifest.definitions)]
    served = destination.context.mapper.discovery.api_versions | served_by(crd.body for crd in crds)
    objects = _own_objects(destination, started)
    if missing := sorted({f"{each.body['apiVersion']}/{each.body['kind']}" for each in objects} - served):
        raise InputError(
            f"cannot hand over, since neither the cluster nor the repository has the CRD of {first_few(missing)}; "
            "install the controller first, or add it to the repository"
        )
    await _refuse_rejected(planned, objects)
    proposals = await all_of(_announced(destination, each) for each in planned.proposals)
    if not is_preview:
        refuse(InputError(f"release {p.context.name}: {p.summary.error}") for p in proposals if p.summary.error)
    return planned._replace(proposals=proposals, due=proposals if planned.due is planned.proposals else planned.due)


async def hand_over_request(destination: Destination) -> Request:
    """The request that follows a successful apply."""
    await destination.context.mapper.refresh()
    started = await read_started(destination)
    objects = tuple(_own_objects(destination, started))
    return Request("export", "orphan", partial(_to_controller, destination, started, objects))


async def _refuse_rejected(planned: Planned, objects: Sequence[Created]) -> None:
    """Dry-run the controller's objects, except those of a group whose CRDs the apply is about to change."""
    context = planned.destination.context
    outcomes = (outcome for each in planned.proposals for outcome in each.summary.objects)
    written = (each.ref for each in outcomes if each.action and each.action.writes)
    changing = {ref.name.partition(".")[2] for ref in written if ref.group_kind == kinds.CRD}
    context.redactor.learn(each.body for each in objects)
    async with context.in_time():
        found = await all_of(_rejection(context, each) for each in objects if Ref.of(each.body).group not in changing)
    if rejections := [context.redactor.text(each) for each in found if each]:
        heading = "cannot hand over, since the server rejects what the controller needs"
        raise InputError(f"{heading}\n" + first_few(rejections, MOST_NAMED, "\n"))


async def _rejection(context: Context, created: Created) -> str:
    """Only a verdict on the object counts. The apply may yet bring a namespace, a right or a webhook's server."""
    ref, client = Ref.of(created.body), context.client
    if not (resource := context.mapper.discovery.find(*ref.group_kind, created.body["apiVersion"].rpartition("/")[2])):
        return ""
    try:
        if not (created.if_absent and await client.get(resource, *ref[2:], metadata_only=True)):
            await client.apply(resource, created.body, manager=created.manager, dry_run=True, metadata_only=True)
    except ClusterError as error:
        if (refusal := classify(error)).cause in (Cause.INVALID, Cause.MALFORMED, Cause.IMMUTABLE, Cause.DENIED):
            return f"{ref}: {refusal.message}"
    return ""


async def _announced(destination: Destination, proposal: Proposal) -> Proposal:
    context, release = proposal.context, destination.releases[proposal.context.name]
    if not (controller := _controller(release)):
        return proposal
    notes, error = [f"the release is then left to {controller.tool}, and moorage forgets it"], ""
    if (manifest := proposal.read.whole.manifest).charts:
        async with destination.slots, context.in_time():
            with naming(context):
                source = await source_of(context, release)
                rendering = Rendering(context, source, proposal.record, if_deployed=True, crds=proposal.read.crds)
                replaced = await _replaced(
                    context, controller, Rendered(manifest, source, await rendering.plain_facts())
                )
        notes += replacement_notes(replaced, controller.tool)
        error = _about_passwords(controller, replaced)
    return proposal._replace(summary=replace(proposal.summary, notes=(*proposal.summary.notes, *notes), error=error))


async def _to_controller(
    destination: Destination, started: Collection[str], objects: tuple[Created, ...], context: Context, record: Record
) -> Inputs:
    release = destination.releases[context.name]
    if not (controller := _controller(release)):  # one of a moorage.yaml's own
        raise no_such_release(context)
    inputs, successor = await to_orphan(context, record), Successor(controller.tool, controller.manager)
    if record.latest and release.name not in started:
        manifest = (await read_revision(context, record, record.latest)).manifest
        if manifest.charts:  # a release that was held back has not been checked yet
            async with destination.slots:
                deployed = await as_deployed(context, record, release)
                if error := _about_passwords(controller, await _replaced(context, controller, deployed)):
                    raise InputError(error)
                if place := controller.helm_record:
                    more = release.controller_objects
                    successor = await helm_successor(context, record, deployed, successor, place[0], more)
        if isinstance(controller, Application):
            defined = placed_objects(context, manifest)
            marked = [Marked(each.ref, {"annotations": controller.last_applied(each.body)}) for each in defined]
            # Argo CD would prune what git has dropped and the apply has kept, such as a volume.
            kept = record.inventory.keys() - {each.ref for each in defined}
            marked += (Marked(ref, {"annotations": controller.untracking}) for ref in sorted(kept))
            successor = msgspec.structs.replace(successor, marked=tuple(marked))
    return replace(inputs, successor=msgspec.structs.replace(successor, objects=objects))


def _controller(release: ProjectRelease) -> Controller | None:
    """The controller as the repository defines it."""
    definition = release.definition
    return controller_of(definition.body) if definition and definition.ref.group_kind in CONTROLLERS else None


def _own_objects(destination: Destination, started: Collection[str]) -> list[Created]:
    """Sources and settings come first. Controllers follow from the deepest up, so none starts before its children."""
    releases, found = destination.releases.values(), dict[Ref, Created]()
    roots = {ref for each in releases if not each.parent for ref in _starters(each)}
    for release in releases:
        if not (controller := _controller(release)):
            continue
        own = () if release.destination else release.controller_objects
        for each in (*own, *release.root_objects):
            kind, body = each.ref.group_kind, _as_written_by(controller, release, each)
            rank = 0
            if kind in CONTROLLERS:
                rank = len(releases) + 1 if each.ref in roots else len(releases) - _depth(destination, release)
            may_update = controller.is_own_kind(kind) and kind not in CONTROLLERS and release.name not in started
            found.setdefault(each.ref, Created(body, controller.manager, rank, if_absent=not may_update))
    return sorted(found.values(), key=lambda each: each.rank)


def _as_written_by(controller: Controller, release: ProjectRelease, definition: Definition) -> Json:
    if controller.helm_record:
        return with_helms_marks(definition.body, release.release_name, release.namespace or "")
    if isinstance(controller, Application) and (applied := controller.last_applied(definition.body)):
        return definition.with_metadata(annotations=annotations_of(definition.body) | applied).body
    return definition.body


def _starters(release: ProjectRelease) -> list[Ref]:
    """The objects whose creation has the controller deploy the release."""
    return [each.ref for each in (release.definition, release.generator) if each]


def _depth(destination: Destination, release: ProjectRelease) -> int:
    return 1 + _depth(destination, destination.releases[release.parent]) if release.parent else 0


def _refuse_undefined_roots(destination: Destination, started: Collection[str]) -> None:
    releases = destination.releases.values()
    defined = {each.ref for release in releases for each in (*release.controller_objects, *release.root_objects)}
    for release in releases:
        if release.controller and release.name not in started and defined.isdisjoint(_starters(release)):
            raise InputError(
                f"cannot hand over, since the repository does not define {release.controller}, which is its root; "
                "add that and its source to the cluster's folder"
            )


async def _replaced(context: Context, controller: Controller, rendered: Rendered) -> Replaced:
    """Argo CD runs every hook at every sync. It leaves an ignored field alone only if it is told to."""
    replaced = await replaced_secrets(context, rendered, runs_all_hooks=not controller.helm_record)
    if isinstance(controller, Application) and controller.has_option("RespectIgnoreDifferences=true"):
        return {
            place: value for place, value in replaced.items() if not _is_ignored(place, context.options.ignore_paths)
        }
    return replaced


def _is_ignored(place: Place, rules: Sequence[str]) -> bool:
    paths = (rule.partition(":")[2] for rule in rules if rule.startswith(f"Secret/{place.secret}:"))
    return any(parse_path(each) in (("data",), ("data", place.key)) for each in paths)


def _about_passwords(controller: Controller, replaced: Replaced) -> str:
    """A new certificate loses nothing, but a new password may lock a workload out of its data."""
    if deleted := sorted({f"{each.namespace}/{each.secret}" for each, value in replaced.items() if value is None}):
        return (
            f"cannot hand over, since {controller.tool}'s first upgrade would delete Secret {first_few(deleted)}, "
            "which the chart renders only once; have the chart annotate it with helm.sh/resource-policy: keep"
        )
    passwords = [place for place, value in replaced.items() if not str(value).lstrip().startswith("-----BEGIN ")]
    if not passwords:
        return ""
    keys = first_few([f"{each.key} of Secret {each.namespace}/{each.secret}" for each in passwords])
    return (
        f"cannot hand over, since {controller.tool} would replace the generated {keys}; give the chart that value "
        "in the repository, or a Secret to read it from. If the release is deployed, use the value that it has"
    )
