"""A cluster and a release as plain data, so that the planner can be run with no server.

The cluster knows server-side apply by one manager, a few immutable fields, pods and claims of workloads, and the
garbage collector. The release observes it, plans with the real planner, and carries the plan out one write at a time.
"""

import copy
import itertools
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

from moorage import Action, Manifest, Ref, Revision
from moorage.engine.execute.inventory import Inventory
from moorage.engine.observe.installs import Installs
from moorage.engine.options import Options
from moorage.engine.plan.actions import conforming, is_switched_off
from moorage.engine.plan.build import build_plans
from moorage.engine.plan.desired import DesiredState, InProject, Inputs, to_write
from moorage.engine.plan.guard import Guard, Purpose
from moorage.engine.plan.model import PhaseName
from moorage.engine.plan.observed import Contents, Dependants, DryRun, LiveObjects, Observed, owner_references
from moorage.engine.plan.resources import Resources
from moorage.engine.plan.steps import evident_steps
from moorage.engine.ssa.ownership import Ownership, ownership_of, uid_of
from moorage.engine.ssa.request import apply_request
from moorage.kube.discovery import Discovery, Resource
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest.definition import annotations_of, dig
from moorage.release.applyset import PART_OF, Release
from moorage.release.record import Blob, Record
from tests.builders import inside, thing

HOME = "shop"
RELEASE = Release("https://model.invalid", HOME, "shop")
HOLD_BACK = "example.com/hold-back"  # a workload with this annotation keeps its old pod
_KINDS = {
    "": "ConfigMap Secret Service ServiceAccount PersistentVolumeClaim Pod ResourceQuota Namespace",
    "apps": "Deployment StatefulSet",
    "batch": "Job",
    "autoscaling": "HorizontalPodAutoscaler",
    "admissionregistration.k8s.io": "ValidatingWebhookConfiguration ValidatingAdmissionPolicy",
    "apiextensions.k8s.io": "CustomResourceDefinition",
    "example.com": "Widget",
}
_IMMUTABLE = {"Job": "template", "StatefulSet": "volumeClaimTemplates", "PersistentVolumeClaim": "accessModes"}


@cache
def discovery():
    return Discovery(
        Resource(
            group,
            "v2" if group == "autoscaling" else "v1",
            kind,
            f"{kind.lower()}s",
            "k8s.io" not in group and kind != "Namespace",
        )
        for group, names in _KINDS.items()
        for kind in names.split()
    )


def ref_of(body):
    ref = Ref.of(body)
    return ref._replace(namespace=ref.namespace or HOME) if discovery().find(*ref.group_kind).namespaced else ref


class Cluster:
    def __init__(self):
        self.objects = {}
        self._numbers = itertools.count(1)

    def applied(self, body, manager):
        """The object after an apply, which takes the place of all that is there but its identity and its owners."""
        live, after = self.objects.get(Ref.of(body)), copy.deepcopy(body)
        fields = {
            f"f:{key}": {f"f:{name}": {} for name in value} if isinstance(value, dict) else {}
            for key, value in body.items()
        }
        kept = {key: live["metadata"][key] for key in ("uid", "ownerReferences") if live and key in live["metadata"]}
        after["metadata"] |= {"managedFields": [{"manager": manager, "operation": "Apply", "fieldsV1": fields}], **kept}
        return after

    def is_immutable(self, body):
        live, field = self.objects.get(Ref.of(body)), _IMMUTABLE.get(body["kind"])
        return bool(live and field and dig(live, "spec", field) != dig(body, "spec", field))

    def apply(self, body, manager):
        assert not self.is_immutable(body)
        live = self.objects[Ref.of(body)] = self.applied(body, manager)
        live["metadata"].setdefault("uid", f"uid-{next(self._numbers)}")
        if body["kind"] in ("Deployment", "StatefulSet"):
            self._run_controller(live)
        return live

    def outsider_creates(self, body):
        ref = ref_of(body)
        return self.apply(inside(ref.namespace, body) if ref.namespace else body, "outsider")

    def give_owner(self, ref, owner):
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
        live = self.objects[ref]
        self.objects[ref] = live | {
            "metadata": live["metadata"] | {"ownerReferences": [reference | {"uid": uid_of(owner)}]}
        }

    def delete(self, ref, *, orphans=False):
        gone = self.objects.pop(ref)
        for other in list(self.objects):
            live = self.objects.get(other)
            if live and uid_of(gone) in [reference["uid"] for reference in owner_references(live)]:
                if orphans:
                    self.objects[other] = live | {"metadata": live["metadata"] | {"ownerReferences": []}}
                else:
                    self.delete(other)
            elif live and other in self.held_by(ref):
                self.delete(other)

    def held_by(self, ref):
        if ref.kind == "Namespace":
            return [other for other in self.objects if other.namespace == ref.name]
        return [other for other in self.objects if ref.kind == "CustomResourceDefinition" and other.kind == "Widget"]

    def dependants(self):
        owned = [live for ref, live in self.objects.items() if owner_references(live) and ref.kind != "Pod"]
        return Dependants(owned, [live for ref, live in self.objects.items() if ref.kind == "Pod"], self._by_uid())

    def contents(self, ref):
        return Contents([self.objects[other] for other in self.held_by(ref)], self._by_uid())

    def _by_uid(self):
        return {uid_of(live): live for live in self.objects.values()}

    def _run_controller(self, workload):
        namespace, name, template = (
            workload["metadata"]["namespace"],
            workload["metadata"]["name"],
            workload["spec"]["template"],
        )
        pod = thing(
            "v1", "Pod", f"{name}-0", namespace=namespace, labels=template["metadata"]["labels"], spec=template["spec"]
        )
        if HOLD_BACK not in annotations_of(workload) or Ref.of(pod) not in self.objects:
            self.apply(pod, "controller")
        self.give_owner(Ref.of(pod), workload)
        for each in dig(workload, "spec", "volumeClaimTemplates") or ():
            claim = thing("v1", "PersistentVolumeClaim", f"data-{name}-0", namespace=namespace, spec=each["spec"])
            if Ref.of(claim) not in self.objects:
                self.apply(claim, "controller")
            if dig(workload, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete":
                self.give_owner(Ref.of(claim), workload)


def installs(state):
    """The Installs of a server on which ops/shop is "live", "suspended" or "gone", or "has let go" of the release."""
    entry = {"namespace": HOME, "name": RELEASE.name, "left": state == "has let go"}
    metadata = {"namespace": "ops", "name": "shop", "creationTimestamp": ""}
    spec = {"project": {}, "suspend": state == "suspended"}
    body = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Install", "metadata": metadata, "spec": spec}
    found = [] if state == "gone" else [body | {"status": {"releases": [entry]}}]

    async def get(*_):
        return next(iter(found), None)

    async def list_in(_, namespace):
        return found if namespace == "ops" else []

    return Installs(SimpleNamespace(get=get, list=list_in))


class Killed(Exception):
    pass


class ModelRelease:
    def __init__(self):
        self.cluster, self.record, self.manifests = Cluster(), Record(), {}
        self.kept = set()  # what the last run reported as such

    def desired(self, objects=(), verb="apply", *, rollback_to=None, empty_sources=(), deployer=None, **options):
        if verb == "delete" and self.record.latest:
            objects = self.manifests[self.record.latest.digest]
        inputs = Inputs(Manifest(objects), rollback_to=rollback_to, empty_sources=empty_sources)
        bundle = inputs.expand(discovery(), HOME)
        resources = Resources(discovery(), to_write(verb, inputs, bundle))
        project = InProject(deployer=deployer)
        return DesiredState(verb, RELEASE, Options(**options), self.record, inputs, bundle, resources, {}, project)

    def observe(self, state, refusals=None):
        """`refusals` says what the server is to answer to the dry-runs of some objects."""
        cluster, refusals = self.cluster, refusals or {}
        live = LiveObjects(dict(cluster.objects))
        in_doubt = [ref for ref, step in evident_steps(state, state.main, live).items() if not step]
        return Observed(
            live,
            {ref: self._dry_run(state.main[ref], refusals.get(ref)) for ref in in_doubt},
            {ref: refusal for ref, refusal in refusals.items() if ref not in in_doubt},
            cluster.dependants(),
            {
                m.ref: cluster.contents(m.ref)
                for m in state.dropped
                if m.kind in ("Namespace", "CustomResourceDefinition")
            },
            has_content=state.digest in self.record.contents,
        )

    def plan(self, objects=(), verb="apply", refusals=None, **options):
        state = self.desired(objects, verb, **options)
        self.manifests.setdefault(state.digest, list(objects))
        return build_plans([(state, self.observe(state, refusals))])[0]

    def apply(self, *objects, **options):
        plan = self.plan(objects, **options)
        assert self.execute(plan, **options)
        return plan

    def execute(self, plan, *, killed_after=None, failing=(), **options):
        """Whether it succeeded. A kill comes after that many writes, and leaves the record as it was last stored."""
        if any(phase.problems for phase in plan.phases if not phase.name.is_hooks):
            return False
        writes = itertools.count()

        def write():
            assert not plan.is_read_only
            if next(writes) == killed_after:
                raise Killed

        with suppress(Killed):
            return self._execute(plan, Options(**options), write, failing)
        return False

    def _execute(self, plan, options, write, failing):
        inventory, is_delete, succeeded = Inventory(self.record.inventory, plan.revision), plan.erases_record, True
        doomed = {deletion.ref for deletion in plan.deletions if not deletion.keep}
        members = dict(self.record.inventory)
        guard = Guard(RELEASE, options, members, plan.proven, Purpose.DELETE if is_delete else Purpose.PRUNE, doomed)
        self.kept, self._keeps_record = set(), False
        for phase in plan.phases:
            if not succeeded or phase.name is PhaseName.FAIL:
                break
            inventory.intend(phase.steps)
            inventory.note_markers(plan.marked)
            if phase.name is (PhaseName.PRUNE if is_delete else PhaseName.APPLY) and not plan.is_read_only:
                write()
                self._store(plan, inventory, "pending")
            steps, deletions = ({each.ref: each for each in part} for part in (phase.steps, phase.deletions))
            for node in phase.nodes:
                members.update(inventory.members)
                if (step := steps.get(node.id)) and step.action.writes:
                    succeeded &= self._write(step, inventory, guard, write) and node.id not in failing
                elif node.id in deletions and inventory.may_exist(node.id):
                    self._remove(deletions[node.id], inventory, guard, write)
        if not plan.is_read_only:
            write()
            inventory.close()
            self._store(plan, inventory, "deployed" if succeeded else "failed")
        if succeeded and is_delete:
            write()
            inventory.settle_adoptions()
            kept = replace(self.record, revisions=(), contents={}, inventory=dict(inventory.members))
            self.record = kept if self._keeps_record else Record()
        return succeeded

    def _write(self, step, inventory, guard, write):
        cluster, desired, ref = self.cluster, step.desired, step.ref
        if (live := cluster.objects.get(ref)) and step.action is Action.REPLACE:
            purpose = Purpose.HOOK if desired.policy.hook else Purpose.REPLACE
            if not guard.remaking(ref, desired.policy, purpose, orphans=step.orphans).check(live, cluster.dependants()):
                write()
                cluster.delete(ref, orphans=step.orphans)
            elif purpose is Purpose.REPLACE or ref.kind == "Job":
                return False
        live = cluster.objects.get(ref)
        ownership = step.ownership if live else Ownership.OWNED
        request = apply_request(desired, live, ownership, RELEASE.id)
        inventory.sending(ref)
        write()
        reply = cluster.apply(request.body, request.manager)
        inventory.confirm(
            conforming(desired, reply, ownership_of(reply, inventory.members[ref], RELEASE.id), RELEASE.id)
        )
        return True

    def _remove(self, deletion, inventory, guard, write):
        cluster, ref = self.cluster, deletion.ref
        live = cluster.objects.get(ref)
        keep = deletion.keep or (live and guard.check(live, cluster.dependants(), cluster.contents(ref)))
        if keep:
            guard.doomed.discard(ref)
            self.kept.add(ref)
            self._keeps_record |= keep.is_remembered
        if live and keep and keep.unlabel:
            write()
            labels = {key: value for key, value in live["metadata"].get("labels", {}).items() if key != PART_OF}
            cluster.objects[ref] = live | {"metadata": live["metadata"] | {"labels": labels}}
        elif live and not keep:
            write()
            cluster.delete(ref)
        if not keep or keep.let_go:
            inventory.remove(ref)

    def _store(self, plan, inventory, result):
        revisions = [
            revision for revision in self.record.revisions if revision.number < plan.revision or not plan.operation
        ]
        if plan.operation:
            revisions.append(
                Revision("shop", HOME, plan.revision, plan.operation, result, "", "", 0, {}, (), plan.digest)
            )
        contents = {revision.digest: Blob("") for revision in revisions}
        version = str(int(self.record.version or 0) + 1)
        self.record = replace(
            self.record,
            revisions=tuple(revisions),
            contents=contents,
            inventory=dict(inventory.members),
            version=version,
            inventory_blob=Blob(""),
            deployer=plan.deployer,
        )

    def _dry_run(self, desired, refusal):
        live = self.cluster.objects[desired.ref]
        if refusal or is_switched_off(live):
            return DryRun(desired, live, refusal=refusal)
        request = apply_request(
            desired, live, ownership_of(live, self.record.inventory.get(desired.ref), RELEASE.id), RELEASE.id
        )
        if self.cluster.is_immutable(request.body):
            return DryRun(
                desired, live, refusal=Refusal(Cause.IMMUTABLE, "immutable"), dependants=self.cluster.dependants()
            )
        return DryRun(desired, live, self.cluster.applied(request.body, request.manager))
