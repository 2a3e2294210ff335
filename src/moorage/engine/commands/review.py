"""`plan --out` and `apply --plan`: saving what was reviewed, and holding a run to it."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from moorage.engine.commands.inputs import renderings
from moorage.engine.commands.plan import Planned, Proposal, project_result
from moorage.engine.commands.records import Recorded
from moorage.engine.commands.request import File
from moorage.engine.context import Context, naming
from moorage.engine.plan.outcomes import is_unchecked
from moorage.engine.plan.renderings import common_definitions
from moorage.engine.plan.review import Digests, differing
from moorage.engine.plan.saved import Marks, Order, SavedPlan, SavedRelease, Witness, decode, encode
from moorage.engine.ssa.ownership import uid_of
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from moorage.kube.retry import unless_forbidden
from moorage.manifest.chart import renewed_places
from moorage.manifest.definition import Definition
from moorage.release.applyset import parent_name
from moorage.sources.fetch.resolve import resolve
from moorage.sources.limits import MAX_BYTES, too_large
from moorage.sources.project.model import Project
from moorage.sources.project.selection import Selection
from moorage.sources.render.fingerprint import fingerprint
from moorage.tasks import all_of

MOST_DIFFERENCES = 20
_WITNESSES = {resource.kind: resource for resource in (SECRETS, CONFIG_MAPS, SERVICE_ACCOUNTS, NAMESPACES)}
_Compare = Callable[[SavedRelease, SavedRelease, Digests], list[str]]


class StalePlanError(InputError):
    """What would be applied is not what was reviewed."""


class Review:
    """What the user has agreed to, in a saved plan or when asked. Every plan that a run makes is held to it."""

    def __init__(self, project: Project, file: File | None, confirm: Callable[[Any], bool] | None) -> None:
        self._file, self._confirm = file, confirm
        self._saved = None if file is None else _read(file)
        self._plans: dict[tuple[str, bool], Planned] = {}  # the latest for each cluster, and for its pruning
        self._agreed: set[object] = set()
        self._turn = asyncio.Lock()
        if self._saved and project.env != self._saved.env:
            was, now = (f"environment {each}" if each else "no environment" for each in (self._saved.env, project.env))
            self._refuse([f"it was made for {was}, and this run is for {now}"])

    def narrowed(self, project: Project) -> Project:
        """Return the project with the saved plan's selection, unless it has a selection of its own."""
        if not (saved := self._saved) or project.selection or project.standalone:
            return project
        return replace(project, selection=Selection(saved.names, saved.labels, saved.with_needs))

    async def approve(self, plans: Sequence[Planned], *, always_asks: bool = False) -> None:
        """Raise unless the plans for all clusters are as they were saved, and the user agrees to them."""
        self._plans = {_key(each): each for each in plans}
        if self._saved:
            await self._compare(plans, self._saved.releases, _differences)
        await self._ask(always_asks)

    async def approve_again(self, planned: Planned, *, is_later_round: bool) -> None:
        """Approve a cluster's plans after it was planned again, or the plans of the releases that it held back."""
        self._plans[key := _key(planned)] = planned
        if self._saved:
            names = {each.release[1:] for each in planned.chosen}
            here = (each for each in self._saved.releases if (each.context, each.pruned) == key)
            saved = [each for each in here if (each.namespace, each.name) in names or not is_later_round]
            follows_writes = is_later_round or planned.destination.is_pruning
            await self._compare([planned], saved, _unreviewed_deletions if follows_writes else _differences)
        await self._ask()

    async def _ask(self, always: bool = False) -> None:
        """A later plan is asked about only if it writes something else."""
        if not self._confirm:
            return
        plans = list(self._plans.values())
        question = project_result("plan", plans, [each.summaries for each in plans])
        writes: set[object] = {(each.context, each.release) for each in question.releases if each.pruned}
        writes |= {
            (each.context, each.release, outcome.ref, outcome.action, repr(outcome.changes))
            for each in question.releases
            for outcome in each.objects
            if each.changed and outcome.action and outcome.action.writes
        }
        async with self._turn:
            if always or not writes <= self._agreed:
                with plans[0].destination.context.clock.stopped():
                    if not await asyncio.to_thread(self._confirm, question):
                        raise InputError("cancelled" if self._agreed else "cancelled; nothing was changed")
                self._agreed |= writes

    async def _compare(self, plans: Sequence[Planned], releases: Sequence[SavedRelease], compare: _Compare) -> None:
        assert self._saved
        saved = {(each.context, each.namespace, each.name): each for each in releases}
        now = {(p.destination.place, *each.release[1:]): (p, each) for p in plans for each in p.chosen}
        pruned = {key for key, (planned, _) in now.items() if planned.destination.is_pruning}
        saved_pruned = {key for key, each in saved.items() if each.pruned}
        self._refuse(
            [
                f"{_named(*key)} was to be deleted by --prune-releases, and is not now"
                for key in sorted(saved_pruned - pruned)
            ]
            + [f"{_named(*key)} would be deleted, which was not reviewed" for key in sorted(pruned - saved_pruned)]
        )
        self._refuse(
            [f"{_named(*key)} was reviewed, and is not in this run" for key in saved if key not in now]
            + [f"{_named(*key)} was not reviewed" for key in now if key not in saved]
        )
        found = await all_of(_compared(saved[key], self._saved.salt, *now[key], compare) for key in now)
        self._refuse([f"{_named(*key)}: {line}" for key, lines in zip(now, found, strict=True) for line in lines])

    def _refuse(self, differences: Sequence[str]) -> None:
        if differences:
            heading = f"this is not the plan that was saved in {self._file}; plan and review again"
            raise StalePlanError(f"{heading}\n" + first_few(differences, MOST_DIFFERENCES, "\n"))


async def save(file: File, project: Project, plans: Sequence[Planned]) -> None:
    salt = secrets.token_hex(16)

    async def saved(planned: Planned, context: Context) -> SavedRelease:
        async with planned.destination.slots, context.in_time():
            with naming(context):
                witness, uid = await _find_witness(context)
                return (await _as_saved(planned, context, witness, salt + uid))[0]

    releases = await all_of(saved(planned, each) for planned in plans for each in planned.chosen)
    names, labels, with_needs = project.selection.names, project.selection.labels, project.selection.with_needs
    plan = SavedPlan(project.env, salt, tuple(releases), tuple(names), tuple(labels), with_needs)
    try:
        Path(file).write_bytes(encode(plan))
    except OSError as error:
        raise InputError(f"cannot write the plan to {file}: {error.strerror}") from None


def _read(file: File) -> SavedPlan:
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the plan {file}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(file)!r} is not a path") from None
    if len(data) > MAX_BYTES:
        raise too_large(f"the plan {file}", MAX_BYTES)
    return decode(data, str(file))


async def _compared(saved: SavedRelease, salt: str, planned: Planned, context: Context, compare: _Compare) -> list[str]:
    async with planned.destination.slots, context.in_time():
        now, digests = await _as_saved(planned, context, saved.witness, salt + await _uid(context, saved.witness))
    if now.proof == saved.proof:
        return compare(saved, now, digests)
    kind, *place = saved.witness
    return [
        f"the cluster at {now.server} is not the one that was planned at {saved.server}, "
        f"or {kind} {'/'.join(filter(None, place))} has been deleted since"
    ]


def _differences(saved: SavedRelease, now: SavedRelease, digests: Digests) -> list[str]:
    order = saved.order.differences(now.order) if saved.order and now.order else []
    inputs = differing(saved.inputs, now.inputs)
    return [*order, *digests.differences(saved.objects), *(f"{name} differ" for name in inputs)]


def _unreviewed_deletions(saved: SavedRelease, now: SavedRelease, _: Digests) -> list[str]:
    """List a held release's deletions that were not reviewed. It may still write what its `lookup` now finds."""
    doomed = ((saved.objects.get(key), each) for key, each in now.objects.items() if each.deleted is not None)
    unreviewed = (each for old, each in doomed if not old or (old.action, old.deleted) != (each.action, each.deleted))
    return [f"{each.name} would be deleted, which the plan did not know" for each in unreviewed]


async def _as_saved(planned: Planned, context: Context, witness: Witness, key: str) -> tuple[SavedRelease, Digests]:
    """Return a release's plan in its saved form. If it cannot be rendered yet, its sources stand for its objects."""
    destination, name = planned.destination, context.name
    if proposal := next((each for each in planned.proposals if each.context.release == context.release), None):
        digests = await _digests(planned, proposal, key)
        inputs = _inputs(digests, proposal)
    else:
        digests = Digests(key.encode(), context.redactor.text, None, [], ())
        snapshot = await asyncio.to_thread(resolve, destination.releases[name].sources, context.fetcher)
        if not (files := await asyncio.to_thread(fingerprint, snapshot)):
            raise InputError("its objects are not known yet, so its plan cannot be saved; first apply what it needs")
        options = context.options
        settings = options.config, options.ignore_paths, options.health_rules, options.roll_on_config
        inputs = digests.marks("inputs", [("the sources or settings", [files, settings])])
    after = sorted(each for stage in destination.project.stages[: destination.stage] for each in stage)
    needs = {*destination.releases[name].needs} & {each.name for each in planned.chosen}
    saved = SavedRelease(destination.place, *context.release, witness, digests.digest(), inputs, digests.objects)
    order = Order(tuple(after), tuple(sorted(needs)))
    return msgspec.structs.replace(saved, order=order, pruned=destination.is_pruning), digests


def _key(planned: Planned) -> tuple[str, bool]:
    return planned.destination.place, planned.destination.is_pruning


def _named(place: str, namespace: str, name: str) -> str:
    return f"release {namespace}/{name} on {place}" if place else f"release {namespace}/{name}"


async def _digests(planned: Planned, proposal: Proposal, key: str) -> Digests:
    context, plan, record, summary, read = proposal
    rendered: list[list[Definition]] = [[]]
    if not planned.destination.is_pruning:  # a pruned release has no sources, and its deletions say all
        rendered = await renderings(planned.destination, Recorded(context, record), read, is_new=bool(plan.operation))
    unchecked = {o.ref for o in summary.objects if any(map(is_unchecked, o.notes))}
    return Digests(key.encode(), context.redactor.text, plan, list(common_definitions(rendered)), unchecked)


def _inputs(digests: Digests, proposal: Proposal) -> Marks:
    """Digest the inputs too, since the objects' digests miss a value that shares a field with a generated one."""
    inputs, values = proposal.read.whole, dict[str, list[str]]()
    generates = any(each.generated for each in digests.definitions)
    for chart in inputs.manifest.charts:
        values.setdefault(f"the files or values of chart {chart.name}", []).append(chart.inputs)
        if generates:
            values.setdefault(f"the objects that chart {chart.name} looks up", []).append(chart.found)
    if proposal.plan.operation and (renewed := renewed_places(inputs.manifest.charts)):
        values["the Secrets that get new generated values"] = [f"{each.secret} {each.key}" for each in renewed]
    settings = "the ignored paths, health rules or roll-on-config", inputs.settings
    return digests.marks("inputs", [*values.items(), settings])


async def _find_witness(context: Context) -> tuple[Witness, str]:
    for witness in _witnesses(context):
        if uid := await unless_forbidden(_uid(context, witness), ""):
            return witness, uid
    raise ClusterError(
        "cannot save the plan for a new release: it is tied to the cluster by an object's UID, and this account may "
        f"read none that will do; let it get ConfigMap kube-root-ca.crt in {context.release.namespace} or kube-system"
    )


def _witnesses(context: Context) -> Iterator[Witness]:
    """Yield the objects whose UID can key the digests, nearest first, as the account that applies must read it too."""
    _, home, name = context.release
    yield Witness(SECRETS.kind, home, parent_name(name))
    for namespace in home, "kube-system":
        yield Witness(CONFIG_MAPS.kind, namespace, "kube-root-ca.crt")
        yield Witness(SERVICE_ACCOUNTS.kind, namespace, "default")
        yield Witness(NAMESPACES.kind, "", namespace)


async def _uid(context: Context, witness: Witness) -> str:
    """Return the object's UID, or "" if there is no such object."""
    resource = _WITNESSES.get(witness.kind)
    live = resource and await context.client.get(resource, witness.namespace, witness.name, metadata_only=True)
    return uid_of(live) if live else ""
