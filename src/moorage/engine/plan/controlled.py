"""Where a plan for Argo CD or Flux differs from moorage's own: what is compared, and what is deleted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from moorage.engine.plan.actions import is_switched_off
from moorage.engine.plan.desired import Control, Inputs
from moorage.engine.plan.model import Keep, Step
from moorage.engine.plan.observed import DryRun, LiveObjects
from moorage.engine.plan.resources import scopes
from moorage.engine.results import Action
from moorage.engine.ssa.diff import changes, replacement_changes
from moorage.engine.ssa.on_behalf import as_ours
from moorage.errors import first_few
from moorage.graph.bundle import Bundle
from moorage.kube.discovery import Discovery
from moorage.kube.refusals import Cause
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.gitops import Controller
from moorage.manifest.scope import placed
from moorage.messages import Message
from moorage.release.record import Member


class Dropped(NamedTuple):
    members: list[Member]  # that are live and still the controller's, or that cannot be read
    kept: dict[Ref, Keep]
    warnings: list[Message]


def compared(
    kind: type[Controller], inputs: Inputs, discovery: Discovery, namespace: str, crds: Sequence[Definition]
) -> tuple[Bundle, dict[Ref, Definition]]:
    """The objects that such a controller keeps in sync, and all that is defined, which includes its hooks.

    The controller has an order of its own, so the markers about order are left out.
    """
    definitions = inputs.manifest.definitions
    hooks = [each for each in definitions if not each.annotations.keys().isdisjoint(kind.hook_markers)]
    objects = [each for each in definitions if each.annotations.keys().isdisjoint(kind.hook_markers)]
    if hooks:
        inputs = replace(inputs, manifest=inputs.manifest.with_definitions(objects))
    bundle = inputs.expand(discovery, namespace, with_tests=True, siblings=crds)
    policies = {
        ref: replace(policy, hook=None, external=False, write=policy.write if kind.heeds_markers else "always")
        for ref, policy in bundle.policies.items()
    }
    is_namespaced = scopes(discovery, (*crds, *definitions))
    defined = (placed(each, namespace, is_namespaced) for each in (*hooks, *objects))
    return replace(bundle, policies=policies, orderings={}, tests=frozenset()), {each.ref: each for each in defined}


def dropped_by(
    controller: Controller,
    members: Iterable[Member],
    live: LiveObjects,
    takers: Mapping[Ref, str],
    prunes: bool,
    *,
    is_removed: bool,
) -> Dropped:
    """What becomes of the members that git has dropped. `takers` names the release that defines one of them now."""
    dropped, at_risk = Dropped([], {}, []), list[Ref]()
    for member in members:
        ref, found = member.ref, live.found.get(member.ref)
        if ref in live.unread:
            dropped.members.append(member)
        elif found and controller.owns(found):
            dropped.members.append(member)
            why = controller.spares(found, is_removed=is_removed) if prunes else f"{controller.ref} does not prune"
            if ref in takers:
                dropped.kept[ref] = Keep(f"it moves to release {takers[ref]}")
                at_risk += [] if why else [ref]
            elif why:
                dropped.kept[ref] = Keep(why)
    if at_risk:
        what, taker = first_few(list(map(str, at_risk))), takers[at_risk[0]]
        text = f"{controller.ref} deletes {what} if it acts before release {taker} does, which then creates that again"
        dropped.warnings.append(Message(text, "moves-unsafely", release=taker))
    return dropped


def controlled_step(dry_run: DryRun, control: Control, *, may_replace: bool) -> Step:
    """The step for a live object. A controller replaces what it is told to, whatever data that holds."""
    desired, live, refusal = dry_run.desired, dry_run.live, dry_run.refusal
    assert live
    if control.kind.heeds_markers and is_switched_off(live):
        return Step(desired, Action.KEEP, live)
    seen = as_ours(control.kind, live)
    found = changes(seen, dry_run.after) if dry_run.after else replacement_changes(seen, desired.body)
    if control.reinstalls and desired.ref in control.listed:
        note = "the release gets another name, namespace or chart, so Helm uninstalls it first"
        return Step(desired, Action.REPLACE, live, changes=found, notes=(note,))
    if refusal and refusal.cause is Cause.IMMUTABLE and (may_replace or desired.policy.allow_replace):
        return Step(desired, Action.REPLACE, live, changes=found, notes=("an immutable field changed",))
    return Step(desired, Action.UPDATE if found else Action.UNCHANGED, live, changes=found, refusal=refusal)
