import lzma

import pytest

from moorage.graph.build import build
from moorage.graph.bundle import expand
from moorage.graph.model import Wait
from moorage.manifest.scope import is_namespaced_offline
from moorage.offline import load
from tests.builders import (
    SHARED_DATA,
    annotated,
    autoscaler,
    claim,
    config_map,
    crd,
    inside,
    job,
    pod,
    secret,
    service,
    thing,
    webhook,
    widget,
    workload,
)
from tests.graph.graphs import ancestors, graph_of, in_order, label, mounting, waits

RBAC = "rbac.authorization.k8s.io/v1"
HOME = thing("v1", "Namespace", "home", labels={"mesh": "on"})
HOOK = "ValidatingWebhookConfiguration/home"


def role(name, group="", resource="pods", **fields):
    return thing(RBAC, "ClusterRole", name, rules=[{"apiGroups": [group], "resources": [resource]}], **fields)


def binding(role_name, account):
    subjects = [{"kind": "ServiceAccount", "name": account}]
    return thing(RBAC, "RoleBinding", "b", roleRef={"kind": "ClusterRole", "name": role_name}, subjects=subjects)


def certificate(name, issuer):
    return thing("cert-manager.io/v1", "Certificate", name, spec={"secretName": name, "issuerRef": {"name": issuer}})


def guard(group="", resource="configmaps", *, rule=None, **fields):
    made = webhook("home", group, resource)
    made["webhooks"][0] |= fields
    made["webhooks"][0]["rules"][0] |= rule or {}
    return made


def test_a_workload_waits_for_what_it_uses_to_exist():
    pods = mounting(config_map="c", secret="s", claim="v") | {"serviceAccountName": "a"}
    graph = graph_of(
        workload("web", pods=pods),
        *(HOME, config_map("c"), secret("s"), claim("v"), thing("v1", "ServiceAccount", "a"), config_map("other")),
        inside("away", config_map("c")),
    )
    assert {(str(e.parent), e.wait, e.reason) for e in graph.edges if e.child.name == "web"} == {
        ("Namespace home", Wait.EXISTS, "lives in it"),
        ("ConfigMap home/c", Wait.EXISTS, "mounts it"),
        ("Secret home/s", Wait.EXISTS, "mounts it"),
        ("PersistentVolumeClaim home/v", Wait.EXISTS, "mounts it"),
        ("ServiceAccount home/a", Wait.EXISTS, "runs as it"),
    }


def test_a_reference_outside_the_release_is_no_edge():
    graph = graph_of(workload("web", pods=mounting(secret="theirs")))
    assert (len(graph.nodes), graph.edges) == (1, ())


def test_an_instance_waits_for_its_crd_and_an_autoscaler_for_its_target():
    graph = graph_of(widget("a.io"), crd("a.io"), crd("b.io"), autoscaler("web"), workload("web"))
    assert waits(graph, "Widget/w") == {"CustomResourceDefinition/widgets.a.io": "ready"}
    assert waits(graph, "HorizontalPodAutoscaler/web") == {"Deployment/web": "exists"}


def test_a_token_secret_follows_its_account_even_when_the_account_names_it():
    marker = {"kubernetes.io/service-account.name": "a"}
    token = thing("v1", "Secret", "t", annotations=marker, type="kubernetes.io/service-account-token")
    account = thing("v1", "ServiceAccount", "a", secrets=[{"name": "t"}], imagePullSecrets=[{"name": "t"}])
    graph = graph_of(token, account)
    assert waits(graph, "Secret/t") == {"ServiceAccount/a": "exists"}
    assert [edge.reason for edge in graph.dropped] == ["pulls images with it"]


@pytest.mark.parametrize("resource", ["widgets", "widgets/status", "*"])
def test_a_controller_starts_with_its_rights_and_its_kinds(resource):
    graph = graph_of(
        *(workload("operator", pods={"serviceAccountName": "a"}), workload("other")),
        *(role("r", "a.io", resource), binding("r", "a"), crd("a.io"), crd("b.io")),
    )
    assert waits(graph, "RoleBinding/b") == {"ClusterRole/r": "exists"}
    assert waits(graph, "Deployment/operator") == {
        "RoleBinding/b": "exists",
        "CustomResourceDefinition/widgets.a.io": "ready",
    }
    assert waits(graph, "Deployment/other") == {}


def test_an_aggregated_role_brings_its_parts_and_their_kinds():
    whole = thing(RBAC, "ClusterRole", "all", aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"x": "y"}}]})
    part = role("part", "a.io", "widgets", labels={"x": "y"})
    graph = graph_of(whole, part, binding("all", "default"), workload("operator"), crd("a.io"))
    assert in_order(graph, "ClusterRole/part", "ClusterRole/all", "RoleBinding/b", "Deployment/operator")
    assert in_order(graph, "CustomResourceDefinition/widgets.a.io", "Deployment/operator")


def test_policies_come_before_the_pods_of_their_namespace_without_an_edge_for_each_pair():
    policies = [thing("networking.k8s.io/v1", "NetworkPolicy", f"n{i}") for i in range(20)]
    pods = [pod(f"p{i}") for i in range(20)]
    graph = graph_of(*policies, *pods, thing("v1", "LimitRange", "l"), claim("v"), inside("away", pod("far")))
    assert waits(graph, "Pod/p7") == dict.fromkeys(
        [*(f"NetworkPolicy/n{i}" for i in range(20)), "LimitRange/l"], "exists"
    )
    assert waits(graph, "PersistentVolumeClaim/v") == {"LimitRange/l": "exists"}
    assert waits(graph, "Pod/far") == {}
    assert len(graph.edges) == 20 + 20 + 21


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({}, "web db migrate"),
        ({"matchLabels": {"app": "web"}}, "web"),
        ({"matchLabels": {"app": "web", "tier": "front"}}, ""),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "db", "gone"]}]}, "web db"),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, "db migrate"),
        ({"matchExpressions": [{"key": "job-name", "operator": "Exists"}]}, "migrate"),
        ({"matchLabels": {"batch.kubernetes.io/job-name": "migrate"}}, "migrate"),
        ({"matchLabels": {"statefulset.kubernetes.io/pod-name": "db-1"}}, "db"),
    ],
)
def test_a_network_policy_comes_before_only_the_pods_that_it_selects(selector, selected):
    policy = thing("networking.k8s.io/v1", "NetworkPolicy", "n", spec={"podSelector": selector})
    workloads = workload("web"), workload("db", "StatefulSet", replicas=2), job("migrate")
    graph = graph_of(policy, *workloads, inside("away", workload("web")))
    assert sorted(edge.child.name for edge in graph.edges) == sorted(selected.split())


def test_default_classes_come_before_what_names_no_class():
    marker = {"storageclass.kubernetes.io/is-default-class": "true"}
    graph = graph_of(
        thing("storage.k8s.io/v1", "StorageClass", "usual", annotations=marker),
        thing("storage.k8s.io/v1", "StorageClass", "fast"),
        thing("scheduling.k8s.io/v1", "PriorityClass", "normal", globalDefault=True),
        *(claim("plain"), claim("quick", storageClassName="fast"), claim("none", storageClassName="")),
        workload("db", "StatefulSet", volumeClaimTemplates=[claim("data")]),
    )
    assert waits(graph, "PersistentVolumeClaim/plain") == {"StorageClass/usual": "exists"}
    assert waits(graph, "PersistentVolumeClaim/quick") == {"StorageClass/fast": "exists"}
    assert waits(graph, "PersistentVolumeClaim/none") == {}
    assert waits(graph, "StatefulSet/db") == {"StorageClass/usual": "exists", "PriorityClass/normal": "exists"}


def test_certificates_are_issued_before_they_are_used():
    graph = graph_of(
        workload("controller", pods={"image": "example.com/cert-manager-controller:v1"}),
        thing("cert-manager.io/v1", "Issuer", "self", spec={"selfSigned": {}}),
        thing("cert-manager.io/v1", "Issuer", "ca", spec={"ca": {"secretName": "root"}}),
        *(certificate("root", "self"), certificate("tls", "ca"), workload("web", pods=mounting(secret="tls"))),
        thing("networking.k8s.io/v1", "Ingress", "web", spec={"tls": [{"secretName": "tls"}]}),
        annotated(guard(resource="nodes"), {"cert-manager.io/inject-ca-from": "home/tls"}),
    )
    chain = "Deployment/controller", "Issuer/self", "Certificate/root", "Issuer/ca", "Certificate/tls", "Deployment/web"
    assert in_order(graph, *chain)
    assert {edge.wait for edge in graph.edges} == {Wait.READY}
    assert waits(graph, HOOK) == {"Certificate/tls": "ready"}
    assert waits(graph, "Ingress/web") == {}


def test_a_webhook_comes_between_its_backend_and_what_it_matches():
    graph = graph_of(
        *(guard(), service("hook"), workload("hook", pods=mounting(config_map="own")), job("hook")),
        *(config_map("own"), config_map("guarded")),
    )
    assert waits(graph, HOOK) == {"Service/hook": "exists", "Deployment/hook": "ready"}
    assert waits(graph, "ConfigMap/guarded") == {HOOK: "answers"}
    assert waits(graph, "ConfigMap/own") == {}
    assert [(label(edge.parent), label(edge.child)) for edge in graph.dropped] == [(HOOK, "ConfigMap/own")]


def test_of_two_webhooks_over_each_others_pods_the_mutating_one_comes_first():
    graph = graph_of(
        *(webhook("home", "", "pods", backend="a"), service("a"), workload("a")),
        *(webhook("home", "", "pods", kind="Mutating", backend="b"), service("b"), workload("b")),
    )
    assert in_order(graph, "Deployment/b", "MutatingWebhookConfiguration/home", "Deployment/a", HOOK)


EVERYWHERE = {"namespaceSelector": {}}
MESH = {"namespaceSelector": {"matchLabels": {"mesh": "on"}}}
NOT_AWAY = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["away"]}]}


@pytest.mark.parametrize(
    ("configuration", "subject", "matched"),
    [
        (guard(resource="*/*"), config_map("x"), True),
        (guard(resource="configmaps/status"), config_map("x"), False),
        (guard(group="apps"), config_map("x"), False),
        (guard(failurePolicy="Ignore"), config_map("x"), True),
        (guard(rule={"operations": ["DELETE"]}), config_map("x"), False),
        (guard(rule={"scope": "Cluster"}), config_map("x"), False),
        (guard(rule={"apiVersions": ["v2"]}), config_map("x"), True),
        (guard(rule={"apiVersions": ["v2"]}, matchPolicy="Exact"), config_map("x"), False),
        (guard(), inside("away", config_map("x")), False),
        (guard(**MESH), config_map("x"), True),
        (guard(**MESH), inside("plain", config_map("x")), False),
        (guard(**MESH), inside("away", config_map("x")), True),  # its labels are unknown
        (guard(namespaceSelector=NOT_AWAY), inside("away", config_map("x")), False),
        (guard(resource="namespaces", **MESH), thing("v1", "Namespace", "x"), False),
        (guard(resource="namespaces", **MESH), thing("v1", "Namespace", "x", labels={"mesh": "on"}), True),
        (guard("*", "clusterroles", **MESH), role("x"), True),
        (guard("*", "networkpolicies"), thing("networking.k8s.io/v1", "NetworkPolicy", "x"), True),
        (guard("*", "ingresses"), thing("networking.k8s.io/v1", "Ingress", "x"), True),
        (guard("*", "gateways"), thing("a.io/v1", "Gateway", "x"), True),
        (guard("*", "*", **EVERYWHERE), webhook("x", "", "nodes", kind="Mutating"), False),
        (guard(resource="pods", objectSelector={"matchLabels": {"app": "x"}}), workload("x"), True),
        (guard(resource="pods", objectSelector={"matchLabels": {"app": "y"}}), workload("x"), False),
        (guard(resource="pods", rule={"operations": ["UPDATE"]}), workload("x"), False),
        (guard(resource="pods", rule={"operations": ["UPDATE"]}), pod("x"), True),
    ],
)
def test_webhooks_match_as_the_api_server_does(configuration, subject, matched):
    graph = graph_of(configuration, subject, HOME, thing("v1", "Namespace", "plain"))
    assert (waits(graph, f"{subject['kind']}/x").get(HOOK) == "answers") is matched


def test_a_conversion_webhook_holds_back_instances_and_never_the_crd():
    converted = crd("a.io")
    converted["spec"]["conversion"] = {"webhook": {"clientConfig": {"service": {"namespace": "home", "name": "hook"}}}}
    graph = graph_of(converted, widget("a.io"), service("hook"), workload("hook"))
    assert waits(graph, "Widget/w")["Deployment/hook"] == "ready"
    assert waits(graph, "CustomResourceDefinition/widgets.a.io") == {}


def test_an_aggregated_api_comes_between_its_backend_and_its_objects():
    spec = {"group": "a.io", "version": "v1", "service": {"namespace": "home", "name": "api"}}
    api = thing("apiregistration.k8s.io/v1", "APIService", "v1.a.io", spec=spec)
    graph = graph_of(api, service("api"), workload("api"), widget("a.io"))
    assert in_order(graph, "Deployment/api", "APIService/v1.a.io", "Widget/w")


def test_kubeflow_needs_two_rounds_of_pods_and_misses_no_sidecar(tmp_path):
    if not (packed := SHARED_DATA / "kubeflow-1.10.yaml.xz").exists():
        pytest.skip("Kubeflow's manifests are not beside this checkout")
    (tmp_path / "kf.yaml").write_bytes(lzma.decompress(packed.read_bytes()))
    manifest = load(tmp_path / "kf.yaml")
    bundle = expand(manifest, namespace="default", is_namespaced=is_namespaced_offline(manifest.definitions))
    graph = build(bundle, "install")

    assert graph.dropped == ()
    above = ancestors(graph)
    workloads = {ref for ref in graph.nodes if ref.group == "apps"}
    assert not any(above[parent] & workloads for ref in workloads for parent in above[ref] & workloads)
    assert in_order(
        graph, "Deployment/istiod", "MutatingWebhookConfiguration/istio-sidecar-injector", "Deployment/centraldashboard"
    )
    assert in_order(
        graph,
        *("Deployment/cert-manager-webhook", "ValidatingWebhookConfiguration/cert-manager-webhook"),
        *("Issuer/selfsigned-issuer", "Certificate/serving-cert", "Deployment/kserve-controller-manager"),
        "ValidatingWebhookConfiguration/clusterservingruntime.serving.kserve.io",
        "ClusterServingRuntime/kserve-xgbserver",
    )
