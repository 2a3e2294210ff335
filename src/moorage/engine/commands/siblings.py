"""Settling which of a project's releases owns each object, and which objects move between them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.inputs import Read, may_be_early, refuse, render_together
from moorage.engine.commands.records import Recorded, Records, read_others
from moorage.engine.commands.removed import about_new_claims, about_removed, unread
from moorage.engine.commands.request import Request
from moorage.engine.commands.sibling_config import warn_of_stale_pods, with_sibling_config
from moorage.engine.commands.values_from import warn_of_stale_values
from moorage.engine.context import Context, naming
from moorage.engine.observe.history import learn_earlier_secrets, read_revision
from moorage.engine.observe.live import LiveReader
from moorage.engine.observe.project import abandoned_crds
from moorage.engine.plan.desired import InProject, Inputs
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Keep
from moorage.engine.plan.siblings import Overlap, Share, Sibling, defined_by, inherit
from moorage.errors import InputError, MoorageError, first_few
from moorage.graph.bundle import Bundle
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.ordering import hook_marker
from moorage.messages import Message
from moorage.release.applyset import Release
from moorage.release.deployer import Deployer
from moorage.release.record import Record
from moorage.sources.project.model import ProjectRelease
from moorage.sources.project.sources import ChartSource
from moorage.sources.render.capabilities import crds_in
from moorage.tasks import all_of

_STRANDED = Keep(
    "it came from a release that does not take it back, so it stays for the next apply", is_remembered=True
)
_LEFT_OVER = Keep("it may move to another release, so it stays for the next apply")


class Settled(NamedTuple):
    """A release of the run, ready to be planned."""

    context: Context
    record: Record
    read: Read
    bundle: Bundle
    project: InProject = InProject()


async def settle(
    destination: Destination,
    request: Request,
    records: Records,
    reads: Mapping[str, Read],
    deployers: Mapping[str, Deployer | None],
    reader: LiveReader,
) -> tuple[list[Settled], list[Guard]]:
    """Return the run's releases, each with its share, and a guard for each release that the run leaves alone."""
    crds = [crd for each in reads.values() for crd in crds_in(each.whole.manifest.definitions)]
    releases = [
        Settled(context, record, read, _expand(context, read.inputs, crds, with_tests=request.verb == "test"))
        for name, read in reads.items()
        for context, record in [records.chosen[name]]
    ]
    running = [_as_sibling(request, each, crds) for each in releases]
    idle = {name: each for name, each in (records.chosen | records.idle).items() if name not in reads}
    unlisted = await _siblings_by_label(destination, releases, running)
    by_sources, doubts = await _by_sources(destination, request, running, idle, crds)
    recalled = [each for name, each in idle.items() if name not in by_sources] + unlisted
    left = [Sibling(context.name, context.release, record, {}) for context, record in records.left]
    siblings = [*running, *by_sources.values(), *left]
    if request.verb in ("apply", "plan"):
        Overlap(siblings).refuse_conflicts()
    overlap = Overlap([*await _by_revisions(recalled, running), *siblings])
    async with destination.context.in_time():
        shares = overlap.settle(await reader.read(overlap.to_read()))
        if request.verb in ("apply", "plan"):
            await _inherit_crds(releases, shares, reader)
    others = [*idle.values(), *records.left, *unlisted]
    givers = (each for each in (*records.chosen.values(), *others) if shares[each.context.release].moving)
    await all_of(learn_earlier_secrets(each.context, each.record) for each in givers)  # a taker's diff shows them
    _warn(destination, request, records, shares)
    for context, record, read, bundle, _ in releases:
        is_new = request.verb in ("apply", "plan") and not record.last_good()
        if is_new and (
            text := await about_new_claims(context.release, bundle, read.whole.manifest.charts, records.left)
        ):
            context.events.warn(text)
    if not request.recall:
        releases = await all_of(_following_config(each, running, list(idle.values())) for each in releases)
    if request.verb in ("apply", "plan") and not request.operator:
        outside = [each for name, each in records.idle.items() if destination.releases[name].enabled]
        written = [(each.context, own.defined) for each, own in zip(releases, running, strict=True)]
        await all_of(warn_of_stale_pods(*each, outside) for each in written)
        await all_of(warn_of_stale_values(*each, outside, destination.releases) for each in written)

    def with_share(release: Settled, own: Sibling) -> Settled:
        name, share = release.context.name, shares[release.context.release]
        if doubts:
            share.moving.update({ref: Keep(doubts[0]) for ref in own.dropped if ref not in share.moving})
        waiting = _awaiting_apply(request, release)
        share.moving.update({ref: waiting[ref] for ref in waiting.keys() & own.dropped if ref not in share.moving})
        if request.recall:  # the owner may have upgraded a CRD since that revision
            share.as_found.update(ref for ref, member in release.record.inventory.items() if member.borrowed)
        listed = destination.releases.get(name)
        needs = tuple(each for each in listed.needs if each in reads) if listed else ()
        name_in_graph = "" if destination.project.standalone else name
        project = InProject(name_in_graph, records.label, deployers[name], destination.flags, needs, share)
        definitions = tuple(share.overruled.get(each.ref, each) for each in release.bundle.definitions)
        release = release._replace(bundle=replace(release.bundle, definitions=definitions), project=project)
        if request.verb == "delete" or release.read.inputs.deletes:
            return _sparing_successors(release, others, is_listed=bool(listed and listed.enabled and not request.undo))
        return release

    return list(map(with_share, releases, running)), _guards(request, others, by_sources.values())


def _awaiting_apply(request: Request, release: Settled) -> dict[Ref, Keep]:
    """Return the members that a rollback does not delete, since only the sources can say what is to become of them."""
    if (target := release.read.inputs.rollback_to) is None:
        return {}
    stranded = release.record.moved_since(target) if request.undo else ()
    return dict.fromkeys(release.record.left_over_by(target), _LEFT_OVER) | dict.fromkeys(stranded, _STRANDED)


def _guards(request: Request, others: Sequence[Recorded], rendered: Iterable[Sibling]) -> list[Guard]:
    """No object is left to a sibling whose sources have dropped it, since that one's run may leave it too."""
    is_apply = not (request.undo or request.is_delete)
    dropping = {each.release: set(each.dropped) - each.borrowed for each in rendered if is_apply}
    return [
        Guard(context.release, context.options, record.inventory, 0, done_with=dropping.get(context.release, set()))
        for context, record in others
    ]


async def _following_config(release: Settled, running: Sequence[Sibling], idle: Sequence[Recorded]) -> Settled:
    context, record, read, bundle, _ = release
    inputs = await with_sibling_config(Recorded(context, record), read.inputs, bundle, running, idle)
    return release._replace(read=read._replace(inputs=inputs))


def _expand(context: Context, inputs: Inputs, crds: Sequence[Definition], *, with_tests: bool = False) -> Bundle:
    with naming(context):
        return inputs.expand(context.mapper.discovery, context.release.namespace, with_tests=with_tests, siblings=crds)


def _as_sibling(request: Request, release: Settled, crds: Sequence[Definition]) -> Sibling:
    """Describe a release of the run to its siblings. A release that is being deleted defines nothing any more."""
    context, record, read, bundle, _ = release
    if request.is_delete or read.inputs.deletes:
        return Sibling(context.name, context.release, record, {}, is_deleted=True)
    applied = defined_by(bundle)
    is_whole = read.inputs.manifest is read.whole.manifest
    defined = applied if is_whole else defined_by(_expand(context, read.whole, crds))
    return Sibling(context.name, context.release, record, defined, applied.keys(), bundle.tests)


async def _siblings_by_label(
    destination: Destination, releases: Sequence[Settled], running: Sequence[Sibling]
) -> list[Recorded]:
    """Find a standalone release's siblings by their records' label, if it shares or drops an object."""
    if not (destination.project.standalone and releases and (label := releases[0].record.project)):
        return []
    [own] = running
    if not (own.dropped or any(ref.group_kind in kinds.CONTAINERS for ref in own.unowned)):
        return []
    return await read_others(destination, label, [own.release])


async def _by_sources(
    destination: Destination,
    request: Request,
    running: Sequence[Sibling],
    idle: Mapping[str, Recorded],
    crds: Sequence[Definition],
) -> tuple[dict[str, Sibling], list[str]]:
    """Render the idle releases whose sources are needed to tell whether an object moves.

    Also return any reasons to keep all that the run would delete, such as a disabled release that cannot be read.
    """
    if request.verb not in ("apply", "plan", "delete"):
        return {}, []
    if request.undo:
        return await _as_deployed(running, idle), []
    if request.is_delete and not (destination.project.selection or destination.options.get("namespace")):
        idle = {name: each for name, each in idle.items() if each.record.inventory}  # only these outlive the project
    may_prune = (each for each in running if request.is_delete or destination.contexts[each.name].options.prune)
    if dropped := next((ref for each in may_prune for ref in each.dropped), None):
        in_doubt = dict.fromkeys(idle, dropped)
    else:
        wanted = {ref for each in running for ref in each.defined.keys() - each.borrowed}
        members = ((name, member) for name, each in idle.items() for member in each.record.inventory.values())
        in_doubt = {name: member.ref for name, member in members if member.ref in wanted and not member.borrowed}
    listed = {name: destination.releases[name] for name in sorted(in_doubt) if name in destination.releases}
    try:
        reads, doubts = await _render_idle(destination, request, listed, idle, with_disabled=bool(dropped))
    except InputError as error:
        ref = next(iter(in_doubt.values()))
        raise InputError(f"cannot tell whether {ref} moves between releases without their sources: {error}") from None
    crds = [*crds, *(crd for each in reads.values() for crd in crds_in(each.whole.manifest.definitions))]
    siblings = {}
    for name, read in reads.items():
        context, record = idle[name]
        defined = defined_by(_expand(context, read.whole, crds))
        if not listed[name].enabled:  # it may stand in for a release that is enabled, with the same objects
            defined = {ref: each for ref, each in defined.items() if not any(ref in own.defined for own in running)}
        siblings[name] = Sibling(context.name, context.release, record, defined)
    for name, (context, record) in idle.items():
        if name not in siblings and name in destination.releases and not destination.releases[name].enabled:
            siblings[name] = Sibling(context.name, context.release, record, {})
    return siblings, doubts


async def _as_deployed(running: Sequence[Sibling], idle: Mapping[str, Recorded]) -> dict[str, Sibling]:
    """Describe the idle releases that hold an object of a rollback by their latest revisions, not by their sources."""
    refs = {ref for each in running for ref in (*each.defined, *each.dropped) if ref.group_kind not in kinds.CONTAINERS}
    taken = {ref for each in running for ref, member in each.record.inventory.items() if member.moved}
    siblings = {}
    for name, (context, record) in idle.items():
        if refs.isdisjoint(record.inventory):
            continue
        defined = {}
        if record.latest:
            defined = defined_by(_expand(context, await read_revision(context, record, record.latest), ()))
        # A release that has not been applied since it lost an object still lists that object.
        own = (ref for ref, member in record.inventory.items() if ref in defined and (member.moved or ref not in taken))
        siblings[name] = Sibling(context.name, context.release, record, {ref: defined[ref] for ref in own})
    return siblings


async def _render_idle(
    destination: Destination,
    request: Request,
    releases: Mapping[str, ProjectRelease],
    idle: Mapping[str, Recorded],
    *,
    with_disabled: bool,
) -> tuple[dict[str, Read], list[str]]:
    """Render these releases, with a reason for each that is unreadable. For a delete, an unreadable one is an error."""
    enabled = {name: each for name, each in releases.items() if each.enabled and not each.error}
    unread = [f"release {name} may define it, and cannot be read: {r.error}" for name, r in releases.items() if r.error]
    if unread and request.is_delete:
        raise InputError(unread[0])
    reads, errors = await render_together(destination, request, enabled, idle)
    waiting = [name for name in errors if request.isolates or may_be_early(releases[name], idle[name].context)]
    refuse(error for name, error in errors.items() if request.is_delete or name not in waiting)
    doubts = unread + [f"release {name} may define it, and cannot be rendered yet" for name in waiting]
    for name, release in releases.items():
        if with_disabled and not release.enabled:
            try:
                reads[name] = await _render_disabled(destination, request, release, idle)
            except InputError as error:
                if request.is_delete:
                    raise
                doubts.append(f"a disabled release may define it, and cannot be read: {error}")
    return reads, doubts


async def _render_disabled(
    destination: Destination, request: Request, release: ProjectRelease, idle: Mapping[str, Recorded]
) -> Read:
    """Render a disabled release. If that fails, try without its lock, its patches and any files that are missing."""
    reads, _ = await render_together(destination, request, {release.name: release}, idle)
    if reads:
        return reads[release.name]

    def may_exist(given: object) -> bool:
        path = given.chart if isinstance(given, ChartSource) else given
        return not isinstance(path, Path) or os.path.lexists(path)

    paths, values = list(filter(may_exist, release.sources.paths)), list(filter(may_exist, release.sources.values))
    sources = replace(release.sources, paths=paths, values=values, patches=(), lock=None)
    release = msgspec.structs.replace(release, sources=sources)
    reads, errors = await render_together(destination, request, {release.name: release}, idle)
    refuse(errors.values())
    return reads[release.name]


async def _by_revisions(idle: Sequence[Recorded], running: Sequence[Sibling]) -> list[Sibling]:
    """Return the idle releases with the Namespaces and CRDs that they last deployed and the run defines too."""
    shared = {ref for each in running for ref in each.unowned if ref.group_kind in kinds.CONTAINERS}

    async def recall(context: Context, record: Record) -> Sibling:
        members = {ref: record.inventory[ref] for ref in shared & record.inventory.keys()}
        defined: dict[Ref, Definition] = {}
        with suppress(MoorageError):
            if record.latest:
                defined = defined_by(_expand(context, await read_revision(context, record, record.latest), ()))
        members = {ref: member for ref, member in members.items() if ref in defined}
        return Sibling(
            context.name, context.release, replace(record, inventory=members), {ref: defined[ref] for ref in members}
        )

    return await all_of(recall(*each) for each in idle if not shared.isdisjoint(each.record.inventory))


async def _inherit_crds(releases: Sequence[Settled], shares: Mapping[Release, Share], reader: LiveReader) -> None:
    """Pass each borrowed CRD whose owner has gone to the first release of the run that defines it."""
    members = [
        member for each in releases for member in each.record.inventory.values() if member.ref.group_kind == kinds.CRD
    ]
    # A run that was killed, or whose selection left the CRD out, has inherited the entry and not yet the object.
    wanted = {member.ref: member for member in members if member.borrowed or (member.moved and not member.digest)}
    owned = {member.ref for member in members if not member.borrowed and member.digest}
    owned |= {member.ref for share in shares.values() for member in share.inherited if not member.borrowed}
    heirs = {
        ref: each
        for each in reversed(releases)
        for ref in wanted.keys() & each.bundle.policies.keys()
        if not (ref in owned or ref in shares[each.context.release].borrowed or each.bundle.policies[ref].external)
    }
    if heirs:
        found = (await reader.read([wanted[ref] for ref in heirs])).found
        for live in await abandoned_crds(releases[0].context, found.values()):
            heir = heirs[Ref.of(live)]
            inherit(shares[heir.context.release], wanted[Ref.of(live)], live, heir.record)


def _sparing_successors(release: Settled, others: Sequence[Recorded], *, is_listed: bool) -> Settled:
    """Turn off delete hooks that would uninstall what stays: under a new name, or as it was before an undone run."""
    context, record, read, *_ = release
    successors = [] if is_listed else list(release.project.share.takers)
    for other, theirs in others:
        has_taken = any(member.moved for ref, member in theirs.inventory.items() if ref in record.inventory)
        if has_taken and (not is_listed or other.name == context.name):
            successors.append(other.name)
    if any(successors):
        text = f"no hook runs, since its objects belong to release {max(successors)} now"
        warning = Message(text, "hooks-skipped", release=max(successors))
    elif read.inputs.deletes and any(member.adopted for member in record.inventory.values()):
        warning = Message("no hook runs, since the objects that were there before it stay", "hooks-skipped")
    else:
        return release
    hooks = (hook_marker(each.annotations).lower() for each in read.inputs.manifest.definitions)
    if read.inputs.hooks and any("delete" in each for each in hooks):
        context.events.warn(warning)
    return release._replace(read=read._replace(inputs=replace(read.inputs, hooks=False)))


def _warn(destination: Destination, request: Request, records: Records, shares: Mapping[Release, Share]) -> None:
    project, events, listed = destination.project, destination.context.events, destination.releases
    if project.standalone or destination.is_pruning:
        return
    if project.environments and not project.env:
        names = first_few(list(project.environments), 10)
        text = f"no environment is chosen, so this reads the current context; choose one with -e: {names}"
        events.warn(Message(text, "no-environment"))
    if not (request.operator or unread(destination)):  # the operator reports these releases in the Install's status
        events.warn(*about_removed(destination, request, records, shares))
    if not project.selection:
        return
    deployed = {name for name, each in records.idle.items() if each.record.last_good()}
    for name in records.chosen.keys() & listed.keys():
        warn = records.chosen[name].context.events.warn
        if request.verb in ("apply", "plan"):
            for need in listed[name].needs:
                if need in records.idle and need not in deployed:
                    text = f"it needs release {need}, which is not deployed; --with-needs includes it"
                    warn(Message(text, "unmet-need", release=need))
        elif request.verb == "delete":
            for user, (_, record) in records.idle.items():
                if name in listed[user].needs and record.latest:
                    warn(Message(f"release {user} needs it, and stays", "still-needed", release=user))
