"""The far end of everything that the API server sends into the cluster: calls to webhooks, and requests for logs.

The API server asks for an address with HTTP CONNECT on a Unix socket. So no Service needs a port on this machine.
"""

import asyncio
import socket
import ssl
from functools import cache, partial

import trustme
from aiohttp import web

from moorage.kube.resources import PODS, SERVICES
from moorage.manifest.definition import dig
from moorage.sandbox.credentials import encoded
from moorage.sandbox.node import kubelet, stages, webhooks
from moorage.sandbox.node.backends import backends
from moorage.sandbox.node.mirror import Mirror, View, place
from moorage.sandbox.node.orders import orders_of
from moorage.sandbox.node.permissive import aggregation

_LARGEST_REVIEW = 1 << 28  # a conversion holds a whole list


class Tunnel:
    def __init__(self, mirror: Mirror, authority: trustme.CA, *, permissive: bool) -> None:
        self._mirror, self._view = mirror, View(mirror)
        self._authority = authority
        self._permissive = permissive
        self._tls = cache(self._make_tls)

    async def serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        app.router.add_post("/{path:.*}", self._review)
        if self._permissive:
            app.router.add_get("/{path:.*}", partial(aggregation.discovery, self._view, self._answers))
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        assert runner.server
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                connections.create_task(self._connect(connection, runner.server))

    async def _connect(self, connection: socket.socket, server: web.Server) -> None:
        loop, host = asyncio.get_running_loop(), None
        try:
            _, address, *_ = (await loop.sock_recv(connection, 4096)).decode().split()
            if host := self._host_at(address):
                await loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n\r\n")
                await loop.connect_accepted_socket(server, connection, ssl=self._tls(host))
                return
            await loop.sock_sendall(connection, b"HTTP/1.1 503 connection refused\r\nContent-Length: 0\r\n\r\n")
        except (OSError, ValueError):
            pass  # the API server gave up, as it does until it trusts our certificate
        connection.close()
        if host:
            await webhooks.reload_trusting(self._mirror, host, encoded(self._authority.cert_pem.bytes()))

    def _host_at(self, address: str) -> str | None:
        """The name of whatever answers at this address, if anything does."""
        if address == f"127.0.0.1:{kubelet.PORT}":
            return "localhost"
        ip = address.rpartition(":")[0]
        for service in self._mirror.everywhere(SERVICES):
            if dig(service, "spec", "clusterIP") == ip and self._answers(*place(service)):
                namespace, name = place(service)
                return f"{name}.{namespace}.svc"
        return None

    def _answers(self, namespace: str, service: str) -> bool:
        return any(
            self._mirror.age(pod, kubelet.READY_CLOCK) >= orders_of(pod).webhook_after
            for pod in backends(self._view, namespace, service)
        )

    def _make_tls(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    async def _review(self, request: web.Request) -> web.Response:
        service, namespace, *_ = request.host.split(".")
        if not self._answers(namespace, service):  # the connection has outlived the pods
            raise web.HTTPServiceUnavailable(text="connection refused")
        return web.json_response(webhooks.answer(request.path, await request.json()))

    async def _logs(self, request: web.Request) -> web.Response:
        namespace, name, container = (request.match_info[part] for part in ("namespace", "pod", "container"))
        pod = self._view.get(PODS, namespace, name)
        if not pod or pod["status"]["phase"] == "Pending":
            raise web.HTTPBadRequest(text=f'container "{container}" in pod "{name}" is waiting to start')
        if request.query.get("previous") == "true" and not (stages.restarts_of(pod) or orders_of(pod).crashes):
            raise web.HTTPBadRequest(text=f'previous terminated container "{container}" in pod "{name}" not found')
        lines = kubelet.log_of(pod, container)
        skipped = max(0, len(lines) - int(request.query.get("tailLines", len(lines))))
        return web.Response(text="".join(f"{line}\n" for line in lines[skipped:]))
