"""Rendering a release against its record, so that the same chart and values are no change whatever they generate."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from moorage.engine.commands.import_helm import refuse_lost_values
from moorage.engine.commands.regenerating import due_secrets, renewal_notes, tokens_after
from moorage.engine.context import Context
from moorage.engine.observe.generated import read_earlier
from moorage.engine.observe.history import read_content, read_revision
from moorage.engine.observe.lookups import Lookups, server_version
from moorage.engine.plan.desired import Inputs
from moorage.manifest import kinds
from moorage.manifest.chart import Chart, calls_of, is_watched, renewed_places
from moorage.manifest.comparison import needs_comparison, with_kept_values
from moorage.manifest.credentials import due_at
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.derived import carried_over
from moorage.manifest.earlier import Earlier
from moorage.manifest.generated import generated_anew, has_new_images, is_reproduced
from moorage.manifest.gitops import CONTROLLERS
from moorage.manifest.manifest import Manifest
from moorage.manifest.places import text_outside
from moorage.platforms.configure import choose, configure
from moorage.platforms.platform import Platform, Site
from moorage.release.record import Content, DamagedRecordError, Fingerprint, Record, Settings, digest_of
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.fingerprint import fingerprint
from moorage.sources.render.traced import render, render_replayed

Configured = tuple[Manifest, tuple[str, ...]]  # a manifest, and the platform's notes about it

MOST_RENDERINGS = 3  # two may agree by chance on a small random number


class Rendering:
    """Renders one release and compares it with the latest revision, which with `if_deployed` must have succeeded."""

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
        self._platform = context.tasks.spawn(self._choose_platform())
        self._content = context.tasks.spawn(self._read_content(if_deployed))
        self._lookups = Lookups(context)
        self._resumes, self._key = not if_deployed, object()

    async def result(self, settings: Settings) -> Inputs:
        """Return the release's inputs. Nothing is parsed or rendered if the latest revision had the same sources."""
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
        if dates := [due_at(call) for call in calls_of(manifest.charts) if call.kept and due_at(call) < math.inf]:
            taken = msgspec.structs.replace(taken, due=int(min(dates)))
        return Inputs(manifest, settings, notes=notes + anew, fingerprint=taken)

    async def with_shifted_clock(self, shifts: int) -> Manifest:
        """Render again with the templates' clocks set back, so that every generated value differs."""
        return (await self._render(as_stored=False, shifts=shifts))[0]

    async def plain_facts(self) -> Facts:
        """The facts for a tool that keeps no generated value."""
        if isinstance(self._source, Manifest):
            return Facts()
        return replace(await self._facts(self._source, as_stored=False, shifts=0), earlier=None)

    async def _reused(self, files: str, settings: Settings) -> Inputs | None:
        if not (content := await self._content) or not (taken := content.fingerprint):
            return None
        if 0 < taken.due <= time.time() or (self._context.options.regenerate and (await self._earlier()).regenerate):
            return None
        if taken.inputs != await self._digest(files, settings, content.charts, content.objects):
            return None
        if not await self._lookups.still_match(taken.lookups):
            return None
        manifest = Manifest(
            map(Definition.of, content.objects, taken.origins),
            warnings=taken.coded(taken.warnings),
            empty_sources=taken.empty_sources,
            charts=content.charts,
            decrypted=content.decrypted,
            derived=content.derived or (),
        )
        self._context.redactor.learn_manifest(manifest)
        return Inputs(manifest, settings, notes=taken.coded(taken.notes), fingerprint=taken)

    async def _digest(self, files: str, settings: Settings, charts: Sequence[Chart], objects: Sequence[Json]) -> str:
        """Digest the sources and all else that affects a rendering. Return "" if a platform may read anything."""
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
        """Digest the settings and config. No chart sees them, but new ones make a revision, which needs fresh hooks."""
        return digest_of([settings, {name: dict(values) for name, values in self._context.options.config.items()}])

    async def _rendered(self, settings: Settings) -> tuple[Configured, tuple[str, ...]]:
        """Return the stored manifest if the sources reproduce it, or else a new one with notes on its new values."""
        first, notes = await self._render(as_stored=True)
        if not first.charts:
            return (first, notes), ()
        stored, options, earlier = await self._stored(), self._options(settings), await self._earlier()
        asked = {c.inputs: (options, c.patches) for c in first.charts}
        deployed = {c.inputs: (c.options, c.patches) for c in stored.charts}
        if asked == deployed and not has_new_images(stored, first) and await self._reproduces(stored, first):
            origins = {each.ref: each.origin for each in first.definitions}  # messages are to name the templates
            kept = (replace(each, origin=origins.get(each.ref, each.origin)) for each in stored.definitions)
            derived = stored.derived or carried_over(first.derived, first.definitions, stored.definitions)
            charts = _with_calls(stored.charts, first.charts)
            manifest = Manifest(first.with_definitions(kept, charts=charts), derived=derived)
            self._context.redactor.learn_manifest(manifest)
            return (manifest, notes), ()
        if asked.keys() & deployed.keys():
            first, notes = await self._render(as_stored=False)
        if self._record.latest and self._record.latest.operation == "import":
            await refuse_lost_values(self._context, earlier.stored, first)
        anew = tuple(renewal_notes(earlier.stored, first, earlier.namespace, roll_on_config=settings.roll_on_config))
        if self._record.is_installed and _varies(first):
            second, _ = await self._render(as_stored=False, shifts=1, replayed=first.charts)
            anew += tuple(generated_anew(first, second))
        tokens = tokens_after(self._context.options.regenerate, earlier.stored, first)
        charts = [_as_deployed(chart, options, tokens) for chart in first.charts]
        return (first.with_definitions(first.definitions, charts=charts), notes), anew

    async def _reproduces(self, stored: Manifest, first: Manifest) -> bool:
        """Whether the sources give the stored manifest again, apart from generated values.

        `first` has replayed the stored calls. Where none were stored, more renderings show what is generated.
        """
        if renewed_places(first.charts):
            return False
        if {chart.found for chart in first.charts} != {chart.found for chart in stored.charts}:
            return first == stored  # what `lookup` finds now may have gone into a generated value
        known = {call.value for call in calls_of(stored.charts)}
        are_watched = all(map(is_watched, (*first.charts, *stored.charts)))
        is_replay = are_watched and all(call.value in known for call in calls_of(first.charts))
        renderings = [first]
        while not is_reproduced(stored, renderings):
            if is_replay or len(renderings) == MOST_RENDERINGS:
                return False
            renderings.append((await self._render(as_stored=True, shifts=len(renderings)))[0])
        return True

    async def _earlier(self) -> Earlier:
        async def read() -> Earlier:
            earlier = await read_earlier(self._context, self._record, resumes=self._resumes)
            return replace(earlier, regenerate=due_secrets(self._context.options.regenerate, earlier.stored))

        return await self._context.tasks.once(self._key, read)

    async def _render(self, *, as_stored: bool, shifts: int = 0, replayed: tuple[Chart, ...] = ()) -> Configured:
        """Render the sources, and configure the result for the platform.

        With `as_stored`, an unchanged chart gets the .Release and the random values that it was deployed with. With
        `shifts`, every generated value is fresh, apart from those that the `replayed` charts keep.
        """
        context, written = self._context, self._source
        if isinstance(written, Snapshot):
            facts = await self._facts(written, as_stored, shifts)
            keeps = bool(replayed) or not shifts
            written = await self._render_snapshot(written, replace(facts, replayed=replayed), keeps=keeps)
        context.redactor.learn_manifest(written)
        if context.controller and not context.is_controlled:
            kind = CONTROLLERS[context.controller.group_kind]
            written = written.filter(lambda body: not kind.is_own_kind(Ref.of(body).group_kind))
        platform, options = await self._platform, context.options
        namespace, privilege = context.release.namespace, options.grant_privilege
        site = Site(context.unfenced, context.mapper.discovery, written, namespace=namespace, grant_privilege=privilege)
        return await configure(site, platform, options.config)

    async def _render_snapshot(self, snapshot: Snapshot, facts: Facts, *, keeps: bool) -> Manifest:
        """Render the snapshot. With `keeps`, also keep the generated values that only a second rendering reveals."""
        manifest = await asyncio.to_thread(render, snapshot, facts)
        if not (keeps and manifest.charts and needs_comparison(manifest, earlier := await self._earlier())):
            return manifest
        other = await asyncio.to_thread(
            render, snapshot, replace(facts, clock_shifts=MOST_RENDERINGS, replayed=manifest.charts)
        )
        return await asyncio.to_thread(
            with_kept_values, manifest, other, earlier, partial(render_replayed, snapshot, facts)
        )

    async def _facts(self, snapshot: Snapshot, as_stored: bool, shifts: int) -> Facts:
        _, namespace, name = self._context.release
        if not snapshot.has_charts:
            return Facts(name, namespace, clock_shifts=shifts)
        record, latest = self._record, await self._read_content(if_deployed=False)
        return Facts(
            name,
            namespace,
            kube_version=(await server_version(self._context)).get("gitVersion", ""),
            api_versions=self._context.mapper.discovery.api_versions,
            crds=self._crds,
            own_crds=[body for body in latest.objects if Ref.of(body).group_kind == kinds.CRD] if latest else (),
            upgrade=record.is_installed,
            revision=record.next_number,
            deployed=content.charts if as_stored and (content := await self._content) else (),
            clock_shifts=shifts,
            earlier=None if shifts else await self._earlier(),
            get=self._lookups.get,
        )

    async def _choose_platform(self) -> Platform | None:
        context, choice = self._context, self._context.options.platform
        site = Site(context.client, context.mapper.discovery)
        return await context.tasks.once(("platform", choice), lambda: choose(choice, site))

    async def _read_content(self, if_deployed: bool) -> Content | None:
        """Return the latest revision's content, if it can be reused."""
        latest = (record := self._record).latest
        if isinstance(self._source, Snapshot) and latest and (latest.result == "deployed" or not if_deployed):
            with suppress(DamagedRecordError):
                return await read_content(self._context, record, latest)
        return None

    async def _stored(self) -> Manifest:
        """Return the latest revision's manifest if it has charts and can be reused, or else an empty manifest."""
        content, record = await self._content, self._record
        if content and content.charts and record.latest:
            return (await read_revision(self._context, record, record.latest)).manifest
        return Manifest()


def _varies(manifest: Manifest) -> bool:
    """Whether the objects may show a value that is new with each upgrade, which only another rendering can locate."""
    if not all(map(is_watched, manifest.charts)):
        return True
    fresh = [call for call in calls_of(manifest.charts) if not call.kept]
    text = text_outside(manifest.definitions).lower() if fresh else ""
    return any(call.function == "now" or call.value.lower() in text for call in fresh)


def _with_calls(stored: Sequence[Chart], rendered: Sequence[Chart]) -> list[Chart]:
    """Return the stored charts. One that an earlier version stored gains the calls recovered from its Secrets."""
    recovered = {chart.inputs: chart.generated for chart in rendered}
    charts = []
    for chart in stored:
        if not chart.generated and (found := recovered[chart.inputs]):
            kept = tuple(call for call in found.calls if call.kept)
            chart = msgspec.structs.replace(chart, generated=msgspec.structs.replace(found, calls=kept))
        charts.append(chart)
    return charts


def _as_deployed(chart: Chart, options: str, tokens: tuple[tuple[str, str], ...]) -> Chart:
    generated = chart.generated and msgspec.structs.replace(chart.generated, tokens=tokens)
    return msgspec.structs.replace(chart, options=options, generated=generated)
