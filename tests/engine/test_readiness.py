"""Apply waits for what is true, and says why while it does."""

import asyncio

import pytest

import moorage
from moorage import Finished, Progressed, State
from tests.builders import claim, config_map, crd, job, pod, service, template, thing, widget, workload
from tests.releases import outcome
from tests.sandbox.waiting import eventually


def report(release, instance, generation, status="True"):
    condition = {"type": "Ready", "status": status, "observedGeneration": generation}
    return release.outsider_patches(instance, {"status": {"conditions": [condition]}}, "controller", "status")


async def test_a_resource_is_waited_for_while_its_controller_starts(release):
    instance, controller = widget(release.group), workload("controller", pods={"node": {"start-after": 5}})
    run = asyncio.create_task(release.apply(instance, crd(release.group, reports=True), controller))

    async def controller_runs():
        return ((await release.live(controller)) or {}).get("status", {}).get("readyReplicas")

    await eventually(controller_runs)
    await report(release, instance, 1)
    assert outcome(await run, instance).state is State.READY


async def test_a_resource_without_a_status_is_ready_and_one_that_nobody_reports_on_is_unreported(release):
    plain, silent = widget(release.group), widget(f"b.{release.group}", "silent")
    objects = plain, silent, crd(release.group), crd(f"b.{release.group}", reports=True)
    result = await release.apply(*objects)
    assert [outcome(result, each).state for each in (plain, silent)] == [State.READY, State.UNREPORTED]
    assert any("Widget" in warning for warning in result.warnings)

    release.events.clear()
    assert outcome(await release.apply(*objects), silent).state is State.UNREPORTED
    assert not [e for e in release.events if isinstance(e, Progressed) and e.outcome.state is State.PROGRESSING]


@pytest.mark.parametrize("old", ["True", "False"])
async def test_a_condition_from_an_older_generation_does_not_count(release, old):
    definition = crd(release.group, reports=True)
    await release.apply(widget(release.group, size=1), definition, wait=False)
    await report(release, widget(release.group), 1, old)
    result = await release.attempt(widget(release.group, size=2), definition, timeout=2)
    stale = outcome(result, widget(release.group))
    assert (stale.state, result.error) == (State.PROGRESSING, "timed out after 2 s")
    assert "1" in stale.reason and "2" in stale.reason


async def test_a_claim_that_waits_for_a_consumer_is_settled(release):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "rare"}}]
    pods = {"spec": {"template": template("yearly", restartPolicy="Never", volumes=volumes)}}
    yearly = thing("batch/v1", "CronJob", "yearly", spec={"schedule": "0 0 1 1 *", "jobTemplate": pods})
    db = workload("db", pods={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "used"}}]})
    await release.apply(claim("rare"), yearly, claim("used"), db)
    assert [(await release.live(claim(name)))["status"]["phase"] for name in ("rare", "used")] == ["Pending", "Bound"]


async def test_rollouts_that_never_start_by_themselves_do_not_hang(release):
    def objects(image, paused):
        pods, partition = {"image": image}, {"rollingUpdate": {"partition": 1}}
        return (
            workload("paused", pods=pods, paused=paused),
            workload("partitioned", "StatefulSet", pods=pods, replicas=2, updateStrategy=partition),
            workload("on-delete", "DaemonSet", pods=pods, updateStrategy={"type": "OnDelete"}),
        )

    await release.apply(*objects("app:1", paused=False))
    result = await release.apply(*objects("app:2", paused=True))
    assert outcome(result, workload("paused")).state is State.SUSPENDED


async def test_a_job_that_its_ttl_removes_counts_by_its_result_and_does_not_run_again(release):
    good = job("good", ttlSecondsAfterFinished=0)
    bad = job("bad", pods={"node": {"fail": "Error"}}, ttlSecondsAfterFinished=0)
    result = await release.attempt(good, bad)
    assert [outcome(result, each).state for each in (good, bad)] == [State.READY, State.FAILED]
    await release.apply(good)

    async def removed():
        return not await release.live(good)

    await eventually(removed)
    assert await release.writes_nothing(good)
    assert (await release.status()).ok


async def test_vanishing_is_not_success(release):
    slow = job("slow", pods={"node": {"start-after": 600}})
    run = asyncio.create_task(release.attempt(slow))
    await eventually(lambda: release.live(slow))
    await release.outsider_deletes(slow)
    assert outcome(await run, slow).state is State.FAILED


async def test_pod_trouble_is_named_and_fails_early(release):
    pull = workload("pull", pods={"node": {"fail": "ImagePullBackOff"}})
    crash = workload("crash", pods={"node": {"fail": "CrashLoopBackOff", "log": "no database; tried s3cret-value"}})
    password = thing("v1", "Secret", "password", stringData={"password": "s3cret-value"})
    result = await release.attempt(pull, crash, password, fail_after=1)
    assert [outcome(result, each).state for each in (pull, crash)] == [State.FAILED] * 2
    assert "ImagePullBackOff" in outcome(result, pull).details[0]
    assert "main | no database; tried (hidden)" in outcome(result, crash).details
    assert "ImagePullBackOff" in outcome(await release.status(), pull).details[0]

    await release.apply(workload("pull"), workload("crash", pods={"node": {"start-after": 5}}), fail_after=1)


async def test_what_is_not_ready_says_why_at_the_timeout(release):
    await release.outsider_applies(thing("v1", "ResourceQuota", "q", spec={"hard": {"requests.cpu": "1"}}))
    resources = {"resources": {"requests": {"cpu": "100m"}}}
    unmounted = workload(
        "mount", pods={"container": resources, "volumes": [{"name": "v", "secret": {"secretName": "x"}}]}
    )
    pull = workload("pull", pods={"container": resources, "node": {"fail": "ImagePullBackOff"}})
    greedy = {"container": {"resources": {"requests": {"cpu": "2"}}}}
    causes = [
        (service("balanced", type="LoadBalancer"), "address"),
        (workload("refused", pods=greedy), "quota"),
        (job("refused-job", pods=greedy), "quota"),
        (unmounted, "FailedMount"),
        (pull, "ImagePullBackOff"),
    ]
    result = await release.attempt(*(body for body, _ in causes), timeout=7, fail_after=None)
    for body, cause in causes:
        found = outcome(result, body)
        assert (found.state, found.settled) == (State.PROGRESSING, False)
        assert cause in " ".join([found.reason, *found.details])


async def test_a_failed_pod_is_failed(release):
    failing = pod("once", restartPolicy="Never", node={"fail": "Error"})
    assert outcome(await release.attempt(failing), failing).state is State.FAILED


async def test_no_wait_still_waits_for_prerequisites(release):
    slow = workload("slow", pods={"node": {"start-after": 600}})
    result = await release.apply(slow, widget(release.group), crd(release.group), wait=False)
    assert outcome(result, slow).state is State.PROGRESSING
    assert await release.live(widget(release.group))


async def test_watches_depend_on_kinds_and_not_on_objects(release):
    await release.apply(*(workload(f"w{number}") for number in range(20)))
    watched = [call["objectRef"]["resource"] for call in release.requests() if call["verb"] == "watch"]
    assert len(watched) == len(set(watched))
    assert "deployments" in watched


async def test_an_interrupt_says_where_things_stand_and_frees_the_lock(release):
    slow = workload("slow", pods={"node": {"start-after": 600}})
    run = asyncio.create_task(release.attempt(slow, config_map("quick")))
    await eventually(lambda: len({e.outcome.ref for e in release.events if isinstance(e, Progressed)}) == 2)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    last = release.events[-1]
    assert isinstance(last, Finished) and last.result.interrupted and not last.result.ok
    assert [o.state for o in last.result.objects] == [State.READY, State.PROGRESSING]
    assert [revision.result for revision in await release.history()] == ["interrupted"]

    release.events.clear()
    await release.apply(config_map("quick"))
    assert not [event for event in release.events if isinstance(event, moorage.Notice)]


async def test_a_crd_that_was_established_after_discovery_is_seen_to_be(release, monkeypatch):
    stale = await release.client.discover()
    await release.apply(crd(release.group))

    async def discover(*_, **__):
        return stale

    monkeypatch.setattr(type(release.client), "discover", discover)
    await release.apply(crd(release.group), timeout=10)
