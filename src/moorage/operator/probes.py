"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.errors import InputError
from moorage.operator.controller import Controller
from moorage.operator.logs import log


@asynccontextmanager
async def serving(controller: Controller, address: str) -> AsyncIterator[None]:
    """`address` is HOST:PORT. No host stands for every interface, and port 0 for any free one."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"cannot listen on {address!r}: write HOST:PORT, such as 127.0.0.1:8080")

    async def healthz(_: web.Request) -> web.Response:
        return _answer(controller.trouble)

    async def readyz(_: web.Request) -> web.Response:
        return _answer(controller.trouble or ("" if controller.has_listed else "the Installs are not listed yet"))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        log("serving probes and metrics", port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()


def _answer(trouble: str) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")
