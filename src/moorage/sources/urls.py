"""Showing a URL, or what was meant as one, without its credentials."""

import re

# Also a mistyped scheme, and one that was taken for part of a path.
_URL = re.compile(r"(?P<scheme>[^:@?#]*?(?::/+|//))(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_HOST = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+|\[[\w:.]+\])(:\d+)?")
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?<![^/])(?:[^/:]*:.*@|[^/]*@(?=[\w.-]+\.[a-z]+/))", re.DOTALL)
_QUERY = re.compile(r"(\?\w|[?#&;][^?#&;=]*=).*", re.DOTALL)


def public_name(location: object) -> str:
    """The URL without its user, password and query. An ordinary path stays as it is."""
    text = str(location)
    if not (url := _URL.fullmatch(text)):
        return _QUERY.sub("", _LOGIN_WITHOUT_SCHEME.sub("", text))
    if "@" in url["rest"] and not _HOST.fullmatch(url["host"]):  # a password with / ? or # in it
        return f"{url['scheme']}***"
    return _QUERY.sub("", re.split("[?#]", url["scheme"] + url["host"] + url["rest"])[0])


def query_of(url: str) -> str:
    """What `public_name` cuts off the end."""
    query = (parts := _URL.fullmatch(url)) and (re.search(r"\?.*", parts["rest"]) or _QUERY.search(parts["rest"]))
    return query[0] if query else ""


def without_credentials(message: str) -> str:
    """Another program's message, with each URL in it as `public_name` gives it."""
    return re.sub(r"""\b\w+://[^\s"']+""", lambda url: public_name(url[0]), message)
