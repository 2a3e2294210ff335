"""The Install resource, as the operator reads it."""

import posixpath
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeVar

import msgspec

from moorage.engine.observe.installs import ACCOUNTS, INSTALLS, suspended_releases
from moorage.engine.options import OnFailure
from moorage.engine.results import Result
from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.manifest.definition import Json, annotations_of, dig, mapping_at, mappings_at
from moorage.release.deployer import Deployer
from moorage.sources.fetch.remote import RemoteArtifact
from moorage.sources.project.model import PROJECT_FILE
from moorage.sources.project.values_from import ValuesFrom
from moorage.sources.urls import repository_of

FINALIZER = "moorage.dev/uninstall"
MANAGER = "moorage-operator"
SYNC_REQUEST = "moorage.dev/sync-request"  # an annotation, which the status repeats once that sync has ended

Format = Literal["json", "slack", "teams", "discord", "googlechat"]
S = TypeVar("S", bound=msgspec.Struct)


class Key(NamedTuple):
    """The namespace and name of an Install or a release."""

    namespace: str
    name: str

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(result.namespace, result.release_name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Named(msgspec.Struct, frozen=True):
    name: str


class Git(msgspec.Struct, frozen=True, rename="camel"):
    url: str
    ref: str = ""
    path: str = ""
    secret_ref: Named | None = None


class Chart(msgspec.Struct, frozen=True, rename="camel"):
    repo: str
    name: str
    version: str = ""
    plain_http: bool = False
    secret_ref: Named | None = None


class Oci(msgspec.Struct, frozen=True, rename="camel"):
    url: str
    ref: str = ""
    path: str = ""
    plain_http: bool = False
    secret_ref: Named | None = None


class Source(msgspec.Struct, frozen=True, rename="camel"):
    config_map_ref: Named | None = None
    url: str = ""
    sha256: str = ""
    git: Git | None = None
    chart: Chart | None = None
    oci: Oci | None = None


class ProjectFile(msgspec.Struct, frozen=True, rename="camel"):
    path: str = ""
    env: str = ""
    context: str = ""
    prune_releases: bool = False
    secret_ref: Named | None = None


class Decryption(msgspec.Struct, frozen=True, rename="camel"):
    secret_ref: Named


class Notify(msgspec.Struct, frozen=True, rename="camel"):
    url: str = ""
    secret_ref: Named | None = None
    events: tuple[str, ...] = ()
    format: Format | None = None


class Webhook(msgspec.Struct, frozen=True, rename="camel"):
    secret_ref: Named


class Spec(msgspec.Struct, frozen=True, rename="camel"):
    source: Source
    config: dict[str, dict[str, str]] = {}
    values: dict[str, Any] = {}
    platform: str = "auto"
    flow: str = ""
    interval: str = "5m"
    prune: bool = True
    prune_volumes: bool = False
    adopt: bool = False
    regenerate: dict[str, str] = {}
    on_failure: OnFailure = "continue"
    stable_for: str = "0s"
    suspend: bool = False
    project: ProjectFile | None = None
    values_from: tuple[ValuesFrom, ...] = ()
    decryption: Decryption | None = None
    notify: tuple[Notify, ...] = ()
    webhook: Webhook | None = None


class ReleaseStatus(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An entry of `status.releases`. It is made before a release's first write, so a deletion needs no source."""

    name: str  # in the project
    namespace: str
    state: str
    revision: int = 0  # the latest, when this Install last ran
    message: str = ""
    needs: tuple[str, ...] = ()
    left: bool = False  # the source has dropped it, so it is neither repaired nor kept from another Install
    release_name: str = ""  # on the cluster, if that is not `name`
    reason: str = ""  # a `Reason`, if the last sync set the release aside
    unclaimed: bool = False  # the Install has never got as far as running it, so the entry is only a report

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.release_name or self.name)

    @property
    def is_kept(self) -> bool:
        return not (self.left or self.unclaimed)


class StoredWarning(msgspec.Struct, frozen=True):
    code: str
    message: str


class Status(msgspec.Struct, omit_defaults=True, rename="camel"):
    """The fields of an Install's status that the acting operator alone writes."""

    observed_generation: int = 0
    releases: tuple[ReleaseStatus, ...] | None = None
    version: str = ""  # the last good revision, unless the Install runs a project
    commit: str = ""  # the last one that was applied in full
    attempted_commit: str = ""
    source_digest: str = ""  # of the source that was last tried
    rolled_back: str = ""  # why that source was rolled back
    sync_request: str = ""
    warnings: tuple[StoredWarning, ...] = ()


class StoredCondition(msgspec.Struct, frozen=True, rename="camel"):
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0


def read_fields(stored: Json, form: type[S]) -> S:
    """Reads a part of a status, whoever wrote it. A field of another type than this version knows is left out."""
    fields = {}
    for name, value in stored.items():
        with suppress(msgspec.ValidationError):
            msgspec.convert({name: value}, form)
            fields[name] = value
    return msgspec.convert(fields, form)


class Install:
    """An Install as read. Only `spec` can raise, so one from a newer version can be reported on and deleted."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.metadata, self.status_json = mapping_at(body, "metadata"), mapping_at(body, "status")
        self.status = read_fields(self.status_json, Status)
        self.sync_request = annotations_of(body).get(SYNC_REQUEST, "")
        namespace = self.metadata["namespace"]
        self.key = Key(namespace, self.metadata["name"])
        self.uid: str = self.metadata["uid"]
        self.generation: int = self.metadata["generation"]
        self.spec_version = self.uid, self.generation  # changes with the spec, and when a deletion begins
        self.finalizers: list[str] = self.metadata.get("finalizers", [])
        self.is_deleted = "deletionTimestamp" in self.metadata
        self.target: str = dig(body, "spec", "targetNamespace") or namespace
        self.own_release = None if dig(body, "spec", "project") is not None else Key(self.target, self.key.name)
        self.account = f"{ACCOUNTS}{namespace}:{dig(body, 'spec', 'serviceAccountName') or 'default'}"
        self.is_suspended, self.suspended_releases = bool(dig(body, "spec", "suspend")), suspended_releases(body)
        named = mappings_at(body, "spec", "dependsOn")
        self.dependencies = [Key(each.get("namespace") or namespace, each["name"]) for each in named]

    @classmethod
    async def read(cls, client: Client, key: Key) -> Self | None:
        body = await client.get(INSTALLS, *key)
        return cls(body) if body else None

    @cached_property
    def spec(self) -> Spec:
        try:
            return msgspec.convert(self.body.get("spec"), Spec)
        except msgspec.ValidationError as error:
            raise InputError(f"this version of the operator cannot read the spec: {error}") from None

    @property
    def project_path(self) -> str:
        """The path in the source of the project's file, or of that file's folder."""
        source = mapping_at(self.body, "spec", "source")
        folder = dig(source, "git", "path") or dig(source, "oci", "path") or ""
        return posixpath.normpath(posixpath.join(folder, dig(self.body, "spec", "project", "path") or PROJECT_FILE))

    @property
    def followed_ref(self) -> tuple[str, str] | None:
        """The repository or artifact that the Install follows, and its ref, in one form for all their spellings."""
        if oci := mapping_at(self.body, "spec", "source", "oci"):
            with suppress(InputError):  # its own sync says what is wrong
                artifact = RemoteArtifact.whole(oci["url"], oci.get("ref"), plain_http=False)
                return artifact.url, artifact.ref
        url, ref = (dig(self.body, "spec", "source", "git", field) for field in ("url", "ref"))
        return (repository_of(url), re.sub("^refs/(heads|tags)/", "", ref or "HEAD")) if url else None

    def deployer(self, project: str = "") -> Deployer:
        """The Install as its releases' records name it. `project` is the name in the project's file, if known."""
        if self.own_release:
            return Deployer(install=str(self.key))
        url, path = dig(self.body, "spec", "source", "git", "url"), self.project_path
        if not path.endswith((".yaml", ".yml", ".json")):
            path = posixpath.normpath(posixpath.join(path, PROJECT_FILE))
        env = dig(self.body, "spec", "project", "env") or ""
        return Deployer(project, (repository_of(url),) if url else None, path, env, str(self.key))

    def condition(self, name: str) -> StoredCondition:
        found = (each for each in mappings_at(self.status_json, "conditions") if each.get("type") == name)
        return read_fields(next(found, {}), StoredCondition)

    @property
    def is_ready(self) -> bool:
        return self.status.observed_generation == self.generation and self.condition("Ready").status == "True"
