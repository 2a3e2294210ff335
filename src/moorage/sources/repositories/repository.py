"""Reading one repository, with all that the user has said about it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from moorage.kube.cluster import Cluster
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.project.model import ProjectRelease
from moorage.sources.project.sources import LockFile, Sources
from moorage.sources.render.facts import Facts
from moorage.sources.render.manifest import render_as_written
from moorage.sources.repositories.expand import Expansion
from moorage.sources.repositories.inputs import Input, Known
from moorage.sources.repositories.mirrors import MirroredFetcher
from moorage.sources.repositories.releases import releases_of
from moorage.sources.repositories.translator import Translator
from moorage.sources.repositories.worktree import WorkTree


@dataclass(frozen=True)
class RepositoryReader:
    given: Sequence[str | Path]
    mirrors: Mapping[str, str | Path]
    kube_version: str | None
    api_versions: Sequence[str]
    work_tree: WorkTree | None
    fetcher: Fetcher | None = None
    time_limit: float = math.inf  # in seconds, for the whole repository

    def releases(
        self, tool: str, path: str | Path, cluster: Cluster | None, lock: LockFile | None
    ) -> list[ProjectRelease]:
        facts = Facts(**Assumed.of(self.kube_version, self.api_versions)._asdict())
        work_tree, given = self.work_tree or WorkTree.around(Path(path)), Known(self._given())
        with ExitStack() as stack:
            live = None
            if cluster:
                from moorage.sources.repositories.live import live_inputs  # aiohttp is slow to import

                live = stack.enter_context(live_inputs(cluster))
                facts = replace(facts, kube_version=live.kube_version, api_versions=live.api_versions)
            fetcher = MirroredFetcher(self.mirrors, self.fetcher)
            expansion = Expansion(_translator(tool), work_tree, fetcher, given, live, facts, lock, self.time_limit)
            return releases_of(expansion.parts(path))

    def _given(self) -> Iterator[Input]:
        if self.given:
            rendered = render_as_written(resolve(Sources(self.given), self.fetcher or Fetcher()), Facts())
            yield from (Input(each, rendered.decrypted) for each in rendered.definitions)


def _translator(tool: str) -> Translator:
    """A run imports only the translator that it uses."""
    if tool == "flux":
        from moorage.sources.repositories.flux.translator import FluxTranslator

        return FluxTranslator()
    from moorage.sources.repositories.argocd.translator import ArgoCD

    return ArgoCD()
