"""A tenant's chart, from a repository or a registry. Every request is ours, so that each passes the allow-list."""

import asyncio
import re
from collections.abc import Collection
from functools import partial
from typing import Any

import msgspec
from yarl import URL

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import dig, mapping_at, mappings_at, strings_at
from moorage.sources.fetch.download import UnauthorizedError, download
from moorage.sources.fetch.remote import RemoteChart, digest_of
from moorage.sources.fetch.tenant import Rights
from moorage.sources.project.sources import Sources
from moorage.sources.render.helm.renderer import run_helm, scratch_folder
from moorage.sources.render.reading import Reading
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

_DIGEST = "sha256:[0-9a-f]{64}"
_REFERENCE = re.compile(
    rf"oci://(?P<host>[^/@?#]+)/(?P<name>\w[\w.-]*(/\w[\w.-]*)*)(:(?P<tag>\w[\w.+-]*))?(@(?P<digest>{_DIGEST}))?",
    re.ASCII,
)
_EXACT = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?", re.ASCII)
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_MOST_PAGES = 100  # of tags
_HELM_SECONDS = 30


async def download_chart(chart: RemoteChart, version: str | None, rights: Rights) -> bytes:
    if chart.url.startswith("oci://"):
        return await _Registry(chart, rights).archive(version)
    get = partial(
        download,
        max_bytes=rights.file_bytes,
        redirects=rights.redirects,
        allowed=rights.allowed_url,
        ca_file=chart.ca_file,
    )
    if not chart.repo:
        return await get(chart.url, headers=_basic(rights))
    repo = rights.allowed_url(chart.repo)
    index = repo.with_path(f"{repo.raw_path.rstrip('/')}/index.yaml", encoded=True, keep_query=True)
    urls = await asyncio.to_thread(_listed, await get(str(index), headers=_basic(rights)), chart, public_name(index))
    url = _joined(index, urls[await asyncio.to_thread(_chosen, urls, version, chart)])
    return await get(url, headers=_basic(rights) if rights.allowed_url(url).origin() == repo.origin() else {})


def _listed(data: bytes, chart: RemoteChart, name: str) -> dict[str, str]:
    """Each version's URL."""
    documents = read_documents(decode(data, name), name)
    entries = mapping_at(documents[0].value if documents else None, "entries")
    if chart.chart not in entries:
        raise InputError(f"{name} has no chart {chart.chart}{did_you_mean(chart.chart, entries)}")
    listed = ((str(each.get("version")), strings_at(each, "urls")) for each in mappings_at(entries, chart.chart))
    return {version: urls[0] for version, urls in listed if urls}


def _joined(index: URL, location: str) -> str:
    try:
        url = URL(location)
        return location if url.absolute else str(index.join(url).update_query(index.query))
    except ValueError:
        raise InputError(f"{public_name(index)} gives the chart a URL that is not valid") from None


def _chosen(versions: Collection[str], wanted: str | None, chart: RemoteChart) -> str:
    """Helm is asked, with no network, so that a range means here what it means on the command line."""
    if wanted and wanted in versions:
        return wanted
    name, entries = chart.asked.source, [{"name": "chart", "version": each} for each in versions]
    with scratch_folder() as scratch:
        (scratch / "r-index.yaml").write_bytes(msgspec.json.encode({"apiVersion": "v1", "entries": {"chart": entries}}))
        (scratch / "repositories").write_text("repositories: [{name: r}]")
        flags = f"--repository-config={scratch / 'repositories'}", f"--repository-cache={scratch}"
        reading = Reading(Sources((), root=scratch, time_limit=_HELM_SECONDS))
        found = run_helm(["search", "repo", "--output=json", f"--version={wanted or '*'}", *flags], reading, name)
    if not (chosen := [each["version"] for each in msgspec.json.decode(found) if each["version"] in versions]):
        raise InputError(f"{name} has no version that matches {wanted or '*'}")
    return str(chosen[0])


def _basic(rights: Rights) -> dict[str, str]:
    return {"Authorization": f"Basic {rights.login.basic}"} if rights.login else {}


class _Registry:
    """oci://HOST/NAME is allowed as https://HOST/NAME. That covers its own API, and a token from the same host."""

    def __init__(self, chart: RemoteChart, rights: Rights) -> None:
        if not (reference := _REFERENCE.fullmatch(chart.url)):
            raise InputError(f"{chart.asked.source} is not a chart's reference, such as oci://example.com/charts/web")
        self._chart, self._rights, self._reference = chart, rights, reference
        scheme = "http" if chart.plain_http else "https"
        self._origin = rights.allowed_url(f"{scheme}://{reference['host']}/{reference['name']}").origin()
        self._login: dict[str, str] = {}

    async def archive(self, version: str | None) -> bytes:
        pinned, name = self._reference["digest"], self._chart.asked.source
        tag = pinned or self._reference["tag"] or version
        if not (tag and (pinned or self._reference["tag"] or _EXACT.fullmatch(tag))):
            tag = await asyncio.to_thread(_chosen, await self._versions(), version, self._chart)
        manifest = await self._get(f"manifests/{tag.replace('+', '_')}", digest=pinned)
        layers = (each for each in mappings_at(self._json(manifest), "layers") if each.get("mediaType") in _LAYERS)
        if not re.fullmatch(_DIGEST, digest := str(next(layers, {}).get("digest"))):
            raise InputError(f"{name} at {tag} is not a chart")
        return await self._get(f"blobs/{digest}", digest=digest)

    async def _versions(self) -> list[str]:
        tags: dict[str, None] = {}
        for _ in range(_MOST_PAGES):
            after = {"last": next(reversed(tags))} if tags else {}
            page = dict.fromkeys(strings_at(self._json(await self._get("tags/list", query=after)), "tags"))
            if page.keys() <= tags.keys():
                break
            tags |= page
        return [tag.replace("_", "+") for tag in tags]

    async def _get(self, path: str, *, digest: str | None = None, query: dict[str, str] | None = None) -> bytes:
        url = self._origin.with_path(f"/v2/{self._reference['name']}/{path}").with_query(query)
        try:
            data = await self._download(url, self._login | {"Accept": _MANIFEST})
        except UnauthorizedError as refusal:
            self._login = await self._answer(refusal.challenge)
            data = await self._download(url, self._login | {"Accept": _MANIFEST})
        if digest and digest_of(data) != digest:
            raise InputError(f"{public_name(url)} does not match its digest")
        return data

    async def _answer(self, challenge: str) -> dict[str, str]:
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            return _basic(self._rights)
        realm = asked.get("realm", "")
        url = URL(realm) if realm.startswith(f"{self._origin}/") else self._rights.allowed_url(realm)
        query = {"service": asked.get("service", ""), "scope": f"repository:{self._reference['name']}:pull"}
        reply = self._json(await self._download(url.update_query(query), _basic(self._rights)))
        return {"Authorization": f"Bearer {dig(reply, 'token') or dig(reply, 'access_token')}"}

    async def _download(self, url: URL, headers: dict[str, str]) -> bytes:
        rights = self._rights
        return await download(
            str(url),
            max_bytes=rights.file_bytes,
            redirects=rights.redirects,
            allowed=lambda text: url if text == str(url) else rights.allowed_url(text),
            headers=headers,
            ca_file=self._chart.ca_file,
        )

    def _json(self, data: bytes) -> Any:
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            raise InputError(f"{self._origin} does not answer as a registry does") from None
