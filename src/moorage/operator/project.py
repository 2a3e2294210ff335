"""An Install's project file, as the engine is to run it: on this cluster, with every release confined."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.operator.config import READ_SECONDS, Settings
from moorage.operator.install import Install, Key
from moorage.operator.migrations import listed_releases
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.options import merged, sources_with
from moorage.sources.project.read import read_confined
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.project.sources import LockFile, Sources
from moorage.sources.repositories.repository import RepositoryReader
from moorage.sources.repositories.worktree import WorkTree
from moorage.sources.urls import repository_of


class ProjectError(InputError):
    """The source was fetched, and its project file is wrong."""


def read_project(install: Install, sources: Sources, settings: Settings, client: Client) -> Project:
    """Reads the project in the Install's source, and blocks until all that its file names has been fetched.

    A release that is invalid or cannot be fetched is unreadable. Any other mistake is a ProjectError.
    """
    wanted, fetcher, path = install.spec.project, sources.fetcher, Path(install.project_path)
    assert wanted and sources.root
    try:
        if "\0" in str(path):
            raise InputError(f"{str(path)!r} is not a path")
        file = sources.root / path
        lock = LockFile((file if file.is_dir() else file.parent) / LOCK_FILE, wanted.env)
        read = partial(_from_repository, install, sources, client, lock)
        project = read_confined(file, sources.root, env=wanted.env, context=wanted.context, read_repository=read)
        if not project.on(""):
            raise InputError(f"{path} has no release that is enabled")
    except InputError as error:
        raise ProjectError(str(error)) from None
    releases = _as_listed(install, [_confined(each, install, sources, settings) for each in project.releases])
    again = partial(read_project, install, sources, settings, client)
    project = dataclasses.replace(
        project, releases_on=lambda _: releases, part_on=None, path=path, standalone=False, read_again=again
    )
    causes = {each.name: each.unverified for each in releases if each.unverified}
    try:
        prefetch((each.sources for each in project.on("")), fetcher)
    except InputError:
        for each in project.on(""):  # the fetcher remembers each fetch and each failure, so none is made twice
            try:
                prefetch([each.sources], fetcher)
            except InputError as error:
                has_place = str(error).startswith(each.origin.rpartition(":")[0])
                causes[each.name] = str(error) if has_place else f"{each.origin}: {error}"
    return project.with_errors(causes)


def _as_listed(install: Install, releases: Sequence[ProjectRelease]) -> list[ProjectRelease]:
    """Marks the suspended releases, and takes from the status what the file does not say.

    An invalid entry does not say where its release is. A suspended release stays where it is, whatever the file says.
    """
    entries = [each for each in listed_releases(install).values() if not each.unclaimed]
    listed = {each.name: each.key for each in sorted(entries, key=lambda each: each.is_kept)}
    places, found = (
        {
            Key(each.namespace or install.target, each.release_name)
            for each in releases
            if each.enabled and not each.error
        },
        {},
    )
    for each in releases:
        found[each.name] = each
        stays = each.name in install.suspended_releases or (each.error and not each.controller)
        if stays and (key := listed.get(each.name)) and key not in places:
            found[each.name] = replace(each, namespace=key.namespace, stored_name=key.name)
    for name in install.suspended_releases:
        if name in found:
            found[name] = replace(found[name], suspended=True)
        elif (key := listed.get(name)) and key not in places:
            found[name] = ProjectRelease(name=name, namespace=key.namespace, stored_name=key.name, suspended=True)
    return list(found.values())


def _from_repository(
    install: Install, sources: Sources, client: Client, lock: LockFile, tool: str, entry: Path, _: str
) -> list[ProjectRelease]:
    """Reads an Argo CD or Flux repository through the tenant's fetcher, and its inputs as the tenant's account."""
    if not (git := install.spec.source.git):
        raise InputError("an Install reads an Argo CD or Flux repository only from a git source")
    assert sources.root
    work_tree = WorkTree(sources.root, sources.commit, frozenset({repository_of(git.url)})).with_root(git.url, git.ref)
    if "\0" in str(entry) or not work_tree.tree.allowed(entry).exists():
        raise InputError("the source has no such file or folder")
    reader = RepositoryReader((), {}, None, (), work_tree, sources.fetcher, READ_SECONDS)
    return reader.releases(tool, entry.resolve(), client.cluster, lock)


def _confined(release: ProjectRelease, install: Install, given: Sources, settings: Settings) -> ProjectRelease:
    namespace, timeout = release.namespace or install.target, release.options.get("timeout", settings.timeout)
    if release.controller:  # its sources are confined already, and its values are the repository's alone
        return replace(release, options={**release.options, "timeout": min(timeout, settings.timeout)})
    options = merged(
        {"create_namespace": namespace == install.target}, release.options, {"timeout": min(timeout, settings.timeout)}
    )
    confinement = {key: getattr(given, key) for key in ("root", "time_limit", "commit", "fetcher")}
    sources = sources_with(release.sources, values=given.values, **confinement)
    if not release.sources.values or "values" in release.sources.written.defaults:
        # The Install's values go to every release, with a chart or without, as those under `defaults` do.
        written = sources.written._replace(defaults=sources.written.defaults | {"values"})
        sources = dataclasses.replace(sources, written=written)
    return replace(
        release, name=release.name or install.key.name, namespace=namespace, options=options, sources=sources
    )
