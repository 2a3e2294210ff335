"""Tokens and exec plugins, judged by a real API server."""

import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest

from moorage.errors import ClusterError, InputError
from moorage.kube import config, login, plugin
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.errors import ApiError
from moorage.kube.request import Request
from tests.faults import FaultProxy

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture
async def token(client, namespace):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/default/token"
    return json.loads(await client._transport.send(Request("POST", path, body={})))["status"]["token"]


@pytest.fixture
def account(namespace):
    return f"system:serviceaccount:{namespace}:default"


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which credentials expire."""

    def move(seconds):
        monkeypatch.setattr(
            login, "time", SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
        )

    return move


class Issuer:
    """An exec plugin that prints what it was last told to, and logs its runs."""

    def __init__(self, folder):
        self.folder = folder
        script = 'echo "$KUBERNETES_EXEC_INFO" >> "$FOLDER/runs"; cat "$FOLDER/output"'
        env = [{"name": "FOLDER", "value": str(folder)}]
        self.section = {"apiVersion": V1, "command": "sh", "args": ["-c", script], "env": env}

    def issue(self, **status):
        (self.folder / "output").write_text(json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status}))

    @property
    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


async def many(client):
    return set(await asyncio.gather(*(client.whoami() for _ in range(6))))


async def test_a_plugin_runs_once_for_all_requests_and_again_on_expiry(proxy, issuer, token, account, later):
    issuer.issue(token=token, expirationTimestamp=time.strftime("%FT%TZ", time.gmtime(time.time() + 600)))
    async with connect(Cluster(proxy.kubeconfig_with({"exec": issuer.section}))) as client:
        assert (await many(client), len(issuer.runs)) == ({account}, 1)
        issuer.issue(token=token)
        later(601)
        assert (await many(client), len(issuer.runs)) == ({account}, 2)
    assert issuer.runs[0] == {"apiVersion": V1, "kind": "ExecCredential", "spec": {"interactive": False}}


async def test_a_401_renews_once_for_all_requests(proxy, issuer, token, account):
    issuer.issue(token="revoked")
    async with connect(Cluster(proxy.kubeconfig_with({"exec": issuer.section}))) as client:
        with pytest.raises(ApiError, match="refused the login of context 'proxy'") as raised:
            await client.whoami()
        assert "revoked" not in str(raised.value)
        assert len(issuer.runs) == 2
        issuer.issue(token=token)
        assert (await many(client), len(issuer.runs)) == ({account}, 3)


@pytest.mark.parametrize(
    "output",
    [
        "# a comment\r\napiVersion: V1\r\nkind: ExecCredential\r\nstatus:\r\n  token: TOKEN\r\n",
        "---\napiVersion: V1\nstatus: {token: TOKEN, expirationTimestamp: 2999-01-01T00:00:00Z}\n---\n",
        '{\n\t"apiVersion":"V1",\n\t"status":{"token":"TOKEN","clientKeyData":null}\n}',
    ],
)
async def test_a_plugin_may_print_yaml_or_json(proxy, issuer, token, account, output):
    (issuer.folder / "output").write_text(output.replace("V1", V1).replace("TOKEN", token))
    async with connect(Cluster(proxy.kubeconfig_with({"exec": issuer.section}))) as client:
        assert await client.whoami() == account


async def test_a_plugin_may_see_the_cluster_and_issue_a_certificate(sandbox, issuer, tmp_path):
    file = json.loads(sandbox.kubeconfig_for("carol").read_text())
    user, cluster = file["users"][0]["user"], file["clusters"][0]["cluster"]
    certificate, key = (base64.b64decode(user[f"client-{part}-data"]).decode() for part in ("certificate", "key"))
    issuer.issue(clientCertificateData=certificate, clientKeyData=key)
    expected = cluster | {"config": {"audience": "a"}}
    cluster["extensions"] = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    file["users"][0]["user"] = {"exec": issuer.section | {"provideClusterInfo": True}}
    (tmp_path / "config").write_text(json.dumps(file))
    async with connect(Cluster(tmp_path / "config")) as client:
        assert await client.whoami() == "carol"
    assert issuer.runs[0]["spec"]["cluster"] == expected


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"command": "absent-plugin", "installHint": "brew install it"}, "is not installed\nbrew install it"),
        ({"args": ["-c", "echo hunter2; exit 3"]}, "failed with exit code 3"),
        ({"args": ["-c", "echo hunter2"]}, "did not print an ExecCredential"),
        ({"args": ["-c", "echo 'token: *hunter2'"]}, "neither JSON nor YAML"),
        ({"args": ["-c", """echo '{"apiVersion": "v0", "status": {}}'"""]}, "printed v0, but the kubeconfig asks for"),
        ({"args": ["-c", f"""echo '{{"apiVersion": "{V1}", "status": {{}}}}'"""]}, "neither a token nor"),
        ({"args": ["-c", "exec sleep 60"]}, "did not finish"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
async def test_a_broken_plugin_is_named(proxy, issuer, section, message, monkeypatch):
    if message == "did not finish":
        monkeypatch.setattr(plugin, "TIME_LIMIT", 0.05)
    async with connect(Cluster(proxy.kubeconfig_with({"exec": issuer.section | section}))) as client:
        with pytest.raises(ClusterError, match=f"the credential plugin .*{message}") as raised:
            await client.discover()
    assert "hunter2" not in str(raised.value)


async def test_a_token_file_is_read_again_on_401_and_as_it_ages(proxy, tmp_path, token, account, later):
    file = tmp_path / "token"
    file.write_text("revoked")
    async with connect(Cluster(proxy.kubeconfig_with({"tokenFile": str(file)}))) as client:
        with pytest.raises(ApiError):
            await client.whoami()
        file.write_text(f"{token}\r\n")
        assert await many(client) == {account}
        file.unlink()
        later(61)
        assert await client.whoami() == account
        file.write_text("rotated")
        later(122)
        with pytest.raises(ApiError):
            await client.whoami()


async def test_a_pod_logs_in_with_its_account(sandbox, tmp_path, token, account, namespace, monkeypatch):
    (tmp_path / "token").write_text(token)
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "ca.crt").write_bytes(config.resolve(sandbox.cluster).authority())
    monkeypatch.setattr(config, "POD_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.server.rpartition(":")[2])
    async with connect(Cluster()) as client:
        assert (await client.whoami(), client.namespace) == (account, namespace)


async def test_no_credential_travels_over_plain_http(sandbox):
    with FaultProxy(sandbox.kubeconfig) as proxy:
        async with connect(Cluster(proxy.kubeconfig_with({"token": "hunter2"}))) as client:
            await client.version()
    assert "hunter2" not in str(proxy.requests[0].headers)


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"token": "hunter2\nX: y"}, "the token holds a line break"),
        ({"tokenFile": "absent"}, "cannot read the tokenFile .*absent"),
        ({"client-certificate": "absent"}, "cannot read the client-certificate .*absent"),
        ({"client-key-data": "hunter2"}, "client-key-data is not base64"),
        ({"client-key-data": "hunter22"}, "not a matching, unencrypted PEM pair"),
        ({"auth-provider": {"name": "gcp"}}, "'gcp' is not supported; use an exec plugin"),
    ],
)
async def test_a_bad_credential_is_named_and_not_shown(proxy, user, message):
    async with connect(Cluster(proxy.kubeconfig_with(user))) as client:
        with pytest.raises(InputError, match=f"context 'proxy' of .*{message}") as raised:
            await client.version()
    assert "hunter2" not in str(raised.value)
