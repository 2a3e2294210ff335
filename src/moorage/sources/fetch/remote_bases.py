"""What a URL among a kustomization's resources stands for: a file on the web, or a folder of a git repository."""

import re
from urllib.parse import parse_qs

from moorage.errors import InputError
from moorage.sources.fetch.remote import RemoteFile, Repository
from moorage.sources.urls import public_name

REMOTE = re.compile(r"(git::|\w+://|[\w.-]+@[\w.-]+:|github\.com[/:])", re.IGNORECASE)

_FILE = re.compile(r"https?://[^?]*\.(ya?ml|json)(\?.*)?", re.IGNORECASE)
_HOST = re.compile(r"\w+://[^/]+/|[\w.-]+@[\w.-]+:")
# A repository's path ends after Azure's _git/NAME, at //, after .git, or else after its second step.
_SPLITS = tuple(map(re.compile, (r"(.*?_git/[^/]+)(.*)", r"(.+?)//(.*)", r"(.+?\.git)(/.*|)", r"([^/]+/[^/]+)(.*)")))


def remote_base(text: str) -> tuple[RemoteFile | Repository, str]:
    """Returns the remote source, and the path in it if it is a repository."""
    if _FILE.fullmatch(text):
        return RemoteFile(text), ""
    url, _, query = re.sub(r"(?i)^github\.com[/:]", "https://github.com/", text.removeprefix("git::")).partition("?")
    host = _HOST.match(url)
    if not (host and (parts := next(filter(None, (each.fullmatch(url, host.end()) for each in _SPLITS)), None))):
        raise InputError(f"{public_name(text)} is neither a YAML file nor a folder in a git repository")
    settings = parse_qs(query)
    ref = next(iter(settings.get("ref") or settings.get("version") or ()), None)
    return Repository(host[0] + parts[1], ref), parts[2].strip("/")
