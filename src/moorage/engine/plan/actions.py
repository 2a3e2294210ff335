"""What is to be done about one object: create, update, replace or nothing."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from moorage.engine.plan.autoscaling import AUTOSCALED
from moorage.engine.plan.guard import Guard, Purpose, holds_data
from moorage.engine.plan.model import Step
from moorage.engine.plan.observed import DryRun
from moorage.engine.plan.replacement import can_keep_pods
from moorage.engine.results import Action
from moorage.engine.ssa.diff import changes, replacement_changes
from moorage.engine.ssa.dropped import defined, dropped, keepers
from moorage.engine.ssa.fieldsets import Field, path_of
from moorage.engine.ssa.managers import applied_by, predecessors, stamp
from moorage.engine.ssa.ownership import Ownership, is_terminating, manager_for, ownership_of, uid_of
from moorage.engine.ssa.request import Desired, apply_request, to_keep
from moorage.errors import InputError, first_few
from moorage.kube.refusals import Cause
from moorage.manifest import kinds
from moorage.manifest.definition import Json
from moorage.manifest.markers import policy_of
from moorage.manifest.paths import show_path
from moorage.release.record import Member

_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "nodePort", "healthCheckNodePort")


def conforming(desired: Desired, live: Json, ownership: Ownership, release_id: str) -> Member:
    """Return the inventory entry that lets the next run see, from metadata alone, that nothing has changed."""
    evidence, borrowed = stamp(live, manager_for(ownership, release_id)), ownership is not Ownership.OWNED
    return replace(desired.member, uid=uid_of(live), digest=desired.digest, stamp=evidence, borrowed=borrowed)


def from_inventory(desired: Desired, live: Json | None, member: Member | None, release_id: str) -> Step | None:
    """Return the step that metadata and the inventory decide, or None if it takes a dry-run to tell."""
    if desired.policy.write == "never":
        return Step(desired, Action.KEEP, live, member=member)
    if live is None or is_terminating(live):
        has_run = member and (member.finished or member.started) and member.digest == desired.digest
        if has_run and not desired.policy.hook:
            return Step(desired, Action.UNCHANGED, member=member)
        return Step(desired, Action.CREATE, live)
    ownership = ownership_of(live, member, release_id)
    if desired.policy.hook:
        return Step(desired, Action.REPLACE, live, ownership)
    if desired.policy.write == "if-absent":
        ownership = Ownership.BORROWED if ownership is Ownership.FOREIGN else ownership
        return Step(desired, Action.UNCHANGED, live, ownership, conforming(desired, live, ownership, release_id))
    if member and ownership is not Ownership.FOREIGN and member.digest == desired.digest:
        now = conforming(desired, live, ownership, release_id)
        if (now.uid, now.stamp) == (member.uid, member.stamp):
            return Step(desired, Action.UNCHANGED, live, ownership, member)
    return None


def is_switched_off(live: Json) -> bool:
    """Whether a marker on the live object says to leave it alone."""
    with suppress(InputError):
        return policy_of(live).write == "never"
    return False


def from_dry_run(dry_run: DryRun, guard: Guard) -> Step:
    """Return the step for an object whose conformance was in doubt."""
    desired, live, refusal = dry_run.desired, dry_run.live, dry_run.refusal
    member, release_id = guard.members.get(desired.ref), guard.release.id
    if live is None and refusal:
        return Step(desired, Action.UPDATE, refusal=refusal)
    if not (dry_run.after or refusal) or live is None:  # reading the whole object made a dry-run needless
        return from_inventory(desired, live, member, release_id) or Step(desired, Action.KEEP, live, member=member)

    ownership = ownership_of(live, member, release_id)
    notes = (
        tuple(_notes_on_kept_fields(desired, live, dry_run.after or {}))
        if ownership is Ownership.OWNED
        else _adoption_note(live, ownership)
    )
    step = Step(desired, Action.UPDATE, live, ownership, notes=notes, takeover=dry_run.takeover)
    evidence = conforming(desired, live, ownership, release_id)
    unchanged = replace(step, action=Action.UNCHANGED, member=evidence)
    # Some declared fields may be right without being ours, and then our stamp would not show an edit to them.
    unproven = replace(unchanged, member=replace(evidence, stamp=""))
    same_definition = member and member.digest.removesuffix(AUTOSCALED) == desired.digest.removesuffix(AUTOSCALED)
    may_skip_write = same_definition or ownership is Ownership.BORROWED
    if not (after := dry_run.after):
        body = apply_request(desired, live, ownership, release_id).body
        visible = changes(live, body, subset=True)
        if not visible and may_skip_write:
            return unproven
        if refusal and refusal.cause is Cause.IMMUTABLE:
            return _replacement(
                replace(step, changes=replacement_changes(live, body), refusal=refusal), live, dry_run, guard
            )
        return replace(step, changes=visible, refusal=refusal)
    if found := changes(live, after, nulls=True):
        return replace(step, changes=found)
    manager = manager_for(ownership, release_id)
    ours, ours_after = (applied_by(each, manager).get("fieldsV1") for each in (live, after))
    if ours == ours_after and (ours or ownership is Ownership.BORROWED):
        return unchanged
    notes += ("no value changes, only which fields the release manages",)
    return unproven if may_skip_write else replace(step, notes=notes)


def _replacement(step: Step, live: Json, dry_run: DryRun, guard: Guard) -> Step:
    if dry_run.successor and dry_run.successor.cause is not Cause.TAKEN:  # this run may yet free the address
        return replace(step, refusal=dry_run.successor)
    orphans = can_keep_pods(live, step.desired.body)
    guard = guard.remaking(step.ref, step.desired.policy, Purpose.REPLACE, orphans=orphans)
    if keep := guard.check(live, dry_run.dependants):
        return replace(step, notes=(*_changed_fields_note(step, live), keep.reason))
    loses_claims = step.ref.group_kind == kinds.STATEFUL_SET and holds_data(live) and not orphans
    resizes = () if loses_claims else dry_run.resizes
    notes = (*step.notes, "an immutable field changed", *(f"claim {claim} grows to {size}" for claim, size in resizes))
    if orphans:
        notes += ("its pods keep running, with the claims that they have",)
    if loses_claims:
        notes += ("its claims and their data go with it",)
    return replace(
        step, action=Action.REPLACE, refusal=dry_run.successor, notes=notes, resizes=resizes, orphans=orphans
    )


def _changed_fields_note(step: Step, live: Json) -> tuple[str, ...]:
    """Name the changed fields, since the server may name only a whole template, and a refusal shows no diff."""
    if not step.refusal:
        return ()
    refused = tuple(f"{'.'.join(path)}." for path in step.refusal.fields)
    gone = (show_path(path_of(field)) for field in _dropped(step.desired, live, live))
    paths = [path for path in dict.fromkeys((*(c.path for c in step.changes), *gone)) if path.startswith(refused)]
    return (f"it differs in {first_few(paths)}",) if paths else ()


def _dropped(desired: Desired, live: Json, within: Json) -> Iterator[Field]:
    return dropped(within, to_keep(desired, live), defined(live, desired.earlier))


def _notes_on_kept_fields(desired: Desired, live: Json, after: Json) -> Iterator[str]:
    for field in _dropped(desired, live, after):
        if names := keepers(live, field):
            yield f"{show_path(path_of(field))} was dropped, but stays: {' and '.join(names)} manages it"
        elif desired.ref.group_kind == kinds.SERVICE and field[-1][2:] in _ALLOCATED:
            yield f"{show_path(path_of(field))} was dropped, but stays: the Service keeps its addresses"


def _adoption_note(live: Json, ownership: Ownership) -> tuple[str, ...]:
    if ownership is not Ownership.FOREIGN:
        return ()
    tools = " and ".join(predecessors(live))
    return (f"adopted from {tools}" if tools else "adopted",)
