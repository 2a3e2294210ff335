"""The order in which a project's releases are rendered, so that each chart sees the kinds that the others bring."""

import os
from collections.abc import Iterable, Iterator, Sequence, Set

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Json
from moorage.manifest.shape import unwrapped
from moorage.sources.render.facts import served_by

# This is fewer than asyncio has threads, since a renderer's thread waits for requests that may need one too.
AT_ONCE = min((os.cpu_count() or 1) + 2, 24)
MOST_ROUNDS = 10


def crds_in(definitions: Iterable[Definition]) -> list[Definition]:
    return [each for each in map(unwrapped, definitions) if each.ref.group_kind == kinds.CRD]


class Capabilities:
    """Tracks which CRDs each release brings, and which it has been shown. Threads may share it.

    The caller renders each of the `batches` in turn, its releases at once. For each release it takes `crds_for`,
    renders with those, and calls `note`, unless the rendering fails.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._brought: dict[str, list[Json]] = {}  # the CRDs that are not served yet
        self._shown: dict[str, frozenset[str]] = {}
        self._charts: dict[str, Sequence[Chart]] = {}  # the charts of each release whose last rendering succeeded

    def batches(self) -> Iterator[Sequence[str]]:
        yield self._names
        for _ in range(MOST_ROUNDS):
            if not (outdated := list(filter(self._is_outdated, self._names))):
                return
            # These go one by one, or two charts that each bring a CRD unless it is there would both drop it.
            for name in filter(self._is_outdated, [name for name in outdated if self._brought.get(name)]):
                yield [name]
            yield [name for name in self._names if not self._brought.get(name) and self._is_outdated(name)]
        raise InputError(
            f"the CRDs of releases {', '.join(outdated)} keep changing with each other's; fix them in values"
        )

    def crds_for(self, name: str) -> list[Json]:
        self._charts.pop(name, None)
        self._shown[name] = served_by(crds := self._of_others(name))
        return crds

    def note(
        self, name: str, definitions: Iterable[Definition], charts: Sequence[Chart], served: Set[str] = frozenset()
    ) -> None:
        self._charts[name] = charts
        self._brought[name] = [crd.body for crd in crds_in(definitions) if not served_by([crd.body]) <= served]

    def _of_others(self, name: str) -> list[Json]:
        return [crd for other, crds in self._brought.copy().items() if other != name for crd in crds]

    def _is_outdated(self, name: str) -> bool:
        has_failed = name not in self._charts  # it may insist on a kind that was yet to come
        if not (has_failed or any(chart.asks for chart in self._charts[name])):
            return False
        news = self._shown[name] ^ served_by(self._of_others(name))
        return bool(news) if has_failed else any(chart.notices(news) for chart in self._charts[name])
