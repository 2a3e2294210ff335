import json
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from moorage.operator.config import Settings
from moorage.operator.fetches import Fetches
from moorage.sources.fetch.policy import Policy
from tests.operator.server import Server
from tests.sources.inputs import PASSWORD, files_in, helm, part

BCRYPTED = "$2b$04$XabntouZL9YjU4Tl6ZLSh.tzOcDAelh1DV6fxCrORDWlIjGtoNCQi"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Writes files, given as path -> text or bytes, below a new working directory."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path

    return write


@pytest.fixture
def web():
    """A server on loopback. `pages` maps a path to bytes, or to a function that writes the whole answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers))
            page = server.pages.get(self.path.partition("?")[0])
            if callable(page):
                page(self)
                return
            self.send_response(404 if page is None else 200)
            self.send_header("Content-Length", str(len(page or b"")))
            self.end_headers()
            self.wfile.write(page or b"")

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.pages, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def own_logins(tmp_path, monkeypatch):
    for kind in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(tmp_path / ".helm" / kind))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / ".docker"))


@pytest.fixture
def publish(tree, web, tools, own_logins):
    """Packs versions of the chart `db` into repository/, and serves that."""

    def publish(*numbers):
        for version in numbers:
            tree(part("work/db", version))
            helm("package", "work/db", "--destination=repository")
        helm("repo", "index", "repository")
        web.pages |= {f"/{path.name}": content for path, content in files_in("repository").items()}

    return publish


@pytest.fixture
def registry(tree, tools, own_logins):
    """Starts a registry that needs a login, pushes `db` 1.0.0 to it, and gives its address."""
    if not (program := shutil.which("docker-registry")):
        pytest.skip("needs docker-registry on PATH: Debian has it as a package")
    processes = []

    def start(tls, *flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        settings = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address, "tls": tls}}
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": "users"}}
        tree({"registry.yaml": json.dumps(settings), "users": f"ann:{BCRYPTED}\n"} | part("work/db"))
        command = [program, "serve", "registry.yaml"]
        processes.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        assert any(b"listening on" in line for line in server.stdout)
        threading.Thread(target=server.stdout.read, daemon=True).start()  # or its log fills the pipe
        helm("registry", "login", address, "--username=ann", f"--password={PASSWORD}", *flags)
        helm("package", "work/db")
        helm("push", "db-1.0.0.tgz", f"oci://{address}/charts", *flags)
        return address

    yield start
    for server in processes:
        server.kill()
        server.wait()
        server.stdout.close()


@pytest.fixture
def cache(tools, tmp_path, monkeypatch):
    """An empty cache of sources. The tools come first, since they are kept under the same variable."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    return tmp_path / ".cache/moorage/sources"


@pytest.fixture
def git(tmp_path_factory, monkeypatch):
    """A git server on loopback, for a user whose git has no settings but those in `git.settings`."""
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "SSH_ASKPASS"]:
        monkeypatch.delenv(name)
    with Server(tmp_path_factory.mktemp("git")) as server:
        server.settings = server.folder / "settings"
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(server.settings))
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
        yield server


@pytest.fixture(params=["user", "tenant"])
def policy(request, git, own_logins):
    """The command line's policy, and then the operator's, which allows what the server `git` has below /open."""
    if request.param == "user":
        return Policy()
    allowed = f"{git.url}/open", f"oci://127.0.0.1:{git.server_port}/open"
    return Fetches(Settings(allow_urls=allowed, allow_git=allowed)).policy
