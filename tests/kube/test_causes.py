"""Each cause of a refusal, from the replies of a real API server."""

import base64
import copy
import ssl

import pytest
import trustme
from aiohttp import web

from moorage.errors import ClusterError
from moorage.kube.client import connect
from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.refusals import Cause, Refusal, classify
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from moorage.kube.retry import retry, unless_forbidden
from tests.builders import claim, config_map, crd, inside, job, pod, secret, service, thing, webhook, widget, workload
from tests.sandbox.waiting import eventually

ADMISSION, RBAC = "admissionregistration.k8s.io/v1", "rbac.authorization.k8s.io"
# What a user, a policy or a webhook may say, in the words that the server uses for other causes.
MISLEADING = (
    'is forbidden: User "x" cannot get it; field is immutable; provided port is already allocated; exceeded quota: q; '
    'failed calling webhook; request is too large; admission webhook "x" denied the request'
)


async def refusal_of(call):
    with pytest.raises(ApiError) as refused:
        await call
    return classify(refused.value)


async def once_refused(attempt):
    """Admission reads its configuration from a cache."""

    async def refused():
        try:
            await attempt()
        except ApiError as error:
            return classify(error)
        return None

    return await eventually(refused)


def changed(body, path, value):
    *keys, last = path.split(".")
    body = parent = copy.deepcopy(body)
    for key in keys:
        parent = parent.setdefault(key, {})
    parent[last] = value
    return body


ROLE_REF = {"apiGroup": RBAC, "kind": "Role", "name": "a"}
STORAGE_CLASS = thing("storage.k8s.io/v1", "StorageClass", "", provisioner="a.example/a")
VOLUME = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/a"}}
SELECTED = changed(workload("w", replicas=0), "spec.template.metadata.labels.more", "x")
EDITS = [
    (SELECTED, "spec.selector.matchLabels.more", "x"),
    (SELECTED | {"kind": "ReplicaSet"}, "spec.selector.matchLabels.more", "x"),
    (workload("w", "StatefulSet", replicas=0), "spec.serviceName", "other"),
    (job("j", suspend=True), "spec.template.spec.serviceAccountName", "other"),
    (job("j", suspend=True), "spec.completionMode", "Indexed"),
    (pod("p"), "spec.hostname", "other"),
    (pod("p", tolerations=[{"key": "a", "operator": "Exists"}]), "spec.tolerations", []),
    (pod("p", activeDeadlineSeconds=99), "spec.activeDeadlineSeconds", None),
    (service("s"), "spec.clusterIP", "None"),
    (service("s", type="LoadBalancer", loadBalancerClass="a.example/a"), "spec.loadBalancerClass", "a.example/b"),
    (claim("c"), "spec.storageClassName", "other"),
    (thing("v1", "PersistentVolume", "", spec=VOLUME), "spec.hostPath.path", "/b"),
    (secret("s", k="field", j="immutable"), "type", "example.com/other"),
    (secret("s", k="a") | {"immutable": True}, "stringData.k", "b"),
    (config_map("c") | {"immutable": True}, "immutable", False),
    (thing("v1", "ResourceQuota", "q", spec={"scopes": ["BestEffort"]}), "spec.scopes", ["NotBestEffort"]),
    (thing(f"{RBAC}/v1", "RoleBinding", "b", roleRef=ROLE_REF), "roleRef.name", "b"),
    (STORAGE_CLASS, "provisioner", "a.example/b"),
    (STORAGE_CLASS, "parameters.a", "b"),
    (STORAGE_CLASS, "reclaimPolicy", "Retain"),
    (STORAGE_CLASS, "volumeBindingMode", "WaitForFirstConsumer"),
    (thing("storage.k8s.io/v1", "CSIDriver", "", spec={"attachRequired": True}), "spec.attachRequired", False),
    (thing("scheduling.k8s.io/v1", "PriorityClass", "", value=1), "value", 2),
    (thing("node.k8s.io/v1", "RuntimeClass", "", handler="a"), "handler", "b"),
    (thing("networking.k8s.io/v1", "IngressClass", "", spec={"controller": "a.b/c"}), "spec.controller", "a.b/d"),
    (thing("discovery.k8s.io/v1", "EndpointSlice", "e", addressType="IPv4", endpoints=[]), "addressType", "IPv6"),
]


@pytest.mark.parametrize(("body", "path", "value"), EDITS, ids=[f"{body['kind']} {path}" for body, path, _ in EDITS])
async def test_a_field_that_only_a_new_object_can_have(release, body, path, value):
    body = changed(body, "metadata.name", body["metadata"].get("name", release.namespace))
    await release.outsider_applies(body)
    refusal = await refusal_of(release.outsider_applies(changed(body, path, value)))
    await release.outsider_deletes(body)
    assert (refusal.cause, refusal.is_transient) == (Cause.IMMUTABLE, False), refusal
    assert path.split(".")[0].replace("stringData", "data") in {field[0] for field in refusal.fields}
    assert len(refusal.message) < 400


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"rule": "self == oldSelf"}, Cause.IMMUTABLE),
        ({"rule": "self == oldSelf", "message": "Value is immutable"}, Cause.IMMUTABLE),
        ({"rule": "self == oldSelf", "message": "the class cannot be changed"}, Cause.IMMUTABLE),
        ({"rule": "self == oldSelf", "message": "Cannot change the class"}, Cause.IMMUTABLE),
        ({"rule": "self.immutable < 2"}, Cause.INVALID),
        ({"rule": "self.immutable < 2", "message": "it cannot be more than 1"}, Cause.INVALID),
    ],
)
async def test_a_rule_of_a_custom_kind(release, rule, cause):
    schema = {"type": "object", "properties": {"immutable": {"type": "integer"}}, "x-kubernetes-validations": [rule]}
    await release.apply(crd(release.group, spec=schema), widget(release.group, immutable=1))
    refusal = await refusal_of(release.outsider_applies(widget(release.group, immutable=2)))
    await release.outsider_deletes(crd(release.group))
    assert refusal.cause is cause


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (workload("w", replicas=-1), Cause.INVALID),
        (config_map("c", k="x" * 1_100_000), Cause.INVALID),
        (changed(config_map("c"), "metadata.labels.a", MISLEADING), Cause.INVALID),
        (config_map("c", **{MISLEADING: "v"}), Cause.INVALID),
        (service("s", type=MISLEADING), Cause.INVALID),
        (changed(workload("w"), "spec.template.metadata.labels.app", MISLEADING), Cause.INVALID),
        (config_map("c") | {"dta": {}}, Cause.MALFORMED),
        (config_map("c") | {MISLEADING: {}}, Cause.MALFORMED),
        (workload("w", replicas=MISLEADING), Cause.MALFORMED),
        (secret("s", k="typed", j="patch") | {"dta": {}}, Cause.MALFORMED),
        (thing("v1", "Secret", "s", data={"k": "not base64"}), Cause.MALFORMED),
        (changed(claim("c"), "spec.resources.requests.storage", "much"), Cause.MALFORMED),
        *((pod("p", container={"args": ["x" * size]}), Cause.MALFORMED) for size in (1_700_000, 2_500_000, 3_500_000)),
        (pod("p", priorityClassName="absent"), Cause.TRANSIENT),
        (pod("p", runtimeClassName="absent"), Cause.TRANSIENT),
        (pod("p", serviceAccountName="absent"), Cause.OTHER),
        (inside("absent", config_map("c")), Cause.OTHER),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
@pytest.mark.parametrize("write", ["outsider_applies", "outsider_creates"])
async def test_a_new_object_that_is_refused(release, write, body, cause):
    if write == "outsider_creates" and {"dta", MISLEADING} & set(body):
        body = body | {"data": 1}  # a create only warns of an unknown field
    refusal = await refusal_of(getattr(release, write)(body, "test"))
    assert (refusal.cause, refusal.is_transient) == (cause, cause is Cause.TRANSIENT), refusal


async def test_what_is_there_or_is_not(client, namespace):
    first = await client.create(CONFIG_MAPS, body := inside(namespace, config_map("c")))
    await client.patch(CONFIG_MAPS, namespace, "c", {"data": {"k": "v"}})
    for call, cause in (
        (client.create(CONFIG_MAPS, body), Cause.ALREADY_EXISTS),
        (client.update(CONFIG_MAPS, first), Cause.CONFLICT),
        (client.delete(CONFIG_MAPS, namespace, "c", uid="other"), Cause.CONFLICT),
        (client.patch(CONFIG_MAPS, namespace, "absent", {}), Cause.NOT_FOUND),
    ):
        refusal = await refusal_of(call)
        assert (refusal.cause, refusal.is_transient) == (cause, True)


async def test_a_port_or_address_that_is_taken(release):
    local = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    spec = (await release.outsider_applies(service("first", **local)))["spec"]
    for second in (
        service("second", type="NodePort", ports=spec["ports"]),
        service("second", clusterIP=spec["clusterIP"]),
        service("second", **local, healthCheckNodePort=spec["healthCheckNodePort"]),
    ):
        assert (await refusal_of(release.outsider_applies(second))).cause is Cause.TAKEN


async def test_the_rules_of_a_namespace(release, client, namespace):
    async def tries(resource_of, body):
        resource = (await client.discover()).find("", resource_of, "v1")
        return await once_refused(lambda: client.create(resource, inside(namespace, body), dry_run=True))

    await release.outsider_applies(thing("v1", "ResourceQuota", "q", spec={"hard": {"secrets": "0"}}))

    async def counted():
        return (await tries("Secret", secret("s", k="quota"))).cause is not Cause.TRANSIENT

    await eventually(counted)
    assert (await tries("Secret", secret("s", k="quota"))).cause is Cause.QUOTA

    limit = {"type": "PersistentVolumeClaim", "max": {"storage": "1Mi"}}
    await release.outsider_applies(thing("v1", "LimitRange", "l", spec={"limits": [limit]}))
    assert (await tries("PersistentVolumeClaim", claim("c"))).cause is Cause.OTHER

    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await client.patch(NAMESPACES, "", namespace, restricted)
    assert (await tries("Pod", pod("p"))).cause is Cause.OTHER

    await client.delete(NAMESPACES, "", namespace)
    assert (await tries("ConfigMap", config_map("c"))).cause is Cause.OTHER


async def test_a_default_account_that_is_not_there_yet(release, client, namespace):
    await release.outsider_applies(thing("v1", "ResourceQuota", "q", spec={"hard": {"count/serviceaccounts": "0"}}))
    pods = (await client.discover()).find("", "Pod", "v1")

    async def attempt():
        await client.delete(SERVICE_ACCOUNTS, namespace, "default")
        await client.create(pods, inside(namespace, pod("p")), dry_run=True)

    refusal = await once_refused(attempt)
    assert refusal.cause is Cause.TRANSIENT
    assert 'serviceaccount "default" not found' in refusal.message


async def test_missing_rights(release, namespace):
    await release.restrict_to({"apiGroups": [RBAC], "resources": ["roles"], "verbs": ["create"]})
    role = thing(f"{RBAC}/v1", "Role", "r", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}])
    async with connect(release.options()["cluster"]) as tenant:
        for call in (
            tenant.list(NAMESPACES),
            tenant.get(SECRETS, namespace, "s"),
            tenant.create(SECRETS, inside(namespace, secret("s", k="cannot", j="forbidden"))),
            tenant.create((await tenant.discover()).find(RBAC, "Role", "v1"), inside(namespace, role)),
        ):
            assert (await refusal_of(call)).cause is Cause.FORBIDDEN
        assert await unless_forbidden(tenant.list(NAMESPACES), "unknown") == "unknown"


async def test_a_policy_denies_whatever_its_reason_and_words(release, client, namespace):
    reasons = ["Invalid", "Forbidden", "RequestEntityTooLarge"]
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        },
        "validations": [
            {"expression": f"object.metadata.name != '{reason.lower()}'", "reason": reason, "message": MISLEADING}
            for reason in reasons
        ],
    }
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    await release.outsider_applies(thing(ADMISSION, "ValidatingAdmissionPolicy", namespace, spec=spec))
    await release.outsider_applies(thing(ADMISSION, "ValidatingAdmissionPolicyBinding", namespace, spec=binding))
    for reason in reasons:
        body = inside(namespace, config_map(reason.lower()))
        refusal = await once_refused(lambda body=body: client.apply(CONFIG_MAPS, body, manager="test", dry_run=True))
        assert (refusal.cause, refusal.is_transient) == (Cause.DENIED, False)
        assert refusal.message.endswith(MISLEADING)


@pytest.fixture
async def denying(release):
    """A webhook that denies each ConfigMap with the status code in its name."""

    async def deny(request):
        review = await request.json()
        details = {"kind": "namespaces", "causes": [{"field": "data", "message": "field is immutable"}]}
        status = {"code": int(review["request"]["name"]), "message": MISLEADING, "details": details}
        answer = {"uid": review["request"]["uid"], "allowed": False, "status": status}
        return web.json_response(review | {"response": answer})

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    runner = web.ServerRunner(web.Server(deny, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    configuration = webhook(release.namespace, "", "configmaps")
    configuration["webhooks"][0]["rules"][0]["operations"] = ["*"]
    configuration["webhooks"][0]["clientConfig"] = {
        "url": f"https://127.0.0.1:{runner.addresses[0][1]}",
        "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
    }
    await release.outsider_applies(config_map("404"))
    await release.outsider_applies(configuration)
    yield
    await release.outsider_deletes(configuration)
    await runner.cleanup()


async def test_a_webhook_denies_whatever_its_code_and_words(denying, client, namespace):
    for code in (400, 401, 403, 404, 409, 413, 422, 429, 500, 503):
        body = inside(namespace, config_map(str(code)))
        refusal = await once_refused(lambda body=body: client.apply(CONFIG_MAPS, body, manager="test", dry_run=True))
        assert (code, refusal.cause) == (code, Cause.DENIED)
        assert refusal.message.endswith(MISLEADING)
    assert (await refusal_of(client.delete(CONFIG_MAPS, namespace, "404"))).cause is Cause.DENIED  # and not "gone"


async def test_a_webhook_that_cannot_be_called(release, client, namespace):
    await release.outsider_applies(configuration := webhook(namespace, "", "configmaps"))
    refusal = await once_refused(lambda: client.create(CONFIG_MAPS, inside(namespace, config_map("c")), dry_run=True))
    await release.outsider_deletes(configuration)
    assert (refusal.cause, refusal.is_transient) == (Cause.UNANSWERED, True)


def test_errors_that_are_no_reply():
    assert classify(Unreachable("down")) == Refusal(Cause.TRANSIENT, "down")
    assert classify(ClusterError("odd")) == Refusal(Cause.OTHER, "odd")


async def test_a_retry_goes_on_until_the_refusal_passes_and_no_further(client, namespace):
    body, seen = inside(namespace, config_map("c")), []

    async def attempt():
        if seen:
            await client.create(CONFIG_MAPS, body)
        return await client.patch(CONFIG_MAPS, namespace, "c", {"data": {"k": "v"}})

    assert (await retry(attempt, seen.append))["data"] == {"k": "v"}
    invalid = retry(lambda: client.patch(CONFIG_MAPS, namespace, "c", {"data": {"": ""}}), seen.append)
    assert (await refusal_of(unless_forbidden(invalid, None))).cause is Cause.INVALID
    assert [error.status for error in seen] == [404]
