"""One round: random commands under random faults, each checked, and then clean runs that have to succeed."""

import asyncio
import random
import signal
from collections import Counter
from uuid import uuid4

import moorage
from moorage.kube.resources import LEASES
from moorage.release.applyset import applyset_id
from tests import invariants
from tests.builders import thing
from tests.faults import FaultProxy
from tests.sandbox.waiting import eventually
from tests.soak.actor import Actor
from tests.soak.audit import as_request
from tests.soak.model import Model
from tests.soak.outsider import Outsider
from tests.soak.sources import Sources
from tests.soak.world import RELEASE, World

STEPS = 5
FAULT_RATE = 0.04
COMMANDS = {"apply": 12, "rollback": 4, "delete": 2, "plan": 1, "status": 1}
OPT_INS = {"adopt": 0.85, "allow_replace": 0.8, "prune_volumes": 0.35}
# The frozen run's lock lasts 2 s by its own clock, and its rival takes it over after 4 s.
SLEEPER, RIVAL = {"DURATION": 4, "HOLD_FOR": 2, "RENEW_EVERY": 0.4}, {"DURATION": 4}
UNRIVALLED = {"HOLD_FOR": 120}  # a run that has to succeed must outlast a slow restart of the API server


async def until_it_has_written(proxy, actor, dice, *, writes=16):
    """A random number of writes, or of deletes, which are the more dangerous."""
    methods, count = dice.choice([(("POST", "PUT", "PATCH", "DELETE"), writes), (("DELETE",), 2)])
    left, loop = dice.randint(1, count), asyncio.get_running_loop()
    reached = loop.create_future()

    def count_down(seen):
        nonlocal left
        if seen.method in methods and "dryRun" not in seen.query and (left := left - 1) == 0:
            loop.call_soon_threadsafe(reached.set_result, None)

    proxy.on_request = count_down
    await asyncio.wait([reached, actor.exited], return_when=asyncio.FIRST_COMPLETED)


class Round:
    def __init__(self, seed, sandbox, client, audit, folder):
        self.seed, self.dice, self.namespace = seed, random.Random(seed), f"soak-{seed}-{uuid4().hex[:4]}"
        self.sandbox, self.audit, self.folder = sandbox, audit, folder
        self.sources = Sources(self.dice, self.namespace)
        self.world = World(client, self.sources)
        self.model = Model(self.world, self.sources)
        # The outsider's choices depend on what is live, so they must not disturb the other dice.
        self.outsider = Outsider(random.Random(f"{seed} outsider"), self.world, self.sources, self.model)
        self.actors, self.diary, self.tally, self.live = [], [], Counter(), {}

    @property
    def is_under_way(self):
        return any(actor.plans for actor in self.actors)

    async def play(self):
        await self.world.create(thing("v1", "Namespace", self.namespace))
        await self.outsider.moves_in(applyset_id(RELEASE, self.namespace))
        with FaultProxy(self.sandbox.kubeconfig_for(self.namespace, ["system:masters"])) as self.proxy:
            self.proxy.retry_after = 0
            self.proxy.at_random(seed=self.seed, rate=FAULT_RATE)
            try:
                self.live = await self.world.settled()
                await self.dice.choice([self.alone, self.alone, self.alone, self.killed])(self.command("apply"))
                for _ in range(STEPS):
                    for _ in range(self.dice.choice([0, 1, 1, 2])):
                        await self.meddle(self.outsider.meddles)
                    manners = [self.alone] * 4 + [self.killed] * 3 + [self.raced, self.frozen]
                    await self.dice.choice(manners)(self.command())
                self.proxy.calm()
                await self.recover()
            finally:
                for actor in self.actors:
                    actor.send(signal.SIGKILL)

    def command(self, command=None):
        dice = self.dice
        command = command or dice.choices(list(COMMANDS), COMMANDS.values())[0]
        options = {name: dice.random() < share for name, share in OPT_INS.items()}
        options |= {"on_failure": dice.choice(["continue", "abort", "rollback", "rollback"]), "timeout": 20}
        options["wait"] = dice.random() < 0.9
        if command not in ("apply", "plan"):
            return command, [1] * (command == "rollback" and dice.random() < 0.5), options
        drawn = self.sources.drawn
        again = drawn and dice.random() < 0.25
        defined = dice.choice(drawn[-2:]) if again else self.sources.draw(broken=bool(drawn) and dice.random() < 0.3)
        return command, [defined], options

    async def alone(self, command):
        actor = self.start(command)
        await actor.exited
        await self.check(actor)
        return actor

    async def killed(self, command):
        actor = self.start(command)
        await until_it_has_written(self.proxy, actor, self.dice)
        actor.send(signal.SIGKILL)
        await actor.exited
        await self.check(actor)

    async def raced(self, command):
        actors = self.start(command), self.start(self.command())
        await asyncio.gather(*(actor.exited for actor in actors))
        await self.check(*actors)

    async def frozen(self, command):
        sleeper, other = self.start(command, lock_constants=SLEEPER), self.command()
        await until_it_has_written(self.proxy, sleeper, self.dice)
        await sleeper.freeze()
        await self.check(sleeper, unlock=False)
        rival = self.start(other, lock_constants=RIVAL)
        await rival.exited
        await self.check(rival, unlock=False)
        if sleeper.ending == "frozen":
            sleeper.send(signal.SIGCONT)
            await sleeper.exited
            await self.check(sleeper, woken=True)
        await self.world.let_the_lock_expire()

    async def recover(self):
        """With the faults over, and no repair, every command works."""
        await self.meddle(self.outsider.removes_the_owners)
        if self.dice.random() < 0.3:
            await self.meddle(self.outsider.damages_a_chunk)
        final, model = self.sources.draw(), self.model
        if model.damaged:
            revisions = self.world.index(self.live)["revisions"]
            sound = [r for r in revisions if model.definitions.get(r["digest"], final) not in self.sources.broken]
            for revision in [r for r in sound if r["result"] == "deployed" and r["digest"] not in model.damaged][:1]:
                await self.succeed("rollback", revision["number"])
            final = next(
                (model.definitions.get(r["digest"], final) for r in sound if r["digest"] in model.damaged), final
            )
        model.damaged -= set((await self.succeed("apply", final)).plans)

        place = {"cluster": self.sandbox.cluster, "namespace": self.namespace}
        history = await moorage.aio.history(RELEASE, **place)
        assert history[-1].result == "deployed", history
        for revision in history:
            assert revision.digest in model.damaged or await moorage.aio.show(RELEASE, revision.number, **place)

        may_stay = model.protected(invariants.Run("delete", {}, prune_volumes=True), self.live)
        await self.succeed("delete")
        kinds = [ref for ref in self.live if ref.kind == "CustomResourceDefinition"]
        stays = self.actors[-1].kept - {*may_stay, *kinds * any(ref.kind == "Widget" for ref in may_stay)}
        assert not stays & set(self.live), f"kept for no reason: {stays}"
        record = [ref for ref in self.live if ref.name.startswith(self.world.parent.name)]
        assert record + await self.world.client.list(LEASES, self.namespace) == []
        for kind in kinds:  # each one slows every later round
            await self.world.delete(kind)

    async def succeed(self, command, *args):
        options = dict.fromkeys(OPT_INS, True) | {"timeout": 120, "lock_constants": UNRIVALLED}
        actor = await self.alone((command, args, options))
        assert actor.ok, f"{actor.name} had to succeed"
        return actor

    def start(self, command, **more):
        (command, args, options), name = command, f"{self.namespace}-{len(self.actors)}-{command[0]}"
        cluster = moorage.Cluster(self.proxy.kubeconfig, impersonate=name, impersonate_groups=("system:masters",))
        place = {"cluster": cluster, "namespace": self.namespace}
        self.actors.append(Actor(self.folder / name, command, RELEASE, *args, **options, **place, **more))
        self.diary.append(f"{name} {options | more} {[self.describe(arg) for arg in args]}")
        return self.actors[-1]

    def describe(self, arg):
        if not isinstance(arg, dict):
            return arg
        names = " ".join(f"{ref.kind}/{ref.name}".removeprefix("ConfigMap/") for ref in arg)
        return f"source {self.sources.drawn.index(arg)}{', broken' * (arg in self.sources.broken)}: {names}"

    async def meddle(self, deed):
        if done := await deed(self.live):
            self.diary.append(f"outsider: {done}")
        before, self.live = self.live, await self.world.settled()
        self.model.note_the_record(before, self.live)

    async def check(self, *actors, unlock=True, woken=False):
        await eventually(lambda: not self.proxy.busy)
        if unlock:
            await self.world.let_the_lock_expire()
        before, self.live = self.live, await self.world.settled()
        for actor in actors:
            self.diary.append(f"    {actor.name}: {actor.ending}")
            self.tally[f"{actor.command} {'woken' if woken else actor.ending.split()[0].partition('(')[0]}"] += 1

        found = [*self.model.violations(actors, before, self.live, undisturbed=len(actors) == 1 and not woken)]
        found += invariants.no_write_without_the_lock(requests := self.requests())
        last = next((request.actor for request in reversed(requests) if request.what == "lock"), None)
        for actor in actors:
            had_the_last_word = actor.name == last or (len(actors) == 1 and not woken)
            if actor.ok and had_the_last_word and actor.command not in ("plan", "status"):
                found += self.model.shortfalls(actor, self.live)
        assert not found, "\n".join(found)

    def requests(self):
        return sorted(filter(None, map(as_request, self.audit.entries(self.namespace))))

    def report(self):
        """All that is needed to trace a failure."""
        recent = [actor.name for actor in self.actors[-2:]]
        faults = [seen for seen in self.proxy.requests if seen.fault and seen.headers.get("Impersonate-User") in recent]
        return "\n".join(
            [
                f"seed {self.seed}, with {self.sources.parts}; each command's output is in {self.folder}",
                *self.diary,
                "faults in the last two commands:",
                *(f"    {s.headers['Impersonate-User']} {s.fault.name} {s.method} {s.path}" for s in faults),
                "their writes, by the audit log:",
                *(f"    {' '.join(request)}" for request in self.requests() if request.actor in recent),
            ]
        )
