"""Real Argo CD on loopback: its API server expands ApplicationSets, and its repo server renders Applications.

The application controller is left out, since it listens on every address. Nothing is deployed.
"""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

from moorage.sandbox import Sandbox, programs
from tests.builders import crd, thing

VERSION = "3.4.3"
GROUP = "argoproj.io"
PART_OF = {"app.kubernetes.io/part-of": "argocd"}
ANYTHING = {
    "sourceRepos": ["*"],
    "sourceNamespaces": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
}


class RefusedError(Exception):
    """Argo CD could not read an Application or an ApplicationSet."""


class ArgoCD:
    def __init__(self, sandbox, port):
        self.sandbox, self._port = sandbox, port

    def generate(self, application_set):
        made = self.ask("applicationsets/generate", {"applicationSet": application_set}).get("applications") or []
        return [{"apiVersion": f"{GROUP}/v1alpha1", "kind": "Application", **each} for each in made]

    def manifests(self, application):
        """The objects before the application controller gives them their namespaces. Secrets' values are hidden."""
        name, namespace = application["metadata"]["name"], application["metadata"].get("namespace", "argocd")
        self.ask("applications?validate=false&upsert=true", application)
        answer = self.ask(f"applications/{name}/manifests?appNamespace={namespace}&noCache=true")
        return [json.loads(each) for each in answer.get("manifests") or []]

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"http://127.0.0.1:{self._port}/api/v1/{path}", data, {"Content-Type": "application/json"})
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=200) as answer:
                return json.load(answer)
        except HTTPError as error:
            raise RefusedError(error.read().decode()) from None


def apply(sandbox, *objects):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    kubectl(sandbox, "apply", "--server-side", "--filename=-", stdin=text)


def kubectl(sandbox, *words, stdin=""):
    done = subprocess.run(["kubectl", *words], input=stdin, env=sandbox.env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def settings_map(data):
    return thing("v1", "ConfigMap", "argocd-cm", namespace="argocd", labels=PART_OF, data=data)


@contextmanager
def running(home, inputs):
    """Starts Argo CD with these objects, which are argocd-cm and any cluster Secrets. It needs the `tools` on PATH."""
    folder = programs.fetch(f"argocd-{VERSION}", f"argocd-cli={VERSION}", "redis-server")
    with Sandbox(controllers=False) as sandbox, ExitStack() as stack:
        _prepare(sandbox, inputs)
        kubeconfig = json.loads(sandbox.kubeconfig.read_text())
        kubeconfig["contexts"][0]["context"]["namespace"] = "argocd"
        (home / "kubeconfig").write_text(json.dumps(kubeconfig))
        env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(home / "kubeconfig")}
        env |= {"ARGOCD_FAKE_IN_CLUSTER": "true", "ARGOCD_GPG_ENABLED": "false"}
        for name in "HOME", "TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH":
            env[name] = str(home)
        redis, repos, api, *metrics = _free_ports(5)
        common = f"--address 127.0.0.1 --metrics-address 127.0.0.1 --redis 127.0.0.1:{redis}"
        commands = {
            "redis": f"redis-server --bind 127.0.0.1 --port {redis} --appendonly no",
            "argocd-repo-server": f"argocd {common} --port {repos} --metrics-port {metrics[0]}",
            "argocd-server": f"argocd {common} --port {api} --metrics-port {metrics[1]} --insecure --disable-auth "
            f"--repo-server 127.0.0.1:{repos} --dex-server 127.0.0.1:{repos} --application-namespaces team",
        }
        processes = []
        for name, command in commands.items():
            program, *words = command.split()
            log = stack.enter_context((home / f"{name}.log").open("w"))
            own = env | {"ARGOCD_BINARY_NAME": name}
            processes.append(subprocess.Popen([folder / program, *words], env=own, cwd=home, stdout=log, stderr=log))
            stack.callback(processes[-1].wait)
            stack.callback(processes[-1].kill)
        argo = ArgoCD(sandbox, api)
        while not _is_up(argo, redis, repos):
            assert all(each.poll() is None for each in processes), f"Argo CD ended; its logs are in {home}"
            time.sleep(0.1)
        yield argo


def _prepare(sandbox, inputs):
    crds = [crd(GROUP, kind=kind, versions=["v1alpha1"]) for kind in ("Application", "ApplicationSet", "AppProject")]
    apply(sandbox, *crds, thing("v1", "Namespace", "argocd"), thing("v1", "Namespace", "team"))
    kubectl(sandbox, "wait", "--for=condition=Established", "crds", "--all")
    keys = {"server.secretkey": "only-for-tests"}
    secret = thing("v1", "Secret", "argocd-secret", namespace="argocd", labels=PART_OF, stringData=keys)
    project = thing(f"{GROUP}/v1alpha1", "AppProject", "default", namespace="argocd", spec=ANYTHING)
    apply(sandbox, secret, project, *inputs)


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _is_up(argo, *ports):
    try:
        for port in ports:
            socket.create_connection(("127.0.0.1", port)).close()
        argo.ask("applications")
    except (URLError, ConnectionError, RefusedError):
        return False
    return True
