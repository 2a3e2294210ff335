"""An Install's logins and SSH keys, and which of them goes with each fetch."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.manifest.definition import blaming
from moorage.operator import references
from moorage.operator.install import Git, Install, Oci, Source
from moorage.sources.fetch import ssh
from moorage.sources.fetch.logins import pull_secret_login
from moorage.sources.fetch.policy import Login, SshKey
from moorage.sources.fetch.remote import Remote, RemoteArtifact, RemoteChart, Repository
from moorage.sources.urls import public_name

DOCKER_CONFIG = ".dockerconfigjson"


@dataclass(frozen=True, repr=False)
class Credentials:
    """Those of the Install's source, and those for the sources that its project names."""

    source: Source
    login: Login | None
    key: SshKey | None
    project_logins: bytes  # as in an image pull Secret, so each names its host
    project_key: SshKey | None

    def login_for(self, wanted: Remote) -> Login | None:
        if isinstance(wanted, Repository) and ssh.is_ssh(wanted.url):
            return None
        if self.login and self._is_beside_source(wanted):
            return self.login
        if self.project_logins and not self.is_source(wanted):
            return pull_secret_login(self.project_logins, wanted.url)
        return None

    def key_for(self, wanted: Remote) -> SshKey | None:
        if not isinstance(wanted, Repository):
            return None
        return self.key if self.is_source(wanted) else self.project_key or self.key

    def is_source(self, wanted: Remote) -> bool:
        return bool(self.source.git and self.source.git.url == wanted.url)

    def _is_beside_source(self, wanted: Remote) -> bool:
        """Whether this is the source itself, or another of its kind on its server."""
        source = self.source
        with suppress(ValueError, IndexError):
            if source.git and isinstance(wanted, Repository):
                return URL(source.git.url).origin() == URL(wanted.url).origin()
            if source.oci and isinstance(wanted, RemoteArtifact):
                return URL(source.oci.url).authority == URL(wanted.url).authority
        return bool(source.chart and isinstance(wanted, RemoteChart) and wanted.repo == source.chart.repo)


async def credentials_of(tenant: Client, install: Install) -> Credentials:
    return Credentials(install.spec.source, *await _of_source(tenant, install), *await _of_project(tenant, install))


async def _of_source(tenant: Client, install: Install) -> tuple[Login | None, SshKey | None]:
    source = install.spec.source
    server = source.git or source.oci or source.chart
    if not (server and (named := server.secret_ref)):
        return None, None
    data = await references.secret(tenant, install, named, "the source's credentials")
    place, login = f"Secret {install.key.namespace}/{named.name}", None
    with blaming(place):
        if password := data.get("password", b"").strip():
            login = Login(data.get("username", b"git").strip(), password)
        elif DOCKER_CONFIG in data and not isinstance(server, Git):
            url = server.url if isinstance(server, Oci) else server.repo
            if not (login := pull_secret_login(data[DOCKER_CONFIG], url)):
                raise InputError(f"{DOCKER_CONFIG} has no login for the host of {public_name(url)}")
        key = _key_in(data)
    if not (login or key):
        raise InputError(f"{place} needs the key password, and may have username; for SSH, identity and known_hosts")
    return login, key


async def _of_project(tenant: Client, install: Install) -> tuple[bytes, SshKey | None]:
    if not (install.spec.project and (named := install.spec.project.secret_ref)):
        return b"", None
    data = await references.secret(tenant, install, named, "the project's credentials")
    with blaming(place := f"Secret {install.key.namespace}/{named.name}"):
        logins, key = data.get(DOCKER_CONFIG, b""), _key_in(data)
    if not (logins or key):
        raise InputError(f"{place} needs the key {DOCKER_CONFIG}, or for SSH identity and known_hosts")
    return logins, key


def _key_in(data: Mapping[str, bytes]) -> SshKey | None:
    return ssh.read_key(data["identity"], data.get("known_hosts", b"")) if "identity" in data else None
