"""Showing a URL, or what was meant as one, without its credentials."""

import re
from urllib.parse import unquote

# Also a mistyped scheme, and one that was taken for part of a path.
_URL = re.compile(r"(?P<scheme>[^:@?#]*?(?::/+|//))(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_HOST = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+|\[[\w:.]+\])(:\d+)?")
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?<![^/])(?:[^/:]*:.*@|[^/]*@(?=[\w.-]+\.[a-z]+/))", re.DOTALL)
_QUERY = re.compile(r"(\?\w|[?#&;][^?#&;=]*=).*", re.DOTALL)
_GIT_HOST = r"\[[^]]*\]|[^/:@]*"
_GIT_URL = re.compile(rf"[\w+]+://(?:.*@)??(?P<host>{_GIT_HOST})(?::\d*)?(?:/(?P<path>.*))?")  # a password may hold /
_SCP = re.compile(rf"(?:[^/]*@)?(?P<host>{_GIT_HOST}):(?P<path>.*)")  # as in git@example.com:acme/shop
# Some hosts spell a repository differently for SSH and for HTTPS: GitHub, GitLab, Azure DevOps and Bitbucket Server.
_HOST_PREFIX = re.compile(r"^(www|ssh|altssh)\.")
_PATH_PARTS = re.compile(r"^(v3|scm)/|(?<=/)_git/")

COMMIT = re.compile("[0-9a-f]{7,40}")  # a git ref that may be a commit, whole or abbreviated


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


def repository_of(url: str) -> str:
    """A git URL as its host and path, which are the same for every way to spell it. No credentials remain."""
    parts = _GIT_URL.fullmatch(url.strip()) or _SCP.fullmatch(url.strip())
    host, path = (parts["host"], parts["path"] or "") if parts else ("", url)
    path = unquote(re.split("[?#]", path)[0]).lower().strip("/").removesuffix(".git").rstrip("/")
    return f"{_HOST_PREFIX.sub('', host.lower())}/{_PATH_PARTS.sub('', path)}"
