"""`moorage outdated`, with servers on loopback, and the manual's rule for Renovate."""

import json
import re
import subprocess

import pytest

from moorage import InputError, lock, outdated
from tests.cli.conftest import cli
from tests.library.manual import ROOT
from tests.sources.inputs import config, part
from tests.sources.test_lock import project

__all__ = ["cli", "project"]

pytestmark = pytest.mark.usefixtures("cache")


def rows(**options):
    return [
        (*each.releases, *each.environments, each.pinned, each.allowed, each.newest) for each in outdated(**options)
    ]


def test_each_environment_has_its_pin_and_an_index_is_fetched_once(project, tree, web, publish, cli):
    publish("1.0.0")
    tree(part("app", "3.0.0", {"name": "db", "version": "1.0.0", "repository": web.url}))
    ranged = [{"chart": "db", "repo": web.url, "version": "^1"}]
    project({"environments": {"staging": {}, "prod": {}}}, a=ranged, b=ranged, local=["app"])
    assert rows(release="a") == [("a", "staging", "prod", "", "1.0.0", "1.0.0")]
    lock()
    assert cli("outdated --exit-code").code == 0
    publish("1.1.0", "2.0.0", "3.0.0-rc.1")
    lock(update=True, env="staging")
    web.requests.clear()
    assert rows() == [
        ("a", "b", "staging", "1.1.0", "1.1.0", "2.0.0"),
        ("a", "b", "prod", "1.0.0", "1.1.0", "2.0.0"),
        ("local", "staging", "prod", "1.0.0", "1.0.0", "2.0.0"),
    ]
    assert [path for path, _ in web.requests] == ["/index.yaml"]
    ran = cli("outdated a -e prod --exit-code -o json")
    assert (ran.code, [each["outdated"] for each in json.loads(ran.out)["sources"]]) == (3, [True])
    with pytest.raises(InputError, match=r"no release locl; did you mean local\?"):
        outdated(release="locl")


def test_git_refs_urls_and_registries(project, web, git):
    def commit(*tags):
        made = git.commit("shop", {"a.yaml": config("a", f"v: {tags[0]}")})
        for tag in tags:
            subprocess.run(["git", "-C", git.folder / "shop", "tag", "-f", tag], check=True)
        return made[:12]

    first = commit("v1.0.0", "chart-1.0.0", "v0.9.0")
    web.pages["/a.yaml"] = config("a").encode()
    refs = {"branch": "main", "commit": first, "moved": "v0.9.0", "prefixed": "chart-1.0.0", "tag": "v1.0.0"}
    sources = {name: [{"git": f"{git.url}/shop", "ref": ref}] for name, ref in refs.items()}
    project(**sources, url=[f"{web.url}/a.yaml"])
    lock()
    second = commit("v1.10.0", "v1.9.0", "chart-1.2.0", "v0.9.0")
    web.pages["/a.yaml"] = config("b").encode()
    web.pages["/v2/db/tags/list"] = json.dumps({"tags": ["1.0.0", "1.1.0_7", "2.0.0", "4821937"]}).encode()
    registry = {"chart": f"{web.url.replace('http', 'oci')}/db", "plainHttp": True}
    exact = registry | {"chart": registry["chart"] + ":1.0.0"}
    project(**sources, url=[f"{web.url}/a.yaml"], x=[registry | {"version": "^1"}])
    *in_git, url, in_registry = rows()
    assert in_git == [
        ("branch", first, second, second),
        ("commit", first, first, first),
        ("moved", first, "v0.9.0", "v1.10.0"),
        ("prefixed", "chart-1.0.0", "chart-1.0.0", "chart-1.2.0"),
        ("tag", "v1.0.0", "v1.0.0", "v1.10.0"),
    ]
    assert url[1] != url[2] == url[3]
    assert in_registry == ("x", "", "1.1.0+7", "2.0.0")
    project(x=[exact])
    assert rows() == [("x", "", "1.0.0", "2.0.0")]
    web.pages["/v2/db/tags/list"] = json.dumps({"tags": ["v1.0.0", "v1.2.0", "v2.0.0-rc.1"]}).encode()
    project(x=[registry | {"version": "v1.0.0"}])
    assert rows() == [("x", "", "v1.0.0", "v1.2.0")]


def test_a_source_that_cannot_be_checked_hides_no_other(project, web, git, publish, cli):
    publish("1.0.0")
    chart = {"chart": "db", "repo": web.url}
    project(a=[{"git": f"{git.url}/absent"}, chart], b=[chart | {"repo": f"{web.url}/absent"}], c=["absent/"])
    found = outdated()
    assert [(each.releases, each.newest) for each in found if not each.error] == [(("a",), "1.0.0")]
    assert [each.releases for each in found if "absent" in each.error] == [("a",), ("b",), ("c",)]
    ran = cli("outdated")
    assert (ran.code, ran.out.count("cannot be checked")) == (1, 3)


def test_a_repository_of_a_controller(tree, web, publish):
    publish("1.0.0", "2.0.0")
    spec = {
        "source": {"repoURL": web.url, "chart": "db", "targetRevision": "1.0.0"},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "db"},
    }
    application = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "db"}}
    tree({"root.yaml": json.dumps(application | {"spec": spec})})
    assert rows(argocd="root.yaml") == [("", "1.0.0", "2.0.0")]


def test_the_rule_for_renovate_finds_the_versions_of_both_styles_of_yaml():
    [rule] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/promotion.md").read_text(), re.DOTALL)
    text = """
      - {chart: cert-manager, repo: "https://charts.example.com", version: "~1.19"}
      - chart: redis
        repo: https://charts.example.com/stable
        version: 1.2.3
      - {chart: "oci://example.com/charts/web", version: ^2.0.1}
      - {chart: db, repo: "https://charts.example.com", version: "${db}"}
      - {git: "https://git.example.com/shop.git", ref: v2.1.0, path: deploy/}
      - {git: "https://git.example.com/other.git", ref: main}
    """
    assert [
        (manager["datasourceTemplate"], *found.groups())
        for manager in json.loads(rule)["customManagers"]
        for found in re.finditer(manager["matchStrings"][0].replace("(?<", "(?P<"), text)
    ] == [
        ("helm", "cert-manager", "https://charts.example.com", "~1.19"),
        ("helm", "redis", "https://charts.example.com/stable", "1.2.3"),
        ("docker", "example.com/charts/web", "^2.0.1"),
        ("git-tags", "https://git.example.com/shop.git", "v2.1.0"),
    ]
