import json
import lzma

import pytest

from moorage.health.judge import judge
from tests.builders import SHARED_DATA, annotated


def resource(kind="example.com/Widget", *, spec=None, **status):
    group, _, kind = kind.partition("/")
    body = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "w", "generation": 2}, "spec": spec or {}}
    return body | ({"status": status} if status else {})


def conditions(text):
    """Conditions from `Type=Status/Reason@generation`, each a second later than the one before."""
    made = []
    for second, word in enumerate(text.split()):
        word, _, generation = word.partition("@")
        word, _, reason = word.partition("/")
        name, _, status = word.partition("=")
        since = f"2026-01-01T00:00:0{second}Z"
        entry = {"type": name, "status": status or "True", "reason": reason, "lastTransitionTime": since}
        made.append(entry | ({"observedGeneration": int(generation)} if generation else {}))
    return made


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("Ready", "Ready"),
        ("Ready=False/Failed", "Progressing"),
        ("Ready=Unknown", "Progressing"),
        ("Ready@1", "Progressing"),
        ("Ready@2 Released@1", "Ready"),
        ("Ready Degraded", "Progressing"),
        ("Ready Degraded=False", "Ready"),
        ("Ready@2 Degraded@1", "Ready"),
        ("Ready Synced=False/ReconcileError", "Progressing"),
        ("Ready BackupAvailable=False/NoBackupYet", "Ready"),
        ("Ready Reconciling", "Progressing"),
        ("Creating Error Ready", "Ready"),
        ("Progressing/ReplicaSetUpdated Available", "Progressing"),
        ("Progressing/NewReplicaSetAvailable Available", "Ready"),
        ("Available Progressing=False/ProgressDeadlineExceeded", "Progressing"),
        ("Ready=False Stalled/InvalidURL", "Failed"),
        ("Ready=False@1 Stalled@1", "Progressing"),
        ("Ready Paused", "Suspended"),
        ("Synced=False/ReconcilePaused", "Suspended"),
        ("Configured Deployed", "Ready"),
        ("Configured Deployed=False", "Progressing"),
        ("Configured@2 Deployed@1", "Progressing"),
        ("Deployed TLSConfigured=False/Disabled", "Ready"),
        ("Advertised", "Ready"),
        ("Advertised=False/LookupError", "Progressing"),
        ("Complete/JobFailed", "Progressing"),
        ("Error=False", "Ready"),
        ("Scheduled Initialized", "Unreported"),
    ],
)
def test_conditions(text, state):
    assert judge(resource(conditions=conditions(text))).state == state


@pytest.mark.parametrize(
    ("state", "phases"),
    [
        ("Ready", ["Running", "ACTIVE", "HEALTH_OK", "Cluster in healthy state", "UpToDate", "InSync", "NoErrors"]),
        ("Progressing", ["Pending", "NotReady", "UpdateFailed", "IN_PROGRESS", "Waiting for pods to be ready"]),
        ("Progressing", ["Defragmenting", "OutOfSync", "Failed", "Unknown", "New", "failed: no route to host"]),
        ("Suspended", ["Paused", "suspended"]),
        ("Unreported", ["Mauve"]),
    ],
)
@pytest.mark.parametrize("field", ["phase", "state", "clusterStatus"])
def test_phases(field, state, phases):
    assert {phase: judge(resource(**{field: phase})).state for phase in phases} == dict.fromkeys(phases, state)


@pytest.mark.parametrize(
    ("obj", "state"),
    [
        (resource(ready=True), "Ready"),
        (resource(readyToUse="False"), "Progressing"),
        (resource(phase="Running", errorMessage="disk full"), "Progressing"),
        (resource(phase="Running", desiredState="Stopped", backupStatus="NotConfigured"), "Ready"),
        (resource(conditions={"Ready": {"status": True}}), "Ready"),
        (resource(spec={"replicas": 3}, readyReplicas=2), "Progressing"),
        (resource(spec={"replicas": 3}, readyReplicas=3), "Ready"),
        (resource(spec={"replicas": 3}, replicas=4, readyReplicas=4, updatedReplicas=3), "Progressing"),
        (resource(replicas=0, readyReplicas=0), "Unreported"),
        (resource(scale={"statusReplicas": "1/2"}), "Progressing"),
        (
            resource(racks={"a": {"members": 3, "readyMembers": 3}, "b": {"members": 3, "readyMembers": 1}}),
            "Progressing",
        ),
        (resource(parents=[{"conditions": conditions("Accepted@2 ResolvedRefs@2")}]), "Ready"),
        (
            resource(parents=[{"conditions": conditions(text)} for text in ("Accepted", "Accepted=False")]),
            "Progressing",
        ),
        (resource(ancestors=[{"conditions": conditions("Accepted@1")}]), "Progressing"),
        (resource(phase="Running", history=[{"phase": "Failed"}]), "Ready"),
        (resource(url="https://example.com"), "Ready"),
        (resource(observedGeneration=2), "Unreported"),
        (resource(conditions=[], url="https://example.com"), "Unreported"),
        (resource(spec={"suspend": True}, observedGeneration=1), "Suspended"),
        (annotated(resource(phase="Pending"), {"example.com/paused": "true"}), "Suspended"),
        (annotated(resource(phase="Pending"), {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}), "Progressing"),
        (resource("example.com/Backup", phase="Running"), "Progressing"),
        (resource("example.com/Backup", phase="Completed", steps=[{"phase": "Failed"}]), "Ready"),
        (resource("example.com/Backup", phase="Failed"), "Failed"),
        (resource("example.com/ScheduledBackup", phase="Active"), "Ready"),
        (resource("example.com/TrainingJob", conditions=conditions("Created Running")), "Progressing"),
        (resource("example.com/TrainingJob", conditions=conditions("Created Running=False Succeeded")), "Ready"),
        (resource("example.com/TaskRun", conditions=conditions("Succeeded=False/Failed")), "Failed"),
    ],
)
def test_other_conventions(obj, state):
    assert judge(obj).state == state


@pytest.mark.parametrize("phase", ["Completed", "Failed"])
@pytest.mark.parametrize("observed", [1, "1"])
def test_an_old_generation_is_neither_success_nor_failure(phase, observed):
    obj = resource("example.com/Backup", phase=phase, observedGeneration=observed)
    assert judge(obj) == ("Progressing", "status is from generation 1, waiting for generation 2")


def test_an_old_condition_prints_both_generations():
    obj = resource(observedGeneration=2, conditions=conditions("Ready@1"))
    assert judge(obj) == ("Progressing", "Ready is from generation 1, waiting for generation 2")


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        ("example.com/Widget", "Unreported"),
        ("caching.internal.knative.dev/Image", "Unreported"),
        ("networking.internal.knative.dev/Certificate", "Unreported"),
        ("serving.kserve.io/ClusterServingRuntime", "Unreported"),
        ("kubeflow.org/Profile", "Unreported"),
        ("cert-manager.io/Certificate", "Progressing"),
        ("serving.knative.dev/Service", "Progressing"),
        ("gateway.networking.k8s.io/HTTPRoute", "Progressing"),
        ("argoproj.io/Application", "Progressing"),
        ("s3.aws.upbound.io/Bucket", "Progressing"),
        ("moorage.dev/Install", "Progressing"),
        ("networking.istio.io/Gateway", "Ready"),
        ("monitoring.coreos.com/ServiceMonitor", "Ready"),
        ("aws.upbound.io/ProviderConfig", "Ready"),
    ],
)
def test_with_no_status(kind, state):
    assert judge(resource(kind)).state == state
    assert judge(resource(kind), declares_status=False).state == "Ready"


@pytest.mark.parametrize(
    ("kind", "text", "state"),
    [
        ("cert-manager.io/Certificate", "Issuing Ready=False/DoesNotExist", "Progressing"),
        ("cert-manager.io/Certificate", "Ready Issuing/Renewing", "Ready"),
        ("cert-manager.io/CertificateRequest", "Ready=False/Denied", "Failed"),
        ("gateway.networking.k8s.io/Gateway", "Accepted", "Progressing"),
        ("gateway.networking.k8s.io/Gateway", "Accepted@2 Programmed@1", "Progressing"),
        ("gateway.networking.k8s.io/Gateway", "Accepted Programmed", "Ready"),
        ("helm.toolkit.fluxcd.io/HelmRelease", "Ready Reconciling", "Progressing"),
        ("helm.toolkit.fluxcd.io/HelmRelease", "Ready=False Stalled/RetriesExceeded", "Failed"),
        ("argoproj.io/Rollout", "Available Progressing=False/RolloutAborted", "Failed"),
        ("argoproj.io/CronWorkflow", "SubmissionError", "Progressing"),
        ("pkg.crossplane.io/Provider", "Installed", "Progressing"),
        ("keda.sh/ScaledObject", "Ready Active=False/ScalerNotActive Fallback=False", "Ready"),
        ("kafka.strimzi.io/Kafka", "NotReady/Creating", "Progressing"),
        ("kafka.strimzi.io/Kafka", "Ready Warning", "Ready"),
    ],
)
def test_built_in_rules(kind, text, state):
    assert judge(resource(kind, conditions=conditions(text))).state == state


def test_built_in_rules_that_read_other_fields():
    assert judge(resource("argoproj.io/Application", health={"status": "Healthy"})).state == "Ready"
    assert judge(resource("acme.cert-manager.io/Order", state="invalid")).state == "Failed"
    assert judge(resource("source.toolkit.fluxcd.io/HelmRepository", spec={"type": "oci"})).state == "Ready"


def test_agreement_with_the_argo_cd_authors_labels():
    path = SHARED_DATA / "health-samples.jsonl.xz"
    if not path.exists():
        pytest.skip(f"the labelled samples are not at {path}")
    samples = map(json.loads, lzma.decompress(path.read_bytes()).splitlines())
    pairs = [(judge(sample["object"]).state == "Ready", sample["label"] == "Healthy") for sample in samples]
    of_unready = [ready for ready, healthy in pairs if not healthy]
    agreement = sum(ready == healthy for ready, healthy in pairs) / len(pairs)
    falsely_ready = sum(of_unready) / len(of_unready)
    print(f"{len(pairs)} objects: {agreement:.1%} agree, {falsely_ready:.1%} of the unready are called ready")
    assert agreement >= 0.90
    assert falsely_ready <= 0.05
