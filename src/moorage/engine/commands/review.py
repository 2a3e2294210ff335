"""`plan --out` and `apply --plan`: saving what was reviewed, and holding a run to it."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from moorage.engine.commands.inputs import renderings
from moorage.engine.commands.plan import Planned, Proposal, project_result
from moorage.engine.commands.records import Recorded
from moorage.engine.commands.request import File
from moorage.engine.context import Context, naming
from moorage.engine.plan.outcomes import UNCHECKED
from moorage.engine.plan.review import Digests, differing
from moorage.engine.plan.saved import Marks, Order, SavedPlan, SavedRelease, Witness, decode, encode
from moorage.engine.plan.steady import steady
from moorage.engine.ssa.ownership import uid_of
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from moorage.kube.retry import unless_forbidden
from moorage.release.applyset import parent_name
from moorage.sources.limits import MAX_BYTES, too_large
from moorage.sources.project.model import Project
from moorage.tasks import all_of

MOST_DIFFERENCES = 20
_WITNESSES = {resource.kind: resource for resource in (SECRETS, CONFIG_MAPS, SERVICE_ACCOUNTS, NAMESPACES)}


class StalePlanError(InputError):
    """What would be applied is not what was reviewed."""


class Review:
    """What the user has agreed to, in a saved plan or when asked. Every plan that a run makes is held to it."""

    def __init__(self, project: Project, file: File | None, confirm: Callable[[Any], bool] | None) -> None:
        self._file, self._confirm = file, confirm
        self._saved = None if file is None else _read(file)
        self._plans: dict[str, Planned] = {}  # the latest for each cluster
        self._agreed: set[object] = set()
        self._turn = asyncio.Lock()
        if self._saved and project.env != self._saved.env:
            was, now = (f"environment {each}" if each else "no environment" for each in (self._saved.env, project.env))
            self._refuse([f"it was made for {was}, and this run is for {now}"])

    async def approve(self, plans: Sequence[Planned]) -> None:
        """Raise unless the plans for all clusters are as they were saved, and the user agrees to them."""
        self._plans = {each.destination.place: each for each in plans}
        if self._saved:
            await self._compare(plans, self._saved.releases, self._saved.salt)
        await self._ask()

    async def approve_again(self, planned: Planned) -> None:
        """The same for a cluster that had to be planned again."""
        self._plans[place := planned.destination.place] = planned
        if self._saved:
            await self._compare([planned], [r for r in self._saved.releases if r.context == place], self._saved.salt)
        await self._ask()

    async def _ask(self) -> None:
        """A later plan is asked about only if it writes something else."""
        if not self._confirm:
            return
        plans = list(self._plans.values())
        question = project_result("plan", plans, [each.summaries for each in plans])
        writes = {
            (each.context, each.release, outcome.ref, outcome.action, repr(outcome.changes))
            for each in question.releases
            for outcome in each.objects
            if each.changed and outcome.action and outcome.action.writes
        }
        async with self._turn:
            if not writes <= self._agreed:
                with plans[0].destination.context.clock.stopped():
                    if not await asyncio.to_thread(self._confirm, question):
                        raise InputError("cancelled; nothing was changed")
                self._agreed |= writes

    async def _compare(self, plans: Sequence[Planned], releases: Sequence[SavedRelease], salt: str) -> None:
        saved = {(each.context, each.namespace, each.name): each for each in releases}
        now = {(p.destination.place, *each.context.release[1:]): (p, each) for p in plans for each in p.proposals}
        self._refuse(
            [f"{_named(*key)} was reviewed, and is not in this run" for key in saved if key not in now]
            + [f"{_named(*key)} was not reviewed" for key in now if key not in saved]
        )
        found = await all_of(_differences(saved[key], salt, *now[key]) for key in now)
        self._refuse([f"{_named(*key)}: {line}" for key, lines in zip(now, found, strict=True) for line in lines])

    def _refuse(self, differences: Sequence[str]) -> None:
        if differences:
            heading = f"this is not the plan that was saved in {self._file}; plan and review again"
            raise StalePlanError(f"{heading}\n{first_few(differences, MOST_DIFFERENCES, chr(10))}")


async def save(file: File, project: Project, plans: Sequence[Planned]) -> None:
    salt = secrets.token_hex(16)

    async def saved(planned: Planned, proposal: Proposal) -> SavedRelease:
        destination, context = planned.destination, proposal.context
        async with destination.slots, context.in_time():
            with naming(context):
                witness, uid = await _find_witness(context)
                digests = await _digests(planned, proposal, salt + uid)
        inputs, order = _inputs(digests, proposal), _order(planned, proposal)
        return SavedRelease(
            destination.place, *context.release, witness, digests.digest(), inputs, digests.objects, order
        )

    releases = await all_of(saved(planned, each) for planned in plans for each in planned.proposals)
    try:
        Path(file).write_bytes(encode(SavedPlan(project.env, salt, tuple(releases))))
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


async def _differences(saved: SavedRelease, salt: str, planned: Planned, proposal: Proposal) -> list[str]:
    context, (kind, *place) = proposal.context, saved.witness
    async with planned.destination.slots, context.in_time():
        digests = await _digests(planned, proposal, salt + await _uid(context, saved.witness))
    if digests.digest() != saved.proof:
        witness = f"{kind} {'/'.join(filter(None, place))}"
        return [
            f"the cluster at {context.release.server} is not the one that was planned at {saved.server}, "
            f"or {witness} has been deleted since"
        ]
    inputs = differing(saved.inputs, _inputs(digests, proposal))
    order = saved.order.differences(_order(planned, proposal)) if saved.order else []
    return [*order, *digests.differences(saved.objects), *(f"{name} differ" for name in inputs)]


def _named(place: str, namespace: str, name: str) -> str:
    return f"release {namespace}/{name} on {place}" if place else f"release {namespace}/{name}"


def _order(planned: Planned, proposal: Proposal) -> Order:
    stages = planned.destination.project.stages
    after = sorted(context for stage in stages[: planned.destination.stage] for context in stage)
    return Order(tuple(after), tuple(sorted(proposal.plan.needs)))


async def _digests(planned: Planned, proposal: Proposal, key: str) -> Digests:
    context, plan, record, summary, read = proposal
    rendered = await renderings(planned.destination, Recorded(context, record), read, is_new=bool(plan.operation))
    unchecked = {o.ref for o in summary.objects if any(note.startswith(UNCHECKED) for note in o.notes)}
    return Digests(key.encode(), context.redactor.text, plan, list(steady(rendered)), unchecked)


def _inputs(digests: Digests, proposal: Proposal) -> Marks:
    """A value may share a field with a generated one, where the objects' digests cannot see it."""
    inputs, values = proposal.read.whole, dict[str, list[str]]()
    generates = any(each.generated for each in digests.definitions)
    for chart in inputs.manifest.charts:
        values.setdefault(f"the files or values of chart {chart.name}", []).append(chart.inputs)
        if generates:
            values.setdefault(f"the objects that chart {chart.name} looks up", []).append(chart.found)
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
    """Objects whose UID can key the digests. The account that applies has to read it too, so the nearest is first."""
    _, home, name = context.release
    yield Witness(SECRETS.kind, home, parent_name(name))
    for namespace in home, "kube-system":
        yield Witness(CONFIG_MAPS.kind, namespace, "kube-root-ca.crt")
        yield Witness(SERVICE_ACCOUNTS.kind, namespace, "default")
        yield Witness(NAMESPACES.kind, "", namespace)


async def _uid(context: Context, witness: Witness) -> str:
    """The object's UID, which is empty if there is no such object."""
    resource = _WITNESSES.get(witness.kind)
    live = resource and await context.client.get(resource, witness.namespace, witness.name, metadata_only=True)
    return uid_of(live) if live else ""
