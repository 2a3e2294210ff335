"""An Install's project file, as the engine is to run it: on this cluster, with every release confined."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest.definition import blaming
from moorage.operator.config import Settings
from moorage.operator.install import Install
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.options import merged, sources_with
from moorage.sources.project.read import read_confined
from moorage.sources.project.sources import Sources


class ProjectError(InputError):
    """The source was fetched, and its project file is wrong."""


def read_project(install: Install, sources: Sources, settings: Settings) -> Project:
    """Reads the project in the Install's source, and blocks until all that its file names has been fetched."""
    wanted, tenant, path = install.spec.project, sources.tenant, Path(install.project_path)
    assert wanted and sources.root and isinstance(tenant, Fetcher)
    try:
        if "\0" in str(path):
            raise InputError(f"{str(path)!r} is not a path")
        project = read_confined(sources.root / path, sources.root, env=wanted.env, context=wanted.context)
        if not (written := project.on("")):
            raise InputError(f"{path} has no release that is enabled")
    except InputError as error:
        raise ProjectError(str(error)) from None
    releases = [_confined(each, install, sources, settings) for each in written]
    try:
        prefetch((each.sources for each in releases), tenant)
    except InputError:
        for each in releases:  # the tenant remembers each failure, so this only finds whose it was
            with blaming(f"{each.origin}: release {each.name}"):
                prefetch([each.sources], tenant)
        raise
    return dataclasses.replace(project, releases_on=lambda _: releases, path=path, standalone=False)


def _confined(release: ProjectRelease, install: Install, given: Sources, settings: Settings) -> ProjectRelease:
    namespace, timeout = release.namespace or install.target, release.options.get("timeout", settings.timeout)
    options = merged(
        {"create_namespace": namespace == install.target}, release.options, {"timeout": min(timeout, settings.timeout)}
    )
    confinement = {key: getattr(given, key) for key in ("root", "time_limit", "commit", "tenant")}
    sources = sources_with(release.sources, values=given.values, **confinement)
    if not release.sources.values or "values" in release.sources.written.defaults:
        # The Install's values go to every release, with a chart or without, as those under `defaults` do.
        written = sources.written._replace(defaults=sources.written.defaults | {"values"})
        sources = dataclasses.replace(sources, written=written)
    return replace(
        release, name=release.name or install.key.name, namespace=namespace, options=options, sources=sources
    )
