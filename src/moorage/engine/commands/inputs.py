"""What a command asks for: the definitions from the sources or from a revision, configured and ready to plan."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.engine.commands.installs import refuse_if_operated
from moorage.engine.commands.rendering import MOST_RENDERINGS, Rendering
from moorage.engine.context import Context
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.resources import scopes
from moorage.errors import InputError, NoSuchReleaseError
from moorage.graph.scale import scale
from moorage.kube.resources import CRDS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, dig, mappings_at
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import placed
from moorage.release.record import DamagedRecordError, Record, Settings
from moorage.release.revision import Revision
from moorage.sources.fetch.remote import Repository
from moorage.sources.project.sources import GitSource, Sources
from moorage.sources.render.read import Reader

# It is given the record while that is still being read, so that it can read the sources meanwhile.
ReadInputs = Callable[[Awaitable[Record]], Awaitable[Inputs]]


class SourceInputs:
    """Reads a source, and again if another run gets to the release first or a plan is to be saved."""

    inputs: Inputs  # as they were last read, before any selection

    def __init__(self, context: Context, source: Manifest | Sources) -> None:
        if not isinstance(source, Manifest | Sources):
            raise InputError(f"expected a Manifest or Sources, not {type(source).__name__}: see moorage.load")
        self._context = context
        self._source = source if isinstance(source, Manifest) else Reader(source, context.fetcher)
        self._sources = source if isinstance(source, Sources) else Sources(())

    async def to_apply(self, reading: Awaitable[Record]) -> Inputs:
        return await self.narrowed(await self.to_compare(reading, if_deployed=True), await reading)

    async def narrowed(self, inputs: Inputs, record: Record) -> Inputs:
        """What an apply of these is to leave the release with."""
        context = self._context
        if not inputs.manifest and not context.options.allow_empty:
            raise InputError(
                "the sources hold no objects; check what -f names, or use --allow-empty to prune the whole release"
            )
        if inputs.only and record.latest:
            previous = await read_revision(context, record, record.latest)
            manifest = _merged(context, previous.manifest, inputs.manifest, inputs.only)
            held = {each.ref: each.body for each in manifest.definitions}
            left_out = tuple(f"{d.ref}: " for d in inputs.manifest.definitions if held.get(d.ref) != d.body)
            notes = tuple(note for note in inputs.notes if not note.startswith(left_out))
            return replace(inputs, manifest=manifest, notes=notes, fingerprint=None)
        return inputs

    async def to_run(self, flow: str, args: Mapping[str, str], count: str | None, reading: Awaitable[Record]) -> Inputs:
        inputs = await self.to_apply(reading)
        staying, leaving = scale(inputs.manifest, inputs.replicas, flow, args, count)
        unfinished = (r for r in inputs.leaving if (r.flow, r.name) not in {(s.flow, s.name) for s in staying})
        return replace(inputs, flow=flow, replicas=tuple(staying), leaving=(*unfinished, *leaving))

    async def to_compare(
        self, reading: Awaitable[Record], *, if_deployed: bool = False, crds: Sequence[Json] = ()
    ) -> Inputs:
        """Charts see `crds` as if they were installed."""
        context, options = self._context, self._context.options
        settings = Settings(tuple(options.ignore_paths), options.roll_on_config, tuple(options.health_rules))
        # The operator retries unasked. It keeps what a failed revision's charts generated, so as to stay on that one.
        resumes = self._sources.tenant is not None
        rendering = Rendering(context, self._source, reading, if_deployed=if_deployed and not resumes, crds=crds)
        inputs = replace(await rendering.result(settings), commits=self._commits(), resumes=resumes)
        context.events.warn(*inputs.manifest.warnings)
        record, empty = await reading, inputs.manifest.empty_sources
        inputs = replace(
            inputs, replicas=record.replicas, leaving=record.leaving, only=options.only, empty_sources=empty
        )
        self.inputs, self._reading, self._crds = inputs, reading, crds
        return inputs

    async def renderings(self, *, is_new: bool) -> list[list[Definition]]:
        """The plan's and, to show what charts generate, others. With no new revision they have the stored values."""
        manifests = [self.inputs.manifest]
        if is_new and self.inputs.manifest.charts:
            again = Rendering(self._context, self._source, self._reading, if_deployed=True, crds=self._crds)
            manifests += [await again.years_ago(leaps) for leaps in range(1, MOST_RENDERINGS)]
        return [await self._definitions(manifest) for manifest in manifests]

    async def _definitions(self, manifest: Manifest) -> list[Definition]:
        context, siblings = self._context, list(map(Definition.of, self._crds))
        inputs = await self.narrowed(replace(self.inputs, manifest=manifest), await self._reading)
        bundle = inputs.expand(context.mapper.discovery, context.release.namespace, with_tests=True, siblings=siblings)
        return [*bundle.definitions, *(d for d in inputs.manifest.definitions if d.ref.group == kinds.INSTRUCTIONS)]

    def _commits(self) -> tuple[str, ...]:
        """Once the sources are read, this fetches nothing."""
        sources, fetcher = self._sources, self._sources.tenant or self._context.fetcher
        named = (Repository(each.git, each.ref) for each in sources.paths if isinstance(each, GitSource))
        commits = sources.commit, *(fetcher.get(each, sources.lock).pin.commit for each in named)
        return tuple(dict.fromkeys(filter(None, commits)))


async def recorded(context: Context, reading: Awaitable[Record]) -> Inputs:
    """What the latest revision asked for."""
    record, options = await reading, context.options
    inputs = await read_revision(context, record, numbered(context, record, None))
    paths, rules = tuple(options.ignore_paths), tuple(options.health_rules)
    stored = inputs.settings
    settings = Settings(paths or stored.ignore_paths, stored.roll_on_config, rules or stored.health_rules)
    return Inputs(inputs.manifest, settings, record.replicas, only=options.only)


async def earlier(context: Context, number: int | None, reading: Awaitable[Record]) -> Inputs:
    """A revision to roll back to. Flows keep their replicas, as workloads under an autoscaler do."""
    record, only = await reading, context.options.only
    latest = numbered(context, record, None)
    revision = record.last_good(before=latest.number) if number is None else numbered(context, record, number)
    if revision is None:
        raise InputError(
            f"release {context.release.name} has no earlier good revision; `moorage history` shows them all"
        )
    inputs, current = await read_revision(context, record, revision), Manifest()
    with suppress(*() if only else (DamagedRecordError,)):  # only a selection cannot do without it
        current = (await read_revision(context, record, latest)).manifest
    manifest, notes = await _with_stored_versions(context, inputs.manifest, current)
    if only:
        manifest = _merged(context, current, manifest, only)
    return Inputs(manifest, inputs.settings, record.replicas, record.leaving, notes, only, rollback_to=revision.number)


async def to_roll_back(context: Context, number: int | None, reading: Awaitable[Record]) -> Inputs:
    """At a user's request, as against a run that undoes its own failure."""
    await refuse_if_operated(context, await reading)
    return await earlier(context, number, reading)


def numbered(context: Context, record: Record, number: int | None) -> Revision:
    """That revision, or the latest."""
    if not record.latest:
        raise no_such_release(context)
    kept = {revision.number: revision for revision in record.revisions}
    if number is not None and number not in kept:
        numbers = ", ".join(map(str, kept))
        raise InputError(f"release {context.release.name} has no revision {number}; its revisions are {numbers}")
    return record.latest if number is None else kept[number]


def no_such_release(context: Context) -> NoSuchReleaseError:
    _, namespace, name = context.release
    hint = (
        "give the release's name before a revision" if name.isdecimal() else "`moorage list -A` shows those there are"
    )
    return NoSuchReleaseError(f"there is no release {name} in namespace {namespace}; {hint}")


def _merged(context: Context, old: Manifest, new: Manifest, only: Callable[[Json], bool]) -> Manifest:
    """What the release holds after a partial run: the chosen part of the new definitions, and the rest of the old."""
    is_namespaced = scopes(context.mapper.discovery, (*old.definitions, *new.definitions))

    def objects(manifest: Manifest) -> list[tuple[Definition, Definition]]:
        """Each as it was written, and as the selection sees it."""
        written = (d for d in manifest.definitions if d.ref.group != kinds.INSTRUCTIONS)
        return [(d, placed(d, context.release.namespace, is_namespaced)) for d in written]

    olds, news = objects(old), objects(new)
    taken = {seen.ref for _, seen in news if only(seen.body)}
    dropped = {seen.ref for _, seen in olds if only(seen.body)} - {seen.ref for _, seen in news}
    merged = Manifest(
        [d for d, seen in olds if seen.ref not in taken and seen.ref not in dropped]
        + [d for d, seen in news if seen.ref in taken]
        + [d for d in new.definitions if d.ref.group == kinds.INSTRUCTIONS],
        decrypted=old.decrypted | new.decrypted,
    )
    mixed = [msgspec.structs.replace(chart, inputs="") for chart in new.charts]  # no one rendering gave its objects
    return Manifest(merged, charts=old.charts if merged == old else mixed)


async def _with_stored_versions(context: Context, older: Manifest, newer: Manifest) -> tuple[Manifest, tuple[str, ...]]:
    """A CRD cannot go back past a version that its objects are stored in, so it stays as it is."""
    current = {d.ref: d for d in newer.definitions if d.ref.group_kind == kinds.CRD}
    changing = [d for d in older.definitions if d.ref in current and d.body != current[d.ref].body]
    lives = await context.tasks.gather(context.client.get(CRDS, "", d.ref.name) for d in changing)
    held = {}
    for definition, live in zip(changing, lives, strict=True):
        known = {version.get("name") for version in mappings_at(definition.body, "spec", "versions")}
        if lacking := set(dig(live, "status", "storedVersions") or ()) - known:
            held[definition.ref] = f"{definition.ref} stays at its newer form: objects are stored as {min(lacking)}"
    return older.with_definitions(current[d.ref] if d.ref in held else d for d in older.definitions), (*held.values(),)
