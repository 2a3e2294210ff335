"""What to read, and what a renderer may ask about the release."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from moorage.kube.cluster import Cluster


@dataclass(frozen=True)
class Sources:
    """Where a release's objects come from, and what its renderers are told.

    A path is a file, a folder, an http(s) URL, `-` for standard input, or a chart reference. A folder with
    `kustomization.yaml` is built by kustomize, one with `Chart.yaml` by Helm, and one with `main.jsonnet` as a
    Tanka environment. Variables are left out of the repr, since they often hold passwords.
    """

    paths: Sequence[str | Path]
    _: KW_ONLY
    values: Sequence[str | Path] = ()
    """Helm's values files; later ones win."""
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
        for name in ("paths", "values", "set"):  # a lone string would otherwise be read letter by letter
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str | Path) else tuple(given))


@dataclass(frozen=True)
class Target:
    """The release that charts are rendered for. Without a cluster, `lookup` finds nothing."""

    release: str
    namespace: str
    cluster: Cluster | None = None
    kube_version: str = ""
    api_versions: frozenset[str] = frozenset()
    upgrade: bool = False
