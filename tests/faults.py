"""A loopback proxy that stands in front of a real API server and misbehaves on request.

    with FaultProxy(sandbox.kubeconfig) as proxy:
        proxy.inject(Fault.LOSE_REPLY, method="PATCH", path="/configmaps/", times=2)  # scripted
        proxy.at_random(seed=7, rate=0.05)                                            # or by chance
        proxy.delay = 0.03                                                            # added to every request
        moorage.apply("shop", manifest, cluster=proxy.cluster)                        # or KUBECONFIG=proxy.kubeconfig
        proxy.calm()
    assert proxy.injected

It runs in its own thread, so blocking code and subprocesses can use it. It acts as the given kubeconfig's user, unless
a request brings a token, which the API server then judges. Clients send tokens only with `tls=True`.
"""

import asyncio
import json
import random
import ssl
import tempfile
import threading
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import aiohttp
import trustme
from aiohttp import web
from yarl import URL

from moorage.kube.cluster import Cluster
from moorage.kube.config import resolve
from moorage.kube.login import Login, tls_context


class Fault(Enum):
    DROP = auto()  # the connection is reset before the server sees the request
    LOSE_REPLY = auto()  # the server does the work, then the connection is reset
    CUT_REPLY = auto()  # the same, halfway through the reply; in a watch, halfway through the next line
    THROTTLE = auto()  # 429, with `retry_after`
    ERROR = auto()  # 500
    UNAVAILABLE = auto()  # a gateway's 503, which is no Status
    SLOW = auto()  # up to half a second late, so that requests overtake each other
    HANG = auto()  # the server never sees the request, and the connection stays open
    EXPIRE = auto()  # 410 for a list's later page; in a watch, in place of the next event
    THROTTLE_STREAM = auto()  # watches only: a 429 in place of the next event
    SILENCE = auto()  # watches only: open, and never another byte


# Silence takes half a minute or more to notice, so it strikes at random only when asked for.
QUICK_FAULTS = tuple(fault for fault in Fault if fault not in (Fault.SILENCE, Fault.HANG))
_PER_HOP = {"connection", "content-length", "host", "transfer-encoding"}


@dataclass
class Seen:
    """One request, and what was done to it."""

    method: str
    path: str
    query: dict
    headers: dict
    fault: Fault | None = None

    @property
    def is_watch(self):
        return "watch" in self.query

    def can_suffer(self, fault):
        if fault is Fault.EXPIRE:
            return self.is_watch or "continue" in self.query
        return self.is_watch or fault not in (Fault.THROTTLE_STREAM, Fault.SILENCE)


@dataclass
class _Rule:
    fault: Fault
    method: str
    path: str
    watch: bool | None
    times: float

    def strikes(self, seen):
        fits = self.method in ("", seen.method) and self.path in seen.path and self.watch in (None, seen.is_watch)
        return self.times > 0 and fits and seen.can_suffer(self.fault)


class FaultProxy:
    def __init__(self, kubeconfig, *, tls=False, prefix=""):
        """`prefix` is a path under which the API is served, as Rancher does."""
        self.requests = []
        self.on_request = lambda seen: None  # called in the proxy's thread
        self.busy = 0  # the requests under way, other than watches
        self.delay = 0.0
        self.retry_after = 1
        self._upstream = resolve(Cluster(kubeconfig))
        self._authority = trustme.CA() if tls else None
        self._prefix = prefix
        self.calm()

    def inject(self, fault, *, method="", path="", watch=None, times=1):
        """Strike the next `times` requests (math.inf for all) that have this method and whose path contains `path`."""
        self._rules.append(_Rule(fault, method, path, watch, times))

    def at_random(self, *, seed, rate, faults=QUICK_FAULTS):
        """Strike that share of all requests, each with one of the faults that it can suffer."""
        self._chance = random.Random(seed), rate, faults

    def calm(self):
        """Start no more faults."""
        self._rules, self._chance = [], None

    @property
    def injected(self):
        return [seen.fault for seen in self.requests if seen.fault]

    @property
    def cluster(self):
        return Cluster(self.kubeconfig)

    def kubeconfig_with(self, user):
        """Another kubeconfig for this proxy, with that `user` section."""
        cluster = {"server": self.server} | ({"certificate-authority": "ca.crt"} if self._authority else {})
        context = {"cluster": "proxy", "user": "proxy", "namespace": self._upstream.namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": cluster}],
            "users": [{"name": "proxy", "user": user}],
            "contexts": [{"name": "proxy", "context": context}],
        }
        with tempfile.NamedTemporaryFile("w", dir=self._folder.name, suffix=".kubeconfig", delete=False) as file:
            json.dump(config, file)
        return Path(file.name)

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="moorage-faults-")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.kubeconfig = self.kubeconfig_with({})
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._cleanup.aclose(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._folder.cleanup()

    async def _start(self):
        self._cleanup = AsyncExitStack()
        self._as_user, self._as_nobody = await Login(self._upstream).credential(), tls_context(self._upstream)
        self._session = await self._cleanup.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                auto_decompress=False,
                skip_auto_headers=["Accept-Encoding", "Content-Type"],
            )
        )
        context = None
        if self._authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._authority.issue_cert("127.0.0.1").configure_cert(context)
            self._authority.cert_pem.write_to_path(Path(self._folder.name, "ca.crt"))
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        self._cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        self.server = f"{'https' if context else 'http'}://127.0.0.1:{runner.addresses[0][1]}{self._prefix}"

    def _choose(self, seen):
        for rule in self._rules:
            if rule.strikes(seen):
                rule.times -= 1
                return rule.fault
        if chance := self._chance:
            dice, rate, faults = chance
            possible = [fault for fault in faults if seen.can_suffer(fault)]
            if possible and dice.random() < rate:
                return dice.choice(possible)
        return None

    async def _handle(self, request):
        if not request.path.startswith(self._prefix):
            return web.Response(status=404)
        body = await request.content.read()
        seen = Seen(request.method, request.path.removeprefix(self._prefix), dict(request.query), dict(request.headers))
        seen.fault = self._choose(seen)
        self.requests.append(seen)
        self.on_request(seen)
        self.busy += not seen.is_watch
        try:
            return await self._answer(request, body, seen)
        finally:
            self.busy -= not seen.is_watch

    async def _answer(self, request, body, seen):
        await asyncio.sleep(self.delay + (len(self.requests) % 10 / 20 if seen.fault is Fault.SLOW else 0))
        if seen.fault is Fault.HANG:
            await asyncio.Event().wait()  # until the client hangs up
        if (refusal := self._refusal(seen)) is not None:
            return refusal
        if seen.fault is not Fault.DROP:
            with suppress(aiohttp.ClientError, OSError):  # the API server is down: so are we
                if (response := await self._forward(request, body, seen)) is not None:
                    return response
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _refusal(self, seen):
        match seen.fault:
            case Fault.THROTTLE:
                return web.json_response(self._status(429), status=429, headers={"Retry-After": str(self.retry_after)})
            case Fault.ERROR:
                return web.json_response(self._status(500), status=500)
            case Fault.UNAVAILABLE:
                return web.Response(status=503, text="<h1>no healthy upstream</h1>")
            case Fault.EXPIRE if not seen.is_watch:
                return web.json_response(self._status(410), status=410)
        return None

    def _status(self, code):
        reason = {410: "Expired", 429: "TooManyRequests", 500: "InternalError"}[code]
        details = {"retryAfterSeconds": self.retry_after} if code == 429 else {}
        return {"kind": "Status", "code": code, "reason": reason, "message": f"injected {code}", "details": details}

    async def _forward(self, request, body, seen):
        """The finished response, or None to reset the connection."""
        headers, tls = _end_to_end(request.headers), self._as_nobody
        if "Authorization" not in request.headers:
            tls = self._as_user.tls
            headers += [("Authorization", self._as_user.authorization)] * bool(self._as_user.authorization)
        url = URL(self._upstream.server + request.raw_path.removeprefix(self._prefix), encoded=True)
        async with self._session.request(request.method, url, headers=headers, data=body or None, ssl=tls) as reply:
            if seen.fault is Fault.LOSE_REPLY:
                return None
            response = web.StreamResponse(status=reply.status, headers=_end_to_end(reply.headers))
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                match seen.fault:
                    case Fault.CUT_REPLY:
                        await response.write(chunk[: min(len(chunk) // 2, 40)])
                        return response if seen.is_watch else None  # a watch even ends as if all were well
                    case Fault.EXPIRE | Fault.THROTTLE_STREAM if reply.ok:
                        status = self._status(410 if seen.fault is Fault.EXPIRE else 429)
                        await response.write(json.dumps({"type": "ERROR", "object": status}).encode() + b"\n")
                        return response
                    case Fault.SILENCE:
                        break
                await response.write(chunk)
        if seen.fault is Fault.SILENCE:
            await asyncio.Event().wait()  # until the client hangs up
        return response


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_HOP]
