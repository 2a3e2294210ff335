"""The logins that the user has saved with Helm, with Docker and in .netrc. A tenant's policy finds none of them."""

import asyncio
import base64
import netrc
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from moorage.errors import InputError
from moorage.sources.fetch.policy import Login, Policy
from moorage.sources.fetch.remote import ChartRepository, Tls
from moorage.sources.process import started
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

T = TypeVar("T")

IDENTITY_TOKEN = b"<token>"  # Docker's user name for a password that is an OAuth2 refresh token
DOCKER_HUB = "registry-1.docker.io"
_FOLDERS = {"CONFIG": ".config", "CACHE": ".cache"}
if sys.platform == "darwin":
    _FOLDERS = {"CONFIG": "Library/Preferences", "CACHE": "Library/Caches"}


class _Added(msgspec.Struct):
    """A repository as `helm repo add` saves it."""

    name: str
    url: str
    username: str = ""
    password: str = ""
    ca_file: str = msgspec.field(default="", name="caFile")
    cert_file: str = msgspec.field(default="", name="certFile")
    key_file: str = msgspec.field(default="", name="keyFile")
    insecure_skip_tls_verify: bool = False
    pass_credentials_all: bool = False


class _RepositoriesFile(msgspec.Struct):
    repositories: list[_Added] | None = None


class _DockerFile(msgspec.Struct, rename="camel"):
    auths: dict[str, dict[str, str | None]] | None = None
    creds_store: str = ""
    cred_helpers: dict[str, str] = {}


def helm_repositories(policy: Policy) -> dict[str, ChartRepository]:
    """Returns the repositories of `helm repo add`, by name."""
    if not policy.as_user:
        return {}
    found = {}
    path = Path(os.environ.get("HELM_REPOSITORY_CONFIG") or _helm_folder("CONFIG") / "repositories.yaml")
    for each in _settings(path, _RepositoriesFile).repositories or ():
        login = Login(each.username.encode(), each.password.encode()) if each.username and each.password else None
        tls = Tls(each.ca_file, each.cert_file, each.key_file, each.insecure_skip_tls_verify)
        found[each.name] = ChartRepository(each.url, login, tls, each.pass_credentials_all, each.name)
    return found


def repository_with(archive: str, added: Collection[ChartRepository]) -> ChartRepository | None:
    """Returns the added repository that the archive's URL lies below, or whose index in Helm's cache lists it."""
    if above := [each for each in added if archive.startswith(each.url.rstrip("/") + "/")]:
        return max(above, key=lambda each: len(each.url))
    cache = Path(os.environ.get("HELM_REPOSITORY_CACHE") or _helm_folder("CACHE") / "repository")
    for each in added:
        with suppress(OSError):
            if archive.encode() in (cache / f"{each.name}-index.yaml").read_bytes():
                return each
    return None


def netrc_login(host: str, policy: Policy) -> Login | None:
    with suppress(OSError, netrc.NetrcParseError, UnicodeError):
        path = os.environ.get("NETRC") or _in_home(".netrc")
        if policy.as_user and (entry := netrc.netrc(path).authenticators(host)):
            return Login((entry[0] or entry[1]).encode(), entry[2].encode())
    return None


async def registry_login(host: str, policy: Policy) -> Login | None:
    """Returns the login of `helm registry login`, or else that of `docker login`."""
    if not policy.as_user:
        return policy.login
    helm = Path(os.environ.get("HELM_REGISTRY_CONFIG") or _helm_folder("CONFIG") / "registry/config.json")
    docker = Path(os.environ.get("DOCKER_CONFIG") or _in_home(".docker"), "config.json")
    for path in helm, docker:
        settings = _settings(path, _DockerFile)
        for server in _names_of(host):
            helper = settings.cred_helpers.get(server) or settings.creds_store
            try:
                if login := await _ask_helper(helper, server) if helper else _saved_login(settings, server):
                    return login
            except ValueError:  # its message might quote the password
                raise InputError(f"the login for {host} that {path} gives is not valid") from None
    return None


def pull_secret_login(data: bytes, url: str) -> Login | None:
    """Returns the login for the URL's host from the .dockerconfigjson of an image pull Secret."""
    host = public_name(url).partition("://")[2].partition("/")[0]
    try:
        settings = msgspec.json.decode(data, type=_DockerFile)
        return next(filter(None, (_saved_login(settings, server) for server in _names_of(host))), None)
    except ValueError:  # its message might quote the password
        raise InputError(".dockerconfigjson is not valid") from None


def _names_of(host: str) -> tuple[str, ...]:
    """The keys under which a registry's login may be saved."""
    return ("https://index.docker.io/v1/", host) if host in (DOCKER_HUB, "docker.io") else (host,)


def _saved_login(settings: _DockerFile, server: str) -> Login | None:
    saved = settings.auths or {}
    by_host = {key.split("://")[-1].partition("/")[0]: entry for key, entry in saved.items()}  # older keys are URLs
    entry = saved.get(server) or by_host.get(server, {})
    if token := entry.get("identitytoken"):
        return Login(IDENTITY_TOKEN, token.encode())
    username, _, password = base64.b64decode(entry.get("auth") or "").partition(b":")
    login = Login(
        username or (entry.get("username") or "").encode(), password or (entry.get("password") or "").encode()
    )
    return login if login.password else None


async def _ask_helper(helper: str, server: str) -> Login | None:
    program = f"docker-credential-{helper}"
    with started([program, "get"], what=program, env=os.environ, stdin=server.encode()) as child:
        if not await asyncio.to_thread(child.process.wait):
            reply = msgspec.json.decode(child.output(), type=dict[str, str])
            return Login(reply.get("Username", "").encode(), reply["Secret"].encode()) if reply.get("Secret") else None
        if "credentials not found" in (said := child.output().decode(errors="replace").strip() or child.errors()):
            return None
    raise InputError(f"{program} gave no login for {server}: {said[:200]}")


def _settings(path: Path, form: type[T]) -> T:
    """Reads a file of another program's settings, which need not exist."""
    try:
        documents = read_documents(decode(path.read_bytes(), str(path)), str(path))
        return msgspec.convert(documents[0].value if documents else {}, form)
    except (FileNotFoundError, NotADirectoryError):
        return form()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (InputError, ValueError):  # its message might quote a password
        raise InputError(f"cannot read {path}: the file is damaged") from None


def _helm_folder(kind: str) -> Path:
    """Returns Helm's folder of the kind CONFIG or CACHE."""
    usual = os.environ.get(f"XDG_{kind}_HOME") or _in_home(_FOLDERS[kind])
    return Path(os.environ.get(f"HELM_{kind}_HOME") or Path(usual, "helm"))


def _in_home(name: str) -> str:
    return os.path.expanduser(f"~/{name}")  # noqa: PTH111, as Path.home raises for a user who has no home
