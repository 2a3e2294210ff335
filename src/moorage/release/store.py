"""Keeping a record in Secrets: chunks first and the index last, so that a kill never leaves half of one."""

import asyncio
import base64
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from moorage.errors import ClusterError
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.limiter import EARLY
from moorage.kube.resources import SECRETS
from moorage.manifest.definition import Json, dig, labels_of, mapping_at, mappings_at
from moorage.release import applyset
from moorage.release.record import (
    FORMAT,
    Blob,
    Content,
    DamagedRecordError,
    Index,
    Member,
    Record,
    decode_index,
    last_run,
)
from moorage.release.revision import Revision, with_charts

PARENT_TYPE = "moorage.dev/release"
CHUNK_TYPE = "moorage.dev/chunk"


class Store:
    """One release's record. Every write is conditional on the parent being as it was when the record was read."""

    def __init__(self, client: Client, release: str, namespace: str) -> None:
        applyset.check_names(release, namespace)
        self._client, self._release, self._namespace = client, release, namespace
        self._name = applyset.parent_name(release)

    async def read(self) -> Record:
        """An inventory that is damaged comes back empty, and with no blob."""
        try:
            parent = await self._client.get(SECRETS, self._namespace, self._name)
        except ApiError as error:
            if error.status == 403:  # the server names a Secret that the user never defined
                error.message += "; moorage keeps the release's record in Secrets, so it needs rights on them"
            raise
        if not parent:
            return Record()
        with _naming(self._release, self._namespace):
            index = _index_of(parent)
        record = Record(index.revisions, index.contents, {}, index.replicas, index.leaving, _version_of(parent))
        label = labels_of(parent).get(applyset.PROJECT, "")
        record = replace(record, project=label, deployer=index.deployer, deleted=index.deleted)
        record = replace(record, deleted_releases=index.deleted_releases)
        try:
            members = index.inventory.unpack(await self._chunks(index.inventory), list[Member])
        except DamagedRecordError:
            return await self.read() if await self.is_stale(record) else record  # another run may have replaced it
        if all(entry.get("manager") != "moorage" for entry in mappings_at(parent, "metadata", "managedFields")):
            members = [msgspec.structs.replace(member, restored=True) for member in members]
        return replace(record, inventory={member.ref: member for member in members}, inventory_blob=index.inventory)

    async def is_stale(self, record: Record) -> bool:
        """Whether another run has written since."""
        parent = await self._client.get(SECRETS, self._namespace, self._name, metadata_only=True)
        return _version_of(parent) != record.version

    async def content(self, record: Record, revision: Revision) -> Content:
        with _naming(self._release, self._namespace, revision.number):
            blob = record.contents[revision.digest]
            return blob.unpack(await self._chunks(blob), Content)

    async def deleted_content(self, record: Record) -> Content | None:
        """What the release held when it was deleted, if it has left volumes behind."""
        with _naming(self._release, self._namespace):
            return record.deleted.unpack(await self._chunks(record.deleted), Content) if record.deleted else None

    async def is_intact(self, blob: Blob) -> bool:
        try:
            return bool(blob.verified(await self._chunks(blob)))
        except DamagedRecordError:
            return False

    async def put(self, value: Any, *, inline: bool = False) -> Blob:
        """Store a value for a record to point at."""
        blob, chunks = await asyncio.to_thread(Blob.pack, value, inline=inline)
        named = zip(self._chunk_names(blob), chunks, strict=True)
        secrets = (self._secret(name, CHUNK_TYPE, "chunk", chunk) for name, chunk in named)
        await asyncio.gather(*(self._client.apply(SECRETS, s, manager="moorage", metadata_only=True) for s in secrets))
        return blob

    async def save(self, record: Record) -> Record:
        members = [msgspec.structs.replace(member, moved_from="") for _, member in sorted(record.inventory.items())]
        inventory = await self.put(members, inline=True)
        index = Index(FORMAT, record.revisions, dict(record.contents), inventory, record.replicas, record.leaving)
        index = msgspec.structs.replace(index, deployer=record.deployer, deleted=record.deleted)
        index = msgspec.structs.replace(index, deleted_releases=record.deleted_releases)
        parent = self._secret(self._name, PARENT_TYPE, "index", msgspec.json.encode(index))
        parent["metadata"]["labels"][applyset.ID] = applyset.applyset_id(self._release, self._namespace)
        parent["metadata"]["labels"] |= {applyset.PROJECT: record.project} if record.project else {}
        parent["metadata"]["annotations"] = applyset.parent_annotations(self._namespace, record.inventory)
        if number := last_run(record):
            parent["metadata"]["annotations"][applyset.LAST_RUN] = str(number)
        stored = await self._replace(parent, record.version)
        return replace(record, version=_version_of(stored), inventory_blob=inventory)

    async def list_chunks(self) -> set[str]:
        ours, chunks = f"{applyset.RELEASE}={self._release}", f"type={CHUNK_TYPE}"
        found = await self._client.list(SECRETS, self._namespace, labels=ours, fields=chunks, metadata_only=True)
        return {chunk["metadata"]["name"] for chunk in found}

    async def sweep(self, record: Record, chunks: Set[str]) -> None:
        """Delete those of the chunks that the record does not point at. Only the lock's holder may."""
        blobs = filter(None, (record.inventory_blob, record.deleted, *record.contents.values()))
        spare = chunks - {name for blob in blobs for name in self._chunk_names(blob)}
        await asyncio.gather(*(self._client.delete(SECRETS, self._namespace, name) for name in spare))

    async def erase(self, record: Record) -> None:
        """Remove the record. The index is emptied first, so that it never points at a chunk that is gone."""
        empty = await self.save(Record(version=record.version))
        await self.sweep(empty, await self.list_chunks())
        await self._client.delete(SECRETS, self._namespace, self._name, resource_version=empty.version)

    async def _replace(self, parent: Json, version: str) -> Json:
        try:
            if not version:
                return await self._client.create(SECRETS, parent)
            parent["metadata"]["resourceVersion"] = version
            return await self._client.update(SECRETS, parent)
        except ApiError as error:
            if error.status != 409:
                raise
        stored = await self._client.get(SECRETS, self._namespace, self._name)
        if stored and stored.get("data") == parent["data"]:  # our own write, whose reply was lost
            return stored
        raise ClusterError(f"another run changed the record of release {self._release}; run the command again")

    async def _chunks(self, blob: Blob) -> list[bytes]:
        names = self._chunk_names(blob)
        reads = (self._client.get(SECRETS, self._namespace, name, priority=EARLY) for name in names)
        secrets = await asyncio.gather(*reads)
        if None in secrets:
            raise DamagedRecordError(f"Secret {names[secrets.index(None)]} is missing")
        return [base64.b64decode(dig(secret, "data", "chunk") or "") for secret in secrets]

    def _chunk_names(self, blob: Blob) -> list[str]:
        return [f"{self._name}.{blob.sha256[:16]}.{number}" for number in range(blob.chunks)]

    def _secret(self, name: str, secret_type: str, key: str, data: bytes) -> Json:
        metadata = {"name": name, "namespace": self._namespace, "labels": {applyset.RELEASE: self._release}}
        encoded = {key: base64.b64encode(data).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": secret_type, "data": encoded}


async def latest_revisions(client: Client, namespace: str) -> tuple[list[Revision], list[str]]:
    """Each release's latest revision, in one namespace or in all, and why any could not be read."""
    revisions: list[Revision] = []
    unreadable = []
    for parent in await client.list(SECRETS, namespace, fields=f"type={PARENT_TYPE}"):
        try:
            with _naming(labels_of(parent).get(applyset.RELEASE, "?"), parent["metadata"]["namespace"]):
                revisions += map(with_charts, _index_of(parent).revisions[-1:])
        except ClusterError as error:
            unreadable.append(str(error))
    return revisions, unreadable


def _version_of(parent: Json | None) -> str:
    return dig(parent, "metadata", "resourceVersion") or ""


def _index_of(parent: Json) -> Index:
    if parent.get("type") != PARENT_TYPE:
        raise DamagedRecordError(f"Secret {parent['metadata']['name']} was not made by moorage")
    return decode_index(base64.b64decode(mapping_at(parent, "data").get("index", "")))


@contextmanager
def _naming(release: str, namespace: str, revision: int | None = None) -> Iterator[None]:
    try:
        yield
    except ApiError:
        raise
    except ClusterError as error:
        what = f"revision {revision}" if revision else "the record"
        way = "apply its sources again" if revision else f"restore Secret {applyset.parent_name(release)}, or delete it"
        way_out = f"; {way}" if isinstance(error, DamagedRecordError) else ""
        raise type(error)(f"cannot read {what} of release {namespace}/{release}: {error}{way_out}") from None
