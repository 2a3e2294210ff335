"""A project's commands, over all the clusters of its environment. All are planned before any is written."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from moorage.engine.commands.apply import Agreement, Changing
from moorage.engine.commands.capabilities import AT_ONCE
from moorage.engine.commands.inputs import no_such_release
from moorage.engine.commands.plan import Proposals, judged
from moorage.engine.commands.project import FromRecord, ProjectOnCluster, Shared
from moorage.engine.commands.review import File, Reviewed, StalePlanError, Subject, save
from moorage.engine.commands.status import statuses, watch_clusters
from moorage.engine.context import Clock, open_context, prefixed
from moorage.engine.events import Finished
from moorage.engine.options import Options
from moorage.engine.plan.desired import Verb
from moorage.engine.results import Command, ProjectResult, Result
from moorage.errors import InputError, MoorageError
from moorage.graph.releases import merged
from moorage.kube.cluster import Cluster
from moorage.kube.kubeconfig import load_kubeconfig
from moorage.manifest.definition import blaming
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.read import check_contexts
from moorage.sources.render.read import aim
from moorage.tasks import all_of

IN_CLUSTER = "in-cluster"  # in place of a context, for a pod's own account


class Clusters:
    """`from_record` is for the commands that do not read the sources."""

    def __init__(
        self, project: Project, stages: Sequence[Sequence[ProjectOnCluster]], from_record: FromRecord | None
    ) -> None:
        self._project, self._stages, self._from_record = project, stages, from_record
        self._all = [cluster for stage in stages for cluster in stage]

    async def preview(self, file: File | None) -> ProjectResult:
        plans = await self._plan("plan")
        result = self._result("plan", [[judged(p.summary) for _, p in each] for each in plans])
        if result.ok and file is not None:
            await save(file, list(self._subjects(plans)), self._project.env)
        return result

    async def status(self) -> ProjectResult:
        return self._result("status", await all_of(map(statuses, await self._plan("status"))))

    async def watch(self) -> AsyncIterator[ProjectResult]:
        async for results in watch_clusters(partial(self._plan, "status")):
            yield self._result("status", results)

    async def change(self, command: Command, verb: Verb, reviewed: Reviewed | None = None) -> ProjectResult:
        """Once there are runs, every way out ends in a Finished event for each release."""
        first = self._all[0].base
        agreement, plans = (
            Agreement(first, first.options.confirm, reviewed),
            dict(zip(self._all, await self._plan(verb), strict=True)),
        )

        async def ask() -> None:
            summaries = [[proposal.summary for _, proposal in each] for each in plans.values()]
            await agreement.ask(self._result("plan", summaries), [each for some in summaries for each in some])

        async def plan_again(cluster: ProjectOnCluster) -> Proposals:
            plans[cluster] = await cluster.plan(verb, self._from_record)
            await agreement.check(cluster.subjects(plans[cluster]), cluster.place)
            await ask()
            return plans[cluster]

        await agreement.check(self._subjects(plans.values()))
        await ask()
        changes = {each: Changing(command, plans[each], partial(plan_again, each)) for each in self._all}
        done: dict[ProjectOnCluster, list[Result]] = {}
        try:
            await self._in_stages(changes, done)
        except asyncio.CancelledError:
            cut = {each: [replace(r, interrupted=True) for r in changes[each].results] for each in self._all}
            self._finish(self._result(command, list((cut | done).values())))
            raise
        return self._finish(self._result(command, [done[each] for each in self._all]))

    async def _in_stages(
        self, changes: Mapping[ProjectOnCluster, Changing], done: dict[ProjectOnCluster, list[Result]]
    ) -> None:
        async def carry_out(cluster: ProjectOnCluster, failed: Sequence[str]) -> None:
            changing = changes[cluster]
            try:
                if failed:
                    changing.call_off(f"not started, because the run on {' and '.join(failed)} did not succeed")
                else:  # a later stage's cluster may have changed while the earlier ones ran
                    await changing.carry_out(is_old=cluster not in self._stages[0])
            except MoorageError as error:
                if len(changes) == 1 or (isinstance(error, StalePlanError) and [cluster] == self._stages[0]):
                    raise
                changing.call_off(str(error))  # other clusters may have been written
            done[cluster] = changing.results

        failed: list[str] = []
        for stage in self._stages:
            await all_of(carry_out(cluster, failed) for cluster in stage)
            failed = failed or [each.base.events.context for each in stage if not all(r.ok for r in done[each])]

    async def _plan(self, verb: Verb) -> list[Proposals]:
        async def plan(cluster: ProjectOnCluster) -> Proposals:
            try:
                return await cluster.plan(verb, self._from_record)
            except MoorageError as error:
                if len(self._all) == 1:
                    raise
                raise prefixed(f"on {cluster.base.events.context}", error) from None

        plans = await all_of(map(plan, self._all))
        if self._project.selected and not any(plans):
            self._project.chosen(self._project.stages[0][0])  # a mistyped name gets the nearest
            raise no_such_release(self._all[0].absent[0])
        return plans

    def _subjects(self, plans: Iterable[Proposals]) -> Iterator[Subject]:
        return (each for cluster, some in zip(self._all, plans, strict=True) for each in cluster.subjects(some))

    def _result(self, command: Command, results: Iterable[Sequence[Result]]) -> ProjectResult:
        releases, warnings, graphs = list[Result](), list[str](), {}
        for cluster, found in zip(self._all, results, strict=True):
            base, by_name = cluster.base, {each.release: each for each in found}
            for context in cluster.absent:
                said = {"error": "it is not installed"} if command == "status" else {"notes": ("it is not installed",)}
                by_name[context.release.name] = context.result(command, (), **said)
            releases += (by_name[name] for name in cluster.chosen)
            warnings += base.result(command, ()).warnings
            if parts := {each.release: each.graph for each in found if each.graph}:
                graphs[base.events.context] = merged(parts)
        seconds = self._all[0].base.clock.now()
        return ProjectResult(command, tuple(releases), self._project.env, (*dict.fromkeys(warnings),), seconds, graphs)

    def _finish(self, result: ProjectResult) -> ProjectResult:
        for each in result.releases:
            self._all[0].base.events.emit(Finished(each))
        return result


@asynccontextmanager
async def open_clusters(
    project: Project, keywords: Mapping[str, Any], from_record: FromRecord | None = None, *, writes: bool = False
) -> AsyncIterator[Clusters]:
    """Connects to the contexts that the environment names, and to no other."""
    if not isinstance(project, Project):
        raise InputError(f"expected a Project, not {type(project).__name__}: see moorage.read_project")
    if writes and project.environments and not project.env:
        raise InputError(f"{project.path} has environments, so choose one with -e: {', '.join(project.environments)}")
    options, clock = Options(**keywords), Clock()
    cluster = options.cluster or Cluster()
    contexts = [context for stage in project.stages for context in stage]
    if cluster.context and contexts not in ([""], [cluster.context]):
        raise InputError(f"environment {project.env} names its own contexts; to pick one, give it to read_project")
    check_contexts(project, cluster)
    shared, fetcher = Shared(project, keywords, asyncio.Semaphore(AT_ONCE)), Fetcher()
    async with AsyncExitStack() as stack:
        stack.callback(fetcher.stop)
        if not from_record:
            chosen = [release.sources for context in contexts for release in project.chosen(context)]
            await asyncio.to_thread(fetcher.prefetch, chosen)
        opened = {}
        for context in contexts:
            name = context or cluster.context or load_kubeconfig(cluster.kubeconfig).current_context
            pinned = replace(options, cluster=replace(cluster, context=name or None))
            base = await stack.enter_async_context(open_context("any", pinned, name or IN_CLUSTER))
            place = partial(_placed, project, base.client.cluster, is_read=not from_record)
            releases = await asyncio.to_thread(list, map(place, project.on(context)))
            opened[context] = ProjectOnCluster(shared, replace(base, clock=clock, fetcher=fetcher), releases, context)
        yield Clusters(project, [[opened[context] for context in stage] for stage in project.stages], from_record)


def _placed(project: Project, cluster: Cluster, release: ProjectRelease, *, is_read: bool) -> ProjectRelease:
    """A Tanka environment may name the namespace, and refuses any cluster but its own."""
    is_read = is_read and project.selected in (None, release.name)
    if is_read or not release.namespace:
        with suppress(*() if is_read else (InputError,)), blaming(f"release {release.name}"):
            _, namespace = aim(release.sources, cluster)
            return msgspec.structs.replace(release, namespace=release.namespace or namespace)
    return release
