"""The planner as a function: what it makes of a record, live objects and the server's answers."""

from dataclasses import replace

import msgspec
import pytest

from moorage import Action, InputError, State
from moorage.engine.plan.model import PhaseName, Plan, Resize
from moorage.engine.plan.replacement import outlasts, resizes
from moorage.engine.plan.steps import _collect_fields, creates_to_check, evident_steps
from moorage.kube.refusals import Cause, Refusal
from moorage.manifest.quantities import parse_quantity
from tests.builders import (
    annotated,
    autoscaler,
    claim,
    config_map,
    crd,
    job,
    pod,
    secret,
    service,
    thing,
    webhook,
    widget,
    workload,
)
from tests.engine.model import HOLD_BACK, ModelRelease, ref_of

ANCHOR, KEEP = config_map("anchor"), {"moorage.dev/keep": "true"}
POLICY = thing("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "few", spec={"most": 1})
DENIED = Refusal(Cause.DENIED, "ValidatingAdmissionPolicy 'few' with binding 'b' denied request: too many")


@pytest.fixture
def model():
    return ModelRelease()


def hook(body, moments="pre-install"):
    return annotated(body, {"helm.sh/hook": moments})


def mounting(name):
    return workload("web", pods={"volumes": [{"name": "v", "configMap": {"name": name}}]})


def database(size="1Gi", when_deleted="Retain", **claim_spec):
    template = claim("data", resources={"requests": {"storage": size}}, **claim_spec)
    retention = {"whenDeleted": when_deleted}
    return workload(
        "db", "StatefulSet", volumeClaimTemplates=[template], persistentVolumeClaimRetentionPolicy=retention
    )


def with_claim_template(name):
    return workload("db", "StatefulSet", volumeClaimTemplates=[claim(name)])


def node_port(name):
    return service(name, type="NodePort", ports=[{"port": 80, "nodePort": 30777}])


def outcome_of(plan, body):
    return next(outcome for outcome in plan.outcomes if outcome.ref == ref_of(body))


def problems(plan):
    return "\n".join(problem.message for problem in plan.phase(PhaseName.APPLY).problems)


def goes_first(plan):
    return [deletion.ref for deletion in plan.phase(PhaseName.CLEAR).deletions] if plan.phase(PhaseName.CLEAR) else []


@pytest.mark.parametrize(
    ("before", "after", "options", "action"),
    [
        pytest.param(None, config_map("a"), {}, Action.CREATE, id="new"),
        pytest.param(config_map("a"), config_map("a"), {}, Action.UNCHANGED, id="the same"),
        pytest.param(config_map("a"), config_map("a", k="v"), {}, Action.UPDATE, id="changed"),
        pytest.param(job("j"), job("j", pods={"image": "b"}), {"allow_replace": True}, Action.REPLACE, id="immutable"),
        pytest.param(
            hook(job("j"), "pre-install,pre-upgrade"),
            hook(job("j", parallelism=2), "pre-upgrade"),
            {},
            Action.REPLACE,
            id="a hook",
        ),
        pytest.param(
            config_map("a"),
            annotated(config_map("a", k="v"), {"kapp.k14s.io/update-strategy": "skip"}),
            {},
            Action.UNCHANGED,
            id="only ever created",
        ),
        pytest.param(
            config_map("a"),
            annotated(config_map("a"), {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}),
            {},
            Action.KEEP,
            id="switched off",
        ),
    ],
)
def test_the_action(model, before, after, options, action):
    model.apply(ANCHOR, *filter(None, [before]))
    plan = model.plan([ANCHOR, after], **options)
    assert (outcome_of(plan, after).action, problems(plan)) == (action, "")
    assert plan.is_read_only == (before == after)
    assert msgspec.json.decode(msgspec.json.encode(plan, enc_hook=str), type=Plan) == plan


@pytest.mark.parametrize(
    ("body", "pruned", "with_volumes", "deleted"),
    [
        (config_map("plain"), "", "", ""),
        (annotated(config_map("marked"), KEEP), "keep marker", "keep marker", "keep marker"),
        (annotated(config_map("m"), {"moorage.dev/keep": "on-prune"}), "keep marker", "keep marker", ""),
        (claim("data"), "holds data", "", "moorage delete shop -n shop --prune-volumes"),
        (database(when_deleted="Delete"), "its claims would go", "", "its claims would go"),
        (database(), "", "", ""),
        (hook(secret("key")), "made by a hook", "made by a hook", ""),
        (hook(job("setup")), "", "", ""),
        (thing("v1", "Namespace", "shop"), "own namespace", "own namespace", "own namespace"),
    ],
)
def test_what_is_kept(model, body, pruned, with_volumes, deleted):
    model.apply(ANCHOR, body)
    plans = model.plan([ANCHOR]), model.plan([ANCHOR], prune_volumes=True), model.plan(verb="delete")
    for plan, reason in zip(plans, (pruned, with_volumes, deleted), strict=True):
        found = outcome_of(plan, body)
        assert found.action is (Action.KEEP if reason else Action.DELETE) and reason in found.reason


@pytest.mark.parametrize(
    ("owned", "fate", "options", "reason"),
    [
        (claim("data"), "dropped", {}, "it owns PersistentVolumeClaim shop/data"),
        (claim("data"), "dropped", {"prune_volumes": True}, ""),
        (claim("data"), "defined", {"prune_volumes": True}, "which stays"),
        (claim("data"), "a controller's", {}, "use --prune-volumes"),
        (claim("data"), "a controller's", {"prune_volumes": True}, ""),
        (secret("s"), "defined", {}, "which stays"),
        (secret("s"), "dropped", {}, ""),
        (secret("s"), "a controller's", {}, ""),
        (annotated(secret("s"), KEEP), "a controller's", {}, "which stays"),
        (thing("v1", "Secret", "s", labels={"applyset.kubernetes.io/part-of": "other"}), "a controller's", {}, "stays"),
    ],
)
@pytest.mark.parametrize("directly", [True, False])
def test_an_owner_stays_for_what_the_garbage_collector_would_take(model, owned, fate, options, reason, directly):
    cluster, owner = model.cluster, config_map("owner")
    model.apply(ANCHOR, owner, *[owned] * (fate != "a controller's"))
    if fate == "a controller's":
        cluster.outsider_creates(owned)
    between = cluster.outsider_creates(service("between"))
    cluster.give_owner(ref_of(between), cluster.objects[ref_of(owner)])
    cluster.give_owner(ref_of(owned), cluster.objects[ref_of(owner if directly else between)])
    found = outcome_of(model.plan([ANCHOR, *[owned] * (fate == "defined")], **options), owner)
    assert found.action is (Action.KEEP if reason else Action.DELETE) and reason in found.reason


def test_what_a_held_back_pod_uses_goes_once_that_pod_has(model):
    model.apply(config_map("one"), mounting("one"))
    held = config_map("two"), annotated(mounting("two"), {HOLD_BACK: "yes"})
    model.apply(*held)
    again = model.plan(held)
    assert "pod web-0 still uses it" in outcome_of(again, config_map("one")).reason and again.is_read_only
    model.apply(config_map("two"), mounting("two"))
    assert ref_of(config_map("one")) not in model.cluster.objects


@pytest.mark.parametrize(
    ("before", "after", "options", "words"),
    [
        (job("j"), job("j", pods={"image": "b"}), {}, "use --allow-replace"),
        (
            annotated(job("j"), KEEP),
            annotated(job("j", pods={"image": "b"}), KEEP),
            {"allow_replace": True},
            "keep marker",
        ),
        (claim("c"), claim("c", accessModes=[]), {"allow_replace": True}, "use --prune-volumes"),
        (database(), database("2Gi"), {}, "use --allow-replace to remake it around its running pods"),
        (database(when_deleted="Delete"), with_claim_template("other"), {"allow_replace": True}, "with its claims"),
    ],
)
def test_a_replacement_that_is_not_allowed_names_the_way_out(model, before, after, options, words):
    model.apply(before)
    assert words in problems(model.plan([after], **options))


@pytest.mark.parametrize(
    ("deployed", "command", "is_deleted"),
    [
        (False, "prune", False),
        (False, "delete", False),
        (True, "prune", True),
        (True, "delete", True),
        (True, "rollback", False),
    ],
)
def test_an_adopted_object_is_the_release_s_only_from_its_deployed_revision_on(model, deployed, command, is_deleted):
    model.cluster.outsider_creates(precious := secret("precious"))
    model.apply(ANCHOR)
    plan = model.plan([ANCHOR, precious], adopt=True)
    assert model.execute(plan, killed_after=None if deployed else 2, adopt=True) == deployed
    arguments = {"prune": {}, "delete": {"verb": "delete"}, "rollback": {"rollback_to": 1}}[command]
    assert outcome_of(model.plan([ANCHOR], **arguments), precious).action is (
        Action.DELETE if is_deleted else Action.KEEP
    )


@pytest.mark.parametrize(("others", "action"), [([ANCHOR], Action.UNCHANGED), ([], Action.REPLACE)])
def test_an_install_hook_spares_its_secret_if_the_release_s_objects_are_there(model, others, action):
    model.apply(hook(secret("key", k="first")), *others)
    model.record = type(model.record)()
    assert outcome_of(model.plan([ANCHOR, hook(secret("key", k="second"))]), secret("key")).action is action


def test_a_source_that_gave_nothing_stops_only_a_run_that_would_prune(model):
    model.apply(ANCHOR, config_map("b"))
    with pytest.raises(InputError, match="<stdin> gave no objects, and this run would prune ConfigMap shop/b"):
        model.plan([ANCHOR], empty_sources=("<stdin>",))
    for objects, options in ([ANCHOR, config_map("b")], {}), ([ANCHOR], {"prune": False}):
        assert not model.plan(objects, empty_sources=("<stdin>",), **options).deletions
    assert model.plan([ANCHOR], empty_sources=("<stdin>",), allow_empty=True).deletions


@pytest.mark.parametrize(
    ("dropped", "staying", "is_first"),
    [
        (webhook("shop", "", "pods"), ANCHOR, True),
        (POLICY, ANCHOR, True),
        (thing("v1", "ResourceQuota", "q"), ANCHOR, True),
        (autoscaler("web"), workload("web", replicas=2), True),
        (autoscaler("web"), workload("web"), False),
        (annotated(POLICY, KEEP), ANCHOR, False),
        (config_map("plain"), ANCHOR, False),
    ],
)
def test_what_would_be_in_the_way_goes_first(model, dropped, staying, is_first):
    model.apply(dropped, staying)
    assert goes_first(model.plan([staying])) == [ref_of(dropped)] * is_first


@pytest.mark.parametrize(
    ("refusal", "held"),
    [
        (Refusal(Cause.TAKEN, "30777: provided port is already allocated"), "30777"),
        (Refusal(Cause.QUOTA, "exceeded quota: q"), "a part of that quota"),
        (Refusal(Cause.DENIED, "that host is already defined in shop/old"), "what it asks for"),
    ],
)
def test_a_holder_that_is_to_be_pruned_is_named_or_swapped(model, refusal, held):
    model.apply(node_port("old"))
    arguments = [node_port("new")], "apply", {ref_of(node_port("new")): refusal}
    assert f"Service shop/old, which this run prunes, holds {held}; use --allow-replace" in problems(
        model.plan(*arguments)
    )
    swapping = model.plan(*arguments, allow_replace=True)
    assert (problems(swapping), goes_first(swapping)) == ("", [ref_of(node_port("old"))])


@pytest.mark.parametrize(
    ("policy", "is_deferred"), [([POLICY | {"spec": {"most": 2}}], True), ([], True), ([POLICY], False)]
)
def test_a_denial_is_checked_again_only_if_its_policy_changes(model, policy, is_deferred):
    model.apply(POLICY, workload("web", replicas=1))
    web = workload("web", replicas=2)
    plan = model.plan([*policy, web], refusals={ref_of(web): DENIED})
    assert bool(problems(plan)) != is_deferred
    waits = [(edge.parent, edge.child) for edge in plan.phase(PhaseName.APPLY).edges]
    assert waits == [(ref_of(POLICY), ref_of(web))] * (is_deferred and bool(policy))


@pytest.mark.parametrize(
    ("cause", "stops_apply", "fails_plan"),
    [
        (Cause.MALFORMED, True, True),
        (Cause.INVALID, True, True),
        (Cause.DENIED, False, True),
        (Cause.UNANSWERED, False, False),
    ],
)
def test_what_the_refusal_of_a_new_object_stops(model, cause, stops_apply, fails_plan):
    refusals = {ref_of(ANCHOR): Refusal(cause, "no")}
    assert bool(problems(model.plan([ANCHOR], refusals=refusals))) == stops_apply
    assert (outcome_of(model.plan([ANCHOR], "plan", refusals), ANCHOR).state is State.FAILED) == fails_plan


def test_a_resource_is_checked_against_the_crd_that_comes_with_it(model):
    port = {"type": "object", "properties": {"number": {"type": "integer"}}}
    fields = {
        "ports": {"type": "array", "items": port},
        "tags": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    definition = crd("example.com", spec={"type": "object", "properties": fields})
    assert not problems(model.plan([definition, widget("example.com", ports=[{"number": 1}], tags={"any": "x"})]))
    assert "spec.ports[0].numbr: field not declared" in problems(
        model.plan([definition, widget("example.com", ports=[{"numbr": 1}])])
    )


def test_a_custom_resources_fields_are_not_taken_for_a_schemas():
    seen = set()
    _collect_fields({"properties": {"db": {"default": {"timeout": 1}}}}, "Widget", seen)
    before = len(seen)
    _collect_fields({"properties": {"db": {"default": {"timeuot": 1}}}}, "Widget", seen)
    assert len(seen) > before


def nested(depth, **innermost):
    return {"type": "array", "items": nested(depth - 1, **innermost)} if depth else {"type": "object", **innermost}


@pytest.mark.parametrize(
    ("objects", "verb", "checked"),
    [
        ([config_map(f"c{n}", **{f"key{n}": "v"}) for n in range(5)], "apply", ["c0"]),
        ([config_map(f"c{n}") for n in range(3)], "plan", ["c0", "c1", "c2"]),
        ([workload("a"), workload("b"), workload("c", replica=2)], "apply", ["a", "c"]),
        ([workload("a", replicas=1), workload("b", replicas="1")], "apply", ["a", "b"]),
        ([workload("a"), workload("b", containers=[{"name": "main"}])], "apply", ["a", "b"]),
        ([node_port("a"), node_port("b")], "apply", ["a", "b"]),
        ([config_map("large", key="v" * 100), config_map("small", key="v")], "apply", ["small"]),
        ([crd("a.io", spec=nested(1)), crd("b.io", spec=nested(3, default={"a": 1}))], "apply", ["widgets.a.io"]),
        (
            [crd("a.io", spec=nested(1)), crd("b.io", spec=nested(3, typo=True))],
            "apply",
            ["widgets.a.io", "widgets.b.io"],
        ),
    ],
)
def test_one_dry_run_serves_the_new_objects_with_the_same_fields(model, objects, verb, checked):
    state = model.desired(objects, verb)
    steps = evident_steps(state, state.main, model.observe(state).live)
    assert [each.ref.name for each in creates_to_check(state, steps.values(), [], set())] == checked


@pytest.mark.parametrize(
    ("old", "figures", "fits"),
    [
        (job("j"), "count/jobs.batch=1 count/jobs.batch=1 count/jobs.batch=1", True),
        (job("j"), "count/jobs.batch=1 count/jobs.batch=3 count/jobs.batch=2", False),
        (claim("c"), "requests.storage=2Gi requests.storage=1Gi requests.storage=2Gi", True),
        (claim("c"), "requests.storage=3Gi requests.storage=1Gi requests.storage=2Gi", False),
        (
            claim("c"),
            " ".join(f"gold.storageclass.storage.k8s.io/persistentvolumeclaims={n}" for n in (1, 1, 1)),
            False,
        ),
        (node_port("s"), "services.nodeports=2 services.nodeports=1 services.nodeports=1", False),
        (service("s"), "services.loadbalancers=1 services.loadbalancers=1 services.loadbalancers=1", False),
        (
            pod("p", container={"resources": {"limits": {"cpu": "500m"}}}),
            "limits.cpu=1 limits.cpu=500m limits.cpu=1",
            True,
        ),
        (
            pod("p", container={"resources": {"requests": {"cpu": "1"}}}),
            "limits.cpu=1 limits.cpu=1 limits.cpu=1",
            False,
        ),
        # The quota has not counted the old pod yet.
        (pod("p", container={"resources": {"requests": {"cpu": "1"}}}), "cpu=3 cpu=0 cpu=2", False),
        (pod("p", container={"resources": {"requests": {"cpu": "1"}}}), "cpu=2 cpu=500m cpu=2", False),
    ],
)
def test_a_successor_counts_on_only_its_predecessor_s_share_of_a_quota(old, figures, fits):
    message = "exceeded quota: q, requested: {}, used: {}, limited: {}".format(*figures.split())
    assert outlasts(Refusal(Cause.QUOTA, message), old) != fits


def test_only_its_own_smaller_claims_grow():
    sizes = {
        "data-db-0": "1Gi",
        "data-db-1": "2048Mi",
        "data-db-12": "1500M",
        "data-db-other-0": "1Gi",
        "logs-db-0": "1",
    }
    claims = [claim(name, resources={"requests": {"storage": size}}) for name, size in sizes.items()]
    assert list(resizes(database("2Gi"), claims)) == [Resize("data-db-0", "2Gi"), Resize("data-db-12", "2Gi")]


@pytest.mark.parametrize(
    ("text", "value"), [("500m", 0.5), ("2Ki", 2048), ("1e3", 1000), ("1E", 10**18), (3, 3), ("1.5k", 1500)]
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


def test_a_plan_says_which_record_it_is_based_on(model):
    model.apply(ANCHOR)
    model.record = replace(model.record, version="42")
    assert model.plan([ANCHOR]).based_on == "42"


@pytest.mark.parametrize(("needed", "hints"), [("migrat", ["did you mean migrate?"]), ("theirs", []), ("migrate", [])])
def test_a_dependency_that_is_nearly_the_name_of_an_object_gets_a_warning(model, needed, hints):
    plan = model.plan([job("migrate"), annotated(ANCHOR, {"moorage.dev/depends-on": f"Job/{needed}"})])
    assert [each.rpartition("; ")[2] for each in plan.warnings] == hints
