"""From a `Cluster` to one server, one user and one namespace: a kubeconfig's context, or the pod's own account."""

import binascii
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from moorage.errors import InputError, did_you_mean
from moorage.kube.cluster import Cluster
from moorage.kube.kubeconfig import Endpoint, Kubeconfig, User, load_kubeconfig

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f:.]*:[0-9a-f:.]*(%\w+)?", re.ASCII)  # a name, IPv4 or IPv6


@dataclass(frozen=True, slots=True)
class Access:
    """The settings for reaching one cluster. `place` says where it was configured, for messages."""

    place: str
    server: str
    namespace: str
    endpoint: Endpoint
    user: User
    user_name: str

    def pem(self, field: str, *, data: str, path: str) -> bytes:
        """A certificate or key that the kubeconfig gives inline or by path; empty if it gives neither."""
        try:
            return binascii.a2b_base64(data) if data or not path else Path(path).read_bytes()
        except ValueError:
            raise InputError(f"{self.place}: {field}-data is not base64") from None
        except OSError as error:
            raise InputError(f"{self.place}: cannot read the {field} {path}: {error.strerror}") from None

    def authority(self) -> bytes:
        endpoint = self.endpoint
        return self.pem(
            "certificate-authority", data=endpoint.certificate_authority_data, path=endpoint.certificate_authority
        )


def contexts(cluster: Cluster) -> dict[str, str]:
    """Each context's name and its server's URL, as written."""
    config = load_kubeconfig(cluster.kubeconfig)
    return {name: config.clusters.get(each.cluster, Endpoint()).server for name, each in config.contexts.items()}


def resolve(cluster: Cluster) -> Access:
    """Find the cluster's settings, from local files alone. Raises InputError when they name no usable cluster."""
    config = load_kubeconfig(cluster.kubeconfig)
    if name := cluster.context or config.current_context:
        return _from_context(config, name, cluster)
    if config.contexts:
        known = ", ".join(sorted(config.contexts))
        raise InputError(f"{config.place} has no current-context; choose one with --context: {known}")
    if not cluster.kubeconfig and os.environ.get("KUBERNETES_SERVICE_HOST") and (POD_ACCOUNT / "token").is_file():
        return _from_pod(cluster)
    raise InputError(
        f"no cluster is configured: {config.place} is missing or has no context; "
        "set KUBECONFIG or --kubeconfig, or start a local cluster with `moorage sandbox up`"
    )


def _from_context(config: Kubeconfig, name: str, cluster: Cluster) -> Access:
    if name not in config.contexts:
        hint = did_you_mean(name, config.contexts) or f"; it has {', '.join(sorted(config.contexts)) or 'none'}"
        raise InputError(f"{config.place} has no context {name!r}{hint}")
    context, place = config.contexts[name], f"context {name!r} of {config.place}"
    if context.cluster not in config.clusters:
        raise InputError(f"{place} names the cluster {context.cluster!r}, which is not defined")
    if context.user and context.user not in config.users:
        raise InputError(f"{place} names the user {context.user!r}, which is not defined")
    endpoint, user = config.clusters[context.cluster], config.users.get(context.user, User())
    return Access(
        place=place,
        server=_server_url(endpoint, user, place),
        namespace=context.namespace or "default",
        endpoint=endpoint,
        user=_impersonating(user, cluster),
        user_name=context.user,
    )


def _from_pod(cluster: Cluster) -> Access:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = os.environ.get("POD_NAMESPACE")
    if not namespace and (POD_ACCOUNT / "namespace").is_file():
        namespace = (POD_ACCOUNT / "namespace").read_text().strip()
    return Access(
        place="the pod's service account",
        server=server,
        namespace=namespace or "default",
        endpoint=Endpoint(server=server, certificate_authority=str(POD_ACCOUNT / "ca.crt")),
        user=_impersonating(User(token_file=str(POD_ACCOUNT / "token")), cluster),
        user_name="service-account",
    )


def _server_url(endpoint: Endpoint, user: User, place: str) -> str:
    """The server's URL, with no trailing slash or password. A bare `host:port` means HTTPS if TLS is configured."""
    server = endpoint.server
    if "://" not in server:
        authority = endpoint.certificate_authority or endpoint.certificate_authority_data
        certificate = user.client_certificate or user.client_certificate_data
        server = f"{'https' if authority or certificate or endpoint.insecure_skip_tls_verify else 'http'}://{server}"
    try:
        url = urlsplit(server)
        valid = url.scheme in ("http", "https") and _HOST.fullmatch(url.hostname or "") and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"{place}: the cluster's server must be a URL such as https://host:6443")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"


def _impersonating(user: User, cluster: Cluster) -> User:
    user = replace(
        user,
        as_user=cluster.impersonate or user.as_user,
        as_groups=tuple(cluster.impersonate_groups) or user.as_groups,
    )
    if not user.as_user and (user.as_groups or user.as_uid or user.as_user_extra):
        raise InputError("impersonating a group needs a user too: add --as")
    return user
