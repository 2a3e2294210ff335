"""Ready has to last, and only what happens after a run's writes counts for it or against it."""

import asyncio

import pytest

import moorage
from moorage import Progressed, State
from moorage.engine.wait import diagnosis, readiness
from moorage.health import pods
from moorage.kube.resources import PODS
from moorage.manifest.definition import dig
from tests.builders import annotated, config_map, crd, pod, thing, widget, workload
from tests.releases import outcome
from tests.sandbox.waiting import eventually

FLICKERS = {"node": {"crashes": 9999, "log": "no such table"}}
MOUNTS = {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}
STAYING = "has to stay so"


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Causes at once, and a margin for a simulated node that shares a busy machine."""
    monkeypatch.setattr(readiness, "EXPLAIN_AFTER", 0)
    monkeypatch.setattr(pods, "AFTER_START", 10)


def after(parent, body):
    return annotated(body, {"moorage.dev/depends-on": parent})


async def told(release, text):
    async def has_said():
        outcomes = [event.outcome for event in release.events if isinstance(event, Progressed)]
        return next((each for each in outcomes if text in " ".join([each.reason, *each.details])), None)

    return await eventually(has_said)


async def direct(release, app, **orders):
    """Give the simulated node new orders for a workload's pods."""
    annotations = {f"sandbox.moorage.dev/{key}": value for key, value in orders.items()}
    for each in await release.client.list(PODS, release.namespace, labels=f"app={app}"):
        await release.outsider_patches(each, {"metadata": {"annotations": annotations}})


async def test_a_crash_loop_that_flickers_is_not_ready_and_releases_nothing(release):
    kinds = "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"
    looping = [pod("bare", **FLICKERS), *(workload(kind.lower(), kind, pods=FLICKERS) for kind in kinds)]
    held = [after("Deployment/deployment:50%", config_map("share")), after("Pod/bare", config_map("whole"))]
    result = await release.attempt(*looping, *held, fail_after=1)
    for body in looping:
        assert outcome(result, body).state is State.FAILED
        assert "main | no such table" in outcome(result, body).details
    assert [await release.live(body) for body in held] == [None, None]
    watches = [call["requestURI"] for call in release.requests() if call["verb"] == "watch"]
    assert len([uri for uri in watches if "/pods?" in uri and "labelSelector" not in uri]) == 1


async def test_a_restart_counts_once_it_has_lasted_and_does_not_hold_up_the_next_run(release, monkeypatch):
    recovers = {"node": {"crashes": 1, "start-after": 1}}
    monkeypatch.setattr(pods, "AFTER_RESTART", 2)
    await release.apply(workload("web", pods=recovers))
    assert (await told(release, "Just restarted")).state is State.PROGRESSING

    monkeypatch.setattr(pods, "AFTER_RESTART", 600)
    found = outcome(await release.status(), workload("web"))
    assert (found.state, found.settled) == (State.PROGRESSING, False)
    assert "exited with code 1" in found.details[0]
    assert (await release.apply(workload("web", pods=recovers, revisionHistoryLimit=3))).changed


async def test_an_unchanged_release_reads_no_pods(release):
    await release.apply(workload("web"))
    before = len(release.requests())
    await release.apply(workload("web"), stable_for=50)
    assert not [call for call in release.requests()[before:] if dig(call, "objectRef", "resource") == "pods"]


async def test_an_account_that_may_not_list_pods_goes_by_the_workload(release):
    rule = {"apiGroups": ["*"], "resources": ["secrets", "leases", "deployments"], "verbs": ["*"]}
    await release.restrict_to(rule)
    await release.apply(workload("web"), stable_for=0.5)
    assert (await release.status()).ok


async def test_a_failing_probe_shows_its_answer_and_a_fresh_log(release, monkeypatch):
    monkeypatch.setattr(diagnosis, "_LOG_INTERVAL", 0)
    run = asyncio.create_task(release.apply(workload("web", pods={"node": {"fail": "Unhealthy", "log": "starting"}})))
    await told(release, "main | starting")
    await told(release, "Readiness probe failed")
    await direct(release, "web", log="still no database")
    assert "Readiness probe failed" in (await told(release, "main | still no database")).details[1]
    await direct(release, "web", fail=None)
    await run


async def test_an_old_deadline_stands_unless_the_run_supplies_something(release):
    web = workload("web", pods=MOUNTS | {"node": {"start-after": 2}}, progressDeadlineSeconds=1)
    assert outcome(await release.attempt(web), web).state is State.FAILED
    assert outcome(await release.attempt(web, config_map("unrelated")), web).state is State.FAILED

    release.events.clear()
    await release.apply(web, config_map("settings"))
    await told(release, "not judged again yet")


async def test_an_old_deadline_counts_again_if_what_was_supplied_does_not_help(release):
    web = workload("web", pods=MOUNTS | {"node": {"start-after": 600}}, progressDeadlineSeconds=1)
    await release.attempt(web)
    found = outcome(await release.attempt(web, config_map("settings"), fail_after=1), web)
    assert found.state is State.FAILED and found.reason.startswith("progress deadline exceeded")


async def test_an_old_failure_of_a_custom_resource_and_an_old_warning_do_not_count(release):
    def objects(value):
        return (
            after("ConfigMap/key", widget(release.group)),
            config_map("key", k=value),
            crd(release.group, reports=True),
        )

    def report(name):
        status = {"status": {"conditions": [{"type": name, "status": "True"}]}}
        return release.outsider_patches(widget(release.group), status, "controller", "status")

    def warn(message, year):
        return release.outsider_applies(thing("v1", "Event", message, **event, message=message, lastTimestamp=year))

    await release.apply(*objects("wrong"), wait=False)
    about = {"namespace": release.namespace, "uid": await release.uid(widget(release.group))}
    event = {"type": "Warning", "reason": "Refused", "involvedObject": about}
    await report("Stalled")
    await warn("stale", "2020-01-01T00:00:00Z")
    found = outcome(await release.attempt(*objects("wrong")), widget(release.group))
    assert (found.state, found.details) == (State.FAILED, ("Refused: stale",))

    found = outcome(await release.attempt(*objects("still wrong"), fail_after=0.1), widget(release.group))
    assert (found.state, found.details) == (State.FAILED, ())

    release.events.clear()
    run = asyncio.create_task(release.apply(*objects("right")))
    await warn("fresh", "2999-01-01T00:00:00Z")
    await told(release, "Refused: fresh")
    await report("Ready")
    await run


async def test_a_pod_of_an_earlier_revision_that_blocks_the_rollout_is_named_with_the_way_out(release):
    broken = workload("db", "StatefulSet", pods={"node": {"fail": "ImagePullBackOff"}})
    assert "kubectl" not in outcome(await release.attempt(broken, fail_after=0.1), broken).details[0]
    run = asyncio.create_task(release.apply(workload("db", "StatefulSet")))
    await told(release, f"kubectl delete pod -n {release.namespace} db-0")
    await release.outsider_deletes(pod("db-0"))
    await run


async def test_a_late_crash_fails_the_run_prunes_nothing_and_rolls_back(release):
    await release.apply(workload("web"), config_map("old"))
    uid, web = await release.uid(config_map("old")), workload("web", pods={"node": {"log": "lost the lock"}})
    run = asyncio.create_task(release.attempt(web, stable_for=5, on_failure="rollback"))
    await told(release, STAYING)
    await direct(release, "web", crashes="1")
    result = await run
    assert outcome(result, web).reason.startswith("did not stay ready for 5 s")
    assert "main | lost the lock" in outcome(result, web).details
    assert (result.ok, result.rolled_back_to, await release.uid(config_map("old"))) == (False, 1, uid)


async def test_a_sidecar_restart_that_no_status_shows_fails_it_and_the_rerun_has_to_stay_ready_too(release):
    web = workload("web", pods={"initContainers": [{"name": "proxy", "image": "a", "restartPolicy": "Always"}]})
    run = asyncio.create_task(release.attempt(web, stable_for=50))
    await told(release, STAYING)
    [only] = await release.client.list(PODS, release.namespace)
    restarted = [only["status"]["initContainerStatuses"][0] | {"restartCount": 1}]
    await release.outsider_patches(only, {"status": {"initContainerStatuses": restarted}}, subresource="status")
    assert outcome(await run, web).reason.endswith("a container restarted")

    release.events.clear()
    await release.apply(web, stable_for=0.5)
    await told(release, STAYING)


async def test_dependants_do_not_wait_for_it_and_a_timeout_within_it_is_no_success(release):
    db, web = workload("db"), after("Deployment/db", workload("web"))
    result = await release.attempt(db, web, stable_for=7.99, timeout=8)
    assert not result.ok
    assert STAYING in outcome(result, db).reason and await release.live(web)


async def test_scaling_does_not_count_against_it(release):
    web = workload("web", pods={"node": {"start-after": 1}})
    run = asyncio.create_task(release.apply(web, stable_for=3))
    await told(release, STAYING)
    await release.outsider_patches(web, {"spec": {"replicas": 2}})
    await run


@pytest.mark.parametrize(
    ("options", "words"),
    [({"wait": False}, "does not wait"), ({"timeout": 30}, "timeout longer"), ({"stable_for": "30s"}, "seconds")],
)
def test_options_that_cannot_be_met_are_refused(options, words):
    with pytest.raises(moorage.InputError, match=words):
        moorage.apply("shop", moorage.Manifest([config_map("a")]), **{"stable_for": 30} | options)
