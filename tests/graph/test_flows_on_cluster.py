"""The example flows, and AppController's own samples, on the API server."""

import asyncio
from pathlib import Path

import pytest

import moorage
from moorage import State
from moorage.kube.resources import PODS
from tests.builders import SHARED_DATA, config_map, job, pod
from tests.graph.graphs import dependency, flow
from tests.releases import finished_before, outcome, succeeded

EXAMPLES = Path(__file__).parents[2] / "examples" / "flows"
SAMPLES = SHARED_DATA / "appcontroller"


async def run(release, name, manifest, **options):
    return await moorage.aio.run_flow(release.name, name, manifest, **release.options(**options))


async def members(release):
    pods = await release.client.list(PODS, release.namespace, labels="app=ring")
    return {each["metadata"]["name"]: each["metadata"]["labels"]["zone"] for each in pods}


async def test_a_clustered_service_scales_up_and_down(release):
    ring = moorage.load(EXAMPLES / "cluster")
    result = succeeded(await run(release, "member", ring, replicas=2))
    assert finished_before(result, pod("ring-member-2"), job("join-member-2"))
    succeeded(await run(release, "member", ring, replicas="+1", args={"zone": "west"}))
    assert await release.writes_nothing(*ring)
    assert await members(release) == {"ring-member-1": "east", "ring-member-2": "east", "ring-member-3": "west"}

    before = len(release.writes())
    succeeded(await run(release, "member", ring, replicas="-2"))
    writes = [(call["verb"], call["objectRef"].get("name")) for call in release.writes()[before:]]
    steps = [("patch", "drain-member-3"), ("delete", "join-member-3"), ("delete", "ring-member-3")]
    assert [write for write in writes if write in steps] == steps
    assert await members(release) == {"ring-member-1": "east"}
    assert not await release.live(job("drain-member-3"))
    assert await release.writes_nothing(*ring)


async def test_a_replica_stays_until_its_destruction_has_worked(release):
    def manifest(**node):
        return moorage.Manifest(
            [
                *(flow("f"), config_map("c-$AC_NAME"), job("drain-$AC_NAME", pods={"node": node})),
                dependency("flow/f", "configmap/c-$AC_NAME", flow="f"),
                dependency("flow/f", "job/drain-$AC_NAME", flow="unf"),
            ]
        )

    succeeded(await run(release, "f", manifest()))
    assert not (await run(release, "f", manifest(fail="Error"), replicas=0)).ok
    assert await release.live(config_map("c-f-1"))
    await release.apply(*manifest(), allow_replace=True)
    assert not await release.live(config_map("c-f-1"))


async def test_an_on_error_edge_may_follow_a_whole_flow(release):
    result = await release.attempt(
        *(flow("f"), job("bad", pods={"node": {"fail": "Error"}}), config_map("rescue"), config_map("next")),
        *(dependency("flow/f", "job/bad", flow="f"), dependency("flow/f/use", "configmap/next")),
        dependency("flow/f/use", "configmap/rescue", meta={"on-error": "true"}),
    )
    assert states(result) == {"bad": State.FAILED, "rescue": State.READY, "next": State.SKIPPED}


async def test_the_fallback_example(release):
    result = await release.apply(*moorage.load(EXAMPLES / "fallback"))
    assert states(result) == {"restore": State.FAILED, "seed": State.READY}


async def test_the_tenants_example(release):
    result = await release.apply(*moorage.load(EXAMPLES / "tenants"))
    assert in_turn(result, "web-canary", "web-acme", "check")


def states(result):
    return {each.ref.name: each.state for each in result.objects}


def in_turn(result, *prefixes):
    steps = [next(each for each in result.objects if each.ref.name.startswith(prefix)) for prefix in prefixes]
    times = [time for step in steps for time in (step.started, step.finished)]
    return times == sorted(times)


def sample(name):
    if not SAMPLES.exists():
        pytest.skip("AppController's samples are not beside this checkout")
    return moorage.load(SAMPLES / name).transform(for_the_sandbox)


def for_the_sandbox(body):
    """The simulated node runs no scripts, and today's servers have workloads only in apps/v1."""
    if body["metadata"]["name"] == "timed-out-pod":
        body["metadata"]["annotations"] = {"sandbox.moorage.dev/start-after": "30"}
    if "beta" in body["apiVersion"]:
        body["apiVersion"] = "apps/v1"
        body["spec"]["selector"] = {"matchLabels": body["spec"]["template"]["metadata"]["labels"]}


@pytest.mark.parametrize("name", ["simple", "services", "extended"])
async def test_every_dependency_of_a_sample_holds(release, name):
    objects = list(sample(name))
    for existing in [each for each in objects if each["metadata"]["name"] == "existing-test-job"]:
        objects.remove(existing)
        await release.outsider_applies(existing)
    result = await release.apply(*objects)
    found = {f"{each.ref.kind.lower()}/{each.ref.name}": each for each in result.objects}
    edges = [each for each in objects if each["kind"] == "Dependency"]
    assert edges
    assert all(found[edge["parent"]].finished <= found[edge["child"]].started for edge in edges)
    assert set(states(result).values()) == {State.READY}


async def test_the_flows_sample(release):
    result = await release.apply(*sample("flows"))
    assert len(result.objects) == 6
    assert in_turn(result, "a-pod", "a-job", "test-job")
    assert in_turn(result, "test-pod", "b-pod", "b-job", "test-job")


async def test_the_samples_that_fail(release):
    timed_out, first, second = "timed-out-pod", "eventually-alive-pod", "eventually-alive-pod2"
    expected = {
        "on-error-subgraph": (False, {first: State.FAILED, second: State.READY}),
        "timeout": (False, {timed_out: State.FAILED, first: State.READY, second: State.READY}),
        "on-error-ignore": (True, {timed_out: State.FAILED, first: State.READY}),
        "on-error-ignore-all": (True, {timed_out: State.FAILED, first: State.SKIPPED, second: State.SKIPPED}),
    }
    samples = {f"{release.namespace}-{name}": sample(name) for name in expected}
    results = await asyncio.gather(  # together, since each waits out a timeout
        *(release.attempt(*objects, namespace=name, create_namespace=True) for name, objects in samples.items())
    )
    assert {name: (result.ok, states(result)) for name, result in zip(expected, results, strict=True)} == expected
    assert "after 5 s" in outcome(results[1], pod(timed_out)).reason
