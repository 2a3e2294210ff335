"""A loopback relay that makes a near server seem far away."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator
from functools import partial


@contextlib.contextmanager
def delayed(port: int, round_trip: float) -> Iterator[int]:
    """A port that leads to `port`, `round_trip` seconds there and back. Bandwidth is not limited."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    finished = threading.Event()

    async def serve() -> None:
        server = await asyncio.start_server(partial(_relay, port, round_trip), sock=listener, backlog=1024)
        await asyncio.to_thread(finished.wait)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    near = listener.getsockname()[1]
    thread.start()
    try:
        yield near
    finally:
        finished.set()
        thread.join()


async def _relay(port: int, round_trip: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # asyncio does this itself only for sockets that it made; without it, small replies would wait for acknowledgements.
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(asyncio.CancelledError):  # the relay is closing
        await asyncio.sleep(round_trip)  # TCP's own handshake
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_carry(reader, far_writer, round_trip / 2), _carry(far_reader, writer, round_trip / 2))


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    def deliver(chunk: bytes) -> None:
        if not writer.is_closing():
            writer.write(chunk)

    later = partial(asyncio.get_running_loop().call_later, delay)
    with contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 20):
            later(deliver, chunk)
    await asyncio.sleep(delay)
    writer.close()
