"""How a run ends when something fails, and what the next command makes of it."""

import asyncio

import pytest

import moorage
from moorage import Notice, Progressed, State
from tests.builders import annotated, config_map, crd, job, secret, service, webhook, widget, workload
from tests.releases import is_told, outcome, succeeded
from tests.sandbox.waiting import eventually

FAILING = job("bad", pods={"node": {"fail": "Error"}})


async def results(release):
    return [revision.result for revision in await release.history()]


async def test_a_rollback_is_not_failed_by_the_deadline_that_the_bad_revision_missed(release):
    await release.apply(workload("web", progressDeadlineSeconds=2))
    bad = workload("web", progressDeadlineSeconds=2, pods={"node": {"fail": "ImagePullBackOff"}})
    result = await release.attempt(bad, on_failure="rollback")
    assert "progress deadline exceeded" in outcome(result, bad).reason
    assert (result.rolled_back_to, await results(release)) == (1, ["deployed", "failed", "deployed"])


async def test_a_rollback_leaves_what_the_failed_run_adopted(release):
    await release.apply(config_map("a"))
    theirs = await release.outsider_applies(config_map("theirs", k="v"))
    result = await release.attempt(
        config_map("a"), config_map("theirs", k="v"), adoption_then(FAILING), adopt=True, on_failure="rollback"
    )
    assert result.rolled_back_to == 1
    assert await release.uid(theirs) == theirs["metadata"]["uid"]


def adoption_then(body):
    return annotated(body, {"moorage.dev/depends-on": "ConfigMap/theirs"})


async def test_a_rollback_after_a_failure_can_be_cancelled(release):
    slow = {"node": {"start-after": 600}}
    await release.apply(workload("slow", pods=slow), wait=False)
    rolling_back = asyncio.Event()

    def listen(event):
        if isinstance(event, Notice) and "rolling back" in event.message:
            rolling_back.set()

    run = asyncio.create_task(release.attempt(FAILING, on_failure="rollback", on_event=listen))
    await rolling_back.wait()
    assert not run.cancelling()  # or asyncio.run would take Ctrl-C's cancellation for someone else's
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run


async def test_a_listener_s_error_comes_back_as_it_is(release):
    def listen(event):
        if isinstance(event, Progressed):
            raise LookupError

    with pytest.raises(LookupError):
        await release.attempt(config_map("a"), on_event=listen)
    assert await results(release) == ["interrupted"]


async def test_hooks_are_waited_for_whatever_the_options_and_status_tells_of_their_failure(release):
    result = await release.attempt(config_map("a"), annotated(FAILING, {"helm.sh/hook": "post-install"}), wait=False)
    assert outcome(result, FAILING).state is State.FAILED
    assert (await release.status()).warnings == ("revision 1 (install) is failed; see `moorage history`",)


async def test_status_reads_on_when_a_recorded_kind_is_gone(release):
    definition = crd(release.group)
    await release.sibling("kinds").apply(definition)
    await release.apply(config_map("a"), widget(release.group))
    await release.outsider_deletes(definition)

    async def is_gone():
        return not (await release.client.discover()).find(release.group, "Widget")

    await eventually(is_gone)
    assert [each.state for each in (await release.status()).objects] == [State.READY, State.MISSING]


async def refuses_secrets(release):
    try:
        await release.outsider_applies(secret("probe"))
    except moorage.ClusterError:
        return True


async def test_a_release_repairs_its_own_webhook_over_secrets(release):
    backend = workload("hook", replicas=1)
    objects = backend, service("hook"), webhook(release.namespace, "", "secrets")
    await release.apply(*objects)
    await release.outsider_patches(backend, {"spec": {"replicas": 0}})
    await eventually(lambda: refuses_secrets(release))
    await release.apply(*objects)
    succeeded(await release.status())


async def test_a_run_whose_end_cannot_be_recorded_names_the_cause(release, monkeypatch):
    monkeypatch.setattr("moorage.engine.execute.run.LONGEST_CLOSING", 4)
    running = asyncio.create_task(
        release.attempt(annotated(config_map("a"), {"moorage.dev/depends-on": "ConfigMap/go"}))
    )
    await eventually(lambda: is_told(release, "does not exist yet"))
    await release.outsider_applies(webhook(release.namespace, "", "secrets", backend="absent"))
    await eventually(lambda: refuses_secrets(release))
    await release.outsider_applies(config_map("go"))
    error = (await running).error
    assert error.startswith(f"cannot store the release's record, in Secrets of {release.namespace}: ")
    assert "failed calling webhook" in error


async def test_a_branch_for_a_failure_that_never_came_is_no_change(release):
    dependency = {"apiVersion": "appcontroller.k8s/v1alpha1", "kind": "Dependency", "metadata": {"name": "d"}}
    edge = dependency | {"parent": "job/good", "child": "configmap/fallback", "meta": {"on-error": "true"}}
    objects = job("good"), config_map("fallback"), edge
    await release.apply(*objects)
    assert not (await release.plan(*objects)).changed
