"""What a command asks for: the definitions from the sources or from a revision, configured and ready to plan."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from moorage.engine.catalog import scopes
from moorage.engine.session import Session
from moorage.engine.survey import Survey
from moorage.errors import InputError
from moorage.graph.bundle import Replica
from moorage.graph.scale import scale
from moorage.kube.resources import CRDS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Origin, Ref, dig, mappings_at
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import placed
from moorage.platforms.choose import choose
from moorage.platforms.configure import configure
from moorage.platforms.platform import Platform
from moorage.release.record import Record, Settings
from moorage.release.revision import Revision
from moorage.sources.read import read
from moorage.sources.spec import Sources, Target


@dataclass(frozen=True)
class Intent:
    manifest: Manifest
    settings: Settings
    survey: Survey
    replicas: tuple[Replica, ...]
    leaving: tuple[Replica, ...]
    notes: tuple[str, ...] = ()
    only: Callable[[Json], bool] | None = None
    flow: str = ""  # only this flow's replicas are acted on
    rollback_to: int | None = None
    adopted: frozenset[Ref] = frozenset()  # by the run that this one undoes


class SourceIntents:
    """Makes the intent of a source, again if another run gets to the release first."""

    def __init__(self, session: Session, source: Manifest | Sources) -> None:
        if not isinstance(source, Manifest | Sources):
            raise InputError(f"expected a Manifest or Sources, not {type(source).__name__}: see moorage.load")
        self._session, self._source = session, source

    async def apply(self) -> Intent:
        intent = await self.status()
        session = self._session
        if not intent.manifest and not session.options.allow_empty:
            raise InputError("the sources hold no objects; use --allow-empty if the release is meant to be empty")
        if intent.only and session.record.latest:
            previous, _ = await stored(session, session.record.latest)
            return replace(intent, manifest=_merged(session, previous, intent.manifest, intent.only))
        return intent

    async def run_flow(self, flow: str, args: Mapping[str, str], count: str | None) -> Intent:
        intent = await self.apply()
        staying, leaving = scale(intent.manifest, intent.replicas, flow, args, count)
        unfinished = (r for r in intent.leaving if (r.flow, r.name) not in {(s.flow, s.name) for s in staying})
        return replace(intent, flow=flow, replicas=tuple(staying), leaving=(*unfinished, *leaving))

    async def status(self) -> Intent:
        """The cluster is read while the sources are."""
        session, options = self._session, self._session.options
        survey = Survey(session)
        looking = session.spawn(_look_around(session, survey))
        manifest = await self._read(looking)
        manifest, notes = await configure(
            manifest,
            platform=await looking,
            config=options.config,
            client=session.client,
            discovery=session.discovery,
            namespace=session.namespace,
            grant_privilege=options.grant_privilege,
        )
        for warning in manifest.warnings:
            session.warn(warning)
        settings = Settings(tuple(options.ignore_paths), options.roll_on_config, tuple(options.health_rules))
        return Intent(manifest, settings, survey, session.record.replicas, session.record.leaving, notes, options.only)

    async def _read(self, looking: asyncio.Task[Platform | None]) -> Manifest:
        if isinstance(self._source, Manifest):
            return self._source
        session, loop, asked = self._session, asyncio.get_running_loop(), False

        async def describe() -> Target:
            await looking
            version, apis = await session.client.version(), session.discovery.api_versions
            upgrade = is_installed(session.record)
            return Target(session.name, session.namespace, session.client.cluster, version, apis, upgrade)

        def target() -> Target:
            nonlocal asked
            asked = True
            return asyncio.run_coroutine_threadsafe(describe(), loop).result()

        manifest = await asyncio.to_thread(read, self._source, target)
        if not asked or "-" in self._source.paths:  # only what looks at the cluster could come out differently
            self._source = manifest
        return manifest


async def recorded(session: Session) -> Intent:
    """What the latest revision asked for."""
    survey = Survey(session)
    await session.refresh()
    survey.prefetch()
    manifest, settings = await stored(session, session.latest())
    if session.options.health_rules or session.options.ignore_paths:
        rules, paths = tuple(session.options.health_rules), tuple(session.options.ignore_paths)
        settings = Settings(paths or settings.ignore_paths, settings.roll_on_config, rules or settings.health_rules)
    return Intent(manifest, settings, survey, session.record.replicas, (), only=session.options.only)


async def rollback(session: Session, number: int | None) -> Intent:
    """Flows keep their replicas, as workloads under an autoscaler do."""
    await session.refresh()
    record, only = session.record, session.options.only
    revision = record.last_good(before=session.latest().number) if number is None else numbered(session, number)
    if revision is None:
        raise InputError(f"release {session.name} has no earlier good revision; `moorage history` shows them all")
    (manifest, settings), (current, _) = await session.together(
        stored(session, r) for r in (revision, session.latest())
    )
    manifest, notes = await _with_stored_versions(session, manifest, current)
    if only:
        manifest = _merged(session, current, manifest, only)
    return Intent(
        manifest, settings, Survey(session), record.replicas, record.leaving, notes, only, "", revision.number
    )


def is_installed(record: Record) -> bool:
    """Whether a revision was deployed, and no delete has begun since."""
    good = record.last_good()
    return good is not None and not any(r.operation == "delete" and r.number > good.number for r in record.revisions)


def numbered(session: Session, number: int) -> Revision:
    session.latest()
    kept = {revision.number: revision for revision in session.record.revisions}
    if number not in kept:
        raise InputError(f"release {session.name} has no revision {number}; it keeps {', '.join(map(str, kept))}")
    return kept[number]


async def stored(session: Session, revision: Revision) -> tuple[Manifest, Settings]:
    content = await session.store.content(session.record, revision)
    origin = Origin(f"revision {revision.number}")
    return Manifest(Definition.of(body, origin) for body in content.objects), content.settings


async def _look_around(session: Session, survey: Survey) -> Platform | None:
    await session.refresh()
    survey.prefetch()
    return await choose(session.options.platform, session.client, session.discovery)


def _merged(session: Session, old: Manifest, new: Manifest, only: Callable[[Json], bool]) -> Manifest:
    """What the release holds after a partial run: the chosen part of the new definitions, and the rest of the old."""
    is_namespaced = scopes(session.discovery, (*old.definitions, *new.definitions))

    def objects(manifest: Manifest) -> list[tuple[Definition, Definition]]:
        """Each as it was written, and as the selection sees it."""
        written = (d for d in manifest.definitions if d.ref.group != kinds.INSTRUCTIONS)
        return [(d, placed(d, session.namespace, is_namespaced)) for d in written]

    olds, news = objects(old), objects(new)
    taken = {seen.ref for _, seen in news if only(seen.body)}
    dropped = {seen.ref for _, seen in olds if only(seen.body)} - {seen.ref for _, seen in news}
    return Manifest(
        [d for d, seen in olds if seen.ref not in taken and seen.ref not in dropped]
        + [d for d, seen in news if seen.ref in taken]
        + [d for d in new.definitions if d.ref.group == kinds.INSTRUCTIONS]
    )


async def _with_stored_versions(session: Session, older: Manifest, newer: Manifest) -> tuple[Manifest, tuple[str, ...]]:
    """A CRD cannot go back past a version that its objects are stored in, so it stays as it is."""
    current = {d.ref: d for d in newer.definitions if d.ref.group_kind == kinds.CRD}
    changing = [d for d in older.definitions if d.ref in current and d.body != current[d.ref].body]
    lives = await session.together(session.client.get(CRDS, "", d.ref.name) for d in changing)
    held = {}
    for definition, live in zip(changing, lives, strict=True):
        known = {version.get("name") for version in mappings_at(definition.body, "spec", "versions")}
        if lacking := set(dig(live, "status", "storedVersions") or ()) - known:
            held[definition.ref] = f"{definition.ref} stays at its newer form: objects are stored as {min(lacking)}"
    return Manifest(current[d.ref] if d.ref in held else d for d in older.definitions), tuple(held.values())
