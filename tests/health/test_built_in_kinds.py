import pytest

from moorage.health.judge import declares_status, judge, needs_status
from tests.builders import annotated, autoscaler, claim, config_map, crd, job, pod, secret, service, thing, workload


def live(body, generation=1, **status):
    return body | {"metadata": body["metadata"] | {"generation": generation}, "status": status}


def condition(name, status="True", reason="", message=""):
    return {"type": name, "status": status, "reason": reason, "message": message}


def deployment(existing, updated, available, *conditions, generation=1, **spec):
    counts = {"replicas": existing, "updatedReplicas": updated, "availableReplicas": available}
    body = workload("web", replicas=3, **spec)
    return live(body, generation, observedGeneration=1, conditions=list(conditions), **counts)


def stateful_set(updated, available, existing=3, **strategy):
    body = workload("db", "StatefulSet", replicas=3, updateStrategy=strategy)
    return live(body, observedGeneration=1, replicas=existing, updatedReplicas=updated, availableReplicas=available)


def daemon_set(wanted, updated, available, **strategy):
    counts = {"desiredNumberScheduled": wanted, "updatedNumberScheduled": updated, "numberAvailable": available}
    return live(workload("agent", "DaemonSet", updateStrategy=strategy), observedGeneration=1, **counts)


DEADLINE = condition("Progressing", "False", "ProgressDeadlineExceeded")
QUOTA = condition("ReplicaFailure", "True", "FailedCreate", "exceeded quota: small")
TOKEN = thing("v1", "Secret", "token", type="kubernetes.io/service-account-token")
BALANCER = service("web", type="LoadBalancer")
INGRESS = thing("networking.k8s.io/v1", "Ingress", "web")
API = thing("apiregistration.k8s.io/v1", "APIService", "v1.example.com")
BUDGET = thing("policy/v1", "PodDisruptionBudget", "web")
LIMIT = thing("v1", "ResourceQuota", "small", spec={"hard": {"pods": "1"}})
VOLUME = thing("v1", "PersistentVolume", "disk")
REQUEST = thing("certificates.k8s.io/v1", "CertificateSigningRequest", "me")
CONTROLLER = thing("v1", "ReplicationController", "old", spec={"replicas": 2})

CASES = [
    (deployment(3, 3, 3), "Ready", ""),
    (deployment(4, 1, 3), "Progressing", "1 of 3 replicas updated"),
    (deployment(4, 3, 3), "Progressing", "1 of 4 replicas still old"),
    (deployment(3, 3, 2), "Progressing", "2 of 3 replicas available"),
    (deployment(0, 0, 0, QUOTA), "Progressing", "0 of 3 replicas updated: exceeded quota: small"),
    (deployment(3, 3, 0, DEADLINE), "Failed", "progress deadline exceeded: 0 of 3 replicas available"),
    (deployment(3, 3, 3, DEADLINE), "Ready", ""),
    (deployment(3, 3, 3, generation=2), "Progressing", "status is from generation 1, waiting for generation 2"),
    (deployment(3, 3, 0, DEADLINE, generation=2), "Progressing", "status is from generation 1, waiting for"),
    (deployment(3, 0, 3, paused=True), "Suspended", "the rollout is paused"),
    (deployment(0, 0, 0, paused=True), "Suspended", "the rollout is paused"),
    (deployment(3, 0, 1, paused=True), "Progressing", "1 of 3 replicas available"),
    (live(workload("web", replicas=0)), "Progressing", "generation 1 is not observed yet"),
    (live(workload("web", replicas=0), observedGeneration=1), "Ready", ""),
    (stateful_set(3, 3), "Ready", ""),
    (stateful_set(1, 3), "Progressing", "1 of 3 replicas updated"),
    (stateful_set(3, 3, existing=5), "Progressing", "scaling down from 5 to 3"),
    (stateful_set(1, 3, rollingUpdate={"partition": 2}), "Ready", ""),
    (stateful_set(0, 3, rollingUpdate={"partition": 2}), "Progressing", "0 of 1 replicas updated"),
    (stateful_set(0, 3, rollingUpdate={"partition": 9}), "Ready", ""),
    (stateful_set(0, 3, type="OnDelete"), "Ready", ""),
    (stateful_set(0, 2, type="OnDelete"), "Progressing", "2 of 3 replicas available"),
    (daemon_set(2, 1, 2), "Progressing", "1 of 2 pods updated"),
    (daemon_set(2, 0, 2, type="OnDelete"), "Ready", ""),
    (daemon_set(2, 0, 1, type="OnDelete"), "Progressing", "1 of 2 pods available"),
    (daemon_set(0, 0, 0), "Ready", ""),
    (workload("agent", "DaemonSet"), "Progressing", "no status yet"),
    (live(workload("web", "ReplicaSet"), observedGeneration=1, availableReplicas=1), "Ready", ""),
    (live(CONTROLLER, observedGeneration=1, availableReplicas=1), "Progressing", "1 of 2 replicas available"),
    (live(job("migrate"), active=1, failed=2), "Progressing", "0 of 1 completions, 1 active, 2 failed"),
    (live(job("migrate"), conditions=[condition("Complete")]), "Ready", "complete"),
    (live(job("migrate"), conditions=[condition("Failed", reason="DeadlineExceeded")]), "Failed", "DeadlineExceeded"),
    (live(job("migrate", suspend=True)), "Suspended", "suspended"),
    (thing("batch/v1", "CronJob", "nightly"), "Ready", ""),
    (thing("batch/v1", "CronJob", "nightly", spec={"suspend": True}), "Suspended", "suspended"),
    (live(pod("p"), phase="Running", conditions=[condition("Ready")]), "Ready", ""),
    (live(pod("p"), phase="Running", conditions=[condition("Ready", "False")]), "Progressing", "Running"),
    (live(pod("p"), phase="Succeeded"), "Ready", "succeeded"),
    (live(pod("p"), phase="Failed", reason="Evicted", message="low on memory"), "Failed", "Evicted: low on memory"),
    (live(claim("data"), phase="Bound"), "Ready", ""),
    (live(claim("data"), phase="Pending"), "Progressing", "not bound"),
    (live(claim("data"), phase="Lost"), "Failed", "its volume is lost"),
    (live(VOLUME, phase="Available"), "Ready", "available"),
    (live(VOLUME, phase="Failed", message="no recycler"), "Failed", "Failed: no recycler"),
    (BALANCER, "Progressing", "the load balancer has no address yet"),
    (live(BALANCER, loadBalancer={"ingress": [{"hostname": "lb.example.com"}]}), "Ready", ""),
    (live(INGRESS, loadBalancer={}), "Ready", ""),
    (TOKEN, "Progressing", "no token yet"),
    (TOKEN | {"data": {"token": "eA=="}}, "Ready", ""),
    (crd("example.com"), "Progressing", "not Established yet"),
    (live(crd("example.com"), conditions=[condition("Established")]), "Ready", ""),
    (live(crd("example.com"), conditions=[condition("NamesAccepted", "False", "KindConflict")]), "Failed", "KindConf"),
    (live(API, conditions=[condition("Available", "False", "MissingEndpoints")]), "Progressing", "Available is False"),
    (live(API, conditions=[condition("Available")]), "Ready", ""),
    (live(BUDGET, observedGeneration=1, disruptionsAllowed=0), "Ready", ""),
    (live(BUDGET, conditions=[condition("DisruptionAllowed", "False", "SyncFailed")]), "Ready", "SyncFailed"),
    (LIMIT, "Progressing", "usage is not counted yet"),
    (live(LIMIT, hard={"pods": "1"}), "Ready", ""),
    (live(thing("v1", "Namespace", "shop"), phase="Terminating"), "Terminating", "being deleted"),
    (live(thing("v1", "Node", "n"), conditions=[condition("Ready", "Unknown")]), "Progressing", "Ready is Unknown"),
    (live(REQUEST, conditions=[condition("Approved")]), "Progressing", "not signed yet"),
    (live(REQUEST, conditions=[condition("Denied", reason="Policy")]), "Failed", "Policy"),
]


@pytest.mark.parametrize(("obj", "state", "reason"), CASES, ids=[f"{o['kind']}-{s}-{r}" for o, s, r in CASES])
def test_state_and_reason(obj, state, reason):
    health = judge(obj)
    assert health.state == state
    assert health.reason.startswith(reason) if reason else not health.reason


def test_a_share_of_the_replicas_may_be_enough():
    assert judge(deployment(3, 3, 2), percent=66).state == "Ready"
    assert judge(deployment(3, 3, 2), percent=67).state == "Progressing"
    assert judge(stateful_set(3, 1), percent=30).state == "Ready"


def test_old_replicas_are_no_part_of_that_share():
    assert judge(deployment(5, 2, 3), percent=50) == ("Progressing", "0 of 3 replicas available")


def test_a_claim_that_binds_on_first_use_is_ready_until_it_is_used():
    pending = live(claim("data", storageClassName="local"), phase="Pending")
    used = annotated(pending, {"volume.kubernetes.io/selected-node": "n"})
    assert judge(pending, lazy_classes={"local"}).state == "Ready"
    assert judge(pending, lazy_classes={"other"}).state == "Progressing"
    assert judge(used, lazy_classes={"local"}).state == "Progressing"


def test_a_hook_pod_must_exit():
    running = live(pod("p"), phase="Running", conditions=[condition("Ready")])
    assert judge(running, until_exit=True).state == "Progressing"
    assert judge(live(pod("p"), phase="Succeeded"), until_exit=True).state == "Ready"


def test_a_deleted_object_names_its_finalizers():
    going = deployment(3, 3, 3)
    going["metadata"] |= {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["example.com/backup"]}
    assert judge(going) == ("Terminating", "being deleted, held by example.com/backup")


@pytest.mark.parametrize(
    "body", [config_map("c"), secret("s"), service("s"), INGRESS, autoscaler("web"), thing("v1", "Namespace", "n")]
)
def test_metadata_alone_decides(body):
    assert not needs_status(body)
    assert judge({key: body[key] for key in ("apiVersion", "kind", "metadata")}).state == "Ready"


def test_whatever_can_be_unready_needs_its_status():
    assert all(needs_status(obj) for obj, state, _ in CASES if state not in ("Ready", "Terminating"))


def test_a_crd_declares_status_by_version():
    assert declares_status(crd("example.com", reports=True), "v1")
    assert not declares_status(crd("example.com", reports=True), "v2")
    assert not declares_status(crd("example.com"), "v1")


@pytest.mark.parametrize(
    ("status", "declared"),
    [
        ({"type": "object"}, False),
        ({"type": "object", "properties": {"phase": {"type": "string"}}}, True),
        ({"type": "object", "x-kubernetes-preserve-unknown-fields": True}, True),
        ({"type": "string"}, True),
    ],
)
def test_a_status_that_can_hold_nothing_is_no_status(status, declared):
    definition = crd("example.com")
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status
    assert declares_status(definition, "v1") is declared
