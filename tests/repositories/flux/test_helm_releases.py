"""HelmReleases. No helm-controller runs here, so the expected values come from reading its source."""

import hashlib
import json

import pytest

import moorage
from tests.builders import crd, thing, workload
from tests.repositories.flux.objects import (
    CHART,
    SYSTEM,
    as_text,
    below,
    errors,
    helm_release,
    login,
    publish,
    read,
    ref,
    rendered,
    settings,
    source,
)
from tests.sources.inputs import archived

HELM_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


@pytest.fixture
def release(write):
    """Writes a HelmRelease of the chart in the repository, beside these objects."""
    return lambda *others, **spec: write(below("chart", CHART) | {"cluster/a.yaml": [helm_release(**spec), *others]})


def values(**keywords):
    return json.loads(rendered("web", **keywords)["web"]["data"]["values"])


def version(**keywords):
    return rendered("web", **keywords)["web"]["data"]["version"]


def test_the_release_has_fluxs_name_and_namespace(write):
    long = "n" * 50
    releases = [
        helm_release("plain"),
        helm_release("moved", targetNamespace="shop", install={"createNamespace": True}),
        helm_release("named", targetNamespace="shop", releaseName="own"),
        helm_release(long, targetNamespace="shop"),
    ]
    write(below("chart", CHART) | {"cluster/a.yaml": releases})
    project, digest = read(), hashlib.sha256(f"shop-{long}".encode()).hexdigest()[:12]
    expected = [(SYSTEM, "plain"), ("shop", "shop-moved"), ("shop", "own"), ("shop", f"shop-{long[:35]}-{digest}")]
    assert [(each.namespace, each.release_name) for each in project.releases[1:]] == expected
    made = (each["metadata"] for each in moorage.render(project) if each["kind"] == "ConfigMap")
    assert sorted((each["namespace"], each["name"]) for each in made) == sorted(expected)
    assert [each.name for each in project.releases if each.options.get("create_namespace")] == ["moved"]


def test_values_merge_in_order_and_those_of_a_secret_are_hidden(release):
    sources = [
        ref("ConfigMap", "one"),
        ref("Secret", "two", valuesKey="db"),
        ref("ConfigMap", "one", valuesKey="absent", optional=True),
        ref("Secret", "absent", optional=True),
    ]
    one = settings("one", **{"values.yaml": "{db: {host: one, user: one, port: 1}, list: [1, 2]}"})
    release(one, login("two", db="db: {user: Secret-user}"), valuesFrom=sources, values={"list": [3], "a": None})
    assert values() == {"db": {"host": "one", "user": "Secret-user", "port": 1}, "list": [3]}
    assert moorage.render(read().select("web")).decrypted == {"Secret-user"}


def test_a_target_path_is_set_as_by_helms_set(release):
    texts = {"quoted": "'5'", "number": "5", "padded": "05", "list": "{x,true}", "two": "x,more=y", "raw": "{a,b}\\"}
    paths = {"number": "n.list[1].x", "padded": r"dotted\.key", "quoted": "inline.path", "two": "top"}
    sources = [
        ref("ConfigMap", "s", valuesKey=key, targetPath=paths.get(key, key), literal=key == "raw") for key in texts
    ]
    release(settings("s", **texts), valuesFrom=sources, values={"top": "inline", "inline": {"path": "inline"}})
    assert values() == {
        "a": "chart",
        "n": {"list": [None, {"x": 5}]},
        "dotted.key": "05",
        "inline": {"path": "5"},
        "list": ["x", True],
        "top": "inline",
        "more": "y",
        "raw": "{a,b}\\",
    }


def test_values_files_replace_the_charts_own(release):
    release(chart={"valuesFiles": ["chart/other.yaml", "none.yaml"], "ignoreMissingValuesFiles": True})
    assert (values(), version()) == ({"b": "other"}, "1.2.0+1")


def test_post_renderers_and_labels_reach_templates_and_hooks_but_only_labels_reach_crds(release, write):
    patch = {"target": {"name": ".*"}, "patch": "{kind: Any, metadata: {name: any, annotations: {patched: 'yes'}}}"}
    renderers = [{"kustomize": {"patches": [patch]}}, {"kustomize": {"images": [{"name": "app", "newTag": "2"}]}}]
    hook = thing("v1", "ConfigMap", "hook", annotations={"helm.sh/hook": "pre-install"})
    spec = {"postRenderers": renderers, "commonMetadata": {"labels": {"team": "a"}}}
    release(**spec)
    write({"chart/templates/crds/a.yaml": [workload("api"), hook], "chart/crds/a.yaml": [crd("a.b"), settings("x")]})

    def marks():
        project = read()
        found = moorage.render(project.select("web"))
        return {o["metadata"]["name"]: o["metadata"]["labels"] | o["metadata"].get("annotations", {}) for o in found}

    own = {"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": SYSTEM}
    all_of_them = own | {"team": "a", "patched": "yes"}
    assert marks() == {
        "widgets.a.b": own,
        "web": all_of_them,
        "api": all_of_them,
        "hook": all_of_them | {"helm.sh/hook": "pre-install"},
    }
    assert rendered("web")["api"]["spec"]["template"]["spec"]["containers"][0]["image"] == "app:2"
    release(**spec, install={"crds": "Skip", "disableHooks": True}, upgrade={"disableHooks": True})
    assert marks().keys() == {"web", "api"}


def test_charts_of_a_repository_share_its_index_and_are_rendered_once(write, web, monkeypatch):
    entries = [{"version": each, "urls": ["web.tgz"]} for each in ("1.2.0", "2.0.0")]
    web.pages |= {"/index.yaml": as_text({"entries": {"web": entries}}).encode(), "/web.tgz": archived("web", CHART)}
    chart = {"chart": "web", "version": "1.x", "sourceRef": ref("HelmRepository", "charts")}
    made = source("HelmChart", "made", **chart, valuesFiles=["values.yaml", "other.yaml"])
    releases = [helm_release("one", chart=chart), helm_release(chartRef=ref("HelmChart", "made"))]
    write({"cluster/a.yaml": [source("HelmRepository", "charts", url=web.url), made, *releases]})
    project = read()
    monkeypatch.setenv("PATH", "")  # Helm is not needed again
    assert json.loads(rendered("web", project)["web"]["data"]["values"]) == {"a": "chart", "b": "other"}
    assert [path for path, _ in web.requests] == ["/index.yaml", "/web.tgz"]


def test_an_oci_chart_has_its_digest_in_its_version(write, web):
    def use(**wanted):
        chart = source("OCIRepository", "web", url="oci://example.com/charts/web", ref=wanted)
        write({"cluster/a.yaml": [chart, helm_release(chartRef=ref("OCIRepository", "web"))]})

    digest, mirrors = (
        publish(web, "web", "1.2.0", archived("web", CHART), HELM_LAYER),
        {"oci://example.com/charts": web.url},
    )
    publish(web, "web", "2.0.0", archived("web", CHART), HELM_LAYER)
    use(semver="1.x")
    assert version(mirrors=mirrors) == f"1.2.0+{digest[:12]}"
    use(tag="2.0.0")
    assert "its tag differs from the chart's version, 1.2.0" in errors(mirrors=mirrors)["web"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"valuesFrom": [ref("Secret", "none")]}, "no readable part of the repository defines Secret flux-system/none"),
        ({"valuesFrom": [ref("Secret", "s")]}, "has no key values.yaml"),
        ({"valuesFrom": [ref("Secret", "s", valuesKey="a")]}, "a of Secret flux-system/s is not YAML"),
        ({"valuesFrom": [ref("Secret", "s", valuesKey="a", targetPath="b")]}, "it cannot be set at b"),
        ({"chart": {"valuesFiles": ["none.yaml"]}}, "valuesFiles names none.yaml"),
        ({"upgrade": {"preserveValues": True}}, "does not implement spec.upgrade.preserveValues"),
        (
            {"postRenderers": [{"kustomize": {"patchesJson6902": []}}]},
            "spec.postRenderers[0].kustomize.patchesJson6902",
        ),
        ({"chart": {"sourceRef": ref("HelmRepository", "s3")}}, "s3://charts is not on a server that moorage reads"),
    ],
)
def test_a_helm_release_that_cannot_be_read_is_named_with_its_cause(release, spec, cause):
    release(login("s", a="[Hunter,two"), source("HelmRepository", "s3", url="s3://charts"), **spec)
    assert (error := errors()["web"]).startswith("cluster/a.yaml:1: HelmRelease flux-system/web: ")
    assert cause in error
    assert "Hunter" not in error


def test_each_value_names_its_line_or_its_object(write, tools):
    entries = [ref("ConfigMap", "base"), ref("Secret", "s", valuesKey="pin", targetPath="pin")]
    release = moorage.to_yaml([helm_release(values={"a": "inline"}, valuesFrom=entries)])
    others = [settings("base", **{"values.yaml": "{a: base, other: base}"}), login("s", pin="7")]
    write(below("chart", CHART) | {"cluster/a.yaml": release, "cluster/b.yaml": others})
    [chart] = moorage.values(read(release="web")).charts
    line = release.splitlines().index("    a: inline") + 1
    assert [(each.path, each.value, each.origin) for each in chart.values if not each.is_default] == [
        ("a", "inline", f"cluster/a.yaml:{line}"),
        ("other", "base", "values.yaml of ConfigMap flux-system/base"),
        ("pin", "(hidden)", "pin of Secret flux-system/s"),
    ]
