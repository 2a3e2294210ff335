"""The real components' users, files and arguments. Most of it is in components.yaml."""

import json
from pathlib import Path
from string import Template

import yaml

from moorage.sandbox import credentials

KUBECONFIG = "kubeconfig"
NODE_KUBECONFIG = "node.kubeconfig"
AUDIT_LOG = "audit.log"
TUNNEL = "tunnel.sock"
PRETENDED = "pretended.log"  # only a permissive sandbox has one

# The sandbox's own users, by kubeconfig. They may do anything, and are not audited.
_USERS = {
    KUBECONFIG: "admin",
    NODE_KUBECONFIG: "simulated-node",
    "controllers.kubeconfig": "system:kube-controller-manager",
    "scheduler.kubeconfig": "system:kube-scheduler",
}


def configure(folder: Path, port: int) -> dict[str, list[str]]:
    """Writes the files that the components read, and returns each one's arguments."""
    credentials.create_authority(folder)
    server = f"https://127.0.0.1:{port}"
    for file, user in _USERS.items():
        credentials.write_kubeconfig(folder / file, server=server, user=user, groups=["system:masters"])
    template = Template(Path(__file__).with_suffix(".yaml").read_text())
    unaudited = json.dumps([*_USERS.values(), "system:apiserver"])
    config = yaml.safe_load(template.substitute(port=port, unaudited=unaudited, tunnel=TUNNEL, audit_log=AUDIT_LOG))
    for file, content in config["files"].items():
        (folder / file).write_text(json.dumps(content))
    return dict(config["arguments"])
