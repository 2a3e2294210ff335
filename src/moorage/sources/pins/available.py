"""Asking a source's server what it offers now. A list of versions is fetched once, and no chart if there is a list."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import NamedTuple, TypeVar

from moorage.errors import InputError
from moorage.sources.fetch import semver
from moorage.sources.fetch.charts import listed_versions
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.git import Git
from moorage.sources.fetch.registry import Registry
from moorage.sources.fetch.remote import REFERENCE, Pin, Remote, RemoteArtifact, RemoteChart, Repository, Tls
from moorage.sources.pins.survey import current_pin
from moorage.sources.urls import COMMIT

T = TypeVar("T")

_VERSION_TAG = re.compile(r"(?P<prefix>.*?)(?P<version>v?\d+\.\d+\.\d+.*)")  # such as v1.2.3 or chart-1.2.3


class Available(NamedTuple):
    """Each is a version, a tag, or the start of a commit or a digest. The first is empty if nothing is pinned."""

    pinned: str
    allowed: str
    newest: str


def available(remote: Remote, key: Pin, pin: Pin | None, fetcher: Fetcher) -> Available:
    if isinstance(remote, Repository):
        return _in_git(remote, pin, fetcher)
    pinned = pin.resolved if pin else ""
    versions, wanted = _versions(remote, fetcher)
    if wanted is not None:
        if not (allowed := semver.newest(versions, wanted)):
            raise InputError(f"{key.source} has no version that matches {wanted or '*'}")
    else:  # only its content tells what a URL or a tag such as `latest` stands for
        now = current_pin(remote, key, fetcher)
        allowed = now.resolved
        if pin and pinned == allowed and pin.digest != now.digest:
            pinned, allowed = pin.short_digest, now.short_digest
    return Available(pinned, allowed, _newest(versions, allowed))


def _versions(remote: Remote, fetcher: Fetcher) -> tuple[Sequence[str], str | None]:
    """Returns the source's versions, and the range that chooses among them, if a range does."""
    if isinstance(remote, RemoteArtifact):
        if not (remote.is_range or semver.parse(remote.ref)):
            return (), None
        tags = _tags(remote.url, remote, remote.tag_filter, fetcher)
        return [tag for tag in tags if semver.is_strict(tag.removeprefix("v"))], remote.ref if remote.is_range else None
    if not isinstance(remote, RemoteChart):
        return (), None
    if not remote.url.startswith("oci://"):
        listing = "versions", remote.url, remote.ca_file
        versions = _ask(listing, lambda: listed_versions(remote, fetcher.policy, fetcher.get_index), remote, fetcher)
        return versions, (remote.version or "") if versions else None
    if not (parts := REFERENCE.fullmatch(remote.url)):
        return (), None  # fetching the chart says what is wrong
    tags = _tags(remote.url[: parts.end("name")], remote, "", fetcher)
    wanted = parts["tag"] or remote.version or ""
    is_tag = parts["tag"] or semver.parse(wanted)
    # Helm's ranges pass over a tag with a v, but whoever has named one such tag can name a newer one.
    versions = [tag for tag in tags if semver.is_strict(tag.removeprefix("v") if is_tag else tag)]
    return versions, None if parts["digest"] or (is_tag and wanted not in versions) else wanted


def _tags(url: str, remote: RemoteChart | RemoteArtifact, tag_filter: str, fetcher: Fetcher) -> list[str]:
    registry = Registry(url, fetcher.policy, plain_http=remote.plain_http, tls=Tls(remote.ca_file or ""))
    tags = _ask(("tags", url, tag_filter), lambda: registry.tags(tag_filter), remote, fetcher)
    return [tag.replace("_", "+") for tag in tags]  # a tag cannot hold a plus


def _in_git(remote: Repository, pin: Pin | None, fetcher: Fetcher) -> Available:
    def git(ref: str) -> Git:
        return Git(remote.url, ref, fetcher.policy, fetcher.new_folder())

    def tags() -> list[str]:
        return _ask(("tags", remote.url), lambda: git("HEAD").tags(), remote, fetcher)

    ref, pinned = remote.ref or "HEAD", pin.commit[:12] if pin else ""
    if remote.is_range and not (ref := semver.newest_tag(tags(), ref) or ""):
        raise InputError(f"{remote.asked.source} has no tag that matches {remote.ref}")
    if not (commit := _ask(("commit", remote.url, ref), lambda: git(ref).current_commit(), remote, fetcher)):
        if not COMMIT.fullmatch(ref):
            raise InputError(f"{remote.asked.source} has no branch or tag {ref}")
        return Available(pinned, pinned or ref[:12], pinned or ref[:12])
    tag = _VERSION_TAG.fullmatch(ref.removeprefix("refs/tags/"))
    if not (tag and tag[0] in tags()):
        return Available(pinned, commit[:12], commit[:12])
    others = filter(None, map(_VERSION_TAG.fullmatch, tags()))
    versions = [each["version"] for each in others if each["prefix"] == tag["prefix"]]
    newest = tag["prefix"] + _newest(versions, tag["version"])
    return Available(tag[0] if pin and pin.commit == commit else pinned, tag[0], newest)


def _newest(versions: Sequence[str], allowed: str) -> str:
    """The newest release, unless what is allowed is a later pre-release, or no version at all."""
    own, newest = semver.parse(allowed), semver.newest(versions, "*") or ""
    return newest if own and own < (semver.parse(newest) or own) else allowed


def _ask(key: Hashable, request: Callable[[], Coroutine[None, None, T]], remote: Remote, fetcher: Fetcher) -> T:
    async def in_time() -> T:
        try:
            async with asyncio.timeout(seconds := fetcher.policy.download_seconds):
                return await request()
        except TimeoutError:
            raise InputError(f"{remote.asked.source} did not answer within the limit of {seconds:g} s") from None

    return fetcher.once(key, lambda: fetcher.run(in_time(), remote.asked))
