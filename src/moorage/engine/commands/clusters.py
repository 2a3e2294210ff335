"""Connecting to the clusters of a project's environment."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from moorage.engine.commands.request import Request
from moorage.engine.context import Clock, Context, open_context, prefixed
from moorage.engine.observe.project import label_prefix
from moorage.engine.options import ClusterOptions, Options
from moorage.errors import InputError, MoorageError
from moorage.kube.cluster import Cluster
from moorage.kube.kubeconfig import load_kubeconfig
from moorage.manifest.definition import blaming
from moorage.release.deployer import Deployer
from moorage.release.record import Record
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.checkout import checkout_of
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease, refuse_same_identity, selected_in
from moorage.sources.project.options import merged
from moorage.sources.project.read import check_contexts
from moorage.sources.project.selection import Selection
from moorage.sources.render.capabilities import AT_ONCE
from moorage.sources.render.manifest import aim
from moorage.sources.urls import repository_of

IN_CLUSTER = "in-cluster"  # in place of a context, for a pod's own account


@dataclass(frozen=True)
class Destination:
    """One cluster of the project's environment."""

    project: Project
    options: Mapping[str, Any]  # the caller's options, overridden by `Request.fixed`
    adopts: bool  # the caller says to take over releases that others deploy
    deployer: Deployer
    context: Context  # the cluster's own context, which belongs to no release
    place: str  # the kubeconfig's context, if the environment names it
    releases: Mapping[str, ProjectRelease]  # all that the file lists, the disabled ones too
    contexts: dict[str, Context]  # by release name
    slots: asyncio.Semaphore  # limits the renderings that run at once, over all clusters
    home: Context | None = None  # the environment's cluster, if this one is a repository's `destination`
    is_pruning: bool = False  # the selected releases have left the file, and are deleted after every cluster's apply

    @property
    def name(self) -> str:
        return self.context.events.context

    @property
    def stage(self) -> int:
        """The index of this cluster's stage. A repository's other clusters come after its own, and pruning last."""
        stages = self.project.stages
        own = len(stages) if self.home else next(number for number, stage in enumerate(stages) if self.place in stage)
        return own + len(stages) + 1 if self.is_pruning else own

    @property
    def whole(self) -> Sequence[ProjectRelease]:
        """The project's releases, with those that `destinations` sends to other clusters."""
        return self.project.releases_on(self.project.contexts[0] if self.home else self.place)

    @cached_property
    def selected(self) -> frozenset[str]:
        """The names of the project's enabled releases that are selected, on this cluster or for another."""
        return frozenset(
            each.name for each in selected_in([r for r in self.whole if r.enabled], self.project.selection)
        )

    def is_named(self, name: str) -> bool:
        """Whether the user spelt out the release's name, which a glob or a label does not do."""
        return self.project.standalone or name in self.project.selection.exact_names

    def reaches(self, release: ProjectRelease) -> bool:
        """Whether the command knows the cluster that the release is for."""
        return not release.destination or release.destination in self.project.destinations

    @property
    def flags(self) -> str:
        """The flags that a suggested command needs to reach this project, environment and cluster."""
        if self.deployer.install:  # the operator's files and kubeconfig are not the reader's
            return ""
        cluster, path = self.options.get("cluster") or Cluster(), self.project.path
        given = {
            f"--{self.project.form}": None if path == Path(PROJECT_FILE) else path,
            "-e": self.project.env,
            "--kubeconfig": cluster.kubeconfig,
            "--context": self.place or cluster.context,
        }
        return "".join(f" {flag} {shlex.quote(str(value))}" for flag, value in given.items() if value)

    def deploys(self, record: Record) -> bool:
        """Whether the recorded release belongs to this project and environment, or to no project."""
        held, ours = record.deployer, self.deployer
        if not held or held.is_by_hand:
            return not record.project or (not held and record.project.startswith(label_prefix(ours)))
        if held.install and ours.install:
            return held.install == ours.install
        return held.is_same_environment(ours)

    def context_of(self, release: ProjectRelease, *, is_quiet: bool = False) -> Context:
        """Make the release's context. The events of a quiet context reach no listener."""
        overrides = {"cluster": self.context.client.cluster} | ({"on_event": None} if is_quiet else {})
        options = options_of(release, {**self.options, **overrides}, is_named=not self.project.standalone)
        context = self.context.for_release(release.name, release.release_name, options)
        return replace(context, controller=release.controller)

    def alone(self, context: Context) -> "Destination":
        """Return a copy of this destination whose project holds only the context's release."""
        name, (_, namespace, stored_name) = context.name, context.release
        controller = self.releases[name].controller if name in self.releases else None
        release = ProjectRelease(name=name, stored_name=stored_name, namespace=namespace, controller=controller)
        project = replace(self.project, releases_on=lambda _: [release], selection=Selection(), standalone=True)
        return replace(self, project=project, releases={name: release}, contexts={name: context})

    @contextmanager
    def named(self, *, among: int) -> Iterator[None]:
        """Put this cluster's name in front of an error, if the run has several clusters."""
        try:
            yield
        except MoorageError as error:
            if among == 1:
                raise
            raise prefixed(f"on {self.name}", error) from None


def options_of(release: ProjectRelease, given: Mapping[str, Any], *, is_named: bool = True) -> Options:
    """Merge the caller's options over the file's. The caller's namespace is only for a release that has none."""
    # A record needs a namespace. A controller keeps none, so nothing in its repository has to make that namespace.
    defaults = {"create_namespace": True} if release.controller else {}
    try:
        return Options(
            **merged(defaults, release.options, given, {"namespace": release.namespace or given.get("namespace")})
        )
    except InputError as error:
        raise (prefixed(f"release {release.name}", error) if is_named else error) from None


@asynccontextmanager
async def connect(project: Project, request: Request, options: Mapping[str, Any]) -> AsyncIterator[list[Destination]]:
    """Fetch the remote sources, and connect to the contexts that the environment names and to no other."""
    # The file's `adopt` takes only objects, or one line of `defaults` would turn off the check of deployers.
    adopts, options = bool(options.get("adopt")), {**options, **request.fixed}
    common = Options(**{key: options[key] for key in options.keys() & {*ClusterOptions.__annotations__, "message"}})
    _check(project, request, options)
    places, clock, fetcher, slots = list(project.contexts_to_visit()), Clock(), Fetcher(), asyncio.Semaphore(AT_ONCE)

    async def opened(cluster: Cluster) -> Context:
        name = "" if project.standalone else cluster.context or IN_CLUSTER
        return await stack.enter_async_context(open_context(replace(common, cluster=cluster), name, clock, fetcher))

    def destination_of(
        context: Context, place: str, releases: Mapping[str, ProjectRelease], home: Context | None = None
    ) -> Destination:
        releases = _distinct(releases, context.release.namespace)
        destination = Destination(project, options, adopts, deployer, context, place, releases, {}, slots, home)
        for each in releases.values():
            is_quiet = not (each.name in destination.selected or destination.is_named(each.name))
            destination.contexts[each.name] = destination.context_of(each, is_quiet=is_quiet)
        if project.standalone:  # so that the cluster's warnings reach the result of its one release
            return replace(destination, context=next(iter(destination.contexts.values())))
        return destination

    async def connect_to(place: str) -> list[Destination]:
        cluster, releases = await asyncio.to_thread(_placed, project, place, request, options, fetcher)
        home = await opened(cluster)
        if not project.destinations:
            return [destination_of(home, place, releases)]
        own, found, selected = cluster.context or "", [], {each.name for each in project.matching(place)}
        for name, some in _by_context(project, releases, own).items():
            if not some or (selected and selected.isdisjoint(some)):
                continue
            if name == own:
                found.append(destination_of(home, place, some))
            else:
                found.append(destination_of(await opened(replace(cluster, context=name)), name, some, home))
        return found or [destination_of(home, place, {})]

    async with AsyncExitStack() as stack:
        stack.callback(fetcher.stop)
        deployer = request.operator.deployer if request.operator else await asyncio.to_thread(_deployer_of, project)
        if not (request.recall or request.operator or project.standalone):  # the operator has fetched them
            chosen = (each for place in places for each in project.chosen(place))
            await asyncio.to_thread(prefetch, [each.sources for each in chosen if not each.controller], fetcher)
        yield [each for place in places for each in await connect_to(place)]


def _distinct(releases: Mapping[str, ProjectRelease], namespace: str) -> dict[str, ProjectRelease]:
    """Leave out a disabled release whose place on the cluster is another's, so that each record has one release."""
    refuse_same_identity(releases.values(), namespace)
    names: dict[tuple[str, str, str], str] = {}
    for each in sorted(releases.values(), key=lambda each: not each.enabled):
        names.setdefault((each.destination, each.namespace or namespace, each.release_name), each.name)
    owners = set(names.values())
    return {name: each for name, each in releases.items() if each.enabled or name in owners}


def _by_context(
    project: Project, releases: Mapping[str, ProjectRelease], own: str
) -> dict[str, dict[str, ProjectRelease]]:
    """Group the releases by the context that they are for, the `own` one first. Needs stay within a group."""
    groups: dict[str, dict[str, ProjectRelease]] = {own: {}}
    for name, release in releases.items():
        groups.setdefault(project.destinations.get(release.destination, own), {})[name] = release
    for group in groups.values():
        for name, release in group.items():
            group[name] = msgspec.structs.replace(release, needs=tuple(filter(group.__contains__, release.needs)))
    return groups


def _check(project: Project, request: Request, options: Mapping[str, Any]) -> None:
    """Refuse the mistakes that need no cluster to be found."""
    if not isinstance(project, Project):
        raise InputError(f"expected a Project, not {type(project).__name__}: see moorage.read_project")
    if request.writes and project.environments and not project.env:
        names = ", ".join(project.environments)
        raise InputError(f"{project.path} has environments, so choose one with -e: {names}")
    cluster = options.get("cluster") or Cluster()
    if cluster.context and project.contexts not in ([""], [cluster.context]):
        raise InputError(f"environment {project.env} names its own contexts; to pick one, give it to read_project")
    check_contexts(project, cluster)
    if request.recall:  # a release that is named may have left the file, which only its cluster can tell
        project.check_selection(found=project.selection.exact_names)
    if project.destinations and project.contexts[1:]:
        raise InputError(f"environment {project.env} has several clusters, so give --context with --destination")
    if project.standalone:
        for release in project.chosen(project.contexts[0]):
            options_of(release, options, is_named=False)


def _deployer_of(project: Project) -> Deployer:
    if not project.path:
        return Deployer()
    remotes, path = checkout_of(project.path)
    return Deployer(project.id, remotes and tuple(dict.fromkeys(map(repository_of, remotes))), path, project.env)


def _placed(
    project: Project, place: str, request: Request, options: Mapping[str, Any], fetcher: Fetcher
) -> tuple[Cluster, dict[str, ProjectRelease]]:
    """Return the cluster of the kubeconfig context `place`, and the releases on it.

    A Tanka environment may name a namespace and a cluster. A standalone release goes to that cluster, while a project's
    release is refused if the project names another.
    """
    cluster, releases = options.get("cluster") or Cluster(), {}
    if place or not (cluster.context or project.standalone):
        cluster = replace(cluster, context=place or load_kubeconfig(cluster.kubeconfig).current_context or None)
    selected = {each.name for each in project.matching(place)}
    for release in project.releases_on(place):
        is_read = not (request.recall or release.controller) and release.name in selected
        named = None
        if request.isolates:  # the operator has given each release its namespace
            releases[release.name] = _unreadable_if_refused(release, cluster, options, fetcher, is_read=is_read)
            continue
        if project.standalone and is_read:
            chosen, named = aim(release.sources, cluster, fetcher)
            cluster, named = chosen or cluster, options.get("namespace") or named
        elif is_read:
            with blaming(f"release {release.name}"):
                _, named = aim(release.sources, cluster, fetcher)
        elif not (release.namespace or project.standalone):
            with suppress(InputError):
                _, named = aim(release.sources, cluster, fetcher)
        releases[release.name] = msgspec.structs.replace(release, namespace=release.namespace or named)
    return cluster, releases


def _unreadable_if_refused(
    release: ProjectRelease, cluster: Cluster, options: Mapping[str, Any], fetcher: Fetcher, *, is_read: bool
) -> ProjectRelease:
    """Return the release, as unreadable if its options do not go together or its sources are for another cluster."""
    try:
        options_of(release, options, is_named=False)
        if is_read:
            aim(release.sources, cluster, fetcher)
    except InputError as error:
        return msgspec.structs.replace(release, error=release.error or str(error), options={})
    return release
