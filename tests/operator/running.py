"""Operators as processes under exactly the rights that they print, and tenants who give them work."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import yaml

import moorage
from moorage.engine.observe.installs import INSTALLS
from moorage.kube.client import connect
from moorage.kube.discovery import Resource
from moorage.kube.resources import CONFIG_MAPS, EVENTS, NAMESPACES
from moorage.manifest.definition import dig
from moorage.operator.config import Settings
from moorage.operator.install import Install
from moorage.operator.manifests import manifests
from moorage.sandbox import programs
from tests.builders import config_map, inside, thing
from tests.sandbox.waiting import eventually, gone, observed, until_allowed

RBAC = "rbac.authorization.k8s.io"
BINDINGS = Resource(RBAC, "v1", "RoleBinding", "rolebindings", namespaced=True)
CLUSTER_BINDINGS = Resource(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
SHARD = "example.com/shard"


def tools():
    return programs.fetch("tools", f"kubernetes-client={programs.DEFAULT_VERSION}", "kubernetes-helm", "kustomize")


def text(*objects):
    return moorage.to_yaml(objects)


def at(commit):
    return lambda install: install.is_ready and install.status.commit == commit


class Operator:
    """Serves only the Installs that are labelled with its shard, so that operators can share a sandbox."""

    def __init__(self, sandbox, folder, namespace, shard, **settings):
        self.sandbox, self.folder, self.namespace, self.shard = sandbox, Path(folder), namespace, shard
        self.settings = Settings(namespace=namespace, selector=f"{SHARD}={shard}", **settings)
        self.user = f"system:serviceaccount:{namespace}:{self.settings.name}"
        self.printed = list(manifests(self.settings, image="moorage:test"))
        self.kubeconfig = self.folder / f"{namespace}.kubeconfig"
        self.processes = []

    async def prepare(self, *, without=()):
        """Apply the printed objects, except that the process is ours to start, and get the account's token."""
        async with connect(self.sandbox.cluster) as client:
            discovery = await client.discover()
            for body in self.printed:
                if body["kind"] not in ("Deployment", *without):
                    resource = discovery.find(body["apiVersion"].rpartition("/")[0], body["kind"])
                    await client.apply(resource, body, manager="test")

            async def is_served():
                return (await client.discover()).find(*INSTALLS.group_kind)

            await eventually(is_served)
            await until_allowed(client, self.user, "create", "leases", self.namespace, group="coordination.k8s.io")
        request = [tools() / "kubectl", "create", "token", self.settings.name, "-n", self.namespace]
        token = subprocess.check_output(request, env=self.sandbox.env | {"HOME": str(self.folder)}, text=True).strip()
        config = yaml.safe_load(self.sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        self.kubeconfig.write_text(json.dumps(config))
        return self

    def start(self, **variables):
        deployment = next(body for body in self.printed if body["kind"] == "Deployment")
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        arguments = [re.sub("^(--listen.*)=.*", r"\1=127.0.0.1:0", each) for each in arguments]
        log = self.folder / f"{self.namespace}-{len(self.processes)}.log"
        inherited = {name: value for name, value in self.sandbox.env.items() if not name.lower().endswith("_proxy")}
        env = inherited | {"KUBECONFIG": str(self.kubeconfig), "TMPDIR": str(self.folder), **variables}
        self.processes.append(Process([sys.executable, "-m", "moorage", *arguments], env, log))
        return self.processes[-1]

    def writes(self):
        """All but the Lease's, whether as itself or as a tenant."""
        return [
            call
            for call in self.sandbox.requests(self.user)
            if call["verb"] in ("create", "update", "patch", "delete")
            and "dryRun" not in call["requestURI"]
            and call["objectRef"].get("name") != self.settings.name
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.stop()
        for process in self.processes:
            assert [line for line in process.lines() if "fault" in line] == []


class Process:
    def __init__(self, command, env, log):
        self.log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def lines(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    async def says(self, text):
        return await eventually(lambda: next((line for line in self.lines() if text in line["message"]), None))

    async def get(self, path):
        port = (await self.says("serving probes"))["port"]
        async with aiohttp.ClientSession() as session, session.get(f"http://127.0.0.1:{port}{path}") as response:
            return response.status, await response.text()

    async def metric(self, start):
        _, text = await self.get("/metrics")
        return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(start))

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(30)
        finally:
            self.popen.kill()


class Tenant:
    """A namespace, and the Installs in it."""

    def __init__(self, client, namespace, shard):
        self.client, self.namespace, self.shard = client, namespace, shard

    @classmethod
    async def create(cls, client, namespace, shard):
        await client.create(NAMESPACES, thing("v1", "Namespace", namespace))
        return await cls(client, namespace, shard).grant()

    async def grant(self, account="default", *, namespace=None):
        namespace = namespace or self.namespace
        binding = thing(
            BINDINGS.api_version,
            BINDINGS.kind,
            f"{self.namespace}-{account}",
            namespace=namespace,
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
            subjects=[{"kind": "ServiceAccount", "namespace": self.namespace, "name": account}],
        )
        await self.client.create(BINDINGS, binding)
        user = f"system:serviceaccount:{self.namespace}:{account}"
        await until_allowed(self.client, user, "create", "secrets", namespace)
        return self

    async def revoke(self):
        await self.client.delete(BINDINGS, self.namespace, f"{self.namespace}-default")
        user = f"system:serviceaccount:{self.namespace}:default"
        await until_allowed(self.client, user, "create", "secrets", self.namespace, allowed=False)

    async def source(self, *objects, name="shop"):
        body = thing("v1", "ConfigMap", f"{name}-source", data={"all.yaml": moorage.to_yaml(objects)})
        await self.put(CONFIG_MAPS, body)

    async def install(self, *objects, name="shop", **spec):
        if objects:
            await self.source(*objects, name=name)
        spec = {"source": {"configMapRef": {"name": f"{name}-source"}}} | spec
        await self.put(INSTALLS, thing(INSTALLS.api_version, "Install", name, labels={SHARD: self.shard}, spec=spec))

    async def put(self, resource, body):
        return await self.client.apply(resource, inside(self.namespace, body), manager="test")

    async def change(self, name="shop", **spec):
        await self.client.patch(INSTALLS, self.namespace, name, {"spec": spec})

    async def push(self, repository, files, name="shop"):
        """Commits the files, and asks for a sync with the commit as the request."""
        commit = repository(files)
        request = {"metadata": {"annotations": {"moorage.dev/sync-request": commit}}}
        await self.client.patch(INSTALLS, self.namespace, name, request)
        return commit

    async def until(self, holds, name="shop"):
        try:
            async with asyncio.timeout(40):
                found = await observed(self.client, INSTALLS, self.namespace, name, lambda b: holds(Install(b)))
        except TimeoutError:
            raise AssertionError(dig(await self.get(INSTALLS, name), "status")) from None
        return Install(found)

    async def ready(self, name="shop", *, version="1"):
        return await self.until(lambda each: each.is_ready and each.status.version == version, name)

    async def reports(self, reason, name="shop", saying=""):
        """The message of the Ready condition, once it has this reason."""

        def holds(install):
            ready = install.condition("Ready")
            is_current = ready.observed_generation == install.generation
            return is_current and ready.reason == reason and saying in ready.message

        return (await self.until(holds, name)).condition("Ready").message

    async def uninstall(self, name="shop"):
        await self.client.delete(INSTALLS, self.namespace, name)
        await gone(self.client, INSTALLS, self.namespace, name)

    async def get(self, resource, name):
        return await self.client.get(resource, self.namespace, name)

    async def has(self, name, **data):
        await observed(self.client, CONFIG_MAPS, self.namespace, name, lambda body: body.get("data", {}) == data)

    async def operator_catches_up(self):
        """Have it install and repair a second release, whose events come after all earlier ones on the same watches."""
        await self.install(config_map("witness"), name="witness")
        await self.ready("witness")
        await self.client.delete(CONFIG_MAPS, self.namespace, "witness")
        await self.has("witness")

    async def events(self):
        found = await self.client.list(EVENTS, self.namespace, fields="involvedObject.kind=Install")
        return [event["reason"] for event in found]

    async def history(self, name="shop"):
        return await moorage.aio.history(name, cluster=self.client.cluster, namespace=self.namespace)

    def of(self, operator):
        return Tenant(self.client, self.namespace, operator.shard)
