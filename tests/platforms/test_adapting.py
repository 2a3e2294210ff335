import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

import moorage
from moorage import InputError, Manifest
from moorage.kube.resources import CRDS, NODES
from moorage.platforms.configure import choose, installed
from tests.builders import config_map, crd, inside, secret, service, thing, workload
from tests.releases import finished_before

RANGES = "istio.sidecar.includeOutboundIPRanges"
REGISTRY = "image-registry.openshift-image-registry.svc:5000"
KNATIVE = [
    config_map("config-network", **{RANGES: "*"}),
    config_map("config-domain"),
    config_map("config-deployment", registriesSkippingTagResolving="ko.local"),
    workload("controller"),
]
PLUGIN = """
from moorage import Platform
from moorage.transforms import with_labels

async def detect(site):
    return site.serves("apps/v1")

async def transforms(site):
    return [with_labels({"cloud": "acme"}), lambda body: body | {"data": {"key": "aHVudGVyMg=="}}]

async def before(site):
    return [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "before"}, "spec": {"ports": [{"port": 1}]}}]

async def after(site):
    return [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "after"}}]

platform = Platform(name="acme", detect=detect, transforms=transforms, pre_install=before, post_install=after)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package that offers the platform acme."""

    def write(code):
        (tmp_path / "acme_platform.py").write_text(code)
        (info := tmp_path / "acme_platform-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: acme-platform\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[moorage.platforms]\nacme = acme_platform:platform\n")
        monkeypatch.syspath_prepend(tmp_path)
        installed.cache_clear()

    yield write
    installed.cache_clear()
    sys.modules.pop("acme_platform", None)


@asynccontextmanager
async def serving(client, definitions):
    """Other tests share the cluster, and must not find it to be OpenShift."""

    async def until(served):
        wanted = [(each["spec"]["group"], each["spec"]["names"]["kind"]) for each in definitions]
        while (discovery := await client.discover()) and any(bool(discovery.find(*each)) != served for each in wanted):
            await asyncio.sleep(0.05)

    try:
        await asyncio.gather(*(client.create(CRDS, each) for each in definitions))
        await until(served=True)
        yield
    finally:
        await asyncio.gather(*(client.delete(CRDS, "", each["metadata"]["name"]) for each in definitions))
        await until(served=False)


async def test_openshift_is_configured_in_the_first_and_only_write(release):
    apis = [
        crd("route.openshift.io", kind="Route"),
        crd("config.openshift.io", kind="Network", scope="Cluster"),
        crd("config.openshift.io", kind="Ingress", scope="Cluster"),
    ]
    ranges = {"serviceNetwork": ["172.30.0.0/16", "fd02::/112"]}
    async with serving(release.client, apis):
        await release.outsider_applies(thing("config.openshift.io/v1", "Network", "cluster", spec=ranges))
        await release.outsider_applies(
            thing("config.openshift.io/v1", "Ingress", "cluster", spec={"domain": "apps.test"})
        )
        config = {"deployment": {"progress-deadline": "1m"}, "domain": {"apps.test": "selector: {}"}}

        plan = await release.plan(*KNATIVE, config=config)
        assert (
            f'openshift: ConfigMap config-network: data["{RANGES}"] = "172.30.0.0/16,fd02::/112" (was "*")'
            in plan.notes
        )
        assert 'config: ConfigMap config-domain: apps.test = "selector: {}" (was "")' in plan.notes
        assert f"openshift: adds ConfigMap {release.namespace}/config-service-ca" in plan.notes
        assert "RoleBinding" not in {each.ref.kind for each in plan.objects}

        await release.apply(*KNATIVE, config=config)
        written = [
            call["objectRef"]["name"] for call in release.writes() if call["objectRef"]["resource"] == "configmaps"
        ]
        assert sorted(written) == ["config-deployment", "config-domain", "config-network", "config-service-ca"]
        assert [(await release.live(each))["data"] for each in KNATIVE[:3]] == [
            {RANGES: "172.30.0.0/16,fd02::/112"},
            {"apps.test": "selector: {}"},
            {"registriesSkippingTagResolving": f"ko.local,{REGISTRY}", "progress-deadline": "1m"},
        ]
        pod = (await release.live(KNATIVE[3]))["spec"]["template"]["spec"]
        [mount], [variable] = pod["containers"][0]["volumeMounts"], pod["containers"][0]["env"]
        assert pod["volumes"][0]["configMap"]["name"] == "config-service-ca"
        assert variable == {"name": "SSL_CERT_FILE", "value": f"{mount['mountPath']}/service-ca.crt"}
        assert await release.writes_nothing(*KNATIVE, config=config)


async def test_openshift_joins_the_mesh_and_grants_privilege_on_request(release):
    apis = [
        crd("maistra.io", kind="ServiceMeshMember"),
        crd("maistra.io", kind="ServiceMeshControlPlane", versions=("v2",)),
    ]
    async with serving(release.client, apis):
        await release.outsider_applies(thing("maistra.io/v2", "ServiceMeshControlPlane", "basic"))
        plan = await release.plan(*KNATIVE, platform="openshift", grant_privilege=True)
    added = {(each.ref.kind, each.ref.name) for each in plan.objects}
    assert {("ServiceMeshMember", "default"), ("RoleBinding", "default-scc-privileged")} <= added


async def test_minikube_is_detected_by_its_node_unless_that_is_forbidden(release):
    network = KNATIVE[0]
    assert (await release.plan(network)).notes == ()
    await release.client.create(NODES, thing("v1", "Node", "minikube", spec={"unschedulable": True}))
    try:
        assert (await release.plan(network, platform="none")).notes == ()
        await release.apply(network)
        assert (await release.live(network))["data"] == {RANGES: "10.0.0.1/24"}
        await release.restrict_to({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
        assert (await release.plan(network)).notes == ()
    finally:
        await release.client.delete(NODES, "", "minikube")


def test_offline_openshift_does_what_it_can_and_says_what_it_cannot():
    gateway = service("kourier", type="LoadBalancer", ports=[{"name": "http2", "port": 80}])
    manifest = moorage.render(Manifest([*KNATIVE, gateway]), platform="openshift")
    by_name = {(body["kind"], body["metadata"]["name"]): body for body in manifest}
    assert by_name["ConfigMap", "config-network"] == KNATIVE[0]
    assert REGISTRY in by_name["ConfigMap", "config-deployment"]["data"]["registriesSkippingTagResolving"]
    assert by_name["Route", "kourier"]["metadata"]["annotations"] == {"moorage.dev/phase": "post"}
    assert any("cannot read Network cluster without a cluster" in note for note in manifest.warnings)
    assert list(moorage.render(manifest, platform="openshift", namespace="default")) == list(
        moorage.render(manifest, namespace="default")
    )


@pytest.mark.parametrize("platform", ["minikube", "openshift"])
def test_a_release_without_the_targets_is_untouched(platform):
    other = Manifest([inside("metallb-system", workload("controller")), config_map("settings")])
    rendered = moorage.render(other, platform=platform)
    assert (rendered, rendered.warnings) == (other, ())


async def test_another_packages_platform_is_detected_and_its_hooks_go_first_and_last(install, release):
    install(PLUGIN)
    key = secret("key")
    result = await release.apply(key)
    assert finished_before(result, service("before"), key)
    assert finished_before(result, key, thing("v1", "ServiceAccount", "after"))
    assert "acme: Secret key: data.key changed" in result.notes
    assert "aHVudGVyMg" not in str(result.notes)


@pytest.mark.parametrize("code", ["import absent_module", "platform = 3", PLUGIN.replace("with_labels({", "absent({")])
def test_a_broken_platform_is_named_and_can_be_avoided(install, code):
    install(code)
    manifest = Manifest([config_map("a")])
    with pytest.raises(InputError, match=r"the platform acme failed with \w+Error.*--platform none"):
        moorage.render(manifest, platform="acme")
    assert moorage.render(manifest, platform="minikube") == manifest


async def test_an_unknown_platform_suggests_near_ones():
    with pytest.raises(InputError, match="did you mean openshift"):
        await choose("openshfit", None)
