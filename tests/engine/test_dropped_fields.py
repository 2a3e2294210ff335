"""What a definition drops goes, whoever else holds it, and what is left of it blocks no update."""

import base64
import json
import subprocess

import pytest

from moorage import Action, InputError, State
from moorage.kube.errors import ApiError
from moorage.manifest.definition import dig
from moorage.manifest.kinds import POD_TEMPLATES
from tests.builders import annotated, config_map, crd, job, service, template, thing, webhook, widget, workload
from tests.releases import outcome
from tests.sandbox.waiting import eventually

AKS = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}


def add(path, value):
    return [{"op": "add", "path": path, "value": value}]


def web(**container):
    return workload("web", replicas=0, pods={"container": container})


async def container_of(release):
    return (await release.live(web()))["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture
def ca(sandbox):
    return base64.b64encode((sandbox.kubeconfig.parent / "ca.crt").read_bytes()).decode()


def pod_makers(**pods):
    nightly = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("cron", pods=pods)["spec"]}}
    return [
        *(workload(kind.lower(), kind, replicas=0, pods=pods) for kind in ("Deployment", "StatefulSet", "ReplicaSet")),
        workload("agent", "DaemonSet", pods=pods),
        thing("v1", "ReplicationController", "old", spec={"replicas": 0, "template": template("old", **pods)}),
        thing("batch/v1", "CronJob", "cron", spec=nightly),
    ]


@pytest.mark.parametrize(
    ("before", "after", "account"),
    [
        ({"serviceAccountName": "a"}, {}, None),
        ({"serviceAccountName": "a"}, {"serviceAccountName": ""}, None),
        ({"serviceAccount": "a"}, {}, None),
        ({"serviceAccount": "a"}, {"serviceAccount": "b"}, "b"),
        ({"serviceAccountName": "a"}, {"serviceAccount": "b"}, "b"),
    ],
)
async def test_a_service_account_is_not_refilled_from_its_twin(release, before, after, account):
    await release.apply(*pod_makers(**before), wait=False)
    await release.apply(*pod_makers(**after), wait=False)
    for body in pod_makers():
        path = next(path for (_, kind), path in POD_TEMPLATES.items() if kind == body["kind"])
        spec = dig(await release.live(body), *path, "spec")
        assert (spec.get("serviceAccountName"), spec.get("serviceAccount")) == (account, account)
    assert await release.writes_nothing(*pod_makers(**after), wait=False)


async def test_a_service_account_that_was_never_defined_stays(release):
    await release.apply(web())
    await release.outsider_patches(web(), add("/spec/template/spec/serviceAccountName", "theirs"))
    await release.apply(web(image="app:2"))
    assert (await release.live(web()))["spec"]["template"]["spec"]["serviceAccountName"] == "theirs"


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        (job("once", suspend=True, pods={"serviceAccountName": "a"}), job("once", suspend=True), "serviceAccountName"),
        (service("db", clusterIP="None"), service("db"), "clusterIP"),
        (service("db", clusterIP="None"), service("db", type="NodePort"), "clusterIP"),
    ],
)
async def test_a_dropped_field_that_cannot_go_takes_a_replacement(release, before, after, field):
    await release.apply(before, wait=False)
    writes = len(release.writes())
    with pytest.raises(InputError, match=f"{field}.*--allow-replace"):
        await release.attempt(after, config_map("new"), wait=False)
    assert len(release.writes()) == writes
    assert (await release.apply(after, allow_replace=True, wait=False)).objects[0].action is Action.REPLACE
    spec = (await release.live(after))["spec"]
    assert spec.get("clusterIP") != "None" and not dig(spec, "template", "spec", "serviceAccountName")


async def test_a_service_keeps_its_addresses_and_loses_its_settings(release):
    await release.apply(service("web", type="NodePort"), wait=False)
    first = (await release.live(service("web")))["spec"]
    settings = {
        "externalTrafficPolicy": "Local",
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}},
    }
    pinned = service("web", type="NodePort", clusterIP=first["clusterIP"], ports=first["ports"], **settings)
    await release.apply(pinned, wait=False)
    result = await release.apply(service("web", type="NodePort"), wait=False)
    assert (await release.live(pinned))["spec"] == first
    assert {note.split()[0] for note in result.objects[0].notes} == {"spec.clusterIP", "spec.ports[port=443].nodePort"}


async def test_a_field_goes_though_a_person_or_a_deploy_tool_has_it(release):
    before = config_map("c", shared="1", edited="2", kept="3"), web(env=[{"name": "A"}], imagePullPolicy="Always")
    await release.apply(*before)
    await release.outsider_applies(config_map("c", shared="1"), "kubectl")
    await release.outsider_patches(config_map("c"), {"data": {"edited": "other", "theirs": "4"}})
    await release.outsider_applies(web(env=[{"name": "A"}, {"name": "B"}], imagePullPolicy="Always"), "helm")
    after = thing("v1", "ConfigMap", "c"), web()
    assert {c.path for c in (await release.plan(*after)).objects[0].changes} == {
        f"data.{key}" for key in ("shared", "edited", "kept")
    }
    await release.apply(*after)
    assert (await release.live(after[0]))["data"] == {"theirs": "4"}
    container = await container_of(release)
    assert (container["env"], container["imagePullPolicy"]) == ([{"name": "B"}], "IfNotPresent")
    assert await release.writes_nothing(*after)


async def test_a_field_stays_with_a_note_if_a_controller_has_it_and_without_one_if_it_is_ignored(release):
    await release.apply(config_map("c", shared="1", ignored="2"))
    await release.outsider_applies(config_map("c", shared="1"), "syncer")
    await release.outsider_patches(config_map("c"), {"data": {"ignored": "edited"}})
    result = await release.apply(config_map("c", new="3"), ignore_paths=["ConfigMap/c:data.ignored"])
    assert result.objects[0].notes == ("data.shared was dropped, but stays: syncer manages it",)
    assert (await release.live(config_map("c")))["data"] == {"shared": "1", "ignored": "edited", "new": "3"}


@pytest.mark.parametrize(
    ("restore", "managed_fields", "record"),
    [
        ("create", False, "restored"),
        ("create", True, "kept"),
        ("apply", False, "restored"),
        ("apply --server-side", False, "kept"),
        ("replace --force", True, "restored"),
        ("create --field-manager=velero-server", False, "restored"),
        ("create --field-manager=velero-server", False, "lost"),
        ("untracked", False, "kept"),
    ],
)
async def test_fields_go_after_a_restore(release, tools, tmp_path, restore, managed_fields, record):
    def kubectl(command, text=None):
        arguments = ["kubectl", *command.split(), "-n", release.namespace, f"--cache-dir={tmp_path}"]
        return subprocess.run(arguments, input=text, env=release.sandbox.env, check=True, stdout=subprocess.PIPE).stdout

    probed = web(env=[{"name": "A"}], livenessProbe={"httpGet": {"port": 80}})
    probed["spec"]["template"]["spec"]["serviceAccountName"] = "runner"
    before = config_map("c", first="1", second="2", kept="3"), probed
    await release.apply(*before)
    await release.outsider_patches(config_map("c"), {"data": {"generated": "4"}}, "generator")
    if restore == "untracked":
        for body in before:
            await release.outsider_patches(body, {"metadata": {"managedFields": [{}]}})
    else:
        for what in "configmap/c", "deployment/web", *["secrets"] * (record != "kept"):
            backup = json.loads(kubectl(f"get {what} -o json --show-managed-fields={managed_fields}"))
            for item in backup.get("items", [backup]):
                del item["metadata"]["uid"], item["metadata"]["resourceVersion"]
            kubectl("delete -f -", json.dumps(backup).encode())
            if (what, record) != ("secrets", "lost"):
                kubectl(f"{restore} --validate=false -f -", json.dumps(backup).encode())

    result = await release.apply(*before, adopt=record == "lost")
    assert record == "lost" or not any(o.written for o in result.objects)
    others = {} if record == "lost" else {"generated": "4"}
    for data in {"second": "2", "kept": "3"}, {"kept": "3"}:
        await release.apply(config_map("c", **data), web())
        assert (await release.live(config_map("c")))["data"] == data | others
    assert not (await container_of(release)).keys() & {"env", "livenessProbe"}
    assert "serviceAccountName" not in (await release.live(web()))["spec"]["template"]["spec"]
    assert await release.writes_nothing(config_map("c", kept="3"), web())


@pytest.mark.parametrize("conversion", [{}, {"conversion": {"strategy": "None"}}])
async def test_an_injected_ca_goes_with_the_conversion_webhook(release, ca, conversion):
    before, after = crd(release.group), crd(release.group)
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "none", "namespace": "none"}}}
    before["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
    after["spec"] |= conversion
    await release.apply(before)
    await release.outsider_patches(before, add("/spec/conversion/webhook/clientConfig/caBundle", ca), "injector")
    await release.apply(after)
    assert (await release.live(after))["spec"]["conversion"] == {"strategy": "None"}
    assert await release.writes_nothing(after)


async def test_a_controller_s_fields_go_with_a_webhook_or_its_service(release, ca):
    before, after = (webhook(release.namespace, release.group, "widgets") for _ in range(2))
    del before["webhooks"][0]["clientConfig"]["service"]["path"]
    before["webhooks"].append(before["webhooks"][0] | {"name": "second.example.com"})
    after["webhooks"][0]["clientConfig"] = {"url": "https://127.0.0.1:1/"}
    await release.apply(before)
    for place in 0, 1:
        config = f"/webhooks/{place}/clientConfig"
        await release.outsider_patches(before, add(f"{config}/caBundle", ca) + add(f"{config}/service/path", "/a"), "x")
    await release.apply(after)
    configs = [hook["clientConfig"] for hook in (await release.live(after))["webhooks"]]
    assert configs == [{"url": "https://127.0.0.1:1/", "caBundle": ca}]


async def test_an_injected_ca_goes_with_an_api_service_s_backend(release, ca):
    local = {"group": release.group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    before, after = (
        thing("apiregistration.k8s.io/v1", "APIService", f"v1.{release.group}", spec=spec)
        for spec in (local | {"service": {"name": "none", "namespace": release.namespace}}, local)
    )
    await release.apply(before, wait=False)
    try:
        await release.outsider_patches(before, add("/spec/caBundle", ca), "injector")
        await release.apply(after, wait=False)
        assert (await release.live(after))["spec"] == local
    finally:  # an API that does not answer would hold up other tests' discovery
        await release.outsider_deletes(before)


async def test_a_service_changes_its_type(release):
    balanced = service("web", type="LoadBalancer", externalTrafficPolicy="Local")
    await release.apply(balanced, wait=False)
    theirs = {"loadBalancerSourceRanges": ["10.0.0.0/8"], "publishNotReadyAddresses": True}
    await release.outsider_patches(balanced, {"spec": theirs}, "cloud")
    address = (await release.live(balanced))["spec"]["clusterIP"]
    for body in service("web", type="NodePort"), service("web"):
        await release.apply(body, wait=False)
        spec = (await release.live(body))["spec"]
        assert (spec["clusterIP"], spec.keys() & theirs.keys()) == (address, {"publishNotReadyAddresses"})
    assert "nodePort" not in spec["ports"][0]
    await release.apply(service("web", type="ExternalName", externalName="example.com"), wait=False)
    assert "clusterIP" not in (await release.live(balanced))["spec"]


async def test_a_probe_a_volume_and_a_strategy_switch_to_another_alternative(release):
    def agent(probe, source, **spec):
        pods = {"container": {"livenessProbe": probe}, "volumes": [{"name": "v", **source}]}
        return workload("agent", "DaemonSet", pods=pods, **spec)

    before = agent({"httpGet": {"port": 80}}, {"emptyDir": {}})
    after = agent({"tcpSocket": {"port": 80}}, {"hostPath": {"path": "/v"}}, updateStrategy={"type": "OnDelete"})
    await release.apply(before, wait=False)
    edits = add("/spec/template/spec/containers/0/livenessProbe/httpGet/host", "mesh")
    edits += add("/spec/template/spec/volumes/0/emptyDir/sizeLimit", "1Gi") + add("/spec/template/spec/hostname", "h")
    await release.outsider_patches(before, edits, "tuner")
    await release.apply(after, wait=False)
    spec = (await release.live(after))["spec"]["template"]["spec"]
    assert spec["containers"][0]["livenessProbe"].keys() & {"httpGet", "tcpSocket"} == {"tcpSocket"}
    assert (spec["volumes"][0].keys(), spec["hostname"]) == ({"name", "hostPath"}, "h")


@pytest.mark.parametrize("maker", ["moorage", "helm", "velero-server"])
async def test_a_defaulted_alternative_gives_way(release, maker):
    def both(source, **spec):
        pods = {"volumes": [{"name": "v", **source}, {"name": "scratch"}]}
        return workload("web", replicas=0, pods=pods, **spec), workload("db", "StatefulSet", replicas=0, pods=pods)

    before = both({"emptyDir": None})
    after = both({"persistentVolumeClaim": {"claimName": "data"}}, strategy={"type": "Recreate"})
    if maker != "helm":
        await release.apply(*before)
    for body in before if maker != "moorage" else ():
        labels = dig(await release.live(body), "metadata", "labels")
        await release.outsider_deletes(body)
        await release.outsider_creates(body | {"metadata": body["metadata"] | {"labels": labels}}, maker)
    await release.apply(*after, adopt=maker == "helm")
    for body in after:
        volumes = (await release.live(body))["spec"]["template"]["spec"]["volumes"]
        assert [volume.keys() - {"name"} for volume in volumes] == [{"persistentVolumeClaim"}, {"emptyDir"}]
    assert await release.writes_nothing(*after)


@pytest.mark.parametrize("when", ["earlier", "in the same run"])
async def test_managers_of_versions_that_the_crd_has_dropped_block_no_update(release, when):
    def at(version, **spec):
        return widget(release.group, **spec) | {"apiVersion": f"{release.group}/{version}"}

    async def is_blocked():
        resource, namespace, _ = await release._address(at("v1"))
        body = at("v1") | {"metadata": {"name": "w", "namespace": namespace}}
        try:
            await release.client.apply(resource, body, manager="probe", dry_run=True)
        except ApiError as error:
            return "invalid group/version" in str(error)

    old, new = crd(release.group, versions=("v1alpha1", "v1beta1", "v1")), crd(release.group)
    await release.apply(old, at("v1alpha1", size=1, dropped=1))
    for version in "v1alpha1", "v1beta1", "v1":
        await release.outsider_patches(at(version), {"spec": {version: "theirs"}}, f"controller-{version}")
    objects = new, at("v1", size=2)
    if when == "earlier":
        await release.outsider_patches(old, {"spec": new["spec"]})
        await eventually(is_blocked)
        changes = outcome(await release.plan(*objects), at("v1")).changes
        assert {change.path for change in changes} == {"spec.size", "spec.dropped"}
        assert await is_blocked()
    else:  # the object's write waits for a Job, by when the server has loaded the CRD
        pause = annotated(job("pause"), {"moorage.dev/depends-on": f"{new['kind']}/{new['metadata']['name']}"})
        objects = new, pause, annotated(objects[1], {"moorage.dev/depends-on": "Job/pause"})
    await release.apply(*objects)
    live = await release.live(at("v1"))
    assert live["spec"] == {"size": 2} | dict.fromkeys(("v1alpha1", "v1beta1", "v1"), "theirs")
    assert {entry["manager"] for entry in live["metadata"]["managedFields"]} == {"moorage", "controller-v1"}
    assert await release.writes_nothing(*objects)


async def test_a_controller_s_field_is_not_removed_to_make_room_for_a_new_one(release):
    await release.apply(web(resources={}))
    path = "/spec/template/spec/containers/0/resources"
    await release.outsider_patches(web(), add(path, {"requests": {"cpu": "2"}}), "sizer")
    with pytest.raises(InputError, match="less than or equal"):
        await release.attempt(web(resources={"limits": {"cpu": "1"}}))


async def test_a_cloud_s_selector_terms_are_no_drift_and_ours_still_arrive(release):
    def selecting(*keys):
        body = webhook(release.namespace, release.group, "widgets")
        del body["webhooks"][0]["namespaceSelector"]
        terms = [{"key": key, "operator": "DoesNotExist"} for key in keys]
        body["webhooks"][0] |= {"namespaceSelector": {"matchExpressions": terms}} if keys else {}
        return body

    async def terms():
        return (await release.live(selecting()))["webhooks"][0]["namespaceSelector"].get("matchExpressions", [])

    async def extend(term, manager):
        patch = add("/webhooks/0/namespaceSelector/matchExpressions", [*await terms(), term])
        await release.outsider_patches(selecting(), patch, manager)

    for keys in ["a"], ["a", "b"], ["a", "c"], ["c"], [], ["d"]:
        await release.apply(selecting(*keys))
        assert [term["key"] for term in await terms()] == keys
        await extend(AKS, "admissionsenforcer")
        assert await release.writes_nothing(selecting(*keys))

    await release.apply(annotated(selecting("d"), {"changed": "yes"}))
    assert AKS in await terms()
    await extend({"key": "by-hand", "operator": "Exists"}, "kubectl-edit")
    await extend({"key": "control-plane", "operator": "NotIn", "values": ["true"]}, "admissionsenforcer")
    assert outcome(await release.status(), selecting()).state is State.WAITING_FOR_UPGRADE
