"""SSH for a confined git: which URLs it takes, and an ssh that has one key, one list of hosts and no other setting."""

import base64
import os
import re
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from moorage.errors import InputError
from moorage.sources.fetch.policy import SshKey
from moorage.sources.process import scratch_folder
from moorage.sources.yaml.reader import decode

PORT = 22

# No part can begin with a dash, or hold a character that ssh or a shell would act on.
_USER = r"(?P<user>\w[\w.-]*)@"
_HOST = r"(?P<host>\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_PATH = r"(?P<path>(?!/*-)([\w.~+/-]|%20)*)"
_URL = re.compile(rf"ssh://({_USER})?{_HOST}(:(?P<port>\d{{1,5}}))?(?=/|$){_PATH}", re.ASCII)
_SCP = re.compile(rf"{_USER}{_HOST}(:|$){_PATH}", re.ASCII)
_MEANT_AS_SSH = re.compile(r"ssh://|[^/:]*@")

_PRIVATE_KEY = re.compile(r"-----BEGIN (?P<kind>[A-Z ]*PRIVATE KEY)-----(?P<body>.*?)-----END (?P=kind)-----", re.S)
_UNENCRYPTED = b"openssh-key-v1\0\0\0\0\4none"
_OPTIONS = {
    "BatchMode": "yes",
    "GlobalKnownHostsFile": "/dev/null",
    "IdentitiesOnly": "yes",
    "IdentityAgent": "none",
    "LogLevel": "ERROR",
    "PreferredAuthentications": "publickey",
    "StrictHostKeyChecking": "yes",
    "UpdateHostKeys": "no",
}
_REFUSALS = {
    r"No \S+ host key is known for (\S+)": "known_hosts has no key for {}",
    r"Host key for (\S+) has changed": "the host key of {} is not the one in known_hosts",
    r"Host key verification failed": "the server's host key does not pass known_hosts",
    r"Load key ": "identity is damaged, or is a kind of key that ssh cannot use",
    r"Permission denied \(": "the server does not accept the key in identity",
}


class SshUrl(NamedTuple):
    user: str  # empty if the URL has none
    host: str
    port: int
    segments: list[str]  # of the path


def is_ssh(url: str) -> bool:
    """Whether the URL is meant as `ssh://user@host:port/path` or `user@host:path`. It need not be valid."""
    return _MEANT_AS_SSH.match(url) is not None


def parse_url(url: str) -> SshUrl | None:
    parts = _URL.fullmatch(url) or _SCP.fullmatch(url)
    if not parts or ".." in parts["path"].split("/"):
        return None
    port, segments = int(parts.groupdict().get("port") or PORT), list(filter(None, parts["path"].split("/")))
    return SshUrl(parts["user"] or "", parts["host"].lower(), port, segments)


def read_key(identity: bytes, known_hosts: bytes) -> SshKey:
    """Returns the files as ssh needs them. It refuses a key with CRLF, indentation or no final newline."""
    if not (key := _PRIVATE_KEY.search(decode(identity, "identity"))):
        raise InputError("identity must be a whole private key as ssh-keygen writes it, and not a .pub or .ppk file")
    kind, body = key["kind"], "".join(key["body"].split())
    try:
        is_encrypted = "ENCRYPTED" in kind or body.startswith("Proc-Type:")
        content = b"" if is_encrypted else base64.b64decode(body, validate=True)
    except ValueError:
        raise InputError("identity is damaged: the key is not valid base64") from None
    if is_encrypted or (kind.startswith("OPENSSH") and not content.startswith(_UNENCRYPTED)):
        raise InputError("identity has a passphrase; remove that from a copy with `ssh-keygen -p -N '' -f FILE`")
    if not (hosts := decode(known_hosts, "known_hosts").strip().splitlines()):
        raise InputError("known_hosts is missing or empty; `ssh-keyscan HOST` prints the server's keys")
    lines = [f"-----BEGIN {kind}-----", *textwrap.wrap(body, 64), f"-----END {kind}-----"]
    return SshKey("\n".join([*lines, ""]), "\n".join([*hosts, ""]))


@contextmanager
def git_variables(key: SshKey) -> Iterator[dict[str, str]]:
    """Gives the variables with which git uses this key alone. The key's file lasts only as long as the block."""
    if not (program := shutil.which("ssh")):
        raise InputError("a repository over SSH needs ssh, which is not on PATH")
    with scratch_folder(in_memory=True) as folder:
        options = dict(_OPTIONS)
        for option, text in ("IdentityFile", key.identity), ("UserKnownHostsFile", key.known_hosts):
            (file := folder / option).touch(0o600)
            file.write_bytes(text.encode())
            options[option] = f'"{file}"'
        # With -F, ssh reads neither the user's configuration nor the system's.
        command = [program, "-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())]
        variables = {"GIT_SSH_COMMAND": shlex.join(command), "GIT_SSH_VARIANT": "ssh", "GIT_ALLOW_PROTOCOL": "ssh"}
        yield variables | _passwd_entry(folder)


def _passwd_entry(folder: Path) -> dict[str, str]:
    """ssh refuses a user who is not in /etc/passwd, as with a pod's own runAsUser. nss_wrapper then gives it one."""
    with suppress(KeyError):
        folder.owner()
        return {}
    (file := folder / "passwd").write_text(f"moorage:x:{os.getuid()}:{os.getgid()}::{folder}:/bin/sh\n")
    return {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(file), "NSS_WRAPPER_GROUP": os.devnull}


def refusal_in(said: str) -> str:
    """Returns what ssh's message says is wrong with the key or the known hosts, if anything."""
    for pattern, cause in _REFUSALS.items():
        if found := re.search(pattern, said):
            return cause.format(*found.groups())
    return ""
