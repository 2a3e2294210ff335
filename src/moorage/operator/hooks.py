"""The push hook. A git server's POST asks for a sync in the way that `moorage operator sync` does, by an annotation.

So a standby serves hooks as well as the leader does, and a request outlasts a change of leader.
"""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from moorage.errors import ClusterError, MoorageError
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.messages import Message
from moorage.operator import metrics, references
from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY, Address, Settings, backoff
from moorage.operator.context import Context
from moorage.operator.control import request_sync
from moorage.operator.install import Install, Key
from moorage.operator.listening import listening
from moorage.operator.logs import log
from moorage.sources.limits import MIB

MAX_BODY = 25 * MIB  # neither GitHub nor GitLab sends more
MAX_CONNECTIONS = 128
CONNECTION_SECONDS = 10.0  # GitHub and GitLab wait no longer for an answer
REFUSAL_SECONDS = 0.5  # every refusal takes this long, which hides whether a Secret was read for it
KEEP_TOKEN = 5.0
QUIET, LONGEST_BURST = 0.5, 10.0  # pushes share a sync until they pause, or have gone on for this long

_PATH = re.compile("/hooks/([^/]+)/([^/]+)/?")


class Hooks:
    """`find` gives an Install as it was last watched, so a request for an unknown one costs the API server nothing."""

    def __init__(self, context: Context, find: Callable[[Key], Install | None]) -> None:
        self._context, self._find = context, find
        self._tokens: dict[tuple[str, int], asyncio.Task[bytes]] = {}  # by the Install's spec_version
        self._pushed_at: dict[Key, float] = {}  # the last push for which no sync has been requested yet
        self._requesting: dict[Key, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[None]:
        silent = logging.Logger(__name__, logging.CRITICAL)  # or anyone could fill the log with malformed requests
        server = _Server(self._answer, access_log=None, logger=silent, auto_decompress=False)
        try:
            async with listening(web.ServerRunner(server, shutdown_timeout=1), address, "push hooks"):
                yield
        finally:
            await self._flush()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        status, text = await self._take(request)
        metrics.HOOKS.labels(status).inc()
        response = web.Response(status=status, text=f"{text}\n", headers={"Server": "moorage"})
        response.force_close()
        return response

    async def _take(self, request: web.BaseRequest) -> tuple[int, str]:
        if request.method != "POST" or not (path := _PATH.fullmatch(request.path)):
            return 404, "a hook is a POST to /hooks/NAMESPACE/NAME"
        key, began = Key(*path.groups()), time.monotonic()
        # Where there is no token, one that nobody knows stands in, so that all requests take the same steps.
        token = await self._token(key) or secrets.token_bytes()
        if not (signature := await _signature_of(request, token)):
            return 413, f"the body is larger than the limit of {MAX_BODY // MIB} MiB"
        if not _fits(request.headers, token, signature):
            await asyncio.sleep(began + REFUSAL_SECONDS - time.monotonic())
            return 401, "no Install has a hook with this path and this token"
        self._pushed_at[key] = time.monotonic()
        if key not in self._requesting:
            self._requesting[key] = asyncio.create_task(self._request_syncs(key))
        return 202, "a sync will start"

    async def _token(self, key: Key) -> bytes:
        """Returns the Install's token, or nothing. Requests within a few seconds share one read of the Secret."""
        if not (install := self._find(key)):
            return b""
        if (version := install.spec_version) not in self._tokens:
            self._tokens[version] = reading = asyncio.create_task(self._read_token(install))
            call_later = asyncio.get_running_loop().call_later
            reading.add_done_callback(lambda _: call_later(KEEP_TOKEN, self._tokens.pop, version))
        return await asyncio.shield(self._tokens[version])

    async def _read_token(self, install: Install) -> bytes:
        with suppress(MoorageError):  # each sync reports this in the Install's status
            if webhook := install.spec.webhook:
                async with self._context.as_tenant(install) as tenant:
                    return await references.hook_token(tenant, install, webhook)
        return b""

    async def _request_syncs(self, key: Key) -> None:
        """Requests one sync for each burst of pushes, until no push is left that came after the last request began."""
        failures = 0
        try:
            while key in self._pushed_at:
                latest = time.monotonic() + LONGEST_BURST
                while (pause := min(self._pushed_at[key] + QUIET, latest) - time.monotonic()) > 0:
                    await asyncio.sleep(pause)
                if not await self._request_sync(key):
                    await asyncio.sleep(backoff(failures, FIRST_RETRY, LONGEST_RETRY))
                    failures += 1
        finally:
            del self._requesting[key]

    async def _request_sync(self, key: Key) -> bool:
        """Requests a sync, and says whether that has settled the pushes from before it."""
        pushed_at = self._pushed_at[key]
        try:
            await request_sync(self._context.client, key)
            log("a push hook asked for a sync", install=key)
        except ClusterError as error:
            if not (isinstance(error, ApiError) and error.status == 404):
                log(f"cannot ask for a sync after a push: {error}", level="warning", install=key)
                return False
        if self._pushed_at[key] == pushed_at:
            del self._pushed_at[key]
        return True

    async def _flush(self) -> None:
        """Requests the syncs that were promised before the process ends."""
        for task in self._requesting.values():
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await asyncio.gather(*map(self._request_sync, list(self._pushed_at)))


async def hook_warnings(settings: Settings, install: Install, tenant: Client) -> list[Message]:
    """Says why the Install's hook cannot work. The hook's own answer must not, as anyone may ask for that."""
    if settings.observe or install.spec.suspend or not (webhook := install.spec.webhook):
        return []
    if not settings.hooks:
        return [Message("the push hook is off; whoever runs the operator can serve it with --listen-hooks", "hook-off")]
    try:
        await references.hook_token(tenant, install, webhook)
    except MoorageError as error:
        return [Message(str(error), "hook-off")]
    return []


async def _signature_of(request: web.BaseRequest, token: bytes) -> str | None:
    """Signs the body as GitHub does, without keeping it. Returns None if the body is too large."""
    if (request.content_length or 0) > MAX_BODY:
        return None
    signature, size = hmac.new(token, digestmod="sha256"), 0
    async for chunk in request.content.iter_any():
        if (size := size + len(chunk)) > MAX_BODY:
            return None
        signature.update(chunk)
    return f"sha256={signature.hexdigest()}"


def _fits(headers: Mapping[str, str], token: bytes, signature: str) -> bool:
    """Whether the request has GitLab's token, or GitHub's signature of its body."""
    expected = {"X-Gitlab-Token": token, "X-Hub-Signature-256": signature.encode()}
    given = {name: headers.get(name, "").encode(errors="surrogateescape") for name in expected}
    # Digests are compared, as the time for that does not even depend on the token's length.
    matches = [hmac.compare_digest(_digest(given[name]), _digest(value)) for name, value in expected.items()]
    return any(matches)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class _Server(web.Server):
    """Bounds how many connections are open and for how long, which aiohttp does not. Each carries one request."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, handler_cancellation=True, **options)
        self._open: dict[web.RequestHandler, tuple[asyncio.Transport, asyncio.TimerHandle]] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._open)))  # the oldest goes, so that idle connections keep no push out
        timer = asyncio.get_running_loop().call_later(CONNECTION_SECONDS, self._drop, handler)
        self._open[handler] = transport, timer

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._drop(handler)

    def _drop(self, handler: web.RequestHandler) -> None:
        if handler in self._open:
            transport, timer = self._open.pop(handler)
            timer.cancel()
            transport.abort()
