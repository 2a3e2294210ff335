"""Manifests from OCI artifacts, in a real registry on loopback."""

import base64
import json
import time
import urllib.request
from email.utils import formatdate
from pathlib import Path

import pytest

import moorage
from moorage import InputError, OciSource
from moorage.operator.config import Settings
from moorage.operator.fetches import Fetches
from moorage.sources import limits
from moorage.sources.fetch import download
from moorage.sources.fetch.artifact import files_in
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.remote import RemoteArtifact, RemoteFile, digest_of
from tests.builders import config_map
from tests.operator import reading
from tests.sources.artifacts import MANIFEST, archive, artifact, oras_file, oras_folder
from tests.sources.inputs import PASSWORD, chart, refusal

pytestmark = pytest.mark.usefixtures("own_logins")
LOGIN = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()


def text(name):
    return json.dumps(config_map(name))


def names(*sources, **settings):
    return sorted(body["metadata"]["name"] for body in moorage.load(moorage.Sources(sources, **settings)))


@pytest.fixture
def push(registry):
    """Pushes an artifact to `push.url`, or to another repository of that registry, and gives its digest."""
    address = registry({}, "--plain-http")

    def send(method, url, data=b"", kind="application/octet-stream"):
        request = urllib.request.Request(
            url, data, {"Authorization": f"Basic {LOGIN}", "Content-Type": kind}, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.headers["Location"]

    def push(tag, *layers, name="acme/shop"):
        api = f"http://{address}/v2/{name}"
        for path, data in artifact(tag, *layers).items():
            if path.startswith("blobs"):
                send("PUT", f"{send('POST', f'{api}/blobs/uploads/')}&digest={digest_of(data)}", data)
            else:
                send("PUT", f"{api}/{path}", data, MANIFEST)
        return digest_of(data)

    push.address, push.url = address, f"oci://{address}/acme/shop"
    return push


def test_every_layout_is_read_by_tag_digest_or_range_and_a_lock_holds_it(push, tree, cache):
    def read(url=push.url, **settings):
        return names(OciSource(url, **settings), plain_http=True)

    first = push("1.0.0", archive({"a.yaml": text("a"), "more/b.yaml": text("b")}))
    folder = oras_folder(
        "deploy",
        {"deploy/c.txt": text("c"), "d.txt": text("d")},
        {"deploy/c.yaml": "c.txt"},
        {"deploy/d.yaml": "d.txt"},
    )
    push("1.1.0", folder, *(oras_file(f"more/{name}.yaml", text(name).encode()) for name in "efghijklm"))
    push("latest", oras_file("all.tar.gz", archive(chart("web", "a: {{ .Values.a }}"))[0]))
    assert read(ref="1.0.0") == read(f"{push.url}:1.0.0") == read(f"{push.url}@{first}") == read(ref=first) == [*"ab"]
    assert read(ref="^1") == read(ref="1.x") == [*"cdefghijklm"]
    push("0.9.0_build.1", archive({"y.yaml": text("y")}))
    push("0.x", archive({"x.yaml": text("x")}))
    assert (read(ref="0.x"), read(f"{push.url}:0.x")) == (["y"], ["x"])
    assert read(ref="1.1.0", path="deploy") == [*"cd"]
    [settings] = moorage.load(moorage.Sources([OciSource(push.url, values=[{"a": "b"}], plain_http=True)]))
    assert settings["data"] == {"a": "b"}
    assert "{oci: URL}" in refusal(f"{push.url}:1.0.0", plain_http=True)

    def locked():
        return sorted(each["metadata"]["name"] for each in moorage.load(moorage.read_project().releases[0].sources))

    tree({"moorage.yaml": json.dumps({"name": "a", "sources": [{"oci": push.url, "ref": "1.0.0", "plainHttp": True}]})})
    assert [(pin.kind, pin.digest) for pin in moorage.lock().pins] == [("oci", first)]
    assert [(each.pinned, each.allowed, each.newest) for each in moorage.outdated()] == [("1.0.0", "1.0.0", "1.1.0")]
    push("1.0.0", archive({"z.yaml": text("z")}))
    for entry in cache.iterdir():
        entry.write_text("damaged")
    assert locked() == [*"ab"]
    moorage.lock(update=True)
    Path(".helm").rename("logged-out")  # so only the cache can serve it
    assert locked() == ["z"]


async def test_an_install_runs_a_project_from_an_artifact_with_its_own_login(push):
    async def read(login, **spec):
        oci = {"url": push.url, "path": "prod", "plainHttp": True, "secretRef": login and {"name": "login"}}
        spec = {"source": {"oci": oci | spec}, "project": {}}
        return await reading.objects_of(spec, reading.Secrets(login=login), settings, fetches, since=time.monotonic())

    fetches = Fetches(settings := Settings(allow_urls=[f"oci://{push.address}/acme"]))
    project = {"releases": [{"name": "a", "sources": ["a.yaml", {"oci": f"{push.url}-db", "plainHttp": True}]}]}
    push("latest", archive({"db.yaml": text("db")}), name="acme/shop-db")
    pull_secret = {".dockerconfigjson": json.dumps({"auths": {push.address: {"auth": LOGIN}}})}
    for login, name in ({"username": "ann", "password": PASSWORD}, "a"), (pull_secret, "b"), (pull_secret, "c"):
        push("latest", archive({"prod/moorage.yaml": json.dumps(project), "prod/a.yaml": text(name)}))
        assert (await read(login)).keys() == {name, "db"}
    assert "401" in await reading.refusal(read(None))
    assert "has no login for" in await reading.refusal(read({".dockerconfigjson": "{}"}))
    assert "--allow-url" in await reading.refusal(read(pull_secret, url=f"oci://{push.address}/charts/db"))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([], "holds no files"),
        ([oras_file("../a.yaml", b"")], "leads outside it"),
        ([archive({"/a.yaml": ""})], "leads outside it"),
        ([archive({"a/" * 200 + "a.yaml": ""})], "nested deeper"),
        ([archive({}, {"a.yaml": "../../a.yaml"})], "leads outside the source"),
        ([archive({}, {"up": "..", "up/a.yaml": "b"})], "leads outside the source"),
        ([archive({"a.yaml": ""}), oras_file("a.yaml", b"")], "File exists"),
        ([(b"text", {"mediaType": "text/plain"})], "is not a gzipped tar archive"),
        ([archive({"a.yaml": ""}, {"b.yaml": "absent"})], "No such file"),
    ],
)
def test_an_artifact_that_cannot_be_read_in_full_is_refused(web, layers, cause):
    web.pages |= {f"/v2/shop/{path}": data for path, data in artifact("latest", *layers).items()}
    assert cause in refusal(OciSource(f"{web.url.replace('http', 'oci')}/shop", plain_http=True))


@pytest.mark.parametrize("read", [lambda data: list(files_in(data, "a")), lambda data: read_archive(data, "a")])
def test_an_archive_is_bounded_with_its_headers_and_must_be_whole(read, monkeypatch):
    packed, _ = archive({"a": "a" * 30_000, "b": ""})
    assert read(packed)
    with pytest.raises(InputError, match="is damaged"):
        read(packed[:-8])
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000)
    for large in packed, archive({"a" * 30_000: ""})[0]:
        with pytest.raises(InputError, match="larger than the limit"):
            read(large)


def test_all_layers_share_the_limits_and_each_must_fit_its_digest(web):
    def fetch(**most):
        remote = RemoteArtifact.whole(f"{web.url.replace('http', 'oci')}/shop", None, plain_http=True)
        with pytest.raises(InputError) as raised:
            Fetcher(Policy(**most)).fetch(remote, None)
        return str(raised.value)

    layers = archive({"a": "12", "b": "34"}), oras_file("c", b"56")
    web.pages |= {f"/v2/shop/{path}": data for path, data in artifact("latest", *layers).items()}
    assert "limit of 2 files" in fetch(repository_files=2)
    assert "larger than the limit" in fetch(repository_bytes=5)
    web.pages[f"/v2/shop/blobs/{digest_of(b'56')}"] = b"78"
    assert "does not match its digest" in fetch()


def test_a_429_is_tried_again_unless_the_wait_is_too_long(web, monkeypatch):
    def fetch(*waits):
        def answer(request):
            request.send_response(429 if left else 200)
            request.send_header("Retry-After", left.pop(0) if left else "")
            request.send_header("Content-Length", "0")
            request.end_headers()

        left, web.pages["/a"] = list(waits), answer
        web.requests.clear()
        return Fetcher().fetch(RemoteFile(f"{web.url}/a"), None)

    monkeypatch.setattr(download, "_PAUSES", [0] * 4)
    assert fetch("0", "", "soon", formatdate(0, usegmt=True)).data == b""
    for waits, requests in (["0"] * 9, 5), (["3600"], 1), ([formatdate(time.time() + 3600, usegmt=True)], 1):
        with pytest.raises(InputError, match="429 Too Many Requests"):
            fetch(*waits)
        assert len(web.requests) == requests
