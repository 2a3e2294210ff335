"""Stopping a write at the last moment, so that a process that was frozen sends none when it wakes."""

import socket
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)  # of the write that is being sent


class Fenced(Exception):
    """Wraps the error of a request's fence, so that nothing retries the request or rewords the error."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class FencedBody(aiohttp.BytesPayload):
    """A body that calls the check as it is written. aiohttp sends no header before, and awaits nothing after."""

    def __init__(self, data: bytes, check: Callable[[], None]) -> None:
        super().__init__(data)
        self._check = check

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        try:
            self._check()
        except Exception as error:
            raise Fenced(error) from None
        before = _check.set(self._check)
        try:
            await super().write_with_length(writer, content_length)
        finally:
            _check.reset(before)


class FencedSocket(socket.socket):
    """A socket that calls the check again, since a process may also be frozen while it encrypts the body."""

    def __init__(self, address: aiohttp.AddrInfoType) -> None:
        super().__init__(*address[:3])

    def send(self, data: Any, flags: int = 0) -> int:
        try:
            if check := _check.get():
                check()
        except Exception:
            raise ConnectionAbortedError from None  # the request is tried again, and its body then raises the error
        return super().send(data, flags)
