"""Objects move at random between the releases of a project, under faults, kills and rival runs. None is lost.

The seeds are chosen as for test_soak.py.
"""

import asyncio
import json
import os
import random
import signal
import traceback
from uuid import uuid4

import moorage
from moorage.kube import resources
from moorage.kube.discovery import Resource
from moorage.kube.retry import retry
from moorage.manifest.definition import Ref, dig, labels_of
from moorage.release.applyset import PART_OF, applyset_id
from tests import invariants
from tests.builders import annotated, claim, config_map, crd, inside, job, thing, widget
from tests.faults import FaultProxy
from tests.sandbox.waiting import eventually
from tests.soak.actor import Actor
from tests.soak.rounds import FAULT_RATE, UNRIVALLED, until_it_has_written
from tests.soak.world import age_lease

FIRST = int(os.environ.get("MOORAGE_SOAK_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("MOORAGE_SOAK_ROUNDS", 2)))
AT_ONCE, STEPS = 6, 6
NAMES = ["one", "two", "three"]


class ProjectRound:
    def __init__(self, seed, sandbox, client, folder):
        self.seed, self.dice, self.namespace = seed, random.Random(seed), f"moves-{seed}-{uuid4().hex[:4]}"
        self.sandbox, self.client, self.folder = sandbox, client, folder
        self.group, self.has_widgets = f"{self.namespace}.example.com", self.dice.random() < 0.2
        self.deployed = set()  # UIDs
        self.owners, self.defined, self.actors, self.diary = {}, {}, [], []

    async def play(self):
        await self.client.create(resources.NAMESPACES, thing("v1", "Namespace", self.namespace))
        with FaultProxy(self.sandbox.kubeconfig_for(self.namespace, ["system:masters"])) as self.proxy:
            self.proxy.retry_after = 0
            self.proxy.at_random(seed=self.seed, rate=FAULT_RATE)
            try:
                for _ in range(STEPS):
                    await self.step()
                self.proxy.calm()
                await self.recover()
            finally:
                for actor in self.actors:
                    actor.send(signal.SIGKILL)

    def draw(self, *, broken=False):
        """A new project file, in which about half of the objects have another release."""
        dice = self.dice
        once = annotated(config_map("once"), {"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"})
        bodies = [config_map(f"c{n}", k=dice.choice("ab")) for n in range(5) if dice.random() < 0.85]
        bodies += [claim("data"), *[once] * (dice.random() < 0.8), *[widget(self.group)] * self.has_widgets]
        bodies += [job(f"task-{len(self.actors)}", pods={"node": {"fail": "Error"}})] * broken
        bodies = [*(inside(self.namespace, body) for body in bodies), *[crd(self.group)] * self.has_widgets]
        self.defined = {Ref.of(body): body for body in bodies}
        stay = {ref: name for ref, name in self.owners.items() if dice.random() < 0.5}
        self.owners = {ref: stay.get(ref) or dice.choice(NAMES) for ref in self.defined}
        (folder := self.folder / f"{self.namespace}-{len(self.actors)}").mkdir()
        for name in NAMES:
            own = [body for ref, body in self.defined.items() if self.owners[ref] == name]
            (folder / f"{name}.yaml").write_text(moorage.to_yaml([config_map(name), *own]))
        releases = [
            {"name": name, "sources": [f"{name}.yaml"], "onFailure": dice.choice(["continue", "abort", "rollback"])}
            for name in dice.sample(NAMES, len(NAMES))
        ]
        releases[-1]["needs"] = [releases[0]["name"]] * (dice.random() < 0.3)
        (folder / "moorage.yaml").write_text(
            json.dumps({"defaults": {"namespace": self.namespace}, "releases": releases})
        )
        self.diary.append(f"{ {ref.name: name for ref, name in self.owners.items()} } {releases}")
        return folder

    async def step(self):
        dice, before = self.dice, await self.live()
        folder, manner = self.draw(broken=dice.random() < 0.25), dice.choice(["alone", "killed", "killed", "raced"])
        actors = [
            self.start("apply", folder, dice.choice([None, None, dice.choice(NAMES)]))
            for _ in range(1 + (manner == "raced"))
        ]
        if manner == "killed":
            await until_it_has_written(self.proxy, actors[0], dice, writes=24)
            actors[0].send(signal.SIGKILL)
        await self.check(actors, before)
        if dice.random() < 0.3:
            await self.roll_back(folder)

    async def roll_back(self, folder):
        """Undo the last run, perhaps twice over a kill. No volume goes, and what stays is the same object."""
        before = await self.live()
        for is_killed in [True, False][self.dice.randrange(2) :]:
            actor = self.start("rollback", folder)
            if is_killed:
                await until_it_has_written(self.proxy, actor, self.dice, writes=24)
                actor.send(signal.SIGKILL)
            await self.until_ended([actor])
            assert not actor.crash, actor.crash
        after = await self.live()
        staying = dict.fromkeys((ref for ref in before.keys() & after.keys() if ref.kind != "Job"), "still there")
        assert not [*invariants.nothing_protected_is_lost(staying, before, after)]
        assert not [*invariants.no_claim_goes_unasked(before, after, prune_volumes=False)]

    async def until_ended(self, actors):
        await asyncio.gather(*(actor.exited for actor in actors))
        await eventually(lambda: not self.proxy.busy)
        for lease in await self.client.list(resources.LEASES, self.namespace):
            await age_lease(self.client, *Ref.of(lease)[2:])
        self.diary += (f"    {actor.name}: {actor.ending}" for actor in actors)

    async def check(self, actors, before):
        await self.until_ended(actors)
        # A rollback may delete what no successful run has deployed yet.
        is_rolled_back, after = any("rolling back" in actor.output for actor in actors), await self.live()
        protected = (
            ref for ref in before if not is_rolled_back or dig(before[ref], "metadata", "uid") in self.deployed
        )
        reasons = dict.fromkeys(self.defined.keys() & protected, "still defined")
        found = [*invariants.nothing_protected_is_lost(reasons, before, after)]
        found += invariants.no_claim_goes_unasked(before, after, prune_volumes=False)
        if any(actor.ok and actor.name.endswith("-all") for actor in actors):
            self.deployed = {dig(after.get(ref), "metadata", "uid") for ref in self.defined}
        assert not found + [actor.crash for actor in actors if actor.crash], "\n".join(found)

    async def recover(self):
        """With the faults over, one run with no opt-in finishes all that was begun."""
        before, folder = await self.live(), self.draw()
        await self.check([actor := self.start("apply", folder, lock_constants=UNRIVALLED)], before)
        live = await self.live()
        assert actor.ok and not [*invariants.conforms(self.defined, live)]
        labels = {ref: labels_of(body).get(PART_OF) for ref, body in live.items() if ref.name not in NAMES}
        assert labels == {ref: applyset_id(name, self.namespace) for ref, name in self.owners.items()}
        project, cluster = moorage.read_project(folder), self.sandbox.cluster
        assert not (await moorage.aio.plan_project(project, cluster=cluster)).changed
        assert (await moorage.aio.delete_project(project, cluster=cluster)).ok
        assert not [*invariants.no_claim_goes_unasked(live, await self.live(), prune_volumes=False)]
        assert (await moorage.aio.delete_project(project, cluster=cluster, prune_volumes=True)).ok
        assert await self.live() == {} and await self.client.list(resources.SECRETS, self.namespace) == []

    def start(self, command, folder, release=None, **options):
        name = f"{self.namespace}-{len(self.actors)}-{release or 'all'}"
        cluster = moorage.Cluster(self.proxy.kubeconfig)
        self.actors.append(
            Actor(self.folder / name, f"{command}_project", release, folder, cluster=cluster, timeout=60, **options)
        )
        return self.actors[-1]

    async def live(self):
        async def read():
            found = [
                b for r in (resources.CONFIG_MAPS, resources.CLAIMS) for b in await self.client.list(r, self.namespace)
            ]
            if kind := await self.client.get(resources.CRDS, "", f"widgets.{self.group}"):
                widgets = Resource(self.group, "v1", "Widget", "widgets", namespaced=True)
                found += filter(None, [kind, await self.client.get(widgets, self.namespace, "w")])
            return found

        present = (body for body in await retry(read) if not dig(body, "metadata", "deletionTimestamp"))
        return {Ref.of(body): body for body in present if body["metadata"]["name"] != "kube-root-ca.crt"}


async def test_no_move_loses_an_object(sandbox, client, tmp_path):
    turns, failed = asyncio.Semaphore(AT_ONCE), []

    async def play(seed):
        async with turns:
            played = ProjectRound(seed, sandbox, client, tmp_path)
            try:
                await played.play()
            except Exception:
                failed.append(seed)
                print(f"\nFAILED seed {seed}", *played.diary, traceback.format_exc(-2), sep="\n", flush=True)
            else:
                print(seed, end=" ", flush=True)

    await asyncio.gather(*map(play, SEEDS))
    print(f"\n{len(SEEDS) - len(failed)} of {len(SEEDS)} rounds of projects passed")
    assert not failed
