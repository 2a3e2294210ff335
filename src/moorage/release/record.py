"""The stored form of a release, format 1. docs/stored-formats.md describes it."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from typing import Any, Self, TypeVar

import msgspec

from moorage.errors import ClusterError
from moorage.graph.bundle import Replica
from moorage.health.rules import HealthRule
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Json, Origin, Ref
from moorage.manifest.derived import Derived
from moorage.manifest.manifest import Manifest
from moorage.messages import Message, as_message
from moorage.release.deployer import Deployer
from moorage.release.revision import Revision

FORMAT = 1
CHUNK_BYTES = 900_000  # a Secret holds 1 MiB
INLINE_BYTES = 500_000  # leaves room in the parent for a hundred revisions' entries
MAX_UNPACKED_BYTES = 1 << 29
MOST_DELETED = 10  # how many deleted releases a record remembers, and how many revisions of each
_FOLLOWING = ("upgrade", "import")  # operations that come only after an install

T = TypeVar("T")


class DamagedRecordError(ClusterError):
    """What is stored is not what moorage wrote."""


class Member(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """One entry of the inventory. Without a UID, its creation was intended and may or may not have happened."""

    group: str
    kind: str
    namespace: str
    name: str
    version: str
    uid: str = ""
    digest: str = ""  # of the definition that it last conformed to
    stamp: str = ""  # of the fields that moorage managed at that moment
    has_status: bool = False  # its health needs more than its metadata
    borrowed: bool = False  # used, but never ours to delete
    finished: bool = False  # a Job that completed, and that its TTL may remove
    started: bool = False  # such a Job, that no run waited for
    adopted: int = 0  # the revision that took it over
    moved: bool = False  # it was taken over from a release of the same project
    left_over: int = 0  # the first revision that did not define it, and kept it for another release to take
    restored: bool = False  # the record came from a backup, so the object may have another UID
    keep_on_prune: bool = False  # these two: its definition has a keep marker that the object may lack
    keep_on_delete: bool = False
    moved_from: str = ""  # the id of the release whose label it still has; never stored

    @property
    def ref(self) -> Ref:
        return Ref(self.group, self.kind, self.namespace, self.name)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".removeprefix("/")


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The options that change what conforming and ready mean, so that `status` and `rollback` need no flags."""

    ignore_paths: tuple[str, ...] = ()
    roll_on_config: bool = False
    health_rules: tuple[HealthRule, ...] = ()
    keep_on_delete: bool = False  # stored, so that it holds when the release has left its repository
    sibling_config: dict[str, str] = {}  # a digest of each other release's ConfigMap or Secret that pods roll on


class Fingerprint(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What a revision's objects were made from, and all else that reading those sources gave."""

    inputs: str  # a digest
    lookups: dict[str, str] = {}  # each path that a chart read, and a digest of the answer
    origins: tuple[Origin, ...] = ()  # of the objects, in their order
    warnings: tuple[str, ...] = ()
    empty_sources: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    codes: dict[str, tuple[str, dict[str, str]]] = {}  # the code and the fields of each warning and note, by its text
    due: int = 0  # when a generated certificate is to be renewed, in seconds since the epoch

    @classmethod
    def of(cls, inputs: str, lookups: dict[str, str], manifest: Manifest, notes: Sequence[str]) -> Self:
        origins, warnings = tuple(each.origin for each in manifest.definitions), manifest.warnings
        codes = {str(each): (each.code, each.fields) for each in map(as_message, (*warnings, *notes))}
        return cls(inputs, lookups, origins, (*map(str, warnings),), manifest.empty_sources, (*map(str, notes),), codes)

    def coded(self, texts: Sequence[str]) -> tuple[Message, ...]:
        """Give stored `warnings` or `notes` their codes back. An earlier version stored no codes."""
        stored = ((text, *self.codes.get(text, ("other", {}))) for text in texts)
        return tuple(Message(text, code, **fields) for text, code, fields in stored)


class Content(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a revision deploys."""

    objects: list[Json]
    settings: Settings
    charts: tuple[Chart, ...] = ()  # from here on, no part of the revision's digest
    decrypted: tuple[str, ...] = ()  # values to hide, wherever they are in the objects
    fingerprint: Fingerprint | None = None
    derived: tuple[Derived, ...] | None = None  # the lines made from secret inputs; older versions did not look


class Blob(msgspec.Struct, frozen=True, omit_defaults=True):
    """Compressed JSON, held inline or in `chunks` Secrets that are named after its checksum."""

    sha256: str
    chunks: int = 0
    inline: bytes = b""

    @classmethod
    def pack(cls, value: Any, *, inline: bool = False) -> tuple[Self, list[bytes]]:
        """A blob, and the chunks to store for it."""
        data = zlib.compress(msgspec.json.encode(value), level=3)
        checksum = hashlib.sha256(data).hexdigest()
        if inline and len(data) <= INLINE_BYTES:
            return cls(checksum, inline=data), []
        chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
        return cls(checksum, len(chunks)), chunks

    def verified(self, chunks: list[bytes]) -> bytes:
        data = self.inline + b"".join(chunks)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise DamagedRecordError("its checksum does not match")
        return data

    def unpack(self, chunks: list[bytes], shape: type[T]) -> T:
        try:
            return _decode(zlib.decompressobj().decompress(self.verified(chunks), MAX_UNPACKED_BYTES), shape)
        except zlib.error as error:
            raise DamagedRecordError(str(error)) from None


class Index(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the parent Secret holds."""

    format: int
    revisions: tuple[Revision, ...]
    contents: dict[str, Blob]  # by the revisions' digests
    inventory: Blob
    replicas: tuple[Replica, ...]
    leaving: tuple[Replica, ...]
    deployer: Deployer | None = None
    deleted: Blob | None = None
    deleted_releases: tuple[tuple[Revision, ...], ...] = msgspec.field(default=(), name="deletedReleases")


@dataclass(frozen=True)
class Record:
    """A release as the cluster remembers it. The empty record is a release that does not exist.

    A delete that keeps volumes leaves a record with no revisions, for the run that removes or reuses them.
    """

    revisions: tuple[Revision, ...] = ()
    contents: Mapping[str, Blob] = field(default_factory=dict)
    inventory: Mapping[Ref, Member] = field(default_factory=dict)
    replicas: tuple[Replica, ...] = ()
    leaving: tuple[Replica, ...] = ()  # scaled away, and not yet gone
    version: str = ""  # the parent's resourceVersion
    inventory_blob: Blob | None = None  # None if it is missing or damaged
    helm_revision: int = 0  # the latest of a Helm release of this name that is about to be adopted
    project: str = ""  # a label that the releases of one project and environment share
    deployer: Deployer | None = None  # None if an earlier version of moorage wrote the record
    deleted: Blob | None = None  # the last content of a deleted release, whose passwords open the volumes that stayed
    deleted_releases: tuple[tuple[Revision, ...], ...] = ()  # the histories of the project's releases that have gone

    @property
    def latest(self) -> Revision | None:
        return self.revisions[-1] if self.revisions else None

    @property
    def next_number(self) -> int:
        return (self.latest.number if self.latest else self.helm_revision) + 1

    @property
    def is_installed(self) -> bool:
        """Whether it was ever deployed, by moorage or by Helm before it, and no delete has begun since."""
        since = list(takewhile(lambda revision: revision.operation != "delete", reversed(self.revisions)))
        return any(r.result == "deployed" or r.operation in _FOLLOWING for r in since) or bool(self.helm_revision)

    def last_good(self, before: int | None = None) -> Revision | None:
        good = (r for r in reversed(self.revisions) if r.result == "deployed" and (before is None or r.number < before))
        return next(good, None)

    def moved_since(self, number: int) -> set[Ref]:
        """Return the members that a later revision than this one has taken from another release of the project."""
        return {ref for ref, member in self.inventory.items() if member.moved and member.adopted > number}

    def left_over_by(self, number: int) -> set[Ref]:
        """Return the members that this revision or an earlier one kept for another release of the project to take."""
        return {ref for ref, member in self.inventory.items() if 0 < member.left_over <= number}

    def trimmed(self, keep: int) -> Self:
        """Keep only the newest revisions, the last good one, and the one that an unfinished rollback is to restore."""
        latest, good = self.latest, self.last_good()
        wanted = {good and good.number, latest.restores if latest and latest is not good else None}
        kept = tuple(r for r in self.revisions if r in self.revisions[-keep:] or r.number in wanted)
        return replace(self, revisions=kept, contents={r.digest: self.contents[r.digest] for r in kept})

    def without_runs(self) -> Self:
        """Forget the numbers of the runs, which would mean other runs to a project that takes the release over."""
        revisions = (
            msgspec.structs.replace(each, run=each.run and msgspec.structs.replace(each.run, number=0, undoes=None))
            for each in self.revisions
        )
        return replace(self, revisions=tuple(revisions), deleted_releases=())

    def with_deleted(self, histories: Sequence[tuple[Revision, ...]]) -> Self:
        """Add the histories of deleted releases, and keep those that were deleted last."""
        newest = sorted((*self.deleted_releases, *histories), key=lambda history: history[-1].at)[-MOST_DELETED:]
        return replace(self, deleted_releases=tuple(history[-MOST_DELETED:] for history in newest))


def last_run(record: Record) -> int:
    """Return the highest number of a project's run that the record knows of, or 0."""
    revisions = chain(record.revisions, *record.deleted_releases)
    return max((each.run.number for each in revisions if each.run), default=0)


def digest_of(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]


def decode_index(data: bytes) -> Index:
    if (found := _decode(data, _AnyFormat).format) != FORMAT:
        raise ClusterError(f"it is stored in format {found}, and this moorage reads format {FORMAT}: upgrade moorage")
    index = _decode(data, Index)
    if any(revision.digest not in index.contents for revision in index.revisions):
        raise DamagedRecordError("a revision has no content")
    blobs = filter(None, (index.inventory, index.deleted, *index.contents.values()))
    if any(blob.chunks * CHUNK_BYTES > MAX_UNPACKED_BYTES for blob in blobs):
        raise DamagedRecordError("it names too many chunks")
    return index


class _AnyFormat(msgspec.Struct):
    format: int


def _decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedRecordError(str(error)) from None
