"""A step for every chosen object, and which of them the server has to be asked about first."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.engine.plan.actions import conforming, from_dry_run, from_inventory
from moorage.engine.plan.controlled import controlled_step
from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Step
from moorage.engine.plan.observed import LiveObjects, Observed
from moorage.engine.plan.replacement import addresses
from moorage.engine.results import Action
from moorage.engine.ssa.ownership import Ownership, is_terminating, ownership_of
from moorage.engine.ssa.request import Desired
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest import kinds, products
from moorage.manifest.crds import defined_kind, schema_of, unknown_fields
from moorage.manifest.definition import Json, Ref, labels_of
from moorage.manifest.paths import show_path
from moorage.messages import Message
from moorage.release.applyset import PART_OF

# Mappings whose keys are the user's own words, so that no key of theirs can be an unknown field.
_FREE_MAPS = {"labels", "annotations", "data", "binaryData", "matchLabels", "nodeSelector", "properties"}
# Schemas nest without end, and each level has the same fields. Some of those may hold anything.
_SCHEMA = "schema"
_SUBSCHEMAS = {"additionalProperties", "allOf", "anyOf", "items", "not", "oneOf"}
_FREE_IN_SCHEMA = {"default", "enum", "example"}


def evident_steps(state: DesiredState, objects: Mapping[Ref, Desired], live: LiveObjects) -> dict[Ref, Step | None]:
    """Return each object's step as far as metadata and the inventory decide it. None calls for a dry-run."""
    going = [desired for ref, desired in objects.items() if is_terminating(live.found.get(ref))]
    namespaces = {each.ref.name for each in going if each.ref.group_kind == kinds.NAMESPACE}
    custom_kinds = {defined_kind(each.body) for each in going if each.ref.group_kind == kinds.CRD}
    from_crds_folders = _from_crds_folders(state)

    def step(desired: Desired) -> Step | None:
        ref, member, found = desired.ref, state.record.inventory.get(desired.ref), live.found.get(desired.ref)
        if refusal := live.unread.get(ref):
            return Step(desired, Action.UPDATE if member else Action.CREATE, refusal=refusal)
        if ref.namespace in namespaces or ref.group_kind in custom_kinds:  # its Namespace or CRD is being deleted
            return Step(desired, Action.CREATE)
        if found and ref.group_kind == kinds.CRD and _is_foreign_crd(found, state):
            if ref.name in from_crds_folders:
                return _shared(desired, found, state, "another's CRD, which is used as it is, as Helm does for crds/")
            if ref in state.project.share.as_found:
                return _shared(desired, found, state, "another's CRD, which stays as its owner defines it")
        return from_inventory(desired, found, member, state.release.id)

    return {node: step(desired) for node, desired in objects.items()}


def creates_to_check(
    state: DesiredState, steps: Iterable[Step | None], in_doubt: Iterable[Ref], seen: set[object]
) -> Iterator[Desired]:
    """The new objects to dry-run: those with a field that is not yet `seen`, and those that may meet an obstacle."""
    if state.verb in ("status", "import"):
        return
    dropped = {member.ref.group_kind for member in state.dropped}
    rules_change = any(map(products.admits, [*dropped, *(ref.group_kind for ref in in_doubt)]))
    new = [
        step.desired for step in steps if step and step.action in (Action.CREATE, Action.REPLACE) and not step.refusal
    ]
    # The server takes a second over a large CRD, so each field is checked on the smallest object that has it.
    for desired in sorted(new, key=lambda each: len(msgspec.json.encode(each.body))):
        kind, is_borrowed = desired.ref.group_kind, desired.ref in state.project.share.borrowed
        if state.resources.discovery.find(*kind, desired.resource.version) and not is_borrowed:
            known = len(seen)
            _collect_fields(desired.body, desired.resource, seen)
            is_novel = len(seen) > known
            if is_novel or state.verb == "plan" or rules_change or kind in dropped or addresses(desired.body):
                yield desired


def _collect_fields(value: Any, place: object, seen: set[object], *, is_free: bool = False) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            if place is _SCHEMA and key in _FREE_IN_SCHEMA:
                continue
            field = place, "" if is_free else key
            seen.add((field, type(inner)))
            if isinstance(inner, dict | list):
                is_subschema = place == (_SCHEMA, "properties") or (place is _SCHEMA and key in _SUBSCHEMAS)
                is_schema = is_subschema or key == "openAPIV3Schema"
                _collect_fields(inner, _SCHEMA if is_schema else field, seen, is_free=not is_free and key in _FREE_MAPS)
    elif isinstance(value, list):
        for item in value:
            seen.add((place, type(item), "item"))
            _collect_fields(item, place, seen)


def final_steps(
    state: DesiredState, objects: Mapping[Ref, Desired], observed: Observed, guard: Guard
) -> dict[Ref, Step]:
    evident = evident_steps(state, objects, observed.live)
    decide = partial(from_dry_run, guard=guard)
    if control := state.project.control:
        decide = partial(controlled_step, control=control, may_replace=state.options.allow_replace)
    steps = {ref: step or decide(observed.dry_runs[ref]) for ref, step in evident.items()}
    if state.operation == "install" and any(step.live and not step.desired.policy.hook for step in steps.values()):
        steps |= {ref: _not_remade(step, state) for ref, step in steps.items() if _would_remake_used_data(step, state)}
    for node, step in steps.items():
        if node in state.project.share.borrowed and not step.live:  # the release that owns the object creates it first
            steps[node] = replace(step, deferred=True)
        elif step.live and _is_equal_crd(step) and _is_foreign_crd(step.live, state):
            steps[node] = _shared(step.desired, step.live, state, "another's CRD, which is equal and so is shared")
        elif node != step.ref and step.ref in steps and not steps[step.ref].desired.policy.hook:
            steps[step.ref] = replace(steps[step.ref], deferred=True)  # a hook of that name is written first
    for ref in steps.keys() & observed.refusals.keys():
        if steps[ref].action.writes:
            steps[ref] = replace(steps[ref], refusal=observed.refusals[ref], is_new=True)
    return steps


def against_new_schemas(steps: Mapping[Ref, Step]) -> Iterator[Step]:
    """The steps that a CRD of this run will refuse. A dry-run cannot show this before the CRD is written."""
    crds = (step.desired.body for ref, step in steps.items() if ref.group_kind == kinds.CRD and step.action.writes)
    changing = {defined_kind(crd): crd for crd in crds}
    for step in steps.values():
        if step.action.writes and (crd := changing.get(step.ref.group_kind)):
            unknown = unknown_fields(step.desired.body, schema_of(crd, step.desired.resource.version))
            if message := "; ".join(f"{show_path(path)}: field not declared in schema" for path in unknown):
                is_new = step.action is Action.CREATE
                yield replace(step, refusal=Refusal(Cause.MALFORMED, message), is_new=is_new, deferred=False)


def crds_left_behind(state: DesiredState, steps: Iterable[Step]) -> Iterator[Message]:
    """A warning for each CRD in crds/ that no release will upgrade, when its definition is new to this one."""
    names = _from_crds_folders(state)
    if not names or state.verb not in ("apply", "plan"):
        return
    for step in steps:
        member = state.record.inventory.get(step.ref)
        is_left = step.ref.group_kind == kinds.CRD and step.ref.name in names and step.ownership is Ownership.BORROWED
        is_new = not member or member.digest != step.desired.digest
        if is_left and is_new and step.live and PART_OF not in labels_of(step.live):
            text = f"{step.ref} is from crds/ and exists already, so it is left as it is; to upgrade it, use --adopt"
            yield Message(text, "crd-not-upgraded", object=step.ref)


def _from_crds_folders(state: DesiredState) -> set[str]:
    return {name for chart in state.inputs.manifest.charts for name in chart.crds}


def _is_equal_crd(step: Step) -> bool:
    """Whether a CRD differs only in metadata. Without the right to a dry-run, only its defined fields are compared."""
    is_judged = step.ref.group_kind == kinds.CRD and (not step.refusal or step.refusal.cause is Cause.FORBIDDEN)
    return is_judged and step.action is Action.UPDATE and all(c.path.startswith("metadata.") for c in step.changes)


def _is_foreign_crd(crd: Json, state: DesiredState) -> bool:
    """Whether the CRD is to stay someone else's. Even --adopt leaves one to a release that owns it."""
    ownership = ownership_of(crd, state.record.inventory.get(Ref.of(crd)), state.release.id)
    is_adopted = state.options.adopt and PART_OF not in labels_of(crd)
    return ownership is Ownership.FOREIGN and not is_adopted and not is_terminating(crd)


def _shared(desired: Desired, live: Json, state: DesiredState, note: str) -> Step:
    member = conforming(desired, live, Ownership.BORROWED, state.release.id)
    return Step(desired, Action.UNCHANGED, live, Ownership.BORROWED, member, notes=(note,))


def _would_remake_used_data(step: Step, state: DesiredState) -> bool:
    """Whether an install hook is about to remake data that the objects already there may depend on."""
    hook = step.desired.policy.hook
    if not (
        hook
        and not hook.in_place
        and step.action is Action.REPLACE
        and step.ref.group_kind in (kinds.SECRET, kinds.CONFIG_MAP)
    ):
        return False
    # A hook that every upgrade remakes is kept only from a run that has never seen it.
    return not (step.ref in state.record.inventory and any(moment.endswith("upgrade") for moment in hook.moments))


def _not_remade(step: Step, state: DesiredState) -> Step:
    assert step.live
    ownership = Ownership.BORROWED if step.ownership is Ownership.FOREIGN else step.ownership
    member = conforming(step.desired, step.live, ownership, state.release.id)
    note = "not made afresh, since the release's objects are there already and may depend on its values"
    return Step(step.desired, Action.UNCHANGED, step.live, ownership, member, notes=(note,))
