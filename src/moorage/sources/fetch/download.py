"""Files from http(s) URLs, within limits on size and time."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.urls import public_name


class UnauthorizedError(InputError):
    """The server wants a login, or another one."""

    challenge = ""


async def download(
    address: str,
    *,
    max_bytes: int,
    redirects: int = 10,
    allowed: Callable[[str], URL] | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: str | Path | None = None,
) -> bytes:
    """`allowed` is for a tenant's URL. It vets each redirect too, and this process's .netrc is then not lent.

    `headers` go to the address's own origin alone.
    """
    name, vet = public_name(address), allowed or _parsed
    url = first = vet(address)
    tls = _trusting(ca_file) if ca_file else True
    try:
        async with aiohttp.ClientSession(trust_env=not allowed) as session:
            for _ in range(redirects + 1):
                proxy, sent = proxy_for(url) if allowed else None, headers if url.origin() == first.origin() else None
                async with session.get(url, allow_redirects=False, proxy=proxy, headers=sent, ssl=tls) as response:
                    if response.status not in (301, 302, 303, 307, 308):
                        return await _body(response, name, max_bytes)
                    url = vet(_redirected(url, response.headers.get("Location", "")))
    except aiohttp.ClientConnectorError as error:
        raise InputError(f"cannot download {name}: {error.strerror or error}") from None
    except (aiohttp.ClientError, ValueError) as error:  # these messages repeat the whole URL
        raise InputError(f"cannot download {name}: {type(error).__name__}") from None
    raise InputError(f"cannot download {name}: more than {redirects} redirects")


def proxy_for(url: URL) -> str | None:
    return None if proxy_bypass(url.raw_host or "") else getproxies().get(url.scheme)


def _trusting(ca_file: str | Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise InputError(f"the caFile {Path(ca_file).name} is missing, or holds no certificate") from None


def _parsed(address: str) -> URL:
    with suppress(ValueError, IndexError):
        if (url := URL(address)).host and url.port:
            return url
    # No part of it is known to be safe to print.
    raise InputError("a source's URL is not valid; percent-encode special characters in its password")


def _redirected(url: URL, location: str) -> str:
    """Credentials follow a redirect within their own origin only."""
    target = url.join(URL(location))
    if target.origin() == url.origin() and not (target.user or target.password):
        target = target.with_user(url.user).with_password(url.password)
    return str(target)


async def _body(response: aiohttp.ClientResponse, name: str, max_bytes: int) -> bytes:
    if response.status != 200:
        message = f"cannot download {name}: the server answered {response.status} {response.reason}"
        if response.status != 401:
            raise InputError(message)
        error = UnauthorizedError(message)
        error.challenge = response.headers.get("WWW-Authenticate", "")
        raise error
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > max_bytes:
            raise limits.too_large(f"{name}: the input", max_bytes)
    return bytes(data)
