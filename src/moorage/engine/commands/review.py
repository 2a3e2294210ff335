"""`plan --out` and `apply --plan`: saving what was reviewed, and holding a run to it."""

import asyncio
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.engine.commands.capabilities import AT_ONCE
from moorage.engine.commands.inputs import SourceInputs
from moorage.engine.commands.plan import Proposal, judged, make_plan, naming
from moorage.engine.context import Context
from moorage.engine.plan.outcomes import UNCHECKED
from moorage.engine.plan.review import Review, differing
from moorage.engine.plan.saved import Marks, SavedPlan, SavedRelease, Witness, decode, encode
from moorage.engine.plan.steady import steady
from moorage.engine.results import Result
from moorage.engine.ssa.ownership import uid_of
from moorage.errors import ClusterError, InputError, first_few
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from moorage.kube.retry import unless_forbidden
from moorage.release.applyset import parent_name
from moorage.tasks import all_of

File = str | os.PathLike[str]

MOST_DIFFERENCES = 20
_WITNESSES = {resource.kind: resource for resource in (SECRETS, CONFIG_MAPS, SERVICE_ACCOUNTS, NAMESPACES)}


class StalePlanError(InputError):
    """What would be applied is not what was reviewed."""


class Subject(NamedTuple):
    """One release's plan on one cluster."""

    place: str  # the context, if the environment names it: otherwise two kubeconfigs may call one cluster differently
    context: Context
    proposal: Proposal
    source: SourceInputs


async def preview_and_save(context: Context, source: SourceInputs, file: File | None) -> Result:
    """A plan that the server would refuse is not saved."""
    proposal = await make_plan(context, "plan", source.to_apply)
    if (result := judged(proposal.summary)).ok and file is not None:
        await save(file, [Subject("", context, proposal, source)])
    return result


async def save(file: File, subjects: Sequence[Subject], env: str = "") -> None:
    salt, slots = secrets.token_hex(16), asyncio.Semaphore(AT_ONCE)

    async def saved(subject: Subject) -> SavedRelease:
        server, namespace, name = subject.context.release
        async with slots, subject.context.in_time():
            with naming(subject.context):
                witness, uid = await _find_witness(subject.context)
                review = await _review(subject, salt + uid)
        inputs = _inputs(review, subject)
        return SavedRelease(subject.place, server, namespace, name, witness, review.digest(), inputs, review.objects)

    plan = SavedPlan(env, salt, tuple(await all_of(map(saved, subjects))))
    try:
        Path(file).write_bytes(encode(plan))
    except OSError as error:
        raise InputError(f"cannot write the plan to {file}: {error.strerror}") from None


class Reviewed:
    """A saved plan, which a run in the environment `env` is held to."""

    def __init__(self, file: File, env: str = "") -> None:
        self._file, self._slots = file, asyncio.Semaphore(AT_ONCE)
        try:
            self._plan = decode(Path(file).read_bytes(), str(file))
        except OSError as error:
            raise InputError(f"cannot read the plan {file}: {error.strerror}") from None
        if env != self._plan.env:
            was, now = (f"environment {each}" if each else "no environment" for each in (self._plan.env, env))
            self._refuse([f"it was made for {was}, and this run is for {now}"])

    async def check(self, subjects: Sequence[Subject], place: str | None = None) -> None:
        """Raise unless these are the plans that were reviewed: all of them, or those for one `place`."""
        saved = {(r.context, r.namespace, r.name): r for r in self._plan.releases if place in (None, r.context)}
        now = {(s.place, s.context.release.namespace, s.context.release.name): s for s in subjects}
        self._refuse(
            [f"{_named(*key)} was reviewed, and is not in this run" for key in saved if key not in now]
            + [f"{_named(*key)} was not reviewed" for key in now if key not in saved]
        )
        found = await all_of(self._differences(saved[key], now[key]) for key in now)
        self._refuse([f"{_named(*key)}: {line}" for key, lines in zip(now, found, strict=True) for line in lines])

    async def _differences(self, saved: SavedRelease, subject: Subject) -> list[str]:
        context, (kind, *place) = subject.context, saved.witness
        async with self._slots, context.in_time():
            review = await _review(subject, self._plan.salt + await _uid(context, saved.witness))
        if review.digest() != saved.proof:
            witness = f"{kind} {'/'.join(filter(None, place))}"
            return [
                f"the cluster at {context.release.server} is not the one that was planned at {saved.server}, "
                f"or {witness} has been deleted since"
            ]
        inputs = differing(saved.inputs, _inputs(review, subject))
        return [*review.differences(saved.objects), *(f"{name} differ" for name in inputs)]

    def _refuse(self, differences: Sequence[str]) -> None:
        if differences:
            heading = f"this is not the plan that was saved in {self._file}; plan and review again"
            raise StalePlanError(f"{heading}\n{first_few(differences, MOST_DIFFERENCES, chr(10))}")


def _named(place: str, namespace: str, name: str) -> str:
    return f"release {namespace}/{name}" + f" on {place}" * bool(place)


async def _review(subject: Subject, key: str) -> Review:
    plan, _, summary = subject.proposal
    definitions = list(steady(await subject.source.renderings(is_new=bool(plan.operation))))
    unchecked = {o.ref for o in summary.objects if any(note.startswith(UNCHECKED) for note in o.notes)}
    return Review(key.encode(), subject.context.redactor.text, plan, definitions, unchecked)


def _inputs(review: Review, subject: Subject) -> Marks:
    """A value may share a field with a generated one, where the objects' digests cannot see it."""
    inputs, values = subject.source.inputs, dict[str, list[str]]()
    generates = any(each.generated for each in review.definitions)
    for chart in inputs.manifest.charts:
        values.setdefault(f"the files or values of chart {chart.name}", []).append(chart.inputs)
        if generates:
            values.setdefault(f"the objects that chart {chart.name} looks up", []).append(chart.found)
    settings = "the ignored paths, health rules or roll-on-config", inputs.settings
    return review.marks("inputs", [*values.items(), settings])


async def _find_witness(context: Context) -> tuple[Witness, str]:
    for witness in _witnesses(context):
        if uid := await unless_forbidden(_uid(context, witness), ""):
            return witness, uid
    raise ClusterError(
        "cannot save the plan for a new release: it is tied to the cluster by an object's UID, and this account may "
        f"read none that will do; let it get ConfigMap kube-root-ca.crt in {context.release.namespace} or kube-system"
    )


def _witnesses(context: Context) -> Iterator[Witness]:
    """The nearest first, since the account that applies has to read it too."""
    _, home, name = context.release
    yield Witness(SECRETS.kind, home, parent_name(name))
    for namespace in home, "kube-system":
        yield Witness(CONFIG_MAPS.kind, namespace, "kube-root-ca.crt")
        yield Witness(SERVICE_ACCOUNTS.kind, namespace, "default")
        yield Witness(NAMESPACES.kind, "", namespace)


async def _uid(context: Context, witness: Witness) -> str:
    """Empty if there is no such object."""
    resource = _WITNESSES.get(witness.kind)
    live = resource and await context.client.get(resource, witness.namespace, witness.name, metadata_only=True)
    return uid_of(live) if live else ""
