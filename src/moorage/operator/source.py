"""Bringing an Install's source into a folder, where the engine reads it confined."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError, MoorageError
from moorage.kube.client import Client
from moorage.kube.resources import CONFIG_MAPS
from moorage.operator import config, references
from moorage.operator.config import Settings
from moorage.operator.credentials import credentials_of
from moorage.operator.fetches import Fetches, remove
from moorage.operator.install import Install, Source
from moorage.operator.migrations import source_digest
from moorage.operator.project import read_project
from moorage.release.record import digest_of
from moorage.sources.fetch import git, remote
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import discover
from moorage.sources.fetch.remote import Pin, Remote, RemoteArtifact, RemoteFile, Repository
from moorage.sources.fetch.resolve import prefetch
from moorage.sources.files import Tree
from moorage.sources.project.model import Project
from moorage.sources.project.sources import ARCHIVES, ChartSource, Given, Sources
from moorage.sources.project.values_from import files_of

_GZIP = b"\x1f\x8b"
_Get = Callable[[Remote, Pin | None], Awaitable[remote.Fetched]]


class Fetched(NamedTuple):
    sources: Sources
    project: Project | None
    digest: str  # covers the files, and all in the spec that bears on how they deploy
    version: int  # the resourceVersion of a source ConfigMap
    value_versions: list[str]  # of the objects that a `valuesFrom` names
    explained: Callable[[str], str]  # rewrites an error for the tenant, whom the folder's name would tell nothing
    default_branch: Callable[[], Awaitable[str]]  # asks the server of a git source


class _Files(NamedTuple):
    root: Path
    paths: list[Given]
    digest: str = ""
    version: int = 0
    commit: str = ""


@asynccontextmanager
async def fetched(
    install: Install,
    tenant: Client,
    settings: Settings,
    fetches: Fetches,
    *,
    since: float,
    on_commit: Callable[[str], object] = str,
) -> AsyncIterator[Fetched]:
    """Gives the Install's source for as long as the block lasts. Whatever is read from the cluster is read by `tenant`.

    `on_commit` hears of the commit before anything can be found wrong with it.
    """
    spec, loop = install.spec, asyncio.get_running_loop()
    credentials = await credentials_of(tenant, install)
    values, age_key = await references.values(tenant, install), await references.age_key(tenant, install)
    kept: list[remote.Fetched] = []  # holding these keeps their checkouts from being removed

    async def get(wanted: Remote, pin: Pin | None) -> remote.Fetched:
        try:
            login, key = credentials.login_for(wanted), credentials.key_for(wanted)
            found = await fetches.get(wanted, pin, login, key, since=since)
        except git.CredentialsError as error:
            field = "project" if spec.project and not credentials.is_source(wanted) else "source.git"
            raise InputError(f"{error}; see {field}.secretRef") from None
        kept.append(found)
        return found

    def retrieve(wanted: Remote, pin: Pin | None) -> remote.Fetched:
        return asyncio.run_coroutine_threadsafe(get(wanted, pin), loop).result()

    async def default_branch() -> str:
        if not spec.source.git:
            return ""
        wanted = Repository(spec.source.git.url, None)
        return await fetches.default_branch(wanted, credentials.login_for(wanted), credentials.key_for(wanted))

    async with AsyncExitStack() as stack:
        stack.callback(kept.clear)
        files = await _files(install, tenant, get, stack)
        on_commit(files.commit)
        fetcher = Fetcher(replace(fetches.policy, root=files.root, age_key=age_key), retrieve)
        stack.callback(fetcher.stop)
        sources = Sources(
            files.paths,
            values=values.given,
            root=files.root,
            time_limit=config.RENDER_SECONDS,
            commit=files.commit,
            fetcher=fetcher,
        )

        def explained(error: str) -> str:
            tree = Tree(gaps=tuple(gap for each in kept if each.folder == files.root for gap in each.gaps))
            return tree.explained(error.replace(f"{files.root}{os.sep}", ""))

        try:
            project = (
                await asyncio.to_thread(read_project, install, sources, settings, tenant) if spec.project else None
            )
            if spec.source.chart:
                await asyncio.to_thread(prefetch, [sources], fetcher)
            versions = values.versions + await references.versions_of(tenant, references.project_refs(project))
            digest = source_digest(install, files.digest, versions, fetcher.fetched_pins())
            yield Fetched(sources, project, digest, files.version, versions, explained, default_branch)
        except MoorageError as error:
            error.args = (explained(str(error)),)
            raise


async def _files(install: Install, tenant: Client, get: _Get, stack: AsyncExitStack) -> _Files:
    source = install.spec.source
    if source.git:
        found = await get(Repository(source.git.url, source.git.ref or None), None)
        if not install.spec.project:  # a project's releases may read only parts of its folder
            found.require(found.folder / source.git.path)
        return _Files(found.folder, [Path(source.git.path)], f"{found.tree}:{source.git.path}", commit=found.pin.commit)
    if oci := source.oci:
        found = await get(RemoteArtifact.whole(oci.url, oci.ref, plain_http=oci.plain_http), None)
        return _Files(found.folder, [Path(oci.path)], f"{found.tree}:{oci.path}", commit=found.revision)
    root = Path(tempfile.mkdtemp(prefix="moorage-source-")).resolve()
    stack.callback(remove, root)
    if source.config_map_ref:
        return await _config_map(tenant, install.key.namespace, source.config_map_ref.name, root)
    if source.url:
        return await _url(source, get, root)
    if chart := source.chart:
        wanted = ChartSource(chart.name, repo=chart.repo, version=chart.version or None, plain_http=chart.plain_http)
        return _Files(root, [wanted])
    raise InputError("this version of the operator knows no such kind of source")


async def _config_map(tenant: Client, namespace: str, name: str, root: Path) -> _Files:
    if not (found := await tenant.get(CONFIG_MAPS, namespace, name)):
        raise InputError(f"the source, ConfigMap {namespace}/{name}, does not exist")
    files = files_of(found)

    def write() -> None:
        for key, data in files.items():
            (root / key).write_bytes(data)  # the server allows no slash in a key, and neither . nor ..

    await asyncio.to_thread(write)
    archives: list[Given] = [Path(key) for key in files if key.endswith(ARCHIVES)]  # a search passes these over
    is_packed = archives and not any(discover(root))  # then the folder is no empty source
    paths = archives if is_packed else [Path(), *archives]
    return _Files(root, paths, digest_of(files), int(found["metadata"]["resourceVersion"]))


async def _url(source: Source, get: _Get, root: Path) -> _Files:
    file = RemoteFile(source.url)
    pin = Pin("url", file.asked.source, digest=f"sha256:{source.sha256.lower()}") if source.sha256 else None
    found = await get(file, pin)
    path = Path("source.tgz" if found.data.startswith(_GZIP) else "source.yaml")
    await asyncio.to_thread((root / path).write_bytes, found.data)
    return _Files(root, [path], found.pin.digest.removeprefix("sha256:"))
