"""Reading Argo CD's and Flux's live objects: what each has deployed, what it would write, and what it manages."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.observe.history import list_helm_records
from moorage.engine.observe.live import list_across, list_if_served
from moorage.engine.observe.update import dry_run_as
from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.observed import DryRun
from moorage.engine.plan.resources import scopes
from moorage.engine.ssa.diff import differences
from moorage.engine.ssa.managers import entries
from moorage.engine.ssa.on_behalf import predicted_for
from moorage.engine.ssa.request import Desired
from moorage.errors import ClusterError
from moorage.kube.refusals import classify
from moorage.kube.resources import CRDS, SECRETS
from moorage.kube.retry import unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.crds import defaulted, schema_of
from moorage.manifest.definition import GroupKind, Json, Ref, labels_of
from moorage.manifest.gitops import CONTROLLERS, Controller, controller_of
from moorage.manifest.ordering import HELM_HOOK
from moorage.manifest.scope import placed
from moorage.sources.render.helm.release import decode_release


class Deployed(NamedTuple):
    """What a controller has deployed, as it remembers that."""

    inventory: Mapping[Ref, str] = {}  # each object's version
    written: Mapping[Ref, Json] = {}  # the definitions in Helm's record
    hooks: Mapping[Ref, Json] = {}  # those of its hooks
    helm_revision: int = 0


async def read_deployed(context: Context, controller: Controller | None) -> Deployed:
    """Helm upgrades from its last deployed revision, and from the latest if none is."""
    if not (controller and controller.helm_record):
        return Deployed(controller.inventory if controller else {})
    stored = await list_helm_records(context, *controller.helm_record)
    if not stored or labels_of(stored[-1]).get("status") == "uninstalled":
        return Deployed()
    release = decode_release(([each for each in stored if labels_of(each).get("status") == "deployed"] or stored)[-1])
    context.redactor.learn_manifest(manifest := release.objects())
    is_namespaced = scopes(context.mapper.discovery, manifest.definitions)
    definitions = [placed(each, release.namespace, is_namespaced) for each in manifest.definitions]
    objects = [each for each in definitions if HELM_HOOK not in each.annotations]
    hooks = {each.ref: each.body for each in definitions if HELM_HOOK in each.annotations}
    return Deployed({d.ref: d.version for d in objects}, {d.ref: d.body for d in objects}, hooks, release.version)


async def read_secret_inputs(context: Context, controller: Controller) -> list[Json]:
    """Read the Secrets that a live controller names. Its objects hold their values even if git no longer names them."""
    found = []
    for ref in controller.secret_inputs:
        read = partial(context.client.get, SECRETS, ref.namespace, ref.name)
        found.append(await unless_forbidden(context.tasks.once((context.client, ref), read), None))
    return list(filter(None, found))


async def try_for_controller(context: Context, state: DesiredState, desired: Desired, live: Json) -> DryRun:
    """Predict a controller's update. Only one that changes something is sent to the server, to be checked."""
    control, ref, resource = state.project.control, desired.ref, desired.resource
    assert control
    after = predicted_for(control.kind, desired, live, control.written.get(ref), ref in control.listed)
    if any(differences(live, after)) and ref.group not in kinds.BUILT_IN_GROUPS:
        name = f"{resource.plural}.{resource.group}"
        read = partial(context.tasks.once, ("crd", name), lambda: context.client.get(CRDS, "", name))
        crd = state.resources.crds.get(ref.group_kind) or await unless_forbidden(read(), None)
        after = defaulted(after, schema_of(crd, resource.version))
    if not any(differences(live, after)):
        return DryRun(desired, live, after)
    try:
        return DryRun(desired, live, await dry_run_as(context, desired, live, after))
    except ClusterError as error:
        return DryRun(desired, live, after, refusal=classify(error))


async def read_managers(context: Context, objects: Collection[Json]) -> dict[Ref, Controller]:
    """Find the unsuspended controller of each object that has one. Only a controller's traces cost a request."""
    found: dict[Ref, Controller] = {}
    for kind, row in CONTROLLERS.items():
        if not (marked := [each for each in objects if row.namespace_named_by(each) or _has_written(row, each)]):
            continue
        for controller in await _list(context, kind, marked):
            if not (controller.is_suspended or controller.is_remote):
                found |= {Ref.of(each): controller for each in marked if controller.manages(each)}
    return found


async def read_ancestors(context: Context, controllers: Iterable[Controller]) -> list[Controller]:
    """The controllers that would undo a change to these, and theirs in turn, with the topmost first."""
    found: dict[Ref, Controller] = {}
    level, seen = {each.ref: each for each in controllers}, list[set[Ref]]()
    while level and set(level) not in seen:  # a root may manage itself
        seen.append(set(level))
        managers = await read_managers(context, [each.body for each in level.values()])
        level = {each.ref: each for each in managers.values()}
        found = level | found
    return list(found.values())


def _has_written(row: type[Controller], live: Json) -> bool:
    return any(entry.get("manager") == row.manager for entry in entries(live))


async def _list(context: Context, kind: GroupKind, marked: Collection[Json]) -> list[Controller]:
    """An account that may not list them everywhere looks in the namespaces that the objects' marks name."""
    row, resource = CONTROLLERS[kind], context.mapper.readable(kind)
    if not resource:
        return []
    listed = await unless_forbidden(list_if_served(context.client, resource, "", whole=True), None)
    if listed is None and (namespaces := {row.namespace_named_by(each) for each in marked} - {""}):
        listed = await unless_forbidden(list_across(context, resource, namespaces, whole=True), None)
    if listed is None and (written := next((each for each in marked if _has_written(row, each)), None)):
        raise ClusterError(
            f"cannot tell whether {row.tool} still manages {Ref.of(written)}, which it has written; "
            f"let this account list {resource.plural}.{resource.group}"
        )
    return list(map(controller_of, listed or []))
