"""Why an object is not ready yet, from the pod or the event that holds it up."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.engine.wait.informers import Informer, Informers, Topic
from moorage.errors import ClusterError
from moorage.health.pods import Trouble, trouble
from moorage.kube.resources import EVENTS, PODS
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, labels_of, mappings_at

ALL_PODS = Topic(PODS)
_WARNINGS = Topic(EVENTS, fields="type=Warning")
_INDEX_FOR = 1.0  # seconds; a thousand waiting workloads share one pass over the pods
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")
_OWN_FAULT = re.compile("Image|Unschedulable|FailedScheduling")

Key = tuple[str, str, str] | str  # an owner's namespace, kind and name; or the UID that an event is about


class Cause(NamedTuple):
    details: tuple[str, ...] = ()
    fatal: bool = False  # it will not mend by itself
    own_fault: bool = False  # no other object of the release could mend it


class Diagnosis:
    """Best effort: an account that may not read pods, events or logs just learns less."""

    def __init__(self, context: Context, informers: Informers) -> None:
        self._context, self._informers = context, informers
        self._indexes: dict[Informer, tuple[float, dict[Key, list[Json]]]] = {}
        self._logs: dict[tuple[str, int], tuple[str, ...]] = {}

    async def explain(self, live: Json, *, fresh: bool = False) -> Cause:
        ref = Ref.of(live)
        pods = []
        if ref.group_kind in kinds.POD_TEMPLATES:
            pods = await self._related(ALL_PODS, ref.namespace, (ref.namespace, ref.kind, ref.name), fresh)
        troubled = [(pod, found) for pod in _current(pods) if (found := trouble(pod))]
        if not troubled:
            return Cause(await self._warning(live))
        pod, worst = max(troubled, key=lambda pair: (pair[1].fatal, pair[1].has_logs))
        warning = () if worst.fatal else await self._warning(pod)
        details = (f"pod {pod['metadata']['name']}: {worst.message}", *warning, *await self._last_words(pod, worst))
        still_starting = "ContainerCreating" in worst.message and not warning
        return Cause(details, worst.fatal, still_starting or bool(_OWN_FAULT.search(worst.message)))

    async def _warning(self, live: Json) -> tuple[str, ...]:
        namespace = Ref.of(live).namespace
        events = await self._related(_WARNINGS, namespace, uid_of(live), fresh=False) if namespace else []
        latest = max(events, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "", default=None)
        return (f"{latest.get('reason')}: {latest.get('message')}",) if latest else ()

    async def _last_words(self, pod: Json, found: Trouble) -> tuple[str, ...]:
        if not found.has_logs:
            return ()
        run = uid_of(pod), sum(c.get("restartCount", 0) for c in mappings_at(pod, "status", "containerStatuses"))
        if run not in self._logs:
            self._logs[run] = ()
            with suppress(ClusterError):
                ref = Ref.of(pod)
                text = await self._context.client.logs(
                    ref.namespace, ref.name, found.container, previous=found.previous
                )
                self._logs[run] = tuple(f"{found.container} | {line}" for line in text.splitlines())
        return self._logs[run]

    async def _related(self, topic: Topic, namespace: str, key: Key, fresh: bool) -> list[Json]:
        try:
            informer = await self._informers.of(topic, namespace)
        except ClusterError:
            return []
        now = self._context.clock.now()
        if fresh or informer not in self._indexes or now - self._indexes[informer][0] > _INDEX_FOR:
            index = defaultdict(list)
            for item in informer.present():
                for owner in _keys(item):
                    index[owner].append(item)
            self._indexes[informer] = now, index
        return self._indexes[informer][1].get(key, [])


def _keys(item: Json) -> Iterator[Key]:
    if item["kind"] == "Event":
        yield dig(item, "involvedObject", "uid")
        return
    namespace = item["metadata"]["namespace"]
    yield namespace, "Pod", item["metadata"]["name"]
    for owner in mappings_at(item, "metadata", "ownerReferences"):
        yield namespace, owner["kind"], owner["name"]
        if owner["kind"] == "ReplicaSet" and (suffix := labels_of(item).get("pod-template-hash")):
            yield namespace, "Deployment", owner["name"].removesuffix(f"-{suffix}")


def _current(pods: list[Json]) -> list[Json]:
    """The pods of the newest revision, newest first. An older one's trouble may be what this run mends."""
    staying = [pod for pod in pods if not is_terminating(pod)]
    staying.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
    revisions = [[labels_of(pod).get(label) for label in _REVISION_LABELS] for pod in staying]
    return [pod for pod, revision in zip(staying, revisions, strict=True) if revision == revisions[0]]
