"""Repositories over SSH, from a real sshd."""

import json
import os
import shutil
import stat
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from moorage import InputError
from moorage.operator.config import Settings
from moorage.operator.fetches import Fetches
from moorage.sources.fetch import ssh
from moorage.sources.fetch.allowlist import allowed_repository
from tests.builders import config_map
from tests.operator.reading import Secrets, objects_of, refusal
from tests.operator.sshd import new_key, sshd


@pytest.fixture(scope="module")
def server():
    with sshd() as started:
        for name in "open/app", "shut/app":
            started.commit(name, {"a.yaml": json.dumps(config_map("a", of=name))})
        yield started


@pytest.fixture
def read(server):
    """Reads an Install with this Secret. All of a test's Installs may use one another's fetches."""
    settings = Settings(allow_git=[f"{server.url}/open", "git@127.0.0.1:open"])
    fetches, since = Fetches(settings), time.monotonic()

    async def read(login, url=f"{server.url}/open/app", **spec):
        source = {"git": {"url": url, "secretRef": login and {"name": "key"}}}
        return await objects_of({"source": source, **spec}, Secrets(key=login), settings, fetches, since=since)

    return read


@pytest.mark.parametrize(
    ("prefix", "url", "is_allowed"),
    [
        ("ssh://example.com/acme", "git@example.com:acme/shop.git", True),
        ("ssh://example.com/acme", "ssh://ann@EXAMPLE.com:22/acme/shop", True),
        ("ssh://example.com:2222", "ssh://git@example.com:2222/~ann/My%20Shop", True),
        ("git@example.com:acme", "ssh://example.com/acme/shop", True),
        ("ssh://[::1]:2222/acme/", "ssh://git@[::1]:2222/acme/shop", True),
        ("ssh://example.com/acme", "git@example.com:acme-labs/shop", False),
        ("ssh://example.com/acme", "git@example.com.example.org:acme/shop", False),
        ("ssh://example.com/acme", "ssh://git@example.com:2222/acme/shop", False),
        ("ssh://example.com:2222", "git@example.com:2222/shop", False),
        ("example.com", "git@example.com:acme/shop", False),
        ("example.com:8443", "ssh://git@example.com:8443/acme/shop", False),
        ("https://example.com", "git@example.com:acme/shop", False),
        ("ssh://example.com", "https://example.com/acme/shop", False),
        ("git@example.com:acme", "root@example.com:acme/shop", False),
        ("ssh://example.com/acme", "git@example.com:acme/../other", False),
        ("ssh://example.com/acme", "ssh://git@example.com/acme/%2e%2e/other", False),
        ("ssh://example.com", "ssh://-v@example.com/shop", False),
        ("ssh://example.com", "ssh://-v/shop", False),
        ("ssh://example.com", "git@example.com:-v", False),
        ("ssh://example.com", "git@example.com:shop -v", False),
        ("ssh://example.com", "git@example.com:shop\n", False),
        ("ssh://example.com", "ssh://git@example.com/a@[example.org]/shop", False),
        ("ssh://example.com", "ssh://git:hunter2@example.com/shop", False),
    ],
)
def test_the_allow_list_covers_both_spellings_and_nothing_that_ssh_could_misread(prefix, url, is_allowed):
    if is_allowed:
        assert allowed_repository(url, [prefix]) == url.replace("//example", "//git@example")
    else:
        with pytest.raises(InputError, match=r"not (allowed|valid)") as raised:
            allowed_repository(url, [prefix])
        assert "hunter2" not in str(raised.value)


async def test_a_checkout_is_only_for_those_with_the_key_and_the_host_key(server, read, tmp_path):
    assert await read(server.login) == {"a": {"of": "open/app"}}
    other, public = new_key(tmp_path / "other")
    for change, cause in (
        ({"identity": other}, "does not accept the key in identity; see source.git.secretRef"),
        ({"known_hosts": f"[127.0.0.1]:{server.port} {public}"}, "is not the one in known_hosts"),
        ({"known_hosts": f"example.com {public}"}, f"known_hosts has no key for [127.0.0.1]:{server.port}"),
        ({"known_hosts": "\n"}, "Secret shop/key: known_hosts is missing or empty"),
    ):
        assert cause in await refusal(read(server.login | change))
    for login in None, {"password": "hunter2"}:
        assert "SSH needs a Secret with identity and known_hosts" in await refusal(read(login))
    shut = f"{server.url}/shut/app"
    assert (await refusal(read(server.login, shut))).endswith(f"--allow-git {shut.replace('git@', '')}")


async def test_a_projects_repositories_and_their_submodules_use_the_key(server, read, tmp_path, monkeypatch):
    # The short spelling has no port, so this stands in for a server on port 22.
    (wrapper := tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -p {server.port} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    part = server.commit("open/part", {"b.yaml": json.dumps(config_map("b", of="part"))})
    server.commit("open/whole", {"README": ""}, submodules={"part": ("../part", part)})
    sources = [{"git": "git@127.0.0.1:open/whole"}, {"git": f"{server.url}/open/app".replace("git@", "")}]
    server.commit("open/project", {"moorage.yaml": json.dumps({"releases": [{"name": "one", "sources": sources}]})})
    found = await read(server.login, "git@127.0.0.1:open/project", project={})
    assert found == {"a": {"of": "open/app"}, "b": {"of": "part"}}


async def test_a_project_in_a_config_map_has_its_own_key(server):
    class Objects(Secrets):
        async def get(self, resource, namespace, name):
            found = await super().get(resource, namespace, name)
            return found if resource.kind == "Secret" else found | {"data": self[name]}

    async def read(**project):
        spec = {"source": {"configMapRef": {"name": "file"}}, "project": project}
        return await objects_of(spec, objects, settings, Fetches(settings), since=time.monotonic())

    settings = Settings(allow_git=[server.url])
    file = json.dumps({"releases": [{"name": "one", "sources": [{"git": f"{server.url}/open/app"}]}]})
    objects = Objects(file={"moorage.yaml": file}, key=server.login, plain={"password": "hunter2"})
    assert await read(secretRef={"name": "key"}) == {"a": {"of": "open/app"}}
    assert "known_hosts; see project.secretRef" in await refusal(read())
    assert "Secret shop/plain needs the key .dockerconfigjson" in await refusal(read(secretRef={"name": "plain"}))


async def test_a_key_works_as_it_was_saved_or_the_cause_is_named(server, read, tmp_path):
    clean = ssh.read_key(*(text.encode() for text in server.login.values()))
    for save in (
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: textwrap.indent(text, "  ").replace("\n", " ").encode(),
    ):
        assert ssh.read_key(*map(save, server.login.values())) == clean
    older, public = new_key(tmp_path / "older", "-tecdsa", "-mPEM")
    server.authorized.write_text(f"{server.authorized.read_text()}{public}\n")
    assert await read(server.login | {"identity": older.replace("\n", "\r\n").strip()})
    lines = server.login["identity"].splitlines()
    for identity, cause in (
        (new_key(tmp_path / "a", "-ted25519", "-a1", passphrase="hunter2")[0], "has a passphrase"),
        (new_key(tmp_path / "b", "-tecdsa", "-mPEM", passphrase="hunter2")[0], "has a passphrase"),
        (new_key(tmp_path / "c", "-tecdsa", "-mPKCS8", passphrase="hunter2")[0], "has a passphrase"),
        (public, "not a .pub"),
        ("\\n".join(lines), "is damaged"),
        ("\n".join([*lines[:3], lines[-1]]), "is damaged"),
    ):
        assert cause in await refusal(read(server.login | {"identity": identity}))


def test_ssh_is_given_only_private_files_that_do_not_last(server):
    with ssh.git_variables(ssh.read_key(*(text.encode() for text in server.login.values()))) as variables:
        command = f"{variables['GIT_SSH_COMMAND']} -G 127.0.0.1"
        printed = subprocess.check_output(command, shell=True, text=True, stdin=subprocess.DEVNULL)
        settings = [line.split(maxsplit=1) for line in printed.splitlines()]
        [key], [hosts] = (
            [Path(v) for k, v in settings if k == name] for name in ("identityfile", "userknownhostsfile")
        )
        assert [stat.S_IMODE(each.stat().st_mode) for each in (key, key.parent)] == [0o600, 0o700]
        assert hosts.parent == key.parent
        wanted = {"identityagent": "none", "globalknownhostsfile": os.devnull, "stricthostkeychecking": "true"}
        assert wanted.items() <= dict(settings).items()
        assert "sendenv" not in dict(settings)  # which Debian's /etc/ssh/ssh_config sets
    assert not key.parent.exists()


async def test_a_user_who_is_not_in_passwd_gets_an_entry(server, read, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with ssh.git_variables(ssh.read_key(*(text.encode() for text in server.login.values()))) as variables:
        command = f"{variables['GIT_SSH_COMMAND']} -G 127.0.0.1"
        printed = subprocess.check_output(command, shell=True, text=True, stdin=subprocess.DEVNULL, env=variables)
    assert "user moorage" in printed.splitlines()
    assert await read(server.login) == {"a": {"of": "open/app"}}
