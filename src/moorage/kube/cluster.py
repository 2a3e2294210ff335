"""Which cluster to talk to, and as whom."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Cluster:
    """kubectl's `--kubeconfig`, `--context`, `--as` and `--as-group`. `Cluster()` is what plain kubectl would use."""

    kubeconfig: str | Path | None = None
    context: str | None = None
    impersonate: str | None = None
    impersonate_groups: tuple[str, ...] = ()
