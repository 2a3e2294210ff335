"""Planning the releases of a project on one cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from moorage.engine.commands.capabilities import Capabilities, crds_in
from moorage.engine.commands.inputs import SourceInputs
from moorage.engine.commands.plan import Loaded, Proposals, naming, plan_together
from moorage.engine.commands.review import Subject
from moorage.engine.context import Context
from moorage.engine.observe.history import learn_earlier_secrets, read_content, read_record
from moorage.engine.observe.live import LiveReader
from moorage.engine.observe.lookups import server_version
from moorage.engine.observe.project import ProjectLabel, list_labelled
from moorage.engine.options import Options
from moorage.engine.plan.desired import InProject, Inputs, Verb
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.siblings import Claims, Share, Sibling, defined_by
from moorage.errors import ClusterError, InputError, NoSuchReleaseError, first_few
from moorage.graph.bundle import Bundle
from moorage.manifest.definition import Definition, Json
from moorage.manifest.ordering import hook_marker
from moorage.release.applyset import PROJECT, Release
from moorage.release.record import Record
from moorage.sources.project.model import Project, ProjectRelease
from moorage.tasks import all_of

# Reads a release's inputs from its record. Without one, a command reads the sources.
FromRecord = Callable[[Context, Awaitable[Record]], Awaitable[Inputs]]


class Shared(NamedTuple):
    """By all clusters of one command."""

    project: Project
    keywords: Mapping[str, Any]
    slots: asyncio.Semaphore  # for rendering


def options_of(release: ProjectRelease, keywords: Mapping[str, Any]) -> Options:
    """The caller's keywords win over the file's, or add to them. Its namespace is only a default."""
    merged = {**release.options, **keywords, "namespace": release.namespace or keywords.get("namespace")}
    for key in {"ignore_paths", "health_rules"} & release.options.keys() & keywords.keys():
        merged[key] = (*release.options[key], *keywords[key])
    if "config" in release.options and "config" in keywords:
        written, given = release.options["config"], keywords["config"]
        merged["config"] = {name: {**written.get(name, {}), **given.get(name, {})} for name in (*written, *given)}
    try:
        return Options(**merged)
    except InputError as error:
        raise InputError(f"release {release.name}: {error}") from None


class ProjectOnCluster:
    """`place` is its context as the environment names it, if that names any."""

    def __init__(self, shared: Shared, base: Context, releases: Sequence[ProjectRelease], place: str) -> None:
        self.base, self.place, self._shared, selected = base, place, shared, shared.project.selected
        self.chosen = [each.name for each in releases if selected in (None, each.name)]
        self.absent: list[Context] = []  # chosen, but with no record to go by
        self._keywords = {**shared.keywords, "cluster": base.client.cluster}
        self._needs = {each.name: each.needs for each in releases}
        self._contexts = {each.name: self._context(each, is_quiet=each.name not in self.chosen) for each in releases}
        self._sources = {r.name: SourceInputs(self._contexts[r.name], r.sources) for r in releases}

    async def plan(self, verb: Verb, from_record: FromRecord | None = None) -> Proposals:
        tasks, first = self.base.tasks, next(iter(self._contexts.values()), self.base)
        reader, discovering = LiveReader(first), tasks.spawn(self.base.mapper.refresh())
        if not from_record:  # every chart is told it, so it would hold up the first renderings
            tasks.spawn(server_version(self.base))
        readings = {name: tasks.spawn(self._read_record(each, discovering)) for name, each in self._contexts.items()}
        surveying = tasks.spawn(self._survey(verb, readings, reader, discovering))
        whole = {} if from_record else await self._render(self.chosen, readings, if_deployed=verb != "status")
        label, left = await surveying
        if from_record:
            await self._find_selected(left, readings, discovering)
            whole = await self._recall(from_record, readings)
        if not whole:
            return []
        records = {name: await reading for name, reading in readings.items()}
        idle = left | {self._contexts[name].release: record for name, record in records.items() if name not in whole}
        if verb == "delete":
            whole = {name: self._sparing_successors(name, each, records[name], idle) for name, each in whole.items()}
        loaded = await self._load(verb, whole, records)
        shares: Mapping[Release, Share] = {}
        if verb not in ("delete", "orphan"):
            siblings = await self._siblings(verb, whole, loaded, readings)
            shares = await self._settle(verb, [*siblings, *(Sibling(*each, {}) for each in left.items())], reader)
        for name, each in loaded.items():
            needs = tuple(other for other in self._needs.get(name, ()) if other in loaded)
            share = shares.get(each.context.release, Share())
            bundle = replace(
                each.bundle, definitions=tuple(share.overruled.get(d.ref, d) for d in each.bundle.definitions)
            )
            loaded[name] = each._replace(bundle=bundle, project=InProject(name, label.of(each.record), needs, share))
        known = idle | {each.context.release: each.record for each in loaded.values()}
        givers = (release for release, share in shares.items() if share.moving)  # a taker's diff shows their values
        await all_of(learn_earlier_secrets(self._outside(each, is_quiet=True), known[each]) for each in givers)
        self._warn(verb, left, records)
        others = [Guard(release, self.base.options, record.inventory, 0) for release, record in idle.items()]
        contexts = [each.context for each in loaded.values()]
        async with max(contexts, key=lambda context: context.options.timeout).in_time():
            proposals = await plan_together(verb, list(loaded.values()), reader, others)
        return list(zip(contexts, proposals, strict=True))

    def subjects(self, proposals: Proposals) -> Iterator[Subject]:
        return (Subject(self.place, c, proposal, self._sources[c.release.name]) for c, proposal in proposals)

    def _sparing_successors(self, name: str, inputs: Inputs, record: Record, idle: Mapping[Release, Record]) -> Inputs:
        """A renamed release's hooks would uninstall what now runs under the new name."""
        for other, theirs in idle.items() if inputs.hooks else ():
            lines = (theirs.inventory.get(ref) for ref in record.inventory)
            if (name not in self._needs or other.name == name) and any(line and line.moved for line in lines):
                if any("delete" in hook_marker(each.annotations).lower() for each in inputs.manifest.definitions):
                    self._contexts[name].events.warn(
                        f"no hook runs, since its objects have moved to release {other.name}"
                    )
                return replace(inputs, hooks=False)
        return inputs

    def _context(self, release: ProjectRelease, *, is_quiet: bool = False) -> Context:
        keywords = self._keywords | ({"on_event": None} if is_quiet else {})
        return self.base.for_release(release.name, options_of(release, keywords))

    def _outside(self, release: Release, *, is_quiet: bool) -> Context:
        """For a release that the file does not have."""
        entry = ProjectRelease(name=release.name, namespace=release.namespace, sources=self._shared.project.sources)
        return self._context(entry, is_quiet=is_quiet)

    async def _read_record(self, context: Context, discovering: "asyncio.Task[None]") -> Record:
        """A release that the command leaves alone may be one that the account cannot read."""
        async with context.in_time():
            with naming(context), suppress(*() if context.release.name in self.chosen else (ClusterError,)):
                return await read_record(context, discovering)
        return Record()

    async def _survey(
        self,
        verb: Verb,
        readings: Mapping[str, Awaitable[Record]],
        reader: LiveReader,
        discovering: "asyncio.Task[None]",
    ) -> tuple[ProjectLabel, dict[Release, Record]]:
        """The project's label, and the releases that have it though they have left the file."""
        project, releases = self._shared.project, {each.release for each in self._contexts.values()}
        records = {name: await reading for name, reading in readings.items()}
        for name in self.chosen:
            if latest := records[name].latest:  # rather than in each release's turn to be rendered
                self.base.tasks.spawn(read_content(self._contexts[name], records[name], latest))
        if verb not in ("delete", "orphan"):
            reader.prefetch(member for name in self.chosen for member in records[name].inventory.values())
        label = ProjectLabel(project.path.name, project.env, releases, records.values())
        async with self.base.in_time():
            labelled = await list_labelled(self.base, f"{PROJECT}={label.value}", {each.namespace for each in releases})
        left = [each for each in labelled if each not in releases]
        reads = (self._read_record(self._outside(each, is_quiet=True), discovering) for each in left)
        return label, dict(zip(left, await all_of(reads), strict=True))

    async def _find_selected(
        self,
        left: dict[Release, Record],
        readings: dict[str, "asyncio.Task[Record]"],
        discovering: "asyncio.Task[None]",
    ) -> None:
        """A release that has left the file, or is not enabled, can still be named."""
        project, (server, default, _) = self._shared.project, self.base.release
        if self.chosen or not (name := project.selected):
            return
        written = [each.namespace or default for each in project.releases if each.name == name]
        known = [each.namespace for each in left if each.name == name]
        others = [each.release.namespace for each in self._contexts.values()]
        for namespace in dict.fromkeys([default] if self._keywords.get("namespace") else [*written, *known, *others]):
            context = self._outside(release := Release(server, namespace, name), is_quiet=False)
            reading = self.base.tasks.spawn(self._read_record(context, discovering))
            if (await reading).version:
                self.chosen, self._contexts[name], readings[name] = [name], context, reading
                left.pop(release, None)
                return

    async def _recall(self, from_record: FromRecord, readings: Mapping[str, Awaitable[Record]]) -> dict[str, Inputs]:
        async def recall(context: Context) -> Inputs | None:
            async with context.in_time():
                with naming(context), suppress(NoSuchReleaseError):
                    return await from_record(context, readings[context.release.name])
            return None

        found = dict(zip(self.chosen, await all_of(recall(self._contexts[name]) for name in self.chosen), strict=True))
        self.absent = [self._contexts[name] for name, inputs in found.items() if not inputs]
        return {name: inputs for name, inputs in found.items() if inputs}

    async def _render(
        self, names: Sequence[str], readings: Mapping[str, Awaitable[Record]], *, if_deployed: bool
    ) -> dict[str, Inputs]:
        async def render(name: str, crds: Sequence[Json]) -> Inputs:
            async with self._contexts[name].in_time():
                with naming(self._contexts[name]):
                    return await self._sources[name].to_compare(readings[name], if_deployed=if_deployed, crds=crds)

        mapper, slots = self.base.mapper, self._shared.slots
        found = await Capabilities(render, lambda inputs: inputs.manifest, lambda: mapper.discovery, slots).settle(
            names
        )
        if errors := [str(each) for each in found.values() if isinstance(each, InputError)]:
            raise InputError(first_few(errors, 5, "\n"))
        return {name: inputs for name, inputs in found.items() if isinstance(inputs, Inputs)}

    async def _load(self, verb: Verb, whole: Mapping[str, Inputs], records: Mapping[str, Record]) -> dict[str, Loaded]:
        crds = _crds_of(whole)

        async def load(name: str) -> Loaded:
            context, inputs = self._contexts[name], whole[name]
            if verb in ("apply", "plan"):
                with naming(context):
                    inputs = await self._sources[name].narrowed(inputs, records[name])
            return Loaded(context, records[name], inputs, self._expand(name, inputs, crds))

        return dict(zip(whole, await all_of(map(load, whole)), strict=True))

    def _expand(self, name: str, inputs: Inputs, crds: Sequence[Definition]) -> Bundle:
        with naming(context := self._contexts[name]):
            return inputs.expand(context.mapper.discovery, context.release.namespace, siblings=crds)

    async def _siblings(
        self,
        verb: Verb,
        whole: Mapping[str, Inputs],
        loaded: Mapping[str, Loaded],
        readings: Mapping[str, Awaitable[Record]],
    ) -> list[Sibling]:
        """Those in the run, and those whose sources have to be read to tell whether an object moves."""
        siblings, crds = [], _crds_of(whole)
        for name, (context, record, inputs, bundle, _) in loaded.items():
            applied = defined_by(bundle)
            defined = applied if inputs is whole[name] else defined_by(self._expand(name, whole[name], crds))
            siblings.append(Sibling(context.release, record, defined, applied.keys()))
        if verb == "status" or not (idle := {name: await readings[name] for name in readings.keys() - loaded.keys()}):
            return siblings
        [(context, record, _, bundle, _)], own = loaded.values(), siblings[0].defined
        dropped = [ref for ref in record.inventory if ref not in own and ref not in bundle.tests]
        wanted = [ref for ref in own if not (ref in record.inventory and record.inventory[ref].borrowed)]
        holders = {
            name: ref
            for name, other in idle.items()
            for ref in wanted
            if ref in other.inventory and not other.inventory[ref].borrowed
        }
        in_doubt = dict.fromkeys(idle, dropped[0]) if dropped and context.options.prune else holders
        try:
            read = await self._render(sorted(in_doubt), readings, if_deployed=False)
        except InputError as error:
            ref = next(iter(in_doubt.values()))
            raise InputError(
                f"cannot tell whether {ref} moves between releases without their sources: {error}"
            ) from None
        crds += _crds_of(read)
        for name, inputs in read.items():
            siblings.append(
                Sibling(self._contexts[name].release, idle[name], defined_by(self._expand(name, inputs, crds)))
            )
        return siblings

    async def _settle(self, verb: Verb, siblings: Sequence[Sibling], reader: LiveReader) -> Mapping[Release, Share]:
        claims = Claims(siblings)
        if verb != "status":
            claims.refuse_conflicts()
        async with self.base.in_time():
            return claims.settle(await reader.read(claims.to_read()))

    def _warn(self, verb: Verb, left: Mapping[Release, Record], records: Mapping[str, Record]) -> None:
        project, events = self._shared.project, self.base.events
        if project.environments and not project.env:
            names = first_few(list(project.environments), 10)
            events.warn(f"no environment is chosen, so this reads the current context; choose one with -e: {names}")
        disabled = {each.name for each in project.releases if not each.enabled}
        # With -n, the file's own release of the selected name would seem to have left.
        for _, namespace, name in (each for each in left if each.name != project.selected):
            why = "is not enabled" if name in disabled else f"has left {project.path}"
            command = f"moorage delete {name} -n {namespace}" + f" -e {project.env}" * bool(project.env)
            events.warn(f"release {namespace}/{name} {why}, but is still on {events.context}; to remove it: {command}")
        for name in self.chosen if project.selected else ():
            unmet = (other for other in self._needs.get(name, ()) if not records[other].last_good())
            for other in unmet if verb in ("apply", "plan") else ():
                self._contexts[name].events.warn(f"it needs release {other}, which is not deployed")
            users = (other for other, needs in self._needs.items() if name in needs and records[other].version)
            for other in users if verb == "delete" else ():
                self._contexts[name].events.warn(f"release {other} needs it, and stays")


def _crds_of(releases: Mapping[str, Inputs]) -> list[Definition]:
    return [crd for inputs in releases.values() for crd in crds_in(inputs.manifest)]
