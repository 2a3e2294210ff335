"""The operator as a process: signals, probes, the election, and an orderly end."""

import asyncio
import gc
import signal
from asyncio.sslproto import SSLProtocol
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.errors import ClusterError, InputError
from moorage.kube.client import connect
from moorage.kube.config import resolve
from moorage.operator.config import Address, Settings
from moorage.operator.context import Context
from moorage.operator.controller import Controller
from moorage.operator.helm import check_helm
from moorage.operator.hooks import Hooks
from moorage.operator.listening import listening
from moorage.operator.logs import log, log_as_json
from moorage.release.lock import hold
from moorage.version import __version__

THREADS = 512  # made on demand. Slow renderers would fill the default pool of six, and stall every other Install
TLS_BUFFER = 32 * 1024  # each watch is a connection, for which asyncio would set aside 256 KiB


def run(settings: Settings, *, listen: str) -> bool:
    """Runs the operator. Returns True if a signal ended it, and False if it lost its Lease or failed."""
    user = resolve(settings.cluster).user
    if user.as_uid or user.as_user_extra:
        raise InputError("the kubeconfig has as-uid or as-user-extra, which every Install would inherit; remove them")
    log_as_json()
    SSLProtocol.max_size = TLS_BUFFER
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)  # the command line's thresholds suit a short life, and would hoard sessions
    return asyncio.run(_serve(settings, Address.parse(listen)))


async def _serve(settings: Settings, listen: Address) -> bool:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, stop.set)
    async with connect(settings.cluster, concurrency=16) as client:
        context = Context(client, settings)
        controller = Controller(context)
        log("starting", version=__version__, server=client.server, lease=f"{settings.namespace}/{settings.name}")
        loop.run_in_executor(None, check_helm)
        async with listening(_probes(controller), listen, "probes and metrics"), AsyncExitStack() as stack:
            if settings.hooks:
                await stack.enter_async_context(Hooks(context, controller.find).serving(settings.hooks))
            works = stop.wait(), controller.watch(), _lead(context, controller)
            tasks = [asyncio.create_task(work) for work in works]
            done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in rest:
                task.cancel()
            await asyncio.wait(tasks)
    for task in done:
        if fault := task.exception():
            log("stopped by a fault in moorage", level="error", fault=fault)
    log("stopped")
    return stop.is_set()


async def _lead(context: Context, controller: Controller) -> None:
    client, settings = context.client, context.settings

    def on_wait(holder: str) -> None:
        context.predecessor = holder
        log("standing by", leader=holder)

    try:
        async with hold(client, settings.namespace, settings.name, deadline=None, on_wait=on_wait):
            log("leading")
            await controller.lead()
    except ClusterError as error:
        log(str(error), level="error")


def _probes(controller: Controller) -> web.AppRunner:
    """Returns the server of /healthz, /readyz and /metrics."""

    async def probe(request: web.Request) -> web.Response:
        is_early = request.path == "/readyz" and not controller.has_listed
        trouble = controller.trouble or ("the Installs are not listed yet" if is_early else "")
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", probe), web.get("/readyz", probe), web.get("/metrics", metrics)])
    return web.AppRunner(app, access_log=None)
