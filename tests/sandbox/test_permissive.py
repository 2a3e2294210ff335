import asyncio
import os
import subprocess
import sys
from ipaddress import ip_address, ip_network

import pytest

from moorage.errors import InputError
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.resources import CONFIG_MAPS, EVENTS, NAMESPACES, PODS, SECRETS, SERVICES
from moorage.manifest.definition import dig
from moorage.sandbox import Sandbox
from moorage.sandbox.node.addons import CERTIFICATES
from moorage.sandbox.node.permissive.addresses import INGRESSES
from moorage.sandbox.node.permissive.aggregation import API_SERVICES
from moorage.sandbox.node.stages import is_ready
from tests.builders import annotated, claim, config_map, crd, inside, job, pod, secret, service, thing, widget, workload
from tests.sandbox.waiting import eventually, gone, in_phase, observed, waiting

RBAC = "rbac.authorization.k8s.io"
HELD = {"start-after": "1h"}
RELEASED = {"metadata": {"annotations": {"sandbox.moorage.dev/start-after": None}}}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(permissive=True) as own:
        yield own


def account(name, verb, *resources, group=""):
    """A ServiceAccount with this right in its namespace."""
    rules = [{"apiGroups": [group], "resources": list(resources), "verbs": [verb]}]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    return [
        thing("v1", "ServiceAccount", name),
        thing(f"{RBAC}/v1", "Role", name, rules=rules),
        thing(f"{RBAC}/v1", "RoleBinding", name, **binding),
    ]


def mounts(name):
    return {"volumes": [{"name": "v", "secret": {"secretName": name}}]}


def said_of(sandbox, subject):
    return [line.partition(": ")[2] for line in sandbox.pretended if line.startswith(f"{subject}: ")]


def test_it_needs_the_node():
    with pytest.raises(InputError, match="controllers=False"):
        Sandbox(permissive=True, controllers=False)


async def test_load_balancers_and_ingresses_get_documentation_addresses(sandbox, client, namespace, release):
    backend = {"service": {"name": "plain", "port": {"number": 443}}}
    ingress = thing("networking.k8s.io/v1", "Ingress", "web", spec={"defaultBackend": backend})
    await release.apply(service("plain"), service("web", type="LoadBalancer"), ingress)
    for resource in SERVICES, INGRESSES:
        made = await observed(client, resource, namespace, "web", lambda web: dig(web, "status", "loadBalancer"))
        [entry] = made["status"]["loadBalancer"]["ingress"]
        assert ip_address(entry["ip"]) in ip_network("203.0.113.0/24")
        [event] = await client.list(EVENTS, namespace, fields=f"reason=Pretended,involvedObject.kind={resource.kind}")
        assert entry["ip"] in event["message"]
        assert said_of(sandbox, f"{resource.kind} {namespace}/web") == [event["message"]]
    assert not dig(await release.live(service("plain")), "status", "loadBalancer")


@pytest.mark.parametrize("insecure", [False, True])
async def test_an_api_service_is_served_while_its_pods_are_ready(sandbox, client, namespace, release, insecure):
    spec = {"group": release.group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec |= {"service": {"namespace": namespace, "name": "api"}, "insecureSkipTLSVerify": insecure}
    api = thing(API_SERVICES.api_version, "APIService", name := f"v1.{release.group}", spec=spec)
    await release.apply(api, service("api"), pod("api"))

    async def discovered():
        return release.group not in (await client.discover()).unavailable

    await eventually(discovered)
    await eventually(lambda: said_of(sandbox, f"APIService {name}") == ["is served, with no resources"])
    await client.delete(PODS, namespace, "api")
    await observed(client, API_SERVICES, "", name, lambda down: down["status"]["conditions"][0]["status"] == "False")
    assert (await release.delete()).ok


async def test_a_secret_that_a_hook_would_have_made_holds_no_pod_and_is_in_nobodys_way(
    sandbox, client, namespace, release
):
    hook = {"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"}
    maker = [*account("certgen", "create", "secrets"), job("certgen", pods={"serviceAccountName": "certgen"})]
    web = pod("web", **mounts("tls"))
    await release.apply(*(annotated(each, hook) for each in maker), web)
    [said] = said_of(sandbox, f"Pod {namespace}/web")
    assert said.startswith(f"does without Secret {namespace}/tls, which Pod {namespace}/certgen-")
    assert not await client.get(SECRETS, namespace, "tls")

    await release.apply(web, secret("tls", key="own"))
    await client.delete(NAMESPACES, "", namespace)
    await gone(client, NAMESPACES, "", namespace)


async def test_a_pod_does_without_only_what_a_ready_controller_may_write(sandbox, client, namespace, release):
    def reading(name):
        return {"env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": name, "key": "a"}}}]}

    rights = [*account("idle", "create", "configmaps"), *account("filler", "patch", "configmaps")]
    await release.apply(*rights, config_map("blank"))
    for each in (
        pod("idle", serviceAccountName="idle", node=HELD),
        pod("filler", serviceAccountName="filler"),
        pod("secret", **mounts("absent")),
        pod("object", container=reading("absent")),
    ):
        await client.create(PODS, inside(namespace, each))
    await observed(client, PODS, namespace, "object", waiting)
    await client.create(PODS, inside(namespace, pod("key", container=reading("blank"))))
    await observed(client, PODS, namespace, "key", in_phase("Running"))  # so the earlier pods have had their turn
    assert f"without key a of ConfigMap {namespace}/blank" in said_of(sandbox, f"Pod {namespace}/key")[0]
    assert not (await client.get(CONFIG_MAPS, namespace, "blank")).get("data")
    assert not said_of(sandbox, f"Pod {namespace}/object")

    await client.patch(PODS, namespace, "idle", RELEASED)
    await observed(client, PODS, namespace, "object", in_phase("Running"))
    assert in_phase("Pending")(await client.get(PODS, namespace, "secret"))


async def test_a_pod_waits_for_a_secret_that_a_release_has_yet_to_write(sandbox, client, namespace, release):
    await release.sibling("operator").apply(*account("any", "create", "secrets"), pod("op", serviceAccountName="any"))
    first = annotated(pod("first", restartPolicy="Never", node=HELD), {"helm.sh/hook": "pre-install"})
    run = asyncio.create_task(release.apply(first, secret("late", a="1")))
    await observed(client, PODS, namespace, "first", bool)
    await client.create(PODS, inside(namespace, pod("early", **mounts("late"))))
    await observed(client, PODS, namespace, "early", waiting)
    await client.create(PODS, inside(namespace, pod("witness", **mounts("unlisted"))))
    await observed(client, PODS, namespace, "witness", in_phase("Running"))

    await client.patch(PODS, namespace, "first", RELEASED)
    await run
    await observed(client, PODS, namespace, "early", in_phase("Running"))
    assert not said_of(sandbox, f"Pod {namespace}/early")


async def test_a_known_kind_reports_on_each_generation_once_its_controller_is_ready(
    sandbox, client, namespace, release
):
    group = "kafka.strimzi.io"
    rights = account("operator", "update", "kafkatopics/status", group=group)
    crds = [crd(group, kind=kind, reports=True) for kind in ("KafkaTopic", "KafkaUser", "Unheard")]
    await release.sibling("operator").apply(*crds, *rights)
    await client.create(PODS, inside(namespace, pod("operator", serviceAccountName="operator", node=HELD)))
    topic, user, unheard = (thing(f"{group}/v1", kind, "a", spec={}) for kind in ("KafkaTopic", "KafkaUser", "Unheard"))
    await release.apply(topic, unheard, wait=False)
    await release.sibling("witness").apply(user)
    assert said_of(sandbox, f"KafkaUser {namespace}/a")[0].endswith("no controller for it is installed")
    assert "status" not in await release.live(topic)

    await client.patch(PODS, namespace, "operator", RELEASED)
    for generation in 1, 2:
        await release.apply(topic | {"spec": {"partitions": generation}})
        assert dig(await release.live(topic), "status", "observedGeneration") == generation + 1
    assert f"Pod {namespace}/operator" in said_of(sandbox, f"KafkaTopic {namespace}/a")[0]


async def test_a_certificate_and_its_secret_wait_for_the_issuer(sandbox, client, namespace, release):
    crds = [crd(CERTIFICATES.group, kind=kind, reports=True) for kind in ("Issuer", "Certificate")]
    await release.apply(*crds, *account("any", "create", "secrets"), pod("op", serviceAccountName="any"))
    wanted = {"secretName": "tls", "issuerRef": {"name": "own"}}
    await release.outsider_applies(thing(CERTIFICATES.api_version, "Certificate", "c", spec=wanted))
    await client.create(PODS, inside(namespace, pod("web", **mounts("tls"))))
    await observed(client, PODS, namespace, "web", waiting)
    await client.create(PODS, inside(namespace, pod("witness", **mounts("other"))))
    await observed(client, PODS, namespace, "witness", in_phase("Running"))
    assert not said_of(sandbox, f"Pod {namespace}/web")
    assert not is_ready(await client.get(CERTIFICATES, namespace, "c"))

    await release.outsider_applies(thing(CERTIFICATES.api_version, "Issuer", "own", spec={}))
    await observed(client, PODS, namespace, "web", in_phase("Running"))
    assert f"which Certificate {namespace}/c" in said_of(sandbox, f"Pod {namespace}/web")[0]


async def test_a_kind_without_a_status_subresource_reports_once(sandbox, client, namespace, release):
    definition = crd("argoproj.io", kind="Workflow", reports=True)
    del definition["spec"]["versions"][0]["subresources"]
    flow = thing("argoproj.io/v1", "Workflow", "a", spec={"entrypoint": "main"})
    await release.apply(definition, flow)
    assert await release.writes_nothing(definition, flow)
    made = await release.live(flow)
    assert (made["status"]["phase"], made["metadata"]["generation"]) == ("Succeeded", 2)


@pytest.mark.parametrize("default", [{"phase": "Pending"}, {"conditions": [{"type": "Accepted", "status": "Unknown"}]}])
async def test_a_kind_whose_crd_starts_it_as_pending_reports(sandbox, namespace, release, default):
    definition = crd(release.group, reports=True)
    fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    fields["status"] = fields["status"] | {"default": default}
    await release.apply(definition, widget(release.group))
    assert said_of(sandbox, f"Widget {namespace}/w")[0].startswith("reports that it is ready")


async def test_pods_that_need_other_nodes_run_with_their_volumes(sandbox, client, namespace, release):
    lost = pod("lost", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}])
    await client.create(PODS, inside(namespace, lost))
    apart = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
    pods = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    pods["container"] = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    await release.apply(workload("db", "StatefulSet", pods=pods, replicas=2, volumeClaimTemplates=[claim("data")]))
    assert not said_of(sandbox, f"Pod {namespace}/db-0")
    [said] = said_of(sandbox, f"Pod {namespace}/db-1")
    assert said.startswith("runs on a node that it does not fit") and "anti-affinity" in said
    assert in_phase("Bound")(await release.live(claim("data-db-1")))
    assert "nodeName" not in (await release.live(lost))["spec"]


@pytest.mark.cluster
async def test_the_command_line_lists_what_was_pretended(tmp_path):
    def run(*words):
        command, env = (
            [sys.executable, "-m", "moorage", "sandbox", *words],
            os.environ | {"XDG_STATE_HOME": str(tmp_path)},
        )
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    try:
        assert "permissive" in run("up", "--permissive").stderr
        async with connect(Cluster(tmp_path / "moorage" / "sandbox" / "kubeconfig")) as client:
            await client.create(SERVICES, inside("default", service("web", type="LoadBalancer")))
            await observed(client, SERVICES, "default", "web", lambda web: dig(web, "status", "loadBalancer"))
        [line] = run("status").stdout.splitlines()
    finally:
        ended = run("down")
    assert line.startswith("Service default/web: got the address 203.0.113.")
    assert line in " ".join(ended.stderr.split())
