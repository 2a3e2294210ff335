"""The engine's runs for an Install. Its source is a project, if only of one release."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from moorage.engine import run as engine
from moorage.engine.commands.clusters import connect
from moorage.engine.commands.delete import delete_request
from moorage.engine.commands.inputs import recorded
from moorage.engine.commands.request import FlowRun, Operator, Request
from moorage.engine.context import Context as RunContext
from moorage.engine.events import Listener
from moorage.engine.options import MAX_REVISIONS
from moorage.engine.plan.desired import Inputs
from moorage.engine.results import Result
from moorage.manifest.definition import dig, mapping_at
from moorage.manifest.durations import parse_duration
from moorage.messages import Message, as_message
from moorage.operator.context import Context
from moorage.operator.install import Install, Key
from moorage.operator.migrations import listed_releases
from moorage.operator.source import Fetched
from moorage.operator.status import failure_of
from moorage.release.record import Record
from moorage.sources.project.model import Project, ProjectRelease

# A repair makes no revision, so it drops none.
_REPAIRING = {"prune": False, "wait": False, "keep_revisions": MAX_REVISIONS}


class Ran(NamedTuple):
    results: Sequence[Result]
    warnings: Sequence[Message]


def project_of(install: Install, source: Fetched) -> Project:
    return source.project or Project.of(install.key.name, source.sources)


def releases_of(install: Install, project: Project) -> dict[Key, ProjectRelease]:
    """The project's releases for this cluster. If an unreadable one seems to be in another's place, the other is."""
    releases = {}
    for each in (each for each in project.on("") if not each.destination):
        if (key := Key(each.namespace or install.target, each.release_name)) not in releases or not each.error:
            releases[key] = each
    return releases


async def plan(context: Context, install: Install, source: Fetched) -> Ran:
    return await _run_source(context, install, source, Request("plan", "plan"), None)


async def apply(context: Context, install: Install, source: Fetched, on_event: Listener, **more: Any) -> Ran:
    """Applies the source. `more` holds fields of `Operator`."""
    return await _run_source(context, install, source, _applying(install), on_event, **more)


async def restore(context: Context, install: Install, release: Key, record: Record, on_event: Listener) -> Result:
    """Applies the latest revision again, which needs no source."""
    request = _restoring(context, install, {release: record})
    options = {**context.options(install, on_event), **_REPAIRING, "namespace": release.namespace}
    return (await engine.run(Project.of(release.name), request, options)).releases[0]


async def conforming(context: Context, install: Install, releases: Mapping[Key, Record]) -> list[Result]:
    """Returns the plans of those releases that are ready, and for which `restore` would write nothing.

    Planning all together lists each kind once. They are not restored together, or one could wait for another's pods.
    """
    listed = [ProjectRelease(name=str(key), stored_name=key.name, namespace=key.namespace) for key in releases]
    request, options = _restoring(context, install, releases), {**context.options(install), **_REPAIRING}
    async with connect(Project(releases_on=lambda _: listed), request, options) as [destination]:
        proposals = (await engine.plan(destination, request)).proposals
    return [p.summary for p in proposals if p.plan.is_read_only and not (p.summary.changed or failure_of(p.summary))]


def _restoring(context: Context, install: Install, records: Mapping[Key, Record]) -> Request:
    async def as_deployed(release: RunContext, record: Record) -> Inputs:
        return replace(await recorded(release, record), leaving=record.leaving)

    operator = Operator(install.deployer(), context.client, records=dict(records.items()))
    return replace(_applying(install), recall=as_deployed, operator=operator)


async def delete(
    context: Context, install: Install, releases: Sequence[ProjectRelease], on_event: Listener
) -> Sequence[Result]:
    request = replace(delete_request(), operator=Operator(install.deployer(), context.client))
    options = {**context.options(install, on_event), "namespace": None}
    options["prune_volumes"] = dig(install.body, "spec", "pruneVolumes") is True
    return (await engine.run(Project(releases_on=lambda _: releases), request, options)).releases


def _applying(install: Install) -> Request:
    return Request("run", "apply", flow=FlowRun(install.spec.flow)) if install.spec.flow else Request("apply", "apply")


async def _run_source(
    context: Context, install: Install, source: Fetched, request: Request, on_event: Listener | None, **more: Any
) -> Ran:
    project = project_of(install, source)
    options = {**context.options(install, on_event), **_spec_options(install)}
    if source.project:
        del options["timeout"]  # it would override each release's own timeout
    else:
        options["create_namespace"] = True
    namespaces = {key.namespace for key in listed_releases(install)}
    operator = Operator(install.deployer(project.id), context.client, namespaces, commit=source.sources.commit, **more)
    prune_releases = bool(install.spec.project and install.spec.project.prune_releases and not project.selection)
    result = await engine.run(project, replace(request, operator=operator, prune_releases=prune_releases), options)
    if not source.project:
        return Ran(result.releases, result.releases[0].warnings)
    warnings, results = list(result.warnings), []
    for each in result.releases:
        is_elsewhere = each.incomplete and not each.error
        if not is_elsewhere:
            results.append(each)
        for message in map(as_message, each.notes if is_elsewhere else each.warnings):
            text = f"release {each.release}: {message}"
            warnings.append(Message(text, message.code, **message.fields))
    return Ran(results, warnings)


def _spec_options(install: Install) -> Mapping[str, Any]:
    """The options that the spec sets. They win over a project's file, as flags would."""
    spec = install.spec
    options = {
        "config": ("config", spec.config),
        "platform": ("platform", spec.platform),
        "prune": ("prune", spec.prune),
        "pruneVolumes": ("prune_volumes", spec.prune_volumes),
        "adopt": ("adopt", spec.adopt),
        "regenerate": ("regenerate", spec.regenerate),
        "onFailure": ("on_failure", spec.on_failure),
        "stableFor": ("stable_for", parse_duration(spec.stable_for)),
    }
    return dict(options[field] for field in options.keys() & mapping_at(install.body, "spec").keys())
