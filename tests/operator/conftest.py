import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from uuid import uuid4

import pytest

from moorage.engine.observe.installs import INSTALLS
from moorage.sandbox import programs
from tests.operator.running import Operator, Tenant, tools
from tests.operator.server import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as started:
        yield started


@pytest.fixture(scope="package")
def operator(sandbox, server, tmp_path_factory):
    """The operator that most tests share. It has two workers, and may fetch what the server has under /open."""
    name, allowed = f"operator-{uuid4().hex[:8]}", (f"{server.url}/open",)
    lists = dict.fromkeys(("allow_urls", "allow_git", "allow_notify"), allowed)
    folder = tmp_path_factory.mktemp("operator")
    with Operator(sandbox, folder, name, name, workers=2, **lists) as shared:
        asyncio.run(shared.prepare())
        shared.start(
            PATH=os.pathsep.join(map(str, [tools(), programs.fetch("sops", "go-sops", "age"), os.environ["PATH"]]))
        )
        yield shared


@pytest.fixture
def new_operator(sandbox, tmp_path):
    """Makes an operator in a namespace of its own, yet to be started."""
    with ExitStack() as stack:

        async def make(*, shard=None, without=(), **settings):
            name = f"operator-{uuid4().hex[:8]}"
            made = stack.enter_context(Operator(sandbox, tmp_path, name, shard or name, **settings))
            return await made.prepare(without=without)

        yield make


@pytest.fixture
async def new_tenant(client, operator):
    """Makes a namespace whose default account may edit it."""
    made = []

    async def make():
        made.append(await Tenant.create(client, f"tenant-{uuid4().hex[:8]}", operator.shard))
        return made[-1]

    yield make
    for each in made:  # out of every shard, so that their retries don't go on during other tests
        for install in await client.list(INSTALLS, each.namespace):
            await client.patch(INSTALLS, each.namespace, install["metadata"]["name"], {"metadata": {"labels": None}})


@pytest.fixture
async def tenant(new_tenant):
    return await new_tenant()


@pytest.fixture
def repository(tenant, server):
    """Commits files to a repository of the tenant's own."""

    def push(files):
        texts = {name: each if isinstance(each, str) else json.dumps(each) for name, each in files.items()}
        return server.commit(push.name, texts)

    push.name = f"open/{tenant.namespace}"
    push.source = {"git": {"url": f"{server.url}/{push.name}"}}
    return push


@pytest.fixture
def cli(tenant, sandbox):
    async def run(*arguments):
        command = [sys.executable, "-m", "moorage", *arguments, "-n", tenant.namespace]
        done = await asyncio.to_thread(subprocess.run, command, env=sandbox.env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run
