"""What to read, and what a renderer may ask about the release."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.chart import Chart

_LISTS: dict[str, tuple[tuple[type, ...], str]] = {
    "paths": ((str, PathLike), "paths and URLs; for objects, use Manifest"),
    "values": ((str, PathLike, Mapping), "files and mappings"),
    "set": ((str,), "strings such as image.tag=1.4; give a mapping as values"),
}


@dataclass(frozen=True)
class Sources:
    """Where a release's objects come from, and what its renderers are told.

    A path is a file, a folder, an http(s) URL, `-` for standard input, or a chart reference. A folder with
    `kustomization.yaml` is built by kustomize, one with `Chart.yaml` by Helm, and one with `main.jsonnet` as a
    Tanka environment. Variables are left out of the repr, since they often hold passwords.
    """

    paths: Sequence[str | Path]
    _: KW_ONLY
    values: Sequence[str | Path | Mapping[str, Any]] = field(default=(), repr=False)
    """Helm's values, as files or mappings; later ones win."""
    set: Sequence[str] = field(default=(), repr=False)
    """Helm's `--set` expressions, such as `image.tag=1.4`."""
    chart_version: str | None = None
    """The version, or range, of charts given by reference."""
    ext_str: Mapping[str, str] = field(default_factory=dict, repr=False)
    ext_code: Mapping[str, str] = field(default_factory=dict, repr=False)
    tla_str: Mapping[str, str] = field(default_factory=dict, repr=False)
    tla_code: Mapping[str, str] = field(default_factory=dict, repr=False)
    environment: str | None = None
    """Which of several inline Tanka environments to take."""
    root: Path | None = None
    """Confines untrusted sources: nothing outside this folder is read, nothing is fetched, and renderers see none
    of this process's environment. Relative paths start here."""
    time_limit: float | None = None
    """Seconds that all renderers may take together."""

    def __post_init__(self) -> None:
        for name, (types, expected) in _LISTS.items():
            given = getattr(self, name)
            is_lone = isinstance(given, str | Mapping) or not isinstance(given, Iterable | None)
            object.__setattr__(self, name, items := (given,) if is_lone else tuple(given or ()))
            if not all(isinstance(item, types) for item in items):
                raise InputError(f"Sources: {name} takes {expected}")
        for name in "ext_str", "ext_code", "tla_str", "tla_code":
            given = getattr(self, name)
            if not (isinstance(given, Mapping) and all(isinstance(each, str) for each in chain(*given.items()))):
                raise InputError(f"Sources: {name} takes a mapping of names to strings")


@dataclass(frozen=True)
class Target:
    """The release that charts are rendered for. Without a cluster, `lookup` finds nothing."""

    release: str
    namespace: str
    cluster: Cluster | None = None
    kube_version: str = ""
    api_versions: frozenset[str] = frozenset()
    upgrade: bool = False
    revision: int = 1
    deployed: tuple[Chart, ...] = ()

    @classmethod
    def named(cls, release: str | None = None, namespace: str | None = None) -> Self:
        """For commands that use no cluster."""
        return cls(release or "release", namespace or "default")
