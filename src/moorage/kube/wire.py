"""One attempt at one request. No exception of aiohttp leaves this module."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from urllib.parse import quote
from weakref import WeakSet

import aiohttp
from yarl import URL

from moorage.errors import InputError
from moorage.kube.config import Access
from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.fence import Fenced, FencedBody, FencedSocket
from moorage.kube.login import Credential, Login
from moorage.kube.proxy import proxy_for
from moorage.kube.refusals import Cause, classify
from moorage.kube.request import Request, without_secrets
from moorage.version import __version__

CONNECT_LIMIT = 10.0
FIRST_REPLY_LIMIT = 20.0  # from a server that has never answered
REPLY_LIMIT = 70.0  # the API server gives up on a request after 60 s, and says so
_MOST_WARNINGS = 1000
_TURNS_TO_CLOSE = 10  # of the event loop, which needs three to close a socket that has ended
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


class Wire:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.warnings: dict[str, str] = {}  # each text, and the object that it was first about
        self.has_answered = False
        self._login = Login(access)
        self._base = str(URL(access.server)).rstrip("/")
        self._proxy = proxy_for(access, os.environ)
        self._server_name = access.endpoint.tls_server_name if access.server.startswith("https:") else ""
        self._headers = _common_headers(access)  # not the session's, which a proxy would be shown too
        self._faults: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, EOFError)
        self._sockets = WeakSet[socket.socket]()
        self._session = self._new_session()

    def _new_session(self) -> aiohttp.ClientSession:
        proxy, no_cookies = self._proxy, aiohttp.DummyCookieJar()
        if proxy is None or proxy.scheme.startswith("http"):
            direct = aiohttp.TCPConnector(limit=0, socket_factory=self._new_socket)
            return aiohttp.ClientSession(connector=direct, proxy=proxy, cookie_jar=no_cookies)
        if self._server_name:
            raise InputError(f"{self.access.place}: tls-server-name is not supported through a SOCKS proxy")
        import aiohttp_socks as socks

        self._faults += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        address = proxy.with_scheme("socks5").with_port(proxy.port or 1080)
        connector = socks.ProxyConnector.from_url(str(address), rdns=True, limit=0)
        return aiohttp.ClientSession(connector=connector, cookie_jar=no_cookies)

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        self._sockets.add(new := FencedSocket(address))
        return new

    async def close(self) -> None:
        """Close every socket now. A cancelled request's would wait for the server to end TLS, and outlive the loop."""
        await self._session.close()
        for each in list(self._sockets):
            with suppress(OSError):  # closed already
                each.shutdown(socket.SHUT_RDWR)
        for _ in range(_TURNS_TO_CLOSE):
            await asyncio.sleep(0)

    async def send(self, request: Request, *, silence: float | None = None) -> bytes:
        """The body of a successful reply. `silence` is how long the server may say nothing."""
        silence = silence or (REPLY_LIMIT if self.has_answered else FIRST_REPLY_LIMIT)
        try:
            async with await self._open(request, silence) as response:
                return await response.read()
        except self._faults as fault:
            if isinstance(fault.__cause__, Fenced):
                raise fault.__cause__ from None
            raise self._unreachable(fault) from None

    async def lines(self, request: Request, *, silence: float) -> AsyncGenerator[bytes]:
        """The whole lines of a streamed reply, of any length."""
        try:
            async with await self._open(request, silence) as response:
                begun: list[bytes] = []
                async for chunk in response.content.iter_any():
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        yield b"".join([*begun, end])
                        begun = []
                    begun.append(rest)
        except self._faults as fault:
            raise self._unreachable(fault) from None

    async def _open(self, request: Request, silence: float) -> aiohttp.ClientResponse:
        credential = await self._login.credential()
        response = await self._send_with(request, credential, silence)
        if response.status == 401:
            await response.read()  # frees the connection, and a webhook may have sent the 401
            renewed = await self._login.renew(credential)
            if (renewed.authorization, renewed.tls) != (credential.authorization, credential.tls):
                response = await self._send_with(request, renewed, silence)
        if response.status < 300:
            return response
        async with response:
            raise await self._refusal(request, response)

    async def _send_with(self, request: Request, credential: Credential, silence: float) -> aiohttp.ClientResponse:
        headers = [*self._headers, ("Accept", request.accept)]
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        if credential.authorization:
            headers.append(("Authorization", credential.authorization))
        data = request.payload()
        response = await self._session.request(
            request.method,
            URL(self._base + request.target(), encoded=True),
            data=FencedBody(data, request.fence) if data and request.fence else data,
            headers=headers,
            ssl=credential.tls or True,
            server_hostname=self._server_name or None,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_LIMIT, sock_read=silence),
            allow_redirects=False,
        )
        self.has_answered = self.has_answered or response.status not in (502, 503, 504)  # those may be a gateway's
        for header in response.headers.getall("Warning", ()):
            self._note_warnings(header, request)
        return response

    def _note_warnings(self, header: str, request: Request) -> None:
        for quoted in _WARNING.findall(header):
            if len(self.warnings) < _MOST_WARNINGS:
                self.warnings.setdefault(re.sub(r"\\(.)", r"\1", quoted), request.subject())

    async def _refusal(self, request: Request, response: aiohttp.ClientResponse) -> ApiError:
        server, place, body = self.access.server, self.access.place, await response.read()
        if response.status < 400:
            message = f"{server} answered {request} with a redirect, which is not followed; check the server in {place}"
            return ApiError(response.status, "Redirect", message)
        cause = classify(ApiError.of_reply(response.status, body, request="")).cause
        if response.status == 401 and cause is not Cause.DENIED:
            unsent = "" if server.startswith("https:") else "; credentials are sent only over https"
            message = f"{server} refused the login of {place}: the credentials are missing, wrong or expired{unsent}"
            return ApiError(401, "Unauthorized", message)
        error = ApiError.of_reply(
            response.status,
            without_secrets(body, request.body),
            request=f"{request.method} {server}{request.path}",
            retry_after=response.headers.get("Retry-After", ""),
        )
        error.known_cause = cause
        return error

    def _unreachable(self, fault: Exception) -> Unreachable:
        route = f" through the proxy {self._proxy.origin()}" if self._proxy else ""
        return Unreachable(f"cannot reach {self.access.server}{route} ({self.access.place}): {_cause(fault)}")


def _common_headers(access: Access) -> list[tuple[str, str]]:
    user = access.user
    headers = [
        ("User-Agent", f"moorage/{__version__}"),
        ("Accept-Encoding", "identity" if access.endpoint.disable_compression else "gzip"),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    for _, value in headers:
        if not value.isprintable():
            raise InputError(f"cannot impersonate {value!r}: it holds a control character")
    return [(name, value) for name, value in headers if value]


def _cause(fault: Exception) -> str:
    """Describe the fault in our own words, because aiohttp's may quote a proxy's password or the request's headers."""
    if isinstance(fault, aiohttp.ClientConnectorCertificateError):
        why = getattr(fault.certificate_error, "verify_message", "verification failed").rstrip(".")
        return f"its certificate is not trusted: {why}; check certificate-authority and tls-server-name"
    if isinstance(fault, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {fault.status} {fault.message}"
    if isinstance(fault, aiohttp.ClientResponseError):
        return "the reply is not HTTP"
    if isinstance(fault, TimeoutError):
        return "it did not answer in time"
    if isinstance(fault, aiohttp.ClientConnectorDNSError):
        return f"the name {fault.host} does not resolve"
    if isinstance(inner := fault.__cause__ or fault, ssl.SSLError):
        return f"TLS failed: {str(inner.reason).lower().replace('_', ' ')}"
    if isinstance(fault, OSError) and fault.errno:
        return os.strerror(fault.errno).lower()
    if type(fault).__module__.startswith("aiohttp_socks"):
        return str(fault)
    return "the connection was closed before the reply was complete"
