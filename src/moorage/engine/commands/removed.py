"""The releases that have left a project's file: which of them `--prune-releases` deletes, and what is said of them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.deployers import is_own
from moorage.engine.commands.records import Recorded, Records
from moorage.engine.commands.request import Request
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.siblings import Share
from moorage.errors import InputError, MoorageError, first_few
from moorage.graph.bundle import Bundle
from moorage.manifest import kinds
from moorage.manifest.chart import Chart
from moorage.manifest.definition import dig
from moorage.messages import Message
from moorage.release.applyset import Release
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.selection import Selection


def refuse_pruning_part(project: Project, options: Mapping[str, Any]) -> None:
    """A removed release has no labels to select it by, and any of the others may be about to take its objects."""
    if project.standalone:
        raise InputError("--prune-releases needs a project, and this is one release")
    if project.selection or options.get("only"):
        raise InputError(
            "--prune-releases is for the whole project, so it takes no NAME, -L, -t or -l; "
            "to remove one release, use `moorage delete NAME`"
        )


async def prunable(destination: Destination, request: Request, left: Sequence[Recorded]) -> list[Release]:
    """Return those of the releases that have left the file, and that this project has deployed."""
    gone = unlisted(destination, [each.context.release for each in left])
    found = (each for each in left if each.context.release in gone and each.record.latest)
    return [each.context.release for each in found if await is_own(destination, request, each)]


def unlisted(destination: Destination, releases: Collection[Release]) -> list[Release]:
    """Return those of the project's releases on this cluster that have left its file.

    A cluster may hold several copies of a project: two contexts may lead to it, and a release that names no namespace
    goes to whichever -n gives. The namespaces of another copy are left alone, since its file may list more.
    """
    own = {each.release for each in destination.contexts.values()}
    if not (others := [each for each in releases if each not in own]):
        return []
    project = destination.project
    places = *project.contexts, *project.other_contexts
    listed = {(each.namespace, each.release_name) for place in places for each in project.releases_on(place)}
    copies = {each for each in others if not listed.isdisjoint({(each.namespace, each.name), (None, each.name)})}
    theirs = {each.namespace for each in copies} - {each.namespace for each in own}
    return [each for each in others if each not in copies and each.namespace not in theirs]


def as_releases(destination: Destination, releases: Collection[Release]) -> dict[str, ProjectRelease]:
    """Give each of these removed releases a name that no other has. They keep their order."""
    counts = Counter([*destination.releases, *(each.name for each in releases)])
    removed = {}
    for _, namespace, stored_name in releases:
        name = stored_name if counts[stored_name] == 1 else f"{namespace}/{stored_name}"
        removed[name] = ProjectRelease(name=name, stored_name=stored_name, namespace=namespace, enabled=False)
    return removed


def for_pruning(destination: Destination, releases: Collection[Release]) -> Destination:
    """Return the destination on which a delete removes these releases, and keeps what the file's releases define."""
    removed = as_releases(destination, releases)
    contexts = {name: destination.context_of(each, is_quiet=True) for name, each in destination.releases.items()}
    return replace(
        destination,
        project=replace(destination.project, selection=Selection(list(removed), strict=False)),
        options={**destination.options, "namespace": None},  # to a delete, a namespace is a filter
        adopts=False,
        releases={**destination.releases, **removed},
        contexts=contexts | {name: destination.context_of(each) for name, each in removed.items()},
        is_pruning=True,
    )


def unread(destination: Destination) -> list[str]:
    """Return the releases that were not read. In a repository, one of them may be the parent of what seems removed."""
    return [name for name, each in destination.releases.items() if each.error or not destination.reaches(each)]


def about_removed(
    destination: Destination, request: Request, records: Records, shares: Mapping[Release, Share]
) -> Iterator[Message]:
    """Yield a warning for each release that stays on the cluster, though it is disabled or has left the file."""
    project, listed, everyone = destination.project, destination.releases, records.chosen | records.idle
    disabled = [each for name, each in records.idle.items() if not listed[name].enabled]
    for context, record in [*records.left, *disabled]:
        is_prunable, (_, namespace, stored_name) = context.release in records.prunable, context.release
        # With -n, the file's own release of the selected name would seem to have left.
        is_aside = destination.is_named(context.name) or (is_prunable and request.prune_releases)
        if is_aside or not (record.latest and record.project and destination.deploys(record)):
            continue
        is_disabled = context.name in listed and destination.contexts[context.name].release == context.release
        namesake = None if is_disabled else listed.get(context.name)
        share, taker = shares[context.release], ""
        if any(keep.taker or not keep.let_go for keep in share.moving.values()):
            taker = min(share.takers)
        elif namesake and namesake.enabled and not everyone[namesake.name].record.last_good():
            taker = namesake.name  # its namespace has changed, and a delete in the old one does not read its sources
        # The bare name would delete the file's release of that name.
        is_ambiguous = namesake and namesake.release_name != stored_name
        named = f"{namespace}/{stored_name}" if is_ambiguous else f"{context.name} -n {namespace}"
        way = f"to remove it: moorage delete {named}{destination.flags}"
        if taker and request.verb == "apply" and taker in records.chosen:
            way = f"once release {taker} has its objects, {way}"
        elif taker:
            way = f"first apply release {taker}"
        until = " until an apply with --prune-releases" if is_prunable else ""
        why = "is not enabled" if is_disabled else f"has left {project.path}"
        text = f"release {namespace}/{context.name} {why}, but is still on {destination.name}{until}; {way}"
        yield Message(text, "release-left", release=context.name, namespace=namespace)


async def about_new_claims(
    release: Release, bundle: Bundle, charts: Collection[Chart], left: Sequence[Recorded]
) -> Message | None:
    """Warn if a new release looks like a removed one under another name, and would not get that one's volumes."""
    claims = {
        each.ref
        for each in bundle.objects
        if each.ref.group_kind == kinds.CLAIM
        or (each.ref.group_kind == kinds.STATEFUL_SET and dig(each.body, "spec", "volumeClaimTemplates"))
    }
    for context, record in sorted(left, key=lambda each: each.context.release.namespace != release.namespace):
        had = {ref.group_kind for ref in record.inventory.keys() - claims}
        fresh = sorted(str(ref) for ref in claims - record.inventory.keys() if ref.group_kind in had)
        if not (fresh and record.latest):
            continue
        with suppress(MoorageError):  # a damaged revision must not stop another release's plan
            earlier = (await read_revision(context, record, record.latest)).manifest.charts
            if {each.name for each in earlier} & {each.name for each in charts}:
                _, namespace, name = context.release
                keys = f"releaseName: {name}" + (
                    "" if namespace == release.namespace else f" and namespace: {namespace}"
                )
                text = (
                    f"it starts with new, empty claims for {first_few(fresh)}; if it is release {namespace}/{name} "
                    f"under another name, set {keys} to keep that release and its data"
                )
                return Message(text, "new-claims", release=name, namespace=namespace)
    return None
