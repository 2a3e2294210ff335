"""Rendering the releases of a project so that each chart sees the kinds that the others bring."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

from moorage.errors import InputError
from moorage.kube.discovery import Discovery
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Definition, Json
from moorage.manifest.manifest import Manifest
from moorage.manifest.shape import unwrapped
from moorage.tasks import all_of

T = TypeVar("T")

# Fewer than asyncio has threads, since a renderer's thread waits for requests that may need one too.
AT_ONCE = min((os.cpu_count() or 1) + 2, 24)
MOST_ROUNDS = 10


def api_versions(crds: Sequence[Json]) -> frozenset[str]:
    """In both forms that charts ask about."""
    served = ((*defined_kind(crd), version) for crd in crds for version in served_versions(crd))
    return frozenset(name for group, kind, v in served for name in (f"{group}/{v}", f"{group}/{v}/{kind}"))


def crds_in(manifest: Manifest) -> list[Definition]:
    return [each for each in map(unwrapped, manifest.definitions) if each.ref.group_kind == kinds.CRD]


class Capabilities(Generic[T]):
    """`render` is given a release's name and the others' CRDs. A chart that has missed some is rendered again."""

    def __init__(
        self,
        render: Callable[[str, Sequence[Json]], Awaitable[T]],
        manifest_of: Callable[[T], Manifest],
        served: Callable[[], Discovery],
        slots: asyncio.Semaphore,
    ) -> None:
        self._render, self._manifest_of, self._served, self._slots = render, manifest_of, served, slots
        self._results: dict[str, T | InputError] = {}
        self._crds: dict[str, tuple[list[Json], frozenset[str]]] = {}
        self._seen: dict[str, frozenset[str]] = {}

    async def settle(self, names: Sequence[str]) -> Mapping[str, T | InputError]:
        await all_of(map(self._read, names))
        for _ in range(MOST_ROUNDS):
            if not (outdated := list(filter(self._is_outdated, names))):
                return {name: self._results[name] for name in names}
            # One by one, or two charts that each bring a CRD unless it is there would both drop it.
            for name in filter(self._is_outdated, [name for name in outdated if name in self._crds]):
                await self._read(name)
            await all_of(self._read(name) for name in names if name not in self._crds and self._is_outdated(name))
        raise InputError(
            f"the CRDs of releases {', '.join(outdated)} keep changing with each other's; fix them in values"
        )

    async def _read(self, name: str) -> None:
        async with self._slots:
            others = [found for other, found in self._crds.items() if other != name]
            self._seen[name] = self._coming(name)
            try:
                self._results[name] = result = await self._render(name, [crd for crds, _ in others for crd in crds])
            except InputError as error:  # it may insist on a kind that is yet to come
                self._results[name] = error
                return
        crds = [each.body for each in crds_in(self._manifest_of(result))]
        self._crds.pop(name, None)
        if crds := [crd for crd in crds if not api_versions([crd]) <= self._served().api_versions]:
            self._crds[name] = crds, api_versions(crds)

    def _coming(self, name: str) -> frozenset[str]:
        return frozenset().union(*(versions for other, (_, versions) in self._crds.items() if other != name))

    def _is_outdated(self, name: str) -> bool:
        if isinstance(result := self._results[name], InputError):
            return self._seen[name] != self._coming(name)
        asking = (chart for chart in self._manifest_of(result).charts if chart.asks)
        return any(chart.notices(self._seen[name] ^ self._coming(name)) for chart in asking)
