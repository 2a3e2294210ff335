"""Reading the sources, so that the same chart and values are no change whatever they generate."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.engine.context import Context
from moorage.engine.observe.history import read_content, read_revision
from moorage.engine.observe.lookups import Lookups, server_version
from moorage.engine.plan.desired import Inputs
from moorage.manifest import kinds
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.derived import carried_over
from moorage.manifest.generated import checksums_in, generated_anew, has_new_hook_images, is_reproduced
from moorage.manifest.manifest import Manifest
from moorage.platforms.configure import choose, configure
from moorage.platforms.platform import Platform, Site
from moorage.release.record import Content, DamagedRecordError, Fingerprint, Record, Settings, digest_of
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.fingerprint import fingerprint
from moorage.sources.render.traced import render

Configured = tuple[Manifest, tuple[str, ...]]  # with notes

MOST_RENDERINGS = 3  # two may agree by chance on a small random number


class Rendering:
    """Charts are compared with the latest revision, or with `if_deployed` only with one that succeeded."""

    def __init__(
        self,
        context: Context,
        source: Manifest | Snapshot,
        record: Record,
        *,
        if_deployed: bool,
        crds: Sequence[Json],
    ) -> None:
        self._context, self._source, self._record, self._crds = context, source, record, crds
        self._platform = context.tasks.spawn(self._choose())
        self._content = context.tasks.spawn(self._read_content(if_deployed))
        self._lookups = Lookups(context)

    async def result(self, settings: Settings) -> Inputs:
        """Nothing is parsed or rendered if the latest revision was made from the same inputs."""
        if isinstance(source := self._source, Manifest):
            manifest, notes = await self._render(as_stored=True)
            return Inputs(manifest, settings, notes=notes)
        files = await asyncio.to_thread(fingerprint, source)
        if files and (reused := await self._reused(files, settings)):
            return reused
        (manifest, notes), anew = await self._rendered(settings)
        objects = [d.body for d in manifest.definitions]
        if not (files and (inputs := await self._digest(files, settings, manifest.charts, objects))):
            return Inputs(manifest, settings, notes=notes + anew)
        taken = Fingerprint.of(inputs, self._lookups.answers, manifest, notes)
        return Inputs(manifest, settings, notes=notes + anew, fingerprint=taken)

    async def years_ago(self, leaps: int) -> Manifest:
        """Another rendering, which differs in all that the charts generate."""
        return (await self._render(as_stored=False, leaps=leaps))[0]

    async def _reused(self, files: str, settings: Settings) -> Inputs | None:
        if not (content := await self._content) or not (taken := content.fingerprint):
            return None
        if taken.inputs != await self._digest(files, settings, content.charts, content.objects):
            return None
        if not await self._lookups.are_as(taken.lookups):
            return None
        manifest = Manifest(
            map(Definition.of, content.objects, taken.origins),
            warnings=taken.coded(taken.warnings),
            empty_sources=taken.empty_sources,
            charts=content.charts,
            decrypted=content.decrypted,
            derived=content.derived or (),
        )
        self._learn(manifest)
        return Inputs(manifest, settings, notes=taken.coded(taken.notes), fingerprint=taken)

    async def _digest(self, files: str, settings: Settings, charts: Sequence[Chart], objects: Sequence[Json]) -> str:
        """Of the sources and all else that has a say in them. Empty under a platform, which may read anything."""
        context = self._context
        if await self._platform:
            return ""
        capabilities: list[object] = []
        if charts:
            # A chart sees its own crds/ from the start. Its neighbours see those only once they are installed.
            own = [
                o
                for o in objects
                if len(charts) == 1 and o["kind"] == kinds.CRD[1] and Ref.of(o).name in charts[0].crds
            ]
            served = context.mapper.discovery.api_versions | served_by([*self._crds, *own])
            capabilities = [
                (await server_version(context)).get("gitVersion"),
                *(sorted(c.notices(served)) for c in charts),
            ]
        return digest_of([files, context.release[1:], self._options(settings), capabilities])

    def _options(self, settings: Settings) -> str:
        """No chart sees the settings, but new ones make a revision, whose hooks have to be rendered for it."""
        return digest_of([settings, {name: dict(values) for name, values in self._context.options.config.items()}])

    def _learn(self, manifest: Manifest) -> None:
        self._context.redactor.learn_manifest(manifest)

    async def _rendered(self, settings: Settings) -> tuple[Configured, tuple[str, ...]]:
        """The latest revision's manifest if the sources give it again, or a new one and what that generates anew."""
        first, notes = await self._render(as_stored=True)
        if not first.charts:
            return (first, notes), ()
        stored, options = await self._stored(), self._options(settings)
        asked = {c.inputs: (options, c.patches) for c in first.charts}
        deployed = {c.inputs: (c.options, c.patches) for c in stored.charts}
        if asked == deployed and not has_new_hook_images(stored, first) and await self._gives_again(stored, first):
            origins = {each.ref: each.origin for each in first.definitions}  # messages are to name the templates
            kept = (replace(each, origin=origins.get(each.ref, each.origin)) for each in stored.definitions)
            derived = stored.derived or carried_over(first.derived, first.definitions, stored.definitions)
            self._learn(manifest := Manifest(first.with_definitions(kept, charts=stored.charts), derived=derived))
            return (manifest, notes), ()
        if asked.keys() & deployed.keys():
            first, notes = await self._render(as_stored=False)
        is_upgrade, checksums = self._record.is_installed, checksums_in(first)
        anew: tuple[str, ...] = ()
        if is_upgrade or checksums:
            second, _ = await self._render(as_stored=False, leaps=1)
            anew = tuple(generated_anew(first, second) if is_upgrade else ())
            checksums -= checksums_in(second)
        charts = [msgspec.structs.replace(c, options=options, checksums=tuple(sorted(checksums))) for c in first.charts]
        return (first.with_definitions(first.definitions, charts=charts), notes), anew

    async def _gives_again(self, stored: Manifest, first: Manifest) -> bool:
        if {chart.found for chart in first.charts} != {chart.found for chart in stored.charts}:
            return first == stored  # what `lookup` finds now may have gone into a generated value
        renderings = [first]
        while not is_reproduced(stored, renderings):
            if len(renderings) == MOST_RENDERINGS:
                return False
            renderings.append((await self._render(as_stored=True, leaps=len(renderings)))[0])
        return True

    async def _render(self, *, as_stored: bool, leaps: int = 0) -> Configured:
        """`as_stored` gives a chart that is as it was deployed the .Release that it had then."""
        context, written = self._context, self._source
        if isinstance(written, Snapshot):
            written = await asyncio.to_thread(render, written, await self._facts(written, as_stored, leaps))
        self._learn(written)
        platform, options = await self._platform, context.options
        namespace, privilege = context.release.namespace, options.grant_privilege
        site = Site(context.unfenced, context.mapper.discovery, written, namespace=namespace, grant_privilege=privilege)
        return await configure(site, platform, options.config)

    async def _facts(self, snapshot: Snapshot, as_stored: bool, leaps: int) -> Facts:
        _, namespace, name = self._context.release
        if not snapshot.has_charts:
            return Facts(name, namespace, leaps=leaps)
        record, latest = self._record, await self._read_content(if_deployed=False)
        return Facts(
            name,
            namespace,
            kube_version=(await server_version(self._context)).get("gitVersion", ""),
            crds=self._crds,
            own_crds=[body for body in latest.objects if Ref.of(body).group_kind == kinds.CRD] if latest else (),
            upgrade=record.is_installed,
            revision=record.next_number,
            deployed=content.charts if as_stored and (content := await self._content) else (),
            leaps=leaps,
            get=self._lookups.get,
        )

    async def _choose(self) -> Platform | None:
        context, choice = self._context, self._context.options.platform
        site = Site(context.client, context.mapper.discovery)
        return await context.tasks.once(("platform", choice), lambda: choose(choice, site))

    async def _read_content(self, if_deployed: bool) -> Content | None:
        """The latest revision's, if it may stand."""
        latest = (record := self._record).latest
        if isinstance(self._source, Snapshot) and latest and (latest.result == "deployed" or not if_deployed):
            with suppress(DamagedRecordError):
                return await read_content(self._context, record, latest)
        return None

    async def _stored(self) -> Manifest:
        """Empty unless the latest revision has charts, and may stand."""
        content, record = await self._content, self._record
        if content and content.charts and record.latest:
            return (await read_revision(self._context, record, record.latest)).manifest
        return Manifest()
