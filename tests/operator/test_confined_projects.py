"""A project as a tenant's input, read as the operator reads it. The operator allows /open, and not /shut."""

import asyncio
import base64
import hashlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

import moorage
from moorage.operator.config import Settings
from moorage.operator.fetches import Fetches
from moorage.operator.helm import check_helm
from moorage.sources.fetch.policy import Login
from moorage.sources.fetch.remote import Repository
from tests.operator.reading import Secrets, objects_of, refusal
from tests.operator.server import Server
from tests.sources.inputs import archived, chart, config

pytestmark = pytest.mark.usefixtures("tools")
BASIC = f"Basic {base64.b64encode(b'ann:hunter2').decode()}"


@pytest.fixture
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as started:
        yield started
        assert not [path for path in started.asked if "/shut" in path]


@pytest.fixture
def read(server):
    """Commits the files, and gives the data of the objects that the Install would apply, by name."""
    allowed = f"{server.url}/open", f"oci://127.0.0.1:{server.server_port}/registry"
    settings = Settings(allow_urls=allowed, allow_git=allowed)
    fetches, secrets = Fetches(settings), Secrets(login={"username": "ann", "password": "hunter2"})

    async def read(files=None, links=None, **spec):
        if files:
            texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
            server.commit("open/app", texts | {"time": str(time.time())}, links=links)
            spec = {"source": {"git": {"url": f"{server.url}/open/app"}}, "project": {}} | spec
        return await objects_of(spec, secrets, settings, fetches, since=time.monotonic())

    read.secrets = secrets
    return read


def project(*sources, **keys):
    return {"moorage.yaml": {"releases": [{"name": "one", "sources": sources, **keys}]}}


def packed(version):
    files = {
        "Chart.yaml": f"apiVersion: v2\nname: db\nversion: {version}\n",
        "templates/a.yaml": config("db", "version: {{ .Chart.Version }}"),
        "values.yaml": "{}",
    }
    return archived("db", files)


def publish(server, path, *versions, at=""):
    entries = [{"name": "db", "version": each, "urls": [f"{at}db-{each}.tgz"]} for each in versions]
    server.pages[f"{path}/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": {"db": entries}}).encode()
    server.pages |= {f"{path}/db-{each}.tgz": packed(each) for each in versions}
    return server.url + path


def depending(repository):
    dependency = {"name": "db", "version": "^1", "repository": repository}
    metadata = {"apiVersion": "v2", "name": "top", "version": "1.0.0", "dependencies": [dependency]}
    return {"top/Chart.yaml": json.dumps(metadata)}


async def test_what_is_allowed_is_fetched_and_the_lock_is_obeyed(server, read, tmp_path, monkeypatch):
    repo = publish(server, "/open/charts", "1.2.0", "1.10.0", "1.11.0-rc.1", "2.0.0")
    server.pages["/open/a.yaml"] = config("by-url").encode()
    server.commit("open/other", {"k/kustomization.yaml": "resources: [a.yaml]", "k/a.yaml": config("by-git")})
    sources = {"git": f"{server.url}/open/other", "path": "k"}, {"url": f"{server.url}/open/a.yaml"}, "top"
    files = project(*sources) | depending(repo)
    assert await read(files) == {"by-git": None, "by-url": None, "db": {"version": "1.10.0"}}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    files = project({"chart": "db", "repo": repo, "version": "~1.2"})
    assert await read(files) == {"db": {"version": "1.2.0"}}
    await asyncio.to_thread(moorage.lock, server.folder / "open/app")
    server.pages["/open/charts/db-1.2.0.tgz"] = packed("1.2.1")
    assert "as in the lock" in await refusal(read(files))
    assert "moorage.lock lacks" in await refusal(read(project(*sources)))


async def test_each_environment_has_its_own_pins(server, read, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    publish(server, "/open/charts", "1.0.0")
    files = project({"chart": "db", "repo": f"{server.url}/open/charts"})
    files["moorage.yaml"]["environments"] = {"staging": {}, "prod": {}}
    await read(files, project={"env": "prod"})
    await asyncio.to_thread(moorage.lock, server.folder / "open/app")
    publish(server, "/open/charts", "1.0.0", "1.1.0", "2.0.0")
    await asyncio.to_thread(moorage.lock, server.folder / "open/app", update=True, env="staging")
    assert await read(files, project={"env": "prod"}) == {"db": {"version": "1.0.0"}}
    assert await read(files, project={"env": "staging"}) == {"db": {"version": "2.0.0"}}


async def test_values_come_from_an_allowed_url(server, read):
    server.pages["/open/values.yaml"] = b"a: b"
    files = project("own", values=[f"{server.url}/open/values.yaml"]) | chart("own", "a: {{ .Values.a }}")
    assert await read(files) == {"settings": {"a": "b"}}


async def test_nothing_else_is_fetched(server, read):
    shut, opened = f"{server.url}/shut", f"{server.url}/open"
    server.pages |= {"/open/moved/index.yaml": "/shut/index.yaml", "/open/moved.yaml": "/shut/a.yaml"}
    publish(server, "/open/pointing", "1.0.0", at=f"{shut}/")
    publish(server, "/open/climbing", "1.0.0", at="../../shut/")
    server.commit("open/other", depending(shut))
    for source, flag in [
        ({"git": f"{shut}/app"}, "--allow-git"),
        ({"git": f"{opened}/other", "path": "top"}, "--allow-url"),
        ({"url": f"{shut}/a.yaml"}, "--allow-url"),
        ({"url": f"{opened}/moved.yaml"}, "--allow-url"),
        (f"{shut}/db.tgz", "--allow-url"),
        *(({"chart": "db", "repo": f"{opened}/{each}"}, "--allow-url") for each in ("moved", "pointing", "climbing")),
        ({"chart": f"oci://127.0.0.1:{server.server_port}/shut/db", "plainHttp": True}, "--allow-url"),
        ({"chart": "own", "values": [f"{shut}/values.yaml"]}, "--allow-url"),
        ("top", "--allow-url"),
        ({"git": "../other"}, "not a valid http"),
        ({"git": f"file://{server.folder}/open/other"}, "not a valid http"),
    ]:
        message = await refusal(read(project(source) | depending(shut) | chart("own")))
        assert message.startswith("moorage.yaml:1: ")
        assert flag in message


async def test_paths_stay_inside_the_checkout(server, read, tmp_path):
    outside, repo = tmp_path / "outside.yaml", publish(server, "/open/charts", "1.0.0")
    outside.write_text(config("outside"))
    server.commit("open/other", chart("linked"), links={"linked/templates/b.yaml": outside})
    other, own = f"{server.url}/open/other", chart("own")
    for files in [
        project(str(outside)),
        project("../repository/HEAD"),
        project("own", values=[str(outside)]),
        project("own", setFile=[f"a={outside}"]),
        project("own", patches=[str(outside)]),
        project({"chart": "db", "repo": repo, "caFile": str(outside)}),
        project({"git": other, "path": "../repository"}),
        project({"git": other, "path": "linked"}),
        project("top") | depending(f"file://{tmp_path}"),
    ]:
        assert "leads outside the source" in await refusal(read(files | own))
    assert "leads outside the source" in await refusal(read(own, project={"path": str(outside)}))
    assert "standard input" in await refusal(read({"moorage.yaml": {"sources": ["-"]}}))
    locked = read(project({"chart": "db", "repo": repo}), links={"moorage.lock": outside})
    assert "moorage.lock leads outside the source" in await refusal(locked)


async def test_contexts_choose_no_cluster(read):
    files = project("own", values=[{"a": "${context}"}]) | chart("own", "a: {{ .Values.a }}")
    files["moorage.yaml"]["environments"] = {
        "dev": {"contexts": ["kind"]},
        "prod": {"contexts": ["eu", "us"]},
        "ci": {},
    }
    assert await read(files, project={"env": "dev"}) == {"settings": {"a": "kind"}}
    assert await read(files, project={"env": "ci"}) == {"settings": {"a": "in-cluster"}}
    assert await read(files, project={"env": "prod", "context": "us"}) == {"settings": {"a": "us"}}
    assert "needs project.context" in await refusal(read(files, project={"env": "prod"}))
    assert "choose one with project.env: dev, prod, ci" in await refusal(read(files))


async def test_sops_gets_the_installs_key_and_calls_no_key_service(server, read, encrypt):
    read.secrets["key"] = {"age.key": Path(os.environ["SOPS_AGE_KEY_FILE"]).read_text()}
    read.secrets["other"] = {"age.key": subprocess.run(["age-keygen"], capture_output=True, text=True).stdout}
    vault = {"vault_address": f"{server.url}/shut", "engine_path": "a", "key_name": "b", "enc": "c"}
    vault["created_at"] = "2024-01-01T00:00:00Z"
    text = encrypt("# é\n" + config("a", "é: hunter2") + "---\n" + config("b"))
    as_json = json.loads(encrypt('{"a": "swordfish"}', form="json"))
    flat = "".join(f"sops_hc_vault__list_0__map_{key}={value}\n" for key, value in vault.items())
    files = project("a.yaml", "own", values=["b.json"], setFile=["b=c.env"]) | {
        **chart("own", "a: {{ .Values.a }}", "b: {{ quote .Values.b }}"),
        "a.yaml": text.replace("\nsops:\n", f"\nsops:\n    hc_vault: [{json.dumps(vault)}]\n"),
        "b.json": as_json | {"sops": as_json["sops"] | {"hc_vault": [vault]}, "SOPS": {"hc_vault": [vault]}},
        "c.env": encrypt("c=letmein\n", form="dotenv") + flat,
    }
    expected = {"a": {"é": "hunter2"}, "b": None, "settings": {"a": "swordfish", "b": "c=letmein\n"}}
    assert await read(files, decryption={"secretRef": {"name": "key"}}) == expected
    # This process's own key would do.
    assert "see decryption.secretRef" in await refusal(read(files))
    for source in "a.yaml", {"chart": "own", "values": ["b.json"]}, {"chart": "own", "setFile": ["b=c.env"]}:
        message = await refusal(read(files | project(source), decryption={"secretRef": {"name": "other"}}))
        assert "cannot decrypt" in message
        assert "/shut" not in message


async def test_a_chart_comes_from_a_registry_with_a_token(server, read):
    def guarded(content):
        def answer(request):
            if request.headers["Authorization"] == "Bearer ticket":
                return (
                    request.answer(302, Location=content) if isinstance(content, str) else request.answer(200, content)
                )
            return request.answer(401, **{"WWW-Authenticate": f'Bearer realm="{realm}",service="s"'})

        return answer

    def token(request):
        request.answer(*((200, b'{"token": "ticket"}') if request.headers["Authorization"] == BASIC else (401,)))

    realm, archive = f"{server.url}/token", packed("1.4.0+b")
    digest = f"sha256:{hashlib.sha256(archive).hexdigest()}"
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": digest}
    blob = f"/v2/registry/db/blobs/{digest}"
    server.pages |= {
        "/token": token,
        "/v2/registry/db/tags/list": guarded(b'{"tags": ["1.0.0", "1.4.0_b", "2.0.0", "latest"]}'),
        "/v2/registry/db/manifests/1.4.0_b": guarded(json.dumps({"layers": [layer]}).encode()),
        blob: guarded("/open/stored"),
        "/open/stored": archive,
    }
    wanted = {
        "repo": f"oci://127.0.0.1:{server.server_port}/registry",
        "name": "db",
        "version": "^1",
        "plainHttp": True,
    }
    source = {"chart": wanted | {"secretRef": {"name": "login"}}}
    assert await read(source=source) == {"db": {"version": "1.4.0+b"}}
    assert "answered 401" in await refusal(read(source={"chart": wanted}))
    files = project({"chart": f"{wanted['repo']}/db", "version": "^1", "plainHttp": True})
    logins = {f"127.0.0.1:{server.server_port}": read.secrets["login"]}
    read.secrets["pull"] = {".dockerconfigjson": json.dumps({"auths": logins})}
    assert await read(files, project={"secretRef": {"name": "pull"}}) == {"db": {"version": "1.4.0+b"}}
    assert "no version that matches ^3" in await refusal(read(source={"chart": source["chart"] | {"version": "^3"}}))
    server.pages["/open/stored"] = packed("1.4.1")
    assert "does not match its digest" in await refusal(read(source=source))
    server.pages[blob] = guarded("/shut/stored")
    assert "--allow-url" in await refusal(read(source=source))
    with Server(server.folder) as elsewhere:
        realm = f"{elsewhere.url}/token"
        assert "--allow-url" in await refusal(read(source=source))
        assert not elsewhere.asked


async def test_a_fetch_is_shared_only_under_the_same_credentials(server):
    first = server.commit("open/app", {"a": "1"})
    server.logins["open/app"] = BASIC
    fetches, repository = Fetches(Settings(allow_git=[server.url])), Repository(f"{server.url}/open/app", "main")

    async def commit(login, since):
        return (await fetches.get(repository, None, login, since=since)).pin.commit

    login, began = Login(b"ann", b"hunter2"), time.monotonic()
    assert await asyncio.gather(*(commit(login, began) for _ in range(20))) == [first] * 20
    assert await commit(login, time.monotonic()) == first
    assert server.packs == ["open/app"]
    assert "wants other credentials" in await refusal(commit(None, began))
    second = server.commit("open/app", {"a": "2"})
    assert (await commit(login, began), await commit(login, time.monotonic())) == (first, second)


async def test_a_missing_submodule_is_tried_again_unless_it_is_not_allowed(server, read):
    inner = server.commit("open/inner", {"b.yaml": config("b")})
    modules = {"deploy/inner": ("../inner", inner), "theme": ("../../shut/theme", inner)}
    server.commit("open/app", {"deploy/a.yaml": config("a")}, submodules=modules)
    source = {"git": {"url": f"{server.url}/open/app", "path": "deploy"}}
    server.logins["open/inner"] = BASIC
    assert "lacks its submodule deploy/inner" in await refusal(read(source=source))
    del server.logins["open/inner"]
    assert await read(source=source) == await read(source=source) == {"a": None, "b": None}
    assert server.packs == ["open/app", "open/app", "open/inner"]
    assert await read(project("deploy")) == {"a": None, "b": None}
    message = await refusal(read(project(".")))
    assert "lacks its submodule theme" in message
    assert "--allow-git" in message


def test_an_old_helm_is_named_at_the_start(tmp_path, monkeypatch, caplog):
    check_helm()
    assert not caplog.messages
    (tmp_path / "helm").write_text("#!/bin/sh\necho v3.9.4+gdbc6d8e")
    (tmp_path / "helm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    check_helm()
    assert caplog.messages == ["charts need Helm 3.16 or later, and the helm on PATH is v3.9"]


async def test_a_repository_stays_in_its_source_and_within_its_limits(read, server, sandbox, tmp_path, monkeypatch):
    def root(url):
        source, destination = {"repoURL": url, "path": "web"}, {"name": "in-cluster", "namespace": "shop"}
        spec = {"project": "default", "source": source, "destination": destination}
        return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "web"}, "spec": spec}

    read.secrets.cluster = sandbox.cluster
    files = {"moorage.yaml": {"argocd": "root.yaml"}, "web/a.yaml": config("own", "k: v")}
    assert await read(files | {"root.yaml": root(f"{server.url}/open/app")}) == {"own": {"k": "v"}}
    assert "allow" in await refusal(read(files | {"root.yaml": root(f"{server.url}/shut/app")}))
    (outside := tmp_path / "root.yaml").write_text(json.dumps(root(f"{server.url}/open/app")))
    for key in "argocd", "flux":
        assert "outside" in await refusal(read(files | {"moorage.yaml": {key: str(outside)}}))
    assert "no such file" in await refusal(read(files | {"moorage.yaml": {"argocd": f"{server.url}/shut/root.yaml"}}))

    monkeypatch.setattr("moorage.operator.project.READ_SECONDS", 0.5)
    endless = chart("web", "k: v{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}")
    slow = files | endless | {"root.yaml": root(f"{server.url}/open/app")}
    assert "reading the repository took longer than the limit of 0.5 s" in await refusal(read(slow))


async def test_a_kustomizations_charts_and_remote_bases_come_only_from_allowed_places(server, read):
    repo = publish(server, "/open/charts", "1.2.0")
    server.pages["/open/a.yaml"] = config("by-url").encode()

    def files(repo, base):
        charts = [{"name": "db", "repo": repo, "version": "1.2.0"}]
        return project("k") | {"k/kustomization.yaml": {"helmCharts": charts, "resources": [f"{server.url}/{base}"]}}

    assert await read(files(repo, "open/a.yaml")) == {"db": {"version": "1.2.0"}, "by-url": None}
    for each in files(f"{server.url}/shut", "open/a.yaml"), files(repo, "shut/a.yaml"):
        assert "--allow-url" in await refusal(read(each))
