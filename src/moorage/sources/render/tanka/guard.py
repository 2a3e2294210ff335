"""Tanka's context guard: an environment that names its cluster is applied nowhere else."""

import re
from collections.abc import Sequence
from dataclasses import replace

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.kube.config import contexts
from moorage.kube.kubeconfig import load_kubeconfig
from moorage.sources.render.tanka.environment import Environment


def guard(environments: Sequence[Environment], cluster: Cluster | None) -> tuple[Cluster | None, str | None]:
    """Returns the cluster with a context that every environment accepts, and their namespace if they agree on one."""
    namespaces = {each.spec.namespace for each in environments} - {""}
    namespace = namespaces.pop() if len(namespaces) == 1 else None
    guarded = [each for each in environments if each.spec.api_server or each.spec.context_names]
    if cluster is None or not guarded:
        return cluster, namespace
    servers = contexts(cluster)
    if cluster.context:
        servers = {cluster.context: servers.get(cluster.context, "")}
    for index, environment in enumerate(guarded):
        servers = _accepted(environment, servers)
        if not servers:
            wanted = environment.spec.api_server or " or ".join(environment.spec.context_names)
            refusal = (
                f"the context {cluster.context!r} is not" if cluster.context else "no context of the kubeconfig is"
            )
            others = f" and for {guarded[0].name} too" if index else ""
            raise InputError(f"{environment.name} is meant for {wanted}, and {refusal} for that{others}")
    current = load_kubeconfig(cluster.kubeconfig).current_context
    return replace(cluster, context=current if current in servers else next(iter(servers))), namespace


def _accepted(environment: Environment, servers: dict[str, str]) -> dict[str, str]:
    """The contexts that the environment accepts, in its order of preference."""
    spec = environment.spec
    try:
        return {
            context: server
            for pattern in spec.context_names or [".*"]
            for context, server in servers.items()
            if context == pattern or re.fullmatch(pattern, context)
            if not spec.api_server or _plain(server) == _plain(spec.api_server)
        }
    except re.error as error:
        raise InputError(f"{environment.name}: contextNames holds an invalid regular expression: {error}") from None


def _plain(server: str) -> str:
    return re.sub(":443(?=/|$)", "", server.removeprefix("https://")).rstrip("/").lower()
