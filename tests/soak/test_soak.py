"""Random commands under random faults, and then one clean run: nothing is lost, left over or taken from others.

`make soak` sets MOORAGE_SOAK_ROUNDS. A round's seed fixes its commands and faults, but not how they interleave.
"""

import asyncio
import os
import random
import signal
from contextlib import suppress
from uuid import uuid4

import pytest

import moorage
from moorage.kube.errors import ApiError
from moorage.kube.resources import LEASES, NAMESPACES, SECRETS
from moorage.manifest.definition import Ref
from moorage.release.applyset import PART_OF, applyset_id
from tests.builders import claim, config_map, crd, inside, job, secret, service, thing, widget, workload
from tests.faults import FaultProxy
from tests.releases import Release, succeeded
from tests.sandbox.waiting import eventually
from tests.soak import actor

ROUNDS = int(os.environ.get("MOORAGE_SOAK_ROUNDS", 5))
AT_ONCE = 5
OPT_INS = {"allow_replace": True, "prune_volumes": True}
KINDS = {"ConfigMap", "Secret", "Service", "Deployment", "Job", "PersistentVolumeClaim", "Namespace"}


def definitions(dice, release):
    """A random part of a small application, at random versions."""

    def version():
        return str(dice.randint(1, 3))

    own = f"{release.namespace}-own"
    parts = [
        *([config_map(f"c{number}", k=version())] for number in range(5)),
        [secret("s", k=version())],
        [workload("web", pods={"image": f"app:{version()}"}), service("web")],
        [job("once", pods={"image": f"task:{version()}"})],
        [claim("data")],
        [crd(release.group), widget(release.group, k=version())],
    ]
    if dice.random() < 0.15:  # rarely, as deleting one takes Kubernetes five seconds
        parts.append([thing("v1", "Namespace", own), inside(own, config_map("inner", k=version()))])
    return [config_map("anchor"), *(body for part in parts if dice.random() < 0.6 for body in part)]


class Round:
    def __init__(self, seed, release):
        self.dice, self.release, self.theirs = random.Random(seed), release, []

    async def suffer(self):
        label = {PART_OF: applyset_id(self.release.name, self.release.namespace)}
        for body in config_map("theirs", k="v"), thing("v1", "ConfigMap", "label-copy", labels=label):
            self.theirs.append(await self.release.outsider_creates(body, "outsider"))
        with FaultProxy(self.release.kubeconfig) as proxy:
            proxy.at_random(seed=self.dice.random(), rate=0.06)
            for step in range(4):
                commands = ["apply"] if step == 0 else ["apply"] * 4 + ["rollback", "rollback", "delete"]
                rivals = 2 if self.dice.random() < 0.2 else 1
                kill_after = self.dice.randint(8, 70) if self.dice.random() < 0.6 else None
                await self.run(proxy, self.dice.choices(commands, k=rivals), kill_after)

    async def run(self, proxy, commands, kill_after):
        """Run the commands at once, and kill them when the proxy has seen that many more requests."""
        options = {"cluster": proxy.cluster, "namespace": self.release.namespace, "timeout": 25, **OPT_INS}
        arguments = [[definitions(self.dice, self.release)] if each == "apply" else [] for each in commands]
        last = kill_after and len(proxy.requests) + kill_after
        processes = [actor.start(c, self.release.name, *a, **options) for c, a in zip(commands, arguments, strict=True)]
        while any(process.is_alive() for process in processes):
            if last and len(proxy.requests) >= last:
                for process in processes:
                    process.kill()
            await asyncio.sleep(0.002)
        assert {process.exitcode for process in processes} <= {0, -signal.SIGKILL}
        await self.let_the_lock_expire()

    async def let_the_lock_expire(self):
        """In place of the fifteen seconds that the test below really waits."""

        async def aged():
            patch = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
            try:
                return await self.release.client.patch(LEASES, self.release.namespace, "moorage.shop", patch)
            except ApiError as error:
                return error.status == 404

        await eventually(aged)

    async def remind_the_server(self):
        """One that restarts between naming a CRD and establishing it does not go on until the CRD next changes."""
        definition = crd(self.release.group)
        live = await self.release.live(definition)
        if live and not any(c["type"] == "Established" and c["status"] == "True" for c in conditions(live)):
            with suppress(ApiError):
                await self.release.outsider_patches(definition, {"metadata": {"annotations": {"reminded": "yes"}}})
            print("reminded the server of", live["metadata"]["name"])

    async def check(self):
        release, final = self.release, definitions(self.dice, self.release)
        await self.remind_the_server()
        result = await release.apply(*final, timeout=120, **OPT_INS)
        assert [(each.ref, each.reason) for each in result.objects if each.action == "keep"] == []
        assert await self.members() == {(body["kind"], body["metadata"]["name"]) for body in final}
        for body in moorage.Manifest(final):
            assert contains(await release.live(body), body)
        history = await release.history()
        for revision in history:
            assert await moorage.aio.show(release.name, revision.number, **release.options())
        assert history[-1].result == "deployed"

        succeeded(await release.delete(timeout=120))
        assert await self.members() == set()
        assert [await release.client.list(kind, release.namespace) for kind in (SECRETS, LEASES)] == [[], []]
        assert [await release.live(body) for body in self.theirs] == self.theirs

    async def members(self):
        """What carries the release's label, by the cluster's account rather than the inventory's."""
        release = self.release
        served = (await release.client.discover()).resources
        kinds = [r for r in served if r.kind in {*KINDS, "CustomResourceDefinition"} or r.group == release.group]
        found = set()
        for resource in kinds:
            with suppress(ApiError):
                labels = f"{PART_OF}={applyset_id(release.name, release.namespace)}"
                found |= {
                    Ref.of(o)[1::2] for o in await release.client.list(resource, labels=labels, metadata_only=True)
                }
        return found - {("ConfigMap", "label-copy")}


def conditions(live):
    return live["status"].get("conditions") or []


def contains(live, declared):
    if isinstance(declared, dict):
        return all(contains(live.get(key, {}), value) for key, value in declared.items())
    if isinstance(declared, list):
        return len(live) == len(declared) and all(map(contains, live, declared))
    return live == declared


@pytest.mark.parametrize("first", range(0, ROUNDS, AT_ONCE))
async def test_faults_lose_nothing(sandbox, client, first):
    rounds = []
    for seed in range(first, min(first + AT_ONCE, ROUNDS)):
        namespace = f"soak-{seed}-{uuid4().hex[:6]}"
        await client.create(NAMESPACES, thing("v1", "Namespace", namespace))
        rounds.append(Round(seed, Release(sandbox, client, namespace)))

    async def restart_the_server():
        if first % (3 * AT_ONCE) == 0:
            await asyncio.sleep(random.Random(first).uniform(1, 6))
            await asyncio.to_thread(sandbox.restart_api_server)

    await asyncio.gather(restart_the_server(), *(each.suffer() for each in rounds))
    await asyncio.gather(*(each.check() for each in rounds))


async def test_a_killed_run_is_finished_by_the_next_with_no_repair(release):
    stuck = workload("stuck", pods={"node": {"fail": "ImagePullBackOff"}})
    await release.apply(config_map("a"))
    process = actor.start(
        "apply", release.name, [config_map("a"), config_map("stray"), stuck], **release.options(on_event=None)
    )
    await eventually(lambda: release.live(stuck))
    process.kill()
    await release.apply(config_map("a"))
    assert [await release.live(config_map("stray")), await release.live(stuck)] == [None, None]
    assert [revision.result for revision in await release.history()] == ["deployed", "interrupted", "deployed"]
