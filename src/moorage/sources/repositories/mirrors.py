"""The fetcher of a repository's sources. It follows `--mirror`, and refuses a source that is no server."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.fetch import semver
from moorage.sources.fetch.chart_archive import read_archive, write_archive
from moorage.sources.fetch.chart_folder import read_folder
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.remote import Fetched, Pin, Remote, RemoteArtifact, RemoteChart, RemoteFile, Repository
from moorage.sources.files import Tree
from moorage.sources.process import scratch_folder
from moorage.sources.project.sources import LockFile
from moorage.sources.urls import public_name, repository_of

_GIT_SERVER = re.compile(r"(https?|ssh|git)://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_WEB_SERVER = re.compile("(https?|oci)://", re.IGNORECASE)


class MirroredFetcher(Fetcher):
    """`mirrors` leads from a URL, or the start of one, to another URL or to a folder."""

    def __init__(
        self, mirrors: Mapping[str, str | Path], inner: Fetcher | None = None, *, knows_helm_names: bool = False
    ) -> None:
        """With `knows_helm_names`, a chart may be `repo/name`, for a repository that the user has added to Helm."""
        super().__init__(inner.policy if inner else None)
        self._inner = inner or Fetcher()
        self._knows_helm_names = knows_helm_names
        self._mirrors = {url.rstrip("/"): _target(url, to) for url, to in mirrors.items()}

    def get(self, remote: Remote, lock: LockFile | None) -> Fetched:
        url = (remote.repo or remote.chart) if isinstance(remote, RemoteChart) else remote.url
        target = self.mirror_of(url, is_git=isinstance(remote, Repository))
        if target is None:
            # A pull request must not reach this machine's folders, or have a plugin of Helm or git run.
            is_named = self._knows_helm_names and isinstance(remote, RemoteChart) and "://" not in url
            if not (is_named or (_GIT_SERVER if isinstance(remote, Repository) else _WEB_SERVER).match(url)):
                raise InputError(f"{public_name(url)} is not on a server that moorage reads; redirect it with --mirror")
            return self._inner.get(remote, lock)
        if isinstance(target, Path):
            return self.once(remote, partial(_from_folder, remote, target))
        return self._inner.fetch(_moved(remote, target), self._inner.pin_of(remote, lock))

    @property
    def shared(self) -> Fetcher:
        return self._inner.shared

    def stop(self) -> None:
        self._inner.stop()

    def mirror_of(self, url: str, *, is_git: bool = False) -> str | Path | None:
        """Where the URL is read from. The longest match wins, and a git URL matches however it is spelled."""
        url = url.rstrip("/")
        for start in sorted(self._mirrors, key=len, reverse=True):
            target = self._mirrors[start]
            if url == start or (is_git and "/" in start and repository_of(url) == repository_of(start)):
                return target
            if url.startswith(f"{start}/"):
                rest = url.removeprefix(start)
                if isinstance(target, Path):
                    return Tree.of(target).allowed(target / rest.lstrip("/"))
                return target + rest
        return None


def _target(url: str, given: str | Path) -> str | Path:
    if isinstance(given, str) and ("://" in given or _GIT_SERVER.match(given)):
        return given.rstrip("/")
    if not Path(given).is_dir():
        raise InputError(f"the mirror of {public_name(url)} is {public_name(given)}, which is no URL and no folder")
    return Path(given).resolve()


def _moved(remote: Remote, url: str) -> Remote:
    if isinstance(remote, RemoteFile | Repository):
        return replace(remote, url=url)
    if remote.url.startswith("oci://") and url.startswith(("http://", "https://")):
        remote, url = replace(remote, plain_http=url.startswith("http://")), f"oci:{url.partition(':')[2]}"
    if isinstance(remote, RemoteArtifact):
        return replace(remote, url=url)
    return replace(remote, repo=url) if remote.repo else replace(remote, chart=url)


def _from_folder(remote: Remote, folder: Path) -> Fetched:
    if isinstance(remote, RemoteFile):
        return Fetched(remote.asked, Tree().read(folder))
    if isinstance(remote, RemoteChart):
        return _chart_in(folder, remote)
    is_chart = (folder / "Chart.yaml").is_file() or not folder.is_dir()
    if isinstance(remote, RemoteArtifact) and not remote.is_whole and is_chart:
        version = remote.ref if remote.is_range or semver.parse(remote.ref) else None
        return _chart_in(folder, RemoteChart(remote.url, version=version))
    if not folder.is_dir():
        raise InputError(f"{remote.asked} is mirrored to {folder}, which is no folder")
    return Fetched(remote.asked, folder=folder.resolve())


def _chart_in(folder: Path, remote: RemoteChart) -> Fetched:
    """A folder mirrors a chart as NAME/Chart.yaml or as archives NAME-VERSION.tgz."""
    chart = Tree.of(folder).allowed(folder / remote.chart) if remote.repo else folder
    beside = sorted(chart.parent.iterdir()) if chart.parent.is_dir() else []
    archives = [
        Tree().read(each) for each in beside if re.fullmatch(rf"{re.escape(chart.name)}-v?\d.*\.tgz", each.name)
    ]
    if (chart / "Chart.yaml").is_file():
        tree = Tree(chart, is_confined=True, repository=str(chart))  # the mirror may be a pull request's checkout
        with scratch_folder() as scratch:
            files = {f"{chart.name}/{path}": data for path, data in read_folder(chart, tree)}
            write_archive(scratch / "chart.tgz", files)
            archives.append((scratch / "chart.tgz").read_bytes())
    by_version = {read_archive(data, str(chart)).version: data for data in archives}
    if not (version := semver.newest(by_version, remote.version)):
        raise InputError(f"{remote.asked} is mirrored to {folder}, which has no such chart or version")
    return Fetched(Pin("chart", remote.asked.source, version=version), by_version[version], version=version)
