import subprocess

import pytest

from moorage.kube.resources import CONFIG_MAPS, CRDS, NAMESPACES, PODS, SECRETS, SERVICE_ACCOUNTS, SERVICES
from moorage.manifest.definition import dig
from moorage.sandbox import Sandbox
from moorage.sandbox.node.addons import CERTIFICATES, ISSUERS
from moorage.sandbox.node.stages import is_ready
from moorage.sandbox.node.webhooks import VALIDATING
from tests.builders import annotated, crd, inside, pod, service, thing, webhook
from tests.sandbox.waiting import in_phase, observed


@pytest.fixture(scope="module")
def sandbox():
    """Its own, since these tests use fixed names, write into every namespace and restart the API server."""
    with Sandbox() as own:
        yield own


async def start_pod(client, namespace, name):
    await client.apply(NAMESPACES, thing("v1", "Namespace", namespace), manager="test")
    await observed(client, SERVICE_ACCOUNTS, namespace, "default", bool)
    await client.create(PODS, inside(namespace, pod(name)))
    await observed(client, PODS, namespace, name, in_phase("Running"))


async def test_certificates_are_issued_only_while_cert_manager_runs(client, namespace):
    for resource in ISSUERS, CERTIFICATES:
        definition = crd(resource.group, kind=resource.kind, reports=True)
        name = (await client.create(CRDS, definition))["metadata"]["name"]
        await observed(client, CRDS, "", name, lambda made: len(dig(made, "status", "conditions") or []) == 2)
    wanted = {"secretName": "tls", "issuerRef": {"name": "own"}}
    await client.create(ISSUERS, thing("cert-manager.io/v1", "Issuer", "own", namespace=namespace))
    await client.create(CERTIFICATES, thing("cert-manager.io/v1", "Certificate", "c", namespace=namespace, spec=wanted))
    hook = annotated(webhook(namespace, "", "limitranges"), {"cert-manager.io/inject-ca-from": f"{namespace}/c"})
    await client.create(VALIDATING, hook)
    await client.create(SERVICES, inside(namespace, service("hook")))
    await start_pod(client, namespace, "hook")
    assert not is_ready(await client.get(ISSUERS, namespace, "own"))
    assert not await client.get(SECRETS, namespace, "tls")
    assert "caBundle" not in (await client.get(VALIDATING, "", namespace))["webhooks"][0]["clientConfig"]

    await start_pod(client, "cert-manager", "cert-manager")
    await observed(client, CERTIFICATES, namespace, "c", is_ready)
    assert set((await client.get(SECRETS, namespace, "tls"))["data"]) == {"ca.crt", "tls.crt", "tls.key"}
    await observed(client, VALIDATING, "", namespace, lambda each: "caBundle" in each["webhooks"][0]["clientConfig"])


async def test_istiod_publishes_its_root_certificate(client, namespace):
    assert not await client.get(CONFIG_MAPS, namespace, "istio-ca-root-cert")
    await start_pod(client, "istio-system", "istiod")
    root = await observed(client, CONFIG_MAPS, namespace, "istio-ca-root-cert", bool)
    assert root["data"]["root-cert.pem"].startswith("-----BEGIN CERTIFICATE-----")


async def test_the_node_and_the_data_outlast_a_restart_of_the_api_server(sandbox, client, namespace):
    sandbox.restart_api_server()
    assert await client.get(NAMESPACES, "", namespace)
    await client.create(PODS, inside(namespace, pod("late", nodeName="simulated-node")))
    await observed(client, PODS, namespace, "late", in_phase("Running"))


async def test_a_watch_with_no_version_starts_on_a_quiet_kind(sandbox, client, namespace, tools):
    await client.create(CONFIG_MAPS, thing("v1", "ConfigMap", "moves-the-revision", namespace=namespace))
    path = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas?watch=1&timeoutSeconds=3"
    kubectl = ["kubectl", "--kubeconfig", sandbox.kubeconfig, "--cache-dir", "", "get", "--raw", path]
    assert '"type":"ADDED"' in subprocess.run(kubectl, capture_output=True, text=True, check=True).stdout
