"""Why an object is not ready yet, from the pod or the event that holds it up."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from math import inf
from typing import NamedTuple

from moorage.engine.context import Context
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.engine.wait.informers import Informer, Informers, Topic
from moorage.errors import ClusterError
from moorage.health.pods import Trouble, last_exit, trouble
from moorage.kube.resources import EVENTS, PODS
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, labels_of, mappings_at

ALL_PODS = Topic(PODS)
_WARNINGS = Topic(EVENTS, fields="type=Warning")
_LOG_INTERVAL = 5.0  # seconds between two reads of one log
_PROBE_FAILED = "Unhealthy"
_BLOCKS_ROLLOUT = "it is of an earlier revision, and holds the rollout back until it is ready or deleted"
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")
_OWN_FAULT = re.compile("Image|Unschedulable|FailedScheduling")

Key = tuple[str, str, str] | str  # an owner's namespace, kind and name; or the UID that an event is about


class Cause(NamedTuple):
    details: tuple[str, ...] = ()
    fatal: bool = False  # waiting will not help
    own_fault: bool = False  # no other object of the release could be the cause


class Diagnosis:
    """Explains a wait from pods, events and logs. An account that may not read them gets fewer details."""

    def __init__(self, context: Context, informers: Informers) -> None:
        self._context, self._informers = context, informers
        self._indexes: dict[Informer, tuple[object, int, defaultdict[Key, list[Ref]]]] = {}
        self._logs: dict[tuple[str, Trouble], tuple[float, tuple[str, ...]]] = {}

    async def pods_of(self, live: Json) -> list[Json]:
        ref = Ref.of(live)
        if ref.group_kind == kinds.POD:
            return [live]
        if ref.group_kind not in kinds.POD_TEMPLATES:
            return []
        return await self._related(ALL_PODS, ref.namespace, (ref.namespace, ref.kind, ref.name))

    async def explain(self, live: Json, *, doubtful: Sequence[Json] = (), since: str = "") -> Cause:
        """Why the object is not ready. `doubtful` pods may have crashed lately. Events before `since` do not count."""
        is_ordered = (
            dig(live, "spec", "podManagementPolicy") == "OrderedReady"
        )  # then any unready pod blocks the rollout
        pods = _newest_first(await self.pods_of(live))
        troubled = [
            (pod, found) for pod in (pods if is_ordered else _of_newest_revision(pods)) if (found := trouble(pod))
        ]
        troubled += [(pod, found) for pod in doubtful if (found := last_exit(pod))]
        if not troubled:
            return Cause(await self._warning(live, since))
        pod, worst = max(troubled, key=lambda pair: pair[1].gravity)
        has_started = worst.fatal or worst.has_logs or worst.is_running  # so events about its start are stale
        warning = await self._warning(pod, since, _PROBE_FAILED if has_started else "")
        ref = Ref.of(pod)
        headline = f"pod {ref.name}: {worst.message}"
        if is_ordered and labels_of(pod).get("controller-revision-hash") != dig(live, "status", "updateRevision"):
            headline += f"; {_BLOCKS_ROLLOUT}: kubectl delete pod -n {ref.namespace} {ref.name}"
        still_starting = "ContainerCreating" in worst.message and not warning
        own_fault = still_starting or bool(_OWN_FAULT.search(worst.message))
        return Cause((headline, *warning, *await self._last_log_lines(pod, worst)), worst.fatal, own_fault)

    async def _warning(self, live: Json, since: str, reason: str = "") -> tuple[str, ...]:
        namespace = Ref.of(live).namespace
        events = await self._related(_WARNINGS, namespace, uid_of(live)) if namespace else []
        latest = max((e for e in events if reason in ("", e.get("reason"))), key=_last_time, default=None)
        if not latest or _last_time(latest) < since.removesuffix("Z"):  # some times have a fraction
            return ()
        return (f"{latest.get('reason')}: {latest.get('message')}",)

    async def _last_log_lines(self, pod: Json, found: Trouble) -> tuple[str, ...]:
        if not found.has_logs and not found.is_running:
            return ()
        ref, key, now = Ref.of(pod), (uid_of(pod), found), self._context.clock.now()
        read_at, lines = self._logs.get(key, (-inf, ()))
        if now - read_at >= _LOG_INTERVAL:
            with suppress(ClusterError):
                text = await self._context.client.logs(
                    ref.namespace, ref.name, found.container, previous=found.previous
                )
                lines = tuple(f"{found.container} | {line}" for line in text.splitlines())
            self._logs[key] = now, lines
        return lines

    async def _related(self, topic: Topic, namespace: str, key: Key) -> list[Json]:
        """The pods or events with this key. A watch only adds names between two lists, so only new ones are indexed."""
        try:
            informer = await self._informers.of(topic, namespace)
        except ClusterError:
            return []
        listed, count, index = self._indexes.get(informer, (None, 0, defaultdict(list)))
        if listed is not (seen := informer.seen):
            count, index = 0, defaultdict(list)
        for ref in islice(reversed(seen), len(seen) - count):
            for owner in _keys(seen[ref].object):
                index[owner].append(ref)
        self._indexes[informer] = seen, len(seen), index
        return [seen[ref].object for ref in index.get(key, ()) if not seen[ref].deleted]


def _keys(item: Json) -> Iterator[Key]:
    if item["kind"] == "Event":
        yield dig(item, "involvedObject", "uid")
        return
    namespace = item["metadata"]["namespace"]
    for owner in mappings_at(item, "metadata", "ownerReferences"):
        yield namespace, owner["kind"], owner["name"]
        if owner["kind"] == "ReplicaSet" and (suffix := labels_of(item).get("pod-template-hash")):
            yield namespace, "Deployment", owner["name"].removesuffix(f"-{suffix}")


def _newest_first(pods: list[Json]) -> list[Json]:
    return sorted(filterfalse(is_terminating, pods), key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)


def _of_newest_revision(pods: list[Json]) -> list[Json]:
    """The pods of the newest revision. This run may be the fix for an older revision's trouble.

    Creation times are whole seconds, so two revisions may both be the newest.
    """
    revisions = [[labels_of(pod).get(label) for label in _REVISION_LABELS] for pod in pods]
    times = [pod["metadata"]["creationTimestamp"] for pod in pods]
    newest = [revision for revision, time in zip(revisions, times, strict=True) if time == times[0]]
    return [pod for pod, revision in zip(pods, revisions, strict=True) if revision in newest]


def _last_time(event: Json) -> str:
    return dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or ""
