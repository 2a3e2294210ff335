"""Which proxy leads to the API server, by Go's rules. Python's differ on CIDR ranges, leading dots and loopback."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from yarl import URL

from moorage.errors import InputError
from moorage.kube.config import Access

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(access: Access, environ: Mapping[str, str]) -> URL | None:
    """The cluster's `proxy-url`, else what HTTPS_PROXY, HTTP_PROXY and NO_PROXY say."""
    if access.endpoint.proxy_url:
        return _parse(access.endpoint.proxy_url, f"{access.place}: proxy-url")
    return proxy_from_environment(URL(access.server), environ)


def proxy_from_environment(server: URL, environ: Mapping[str, str]) -> URL | None:
    variable = f"{server.scheme.upper()}_PROXY"
    proxy, exempt = (environ.get(name) or environ.get(name.lower(), "") for name in (variable, "NO_PROXY"))
    entries = ["127.0.0.0/8", "::1", *(entry.strip() for entry in exempt.lower().split(","))]
    if not proxy or server.host == "localhost" or any(_covers(entry, server) for entry in entries if entry):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", variable)


def _parse(text: str, place: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in _SCHEMES and url.host:
            return url
    except ValueError:
        pass
    raise InputError(f"{place} must be an http, https or socks5 URL")  # not quoted: it may hold a password


def _covers(entry: str, server: URL) -> bool:
    host = server.raw_host or ""
    name = entry.removesuffix(f":{server.port}") if entry.count(":") == 1 or "]:" in entry else entry
    try:
        return ip_address(host) in ip_network(name.strip("[]"), strict=False)
    except ValueError:
        name = name.removeprefix("*")
        return entry == "*" or host == name or host.endswith(name if name.startswith(".") else f".{name}")
