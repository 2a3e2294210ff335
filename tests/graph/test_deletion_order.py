import pytest

from moorage.graph.bundle import Replica
from moorage.manifest.definition import Definition
from tests.builders import claim, config_map, crd, inside, job, service, thing, webhook, widget, workload
from tests.graph.graphs import bundle_of, deletion, dependency, flow, in_order, kapp, ours, wave


def order_of(*objects):
    bundle = bundle_of(*objects)
    return deletion(bundle, bundle.definitions)


def stub(definition):
    return Definition.of({key: definition.body[key] for key in ("apiVersion", "kind", "metadata")})


@pytest.mark.parametrize("known", [True, False], ids=["from definitions", "from metadata alone"])
def test_an_operator_is_taken_apart_from_the_top(known):
    bundle = bundle_of(
        *(thing("v1", "Namespace", "home"), crd("a.io"), widget("a.io"), webhook("home", "", "configmaps")),
        *(thing("apiregistration.k8s.io/v1", "APIService", "api"), workload("hook"), service("hook"), config_map("c")),
        thing("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "b"),
    )
    graph = deletion(bundle if known else bundle_of(), [stub(each) for each in bundle.definitions])
    for caller in ("ValidatingWebhookConfiguration/home", "APIService/api"):
        for support in ("Service/hook", "ConfigMap/c", "ClusterRoleBinding/b", "CustomResourceDefinition/widgets.a.io"):
            assert in_order(graph, "Widget/w", caller, "Deployment/hook", support, "Namespace/home")


def test_references_declared_order_and_waves_are_reversed():
    graph = order_of(
        *(claim("v", storageClassName="s"), thing("storage.k8s.io/v1", "StorageClass", "s")),
        *(workload("db"), ours(workload("web"), depends_on="Deployment/db"), wave(1, config_map("late"))),
    )
    assert in_order(
        graph, "ConfigMap/late", "Deployment/web", "Deployment/db", "PersistentVolumeClaim/v", "StorageClass/s"
    )


def test_load_balancers_go_while_their_controller_runs():
    graph = order_of(
        thing("networking.k8s.io/v1", "Ingress", "i"), service("public", type="LoadBalancer"), workload("controller")
    )
    assert in_order(graph, "Ingress/i", "Deployment/controller")
    assert in_order(graph, "Service/public", "Deployment/controller")


def test_custom_resources_go_before_a_controller_of_a_later_wave():
    assert in_order(order_of(widget("a.io"), wave(1, workload("operator"))), "Widget/w", "Deployment/operator")


def test_a_workload_goes_before_the_custom_resource_that_it_depends_on_and_after_the_others():
    graph = order_of(
        widget("a.io", "db"), widget("a.io"), ours(workload("web"), depends_on="Widget/db"), workload("operator")
    )
    assert in_order(graph, "Widget/w", "Deployment/web", "Widget/db", "Deployment/operator")


def test_kapp_delete_rules_beat_the_usual_order():
    graph = order_of(
        kapp(config_map("first"), change_rule="delete before deleting g"),
        kapp(workload("web"), change_group="g"),
        kapp(widget("a.io"), change_rule="delete after deleting g"),
    )
    assert in_order(graph, "ConfigMap/first", "Deployment/web", "Widget/w")


def test_a_leaving_replica_is_taken_apart_in_reverse():
    objects = (
        flow("f"),
        job("a"),
        job("b"),
        dependency("flow/f", "job/b", flow="f"),
        dependency("job/b", "job/a", flow="f"),
    )
    doomed = [Definition.of(inside("home", job(name))) for name in "ab"]
    assert in_order(deletion(bundle_of(*objects, leaving=[Replica("f", "r")]), doomed), "Job/a", "Job/b")


def test_contradictory_or_broken_markers_on_live_objects_stop_nothing():
    live = ours(job("a"), depends_on="Job/b"), ours(job("b"), depends_on="Job/a"), ours(job("c"), depends_on="?")
    graph = deletion(bundle_of(), [Definition.of(inside("home", each)) for each in live])
    assert (len(graph.nodes), len(graph.edges)) == (3, 1)
