import base64
import hashlib

import pytest

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.operator import config
from moorage.operator.fetches import Fetches
from moorage.operator.install import Install
from moorage.operator.source import fetched
from moorage.sources.fetch.remote import digest_of
from tests.builders import config_map, inside, secret, thing
from tests.sandbox.waiting import eventually
from tests.sources.artifacts import archive, artifact
from tests.sources.inputs import archived

TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-chart, annotations: {salt: {{ uuidv4 }} }}
data:
  colour: {{ .Values.colour }}
  {{- if .Values.peek }}
  seen: {{ (lookup "v1" "ConfigMap" .Values.peek "kube-root-ca.crt").metadata.name }}
  {{- end }}
"""


def text(*objects):
    return moorage.to_yaml(objects)


def chart():
    files = {"Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}", "templates/a.yaml": TEMPLATE}
    return archived("c", files)


async def test_a_url_is_checked_at_every_redirect_and_by_its_checksum(tenant, server, operator):
    page = text(config_map("settings")).encode()
    server.pages |= {"/open/a.yaml": page, "/open/in": "a.yaml", "/open/out": "/shut/a.yaml", "/shut/a.yaml": page}
    server.pages |= {"/open/loop": "loop", "/open/large": b" " * (config.FILE_BYTES + 1)}
    for path, checksum, message in [
        ("/shut/a.yaml?token=hunter2", None, "--allow-url"),
        ("/open/out", None, "/shut/a.yaml is not allowed"),
        ("/open/loop", None, "more than 5 redirects"),
        ("/open/absent?token=hunter2", None, "answered 404"),
        ("/open/large", None, "limit of 16 MiB"),
        ("/open/in", "0" * 64, "has the sha256"),
    ]:
        await tenant.install(source={"url": server.url + path} | ({"sha256": checksum} if checksum else {}))
        await tenant.reports("SourceFailed", saying=message)
    assert "/shut/a.yaml" not in server.asked
    assert "hunter2" not in operator.processes[0].log.read_text()
    await tenant.change(source={"sha256": hashlib.sha256(page).hexdigest().upper()})
    await tenant.ready()


async def test_a_chart_by_url_looks_up_as_the_tenant(tenant, server):
    server.pages["/open/chart"] = chart()
    await tenant.install(source={"url": f"{server.url}/open/chart"}, values={"colour": "red", "peek": "default"})
    await tenant.reports("InstallFailed", saying=f"{tenant.namespace}:default")
    await tenant.change(values={"peek": tenant.namespace})
    await tenant.ready()
    await tenant.has("shop-chart", colour="red", seen="kube-root-ca.crt")
    await tenant.change(interval="7m")  # so the source is applied again, and its new salt is no change
    await tenant.ready()
    assert len(await tenant.history()) == 1


async def test_a_chart_comes_from_a_repository_with_its_login(tenant, server):
    def guarded(content):
        basic = f"Basic {base64.b64encode(b'reader:hunter2').decode()}"
        return lambda request: request.answer(
            *((200, content) if request.headers["Authorization"] == basic else (401,))
        )

    index = b"entries: {c: [{version: 1.0.0, urls: [c.tgz]}]}"
    server.pages |= {"/open/charts/index.yaml": guarded(index), "/open/charts/c.tgz": guarded(chart())}
    await tenant.put(SECRETS, secret("login", username="reader", password="hunter2"))
    wanted = {"repo": f"{server.url}/open/charts", "name": "c", "secretRef": {"name": "login"}}
    await tenant.install(source={"chart": wanted}, values={"colour": "red"})
    assert "commit" not in (await tenant.ready()).status_json
    await tenant.has("shop-chart", colour="red")
    assert [each.source for each in await tenant.history()] == ["c-1.0.0"]


async def test_a_config_maps_keys_are_files(tenant):
    files = {"kustomization.yaml": "{resources: [a.yaml], namePrefix: my-}", "a.yaml": text(config_map("settings"))}
    await tenant.put(CONFIG_MAPS, thing("v1", "ConfigMap", "shop-source", data=files))
    packed = {"chart.tgz": base64.b64encode(chart()).decode()}
    await tenant.put(CONFIG_MAPS, thing("v1", "ConfigMap", "packed-source", binaryData=packed))
    await tenant.install()
    await tenant.install(name="packed", values={"colour": "blue"})
    await tenant.has("my-settings")
    await tenant.has("packed-chart", colour="blue")


async def test_a_private_repository_is_followed(tenant, server, operator):
    server.commit("open/shop", {"deploy/a.yaml": text(config_map("settings", n="1")), "other.yaml": "not: one"})
    basic = base64.b64encode(b"reader:hunter2").decode()
    server.logins["open/shop"] = f"Basic {basic}"
    await tenant.install(source={"git": {"url": f"{server.url}/open/shop", "path": "deploy"}}, interval="1s")
    await tenant.reports("SourceFailed", saying="wants other credentials")
    await tenant.put(SECRETS, secret("login", username="reader", password="hunter2\n"))
    await tenant.change(source={"git": {"ref": "main", "secretRef": {"name": "login"}}})
    await tenant.has("settings", n="1")
    server.commit("open/shop", {"deploy/a.yaml": text(config_map("settings", n="2"))})
    await tenant.has("settings", n="2")
    log = operator.processes[0].log.read_text()
    assert "hunter2" not in log
    assert basic not in log


async def test_a_repository_cannot_reach_further(tenant, server, tmp_path):
    (outside := tmp_path / "outside.yaml").write_text(text(config_map("outside")))
    remote = f"resources: [{server.url}/open/remote.yaml]"
    server.commit("open/far", {"remote/kustomization.yaml": remote})
    server.commit("open/linked", {"README": ""}, links={"link.yaml": outside})
    server.pages["/open/moved/info/refs"] = "/shut/moved/info/refs?service=git-upload-pack"
    for fields, reason, message in [
        ({"url": f"{server.url}/shut/far"}, "SourceFailed", "--allow-git"),
        ({"url": f"{server.url}/open/moved"}, "SourceFailed", "/shut/moved is not allowed"),
        ({"ref": "--dry-run"}, "SourceFailed", "is not a branch"),
        ({"ref": "absent"}, "SourceFailed", "couldn't find remote ref"),
        ({"url": f"{server.url}/open/linked"}, "InstallFailed", "outside the source"),
        ({"path": str(outside)}, "InstallFailed", "outside the source"),
        ({"path": "../repository"}, "InstallFailed", "outside the source"),
        ({"path": "remote"}, "InstallFailed", "may fetch nothing"),
    ]:
        await tenant.install(source={"git": {"url": f"{server.url}/open/far"} | fields})
        await tenant.reports(reason, saying=message)
    assert not [path for path in server.asked if path.startswith("/shut") or "remote" in path]


async def test_the_command_lines_git_source_names_its_commit_too(client, namespace, server):
    sources = moorage.Sources([moorage.GitSource(f"{server.url}/own")])
    options, commits = {"cluster": client.cluster, "namespace": namespace}, []
    for files in {"a.yaml": text(config_map("a"))}, {"README": ""}, {"a.yaml": text(config_map("b"))}:
        commits.append(server.commit("own", files))
        assert (await moorage.aio.apply("shop", sources, **options)).ok
    assert [each.source for each in await moorage.aio.history("shop", **options)] == commits[::2]


@pytest.mark.parametrize(
    ("files", "empty"),
    [
        ({"chart.tgz": chart(), "README": b"words"}, ()),
        ({"chart.tgz": chart(), "a.yaml": b""}, ("the source",)),
        ({"README": b"words"}, ("the source",)),
    ],
    ids=["a chart alone", "beside an empty file", "nothing"],
)
async def test_a_config_map_says_when_it_yields_nothing(client, namespace, tools, files, empty):
    packed = {name: base64.b64encode(data).decode() for name, data in files.items()}
    await client.create(CONFIG_MAPS, inside(namespace, thing("v1", "ConfigMap", "files", binaryData=packed)))
    metadata = {"namespace": namespace, "name": "a", "uid": "1", "generation": 1}
    install = Install({"metadata": metadata, "spec": {"source": {"configMapRef": {"name": "files"}}}})
    settings = config.Settings(namespace=namespace)
    async with fetched(install, client, settings, Fetches(settings), since=0) as source:
        assert moorage.load(source.sources).empty_sources == empty


async def test_a_new_token_regenerates_a_secret_once(tenant, server):
    template = text(secret("db", password="{{ randAlphaNum 16 }}"), config_map("level", v="v{{ .Values.v }}"))
    files = {"Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}", "templates/a.yaml": template}
    server.pages["/open/c.tgz"] = archived("c", files)

    async def password(revision):
        await tenant.until(lambda each: each.status.version == revision)
        return (await tenant.get(SECRETS, "db"))["data"]

    await tenant.install(source={"url": f"{server.url}/open/c.tgz"})
    first = await password("1")
    await tenant.change(regenerate={"db": "march"})
    assert (second := await password("2")) != first
    await tenant.change(values={"v": 2})
    assert await password("3") == second


def test_installs_of_one_artifact_follow_one_ref_however_they_name_it():
    def followed(url, **ref):
        metadata = {"namespace": "a", "name": "a", "uid": "1", "generation": 1}
        return Install({"metadata": metadata, "spec": {"source": {"oci": {"url": url, **ref}}}}).followed_ref

    url = "oci://example.com/shop"
    assert followed(url) == followed(f"{url}:latest") == followed(url, ref="latest") != followed(url, ref="v1")
    assert followed("oci://") is None


async def test_the_crd_takes_both_spellings_of_an_ssh_url(tenant):
    for url in "ssh://git@127.0.0.1:2222/acme/shop.git", "git@127.0.0.1:acme/shop.git":
        await tenant.install(source={"git": {"url": url}}, suspend=True)
        assert (await tenant.get(INSTALLS, "shop"))["spec"]["source"]["git"]["url"] == url


async def test_an_install_follows_an_artifacts_tag_and_downloads_only_what_moved(tenant, server):
    def push(value):
        pages = artifact("main", archive({"a.yaml": moorage.to_yaml([config_map("a", v=value)])}))
        server.pages |= {f"/v2/{name}/{path}": data for path, data in pages.items()}
        return digest_of(pages["manifests/main"])

    name = f"open/{tenant.namespace}"
    push("1")
    url = f"oci://127.0.0.1:{server.server_port}/{name}"
    await tenant.install(config_map("base"), name="base")
    source = {"oci": {"url": url, "ref": "main", "plainHttp": True}}
    await tenant.install(source=source, interval="1s", dependsOn=[{"name": "base"}])
    await eventually(lambda: server.asked.count(f"/v2/{name}/manifests/main") > 1)
    await tenant.ready()
    digest = push("2")
    assert (await tenant.ready(version="2")).status.commit == digest
    await tenant.has("a", v="2")
    assert len([path for path in server.asked if path.startswith(f"/v2/{name}/blobs")]) == 2
