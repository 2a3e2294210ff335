"""What a chart may know about its release and the cluster: read from a cluster, or assumed without one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from moorage.manifest.chart import Chart
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Json
from moorage.manifest.earlier import Earlier
from moorage.sources.project.sources import Told


@dataclass(frozen=True)
class Facts:
    release: str = "release"
    namespace: str = "default"
    kube_version: str = ""
    api_versions: frozenset[str] = frozenset()  # assumed without a cluster, beside those that Helm assumes
    crds: Sequence[Json] = ()  # taken to be installed, since other releases bring them
    own_crds: Sequence[Json] = ()  # the CRDs of the release's latest revision
    absent_crds: Sequence[Json] = ()  # taken not to be installed, though they are
    upgrade: bool = False
    revision: int = 1
    deployed: tuple[Chart, ...] = ()  # a chart among these is given the .Release that it had then
    clock_shifts: int = 0  # how often templates' clocks are set back, in a rendering that is only compared
    earlier: Earlier | None = None  # holds the generated values to keep; without it, all are fresh
    replayed: tuple[Chart, ...] = ()  # another rendering's charts, whose generated values this one gets again
    # What `lookup` finds in place of these Secrets, by their namespace and name.
    secrets: Mapping[tuple[str, str], Json | None] = field(default_factory=dict, hash=False)
    get: Callable[[str], Future[bytes]] | None = None  # reads a path of the API server; without it, `lookup` is empty

    def told(self, told: Told) -> "Facts":
        """The facts as one chart is to see them."""
        facts = replace(
            self,
            release=told.release or self.release,
            namespace=told.namespace or self.namespace,
            kube_version=told.kube_version or self.kube_version,
            api_versions=frozenset(told.api_versions) or self.api_versions,
        )
        if not told.is_templated:
            return facts
        return replace(facts, upgrade=False, revision=1, deployed=(), get=None, earlier=None, replayed=())


def served_by(crds: Iterable[Json]) -> frozenset[str]:
    """Returns the API versions that these CRDs add, in both forms that charts ask about."""
    served = ((*defined_kind(crd), version) for crd in crds for version in served_versions(crd))
    return frozenset(name for group, kind, v in served for name in (f"{group}/{v}", f"{group}/{v}/{kind}"))
