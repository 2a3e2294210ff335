"""What a command asks for: the definitions from the sources or from a revision, configured and ready to plan."""

import asyncio
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.records import Recorded, Records
from moorage.engine.commands.rendering import MOST_RENDERINGS, Rendering
from moorage.engine.commands.request import FlowRun, Request
from moorage.engine.commands.values_from import with_live_values
from moorage.engine.context import Context, naming
from moorage.engine.observe.generated import read_earlier
from moorage.engine.observe.history import read_revision
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.resources import scopes
from moorage.errors import InputError, MoorageError, NoSuchReleaseError, causes_of, first_few
from moorage.graph.scale import scale
from moorage.kube.resources import CRDS
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, dig, mappings_at
from moorage.manifest.derived import spelled
from moorage.manifest.manifest import Manifest
from moorage.manifest.rollback import with_todays_values
from moorage.manifest.scope import placed
from moorage.messages import as_message
from moorage.release.record import DamagedRecordError, Record, Settings
from moorage.release.revision import Revision
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.model import ProjectRelease
from moorage.sources.render.capabilities import Capabilities
from moorage.tasks import all_of


class Read(NamedTuple):
    """What was read for one release."""

    inputs: Inputs  # what the release is to hold after the command
    whole: Inputs  # the inputs before -t or -l narrowed them
    crds: Sequence[Json] = ()  # the other releases' CRDs, which this release's charts saw as if they were installed


async def read_inputs(
    destination: Destination, request: Request, records: Records
) -> tuple[dict[str, Read], dict[str, MoorageError]]:
    """Read the chosen releases' inputs from their sources, or from their records, leaving out any that has none.

    Some errors are returned rather than raised. A chart may fail until its `lookup` finds what a needed release makes.
    A command that only reads goes on without a repository's unreadable releases, and the operator without any.
    """

    async def read(name: str) -> Read | None:
        context, record = records.chosen[name]
        async with context.in_time():
            with naming(context):
                if request.recall:
                    try:
                        inputs = await request.recall(context, record)
                    except NoSuchReleaseError:
                        if destination.project.standalone:
                            raise
                        return None
                    found = Read(inputs, inputs)
                elif request.verb == "status":
                    return rendered[name]
                else:
                    found = rendered[name]._replace(inputs=await _narrowed(context, record, rendered[name].whole))
                return found._replace(inputs=_scaled(found.inputs, request.flow)) if request.flow else found

    async def read_or_note(name: str) -> Read | None:
        try:
            return await read(name)
        except MoorageError as error:
            if not request.isolates:
                raise
            errors[name] = error
            return None

    releases = {} if request.recall else {name: destination.releases[name] for name in records.chosen}
    rendered, errors = await render_together(destination, request, releases, records.chosen)
    may_wait = request.verb in ("apply", "plan")
    asking = {name for name in errors if may_wait and may_be_early(releases[name], records.chosen[name].context)}
    unread = {name for name in errors if request.isolates or (releases[name].controller and not request.writes)}
    refuse(error for name, error in errors.items() if name not in asking | unread)
    names = [name for name in records.chosen if name not in errors]
    found = zip(names, await all_of(map(read_or_note, names)), strict=True)
    return {name: each for name, each in found if each}, errors


def may_be_early(release: ProjectRelease, context: Context) -> bool:
    """Whether the release may have failed to render only because another release has not run yet."""
    return bool(context.looked_up and (release.needs or release.sources.values_from))


def refuse(errors: Iterable[MoorageError]) -> None:
    if found := list(errors):
        refusal = InputError(first_few(list(map(str, found)), 5, "\n"))
        refusal.by_release = causes_of(found)
        raise refusal


async def render_together(
    destination: Destination, request: Request, releases: Mapping[str, ProjectRelease], records: Mapping[str, Recorded]
) -> tuple[dict[str, Read], dict[str, MoorageError]]:
    """Render these releases in parallel, each with the kinds that the others bring."""
    # The operator retries unasked. It keeps what a failed revision's charts generated, so as to stay on that revision.
    resumes = request.operator is not None
    if_deployed = request.verb in ("apply", "plan") and not resumes

    async def render(name: str, crds: Sequence[Json]) -> Read:
        context, record = records[name]
        options = context.options
        paths, rules = tuple(options.ignore_paths), tuple(options.health_rules)
        settings = Settings(paths, options.roll_on_config, rules, options.keep_on_delete)
        async with context.in_time():
            with naming(context):
                # A delete only asks which objects a sibling defines, and may have removed that sibling's Secret.
                source = await source_of(context, releases[name], may_stand_in=request.is_delete)
                inputs = await Rendering(context, source, record, if_deployed=if_deployed, crds=crds).result(settings)
        context.events.warn(*inputs.manifest.warnings)
        inputs = replace(inputs, replicas=record.replicas, leaving=record.leaving, only=options.only, resumes=resumes)
        commits = source.commits if isinstance(source, Snapshot) else ()
        inputs = replace(inputs, empty_sources=inputs.manifest.empty_sources, commits=commits)
        return Read(inputs, inputs, crds)

    async def render_in_turn(name: str) -> Read | MoorageError:
        async with destination.slots:
            try:
                read = await render(name, capabilities.crds_for(name))
            except MoorageError as error:
                if not (isinstance(error, InputError) or request.isolates):
                    raise
                return error
        manifest, served = read.whole.manifest, destination.context.mapper.discovery.api_versions
        capabilities.note(name, manifest.definitions, manifest.charts, served)
        return read

    capabilities, found = Capabilities(list(releases)), dict[str, Read | MoorageError]()
    for batch in capabilities.batches():
        found |= zip(batch, await all_of(map(render_in_turn, batch)), strict=True)
    errors = {name: each for name, each in found.items() if isinstance(each, MoorageError)}
    return {name: each for name, each in found.items() if isinstance(each, Read)}, errors


async def renderings(
    destination: Destination, release: Recorded, read: Read, *, is_new: bool
) -> list[list[Definition]]:
    """Return the plan's definitions and then those of other renderings, which show what the charts generate.

    A plan that makes no new revision reuses the stored values, so it needs no other rendering.
    """
    (context, record), manifests = release, [read.whole.manifest]
    if is_new and read.whole.manifest.charts:
        manifests += await other_renderings(destination, release, read, range(1, MOST_RENDERINGS))
    found, siblings = [], list(map(Definition.of, read.crds))
    for manifest in manifests:
        inputs = await _narrowed(context, record, replace(read.whole, manifest=manifest))
        bundle = inputs.expand(context.mapper.discovery, context.release.namespace, with_tests=True, siblings=siblings)
        instructions = (each for each in inputs.manifest.definitions if each.ref.group == kinds.INSTRUCTIONS)
        found.append([*bundle.definitions, *instructions])
    return found


async def other_renderings(
    destination: Destination, release: Recorded, read: Read, shifts: Iterable[int]
) -> list[Manifest]:
    """Render the release's sources again for each number, with the templates' clocks set back that many times."""
    context, record = release
    source = await source_of(context, destination.releases[context.name])
    again = Rendering(context, source, record, if_deployed=True, crds=read.crds)
    return [await again.with_shifted_clock(each) for each in shifts]


async def source_of(context: Context, release: ProjectRelease, *, may_stand_in: bool = False) -> Manifest | Snapshot:
    """The fetcher reads each file once, so a command's snapshots of a release differ only in their `valuesFrom`."""
    if release.manifest is not None:
        return release.manifest
    snapshot = await asyncio.to_thread(resolve, release.sources, context.fetcher)
    try:
        return await with_live_values(context, release, snapshot) if snapshot.unread else snapshot
    except InputError:
        if may_stand_in:
            return snapshot
        raise


async def _narrowed(context: Context, record: Record, inputs: Inputs) -> Inputs:
    """Return the inputs that the release is to hold after an apply, which may select only some objects."""
    # A chart may be switched off by its values. Otherwise, a lone release of nothing is a mistake in what -f names.
    may_be_empty = (inputs.manifest.charts or context.in_project) and not record.inventory
    if not (inputs.manifest or may_be_empty or context.options.allow_empty):
        raise InputError(
            "the sources hold no objects; check what -f names, or use --allow-empty to prune the whole release"
        )
    if not (inputs.only and record.latest):
        return inputs
    previous = await read_revision(context, record, record.latest)
    manifest = _merged(context, previous.manifest, inputs.manifest, inputs.only)
    held = {each.ref: each.body for each in manifest.definitions}
    left_out = {str(d.ref) for d in inputs.manifest.definitions if held.get(d.ref) != d.body}
    notes = tuple(note for note in inputs.notes if as_message(note).fields.get("object") not in left_out)
    return replace(inputs, manifest=manifest, notes=notes, fingerprint=None)


def _scaled(inputs: Inputs, flow: FlowRun) -> Inputs:
    staying, leaving = scale(inputs.manifest, inputs.replicas, *flow)
    unfinished = (r for r in inputs.leaving if (r.flow, r.name) not in {(s.flow, s.name) for s in staying})
    return replace(inputs, flow=flow.name, replicas=tuple(staying), leaving=(*unfinished, *leaving))


async def recorded(context: Context, record: Record) -> Inputs:
    """Return the inputs of the latest revision."""
    options, inputs = context.options, await read_revision(context, record, numbered(context, record, None))
    paths, rules, stored = tuple(options.ignore_paths), tuple(options.health_rules), inputs.settings
    paths, rules = paths or stored.ignore_paths, rules or stored.health_rules
    settings = msgspec.structs.replace(stored, ignore_paths=paths, health_rules=rules)
    return Inputs(inputs.manifest, settings, record.replicas, only=options.only)


async def earlier(context: Context, record: Record, *, number: int | None) -> Inputs:
    """Return the inputs of a revision to roll back to. Flows keep their replicas, as autoscaled workloads do."""
    latest, only = numbered(context, record, None), context.options.only
    if number is None and latest.result in ("pending", "interrupted"):  # a rollback that was cut short is finished
        number = latest.restores
    revision = record.last_good(before=latest.number) if number is None else numbered(context, record, number)
    if revision is None:
        raise InputError(f"release {context.name} has no earlier good revision; `moorage history` shows them all")
    inputs = await read_revision(context, record, revision)
    try:
        current = (await read_revision(context, record, latest)).manifest
    except DamagedRecordError:
        if only:  # only a selection cannot do without the latest revision
            raise
        current = Manifest()
    manifest, notes = await _with_stored_versions(context, inputs.manifest, current)
    if manifest.charts:
        manifest = await asyncio.to_thread(with_todays_values, manifest, await read_earlier(context, record))
        context.redactor.learn_manifest(manifest)
    if only:
        manifest = _merged(context, current, manifest, only)
    return Inputs(manifest, inputs.settings, record.replicas, record.leaving, notes, only, rollback_to=revision.number)


async def earlier_for_failure(context: Context, record: Record, *, number: int, moved: Container[Ref]) -> Inputs:
    """Return the inputs that undo a failed run, without the objects that have just `moved` to a sibling."""
    inputs = await earlier(context, record, number=number)
    is_namespaced = scopes(context.mapper.discovery, definitions := inputs.manifest.definitions)
    own = [d for d in definitions if placed(d, context.release.namespace, is_namespaced).ref not in moved]
    return inputs if len(own) == len(definitions) else replace(inputs, manifest=inputs.manifest.with_definitions(own))


def numbered(context: Context, record: Record, number: int | None) -> Revision:
    """Return the revision of that number, or the latest if the number is None."""
    if not record.latest:
        raise no_such_release(context)
    kept = {revision.number: revision for revision in record.revisions}
    if number is not None and number not in kept:
        numbers = ", ".join(map(str, kept))
        raise InputError(f"release {context.name} has no revision {number}; its revisions are {numbers}")
    return record.latest if number is None else kept[number]


def no_such_release(context: Context) -> NoSuchReleaseError:
    namespace, name = context.release.namespace, context.name
    hint = (
        "give the release's name before a revision" if name.isdecimal() else "`moorage list -A` shows those there are"
    )
    return NoSuchReleaseError(f"there is no release {name} in namespace {namespace}; {hint}")


def _merged(context: Context, old: Manifest, new: Manifest, only: Callable[[Json], bool]) -> Manifest:
    """Return what the release holds after a partial run: the selected new definitions, and the other old ones."""
    is_namespaced = scopes(context.mapper.discovery, (*old.definitions, *new.definitions))

    def objects(manifest: Manifest) -> list[tuple[Definition, Definition]]:
        """Pair each definition as it was written with its namespaced form, which the selection sees."""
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
        derived=(old.derived or spelled(old.definitions, old.decrypted)) | new.derived,
    )
    mixed = [msgspec.structs.replace(chart, inputs="") for chart in new.charts]  # no one rendering gave its objects
    return Manifest(merged, charts=old.charts if merged == old else mixed)


async def _with_stored_versions(context: Context, older: Manifest, newer: Manifest) -> tuple[Manifest, tuple[str, ...]]:
    """Return `older` with the newer form of each CRD that cannot go back past a stored version, and a note for each."""
    current = {d.ref: d for d in newer.definitions if d.ref.group_kind == kinds.CRD}
    changing = [d for d in older.definitions if d.ref in current and d.body != current[d.ref].body]
    lives = await context.tasks.gather(context.client.get(CRDS, "", d.ref.name) for d in changing)
    held = {}
    for definition, live in zip(changing, lives, strict=True):
        known = {version.get("name") for version in mappings_at(definition.body, "spec", "versions")}
        if lacking := set(dig(live, "status", "storedVersions") or ()) - known:
            held[definition.ref] = f"{definition.ref} stays at its newer form: objects are stored as {min(lacking)}"
    return older.with_definitions(current[d.ref] if d.ref in held else d for d in older.definitions), (*held.values(),)
