"""A real sshd on loopback, whose one account, git, has the repositories of a folder."""

import ctypes.util
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.operator.server import Server

NOBODY = 65534


def new_key(path, *flags, passphrase=""):
    """Returns a private key, and its public key without the comment."""
    subprocess.run(["ssh-keygen", "-q", "-N", passphrase, "-C", "", "-f", path, *(flags or ["-ted25519"])], check=True)
    return path.read_text(), path.with_suffix(".pub").read_text().strip()


@contextmanager
def sshd():
    """Runs without privileges, and with a passwd file of its own, so that it needs nothing of the machine's."""
    program, accounts = shutil.which("sshd"), ctypes.util.find_library("nss_wrapper")
    if not (program and accounts):
        pytest.skip("needs sshd on PATH, and nss_wrapper: Debian has them as openssh-server and libnss-wrapper")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name, Server(home := Path(name)) as web:
        uid = os.getuid() or NOBODY
        (identity, public), (_, host_key) = new_key(home / "client"), new_key(home / "host")
        (home / "passwd").write_text(f"git:*:{uid}:{uid}::{home}:/bin/sh\n")
        (home / "group").write_text(f"git:*:{uid}:\n")
        (home / ".gitconfig").write_text("[safe]\ndirectory = *\n")
        (authorized := home / "authorized").write_text(f"{public}\n")
        options = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": home / "host", "AuthorizedKeysFile": authorized}
        options |= {"PidFile": "none", "StrictModes": "no", "PasswordAuthentication": "no"}
        for part in "session", "auth":  # newer versions are several programs, which lie elsewhere if only unpacked
            if (path := Path(program).parents[1] / f"lib/openssh/sshd-{part}").exists():
                options[f"Sshd{part.title()}Path"] = path
        if not os.getuid():
            for path in home, home / "host":
                os.chown(path, uid, uid)
        command = [program, "-D", "-e", "-f", os.devnull, *(f"-o{key}={value}" for key, value in options.items())]
        env = {"LD_PRELOAD": accounts, "NSS_WRAPPER_PASSWD": home / "passwd", "NSS_WRAPPER_GROUP": home / "group"}
        with subprocess.Popen(command, env=env, user=uid, stderr=subprocess.PIPE) as server:
            try:
                assert b"listening on" in (line := server.stderr.readline()), line
                threading.Thread(target=server.stderr.read, daemon=True).start()  # or its log fills the pipe
                yield SimpleNamespace(
                    commit=web.commit,
                    folder=home,
                    url=f"ssh://git@127.0.0.1:{port}{home}",
                    port=port,
                    authorized=authorized,
                    login={"identity": identity, "known_hosts": f"[127.0.0.1]:{port} {host_key}\n"},
                )
            finally:
                server.kill()
