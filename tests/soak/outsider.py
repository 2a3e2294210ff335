"""What other people and accidents do between two commands."""

import base64

from moorage.manifest.definition import Ref, dig, labels_of
from tests.builders import claim, config_map, inside, thing, widget
from tests.invariants import PART_OF
from tests.soak.sources import legacy_objects
from tests.soak.world import PARENT

_OWNERS = {"c2", "c3", "c4", "fixed", "once", "web"}
_DEPENDANTS = {"c0", "c1", "data", "kept", "stray"}


class Outsider:
    """Each deed is given the live objects, and says what it did, or None if there was nothing to do it to."""

    def __init__(self, dice, world, sources, model):
        self.dice, self.world, self.sources, self.model = dice, world, sources, model

    async def moves_in(self, release_id):
        copy = thing("v1", "ConfigMap", "label-copy", labels={PART_OF: release_id})
        for body in config_map("theirs", k="v"), claim("stray"), copy:
            self.model.note_theirs(await self._create(body))
        for body in legacy_objects() * ("legacy" in self.sources.parts):
            self.model.note_adoptable(await self._create(body))

    async def meddles(self, live):
        deeds = [self.sets_an_owner] * 4 + [self.changes_the_claim_policy] * 3 + [self.adds_an_instance] * 2
        deeds += [self.marks_keep, self.edits, self.deletes, self.loses_the_record, self.damages_a_chunk]
        for deed in self.dice.sample(deeds, len(deeds)):
            if done := await deed(live):
                return done
        return None

    async def sets_an_owner(self, live):
        owner = self._one(live, _OWNERS, ("ConfigMap", "Job", "Deployment"))
        dependant = self._one(live, _DEPENDANTS, ("ConfigMap", "PersistentVolumeClaim"))
        if not owner or not dependant:
            return None
        body = live[owner]
        reference = {"apiVersion": body["apiVersion"], "kind": owner.kind, "name": owner.name}
        reference["uid"] = body["metadata"]["uid"]
        await self.world.patch(dependant, {"metadata": {"ownerReferences": [reference]}})
        return f"{owner} now owns {dependant}"

    async def removes_the_owners(self, live):
        for ref, body in live.items():
            if ref.name in _DEPENDANTS and dig(body, "metadata", "ownerReferences"):
                await self.world.patch(ref, {"metadata": {"ownerReferences": None}})

    async def changes_the_claim_policy(self, live):
        if ref := self._one(live, {"database"}, ("StatefulSet",)):
            await self.world.patch(ref, {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}})
        return ref and f"{ref} now deletes its claims"

    async def adds_an_instance(self, live):
        if ref := self._one(live, {"w"}, ("Widget",)):
            self.model.note_theirs(await self._create(widget(ref.group, "theirs")))
        return ref and "made a Widget"

    async def marks_keep(self, live):
        if ref := self._one(live, {"c0", "c2", "data"}, ("ConfigMap", "PersistentVolumeClaim")):
            await self.world.patch(ref, {"metadata": {"annotations": {"moorage.dev/keep": "true"}}})
        return ref and f"marked {ref} keep"

    async def edits(self, live):
        if ref := self._one(live, {"c0", "c1", "c2"}, ("ConfigMap",)):
            await self.world.patch(ref, {"data": {"k": "edited"}})
        return ref and f"edited {ref}"

    async def deletes(self, live):
        if ref := self._one(live, {"c0", "c1", "web"}, ("ConfigMap", "Service")):
            await self.world.delete(ref)
        return ref and f"deleted {ref}"

    async def loses_the_record(self, live):
        if self.world.parent not in live:
            return None
        await self.world.delete(self.world.parent)
        return "deleted the parent Secret"

    async def damages_a_chunk(self, live):
        index = self.world.index(live)
        if not index["revisions"]:
            return None
        revision = self.dice.choice(index["revisions"])
        checksum = index["contents"][revision["digest"]]["sha256"][:16]
        chunk = Ref("", "Secret", self.world.namespace, f"{PARENT}.{checksum}.0")
        if chunk not in live:
            return None
        await self.world.delete(chunk)  # it may be immutable
        if corrupt := self.dice.random() < 0.5:
            made = thing("v1", "Secret", chunk.name, labels=labels_of(live[chunk]), type=live[chunk]["type"])
            await self._create(made | {"data": {"chunk": base64.b64encode(b"noise").decode()}})
        self.model.damaged.add(revision["digest"])
        return f"{'corrupted' if corrupt else 'deleted'} the chunk of revision {revision['number']}"

    def _one(self, live, names, kinds):
        found = sorted(ref for ref in live if ref.name in names and ref.kind in kinds)
        return self.dice.choice(found) if found else None

    async def _create(self, body):
        return await self.world.create(inside(self.world.namespace, body))
