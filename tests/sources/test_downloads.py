"""Files, chart repositories and registries, for the command line and for a tenant alike. `git` is the web server."""

import base64
import gzip
import json
import os
import ssl
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import trustme

from moorage import InputError
from moorage.sources.fetch import registry
from moorage.sources.fetch.download import Answer
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Login, Policy
from moorage.sources.fetch.remote import Pin, RemoteChart, RemoteFile, digest_of
from tests.operator.server import Server
from tests.sources.inputs import archived, helm

BASIC = f"Basic {base64.b64encode(b'ann:hunter2').decode()}"
SIGNED = "/a%3Ab%7E?sig=a%2Fb%3A%7e+c%20d%3D&credential=x%40y"
ARCHIVE = archived("db", {"Chart.yaml": "apiVersion: v2\nname: db\nversion: 1.0.0\n"})


def get(remote, policy=None, pin=None):
    return Fetcher(policy).fetch(remote, pin).data


def refused(remote, policy=None):
    with pytest.raises(InputError) as raised:
        get(remote, policy)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


def sending(content, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.answer(status, content, **headers)


def guarded(content, authorization=BASIC, challenge="Basic"):
    def answer(request):
        if request.headers["Authorization"] != authorization:
            return request.answer(401, **{"WWW-Authenticate": challenge})
        return request.answer(200, content)

    return answer


def index(**urls):
    entries = {name: [{"name": name, "version": "1.0.0", "urls": [url]}] for name, url in urls.items()}
    return json.dumps({"apiVersion": "v1", "entries": entries}).encode()


def push(server, tag, archive=ARCHIVE, wrap=lambda content: content):
    layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": digest_of(archive)}
    manifest = json.dumps({"layers": [layer]}).encode()
    server.pages[f"/v2/open/db/blobs/{digest_of(archive)}"] = wrap(archive)
    server.pages |= {f"/v2/open/db/manifests/{each}": wrap(manifest) for each in (tag, digest_of(manifest))}
    return digest_of(manifest)


def in_registry(server, version=None):
    return RemoteChart(f"oci://127.0.0.1:{server.server_port}/open/db", version=version, plain_http=True)


def test_a_signed_url_is_sent_as_it_was_written(git, policy):
    git.pages[f"/open{SIGNED.partition('?')[0]}"] = lambda request: request.answer(200, request.path.encode())
    git.pages |= {"/open/moved": f"/open{SIGNED}", "/open/index.yaml": index(db=f"{git.url}/open{SIGNED}")}
    remotes = RemoteFile(f"{git.url}/open{SIGNED}"), RemoteFile(f"{git.url}/open/moved")
    for remote in *remotes, RemoteChart("db", f"{git.url}/open"):
        assert get(remote, policy) == f"/open{SIGNED}".encode()


def test_gzip_encoding_is_undone_unless_it_only_labels_an_archive(git, policy):
    for sent, meant in (ARCHIVE, ARCHIVE), (gzip.compress(ARCHIVE), ARCHIVE), (gzip.compress(b"a: b"), b"a: b"):
        git.pages["/open/file"] = sending(sent, Content_Encoding="gzip")
        assert get(RemoteFile(f"{git.url}/open/file"), policy) == meant
    git.pages["/open/file"] = sending(gzip.compress(b" " * 2000), Content_Encoding="gzip")
    assert "larger than the limit" in refused(RemoteFile(f"{git.url}/open/file"), replace(policy, file_bytes=1000))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (b"200 OK\r\nContent-Length: 9\r\n\r\na: b\n", "cut short"),
        (b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\na: b\n\r\n", "cut short"),
        (b"200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"a: b\n", mtime=0)[:-8], "cut short"),
        (b"200 OK\r\n\r\n", "before the first byte"),
        (b"204 No Content\r\n\r\n", "answered 204"),
        (b"206 Partial Content\r\nContent-Length: 5\r\n\r\na: b\n", "answered 206"),
    ],
    ids=["length", "chunks", "gzip", "nothing", "204", "206"],
)
def test_part_of_an_answer_is_an_error(web, answer, message):
    web.pages["/a.yaml"] = lambda request: request.wfile.write(b"HTTP/1.1 " + answer)
    assert message in refused(RemoteFile(f"{web.url}/a.yaml"))


def test_the_charts_of_a_repository_share_its_index_which_may_be_large(git, policy):
    git.pages |= {"/open/index.yaml": index(a="a.tgz", b="b.tgz"), "/open/a.tgz": b"a", "/open/b.tgz": b"b"}
    fetcher = Fetcher(replace(policy, file_bytes=1))
    assert [fetcher.fetch(RemoteChart(name, f"{git.url}/open"), None).data for name in "ab"] == [b"a", b"b"]
    assert git.asked.count("/open/index.yaml") == 1
    assert policy.index_bytes > 2 * 27_000_000  # Bitnami's


def test_an_index_may_point_into_a_registry(git, policy):
    push(git, "1.0.0")
    for url in in_registry(git).url, f"{in_registry(git).url}:1.0.0":
        git.pages["/open/index.yaml"] = index(db=url)
        assert get(RemoteChart("db", f"{git.url}/open", "^1", plain_http=True), policy) == ARCHIVE


def test_tags_are_paged_by_link_and_only_strict_versions_count(git, policy):
    def tags(request):
        pages = {"": ["4821937", "1.0.0", "v9.0.0"], "next=a%2Fb": ["1.10.0_b", "9.1"], "next=c": ["1.9.0", "2.0.0-rc"]}
        query = request.path.partition("?")[2]
        following = dict(zip(pages, list(pages)[1:], strict=False)).get(query)
        link = {"Link": f'</v2/open/db/tags/list?{following}>; rel="next"'} if following else {}
        request.answer(200, json.dumps({"tags": pages[query]}).encode(), **link)

    git.pages["/v2/open/db/tags/list"] = tags
    push(git, "1.10.0_b")
    assert Fetcher(policy).fetch(in_registry(git), None).version == "1.10.0+b"


def test_a_tag_may_name_an_index_of_manifests(git, policy):
    git.pages["/v2/open/db/manifests/1.0.0"] = json.dumps({"manifests": [{"digest": push(git, "other")}]}).encode()
    assert get(in_registry(git, "1.0.0"), policy) == ARCHIVE


def test_a_pinned_chart_is_found_by_its_digest(git, policy, cache):
    """Earlier locks hold the version in Chart.yaml, which need not be the tag or the index's version."""
    pin = Pin("chart", "db", version="v0.1.0", digest=digest_of(ARCHIVE))
    entry = {"version": "1.0.0", "urls": ["db.tgz"], "digest": pin.digest.removeprefix("sha256:")}
    git.pages |= {"/open/index.yaml": json.dumps({"entries": {"db": [entry]}}).encode(), "/open/db.tgz": ARCHIVE}
    push(git, "1.0.0")
    push(git, "1.0.0", b"pushed over it")
    for remote in in_registry(git, "^1"), RemoteChart("db", f"{git.url}/open", "^1"):
        assert get(remote, replace(policy, cache="nothing"), pin) == ARCHIVE


async def test_docker_io_is_asked_at_its_apis_host_with_dockers_login(tree, own_logins, monkeypatch):
    asked = []

    async def download(address, _, *, authorization, **__):
        asked.append((address, authorization))
        if not authorization:
            (refusal := registry.UnauthorizedError()).address = address
            raise refusal
        return Answer(b"{}", {})

    monkeypatch.setattr(registry, "download", download)
    tree({".docker/config.json": json.dumps({"auths": {"https://index.docker.io/v1/": {"auth": BASIC.split()[1]}}})})
    with pytest.raises(InputError, match="is not a chart"):
        await registry.Registry("oci://docker.io/a/db", Policy(), plain_http=False, tls=None).chart("1.0.0", None)
    assert asked[-1] == ("https://registry-1.docker.io/v2/a/db/manifests/1.0.0", BASIC)


@pytest.mark.parametrize("username", ["ann", "<token>"])
def test_a_credential_helpers_login_or_refresh_token_buys_a_token(git, tree, own_logins, monkeypatch, username):
    def token(request):
        form = parse_qs(request.rfile.read(int(request.headers["Content-Length"] or 0)).decode())
        is_known = (
            form.get("refresh_token") == ["hunter2"] if username != "ann" else request.headers["Authorization"] == BASIC
        )
        request.answer(*((200, b'{"access_token": "ticket"}') if is_known else (401,)))

    host, reply = f"127.0.0.1:{git.server_port}", json.dumps({"Username": username, "Secret": "hunter2"})
    git.pages["/token"] = token
    push(git, "1.0.0", wrap=lambda content: guarded(content, "Bearer ticket", f'Bearer realm="{git.url}/token"'))
    tree({"bin/docker-credential-some": f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{reply}'"})
    tree({"bin/docker-credential-none": "#!/bin/sh\necho credentials not found in native keychain; exit 1"})
    for helper in Path("bin").iterdir():
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    tree({".helm/CONFIG/registry/config.json": '{"credsStore": "none"}'})
    tree({".docker/config.json": json.dumps({"credsStore": "none", "credHelpers": {host: "some"}})})
    assert get(in_registry(git, "1.0.0")) == ARCHIVE


def test_saved_logins_serve_the_user_and_never_a_tenant(git, policy, tree, tools, monkeypatch):
    git.pages |= {"/open/charts/index.yaml": guarded(index(db="db.tgz")), "/open/charts/db.tgz": guarded(ARCHIVE)}
    git.pages["/open/a.yaml"] = guarded(ARCHIVE)
    push(git, "1.0.0", wrap=guarded)
    repo = f"{git.url}/open/charts"
    helm("repo", "add", "mine", repo, "--username=ann", "--password=hunter2")
    tree({".docker/config.json": json.dumps({"auths": {git.url: {"auth": BASIC.split()[1]}}})})
    tree({"netrc": "machine 127.0.0.1 login ann password hunter2"})
    charts = RemoteChart("db", repo), RemoteChart("mine/db"), RemoteChart(f"{repo}/db.tgz"), in_registry(git, "1.0.0")
    for remote in *charts, RemoteFile(f"{git.url}/open/a.yaml"):
        monkeypatch.setenv("NETRC", "netrc" if isinstance(remote, RemoteFile) else "absent")
        if policy.as_user:
            assert get(remote, policy) == ARCHIVE
        else:
            assert refused(remote, policy).endswith(("401 Unauthorized", "has no mine"))


def test_a_login_reaches_another_server_only_with_pass_credentials(git, web, tools, own_logins):
    git.pages |= {"/index.yaml": guarded(index(db=f"{web.url}/db.tgz", moved="moved")), "/moved": f"{web.url}/db.tgz"}
    web.pages["/db.tgz"] = ARCHIVE
    for flags in [], ["--pass-credentials"]:
        helm("repo", "add", "mine", git.url, "--username=ann", "--password=hunter2", "--force-update", *flags)
        assert get(RemoteChart("mine/db")) == get(RemoteChart("mine/moved")) == ARCHIVE
        assert get(RemoteChart(f"{web.url}/db.tgz")) == ARCHIVE
    assert [headers["Authorization"] for _, headers in web.requests] == [None, None, None, BASIC, None, BASIC]


def test_a_tenants_login_stays_with_its_repository(git, web):
    git.pages["/index.yaml"] = guarded(index(db=f"{web.url.replace('http', 'oci')}/db:1.0.0"))
    web.pages["/v2/db/manifests/1.0.0"] = lambda request: request.send_error(401)
    policy = Policy(as_user=False, login=Login(b"ann", b"hunter2"))
    assert "answered 401" in refused(RemoteChart("db", git.url, plain_http=True), policy)
    assert {headers["Authorization"] for _, headers in web.requests} == {None}


def test_a_registrys_storage_cannot_ask_for_its_login(git, web):
    with Server(git.folder) as storage:
        storage.pages["/file"] = guarded(b"", challenge=f'Bearer realm="{web.url}/token"')
        git.pages["/v2/open/db/manifests/1.0.0"] = f"{storage.url}/file"
        policy = Policy(as_user=False, login=Login(b"ann", b"hunter2"))
        assert "answered 401" in refused(in_registry(git, "1.0.0"), policy)
    assert web.requests == []


def test_an_added_repository_has_its_authority_and_client_certificate(tree, tools, own_logins):
    def openssl(name, *options):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, check=True, capture_output=True)

    folder, clients = tree({}), trustme.CA()
    openssl("ca")  # it has no key usage, which Python 3.13 refuses by default
    openssl("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    clients.issue_cert("ann").private_key_and_cert_chain_pem.write_to_path("ann.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    clients.configure_trust(context)
    with Server(folder, context) as server:
        server.pages |= {"/index.yaml": index(db="db.tgz"), "/db.tgz": ARCHIVE}
        assert "certificate verify failed" in refused(RemoteChart("db", server.url))
        for trust in "--ca-file=ca.pem", "--insecure-skip-tls-verify":
            helm(
                "repo", "add", "mine", server.url, trust, "--cert-file=ann.pem", "--key-file=ann.pem", "--force-update"
            )
            assert get(RemoteChart("db", server.url)) == get(RemoteChart(f"{server.url}/db.tgz")) == ARCHIVE


def test_a_proxy_is_taken_from_the_environment(git, own_logins, monkeypatch):
    repo = "http://charts.invalid"
    git.pages |= {f"{repo}/index.yaml": index(db="db.tgz"), f"{repo}/db.tgz": ARCHIVE}
    monkeypatch.setenv("HTTP_PROXY", git.url.removeprefix("http://"))
    assert get(RemoteChart("db", repo)) == ARCHIVE


def test_helms_plugins_reach_other_kinds_of_repository(tree, tools, own_logins):
    plugin = {"name": "bucket", "version": "1.0.0", "downloaders": [{"command": "get", "protocols": ["bucket"]}]}
    script = f'#!/bin/sh\ncat "{tree({})}/${{4##*/}}"'
    tree({".helm/DATA/plugins/bucket/plugin.yaml": json.dumps(plugin), ".helm/DATA/plugins/bucket/get": script})
    tree({"index.yaml": index(db="bucket://charts/db.tgz"), "db.tgz": ARCHIVE})
    Path(".helm/DATA/plugins/bucket/get").chmod(0o755)
    assert get(RemoteChart("db", "bucket://charts")) == ARCHIVE
    helm("repo", "add", "mine", "bucket://charts")
    assert get(RemoteChart("mine/db", version="^1")) == ARCHIVE
    assert "is not valid" in refused(RemoteChart("db", "bucket://charts"), Policy(as_user=False))


def test_a_policy_limits_all_that_one_fetcher_takes(git):
    git.pages["/a"] = b"12345"
    for limit in {"max_remotes": 2}, {"total_bytes": 10}:
        fetcher = Fetcher(Policy(**limit))
        assert [fetcher.fetch(RemoteFile(f"{git.url}/a#{each}"), None).data for each in "121"] == [b"12345"] * 3
        with pytest.raises(InputError, match="than the limit"):
            fetcher.fetch(RemoteFile(f"{git.url}/a#3"), None)
