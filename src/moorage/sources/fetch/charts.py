"""Finding a chart's archive as Helm does: by its URL, in a repository's index, or in a registry."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import mapping_at, mappings_at, strings_at
from moorage.sources.fetch import semver
from moorage.sources.fetch.download import checked_url, download, is_same_server
from moorage.sources.fetch.logins import helm_repositories, repository_with
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.pull import pull_with_plugin
from moorage.sources.fetch.registry import Registry
from moorage.sources.fetch.remote import ChartRepository, Fetched, Index, IndexEntry, Pin, RemoteChart, Tls
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

GetIndex = Callable[[ChartRepository], Awaitable[Fetched]]

_HTTP = ("http://", "https://")


async def download_chart(chart: RemoteChart, pin: Pin | None, policy: Policy, get_index: GetIndex) -> tuple[bytes, str]:
    """Returns the chart's archive, and the version under which a repository or a registry lists it."""
    if chart.url.startswith("oci://"):
        registry = Registry(chart.url, policy, plain_http=chart.plain_http, tls=Tls(chart.ca_file or ""))
        return await registry.chart(chart.version, pin)
    repository, name = _repository_of(chart, policy)
    if not name:
        return await _archive(chart.url, repository, policy), ""
    wanted = pin.version if pin else chart.version
    if policy.as_user and not repository.url.lower().startswith(_HTTP):
        return await pull_with_plugin(repository, name, wanted), ""
    entry = _entry((await get_index(repository)).index, name, wanted, pin, public_name(repository.url))
    if not entry.url.startswith("oci://"):
        return await _archive(_resolved(repository, entry.url), repository, policy), entry.version
    if entry.url.split("/")[2] != urlsplit(repository.url).netloc:
        policy = replace(policy, login=None)
    registry = Registry(entry.url, policy, plain_http=chart.plain_http, tls=repository.tls)
    is_tagged = ":" in entry.url.rpartition("/")[2]
    return (await registry.chart(None if is_tagged else entry.version, pin))[0], entry.version


async def listed_versions(chart: RemoteChart, policy: Policy, get_index: GetIndex) -> list[str]:
    """Returns the versions in the index of the chart's repository, or none for a chart that is not found by one."""
    repository, name = _repository_of(chart, policy)
    if not (name and repository.url.lower().startswith(_HTTP)):
        return []
    return [each.version for each in _entries((await get_index(repository)).index, name, public_name(repository.url))]


async def download_index(repository: ChartRepository, policy: Policy) -> Index:
    checked_url(repository.url, policy)
    address, login = _resolved(repository, "index.yaml"), repository.login
    policy = replace(policy, file_bytes=policy.index_bytes)
    answer = await download(address, policy, tls=repository.tls, authorization=login.basic if login else None)
    return await asyncio.to_thread(_parse_index, answer.data, public_name(address))


def _repository_of(chart: RemoteChart, policy: Policy) -> tuple[ChartRepository, str]:
    """Returns the chart's repository with its login, and the chart's name there, which an archive's URL lacks."""
    repository, name = _known_repository(chart, policy)
    if chart.ca_file:
        repository = replace(repository, tls=repository.tls._replace(ca_file=chart.ca_file))
    return repository, name


def _known_repository(chart: RemoteChart, policy: Policy) -> tuple[ChartRepository, str]:
    added = helm_repositories(policy)
    if chart.repo:
        same = (each for each in added.values() if each.url.rstrip("/") == chart.repo.rstrip("/"))
        return next(same, ChartRepository(chart.repo, policy.login)), chart.chart
    if chart.chart.lower().startswith(_HTTP):
        return repository_with(chart.chart, added.values()) or ChartRepository(chart.chart, policy.login), ""
    alias, _, name = chart.chart.partition("/")
    if alias not in added:
        raise InputError(f"`helm repo list` has no {public_name(alias)}{did_you_mean(alias, added)}")
    return added[alias], name


def _parse_index(data: bytes, name: str) -> Index:
    documents = read_documents(decode(data, name), name)
    if not (charts := mapping_at(documents[0].value if documents else None, "entries")):
        raise InputError(f"{name} is not a chart repository's index, or lists no chart")
    return {
        chart: [
            IndexEntry(str(each.get("version")), next(iter(strings_at(each, "urls")), ""), str(each.get("digest")))
            for each in mappings_at(charts, chart)
        ]
        for chart in charts
    }


def _entries(index: Index, name: str, place: str) -> Sequence[IndexEntry]:
    if name not in index:
        raise InputError(f"{place} has no chart {name}{did_you_mean(name, index)}")
    return index[name]


def _entry(index: Index, name: str, wanted: str | None, pin: Pin | None, place: str) -> IndexEntry:
    entries = _entries(index, name, place)
    found = [each for each in entries if pin and f"sha256:{each.digest}" == pin.digest]
    if not found:
        version = semver.newest((each.version for each in entries), wanted)
        found = [each for each in entries if each.version == version]
    if not found:
        raise InputError(f"{place} has no version of {name} that matches {wanted or '*'}")
    if not found[0].url:
        raise InputError(f"{place} gives no URL for {name} {found[0].version}")
    return found[0]


def _resolved(repository: ChartRepository, location: str) -> str:
    """Returns the URL of a file in the repository. A relative URL keeps the repository's query, as in Helm."""
    try:
        if urlsplit(location).scheme:
            return location
        base = urlsplit(repository.url)
        url = urlsplit(urljoin(base._replace(path=f"{base.path.rstrip('/')}/").geturl(), location))
    except ValueError:
        raise InputError(f"{public_name(repository.url)} gives the chart a URL that is not valid") from None
    return url._replace(query=base.query or url.query).geturl()


async def _archive(address: str, repository: ChartRepository, policy: Policy) -> bytes:
    is_own = is_same_server(checked_url(repository.url, policy), checked_url(address, policy))
    basic = repository.login.basic if repository.login and (is_own or repository.passes_login) else None
    accept = "application/gzip, application/octet-stream, */*;q=0.1"
    return (
        await download(address, policy, tls=repository.tls, authorization=basic, use_netrc=True, accept=accept)
    ).data
