"""From an intent to a plan. Nothing here writes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from moorage.engine.agenda import Agenda, agenda_for
from moorage.engine.catalog import Catalog, scopes
from moorage.engine.goals import Goal, goals_of
from moorage.engine.guards import Keep
from moorage.engine.intents import Intent, is_installed
from moorage.engine.outcomes import planned
from moorage.engine.removal import Removal, planned_removals, removals_of
from moorage.engine.results import Outcome, Result
from moorage.engine.scrubber import Scrubber
from moorage.engine.session import Session
from moorage.engine.survey import Survey
from moorage.engine.trial import Trials
from moorage.errors import InputError
from moorage.graph import traverse
from moorage.graph.build import build, hooks
from moorage.graph.bundle import Bundle, expand
from moorage.graph.model import Graph
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.lint import refuse_errors
from moorage.manifest.policy import Operation
from moorage.release.record import Member, Record, digest_of


@dataclass(frozen=True)
class Desire:
    """An intent, expanded and resolved against the cluster."""

    intent: Intent
    bundle: Bundle
    catalog: Catalog
    goals: Mapping[Ref, Goal]

    @property
    def digest(self) -> str:
        objects = [goal.digest for ref, goal in self.goals.items() if ref not in self.bundle.transient]
        instructions = [d.body for d in self.intent.manifest.definitions if d.ref.group == kinds.INSTRUCTIONS]
        return digest_of([objects, instructions, self.intent.settings, self.intent.replicas])


@dataclass(frozen=True)
class Plan:
    desire: Desire
    agenda: Agenda
    removals: list[Removal]
    operation: str  # of the revision that it makes; empty if it only restores the latest
    outcomes: tuple[Outcome, ...]
    digest: str

    @property
    def is_quiet(self) -> bool:
        """Whether it can run without the lock, because it cannot come to a write."""
        if self.operation or self.desire.intent.leaving or any(removal.is_due for removal in self.removals):
            return False
        steps, conditional = self.agenda.steps, traverse.conditional(self.agenda.graph)
        if any(s.action.writes and n not in conditional for n, s in steps.items()):
            return False
        if any(s.goal.expires and s.member and not s.member.finished for s in steps.values()):
            return False
        may_write = any(step.action.writes or step.goal.policy.attempts > 1 for step in steps.values())
        return not may_write or all(o.settled and o.state != "Failed" for o in self.outcomes)

    @property
    def leaves_out(self) -> bool:
        """Whether a selection leaves out more than hooks."""
        goals = self.desire.goals.items() if self.desire.intent.only else ()
        return any(ref not in self.agenda.steps and not goal.policy.hook for ref, goal in goals)

    def result(self, session: Session) -> Result:
        latest = session.record.latest
        number = (latest.number if latest else 0) + bool(self.operation)
        notes, graph = self.desire.intent.notes, self.agenda.graph
        return session.result("plan", self.outcomes, revision=number, notes=notes, digest=self.digest, graph=graph)


def bundle_of(session: Session, intent: Intent) -> Bundle:
    is_namespaced = scopes(session.discovery, intent.manifest.definitions)
    bundle = expand(
        intent.manifest,
        namespace=session.namespace,
        is_namespaced=is_namespaced,
        replicas=intent.replicas,
        leaving=intent.leaving,
    )
    session.scrub = Scrubber(bundle.definitions)
    return bundle


async def desire_of(session: Session, intent: Intent, bundle: Bundle, *, to_read: bool = False) -> Desire:
    catalog = Catalog(session, bundle.definitions, to_read=to_read)
    return Desire(intent, bundle, catalog, await goals_of(session, catalog, bundle, intent.settings))


async def make_plan(session: Session, intent: Intent, *, status_only: bool = False) -> Plan:
    bundle = bundle_of(session, intent)
    refuse_errors(bundle.definitions)
    desire = await desire_of(session, intent, bundle, to_read=status_only)
    digest = desire.digest
    operation = None if status_only else _operation(session.record, desire, digest)
    graph = build(bundle, None if intent.flow else operation)
    goals = _chosen(desire, graph)
    spare = [] if status_only else _spare(session, desire)
    sighting = await intent.survey.look([*(goal.member for goal in goals.values()), *spare])
    if only := intent.only:
        spare = [member for member in spare if (live := sighting.found.get(member.ref)) and only(live)]
        if not goals and not spare:
            raise InputError("the selection matches no object of the release")
    removing = session.spawn(removals_of(session, spare, sighting, deleting=False, foresee=True))
    trials = Trials(session, spare=[member.ref for member in spare], rolling_back=intent.rollback_to is not None)
    agenda = await agenda_for(session, desire.catalog, graph, goals, sighting, intent.settings, trials)
    not_ours_to_lose = Keep("it was there before the failed run adopted it", let_go=True)
    removals = [replace(r, keep=not_ours_to_lose) if r.member.ref in intent.adopted else r for r in await removing]
    outcomes = {o.ref: o for o in (*planned(session, agenda), *planned_removals(removals, "no longer defined"))}
    return Plan(desire, agenda, removals, _label(intent, operation), tuple(outcomes.values()), digest)


async def hook_agenda(session: Session, desire: Desire, moment: str) -> Agenda:
    graph = hooks(desire.bundle, moment)
    goals = dict(_goals_by_node(desire, graph))
    sighting = await Survey(session).look(goal.member for goal in goals.values())
    return await agenda_for(session, desire.catalog, graph, goals, sighting, desire.intent.settings, Trials(session))


def _operation(record: Record, desire: Desire, digest: str) -> Operation | None:
    """What kind of change this is, or None if the release stays what it was."""
    latest = record.latest
    if desire.intent.rollback_to is not None:
        return "rollback"
    if latest and latest.result == "deployed" and latest.digest == digest:
        # Running a flow records all the definitions, but applies only its own.
        was_flow = latest.operation.startswith("run ") and not desire.intent.flow
        if not (was_flow and any(_is_unapplied(goal, record) for goal in desire.goals.values())):
            return None
    return "upgrade" if is_installed(record) else "install"


def _is_unapplied(goal: Goal, record: Record) -> bool:
    member = record.inventory.get(goal.ref)
    return not goal.policy.hook and not (member and member.digest.startswith(goal.digest))


def _label(intent: Intent, operation: Operation | None) -> str:
    if operation == "rollback":
        return f"rollback to {intent.rollback_to}"
    return f"run {intent.flow}" if operation and intent.flow else operation or ""


def _goals_by_node(desire: Desire, graph: Graph) -> Iterator[tuple[Ref, Goal]]:
    return ((node.id, desire.goals[node.definition.ref]) for node in graph.nodes.values() if node.definition)


def _chosen(desire: Desire, graph: Graph) -> dict[Ref, Goal]:
    intent, goals = desire.intent, dict(_goals_by_node(desire, graph))
    if intent.flow:
        names = [r.name for r in intent.replicas if r.flow == intent.flow] + [r.name for r in intent.leaving]
        needed = traverse.with_ancestors(graph, _used_by(desire.bundle, names) & goals.keys())
        goals = {node: goal for node, goal in goals.items() if node in needed}
    if only := intent.only:
        goals = {node: goal for node, goal in goals.items() if only(goal.definition.body)}
    return goals


def _spare(session: Session, desire: Desire) -> list[Member]:
    """The members that are no longer defined."""
    spare = [member for ref, member in session.record.inventory.items() if ref not in desire.goals]
    if desire.intent.flow:
        scaled_away = _used_by(desire.bundle, [replica.name for replica in desire.intent.leaving])
        spare = [member for member in spare if member.ref in scaled_away]
    return spare if session.options.prune else []


def _used_by(bundle: Bundle, replicas: Collection[str]) -> set[Ref]:
    return {ref for name in replicas for ref in bundle.of_replica.get(name, ())}
