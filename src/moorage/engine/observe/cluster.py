"""Observing all that the planner needs: first the lists, then dry-runs of what they leave in doubt."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec.structs import replace

from moorage.engine.context import Context
from moorage.engine.observe.contents import ContentsReader
from moorage.engine.observe.controllers import try_for_controller
from moorage.engine.observe.dependants import read_dependants
from moorage.engine.observe.dryrun import DryRunner, try_create
from moorage.engine.observe.history import read_content, read_revision
from moorage.engine.observe.live import LiveReader
from moorage.engine.plan.deletions import selected
from moorage.engine.plan.desired import DesiredState
from moorage.engine.plan.observed import Contents, Dependants, DryRun, LiveObjects, Observed
from moorage.engine.plan.steps import creates_to_check, evident_steps
from moorage.engine.ssa.additions import may_have_additions
from moorage.engine.ssa.ignored import without_placeholders
from moorage.engine.ssa.managers import MANAGER, stamp
from moorage.engine.ssa.ownership import is_terminating
from moorage.engine.ssa.request import Desired
from moorage.errors import ClusterError, InputError, MoorageError
from moorage.graph.bundle import Bundle
from moorage.kube.discovery import Resource
from moorage.kube.refusals import Cause, Refusal, classify
from moorage.kube.resources import CRDS, NAMESPACES, STORAGE_CLASSES
from moorage.kube.retry import unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.chart import generated_places
from moorage.manifest.crds import drop_nulls
from moorage.manifest.definition import GroupKind, Json, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.ordering import HELM_HOOK
from moorage.messages import Message
from moorage.release.record import DamagedRecordError, Member


async def read_crds(context: Context, resources: Collection[Resource]) -> dict[GroupKind, Json]:
    reads = (context.client.get(CRDS, "", f"{resource.plural}.{resource.group}") for resource in resources)
    crds = await context.tasks.gather(unless_forbidden(read, None) for read in reads)
    return {resource.group_kind: crd for resource, crd in zip(resources, crds, strict=True) if crd}


class Subject(NamedTuple):
    context: Context
    state: DesiredState

    @property
    def chosen(self) -> dict[Ref, Desired]:
        return {ref: desired for objects in self.state.chosen.values() for ref, desired in objects.items()}


async def observe(subjects: Sequence[Subject], reader: LiveReader, others: Mapping[Ref, Member]) -> list[Observed]:
    """Observe the cluster for the run's releases. `others` holds the members of the releases that it leaves alone."""
    context, states = subjects[0].context, [each.state for each in subjects]
    tasks, chosen = context.tasks, [desired for each in subjects for desired in each.chosen.values()]
    lazy_classes = tasks.spawn(_lazy_classes(reader, chosen))
    has_content = tasks.spawn(tasks.gather(_has_content(*each) for each in subjects))
    homes = tasks.spawn(tasks.gather(_own_namespace(*each) for each in subjects))
    wanted = [*(desired.member for desired in chosen), *(member for state in states for member in _to_read(state))]
    live = await reader.read(wanted, may_be_labelled=any(state.record.inventory for state in states))
    missing = {d.ref.name for d in chosen if d.ref.group_kind == kinds.NAMESPACE and d.ref not in live.found}
    missing |= {state.release.namespace for state, home in zip(states, await homes, strict=True) if home != "present"}

    going = [[m for m in selected(state, live) if m.ref in live.found and state.verb != "orphan"] for state in states]
    doomed = {m.ref for s, some in zip(states, going, strict=True) for m in some if m.ref not in s.project.share.moving}
    context.redactor.learn(live.found[ref] for ref in doomed)
    fields: set[object] = set()  # shared, so that no release repeats another's check of the same fields
    trials = (_dry_runs(*each, live, missing, some, doomed, fields) for each, some in zip(subjects, going, strict=True))
    trying = tasks.spawn(tasks.gather(trials))
    previous = tasks.spawn(
        tasks.gather(_previous(*each, len(some)) for each, some in zip(subjects, going, strict=True))
    )
    members = {**others, **{ref: member for state in states for ref, member in state.record.inventory.items()}}
    dependants, contents = await _reach_of(context, states[0], members, doomed, reader)
    own = zip(await trying, await previous, await homes, await has_content, strict=True)
    lazy = await lazy_classes
    return [
        Observed(live, dry_runs, refusals, dependants, contents, bundle, lazy, home, missing, is_stored)
        for (dry_runs, refusals), bundle, home, is_stored in own
    ]


async def _dry_runs(
    context: Context,
    state: DesiredState,
    live: LiveObjects,
    missing: Set[str],
    going: list[Member],
    doomed: Set[Ref],
    fields: set[object],
) -> tuple[dict[Ref, DryRun], dict[Ref, Refusal]]:
    """Return the dry-runs of the updates that are in doubt, and the refusals of creates and deletes."""
    tasks, chosen = context.tasks, Subject(context, state).chosen
    evident = evident_steps(state, chosen, live)
    in_doubt = [ref for ref, step in evident.items() if not step]
    runner = DryRunner(context, state.record.inventory, doomed, state.inputs.rollback_to is not None)
    creates = list(creates_to_check(state, (evident[ref] for ref in state.main), in_doubt, fields))
    if state.project.control:
        deletes, updates = [], [try_for_controller(context, state, chosen[ref], live.found[ref]) for ref in in_doubt]
    else:
        deletes = [member for member in going if state.verb == "plan" and member.ref in doomed]
        updates = list(map(runner.update, await _with_earlier(context, state, [chosen[r] for r in in_doubt], live)))
    updating = tasks.spawn(tasks.gather(updates))
    checks = [*(_check_create(context, each, live, missing) for each in creates), *map(runner.delete, deletes)]
    refs = [each.node for each in creates] + [each.ref for each in deletes]
    refusals = zip(refs, await tasks.gather(checks), strict=True)
    return dict(zip(in_doubt, await updating, strict=True)), {ref: refusal for ref, refusal in refusals if refusal}


def _to_read(state: DesiredState) -> Iterable[Member]:
    """Yield the dropped members, marked to be read whole unless a definition at hand says enough about them."""
    for member in state.dropped:
        is_known = member.ref in state.bundle.policies or state.verb == "orphan"
        yield replace(member, has_status=not is_known or member.ref.group_kind == kinds.STATEFUL_SET)


async def _check_create(context: Context, desired: Desired, live: LiveObjects, missing: Set[str]) -> Refusal | None:
    """Dry-run a create. In a namespace that is still missing, only a refusal of a malformed object counts."""
    try:
        old = live.found.get(desired.ref) and await context.client.get(desired.resource, *desired.ref[2:])
        await try_create(context, desired, old)
    except ClusterError as error:
        refusal = classify(error)
        return refusal if desired.ref.namespace not in missing or refusal.cause is Cause.MALFORMED else None
    return None


async def _reach_of(
    context: Context, state: DesiredState, members: Mapping[Ref, Member], doomed: Set[Ref], reader: LiveReader
) -> tuple[Dependants, Mapping[Ref, Contents]]:
    """Read what the deletions would take with them. An unreviewed delete skips this, as the deleter reads it again."""
    if not doomed or state.project.control or (state.is_delete and not state.inputs.is_previewed):
        return Dependants(), {}
    containers, contents = [ref for ref in doomed if ref.group_kind in kinds.CONTAINERS], ContentsReader(context)
    looking = context.tasks.spawn(context.tasks.gather(contents.read(ref, members, doomed) for ref in containers))
    try:
        dependants = await read_dependants(context, members, doomed, reader)
    except ClusterError:
        dependants = Dependants()
    return dependants, dict(zip(containers, await looking, strict=True))


async def _previous(context: Context, state: DesiredState, going: int) -> Bundle | None:
    """Return the definitions of the revision that is being replaced, which give the order of a prune."""
    if state.is_delete or not state.record.latest or going < 2:
        return None
    try:
        inputs = await read_revision(context, state.record, state.record.latest)
        return inputs.expand(context.mapper.discovery, state.release.namespace)
    except MoorageError as error:
        text = f"pruning in the order that the live objects imply, since {error}"
        context.events.warn(Message(text, "unreadable-revision"))
        return None


async def _with_earlier(
    context: Context, state: DesiredState, objects: list[Desired], live: LiveObjects
) -> list[Desired]:
    """Give edited or restored objects their earlier definitions, which alone show all the fields that are dropped."""
    record = state.record
    found: dict[Ref, list[Json]] = {
        each.ref: []
        for each in objects
        if (member := record.inventory.get(each.ref))
        and not member.digest.startswith(each.digest)
        and (member.stamp != stamp(now := live.found.get(each.ref, {}), MANAGER) or may_have_additions(now))
    }
    for revision in {r.digest: r for r in (record.last_good(), record.latest) if r and found}.values():
        try:
            inputs = await read_revision(context, record, revision)
            for definition in inputs.expand(context.mapper.discovery, state.release.namespace).definitions:
                if definition.ref in found:
                    found[definition.ref].append(drop_nulls(without_placeholders(definition), None))
        except (DamagedRecordError, InputError) as error:
            text = f"a dropped field that someone has edited may stay, since {error}"
            context.events.warn(Message(text, "unreadable-revision"))
    return [replace(each, earlier=tuple(found.get(each.ref, ()))) for each in objects]


async def _has_content(context: Context, state: DesiredState) -> bool:
    """Whether the record holds these definitions. Their digest leaves out test hooks, charts and the fingerprint."""
    record, wanted, fingerprint = state.record, state.inputs.manifest, state.inputs.fingerprint
    has_more = bool(wanted.charts or wanted.decrypted or state.bundle.tests)
    if state.verb != "apply" or not record.latest or (state.operation and (has_more or fingerprint)):
        return False
    with suppress(DamagedRecordError):
        if fingerprint and (await read_content(context, record, record.latest)).fingerprint == fingerprint:
            return True
    if not ((blob := record.contents.get(state.digest)) and await context.store.is_intact(blob)):
        return False
    if not has_more:
        return True
    stored = (await read_revision(context, record, record.latest)).manifest
    is_same_chart = {each.inputs for each in stored.charts} <= {each.inputs for each in wanted.charts}
    if generated_places(wanted.charts) and not generated_places(stored.charts):
        return False
    is_traced = (await read_content(context, record, record.latest)).derived is not None
    hides_all = wanted.decrypted <= stored.decrypted and (is_traced or not wanted.derived)
    return is_same_chart and hides_all and _test_hooks(stored) == _test_hooks(wanted)


def _test_hooks(manifest: Manifest) -> list[Json]:
    return [each.body for each in manifest.definitions if "test" in str(each.annotations.get(HELM_HOOK))]


async def _own_namespace(context: Context, state: DesiredState) -> Literal["present", "missing", "terminating"]:
    if state.record.version or state.verb not in ("apply", "plan"):
        return "present"
    live = await unless_forbidden(
        context.client.get(NAMESPACES, "", state.release.namespace, metadata_only=True), Json()
    )
    return "missing" if live is None else "terminating" if is_terminating(live) else "present"


async def _lazy_classes(reader: LiveReader, objects: Collection[Desired]) -> frozenset[str] | None:
    """Return the StorageClasses that bind a claim only once a pod uses it, or None if they cannot be listed.

    With None, no claim is waited for, since waiting for a claim that nothing will bind is the worse mistake.
    """
    if not any(desired.ref.group_kind == kinds.CLAIM for desired in objects):
        return frozenset()
    if (live := await reader.storage_classes()) is None:
        return None
    classes = [*live, *(desired.body for desired in objects if desired.ref.group_kind == STORAGE_CLASSES.group_kind)]
    return frozenset(c["metadata"]["name"] for c in classes if c.get("volumeBindingMode") == "WaitForFirstConsumer")
