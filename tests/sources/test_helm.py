import asyncio
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import moorage
from moorage import Cluster, Project, to_yaml
from moorage.engine.commands.clusters import connect
from moorage.engine.commands.request import Request
from moorage.engine.observe.lookups import Lookups
from moorage.kube import config as kube_config
from moorage.kube.resources import CONFIG_MAPS
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.render.facts import Facts
from tests.builders import config_map, crd, inside, widget
from tests.sources.inputs import chart, config, data, manifest, places, refusal

pytestmark = pytest.mark.usefixtures("tools")
LOOKUP = 'found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "earlier").data.word | quote }}'


@pytest.fixture(autouse=True)
def own_helm_home(tmp_path, monkeypatch):
    for kind in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(tmp_path / ".helm" / kind))


def archive():
    return Path(shutil.make_archive("sample-1.0.0", "gztar", base_dir="sample"))


def test_values_and_the_facts_reach_the_chart(tree):
    shown = {
        "values": "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Values.d }}",
        "release": "{{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.IsUpgrade }}",
        "cluster": '{{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.APIVersions.Has "example.com/v1/Widget" }}',
    }
    tree(
        chart("--help", *(f"{key}: {text}" for key, text in shown.items()))
        | {"--help/values.yaml": "{a: own, b: own}", "a,b.yaml": "{b: first, c: first}", "2.yaml": "{c: second, d: x}"}
    )
    apis = frozenset({"example.com/v1/Widget"})
    facts = Facts("shop", "store", kube_version="v1.31.2-eks-1", api_versions=apis, upgrade=True)
    assert data("--help", values=["a,b.yaml", "2.yaml"], set=["d=--set"], facts=facts) == {
        "values": "own first second --set",
        "release": "shop store true",
        "cluster": "31 true",
    }


def test_crds_hooks_and_subcharts_point_at_their_templates(tree):
    hook = config("hook") + "  annotations: {helm.sh/hook: pre-install}\n"
    tree(
        chart("app")
        | {"app/crds/all.yaml": to_yaml([crd("a.example.com"), crd("b.example.com")]), "app/templates/hook.yaml": hook}
        | {"app/charts/db/Chart.yaml": "apiVersion: v2\nname: db\nversion: 1.0.0"}
        | {"app/charts/db/templates/db.yaml": config("db"), "app/templates/NOTES.txt": "Thanks"}
    )
    assert dict(places("app")) == {
        "widgets.a.example.com": "app/crds/all.yaml",
        "widgets.b.example.com": "app/crds/all.yaml",
        "settings": "app/templates/map.yaml",
        "hook": "app/templates/hook.yaml",
        "db": "app/charts/db/templates/db.yaml",
    }


def test_archives_by_path_url_and_repository(tree, web):
    tree(chart("sample", "a: {{ .Values.a }}"))
    packed = archive().read_bytes()
    entry = {"apiVersion": "v2", "name": "sample", "digest": hashlib.sha256(packed).hexdigest()}
    versions = [entry | {"version": version, "urls": [f"sample-{version}.tgz"]} for version in ("2.0.0", "1.0.0")]
    index = json.dumps({"apiVersion": "v1", "entries": {"sample": versions}})
    web.pages |= {"/index.yaml": index.encode(), "/sample-1.0.0.tgz": packed, "/values.yaml": b"a: b"}
    subprocess.run(["helm", "repo", "add", "mine", web.url], check=True, capture_output=True)
    for source in "sample-1.0.0.tar.gz", f"{web.url}/sample-1.0.0.tgz", "mine/sample":
        assert data(source, values=[f"{web.url}/values.yaml"], chart_version="^1") == {"a": "b"}
    assert refusal("deplyo/prod").startswith("deplyo/prod: no such file or folder; taken as a chart")


def test_failures_show_their_cause(tree, monkeypatch):
    root = tree(chart("app", 'a: {{ required "a is needed" .Values.a }}') | {"values.yaml": "a: 1\nb: [\n"})
    assert "app: helm failed:\n    Error: execution error at (sample/templates/map.yaml:6:8): a is needed" in refusal(
        "app"
    )
    assert refusal("app", values=["values.yaml"]).startswith("values.yaml:3: broken YAML")
    assert 'release name "--help"' in refusal("app", facts=Facts("--help", "store"))
    monkeypatch.setenv("PATH", str(root))
    assert refusal("app").startswith("app needs helm, which is not on PATH; install it")


@pytest.fixture
async def earlier(client, namespace):
    await client.create(CONFIG_MAPS, inside(namespace, config_map("earlier", word="kept")))


async def on(cluster, namespace, read, *arguments, **options):
    given = {"cluster": cluster, "namespace": namespace}
    async with connect(Project.of("shop"), Request("status", "status"), given) as [destination]:
        context = destination.context
        await context.mapper.refresh()
        facts = Facts("shop", namespace, get=Lookups(context).get)
        return await asyncio.to_thread(read, *arguments, facts=facts, **options)


async def test_lookup_works_beside_kinds_and_objects_that_helm_would_refuse(tree, sandbox, namespace, earlier):
    unknown_and_not_helms = to_yaml([widget("unknown.example.com"), config_map("earlier")])
    tree(chart("app", LOOKUP) | {"app/templates/others.yaml": unknown_and_not_helms})
    rendered = await on(sandbox.cluster, namespace, manifest, "app")
    assert [each.get("data") for each in rendered] == [{}, {"found": "kept"}, None]


async def test_a_confined_lookup_has_the_rights_of_the_impersonated(tree, sandbox, namespace, earlier):
    root = tree(chart("app", LOOKUP))
    tenant = Cluster(sandbox.kubeconfig, impersonate="tenant")
    assert 'User "tenant" cannot get' in await on(tenant, namespace, refusal, "app", root=root)
    trusted = Cluster(sandbox.kubeconfig, impersonate="tenant", impersonate_groups=("system:masters",))
    assert await on(trusted, namespace, data, "app", root=root) == {"found": "kept"}


async def test_lookup_impersonates_in_a_pod_too(tree, sandbox, namespace, monkeypatch):
    def kubectl(*arguments):
        return subprocess.check_output(["kubectl", f"--namespace={namespace}", *arguments], env=sandbox.env)

    account = f"--serviceaccount={namespace}:default"
    kubectl("create", "clusterrolebinding", namespace, "--clusterrole=cluster-admin", account)
    authority = kube_config.resolve(sandbox.cluster).authority()
    root = tree(chart("source", LOOKUP) | {"pod/token": kubectl("create", "token", "default"), "pod/ca.crt": authority})
    monkeypatch.setattr(kube_config, "POD_ACCOUNT", root / "pod")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.server.rpartition(":")[2])
    assert 'User "tenant" cannot get' in await on(
        Cluster(impersonate="tenant"), namespace, refusal, ".", root=root / "source"
    )


def test_values_may_be_mappings(tree):
    tree(chart("app", "a: {{ .Values.a.b }}", "c: {{ .Values.c | quote }}") | {"1.yaml": "{a: {b: file}, c: file}"})
    assert data("app", values={"a": {"b": "alone"}, "c": "yes"}) == {"a": "alone", "c": "yes"}
    assert data("app", values=["1.yaml", {"c": "later"}]) == {"a": "file", "c": "later"}
    assert refusal("app", values={"a": {1, 2}}).startswith("values: the object is not JSON: a is of type set")


def test_what_a_project_leaves_out_can_be_passed_on_as_none(tree):
    tree(chart("app", "a: {{ .Release.Name }}.{{ .Release.Namespace }}") | {"moorage.yaml": "sources: [app]"})
    [release] = moorage.read_project().releases
    named = {"name": release.name, "namespace": release.namespace}
    for made in moorage.load(release.sources, **named), moorage.render(release.sources, **named, platform=None):
        assert [each["data"] for each in made] == [{"a": "release.default"}]
    assert len(moorage.dependencies(release.sources, **named, platform=release.options.get("platform")).nodes) == 1
    assert moorage.lint(release.sources, **named) == ()


def test_helm_collects_garbage_less_often_unless_the_user_says_or_memory_is_scarce(tree, monkeypatch):
    root = tree(chart("sample"))
    tree({"bin/helm": f'#!/bin/sh\necho "is-$GOGC-$GOMEMLIMIT" >{root}/seen\nexec {shutil.which("helm")} "$@"\n'})
    (root / "bin/helm").chmod(0o755)
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=":")

    def seen(**keywords):
        manifest(root / "sample", **keywords)
        return (root / "seen").read_text().strip()

    monkeypatch.delenv("GOGC", raising=False)
    monkeypatch.delenv("GOMEMLIMIT", raising=False)
    assert seen() == "is-400-"
    assert seen(root=root) == f"is-400-{768 * 1024 * 1024}"
    assert seen(root=root, fetcher=Fetcher(Policy(as_user=False))).startswith("is-200-")
    monkeypatch.setenv("GOGC", "50")
    assert seen() == "is-50-"
