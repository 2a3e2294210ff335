"""`apply`, `rollback` and `run`: plan, lock, record, converge, prune."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from moorage.engine import intents
from moorage.engine.agenda import refuse_problems
from moorage.engine.drafts import draft
from moorage.engine.events import Notice, Planned
from moorage.engine.intents import Intent
from moorage.engine.planner import Plan, bundle_of, make_plan
from moorage.engine.refusals import is_forbidden
from moorage.engine.removal import Removal, removal_order
from moorage.engine.results import Action, Command, Result
from moorage.engine.run import Run, Stage
from moorage.engine.session import Session
from moorage.engine.ssa.managers import MANAGER
from moorage.engine.ssa.ownership import Tenure, is_terminating
from moorage.errors import ClusterError, InputError, MoorageError
from moorage.graph.bundle import Bundle
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.kube.resources import NAMESPACES
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.release.lock import Lock
from moorage.release.record import Content
from moorage.release.revision import Revision


async def deploy(session: Session, command: Command, intend: Callable[[], Awaitable[Intent]]) -> Result:
    stage = Stage(session, command)

    async def prepare() -> tuple[Plan, Json | None, Run]:
        plan = await make_plan(session, await intend())
        refuse_problems(session, plan.agenda)
        home = await missing_home(session, plan)
        return plan, home, await stage.propose(plan.result(session))

    async def work() -> None:
        plan, home, run = await prepare()
        if plan.is_quiet:
            session.emit(Planned(run.plan))
            async with run.attempting(session.deadline()):
                await run.converge(plan.agenda)
            await _roll_back_if_asked(run, plan, None)
            return
        if home:  # the lock and the record live in it
            await session.client.apply(NAMESPACES, home, manager=MANAGER)
        async with stage.locked() as (lock, outdated):
            if outdated:
                plan, _, run = await prepare()
            await _execute(run, plan, lock)
            await _roll_back_if_asked(run, plan, lock)

    return await stage.perform(work)


async def missing_home(session: Session, plan: Plan) -> Json | None:
    """The release's Namespace, if it has to be created."""
    if session.store.exists:
        return None
    try:
        live = await session.client.get(NAMESPACES, "", session.namespace, metadata_only=True)
    except ClusterError as error:
        if is_forbidden(error):
            return None
        raise
    if is_terminating(live):
        raise InputError(f"namespace {session.namespace} is being deleted; wait until it is gone")
    if live:
        return None
    if goal := plan.desire.goals.get(Ref(*kinds.NAMESPACE, "", session.namespace)):
        return draft(goal, None, Tenure.OURS, session.store.id).body
    if session.options.create_namespace:
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": session.namespace}}
    raise InputError(f"namespace {session.namespace} does not exist; define it, or use --create-namespace")


async def _execute(run: Run, plan: Plan, lock: Lock) -> None:
    session, intent = run.session, plan.desire.intent
    previous, contents = session.record.latest, dict(session.record.contents)
    session.emit(Planned(run.plan))
    old_bundle = await _bundle_before(session, plan, previous)
    if plan.leaves_out and not (previous and previous.result == "deployed"):
        run.success = "partial"  # the rest of it has never worked, so it is nothing to roll back to
    run.ledger.intend(plan.agenda.steps.values())
    run.ledger.note_markers(plan.desire.goals)
    try:
        if plan.digest not in contents:
            objects = [definition.body for definition in intent.manifest.definitions]
            contents[plan.digest] = await session.store.put(Content(objects, intent.settings))
        await run.begin(plan.operation, contents=contents, replicas=intent.replicas, leaving=intent.leaving)
    except ApiError as error:
        raise ClusterError(f"cannot store the release's record, in Secrets of {session.namespace}: {error}") from None
    async with run.recording(lock) as fields:
        converged = False
        async with run.attempting(session.deadline()):
            try:
                converged = await run.converge(plan.agenda)
            finally:
                if not converged:
                    _spare_the_rest(run)
            if converged:
                await _prune(run, plan, old_bundle)
        if run.result.ok and not intent.only:
            fields["leaving"] = ()
        if not run.result.ok and plan.operation:
            async with run.attempting(session.deadline()):
                await run.run_hooks(plan.desire, "fail")


async def _bundle_before(session: Session, plan: Plan, previous: Revision | None) -> Bundle:
    """The definitions that order the prune: those of the revision that is being replaced."""
    if previous is None or sum(bool(removal.live) and not removal.keep for removal in plan.removals) < 2:
        return plan.desire.bundle
    scrub = session.scrub
    try:
        manifest, _ = await intents.stored(session, previous)
        replicas = (*session.record.replicas, *session.record.leaving)
        return bundle_of(session, replace(plan.desire.intent, manifest=manifest, replicas=replicas, leaving=()))
    except MoorageError as error:
        session.warn(f"pruning in the order that the live objects imply, since {error}")
        return plan.desire.bundle
    finally:
        session.scrub = scrub


async def _prune(run: Run, plan: Plan, bundle: Bundle) -> None:
    made_to_destroy = plan.desire.bundle.transient & run.ledger.members.keys() - run.ledger.unborn
    removals = {removal.member.ref: removal for removal in plan.removals}
    if not plan.desire.intent.only:
        removals |= {ref: Removal(run.ledger.members[ref]) for ref in made_to_destroy}
    if removals:
        await run.remover.remove(await removal_order(run.session, bundle, removals.values()), removals, deleting=False)


def _spare_the_rest(run: Run) -> None:
    for ref in [outcome.ref for outcome in run.board.outcomes.values() if outcome.action is Action.DELETE]:
        run.board.finish(ref, State.SKIPPED, "not pruned, because the run did not succeed", finished=None)


async def _roll_back_if_asked(run: Run, plan: Plan, lock: Lock | None) -> None:
    if run.session.options.on_failure != "rollback" or run.result.ok:
        return
    if lock and plan.operation:
        adopted = (step.goal.ref for step in plan.agenda.steps.values() if step.tenure is Tenure.FOREIGN)
        await _roll_back(run, lock, frozenset(adopted))
    else:
        run.session.warn("this run changed no definition, so nothing was rolled back; `moorage rollback` goes back")


async def _roll_back(failed: Run, lock: Lock, adopted: frozenset[Ref]) -> None:
    session = failed.session
    for outcome in [o for o in failed.board.outcomes.values() if o.started is not None and o.finished is None]:
        failed.board.note(outcome.ref, finished=session.now())  # or the rollback's time would count as its wait
    if not (good := session.record.last_good()):
        session.warn("there is no good revision to roll back to, so the objects stay as they are")
        return
    session.emit(Notice(f"rolling back to revision {good.number}"))
    try:
        plan = await make_plan(session, replace(await intents.rollback(session, good.number), adopted=adopted))
        refuse_problems(session, plan.agenda)
        run = Run(session, "rollback", plan.result(session))
        await _execute(run, plan, lock)
    except MoorageError as error:
        session.warn(f"the rollback to revision {good.number} failed: {error}")
        return
    if run.result.ok:
        failed.rolled_back_to = good.number
    else:
        causes = [f"{o.ref}: {o.reason}" for o in run.result.objects if not o.settled and not o.blocked_by]
        session.warn(
            f"the rollback to revision {good.number} failed: {'; '.join(filter(None, [run.error, *causes[:3]]))}"
        )
