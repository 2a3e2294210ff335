import socket
from contextlib import chdir

import trustme

from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS, CRDS, PODS, SERVICES
from moorage.manifest.definition import annotations_of, dig
from moorage.sandbox.credentials import encoded
from moorage.sandbox.launch import TUNNEL
from moorage.sandbox.node.webhooks import MUTATING, RELOADED, VALIDATING
from tests.builders import annotated, config_map, crd, inside, pod, service, webhook, widget
from tests.sandbox.waiting import eventually, gone, observed


def has_bundle(configuration):
    return configuration["webhooks"][0]["clientConfig"].get("caBundle")


async def start_backend(client, namespace, **orders):
    await client.create(SERVICES, inside(namespace, service("hook")))
    await client.create(PODS, inside(namespace, pod("hook", node=orders)))


async def refusal(client, namespace, words):
    """Waits until a ConfigMap is refused with these words; the API server takes a moment to notice a webhook."""

    async def check():
        try:
            await client.create(CONFIG_MAPS, inside(namespace, config_map("probe")), dry_run=True)
        except ApiError as error:
            return words in error.message and error
        return None

    return await eventually(check)


async def test_a_webhook_answers_only_while_a_pod_behind_it_is_ready(client, namespace):
    await start_backend(client, namespace, **{"start-after": "1h"})
    await client.create(VALIDATING, webhook(namespace, "", "configmaps", path="/deny"))
    assert (await refusal(client, namespace, "connection refused")).status == 500
    assert not has_bundle(await client.get(VALIDATING, "", namespace))

    await client.patch(PODS, namespace, "hook", {"metadata": {"annotations": None}})
    assert (await refusal(client, namespace, "denied by the simulated webhook")).status == 403

    await client.delete(PODS, namespace, "hook")
    await gone(client, PODS, namespace, "hook")
    await refusal(client, namespace, "failed calling webhook")
    await client.delete(VALIDATING, "", namespace)


async def test_a_server_that_gives_up_on_a_trusted_webhook_is_made_to_reload_it(sandbox, client, namespace):
    await start_backend(client, namespace)
    await client.create(VALIDATING, webhook(namespace, "", "configmaps"))
    await observed(client, VALIDATING, "", namespace, has_bundle)
    address = (await client.get(SERVICES, namespace, "hook"))["spec"]["clusterIP"]

    async def is_reloaded():
        with socket.socket(socket.AF_UNIX) as tunnel, chdir(sandbox.kubeconfig.parent):  # a socket's path is short
            tunnel.connect(TUNNEL)
            tunnel.sendall(f"CONNECT {address}:443 HTTP/1.1\r\n\r\n".encode())
            assert b" 200 " in tunnel.recv(100)
        return RELOADED in annotations_of(await client.get(VALIDATING, "", namespace))

    await eventually(is_reloaded)
    await client.delete(VALIDATING, "", namespace)


async def test_a_webhook_can_be_slow_to_answer_after_its_pod_is_ready(client, namespace):
    await start_backend(client, namespace, **{"webhook-after": "1h"})
    await client.create(VALIDATING, webhook(namespace, "", "configmaps", path="/deny"))
    await observed(client, VALIDATING, "", namespace, has_bundle)
    await refusal(client, namespace, "connection refused")

    await client.patch(PODS, namespace, "hook", {"metadata": {"annotations": None}})
    await refusal(client, namespace, "denied")
    await client.delete(VALIDATING, "", namespace)


async def test_a_mutating_webhook_injects_a_sidecar(client, namespace):
    await start_backend(client, namespace)
    await client.create(MUTATING, webhook(namespace, "", "pods", kind="Mutating", path="/inject"))

    async def injected():
        try:
            made = await client.create(PODS, inside(namespace, pod("app")), dry_run=True)
        except ApiError:
            return None
        return len(made["spec"]["containers"]) > 1 and made

    made = await eventually(injected)
    assert [container["name"] for container in made["spec"]["containers"]] == ["main", "sidecar"]
    assert made["metadata"]["labels"] == {"app": "app", "sandbox.moorage.dev/injected": "true"}
    await client.delete(MUTATING, "", namespace)


async def test_a_conversion_webhook_converts_between_versions(client, namespace):
    group = f"{namespace}.example.com"
    definition = crd(group, versions=("v1", "v2"))
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": namespace, "name": "hook"}}}
    definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
    await start_backend(client, namespace)
    await client.create(CRDS, definition)
    bundle = ("spec", "conversion", "webhook", "clientConfig", "caBundle")
    await observed(client, CRDS, "", f"widgets.{group}", lambda each: dig(each, *bundle))
    v1, v2 = (Resource(group, version, "Widget", "widgets", namespaced=True) for version in ("v1", "v2"))

    async def written():
        try:
            return await client.apply(v1, inside(namespace, widget(group, size=3)), manager="test")
        except ApiError:
            return None

    await eventually(written)
    assert (await client.get(v2, namespace, "w"))["spec"] == {"size": 3}
    await client.delete(CRDS, "", f"widgets.{group}")


async def test_replacing_a_ca_bundle_that_the_sources_define_is_no_drift(client, namespace, release):
    own = encoded(trustme.CA().cert_pem.bytes())
    hook = webhook(namespace, "", "configmaps", path="/deny", caBundle=own)
    backend = service("hook"), pod("hook")
    await release.apply(*backend, hook)
    await refusal(client, namespace, "denied")
    replaced = has_bundle(await release.live(hook))
    assert not (await release.plan(*backend, hook)).changed
    assert await release.writes_nothing(*backend, hook)

    await release.apply(*backend, changed := annotated(hook, {"changed": "yes"}))
    assert has_bundle(await release.live(hook)) == replaced
    assert await release.writes_nothing(*backend, changed)
    await client.delete(VALIDATING, "", namespace)
