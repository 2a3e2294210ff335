import json
import os
import random
from pathlib import Path

import pytest
import yaml

from moorage.errors import InputError
from moorage.kube import config
from moorage.kube.cluster import Cluster
from moorage.kube.config import contexts, resolve
from moorage.kube.proxy import proxy_for

TOKEN = "hunter2-hunter2"


def kubeconfig(name="dev", *, cluster=None, user=None, context=None):
    return {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.example"} | (cluster or {})}],
        "users": [{"name": name, "user": {"token": TOKEN} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | (context or {})}],
    }


@pytest.fixture
def write(tmp_path):
    def write(content, name="config"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else yaml.safe_dump(content).encode())
        return path

    return write


def test_files_merge_and_the_first_to_define_a_name_wins(write, tmp_path, monkeypatch):
    first = write({"users": [{"name": "dev", "user": {"tokenFile": "token"}}]}, "a/config")
    second = write(kubeconfig(cluster={"certificate-authority": "ca.crt"}, context={"namespace": "shop"}), "b/config")
    paths = [tmp_path / "absent", first, "", write(b"", "empty"), second, write(kubeconfig("prod"))]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    access = resolve(Cluster())
    assert (access.server, access.namespace, access.user.token) == ("https://dev.example", "shop", "")
    assert access.user.token_file == str(tmp_path / "a/token")
    assert access.endpoint.certificate_authority == str(tmp_path / "b/ca.crt")
    assert resolve(Cluster(context="prod")).namespace == "default"
    assert contexts(Cluster()) == {"dev": "https://dev.example", "prod": "https://prod.example"}


def test_the_flag_beats_the_variable_which_beats_the_home_folder(write, tmp_path, monkeypatch):
    write(kubeconfig("home"), ".kube/config")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(write(kubeconfig("variable"), "variable")))
    assert list(contexts(Cluster(write(kubeconfig("flag"))))) == ["flag"]
    assert list(contexts(Cluster())) == ["variable"]
    monkeypatch.setenv("KUBECONFIG", "")
    assert list(contexts(Cluster())) == ["home"]


@pytest.mark.parametrize(("command", "anchored"), [("aws", False), ("./login", True), ("bin/login", True)])
def test_a_plugin_is_beside_the_file_only_if_its_command_is_a_path(write, tmp_path, command, anchored):
    path = write(kubeconfig(user={"exec": {"command": command, "apiVersion": "v", "env": None, "args": None}}))
    assert Path(resolve(Cluster(path)).user.exec.command) == (tmp_path / command if anchored else Path(command))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),  # PowerShell's `>`
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
        lambda text: f"---\n{text}preferences: {{}}\nextensions: null\n".replace("'", "").encode(),
    ],
)
def test_a_file_as_users_save_it_reads_the_same(write, save):
    clean = kubeconfig("2024-01-31")
    assert resolve(Cluster(write(save(yaml.safe_dump(clean))))) == resolve(Cluster(write(clean)))


@pytest.mark.parametrize(
    ("cluster", "server"),
    [
        ({"server": "https://rancher.example/k8s/clusters/c-1/"}, "https://rancher.example/k8s/clusters/c-1"),
        ({"server": "https://me:hunter2@[fd00::1]:6443"}, "https://[fd00::1]:6443"),
        ({"server": "host:8080"}, "http://host:8080"),
        ({"server": "host:6443", "certificate-authority": "ca.crt"}, "https://host:6443"),
    ],
)
def test_server_urls(write, cluster, server):
    assert resolve(Cluster(write(kubeconfig(cluster=cluster)))).server == server


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'users:\n- user:\n    token: "{TOKEN}" x\n'.encode(), r"config:3: the kubeconfig is not valid YAML"),
        (f"token: !!int {TOKEN}".encode(), "not a valid kubeconfig"),
        (f"token: *{TOKEN}".encode(), "not a valid kubeconfig"),
        (TOKEN.encode(), "not a valid kubeconfig"),
        (b"\xff\x00\x80", "not a valid kubeconfig"),
        (kubeconfig(user={"token": [TOKEN]}), r"Expected `str`, got `array` - at `\$.users\[0\].user.token`"),
        (kubeconfig() | {"current-context": "deb"}, "has no context 'deb'; did you mean dev"),
        (kubeconfig() | {"current-context": ""}, "no current-context; choose one with --context: dev"),
        (kubeconfig(context={"cluster": "gone"}), "names the cluster 'gone', which is not defined"),
        (kubeconfig(context={"user": "gone"}), "names the user 'gone', which is not defined"),
        *(
            (kubeconfig(cluster={"server": server}), "server must be a URL")
            for server in ("", "ftp://a", "https://a:b", "https://[", "https://a\\b", "https://a..b")
        ),
        (b"", "no cluster is configured"),
    ],
)
def test_a_bad_kubeconfig_names_the_place_and_the_cause_but_no_credential(write, content, message):
    path = write(content)
    with pytest.raises(InputError, match=message) as raised:
        resolve(Cluster(path))
    assert str(path) in str(raised.value)
    assert TOKEN not in str(raised.value)


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(InputError, match=r"cannot read the kubeconfig .*absent: No such file"):
        resolve(Cluster(tmp_path / "absent"))


def test_no_repr_shows_a_credential(write):
    assert TOKEN not in repr(resolve(Cluster(write(kubeconfig()))))


def test_a_damaged_file_is_read_or_refused_clearly(write):
    dice, clean, refused = random.Random(1), yaml.safe_dump(kubeconfig()).encode(), 0
    for _ in range(300):
        at = dice.randrange(len(clean))
        noise = dice.choice([*b"[ ] { : - ' \" &a *a !!bool !!set ? << \x00 \xff @ %".split(), b"\n", b"\t", b""])
        try:
            proxy_for(resolve(Cluster(write(clean[:at] + noise + clean[at + dice.randrange(4) :]))), {})
        except InputError as error:
            refused += 1
            assert TOKEN not in str(error)
    assert 50 < refused < 300


def test_flags_override_the_impersonation_in_the_file(write):
    path = write(kubeconfig(user={"as": "filed", "as-groups": ["a"]}))
    assert resolve(Cluster(path)).user.as_user == "filed"
    user = resolve(Cluster(path, impersonate="flagged", impersonate_groups=("b",))).user
    assert (user.as_user, user.as_groups) == ("flagged", ("b",))
    with pytest.raises(InputError, match="needs a user too"):
        resolve(Cluster(write(kubeconfig()), impersonate_groups=("b",)))


def test_a_pod_uses_its_account_unless_there_is_a_kubeconfig(write, tmp_path, monkeypatch):
    write(b"t", "token")
    write(b"shop\n", "namespace")
    monkeypatch.setattr(config, "POD_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    access = resolve(Cluster())
    assert (access.server, access.namespace) == ("https://[::1]:6443", "shop")
    monkeypatch.setenv("KUBECONFIG", str(write(kubeconfig())))
    assert resolve(Cluster()).server == "https://dev.example"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.corp.example", "", True),
        ("api.corp.example", "other.example, CORP.example", False),
        ("api.corp.example", ".corp.example", False),
        ("api.corp.example", "*.corp.example", False),
        ("corp.example", ".corp.example", True),
        ("notcorp.example", "corp.example", True),
        ("corp.example:6443", "corp.example:6443", False),
        ("corp.example", "corp.example:6443", True),
        ("corp.example", "*", False),
        ("10.1.2.3:6443", "10.0.0.0/8", False),
        ("11.1.2.3", "10.0.0.0/8,fd00::/8", True),
        ("10.1.2.3:6443", "10.1.2.3:6443", False),
        ("[fd00::1]:6443", "fd00::1", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("localhost", "", False),
        ("127.0.0.1", "", False),
    ],
)
def test_no_proxy(write, server, no_proxy, proxied):
    access = resolve(Cluster(write(kubeconfig(cluster={"server": f"https://{server}"}))))
    proxy = proxy_for(access, {"https_proxy": "proxy.example:3128", "NO_PROXY": no_proxy})
    assert (proxy and str(proxy)) == ("http://proxy.example:3128" if proxied else None)


def test_proxy_url_beats_the_environment(write):
    access = resolve(Cluster(write(kubeconfig(cluster={"proxy-url": "socks5://tunnel.example:1080"}))))
    assert proxy_for(access, {"HTTPS_PROXY": "proxy.example", "NO_PROXY": "*"}).host == "tunnel.example"
