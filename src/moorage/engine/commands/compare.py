"""Comparing two sets of definitions, with no cluster to say what it would make of them."""

from collections.abc import Iterable

from moorage.engine.plan.outcomes import as_changed_to, with_hook
from moorage.engine.results import Action, Change, Outcome
from moorage.engine.ssa.diff import changes
from moorage.errors import InputError
from moorage.health.state import State
from moorage.manifest.chart import hook_name
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.markers import policy_of
from moorage.manifest.secrets import masked

Key = tuple[Ref, str]


def keyed(definitions: Iterable[Definition]) -> dict[Key, Definition]:
    """Keys each object by its ref and a suffix, since a hook may share its name with another object, or have none."""
    found: dict[Key, Definition] = {}
    for each in definitions:
        is_plain = each.ref.name and (each.ref, "") not in found
        suffix = "" if is_plain else f"{each.body['metadata'].get('generateName')} {hook_name(each)}"
        while (each.ref, suffix) in found:
            suffix += "+"
        found[each.ref, suffix] = each
    return found


def compared(old: Definition | None, new: Definition | None) -> Outcome:
    shown, found = new or old, tuple[Change, ...]()
    assert shown
    if old and new:
        action = Action.UPDATE if (found := changes(old.body, new.body, nulls=True)) else Action.UNCHANGED
    elif new:
        action, found = Action.CREATE, (Change("", None, masked(new.body)),)
    else:
        action = Action.DELETE
    outcome = Outcome(shown.ref, shown.body["apiVersion"], State.UNKNOWN, action=action, changes=found)
    if action is Action.UPDATE:
        outcome = as_changed_to(outcome, shown.body)
    try:
        hooks = [policy_of(each.body).hook for each in (old, new) if each]
    except InputError:  # a malformed marker is for lint to report, and the diff may be what mends it
        return outcome
    return with_hook(outcome, hooks[-1] if all(hooks) else None)
