import json
import sys
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import pytest

from moorage.cli.app import run


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command line in this process, which spares a second of start-up. `objects` are written to app.yaml."""

    def call(words, *objects):
        if objects:
            Path("app.yaml").write_text("".join(f"---\n{json.dumps(each)}\n" for each in objects))
        monkeypatch.setattr(sys, "argv", ["moorage", *words.split()])
        with pytest.raises(SystemExit) as ending:
            run()
        return Ran(ending.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def project(sandbox, monkeypatch):
    """A moorage.yaml for the release shop, made of app.yaml, in a namespace that is yet to be created."""
    namespace = f"cli-{uuid4().hex[:8]}"
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    Path("moorage.yaml").write_text(f"name: shop\nnamespace: {namespace}\nsources: [app.yaml]\n")
    return namespace
