"""Environments, projects, a running operator's Install and commands by hand all want one release on one cluster.

None changes another's release, and no claim goes unasked. The seeds are chosen as for test_soak.py.
"""

import asyncio
import base64
import json
import os
import random
import signal
import traceback
from collections import Counter
from uuid import uuid4

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CLAIMS, CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Ref, dig, labels_of, mappings_at
from tests import invariants
from tests.builders import claim, config_map, inside, thing
from tests.faults import FaultProxy
from tests.invariants import Party
from tests.operator.running import Operator, Tenant
from tests.sandbox.waiting import eventually
from tests.soak.actor import Actor
from tests.soak.model import uid
from tests.soak.rounds import FAULT_RATE, until_it_has_written
from tests.soak.world import PARENT, RELEASE, age_lease

FIRST = int(os.environ.get("MOORAGE_SOAK_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("MOORAGE_SOAK_ROUNDS", 2)))
AT_ONCE, STEPS = 4, 12
SOURCE = f"{RELEASE}-source"


class MixedRound:
    def __init__(self, seed, sandbox, tenant, folder):
        self.seed, self.dice, self.sandbox, self.folder = seed, random.Random(seed), sandbox, folder
        self.tenant, self.client, self.namespace = tenant, tenant.client, tenant.namespace
        shop, blog = f"shop-{self.namespace}", f"blog-{self.namespace}"  # projects of one name are one in the cluster
        self.parties = [Party(), Party(shop, "prod"), Party(shop, "dev"), Party(blog, "prod")]
        self.operated = self.dice.choice(self.parties[:2])._replace(install=f"{self.namespace}/{RELEASE}")
        self.install, self.install_prunes_volumes = "gone", False
        self.diary, self.tally = [], Counter()

    async def play(self):
        with FaultProxy(self.sandbox.kubeconfig) as self.proxy:
            self.proxy.retry_after = 0
            self.proxy.at_random(seed=self.seed, rate=FAULT_RATE)
            for self.serial in range(STEPS):
                await self.step(self.dice.choice([self.command, self.command, self.change_the_install]))
        if self.install != "gone":
            await self.step(self.uninstall)

    async def step(self, act):
        before, install = await self.live(), self.install
        holder = self.holder(before)
        party, adopt, prune_volumes = await act()
        after = await self.live()
        found = [*invariants.no_claim_goes_unasked(before, after, prune_volumes=prune_volumes)]
        rules = {"install": install, "adopt": adopt}
        found += invariants.no_deployer_changes_anothers_release(party, holder, before, after, **rules)
        if party.install and self.install == "gone" and not holder.install and before != after:
            found.append(f"deleting the Install changed a release of {holder}")
        # A run stores its contents before the index that names it, and may be killed in between.
        written = [ref for ref in before.keys() | after.keys() if before.get(ref) != after.get(ref)]
        has_written = any(not ref.name.startswith(f"{PARENT}.") for ref in written)
        if party.project and install == "gone" and has_written and self.holder(after) not in (party, Party()):
            found.append(f"{party} wrote the release, and its record names {self.holder(after)}")
        self.tally["another's" if invariants.is_anothers(party, holder, **rules) else "free"] += 1
        self.tally["changed"] += before != after
        assert not found, "\n".join([*found, f"the index before: {self.index(before)}", f"after: {self.index(after)}"])

    def files(self, party):
        own = config_map("-".join(["of", party.project or "nobody", party.env or "anywhere"]))
        objects = [config_map("settings", serial=str(self.serial)), own]
        if self.dice.random() < 0.7:
            objects.append(claim("data"))
        self.defined = {Ref.of(body): body for body in (inside(self.namespace, each) for each in objects)}
        release = {"name": RELEASE, "namespace": self.namespace, "sources": ["all.yaml"]}
        file = {"project": party.project, "releases": [release], "environments": {"prod": {}, "dev": {}}}
        return {"all.yaml": moorage.to_yaml(objects)} | ({"moorage.yaml": json.dumps(file)} if party.project else {})

    async def command(self):
        dice, party = self.dice, self.dice.choice(self.parties)
        # An Install that has lost its release goes on trying, and its writes would be taken for the next command's.
        adopt, prune_volumes = self.install != "live" and dice.random() < 0.2, dice.random() < 0.2
        options = {"adopt": adopt, "prune_volumes": prune_volumes, "cluster": self.proxy.cluster, "timeout": 60}
        (folder := self.folder / f"{self.namespace}-{self.serial}").mkdir()
        for name, text in self.files(party).items():
            (folder / name).write_text(text)
        command = dice.choice(["apply", "apply", "delete"])
        if party.project:
            selected = dice.choice([None, RELEASE])
            actor = Actor(folder / "log", f"{command}_project", selected, folder, env=party.env, **options)
        else:
            command = dice.choice([command, command, "rollback"])
            args = [self.defined] if command == "apply" else []
            actor = Actor(folder / "log", command, RELEASE, *args, namespace=self.namespace, **options)
        if dice.random() < 0.25:
            await until_it_has_written(self.proxy, actor, dice, writes=10)
            actor.send(signal.SIGKILL)
        await actor.exited
        await eventually(lambda: not self.proxy.busy)
        await age_lease(self.client, self.namespace, PARENT)
        self.diary.append(f"{party} {command}, {adopt=}, {prune_volumes=}: {actor.ending}")
        assert not actor.crash, actor.crash
        return party, adopt, prune_volumes

    async def change_the_install(self):
        ways = {"gone": [self.sync], "live": [self.suspend, self.uninstall], "suspended": [self.sync, self.uninstall]}
        return await self.dice.choice(ways[self.install])()

    async def sync(self):
        adopt, self.install_prunes_volumes = self.dice.random() < 0.3, self.dice.random() < 0.3
        await self.tenant.put(CONFIG_MAPS, thing("v1", "ConfigMap", SOURCE, data=self.files(self.operated)))
        spec = {"project": {"env": self.operated.env}} if self.operated.project else {}
        await self.tenant.install(**spec, suspend=False, adopt=adopt, pruneVolumes=self.install_prunes_volumes)
        self.install, reason = "live", await eventually(self.conclusion)
        self.diary.append(f"{self.operated} syncs, {adopt=}, pruneVolumes={self.install_prunes_volumes}: {reason}")
        assert reason in ("Installed", "ReleaseTaken"), await self.tenant.get(INSTALLS, RELEASE)
        if reason == "ReleaseTaken":  # or it would take the release as soon as a later command has deleted that
            await self.suspend()
        return self.operated, adopt, self.install_prunes_volumes

    async def suspend(self):
        await self.tenant.install(**await self.spec() | {"suspend": True})
        await self.tenant.until(lambda install: install.status.observed_generation == install.generation)
        self.install = "suspended"
        self.diary.append("the Install is suspended")
        return self.operated, False, False

    async def uninstall(self):
        await self.tenant.uninstall()
        self.install = "gone"
        self.diary.append("the Install is deleted")
        return self.operated, False, self.install_prunes_volumes

    async def spec(self):
        return (await self.tenant.get(INSTALLS, RELEASE))["spec"]

    async def conclusion(self):
        install = await self.tenant.get(INSTALLS, RELEASE)
        for each in mappings_at(install, "status", "conditions"):
            is_current = each.get("observedGeneration") == install["metadata"]["generation"]
            if each["type"] == "Ready" and is_current and each["reason"] not in ("Installing", "NotReady"):
                return each["reason"]
        return None

    def holder(self, live):
        """Whom the record names, as docs/stored-formats.md describes it."""
        return Party(*(self.index(live).get("deployer", {}).get(field, "") for field in Party._fields))

    def index(self, live):
        data = live.get(Ref("", "Secret", self.namespace, PARENT), {}).get("data")
        return json.loads(base64.b64decode(data["index"])) if data else {}

    async def live(self):
        """The release's objects and record, without what the controllers write."""
        lists = [await self.client.list(kind, self.namespace) for kind in (CONFIG_MAPS, CLAIMS, SECRETS)]
        return {
            Ref.of(body): {"data": body.get("data"), "metadata": {"uid": uid(body), "labels": labels_of(body)}}
            for found in lists
            for body in found
            if Ref.of(body).name not in (SOURCE, "kube-root-ca.crt") and not dig(body, "metadata", "deletionTimestamp")
        }


async def test_no_deployer_changes_anothers_release(sandbox, client, tmp_path):
    turns, failed, tally, name = asyncio.Semaphore(AT_ONCE), [], Counter(), f"operator-{uuid4().hex[:8]}"

    async def play(seed):
        async with turns:
            tenant = await Tenant.create(client, f"mixed-{seed}-{uuid4().hex[:4]}", name)
            played = MixedRound(seed, sandbox, tenant, tmp_path)
            try:
                await played.play()
            except Exception:
                failed.append(seed)
                print(f"\nFAILED seed {seed}", *played.diary, traceback.format_exc(-2), sep="\n", flush=True)
            tally.update(played.tally)

    with Operator(sandbox, tmp_path, name, name) as operator:
        (await operator.prepare()).start()
        await asyncio.gather(*map(play, SEEDS))
    print(f"\n{len(SEEDS) - len(failed)} of {len(SEEDS)} mixed rounds passed: {dict(tally)}")
    assert not failed
