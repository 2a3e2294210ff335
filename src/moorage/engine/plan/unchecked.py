"""Planning for an account that may only read. A dry-run takes the right to write, so its answer is predicted."""

import re
from collections.abc import Mapping
from dataclasses import replace

from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.observed import DryRun, Observed
from moorage.engine.ssa.ownership import ownership_of
from moorage.engine.ssa.predict import immutable_changes, predicted, with_servers_values
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest.definition import Json, Ref
from moorage.manifest.paths import show_path

# Other refusals of that cause, such as of a Role that grants too much, are the server's verdict on the object.
_MAY_NOT_WRITE = re.compile(r" cannot (create|patch|delete) resource ")


def unchecked(state: DesiredState, observed: Observed) -> set[Ref]:
    """The objects that the account may not dry-run. Its rights say nothing of what a controller may write."""
    refusals = {**observed.refusals, **{ref: each.refusal for ref, each in observed.dry_runs.items()}}
    forbidden = {ref: each for ref, each in refusals.items() if each and each.cause is Cause.FORBIDDEN}
    return {
        ref for ref, refusal in forbidden.items() if state.project.control or _MAY_NOT_WRITE.search(refusal.message)
    }


def with_predictions(state: DesiredState, observed: Observed, written: Mapping[Ref, Json]) -> Observed:
    """`written` holds the definitions that the live objects last conformed to, where they are known."""
    refs = unchecked(state, observed)
    guesses = {ref: _prediction(state, observed.dry_runs[ref], written.get(ref)) for ref in refs & {*observed.dry_runs}}
    refusals = {ref: refusal for ref, refusal in observed.refusals.items() if ref not in refs}
    return replace(observed, dry_runs={**observed.dry_runs, **guesses}, refusals=refusals)


def _prediction(state: DesiredState, dry_run: DryRun, written: Json | None) -> DryRun:
    desired, live, release_id = dry_run.desired, dry_run.live, state.release.id
    assert live
    ownership = ownership_of(live, state.record.inventory.get(desired.ref), release_id)
    after = dry_run.after or with_servers_values(live, predicted(desired, live, ownership, release_id), written)
    if (written or dry_run.after) and (
        paths := immutable_changes(live, after)
    ):  # otherwise a default could pass for a change
        message = "; ".join(f"{show_path(path)} cannot be changed" for path in paths)
        fields = tuple(tuple(map(str, path)) for path in paths)
        return DryRun(desired, live, dry_run.after, refusal=Refusal(Cause.IMMUTABLE, message, fields))
    return DryRun(desired, live, after)
