"""Serving HTTP on one of the operator's ports."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from moorage.errors import InputError
from moorage.operator.config import Address
from moorage.operator.logs import log


@asynccontextmanager
async def listening(runner: web.AppRunner | web.ServerRunner, address: Address, what: str) -> AsyncIterator[None]:
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            raise InputError(f"cannot serve {what} on {address.host}:{address.port}: {error.strerror}") from None
        log(f"serving {what}", port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
