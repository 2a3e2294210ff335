"""Getting charts, from a repository and a real registry on loopback, and giving them values."""

import base64
import io
import json
import random
import shutil
from pathlib import Path

import pytest
import trustme
import yaml

import moorage
from moorage import to_yaml
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.remote import RemoteChart
from moorage.sources.pins.lock import lock
from tests.builders import crd
from tests.sources.inputs import PASSWORD, chart, config, data, files_in, helm, manifest, part, refusal, versions

pytestmark = pytest.mark.usefixtures("tools", "own_logins")
LOGIN = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()


def test_every_way_to_set_a_value_has_helms_precedence(tree):
    tree(chart("app", "all: {{ toJson .Values | quote }}") | {"1.yaml": "{a: 0, b: 0, c: 0, d: 0, e: 0}", "x,y": "4\n"})
    given = {"set_file": [r"e=x\,y,list[0].f\.g=1.yaml"], "set_string": ["d=3,e=3"], "set": ["c=2,d=2,e=2"]}
    given |= {"set_json": ["b=[1],c=1,d=1,e=1"], "values": ["1.yaml"]}
    flags = [f"--{option.replace('_', '-')}={each[0]}" for option, each in given.items()]
    assert data("app", **given) == yaml.safe_load(helm("template", "app", *flags))["data"]
    assert data("app", **given)["all"].startswith(r'{"a":0,"b":[1],"c":2,"d":"3","e":"4\n","list":[{"f.g":"{a: 0')


def test_set_file_takes_any_bytes_and_stays_inside_a_root(tree, web):
    root = tree(chart("source/app", "a: {{ b64enc .Values.a }}") | {"keystore": b"\xff\0\xfe"}) / "source"
    assert data("source/app", set_file=["a=keystore"]) == {"a": "/wD+"}
    assert refusal("source/app", set_file=["a=absent"]) == "cannot read absent: No such file or directory"
    assert refusal("source/app", set_file=["hunter2"]) == "--set-file takes KEY=FILE"
    assert "leads outside the source" in refusal("app", set_file=["a=../keystore"], root=root)
    assert "may fetch nothing" in refusal("app", set_file=[f"a={web.url}/keystore"], root=root)


def test_values_from_standard_input_reach_every_chart(tree, monkeypatch):
    root = tree(chart("app", "a: {{ quote .Values.a }}") | part("db"))
    tree({"db/templates/map.yaml": config("db", "a: {{ quote .Values.a }}")})
    for given, expected in ({"values": "-"}, "piped"), ({"set_file": "a=-"}, "a: piped"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a: piped")))
        assert [each["data"] for each in manifest("app", "db", **given)] == [{"a": expected}] * 2
        assert "cannot hold both objects and values" in refusal("app", "-", **given)
        assert "confined source" in refusal("app", root=root, **given)


@pytest.mark.parametrize(
    "given",
    [
        {"set_string": ["pin=hunter2"]},
        {"set_string": ["pin=a,hunter2"]},
        {"set_file": ["pin=pin.txt"]},
        {"set_json": ['other=1,pin={"a": ["hunter\\u0032"]}']},
        {"set_json": ["pin=hunter2"]},
        {"set_json": ['{"pin": "hunter2"']},
    ],
)
def test_errors_repeat_no_value(tree, given):
    tree(chart("app", "a: {{ fail (print .Values.pin) }}") | {"pin.txt": "hunter2\n"})
    message = refusal("app", **given)
    assert "***" in message
    assert "hunter" not in message + repr(moorage.Sources("app", **given))


def test_a_project_has_the_same_options_with_paths_from_its_file(tree, web, publish):
    publish("1.0.0")
    project = {"sources": ["db", "./app"], "repo": web.url, "skipCrds": True}
    project |= {"setFile": ["a=a.txt"], "setString": ["b=1"], "setJson": ["c=[1]"]}
    files = chart("a,b/app", "all: {{ toJson .Values | quote }}") | {"a,b/app/crds/a.yaml": to_yaml([crd("a.b")])}
    tree(files | {"a,b/moorage.yaml": json.dumps(project), "a,b/a.txt": "text"})
    loaded = moorage.load(moorage.read_project("a,b").releases[0].sources)
    assert [each["data"] for each in loaded] == [{"version": "1.0.0"}, {"all": '{"a":"text","b":"1","c":[1]}'}]


def test_a_repository_needs_no_adding(tree, web, publish):
    publish("1.0.0", "1.2.0", "2.0.0")
    root = tree(part("db", "9.0.0"))
    assert versions("db", repo=web.url) == {"db": "2.0.0"}
    assert versions("db", repo=f"{web.url}/", chart_version="^1") == {"db": "1.2.0"}
    assert manifest("./db", repo=web.url).warnings == ("--repo has no effect: no source is a chart's name",)
    assert refusal("work", repo=web.url).startswith("work: write ./work for the folder; taken as a chart")
    assert "no version of db that matches 3" in refusal("db", repo=web.url, chart_version="3")
    assert "must be a URL" in refusal("db", repo="stable")
    assert files_in(".helm/CONFIG") == {}
    web.requests.clear()
    assert "confined source" in refusal("db", repo=web.url, root=root)
    assert web.requests == []


def test_a_repository_gets_the_login_from_its_url_or_from_helm(web, publish):
    publish("1.0.0")
    with_login = web.url.replace("//", f"//ann:{PASSWORD}@")
    assert versions("db", repo=with_login) == {"db": "1.0.0"}
    assert PASSWORD not in refusal("absent", repo=with_login)
    helm("repo", "add", "mine", web.url, "--username=ann", f"--password={PASSWORD}")
    publish("1.1.0")
    assert versions("db", repo=web.url) == {"db": "1.1.0"}
    assert {headers["Authorization"] for _, headers in web.requests} == {f"Basic {LOGIN}"}


def test_a_registry_takes_helms_login_or_dockers(tree, registry):
    address = registry({}, "--plain-http")
    charts = f"oci://{address}/charts"
    tree(part("app", "3.0.0", {"name": "db", "version": "^1", "repository": charts}))
    assert versions(f"{charts}/db", plain_http=True) == {"db": "1.0.0"}
    assert versions("app", plain_http=True) == {"app": "3.0.0", "db": "1.0.0"}
    shutil.rmtree(".helm")
    assert "answered 401" in refusal(f"{charts}/db", plain_http=True)
    tree({".docker/config.json": json.dumps({"auths": {address: {"auth": LOGIN}}})})
    assert versions("db", repo=charts, chart_version="1.0.0", plain_http=True) == {"db": "1.0.0"}


@pytest.mark.parametrize("given", [{"chart": "db", "version": "^1"}, {"chart": "db:1.0.0"}])
def test_a_chart_in_a_registry_is_pinned(tree, registry, cache, given):
    charts = f"oci://{registry({}, '--plain-http')}/charts"
    source = given | {"chart": f"{charts}/{given['chart']}", "plainHttp": True}
    tree({"moorage.yaml": json.dumps({"sources": [source]})} | part("work/db", "1.1.0"))
    assert [pin.version for pin in lock().pins] == ["1.0.0"]
    helm("package", "work/db")
    helm("push", "db-1.1.0.tgz", charts, "--plain-http")
    shutil.rmtree(cache)
    assert [each["data"] for each in moorage.load(moorage.read_project().releases[0].sources)] == [{"version": "1.0.0"}]


def test_a_version_in_a_registry_is_the_one_that_helm_pulls(tree, registry):
    charts = f"oci://{registry({}, '--plain-http')}/charts"
    for version in "1.10.0+build", "1.9.0", "2.0.0-rc.1", "v3.0.0", "4821937", "1.2":
        tree(part("work/db", version))
        helm("package", "work/db")
        helm("push", f"db-{version}.tgz", charts, "--plain-http")
    for wanted in "", "~1.9", ">=1.0.0-0", "v3.0.0", "1.2", "1.10.0+build":
        pulled = tree({f"pulled {wanted}/.keep": ""}) / f"pulled {wanted}"
        helm("pull", f"{charts}/db", f"--version={wanted}", "--plain-http", f"--destination={pulled}")
        fetched = Fetcher().fetch(RemoteChart(f"{charts}/db", version=wanted, plain_http=True), None)
        assert [fetched.data] == [path.read_bytes() for path in pulled.glob("*.tgz")], wanted


def test_a_registry_may_have_a_private_authority(tree, registry):
    authority = trustme.CA()
    tree({"ca.pem": authority.cert_pem.bytes()})
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    address = registry({"certificate": "server.pem", "key": "server.pem"}, "--ca-file=ca.pem")
    assert "certificate verify failed" in refusal(f"oci://{address}/charts/db")
    assert versions(f"oci://{address}/charts/db", ca_file="ca.pem") == {"db": "1.0.0"}


def test_dependencies_are_fetched_into_a_copy(tree, web, publish):
    publish("1.0.0", "2.0.0")
    db = {"name": "db", "repository": web.url}
    local = {"name": "local", "version": "*", "repository": "file://../local"}
    aliased = db | {"version": "1.x", "alias": "old"}, db | {"version": "2.x", "alias": "new", "condition": "new.use"}
    tree(part("app", "3.0.0", *aliased, local, {"name": "kept", "version": "*"}) | part("app/charts/kept"))
    tree(part("local", "4.0.0", db | {"version": 2, "alias": "nested"}))
    tree({"local/.helmignore": "draft.yaml", "local/templates/draft.yaml": config("draft")})
    before = files_in("app", "local")
    expected = {"app": "3.0.0", "old": "1.0.0", "kept": "1.0.0", "local": "4.0.0", "nested": "2.0.0"}
    assert versions("app", set=["new.use=false"]) == expected
    assert versions("app") == expected | {"new": "2.0.0"}
    assert files_in("app", "local", ".helm/CONFIG") == before


@pytest.mark.parametrize("repository", ["{}", "@mine"])
def test_the_lock_is_obeyed(tree, web, publish, repository):
    publish("1.0.0")
    helm("repo", "add", "mine", web.url)
    db = {"name": "db", "version": ">=1.0.0 <2.0.0", "repository": repository.format(web.url), "alias": "data"}
    db |= {"tags": ["b", "a"], "condition": "data.use", "import-values": ["a", {"parent": "b", "child": "c"}]}
    tree(part("app", "3.0.0", db))
    helm("dependency", "update", "app")
    publish("1.1.0")
    shutil.rmtree("app/charts")
    if "@" not in repository:
        helm("repo", "remove", "mine")
    assert versions("app")["data"] == "1.0.0"
    tree(part("app", "3.0.0", db | {"version": "1.1.0"}))
    assert refusal("app") == "app/Chart.lock is out of step with Chart.yaml; run `helm dependency update`"


def test_dependencies_that_cannot_be_had_are_named(tree, web):
    def refused(repository, **options):
        tree(part("app", "1.0.0", {"name": "db", "version": "1.0.0", "repository": repository}))
        return refusal("app", **options)

    assert "lacks the dependency db, and a confined source may fetch nothing" in refused(web.url, root=Path())
    assert web.requests == []
    assert refused(web.url).startswith(f"cannot download {web.url}/index.yaml: the server answered 404")
    assert refused("") == "app: charts/ lacks the dependency db, and it names no repository"
    assert refused("@mine") == "app: charts/ lacks the dependency db, and `helm repo list` has no @mine"
    assert refused("file://../absent").startswith("cannot read app/../absent")
    assert refused("file://.") == "app: the chart depends on itself"


def test_a_subchart_of_another_version_gives_way_to_the_one_asked_for(tree, web, publish):
    publish("1.0.0", "1.1.0", "2.0.0")
    db = {"name": "db", "version": "^1", "repository": web.url}
    tree(part("app", "3.0.0", db))
    helm("dependency", "update", "app")
    Path("app/charts/db-1.1.0.tgz").unlink()
    tree({"app/charts/db-1.0.0.tgz": web.pages["/db-1.0.0.tgz"]})
    assert versions("app")["db"] == "1.1.0"  # as the lock says
    tree(part("app/charts/newer", "1.2.0") | {"app/charts/newer/Chart.yaml": "{name: db, version: 1.2.0}"})
    Path("app/charts/db-1.0.0.tgz").rename("kept.tgz")
    assert "1.2.0" in versions("app").values()  # someone has updated charts/ and not the lock
    shutil.rmtree("app/charts/newer")
    Path("kept.tgz").rename("app/charts/db-1.0.0.tgz")
    Path("app/Chart.lock").unlink()
    assert versions("app")["db"] == "1.0.0"
    tree(part("app", "3.0.0", db | {"version": "2.0.0"}) | part("app/charts/db", "0.1.0"))
    assert versions("app")["db"] == "2.0.0"
    assert "charts/ has db" in refusal("app", root=Path())
    tree(part("app", "3.0.0", {"name": "db", "version": "2.0.0"}))
    assert refusal("app").endswith("in place of 2.0.0, and it names no repository")


@pytest.mark.parametrize("seed", range(4))
def test_a_folder_gives_the_files_that_helm_packs(tree, seed):
    dice, names = random.Random(seed), ["a", "b.txt", ".c", "docs"]
    rules = ["*.txt", "/a", "a/", "docs/*", "/docs/a/", "?", ".*", "# a", " b.txt ", "[ab]*", "files/*/a", "*/b.txt"]
    paths = {
        "/".join([*dice.sample(["files", "docs", "a"], dice.randint(1, 2)), dice.choice(names)]) for _ in range(20)
    }
    files = {f"app/{path}": path for path in paths if not any(other.startswith(f"{path}/") for other in paths)}
    tree(chart("app") | files | {"app/.helmignore": "\r\n".join(dice.sample(rules, 3)), "app/templates/.x.swp": "{{"})
    helm("package", "app")
    assert manifest("app").charts[0].inputs == manifest("sample-1.0.0.tgz").charts[0].inputs


def test_a_vendored_archive_may_have_any_name(tree, web, publish):
    publish("1.0.0")
    tree(part("app", "3.0.0", {"name": "db", "version": "1.0.0", "repository": web.url}))
    tree({"app/charts/store.tgz": web.pages["/db-1.0.0.tgz"]})
    assert versions("app") == {"app": "3.0.0", "db": "1.0.0"}
    assert web.requests == []
