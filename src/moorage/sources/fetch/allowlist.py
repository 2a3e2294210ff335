"""Which URLs the operator may fetch for a tenant."""

import re
from collections.abc import Iterable
from itertools import filterfalse
from urllib.parse import unquote

from yarl import URL

from moorage.errors import InputError
from moorage.sources.fetch import ssh
from moorage.sources.urls import public_name


class NotAllowedError(InputError):
    """No allow-list entry covers the URL, or none could."""


def parse_prefix(text: str) -> list[URL]:
    """Reads an allow-list's entry: a host, which means https://HOST/; a URL; or a registry, with TLS or without."""
    if text.startswith("oci://"):
        return [url for scheme in ("https", "http") for url in parse_prefix(scheme + text.removeprefix("oci"))]
    url = _parse(text if "://" in text else f"https://{text}")
    if url.query_string or "*" in text:
        advice = "give a host or a URL's start, with no wildcard or query"
        raise InputError(f"{public_name(url)} cannot be allowed: {advice}")
    return [url]


def allowed(text: str, prefixes: Iterable[str], *, flag: str) -> URL:
    """Returns the URL in the form that was checked, or refuses it. Paths match by whole segments."""
    url = _parse(text)
    for start in (_parts(each) for prefix in prefixes for each in parse_prefix(prefix)):
        if _parts(url)[: len(start)] == start:
            return url
    raise _not_allowed(url, flag)


def parse_git_prefix(text: str) -> ssh.SshUrl | list[URL]:
    """Reads an entry of --allow-git. It allows SSH only if it is written as an SSH URL."""
    return _parse_ssh(text) if ssh.is_ssh(text) else parse_prefix(text)


def allowed_repository(text: str, prefixes: Iterable[str]) -> str:
    """Like `allowed`, for a git URL. One for SSH gets the user git if it has none, or ssh would send the operator's."""
    if not ssh.is_ssh(text):
        return str(allowed(text, filterfalse(ssh.is_ssh, prefixes), flag="--allow-git"))
    url = _parse_ssh(text)
    for start in map(_parse_ssh, filter(ssh.is_ssh, prefixes)):
        is_on_server = (start.host, start.port) == (url.host, url.port) and start.user in ("", url.user or "git")
        if is_on_server and url.segments[: len(start.segments)] == start.segments:
            return text if url.user else text.replace("://", "://git@", 1)
    port = "" if url.port == ssh.PORT else f":{url.port}"
    raise _not_allowed(text, f"--allow-git ssh://{url.host}{port}/{'/'.join(url.segments)}")


def _not_allowed(url: object, flag: str) -> NotAllowedError:
    return NotAllowedError(f"{public_name(url)} is not allowed; whoever runs the operator can allow it with {flag}")


def _parse_ssh(text: str) -> ssh.SshUrl:
    if not (url := ssh.parse_url(text)):  # no part of it is known to be safe to print
        raise NotAllowedError(
            "the SSH URL is not valid: write ssh://user@host:port/path or user@host:path, "
            "with no password, no '..' and no special characters"
        )
    return url


def _parse(text: str) -> URL:
    try:
        url = URL(text).with_fragment(None)
        is_valid = url.scheme in ("http", "https") and url.host and url.port and not re.search(r"[\s\\]", text)
    except (ValueError, IndexError):
        is_valid = False
    if not is_valid or not text.isprintable():  # no part of it is known to be safe to print
        raise NotAllowedError("the URL is not a valid http or https one")
    if "@" in url.raw_authority:
        raise NotAllowedError("a URL may not hold a user or a password")
    # Plain dot segments are resolved by now. A server might still find one behind an escape or before a semicolon.
    if re.search(r"(^|[/\\])\.\.($|[/\\;])", unquote(unquote(url.raw_path))):
        raise InputError(f"{public_name(url)} hides a '..' in its path")
    return url


def _parts(url: URL) -> tuple[object, ...]:
    return url.scheme, url.raw_host, url.port, *url.raw_path.rstrip("/").split("/")
