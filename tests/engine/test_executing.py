"""The executor takes plans as data: one that went through JSON, or several under one scheduler."""

from contextlib import AsyncExitStack

import msgspec
import pytest

from moorage import ClusterError, Manifest, Project, State
from moorage.engine.commands.clusters import connect
from moorage.engine.commands.locks import locked
from moorage.engine.commands.request import Request
from moorage.engine.execute.phases import execute
from moorage.engine.execute.run import Run
from moorage.engine.plan.model import Plan
from moorage.engine.run import plan as make_plan
from tests.builders import annotated, config_map, job
from tests.releases import finished_before, outcome, succeeded


async def planned(stack, release, *objects, lock=True):
    project, request = Project.of(release.name, Manifest(objects)), Request("apply", "apply")
    [destination] = await stack.enter_async_context(connect(project, request, release.options()))
    proposals = (await make_plan(destination, request)).proposals
    [(context, plan, record, summary, _)] = proposals
    if lock:
        holding, _ = await stack.enter_async_context(locked(proposals))
        context = holding[context.release.id]
    return Run(context, "apply", msgspec.json.decode(msgspec.json.encode(plan), type=Plan), record, summary)


def after(body, prerequisite):
    return annotated(body, {"moorage.dev/depends-on": prerequisite})


async def test_two_releases_may_each_need_a_part_of_the_other(release):
    last = after(config_map("last"), "Job/second")
    async with AsyncExitStack() as stack:
        one = await planned(stack, release, job("first"), last)
        two = await planned(stack, release.sibling("other"), after(job("second"), "Job/first"))
        await execute([one, two])
    assert finished_before(succeeded(one.result), job("first"), last) and succeeded(two.result).revision == 1
    assert await release.writes_nothing(job("first"), last)


async def test_a_release_that_fails_stops_only_what_waits_for_it(release):
    follower, bystander, old = release.sibling("follower"), release.sibling("bystander"), config_map("old")
    await bystander.apply(old)
    async with AsyncExitStack() as stack:
        runs = [
            await planned(stack, release, job("failing", pods={"node": {"fail": "Error"}})),
            await planned(stack, follower, after(config_map("held"), "Job/failing")),
            await planned(stack, bystander, config_map("new")),
        ]
        await execute(runs)
    assert [run.result.ok for run in runs] == [False, False, True]
    assert outcome(runs[1].result, config_map("held")).state is State.SKIPPED and not await release.live(old)


async def test_nothing_is_written_without_the_lock(release):
    async with AsyncExitStack() as stack:
        await execute([run := await planned(stack, release, config_map("a"), lock=False)])
    assert "does not hold the release's lock" in run.result.error and release.writes() == []


async def test_a_plan_is_refused_once_its_record_has_moved(release):
    async with AsyncExitStack() as stack:
        stale = await planned(stack, release, config_map("a"), lock=False)
        await release.apply(config_map("b"))
        with pytest.raises(ClusterError, match="has changed since the plan was made"):
            Run(stale.context, "apply", stale.plan, await stale.context.store.read(), stale.summary)


async def test_hooks_and_pruning_are_phases_of_one_critical_path(release):
    await release.apply(config_map("old"))
    result = await release.apply(job("new"))
    assert [(step.ref.name, step.action) for step in result.critical_path] == [("new", "create"), ("old", "delete")]
