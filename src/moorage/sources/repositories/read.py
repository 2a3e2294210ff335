"""Reading a project: from a `moorage.yaml`, or from an Argo CD or Flux repository."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.sources.project import read
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.release import LOCK_FILE
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import LockFile

if TYPE_CHECKING:
    from moorage.sources.fetch.fetcher import Fetcher
    from moorage.sources.repositories.worktree import WorkTree


def read_project(
    path: str | Path | None = None,
    *,
    env: str | None = None,
    release: str | Selection | None = None,
    cluster: Cluster | None = None,
    argocd: str | Path | None = None,
    flux: str | Path | None = None,
    given: Sequence[str | Path] = (),
    mirrors: Mapping[str, str | Path] | None = None,
    destinations: Mapping[str, str] | None = None,
    live: bool = False,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
    work_tree: "WorkTree | None" = None,
    fetcher: "Fetcher | None" = None,
) -> Project:
    """The project in this file, or in this folder's `moorage.yaml`, as it is in the environment `env`.

    Commands act only on `release`, which is a name, a glob or a `Selection`. If `cluster` names a context, that
    narrows the environment to it. A mistake in the file is an InputError that has its line.

    In place of a file, `argocd` names Applications and `flux` a cluster's folder. An input that the repository does not
    define is looked for in the files `given`, and then, if `live`, in the cluster. A part that cannot be read becomes a
    release with an `error`. `work_tree` and `fetcher` are internal, for reading a copy of the checkout.
    """

    @cache
    def releases_in(tool: str, entry: str | Path, on: Cluster | None, lock: LockFile | None) -> list[ProjectRelease]:
        from moorage.sources.repositories.repository import RepositoryReader  # a plain project need not load it

        reader = RepositoryReader(given, mirrors or {}, kube_version, versions, work_tree, fetcher)
        return reader.releases(tool, entry, on, lock)

    def from_file(tool: str, entry: Path, context: str) -> list[ProjectRelease]:
        on = replace(own, context=context or own.context) if live else None
        return releases_in(tool, entry, on, LockFile((file if file.is_dir() else file.parent) / LOCK_FILE, env or ""))

    def read_again() -> Project:
        places = {"argocd": argocd, "flux": flux, "given": given, "mirrors": mirrors, "destinations": destinations}
        return read_project(path, env=env, release=release, cluster=cluster, live=live, **places)  # type: ignore[arg-type]

    again = read_again if live else None
    file, own, versions = Path(path or PROJECT_FILE), cluster or Cluster(), tuple(api_versions)
    if not (entry := argocd or flux):
        project = read.read_project(file, env=env, release=release, cluster=cluster, read_repository=from_file)
        return replace(project.with_given(given), destinations=destinations or {}, read_again=again)
    if path or env or (argocd and flux):
        raise InputError("--argocd, --flux and a project's file or environment exclude each other; give one")
    form = "argocd" if argocd else "flux"
    releases = releases_in(form, entry, own if live else None, None)
    return Project(
        releases_on=lambda _: releases,
        path=Path(entry),
        form=form,
        selection=Selection.of(release),
        destinations=destinations or {},
        read_again=again,
    )
