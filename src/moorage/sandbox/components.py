"""How each real component is configured. Paths are relative to the sandbox's folder, since a socket's must be short."""

import json
from pathlib import Path

from moorage.sandbox import credentials

KUBECONFIG = "kubeconfig"
NODE_KUBECONFIG = "node.kubeconfig"
AUDIT_LOG = "audit.log"
TUNNEL = "tunnel.sock"

# The sandbox's own users, by kubeconfig. They may do anything, and are not audited.
_USERS = {
    KUBECONFIG: "admin",
    NODE_KUBECONFIG: "simulated-node",
    "controllers.kubeconfig": "system:kube-controller-manager",
    "scheduler.kubeconfig": "system:kube-scheduler",
}

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": [*_USERS.values(), "system:apiserver"]},
        {"level": "None", "nonResourceURLs": ["/readyz"]},
        {"level": "Metadata"},
    ],
}

# Whatever the API server sends to a Service, pod or node goes to the simulated node's socket, and never to a network.
_EGRESS = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": TUNNEL}}}}
    ],
}

# Sockets in the private folder keep other users out. etcd insists on host:port, and takes it for the file's name.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://etcd:0", "unix://etcd:1"

_CONTROLLER = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")


def configure(folder: Path, port: int) -> dict[str, tuple[str, ...]]:
    """Writes the files that the components read, and returns each one's arguments."""
    credentials.create_authority(folder)
    for file, user in _USERS.items():
        credentials.write_kubeconfig(
            folder / file, server=f"https://127.0.0.1:{port}", user=user, groups=["system:masters"]
        )
    (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
    (folder / "egress.json").write_text(json.dumps(_EGRESS))
    return {
        "etcd": (
            "--data-dir=etcd.data",
            "--unsafe-no-fsync",
            "--election-timeout=500",
            # This etcd is too old to be asked for progress, and a watch with no version waits for it on a quiet kind.
            "--experimental-watch-progress-notify-interval=1s",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
        ),
        "kube-apiserver": (
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--secure-port={port}",
            "--permit-port-sharing",  # with the supervisor, which keeps the port reserved across restarts
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.128.0.0/16",
            "--egress-selector-config-file=egress.json",
            "--tls-cert-file=api.pem",
            "--tls-private-key-file=api.pem",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--audit-policy-file=audit.json",
            f"--audit-log-path={AUDIT_LOG}",
            "--audit-log-maxsize=100000",  # megabytes: never rotate
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",  # no controller would lift the taint
        ),
        "kube-controller-manager": (
            *_CONTROLLER,
            "--kubeconfig=controllers.kubeconfig",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=plugins",  # it would create the default, under /usr
            # The node sends no heartbeats and has no metrics; without an autoscaler, tests can play its part.
            "--controllers=*,-node-lifecycle-controller,-horizontal-pod-autoscaler-controller",
        ),
        "kube-scheduler": (*_CONTROLLER, "--kubeconfig=scheduler.kubeconfig"),
    }
