"""The client's verbs on a real API server."""

import asyncio
import base64
from dataclasses import replace

import pytest

from moorage.errors import InputError
from moorage.kube import resources
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.discovery import Resource
from moorage.kube.errors import ApiError
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from moorage.manifest.definition import Ref
from tests.builders import DEPLOYMENTS, config_map, inside, template, thing

RBAC = "rbac.authorization.k8s.io/v1"


async def create(client, body):
    return await client.create((await client.discover()).find(*Ref.of(body).group_kind), body)


async def test_discovery_agrees_with_the_constants(client):
    served = await client.discover()
    for known in (each for each in vars(resources).values() if isinstance(each, Resource)):
        found = served.find(known.group, known.kind)
        assert (found, found.has_status) == (known, known.has_status)
    assert served.find("autoscaling", "HorizontalPodAutoscaler", "v1").api_version == "autoscaling/v1"
    assert served.find("apps", "Deployment", "v1beta1") is None
    assert {"v1", "apps/v1", "apps/v1/Deployment"} <= served.api_versions


async def test_an_aggregated_api_that_is_down_spoils_nothing_else(client, namespace):
    group, services = "down.example", Resource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": namespace, "name": "absent"}
    await client.create(services, thing(services.api_version, "APIService", f"v1.{group}", spec=spec))
    try:
        while group not in (served := await client.discover()).unavailable:
            await asyncio.sleep(0.02)
    finally:
        await client.delete(services, "", f"v1.{group}")
    assert "v1.down.example" in served.unavailable[group]
    assert served.find("apps", "Deployment") == DEPLOYMENTS


async def test_an_object_from_create_to_delete(client, namespace):
    body, ref = inside(namespace, config_map("a", k="1")), Ref("", "ConfigMap", namespace, "a")
    await client.apply(CONFIG_MAPS, body, manager="one", dry_run=True)
    await client.create(CONFIG_MAPS, body, dry_run=True)
    assert await client.get(CONFIG_MAPS, namespace, "a") is None

    await client.apply(CONFIG_MAPS, body, manager="one")
    taken = await client.apply(CONFIG_MAPS, body | {"data": {"k": "2"}}, manager="two", metadata_only=True)
    assert (Ref.of(taken), "data" in taken) == (ref, False)
    await client.patch(CONFIG_MAPS, namespace, "a", {"data": {"merged": "x"}})
    live = await client.patch(CONFIG_MAPS, namespace, "a", [{"op": "add", "path": "/data/added", "value": "y"}])
    assert live["data"] == {"k": "2", "merged": "x", "added": "y"}
    assert (await client.update(CONFIG_MAPS, live | {"data": {"z": "1"}}))["data"] == {"z": "1"}

    for stale in ({"uid": "another"}, {"resource_version": live["metadata"]["resourceVersion"]}):
        with pytest.raises(ApiError, match="recondition"):
            await client.delete(CONFIG_MAPS, namespace, "a", **stale)
    await client.delete(CONFIG_MAPS, namespace, "a", dry_run=True)
    assert Ref.of(await client.delete(CONFIG_MAPS, namespace, "a", uid=live["metadata"]["uid"])) == ref
    assert await client.delete(CONFIG_MAPS, namespace, "a") is None


async def test_a_large_list_is_compressed_and_selects_by_label(proxy, namespace):
    async with connect(proxy.cluster) as client:
        for name in "ab":
            body = thing("v1", "ConfigMap", name, namespace=namespace, labels={"x/y": name}, data={"k": "v" * 200_000})
            await client.create(CONFIG_MAPS, body)
        (whole,) = await client.list(CONFIG_MAPS, namespace, labels="x/y in (b, c)")
        (brief,) = await client.list(CONFIG_MAPS, namespace, labels="x/y in (b, c)", metadata_only=True)
    assert Ref.of(whole) == Ref.of(brief) == Ref("", "ConfigMap", namespace, "b")
    assert (len(whole["data"]["k"]), "data" in brief) == (200_000, False)
    assert proxy.requests[-1].headers["Accept-Encoding"] == "gzip"


async def test_every_character_survives_an_apply(client, namespace):
    text = "".join(map(chr, [*range(0x300), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF, 0x1F600])) + " \x85 \u2028 /"
    applied = await client.apply(CONFIG_MAPS, inside(namespace, config_map("a", k=text)), manager="test")
    assert applied["data"]["k"] == text


async def test_a_name_stays_a_name(client, namespace):
    role = await create(client, thing(RBAC, "Role", "a:b c?watch=1#é", namespace=namespace))
    roles = (await client.discover()).find(*Ref.of(role).group_kind)
    assert await client.get(roles, namespace, role["metadata"]["name"]) == role
    for name in ("", "..", "a/status"):
        with pytest.raises(InputError, match="cannot be a name"):
            await client.delete(roles, namespace, name)


async def test_a_refusal_has_its_causes_and_is_not_retried(proxy, namespace):
    async with connect(proxy.cluster) as client:
        with pytest.raises(ApiError) as invalid:
            await client.apply(CONFIG_MAPS, inside(namespace, config_map("UPPER")), manager="test")
        with pytest.raises(ApiError, match="dta"):
            await client.apply(CONFIG_MAPS, inside(namespace, config_map("a")) | {"dta": {}}, manager="test")
    assert (invalid.value.status, invalid.value.reason) == (422, "Invalid")
    assert invalid.value.causes[0]["field"] == "metadata.name"
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("data", [{"stringData": {"pin": 73519046}}, {"data": {"pin": {"deep": "73519046"}}}])
async def test_a_refusal_quotes_no_secret_value(client, namespace, data):
    with pytest.raises(ApiError, match="pin") as raised:
        await client.apply(SECRETS, thing("v1", "Secret", "a", namespace=namespace, **data), manager="test")
    assert "73519046" not in f"{raised.value!r} {raised.value} {raised.value.causes}"


async def test_a_value_that_a_refusal_echoes_is_masked(client, namespace):
    # The server quotes a bad label as an admission policy might quote the data.
    value = 'correct "horse"'
    body = thing("v1", "Secret", "a", labels={"k": value}, data={"k": base64.b64encode(value.encode()).decode()})
    with pytest.raises(ApiError, match="Invalid value") as raised:
        await client.create(SECRETS, inside(namespace, body))
    assert "horse" not in f"{raised.value} {raised.value.causes}"


async def test_each_warning_is_collected_once(client, namespace):
    pods = template("a", nodeSelector={"beta.kubernetes.io/os": "linux"})
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": pods}
    for _ in range(2):
        await client.create(
            DEPLOYMENTS, thing("apps/v1", "Deployment", "a", namespace=namespace, spec=spec), dry_run=True
        )
    (warning,) = client.warnings
    assert warning.startswith(f"the server says of Deployment {namespace}/a: ")
    assert warning.endswith('use "kubernetes.io/os" instead')


async def test_an_account_limited_to_one_namespace_works_there(sandbox, client, namespace):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch", "list"]}]
    await create(client, thing(RBAC, "Role", "maps", namespace=namespace, rules=rules))
    await client.create(SERVICE_ACCOUNTS, thing("v1", "ServiceAccount", "robot", namespace=namespace))
    grant = {"roleRef": {"kind": "Role", "name": "maps"}, "subjects": [{"kind": "ServiceAccount", "name": "robot"}]}
    await create(client, thing(RBAC, "RoleBinding", "maps", namespace=namespace, **grant))
    name = f"system:serviceaccount:{namespace}:robot"
    async with connect(replace(sandbox.cluster, impersonate=name)) as robot:
        assert await robot.whoami() == name
        maps = (await robot.discover()).find("", "ConfigMap")
        assert await robot.apply(maps, inside(namespace, config_map("a")), manager="t") in await robot.list(
            maps, namespace
        )
        with pytest.raises(ApiError, match='cannot list resource "namespaces"'):
            await robot.list(NAMESPACES)


async def test_every_impersonated_field_reaches_the_server(proxy):
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"acme.example/team": ["x", "y"]}}
    async with connect(Cluster(proxy.kubeconfig_with(user))) as client:
        review = await client.create(resources.SELF_REVIEWS, thing("authentication.k8s.io/v1", "SelfSubjectReview", ""))
    assert review["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"acme.example/team": ["x", "y"]},
    }


async def test_logs_are_asked_for_once(proxy, namespace):
    async with connect(proxy.cluster) as client:
        with pytest.raises(ApiError, match='"absent" not found'):
            await client.logs(namespace, "absent", "main", previous=True, lines=3)
    (seen,) = proxy.requests
    assert seen.path.endswith("/pods/absent/log")
    assert {"container": "main", "previous": "true", "tailLines": "3"}.items() <= seen.query.items()
