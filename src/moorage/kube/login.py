"""The user's credential, kept fresh for all requests at once."""

import asyncio
import base64
import math
import ssl
import time
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.errors import InputError, MoorageError
from moorage.kube.config import Access
from moorage.kube.plugin import run_plugin

TOKEN_FILE_AGE = 60.0  # the kubelet rotates a token minutes before it expires
# A result is kept this long, so that a plugin that fails or prints stale tokens is not run for every queued request.
SHORTEST_LIFE = 1.0


@dataclass(frozen=True, slots=True)
class Credential:
    authorization: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    expires: float = math.inf


class Login:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._tls = cache(partial(tls_context, access))  # connections are pooled by context, so an equal one is reused
        self._current = Credential(expires=0)
        self._renewing = asyncio.Lock()
        self._failure: tuple[MoorageError, float] | None = None

    async def credential(self) -> Credential:
        current = self._current
        return current if time.time() < current.expires else await self.renew(current)

    async def renew(self, stale: Credential) -> Credential:
        """A newer credential than `stale`. All callers that held `stale` share one renewal."""
        async with self._renewing:
            if self._current is stale:
                if self._failure and time.monotonic() < self._failure[1]:
                    raise self._failure[0].with_traceback(None)
                try:
                    self._current = await self._obtain()
                except MoorageError as error:
                    self._failure = error, time.monotonic() + SHORTEST_LIFE
                    raise
            return self._current

    async def _obtain(self) -> Credential:
        access, user = self._access, self._access.user
        if not access.server.startswith("https:"):
            return Credential()  # like kubectl, never send a credential in the clear
        certificate = access.pem("client-certificate", data=user.client_certificate_data, path=user.client_certificate)
        key = access.pem("client-key", data=user.client_key_data, path=user.client_key)
        authorization = self._static_authorization()
        expires = time.time() + TOKEN_FILE_AGE if user.token_file else math.inf
        if user.exec and not (authorization or certificate):
            issued = await run_plugin(user.exec, access)
            authorization = self._bearer(issued.token)
            certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
            if issued.expiration_timestamp:
                expires = max(issued.expiration_timestamp.timestamp(), time.time() + SHORTEST_LIFE)
        return Credential(authorization, self._tls(certificate, key), expires)

    def _static_authorization(self) -> str:
        user, place = self._access.user, self._access.place
        if user.token_file:
            try:
                return self._bearer(Path(user.token_file).read_text(errors="replace"))
            except OSError as error:
                if known := self._current.authorization or self._bearer(user.token):
                    return known  # the file may be in mid-rotation
                raise InputError(f"{place}: cannot read the tokenFile {user.token_file}: {error.strerror}") from None
        if user.token:
            return self._bearer(user.token)
        if user.username:
            return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        if provider := user.auth_provider:
            if provider.name != "oidc" or "id-token" not in provider.config:
                raise InputError(f"{place}: the auth-provider {provider.name!r} is not supported; use an exec plugin")
            return self._bearer(provider.config["id-token"])
        return ""

    def _bearer(self, token: str) -> str:
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{self._access.place}: the token holds a line break or another stray character")
        return token and f"Bearer {token}"


def tls_context(access: Access, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
    """TLS settings that trust what kubectl trusts."""
    # Not create_default_context: from Python 3.13 it is strict, and refuses the CAs of older EKS and MicroK8s clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the CA given may be an intermediate
    authority = access.authority()
    if access.endpoint.insecure_skip_tls_verify:
        if authority:
            raise InputError(f"{access.place} has both a certificate-authority and insecure-skip-tls-verify; drop one")
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{access.place}: the certificate-authority holds no PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        _load_client_certificate(context, certificate + b"\n" + key, access.place)
    return context


def _load_client_certificate(context: ssl.SSLContext, pem: bytes, place: str) -> None:
    with TemporaryDirectory() as folder:  # the ssl module reads keys only from files; the folder is private
        path = Path(folder, "client.pem")
        path.write_bytes(pem)
        try:
            context.load_cert_chain(path, password="")  # with no password given, OpenSSL would prompt for one
        except ssl.SSLError:
            raise InputError(
                f"{place}: the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
