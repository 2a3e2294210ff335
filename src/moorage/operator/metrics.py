"""What /metrics shows, besides the process's own figures. No label names an Install, so their number is fixed."""

from prometheus_client import Counter, Gauge, Histogram

LEADER = Gauge("moorage_leader", "Whether this process holds the Lease")
INSTALLS = Gauge("moorage_installs", "Installs, by the state of this controller's entry", ["state"])
RECONCILES = Counter("moorage_reconciles", "Finished reconciles", ["kind", "result"])
SECONDS = Histogram(
    "moorage_reconcile_seconds", "How long reconciles took", ["kind"], buckets=(0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 600)
)
REPAIRS = Counter("moorage_repairs", "Objects that were written because they had drifted")
QUEUED = Gauge("moorage_queued", "Reconciles that wait for a worker")
WATCHES = Gauge("moorage_informers", "Informers on tenants' objects")
