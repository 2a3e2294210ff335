"""Exec credential plugins, such as `aws eks get-token`."""

import asyncio
import base64
import os
import subprocess
import sys
from datetime import datetime

import msgspec
import yaml

from moorage.errors import ClusterError
from moorage.kube.config import Access
from moorage.kube.kubeconfig import Loader, Plugin, Section
from moorage.manifest.definition import Json

# Long enough for a login in the browser; a plugin that hangs must not hang a pipeline for good.
TIME_LIMIT = 300.0


class Issued(Section, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Plugin, access: Access) -> Issued:
    """Run the plugin for a credential. As under kubectl, its stderr goes to the user, whom it may ask to log in."""
    who = f"the credential plugin {plugin.command} ({access.place})"
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ClusterError(f"{who} needs a terminal, and there is none")
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=_environment(plugin, access, interactive=interactive),
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except FileNotFoundError:
        raise ClusterError(f"{who} is not installed\n{plugin.install_hint}".strip()) from None
    except OSError as error:
        raise ClusterError(f"{who} cannot be run: {error.strerror}") from None
    try:
        async with asyncio.timeout(TIME_LIMIT):
            output, _ = await process.communicate()
    except TimeoutError:
        raise ClusterError(f"{who} did not finish in {TIME_LIMIT:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise ClusterError(f"{who} failed with exit code {process.returncode}; you may need to log in again")
    return _parse(output, plugin, who)


def _environment(plugin: Plugin, access: Access, *, interactive: bool) -> dict[str, str]:
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        endpoint = access.endpoint
        extensions = {each.name: each.extension for each in endpoint.extensions}
        cluster = {
            "server": endpoint.server,
            "tls-server-name": endpoint.tls_server_name,
            "insecure-skip-tls-verify": endpoint.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(access.authority()).decode(),
            "proxy-url": endpoint.proxy_url,
            "disable-compression": endpoint.disable_compression,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in cluster.items() if value}
    info = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    return {**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": info.decode()}


def _parse(output: bytes, plugin: Plugin, who: str) -> Issued:
    """Read the plugin's output as kubectl does: JSON, or the first document of YAML."""
    try:
        parsed = msgspec.convert(next(yaml.load_all(output, Loader), None), _Output)
    except msgspec.ValidationError as error:  # msgspec names the field, never the value
        raise ClusterError(f"{who} did not print an ExecCredential: {error}") from None
    except (yaml.YAMLError, ValueError, LookupError):  # the parser's own message may quote the token
        raise ClusterError(f"{who} did not print an ExecCredential: its output is neither JSON nor YAML") from None
    if parsed.api_version != plugin.api_version:
        raise ClusterError(f"{who} printed {parsed.api_version}, but the kubeconfig asks for {plugin.api_version}")
    if not (parsed.status.token or (parsed.status.client_certificate_data and parsed.status.client_key_data)):
        raise ClusterError(f"{who} printed neither a token nor a client certificate with its key")
    return parsed.status
