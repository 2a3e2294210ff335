import pytest

from moorage.errors import InputError
from moorage.graph.build import build, hooks
from moorage.graph.model import Wait
from moorage.manifest.definition import Definition, Origin, Ref
from tests.builders import annotated, claim, config_map, crd, inside, job, service, thing, widget, workload
from tests.graph.graphs import (
    argo_hook,
    bundle_of,
    graph_of,
    helm_hook,
    in_order,
    kapp,
    labels,
    mounting,
    ours,
    waits,
    wave,
)

HOME = thing("v1", "Namespace", "home")


def test_depends_on_names_objects_loosely():
    graph = graph_of(
        ours(workload("web"), depends_on="job/migrate, ConfigMap/x:exists\nshop/Deployment/db:50%, Widget.a.io/w"),
        *(job("migrate"), config_map("x"), inside("shop", workload("db")), workload("db")),
        *(inside("only", widget("a.io")), widget("b.io")),
    )
    assert {(e.parent, e.wait, e.percent, e.hard) for e in graph.edges} == {
        (Ref("batch", "Job", "home", "migrate"), Wait.READY, 100, True),
        (Ref("", "ConfigMap", "home", "x"), Wait.EXISTS, 100, True),
        (Ref("apps", "Deployment", "shop", "db"), Wait.READY, 50, True),
        (Ref("a.io", "Widget", "only", "w"), Wait.READY, 100, True),
    }


def test_a_parent_outside_the_release_is_an_external_node():
    graph = graph_of(ours(job("j"), depends_on="statefulset/db, StorageClass/fast, cluster/pg, Cluster.a.io/pg"))
    assert {ref for ref, node in graph.nodes.items() if node.external} == {
        Ref("apps", "StatefulSet", "home", "db"),
        Ref("storage.k8s.io", "StorageClass", "", "fast"),
        Ref("?", "cluster", "home", "pg"),
        Ref("a.io", "Cluster", "home", "pg"),
    }


def test_an_ambiguous_parent_is_refused():
    with pytest.raises(InputError, match=r"Job home/j: ConfigMap/x could be any of ConfigMap a/x .* ConfigMap b/x"):
        graph_of(ours(job("j"), depends_on="ConfigMap/x"), inside("a", config_map("x")), inside("b", config_map("x")))


def test_kpt_depends_on():
    marker = {"config.kubernetes.io/depends-on": "apps/namespaces/shop/Deployment/db,/Namespace/shop"}
    graph = graph_of(annotated(job("j"), marker), inside("shop", workload("db")), thing("v1", "Namespace", "shop"))
    assert waits(graph, "Job/j") == {"Deployment/db": "ready", "Namespace/shop": "ready"}


def test_a_cycle_is_printed_with_places_and_reasons():
    first = Definition.of(ours(job("a"), depends_on="Job/b"), Origin("jobs.yaml", 3))
    with pytest.raises(InputError) as refusal:
        graph_of(first, ours(job("b"), depends_on="Job/a"), ours(job("bystander"), depends_on="Job/a"))
    assert sorted(str(refusal.value).splitlines()[1:]) == [
        "  Job home/a (jobs.yaml:3) waits for Job home/b: has a depends-on annotation for it",
        "  Job home/b waits for Job home/a: has a depends-on annotation for it",
    ]


@pytest.mark.parametrize(
    "objects",
    [
        [ours(job("a"), depends_on="Job/a")],
        [ours(job("a"), depends_on="Job/b"), wave(1, job("b"))],
        [wave(1, crd("a.io")), widget("a.io")],
        [ours(HOME, depends_on="Job/a"), job("a")],
        [kapp(job(name), change_group="g", change_rule="upsert after upserting g") for name in "abc"],
    ],
)
def test_contradictions_are_refused(objects):
    with pytest.raises(InputError, match="cycle"):
        graph_of(*objects)


def test_declared_order_beats_an_inferred_edge():
    graph = graph_of(workload("web", pods=mounting(config_map="late")), wave(1, config_map("late")))
    assert waits(graph, "ConfigMap/late") == {"Deployment/web": "ready"}
    assert [edge.reason for edge in graph.dropped] == ["mounts it"]


def test_waves_run_in_order_of_number():
    graph = graph_of(wave(10, job("d")), wave(2, job("c")), job("b"), job("b2"), wave(-1, job("a")))
    assert in_order(graph, "Job/a", "Job/b", "Job/c", "Job/d")
    assert not in_order(graph, "Job/b", "Job/b2")


def test_early_objects_still_follow_their_namespace_and_a_pre_hook_its_crd():
    graph = graph_of(HOME, crd("a.io"), helm_hook("pre-install", widget("a.io")), wave(-5, job("early")), job("j"))
    assert in_order(graph, "Namespace/home", "Widget/w", "Job/early", "Job/j")
    assert in_order(graph, "CustomResourceDefinition/widgets.a.io", "Widget/w")


def test_phases_enclose_hooks_and_waves():
    graph = graph_of(
        *(ours(job("last"), phase="post"), argo_hook("PostSync", job("post")), wave(9, job("main"))),
        *(argo_hook("PreSync", job("pre")), ours(job("first"), phase="pre"), HOME),
    )
    assert in_order(graph, "Namespace/home", "Job/first", "Job/pre", "Job/main", "Job/post", "Job/last")


def test_helm_hooks_run_one_at_a_time_by_weight_then_name_then_kind():
    graph = graph_of(
        helm_hook("pre-install", job("a"), weight=10),
        *(helm_hook("pre-install", each, weight=2) for each in (job("c"), job("b"), config_map("c"))),
        config_map("main"),
    )
    assert in_order(graph, "Job/b", "ConfigMap/c", "Job/c", "Job/a", "ConfigMap/main")


def test_argo_hooks_of_one_wave_run_together_and_win_over_helms():
    both = helm_hook("post-install", argo_hook("PreSync", job("b")))
    graph = graph_of(argo_hook("PreSync", job("a")), both, wave(1, argo_hook("Sync", job("sync"))), job("main"))
    assert waits(graph, "Job/main") == {"Job/a": "ready", "Job/b": "ready"}
    assert waits(graph, "Job/b") == {}
    assert in_order(graph, "Job/main", "Job/sync")


def test_each_operation_has_its_own_hooks():
    events = "pre-install", "post-upgrade", "pre-rollback", "pre-delete", "post-delete", "test"
    bundle = bundle_of(
        *(helm_hook(event, job(event)) for event in events),
        *(argo_hook(event, job(event.lower())) for event in ("SyncFail", "Skip")),
        ours(job("main"), depends_on="Job/pre-install"),
        annotated(config_map("local"), {"config.kubernetes.io/local-config": "true"}),
    )
    assert labels(build(bundle, "install").nodes) == {"Job/main", "Job/pre-install"}
    assert labels(build(bundle, "upgrade").nodes) == {"Job/main", "Job/post-upgrade"}
    assert labels(build(bundle, "rollback").nodes) == {"Job/main", "Job/pre-rollback"}
    assert labels(build(bundle, None).nodes) == {"Job/main"}
    assert labels(hooks(bundle, "pre-delete").nodes) == {"Job/pre-delete"}
    assert labels(hooks(bundle, "fail").nodes) == {"Job/syncfail"}
    assert not labels(bundle.policies) & {"Job/test", "Job/skip", "ConfigMap/local"}


def test_a_hook_before_and_after_is_two_nodes():
    graph = graph_of(helm_hook("pre-install,post-install", job("h")), config_map("main"))
    assert in_order(graph, "Job/h", "ConfigMap/main", "Job/h (post)")
    assert [node.definition.ref.name for node in graph.nodes.values() if node.policy.hook] == ["h", "h"]


def test_a_claim_marked_as_a_hook_keeps_its_place_and_is_never_made_afresh():
    bundle = bundle_of(helm_hook("pre-install", claim("v"), weight=-1), helm_hook("pre-upgrade", job("h")), job("j"))
    assert in_order(build(bundle, "upgrade"), "PersistentVolumeClaim/v", "Job/h", "Job/j")
    assert bundle.policies[Ref("", "PersistentVolumeClaim", "home", "v")].hook is None


def test_only_a_hook_may_have_a_generated_name():
    def nameless(image):
        return job("x", pods={"image": image}) | {"metadata": {"generateName": "migrate-"}}

    objects = [argo_hook("PreSync", nameless(image)) for image in ("a", "b")]
    names = [definition.ref.name for definition in bundle_of(*objects).definitions]
    assert len(set(names)) == 2
    assert all(name.startswith("migrate-") for name in names)
    assert names == [definition.ref.name for definition in bundle_of(*reversed(objects)).definitions]
    with pytest.raises(InputError, match="only a hook may use generateName"):
        bundle_of(nameless("a"))


def test_kapp_rules_order_groups():
    migrate = annotated(
        job("migrate"),
        {
            "kapp.k14s.io/change-rule.a": "upsert after upserting db",
            "kapp.k14s.io/change-rule.b": "upsert before upserting web",
        },
    )
    last = kapp(job("last"), change_group="web", change_rule="upsert after upserting web")
    graph = graph_of(kapp(workload("db"), change_group="db"), migrate, kapp(workload("web"), change_group="web"), last)
    assert in_order(graph, "Deployment/db", "Job/migrate", "Deployment/web", "Job/last")


def test_waiting_for_a_service_means_waiting_for_its_pods():
    graph = graph_of(ours(job("j"), depends_on="Service/db, Service/theirs"), service("db"), workload("db"))
    assert waits(graph, "Job/j") == {"Service/db": "ready", "Deployment/db": "ready", "Service/theirs": "ready"}
    assert labels(ref for ref, node in graph.nodes.items() if node.awaits_pods) == {"Service/theirs"}


def test_a_workload_may_wait_for_its_own_service():
    graph = graph_of(
        service("db"), ours(workload("db"), depends_on="Service/db"), ours(job("j"), depends_on="Service/db")
    )
    assert in_order(graph, "Service/db", "Deployment/db", "Job/j")
    assert not any(node.awaits_pods for node in graph.nodes.values())
