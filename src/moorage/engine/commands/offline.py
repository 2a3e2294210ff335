"""A project's releases on one context, read with no cluster: as for a first install on an empty one."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from moorage.engine.commands.capabilities import AT_ONCE, Capabilities, api_versions, crds_in
from moorage.engine.commands.clusters import options_of
from moorage.engine.plan.observed import LiveObjects
from moorage.engine.plan.siblings import Overlap, Share, Sibling, defined_by
from moorage.errors import InputError
from moorage.graph.build import Part, build_together
from moorage.graph.bundle import Bundle, expand
from moorage.graph.model import Graph
from moorage.kube.discovery import Discovery
from moorage.manifest.definition import Json, blaming
from moorage.manifest.lint import refuse_errors
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.versions import Assumed
from moorage.platforms.configure import choose, configure
from moorage.platforms.platform import Site
from moorage.release.applyset import Release
from moorage.release.record import Record
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.sources import Target
from moorage.sources.render.given import hiding
from moorage.sources.render.read import Reader, aim


class Rendered(NamedTuple):
    release: ProjectRelease
    namespace: str  # empty if nothing names one
    target: Target
    manifest: Manifest | InputError  # configured, with its notes among the warnings


class OfflineProject:
    """A selected release is read with its siblings, for their kinds. One of those that cannot be read is left out."""

    def __init__(
        self, project: Project, context: str, keywords: Mapping[str, object], assumed: Assumed, fetcher: Fetcher
    ) -> None:
        self._assumed = assumed
        self.chosen = [each.name for each in project.chosen(context)]
        self._releases, self._keywords = {each.name: each for each in project.on(context)}, keywords
        self._readers = {name: Reader(each.sources, fetcher) for name, each in self._releases.items()}
        self._targets = {name: ("", Target.named(name)) for name in self._releases}  # each with the namespace as named
        with ThreadPoolExecutor(1) as thread:  # the caller may be in an event loop of its own
            try:
                self.rendered = thread.submit(asyncio.run, self._read_all()).result()
            except KeyboardInterrupt:
                fetcher.stop()
                raise

    def bundles(self, fallback: str) -> dict[str, Bundle]:
        """`fallback` is the namespace of a release that names none."""
        manifests = {name: r.manifest for name, r in self.rendered.items() if isinstance(r.manifest, Manifest)}
        is_namespaced = is_namespaced_offline(crd for each in manifests.values() for crd in crds_in(each))
        bundles = {}
        for name, (_, namespace, _, manifest) in self.rendered.items():
            with suppress(*() if name in self.chosen else (InputError,)), blaming(f"release {name}"):
                if isinstance(manifest, InputError):
                    raise manifest
                with hiding(manifest.decrypted):
                    bundle = expand(manifest, namespace=namespace or fallback, is_namespaced=is_namespaced)
                    refuse_errors(bundle.objects)
                bundles[name] = bundle
        return bundles

    def shares(self, bundles: Mapping[str, Bundle]) -> dict[str, Share]:
        """Refuses what two releases both define, unless they may share it."""
        defined = {Release("", "", name): defined_by(bundle) for name, bundle in bundles.items()}
        claims = Overlap([Sibling(release, Record(), found, found.keys()) for release, found in defined.items()])
        claims.refuse_conflicts()
        shares = claims.settle(LiveObjects())
        return {release.name: shares.get(release, Share()) for release in defined}

    def graph(self) -> Graph:
        bundles = self.bundles("default")
        shares, needs = self.shares(bundles), {name: each.needs for name, each in self._releases.items()}
        parts = {
            name: Part(each, "install", True, needs[name], shares[name].borrowed) for name, each in bundles.items()
        }
        return build_together(parts) if parts else Graph({}, ())

    async def _read_all(self) -> dict[str, Rendered]:
        capabilities = Capabilities(self._read, lambda each: each, lambda: Discovery(()), asyncio.Semaphore(AT_ONCE))
        found = await capabilities.settle(list(self._releases))
        return {name: Rendered(self._releases[name], *self._targets[name], each) for name, each in found.items()}

    async def _read(self, name: str, crds: Sequence[Json]) -> Manifest:
        release = self._releases[name]
        options = options_of(release, self._keywords)
        namespace = options.namespace or (await asyncio.to_thread(aim, release.sources, None))[1] or ""
        served = self._assumed.api_versions | api_versions(crds)
        target = Target(name, namespace or "default", kube_version=self._assumed.kube_version, api_versions=served)
        self._targets[name] = namespace, target
        written = await asyncio.to_thread(self._readers[name].read, lambda: target)
        site = Site(None, None, written, namespace=target.namespace)
        manifest, notes = await configure(site, await choose(options.platform, None), options.config)
        return manifest.with_definitions(manifest.definitions, warnings=notes) if notes else manifest
