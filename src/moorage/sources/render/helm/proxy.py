"""The cluster as a chart is to see it: read with our own access, and with the chart's CRDs already there.

`helm install` creates those CRDs before it renders. A dry run doesn't, and takes no list of APIs from its caller.
"""

import asyncio
import base64
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

from moorage.errors import ClusterError
from moorage.kube import discovery
from moorage.kube.errors import ApiError
from moorage.kube.request import JSON
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Json, Ref, dig
from moorage.sources.limits import MAX_BYTES
from moorage.sources.render.facts import Facts
from moorage.sources.render.helm.rewriting import API_VERSION

T = TypeVar("T")

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CALLS = f"/apis/{API_VERSION}"

Answer = Callable[[bytes], str]


def with_proxy(facts: Facts, on_found: Callable[[Json], object], answer: Answer, work: Callable[[bytes], T]) -> T:
    """Gives `work` a kubeconfig that is good for reading until it returns. `on_found` is told each object read.

    `answer` replies to a rewritten chart's generators, whose questions come as the names of objects.
    """

    async def serve() -> T:
        secret, app = secrets.token_hex(16), web.Application()  # other users of this machine can reach the port
        app.router.add_get(f"/{secret}/{{path:.*}}", partial(_Proxy(facts, on_found, answer).answer, f"/{secret}"))
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, max_line_size=MAX_BYTES)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            return await asyncio.to_thread(work, _kubeconfig(f"http://127.0.0.1:{runner.addresses[0][1]}/{secret}"))
        finally:
            await runner.cleanup()

    return asyncio.run(serve())


def _kubeconfig(server: str) -> bytes:
    """Helm's flags would not do: in a pod, it may ignore them and look up as the operator."""
    return msgspec.json.encode(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "moorage",
            "contexts": [{"name": "moorage", "context": {"cluster": "moorage"}}],
            "clusters": [{"name": "moorage", "cluster": {"server": server}}],
        }
    )


class _Proxy:
    def __init__(self, facts: Facts, on_found: Callable[[Json], object], answer: Answer) -> None:
        assert facts.get
        self._read, self._on_found = facts.get, on_found
        self._answer, self._secrets = answer, facts.secrets
        self._coming, self._absent = list(_resources(facts.crds)), list(_resources(facts.absent_crds))

    async def answer(self, prefix: str, request: web.Request) -> web.Response:
        path = request.rel_url.raw_path.removeprefix(prefix)
        # Helm asks for the newest form of aggregated discovery that it knows, and the forms differ only in name.
        form = request.headers.get("Accept", JSON).split(",")[0] if path in discovery.PATHS else JSON
        try:
            if body := await self._get(path):
                return web.Response(body=body, headers={"Content-Type": form})
            code, reason, message = 404, "NotFound", "not found"
        except (ClusterError, RuntimeError) as error:  # a run that has timed out has closed its client and its loop
            code, reason = (error.status, error.reason) if isinstance(error, ApiError) else (502, "")
            message = str(error)
        status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
        return web.json_response(status | {"message": message}, status=code)

    async def _get(self, path: str) -> bytes | None:
        if path == _CALLS:
            return msgspec.json.encode({"groupVersion": API_VERSION, "resources": [{"name": "calls", "kind": "Call"}]})
        if path.startswith(f"{_CALLS}/calls/"):
            answer = self._answer(base64.b32decode(unquote(path.rpartition("/")[2])))
            return msgspec.json.encode({"apiVersion": API_VERSION, "kind": "Call", "answer": answer})
        if any(path == f"{_CRDS}/{each.plural}.{each.group}" for each in self._absent):
            return None
        if not (coming := [each for each in self._coming if path == f"/apis/{each.api_version}"]):
            reply = await asyncio.wrap_future(self._read(path))
            if path in discovery.PATHS:
                is_changed = path == "/apis" and (self._coming or self._absent)
                return _with_resources(reply, self._coming, self._absent) if is_changed else reply
            found = msgspec.json.decode(reply)
            for each in [found] if dig(found, "metadata", "name") else found.get("items") or ():
                self._on_found(each)
            return self._with_secrets(found) if self._secrets else reply
        try:
            served = msgspec.json.decode(await asyncio.wrap_future(self._read(path)))["resources"]
        except ApiError as error:
            if error.status != 404:
                raise
            served = []
        added = [{"name": each.plural, "kind": each.kind, "namespaced": each.namespaced} for each in coming]
        return msgspec.json.encode({"groupVersion": coming[0].api_version, "resources": served + added})

    def _with_secrets(self, found: Json) -> bytes | None:
        """Shows a chart other Secrets than the cluster has, so that it does not keep what is to be regenerated."""

        def shown(body: Json) -> Json | None:
            ref = Ref.of(body)
            if ref.group_kind != kinds.SECRET or ref[2:] not in self._secrets:
                return body
            return (other := self._secrets[ref.namespace, ref.name]) and body | other

        if dig(found, "metadata", "name"):
            return msgspec.json.encode(body) if (body := shown(found)) else None
        items = {"items": list(filter(None, map(shown, found["items"])))} if found.get("items") else {}
        return msgspec.json.encode(found | items)


def _resources(crds: Sequence[Json]) -> Iterator[discovery.Resource]:
    for crd in crds:
        (group, kind), plural = defined_kind(crd), str(dig(crd, "spec", "names", "plural"))
        for version in served_versions(crd):
            yield discovery.Resource(group, version, kind, plural, dig(crd, "spec", "scope") == "Namespaced")


def _with_resources(
    document: bytes, coming: Sequence[discovery.Resource], absent: Sequence[discovery.Resource]
) -> bytes:
    listed = msgspec.json.decode(document)
    groups = {group["metadata"]["name"]: group for group in listed["items"]}
    for each in absent:
        versions = groups.get(each.group, {}).get("versions", [])
        for served in versions:
            served["resources"] = [other for other in served.get("resources", ()) if other["resource"] != each.plural]
        versions[:] = [served for served in versions if served["resources"]]
    for each in coming:
        versions = groups.setdefault(each.group, {"metadata": {"name": each.group}}).setdefault("versions", [])
        if not (version := next((v for v in versions if v["version"] == each.version), None)):
            versions.append(version := {"version": each.version})
        version.setdefault("resources", []).append(
            {
                "resource": each.plural,
                "scope": "Namespaced" if each.namespaced else "Cluster",
                "responseKind": {"group": each.group, "version": each.version, "kind": each.kind},
            }
        )
    return msgspec.json.encode(listed | {"items": list(groups.values())})
