"""A project's releases on one context, rendered with no cluster: as for a first install on an empty one."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from moorage.engine.options import Options
from moorage.errors import InputError, InvalidReleasesError
from moorage.graph.build import Part, build, build_together
from moorage.graph.bundle import Bundle, expand
from moorage.graph.model import Graph
from moorage.manifest.definition import Ref, blaming
from moorage.manifest.lint import refuse_errors
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.model import Project
from moorage.sources.project.options import merged
from moorage.sources.project.sources import Built
from moorage.sources.project.values_from import Found
from moorage.sources.render.capabilities import AT_ONCE, MOST_ROUNDS, Capabilities, crds_in
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import hiding
from moorage.sources.render.manifest import Rendered, aim
from moorage.sources.render.traced import render_traced
from moorage.sources.render.values_from import at_hand, defined_in, lacking, with_values_from
from moorage.sources.threads import map_in_threads


class OfflineRelease(NamedTuple):
    namespace: str  # empty if nothing names one
    snapshot: Snapshot
    rendered: Rendered


class OfflineProject:
    """Renders a project's releases. A selected one is rendered with its siblings, for their kinds, if they work."""

    def __init__(
        self,
        project: Project,
        context: str,
        keywords: Mapping[str, Any],
        assumed: Assumed,
        fetcher: Fetcher,
        *,
        is_lenient: bool = False,
    ) -> None:
        """A chosen release that is broken is an error, unless `is_lenient` leaves it out like a broken sibling."""
        self._project, self._keywords, self._assumed, self._fetcher = project, keywords, assumed, fetcher
        self._releases = {each.name: each for each in project.on(context)}
        self.chosen = [] if is_lenient else [each.name for each in project.chosen(context)]
        self.errors: dict[str, str] = {}  # why each release was left out
        self._invalid: dict[str, str] = {}
        self.defined: dict[Ref, Found] = {}  # the Secrets and ConfigMaps of the releases rendered so far
        results = self._render_all()
        self.releases: dict[str, OfflineRelease] = {}
        for name in self._releases:
            with self.about(name):
                if isinstance(result := results[name], InputError):
                    raise result
                self.releases[name] = result

    @contextmanager
    def about(self, name: str) -> Iterator[None]:
        """Names the release in an error, which ends only the block unless the release is chosen."""
        with nullcontext() if self._project.standalone else blaming(f"release {name}"):
            try:
                yield
            except InputError as error:
                if name in self.chosen:
                    raise
                self.errors[name] = str(error)

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        """Puts off the error of a repository's release until `bundles` has found all of them."""
        try:
            yield
        except InputError as error:
            is_named = name in self._project.selection.exact_names
            if not (self._releases[name].controller and name in self.chosen and not is_named):
                raise
            self._invalid[name] = str(error)

    def manifests(self) -> dict[str, Manifest]:
        """Returns each release's objects as its platform and its config leave them."""
        manifests = {}
        for name, (namespace, _, rendered) in self.releases.items():
            with self.about(name), self._noting(name), hiding(rendered.hidden):
                given, options = self._releases[name].manifest, merged(self._releases[name].options, self._keywords)
                if self._releases[name].controller:  # reviewing a repository must not need CEL
                    options.pop("health_rules", None)
                written = rendered.manifest() if given is None else given
                manifests[name] = _configured(written, Options(**options), namespace or "default")
        return manifests

    def bundles(self, manifests: Mapping[str, Manifest], fallback: str) -> dict[str, Bundle]:
        """Expands each release's manifest. `fallback` is the namespace of a release that names none."""
        is_namespaced = is_namespaced_offline(crd for each in manifests.values() for crd in crds_in(each.definitions))
        bundles = {}
        for name, manifest in manifests.items():
            with self.about(name), self._noting(name), hiding(manifest.hidden):
                namespace = self.releases[name].namespace or fallback
                if any(isinstance(each, Built) and each.has_namespaces for each in self._releases[name].sources.paths):
                    namespace = ""
                bundle = expand(manifest, namespace=namespace, is_namespaced=is_namespaced)
                refuse_errors(bundle.objects)
                bundles[name] = bundle
        if self._invalid:
            raise InvalidReleasesError(self._invalid)
        return bundles

    def by_cluster(self, bundles: Mapping[str, Bundle]) -> list[dict[str, Bundle]]:
        """Groups the bundles by their releases' destinations. Different clusters may hold objects of one name."""
        groups: dict[str, dict[str, Bundle]] = {}
        for name, bundle in bundles.items():
            groups.setdefault(self._releases[name].destination, {})[name] = bundle
        return list(groups.values())

    def graph(self, manifests: Mapping[str, Manifest]) -> Graph:
        bundles = self.bundles(manifests, "default")
        if self._project.standalone:
            return build(bundles[self.chosen[0]], "install")
        borrowed = {name: refs for part in self.by_cluster(bundles) for name, refs in settle_ownership(part).items()}
        needs = {name: each.needs for name, each in self._releases.items()}
        parts = {
            name: Part(each, "install", True, needs[name], borrowed.get(name, set())) for name, each in bundles.items()
        }
        return build_together(parts) if parts else Graph({}, ())

    def _render_all(self) -> dict[str, OfflineRelease | InputError]:
        capabilities, results = Capabilities(list(self._releases)), dict[str, OfflineRelease | InputError]()
        render = partial(self._render, capabilities)

        def render_each(names: Sequence[str]) -> None:
            if len(names) > 1:
                results.update(zip(names, map_in_threads(render, names, AT_ONCE, self._fetcher.stop), strict=True))
            else:  # in this thread, an interrupt also ends the release's programs
                results.update(zip(names, map(render, names), strict=True))

        for batch in capabilities.batches():
            render_each(batch)
        for _ in range(MOST_ROUNDS):
            if not (takers := self._note_defined(results)):
                break
            render_each(takers)
        return results

    def _note_defined(self, results: Mapping[str, OfflineRelease | InputError]) -> list[str]:
        """Notes what the releases define, and returns those that name something new of that in `valuesFrom`."""
        takers = {name: each for name, each in self._releases.items() if each.sources.values_from}
        if not takers:
            return []
        known = set(self.defined)
        for each in (each for each in results.values() if isinstance(each, OfflineRelease)):
            if not lacking(each.snapshot):  # otherwise its objects hold stand-ins
                self.defined = defined_in(each.rendered, each.namespace or "default") | self.defined
        new, home = self.defined.keys() - known, self._keywords.get("namespace") or "default"
        return [name for name, each in takers.items() if new & each.sources.referenced_in(each.namespace or home)]

    def _render(self, capabilities: Capabilities, name: str) -> OfflineRelease | InputError:
        release, crds = self._releases[name], capabilities.crds_for(name)
        if release.error:
            return InputError(release.error)
        try:
            snapshot = resolve(release.sources, self._fetcher)
            given = release.namespace or self._keywords.get("namespace")
            namespace = given or aim(release.sources, None, self._fetcher)[1] or ""
            facts = Facts(release.release_name, namespace or "default", crds=crds, **self._assumed._asdict())
            if snapshot.unread:
                found = self.defined | at_hand(snapshot, release.given, facts.namespace, self._fetcher)
                snapshot = with_values_from(snapshot, facts.namespace, found, self._fetcher)
            rendered = _render_explained(snapshot, facts)
        except InputError as error:
            return error
        capabilities.note(name, rendered.definitions, rendered.charts)
        return OfflineRelease(namespace, snapshot, rendered)


def _render_explained(snapshot: Snapshot, facts: Facts) -> Rendered:
    try:
        return render_traced(snapshot, facts)
    except InputError as error:
        if cause := lacking(snapshot):
            raise InputError(f"{error}\nThe cause may be that {cause}") from None
        raise


def settle_ownership(bundles: Mapping[str, Bundle]) -> dict[str, set[Ref]]:
    """Refuses what two releases both define, unless they may share it. Returns what each only borrows."""
    if len(bundles) < 2:
        return {}
    from moorage.engine.plan.observed import LiveObjects  # the planner is slow to import
    from moorage.engine.plan.siblings import Overlap, Sibling, defined_by
    from moorage.release.applyset import Release
    from moorage.release.record import Record

    defined = {Release("", "", name): defined_by(bundle) for name, bundle in bundles.items()}
    overlap = Overlap(
        [Sibling(release.name, release, Record(), found, found.keys()) for release, found in defined.items()]
    )
    overlap.refuse_conflicts()
    return {release.name: share.borrowed for release, share in overlap.settle(LiveObjects()).items()}


def _configured(manifest: Manifest, options: Options, namespace: str) -> Manifest:
    if options.platform in (None, "none", "auto") and not options.config:
        return manifest
    import asyncio  # these take a quarter of a second, which most renders need not spend

    from moorage.platforms.configure import choose, configure
    from moorage.platforms.platform import Site

    async def run() -> tuple[Manifest, tuple[str, ...]]:
        site = Site(None, None, manifest, namespace=namespace)
        return await configure(site, await choose(options.platform, None), options.config)

    with ThreadPoolExecutor(1) as thread:  # the caller may be in an event loop of its own
        configured, notes = thread.submit(asyncio.run, run()).result()
    return configured.with_definitions(configured.definitions, warnings=notes)
