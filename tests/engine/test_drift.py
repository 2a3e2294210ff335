"""What counts as drift, and what a release leaves to others."""

import asyncio
import base64

import pytest

import moorage
from moorage import Change, State
from tests.builders import annotated, autoscaler, config_map, job, pod, secret, service, thing, webhook, workload
from tests.releases import outcome

RBAC = "rbac.authorization.k8s.io"


def scale(release, body, replicas):
    return release.outsider_patches(body, {"spec": {"replicas": replicas}}, "kube-controller-manager", "scale")


async def replicas(release, body):
    return (await release.live(body))["spec"]["replicas"]


async def test_an_unchanged_release_costs_no_write_and_no_dry_run(release):
    limits = {"resources": {"limits": {"cpu": "1000m", "memory": "2048Mi"}}}
    objects = workload("web", pods={"container": limits}), service("web"), config_map("a", k="v"), job("once")
    await release.apply(*objects)
    await release.outsider_patches(config_map("a"), {"data": {"theirs": "kept"}, "metadata": {"labels": {"x": "y"}}})
    before = len(release.requests())
    assert not (await release.apply(*objects)).changed
    assert {call["verb"] for call in release.requests()[before:]} == {"get", "list"}
    assert len(await release.history()) == 1


async def test_an_edited_or_removed_field_is_drift_and_is_repaired(release):
    settings, web = config_map("a", edited="v", removed="x"), annotated(workload("web"), {"team": "a"})
    await release.apply(settings, web, config_map("untouched"))
    await release.outsider_patches(settings, {"data": {"edited": "other", "removed": None, "theirs": "kept"}})
    await release.outsider_patches(web, {"metadata": {"annotations": {"team": "b"}}}, "kubectl-annotate")

    status = await release.status()
    assert [o.ref.name for o in status.objects if o.state is State.WAITING_FOR_UPGRADE] == ["a", "web"]
    assert set(outcome(status, settings).changes) == {
        Change("data.edited", "other", "v", "kubectl-patch"),
        Change("data.removed", None, "x"),
    }
    assert outcome(status, web).reason == "differs in metadata.annotations.team (set by kubectl-annotate)"

    result = await release.apply(settings, web, config_map("untouched"))
    assert [o.ref.name for o in result.objects if o.written] == ["a", "web"]
    assert (await release.live(settings))["data"] == {"edited": "v", "removed": "x", "theirs": "kept"}
    assert (await release.status()).ok
    assert len(await release.history()) == 1


async def test_a_field_that_was_edited_and_put_back_is_no_drift_until_it_is_edited_again(release):
    settings = config_map("a", k="v")
    await release.apply(settings)
    for value in "other", "v":
        await release.outsider_patches(settings, {"data": {"k": value}})
    await release.apply(settings, config_map("b"))
    assert await release.writes_nothing(settings, config_map("b"))
    await release.outsider_patches(settings, {"data": {"k": "again"}})
    assert outcome(await release.status(), settings).state is State.WAITING_FOR_UPGRADE


async def test_a_deleted_object_and_a_removed_label_are_repaired(release):
    await release.apply(config_map("a"), config_map("b"))
    await release.outsider_deletes(config_map("a"))
    await release.outsider_patches(config_map("b"), {"metadata": {"labels": None}})
    assert [o.state for o in (await release.status()).objects] == [State.MISSING, State.WAITING_FOR_UPGRADE]
    assert [o.action for o in (await release.apply(config_map("a"), config_map("b"))).objects] == ["create", "update"]


async def test_dependants_are_held_until_a_drifted_prerequisite_conforms(release):
    def objects(image):
        return workload("db"), annotated(
            workload("web", pods={"image": image}), {"moorage.dev/depends-on": "Deployment/db"}
        )

    await release.apply(*objects("app:1"))
    edit = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "edited:1"}]
    await release.outsider_patches(workload("db"), edit)
    result = await release.apply(*objects("app:2"))
    assert outcome(result, workload("db")).written < outcome(result, workload("db")).finished
    assert outcome(result, workload("db")).finished <= outcome(result, workload("web")).started


async def test_replicas_pass_to_an_autoscaler_and_stay_on_rollback(release):
    web = workload("web")
    await release.apply(workload("web", replicas=3))
    await release.apply(web, autoscaler("web"))
    assert await replicas(release, web) == 3
    await scale(release, web, 4)
    assert await release.writes_nothing(web, autoscaler("web"))
    await release.apply(workload("web", replicas=2, minReadySeconds=0), autoscaler("web"))
    assert await replicas(release, web) == 4
    assert (await release.rollback(1)).ok
    assert await replicas(release, web) == 4
    assert (await release.status()).ok


async def test_replicas_are_yielded_to_an_autoscaler_outside_the_release_while_it_is_there(release):
    web = workload("web", replicas=1)
    await release.apply(web)
    await release.outsider_applies(autoscaler("web"))
    await scale(release, web, 2)
    await release.apply(web, config_map("a"))
    assert await replicas(release, web) == 2
    await release.outsider_deletes(autoscaler("web"))
    await release.apply(web, config_map("a"))
    assert await replicas(release, web) == 1


@pytest.mark.parametrize("placeholder", ["", "Cg=="])
async def test_an_injected_ca_survives(release, placeholder):
    hook = webhook(release.namespace, release.group, "widgets", caBundle=placeholder)
    await release.apply(hook)
    ca = base64.b64encode((release.sandbox.kubeconfig.parent / "ca.crt").read_bytes()).decode()
    await release.outsider_patches(
        hook, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": ca}], "ca"
    )
    assert await release.writes_nothing(hook)
    await release.apply(annotated(hook, {"changed": "yes"}))
    assert (await release.live(hook))["webhooks"][0]["clientConfig"]["caBundle"] == ca


async def test_a_ca_is_ours_again_in_the_run_that_stops_asking_for_injection(release):
    own, injected = (base64.b64encode(b"BEGIN CERTIFICATE " + name).decode() for name in (b"own", b"injected"))
    hook = webhook(release.namespace, release.group, "widgets", caBundle=own)
    await release.apply(annotated(hook, {"example.com/inject-ca": "true"}))
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": injected}]
    await release.outsider_patches(hook, patch, "ca")
    await release.apply(hook)
    assert (await release.live(hook))["webhooks"][0]["clientConfig"]["caBundle"] == own


async def test_fields_that_controllers_fill_in_are_theirs(release):
    selector = {"clusterRoleSelectors": [{"matchLabels": {"kubernetes.io/bootstrapping": "rbac-defaults"}}]}
    role = thing(f"{RBAC}/v1", "ClusterRole", release.namespace, aggregationRule=selector, rules=[])
    istio = webhook(release.namespace, release.group, "widgets")
    istio["webhooks"][0] |= {"name": "validation.istio.io", "failurePolicy": "Ignore"}
    objects = role, istio, secret("tls", key="")
    await release.apply(*objects)
    flip = [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]
    await release.outsider_patches(istio, flip, "pilot-discovery")
    await release.outsider_patches(secret("tls"), {"data": {"key": "a2V5"}}, "certifier")
    assert await release.writes_nothing(*objects)
    await release.apply(*(annotated(body, {"changed": "yes"}) for body in objects))
    assert (await release.live(istio))["webhooks"][0]["failurePolicy"] == "Fail"
    assert (await release.live(secret("tls")))["data"] == {"key": "a2V5"}
    assert (await release.live(role))["rules"]


async def test_what_a_mutating_webhook_adds_is_no_drift(release):
    objects = pod("app"), webhook(release.namespace, "", "pods", kind="Mutating", path="/inject")
    objects += service("hook"), workload("hook")
    await release.apply(*objects)
    assert len((await release.live(pod("app")))["spec"]["containers"]) == 2
    assert await release.writes_nothing(*objects)


@pytest.mark.parametrize("by_annotation", [False, True])
async def test_ignored_paths_keep_their_live_values(release, by_annotation):
    path = "spec.template.spec.containers[name=main].image"
    marks = {"moorage.dev/ignore-paths": path} if by_annotation else {}
    options = {"ignore_paths": [] if by_annotation else [f"deployment/web:{path}"]}
    await release.apply(annotated(workload("web"), marks), **options)
    edit = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "canary:1"}]
    await release.outsider_patches(workload("web"), edit)
    assert outcome(await release.status(), workload("web")).state is not State.WAITING_FOR_UPGRADE
    await release.apply(annotated(workload("web", replicas=2), marks), **options)
    assert (await release.live(workload("web")))["spec"]["template"]["spec"]["containers"][0]["image"] == "canary:1"


async def test_a_reader_is_told_what_cannot_be_decided(release):
    await release.apply(config_map("same", k="v"), config_map("edited", k="v"), config_map("emptied", k="v"))
    await release.outsider_patches(config_map("edited"), {"data": {"k": "other"}})
    await release.outsider_patches(config_map("emptied"), {"data": None})
    await release.restrict_to({"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": ["get", "list"]})
    states = {o.ref.name: o.state for o in (await release.status()).objects}
    assert states == {"same": State.READY, "edited": State.WAITING_FOR_UPGRADE, "emptied": State.UNKNOWN}


async def test_watching_reports_drift_as_it_happens(release):
    await release.apply(config_map("a", k="v"))
    statuses = moorage.aio.watch(release.name, **release.options())
    assert (await anext(statuses)).ok
    await release.outsider_patches(config_map("a"), {"data": {"k": "other"}})
    assert (await asyncio.wait_for(anext(statuses), 30)).objects[0].state is State.WAITING_FOR_UPGRADE
    await statuses.aclose()


async def test_a_workload_rolls_when_its_config_changes_only_if_asked(release):
    mount = {"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}
    objects = (
        annotated(workload("asks", pods=mount), {"moorage.dev/roll-on-config": "true"}),
        workload("not", pods=mount),
    )
    await release.apply(*objects, secret("s", k="1"))
    result = await release.apply(*objects, secret("s", k="2"))
    assert [o.ref.name for o in result.objects if o.written] == ["s", "asks"]
    await release.apply(*objects, secret("s", k="2"), roll_on_config=True)
    assert (await release.status()).ok
    assert (await release.live(workload("not")))["metadata"]["generation"] == 2


async def test_an_edit_that_makes_the_definition_invalid_is_undone_and_other_edits_stay(release):
    probe = {"readinessProbe": {"httpGet": {"port": 80}}}
    web = workload("web", replicas=0, pods={"container": {"env": [{"name": "A", "value": "1"}], **probe}})
    front = service("web", selector=None, ports=[{"name": "http", "port": 80}])
    await release.apply(web, front)
    ports = [{"name": "http", "port": 81}, {"name": "extra", "port": 9}]
    await release.outsider_patches(front, {"spec": {"ports": ports}})
    container = (await release.live(web))["spec"]["template"]["spec"]["containers"][0] | {
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "B"}],
        "readinessProbe": {"tcpSocket": {"port": 80}},
    }
    await release.outsider_patches(web, {"spec": {"template": {"spec": {"containers": [container]}}}})

    await release.apply(web, front)
    assert {port["name"]: port["port"] for port in (await release.live(front))["spec"]["ports"]} == {
        "http": 80,
        "extra": 9,
    }
    container = (await release.live(web))["spec"]["template"]["spec"]["containers"][0]
    assert container["env"] == [{"name": "A", "value": "1"}, {"name": "B"}]
    assert container["readinessProbe"].keys() & {"httpGet", "tcpSocket"} == {"httpGet"}
    assert await release.writes_nothing(web, front)


async def test_a_secret_that_is_overwritten_through_string_data_is_drift(release):
    await release.apply(secret("s", k="v"))
    for _ in range(2):
        await release.outsider_applies(secret("s", k="tampered"), "kubectl")
        assert (await release.status()).objects[0].state is State.WAITING_FOR_UPGRADE
        await release.apply(secret("s", k="v"))
        assert (await release.live(secret("s")))["data"] == {"k": "dg=="}
    assert await release.writes_nothing(secret("s", k="v"))


async def test_a_new_list_item_gets_its_ignored_fields(release):
    web, options = (
        workload("web", replicas=0),
        {"ignore_paths": ["Deployment/web:spec.template.spec.containers[*].image"]},
    )
    await release.apply(web, **options)
    web["spec"]["template"]["spec"]["containers"] = [{"name": name, "image": "new:1"} for name in ("main", "sidecar")]
    await release.apply(web, **options)
    containers = (await release.live(web))["spec"]["template"]["spec"]["containers"]
    assert [container["image"] for container in containers] == ["app:1", "new:1"]


async def test_a_defined_count_holds_once_the_release_drops_its_autoscaler(release):
    await release.apply(workload("web"), autoscaler("web"))
    await scale(release, workload("web"), 2)
    await release.apply(workload("web", replicas=3), prune=False)
    assert await replicas(release, workload("web")) == 2
    await release.apply(workload("web", replicas=3))
    assert await replicas(release, workload("web")) == 3
    assert (await release.status()).ok


async def test_an_autoscaler_that_returns_to_the_defined_count_is_no_drift(release):
    web = workload("web", replicas=1)
    await release.apply(web)
    await release.outsider_applies(autoscaler("web"))
    await scale(release, web, 2)
    await release.apply(web, config_map("a"))
    await scale(release, web, 1)
    assert await release.writes_nothing(web, config_map("a"))
