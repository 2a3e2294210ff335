import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import cli
from tests.sources.conftest import own_logins, web

__all__ = ["cli", "own_logins", "web"]


class Checkout:
    """A git repository. A file is given as its text, as one document, or as a list of them; None removes it."""

    def __init__(self, top):
        self.top = top
        top.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        return subprocess.check_output(["git", *map(str, arguments)], cwd=self.top, text=True).strip()

    def write(self, files):
        for name, content in files.items():
            (path := Path(self.top, name)).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, str):
                path.write_text(content)
            else:
                path.write_text("\n---\n".join(map(json.dumps, content if isinstance(content, list) else [content])))

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """An empty repository as the working directory, for a user with no settings for git and no cluster."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (settings := tmp_path / "gitconfig").write_text(
        '[user]\nname = test\nemail = test@example.com\n[protocol "file"]\nallow = always\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    checkout = Checkout(tmp_path / "checkout")
    monkeypatch.chdir(checkout.top)
    return checkout


def changed(result):
    """Each object that is not unchanged, as `release: action name`."""
    return {
        f"{release.release}: {each.action} {each.ref.name}"
        for release in result.releases
        for each in release.objects
        if each.action != "unchanged"
    }


def errors(result):
    return {each.release: each.error for each in result.releases if each.error}


def project(**releases):
    """A moorage.yaml. Each release is given as its one source, or as its settings."""
    settings = {name: {"sources": [each]} if isinstance(each, str) else each for name, each in releases.items()}
    return {"releases": [{"name": name, "namespace": "shop", **each} for name, each in settings.items()]}
