import pytest

from moorage import InputError, Manifest
from moorage import predicates as p
from moorage import transforms as t
from tests.builders import annotated, config_map, crd, inside, pod, secret, service, thing, webhook, widget, workload

RBAC = "rbac.authorization.k8s.io/v1"
INSTRUCTIONS = "appcontroller.k8s/v1alpha1"
SHOP = Manifest(
    [
        inside("shop", secret("key")),
        annotated(config_map("settings"), {"team": "a"}),
        crd("example.com"),
        pod("probe"),
        workload("web"),
    ]
)


def one(body, *transforms):
    [changed] = Manifest([body]).transform(*transforms)
    return changed


@pytest.mark.parametrize(
    ("predicate", "names"),
    [
        (p.kind("Secret", "Pod"), "key probe"),
        (~p.group("") & ~p.crds, "web"),
        (p.api_version("apps/v1") | p.name("key"), "key web"),
        (p.namespace("shop"), "key"),
        (p.label("app"), "probe"),
        (p.label("app", "other"), ""),
        (p.annotation("team", "a"), "settings"),
        (p.selector("app in (probe)"), "probe"),
        (p.member_of([config_map("settings", other="content"), secret("key")]), "settings"),
        (p.targets("DEPLOYMENT/.*", "pod/pro"), "web"),
        (p.targets("!c.*", "!secret/key"), "probe web"),
        (p.targets(".*/[kw]e.", "!secret/.*"), "web"),
        ((lambda body: "spec" not in body) & ~p.kind("Secret"), "settings"),
        (p.nothing | p.all_of(p.everything, p.any_of(p.name("web"))), "web"),
    ],
)
def test_predicates(predicate, names):
    assert [body["metadata"]["name"] for body in SHOP.filter(predicate)] == names.split()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: p.targets("("),
        lambda: t.in_namespace("Shop"),
        lambda: t.owned_by(config_map("never-created")),
        lambda: t.patch([{"op": "add"}], where=p.everything),
        lambda: SHOP.transform(lambda body: True),
        lambda: SHOP.transform(lambda body: body.clear()),
        lambda: SHOP.transform(lambda body: body.update(spec={1})),
    ],
)
def test_mistakes_are_input_errors(mistake):
    with pytest.raises(InputError):
        mistake()


def test_a_transform_changes_its_copy_or_returns_another():
    changed = one(config_map("a"), lambda body: body["data"].update(x="1"), lambda body: body | {"immutable": True})
    assert changed == config_map("a", x="1") | {"immutable": True}


def test_the_vocabulary_sees_through_a_definition_and_spares_other_instructions():
    edge = thing(INSTRUCTIONS, "Dependency", "e", parent="pod/a", child="pod/b")
    manifest = Manifest([thing(INSTRUCTIONS, "Definition", "d", configmap=config_map("a")), edge])
    assert len(manifest.filter(p.kind("ConfigMap"))) == 1
    labelled = thing("v1", "ConfigMap", "a", labels={"k": "v"}, data={})
    expected = [thing(INSTRUCTIONS, "Definition", "d", configmap=labelled), edge]
    assert list(manifest.transform(t.with_labels({"k": "v"}))) == expected


def test_a_move_takes_references_along_but_not_those_to_other_namespaces():
    def release(home):
        subjects = [
            {"kind": "ServiceAccount", "name": "default", "namespace": home},
            {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"},
            {"kind": "User", "name": f"system:serviceaccount:{home}:web"},
            {"kind": "Group", "name": f"system:serviceaccounts:{home}"},
        ]
        backend = {"service": {"name": "hook", "namespace": home}}
        converted = crd("example.com", scope="Cluster")
        converted["spec"]["conversion"] = {"webhook": {"clientConfig": backend}}
        hook = webhook("fixed", "", "pods", **backend)
        needs = {
            "config.kubernetes.io/depends-on": f"/namespaces/{home}/Service/hook,apps/namespaces/db/StatefulSet/db",
            "moorage.dev/depends-on": f"service/hook, {home}/service/hook:exists,db/statefulset.apps/db",
        }
        return Manifest(
            [
                thing("v1", "Namespace", home),
                inside(home, service("hook")),
                inside(home, annotated(config_map("late"), needs)),
                thing(RBAC, "ClusterRoleBinding", "b", subjects=subjects),
                annotated(hook, {"cert-manager.io/inject-ca-from": f"{home}/serving"}),
                thing("apiregistration.k8s.io/v1", "APIService", "v1.metrics.example.com", spec=backend),
                converted,
                widget("example.com"),
            ]
        )

    assert release("old").transform(t.in_namespace("new")) == release("new")


def test_a_reference_follows_a_member_that_named_no_namespace():
    subject = {"kind": "ServiceAccount", "name": "web", "namespace": "system"}
    manifest = Manifest([thing("v1", "ServiceAccount", "web"), thing(RBAC, "RoleBinding", "b", subjects=[subject])])
    *_, binding = manifest.transform(t.in_namespace("shop"))
    assert binding["subjects"] == [subject | {"namespace": "shop"}]


def test_an_owner_takes_only_what_it_may_own_and_only_once():
    owner = widget("example.com") | {"metadata": {"name": "w", "namespace": "shop", "uid": "1"}}
    others = [inside("elsewhere", config_map("b")), thing(RBAC, "ClusterRole", "r")]
    manifest = Manifest([config_map("a"), *others]).transform(t.owned_by(owner), t.owned_by(owner))
    [owned] = manifest.filter(p.name("a"))
    reference = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": "1"}
    assert owned["metadata"]["ownerReferences"] == [reference | {"controller": True, "blockOwnerDeletion": True}]
    assert owned["metadata"]["namespace"] == "shop"
    assert list(manifest.filter(~p.name("a"))) == others
    owner["metadata"]["uid"] = "2"
    with pytest.raises(InputError, match="already has a controller"):
        manifest.transform(t.owned_by(owner))


def test_labels_and_annotations_reach_pods_on_request_and_selectors_never():
    changed = one(workload("web"), t.with_labels({"team": "a"}, pods=True), t.with_annotations({"note": "b"}))
    assert changed["metadata"] == {"name": "web", "labels": {"team": "a"}, "annotations": {"note": "b"}}
    assert changed["spec"]["template"]["metadata"] == {"labels": {"app": "web", "team": "a"}}
    assert changed["spec"]["selector"] == {"matchLabels": {"app": "web"}}
    assert one(pod("p"), t.with_labels({"app": None}))["metadata"] == {"name": "p"}


@pytest.mark.parametrize(
    ("image", "images", "expected"),
    [
        ("web:1", {"web": ":2"}, "web:2"),
        ("web:1", {"web": "localhost:5000/web"}, "localhost:5000/web:1"),
        ("localhost:5000/web", {"localhost:5000/web": "@sha256:ab"}, "localhost:5000/web@sha256:ab"),
        ("web:1@sha256:ab", {"web": "other:2"}, "other:2"),
        ("web:1", {"web": ":2", "web:1": ":3"}, "web:3"),
        ("webhook:1", {"web": ":2"}, "webhook:1"),
    ],
)
def test_images(image, images, expected):
    for build in pod, lambda name, image: widget("example.com", workers=[{"initContainers": [{"image": image}]}]):
        assert one(build("p", image=image), t.with_images(images)) == build("p", image=expected)


def test_a_patch_merges_named_items_replaces_other_lists_and_removes_nulls():
    env = [{"name": name, "value": "1"} for name in "AB"]
    given = pod("p", container={"env": env, "args": ["a", "b"], "tty": True})
    edits = [{"name": "A", "$patch": "delete"}, {"name": "C", "value": "3"}]
    change = {"spec": {"containers": [{"name": "main", "env": edits, "args": ["c"], "tty": None}]}}
    assert one(given, t.patch(change, where=p.name("p"))) == pod(
        "p", container={"env": [env[1], edits[1]], "args": ["c"]}
    )
    assert one(given, t.patch(change, where=p.name("other"))) == given
