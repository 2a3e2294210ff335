"""The commands that talk to a cluster, as coroutines. `moorage` itself has them as blocking functions.

Each raises InputError or ClusterError if it stops before its first write, and otherwise returns a Result, whose
`ok` says whether the cluster reached the state. docs/library.md lists the options.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from moorage.engine.commands import delete as deleting
from moorage.engine.commands import history as recalling
from moorage.engine.commands import import_helm as importing
from moorage.engine.commands import status as comparing
from moorage.engine.commands.apply import change
from moorage.engine.commands.clusters import open_clusters
from moorage.engine.commands.inputs import ReadInputs, SourceInputs, earlier, recorded, to_roll_back
from moorage.engine.commands.plan import preview
from moorage.engine.commands.review import File, Reviewed, preview_and_save
from moorage.engine.context import Context, open_context
from moorage.engine.events import Event, Finished
from moorage.engine.options import (
    ApplyOptions,
    ClusterOptions,
    DeleteOptions,
    ImportOptions,
    Options,
    PlanOptions,
    ProjectApplyOptions,
    ProjectDeleteOptions,
    RollbackOptions,
    StatusOptions,
    TestOptions,
)
from moorage.engine.results import ProjectResult, Result
from moorage.kube.cluster import Cluster
from moorage.manifest.manifest import Manifest
from moorage.release.revision import Revision
from moorage.release.store import latest_revisions
from moorage.sources.project.model import Project
from moorage.sources.project.sources import Sources
from moorage.sources.render.read import aim

__all__ = [
    "apply",
    "apply_project",
    "delete",
    "delete_project",
    "diff",
    "events",
    "history",
    "import_helm",
    "plan",
    "plan_project",
    "releases",
    "rollback",
    "run_flow",
    "show",
    "status",
    "status_project",
    "test",
    "watch",
    "watch_project",
]


async def apply(
    name: str, source: Manifest | Sources, *, plan: File | None = None, **options: Unpack[ApplyOptions]
) -> Result:
    """Bring the cluster to the definitions, wait until they are ready, and prune what is no longer defined.

    With the file of a saved `plan`, it refuses to do anything else than that.
    """
    reviewed = None if plan is None else Reviewed(plan)
    async with _context(name, source, options) as context:
        return await change(context, "apply", "apply", SourceInputs(context, source), reviewed)


async def plan(
    name: str, source: Manifest | Sources, *, out: File | None = None, **options: Unpack[PlanOptions]
) -> Result:
    """What `apply` would do, field by field. It writes nothing to the cluster. If it is ok, it is saved in `out`."""
    async with _context(name, source, options) as context:
        return await preview_and_save(context, SourceInputs(context, source), out)


async def status(name: str, source: Manifest | Sources | None = None, **options: Unpack[StatusOptions]) -> Result:
    """Each object's state against the given definitions, or against the latest revision."""
    async with _context(name, source, options) as context:
        return await comparing.status(context, _to_compare(context, source))


async def watch(
    name: str, source: Manifest | Sources | None = None, **options: Unpack[StatusOptions]
) -> AsyncIterator[Result]:
    """The status now, and again whenever it changes."""
    async with _context(name, source, options) as context:
        async for result in comparing.watch(context, _to_compare(context, source)):
            yield result


async def delete(name: str, *, orphan: bool = False, hooks: bool = True, **options: Unpack[DeleteOptions]) -> Result:
    """Remove the release's objects in reverse order or, with `orphan`, only stop managing them."""
    async with _context(name, None, options) as context:
        return await deleting.delete(context, orphan=orphan, hooks=hooks)


async def rollback(
    name: str, revision: int | None = None, *, dry_run: bool = False, **options: Unpack[RollbackOptions]
) -> Result:
    """Apply an earlier revision as a new one. The default is the last good one before the latest."""
    async with _context(name, None, options) as context:
        if dry_run:
            return await preview(context, partial(earlier, context, revision))
        return await change(context, "rollback", "apply", partial(to_roll_back, context, revision))


async def run_flow(
    name: str,
    flow: str,
    source: Manifest | Sources,
    *,
    args: Mapping[str, str] | None = None,
    replicas: str | int | None = None,
    **options: Unpack[ApplyOptions],
) -> Result:
    """Run or scale an exported flow. `replicas` is a count, or a change such as "+1" or "-2"."""
    count = None if replicas is None else str(replicas)
    async with _context(name, source, options) as context:
        return await change(
            context, "run", "apply", partial(SourceInputs(context, source).to_run, flow, args or {}, count)
        )


async def test(name: str, **options: Unpack[TestOptions]) -> Result:
    """Run the latest revision's test hooks, one at a time, until one fails."""
    async with _context(name, None, options) as context:
        return await change(context, "test", "test", partial(recorded, context))


async def import_helm(name: str, *, forget: bool = False, **options: Unpack[ImportOptions]) -> Result:
    """Take Helm's release of this name over in place, with its history. `forget` also removes Helm's record."""
    async with _context(name, None, options) as context:
        return await importing.import_helm(context, forget=forget)


async def history(name: str, **options: Unpack[ClusterOptions]) -> list[Revision]:
    """The revisions that the release keeps, oldest first."""
    async with _context(name, None, options) as context:
        return await recalling.history(context)


async def show(name: str, revision: int | None = None, **options: Unpack[ClusterOptions]) -> Manifest:
    """A revision's definitions, with Secrets' values hidden. The default is the latest."""
    async with _context(name, None, options) as context:
        return await recalling.show(context, revision)


async def diff(name: str, first: int, second: int, **options: Unpack[ClusterOptions]) -> Result:
    """How two revisions' definitions differ, as a plan from the first to the second. Secrets' values are hidden."""
    async with _context(name, None, options) as context:
        return await recalling.diff(context, first, second)


async def releases(*, all_namespaces: bool = False, **options: Unpack[ClusterOptions]) -> list[Revision]:
    """The latest revision of each release. One that cannot be read is left out, with a Notice."""
    async with _context("any", None, options) as context, context.in_time():
        found, unreadable = await latest_revisions(context.client, "" if all_namespaces else context.release.namespace)
    context.events.warn(*unreadable)
    return sorted(found, key=lambda revision: (revision.namespace, revision.release))


async def apply_project(
    project: Project, *, plan: File | None = None, **options: Unpack[ProjectApplyOptions]
) -> ProjectResult:
    """Apply the releases in one graph on each cluster, stage by stage. The options win over the file's."""
    async with open_clusters(project, options, writes=True) as clusters:
        return await clusters.change("apply", "apply", None if plan is None else Reviewed(plan, project.env))


async def plan_project(project: Project, *, out: File | None = None, **options: Unpack[PlanOptions]) -> ProjectResult:
    """What `apply_project` would do. It writes nothing, and works on an empty cluster."""
    async with open_clusters(project, options) as clusters:
        return await clusters.preview(out)


async def status_project(project: Project, *, sources: bool = False, **options: Unpack[StatusOptions]) -> ProjectResult:
    """Each release against its latest revision or, with `sources`, against its sources."""
    async with open_clusters(project, options, None if sources else recorded) as clusters:
        return await clusters.status()


async def watch_project(
    project: Project, *, sources: bool = False, **options: Unpack[StatusOptions]
) -> AsyncIterator[ProjectResult]:
    """The status now, and again whenever it changes."""
    async with open_clusters(project, options, None if sources else recorded) as clusters:
        async for result in clusters.watch():
            yield result


async def delete_project(
    project: Project, *, orphan: bool = False, hooks: bool = True, **options: Unpack[ProjectDeleteOptions]
) -> ProjectResult:
    """Remove the releases together, in reverse order. One that has left the file goes only if it is selected."""
    from_record = partial(deleting.to_delete, orphan=orphan, hooks=hooks)
    async with open_clusters(project, options, from_record, writes=True) as clusters:
        return await clusters.change("delete", "orphan" if orphan else "delete")


async def events(command: Callable[..., Awaitable[Result]], *args: Any, **options: Any) -> AsyncIterator[Event]:
    """Run a command, such as `apply`, as a stream of events. The last is Finished; closing the stream stops the run."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    running = asyncio.ensure_future(command(*args, **options, on_event=queue.put_nowait))
    running.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            if not isinstance(event, Finished):
                yield event
        yield Finished(await running)
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def _to_compare(context: Context, source: Manifest | Sources | None) -> ReadInputs:
    return partial(recorded, context) if source is None else SourceInputs(context, source).to_compare


@asynccontextmanager
async def _context(name: str, source: Manifest | Sources | None, keywords: Mapping[str, Any]) -> AsyncIterator[Context]:
    options = Options(**keywords)
    if isinstance(source, Sources):
        cluster, namespace = await asyncio.to_thread(aim, source, options.cluster or Cluster())
        options = replace(options, cluster=cluster, namespace=options.namespace or namespace)
    async with open_context(name, options) as context:
        yield context
