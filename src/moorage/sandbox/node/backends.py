"""Which pods count as running behind a set of labels or a Service."""

from collections.abc import Iterator

from moorage.kube.resources import PODS, SERVICES
from moorage.manifest.definition import Json, labels_of, mapping_at
from moorage.sandbox.node.mirror import View
from moorage.sandbox.node.stages import is_ready


def ready_pods(view: View, namespace: str, labels: Json) -> Iterator[Json]:
    for pod in view.all(PODS, namespace):
        if labels.items() <= labels_of(pod).items() and is_ready(pod) and "deletionTimestamp" not in pod["metadata"]:
            yield pod


def backends(view: View, namespace: str, service: str) -> Iterator[Json]:
    if selector := mapping_at(view.get(SERVICES, namespace, service), "spec", "selector"):
        yield from ready_pods(view, namespace, selector)
