"""An Install's project file, as the engine is to run it: on this cluster, with every release confined."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest.definition import blaming, mapping_at
from moorage.manifest.durations import parse_duration
from moorage.operator.config import Settings
from moorage.operator.install import Install
from moorage.sources.fetch.locate import PROJECT_FILE
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.read import project_of, read_confined
from moorage.sources.project.sources import Sources


class ProjectError(InputError):
    """The source was fetched, and its project file is wrong."""


def read_project(install: Install, sources: Sources, settings: Settings) -> Project:
    """`sources` is the Install's source. This blocks, until all that the file names has been fetched."""
    wanted, git, tenant = install.spec.project, install.spec.source.git, sources.tenant
    assert wanted and sources.root and tenant
    path = Path(git.path if git else "", wanted.path or PROJECT_FILE)
    try:
        if "\0" in str(path):
            raise InputError(f"{str(path)!r} is not a path")
        written = read_confined(sources.root / path, sources.root, env=wanted.env, context=wanted.context)
        if not written:
            raise InputError(f"{path} has no release that is enabled")
    except InputError as error:
        raise ProjectError(str(error)) from None
    releases = [_confined(each, install, sources, settings) for each in written]
    try:
        tenant.prefetch(each.sources for each in releases)
    except InputError:
        for each in releases:  # the tenant remembers each failure, so this only finds whose it was
            with blaming(f"{each.origin}: release {each.name}"):
                tenant.prefetch([each.sources])
        raise
    return project_of(releases, path, wanted.env)


def _confined(release: ProjectRelease, install: Install, given: Sources, settings: Settings) -> ProjectRelease:
    """What the spec sets wins over the file, as a flag would."""
    spec, namespace = install.spec, release.namespace or install.target
    overrides = {
        "platform": ("platform", spec.platform),
        "prune": ("prune", spec.prune),
        "onFailure": ("on_failure", spec.on_failure),
        "stableFor": ("stable_for", parse_duration(spec.stable_for)),
    }
    options = {
        "create_namespace": namespace == install.target,
        **release.options,
        **dict(overrides[field] for field in overrides.keys() & mapping_at(install.body, "spec").keys()),
        "timeout": min(release.options.get("timeout", settings.timeout), settings.timeout),
    }
    sources = dataclasses.replace(
        release.sources,
        values=(*release.sources.values, *given.values),
        root=given.root,
        time_limit=given.time_limit,
        commit=given.commit,
        tenant=given.tenant,
    )
    return replace(
        release, name=release.name or install.key.name, namespace=namespace, options=options, sources=sources
    )
