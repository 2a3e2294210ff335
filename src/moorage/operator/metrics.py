"""What /metrics shows, besides the process's own figures."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

LEADER = Gauge("moorage_leader", "Whether this process holds the Lease")
INSTALLS = Gauge("moorage_installs", "Installs, by the state of this controller's entry", ["state"])
RECONCILES = Counter("moorage_reconciles", "Finished reconciles", ["kind", "result"])
SECONDS = Histogram(
    "moorage_reconcile_seconds", "How long reconciles took", ["kind"], buckets=(0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 600)
)
REPAIRS = Counter("moorage_repairs", "Objects that were written because they had drifted")
HOOKS = Counter("moorage_hook_requests", "Requests to the push hook, by the status of the answer", ["code"])
QUEUED = Gauge("moorage_queued", "Reconciles that wait for a worker")
WATCHES = Gauge("moorage_watches", "Watches on tenants' objects")


class Described(NamedTuple):
    namespace: str
    name: str
    state: str
    reason: str
    commit: str
    failures: int


def describe_installs(installs: Callable[[], Iterable[Described]]) -> None:
    """These series are made at each scrape, so none outlives its Install."""

    class Each(Collector):
        def collect(self) -> Iterator[GaugeMetricFamily]:
            names = Described._fields
            info = GaugeMetricFamily("moorage_install_info", "One Install's state and live commit", labels=names[:5])
            ready = GaugeMetricFamily("moorage_install_ready", "Whether it is Ready", labels=names[:2])
            failures = GaugeMetricFamily("moorage_install_failures", "Its failed attempts in a row", labels=names[:2])
            for each in installs():
                info.add_metric(each[:5], 1)
                ready.add_metric(each[:2], each.state in ("Accepted", "Warning"))
                failures.add_metric(each[:2], each.failures)
            yield from (info, ready, failures)

    REGISTRY.register(Each())
