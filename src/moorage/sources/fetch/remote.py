"""What can be fetched, and what it turned out to be."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from moorage.errors import InputError
from moorage.sources.fetch.policy import Login
from moorage.sources.urls import public_name, query_of

DIGEST = re.compile("sha256:[0-9a-f]{64}")
TAG = re.compile(r"\w[\w.+-]*", re.ASCII)
REFERENCE = re.compile(
    r"oci://(?P<host>[^/@?#]+)/(?P<name>\w[\w.-]*(/\w[\w.-]*)*)"
    rf"(:(?P<tag>{TAG.pattern}))?(@(?P<digest>{DIGEST.pattern}))?",
    re.ASCII,
)
_WILDCARD = re.compile(r"v?\d+(\.\d+)?(\.[xX]){1,2}")  # a range, as for a chart, though it could be a tag
Kind = Literal["chart", "git", "oci", "url"]


class Pin(msgspec.Struct, frozen=True, order=True, omit_defaults=True, forbid_unknown_fields=True):
    """A remote source as it was asked for, and what that gave. It holds no credentials."""

    kind: Kind
    source: str
    query: str = ""  # a digest of the URL's query, which may hold a token
    wanted: str = ""  # a chart's version or range, or the ref of a git repository or an artifact
    environments: tuple[str, ...] = ()  # those that have this pin, unless all that use the source do
    releases: tuple[str, ...] = ()  # likewise, within those environments
    version: str = ""
    digest: str = ""
    commit: str = ""

    @property
    def asked(self) -> "Pin":
        """The source as it was asked for, without what that gave."""
        return Pin(self.kind, self.source, self.query, self.wanted)

    @property
    def resolved(self) -> str:
        """The version, or the start of the commit or the digest."""
        return self.version.partition("@")[0] or self.commit[:12] or self.short_digest  # an artifact has TAG@DIGEST

    @property
    def short_digest(self) -> str:
        return self.digest[: len("sha256:") + 12]

    def __str__(self) -> str:
        return f"{self.source} at {self.wanted}" if self.wanted else self.source


@dataclass(frozen=True, repr=False)
class RemoteFile:
    url: str

    @property
    def asked(self) -> Pin:
        return _asked("url", self.url, None)


@dataclass(frozen=True, repr=False)
class Repository:
    url: str
    ref: str | None = None
    is_range: bool = False  # `ref` is a range of versions, and stands for the highest tag in it

    @property
    def asked(self) -> Pin:
        return _asked("git", self.url, self.ref)


@dataclass(frozen=True, repr=False)
class RemoteChart:
    chart: str  # `oci://…`, `repository/name`, the URL of an archive, or a name in `repo`
    repo: str | None = None
    version: str | None = None
    plain_http: bool = False
    ca_file: str | Path | None = None
    doubt: str = field(default="", compare=False)  # what an error says first, if a path may have been meant

    @property
    def url(self) -> str:
        return f"{self.repo.rstrip('/')}/{self.chart}" if self.repo else self.chart

    @property
    def asked(self) -> Pin:
        name = f"{public_name(self.repo).rstrip('/')}/{self.chart}" if self.repo else public_name(self.chart)
        return msgspec.structs.replace(_asked("chart", self.repo or self.chart, self.version), source=name)


@dataclass(frozen=True, repr=False)
class RemoteArtifact:
    """An artifact in an OCI registry: one layer as bytes, or else all its files in a folder."""

    url: str
    ref: str  # a tag, a digest, or a range of versions
    is_range: bool = False
    tag_filter: str = ""  # a regular expression, which narrows the tags of a range
    media_type: str = ""  # the default is the first layer
    plain_http: bool = False
    ca_file: str | Path | None = None
    is_whole: bool = False

    @classmethod
    def whole(cls, url: str, ref: str | None, *, plain_http: bool, ca_file: str | Path | None = None) -> Self:
        """All of the artifact. The URL may end in a tag or a digest, and a ref may also be a range of versions."""
        if not (parts := REFERENCE.fullmatch(url)):
            raise InputError(f"{public_name(url)} is not an artifact's URL, such as oci://example.com/acme/shop")
        if (own := parts["digest"] or parts["tag"]) and ref:
            raise InputError(f"{url} ends in a tag or a digest, so it takes no ref")
        ref = own or ref or "latest"
        if ":" in ref and not DIGEST.fullmatch(ref):
            raise InputError(f"the ref {ref!r} is not a digest, which is sha256: and 64 hexadecimal digits")
        is_range = not own and bool(_WILDCARD.fullmatch(ref) or not (TAG.fullmatch(ref) or DIGEST.fullmatch(ref)))
        return cls(url[: parts.end("name")], ref, is_range, plain_http=plain_http, ca_file=ca_file, is_whole=True)

    @property
    def asked(self) -> Pin:
        wanted = " ".join(filter(None, [self.ref, self.tag_filter, self.media_type]))
        return _asked("oci" if self.is_whole else "url", self.url, wanted)


Remote = RemoteFile | Repository | RemoteChart | RemoteArtifact


def gives_folder(remote: object) -> bool:
    """Whether fetching the source gives a folder, which may hold charts and so name further sources."""
    return isinstance(remote, Repository) or (isinstance(remote, RemoteArtifact) and remote.is_whole)


class Tls(NamedTuple):
    ca_file: str | Path = ""
    cert_file: str = ""
    key_file: str = ""
    is_insecure: bool = False


@dataclass(frozen=True, repr=False)
class ChartRepository:
    """A chart repository and the way into it. Fetching one gives its index."""

    url: str
    login: Login | None = None
    tls: Tls = field(default_factory=Tls)
    passes_login: bool = False  # to archives on other servers
    name: str = ""  # as given to `helm repo add`

    @property
    def asked(self) -> Pin:
        return _asked("url", self.url, None)


class IndexEntry(NamedTuple):
    version: str
    url: str
    digest: str


Index = Mapping[str, Sequence[IndexEntry]]  # by the chart's name


@dataclass(frozen=True, repr=False)
class Fetched:
    """A file's or a chart's bytes, a commit's or an artifact's files, or a chart repository's index."""

    pin: Pin
    data: bytes = b""
    folder: Path = Path()
    tree: str = ""  # an id of the files alone, such as git's
    unfetched: Mapping[Path, Exception] = field(default_factory=dict)  # why, for each such submodule's folder
    version: str = ""  # under which a repository or a registry lists the chart; for an artifact, TAG@DIGEST
    index: Index = field(default_factory=dict)

    @property
    def revision(self) -> str:
        """The commit of a folder, or the digest of its artifact."""
        return self.pin.commit or self.pin.digest

    @property
    def gaps(self) -> tuple[tuple[str, str], ...]:
        """For each submodule that could not be fetched, its folder and a message that says why."""
        return tuple(
            (str(folder), f"{self.pin} lacks its submodule {folder.relative_to(self.folder)}: {cause}")
            for folder, cause in self.unfetched.items()
        )

    def require(self, path: Path) -> None:
        """Refuses a path of the checkout that holds, or lies in, a submodule that could not be fetched."""
        path = Path(os.path.normpath(path))
        for folder, message in self.gaps:
            if Path(folder).is_relative_to(path) or path.is_relative_to(folder):
                raise InputError(message)


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _asked(kind: Kind, url: str, wanted: str | None) -> Pin:
    query = query_of(url)
    return Pin(kind, public_name(url), query and digest_of(query.encode())[: len("sha256:") + 16], wanted or "")
