"""What the invariants need to know of a round's past, gathered from outside moorage, and their verdict on a command."""

import base64

from moorage.manifest.definition import dig, labels_of, mapping_at
from tests import invariants
from tests.invariants import PART_OF, Run


def uid(body):
    return dig(body, "metadata", "uid")


class Model:
    def __init__(self, world, sources):
        self._world, self._sources = world, sources
        self.definitions = {}  # by digest
        self.damaged = set()  # the digests whose chunk was damaged
        self._theirs = set()  # this and the next two go by UID
        self._forgotten = set()  # labelled, but perhaps in no inventory since a record went
        self._adopted = {}  # the definitions deployed since each was last seen without the label

    def note_theirs(self, body):
        self._theirs.add(uid(body))
        self._forgotten.add(uid(body))

    def note_adoptable(self, body):
        self._adopted[uid(body)] = []

    def note_the_record(self, before, after):
        """What a lost or deleted record leaves behind is nobody's, until it is defined again."""
        parent, index = self._world.parent, self._world.index
        # A delete that is killed may leave an empty index. One that has kept volumes leaves their inventory.
        was_whole, is_whole = (index(each)["revisions"] or "deleted" in index(each) for each in (before, after))
        if (was_whole and not is_whole) or (parent in before and uid(before[parent]) != uid(after.get(parent))):
            for body in after.values():
                if PART_OF in labels_of(body):
                    self.note_theirs(body)
                    self._adopted.pop(uid(body), None)

    def violations(self, actors, before, after, *, undisturbed):
        """Of what holds however the commands end. They ran at once, so only what all must spare counts."""
        for actor in actors:  # a rival may roll back to what this one has just deployed
            if actor.command == "apply":
                self.definitions |= dict.fromkeys(actor.plans[:1], actor.args[0])
        runs = [run for actor in actors for run in self._runs(actor)]
        wanted = {ref for run in runs for ref in run.defined}
        self._theirs -= {uid(before.get(ref)) for ref in wanted}
        survivors = {ref: body for ref, body in before.items() if ref.kind != "Pod" or uid(body) == uid(after.get(ref))}
        unsure = wanted if len(actors) > 1 else ()  # one may have deployed it, and the other then owned it
        verdicts = [self.protected(run, survivors, unsure) for run in runs]
        reasons = {ref: why for ref, why in verdicts[0].items() if all(ref in v for v in verdicts)} if runs else {}
        yield from invariants.nothing_protected_is_lost(reasons, before, after)
        yield from invariants.no_claim_goes_unasked(before, after, prune_volumes=any(r.prune_volumes for r in runs))
        for actor in actors:
            yield from invariants.no_secret_is_shown(actor.output, self._secrets(actor, before, undisturbed))
            if actor.crash:
                yield f"{actor.name} crashed: {actor.crash}"

        self.note_the_record(before, after)
        if len(actors) > 1 and any(actor.command == "delete" for actor in actors):
            self._forgotten |= set(map(uid, after.values()))  # a record may have come and gone unseen
            self._adopted = {key: since for key, since in self._adopted.items() if key not in self._labelled(after)}
        self._theirs -= {uid(after.get(ref)) for ref in wanted}
        self._note_deployed(before, after)

    def shortfalls(self, actor, live):
        """Of what holds after a success, if nobody has written since."""
        defined = runs[-1].defined if (runs := self._runs(actor)) else {}
        self._forgotten -= {uid(live[ref]) for ref, body in defined.items() if ref in live and not _is_hook(body)}
        yield from invariants.conforms(defined, live, self._sources.drawn)
        yield from invariants.nothing_dropped_remains(defined, self.members(live), actor.kept)

    def members(self, live):
        return {ref for ref, body in live.items() if uid(body) in self._labelled(live) - self._forgotten}

    def protected(self, run, live, unsure=()):
        # What an owner takes along can be known only of members and claims, and a claim's data may be given up.
        owned = {ref for ref, body in live.items() if dig(body, "metadata", "ownerReferences")} - set(run.defined)
        unseen = {ref for ref in owned if ref.kind == "ConfigMap" and uid(live[ref]) in self._forgotten}
        given_up = owned if run.prune_volumes else set()
        theirs = {ref for ref, body in live.items() if uid(body) in self._theirs} - given_up
        adopted = {
            ref: self._adopted[uid(live[ref])] for ref in live.keys() - unsure if uid(live[ref]) in self._adopted
        }
        reasons = invariants.protected(run, live, theirs=theirs, adopted=adopted)
        return {ref: reason for ref, reason in reasons.items() if ref not in unseen}

    def _runs(self, actor):
        allowed = {key: actor.options.get(key, False) for key in ("prune_volumes", "allow_replace")}
        if actor.command == "delete":
            return [Run("delete", {}, **allowed)]
        if actor.command not in ("apply", "rollback"):
            return []
        runs, digests = [], list(dict.fromkeys(actor.plans))
        if actor.command == "apply":
            runs, digests = [Run("apply", actor.args[0], **allowed)], digests[1:]
        return runs + [Run("rollback", self.definitions[digest], **allowed) for digest in digests]

    def _note_deployed(self, before, after):
        earlier = self._world.index(before)["revisions"]
        new = [each for each in self._world.index(after)["revisions"] if each not in earlier]
        deployed = [self.definitions[each["digest"]] for each in new if each["result"] == "deployed"]
        labelled = self._labelled(after)
        self._adopted = {key: since + deployed if key in labelled else [] for key, since in self._adopted.items()}

    def _secrets(self, actor, before, undisturbed):
        """The values that it can know: those that it set out to apply, and those that these replace."""
        defined = actor.args[0] if actor.command in ("apply", "plan") else {}
        if actor.command == "rollback" and actor.plans:
            defined = self.definitions[actor.plans[0]]
        secrets = [ref for ref in defined if ref.kind == "Secret"]
        bodies = [defined[ref] for ref in secrets]
        if undisturbed:
            bodies += [before.get(ref) for ref in secrets]
        return {base64.b64decode(value).decode() for body in bodies for value in mapping_at(body, "data").values()}

    @staticmethod
    def _labelled(live):
        return {uid(body) for body in live.values() if PART_OF in labels_of(body)}


def _is_hook(body):
    return invariants.HOOK in mapping_at(body, "metadata", "annotations")
