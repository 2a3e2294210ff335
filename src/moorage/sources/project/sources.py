"""What to read for a release."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Definition, Ref, blaming
from moorage.manifest.patches import Patch
from moorage.manifest.paths import Field
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.values_from import Referenced, ValuesFrom

MANIFESTS = (".yaml", ".yml", ".json")
ARCHIVES = (".tgz", ".tar.gz")
_FILES = (*MANIFESTS, *ARCHIVES, ".jsonnet")


class Told(NamedTuple):
    """What a chart is told in place of the facts about its release and its cluster. An empty field replaces nothing."""

    release: str = ""
    namespace: str = ""
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    is_templated: bool = False  # as under `helm template`: it is always a first install, and `lookup` finds nothing
    skips_tests: bool = False


@dataclass(frozen=True)
class OptionalFile:
    """Internal: a values file that may be absent, which users write as a mapping of `path` and `optional`."""

    path: str | Path


class Setter(NamedTuple):
    """Where a value was written."""

    place: str  # a file:line, a flag, or a key of an object
    is_secret: bool = False  # it is encrypted there, or that object is a Secret
    within: Field = ()  # its field in the HelmRelease or Application, if that holds it


OriginOf = Callable[[Field], Setter | None]  # gives None for a value that is only repeated from an earlier source


class InlineValues(dict[str, Any]):
    """Internal: values that are never taken for an optional file, and that know where each was written."""

    def __init__(self, values: Mapping[str, Any], origin_of: OriginOf) -> None:
        super().__init__(values)
        self.origin_of = origin_of


Values = str | Path | Mapping[str, Any] | OptionalFile | ValuesFrom | Referenced


def as_values(given: Values) -> Values:
    """Returns the file that a mapping of exactly `path` and `optional` names. Any other mapping is values itself."""
    if not isinstance(given, Mapping) or isinstance(given, InlineValues) or given.keys() != {"path", "optional"}:
        return given
    path, is_optional = given["path"], given["optional"]
    if not (path and isinstance(path, str | Path) and isinstance(is_optional, bool)):
        raise InputError("in values, path names a file, and optional is true or false")
    if is_optional and (path == "-" or is_remote(path)):
        raise InputError("only a local values file can be optional")
    return OptionalFile(path) if is_optional else path


def as_values_from(given: Mapping[str, Any] | ValuesFrom | Referenced) -> ValuesFrom | Referenced:
    if not isinstance(given, Mapping):
        return given
    if unknown := given.keys() - ValuesFrom.__struct_encode_fields__:
        hint = did_you_mean(min(unknown), ValuesFrom.__struct_encode_fields__)
        raise InputError(f"valuesFrom: unknown key {min(unknown)!r}{hint}")
    try:
        entry = msgspec.convert(given, ValuesFrom)
    except msgspec.ValidationError as error:
        raise InputError(f"valuesFrom: {error}") from None
    if not (entry.named.name and entry.named.key):
        raise InputError("valuesFrom: a name or a key is empty")
    _ = entry.field  # so that a wrong path is refused here
    return entry


@dataclass(frozen=True)
class ChartSource:
    """A chart with settings of its own. The values and the version of the Sources around it come after these."""

    chart: str | Path
    """A name in `repo`, `oci://…`, the URL of an archive, or a folder."""
    _: KW_ONLY
    repo: str | None = field(default=None, repr=False)
    version: str | None = None
    values: Sequence[Values] = field(default=(), repr=False, hash=False)
    set: Sequence[str] = field(default=(), repr=False)
    set_string: Sequence[str] = field(default=(), repr=False)
    set_file: Sequence[str] = field(default=(), repr=False)
    set_json: Sequence[str] = field(default=(), repr=False)
    skip_crds: bool = False
    plain_http: bool = False
    ca_file: str | Path | None = None
    told: Told = field(default=Told(), repr=False)
    """Internal: set for a chart of an Argo CD or Flux repository, as are the next two."""
    tree: Tree | None = field(default=None, repr=False)
    """The checkout that holds the chart's folder."""
    laid_over: tuple[tuple[str, bytes | None], ...] = field(default=(), repr=False)
    """Files that replace the chart's own, by their paths in its folder. None removes one."""

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class GitSource:
    """A file or a folder in a git repository, read as if it were local."""

    git: str = field(repr=False)
    _: KW_ONLY
    ref: str | None = None
    """A branch, a tag or a commit. The default is the repository's HEAD."""
    path: str = "."
    values: Sequence[Values] = field(default=(), repr=False, hash=False)
    """For the charts that it holds."""

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class OciSource:
    """A file or a folder in an OCI artifact, as `flux push artifact` or `oras push` makes one, read as if local."""

    oci: str = field(repr=False)
    """Such as `oci://example.com/acme/shop`, which may end in `:TAG` or `@DIGEST`."""
    _: KW_ONLY
    ref: str | None = None
    """A tag, a digest or a range of versions. The default is `latest`."""
    path: str = "."
    values: Sequence[Values] = field(default=(), repr=False, hash=False)
    """For the charts that it holds."""
    plain_http: bool = False
    ca_file: str | Path | None = None

    def __post_init__(self) -> None:
        _check(self)


RemoteFolder = GitSource | OciSource


@dataclass(frozen=True, eq=False, repr=False)
class Built:
    """Internal: objects that were built while a repository was read. They do not depend on the cluster."""

    name: str
    definitions: Sequence[Definition]
    has_namespaces: bool = False  # an object without one is then meant to be cluster-scoped


@dataclass(frozen=True, repr=False)
class EditedKustomization:
    """Internal: a kustomization with `helmCharts` in a repository, whose charts are told of the cluster."""

    folder: Path
    tree: Tree
    content: bytes  # the JSON that stands in for its file
    is_restricted: bool
    told: Told
    fetch: Callable[[Any], bytes | Tree] = field(compare=False)  # gives a remote base


Given = str | Path | ChartSource | RemoteFolder | Built | EditedKustomization


class Step(Protocol):
    """A change to all of a release's rendered objects. It is a frozen dataclass, so that it has a fingerprint."""

    def __call__(self, definitions: list[Definition], runner: Runner) -> list[Definition]: ...


class Translated(NamedTuple):
    """What the sources of a release in an Argo CD or Flux repository have beside their paths."""

    steps: tuple[Step, ...] = ()  # these act before the patches
    decrypted: frozenset[str] = frozenset()  # the values in the sources that were encrypted, or came from a Secret
    warnings: tuple[str, ...] = ()


def is_remote(given: str | Path) -> bool:
    return isinstance(given, str) and re.match("(https?|oci)://", given, re.IGNORECASE) is not None


def is_repository_chart(given: str, base: Path) -> bool:
    """Whether this is more likely Helm's `repo/name` than a path from `base`."""
    return (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given) is not None
        and not given.lower().endswith(_FILES)
        and not os.path.lexists(base / given.partition("/")[0])
    )


def is_chart_name(given: str | Path) -> bool:
    """Whether this names a chart when there is a repository. As in Helm, a folder of that name makes no difference."""
    is_word = isinstance(given, str) and re.fullmatch(r"\w[\w.-]*", given) is not None
    return is_word and not str(given).lower().endswith(_FILES)


def assigned_files(expression: str) -> Iterator[tuple[str, str]]:
    """Each key of a `--set-file` expression, as Helm is to read it, and its file."""
    for assignment in re.split(r"(?<!\\),", expression):
        if not (parts := re.fullmatch(r"((?:\\.|[^=])+)=(.+)", assignment)):
            raise InputError("--set-file takes KEY=FILE")  # what was given may be a password
        yield parts[1], re.sub(r"\\(.)", r"\1", parts[2])


class SecretValue(NamedTuple):
    """A scalar that was encrypted or came from a Secret. Its key tells it from an equal one that is no secret."""

    key: str
    text: str


class Written(NamedTuple):
    """What messages need to know of the project file that sources come from."""

    origins: Mapping[Given, str] = {}  # the file:line of each path, URL, chart's name and git source
    defaults: frozenset[str] = frozenset()  # settings that were only given for all releases, and need not suit each
    unavailable: Mapping[str, str] = {}  # why each of these variables has no value in this environment or context


class LockFile(NamedTuple):
    """A lock file, and the environment and the release whose pins are meant."""

    path: Path
    env: str = ""
    release: str = ""


@dataclass(frozen=True)
class Sources:
    """Where a release's objects come from, and what its renderers are told.

    A path is a file, a folder, an http(s) URL, `-` for standard input, or a chart reference. A folder with
    `kustomization.yaml` is built by kustomize, one with `Chart.yaml` by Helm, and one with `main.jsonnet` as a
    Tanka environment. Variables are left out of the repr, since they often hold passwords.
    """

    paths: Sequence[Given]
    _: KW_ONLY
    values: Sequence[Values] = field(default=(), repr=False)
    """Helm's values, as files or mappings; later ones win. `{"path": FILE, "optional": True}` may be absent."""
    values_from: Sequence[Mapping[str, Any] | ValuesFrom | Referenced] = field(default=(), repr=False)
    """Values in Secrets and ConfigMaps of the release's namespace, written as in an Install. `values` win over them."""
    set: Sequence[str] = field(default=(), repr=False)
    """Helm's `--set` expressions, such as `image.tag=1.4`."""
    set_string: Sequence[str] = field(default=(), repr=False)
    set_file: Sequence[str] = field(default=(), repr=False)
    set_json: Sequence[str] = field(default=(), repr=False)
    """As in Helm, each of these wins over those before it: values, set_json, set, set_string, set_file."""
    skip_crds: bool = False
    """Leave out the charts' `crds/` folders."""
    repo: str | None = field(default=None, repr=False)
    """The URL of a chart repository or registry. With it, a path that is a bare name is a chart there."""
    chart_version: str | None = None
    """The version, or range, of charts given by reference."""
    plain_http: bool = False
    """Reach registries without TLS."""
    ca_file: str | Path | None = None
    """The authority that signed the certificates of repositories and registries."""
    ext_str: Mapping[str, str] = field(default_factory=dict, repr=False)
    ext_code: Mapping[str, str] = field(default_factory=dict, repr=False)
    tla_str: Mapping[str, str] = field(default_factory=dict, repr=False)
    tla_code: Mapping[str, str] = field(default_factory=dict, repr=False)
    environment: str | None = None
    """Which of several inline Tanka environments to take."""
    substitute: Mapping[str, Any] | None = field(default=None, repr=False)
    """Variables for each `${name}` in manifests, values files, patch files and what kustomize builds."""
    patches: Sequence[Patch] = ()
    images: Mapping[str, str] = field(default_factory=dict)
    """From an image's name to `:tag`, `@digest` or a whole new reference. These act after the patches."""
    lock: Path | None = None
    """A lock file, which is obeyed if it exists."""
    lock_env: str = ""
    lock_release: str = ""
    """The project's environment and release whose pins apply, where the lock has several for one source."""
    root: Path | None = None
    """Confines untrusted sources: nothing outside this folder is read, nothing is fetched, and renderers see none
    of this process's environment. Relative paths start here."""
    time_limit: float | None = None
    """Seconds that all renderers may take together."""
    commit: str = ""
    """The git commit that the paths were checked out from, for the release's history."""
    fetcher: Any = field(default=None, repr=False, compare=False)
    """Internal: the Fetcher of the Install or the repository that confined sources come from."""
    written: Written = field(default=Written(), repr=False, compare=False)
    """Internal: set by `read_project`, as is the next."""
    translated: Translated | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        _check(self)
        object.__setattr__(self, "values_from", tuple(map(as_values_from, self.values_from)))
        object.__setattr__(self, "lock", self.lock and Path(self.lock))
        for name in "ext_str", "ext_code", "tla_str", "tla_code", "images":
            given = getattr(self, name)
            if not (isinstance(given, Mapping) and all(isinstance(each, str) for each in chain(*given.items()))):
                raise InputError(f"Sources: {name} takes a mapping of names to strings")
        if not isinstance(self.substitute, Mapping | None):
            raise InputError("Sources: substitute takes a mapping of variables' names to their values")

    @property
    def may_fetch(self) -> bool:
        """Internal: confined sources fetch only through a fetcher of their own."""
        return self.root is None or self.fetcher is not None

    @property
    def is_in_operator(self) -> bool:
        """Internal: whether these are an Install's sources, which may use nothing of this process's user."""
        return self.fetcher is not None and not self.fetcher.policy.as_user

    @property
    def lock_file(self) -> LockFile | None:
        """Internal: the lock as a fetcher takes it."""
        return LockFile(self.lock, self.lock_env, self.lock_release) if self.lock else None

    def referenced_in(self, namespace: str) -> frozenset[Ref]:
        """Internal: the Secrets and ConfigMaps that `values_from` names, for a release in this namespace."""
        return frozenset(each.ref(namespace) for each in self.values_from if isinstance(each, ValuesFrom))

    def blaming(self, given: Given) -> AbstractContextManager[None]:
        """Internal: has an InputError begin with the line of the project file that names this source, if one does."""
        origin = self.written.origins.get(given.chart if isinstance(given, ChartSource) else given)
        return blaming(origin) if origin else nullcontext()


_LISTS: dict[str, tuple[tuple[type, ...], str]] = {
    "paths": (
        (str, PathLike, ChartSource, GitSource, OciSource, Built, EditedKustomization),
        "paths and URLs; for objects, use Manifest",
    ),
    "patches": ((Patch,), "Patch objects"),
    "values": ((str, PathLike, Mapping, OptionalFile, ValuesFrom, Referenced), "files and mappings"),
    "values_from": ((Mapping, ValuesFrom, Referenced), "mappings with secretRef or configMapRef"),
    "set": ((str,), "strings such as image.tag=1.4; give a mapping as values"),
    "set_string": ((str,), "strings such as image.tag=1.40"),
    "set_file": ((str,), "strings such as script=run.sh"),
    "set_json": ((str,), "strings such as ports=[80,443]; give a mapping as values"),
}


def _check(spec: Sources | ChartSource | RemoteFolder) -> None:
    """Checks the types of the lists and the repository's URL, and makes a tuple of each list or lone item."""
    for name in filter(vars(spec).__contains__, _LISTS):
        given, (types, expected) = getattr(spec, name), _LISTS[name]
        if isinstance(given, tuple) and not given:
            continue
        is_lone = isinstance(given, str | Mapping) or not isinstance(given, Iterable | None)
        object.__setattr__(spec, name, items := (given,) if is_lone else tuple(given or ()))
        if not all(isinstance(item, types) for item in items):
            raise InputError(f"{type(spec).__name__}: {name} takes {expected}")
    object.__setattr__(spec, "values", tuple(map(as_values, spec.values)))
    repo = getattr(spec, "repo", None)
    if repo is not None and not (isinstance(repo, str) and re.match(r"\w+://", repo)):
        raise InputError("the chart repository must be a URL, such as https://charts.example.com")
