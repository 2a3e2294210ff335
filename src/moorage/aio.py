"""The commands that talk to a cluster, as coroutines. `moorage` itself has them as blocking functions.

Each raises InputError or ClusterError if it stops before its first write, and otherwise returns a Result, whose
`ok` says whether the cluster reached the state. docs/library.md lists the options.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Unpack

from moorage.engine import run as engine
from moorage.engine.commands import history as recalling
from moorage.engine.commands.clusters import connect
from moorage.engine.commands.delete import delete_request
from moorage.engine.commands.export_helm import export_request
from moorage.engine.commands.import_helm import import_request
from moorage.engine.commands.inputs import earlier, recorded
from moorage.engine.commands.project_records import deployed_anywhere, project_runs
from moorage.engine.commands.request import File, FlowRun, Request
from moorage.engine.commands.rollback import rollback_request
from moorage.engine.context import Context
from moorage.engine.events import Event, Finished
from moorage.engine.options import (
    ApplyOptions,
    ClusterOptions,
    DeleteOptions,
    ExportOptions,
    ImportOptions,
    PlanOptions,
    ProjectApplyOptions,
    ProjectDeleteOptions,
    ProjectImportOptions,
    ProjectRollbackOptions,
    RollbackOptions,
    StatusOptions,
    TestOptions,
)
from moorage.engine.results import ProjectResult, ReleaseValues, Result
from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.manifest import Manifest
from moorage.messages import Message
from moorage.release.revision import Deployed, Revision
from moorage.release.runs import ProjectRun
from moorage.release.store import latest_revisions
from moorage.sources.project.model import Project
from moorage.sources.project.sources import Sources

__all__ = [
    "apply",
    "apply_project",
    "delete",
    "delete_project",
    "deployed",
    "diff",
    "events",
    "export_helm",
    "history",
    "history_project",
    "import_helm",
    "import_helm_project",
    "plan",
    "plan_project",
    "releases",
    "rollback",
    "rollback_project",
    "run_flow",
    "show",
    "status",
    "status_project",
    "test",
    "test_project",
    "values",
    "watch",
    "watch_project",
]


Source = Manifest | Sources


async def apply(
    name: str,
    source: Source,
    *,
    plan: File | None = None,
    project: Project | None = None,
    **options: Unpack[ApplyOptions],
) -> Result:
    """Bring the cluster to the definitions, wait until they are ready, and prune what is no longer defined.

    With the file of a saved `plan`, it refuses to do anything else than that. As in every function that takes a
    release's name, a `project` gives the release its cluster, namespace and options, and is the one who deploys it.
    """
    return await _run_one(
        _alone(name, project, options, _given(source)), Request("apply", "apply", saved_plan=plan), options
    )


async def plan(
    name: str,
    source: Source,
    *,
    out: File | None = None,
    project: Project | None = None,
    **options: Unpack[PlanOptions],
) -> Result:
    """What `apply` would do, field by field. It writes nothing to the cluster. If it is ok, it is saved in `out`."""
    return await _run_one(_alone(name, project, options, _given(source)), Request("plan", "plan", save_to=out), options)


async def status(
    name: str, source: Source | None = None, *, project: Project | None = None, **options: Unpack[StatusOptions]
) -> Result:
    """Each object's state against the given definitions, or against the latest revision."""
    return await _run_one(_alone(name, project, options, source), _status_request(source is not None), options)


async def watch(
    name: str, source: Source | None = None, *, project: Project | None = None, **options: Unpack[StatusOptions]
) -> AsyncIterator[Result]:
    """The status now, and again whenever it changes."""
    async for each in engine.watch(
        _alone(name, project, options, source), _status_request(source is not None), options
    ):
        yield each.releases[0]


async def delete(
    name: str,
    *,
    orphan: bool = False,
    hooks: bool = True,
    dry_run: bool = False,
    project: Project | None = None,
    **options: Unpack[DeleteOptions],
) -> Result:
    """Remove the release's objects in reverse order or, with `orphan`, only stop managing them.

    Volumes stay, unless `prune_volumes` is set.
    """
    target = _alone(name, project, options)
    if project and not project.standalone and any(each.name == name for each in project.listed()):
        target = project.select(name, namespace=options.get("namespace"))  # what its siblings define has to stay
    return await _run_one(target, delete_request(orphan=orphan, hooks=hooks, dry_run=dry_run), options)


async def rollback(
    name: str,
    revision: int | None = None,
    *,
    dry_run: bool = False,
    project: Project | None = None,
    **options: Unpack[RollbackOptions],
) -> Result:
    """Apply an earlier revision as a new one. The default is the last good one before the latest."""
    recall = partial(earlier, number=revision)
    request = Request("plan", "plan", recall) if dry_run else Request("rollback", "apply", recall)
    return await _run_one(_alone(name, project, options), request, options)


async def run_flow(
    name: str,
    flow: str,
    source: Source,
    *,
    args: Mapping[str, str] | None = None,
    replicas: str | int | None = None,
    project: Project | None = None,
    **options: Unpack[ApplyOptions],
) -> Result:
    """Run or scale an exported flow. `replicas` is a count, or a change such as "+1" or "-2"."""
    request = Request("run", "apply", flow=FlowRun(flow, args or {}, None if replicas is None else str(replicas)))
    return await _run_one(_alone(name, project, options, _given(source)), request, options)


async def test(name: str, *, project: Project | None = None, **options: Unpack[TestOptions]) -> Result:
    """Run the latest revision's test hooks, one at a time, until one fails."""
    return await _run_one(_alone(name, project, options), Request("test", "test", recorded), options)


async def import_helm(
    name: str, *, forget: bool = False, project: Project | None = None, **options: Unpack[ImportOptions]
) -> Result:
    """Take Helm's release of this name over in place, with its history. `forget` also removes Helm's record."""
    return await _run_one(_alone(name, project, options), import_request(forget=forget), options)


async def export_helm(
    name: str, source: Sources | None = None, *, project: Project | None = None, **options: Unpack[ExportOptions]
) -> Result:
    """Make the release Helm's, in place, and forget it. The sources have to be one chart, and give what is deployed.

    Without `source`, they are those that the `project` has for the release.
    """
    alone = _alone(name, project, options, source if project else _given(source))
    return await _run_one(alone, export_request(alone.releases[0]), options)


async def history(name: str, *, project: Project | None = None, **options: Unpack[ClusterOptions]) -> list[Revision]:
    """The revisions that the release keeps, oldest first."""
    async with _reading(name, project, options) as context:
        return await recalling.history(context)


async def values(
    source: Sources | Project, *, name: str = "release", namespace: str | None = None, cluster: Cluster | None = None
) -> ReleaseValues:
    """The values that the charts of one release get, with the place that set each. Secret values are hidden.

    A project must have that release selected. The cluster is read only for `valuesFrom`.
    """
    from moorage.engine.commands.chart_values import release_values  # no other command needs what this imports

    return await release_values(source if isinstance(source, Project) else Project.of(name, source), cluster, namespace)


async def show(
    name: str, revision: int | None = None, *, project: Project | None = None, **options: Unpack[ClusterOptions]
) -> Manifest:
    """A revision's definitions, with Secrets' values hidden. The default is the latest."""
    async with _reading(name, project, options) as context:
        return await recalling.show(context, revision)


async def diff(
    name: str, first: int, second: int, *, project: Project | None = None, **options: Unpack[ClusterOptions]
) -> Result:
    """How two revisions' definitions differ, as a plan from the first to the second. Secrets' values are hidden."""
    async with _reading(name, project, options) as context:
        return await recalling.diff(context, first, second)


async def releases(*, all_namespaces: bool = False, **options: Unpack[ClusterOptions]) -> list[Revision]:
    """The latest revision of each release. One that cannot be read is left out, with a Notice."""
    async with _reading("any", None, options) as context, context.in_time():
        found, unreadable = await latest_revisions(context.client, "" if all_namespaces else context.release.namespace)
    context.events.warn(*(Message(text, "unreadable-release") for text in unreadable))
    return sorted(found, key=lambda revision: (revision.namespace, revision.release))


async def apply_project(
    project: Project,
    *,
    plan: File | None = None,
    hand_over: bool = False,
    prune_releases: bool = False,
    **options: Unpack[ProjectApplyOptions],
) -> ProjectResult:
    """Apply the releases in one graph on each cluster, stage by stage. The options win over the file's.

    With `hand_over`, the releases of an Argo CD or Flux repository are then left to that controller.
    With `prune_releases`, those that have left the file are deleted once all the others have succeeded.
    """
    return await engine.run(
        project, Request("apply", "apply", saved_plan=plan, hand_over=hand_over, prune_releases=prune_releases), options
    )


async def plan_project(
    project: Project,
    *,
    out: File | None = None,
    hand_over: bool = False,
    prune_releases: bool = False,
    **options: Unpack[PlanOptions],
) -> ProjectResult:
    """What `apply_project` would do. It writes nothing, and works on an empty cluster."""
    return await engine.run(
        project, Request("plan", "plan", save_to=out, hand_over=hand_over, prune_releases=prune_releases), options
    )


async def status_project(project: Project, *, sources: bool = False, **options: Unpack[StatusOptions]) -> ProjectResult:
    """Each release against its latest revision or, with `sources`, against its sources."""
    return await engine.run(project, _status_request(sources), options)


async def watch_project(
    project: Project, *, sources: bool = False, **options: Unpack[StatusOptions]
) -> AsyncIterator[ProjectResult]:
    """The status now, and again whenever it changes."""
    async for result in engine.watch(project, _status_request(sources), options):
        yield result


async def delete_project(
    project: Project,
    *,
    orphan: bool = False,
    hooks: bool = True,
    dry_run: bool = False,
    **options: Unpack[ProjectDeleteOptions],
) -> ProjectResult:
    """Remove the releases together, in reverse order. With a `namespace`, only those that are in it.

    A release that has left the file goes only if it is selected. Volumes stay, unless `prune_volumes` is set.
    """
    return await engine.run(project, delete_request(orphan=orphan, hooks=hooks, dry_run=dry_run), options)


async def test_project(project: Project, **options: Unpack[TestOptions]) -> ProjectResult:
    """Run the test hooks of each release's latest revision."""
    return await engine.run(project, Request("test", "test", recorded), options)


async def import_helm_project(
    project: Project, *, forget: bool = False, **options: Unpack[ProjectImportOptions]
) -> ProjectResult:
    """Take over each of the releases that Helm has, as `import_helm` does. The others get a note, and are skipped."""
    return await engine.run(project, import_request(forget=forget), options)


async def history_project(project: Project, **options: Unpack[ClusterOptions]) -> list[ProjectRun]:
    """The runs that have changed the project's releases, or the selected ones, oldest first."""
    return await project_runs(project, options)


async def rollback_project(
    project: Project, *, run: int | None = None, dry_run: bool = False, **options: Unpack[ProjectRollbackOptions]
) -> ProjectResult:
    """Undo the last run, or go back to the state after `run`, in one plan for the releases that differ.

    If the last run was a rollback, this finishes it. The result has no releases if there is nothing to do.
    """
    return await engine.run(project, rollback_request(run, dry_run=dry_run), options)


async def deployed(*projects: Project, **options: Unpack[ClusterOptions]) -> list[Deployed]:
    """What each cluster has of each release. Give it a project once for each environment.

    A cluster that cannot be read within the `timeout`, 15 s by default, is reported and raises no error.
    """
    return await deployed_anywhere(projects, {"timeout": 15, **options})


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


def _alone(name: str, project: Project | None, options: Mapping[str, Any], source: Source | None = None) -> Project:
    """The project of the one release that a function names."""
    return (project or Project.of(name)).alone(name, source, options.get("namespace"))


def _given(source: Source | None) -> Source:
    if source is None:
        raise InputError("expected a Manifest or Sources, not None: see moorage.load")
    return source


async def _run_one(project: Project, request: Request, options: Mapping[str, Any]) -> Result:
    if confirm := options.get("confirm"):
        options = {**options, "confirm": lambda plan: confirm(plan.releases[0])}
    return (await engine.run(project, request, options)).releases[0]


def _status_request(with_sources: bool) -> Request:
    return Request("status", "status", None if with_sources else recorded)


@asynccontextmanager
async def _reading(name: str, project: Project | None, options: Mapping[str, Any]) -> AsyncIterator[Context]:
    """Yield a release's context, for the commands that only read records and plan nothing."""
    async with connect(_alone(name, project, options), _status_request(False), options) as [destination]:
        yield destination.context
