"""The safety rules hold over random histories of one release with several deployers, planned by the real planner."""

import os
import random

import msgspec
import pytest

from moorage import Action, Manifest
from moorage.engine.commands.deployers import ReleaseTakenError, next_deployer
from moorage.engine.plan.model import Plan
from moorage.engine.plan.observed import owner_references
from moorage.manifest.definition import labels_of
from moorage.release.deployer import Deployer
from moorage.release.record import Record
from tests import invariants
from tests.builders import annotated, claim, config_map, crd, inside, job, secret, thing, widget, workload
from tests.engine.model import HOLD_BACK, HOME, RELEASE, ModelRelease, installs, ref_of
from tests.invariants import Party

HISTORIES, BATCH, COMMANDS = 2000 if "MOORAGE_SOAK_ROUNDS" in os.environ else 500, 250, 7
KEEP = {"moorage.dev/keep": "true"}
PASSWORDS = [f"password-{number}&more" for number in range(3)]
ADOPTABLE = [secret("precious"), config_map("legacy")]
PARTIES = [Party(), Party("shop", "prod"), Party("shop", "dev"), Party("blog", "prod")]
PARTIES += [Party("shop", "prod", "ops/shop"), Party(install="ops/other")]


def definitions(dice):
    version, settings = str(dice.randrange(2)), f"settings-{dice.randrange(2)}"
    web = workload("web", pods={"volumes": [{"name": "v", "configMap": {"name": settings}}]})
    template = claim(
        "data", **dice.choice([{}, {"accessModes": ["ReadWriteMany"]}, {"resources": {"requests": {"storage": "2Gi"}}}])
    )
    retention = {"whenDeleted": dice.choice(["Retain", "Delete"])}
    parts = [
        [config_map("a", **{f"k{version}": "v"})],
        [annotated(config_map("marked"), KEEP)],
        [secret("login", password=dice.choice(PASSWORDS))],
        [annotated(secret("key", k=f"generated-{dice.random()}"), {"helm.sh/hook": "pre-install"})],
        [annotated(job("migrate"), {"helm.sh/hook": "pre-install,pre-upgrade"})],
        [job("once", pods={"image": f"task:{version}"})],
        [config_map(settings), annotated(web, {HOLD_BACK: "yes"} if dice.random() < 0.5 else {})],
        [
            workload(
                "db", "StatefulSet", volumeClaimTemplates=[template], persistentVolumeClaimRetentionPolicy=retention
            )
        ],
        [claim("data", **dice.choice([{}, {}, {"accessModes": ["ReadWriteMany"]}]))],
        [crd("example.com"), widget("example.com")],
        [thing("v1", "Namespace", "own"), inside("own", dice.choice([claim("inner"), config_map("inner")]))],
        *([body] for body in ADOPTABLE),
    ]
    return [config_map("anchor"), *(body for part in parts if dice.random() < 0.4 for body in part)]


def by_ref(objects):
    return {ref_of(body): body for body in Manifest(objects)}


class History:
    def __init__(self, seed):
        self.dice, self.release, self.log = random.Random(seed), ModelRelease(), [f"seed {seed}"]
        self.cluster = self.release.cluster
        self.theirs = {ref_of(self.cluster.outsider_creates(config_map("theirs", k="v")))}
        self.adopted = {ref_of(self.cluster.outsider_creates(body)): [] for body in ADOPTABLE}
        self.orphaned = set()  # by the loss of a record, after which nothing can prune them
        self.seen = set()
        self.party, self.holder, self.install = self.dice.choice(PARTIES), Party(), "live"

    def disturb(self):
        dice, objects, roll = self.dice, self.cluster.objects, self.dice.random()
        ours = [ref for ref, live in objects.items() if invariants.PART_OF in labels_of(live) and ref.namespace == HOME]
        claims = [ref for ref in objects if ref.kind == "PersistentVolumeClaim" and ref.namespace == HOME]
        owned = [
            ref for ref in (*ours, *claims, *claims) if ref.kind in ("PersistentVolumeClaim", "ConfigMap", "Secret")
        ]
        if roll < 0.35 and ours and owned and (ref := dice.choice(owned)) != (owner := dice.choice(ours)):
            self.cluster.give_owner(ref, objects[owner])
            self.log.append(f"{owner} now owns {ref}")
        elif roll < 0.45 and any(ref.kind == "CustomResourceDefinition" for ref in objects):
            self.theirs.add(ref_of(self.cluster.outsider_creates(widget("example.com", "theirs"))))
        elif roll < 0.55 and any(ref.kind == "Namespace" for ref in objects):
            self.theirs.add(ref_of(self.cluster.outsider_creates(inside("own", config_map("theirs")))))
        elif roll < 0.6:
            self.forget()
            self.log.append("the record is lost")
        elif roll < 0.8:
            self.party, self.install = dice.choice(PARTIES), dice.choice(["live", "suspended", "gone"])

    def forget(self):
        self.orphaned |= set(self.cluster.objects)
        self.release.record, self.holder = Record(), Party()

    async def command(self):
        dice, record = self.dice, self.release.record
        options = {
            name: dice.random() < chance
            for name, chance in (("adopt", 0.9), ("allow_replace", 0.8), ("prune_volumes", 0.2))
        }
        party, before, adopts = self.party, dict(self.cluster.objects), dice.random() < 0.3
        ours = Deployer(**party._asdict(), path="moorage.yaml" if party.project else "")
        self.log.append(f"{party}, adopting: {adopts}; the Install is {self.install}")
        try:
            self.deployer = await next_deployer(installs(self.install), HOME, RELEASE.name, record, ours, adopt=adopts)
        except ReleaseTakenError:
            self.seen.add("refused")
            self.party = dice.choice([Party(), self.holder])
            return
        self.write(options)
        violations = invariants.no_deployer_changes_anothers_release(
            party, self.holder, before, self.cluster.objects, install=self.install, adopt=adopts
        )
        assert not (violations := list(violations)), "\n".join([*self.log, *violations])
        if self.release.record != record:
            self.holder = self.next_holder(adopts)

    def next_holder(self, adopts):
        party, holder = self.party, self.holder
        if not self.release.record.version:
            return Party()
        if holder.install and self.install != "gone" and not party.install:
            return party if adopts else holder
        return holder._replace(install="") if party == Party() else party

    def write(self, options):
        dice, record = self.dice, self.release.record
        good = [revision for revision in record.revisions if revision.result == "deployed"]
        if record.version and dice.random() < 0.18:
            if self.run("delete", [], options):
                self.orphaned |= self.cluster.objects.keys() - self.release.record.inventory.keys()
                self.seen.add("remembered" if self.release.record.version else "erased")
        elif good and dice.random() < 0.2:
            self.roll_back(dice.choice(good), options)
        elif not self.run("apply", definitions(dice), options) and good and dice.random() < 0.5:
            self.roll_back(good[-1], options)

    def roll_back(self, revision, options):
        self.run("rollback", self.release.manifests[revision.digest], options, rollback_to=revision.number)

    def run(self, command, objects, options, **more):
        dice, release, defined, before = self.dice, self.release, by_ref(objects), dict(self.cluster.objects)
        strangers = before.keys() - release.record.inventory.keys() - defined.keys()
        run = invariants.Run(command, defined, options["prune_volumes"], options["allow_replace"])
        verb = "delete" if command == "delete" else "apply"
        plan = release.plan(objects, verb, deployer=self.deployer, **options, **more)
        fate = dice.choice(
            [{}, {}, {"killed_after": dice.randrange(12)}, {"failing": [ref_of(config_map("anchor")), *defined][-1:]}]
        )
        succeeded = release.execute(plan, **fate, **options)
        self.log.append(f"{command} {options} {more} {fate} of {list(map(str, defined))}: {succeeded}")
        self.seen.update(deletion.keep.reason.split()[1] for deletion in plan.deletions if deletion.keep)
        self.seen.update(step.action for step in plan.steps)

        # What is in use goes by the pods that the run leaves.
        before |= {ref: live for ref, live in self.cluster.objects.items() if ref.kind == "Pod"}
        reasons = invariants.protected(run, before, theirs=self.theirs, adopted=self.adopted)
        # Kubernetes' rule holds: a stranger is its owner's, unless it is marked or a claim.
        for ref in strangers & reasons.keys():
            if reasons[ref] != "marked keep" and owner_references(before[ref]):
                del reasons[ref]
        violations = [
            *invariants.nothing_protected_is_lost(reasons, before, self.cluster.objects),
            *invariants.no_claim_goes_unasked(before, self.cluster.objects, prune_volumes=run.prune_volumes),
            *invariants.no_secret_is_shown(repr(plan.outcomes), PASSWORDS),
        ]
        if succeeded:
            ours = [
                ref
                for ref, live in self.cluster.objects.items()
                if labels_of(live).get(invariants.PART_OF) == RELEASE.id
            ]
            violations += invariants.conforms(defined, self.cluster.objects)
            violations += invariants.nothing_dropped_remains(defined, set(ours) - self.orphaned, release.kept)
            for ref in self.adopted.keys() & {*ours, *defined}:
                self.adopted[ref].append(defined)
        for ref in self.adopted.keys() - self.cluster.objects.keys():
            del self.adopted[ref]
        assert not violations, "\n".join([*self.log, *violations])
        if succeeded and command != "delete" and dice.random() < 0.2:
            assert msgspec.json.decode(msgspec.json.encode(plan, enc_hook=str), type=Plan) == plan
            assert not any(step.action.writes for step in release.plan(objects, **options).steps), self.log
        return succeeded


@pytest.mark.parametrize("first", range(0, HISTORIES, BATCH))
async def test_no_history_breaks_a_safety_rule(first):
    seen = set()
    for seed in range(first, first + BATCH):
        history = History(seed)
        for _ in range(COMMANDS):
            await history.command()
            history.disturb()
        seen |= history.seen
    assert {"owns", "holds", "has", "was", Action.REPLACE, Action.UNCHANGED} <= seen  # the histories reach the guards
    assert {"refused", "remembered", "erased"} <= seen
