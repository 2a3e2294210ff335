"""Making a plan, for every command; and `plan`, which stops there."""

from dataclasses import replace
from typing import NamedTuple

from moorage.engine.commands.inputs import ReadInputs
from moorage.engine.context import Context
from moorage.engine.execute.phases import WITHOUT_HOOKS
from moorage.engine.execute.run import refuse_problems
from moorage.engine.observe.cluster import observe, read_crds
from moorage.engine.observe.history import learn_earlier_secrets, read_record
from moorage.engine.observe.live import LiveReader
from moorage.engine.plan.build import build_plan
from moorage.engine.plan.desired import DesiredState, Verb, to_write
from moorage.engine.plan.model import PhaseName, Plan
from moorage.engine.plan.resources import Resources
from moorage.engine.results import Result
from moorage.errors import InputError
from moorage.health.state import State
from moorage.manifest.lint import refuse_errors
from moorage.release.record import Record


class Proposal(NamedTuple):
    plan: Plan
    record: Record  # that it is based on
    summary: Result  # the plan as people see it


async def make_plan(context: Context, verb: Verb, read_inputs: ReadInputs) -> Proposal:
    reader = LiveReader(context)

    async def read_release() -> Record:
        record = await read_record(context)
        reader.prefetch(record.inventory.values() if verb not in ("delete", "orphan") else ())
        return record

    async with context.in_time():
        reading = context.tasks.spawn(read_release())
        inputs, record = await read_inputs(reading), await reading
        bundle = inputs.expand(context.mapper.discovery, context.release.namespace, with_tests=verb == "test")
        context.redactor.learn(definition.body for definition in bundle.definitions)
        definitions = to_write(verb, inputs, bundle)
        try:
            refuse_errors(definition.with_body(definition.body) for definition in definitions)
            resources = Resources(context.mapper.discovery, definitions, to_read=verb in ("status", "test", "import"))
        except InputError as error:
            raise InputError(f"{error}; {WITHOUT_HOOKS}") if verb == "delete" else error from None
        crds = await read_crds(context, resources.schemas_needed(definitions))
        desired = DesiredState(verb, context.release, context.options, record, inputs, bundle, resources, crds)
        plan = build_plan(desired, await observe(context, desired, reader))
        if not plan.is_read_only or not all(outcome.settled for outcome in plan.outcomes):
            await learn_earlier_secrets(context, record)
    context.events.warn(*plan.warnings)
    main = plan.phase(PhaseName.APPLY) or plan.phase(PhaseName.TEST)
    if verb != "status":
        refuse_problems(context, main)
    fields = {
        "revision": plan.revision or None,
        "notes": plan.notes,
        "digest": plan.digest,
        "graph": main and main.graph,
    }
    return Proposal(plan, record, context.result("plan", map(context.redacted, plan.outcomes), **fields))


async def preview(context: Context, read_inputs: ReadInputs) -> Result:
    summary = (await make_plan(context, "plan", read_inputs)).summary
    refused = sorted(o.ref for o in summary.objects if o.state is State.FAILED and o.action and o.action.writes)
    return replace(summary, error=f"the server would refuse {', '.join(map(str, refused))}" if refused else "")
