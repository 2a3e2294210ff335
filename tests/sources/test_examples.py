from pathlib import Path

import moorage
from moorage import Action, Sources

EXAMPLES = Path(__file__).parents[2] / "examples"


def applied(name, sources, **options):
    result = moorage.apply(name, sources, timeout=60, **options)
    assert result.ok, result
    return result


def shown(name, kind, **options):
    return [each for each in moorage.show(name, **options) if each["kind"] == kind]


def test_the_kustomize_overlay(sandbox, namespace, tools):
    [release] = moorage.read_project(EXAMPLES / "kustomize").releases
    place = {"cluster": sandbox.cluster, "namespace": namespace}
    applied(release.name, release.sources, **place)
    [web] = shown("web", "Deployment", **place)
    assert (web["metadata"]["name"], web["spec"]["replicas"]) == ("production-web", 2)


def test_the_chart_keeps_its_password(sandbox, namespace, tools):
    sources = Sources(EXAMPLES / "helm", set=["maxMemory=128mb"])
    place = {"cluster": sandbox.cluster, "namespace": namespace}
    assert [each.action for each in applied("cache", sources, **place).objects] == [Action.CREATE] * 3
    assert [each.action for each in applied("cache", sources, **place).objects] == [Action.UNCHANGED] * 3


def test_the_tanka_environment(sandbox):
    sources = Sources(EXAMPLES / "tanka/environments/default", tla_code={"replicas": "2"})
    applied("monitoring", sources, cluster=sandbox.cluster, create_namespace=True)
    deployments = shown("monitoring", "Deployment", cluster=sandbox.cluster, namespace="monitoring")
    assert {each["metadata"]["name"]: each["spec"]["replicas"] for each in deployments} == {
        "grafana": 2,
        "prometheus": 1,
    }


def test_the_plain_files_of_the_readme(sandbox, namespace):
    result = applied("shop", Sources(EXAMPLES / "shop"), cluster=sandbox.cluster, namespace=namespace)
    assert [each.ref.kind for each in result.critical_path] == ["ConfigMap", "Deployment"]
