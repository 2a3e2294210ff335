"""A client for OCI registries, and the charts and other artifacts in them."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode, urljoin

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import dig, mappings_at, strings_at
from moorage.sources.fetch import semver
from moorage.sources.fetch.download import Answer, UnauthorizedError, checked_url, download, is_same_server
from moorage.sources.fetch.logins import DOCKER_HUB, IDENTITY_TOKEN, registry_login
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import DIGEST, REFERENCE, TAG, Pin, RemoteArtifact, Tls, digest_of
from moorage.sources.urls import public_name

_MANIFESTS = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, */*"
_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_MAX_PAGES = 1000  # of tags


class Registry:
    """One repository in a registry.

    A policy that allows oci://HOST/NAME thereby allows that repository's API, and a token from the same host.
    """

    def __init__(self, reference: str, policy: Policy, *, plain_http: bool, tls: Tls) -> None:
        if not (parts := REFERENCE.fullmatch(reference)):
            raise InputError(
                f"{public_name(reference)} is not a chart's reference, such as oci://example.com/charts/web"
            )
        scheme = "http" if plain_http else "https"
        checked_url(f"{scheme}://{parts['host']}/{parts['name']}", policy)
        self._host = DOCKER_HUB if parts["host"] == "docker.io" else parts["host"]
        self._api = f"{scheme}://{self._host}/v2/{parts['name']}"
        self._parts, self._policy, self._tls = parts, _also_allowing(policy, self._api), tls
        self._authorization: str | None = None

    async def chart(self, wanted: str | None, pin: Pin | None) -> tuple[bytes, str]:
        """Returns a chart's archive, and the version that its tag stands for."""
        if pin:  # a lock holds the digest of the archive, so a tag that has moved makes no difference
            return await self.by_digest("blobs", pin.digest), pin.version
        tag, digest = self._parts["tag"], self._parts["digest"]
        if tag and wanted and tag.replace("_", "+") != wanted.replace("_", "+"):
            raise InputError(f"{self._parts[0]} has the tag {tag}, so it cannot be at the version {wanted}")
        if digest:
            data, tag = await self.by_digest("manifests", digest), ""
        else:
            tag = tag or (wanted if wanted and semver.parse(wanted) else await self._newest(wanted))
            data = (await self._get(f"{self._api}/manifests/{tag.replace('+', '_')}")).data
        manifests = [self.decoded(data)]
        for each in mappings_at(manifests[0], "manifests"):  # the tag may name an index of several artifacts
            manifests.append(self.decoded(await self.by_digest("manifests", str(each.get("digest")))))
        for layer in (layer for each in manifests for layer in mappings_at(each, "layers")):
            if layer.get("mediaType") in _CHART_LAYERS:
                archive = await self.by_digest("blobs", str(layer.get("digest")))
                return archive, tag.replace("_", "+") if semver.parse(tag.replace("_", "+")) else ""
        raise InputError(
            f"oci://{self._parts['host']}/{self._parts['name']} at {tag or digest} is not a chart; "
            "an artifact of manifests is the source {oci: URL} in moorage.yaml, or an Install's source.oci"
        )

    async def manifest(self, wanted: RemoteArtifact) -> tuple[bytes, str]:
        """Returns an artifact's manifest, and its tag unless a digest was asked for."""
        if wanted.ref.startswith("sha256:"):
            return await self.by_digest("manifests", wanted.ref), ""
        tag = await self._newest_tag(wanted) if wanted.is_range else wanted.ref
        if not TAG.fullmatch(tag):
            raise InputError(f"{tag!r} cannot be a tag of {self._parts[0]}")
        return (await self._get(f"{self._api}/manifests/{tag.replace('+', '_')}")).data, tag

    async def layer(self, wanted: RemoteArtifact, pin: Pin | None) -> tuple[bytes, str]:
        """Returns one layer, and the artifact's tag and digest as TAG@DIGEST."""
        if pin:
            return await self.by_digest("blobs", pin.digest), pin.version
        data, tag = await self.manifest(wanted)
        for layer in mappings_at(self.decoded(data), "layers"):
            if wanted.media_type in ("", layer.get("mediaType")):
                return await self.by_digest("blobs", str(layer.get("digest"))), f"{tag}@{digest_of(data)}"
        raise InputError(f"{self._parts[0]} at {tag or wanted.ref} has no layer {wanted.media_type}".rstrip())

    async def tags(self, tag_filter: str = "") -> list[str]:
        tags = [tag async for page in self._pages_of_tags() for tag in page]
        try:
            return list(filter(re.compile(tag_filter).search, tags))
        except re.error as error:
            raise InputError(f"the filter of tags {tag_filter!r} is no regular expression: {error}") from None

    async def _newest_tag(self, wanted: RemoteArtifact) -> str:
        tags = await self.tags(wanted.tag_filter)
        if wanted.is_whole or wanted.media_type in _CHART_LAYERS:  # a tag cannot hold a plus
            tags = [tag.replace("_", "+") for tag in tags]
        if not (best := await asyncio.to_thread(semver.newest_tag, tags, wanted.ref)):
            raise InputError(f"{self._parts[0]} has no version that matches {wanted.ref}")
        return best

    async def _newest(self, wanted: str | None) -> str:
        best: str | None = None
        async for tags in self._pages_of_tags():
            versions = filter(semver.is_strict, (tag.replace("_", "+") for tag in [best or "", *tags]))
            best = await asyncio.to_thread(semver.newest, versions, wanted)
        if not best:
            raise InputError(f"{self._parts[0]} has no version that matches {wanted or '*'}")
        return best

    async def _pages_of_tags(self) -> AsyncIterator[list[str]]:
        address = f"{self._api}/tags/list"
        for _ in range(_MAX_PAGES):
            answer = await self._get(address)
            yield list(strings_at(self.decoded(answer.data), "tags"))
            if not (link := re.search(r'<([^<>]*)>[^,<]*\brel="?next', answer.headers.get("Link", ""))):
                return
            address = urljoin(address, link[1])
        raise InputError(f"{self._parts[0]} has more than the limit of {_MAX_PAGES:,} pages of tags")

    async def by_digest(self, kind: str, digest: str) -> bytes:
        if not DIGEST.fullmatch(digest):
            raise InputError(f"{self._parts[0]} has a manifest with no valid sha256 digest")
        data = (await self._get(address := f"{self._api}/{kind}/{digest}")).data
        if digest_of(data) != digest:
            raise InputError(f"{address} does not match its digest")
        return data

    async def _get(self, address: str) -> Answer:
        if not self._is_own(address):
            return await download(address, self._policy, tls=self._tls)
        get = partial(download, address, self._policy, tls=self._tls, accept=_MANIFESTS)
        try:
            return await get(authorization=self._authorization)
        except UnauthorizedError as refusal:
            if not self._is_own(refusal.address):  # only the registry may say where its login goes
                raise
            self._authorization = await self._log_in(refusal.challenge)
        return await get(authorization=self._authorization)

    async def _log_in(self, challenge: str) -> str | None:
        """Returns the Authorization header that answers the registry's challenge."""
        login = await registry_login(self._host, self._policy)
        basic = login.basic if login else None
        if not challenge.lower().startswith("bearer"):
            return basic
        asked = {
            key.lower(): quoted or bare for key, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)
        }
        realm, scope = asked.get("realm", ""), asked.get("scope") or f"repository:{self._parts['name']}:pull"
        policy, fields = self._policy, {"service": asked.get("service", ""), "scope": scope}
        if self._is_own(realm):
            policy = _also_allowing(policy, realm.partition("?")[0])
        if login and login.username == IDENTITY_TOKEN:
            fields |= {"grant_type": "refresh_token", "refresh_token": login.password.decode(), "client_id": "moorage"}
            answer = await download(realm, policy, tls=self._tls, form=fields)
        else:
            address = f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}"
            answer = await download(address, policy, tls=self._tls, authorization=basic)
        reply = self.decoded(answer.data)
        return f"Bearer {dig(reply, 'access_token') or dig(reply, 'token')}"

    def _is_own(self, address: str) -> bool:
        return is_same_server(checked_url(self._api, Policy()), checked_url(address, Policy()))

    def decoded(self, data: bytes) -> Any:
        try:
            return msgspec.json.decode(data)
        except (ValueError, RecursionError):
            raise InputError(f"{self._host} does not answer as a registry does") from None


def _also_allowing(policy: Policy, prefix: str) -> Policy:
    return policy if policy.allow_urls is None else replace(policy, allow_urls=(*policy.allow_urls, prefix))
