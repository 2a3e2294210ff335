"""A web server on loopback, for files, redirects and git repositories."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`pages` maps a path to its bytes, to the text of where it redirects, or to a function that answers the request.

    Paths with /hang never answer.
    """

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder, self.url = folder, f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.pages, self.logins, self.asked, self.packs = {}, {}, [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def commit(self, repository, files, *, links=None, submodules=None):
        """Commit these files on main, and return the commit's id. `submodules` maps a path to a URL and a commit."""
        folder = self.folder / repository
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for name, target in (links or {}).items():
            (folder / name).symlink_to(target)
        self.git(repository, "init", "--initial-branch=main")
        for path, (url, commit) in (submodules or {}).items():
            (folder / path).mkdir(parents=True, exist_ok=True)
            self.git(repository, "config", "--file=.gitmodules", f"submodule.{path}.path", path)
            self.git(repository, "config", "--file=.gitmodules", f"submodule.{path}.url", url)
            self.git(repository, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self.git(repository, "add", "--all")
        self.git(repository, "commit", "--message=change")
        return self.git(repository, "rev-parse", "HEAD").decode().strip()

    def git(self, repository, *arguments, data=b""):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_PROTOCOL": "version=2"}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        folder = self.folder / repository
        return subprocess.run(command, cwd=folder, env=env, input=data, capture_output=True, check=True).stdout


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.asked.append(path)
        repository = path[1:].removesuffix("/info/refs").removesuffix("/git-upload-pack")
        page = server.pages.get(path)
        if "/hang" in path:
            server.closing.wait()
        elif callable(page):
            page(self)
        elif isinstance(page, str):
            self.answer(302, Location=page)
        elif page is not None:
            self.answer(200, page)
        elif not (server.folder / repository / ".git").is_dir():
            self.answer(404)
        elif server.logins.get(repository) != self.headers["Authorization"]:
            self.answer(401, **{"WWW-Authenticate": 'Basic realm="git"'})
        else:
            data = self.rfile.read(int(self.headers["Content-Length"] or 0))
            server.packs += [repository] * (b"command=fetch" in data)
            flags, what = ([], "result") if data else (["--advertise-refs"], "advertisement")
            reply = server.git(repository, "upload-pack", "--stateless-rpc", *flags, ".", data=data)
            self.answer(200, reply, **{"Content-Type": f"application/x-git-upload-pack-{what}"})

    def do_POST(self):
        self.do_GET()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
