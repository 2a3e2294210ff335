"""All the files of an OCI artifact in a folder, as `flux pull artifact` and `oras pull` would write them."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sources.fetch import cache, semver
from moorage.sources.fetch.artifact import files_in, inner_path, writing
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.registry import Registry
from moorage.sources.fetch.remote import DIGEST, Fetched, Pin, RemoteArtifact, Tls, digest_of
from moorage.sources.files import Tree
from moorage.sources.limits import too_large
from moorage.tasks import all_of

_TITLE = "org.opencontainers.image.title"
_UNPACK = "io.deis.oras.content.unpack"  # marks a folder, whose archive has the title in each of its paths
_WITHOUT_FILES = ("application/vnd.oci.empty.v1+json", "application/vnd.cncf.helm.chart.provenance.v1.prov")
_AT_ONCE = 8  # oras makes a layer of each file


class _Layer(NamedTuple):
    digest: str
    file: str  # the path of the one file that the layer is, or nothing if it is an archive to unpack


async def pull_artifact(remote: RemoteArtifact, pin: Pin | None, policy: Policy, scratch: Path) -> Fetched:
    """Fetches every layer. The pin has the manifest's digest, which covers them all."""
    registry, is_cached = _registry(remote, policy), policy.caches(is_pinned=pin is not None)

    def keep(data: bytes) -> bytes:
        if is_cached:
            cache.store(replace(remote.asked, digest=digest_of(data)), data)
        return data

    async def content(kind: str, digest: str) -> bytes:
        data = cache.load(replace(remote.asked, digest=digest)) if is_cached else None
        return data if data is not None and digest_of(data) == digest else keep(await registry.by_digest(kind, digest))

    if pin:
        manifest = await content("manifests", pin.digest)
    else:
        manifest, tag = await registry.manifest(remote)
        pin = replace(remote.asked, digest=digest_of(keep(manifest)), version=tag if semver.parse(tag) else "")
    layers = _layers(registry.decoded(manifest), pin)
    folder = _Folder(Tree(scratch / "files", is_confined=True, repository=pin.source), policy)
    for start in range(0, len(layers), _AT_ONCE):
        batch = layers[start : start + _AT_ONCE]
        for layer, data in zip(batch, await all_of(content("blobs", each.digest) for each in batch), strict=True):
            await asyncio.to_thread(folder.add, layer, data)
    await asyncio.to_thread(folder.make_links)
    files = digest_of("\0".join(part for layer in layers for part in layer).encode())
    return Fetched(pin, folder=scratch / "files", tree=files, version=pin.version)


async def is_at(remote: RemoteArtifact, digest: str, policy: Policy) -> bool:
    """Whether the ref still names the manifest with this digest."""
    manifest, _ = await _registry(remote, policy).manifest(remote)
    return digest_of(manifest) == digest


def _registry(remote: RemoteArtifact, policy: Policy) -> Registry:
    return Registry(remote.url, policy, plain_http=remote.plain_http, tls=Tls(remote.ca_file or ""))


def _layers(manifest: Json, pin: Pin) -> list[_Layer]:
    if mappings_at(manifest, "manifests"):
        raise InputError(f"{pin} is an index of several artifacts; give the digest of one of them as the ref")
    if not (
        listed := [each for each in mappings_at(manifest, "layers") if each.get("mediaType") not in _WITHOUT_FILES]
    ):
        raise InputError(f"{pin} holds no files")
    layers = []
    for each in listed:
        title = str(dig(each, "annotations", _TITLE) or "")
        # An archive that is pushed alone holds the manifests, as for Flux. Among other files, it may be a chart.
        is_lone_archive = len(listed) == 1 and title.endswith((".tgz", ".tar.gz"))
        is_archive = not title or is_lone_archive or dig(each, "annotations", _UNPACK) == "true"
        if not DIGEST.fullmatch(digest := str(each.get("digest"))):  # it names a file of the cache
            raise InputError(f"{pin} has a layer with no valid sha256 digest")
        layers.append(_Layer(digest, "" if is_archive else inner_path(title, pin.source)))
    return layers


class _Folder:
    """The files of all the layers, which share the policy's limits on a repository."""

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self._tree, self._policy, self._files, self._bytes = tree, policy, 0, 0
        self._links: list[tuple[str, str]] = []
        tree.path("").mkdir(parents=True)

    def add(self, layer: _Layer, data: bytes) -> None:
        files = [(layer.file, data)] if layer.file else files_in(data, self._tree.repository, self._note_link)
        for inner, content in files:
            self._count(len(content))
            with writing(self._tree, inner) as path, path.open("xb") as file:
                file.write(content)

    def make_links(self) -> None:
        """Makes the links after all the files, so that nothing is written through one. The tree checks each read."""
        for inner, target in self._links:
            with writing(self._tree, inner) as path:
                path.symlink_to(target)

    def _note_link(self, inner: str, target: str) -> None:
        self._count(0)
        self._links.append((inner, target))

    def _count(self, size: int) -> None:
        self._files, self._bytes = self._files + 1, self._bytes + size
        if self._files > (most := self._policy.repository_files):
            raise InputError(f"{self._tree.repository} has more than the limit of {most:,} files")
        if self._bytes > self._policy.repository_bytes:
            raise too_large(self._tree.repository, self._policy.repository_bytes)
