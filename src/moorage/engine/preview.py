"""`plan`: what `apply` would do, with creates and deletes checked by the server too."""

from dataclasses import replace

from moorage.engine.agenda import refuse_problems
from moorage.engine.board import Board
from moorage.engine.catalog import readable
from moorage.engine.deploy import missing_home
from moorage.engine.intents import Intent
from moorage.engine.planner import Plan, make_plan
from moorage.engine.refusals import is_transient, plainly
from moorage.engine.removal import Removal
from moorage.engine.results import Action, Result
from moorage.engine.session import Session
from moorage.engine.steps import Step
from moorage.engine.trial import Trials
from moorage.errors import ClusterError, InputError
from moorage.graph import traverse
from moorage.health.state import State
from moorage.kube.errors import ApiError
from moorage.manifest import kinds
from moorage.manifest.definition import Ref


async def preview(session: Session, intent: Intent) -> Result:
    plan = await make_plan(session, intent)
    refuse_problems(session, plan.agenda)
    try:
        homeless = await missing_home(session, plan) is not None
    except InputError as error:
        session.warn(str(error))
        homeless = True
    checks = _Checks(session, plan, homeless)
    creates = ((node, step) for node, step in plan.agenda.steps.items() if step.action is Action.CREATE)
    await session.together(
        [
            *(checks.create(node, step) for node, step in creates if not step.error),
            *(checks.delete(removal) for removal in plan.removals if removal.live and not removal.keep),
        ]
    )
    refusal = f"the server would refuse {', '.join(map(str, sorted(checks.refused)))}" if checks.refused else ""
    return replace(plan.result(session), objects=tuple(checks.board.outcomes.values()), error=refusal)


class _Checks:
    def __init__(self, session: Session, plan: Plan, homeless: bool) -> None:
        self.board = Board(session, plan.outcomes)
        self.refused: list[Ref] = []
        self._session, self._trials = session, Trials(session)
        steps = plan.agenda.steps
        self._writing = {node for node, step in steps.items() if step.action.writes}
        self._parents = traverse.parents_of(plan.agenda.graph) if self._writing else {}
        new = [ref for ref, step in steps.items() if step.action is Action.CREATE]
        self._new_namespaces = {ref.name for ref in new if ref.group_kind == kinds.NAMESPACE}
        self._new_namespaces |= {session.namespace} if homeless else set()

    async def create(self, node: Ref, step: Step) -> None:
        goal = step.goal
        if goal.ref.namespace in self._new_namespaces:
            return self._unchecked(goal.ref, f"namespace {goal.ref.namespace} does not exist yet")
        if not self._session.discovery.find(*goal.ref.group_kind, goal.resource.version):
            return self._unchecked(goal.ref, "its kind is not served yet")
        try:
            await self._trials.try_create(goal)
        except ClusterError as error:
            changing = [edge.parent for edge in self._parents.get(node, ()) if edge.parent in self._writing]
            malformed = isinstance(error, ApiError) and error.status in (400, 422) and "webhook" not in error.message
            mendable = [parent for parent in changing if not malformed or parent.group_kind == kinds.CRD]
            if mendable or is_transient(error):
                return self._unchecked(goal.ref, str(error))
            self._refuse(goal.ref, error)

    async def delete(self, removal: Removal) -> None:
        member = removal.member
        try:
            if resource := readable(self._session.discovery, member.ref.group_kind, member.version):
                await self._session.client.delete(resource, member.namespace, member.name, dry_run=True)
        except ClusterError as error:
            if is_transient(error):
                return self._unchecked(member.ref, str(error))
            self._refuse(member.ref, error)

    def _unchecked(self, ref: Ref, why: str) -> None:
        note = f"not checked by the server: {self._session.scrub(why, ref)}"
        self.board.note(ref, notes=(*self.board.outcomes[ref].notes, note))

    def _refuse(self, ref: Ref, error: ClusterError) -> None:
        self.board.note(ref, state=State.FAILED, reason=self._session.scrub(plainly(error), ref))
        self.refused.append(ref)
