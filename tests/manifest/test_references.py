import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.manifest.definition import Definition
from moorage.manifest.references import references
from tests.builders import autoscaler, claim, inside, job, pod, thing, workload

SPEC = {
    "serviceAccountName": "account",
    "priorityClassName": "high",
    "imagePullSecrets": [{"name": "pull"}],
    "initContainers": [{"envFrom": [{"secretRef": {"name": "env"}}]}],
    "container": {"env": [{"valueFrom": {"configMapKeyRef": {"name": "maybe", "optional": True}}}, {"value": "x"}]},
    "volumes": [
        {"projected": {"sources": [{"configMap": {"name": "projected"}}]}},
        {"persistentVolumeClaim": {"claimName": "data"}},
    ],
}


def found(body):
    return {str(each.target): each.optional for each in references(Definition.of(inside("shop", body)))}


@pytest.mark.parametrize(
    "body",
    [
        pod("p", **SPEC),
        workload("w", "DaemonSet", pods=SPEC),
        thing("batch/v1", "CronJob", "c", spec={"jobTemplate": job("j", pods=SPEC)}),
    ],
)
def test_pod_specs_wherever_they_live(body):
    assert found(body) == {
        "ServiceAccount shop/account": False,
        "PriorityClass high": False,
        "Secret shop/pull": True,
        "Secret shop/env": False,
        "ConfigMap shop/maybe": True,
        "ConfigMap shop/projected": False,
        "PersistentVolumeClaim shop/data": False,
    }


def binding(kind):
    return thing("rbac.authorization.k8s.io/v1", "RoleBinding", "b", roleRef={"kind": kind, "name": "r"})


def certificate(**issuer):
    return thing("cert-manager.io/v1", "Certificate", "c", spec={"issuerRef": {"name": "i", **issuer}})


@pytest.mark.parametrize(
    ("body", "target"),
    [
        (binding("Role"), "Role shop/r"),
        (binding("ClusterRole"), "ClusterRole r"),
        (claim("v", storageClassName="fast"), "StorageClass fast"),
        (autoscaler("web"), "Deployment shop/web"),
        (certificate(), "Issuer shop/i"),
        (certificate(kind="ClusterIssuer"), "ClusterIssuer i"),
    ],
)
def test_other_references(body, target):
    assert found(body) == {target: False}


KEYS = st.sampled_from(["volumes", "configMap", "name", "optional", "containers", "envFrom", "scaleTargetRef", "kind"])
SHAPES = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([pod("p"), autoscaler("a")]), SHAPES)
def test_any_shape_gives_only_real_names(body, spec):
    for reference in references(Definition.of(body | {"spec": spec})):
        assert reference.target.name
        assert all(isinstance(part, str) for part in reference.target)
