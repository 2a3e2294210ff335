"""Files from http(s) URLs. Every request and every redirect passes the policy."""

import asyncio
import gzip
import io
import math
import os
import random
import re
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

import aiohttp
from yarl import URL

from moorage.errors import InputError
from moorage.kube.proxy import proxy_from_environment
from moorage.sources.fetch.allowlist import allowed
from moorage.sources.fetch.logins import netrc_login
from moorage.sources.fetch.policy import Login, Policy
from moorage.sources.fetch.remote import Tls
from moorage.sources.limits import too_large
from moorage.sources.urls import public_name
from moorage.version import __version__

_HEADERS = {"User-Agent": f"moorage/{__version__}", "Accept-Encoding": "gzip"}
_UNESCAPED = re.compile(r'[^!-~]|["<>\\^`{|}]|%(?![0-9A-Fa-f]{2})')
_PAUSES = (1.0, 2.0, 4.0, 8.0)  # after each 429 that does not say how long to wait


class UnauthorizedError(InputError):
    """The server wants a login, or another one."""

    challenge = address = ""


class SocksProxyError(aiohttp.ClientError):
    """The proxy cannot be reached, or refuses the connection."""


class Answer(NamedTuple):
    data: bytes
    headers: Mapping[str, str]


async def download(
    address: str,
    policy: Policy,
    *,
    tls: Tls | None = None,
    authorization: str | None = None,
    use_netrc: bool = False,
    accept: str = "*/*",
    form: Mapping[str, str] | None = None,
) -> Answer:
    """Gets the URL, or posts `form` to it. Credentials go to the URL's own server, and to no other."""
    name, url = public_name(address), checked_url(address, policy)
    deadline = asyncio.get_running_loop().time() + policy.download_seconds
    try:
        async with asyncio.timeout_at(deadline):
            for _ in range(policy.redirects + 1):
                if url.raw_user or url.raw_password:
                    login = Login(unquote_to_bytes(url.raw_user or ""), unquote_to_bytes(url.raw_password or ""))
                    authorization, url = login.basic, url.with_user(None)
                headers = _HEADERS | {"Accept": accept}
                if authorization:
                    headers["Authorization"] = authorization
                elif use_netrc and (saved := netrc_login(url.host or "", policy)):
                    headers["Authorization"] = saved.basic
                context = await asyncio.to_thread(_tls_context, tls or Tls()) if url.scheme == "https" else True
                method = "POST" if form else "GET"
                async with _request(method, url, deadline, data=form, headers=headers, ssl=context) as response:
                    if response.status not in (301, 302, 303, 307, 308):
                        return Answer(await _body(response, name, policy.file_bytes), response.headers)
                target = checked_url(urljoin(str(url), response.headers.get("Location", "")), policy)
                if not is_same_server(url, target):
                    authorization = form = None
                url = target
    except TimeoutError:
        raise InputError(f"cannot download {name} within the limit of {policy.download_seconds:g} s") from None
    except (aiohttp.ClientError, ValueError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"cannot download {name}: {_cause(error)}") from None
    raise InputError(f"cannot download {name}: more than {policy.redirects} redirects")


def checked_url(address: str, policy: Policy) -> URL:
    """Returns the URL if the policy allows it. Its escapes stay as they were written, as a signature may cover them."""
    if policy.allow_urls is not None:
        allowed(address, policy.allow_urls, flag="--allow-url")
    with suppress(ValueError, IndexError):
        url, written = URL(address), urlsplit(_UNESCAPED.sub(lambda found: quote(found[0], safe=""), address))
        if url.scheme in ("http", "https") and url.host and url.port:
            path = written.path if unquote(written.path) == url.path else url.raw_path  # without dot segments
            return URL.build(
                scheme=url.scheme, authority=url.raw_authority, path=path, query_string=written.query, encoded=True
            )
    # No part of the address is known to be safe to print.
    raise InputError("a source's URL is not valid; percent-encode special characters in its password")


def is_same_server(url: URL, target: URL) -> bool:
    """Whether the target has the URL's origin, or is the same host with TLS added."""
    here, there = ((each.scheme, each.host, each.port) for each in (url, target))
    return here == there or (here, there) == (("http", url.host, 80), ("https", url.host, 443))


@asynccontextmanager
async def _request(method: str, url: URL, deadline: float, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
    """Makes the request, and repeats it after a 429 if the wait for that ends before the deadline."""
    pauses = list(_PAUSES)
    while True:
        async with (
            session_for(url) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            pause = _retry_after(response.headers, pauses.pop(0)) if response.status == 429 and pauses else math.inf
            if asyncio.get_running_loop().time() + pause >= deadline:
                yield response
                return
        await asyncio.sleep(pause)


def _retry_after(headers: Mapping[str, str], default: float) -> float:
    if (text := headers.get("Retry-After", "")).isdecimal():
        return float(text)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return default * random.uniform(0.5, 1)  # so that parallel downloads don't all come back at once


@asynccontextmanager
async def session_for(url: URL) -> AsyncIterator[aiohttp.ClientSession]:
    """Opens a session that reaches the URL through the proxy that the environment names for it, if any."""
    proxy = proxy_from_environment(url, os.environ)
    if not (proxy and proxy.scheme.startswith("socks")):
        async with aiohttp.ClientSession(proxy=proxy, auto_decompress=False) as session:
            yield session
        return
    import aiohttp_socks as socks  # few need it, and it is slow to import

    connector = socks.ProxyConnector.from_url(str(proxy.with_scheme("socks5").with_port(proxy.port or 1080)), rdns=True)
    try:
        async with aiohttp.ClientSession(connector=connector, auto_decompress=False) as session:
            yield session
    except (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError):
        raise SocksProxyError from None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    return _usual_context(ssl.get_default_verify_paths()) if tls == Tls() else _new_context(tls)


@cache
def _usual_context(_paths: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Loads the system's authorities once, since that takes longer than most downloads."""
    return _new_context(Tls())


def _new_context(tls: Tls) -> ssl.SSLContext:
    # From Python 3.13 create_default_context is strict, and refuses private authorities that Helm accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the authority may be an intermediate
    if tls.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        if tls.ca_file:
            context.load_verify_locations(tls.ca_file)
        else:
            context.load_default_certs()
    except OSError:
        raise InputError(f"the caFile {Path(tls.ca_file).name} is missing, or holds no certificate") from None
    try:
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file or None, password="")
    except OSError:
        raise InputError(f"cannot use the client certificate {tls.cert_file} with the key {tls.key_file}") from None
    return context


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return error.strerror or str(error)
    if isinstance(error, aiohttp.ClientPayloadError | EOFError | gzip.BadGzipFile | zlib.error):
        return "the answer is cut short or damaged"
    return type(error).__name__  # the other messages repeat the whole URL


async def _body(response: aiohttp.ClientResponse, name: str, max_bytes: int) -> bytes:
    if response.status != 200:
        message = f"cannot download {name}: the server answered {response.status} {response.reason}"
        if response.status != 401:
            raise InputError(message)
        error = UnauthorizedError(message)
        error.challenge, error.address = response.headers.get("WWW-Authenticate", ""), str(response.url)
        raise error
    received = bytearray()
    while len(received) <= max_bytes and (chunk := await response.content.readany()):
        received += chunk
    data = bytes(received)
    if not data and response.content_length is None:
        raise InputError(f"cannot download {name}: the server ended its answer before the first byte")
    if len(data) <= max_bytes and response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
        data = await asyncio.to_thread(_decoded, data, max_bytes)
    if len(data) > max_bytes:
        raise too_large(f"{name}: the input", max_bytes)
    return data


def _decoded(data: bytes, max_bytes: int) -> bytes:
    """Undoes `Content-Encoding: gzip`, except where a server has put that label on a .tgz file as it is stored."""
    plain = gzip.GzipFile(fileobj=io.BytesIO(data)).read(max_bytes + 1)
    return data if plain[257:263] in (b"ustar\0", b"ustar ") else plain
